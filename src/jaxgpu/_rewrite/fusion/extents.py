"""This module narrows a transform to the part of its operand and its result that matters.

A transform pads its operand and crops its result by itself, and its passes along the other axes
then skip the lines that are all zeros or are never read. A neural operator keeps a few modes of
hundreds.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from jax.extend.core import JaxprEqn

from jaxgpu._fft.params import TransformParams
from jaxgpu._fft.primitive import TRANSFORM
from jaxgpu._rewrite.fusion.code import Code, is_filled
from jaxgpu._rewrite.fusion.simplify import Box, box_of, sliced
from jaxgpu._runtime.primitive import params_of
from jaxgpu._scalar.arrays.pull import UPDATES, shape_of

_DEPTH = 8  # The search for zeros goes back through this many sums and updates.


def narrowed(code: Code, is_whole: Callable[[JaxprEqn], bool]) -> Code:
    """Narrows each transform for which `is_whole` says that no device splits its axes."""

    def rule(new: Code, old: JaxprEqn, equation: JaxprEqn) -> Any:
        if equation.primitive.name == "slice":  # It may now take all of a narrowed result.
            return equation.invars if equation.invars[0].aval == equation.outvars[0].aval else None
        if equation.primitive is not TRANSFORM.primitive or not is_whole(equation):
            return None
        params: TransformParams = params_of(equation)
        (x,), shape = equation.invars, list(shape_of(equation.invars[0]))
        transforms = params.transforms_by_axis
        for axis, transform in params.transforms_by_axis.items():
            shape[axis] = max(1, _support(new, x, axis))
            transforms[axis] = transform._replace(keep=max(1, _reach(code, old.outvars[0], axis)))
        x = sliced(new, equation, x, Box.of([0] * len(shape), shape))
        params = replace(params, transforms=tuple(transforms.values()))
        (aval,) = TRANSFORM.result_types([x.aval], params)
        return [new.add(equation, TRANSFORM.primitive, [x], aval, params=params)]

    return code.rewritten(rule)


def _support(code: Code, x: Any, axis: int, depth: int = _DEPTH) -> int:
    """Returns a position along an axis from which an array is known to hold only zeros."""
    if is_filled(code, x, 0):
        return 0
    if not depth:
        return shape_of(x)[axis]
    if equation := code.producer(x, "add", "add_any"):
        if all(shape_of(each) == shape_of(x) for each in equation.invars):
            return max(_support(code, each, axis, depth - 1) for each in equation.invars)
    elif equation := code.producer(x, "pad", *UPDATES):
        is_pad, box = equation.primitive.name == "pad", box_of(code, equation)
        if box and not is_pad:
            return max(box.limits[axis], _support(code, equation.invars[0], axis, depth - 1))
        if box and is_filled(code, equation.invars[1], 0):
            return box.limits[axis]
    return shape_of(x)[axis]


def _reach(code: Code, y: Any, axis: int) -> int:
    """Returns a position along an axis from which nothing reads an array."""
    limits = [0]
    for reader in code.readers[y]:
        is_slice = reader and code.is_open(reader) and reader.primitive.name == "slice"
        if not (reader and is_slice):
            return shape_of(y)[axis]
        limits.append(int(reader.params["limit_indices"][axis]))
    return max(limits)

"""This module makes elementwise products of the calls of `einsum` that sum over no axis.

JAX writes one as a `dot_general` with its own order of axes, and a transpose that restores the
user's. Here the factors take the final order, so that in most cases no transpose is left.
"""

from typing import Any, TypeAlias

import numpy as np
from jax import lax
from jax.extend.core import JaxprEqn, primitives
from jax.sharding import PartitionSpec

from jaxgpu._rewrite.fusion.code import Code
from jaxgpu._scalar.arrays.pull import dtype_of, shape_of

_Axes: TypeAlias = tuple[int | None, ...]
"""This gives the axis of an array that each axis of a view is, or None for a new one of size 1."""


def as_product(code: Code, new: Code, old: JaxprEqn, _: JaxprEqn) -> Any:
    """Returns what replaces an equation of `code` in the `new` Code, if it makes a product."""
    if not _makes_product(code, old):
        return None
    return [_made(code, new, old, tuple(range(len(shape_of(old.outvars[0])))))]


def _makes_product(code: Code, equation: JaxprEqn) -> bool:
    """Returns whether an equation is a `dot_general` with no sum, or a transpose of one."""
    if equation.primitive is primitives.transpose_p:
        return _own_product(code, equation, equation.invars[0]) is not None
    if equation.primitive is not primitives.dot_general_p:
        return False
    params, dtype = equation.params, dtype_of(equation.outvars[0])
    return (
        not params["dimension_numbers"][0][0]
        and params["out_sharding"] is None
        and not isinstance(params["precision"], lax.DotAlgorithm | lax.DotAlgorithmPreset)
        and dtype.kind != "b"
        and all(np.can_cast(dtype_of(x), dtype) for x in equation.invars)
    )


def _own_product(code: Code, reader: JaxprEqn, x: Any) -> JaxprEqn | None:
    """Returns the equation that makes an operand, if that is a product with no other use."""
    equation = code.producer(x)
    is_own = equation and not code.readers[x][1:] and reader.invars.count(x) == 1
    return equation if equation and is_own and _makes_product(code, equation) else None


def _made(code: Code, new: Code, equation: JaxprEqn, axes: _Axes) -> Any:
    """Returns a view of an equation's result, which it makes from views of the operands."""
    views = []
    for x, sources in zip(equation.invars, _operand_axes(equation), strict=True):
        own = tuple(None if axis is None else sources[axis] for axis in axes)
        earlier = _own_product(code, equation, x)
        views.append(_made(code, new, earlier, own) if earlier else _view(new, equation, x, own))
    if equation.primitive is primitives.transpose_p:
        return views[0]
    aval = _type_of_view(equation.outvars[0], axes)
    factors = [new.cast(equation, x, aval.dtype) for x in views]
    return new.add(equation, primitives.mul_p, factors, aval, out_dtype=None)


def _operand_axes(equation: JaxprEqn) -> list[_Axes]:
    """Returns the view of each operand that has the axes of the result."""
    if equation.primitive is primitives.transpose_p:
        return [tuple(map(int, equation.params["permutation"]))]
    batches = [tuple(map(int, batch)) for batch in equation.params["dimension_numbers"][1]]
    left, right = (
        [axis for axis in range(len(shape_of(x))) if axis not in batch]
        for x, batch in zip(equation.invars, batches, strict=True)
    )
    return [(*batches[0], *left, *[None] * len(right)), (*batches[1], *[None] * len(left), *right)]


def _view(new: Code, like: JaxprEqn, old: Any, axes: _Axes) -> Any:
    x, order = new.current(old), tuple(axis for axis in axes if axis is not None)
    if (long := [axis for axis in order if shape_of(x)[axis] != 1]) != sorted(long):
        x = new.add(like, primitives.transpose_p, [x], _type_of_view(x, order), permutation=order)
    return new.reshaped(like, x, _type_of_view(old, axes).shape)


def _type_of_view(x: Any, axes: _Axes) -> Any:
    shape = tuple(1 if axis is None else shape_of(x)[axis] for axis in axes)
    spec = PartitionSpec(*(None if axis is None else x.aval.sharding.spec[axis] for axis in axes))
    return x.aval.update(shape=shape, sharding=x.aval.sharding.update(spec=spec))

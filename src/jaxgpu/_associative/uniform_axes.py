"""This module finds the axes along which a traced array is a broadcast, and shrinks those axes.

Every leaf must have the full length of the scan axis, so users broadcast any that lack it. A kernel
can read the smaller array instead, and then XLA never writes the broadcast to memory.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.extend.core import Jaxpr, JaxprEqn

from jaxgpu import _compat
from jaxgpu._jaxprs import interpret
from jaxgpu._scalar.lowering.arithmetic import ELEMENTWISE
from jaxgpu._scalar.lowering.movement import surviving_axes

_DEPTH = 8  # The search looks back through this many operations and tracers.


@dataclass(frozen=True)
class _InnerValue:
    """An _InnerValue stands for an array inside a call, which has no tracer to inspect."""

    shape: tuple[int, ...]
    ndim: int
    made: tuple[str, dict[str, Any], Sequence[Any]]
    """This is the name of the primitive that made the array, its parameters and its operands."""


def uniform_axes(x: Any, depth: int = _DEPTH) -> frozenset[int]:
    """Returns axes along which `x`, and any tangent of `x`, is certain to repeat one value."""
    shape = np.shape(x)
    axes = range(len(shape))

    def of(part: Any) -> frozenset[int]:
        return uniform_axes(part, depth - 1)

    def common(parts: Iterable[Any]) -> frozenset[int]:
        return frozenset(axes).intersection(*(of(part) for part in parts if np.ndim(part)))

    found: Iterable[int] = ()
    if depth == 0 or not shape:
        pass
    elif (inside := _compat.unwrapped(x)) is not None:
        parts, mapped = inside
        if mapped is None:
            found = common(parts)
        else:
            found = [axis - (axis > mapped) for axis in of(parts[0]) - {mapped}]
    elif (made := x.made if isinstance(x, _InnerValue) else _compat.maker(x)) is not None:
        name, params, operands = made
        if name in ELEMENTWISE and all(np.ndim(x) in (0, len(shape)) for x in operands):
            found = common(operands)
        elif name == "vjp_node[jit]" and len(params["jaxpr"].outvars) == 1:
            # From JAX 0.12, this primitive makes the tangent of a jitted function.
            found = of(_result_of(params["jaxpr"], operands))
        elif name in ("tile", "pvary"):
            found = of(operands[0])
        elif name == "broadcast_in_dim":
            uniform = of(operands[0])
            places = enumerate(params["broadcast_dimensions"])
            found = set(axes) - {place for axis, place in places if axis not in uniform}
        elif name == "reshape" and params["dimensions"] is None:
            uniform, sources = of(operands[0]), surviving_axes(operands[0].shape, shape)
            found = [axis for axis in axes if sources[axis] in uniform]
    return frozenset(found).union(axis for axis in axes if shape[axis] == 1)


def _result_of(jaxpr: Jaxpr, operands: Sequence[Any]) -> Any:
    """Returns a stand-in for the one result of a call, which tells how that result is made."""

    def apply(equation: JaxprEqn, inputs: list[Any]) -> list[_InnerValue]:
        made = equation.primitive.name, equation.params, inputs
        avals: list[Any] = [variable.aval for variable in equation.outvars]
        return [_InnerValue(aval.shape, aval.ndim, made) for aval in avals]

    constants = [variable.aval for variable in jaxpr.constvars]
    return interpret(jaxpr, constants, operands, apply, lambda atom: atom.aval)[0]


def shrunk(x: jax.Array, axes: Iterable[int]) -> jax.Array:
    """Keeps one index of each of `axes` that no mesh splits. XLA folds that into the broadcast."""
    unsplit = {axis for axis in axes if not jax.typeof(x).sharding.spec[axis]}
    sizes = tuple(1 if axis in unsplit else size for axis, size in enumerate(x.shape))
    return x if sizes == x.shape else lax.slice(x, [0] * x.ndim, sizes)

"""Sees that a traced array is a broadcast one, so that XLA need never write it out."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.extend.core import Literal

from jaxgpu import _compat
from jaxgpu._scalar.lowering.arithmetic import ELEMENTWISE
from jaxgpu._scalar.lowering.movement import surviving_axes

_DEPTH = 8  # of the operations and tracers to look back through


@dataclass(frozen=True)
class _Inner:
    shape: tuple[int, ...]
    ndim: int
    made: tuple[str, dict[str, Any], Sequence[Any]]


def repeats(x: Any, depth: int = _DEPTH) -> frozenset[int]:
    """Axes along which `x` is surely uniform, and so is any tangent of it."""
    shape = np.shape(x)
    axes = range(len(shape))

    def of(part: Any) -> frozenset[int]:
        return repeats(part, depth - 1)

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
    elif (made := x.made if isinstance(x, _Inner) else _compat.maker(x)) is not None:
        name, params, operands = made
        if name in ELEMENTWISE and all(np.ndim(x) in (0, len(shape)) for x in operands):
            found = common(operands)
        elif name == "vjp_node[jit]" and len(params["jaxpr"].outvars) == 1:
            found = of(_result_of(params["jaxpr"], operands))  # a tangent, from JAX 0.12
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


def _result_of(jaxpr: Any, operands: Sequence[Any]) -> Any:
    """A stand-in for the one result of a call, that tells how it is made."""
    scope = dict(zip(jaxpr.invars, operands, strict=True))

    def read(atom: Any) -> Any:
        return atom.aval if isinstance(atom, Literal) else scope.get(atom, atom.aval)

    for equation in jaxpr.eqns:
        made = equation.primitive.name, equation.params, list(map(read, equation.invars))
        scope |= {x: _Inner(x.aval.shape, x.aval.ndim, made) for x in equation.outvars}
    return read(jaxpr.outvars[0])


def shrunk(x: jax.Array, axes: Iterable[int]) -> jax.Array:
    """With one index along each of `axes`. XLA makes that a smaller broadcast, or none."""
    unsplit = {axis for axis in axes if not jax.typeof(x).sharding.spec[axis]}
    sizes = tuple(1 if axis in unsplit else size for axis, size in enumerate(x.shape))
    return x if sizes == x.shape else lax.slice(x, [0] * x.ndim, sizes)

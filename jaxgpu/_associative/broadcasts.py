"""Sees that a traced array is a broadcast one, so that XLA need never write it out."""

from collections.abc import Iterable
from typing import Any

import jax
import numpy as np
from jax import lax

from jaxgpu import _compat
from jaxgpu._combine.arithmetic import ELEMENTWISE
from jaxgpu._combine.movement import surviving_axes

_DEPTH = 8  # of the operations and tracers to look back through


def repeats(x: Any, *, tangents: bool, depth: int = _DEPTH) -> frozenset[int]:
    """Axes along which `x` is surely uniform, and with `tangents` so is any tangent of it."""
    shape = np.shape(x)
    axes = range(len(shape))

    def of(part: Any) -> frozenset[int]:
        return repeats(part, tangents=tangents, depth=depth - 1)

    def common(parts: Iterable[Any]) -> frozenset[int]:
        return frozenset(axes).intersection(*(of(part) for part in parts if np.ndim(part)))

    found: Iterable[int] = ()
    if depth == 0 or not shape:
        pass
    elif (inside := _compat.unwrapped(x)) is not None:
        parts, mapped = inside
        if mapped is None:
            found = common(parts if tangents else parts[:1])
        else:
            found = [axis - (axis > mapped) for axis in of(parts[0]) - {mapped}]
    elif (made := _compat.maker(x)) is not None:
        name, params, operands = made
        if name in ELEMENTWISE and all(np.ndim(part) in (0, len(shape)) for part in operands):
            found = common(operands)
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


def shrunk(x: jax.Array, axes: Iterable[int]) -> jax.Array:
    """With one index along each of `axes`. XLA makes that a smaller broadcast, or none."""
    unsplit = {axis for axis in axes if not jax.typeof(x).sharding.spec[axis]}
    sizes = tuple(1 if axis in unsplit else size for axis, size in enumerate(x.shape))
    return x if sizes == x.shape else lax.slice(x, [0] * x.ndim, sizes)

"""This module gives a user's arrays the shapes and types of the primitive's, and back again."""

import math

import jax
import jax.numpy as jnp
from jax import lax
from jax.core import ShapedArray
from jax.sharding import NamedSharding, PartitionSpec

from jaxgpu._mesh.types import broadcast, shard_count, type_like
from jaxgpu._runtime.arguments import kernel_dtype, with_rank
from jaxgpu._runtime.explicit_mesh import common_partitions, mesh_of
from jaxgpu._runtime.named import Arrays
from jaxgpu._selective.params import INPUTS, SHARED, shape_of
from jaxgpu._selective.types import compute_dtype, reshaped


class Grouping:
    """A Grouping splits the channels of one call's arguments into groups.

    On an explicit mesh, every operand is split along the axes where any argument is.
    """

    def __init__(self, arguments: Arrays) -> None:
        u = arguments["u"]
        self._axis, self._states = u.ndim - 2, arguments["A"].shape[-1]
        self._arrays = {n: self._aligned(n, arguments[n]) for n in INPUTS if n in arguments}
        types = {name: jax.typeof(x) for name, x in self._arrays.items()}
        mesh = mesh_of(list(types.values()))
        by_channel = [aval for name, aval in types.items() if name not in ("B", "C")]
        *outer, across = common_partitions(by_channel, u.ndim)
        dtype = u.dtype if jnp.issubdtype(u.dtype, jnp.floating) else jnp.result_type(float)

        def typed(shape: tuple[int, ...], *inner: object) -> ShapedArray:
            sharding = NamedSharding(mesh, PartitionSpec(*outer, *inner))
            return ShapedArray(shape, dtype, sharding=sharding)

        groups = math.lcm(types["B"].shape[-2], types["C"].shape[-2])
        width, shards = u.shape[-1] // groups, shard_count(mesh, across)
        # Shards of whole groups need no sum over devices for the cotangents of B and C.
        is_whole = groups > 1 and groups % shards == 0
        inner = (across, None) if is_whole else (None, None if width % shards else across)
        self._y, self._u = typed(u.shape, across), typed((*u.shape[:-1], groups, width), *inner)
        # A Python number, such as 0.0 for `h0`, does not raise the precision.
        self._dtype = compute_dtype([self._y, *(x for x in types.values() if not x.weak_type)])

    def operands(self) -> Arrays:
        return {name: self._grouped(name, self._cast(name, x)) for name, x in self._arrays.items()}

    def result(self, y: jax.Array) -> jax.Array:
        return reshaped(y, self._y).astype(self._y.dtype)

    def state(self, last: jax.Array) -> jax.Array:
        shape = (*last.shape[: self._axis + 1], self._y.shape[-1], self._states)
        return reshaped(last, type_like(self._y, shape, last.dtype)).squeeze(self._axis)

    def _aligned(self, name: str, x: jax.Array) -> jax.Array:
        """Gives `x` the axes of `u`, and then any states. `B` and `C` have groups for channels."""
        rank = self._axis + 2
        if name in ("B", "C"):
            return x if x.ndim > rank else jnp.expand_dims(x, -2)
        x = with_rank(x, rank)
        return jnp.expand_dims(x, self._axis) if name in ("A", "h0") else x

    def _cast(self, name: str, x: jax.Array) -> jax.Array:
        """Converts only what the kernels cannot read, since each conversion is a launch."""
        if name == "resets":
            return x
        is_kept = jnp.issubdtype(x.dtype, jnp.floating) and x.dtype.itemsize <= self._dtype.itemsize
        dtype = self._y.dtype if name == "u" else x.dtype if is_kept else self._dtype
        return lax.convert_element_type(x, kernel_dtype(dtype))

    def _grouped(self, name: str, x: jax.Array) -> jax.Array:
        axis, (groups, width) = self._axis, self._u.shape[-2:]
        shape = shape_of(name, self._u.shape, self._states)
        head, (own, *tail) = x.shape[: axis + 1], x.shape[axis + 1 :]

        def split_as(x: jax.Array, *inner: int) -> jax.Array:
            return reshaped(x, type_like(self._u, (*head, *inner, *tail), x.dtype))

        if name in SHARED:
            shape = head + shape[axis + 1 :]
        if name not in ("B", "C"):
            x = split_as(x, 1, 1) if own == 1 else split_as(x, groups, width)
            shape = (*shape[:-2], 1, 1) if name == "resets" and own == 1 else shape
        elif own in (1, groups):
            x = split_as(x, own, 1)
        else:  # One of B and C has fewer groups than the other, so each of them is repeated.
            repeated = jnp.broadcast_to(x[..., None, :], (*head, own, groups // own, *tail))
            x = split_as(repeated, groups, 1)
        return broadcast(x, type_like(self._u, shape, x.dtype))

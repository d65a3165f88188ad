"""Keeps what an array's type says about a mesh: its partitions, and the axes it varies over."""

from collections.abc import Sequence
from typing import Any

import jax
from jax import lax
from jax.core import ShapedArray
from jax.sharding import PartitionSpec


def resized(aval: ShapedArray, axis: int, size: Any, partition: Any = None) -> ShapedArray:
    """`aval` with another size along one axis, which is split over the mesh axis `partition`."""
    shape, spec = list(aval.shape), list(aval.sharding.spec)
    shape[axis], spec[axis] = size, partition
    sharding = aval.sharding.update(spec=PartitionSpec(*spec))
    result: ShapedArray = aval.update(shape=tuple(shape), sharding=sharding)
    return result


def broadcast(x: jax.Array, aval: ShapedArray) -> jax.Array:
    """`x`, of `aval`'s rank, with its shape and partitions."""
    sharding = aval.sharding if any(aval.sharding.spec) else None
    return lax.broadcast_in_dim(x, aval.shape, range(x.ndim), out_sharding=sharding)


def with_partitions(x: jax.Array, spec: Sequence[Any]) -> jax.Array:
    """`x`, split over the axes of its explicit mesh that `spec` names for each of its own."""
    own = jax.typeof(x).sharding
    if list(spec) == list(own.spec):
        return x
    result: jax.Array = jax.reshard(x, own.update(spec=PartitionSpec(*spec)))
    return result


def whole_along(x: jax.Array, axes: Sequence[int]) -> jax.Array:
    spec = jax.typeof(x).sharding.spec
    return with_partitions(x, [None if axis in axes else name for axis, name in enumerate(spec)])


def split_from_whole(x: jax.Array) -> jax.Array:
    """A custom call's result, which XLA computes whole, in the partitions of its type. Its
    partitioner can fail if those of a later use reach back to the call."""
    own = jax.typeof(x).sharding
    whole = jax.reshard(x, own.update(spec=PartitionSpec(*[None] * x.ndim)))
    return with_partitions(whole, own.spec)


def split_like(x: jax.Array, *others: jax.Array | None) -> jax.Array:
    """`x`, also split along the axes where arrays that broadcast to it are, as their sum is."""
    for other in others:
        if other is None:
            continue
        own, theirs = jax.typeof(x).sharding, jax.typeof(other).sharding
        spec = [mine or name for mine, name in zip(own.spec, theirs.spec, strict=True)]
        if spec != list(own.spec):
            x = jax.reshard(x, theirs.update(spec=PartitionSpec(*spec)))
    return x


def vary_alike(arrays: Sequence[jax.Array]) -> list[jax.Array]:
    """Inside `shard_map`, makes each array vary over every mesh axis that any of them does.

    The transpose of this is what sums a replicated operand's cotangent over the shards.
    """
    return [vary_like(x, *map(jax.typeof, arrays)) for x in arrays]


def vary_like(x: jax.Array, *avals: ShapedArray) -> jax.Array:
    varying = frozenset().union(*(aval.manual_axis_type.varying for aval in avals))
    missing = tuple(sorted(varying - jax.typeof(x).manual_axis_type.varying, key=str))
    return lax.pcast(x, missing, to="varying") if missing else x

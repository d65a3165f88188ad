"""These helpers keep what an array's type says about a mesh.

A type gives each axis a *partition*, the mesh axes that split it, as in a PartitionSpec. Inside
`shard_map` it also says which mesh axes the array varies over.
"""

import contextlib
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.core import ShapedArray
from jax.sharding import AbstractMesh, PartitionSpec

from jaxgpu import _compat, _switch


def mesh_axes(*partitions: Any) -> list[Any]:
    """Returns the mesh axes that these entries of a PartitionSpec name."""
    return jax.tree.leaves(partitions)


def shard_count(mesh: AbstractMesh, partition: Any) -> int:
    """Returns the number of shards into which a partition splits its axis."""
    return math.prod(mesh.shape[name] for name in mesh_axes(partition))


@contextlib.contextmanager
def tracing_late(avals: Sequence[ShapedArray]) -> Iterator[None]:
    """Sets JAX up to trace code on those arrays while a function is being lowered.

    The `enable_x64` block that made a 64-bit array may have ended by then. Indices along a very
    long axis need 64 bits too. Our own code calls JAX's functions because it wants those, so
    `accelerate` must not take them over.
    """
    wide = any(aval.dtype.name in ("int64", "uint64", "float64", "complex128") for aval in avals)
    long = any(isinstance(n, int) and n > 2**30 for aval in avals for n in aval.shape)
    x64 = wide or long or jax.enable_x64.value
    with jax.enable_x64(x64), _compat.staging_constants(), _switch.blocked():
        yield


def resized(aval: ShapedArray, axis: int, size: Any, partition: Any = None) -> ShapedArray:
    """Returns `aval` with another size along one axis, which gets that `partition`."""
    shape, spec = list(aval.shape), list(aval.sharding.spec)
    shape[axis], spec[axis] = size, partition
    sharding = aval.sharding.update(spec=PartitionSpec(*spec))
    result: ShapedArray = aval.update(shape=tuple(shape), sharding=sharding)
    return result


def broadcast(x: jax.Array, aval: ShapedArray) -> jax.Array:
    """Broadcasts `x`, which has `aval`'s rank, to `aval`'s shape and partitions."""
    sharding = aval.sharding if any(aval.sharding.spec) else None
    y = lax.broadcast_in_dim(x, aval.shape, range(x.ndim), out_sharding=sharding)
    if list(jax.typeof(y).sharding.spec) != list(aval.sharding.spec):
        y = jax.reshard(y, aval.sharding)  # Outside `set_mesh`, y may have no mesh of its own.
    return y


def type_like(x: ShapedArray, shape: Sequence[Any], dtype: Any) -> ShapedArray:
    """Returns the type of an array that is split as `x` is, along the axes that they share."""
    spec = [
        partition if own == theirs else None
        for own, theirs, partition in zip(shape, x.shape, x.sharding.spec, strict=False)
    ]
    sharding = x.sharding.update(spec=PartitionSpec(*spec, *[None] * (len(shape) - x.ndim)))
    aval: ShapedArray = x.update(
        shape=tuple(shape), dtype=dtype, sharding=sharding, weak_type=False
    )
    return aval


def zeros(aval: ShapedArray) -> jax.Array:
    """Returns zeros that are split over a mesh, and vary over it, as `aval` says."""
    with jax.enable_x64(True):  # The `enable_x64` block that made a 64-bit type may have ended.
        return vary_like(broadcast(jnp.zeros([1] * aval.ndim, aval.dtype), aval), aval)


def resize(x: jax.Array, sizes: Mapping[int, Any]) -> jax.Array:
    """Crops the end of each of those axes to its size, or pads it with zeros."""
    wanted = [sizes.get(axis, size) for axis, size in enumerate(x.shape)]
    # One `pad` could also crop, but XLA gets that wrong where it splits the axis over devices.
    kept = tuple(map(jax.core.min_dim, x.shape, wanted))
    if kept != x.shape:
        x = lax.slice(x, [0] * x.ndim, kept)
    if kept == tuple(wanted):
        return x
    edges = [(0, size - own, 0) for size, own in zip(wanted, kept, strict=True)]
    return lax.pad(x, np.zeros((), x.dtype), edges)


def with_partitions(x: jax.Array, spec: Sequence[Any]) -> jax.Array:
    """Reshards `x` so that its axes have the partitions in `spec`."""
    own = jax.typeof(x).sharding
    if list(spec) == list(own.spec):
        return x
    result: jax.Array = jax.reshard(x, own.update(spec=PartitionSpec(*spec)))
    return result


def settled(x: jax.Array) -> jax.Array:
    """Returns `x` with no sum over devices left pending, for itself or for its cotangent.

    An explicit mesh can put such a sum off, which is right only ahead of a linear operation.
    """
    own = x.aval.sharding  # `jax.typeof` would take a tenth of a small eager call.
    if not (own.spec.unreduced or own.spec.reduced):
        return x
    result: jax.Array = jax.reshard(x, own.update(spec=PartitionSpec(*own.spec.partitions)))
    return result


def whole_along(x: jax.Array, axes: Sequence[int]) -> jax.Array:
    spec = jax.typeof(x).sharding.spec
    return with_partitions(x, [None if axis in axes else name for axis, name in enumerate(spec)])


def with_any_lengths(function: Callable[[jax.Array], jax.Array], x: jax.Array) -> jax.Array:
    """Returns `function(x)`, with the sharding of `x`.

    The mesh is automatic inside `function`, so a split axis may take lengths there that its devices
    do not divide.
    """
    sharding = jax.typeof(x).sharding
    with jax.sharding.use_abstract_mesh(sharding.mesh):
        result: jax.Array = jax.sharding.auto_axes(
            function, axes=sharding.mesh.explicit_axes, out_sharding=sharding.spec
        )(x)
    return result


def dividing(
    aval: ShapedArray, lengths: Mapping[int, Sequence[Any]], scatter_axes: Iterable[int]
) -> list[Any]:
    """Returns partitions for `aval` that also divide the `lengths` that some axes are to take.

    A partition that does not divide one moves to the first of `scatter_axes` that has room for it,
    or else is dropped.
    """
    spec, scatter_axes = list(aval.sharding.spec), list(scatter_axes)

    def fits(axis: int, partition: Any) -> bool:
        count = shard_count(aval.sharding.mesh, partition)
        return all(n % count == 0 for n in (aval.shape[axis], *lengths.get(axis, ())))

    for axis in sorted(lengths):
        if spec[axis] and not fits(axis, spec[axis]):
            moving, spec[axis] = spec[axis], None
            for other in scatter_axes:
                if fits(other, both := tuple(mesh_axes(spec[other], moving))):
                    spec[other] = both
                    break
    return spec


def adopting(
    spec: Sequence[Any], shape: Sequence[Any], like: ShapedArray, axes: Iterable[int]
) -> list[Any]:
    """Returns `spec` with the partitions of `like` along those `axes` where the lengths agree.

    An axis keeps its own partition if `spec` already uses the same mesh axes elsewhere.
    """
    spec, taken = list(spec), set(mesh_axes(*spec))
    for axis in axes:
        wanted = like.sharding.spec[axis]
        if shape[axis] == like.shape[axis] and taken.isdisjoint(mesh_axes(wanted)):
            spec[axis] = wanted
    return spec


def split_like(x: jax.Array, *others: jax.Array | None) -> jax.Array:
    """Splits `x` along the axes where any of `others` is split too, as adding them to it would."""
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

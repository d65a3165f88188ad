"""A Shard is one device's part of an array, in code that runs on all a mesh's devices at once."""

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
import numpy.typing as npt
from jax import lax

from jaxgpu._mesh.types import resize
from jaxgpu._program.sizes import ceil_div


@dataclass(frozen=True, eq=False)
class DeviceGroup:
    """A group of devices splits one axis into equal shards. Its methods are JAX's collectives."""

    names: tuple[Hashable, ...]
    """These are the manual axes of the mesh."""
    grid: npt.NDArray[Any]
    """Each entry of the grid is one device's flat index over the mesh axes `names`."""
    axes: tuple[int, ...]
    """A device's position along these axes of the grid, slowest first, numbers its shard."""

    @staticmethod
    def joint(splits: Iterable["DeviceGroup"]) -> "DeviceGroup":
        """Returns the group that splits one axis over the devices of all the `splits`."""
        first, *rest = splits
        return DeviceGroup(first.names, first.grid, sum((each.axes for each in rest), first.axes))

    @property
    def count(self) -> int:
        return math.prod(self.grid.shape[axis] for axis in self.axes)

    @property
    def groups(self) -> npt.NDArray[Any]:
        """Each row lists a set of devices that hold all the shards between them, in order."""
        last = range(-len(self.axes), 0)
        return np.moveaxis(self.grid, self.axes, last).reshape(-1, self.count)

    def index(self) -> jax.Array:
        """Returns the number of this device's shard."""
        numbers = np.argsort(self.groups, axis=None) % self.count
        return jnp.asarray(numbers, int)[lax.axis_index(self.names)]

    def gather(self, x: jax.Array, axis: int) -> jax.Array:
        return self._among(partial(lax.all_gather, axis=axis, tiled=True), x)

    def sum(self, x: jax.Array) -> jax.Array:
        return self._among(lax.psum, x)

    def swap(self, x: jax.Array) -> jax.Array:
        """Sends `x[i]` to the device of shard i, and puts what that device sends in its place."""
        # Before JAX 0.12, XLA fails on the CPU if it can simplify across adjacent all-to-alls.
        all_to_all = partial(lax.all_to_all, split_axis=0, concat_axis=0, tiled=True)
        y: jax.Array = lax.optimization_barrier(
            self._among(all_to_all, lax.optimization_barrier(x))
        )
        return y

    def shift(self, x: jax.Array, step: int, wraps: bool) -> jax.Array:
        """Sends `x` from each shard i to shard i + step. A device that gets nothing has zeros."""
        pairs = [
            (group[i], group[(i + step) % self.count])
            for group in self.groups.tolist()
            for i in range(self.count)
            if wraps or 0 <= i + step < self.count
        ]
        y: jax.Array = lax.ppermute(x, self.names, pairs)
        return y

    def _among(self, collective: Callable[..., jax.Array], x: jax.Array) -> jax.Array:
        return collective(x, self.names, axis_index_groups=self.groups.tolist())


ShardLayout: TypeAlias = tuple[DeviceGroup | None, ...]
"""A ShardLayout gives the devices that split each axis of an array, or None for a whole axis."""


def shard_shape(shape: Sequence[int], layout: ShardLayout) -> tuple[int, ...]:
    pairs = zip(shape, layout, strict=True)
    return tuple(ceil_div(size, split.count) if split else size for size, split in pairs)


class Shard(NamedTuple):
    """A shard is one device's part of an array.

    Where the devices do not divide an axis evenly, the last shards end in padding of any value.
    """

    data: jax.Array
    shape: tuple[int, ...]
    """This is the shape of the whole array."""
    layout: ShardLayout

    def along(self, other: "Shard", axis: int) -> "Shard":
        """Broadcasts this shard to the length and split that `other` has along one axis."""
        data = jnp.broadcast_to(self.data, replaced(self.data.shape, axis, other.data.shape[axis]))
        shape = replaced(self.shape, axis, other.shape[axis])
        return Shard(data, shape, replaced(self.layout, axis, other.layout[axis]))

    def reduced(self, axis: int, data: jax.Array) -> "Shard":
        """Returns `data` as a shard of an array like this one, but with size 1 along one axis."""
        return Shard(data, replaced(self.shape, axis, 1), replaced(self.layout, axis, None))

    def positions(self, axis: int) -> jax.Array:
        """Returns the shard's indices in the whole array along a split axis, ready to broadcast."""
        split, size = self.layout[axis], self.data.shape[axis]
        assert split is not None
        shape = [size if i == axis else 1 for i in range(self.data.ndim)]
        start = split.index() * size
        return start + lax.broadcasted_iota(start.dtype, shape, axis)

    def padded_with(self, value: Any, axis: int, dtype: Any = None) -> "Shard":
        """Sets any padding along that axis to `value`, first converting to `dtype` if given."""
        split = self.layout[axis]
        if split is None or self.shape[axis] % split.count == 0:
            return self
        data = self.data if dtype is None else self.data.astype(dtype)
        inside = self.positions(axis) < self.shape[axis]
        return self._replace(data=jnp.where(inside, data, np.asarray(value, data.dtype)))

    def with_split(self, axis: int, split: DeviceGroup | None) -> "Shard":
        """Gathers a split axis, or takes this device's shard of a whole one."""
        own, data, size = self.layout[axis], self.data, self.shape[axis]
        if (own is None) == (split is None):
            return self
        if own is not None:
            data = resize(own.gather(data, axis), {axis: size})
        elif split is not None:
            length = ceil_div(size, split.count)
            data = resize(data, {axis: length * split.count})
            data = lax.dynamic_slice_in_dim(data, split.index() * length, length, axis)
        return Shard(data, self.shape, replaced(self.layout, axis, split))

    def with_layout(self, layout: ShardLayout) -> "Shard":
        shard = self
        for axis, split in enumerate(layout):
            shard = shard.with_split(axis, split)
        return shard


def replaced(values: Sequence[Any], axis: int, value: Any) -> tuple[Any, ...]:
    return *values[:axis], value, *values[axis + 1 :]


def split_of(shards: Iterable[Shard], axis: int) -> DeviceGroup | None:
    """Returns the devices that split an axis. They are the same for every array that is split."""
    return next((x.layout[axis] for x in shards if x.layout[axis]), None)


def aligned(shards: Sequence[Shard], axes: Iterable[int]) -> list[Shard]:
    """Splits each array along those of `axes` where any is split, unless it is broadcast there."""
    for axis in axes:
        split = split_of(shards, axis)
        shards = [x.with_split(axis, split if x.shape[axis] > 1 else None) for x in shards]
    return list(shards)

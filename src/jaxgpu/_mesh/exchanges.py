"""An exchange makes split axes whole on each device, by scattering another axis in their place."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import jax.numpy as jnp
from jax import lax

from jaxgpu._mesh.shards import DeviceGroup, Shard, split_of
from jaxgpu._mesh.types import resize
from jaxgpu._program.sizes import ceil_div

# An exchange may pad or repeat its arrays by this factor, since the alternatives move them twice.
_MOST_GROWTH = 1.5


@dataclass(frozen=True)
class Exchange:
    """An exchange is one all-to-all, however many axes it makes whole.

    The devices that split the `sources` cut their common shard of `scatter_axis` into *portions*,
    and each collects one portion from all of them. With no scatter axis, the exchange is a gather.
    """

    sources: Mapping[int, DeviceGroup]
    scatter_axis: int | None
    extent: int
    """A device's shard has this length along the scatter axis."""

    @classmethod
    def best(cls, arrays: Sequence[Shard], axes: Sequence[int]) -> "Exchange":
        """Returns the exchange that makes `axes` whole and leaves each device the fewest elements.

        Where none of those axes is split, the exchange does nothing.
        """
        sources = {axis: split for axis in sorted(axes) if (split := split_of(arrays, axis))}
        candidates = [axis for axis in range(len(arrays[0].shape)) if sources and axis not in axes]
        others = [cls(sources, i, max(x.data.shape[i] for x in arrays)) for i in candidates]
        return min([cls(sources, None, 1), *others], key=lambda each: each._held(arrays))

    def is_frugal(self, arrays: Sequence[Shard]) -> bool:
        """Returns whether a device then holds little more than its share."""
        gathered = Exchange(self.sources, None, 1)._held(arrays)
        return self._held(arrays) * math.prod(self._counts) <= _MOST_GROWTH * gathered

    def traffic(self, arrays: Sequence[Shard]) -> float:
        """Returns about how many shards a device receives, going forward and in reverse.

        An exchange that is not frugal counts as a gather.
        """
        count = math.prod(self._counts)
        return 2 * (1 - 1 / count) if self.is_frugal(arrays) else count - 1

    @property
    def _counts(self) -> list[int]:
        return [split.count for split in self.sources.values()]

    @property
    def _portion(self) -> int:
        return ceil_div(self.extent, math.prod(self._counts))

    def _sizes(self, x: Shard) -> list[int]:
        sizes = [x.shape[i] if i in self.sources else n for i, n in enumerate(x.data.shape)]
        if self.scatter_axis is not None and x.shape[self.scatter_axis] > 1:
            sizes[self.scatter_axis] = self._portion
        return sizes

    def _held(self, arrays: Sequence[Shard]) -> int:
        """Returns how many elements of the arrays a device holds after the exchange."""
        return sum(math.prod(self._sizes(x)) for x in arrays)

    def forward(self, x: Shard) -> Shard:
        """Returns `x` with whole sources.

        Until `reverse` has run, only the shape of its data gives the length of the scatter axis.
        """
        scatter_axis, counts = self.scatter_axis, self._counts
        if scatter_axis is None or x.shape[scatter_axis] == 1:
            for axis in self.sources:
                x = x.with_split(axis, None)
            return x
        data = resize(x.data, {scatter_axis: self._portion * math.prod(counts)})
        data = data.reshape(
            *data.shape[:scatter_axis], *counts, self._portion, *data.shape[scatter_axis + 1 :]
        )
        data = jnp.moveaxis(
            data, range(scatter_axis, scatter_axis + len(counts)), range(len(counts))
        )
        # Along a source where `x` is whole already, a device has all that it needs.
        moved = {axis: split for axis, split in self.sources.items() if x.layout[axis]}
        for place, (axis, split) in reversed(list(enumerate(self.sources.items()))):
            if axis not in moved:
                data = lax.dynamic_index_in_dim(data, split.index(), place, keepdims=False)
        if moved:
            pieces, local = data.shape, data.shape[len(moved) :]
            data = DeviceGroup.joint(moved.values()).swap(data.reshape(-1, *local)).reshape(pieces)
            data = jnp.moveaxis(data, range(len(moved)), _places(moved))
            data = data.reshape(
                [n * moved[i].count if i in moved else n for i, n in enumerate(local)]
            )
        data = resize(data, {axis: x.shape[axis] for axis in moved})
        layout = tuple(None if axis in moved else split for axis, split in enumerate(x.layout))
        return Shard(data, x.shape, layout)

    def reverse(self, y: Shard) -> Shard:
        """Splits a result's sources again, unless `forward` gathered. Their lengths may be new."""
        scatter_axis, sources, counts = self.scatter_axis, self.sources, self._counts
        if scatter_axis is None:
            return y
        local = [
            ceil_div(n, sources[i].count) if i in sources else n for i, n in enumerate(y.data.shape)
        ]
        data = resize(y.data, {i: local[i] * split.count for i, split in sources.items()})
        cut = [(sources[i].count, n) if i in sources else (n,) for i, n in enumerate(local)]
        data = jnp.moveaxis(data.reshape(sum(cut, ())), _places(sources), range(len(counts)))
        data = DeviceGroup.joint(sources.values()).swap(data.reshape(-1, *local))
        data = lax.collapse(jnp.moveaxis(data, 0, scatter_axis), scatter_axis, scatter_axis + 2)
        shape = list(y.shape)
        shape[scatter_axis] = shape[scatter_axis] if y.layout[scatter_axis] else self.extent
        layout = tuple(sources.get(axis, split) for axis, split in enumerate(y.layout))
        return Shard(resize(data, {scatter_axis: self.extent}), tuple(shape), layout)


def _places(axes: Iterable[int]) -> list[int]:
    """Returns the positions that put a new axis just before each of these ascending axes."""
    return [axis + earlier for earlier, axis in enumerate(axes)]

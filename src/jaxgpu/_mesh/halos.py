"""A halo exchange extends each device's shard with the edges of its two neighbours' shards."""

from dataclasses import dataclass

from jax import lax

from jaxgpu._mesh.shards import DeviceGroup, Shard, replaced


@dataclass(frozen=True)
class Halo:
    """A Halo gives each device a window of an array along one split axis.

    The window of shard s is the `length` values from the index `start + s * hop` on. An index
    outside the array reads as zero, unless the axis `wraps` round. The devices must divide an axis
    that wraps.
    """

    axis: int
    split: DeviceGroup
    extent: int
    """A device's shard has this length along the axis."""
    start: int
    hop: int
    length: int
    wraps: bool

    @property
    def widths(self) -> tuple[int, int]:
        """Every device receives this many values from before its shard, and from after it."""
        starts = self.start, self.start + (self.split.count - 1) * self._drift
        return max(0, -min(starts)), max(0, max(starts) + self.length - self.extent)

    @property
    def fits(self) -> bool:
        """This is true if no window reaches past a neighbour's shard."""
        return max(self.widths) <= self.extent

    @property
    def growth(self) -> float:
        """The halo makes a shard larger by this factor."""
        return 1 + sum(self.widths) / self.extent

    @property
    def _drift(self) -> int:
        """Each window starts this much further into its shard than the window before it."""
        return self.hop - self.extent

    def window(self, x: Shard) -> Shard:
        """Returns this device's window of `x`, as an array that is whole along the axis."""
        axis, split, (before, after) = self.axis, self.split, self.widths
        own = x.with_split(axis, split).padded_with(0, axis).data
        parts = [own]
        if before:
            edge = lax.slice_in_dim(own, -before, None, axis=axis)
            parts.insert(0, split.shift(edge, 1, self.wraps))
        if after:
            parts.append(split.shift(lax.slice_in_dim(own, 0, after, axis=axis), -1, self.wraps))
        first = before + self.start + (split.index() * self._drift if self._drift else 0)
        data = lax.dynamic_slice_in_dim(lax.concatenate(parts, axis), first, self.length, axis)
        return Shard(data, replaced(x.shape, axis, self.length), replaced(x.layout, axis, None))

"""What a scan along a split axis passes between devices: one total for each block."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxgpu._mesh.shards import DeviceGroup, Shard, split_of
from jaxgpu._program.sizes import ceil_div
from jaxgpu._scan.steps import at_first_step
from jaxgpu._scan.stretches import Stretch, walked

_UNROLLED = 8  # blocks, so that XLA makes one kernel for the devices of a node


@dataclass(frozen=True)
class Carries:
    """Every device gathers the totals and scans them, and takes the one before its own block."""

    split: DeviceGroup
    axis: int
    reverse: bool
    length: int

    @classmethod
    def of(cls, operands: Sequence[Shard], axis: int, reverse: bool) -> "Carries":
        split = split_of(operands, axis)
        assert split is not None
        return cls(split, axis, reverse, max(x.shape[axis] for x in operands))

    @property
    def block(self) -> int:
        return ceil_div(self.length, self.split.count)

    @property
    def blocks(self) -> int:
        """Any after these are all padding."""
        return ceil_div(self.length, self.block)

    def is_first(self) -> jax.Array:
        """Whether this device has the first step in the direction of travel."""
        return self.split.index() == (self.blocks - 1 if self.reverse else 0)

    def lead(self) -> jax.Array | None:
        """The steps of padding that this device meets before any others, unless none does."""
        padding = -self.length % self.block
        return jnp.where(self.is_first(), padding, 0) if self.reverse and padding else None

    def gathered(self, total: jax.Array) -> jax.Array:
        """With a step for each block."""
        totals = self.split.gather(total, self.axis)
        return lax.slice_in_dim(totals, 0, self.blocks, axis=self.axis)

    def chained(
        self, gain: Any, value: jax.Array, resets: Any, initial: jax.Array | None, adds: bool
    ) -> jax.Array:
        """The state of a product or recurrence after each block, from this one's Stretch."""
        gain, value = jax.tree.map(self.gathered, (gain, value))
        restarts = at_first_step(value, self.axis, self.reverse) & (initial is None)
        if resets is not None:
            restarts |= self.gathered(resets.any(self.axis, keepdims=True))
        blocks = jax.tree.map(
            lambda x: jnp.moveaxis(x, self.axis, 0), Stretch(gain, value, restarts)
        )
        start = blocks.value[0] if initial is None else initial.squeeze(self.axis)
        states = walked(blocks, start, adds, reverse=self.reverse, unroll=_UNROLLED)
        return jnp.moveaxis(states, 0, self.axis)

    def entering(self, scanned: jax.Array) -> jax.Array:
        """The step of the scanned totals that this block starts from, unless it is the first."""
        index = self.split.index() + (1 if self.reverse else -1)
        return lax.dynamic_slice_in_dim(scanned, index, 1, self.axis)

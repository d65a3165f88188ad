"""This module names the arrays of the selective scan's primitives, and gives their shapes.

The primitives split the channels into `groups` of `width` channels that share `B` and `C`. All
their arrays start with the same axes, so that `vmap` and meshes can treat them alike:

    u, delta, z, y     batch..., length, groups, width
    B, C               batch..., length, groups, 1, states
    A, h0, last        batch..., 1, groups, width, states
    D, bias            batch..., 1, groups, width
    resets             batch..., length, groups, width     or     batch..., length, 1, 1
    checkpoints        batch..., tiles * states, groups, width

`A`, `D` and `bias` may have size 1 along all the batch's axes.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from jaxgpu._runtime.named import NamedParams, primal

MOST_STATES = 256
CHECKPOINT_STEPS = 16
"""A *tile* is this many steps, and its *checkpoint* is the state before its first step and before
any reset there. Tiles are counted in the scan's direction. The backward kernels hold all the states
of a tile at once. The kernels' constant, in csrc/core/selective.h, is the same.
"""
SLAB_STATES = 32
"""A backward kernel takes at most this many states, and a gradient takes more in *slabs*."""

INPUTS = ("u", "delta", "A", "B", "C", "D", "z", "bias", "h0", "resets")
SHARED = ("A", "D", "bias")
"""The whole batch may share one of each of these arrays."""
PER_STATE = ("A", "B", "C", "h0", "last")
"""These arrays end in an axis of states."""


def shape_of(name: str, u: Sequence[Any], states: int) -> tuple[Any, ...]:
    """Returns the shape of an array that is not broadcast, given the shape of `u`."""
    *batch, length, groups, width = u
    match primal(name):
        case "B" | "C":
            return *batch, length, groups, 1, states
        case "A" | "h0" | "last":
            return *batch, 1, groups, width, states
        case "D" | "bias":
            return *batch, 1, groups, width
        case "checkpoints":
            return (
                *batch,
                (length + CHECKPOINT_STEPS - 1) // CHECKPOINT_STEPS * states,
                groups,
                width,
            )
        case _:
            return tuple(u)


@dataclass(frozen=True)
class SelectiveParams(NamedParams):
    """The axis of time follows the batch's axes, and the first operand is "u"."""

    reverse: bool
    softplus: bool

    @property
    def width_axis(self) -> int:
        return self.axis + 2

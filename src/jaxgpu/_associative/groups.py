"""This module gathers leaves into groups, and puts their axes in the order that a call takes.

A *leaf group* is one call of a compiled combine, which carries only the arrays that its results
need. An array that lacks some independent axes of a group, such as one flag for each step, is read
there without being expanded, and gets its own result from a smaller call.
"""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import jax
import numpy as np
from jax import lax

from jaxgpu._associative.analysis import Analysis
from jaxgpu._associative.uniform_axes import shrunk
from jaxgpu._mesh.types import broadcast, vary_alike, whole_along
from jaxgpu._runtime.tuning import in_force
from jaxgpu._scalar.lowering.attempts import InputArray
from jaxgpu._scalar.lowering.driver import PINNED
from jaxgpu._scan.cuda.tuning import Tuning

Order: TypeAlias = tuple[int, ...]
"""An order lists the labels of a call's independent axes, in which the scan axis is PINNED."""


@dataclass(frozen=True)
class LeafGroup:
    """A LeafGroup is one call of a compiled combine. Its indices are into `Analysis.arrays`."""

    arrays: tuple[int, ...]
    """The state has a field for each of these arrays."""
    wanted: tuple[int, ...]
    """The call gives the results of these leaves."""
    order: Order


def leaf_groups(analysis: Analysis, leaves: Iterable[int]) -> list[LeafGroup]:
    """Returns groups that give `leaves`, and any other leaves that they compute on the way.

    Leaves that do not need one another still share a group, as long as its state is not wide.
    """
    tuning = in_force(Tuning)

    def kind(i: int) -> Hashable:
        """Returns what the results of one call must have in common."""
        array = analysis.arrays[i]
        return frozenset(call_order(array)), array.variable.aval.manual_axis_type.varying

    def is_wide(arrays: Iterable[int]) -> bool:
        return tuning.is_wide(sum(analysis.arrays[i].pack_type.nbytes for i in arrays))

    # A group's leader is the leaf that founded it, and the leaves that need the most go first.
    states: dict[int, set[int]] = {}
    for leaf in sorted(leaves, key=lambda leaf: -len(analysis.needs[leaf])):
        needed = analysis.needs[leaf]
        alike = (state for leader, state in states.items() if kind(leader) == kind(leaf))
        joined = next((each for each in alike if leaf in each or not is_wide(each | needed)), None)
        (states.setdefault(leaf, set()) if joined is None else joined).update(needed)
    groups, left = [], set(range(analysis.leaf_count))
    for leader, state in states.items():
        wanted = tuple(sorted(i for i in state & left if kind(i) == kind(leader)))
        left.difference_update(wanted)
        groups.append(LeafGroup(tuple(sorted(state)), wanted, call_order(analysis.arrays[leader])))
    return [group for group in groups if group.wanted]


@dataclass(frozen=True)
class CallLayout:
    """A CallLayout turns the arrays of an analysis into a call's operands, and its results back."""

    analysis: Analysis
    uniform_axes: Sequence[frozenset[int]]
    """Each leaf is known to repeat one value along these axes."""

    def operand(self, i: int, x: jax.Array, order: Order, shrinks: bool) -> jax.Array:
        """Orders array i's axes for a call. With `shrinks`, uniform independent axes get size 1."""
        array = self.analysis.arrays[i]
        if shrinks and i < self.analysis.leaf_count:
            x = shrunk(x, (axis for axis in self.uniform_axes[i] if array.labels[axis] is not None))
        return _to_call_order(x, array, order)

    def operands(self, group: LeafGroup, arrays: Mapping[int, jax.Array]) -> list[jax.Array]:
        """Returns an operand for each array of a group."""
        # The primitive reads the number of steps from its operands, so one of them must keep them.
        some_keep_steps = any(
            self.analysis.arrays[i].labels.index(PINNED) not in self.uniform_axes[i]
            for i in group.arrays
            if i < self.analysis.leaf_count
        )
        return vary_alike(
            [
                self.operand(i, arrays[i], group.order, some_keep_steps or i != group.wanted[0])
                for i in group.arrays
            ]
        )

    def results(
        self, group: LeafGroup, scanned: Sequence[jax.Array], arrays: Mapping[int, jax.Array]
    ) -> dict[int, jax.Array]:
        """Returns the result of each wanted leaf of a group, given the results of its call."""
        return {
            leaf: like(_from_call_order(y, self.analysis.arrays[leaf], group.order), arrays[leaf])
            for leaf, y in zip(group.wanted, scanned, strict=True)
        }


def call_order(array: InputArray) -> Order:
    return tuple(label for label in array.labels if label is not None)


def _state_axes(array: InputArray) -> list[int]:
    return [axis for axis, label in enumerate(array.labels) if label is None]


def _permutation(array: InputArray, order: Order) -> list[int]:
    independent = [array.labels.index(label) for label in order if label in array.labels]
    return [*independent, *_state_axes(array)]


def _to_call_order(x: jax.Array, array: InputArray, order: Order) -> jax.Array:
    """Puts the axes of `order` first, with size 1 where `x` lacks one, and then the state's."""
    x = whole_along(x, _state_axes(array))
    missing = [axis for axis, label in enumerate(order) if label not in array.labels]
    return lax.expand_dims(lax.transpose(x, _permutation(array, order)), missing)


def _from_call_order(y: jax.Array, array: InputArray, order: Order) -> jax.Array:
    """Undoes `_to_call_order` for an array that has every axis of `order`."""
    return lax.transpose(y, np.argsort(_permutation(array, order)).tolist())


def like(y: jax.Array, leaf: jax.Array) -> jax.Array:
    """Gives a result the shape and the sharding of its leaf."""
    aval = jax.typeof(leaf)
    is_alike = (y.shape, jax.typeof(y).sharding.spec) == (aval.shape, aval.sharding.spec)
    return y if is_alike else broadcast(y, aval)

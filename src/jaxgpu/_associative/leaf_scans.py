"""This module divides the leaves of a combine among calls of the primitives.

A leaf that is recognised goes to a built-in scan. The other leaves form *leaf groups*, each of
which is one call of a compiled combine and carries only the arrays that its results need. An array
that lacks some independent axes of a group, such as one flag for each step, is read there without
being expanded, and gets its own result from a smaller call.
"""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import jax
import numpy as np
from jax import lax

from jaxgpu._associative.analysis import Analysis
from jaxgpu._associative.params import CombineParams
from jaxgpu._associative.primitive import COMBINE_SCAN
from jaxgpu._associative.recognition import recognise
from jaxgpu._associative.uniform_axes import shrunk, uniform_axes
from jaxgpu._mesh.types import broadcast, split_like, vary_alike, whole_along
from jaxgpu._runtime.tuning import in_force
from jaxgpu._scalar.lowering.attempts import InputArray
from jaxgpu._scalar.lowering.driver import PINNED
from jaxgpu._scalar.lowering.equations import compute
from jaxgpu._scan.cuda.tuning import Tuning
from jaxgpu._scan.params import ScanMethod, ScanParams
from jaxgpu._scan.primitive.cumulative import accumulate
from jaxgpu._scan.primitive.recurrence import recur

_Order: TypeAlias = tuple[int, ...]
"""An order lists the labels of a call's independent axes, in which the scan axis is PINNED."""


@dataclass(frozen=True)
class LeafGroup:
    """A LeafGroup is one call of a compiled combine. Its indices are into `Analysis.arrays`."""

    arrays: tuple[int, ...]
    """The state has a field for each of these arrays."""
    wanted: tuple[int, ...]
    """The call gives the results of these leaves."""
    order: _Order


def _leaf_groups(analysis: Analysis, leaves: Iterable[int]) -> list[LeafGroup]:
    """Returns groups that give `leaves`, and any other leaves that they compute on the way.

    Leaves that do not need one another still share a group, as long as its state is not wide.
    """
    tuning = in_force(Tuning)

    def kind(i: int) -> Hashable:
        """Returns what the results of one call must have in common."""
        array = analysis.arrays[i]
        return frozenset(_order(array)), array.variable.aval.manual_axis_type.varying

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
        groups.append(LeafGroup(tuple(sorted(state)), wanted, _order(analysis.arrays[leader])))
    return [group for group in groups if group.wanted]


class LeafScans:
    """A LeafScans holds the calls of built-in scans and compiled combines that give all the leaves.

    The constructor raises Unsupported if a leaf group is too large for a kernel. The object holds
    no array, so `scan` can be traced any number of times.
    """

    def __init__(
        self, analysis: Analysis, leaves: Sequence[jax.Array], reverse: bool, method: ScanMethod
    ) -> None:
        self._analysis, self._reverse, self._method = analysis, reverse, method
        recognised, every_leaf = recognise(analysis), range(analysis.leaf_count)
        groups = _leaf_groups(analysis, [leaf for leaf in every_leaf if leaf not in recognised])
        self._combines = {group: analysis.combine(group.arrays) for group in groups}
        compiled = {leaf for group in groups for leaf in group.wanted}
        self._built_in = {leaf: scan for leaf, scan in recognised.items() if leaf not in compiled}
        self._uniform_axes = [uniform_axes(x) for x in leaves]
        read = {i for group in groups for i in group.arrays}
        has_custom = analysis.lowered.has_custom_derivatives
        self.differentiated_by_tree = [leaf for leaf in every_leaf if leaf in read or has_custom]
        """These leaves take the derivative of JAX's tree, and not that of a built-in scan.

        They include any built-in leaf that a compiled leaf reads. A maximum has to break ties alike
        in both places, or else the two shares of a gradient would not cancel."""

    @property
    def is_built_in(self) -> bool:
        return not self._combines

    @property
    def extrema(self) -> list[int]:
        """These leaves are a built-in running maximum or minimum."""
        return [i for i, scan in self._built_in.items() if scan.function in ("cummax", "cummin")]

    def scan(
        self, wanted: Sequence[int], constants: Sequence[Any], leaves: Sequence[jax.Array]
    ) -> dict[int, jax.Array]:
        """Returns the results of the `wanted` leaves, given the constants of the trace."""
        groups = [group for group in self._combines if set(group.wanted) & set(wanted)]
        captured = sorted({i for group in groups for i in group.arrays if i >= len(leaves)})
        values = compute([self._analysis.arrays[i].variable for i in captured], constants)
        arrays = dict(enumerate(leaves)) | dict(zip(captured, values, strict=True))
        results = {
            leaf: self._scan_built_in(leaf, arrays) for leaf in self._built_in if leaf in wanted
        }
        for group in groups:
            results |= self._scan_group(group, arrays)
        return {leaf: results[leaf] for leaf in wanted}

    def _scan_built_in(self, leaf: int, arrays: dict[int, jax.Array]) -> jax.Array:
        built_in, order = self._built_in[leaf], _order(self._analysis.arrays[leaf])

        def operand(i: int) -> jax.Array:
            x = self._operand(i, arrays[i], order, shrinks=i != leaf)
            return lax.squeeze(x, range(len(order), x.ndim))

        x = operand(leaf)
        gate, resets = (None if i is None else operand(i) for i in (built_in.gate, built_in.resets))
        x = split_like(x, gate, resets)
        params = ScanParams(order.index(PINNED), self._reverse, self._method)
        if gate is None:
            y = accumulate(built_in.function, x, resets, params)
        else:
            (y,) = recur(gate, x, None, resets, params)
        return _like(y.reshape(arrays[leaf].shape), arrays[leaf])

    def _scan_group(self, group: LeafGroup, arrays: dict[int, jax.Array]) -> dict[int, jax.Array]:
        described, order = self._analysis.arrays, group.order
        # The primitive reads the number of steps from its operands, so one of them must keep them.
        some_keep_steps = any(
            described[i].labels.index(PINNED) not in self._uniform_axes[i]
            for i in group.arrays
            if i < self._analysis.leaf_count
        )
        operands = [
            self._operand(i, arrays[i], order, shrinks=some_keep_steps or i != group.wanted[0])
            for i in group.arrays
        ]
        params = CombineParams(
            axis=order.index(PINNED),
            reverse=self._reverse,
            method=self._method,
            combine=self._combines[group],
            rank=len(order),
            wanted=tuple(map(group.arrays.index, group.wanted)),
        )
        scanned = COMBINE_SCAN.bind(vary_alike(operands), params)
        return {
            leaf: _like(_from_call_order(y, described[leaf], order), arrays[leaf])
            for leaf, y in zip(group.wanted, scanned, strict=True)
        }

    def _operand(self, i: int, x: jax.Array, order: _Order, shrinks: bool) -> jax.Array:
        """Orders array i's axes for a call. With `shrinks`, uniform independent axes get size 1."""
        array = self._analysis.arrays[i]
        if shrinks and i < self._analysis.leaf_count:
            x = shrunk(
                x, (axis for axis in self._uniform_axes[i] if array.labels[axis] is not None)
            )
        return _to_call_order(x, array, order)


def _order(array: InputArray) -> _Order:
    return tuple(label for label in array.labels if label is not None)


def _state_axes(array: InputArray) -> list[int]:
    return [axis for axis, label in enumerate(array.labels) if label is None]


def _permutation(array: InputArray, order: _Order) -> list[int]:
    independent = [array.labels.index(label) for label in order if label in array.labels]
    return [*independent, *_state_axes(array)]


def _to_call_order(x: jax.Array, array: InputArray, order: _Order) -> jax.Array:
    """Puts the axes of `order` first, with size 1 where `x` lacks one, and then the state's."""
    x = whole_along(x, _state_axes(array))
    missing = [axis for axis, label in enumerate(order) if label not in array.labels]
    return lax.expand_dims(lax.transpose(x, _permutation(array, order)), missing)


def _from_call_order(y: jax.Array, array: InputArray, order: _Order) -> jax.Array:
    """Undoes `_to_call_order` for an array that has every axis of `order`."""
    return lax.transpose(y, np.argsort(_permutation(array, order)).tolist())


def _like(y: jax.Array, leaf: jax.Array) -> jax.Array:
    """Gives a result the shape and the sharding of its leaf."""
    aval = jax.typeof(leaf)
    is_alike = (y.shape, jax.typeof(y).sharding.spec) == (aval.shape, aval.sharding.spec)
    return y if is_alike else broadcast(y, aval)

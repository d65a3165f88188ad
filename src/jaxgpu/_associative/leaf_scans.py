"""This module divides the leaves of a combine among calls of the primitives.

A leaf that is recognised goes to a built-in scan. The other leaves form leaf groups, each of which
is one call of a compiled combine.
"""

from collections.abc import Sequence
from typing import Any

import jax
from jax import lax

from jaxgpu._associative.analysis import Analysis
from jaxgpu._associative.groups import CallLayout, LeafGroup, call_order, leaf_groups, like
from jaxgpu._associative.params import CombineParams
from jaxgpu._associative.primitive import COMBINE_SCAN
from jaxgpu._associative.recognition import recognise
from jaxgpu._associative.uniform_axes import uniform_axes
from jaxgpu._mesh.types import split_like
from jaxgpu._scalar.lowering.driver import PINNED
from jaxgpu._scalar.lowering.equations import compute
from jaxgpu._scan.params import ScanParams
from jaxgpu._scan.primitive.cumulative import accumulate
from jaxgpu._scan.primitive.recurrence import recur


class LeafScans:
    """A LeafScans holds the calls of built-in scans and compiled combines that give all the leaves.

    The constructor raises Unsupported if a leaf group is too large for a kernel. The object holds
    no array, so `scan` can be traced any number of times. With `keeps_grouping`, the combine may
    not be associative, and the results must still be those of JAX's tree.
    """

    def __init__(
        self,
        analysis: Analysis,
        leaves: Sequence[jax.Array],
        params: ScanParams,
        keeps_grouping: bool,
    ) -> None:
        self._analysis, self._reverse, self._method = analysis, params.reverse, params.method
        self._keeps_grouping = keeps_grouping
        recognised, every_leaf = recognise(analysis), range(analysis.leaf_count)
        groups = leaf_groups(analysis, [leaf for leaf in every_leaf if leaf not in recognised])
        self._combines = {group: analysis.combine(group.arrays) for group in groups}
        compiled = {leaf for group in groups for leaf in group.wanted}
        self._built_in = {leaf: scan for leaf, scan in recognised.items() if leaf not in compiled}
        self._layout = CallLayout(analysis, [uniform_axes(x) for x in leaves])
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
        built_in, order = self._built_in[leaf], call_order(self._analysis.arrays[leaf])

        def operand(i: int) -> jax.Array:
            x = self._layout.operand(i, arrays[i], order, shrinks=i != leaf)
            return lax.squeeze(x, range(len(order), x.ndim))

        x = operand(leaf)
        gate, resets = (None if i is None else operand(i) for i in (built_in.gate, built_in.resets))
        x = split_like(x, gate, resets)
        params = ScanParams(order.index(PINNED), self._reverse, self._method)
        if gate is None:
            y = accumulate(built_in.function, x, resets, params)
        else:
            (y,) = recur(gate, x, None, resets, params)
        return like(y.reshape(arrays[leaf].shape), arrays[leaf])

    def _scan_group(self, group: LeafGroup, arrays: dict[int, jax.Array]) -> dict[int, jax.Array]:
        params = CombineParams(
            axis=group.order.index(PINNED),
            reverse=self._reverse,
            method=self._method,
            combine=self._combines[group],
            rank=len(group.order),
            wanted=tuple(map(group.arrays.index, group.wanted)),
            keeps_grouping=self._keeps_grouping,
        )
        scanned = COMBINE_SCAN.bind(self._layout.operands(group, arrays), params)
        return self._layout.results(group, scanned, arrays)

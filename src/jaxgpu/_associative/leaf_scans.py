"""This module divides the leaves of a combine among calls of the primitives.

A leaf that is recognised goes to a built-in scan. The other leaves form leaf groups, each of which
is one call of a compiled combine.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxgpu import _config
from jaxgpu._associative.analysis import Analysis
from jaxgpu._associative.flags import holds_flags
from jaxgpu._associative.groups import CallLayout, LeafGroup, call_order, leaf_groups, like
from jaxgpu._associative.operands import Formula, computed
from jaxgpu._associative.params import CombineParams
from jaxgpu._associative.primitive import COMBINE_SCAN
from jaxgpu._associative.recognition import Recognised, recognise
from jaxgpu._associative.uniform_axes import uniform_axes
from jaxgpu._mesh.types import split_like
from jaxgpu._runtime.devices import expected_platform
from jaxgpu._scalar.lowering.driver import PINNED
from jaxgpu._scalar.lowering.equations import compute
from jaxgpu._scan.params import ScanParams
from jaxgpu._scan.primitive.cumulative import accumulate
from jaxgpu._scan.primitive.recurrence import recur
from jaxgpu._scan.steps import at_first_step

# A GPU's compiled combine reads each array once. Computing an operand for a built-in scan writes
# it and reads it again, which moves under 2% more bytes if the leaf is this many times larger.
_LEAF_TO_OPERAND = 64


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
        self._layout = CallLayout(analysis, [uniform_axes(x) for x in leaves])
        self._flags = {leaf for leaf, x in enumerate(leaves) if holds_flags(x)}
        every_leaf = range(analysis.leaf_count)
        recognised = recognise(analysis, self._flags)
        if expected_platform() != "cpu" or _config.target_name():
            recognised = {i: x for i, x in recognised.items() if self._suits_a_gpu(x, i, leaves)}
        groups = leaf_groups(analysis, [leaf for leaf in every_leaf if leaf not in recognised])
        self._combines = {group: analysis.combine(group.arrays) for group in groups}
        compiled = {leaf for group in groups for leaf in group.wanted}
        self._built_in = {leaf: scan for leaf, scan in recognised.items() if leaf not in compiled}
        read = {i for group in groups for i in group.arrays}
        has_custom = analysis.lowered.has_custom_derivatives
        self.differentiated_by_tree = [leaf for leaf in every_leaf if leaf in read or has_custom]
        """These leaves take the derivative of JAX's tree, and not that of a built-in scan.

        They include any built-in leaf that a compiled leaf reads. A maximum has to break ties alike
        in both places, or else the two shares of a gradient would not cancel."""

    def _suits_a_gpu(self, scan: Recognised, leaf: int, leaves: Sequence[jax.Array]) -> bool:
        """Returns whether the operands that JAX would compute for a built-in scan are small."""
        if scan.terms is not None:
            return False
        arrays, uniform = self._analysis.arrays, self._layout.uniform_axes

        def size(formula: Formula) -> int:
            varying: set[int | None] = set()
            for i in formula.arrays:
                repeats = uniform[i] if i < len(leaves) else ()
                varying.update(x for axis, x in enumerate(arrays[i].labels) if axis not in repeats)
            sizes = zip(arrays[leaf].labels, leaves[leaf].shape, strict=True)
            return math.prod(size for label, size in sizes if label in varying)

        sizes = (size(formula) for formula in scan.formulas if not formula.is_an_array)
        return sum(sizes) * _LEAF_TO_OPERAND <= leaves[leaf].size

    @property
    def is_built_in(self) -> bool:
        return not self._combines

    @property
    def extrema(self) -> list[int]:
        """These leaves are a built-in running maximum or minimum, and may have tangents."""
        scans = {i: scan for i, scan in self._built_in.items() if i not in self._flags}
        return [i for i, scan in scans.items() if scan.function in ("cummax", "cummin")]

    def scan(
        self, wanted: Sequence[int], constants: Sequence[Any], leaves: Sequence[jax.Array]
    ) -> dict[int, jax.Array]:
        """Returns the results of the `wanted` leaves, given the constants of the trace."""
        groups = [group for group in self._combines if set(group.wanted) & set(wanted)]
        built_in = [leaf for leaf in self._built_in if leaf in wanted]
        formulas = [formula for leaf in built_in for formula in self._built_in[leaf].formulas]
        read = [*(group.arrays for group in groups), *(formula.arrays for formula in formulas)]
        captured = sorted({i for each in read for i in each if i >= len(leaves)})
        values = compute([self._analysis.arrays[i].variable for i in captured], constants)
        arrays = dict(enumerate(leaves)) | dict(zip(captured, values, strict=True))
        results = {leaf: self._scan_built_in(leaf, arrays) for leaf in built_in}
        for group in groups:
            results |= self._scan_group(group, arrays)
        return {leaf: results[leaf] for leaf in wanted}

    def _scan_built_in(self, leaf: int, arrays: dict[int, jax.Array]) -> jax.Array:
        built_in, order = self._built_in[leaf], call_order(self._analysis.arrays[leaf])
        params = ScanParams(order.index(PINNED), self._reverse, self._method)

        def operand(i: int) -> jax.Array:
            x = self._layout.operand(i, arrays[i], order, shrinks=i != leaf)
            return lax.squeeze(x, range(len(order), x.ndim))

        read = {leaf}.union(*(formula.arrays for formula in built_in.formulas))
        y = _call(built_in, leaf, {i: operand(i) for i in sorted(read)}, params)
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


def _call(
    built_in: Recognised, leaf: int, operands: Mapping[int, jax.Array], params: ScanParams
) -> jax.Array:
    """Computes the operands of a built-in scan from arrays in its order of axes, and binds it."""
    x = operands[leaf]
    gate, resets, terms = (
        None if each is None else computed(each, operands)
        for each in (built_in.gate, built_in.resets, built_in.terms)
    )
    if terms is not None:
        is_first = at_first_step(x, params.axis, params.reverse)
        x = jnp.where(is_first, x.astype(terms.dtype), terms)
    x = split_like(x, gate, resets)
    if gate is None:
        return accumulate(built_in.function, x, resets, params)
    return recur(gate, x, None, resets, params)[0].astype(operands[leaf].dtype)

"""This module lets a pass see an array through windows, or broadcast to a larger batch."""

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from jaxgpu._conv.windows import Layout, Packing, Window
from jaxgpu._fft.cuda.adapters import HOLE, AdapterTree, arc_roots, filled
from jaxgpu._fft.cuda.arrays import PassArray
from jaxgpu._fft.cuda.partial_sums import digits
from jaxgpu._fft.cuda.tuning import Tuning
from jaxgpu._program.expression import Expression, aggregate
from jaxgpu._program.model import Scalar
from jaxgpu._program.sizes import View, strides

Shape = tuple[int, ...]


@dataclass(frozen=True, kw_only=True)
class ViewedArray(PassArray):
    """A ViewedArray has adapters of its own, which may give a pass other lines than it holds."""

    adapter: AdapterTree = HOLE
    """This adapter stands between the array and the pass's own adapters."""
    lines: View
    """The `outer` and `inner` of this view count the lines that the pass sees."""
    has_window: bool = False
    """This is set if a window already keeps the pass within the axis."""
    is_right_angle_packed: bool = False

    @property
    def batch(self) -> View:
        return self.lines

    @property
    def is_plain(self) -> bool:
        return False

    @property
    def value(self) -> np.dtype[Any]:
        return self.precision if self.is_right_angle_packed else self.element

    def _bounded(self, adapter: Expression) -> AdapterTree:
        return filled(self.adapter, adapter if self.has_window else super()._bounded(adapter))


def through(array: PassArray, adapter: AdapterTree) -> ViewedArray:
    """Returns `array` with one more adapter around it."""
    if not isinstance(array, ViewedArray):
        own = {field.name: getattr(array, field.name) for field in fields(array)}
        array = ViewedArray(**own, lines=array.view)
    return replace(array, adapter=filled(adapter, array.adapter))


def windowed(array: PassArray, layout: Layout, role: int, tuning: Tuning) -> PassArray:
    """Returns `array` laid over the positions of `layout`, through the window of its `role`."""
    window, view = layout.windows[role], array.view
    if layout.packing is Packing.HALF_SPECTRUM or (
        layout.packing is Packing.COMPLEX and window == Window(0, layout.size)
    ):
        return replace(array, size=layout.size)
    # With one segment the sizes are compiled in, so the compiler drops the padding. With more they
    # are run-time arguments, so one kernel serves all lengths.
    sizes = view.length, window.segments, window.start
    given = sizes if window.segments == 1 else tuple(map(Scalar, sizes))
    fixed = window.hop, window.first, window.positions, window.period
    adapter = aggregate("Windowed", HOLE, *given, *fixed)
    m, packs = layout.points, layout.packing is Packing.RIGHT_ANGLE
    if packs:
        weights = arc_roots(4 * m, m, array.precision, tuning)
        used = window.first + window.positions
        adapter = aggregate("RightAnglePacked", adapter, weights, m, used)
    lines = replace(view, outer=view.outer * window.segments)
    viewed = through(array, adapter)
    return replace(viewed, size=m, lines=lines, has_window=True, is_right_angle_packed=packs)


def broadcast(array: PassArray, own: Shape, seen: Shape, axis: int) -> PassArray:
    """Returns an array of shape `own` with its lines along `axis` broadcast to the shape `seen`."""
    if all(n == m for i, (n, m) in enumerate(zip(own, seen, strict=True)) if i != axis):
        return array
    sides = slice(axis), slice(axis + 1, None)
    outer, column = (digits(seen[side], strides(own[side])) for side in sides)
    adapter = aggregate("Broadcast", HOLE, outer, column, array.view.inner)
    return replace(through(array, adapter), lines=View.of(seen, axis))

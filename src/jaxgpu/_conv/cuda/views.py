"""Arrays that a pass sees through windows, or broadcast to a larger batch."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from jaxgpu._conv.windows import Layout, Packing, Window
from jaxgpu._fft.cuda.adapters import HOLE, filled, roots
from jaxgpu._fft.cuda.arrays import Array
from jaxgpu._program.expression import Expression, aggregate
from jaxgpu._program.model import Scalar
from jaxgpu._program.sizes import View
from jaxgpu._program.stub import template

Shape = tuple[int, ...]


@dataclass(frozen=True, kw_only=True)
class Viewed(Array):
    around: Expression = HOLE
    """The adapters between the array and a pass."""
    lines: View
    has_window: bool = False
    """If so, that keeps the pass within the axis."""
    is_twisted: bool = False

    @property
    def batch(self) -> View:
        return self.lines

    @property
    def is_plain(self) -> bool:
        return False

    @property
    def value(self) -> np.dtype[Any]:
        return self.precision if self.is_twisted else self.element

    def _bounded(self, adapter: Expression) -> Expression:
        return filled(self.around, adapter if self.has_window else super()._bounded(adapter))


def through(array: Array, adapter: Expression, **changes: Any) -> Viewed:
    """`array` with one more adapter around it."""
    if not isinstance(array, Viewed):
        own = {field.name: getattr(array, field.name) for field in fields(array)}
        array = Viewed(**own, lines=array.view)
    return replace(array, around=filled(adapter, array.around), **changes)


def windowed(array: Array, layout: Layout, role: int) -> Array:
    """The positions of `layout`, from the array that plays `role` in it."""
    window, view = layout.windows[role], array.view
    if layout.packing is Packing.HALF_SPECTRUM or (
        layout.packing is Packing.COMPLEX and window == Window(0, layout.size)
    ):
        return replace(array, size=layout.size)
    # With one block the compiler drops the padding, and with more one kernel serves all lengths.
    sizes = view.length, window.segments, window.start
    given = sizes if window.segments == 1 else tuple(map(Scalar, sizes))
    adapter = aggregate("Windowed", HOLE, *given, window.hop, *window[:2], window.period)
    m, is_twisted = layout.points, layout.packing is Packing.RIGHT_ANGLE
    if is_twisted:
        twists = roots(4 * m, range(m), array.precision)
        adapter = aggregate("Twisted", adapter, twists, m, window.first + window.positions)
    lines = replace(view, outer=view.outer * window.segments)
    return through(array, adapter, size=m, lines=lines, has_window=True, is_twisted=is_twisted)


def broadcast(array: Array, own: Shape, seen: Shape, axis: int) -> Array:
    """The lines along `axis` of an array of shape `own`, for each line of the shape `seen`."""
    if all(n == m for i, (n, m) in enumerate(zip(own, seen, strict=True)) if i != axis):
        return array
    sides = slice(axis), slice(axis + 1, None)
    outer, column = (digits(seen[side], strides(own[side])) for side in sides)
    adapter = aggregate("Broadcast", HOLE, outer, column, array.view.inner)
    return through(array, adapter, lines=View.of(seen, axis))


def strides(shape: Shape) -> list[int]:
    """0 where the array broadcasts."""
    return [math.prod(shape[i + 1 :]) * (size > 1) for i, size in enumerate(shape)]


def digits(sizes: Sequence[int], steps: Sequence[int]) -> Expression:
    """The Digits of csrc/cuda/fft/batches.cuh that move by `steps` along axes of those `sizes`."""
    merged: list[tuple[int, int]] = []
    for size, step in zip(sizes, steps, strict=True):
        if size == 1:
            continue
        joins = merged and merged[-1][1] == step * size
        merged.append((size * merged.pop()[0] if joins else size, step))
    found = [
        (math.prod(size for size, _ in merged[i + 1 :]), size if i else 0, step)
        for i, (size, step) in enumerate(merged)
        if step
    ]
    # A lone digit takes any batch. More are compiled in, since a kernel has only so many arguments.
    given = ((Scalar(n) if n > 1 and len(found) == 1 else n for n in each) for each in found)
    return aggregate(template("Digits", len(found)), *(aggregate("Digit", *each) for each in given))

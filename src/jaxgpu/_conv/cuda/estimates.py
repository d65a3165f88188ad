"""What each Layout of an axis would cost, in the units of the transforms' splits."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from jaxgpu._conv.cuda.methods import stand_in
from jaxgpu._conv.problem import Form, Problem
from jaxgpu._conv.windows import RESULT, Layout, Packing
from jaxgpu._fft.cuda import costs, pipelines, splits
from jaxgpu._fft.cuda.methods import Method
from jaxgpu._fft.cuda.tile_search import largest_prime_radix, ranked
from jaxgpu._fft.lengths import is_smooth
from jaxgpu._program.sizes import View
from jaxgpu._program.target import Target

_BLUESTEIN_COST = 8.0  # of a long transform that has no split
_MIRROR_WORK = 30  # instructions for each point
# Fitted to timings on an H100: the share of the time that the tile model gives the arithmetic of a
# round trip, and of one transform where there are two and a sum.
_ROUND_TRIP_BUSY, _CROSS_BUSY = 0.64, 1.4


@dataclass(frozen=True)
class Choice:
    layout: Layout
    cost: float
    """Of one way along the axis, for each point of its spectrum."""
    ladder: bool = False
    """Whether it is a middle axis that takes several passes."""


def sums(problem: Problem, *layouts: Layout) -> bool:
    """Whether the result has fewer lines than the products do, or is their spectrum."""
    sizes = zip(problem.a.shape, problem.result.shape, strict=True)
    return (
        problem.form is Form.CROSS_SPECTRUM
        or any(n > m for i, (n, m) in enumerate(sizes) if i not in problem.axes)
        or any(layout.segments > layout.windows[RESULT].segments for layout in layouts)
    )


def as_outer(problem: Problem, axis: int, layout: Layout, target: Target) -> Choice:
    along = _axis(problem, axis, layout)
    cost = min(splits.estimate(along, target), _BLUESTEIN_COST)
    return Choice(layout, cost * along.points / layout.points)


def as_middle(problem: Problem, axis: int, layout: Layout, target: Target) -> Iterator[Choice]:
    """In one pass and in a ladder, where those might do."""
    along = _middle_axis(problem, axis, layout)
    points = along.points
    if points <= splits.MAX_POINTS and is_smooth(points, largest_prime_radix(along.itemsize)):
        work = 2 * Method(points).work + _MIRROR_WORK * along.untangles
        yield Choice(
            layout, splits.pass_cost(along, points, work, target) / 2 * points / layout.points
        )
    # A ladder leaves its spectrum in an order of its own, and cannot pair the bins of a real one.
    if (
        problem.form is Form.SIGNALS
        and layout.packing is not Packing.HALF_SPECTRUM
        and is_smooth(points)
    ):
        along = replace(_axis(problem, axis, layout), convolves=True)
        nbytes = along.outer * points * along.inner * along.itemsize
        shares = (
            pipelines.pays(nbytes, target) and layout.segments == 1 and not sums(problem, layout)
        )
        if (cost := splits.estimate(along, target)) < math.inf:
            yield Choice(layout, cost / 2 * (splits.PIPELINED if shares else 1), ladder=True)


def with_tile(problem: Problem, axis: int, layout: Layout, summed: bool, target: Target) -> Choice:
    """As a middle in one pass, by the Tile that it would get. This is slower to work out."""
    along = _middle_axis(problem, axis, layout)
    view = View(along.outer, along.points, along.inner)
    element = np.dtype(f"V{along.element or along.itemsize}")
    demand = stand_in(view, element, problem.precision, summed, along.untangles).demand()
    if not (tiles := ranked(demand, target)):
        return Choice(layout, math.inf)
    busy, waste = costs.parts(tiles[0], demand, target)
    busy *= _CROSS_BUSY if summed else _ROUND_TRIP_BUSY
    # Between other passes its runs of columns are complex, and narrow ones cost it twice over.
    memory = along.traffic * (1 + waste) ** (1 if len(problem.axes) == 1 else 2)
    return Choice(layout, (busy**4 + memory**4) ** 0.25 / 2 * along.points / layout.points)


def _axis(problem: Problem, axis: int, layout: Layout) -> splits.Axis:
    shape = [max(each) for each in zip(problem.a.shape, problem.b.shape, strict=True)]
    outer, inner = math.prod(shape[:axis]) * layout.segments, math.prod(shape[axis + 1 :])
    packed = layout.packing is Packing.HALF_SPECTRUM and layout.size % 2 == 0
    points = layout.size // 2 if packed or layout.packing is Packing.RIGHT_ANGLE else layout.size
    return splits.Axis(outer, points, inner, problem.precision.itemsize, untangles=packed)


def _middle_axis(problem: Problem, axis: int, layout: Layout) -> splits.Axis:
    along = _axis(problem, axis, layout)
    if layout.packing is Packing.HALF_SPECTRUM and sums(problem, layout):
        along = replace(along, points=layout.size, untangles=False)
    if len(problem.axes) > 1:
        return along
    # A lone pass moves the two large arrays, which may be narrower or shorter than its lines.
    _, *large = sorted(problem.arrays, key=lambda each: math.prod(each.shape))
    moved = sum(each.shape[axis] * each.dtype.itemsize for each in large)
    traffic = moved / (2 * layout.segments * along.points * along.itemsize)
    return replace(along, element=large[-1].dtype.itemsize, traffic=traffic)

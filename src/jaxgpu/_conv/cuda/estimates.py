"""This module estimates what each Layout of an axis would cost, with the transforms' models."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from jaxgpu._conv.cuda.multiply_methods import trial_pass
from jaxgpu._conv.cuda.tuning import Tuning
from jaxgpu._conv.problem import Form, Problem
from jaxgpu._conv.windows import RESULT, Layout, Packing
from jaxgpu._fft.cuda import pipelines, splits, tile_costs
from jaxgpu._fft.cuda.dft_methods import Method
from jaxgpu._fft.cuda.splits import SplitRequest
from jaxgpu._fft.cuda.tile_search import largest_prime_radix, ranked
from jaxgpu._fft.lengths import is_smooth
from jaxgpu._program.sizes import View
from jaxgpu._program.target import Target


@dataclass(frozen=True)
class AxisChoice:
    """An AxisChoice is one way to handle an axis."""

    layout: Layout
    cost: float
    """Going one way along the axis costs this many trips, for each point of the spectrum."""
    four_step: bool = False
    """This is set for a multiply axis that takes the passes of an unordered four-step FFT."""


def sums_products(problem: Problem, *layouts: Layout) -> bool:
    """Says whether the result has fewer lines than the products do, or is their spectrum."""
    sizes = zip(problem.a.shape, problem.result.shape, strict=True)
    return (
        problem.form is Form.CROSS_SPECTRUM
        or any(n > m for i, (n, m) in enumerate(sizes) if i not in problem.axes)
        or any(layout.segments > layout.windows[RESULT].segments for layout in layouts)
    )


def as_other_axis(
    problem: Problem, axis: int, layout: Layout, target: Target, tuning: Tuning
) -> AxisChoice:
    """Costs an axis that has a transform of its own, before or after the multiply pass."""
    along = _request(problem, axis, layout)
    cost = min(splits.estimate(along, target, tuning.transforms), tuning.bluestein_trips)
    return AxisChoice(layout, cost * along.points / layout.points)


def as_multiply_axis(
    problem: Problem, axis: int, layout: Layout, target: Target, tuning: Tuning
) -> Iterator[AxisChoice]:
    """Costs the axis as one multiply pass and as an unordered four-step, where each might do."""
    along, transforms = _multiply_request(problem, axis, layout), tuning.transforms
    points, largest = along.points, largest_prime_radix(along.itemsize, transforms)
    if points <= transforms.max_pass_points and is_smooth(points, largest):
        instructions = 2 * Method(points).instructions(transforms)
        instructions += tuning.half_spectrum_instructions * along.post_processes
        cost = splits.pass_cost(along, points, instructions, target, transforms)
        yield AxisChoice(layout, cost / 2 * points / layout.points)
    # An unordered spectrum matches no given response, and cannot pair the bins of a real axis.
    if (
        problem.form is Form.SIGNALS
        and layout.packing is not Packing.HALF_SPECTRUM
        and is_smooth(points)
    ):
        along = replace(_request(problem, axis, layout), convolves=True)
        pipelined = (
            pipelines.pays(along.nbytes, target, transforms)
            and layout.segments == 1
            and not sums_products(problem, layout)
        )
        if (cost := splits.estimate(along, target, transforms)) < math.inf:
            fraction = transforms.pipelined_fraction if pipelined else 1
            yield AxisChoice(layout, cost / 2 * fraction, four_step=True)


def by_tile(
    problem: Problem, axis: int, layout: Layout, sums: bool, target: Target, tuning: Tuning
) -> AxisChoice:
    """Costs the axis as one multiply pass, by the Tile that it would get. This takes longer."""
    along, transforms = _multiply_request(problem, axis, layout), tuning.transforms
    view = View(along.outer, along.points, along.inner)
    element = np.dtype(f"V{along.stored_itemsize or along.itemsize}")
    trial = trial_pass(view, element, problem.precision, sums, along.post_processes)
    request = trial.request(transforms)
    if not (tiles := ranked(request, target, transforms)):
        return AxisChoice(layout, math.inf)
    busy = tile_costs.busy_time(tiles[0], request, target, transforms)
    busy *= tuning.sum_busy_factor if sums else tuning.convolution_busy_factor
    # With several axes the pass moves complex intermediates, and their waste counts twice.
    waste = tile_costs.wasted_time(tiles[0], request, transforms)
    memory = along.traffic * (1 + waste) ** (1 if len(problem.axes) == 1 else 2)
    cost = tile_costs.overlapped(busy, memory, transforms)
    return AxisChoice(layout, cost / 2 * along.points / layout.points)


def _request(problem: Problem, axis: int, layout: Layout) -> SplitRequest:
    """Describes the complex DFT along an axis that has this layout."""
    shape = [max(each) for each in zip(problem.a.shape, problem.b.shape, strict=True)]
    outer, inner = math.prod(shape[:axis]) * layout.segments, math.prod(shape[axis + 1 :])
    packed = layout.packing is Packing.HALF_SPECTRUM and layout.size % 2 == 0
    points = layout.size // 2 if packed or layout.packing is Packing.RIGHT_ANGLE else layout.size
    return SplitRequest(outer, points, inner, problem.precision.itemsize, post_processes=packed)


def _multiply_request(problem: Problem, axis: int, layout: Layout) -> SplitRequest:
    """Describes the DFT of a multiply pass along an axis that has this layout."""
    along = _request(problem, axis, layout)
    if layout.packing is Packing.HALF_SPECTRUM and sums_products(problem, layout):
        along = replace(along, points=layout.size, post_processes=False)
    if len(problem.axes) > 1:
        return along
    # A lone pass moves the two large arrays, which may be narrower or shorter than its lines.
    _, *large = sorted(problem.arrays, key=lambda each: math.prod(each.shape))
    moved = sum(each.shape[axis] * each.dtype.itemsize for each in large)
    traffic = moved / (2 * layout.segments * along.points * along.itemsize)
    return replace(along, stored_itemsize=large[-1].dtype.itemsize, traffic=traffic)

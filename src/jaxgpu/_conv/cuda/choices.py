"""This module chooses a Layout for each axis, and the *multiply axis*.

One pass transforms the multiply axis, multiplies the spectra and inverts the axis. The other axes
are transformed before that pass and inverted after it.
"""

import functools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from jaxgpu._conv.cuda import estimates
from jaxgpu._conv.cuda.estimates import AxisChoice
from jaxgpu._conv.cuda.tuning import Tuning
from jaxgpu._conv.problem import Problem
from jaxgpu._conv.windows import Layout
from jaxgpu._fft.lengths import convolution_lengths, smooth_lengths_near
from jaxgpu._program.target import Target


@dataclass(frozen=True)
class Arrangement:
    """An Arrangement has a choice for every convolved axis."""

    axes: Mapping[int, AxisChoice]
    """The axes are transformed in this order."""
    has_multiply_axis: bool
    """This is set if the last of `axes` is the multiply axis. Otherwise the product is a pass of
    its own, or a part of another pass's load."""

    @property
    def layouts(self) -> list[Layout]:
        return [choice.layout for choice in self.axes.values()]

    @property
    def multiplies_whole_lines(self) -> bool:
        """Says whether there is a multiply axis, and one pass takes the whole of it."""
        return self.has_multiply_axis and not list(self.axes.values())[-1].four_step


def arrangements(problem: Problem, target: Target, tuning: Tuning) -> list[Arrangement]:
    """Returns the arrangements to try, with the cheapest first.

    A block may be unable to hold a multiply pass, but one arrangement always has no multiply axis.
    """
    cost = functools.partial(_cost, problem, tuning)
    rough = sorted(_candidates(problem, target, tuning), key=cost)
    # Lengths that are close in theory differ in how well they divide among threads. That takes
    # longer to find out, so it is done only for the arrangements that might still be the best.
    refined: list[Arrangement] = []
    while rough and len(refined) < tuning.refined_arrangements:
        if cost(rough[0]) > tuning.rough_error * min(map(cost, refined), default=math.inf):
            break
        refined.append(_refined(problem, rough.pop(0), target, tuning))
    return sorted(refined + [each for each in rough if not each.multiplies_whole_lines], key=cost)


def _candidates(problem: Problem, target: Target, tuning: Tuning) -> Iterator[Arrangement]:
    """Yields every choice for every multiply axis, each with the best choices for the others."""
    axes, fast_lengths = problem.ordered_axes, functools.partial(_fast_lengths, tuning)
    layouts = {axis: problem.layouts(axis, fast_lengths, tuning.segments) for axis in axes}
    separate = {
        axis: [
            estimates.as_other_axis(problem, axis, each, target, tuning) for each in layouts[axis]
        ]
        for axis in axes
    }
    # Among several axes, the one that sees real values has to go first, and so cannot multiply.
    for multiplied in axes[problem.is_real and len(axes) > 1 :]:
        choices = [
            choice
            for layout in layouts[multiplied]
            for choice in estimates.as_multiply_axis(problem, multiplied, layout, target, tuning)
        ]
        if choices:
            others = {axis: separate[axis] for axis in axes if axis != multiplied}
            best = _best(problem, others | {multiplied: choices}, tuning)
            yield from (Arrangement(best | {multiplied: choice}, True) for choice in choices)
    yield Arrangement(_best(problem, separate, tuning), False)


def _best(
    problem: Problem, options: Mapping[int, list[AxisChoice]], tuning: Tuning
) -> dict[int, AxisChoice]:
    """Chooses among `options` by two sweeps of coordinate descent, one axis at a time."""
    best = {axis: choices[0] for axis, choices in options.items()}
    for axis in [*options, *options]:
        others = (Arrangement(best | {axis: choice}, False) for choice in options[axis])
        best = dict(min(others, key=functools.partial(_cost, problem, tuning)).axes)
    return best


def _fast_lengths(tuning: Tuning, least: int) -> list[int]:
    found = convolution_lengths(least)
    if least <= tuning.transforms.max_pass_points:
        found += smooth_lengths_near(least, tuning.near_lengths, tuning.near_ratio)
    return sorted(set(found))


def _refined(
    problem: Problem, arrangement: Arrangement, target: Target, tuning: Tuning
) -> Arrangement:
    """Returns the arrangement with its multiply pass costed by the tile that it would get."""
    if not arrangement.multiplies_whole_lines:
        return arrangement
    *_, (axis, choice) = arrangement.axes.items()
    sums = estimates.sums_products(problem, *arrangement.layouts)
    choice = estimates.by_tile(problem, axis, choice.layout, sums, target, tuning)
    return replace(arrangement, axes={**arrangement.axes, axis: choice})


def _cost(problem: Problem, tuning: Tuning, arrangement: Arrangement) -> float:
    """Returns the cost of taking each of the three arrays one way along every axis."""
    axes, layouts, points = arrangement.axes, arrangement.layouts, 0
    for role, array in enumerate(problem.arrays):
        lines = math.prod(size for i, size in enumerate(array.shape) if i not in axes)
        points += lines * math.prod(each.points * each.windows[role].segments for each in layouts)
    # Planes and pipelines do best when the last axes of the array go first.
    nbytes = math.prod(each.points for each in layouts) * problem.precision.itemsize
    may_share = len(axes) > 2 or (len(axes) == 2 and nbytes <= tuning.transforms.max_tile_bytes)
    in_order = arrangement.has_multiply_axis and list(axes) == sorted(axes, reverse=True)
    fraction = tuning.shared_launch_fraction if may_share and in_order else 1
    return points * sum(choice.cost for choice in axes.values()) * fraction

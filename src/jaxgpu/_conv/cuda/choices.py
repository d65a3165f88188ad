"""Chooses a Layout for each axis, and the *middle* one, whose pass multiplies the spectra.

The others are transformed before that pass and inverted after it.
"""

import functools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from jaxgpu._conv.cuda import estimates
from jaxgpu._conv.cuda.estimates import Choice
from jaxgpu._conv.problem import Problem
from jaxgpu._conv.windows import Layout
from jaxgpu._fft.cuda import splits
from jaxgpu._fft.cuda.tile_search import MAX_TILE_BYTES
from jaxgpu._fft.lengths import convolution_lengths, next_smooth
from jaxgpu._program.target import Target

_NEAR_SIZES = 8  # smooth ones to try, besides those that are nearly powers of two
_REFINED, _DOUBT = 16, 1.1  # the most to cost by their tiles, and how high a rough cost may be
_SHARING = 0.85  # the share of their time that passes take in an order that suits planes


@dataclass(frozen=True)
class Arrangement:
    axes: Mapping[int, Choice]
    """In the order in which they are transformed."""
    has_middle: bool
    """If so it is the last. If not, the product is a pass of its own or part of another's load."""

    @property
    def layouts(self) -> list[Layout]:
        return [choice.layout for choice in self.axes.values()]

    @property
    def has_whole_middle(self) -> bool:
        return self.has_middle and not list(self.axes.values())[-1].ladder


def arrangements(problem: Problem, target: Target) -> list[Arrangement]:
    """The cheapest first. Blocks may be unable to hold a middle, but one of them has none."""
    cost = functools.partial(_cost, problem)
    rough = sorted(_candidates(problem, target), key=cost)
    # Sizes that are close in theory differ in how well they divide among threads. That takes longer
    # to find out, so it is done only for those that might still be the best.
    refined: list[Arrangement] = []
    while rough and len(refined) < _REFINED:
        if cost(rough[0]) > _DOUBT * min(map(cost, refined), default=math.inf):
            break
        refined.append(_refined(problem, rough.pop(0), target))
    return sorted(refined + [each for each in rough if not each.has_whole_middle], key=cost)


def _candidates(problem: Problem, target: Target) -> Iterator[Arrangement]:
    """Every Choice for every middle, each with the best for the other axes."""
    axes = problem.ordered_axes
    layouts = {axis: problem.layouts(axis, _fast_lengths) for axis in axes}
    outer = {i: [estimates.as_outer(problem, i, each, target) for each in layouts[i]] for i in axes}
    for middle in axes[problem.is_real and len(axes) > 1 :]:
        choices = [
            choice
            for layout in layouts[middle]
            for choice in estimates.as_middle(problem, middle, layout, target)
        ]
        if choices:
            options = {axis: outer[axis] for axis in axes if axis != middle} | {middle: choices}
            best = _best(problem, options)
            yield from (Arrangement(best | {middle: choice}, True) for choice in choices)
    yield Arrangement(_best(problem, outer), False)


def _best(problem: Problem, options: Mapping[int, list[Choice]]) -> dict[int, Choice]:
    """Improves one axis at a time, twice over."""
    best = {axis: choices[0] for axis, choices in options.items()}
    for axis in [*options, *options]:
        others = (Arrangement(best | {axis: choice}, False) for choice in options[axis])
        best = dict(min(others, key=functools.partial(_cost, problem)).axes)
    return best


def _fast_lengths(least: int) -> list[int]:
    found = convolution_lengths(least)
    if least <= splits.MAX_POINTS:
        near = [next_smooth(least)]
        while len(near) < _NEAR_SIZES and near[-1] < 1.25 * least:
            near.append(next_smooth(near[-1] + 1))
        found += near
    return sorted(set(found))


def _refined(problem: Problem, arrangement: Arrangement, target: Target) -> Arrangement:
    if not arrangement.has_whole_middle:
        return arrangement
    *_, (axis, choice) = arrangement.axes.items()
    summed = estimates.sums(problem, *arrangement.layouts)
    choice = estimates.with_tile(problem, axis, choice.layout, summed, target)
    return replace(arrangement, axes={**arrangement.axes, axis: choice})


def _cost(problem: Problem, arrangement: Arrangement) -> float:
    """Each of the three arrays goes one way along every axis."""
    axes, layouts, points = arrangement.axes, arrangement.layouts, 0
    for role, array in enumerate(problem.arrays):
        lines = math.prod(size for i, size in enumerate(array.shape) if i not in axes)
        points += lines * math.prod(each.points * each.windows[role].segments for each in layouts)
    # Planes and pipelines do best when the last axes of the array go first.
    nbytes = math.prod(each.points for each in layouts) * problem.precision.itemsize
    shares = arrangement.has_middle and (
        len(axes) > 2 or (len(axes) == 2 and nbytes <= MAX_TILE_BYTES)
    )
    shares = shares and list(axes) == sorted(axes, reverse=True)
    return points * sum(choice.cost for choice in axes.values()) * (_SHARING if shares else 1)

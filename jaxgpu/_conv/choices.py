"""Chooses a Layout for each axis, and the *middle* one, whose pass multiplies the spectra.

The others are transformed before that pass and inverted after it.
"""

import functools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from jaxgpu._conv import estimates
from jaxgpu._conv.estimates import Choice
from jaxgpu._conv.problem import Form, Problem
from jaxgpu._conv.windows import Layout, Packing
from jaxgpu._fft import splits
from jaxgpu._fft.factors import convolution_lengths
from jaxgpu._fft.fast_lengths import next_fast_len
from jaxgpu._fft.problem import MAX_LENGTH, check_length
from jaxgpu._fft.tuning import MAX_TILE_BYTES
from jaxgpu._program.sizes import ceil_div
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
    layouts = {axis: _layouts(problem, axis, problem.is_real and axis == axes[0]) for axis in axes}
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


def _layouts(problem: Problem, axis: int, is_real: bool) -> list[Layout]:
    extent = problem.extent(axis)
    whole = Packing.HALVED if is_real else Packing.COMPLEX
    found = [extent.periodic(whole)] if extent.period else []
    if problem.form is Form.SIGNALS:
        packing, unit = (Packing.TWISTED, 2) if is_real else (Packing.COMPLEX, 1)
        sizes = [unit * points for points in _fast_lengths(ceil_div(extent.least_size, unit))]
        sizes += extent.block_sizes()
        found += [extent.padded(size, packing) for size in sizes]
    check_length(min(layout.size for layout in found))
    return [layout for layout in found if layout.size <= MAX_LENGTH]


def _fast_lengths(least: int) -> list[int]:
    found = convolution_lengths(least)
    if least <= splits.MAX_POINTS:
        near = [next_fast_len(least)]
        while len(near) < _NEAR_SIZES and near[-1] < 1.25 * least:
            near.append(next_fast_len(near[-1] + 1))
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
        points += lines * math.prod(each.points * each.windows[role].blocks for each in layouts)
    # Planes and pipelines do best when the last axes of the array go first.
    nbytes = math.prod(each.points for each in layouts) * problem.precision.itemsize
    shares = arrangement.has_middle and (
        len(axes) > 2 or (len(axes) == 2 and nbytes <= MAX_TILE_BYTES)
    )
    shares = shares and list(axes) == sorted(axes, reverse=True)
    return points * sum(choice.cost for choice in axes.values()) * (_SHARING if shares else 1)

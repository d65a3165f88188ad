"""Chooses a size and a Layout for each axis, and the *middle* one, whose pass multiplies.

The others are transformed before that pass and inverted after it. Costs are those of splits.py.
"""

import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from jaxgpu._conv.problem import Form, Problem
from jaxgpu._conv.windows import RESULT, Extent, Layout, Packing
from jaxgpu._fft import splits
from jaxgpu._fft.factors import convolution_lengths, is_smooth
from jaxgpu._fft.fast_lengths import next_fast_len
from jaxgpu._fft.methods import Method
from jaxgpu._fft.plans import MAX_LENGTH, check_length
from jaxgpu._fft.tuning import largest_prime_radix
from jaxgpu._program.sizes import ceil_div
from jaxgpu._program.target import Target

LEAST_BLOCK = 128  # positions, for overlap-save. Shorter ones only add overlap.
_NEAR_SIZES = 8  # smooth ones to try, besides those that are nearly powers of two
_MIRROR_WORK = 30  # instructions for each point


@dataclass(frozen=True)
class Choice:
    layout: Layout
    cost: float
    """Of one way along the axis, for each point of its spectrum."""
    ladder: bool = False
    """Whether it is a middle axis that takes several passes."""


@dataclass(frozen=True)
class Arrangement:
    axes: Mapping[int, Choice]
    """In the order in which they are transformed."""
    has_middle: bool
    """If so it is the last."""


def arrangements(problem: Problem, target: Target) -> Iterator[Arrangement]:
    """The cheapest first. Blocks may be unable to hold a middle, but at least one will do."""
    axes = sorted(problem.axes, reverse=True)
    if problem.is_real and problem.form is not Form.SIGNALS:
        axes.sort(key=lambda axis: axis != problem.axes[-1])
    # A real axis has to come first, while the values are still real.
    middles: list[int | None] = [*(axes[1:] if problem.is_real and len(axes) > 1 else axes), None]
    layouts = {axis: _layouts(problem, axis, problem.is_real and axis == axes[0]) for axis in axes}
    outer = {i: [_outer(problem, i, each, target) for each in layouts[i]] for i in axes}
    found = []
    for middle in middles:
        options = {axis: outer[axis] for axis in axes if axis != middle}
        if middle is not None:
            options[middle] = [
                choice
                for layout in layouts[middle]
                for choice in _middles(problem, middle, layout, target)
            ]
        if not all(options.values()):
            continue
        cost = functools.partial(_cost, problem)
        best = {axis: choices[0] for axis, choices in options.items()}
        for axis in [*options, *options]:
            best = min((best | {axis: choice} for choice in options[axis]), key=cost)
        varied = [best] if middle is None else [best | {middle: each} for each in options[middle]]
        found += [(cost(each), Arrangement(each, middle is not None)) for each in varied]
    yield from (arrangement for _, arrangement in sorted(found, key=lambda each: each[0]))


def sums(problem: Problem, layouts: Sequence[Layout]) -> bool:
    """Whether the result has fewer lines than the products do, or is their spectrum."""
    sizes = zip(problem.a.shape, problem.result.shape, strict=True)
    return (
        problem.form is Form.CROSS_SPECTRUM
        or any(n > m for i, (n, m) in enumerate(sizes) if i not in problem.axes)
        or any(layout.blocks > layout.windows[RESULT].blocks for layout in layouts)
    )


def _layouts(problem: Problem, axis: int, is_real: bool) -> list[Layout]:
    span = problem.spans[problem.axes.index(axis)]
    lengths = tuple(each.shape[axis] for each in (problem.a, problem.b, problem.result))
    extent = Extent(lengths, span.offset, span.period, problem.correlates)
    found = [extent.periodic(Packing.HALVED if is_real else Packing.COMPLEX)] if span.period else []
    if problem.form is Form.SIGNALS:
        packing, unit = (Packing.TWISTED, 2) if is_real else (Packing.COMPLEX, 1)
        sizes = [unit * points for points in _fast_lengths(ceil_div(extent.least_size, unit))]
        least = max(LEAST_BLOCK, extent.overlap + extent.overlap // 4)
        sizes += [2**n for n in range(sizes[0].bit_length()) if least <= 2**n < extent.least_size]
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


def _axis(problem: Problem, axis: int, layout: Layout) -> splits.Axis:
    shape = [max(each) for each in zip(problem.a.shape, problem.b.shape, strict=True)]
    outer, inner = math.prod(shape[:axis]) * layout.blocks, math.prod(shape[axis + 1 :])
    packed = layout.packing is Packing.HALVED and layout.size % 2 == 0
    points = layout.size // 2 if packed or layout.packing is Packing.TWISTED else layout.size
    return splits.Axis(outer, points, inner, problem.precision.itemsize, untangles=packed)


def _outer(problem: Problem, axis: int, layout: Layout, target: Target) -> Choice:
    along = _axis(problem, axis, layout)
    cost = min(splits.estimate(along, target), splits.BLUESTEIN_COST)
    return Choice(layout, cost * along.points / layout.points)


def _middles(problem: Problem, axis: int, layout: Layout, target: Target) -> Iterator[Choice]:
    along, is_halved = _axis(problem, axis, layout), layout.packing is Packing.HALVED
    if is_halved and sums(problem, [layout]):
        along = replace(along, points=layout.size, untangles=False)
    points = along.points
    if points <= splits.MAX_POINTS and is_smooth(points, largest_prime_radix(along.itemsize)):
        work = 2 * Method(points).work + _MIRROR_WORK * along.untangles
        cost = splits.pass_cost(_with_traffic(problem, axis, layout, along), points, work, target)
        yield Choice(layout, cost / 2 * points / layout.points)
    # A ladder leaves its spectrum in an order of its own.
    if problem.form is Form.SIGNALS and not is_halved and is_smooth(points):
        cost = splits.estimate(replace(along, convolves=True), target)
        if cost < math.inf:
            yield Choice(layout, cost / 2, ladder=True)


def _with_traffic(problem: Problem, axis: int, layout: Layout, along: splits.Axis) -> splits.Axis:
    """A lone pass moves the arrays themselves, which may be narrower or shorter than its lines."""
    if len(problem.axes) > 1:
        return along
    largest = sorted([problem.a, problem.b, problem.result], key=lambda each: math.prod(each.shape))
    moved = sum(each.shape[axis] * each.dtype.itemsize for each in largest[1:])
    traffic = moved / (2 * layout.blocks * along.points * along.itemsize)
    return replace(along, element=largest[-1].dtype.itemsize, traffic=traffic)


def _cost(problem: Problem, chosen: Mapping[int, Choice]) -> float:
    """Each of the three arrays goes one way along every axis."""
    points = 0
    for role, array in enumerate((problem.a, problem.b, problem.result)):
        lines = math.prod(size for i, size in enumerate(array.shape) if i not in chosen)
        layouts = (choice.layout for choice in chosen.values())
        points += lines * math.prod(each.points * each.windows[role].blocks for each in layouts)
    return points * sum(choice.cost for choice in chosen.values())

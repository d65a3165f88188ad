"""Chooses how to split an axis into passes, and each pass's Method, by a rough cost model.

Costs are in trips through memory at full speed. The model only has to tell regimes apart, and is
cheap enough to try every split: tuning.py then settles the details of the chosen one.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from jaxgpu._fft.factors import factorisations
from jaxgpu._fft.methods import Method, methods
from jaxgpu._fft.passes import Pass
from jaxgpu._fft.tuning import CACHE_LINE_BYTES, MAX_TILE_BYTES, ranked, takes_slabs
from jaxgpu._program.target import Target

# One digit reversal in the first pass can put three factors in order, and three reach past any
# array that a GPU holds.
MAX_PASSES = 3
MAX_POINTS = MAX_TILE_BYTES // 8
_SECTOR_BYTES = 32
# The instructions that a multiprocessor issues in the time that a point's trip takes, and those
# that go on addresses and adapters.
_WORK_OF_A_TRIP, _OVERHEAD = 160, 20
# A pass over columns, by the bytes that it moves for each point of a line.
_TRIPS_BY_WIDTH = {128: 1.04, 64: 1.2, 32: 1.45, 16: 2.5, 8: 4.5}
_TRIED = 12  # splits of each count, in case the cheapest has no tiles


@dataclass(frozen=True)
class Axis:
    points: int
    inner: int
    itemsize: int
    untangles: bool = False
    convolves: bool = False
    """Whether the passes go down through the factors and back up, as in bluestein.py."""


@dataclass(frozen=True)
class Split:
    cost: float
    methods: Sequence[Method]
    passes: Sequence[Pass]


def cheapest(
    axis: Axis, build: Callable[[Sequence[Method]], Sequence[Pass]], target: Target
) -> Split | None:
    """The best split whose passes, as `build` makes them, blocks can hold."""
    best = None
    for count in range(1 + axis.convolves, MAX_PASSES + 1):
        if best and best.cost <= (2 * count - 1 if axis.convolves else count):
            break
        costed = ((_cost(axis, split, target), split) for split in _splits(axis, count))
        for cost, split in sorted(costed, key=lambda each: each[0])[:_TRIED]:
            if cost >= (best.cost if best else math.inf):
                break
            passes = build(split)
            if all(ranked(each.demand(), target) for each in passes):
                best = Split(cost, split, passes)
    return best


def _splits(axis: Axis, count: int) -> Iterator[tuple[Method, ...]]:
    for factors in factorisations(axis.points, count, MAX_POINTS):
        for ordered in dict.fromkeys([factors[::-1], factors]):
            yield from itertools.product(*(methods(factor, axis.itemsize) for factor in ordered))


def _cost(axis: Axis, split: Sequence[Method], target: Target) -> float:
    factors, last = [method.points for method in split], len(split) - 1
    total = 0.0
    for index, method in enumerate(split):
        work, passes, twins = method.work, 1, axis.untangles and 0 < index == last
        others = factors[:index] if index else factors[1:]
        if axis.convolves:
            work, passes = (2 * work, 1) if index == last else (work, 2)
            others, twins = factors[index + 1 :], axis.untangles and index == 0
        trips = _trips(axis, method.length, work, math.prod(others), 1 + twins, target)
        total += passes * trips
    return total


def _trips(axis: Axis, length: int, work: float, stride: int, runs: int, target: Target) -> float:
    """Of one pass, whose lines have their points `stride` apart along the axis."""
    line_bytes = length * axis.itemsize
    if stride == 1 and (axis.inner == 1 or takes_slabs(axis.inner, line_bytes)):
        lines, memory = axis.inner, 1.0
    else:
        room = min(MAX_TILE_BYTES, target.shared_bytes * 7 // 8)
        lines = min(room // line_bytes // runs, CACHE_LINE_BYTES // axis.itemsize)
        neighbours = stride * axis.inner
        width = min(lines, neighbours) * axis.itemsize
        memory = next((trips for w, trips in _TRIPS_BY_WIDTH.items() if w <= width), math.inf)
        memory += 0.05 * (neighbours * axis.itemsize % _SECTOR_BYTES != 0)
    # With fewer blocks on a multiprocessor, arithmetic and memory overlap less.
    crowding = lines * runs * line_bytes / MAX_TILE_BYTES
    arithmetic = (work + _OVERHEAD) / _WORK_OF_A_TRIP * (1 + 0.5 * crowding)
    return float((memory**4 + arithmetic**4) ** 0.25 + 0.03 * crowding**2)

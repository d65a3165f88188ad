"""Chooses how to split an axis into passes, and each pass's Method, by a rough cost model.

Costs are in trips through memory at full speed. The model only has to tell regimes apart, and is
cheap enough to try every split: tuning.py then settles the details of the chosen one.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from jaxgpu._fft.cuda import pipelines
from jaxgpu._fft.cuda.methods import Method, methods
from jaxgpu._fft.cuda.passes import Pass
from jaxgpu._fft.cuda.tile_search import MAX_LINE_BYTES, MAX_TILE_BYTES, ranked, takes_slabs
from jaxgpu._fft.lengths import factorisations
from jaxgpu._program.sizes import CACHE_LINE_BYTES, SECTOR_BYTES
from jaxgpu._program.target import Target

# One digit reversal in the first pass can put three factors in order, and three reach past any
# array that a GPU holds.
MAX_PASSES = 3
MAX_POINTS = MAX_LINE_BYTES // 8
# The instructions that a multiprocessor issues in the time that a point's trip takes, and those
# that go on addresses and adapters.
_WORK_OF_A_TRIP, _OVERHEAD = 160, 20
# A pass over columns, by the bytes that it moves for each point of a line.
_TRIPS_BY_WIDTH = {128: 1.03, 64: 1.1, 32: 1.35, 16: 3.3, 8: 6.0}
PIPELINED = 0.7  # the share of their time that two passes take in one pipeline
_TRIED = 12  # splits of each count, in case the cheapest has no tiles


@dataclass(frozen=True)
class Axis:
    outer: int
    points: int
    inner: int
    itemsize: int
    untangles: bool = False
    convolves: bool = False
    """Whether the passes go down through the factors and back up, as in ladder.py."""
    element: int | None = None
    """The bytes of an element in memory, if they are not `itemsize`."""
    traffic: float = 1.0
    """The bytes that a pass moves, beside a transform's."""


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
        if best and best.cost <= _least_cost(axis, count):
            break
        costed = ((_cost(axis, split, target), split) for split in _splits(axis, count))
        for cost, split in sorted(costed, key=lambda each: each[0])[:_TRIED]:
            if cost >= (best.cost if best else math.inf):
                break
            passes = build(split)
            if all(ranked(each.demand(), target) for each in passes):
                best = Split(cost, split, passes)
    return best


def estimate(axis: Axis, target: Target) -> float:
    """The cost of the cheapest split, whether or not blocks can hold it."""
    best = math.inf
    for count in range(1 + axis.convolves, MAX_PASSES + 1):
        if best > _least_cost(axis, count):
            best = min([best, *(_cost(axis, split, target) for split in _splits(axis, count))])
    return best


def _least_cost(axis: Axis, count: int) -> float:
    """That a split into so many factors could have."""
    return PIPELINED * (2 * count - 1 if axis.convolves else count) + 0.3


def _splits(axis: Axis, count: int) -> Iterator[tuple[Method, ...]]:
    for factors in factorisations(axis.points, count, MAX_POINTS):
        for ordered in dict.fromkeys([factors[::-1], factors]):
            yield from itertools.product(*(methods(factor, axis.itemsize) for factor in ordered))


def _cost(axis: Axis, split: Sequence[Method], target: Target) -> float:
    factors, last = [method.points for method in split], len(split) - 1
    trips = []
    for index, method in enumerate(split):
        work, passes, twins = method.work, 1, axis.untangles and 0 < index == last
        others = factors[:index] if index else factors[1:]
        if axis.convolves:
            work, passes = (2 * work, 1) if index == last else (work, 2)
            others, twins = factors[index + 1 :], axis.untangles and index == 0
        stride = math.prod(others)
        trips.append(passes * pass_cost(axis, method.length, work, target, stride, 1 + twins))
        # Runs that start within sectors. Stores suffer most, unless in place or from clusters.
        columns = stride > 1 or not takes_slabs(axis.inner, method.length * axis.itemsize)
        if columns and stride * axis.inner * axis.itemsize % SECTOR_BYTES:
            weight = 0.4 if not (last or target.clusters) else 0.05 if index < last else 0.15
            trips[-1] += weight * max(1, math.sqrt(method.length * axis.itemsize / 8192))
            # With no aligned rows to choose, long ones suit the last pass: few tiles straddle two.
            trips[-1] += 0.5 / stride * (axis.points % 2 and index == last > 0)

    # Two passes either share a pipeline or not, however they split. The last two of three may.
    column_bytes = math.prod(factors[1:]) * axis.itemsize
    nbytes = axis.outer * axis.points * axis.inner * axis.itemsize
    plain = len(split) == 3 and not (axis.convolves or axis.untangles)
    width = pipelines.strip_width(factors[0] * axis.inner, column_bytes) if plain else None
    if width and pipelines.pays(nbytes, target):
        crowding = width * column_bytes / pipelines.MAX_GROUP_BYTES
        return trips[0] + (PIPELINED + 0.15 * crowding) * sum(trips[1:])
    return sum(trips)


def pass_cost(
    axis: Axis, length: int, work: float, target: Target, stride: int = 1, runs: int = 1
) -> float:
    """Of one pass, whose lines have their points `stride` apart along the axis."""
    line_bytes = length * axis.itemsize
    if stride == 1 and takes_slabs(axis.inner, line_bytes):
        lines, memory = axis.inner, 1.0
    else:
        room = min(MAX_TILE_BYTES, target.shared_bytes * 7 // 8)
        element = axis.element or axis.itemsize
        lines = min(room // line_bytes // runs, CACHE_LINE_BYTES // element)
        width = min(lines, stride * axis.inner) * element
        memory = next((trips for w, trips in _TRIPS_BY_WIDTH.items() if w <= width), math.inf)
    # With fewer blocks on a multiprocessor, arithmetic and memory overlap less.
    crowding = lines * runs * line_bytes / MAX_TILE_BYTES
    arithmetic = (work + _OVERHEAD) / _WORK_OF_A_TRIP * (1 + 0.4 * crowding)
    return float(((memory * axis.traffic) ** 4 + arithmetic**4) ** 0.25 + 0.03 * crowding**2)

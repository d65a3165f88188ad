"""This module chooses a *split*, which is a length's factors with a Method for each.

Costs are in trips through memory at full speed. The split model only has to be rough, and is
cheap enough to try every split. tile_search.py then settles the details of the chosen one.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from jaxgpu._fft.cuda import pipelines
from jaxgpu._fft.cuda.dft_methods import Method, methods_for
from jaxgpu._fft.cuda.passes import Pass
from jaxgpu._fft.cuda.tile_costs import overlapped
from jaxgpu._fft.cuda.tile_search import ranked, takes_slabs
from jaxgpu._fft.cuda.tuning import Tuning
from jaxgpu._fft.lengths import factorisations
from jaxgpu._program.sizes import CACHE_LINE_BYTES, SECTOR_BYTES
from jaxgpu._program.target import Target

# One digit reversal in the first pass can put three factors in order, and three factors reach past
# any array that a GPU holds.
_MAX_FACTORS = 3


@dataclass(frozen=True)
class SplitRequest:
    """A SplitRequest describes a DFT along the middle axis of an (outer, points, inner) array."""

    outer: int
    points: int
    inner: int
    itemsize: int
    post_processes: bool = False
    """This is set if the last pass does the real-FFT post-processing."""
    convolves: bool = False
    """This is set if the passes are an unordered four-step FFT, forward and then in reverse."""
    chirps: bool = False
    """This is set if the first and last of those passes also compute Bluestein's chirp."""
    stored_itemsize: int | None = None
    """An element has this many bytes in memory, if that differs from `itemsize`."""
    traffic: float = 1.0
    """A pass moves this many times the bytes that a plain transform would."""

    @property
    def nbytes(self) -> int:
        return self.outer * self.points * self.inner * self.itemsize


@dataclass(frozen=True)
class CostedSplit:
    """A CostedSplit has a Method for each factor, and the passes that were built from those."""

    cost: float
    methods: Sequence[Method]
    passes: Sequence[Pass]


def cheapest(
    axis: SplitRequest,
    build: Callable[[Sequence[Method]], Sequence[Pass]],
    target: Target,
    tuning: Tuning,
) -> CostedSplit | None:
    """Returns the cheapest split for which every pass that `build` makes has a tile."""
    best = None
    for count in range(1 + axis.convolves, _MAX_FACTORS + 1):
        if best and best.cost <= _least_cost(axis, count, tuning):
            break
        costed = ((_cost(axis, s, target, tuning), s) for s in _splits(axis, count, tuning))
        # A convolution is the last resort, so all of its splits are tried.
        tried = None if axis.convolves else tuning.tried_splits
        for cost, split in sorted(costed, key=lambda each: each[0])[:tried]:
            if cost >= (best.cost if best else math.inf):
                break
            passes = build(split)
            if all(ranked(each.request(tuning), target, tuning) for each in passes):
                best = CostedSplit(cost, split, passes)
    return best


def estimate(axis: SplitRequest, target: Target, tuning: Tuning) -> float:
    """Returns the cost of the cheapest split, whether or not its passes have tiles."""
    best = math.inf
    for count in range(1 + axis.convolves, _MAX_FACTORS + 1):
        if best > _least_cost(axis, count, tuning):
            costs = (_cost(axis, split, target, tuning) for split in _splits(axis, count, tuning))
            best = min([best, *costs])
    return best


def _least_cost(axis: SplitRequest, count: int, tuning: Tuning) -> float:
    """Returns a lower bound on the cost of any split into `count` factors."""
    passes = 2 * count - 1 if axis.convolves else count
    return tuning.pipelined_fraction * passes + tuning.least_extra_trips


def _splits(axis: SplitRequest, count: int, tuning: Tuning) -> Iterator[tuple[Method, ...]]:
    for factors in factorisations(axis.points, count, tuning.max_pass_points):
        for ordered in dict.fromkeys([factors[::-1], factors]):
            yield from itertools.product(*(methods_for(n, axis.itemsize, tuning) for n in ordered))


def _cost(axis: SplitRequest, split: Sequence[Method], target: Target, tuning: Tuning) -> float:
    factors, last = [method.points for method in split], len(split) - 1
    trips = []
    for index, method in enumerate(split):
        work, passes = method.instructions(tuning), 1
        mirrored = axis.post_processes and 0 < index == last
        others = factors[:index] if index else factors[1:]
        if axis.convolves:
            work, passes = (2 * work, 1) if index == last else (work, 2)
            work += tuning.computed_chirp_instructions * (axis.chirps and index == 0)
            others, mirrored = factors[index + 1 :], axis.post_processes and index == 0
        stride, line_bytes = math.prod(others), method.length * axis.itemsize
        cost = passes * pass_cost(axis, method.length, work, target, tuning, stride, 1 + mirrored)
        columns = stride > 1 or not takes_slabs(axis.inner, line_bytes, tuning)
        if columns and stride * axis.inner * axis.itemsize % SECTOR_BYTES:
            # The runs of columns start within sectors.
            if not (last or target.clusters):
                weight = tuning.misaligned_unclustered_trips
            elif index < last:
                weight = tuning.misaligned_early_trips
            else:
                weight = tuning.misaligned_trips
            cost += weight * max(1, math.sqrt(line_bytes / tuning.misaligned_line_bytes))
            cost += tuning.straddle_trips / stride * (axis.points % 2 and index == last > 0)
        trips.append(cost)

    # Whether two passes share a pipeline does not depend on their split. For the last two of three
    # passes it does.
    if len(split) == 3 and not (axis.convolves or axis.post_processes):
        column_bytes = math.prod(factors[1:]) * axis.itemsize
        width = pipelines.strip_width(factors[0] * axis.inner, column_bytes, tuning)
        if width and pipelines.pays(axis.nbytes, target, tuning):
            crowding = width * column_bytes / tuning.max_group_bytes
            fraction = tuning.pipelined_fraction + tuning.large_group_fraction * crowding
            return trips[0] + fraction * sum(trips[1:])
    return sum(trips)


def pass_cost(
    axis: SplitRequest,
    length: int,
    instructions: float,
    target: Target,
    tuning: Tuning,
    stride: int = 1,
    runs: int = 1,
) -> float:
    """Returns the cost of one pass that takes that many instructions for each point.

    The points of a line lie `stride` apart along the axis, and a block has `runs` runs of columns.
    """
    line_bytes = length * axis.itemsize
    if stride == 1 and takes_slabs(axis.inner, line_bytes, tuning):
        fits = line_bytes <= min(tuning.max_line_bytes, target.shared_bytes)
        lines, memory = axis.inner, 1.0 if fits else math.inf
    else:
        room = min(tuning.max_tile_bytes, int(target.shared_bytes * tuning.shared_fraction))
        element = axis.stored_itemsize or axis.itemsize
        lines = min(room // line_bytes // runs, CACHE_LINE_BYTES // element)
        width = min(lines, stride * axis.inner) * element
        memory = next((trips for w, trips in tuning.trips_by_width if w <= width), math.inf)
    fullness = lines * runs * line_bytes / tuning.max_tile_bytes
    arithmetic = (instructions + tuning.address_instructions) / tuning.trip_instructions
    arithmetic *= 1 + tuning.full_tile_slowdown * fullness
    overlap = overlapped(arithmetic, memory * axis.traffic, tuning)
    return overlap + tuning.full_tile_trips * fullness**2

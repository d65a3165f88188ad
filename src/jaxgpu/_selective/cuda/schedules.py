"""This module chooses a tiling and a number of chunks, by estimating the time of each."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from jaxgpu._program.model import Role
from jaxgpu._program.sizes import ceil_div, round_up
from jaxgpu._program.target import WARP_SIZE, Target
from jaxgpu._selective.cuda.tiling import Tiling, tilings
from jaxgpu._selective.cuda.tuning import Tuning
from jaxgpu._selective.params import CHECKPOINT_STEPS
from jaxgpu._selective.problem import Mode, Problem

_SCHEDULERS = 4  # A multiprocessor has this many.


class Schedule(NamedTuple):
    tiling: Tiling
    chunks: int
    chunk_steps: int
    totals: Tiling | None
    """If there are several chunks, the launch that totals them has this tiling."""


def fastest(problem: Problem, target: Target, tuning: Tuning) -> Schedule:
    main = tilings(problem, target, tuning)
    # The forward kernel makes the totals. Of the problem's arrays, only resets change its planes.
    mode = Mode.FORWARD if problem.mode is Mode.BACKWARD else problem.mode
    resets = tuple(each for each in problem.buffers if each.name == "resets")
    for_totals = tilings(replace(problem, mode=mode, buffers=resets), target, tuning)

    def timed(steps: int) -> tuple[float, Schedule]:
        chunks = ceil_div(problem.length, steps)
        time, tiling = _best(main, chunks, min(steps, problem.length))
        if chunks == 1:
            return time, Schedule(tiling, 1, steps, None)
        more, totals = _best(for_totals, chunks - 1, steps)
        more += tuning.launch_nanoseconds + chunks * tuning.join_nanoseconds
        return time + more, Schedule(tiling, chunks, steps, totals)

    most = tuning.most_blocks_each * tuning.multiprocessors // min(each.blocks for each in main)
    sizes = {round_up(ceil_div(problem.length, count), CHECKPOINT_STEPS) for count in _counts(most)}
    return min(map(timed, sorted(sizes, reverse=True)), key=lambda pair: pair[0])[1]


def _counts(most: int) -> Iterator[int]:
    """Yields 1, and then numbers up to `most` that are at most about 6% apart."""
    yield (count := 1)
    while (count := count + 1 + count // 16) <= most:
        yield count


def _best(choices: list[Tiling], chunks: int, steps: int) -> tuple[float, Tiling]:
    pairs = ((_nanoseconds(tiling, chunks, steps), tiling) for tiling in choices)
    return min(pairs, key=lambda pair: pair[0])


def _nanoseconds(tiling: Tiling, chunks: int, steps: int) -> float:
    """Estimates a launch, as a blend of the busiest scheduler's work and of one warp's latency."""
    problem, tuning = tiling.problem, tiling.tuning
    costs = tuning.backward if problem.mode is Mode.BACKWARD else tuning.forward
    channel = costs.channel + tiling.states * costs.update + costs.moved_channel / tiling.slices
    state = costs.moved_state / min(tiling.lanes, WARP_SIZE)
    step = costs.step + tiling.channels * channel + tiling.states * state
    tiles = ceil_div(steps, tiling.steps)
    busy = tiles * tiling.steps * step * tiling.words
    alone = busy * costs.stalls + tiles * tuning.tile_nanoseconds + costs.block_nanoseconds

    def warps_each(blocks: int) -> int:
        return ceil_div(blocks * tiling.threads // WARP_SIZE, _SCHEDULERS)

    blocks = ceil_div(tiling.blocks * chunks, tuning.multiprocessors)
    waves, rest = divmod(blocks, tiling.resident_blocks)
    latency = (waves + (rest > 0)) * alone
    work = (waves * warps_each(tiling.resident_blocks) + warps_each(rest)) * busy
    return (
        float((latency**4 + work**4) ** 0.25)
        + _bytes_of_parts(tiling) / tuning.bytes_per_nanosecond
    )


def _bytes_of_parts(tiling: Tiling) -> int:
    problem = tiling.problem
    results = (each for each in problem.buffers if each.role is Role.OUTPUT)
    size = sum(each.size for each in results if each.name in ("d_B", "d_C"))
    return tiling.strips * size * problem.dtype.itemsize if tiling.strips > 1 else 0

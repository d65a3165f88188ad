"""This module lists the ways in which a kernel could run a loop, and estimates the time of each.

A schedule is bound by the largest of a few limits: the time that one lane's steps take in order,
the instructions that a multiprocessor issues, the lines that its L1 cache serves, and the memory.
"""

import functools
import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from jaxgpu._loop.cuda.code import Code, Memory
from jaxgpu._loop.cuda.phases import Phases
from jaxgpu._loop.params import TIME
from jaxgpu._loop.tuning import Tuning
from jaxgpu._program.sizes import CACHE_LINE_BYTES, VECTOR_BYTES, ceil_div, round_up
from jaxgpu._program.target import MAX_THREAD_REGISTERS, SM_REGISTERS, WARP_SIZE, Target
from jaxgpu._scalar.arrays.function import CACHED_BYTES, LOAD, STORE

_SCHEDULERS = 4  # A multiprocessor issues instructions from this many warps at once.
_DIRECT_THREADS = 128
_FETCH, _STEP, _PUT = range(3)


class Tile(NamedTuple):
    """A Tile is what a block of the staged kernel moves at once."""

    steps: int
    movers: int
    by_step: tuple[bool, bool]
    """For loads and for stores, this says whether neighbouring movers take neighbouring steps."""
    slots: tuple[tuple[int, int], ...]
    """These are the offset and the bytes of the slots for inputs, results and shared inputs."""
    shared_bytes: int


@dataclass(frozen=True)
class Schedule:
    """A Schedule says how one launch runs a loop."""

    phases: Phases = field(repr=False, compare=False)
    lanes: int
    """A block walks this many lanes."""
    batch: int
    """A thread's loop is unrolled for this many steps."""
    tile: Tile | None = None
    """The direct kernel has no tile."""

    @property
    def blocks(self) -> int:
        return self.phases.code.rows * ceil_div(self.phases.code.columns, self.lanes)

    @property
    def threads(self) -> int:
        return round_up(self.lanes, WARP_SIZE) + (self.tile.movers if self.tile else 0)

    def __str__(self) -> str:
        code = self.phases.code
        state, lanes = len(code.roots.nexts), code.rows * code.columns
        how = f"staged, {self.tile.steps}" if self.tile else f"direct, {self.batch}"
        return f"loop (lanes {lanes:,}, state {state}), {how} of {code.steps:,} steps at a time"


class Estimate(NamedTuple):
    schedule: Schedule
    seconds: float
    resident_blocks: int
    """This many blocks are meant to share a multiprocessor."""


def estimates(memory: Memory, target: Target, tuning: Tuning) -> Iterator[Estimate]:
    codes = [Code(memory, has_rows) for has_rows in sorted({False, memory.has_shared})]

    @functools.cache
    def model(code: Code, splits: bool) -> _Model:
        return _Model(Phases(code, splits, tuning), target, tuning)

    if "direct" in tuning.schedules:
        yield from model(codes[0], False).direct()
    if "staged" in tuning.schedules:
        for code, splits in itertools.product(codes, tuning.splits):
            yield from model(code, splits).staged()


def _slot_bytes(sizes: Sequence[int]) -> int:
    """Returns an odd multiple of the widest access that pads a struct by at most a quarter."""
    needed = round_up(sum(sizes), max([4, *sizes]))
    padded = ((ceil_div(needed, width) | 1) * width for width in (VECTOR_BYTES, 8, 4))
    return next((each for each in padded if each <= 1.25 * needed), needed)


def _slot_accesses(nbytes: int) -> int:
    return nbytes // math.gcd(nbytes, VECTOR_BYTES)


def _blend(*limits: float) -> float:
    """Returns a little more than the largest limit, since the others never overlap it fully."""
    return float(sum(each**3 for each in limits) ** (1 / 3))


class _Model:
    """A model estimates the schedules of one division into phases. It counts time in cycles."""

    def __init__(self, phases: Phases, target: Target, tuning: Tuning) -> None:
        self._phases, self._code, self._target, self._tuning = phases, phases.code, target, tuning
        code, nodes, held = phases.code, phases.code.graph.nodes, set(phases.held)
        parts = phases.prepared, phases.stepped, phases.put
        runs = [code.writer.vectors(x for x in part if x not in held) for part in parts]
        self._accesses = [
            Counter((nodes[x].op, nodes[x].value[0]) for x, *_ in own) for own in runs
        ]
        self._instructions = [
            sum(code.costs[x] for x in part if x not in held)
            + tuning.access_instructions * len(own)
            for part, own in zip(parts, runs, strict=True)
        ]
        self._held = [code.words(held.intersection(part)) for part in parts]
        self._fetched = code.words([*phases.raw, *phases.late])
        self._state = code.words(code.roots.nexts)
        shared = code.writer.vectors(phases.shared)
        self._slots = [
            _slot_bytes([code.nbytes([x]) for x in phases.ins]),
            _slot_bytes([code.nbytes([x]) for x in phases.outs]),
            _slot_bytes([len(run) * code.writer.array(run[0]).dtype.itemsize for run in shared]),
        ]
        self._lines = functools.cache(self._cache_lines)
        self._traffic = functools.cache(self._memory_seconds)

    def _batches(self, steps: int, words: int, instructions: float) -> list[int]:
        tuning = self._tuning
        most = min(
            tuning.fetched_words / max(1, words), tuning.unrolled_instructions / instructions
        )
        return [n for n in tuning.batches if n <= min(most, steps)] or [1]

    def direct(self) -> Iterator[Estimate]:
        code, tuning = self._code, self._tuning
        is_wide = code.columns >= tuning.multiprocessors * _DIRECT_THREADS
        threads, own = _DIRECT_THREADS if is_wide else WARP_SIZE, sum(self._instructions) + 1
        lines = sum(self._lines(side, 1, min(code.columns, WARP_SIZE)) for side in (_FETCH, _PUT))
        for batch in self._batches(code.steps, self._fetched, own):
            instructions, warps = own + 4 / batch, code.steps * threads / WARP_SIZE
            waiting = tuning.memory_cycles / batch if self._fetched else 0
            yield self._estimate(
                Schedule(self._phases, threads, batch),
                code.steps * _blend(self._alone(instructions), waiting) + tuning.memory_cycles,
                warps * instructions,
                warps * lines,
                self._registers(self._state + sum(self._held) + 2 * batch * self._fetched, own),
            )

    def staged(self) -> Iterator[Estimate]:
        code, tuning = self._code, self._tuning
        for lanes, steps, movers in itertools.product(
            sorted({min(n, code.columns) for n in tuning.tile_lanes}),
            sorted({min(n, code.steps) for n in tuning.tile_steps}),
            tuning.movers,
        ):
            if movers >= (max(lanes, steps) if self._phases.shared else lanes):
                yield from filter(None, [self._with_tile(lanes, steps, movers)])

    def _order(self, side: int, lanes: int, steps: int, movers: int) -> tuple[float, bool, int]:
        """Returns the lines that a warp touches, whether it goes by step, and a mover's points."""
        by_lane = self._lines(side, ceil_div(WARP_SIZE, lanes), min(lanes, WARP_SIZE))
        by_step = self._lines(side, min(steps, WARP_SIZE), min(lanes, ceil_div(WARP_SIZE, steps)))
        if steps <= movers and by_step < by_lane:
            return by_step, True, ceil_div(lanes, movers // steps)
        return by_lane, False, ceil_div(steps, movers // lanes)

    def _with_tile(self, lanes: int, steps: int, movers: int) -> Estimate | None:
        code, tuning, (ins, outs, shared) = self._code, self._tuning, self._slots
        (prepare, step, put), tiles = self._instructions, ceil_div(code.steps, steps)
        lines, by_step, points = zip(
            *(self._order(side, lanes, steps, movers) for side in (_FETCH, _PUT)), strict=True
        )
        work = prepare + _slot_accesses(ins), put + _slot_accesses(outs)
        moving = points[0] * work[0] + points[1] * work[1] + tuning.round_instructions
        fetched = max(points) * max(1.5, self._fetched)
        fits = fetched <= tuning.fetched_words and moving <= 2 * tuning.unrolled_instructions
        counts = zip([lanes | 1, lanes | 1, 1], self._slots, strict=True)
        sizes = (round_up(min(2, tiles) * steps * n * size, VECTOR_BYTES) for n, size in counts)
        *offsets, shared_bytes = itertools.accumulate(sizes, initial=0)
        if shared_bytes > self._target.shared_bytes or not (fits or max(points) == 1):
            return None
        tile = Tile(
            steps, movers, by_step, tuple(zip(offsets, self._slots, strict=True)), shared_bytes
        )
        batch = self._batches(steps, (ins + shared) // 4, 2 * step + 1)[-1]
        walking = step + sum(map(_slot_accesses, self._slots)) + 4 / batch
        walk = self._alone(walking) + tuning.slot_cycles / batch
        move = moving * max(tuning.lone_issue_cycles, movers / WARP_SIZE / _SCHEDULERS)
        wait = move + (tuning.memory_cycles if self._fetched or shared else 0)
        # The first tile is fetched before any step, and the last is put after them all.
        rounds = _blend(code.steps * walk, (tiles - 1) * wait) + tiles * tuning.round_cycles
        held = self._held[_FETCH] + self._held[_PUT]
        return self._estimate(
            Schedule(self._phases, lanes, batch, tile),
            rounds + wait + tuning.memory_cycles,
            code.steps * ceil_div(lanes, WARP_SIZE) * walking
            + (tiles * moving + 3 * tuning.round_instructions) * movers / WARP_SIZE,
            tiles * steps * lanes / WARP_SIZE * (sum(lines) + (ins + outs) / 2),
            max(
                self._registers(
                    self._state + self._held[_STEP] + batch * (ins + shared) // 4, step
                ),
                self._registers(held + fetched + shared // 4, moving),
            ),
        )

    def _alone(self, instructions: float) -> float:
        """Returns the time of a step in a warp that has a scheduler to itself."""
        tuning = self._tuning
        in_turn = self._code.chain * tuning.dependent_cycles
        return max(instructions * tuning.lone_issue_cycles, in_turn)

    def _registers(self, words: float, instructions: float) -> int:
        return int(words + self._tuning.spare_registers + min(instructions / 8, 64))

    def _estimate(
        self, schedule: Schedule, in_order: float, instructions: float, lines: float, registers: int
    ) -> Estimate:
        """Completes an estimate from the cycles, instructions and cache lines of one block."""
        tuning, tile, warps = self._tuning, schedule.tile, schedule.threads // WARP_SIZE
        blocks = ceil_div(schedule.blocks, tuning.multiprocessors)
        # Each scheduler has its own quarter of the registers, and gives them out in eights.
        quarter = SM_REGISTERS // _SCHEDULERS // WARP_SIZE
        allowed = min(MAX_THREAD_REGISTERS, quarter // ceil_div(warps, _SCHEDULERS) // 8 * 8)
        fitting = quarter // round_up(min(registers, allowed), 8) * _SCHEDULERS // warps
        room = self._target.resident_blocks(schedule.threads, tile.shared_bytes if tile else 0)
        resident = max(1, min(blocks, fitting, room))
        issuing = blocks * instructions / min(_SCHEDULERS, blocks * warps)
        cycles = _blend(ceil_div(blocks, resident) * in_order, issuing, blocks * lines)
        cycles *= min(max(1, registers / allowed) ** 2, tuning.most_spill_factor)
        memory = self._traffic(tile.steps if tile else 1, schedule.lanes)
        seconds = _blend(cycles / tuning.cycles_per_second, memory) + tuning.launch_seconds
        return Estimate(schedule, seconds, resident)

    def _cache_lines(self, side: int, steps: int, lanes: int) -> float:
        """Counts the lines that a warp touches in one phase. A store counts twice."""
        memory, total = self._code.memory, 0.0
        for key, count in self._accesses[side].items():
            runs, width = memory.runs(memory.footprints[key], steps, lanes, CACHE_LINE_BYTES)
            total += count * runs * math.ceil(width / CACHE_LINE_BYTES) * (1 + (key[0] == STORE))
        return total

    def _memory_seconds(self, steps: int, lanes: int) -> float:
        """Returns the time of the memory, if a block reaches that many points at about one time."""
        memory, total = self._code.memory, 0.0
        for (op, _), footprint in memory.footprints.items():
            nbytes, run = memory.total_bytes(footprint), memory.runs(footprint, steps, lanes, 0)[1]
            is_cached = op == LOAD and nbytes <= CACHED_BYTES
            is_by_step = footprint.strides[TIME] == min(filter(None, footprint.strides), default=-1)
            overhead = 0 if is_cached else self._tuning.run_overhead_bytes[is_by_step]
            total += nbytes * (1 + overhead / run)
        return total / self._tuning.bytes_per_second

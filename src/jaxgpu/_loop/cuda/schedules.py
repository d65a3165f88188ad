"""This module lists the ways in which a kernel could run a loop, and estimates the time of each.

A schedule is bound by the largest of a few limits: the time that one lane's steps take in order, the
instructions that a multiprocessor issues, the lines that its L1 cache serves, and the memory.
"""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from jaxgpu._loop.cuda.phases import Code, Footprint, Phases
from jaxgpu._loop.params import TIME
from jaxgpu._loop.tuning import Tuning
from jaxgpu._program.sizes import CACHE_LINE_BYTES, VECTOR_BYTES, ceil_div, round_up
from jaxgpu._program.target import MAX_THREAD_REGISTERS, SM_REGISTERS, WARP_SIZE, Target
from jaxgpu._scalar.arrays.function import CACHED_BYTES, LOAD, STORE

_SCHEDULERS = 4  # A multiprocessor issues instructions from this many warps at once.
_DIRECT_THREADS = 128
_SPARE_REGISTERS = 28  # A thread needs about this many for its addresses and counters.
_ACCESS_INSTRUCTIONS = 3  # A load or a store takes this many, with its address and its guard.


@dataclass(frozen=True)
class Schedule:
    """A Schedule says how one launch runs a loop. Without movers, the kernel is the direct one."""

    phases: Phases = field(repr=False, compare=False)
    lanes: int
    """A block walks this many lanes."""
    batch: int
    """A thread's loop is unrolled for this many steps."""
    movers: int = 0
    steps: int = 0
    """A tile has this many steps."""
    by_step: tuple[bool, bool] = (False, False)
    """For loads and for stores, this says whether neighbouring movers take neighbouring steps."""

    @property
    def pitch(self) -> int:
        """A block that fetches what a row shares must not reach into the next row."""
        columns = self.phases.code.columns
        return round_up(columns, self.lanes) if self.phases.shared else columns

    @property
    def blocks(self) -> int:
        return ceil_div(self.phases.code.rows * self.pitch, self.lanes)

    @property
    def threads(self) -> int:
        return max(self.lanes, WARP_SIZE) + self.movers

    def __str__(self) -> str:
        code = self.phases.code
        state, lanes = len(code.roots.nexts), code.rows * code.columns
        how = f"staged in tiles of {self.steps}" if self.movers else f"fetched {self.batch} ahead"
        return f"loop of {code.steps:,} steps, {how}; lanes {lanes:,}, state {state}"


@dataclass(frozen=True)
class Estimate:
    schedule: Schedule
    seconds: float
    resident_blocks: int
    """This many blocks are meant to share a multiprocessor."""
    slots: tuple[tuple[int, int], ...]
    """These are the offsets and the bytes of the slots for inputs, results and shared inputs."""
    shared_bytes: int


def estimates(code: Code, target: Target, tuning: Tuning) -> Iterator[Estimate]:
    plain = _Model(Phases(code, False, False, tuning), target, tuning)
    if "direct" in tuning.schedules:
        yield from map(plain.direct, plain.batches(tuning.fetched_words))
    if "staged" in tuning.schedules:
        has_shared = code.columns > 1 and any(map(code.is_shared, plain.phases.raw))
        for splits, shares in itertools.product(tuning.splits, {False, has_shared}):
            is_plain = not (splits or shares)
            model = (
                plain if is_plain else _Model(Phases(code, splits, shares, tuning), target, tuning)
            )
            yield from filter(None, itertools.starmap(model.staged, model.tiles()))


def _slot_bytes(sizes: Sequence[int]) -> int:
    """Returns an odd multiple of the widest access that pads a struct by at most a quarter."""
    needed = round_up(sum(sizes), max([4, *sizes]))
    padded = ((ceil_div(needed, width) | 1) * width for width in (VECTOR_BYTES, 8, 4))
    return next((each for each in padded if each <= 1.25 * needed), needed) if sizes else 0


def _slot_accesses(nbytes: int) -> int:
    return nbytes // math.gcd(nbytes, VECTOR_BYTES) if nbytes else 0


def _blend(*limits: float) -> float:
    """Returns a little more than the largest limit, since the others never overlap it fully."""
    return float(sum(each**3 for each in limits) ** (1 / 3))


class _Model:
    """A model estimates the schedules of one division into phases. It counts time in cycles."""

    def __init__(self, phases: Phases, target: Target, tuning: Tuning) -> None:
        self.phases, self._code, self._target, self._tuning = phases, phases.code, target, tuning
        code, nodes, held = phases.code, phases.code.graph.nodes, set(phases.held)
        parts = [
            [x for x in part if x not in held]
            for part in (phases.prepared, phases.stepped, phases.put)
        ]
        self._runs = list(map(code.writer.vectors, parts))
        self._prepare, self._step, self._put = (
            sum(code.costs[x] for x in part) + _ACCESS_INSTRUCTIONS * len(runs)
            for part, runs in zip(parts, self._runs, strict=True)
        )
        self._fetched = code.words([*phases.raw, *phases.late])
        self._held = [
            code.words(held.intersection(x)) for x in (phases.stepped, phases.prepared + phases.put)
        ]
        self._state = code.words(code.roots.nexts)
        shared = code.writer.vectors(phases.shared)
        self._slots = [
            *(
                _slot_bytes([nodes[x].dtype.itemsize for x in own])
                for own in (phases.ins, phases.outs)
            ),
            _slot_bytes([len(run) * code.writer.array(run[0]).dtype.itemsize for run in shared]),
        ]
        self._lines: dict[tuple[int, int, int], float] = {}
        self._traffic: dict[tuple[int, int], float] = {}

    def batches(self, words: int) -> list[int]:
        tuning, instructions = self._tuning, self._prepare + self._step + self._put
        most = min(
            words / max(1, self._fetched), tuning.unrolled_instructions / max(1, instructions)
        )
        return [n for n in tuning.batches if n <= min(most, self._code.steps)] or [1]

    def direct(self, batch: int) -> Estimate:
        code, tuning = self._code, self._tuning
        lanes = code.rows * code.columns
        threads = WARP_SIZE if lanes < tuning.multiprocessors * _DIRECT_THREADS else _DIRECT_THREADS
        instructions = self._prepare + self._step + self._put + 5 / batch
        waiting = tuning.memory_cycles / batch if self._fetched else 0
        in_order = code.steps * _blend(self._alone(instructions), waiting)
        words = self._state + code.words(self.phases.held) + 2 * batch * self._fetched
        warps = code.steps * threads / WARP_SIZE
        lines = sum(self._cache_lines(side, 1, min(lanes, WARP_SIZE)) for side in (0, 2))
        return self._estimate(
            Schedule(self.phases, threads, batch),
            in_order + tuning.memory_cycles,
            warps * instructions,
            warps * lines,
            words + self._temporaries(instructions),
        )

    def tiles(self) -> Iterator[tuple[int, int, int]]:
        """Yields the lanes, the steps and the movers of each tile that is worth an estimate."""
        code, tuning = self._code, self._tuning
        every = 1 << (code.rows * code.columns - 1).bit_length()
        for lanes, steps, movers in itertools.product(
            sorted({min(n, every) for n in tuning.tile_lanes}),
            sorted({min(n, code.steps) for n in tuning.tile_steps}),
            tuning.movers,
        ):
            points = ceil_div(lanes * steps, movers)
            fits = points == 1 or (
                points * max(3, self._fetched) <= tuning.fetched_words
                and points * (self._prepare + self._put) <= 2 * tuning.unrolled_instructions
            )
            if fits and movers >= lanes and not (self.phases.shared and steps > movers):
                yield lanes, steps, movers

    def staged(self, lanes: int, steps: int, movers: int) -> Estimate | None:
        code, tuning, (ins, outs, shared) = self._code, self._tuning, self._slots
        tiles, read = ceil_div(code.steps, steps), (ins + shared) // 4
        most = min(
            steps,
            tuning.fetched_words / max(1, read),
            tuning.unrolled_instructions / (2 * self._step + 1),
        )
        batch = max((n for n in tuning.batches if n <= most), default=1)
        shapes = [(max(1, WARP_SIZE // lanes), min(lanes, WARP_SIZE))]
        shapes += [(min(steps, WARP_SIZE), min(lanes, max(1, WARP_SIZE // steps)))]
        lines = [[self._cache_lines(side, *shape) for shape in shapes] for side in (0, 2)]
        by_step = lines[0][1] < lines[0][0], lines[1][1] < lines[1][0]
        schedule = Schedule(self.phases, lanes, batch, movers, steps, by_step)
        passing = _slot_accesses(ins) + _slot_accesses(outs)
        walking = self._step + passing + _slot_accesses(shared) + 4 / batch
        points = ceil_div(lanes * steps, movers)
        moving = points * (self._prepare + self._put + passing + 6 + 8 * sum(by_step)) + 30
        lone_mover = moving * max(tuning.lone_issue_cycles, movers / WARP_SIZE / _SCHEDULERS)
        waiting = tuning.memory_cycles if self._fetched or shared else 0
        walk = steps * (self._alone(walking) + 30 / batch)
        each = max(walk, lone_mover + waiting) + tuning.round_cycles
        in_order = _blend(code.steps / steps * walk, tiles * (lone_mover + waiting))
        in_order += tiles * tuning.round_cycles + each + lone_mover
        walkers, warps = ceil_div(lanes, WARP_SIZE), code.steps * lanes / WARP_SIZE
        counts = [steps * (lanes | 1), steps * (lanes | 1), steps]
        sizes = (
            round_up(min(2, tiles) * n * size, VECTOR_BYTES)
            for n, size in zip(counts, self._slots, strict=True)
        )
        *offsets, shared_bytes = itertools.accumulate(sizes, initial=0)
        if shared_bytes > self._target.shared_bytes:
            return None
        words = max(
            self._state + self._held[0] + batch * read + self._temporaries(self._step),
            self._held[1] + points * self._fetched + shared // 4 + self._temporaries(moving),
        )
        return self._estimate(
            schedule,
            in_order,
            code.steps * walkers * walking + (tiles + 1) * moving * movers / WARP_SIZE,
            warps * (sum(map(min, lines)) + (ins + outs) / 2),
            words,
            tuple(zip(offsets, self._slots, strict=True)),
            shared_bytes,
        )

    def _alone(self, instructions: float) -> float:
        """Returns the time of a step in a warp that has a scheduler to itself."""
        tuning = self._tuning
        return max(
            instructions * tuning.lone_issue_cycles, self._code.chain * tuning.dependent_cycles
        )

    @staticmethod
    def _temporaries(instructions: float) -> int:
        return _SPARE_REGISTERS + int(min(instructions / 8, 64))

    def _estimate(
        self,
        schedule: Schedule,
        in_order: float,
        instructions: float,
        lines: float,
        words: int,
        slots: tuple[tuple[int, int], ...] = (),
        shared_bytes: int = 0,
    ) -> Estimate:
        """Completes an estimate from the cycles, instructions and cache lines of one block."""
        tuning, threads = self._tuning, schedule.threads
        blocks = ceil_div(schedule.blocks, tuning.multiprocessors)
        # Each scheduler has its own quarter of the registers.
        allowed = min(
            MAX_THREAD_REGISTERS, SM_REGISTERS // round_up(threads, _SCHEDULERS * WARP_SIZE)
        )
        warps = (
            SM_REGISTERS
            // _SCHEDULERS
            // (WARP_SIZE * round_up(min(words, allowed), 8))
            * _SCHEDULERS
        )
        fitting = self._target.resident_blocks(threads, shared_bytes)
        resident = max(1, min(blocks, fitting, warps * WARP_SIZE // threads))
        spilling = max(1, words / allowed) ** 2
        waves = ceil_div(schedule.blocks, resident * tuning.multiprocessors)
        busy = min(_SCHEDULERS, blocks * threads / WARP_SIZE)
        cycles = _blend(waves * in_order, blocks * instructions / busy, blocks * lines) * spilling
        steps = schedule.steps or schedule.batch
        seconds = _blend(
            cycles / tuning.cycles_per_second, self._memory_seconds(steps, schedule.lanes)
        )
        return Estimate(schedule, seconds + tuning.launch_seconds, resident, slots, shared_bytes)

    def _box(self, footprint: Footprint, steps: int, lanes: int) -> list[tuple[float, int]]:
        """Returns the strides and the counts along which some neighbouring points reach an array."""
        box, domain = [(footprint.strides[TIME], steps)], self._code.params.domain
        for axis in reversed(self._code.lane_axes):
            box.append((footprint.strides[axis], min(lanes, domain[axis])))
            lanes = ceil_div(lanes, domain[axis])
        return sorted(each for each in box if each[0])

    @staticmethod
    def _runs_of(box: Iterable[tuple[float, int]], width: float, gap: float) -> tuple[int, float]:
        """Returns how many runs a box has, and their bytes. A run has no stride beyond `gap`."""
        count = 1
        for stride, size in box:
            if stride <= max(width, gap):
                width += (size - 1) * stride
            else:
                count *= size
        return count, width

    def _cache_lines(self, side: int, steps: int, lanes: int) -> float:
        """Counts the lines that a warp's accesses for one phase touch, for a box of points."""
        if (key := (side, steps, lanes)) not in self._lines:
            total = 0.0
            for footprint, count in self._accesses[side]:
                runs, width = self._runs_of(self._box(footprint, steps, lanes), 1, CACHE_LINE_BYTES)
                total += count * runs * math.ceil(width / CACHE_LINE_BYTES)
            self._lines[key] = total
        return self._lines[key]

    @cached_property
    def _accesses(self) -> list[list[tuple[Footprint, int]]]:
        """This counts each phase's instructions that reach each array. A store counts twice."""
        code, found = self._code, []
        for runs in self._runs:
            keys = [(code.graph.nodes[x].op, code.graph.nodes[x].value[0]) for x, *_ in runs]
            counts = ((key, keys.count(key) * (1 + (key[0] == STORE))) for key in set(keys))
            found.append([(code.footprints[key], count) for key, count in counts])
        return found

    def _memory_seconds(self, steps: int, lanes: int) -> float:
        if (steps, lanes) not in self._traffic:
            code, total = self._code, 0.0
            for (op, _), footprint in code.footprints.items():
                pairs = zip(code.params.domain, footprint.strides, strict=True)
                nbytes = footprint.nbytes * math.prod(size for size, stride in pairs if stride)
                run = self._runs_of(self._box(footprint, steps, lanes), footprint.nbytes, 0)[1]
                is_cached = op == LOAD and nbytes <= CACHED_BYTES
                total += nbytes * (1 if is_cached else 1 + self._tuning.run_overhead_bytes / run)
            self._traffic[steps, lanes] = total / self._tuning.bytes_per_second
        return self._traffic[steps, lanes]

"""This module plans a filter, or its cotangents, for a GPU."""

import enum
import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxgpu._filter.cuda.tiling import Tiling, lines_and_chunks, power_of_two_from
from jaxgpu._filter.cuda.tuning import Tuning
from jaxgpu._filter.problem import Problem
from jaxgpu._program import stub
from jaxgpu._program.expression import Argument, aggregate
from jaxgpu._program.model import Binding, Buffer, Launch, Program, Role, Scalar, read, write
from jaxgpu._program.sizes import VECTOR_BYTES, ceil_div, round_up
from jaxgpu._program.target import MAX_THREAD_REGISTERS, SM_REGISTERS, WARP_SIZE, Target


class Schedule(enum.Enum):
    """A schedule shares a filter's work among threads. `explain` prints its value."""

    LINES = "filter with a thread for each line"
    TILES = "filter as a scan of chunks"
    LONG = "filter with a block for each line"


@dataclass(frozen=True)
class _Pass:
    """A pass takes a signal through some consecutive sections, or through their transpose."""

    sections: range
    is_transposed: bool
    x: Buffer
    y: Buffer | None
    checkpoints: Buffer | None = None


@functools.lru_cache(maxsize=256)
def plan(problem: Problem, target: Target, tuning: Tuning) -> Program:
    return _Planner(problem, target, tuning).program()


class _Planner:
    def __init__(self, problem: Problem, target: Target, tuning: Tuning) -> None:
        self._problem, self._target, self._tuning = problem, target, tuning
        view = problem.view
        is_serial = view.lines >= tuning.enough_lines or view.length <= tuning.serial_steps
        self._schedule = Schedule.LINES if is_serial else Schedule.TILES
        self._parts = problem.value_dtype.itemsize // 8

    def program(self) -> Program:
        problem = self._problem
        x = problem.buffer("d_y" if problem.is_backward else "x")
        y = problem.buffer("d_x" if problem.is_backward else "y")
        assert x is not None
        if problem.is_long:
            assert y is not None
            return Program.of(Schedule.LONG, problem.buffers, [self._long(x, y)])
        launches = self._gradient(x, y) if problem.has_gradient else self._cascade(x, y)
        return Program.of(self._schedule, problem.buffers, list(launches))

    def _cascade(self, x: Buffer, y: Buffer | None) -> Iterator[Launch]:
        """Takes as many sections at a time as a thread holds. Nothing is rounded between passes."""
        problem, count = self._problem, self._problem.sections
        passes = ceil_div(count, max(1, self._tuning.most_states // self._parts // problem.order))
        groups = [range(count * i // passes, count * (i + 1) // passes) for i in range(passes)]
        between = Buffer("between", Role.WORKSPACE, problem.value_dtype, x.size)
        ends = zip([x, *[between] * (passes - 1)], [*[between] * (passes - 1), y], strict=True)
        for group, (source, result) in zip(groups[:: -1 if problem.is_backward else 1], ends, strict=True):
            steps = self._steps(self._tuning.chunk_bytes, source, result or source)
            yield from self._pass(_Pass(group, problem.is_backward, source, result), steps)

    def _steps(self, chunk_bytes: int, *arrays: Buffer) -> int:
        steps = chunk_bytes // max(x.dtype.itemsize for x in arrays)
        chunks = WARP_SIZE if self._schedule is Schedule.TILES else 1
        return max(16, min(steps, power_of_two_from(ceil_div(self._problem.view.length, chunks))))

    def _pass(self, one: _Pass, steps: int) -> Iterator[Launch]:
        problem, tuning, view = self._problem, self._tuning, self._problem.view
        x_dtype, y_dtype = one.x.dtype, (one.y or one.x).dtype
        is_scan = self._schedule is Schedule.TILES
        reverse = problem.reverse != one.is_transposed

        def shared_bytes(tiling: Tiling) -> int:
            return sum(map(tiling.stage_bytes, {x_dtype, y_dtype})) + VECTOR_BYTES * is_scan

        lines = tuning.serial_lines if not is_scan else tuning.rows if view.inner == 1 else min(view.inner, max(1, tuning.strip_bytes // x_dtype.itemsize))
        has_ends = any(map(self._problem.has, ("zi", "zf", "d_zi", "d_zf")))
        while shared_bytes(tiling := Tiling(view, lines, WARP_SIZE if is_scan else 1, steps, tuning.run_steps, reverse, has_ends, tuning.ahead // x_dtype.itemsize)) > self._target.shared_bytes:
            lines //= 2
        cascade = self._source(len(one.sections), one.is_transposed)
        options = [cascade, tiling.source, tiling.width(x_dtype), tiling.width(y_dtype)]
        arguments = [tiling.extent, self._filters(one.sections.start), self._arrays(one)]
        if is_scan:
            label = f"{'transposed ' * one.is_transposed}sections from {one.sections.start}"
            places = next(n for n in range(1, 6) if 32**n * view.lines >= tuning.chain_tiles or 32**n >= tiling.tiles)
            entry = round_up(len(one.sections) * problem.order, 2) * self._parts
            words = 2 + view.lines * (tiling.tiles - 1) * entry
            tree = Buffer(f"tree of {label}", Role.WORKSPACE, np.dtype(np.uint64), words) if tiling.tiles > 1 else None
            tables, stride = self._tables(one, tiling, label, places, tree)
            yield tables
            arguments += [read(tables.bindings[2].buffer), stride, write(tree) if tree else "nullptr", places]
            options.append(tuning.preload)
        name = "tiles" if is_scan else "lines"
        registers = tuning.registers or 56 + self._registers(len(one.sections), 2)
        yield stub.launch(
            f"filter_{name}",
            header="cuda/filter/kernels.cuh",
            function=stub.template(f"run_{name}", *options),
            arguments=arguments,
            grid=tiling.strips * (tiling.tiles if is_scan else 1),
            block=tiling.threads,
            shared_bytes=shared_bytes(tiling),
            resident_blocks=self._resident(tiling.threads, shared_bytes(tiling), registers),
        )

    def _tilings(
        self, steps: int, threads: int, least_chunks: int | None, run_steps: int, reverse: bool
    ) -> Iterator[Tiling]:
        """Yields ever smaller tilings. Without `least_chunks`, a line has one thread."""
        view, columns = self._problem.view, 64 // self._problem.dtype.itemsize
        has_ends = any(map(self._problem.has, ("zi", "zf", "d_zi", "d_zf")))
        threads = max(threads, power_of_two_from(least_chunks or 1))
        while threads >= (least_chunks or 1):
            if least_chunks is None:
                lines, chunks = min(threads, power_of_two_from(view.lines)), 1
            else:
                lines, chunks = lines_and_chunks(view, steps, threads, least_chunks, columns)
            yield Tiling(view, lines, chunks, steps, run_steps, reverse, has_ends, self._tuning.ahead // self._problem.dtype.itemsize)
            threads //= 2

    def _tables(self, one: _Pass, tiling: Tiling, label: str, places: int, tree: Buffer | None) -> tuple[Launch, Scalar]:
        """Returns the launch that makes a pass's tables, and the numbers that each filter has."""
        problem, states = self._problem, len(one.sections) * self._problem.order
        levels = 5 * (1 + places * bool(tree))
        clearing = min(1024, ceil_div(tree.size, 4096)) if tree else 0
        padded = round_up(states, 8)
        stride = (tiling.steps + (2 + levels) * padded) * padded
        dtype, threads = problem.coefficient_dtype, min(256, 2 * padded * padded)
        tables = Buffer(f"tables of {label}", Role.WORKSPACE, dtype, problem.filters * stride)
        cascade = self._source(len(one.sections), one.is_transposed)
        launch = stub.launch(
            "filter_tables",
            header="cuda/filter/tables.cuh",
            function=stub.template("prepare", cascade, tiling.steps, threads, np.finfo(problem.dtype).bits == 64),
            arguments=[self._filters(one.sections.start), Scalar(problem.filters), write(tables), Scalar(stride), Scalar(levels), write(tree) if tree else "nullptr", Scalar(tree.size if tree else 0), Scalar(clearing)],
            grid=problem.filters + clearing,
            block=threads,
            shared_bytes=states * (4 * (states + 1) + max(2 * (states + 1), tiling.steps)) * dtype.itemsize,
        )
        return launch, Scalar(stride)

    def _gradient(self, d_y: Buffer, d_x: Buffer | None) -> Iterator[Launch]:
        problem, tuning, view = self._problem, self._tuning, self._problem.view
        x, value, sections = problem.buffer("x"), problem.value_dtype, range(problem.sections)
        assert x is not None
        steps, states = self._steps(tuning.gradient_chunk_bytes, x), problem.sections * problem.order
        size = view.lines * ceil_div(view.length, steps) * states
        forward, backward = (Buffer(f"{each} checkpoints", Role.WORKSPACE, value, size) for each in ("forward", "backward"))
        yield from self._pass(_Pass(sections, False, x, None, forward), steps)
        yield from self._pass(_Pass(sections, True, d_y, None, backward), steps)

        run_steps, sums = tuning.gradient_run_steps, problem.sections * (2 * problem.order + 1)

        def shared_bytes(tiling: Tiling) -> int:
            kept = max((steps // run_steps - 3) * states, sums) * (tiling.threads + 1)
            return 2 * tiling.stage_bytes(x.dtype) + kept * value.itemsize

        tilings = self._tilings(steps, tuning.gradient_threads, 1, run_steps, problem.reverse)
        tiling = next(each for each in tilings if shared_bytes(each) <= self._target.shared_bytes)
        parts = Buffer("parts", Role.WORKSPACE, value, view.lines * tiling.tiles * sums)
        registers = 48 + self._registers(problem.sections, 5 + run_steps // 2)
        yield stub.launch(
            "filter_gradient",
            header="cuda/filter/gradient.cuh",
            function=stub.template("gradient_parts", self._source(problem.sections, False), tiling.source, tiling.width(x.dtype)),
            arguments=[
                *(tiling.extent, self._filters(0), read(x), read(d_y)),
                self._numbers(d_x, True, x.dtype),
                *(read(forward), write(backward), write(parts)),
            ],
            grid=tiling.strips * tiling.tiles,
            block=tiling.threads,
            shared_bytes=shared_bytes(tiling),
            resident_blocks=self._resident(tiling.threads, shared_bytes(tiling), registers),
        )
        threads = 256
        team = min(threads, power_of_two_from(ceil_div(tiling.tiles, 4)))
        results = problem.buffer("d_b"), problem.buffer("d_a")
        dtype = next(each.dtype for each in results if each)
        yield stub.launch(
            "filter_sums",
            header="cuda/filter/gradient.cuh",
            function=stub.template("gradient_sums", self._source(1, False), threads, team),
            arguments=[tiling.extent, self._filters(0), read(parts), *(self._numbers(each, True, dtype) for each in results)],
            grid=ceil_div(view.lines * problem.sections * team, threads),
            block=threads,
            shared_bytes=threads * (2 * problem.order + 1) * value.itemsize,
        )

    def _long(self, x: Buffer, y: Buffer) -> Launch:
        """Runs a long section. With no state at its ends, its transpose is itself in reverse."""
        problem, view = self._problem, self._problem.view
        warps = min(16, ceil_div(problem.order, self._tuning.lags_per_warp))
        ring = power_of_two_from(min(problem.order, view.length) + WARP_SIZE)
        history = Buffer("history", Role.WORKSPACE, problem.value_dtype, view.lines * ring)
        extent = aggregate("Extent", *map(Scalar, (view.lines, view.length, view.inner)), 0, 0, 0)
        options = stub.c_type(problem.coefficient_dtype), warps, problem.reverse != problem.is_backward
        return stub.launch(
            "filter_long",
            header="cuda/filter/long.cuh",
            function=stub.template("run_long", *options),
            arguments=[
                *(extent, self._filters(0), Scalar(problem.order)),
                *(read(x), write(y), write(history), Scalar(ring)),
            ],
            grid=view.lines,
            block=warps * WARP_SIZE,
            shared_bytes=warps * WARP_SIZE * problem.value_dtype.itemsize,
        )

    def _registers(self, sections: int, states: int) -> int:
        """Returns the registers that hold the coefficients and that many copies of a state."""
        problem = self._problem
        coefficients = (2 * problem.order + 1) * problem.coefficient_dtype.itemsize
        return sections * (coefficients + states * problem.order * problem.value_dtype.itemsize) // 4

    def _resident(self, threads: int, shared_bytes: int, registers: int) -> int:
        by_registers = SM_REGISTERS // round_up(threads, WARP_SIZE) // min(registers, MAX_THREAD_REGISTERS)
        return max(1, min(by_registers, self._target.resident_blocks(threads, shared_bytes)))

    def _source(self, sections: int, is_transposed: bool) -> str:
        problem = self._problem
        types = map(stub.c_type, (problem.coefficient_dtype, problem.value_dtype))
        return stub.template("Cascade", *types, sections, problem.order, is_transposed)

    def _filters(self, first: int) -> Argument:
        problem = self._problem
        b, a = (self._numbers(problem.buffer(name), False, problem.dtype) for name in ("b", "a"))
        lines_each = Scalar(problem.lines_per_filter) if problem.filters > 1 else 0
        return aggregate("Filters", b, a, problem.sections, first, lines_each)

    def _arrays(self, one: _Pass) -> Argument:
        problem = self._problem
        names = ("d_zf", "d_zi") if one.is_transposed else ("zi", "zf")
        first, last = map(problem.buffer, names)
        return aggregate(
            "Arrays",
            self._numbers(one.x, False, one.x.dtype),
            self._numbers(one.y, True, one.x.dtype),
            self._numbers(first, False, problem.dtype),
            self._numbers(last, True, problem.dtype),
            self._numbers(one.checkpoints, True, problem.value_dtype),
            problem.sections * problem.order,
            one.sections.start * problem.order,
        )

    def _numbers(self, buffer: Buffer | None, writes: bool, otherwise: np.dtype[Any]) -> Argument:
        """Returns the kernels' Numbers for a buffer, which have the type `otherwise` if it is None."""
        dtype = self._problem.element_dtype(buffer) if buffer else otherwise
        name = stub.template("Numbers", stub.c_type(dtype))
        return aggregate(name, Binding(buffer, writes) if buffer else "nullptr")

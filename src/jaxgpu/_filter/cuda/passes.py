"""This module makes the launches that take a signal through some sections of a cascade."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from jaxgpu._filter.cuda.arguments import cascade, filters, numbers
from jaxgpu._filter.cuda.schedules import OCTET, Schedule
from jaxgpu._filter.cuda.tiling import Tiling
from jaxgpu._filter.cuda.tuning import Tuning
from jaxgpu._filter.problem import Problem
from jaxgpu._program import stub
from jaxgpu._program.expression import Argument, aggregate
from jaxgpu._program.model import Buffer, Launch, Role, Scalar, read, write
from jaxgpu._program.sizes import VECTOR_BYTES, ceil_div, round_up
from jaxgpu._program.target import MAX_THREAD_REGISTERS, SM_REGISTERS, WARP_SIZE, Target

_RADIX_BITS = 5  # A warp joins 2^5 totals at a time, in a tile and on each level of a tree.
_TABLE_THREADS = 256


@dataclass(frozen=True)
class Pass:
    """A pass takes `x` through some consecutive sections, or through their transpose."""

    problem: Problem
    sections: range
    is_transposed: bool
    steps: int
    """A chunk has this many steps."""
    x: Buffer
    y: Buffer | None = None
    checkpoints: Buffer | None = None

    def launches(self, schedule: Schedule, target: Target, tuning: Tuning) -> Iterator[Launch]:
        problem, is_scan = self.problem, schedule is Schedule.SCAN
        tiling = self._tiling(is_scan, target, tuning)
        shared_bytes = self._shared_bytes(tiling)
        ahead = int(problem.view.lines < tuning.prefetching_lines)
        scan_arguments: list[Argument] = []
        if is_scan:
            ahead = ceil_div(
                tuning.ahead_bytes, tiling.threads * self.steps * self.x.dtype.itemsize
            )
            preparation, scan_arguments = self._preparation(tiling, tuning)
            yield preparation
        name = "scan" if is_scan else "lines"
        widths = (tiling.width(each.dtype) for each in (self.x, self.y or self.x))
        by_registers = SM_REGISTERS // tiling.threads // self._registers(tiling, tuning)
        yield stub.launch(
            f"filter_{name}",
            header="cuda/filter/kernels.cuh",
            function=stub.template(f"run_{name}", self._cascade, tiling.source, *widths),
            arguments=[tiling.extent(ahead), self._filters, self._arrays(), *scan_arguments],
            grid=tiling.strips * (tiling.tiles if is_scan else 1),
            block=tiling.threads,
            shared_bytes=shared_bytes,
            resident_blocks=min(by_registers, target.resident_blocks(tiling.threads, shared_bytes)),
        )

    @property
    def _states(self) -> int:
        return len(self.sections) * self.problem.order

    @property
    def _cascade(self) -> str:
        return cascade(self.problem, len(self.sections), self.is_transposed)

    @property
    def _filters(self) -> Argument:
        return filters(self.problem, self.sections.start)

    @property
    def _ends(self) -> list[Buffer | None]:
        """These are the first state and the last."""
        names = ("d_zf", "d_zi") if self.is_transposed else ("zi", "zf")
        return list(map(self.problem.buffer, names))

    def _tiling(self, is_scan: bool, target: Target, tuning: Tuning) -> Tiling:
        view = self.problem.view
        columns = min(view.inner, max(1, tuning.strip_bytes // self.x.dtype.itemsize))
        lines, chunks = (columns, WARP_SIZE) if is_scan else (WARP_SIZE, 1)
        reverse = self.problem.reverse != self.is_transposed
        tiling = Tiling(view, lines, chunks, self.steps, tuning.run_steps, reverse, any(self._ends))
        while self._shared_bytes(tiling) > target.shared_bytes_each(2):
            tiling = replace(tiling, lines=ceil_div(tiling.lines, 2))
        return tiling

    def _shared_bytes(self, tiling: Tiling) -> int:
        """Returns the bytes of a stage for each type of signal, and of a ticket."""
        return sum(map(tiling.stage_bytes, {self.x.dtype, (self.y or self.x).dtype})) + VECTOR_BYTES

    def _registers(self, tiling: Tiling, tuning: Tuning) -> int:
        """Returns an estimate of what a thread needs so as not to spill."""
        problem = self.problem
        is_small = problem.value_dtype == np.float64 and self._states <= OCTET
        is_plain_row = tiling.lines == 1 and tiling.width(self.x.dtype) > 1 and not tiling.has_ends
        if is_small and is_plain_row:
            return tuning.small_scan_registers
        coefficients = (2 * self._states + len(self.sections)) * problem.coefficient_dtype.itemsize
        state_bytes = round_up(self._states, OCTET) * problem.value_dtype.itemsize
        wanted = tuning.spare_registers + (coefficients + 2 * state_bytes) // 4
        return min(wanted, MAX_THREAD_REGISTERS)

    def _arrays(self) -> Argument:
        problem, (first, last) = self.problem, self._ends
        return aggregate(
            "Arrays",
            numbers(problem, self.x, writes=False),
            numbers(problem, self.y, writes=True, like=self.x.dtype),
            numbers(problem, first, writes=False),
            numbers(problem, last, writes=True),
            numbers(problem, self.checkpoints, writes=True, like=problem.value_dtype),
            problem.sections * problem.order,
            self.sections.start * problem.order,
        )

    def _preparation(self, tiling: Tiling, tuning: Tuning) -> tuple[Launch, list[Argument]]:
        """Returns the launch that makes a scan's tables and tree, and the scan's arguments."""
        problem, states, lines = self.problem, self._states, self.problem.view.lines
        label = f"{'transposed ' * self.is_transposed}sections from {self.sections.start}"
        wanted = min(tiling.tiles, ceil_div(tuning.chained_tiles, lines))
        places = next(n for n in itertools.count(1) if 1 << n * _RADIX_BITS >= wanted)
        entry_words = round_up(states, 2) * problem.value_dtype.itemsize // 8
        words = 2 + lines * (tiling.tiles - 1) * entry_words if tiling.tiles > 1 else 0
        tree = write(Buffer(f"trees of {label}", Role.WORKSPACE, np.dtype(np.uint64), words))
        trees: Argument = tree if words else "nullptr"

        levels, padded = _RADIX_BITS * (1 + places if words else 1), round_up(states, OCTET)
        stride, dtype = (self.steps + (2 + levels) * padded) * padded, problem.coefficient_dtype
        tables = Buffer(f"tables of {label}", Role.WORKSPACE, dtype, problem.filters * stride)
        threads = min(_TABLE_THREADS, 2 * padded**2)
        is_precise = np.finfo(problem.dtype).bits == 64
        column = 2 * (states + 1)  # A double-double matrix has this many doubles for each row.
        launch = stub.launch(
            "filter_tables",
            header="cuda/filter/tables.cuh",
            function=stub.template("prepare", self._cascade, self.steps, threads, is_precise),
            arguments=[
                *(self._filters, Scalar(problem.filters)),
                *(write(tables), Scalar(stride), Scalar(levels)),
                *(trees, Scalar(words), tuning.clearing_words),
            ],
            grid=problem.filters + ceil_div(words, tuning.clearing_words),
            block=threads,
            shared_bytes=states * (2 * column + max(column, self.steps)) * dtype.itemsize,
        )
        return launch, [read(tables), Scalar(stride), trees, places]

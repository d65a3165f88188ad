"""The scan planner. csrc/cuda/scan/axis.cuh describes the three passes."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jaxgpu._program import stub
from jaxgpu._program.model import Buffer, Launch, Program, Role, Scalar, read, write
from jaxgpu._program.sizes import View, ceil_div
from jaxgpu._program.stub import Expression, Make, template
from jaxgpu._program.target import WARP_SIZE

THREADS = 256
THREAD_BYTES = 64  # loaded at once: enough in flight to cover the memory's latency
COLUMN_STEPS = 256  # keeps a column's totals and offsets under 1% of the array
RESIDENT_BLOCKS = 4  # allows a thread 64 registers; with three, long rows take 5% longer


@dataclass(frozen=True)
class Problem:
    view: View
    dtype: np.dtype[Any]
    operator: str
    """A C++ type whose State has `dtype`: see csrc/core/operators.h."""
    reverse: bool


@functools.lru_cache(maxsize=128)
def plan(problem: Problem) -> Program:
    """The kernels fit every supported card, so the plan is the same for all."""
    source = Buffer("input", Role.INPUT, problem.dtype, problem.view.size)
    result = Buffer("output", Role.OUTPUT, problem.dtype, problem.view.size)
    launches = _scan(problem, source, result, level=1)
    passes = "three-pass" if len(launches) > 1 else "one-tile"
    layout = "rows" if problem.view.inner == 1 else "columns"
    return Program.of(f"{passes} scan of {layout}", [source, result], launches)


def _scan(problem: Problem, source: Buffer, result: Buffer, level: int) -> list[Launch]:
    schedule = _Rows(problem) if problem.view.inner == 1 else _Columns(problem)
    if schedule.tiles == 1:
        return [schedule.scan(read(source), "nullptr", write(result))]
    view = replace(problem.view, length=schedule.tiles - 1)
    totals = Buffer(f"totals_{level}", Role.WORKSPACE, problem.dtype, view.size)
    offsets = Buffer(f"offsets_{level}", Role.WORKSPACE, problem.dtype, view.size)
    return [
        schedule.totals(read(source), write(totals)),
        *_scan(replace(problem, view=view, reverse=False), totals, offsets, level + 1),
        schedule.scan(read(source), read(offsets), write(result)),
    ]


class _Schedule:
    """Sizes and the direction are run-time arguments, so no shape causes a compilation."""

    header: str
    tile_length: int
    constants: tuple[int, ...]
    shared_bytes = 0

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.view = problem.view
        self.items = THREAD_BYTES // problem.dtype.itemsize

    @property
    def tiles(self) -> int:
        return ceil_div(self.view.length, self.tile_length)

    def _launch(self, function: str, grid: int, arguments: Sequence[Expression]) -> Launch:
        view, direction = self.view, -1 if self.problem.reverse else 1
        axis = Make(
            "Axis", *map(Scalar, [view.outer, view.length, view.inner, self.tiles, direction])
        )
        return stub.launch(
            f"jaxgpu_{function}",
            header=self.header,
            function=template(function, self.problem.operator, *self.constants),
            arguments=[axis, *arguments],
            grid=grid,
            block=THREADS,
            shared_bytes=self.shared_bytes,
            resident_blocks=RESIDENT_BLOCKS,
        )


class _Rows(_Schedule):
    header = "cuda/scan/rows.cuh"

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self.tile_length = THREADS * self.items
        self.constants = (THREADS, self.items)
        staged = self.tile_length + THREADS + THREADS // WARP_SIZE
        self.shared_bytes = staged * problem.dtype.itemsize

    def totals(self, *buffers: Expression) -> Launch:
        return self._launch("row_totals", self.view.outer * (self.tiles - 1), buffers)

    def scan(self, *buffers: Expression) -> Launch:
        slots = max(self.items, min(self.view.length, self.tile_length))
        row_bits = (slots - 1).bit_length()
        grid = ceil_div(self.view.outer, self.tile_length >> row_bits) * self.tiles
        return self._launch("row_scan", grid, [Scalar(row_bits), *buffers])


class _Columns(_Schedule):
    header = "cuda/scan/columns.cuh"
    tile_length = COLUMN_STEPS

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self.constants = (THREADS, self.items, COLUMN_STEPS)

    def totals(self, *buffers: Expression) -> Launch:
        grid = ceil_div(self.view.lines * (self.tiles - 1), THREADS)
        return self._launch("column_totals", grid, buffers)

    def scan(self, *buffers: Expression) -> Launch:
        return self._launch("column_scan", ceil_div(self.view.lines * self.tiles, THREADS), buffers)

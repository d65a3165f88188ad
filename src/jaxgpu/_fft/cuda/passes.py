"""A Pass: one trip of an axis through the blocks, as tasks from csrc/cuda/fft/tasks.cuh."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from jaxgpu._fft import tables
from jaxgpu._fft.cuda import adapters, arrays
from jaxgpu._fft.cuda.adapters import filled
from jaxgpu._fft.cuda.arrays import Array, End, Slabs
from jaxgpu._fft.cuda.demands import WIDE, Access, Demand
from jaxgpu._fft.cuda.methods import Method
from jaxgpu._fft.cuda.tile import Order, Stage, Tile
from jaxgpu._fft.cuda.tile_search import FLAT_BYTES, SPARSE_FLAT_BYTES, share_of, takes_slabs
from jaxgpu._fft.scaling import distribute_shift
from jaxgpu._program import expression
from jaxgpu._program.expression import Argument, Expression, aggregate
from jaxgpu._program.model import Scalar, read
from jaxgpu._program.sizes import CACHE_LINE_BYTES, SECTOR_BYTES
from jaxgpu._program.stub import c_type, template


@dataclass(frozen=True)
class Task:
    function: str
    parameters: Sequence[int | str]
    """Of the template, after those that all tasks have."""
    arguments: Sequence[Argument]


@dataclass
class Work:
    """What a block does for a pass."""

    tile: Tile
    lines: Expression
    shared_bytes: int
    tasks: list[Task] = field(default_factory=list)


@dataclass(frozen=True)
class Pass:
    """Cuts the axis into `parts` lines, and takes each from `source` to `target` by `method`."""

    method: Method
    source: End
    target: End
    parts: int = 1
    loads_rows: bool = True
    stores_rows: bool = True
    """Whether the points of a line are neighbours along the axis there."""
    in_place: bool = False
    """Whether source and target may be the same memory."""
    untangled: int | None = None
    """If the pass ends the transform of a packed real axis, its number of points. The target then
    takes that axis's bins, at `strided(points, parts)`."""
    kept_apart: int = 1
    """Points whose positions differ modulo this are not mixed by this pass or the next."""
    sharing: tuple[int, int] = (1, 0)
    """How many equal runs of its lines multiply by the same spectrum, and the bytes of that."""

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.source.array.precision

    @property
    def outer(self) -> int:
        return self.source.array.batch.outer

    @property
    def inner(self) -> int:
        return self.source.array.batch.inner

    @property
    def lines(self) -> int:
        return self.outer * self.inner * (2 * self._pairs if self.has_twins else self.parts)

    @property
    def keeps_lines(self) -> bool:
        return self.source.array.keeps_lines and self.target.array.keeps_lines

    @property
    def has_twins(self) -> bool:
        return self.untangled is not None and self.parts > 1

    @property
    def _pairs(self) -> int:
        assert self.untangled is not None
        return (self.parts + 2 - self.untangled % self.parts % 2) // 2

    def alignment(self, array: Array) -> int:
        """In bytes, of the places where all the neighbouring columns of a point start."""
        if self.has_twins or array.widened:
            return array.itemsize
        return self.inner * math.gcd(self.parts, array.view.length) * array.itemsize

    def demand(self, whole_slabs: bool = False) -> Demand:
        """What a Tile has to do for it. With `whole_slabs`, no slab is split between blocks."""
        line_bytes = self.method.length * self.dtype.itemsize
        whole_slabs = whole_slabs or takes_slabs(self.inner, line_bytes)

        def side(end: End, rows: bool, staged: bool, scattered: bool) -> Access:
            array = end.array
            columns = self.inner if rows and whole_slabs else WIDE
            direct = Order.ALONG if columns == 1 else Order.ACROSS
            narrow = columns != WIDE and columns * array.itemsize < CACHE_LINE_BYTES
            # A copy pays for short lines only if it is a dense one.
            short = columns * line_bytes <= FLAT_BYTES and (self.parts == 1 or end.is_dense)
            sparse = SPARSE_FLAT_BYTES // (4 if self.method.turns else 1)
            short = short and (array.is_plain or columns * line_bytes <= sparse)
            orders = (direct, Order.FLAT) if narrow and short else (direct,)
            if staged or (narrow and scattered):
                orders = (Order.FLAT,)
            ragged = columns == WIDE and self.alignment(array) % SECTOR_BYTES != 0
            return Access(columns, array.itemsize, orders, end.scattered, ragged)

        permutes, untangles = self.method.permutes, self.untangled is not None
        # Across the lines of a wide tile, each slab would get only a few points at a time.
        turns = self.inner > 1 and not self.loads_rows
        scattered = permutes or turns or self.target.scattered
        load = side(self.source, self.loads_rows, False, permutes)
        store = side(self.target, self.stores_rows, untangles, scattered)
        length, runs = self.method.length, 1 + self.has_twins
        demand = Demand(length, self.dtype.itemsize, load, store, self.method.round_trip, runs)
        demand = replace(demand, turns=self.method.turns, heavy=self.method.heavy)
        if WIDE in (load.columns, store.columns):
            return replace(demand, share=share_of(self.lines * line_bytes))
        return demand

    def work(
        self, tile: Tile, source: Expression, target: Expression, lines: Expression | None = None
    ) -> Work:
        """Between two array adapters. `lines` takes the place of the pass's own numbering."""
        work = Work(tile, lines or self.numbering(tile, self.lines), tile.shared_bytes)
        load, store = filled(self.source.adapter, source), filled(self.target.adapter, target)
        closing = []
        if tile.load is Order.FLAT:
            load, fetch = self._staged(self.source, source, work, loads=True)
            work.tasks.append(fetch)
        if (m := self.untangled) is not None:
            size = m // self.parts + 1
            held, _ = self._shared(self.dtype, max(size, self.method.points), work, False)
            turns = adapters.roots(2 * m, range(size * self.parts), self.dtype)
            bins = aggregate("ToHalf", held, turns, m, self.parts)
            closing = [Task("copy", [size, self._columns(work), False, False], [bins, store])]
            store = held
        elif tile.store is Order.FLAT:
            store, flush = self._staged(self.target, target, work, loads=False)
            closing = [flush]

        stage_lists = [tile.forward, tile.backward] if tile.round_trip else [tile.forward]
        shifts = list(map(_stage_shifts, stage_lists, self.method.shifts))
        arguments = [
            *map(self._twiddles, stage_lists, shifts),
            *self.method.arguments(load, store, self.dtype),
        ]
        parameters: list[int | str] = [*map(_stages_type, stage_lists, shifts), *self.method.flags]
        work.tasks += [Task(self.method.function, parameters, arguments), *closing]
        work.shared_bytes = max(work.shared_bytes, self.method.shared_bytes(tile))
        return work

    def _staged(
        self, end: End, memory: Expression, work: Work, loads: bool
    ) -> tuple[Expression, Task]:
        """The stages' adapter, and the copy that goes before or after them.

        A whole axis is copied as it lies, so that the adapters jump about in shared memory.
        """
        whole, array, columns = self.parts == 1, end.array, self._columns(work)
        size = array.size if whole else self.method.points
        outside = memory if whole else filled(end.adapter, memory)
        dense = array.is_plain and (array.view.length == size if whole else end.is_dense)
        dense = dense and columns == self.inner
        held, packed = self._shared(array.value if whole else self.dtype, size, work, dense)
        sides = [(outside, dense), (held, packed)][:: 1 if loads else -1]
        copy = Task("copy", [size, columns, *(d for _, d in sides)], [side for side, _ in sides])
        return (filled(end.adapter, held) if whole else held), copy

    def _columns(self, work: Work) -> int:
        """How many of the tile's lines interleave in memory, on a side that is staged.

        Only the plain numbering gives a block whole slabs.
        """
        whole = work.tile.lines % self.inner == 0 and work.lines.name == "Lines"
        return self.inner if whole else work.tile.lines

    def _shared(
        self, value: np.dtype[Any], size: int, work: Work, dense: bool
    ) -> tuple[Expression, bool]:
        """Room for `size` values of each line, and whether it has no padding."""
        columns = self._columns(work)
        stride = work.tile.slab_stride(size, columns, value.itemsize, dense)
        slabs = work.tile.lines // columns
        work.shared_bytes = max(work.shared_bytes, slabs * stride * value.itemsize)
        return arrays.shared(value, Slabs(columns, stride, columns)), stride == size * columns

    def numbering(self, tile: Tile, group: int) -> Expression:
        """Of the lines, taken `group` at a time: see csrc/cuda/fft/lines.cuh."""
        counts = Scalar(self.lines), Scalar(group)
        fixed = self.source.array.fixed or tile.lines % self.inner == 0
        inner = self.inner if fixed else Scalar(self.inner)
        if self.untangled is None or self.parts == 1:
            return aggregate("Lines", *counts, self.parts, inner)
        return aggregate(
            "Twins", *counts, self.parts, inner, self._pairs, self.untangled % self.parts
        )

    def _twiddles(self, stages: Sequence[Stage], shifts: tuple[int, ...]) -> Argument:
        if len(stages) == 1:
            return "nullptr"
        radices = tuple(stage.radix for stage in stages)
        return read(tables.stage_twiddles(radices, shifts, self.dtype))


def calls(works: Sequence[Work]) -> list[Expression]:
    """The statements that do `works` in turn, each task handing on through shared memory."""
    tasks = [(work, task) for work in works for task in work.tasks]
    statements = []
    for index, (work, task) in enumerate(tasks):
        ends = index > 0, index < len(tasks) - 1
        function = template(task.function, _tile_type(work.tile), *ends, *task.parameters)
        statements.append(expression.call(function, "place", work.lines, *task.arguments))
    return statements


def _tile_type(tile: Tile) -> str:
    orders = (order is Order.ALONG for order in (tile.load, tile.store))
    return template(
        "Tile",
        c_type(np.dtype(f"f{tile.itemsize // 2}")),
        *(tile.length, tile.threads, tile.lines, tile.block, tile.points, tile.pitch),
        *("Order::kAlong" if along else "Order::kAcross" for along in orders),
    )


def _stage_shifts(stages: Sequence[Stage], shift: int) -> tuple[int, ...]:
    """The first stage has no twiddles to hide a shift in, so it takes one only if it is alone."""
    if len(stages) == 1:
        return (shift,)
    return 0, *distribute_shift(shift, [stage.radix for stage in stages[1:]])


def _stages_type(stages: Sequence[Stage], shifts: Sequence[int]) -> str:
    types, offset = [], 0
    for stage, shift in zip(stages, shifts, strict=True):
        types.append(template("Stage", stage.radix, stage.span, stage.pad, offset, shift))
        if stage.span > 1:
            offset += len(tables.twiddle_powers(stage.radix)) * stage.span
    return template("Stages", *types)

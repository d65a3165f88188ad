"""This module plans the Brent-Kung scan of a combine, and its backward pass.

csrc/cuda/scan/brent_kung.cuh describes the algorithm. Every level runs the same kernels, which take
the shape of their tiles as arguments, so the time to compile does not grow with the length.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from jax import lax
from jax.core import ShapedArray

from jaxgpu._associative.combine import Combine
from jaxgpu._associative.cuda import sources
from jaxgpu._associative.cuda.log_semiring import factored
from jaxgpu._associative.params import CombineParams, PackedParams, PullbackParams
from jaxgpu._program import stub
from jaxgpu._program.expression import Argument, Definition, Expression, aggregate
from jaxgpu._program.model import Binding, Buffer, Launch, Program, Role, Scalar
from jaxgpu._program.sizes import VECTOR_BYTES, View, ceil_div, round_up
from jaxgpu._program.stub import c_type, template
from jaxgpu._program.target import WARP_SIZE, Target
from jaxgpu._scalar.ir import PackType, ScalarFunction
from jaxgpu._scan.algorithms import Schedule
from jaxgpu._scan.cuda.adapters import GenericAggregate
from jaxgpu._scan.cuda.arrays import broadcast_map
from jaxgpu._scan.cuda.tuning import Tuning

_COLUMN_BYTES = 48  # This is the size of a Column in csrc/cuda/scan/brent_kung_tile.cuh.
_SLOT_MULTIPLE = 4  # The swizzle of csrc/cuda/scan/packs.cuh stays within this many slots.
_WARP_BITS = WARP_SIZE.bit_length() - 1
_NO_STORE = Buffer("no level", Role.WORKSPACE, np.dtype(np.uint8), 1)


class _Field(NamedTuple):
    """At level 0, a field of a tile's states comes from `input` and goes to `output`."""

    type: PackType
    input: Binding | None = None
    input_shape: tuple[int, ...] | None = None
    """An input that is broadcast has this shape."""
    output: Buffer | None = None


class _Level(NamedTuple):
    """A level has `length` steps, and tiles of 2^row_bits rows by 2^column_bits columns."""

    number: int
    length: int
    row_bits: int
    column_bits: int

    @property
    def rows(self) -> int:
        return 1 << self.row_bits


def plan_scan(
    operands: Sequence[ShapedArray], params: CombineParams, target: Target, tuning: Tuning
) -> Program:
    """Returns the Program that scans one operand for each field of the combine."""
    planner = _Planner(operands, params, params.combine, (), target, tuning)
    outputs = {
        i: planner.array(f"output {i}", Role.OUTPUT, operands[i].dtype, params.combine.fields[i])
        for i in params.wanted
    }
    fields = [field._replace(output=outputs.get(i)) for i, field in enumerate(planner.states)]
    launches = planner.scan(fields, planner.levels)
    return Program.of(Schedule.BRENT_KUNG, [*planner.inputs, *outputs.values()], launches)


def plan_pullback(
    operands: Sequence[ShapedArray], params: PullbackParams, target: Target, tuning: Tuning
) -> Program:
    """Returns the Program that maps the cotangents of a scan's results to those of its steps."""
    pullback = params.pullback
    planner = _Planner(operands, params, pullback.combine, pullback.fields, target, tuning)
    given = {i: len(planner.states) + k for k, i in enumerate(params.given)}
    outputs = {
        i: planner.array(f"output {i}", Role.OUTPUT, dtype, pullback.fields[i])
        for i, (_, dtype) in zip(params.wanted, params.result_packs, strict=True)
    }
    down, up = [], []
    for i, field in enumerate(pullback.fields):
        # Between the two sweeps, a cotangent waits in its result unless that would round it.
        between = outputs.get(i)
        if between is None or between.dtype != field.dtype:
            between = planner.array(f"cotangent {i}", Role.WORKSPACE, field.dtype, field)
        start = planner.operand(given[i], field) if i in given else _Field(field)
        down.append(start._replace(output=between))
        up.append(_Field(field, Binding(between, writes=False), output=outputs.get(i)))
    levels = planner.levels
    launches = [
        *(planner.scan(planner.states, levels[1:]) if planner.states else ()),
        *(planner.undo_down(pullback.down, down, level) for level in levels),
        *(planner.undo_up(pullback.up, up, level) for level in reversed(levels)),
    ]
    return Program.of(Schedule.BRENT_KUNG_BACKWARD, [*planner.inputs, *outputs.values()], launches)


@dataclass(frozen=True)
class _Planner:
    """A _Planner makes the launches for one call. A forward scan has no `cotangents`."""

    operands: Sequence[ShapedArray]
    params: PackedParams
    combine: Combine
    cotangents: Sequence[PackType]
    target: Target
    tuning: Tuning

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return lax.broadcast_shapes(*(x.shape[: self.params.rank] for x in self.operands))

    @cached_property
    def view(self) -> View:
        return View.of(self.shape, self.params.axis)

    @cached_property
    def inputs(self) -> list[Buffer]:
        return [
            Buffer(f"input {i}", Role.INPUT, x.dtype, x.size) for i, x in enumerate(self.operands)
        ]

    @cached_property
    def states(self) -> list[_Field]:
        return [self.operand(i, field) for i, field in enumerate(self.combine.fields)]

    def operand(self, i: int, field: PackType) -> _Field:
        shape = self.operands[i].shape[: self.params.rank]
        return _Field(field, Binding(self.inputs[i], False), None if shape == self.shape else shape)

    def array(self, name: str, role: Role, dtype: np.dtype[np.generic], field: PackType) -> Buffer:
        return Buffer(name, role, dtype, self.view.size * field.size)

    @cached_property
    def _tile_bits(self) -> tuple[int, int]:
        """Returns the bits of the number of slots in a tile, and the most row bits of a level."""
        tuning, state_bytes = self.tuning, _bytes(self.combine.fields)
        cotangent_bytes = _bytes(self.cotangents)

        def most(slot_bytes: int, budget: int) -> int:
            return max(min(budget // slot_bytes, tuning.tree_tile_slots), 2).bit_length() - 1

        # The backward pass also keeps the totals that it computes again.
        slot_bytes = state_bytes * (1 + bool(self.cotangents)) + cotangent_bytes
        bits, column_bits = most(slot_bytes, tuning.tree_tile_bytes), tuning.tree_column_bits
        function = self.combine.function
        if function.cost > tuning.tree_high_cost:
            # A row of four columns is padded to five, and the Columns need room too.
            room = min(tuning.tree_costly_tile_bytes, self.target.shared_bytes * 3 // 4)
            bits, column_bits = max(bits, min(most(slot_bytes, room), _WARP_BITS + 2)), _WARP_BITS
        row_bits = min(bits - column_bits, tuning.tree_row_bits)
        if row_bits > 1 and (function.cost <= tuning.tree_recomputed_cost or factored(function)):
            return bits, row_bits
        slot_bytes = state_bytes + cotangent_bytes + _COLUMN_BYTES
        return min(most(slot_bytes, self.target.shared_bytes), _WARP_BITS + 1), 1

    @cached_property
    def levels(self) -> list[_Level]:
        """Returns the levels that have launches. Above them there is at most a single step."""
        (bits, most_row_bits), length = self._tile_bits, self.view.length
        levels: list[_Level] = []
        while length > 1 or not levels:
            has_few_tiles = self.view.lines * length >> bits <= self.tuning.tree_few_tiles
            most = bits - 2 if has_few_tiles and most_row_bits > 1 else most_row_bits
            row_bits = min(max(most, most_row_bits), length.bit_length())
            # A row that is padded has at least four columns, so that the padding stays small.
            column_bits = min(bits - row_bits, self._threads.bit_length() - 1)
            levels.append(_Level(len(levels), length, row_bits, column_bits))
            length >>= row_bits
        return levels

    def scan(self, fields: Sequence[_Field], wanted: Sequence[_Level]) -> list[Launch]:
        """Returns launches that total every level, and give results to the `wanted` levels."""

        def launch(level: _Level, totals: bool) -> Launch:
            states, end = self._tile(sources.STATE, fields, level, level.rows, writes=not totals)
            upper = self._steps(level.number + 1) if totals else self._results(level.number + 1)
            results = self._results(0 if totals else level.number)
            return self._launch(
                template("brent_kung_scan", self._threads, sources.COMBINE),
                sources.combine_source(self.combine),
                level,
                level.length // level.rows + (not totals),
                [states, Scalar(int(totals)), self._steps(level.number), results, upper],
                end,
                descends=not totals,
            )

        ups = [launch(level, True) for level in self.levels if level.length >= level.rows]
        return ups + [launch(level, False) for level in reversed(wanted)]

    def undo_down(self, function: ScalarFunction, fields: list[_Field], level: _Level) -> Launch:
        rows, columns = level.rows + level.rows // 2 - 1, level.length // level.rows + 1
        results = [self._results(level.number + 1)]
        return self._undo("down", function, fields, level, rows, columns, results)

    def undo_up(self, function: ScalarFunction, fields: list[_Field], level: _Level) -> Launch:
        columns = ceil_div(level.length, level.rows)
        return self._undo("up", function, fields, level, 2 * level.rows - 2, columns, [])

    def _undo(
        self,
        sweep: str,
        function: ScalarFunction,
        fields: Sequence[_Field],
        level: _Level,
        state_rows: int,
        line_columns: int,
        results: Sequence[Argument],
    ) -> Launch:
        states, end = self._tile(sources.STATE, self.states, level, state_rows)
        cotangents, end = self._tile(sources.COTANGENT, fields, level, level.rows, start=end)
        combines = bool(self.states) and self._tile_bits[1] > 1
        own, upper = (self._store("cotangents", level.number + i, self.cotangents) for i in (0, 1))
        types = self._threads, combines, sources.COMBINE, sources.PULLBACK
        return self._launch(
            template(f"brent_kung_undo_{sweep}", *types),
            sources.combine_source(self.combine, combines)
            + sources.pullback_source(function, self.combine.fields),
            level,
            line_columns,
            [states, cotangents, self._steps(level.number), *results, own, upper],
            end,
            descends=sweep == "down",
        )

    @property
    def _threads(self) -> int:
        return min(max(1 << self._tile_bits[0] - 1, WARP_SIZE), self.tuning.tree_threads)

    def _launch(
        self,
        function: str,
        source: str,
        level: _Level,
        line_columns: int,
        arguments: Sequence[Argument],
        shared_bytes: int,
        descends: bool,
    ) -> Launch:
        """Returns a launch. One that `descends` starts with the tiles still in the L2 cache."""
        view, columns = self.view, line_columns * self.view.lines
        grid = ceil_div(columns, 1 << level.column_bits)
        described = [
            *(int(level.number == 0), level.length, view.inner, -1 if self.params.reverse else 1),
            *(line_columns, columns, level.row_bits, level.column_bits),
            min((view.inner - 1).bit_length(), level.column_bits),
            *((grid - 1, -1) if descends else (0, 1)),
        ]
        return stub.launch(
            f"jaxgpu_{function.partition('<')[0]}",
            header="cuda/scan/brent_kung.cuh",
            function=function,
            arguments=[aggregate("Level", *map(Scalar, described)), *arguments],
            grid=grid,
            block=self._threads,
            shared_bytes=shared_bytes,
            definition=Definition((), source),
        )

    def _tile(
        self,
        struct: str,
        fields: Sequence[_Field],
        level: _Level,
        rows: int,
        start: int | None = None,
        writes: bool = True,
    ) -> tuple[Expression, int]:
        """Returns the TileStates that follow the byte `start` of shared memory, and their end."""
        start = _COLUMN_BYTES << level.column_bits if start is None else start
        pitches, is_idle = (
            self._pitches([field.type for field in fields], level, rows),
            level.number > 0,
        )
        slots = round_up(max(rows * pitches[0], pitches[1] << level.column_bits), _SLOT_MULTIPLE)
        offsets = _offsets([field.type for field in fields])
        parts = []
        for i, field in enumerate(fields):
            source = replace(field.input, is_idle=is_idle) if field.input else None
            output = Binding(field.output, True, is_idle or not writes) if field.output else None
            arrays = self._array(source, field.input_shape), self._array(output, None)
            dtype, size = field.type
            options = sources.member(struct, i), c_type(dtype), size, offsets[i]
            parts.append(GenericAggregate("TileField", arrays, options=options).instantiated())
        name = template("TileStates", struct, *(part.name for part in parts))
        bases = (replace(part, name="") for part in parts)
        end = start + round_up(slots * _bytes([field.type for field in fields]), VECTOR_BYTES)
        return aggregate(name, *bases, aggregate("", *map(Scalar, (start, slots, *pitches)))), end

    def _pitches(self, fields: Sequence[PackType], level: _Level, rows: int) -> tuple[int, int]:
        """Returns the slots from one row to the next, and from one column to the next.

        Small elements keep the order that they have in memory, since a scattered copy is slow. An
        odd pitch spreads a row or a column over the banks.
        """
        are_small = all(field.nbytes <= self.tuning.tree_small_bytes for field in fields)
        if self.view.inner == 1 and are_small and level.row_bits > 2:
            return 1, rows | 1
        return 1 << level.column_bits | (level.row_bits > 1), 1

    def _array(self, binding: Binding | None, shape: tuple[int, ...] | None) -> Expression:
        if binding is None:
            return aggregate("AbsentArray")
        number = f"{'' if binding.writes else 'const '}{c_type(binding.buffer.dtype)}"
        if shape is None:
            return aggregate(template("DenseArray", number), binding)
        axis = self.params.axis
        maps = (
            broadcast_map(shape[s], self.shape[s]) for s in (slice(axis), slice(axis + 1, None))
        )
        name = template("BroadcastArray", number, *maps, shape[axis] > 1)
        return aggregate(name, binding, Scalar(View.of(shape, axis).inner))

    def _steps(self, number: int) -> Expression:
        return self._store("steps", number, self.combine.fields)

    def _results(self, number: int) -> Expression:
        """Returns the Store of a level's results. A single step is its own result."""
        kind = "results" if number < len(self.levels) else "steps"
        return self._store(kind, number, self.combine.fields)

    def _store(self, kind: str, number: int, fields: Sequence[PackType]) -> Expression:
        """Returns the workspace of a level. Level 0 has none, and nor has a level of no steps."""
        length = self.view.length >> sum(level.row_bits for level in self.levels[:number])
        count = self.view.lines * length * bool(number and fields)
        size = count * _bytes(fields)
        buffer = (
            replace(_NO_STORE, name=f"{kind} of level {number}", size=size) if count else _NO_STORE
        )
        return aggregate("Store", Binding(buffer, True, is_idle=not count), Scalar(count))


def _bytes(fields: Sequence[PackType]) -> int:
    return sum(field.nbytes for field in fields)


def _offsets(fields: Sequence[PackType]) -> dict[int, int]:
    """Returns the bytes of the fields before each. The most aligned go first, and need no gaps."""
    order = sorted(range(len(fields)), key=lambda i: -math.gcd(fields[i].nbytes, VECTOR_BYTES))
    return {i: _bytes([fields[j] for j in order[:k]]) for k, i in enumerate(order)}

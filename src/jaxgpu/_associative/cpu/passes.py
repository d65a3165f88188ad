"""This module writes the launches of `scan_tree`, as csrc/cpu/scan/tree/format.h lays them out."""

import enum
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from jaxgpu._associative.cpu.assembler import Machine, Row
from jaxgpu._associative.cpu.lanes import lane_dtype
from jaxgpu._associative.cpu.tuning import Tuning
from jaxgpu._program import bytecode
from jaxgpu._program.model import Binding, Buffer, Launch, Scalar
from jaxgpu._program.sizes import ceil_div, round_up

_VECTOR_LANES = 16  # This is kMostLanes in the bytecode's format.


class Use(enum.Enum):
    """A pass has an array for some of these uses, which are the format's ArrayRoles."""

    ELEMENTS, PREFIXES, COTANGENTS, PREFIX_COTANGENTS, ENDS, RESULTS, SUMMARIES = range(7)

    @property
    def is_per_step(self) -> bool:
        """Returns whether the array has each step of a chunk, and not one step for each chunk."""
        return self in (Use.ELEMENTS, Use.COTANGENTS, Use.RESULTS)


@dataclass(frozen=True)
class Field:
    """A Field locates one field of a row in a buffer. Its offset and strides count bytes."""

    row: Row
    index: int
    buffer: Buffer
    dtype: np.dtype[Any]
    offset: int
    strides: tuple[int, ...]
    """The field has a stride for each independent axis, which is 0 where it broadcasts."""


@dataclass(frozen=True)
class Array:
    """An Array has some fields of a state or a cotangent, for each step of each line."""

    fields: tuple[Field, ...]
    axis: int

    def sliced(self, start: int, stride: int = 1) -> Self:
        """Returns the array whose step i is this array's step `start + i * stride`."""

        def moved(field: Field) -> Field:
            strides = list(field.strides)
            strides[self.axis] *= stride
            offset = field.offset + start * field.strides[self.axis]
            return replace(field, offset=offset, strides=tuple(strides))

        return replace(self, fields=tuple(map(moved, self.fields)))


class Pass(NamedTuple):
    """A Pass applies the tree to `chunks` consecutive chunks of `steps` steps in every line."""

    chunks: int
    steps: int
    arrays: Mapping[Use, Array]
    is_subtree: bool = False
    has_prefix: bool = False
    """If subtrees have prefixes, that of the first is absent, and is never read."""
    undoes_down: bool = False
    undoes_up: bool = False


_BEFORE_CHUNK = (Use.PREFIXES, Use.PREFIX_COTANGENTS)


@dataclass(frozen=True)
class Tiling:
    """A Tiling divides the passes over lines of one shape into tiles and tasks."""

    machine: Machine
    shape: tuple[int, ...]
    axis: int
    tuning: Tuning

    @property
    def lines(self) -> int:
        return math.prod(self.shape) // self.shape[self.axis]

    @property
    def batch(self) -> int:
        """Returns how many lanes a function should run on at once."""
        state, cotangent, codes = self.machine
        slots = 3 * (state.slots + cotangent.slots) + max(code.slots for code in codes)
        fitting = _power_of_two_below(self.tuning.batch_bytes // (4 * slots))
        return min(max(fitting, self.tuning.least_lanes), self.tuning.most_lanes)

    @property
    def is_heavy(self) -> bool:
        """Returns whether the functions take far longer than copying their operands does."""
        state, cotangent, codes = self.machine
        words = max(len(code.words) for code in codes)
        return words >= self.tuning.heavy_words * max(state.slots, cotangent.slots)

    def chunk_steps(self, length: int) -> int | None:
        """Returns the steps in a chunk of lines of that length, or None to leave them whole."""
        tuning = self.tuning
        fitting = tuning.whole_bytes // self._step_bytes(min(self.lines, self.batch))
        is_short = length <= tuning.whole_steps or (
            self.is_heavy and self._wanted_tasks(length) <= tuning.chunks_speed_up
        )
        if is_short and length <= max(fitting, tuning.least_chunk_steps):
            return None
        can_take_turns = self.lines > _VECTOR_LANES and not self.machine.cotangent.fields
        tasks = self._most_tiles(self.lines) * tuning.chunks_speed_up
        if can_take_turns and tasks >= self._wanted_tasks(length):
            return None
        filling = max(length * self.lines // self.batch, tuning.least_chunk_steps)
        return self._fitting_steps(min(length, filling))

    def _step_bytes(self, lanes: int) -> int:
        """Returns the bytes of a tile for each step. A pullback keeps the states of both sweeps."""
        state, cotangent, _ = self.machine
        return 4 * lanes * ((3 if cotangent.fields else 1) * state.slots + cotangent.slots)

    def _most_tiles(self, chunks: int) -> int:
        """Returns how many tiles that many chunks make, if they are narrowed for more tasks."""
        return max(1, chunks // max(self.batch // 4, self.tuning.least_lanes))

    def _fitting_steps(self, most: int) -> int:
        """Returns the power of two, up to `most`, of the steps that a tile should hold."""
        tuning = self.tuning
        fitting = min(tuning.tile_bytes // self._step_bytes(self.batch), tuning.chunk_steps)
        return _power_of_two_below(min(most, max(fitting, tuning.least_chunk_steps)))

    def _block_steps(self, each: Pass) -> int:
        """Returns how many steps a tile holds at a time. Only whole lines take several turns."""
        is_whole = not (each.undoes_up or each.is_subtree or each.has_prefix)
        if not is_whole or self.lines <= _VECTOR_LANES:
            return each.steps
        return min(each.steps, self._fitting_steps(2 * each.steps))

    def _wanted_tasks(self, steps: int) -> int:
        """Returns how many tasks that many steps of each line are worth."""
        state, cotangent, codes = self.machine
        work = sum(len(code.words) for code in codes) + 8 * (state.slots + cotangent.slots)
        wanted = self.lines * steps * work // self.tuning.task_work
        return max(1, min(wanted, self.tuning.most_tasks))

    def launches(self, work: Sequence[Sequence[Pass]]) -> list[Launch]:
        """Returns a launch for each list of passes, none of which waits for another in its list."""
        words: list[int] = []
        parts = []
        for passes in work:
            bindings: dict[Binding, int] = {}
            parts.append((len(words), bindings, self._tasks(passes)))
            words += [len(passes), *(w for each in passes for w in self._words(each, bindings))]
        launch = bytecode.launch("scan_tree", [*self.machine.words, *words], [], 1)
        return [
            replace(launch, grid=tasks, arguments=(Scalar(start), *bindings))
            for start, bindings, tasks in parts
        ]

    def _lanes(self, each: Pass) -> tuple[int, int]:
        """Returns the lanes of a tile, and those of a batch."""
        count = each.chunks * self.lines
        if count <= _VECTOR_LANES:
            lanes = _power_of_two_below(2 * count - 1)
            return lanes, min(self.batch, round_up(lanes * max(1, each.steps // 2), _VECTOR_LANES))
        tasks = min(self._wanted_tasks(each.chunks * each.steps), self.tuning.enough_tasks)
        tiles = max(ceil_div(count, self.batch), min(tasks, self._most_tiles(count)))
        lanes = round_up(ceil_div(count, tiles), _VECTOR_LANES)
        return lanes, lanes

    def _tasks(self, passes: Sequence[Pass]) -> int:
        tiles = max(ceil_div(each.chunks * self.lines, self._lanes(each)[0]) for each in passes)
        return min(tiles, self._wanted_tasks(sum(each.chunks * each.steps for each in passes)))

    def _words(self, each: Pass, bindings: dict[Binding, int]) -> list[int]:
        """Returns a pass's records, and numbers any new buffers that it binds."""
        fields = [(use, field) for use, array in each.arrays.items() for field in array.fields]
        lacks_first_prefix = each.is_subtree and each.has_prefix
        sizes: list[int] = []
        strides: list[list[int]] = []
        chunk_dimension = -1
        for axis in reversed(range(len(self.shape))):
            is_scanned = axis == self.axis
            size = each.chunks if is_scanned else self.shape[axis]
            own = [
                field.strides[axis] * (each.steps if is_scanned and use.is_per_step else 1)
                for use, field in fields
            ]
            if is_scanned and lacks_first_prefix:
                chunk_dimension = len(sizes)
            elif size == 1:
                continue
            elif len(sizes) - 1 > chunk_dimension and own == [sizes[-1] * s for s in strides[-1]]:
                sizes[-1] *= size
                continue
            sizes.append(size)
            strides.append(own)
        if not sizes:
            sizes, strides = [1], [[0] * len(fields)]
        words = [each.steps, self._block_steps(each), each.is_subtree, each.has_prefix]
        words += [chunk_dimension, each.undoes_down, each.undoes_up]
        words += [*self._lanes(each), len(sizes), *sizes]
        for use in Use:
            members = [(i, field) for i, (used, field) in enumerate(fields) if used is use]
            words.append(len(members))
            for i, field in members:
                binding = Binding(field.buffer, writes=use in (Use.RESULTS, Use.SUMMARIES))
                stride = field.strides[self.axis]
                shift = stride if lacks_first_prefix and use in _BEFORE_CHUNK else 0
                words += [bindings.setdefault(binding, len(bindings) + 1), *_field_words(field)]
                words += [stride, shift, *(own[i] for own in strides)]
        return words


def _field_words(field: Field) -> list[int]:
    """Returns a field's record from its types to its offset."""
    row, index = field.row, field.index
    stored = lane_dtype(field.dtype) if field.dtype.kind == "c" else field.dtype
    types = map(bytecode.type_code, (stored, lane_dtype(row.fields[index].dtype)))
    return [*types, row.numbers(index), row.slot(index), field.offset]


def _power_of_two_below(n: int) -> int:
    """Returns the highest power of two that is at most n, or 1 if there is none."""
    return 1 << max(0, n.bit_length() - 1)

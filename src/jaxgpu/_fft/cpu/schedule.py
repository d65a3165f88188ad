"""Turns passes into launches.

Neighbouring passes whose lines start with the same dimensions share a launch, in which a task takes
a few *pieces* of the batch through them all while those are in the cache. What lies between them is
then in the task's own scratch, and only the rest is in the call's workspace.
"""

import enum
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jaxgpu._fft.cpu import costs, encoding
from jaxgpu._fft.cpu.affine import Dim, volume
from jaxgpu._fft.cpu.builder import Plan
from jaxgpu._fft.cpu.passes import Pass
from jaxgpu._fft.cpu.placement import Need, placed
from jaxgpu._fft.cpu.views import Storage, Temporary
from jaxgpu._program import bytecode
from jaxgpu._program.model import Binding, Buffer, Launch, Program, Role
from jaxgpu._program.sizes import ceil_div, round_up

# Costs are in the nanoseconds of costs.py.
_SERIAL_COST = 40_000  # under which waking other threads does not pay
_TASK_COST = 10_000  # to aim for
_MOST_TASKS = 256
_MOST_PASSES = 16  # in a launch, which keeps its arguments within the limit
_ENOUGH_PIECES = 8  # to keep threads busy
_PIECE_BYTES = 2**21  # of the largest array in a piece
_FETCHED_BYTES = 2**21  # of an array that outgrows the second cache
_STREAMED_BYTES = 12 * 2**20  # of a result that, with its operand, outgrows the last
_WASTE = 1.05  # the most that empty lanes should add
_ALIGNMENT = 128


class _Advice(enum.IntEnum):
    """Advice in csrc/cpu/fft/format.h."""

    NONE = 0
    FETCH = 1
    STREAM = 2


@dataclass(frozen=True)
class _Group:
    """The passes of one launch."""

    passes: tuple[Pass, ...]

    @cached_property
    def cost(self) -> float:
        return sum(each.cost() for each in self.passes)

    @cached_property
    def dims(self) -> tuple[Dim, ...]:
        """Those that number the pieces."""
        columns = zip(*(each.lines for each in self.passes), strict=False)
        return tuple(same[0] for same in itertools.takewhile(lambda c: len(set(c)) == 1, columns))

    @property
    def pieces(self) -> int:
        return volume(self.dims)

    @property
    def piece_bytes(self) -> int:
        return ceil_div(max(each.nbytes for each in self.passes), self.pieces)

    @property
    def is_sound(self) -> bool:
        """Whether its pieces are enough for the threads, and small enough for the cache."""
        divides = self.pieces >= _ENOUGH_PIECES or self.cost <= _SERIAL_COST * self.pieces
        return divides and self.piece_bytes <= _PIECE_BYTES and len(self.passes) <= _MOST_PASSES

    @cached_property
    def granule(self) -> int:
        """The fewest pieces that fill the lanes of every pass."""
        if len(self.passes) == 1:
            return max(costs.LANES, self.passes[0].width)
        count = 1
        while count < self.pieces and 2 * count * self.piece_bytes <= _PIECE_BYTES:
            own = (each.cost(volume(each.lines) // self.pieces * count) for each in self.passes)
            if sum(own) * self.pieces <= _WASTE * self.cost * count:
                break
            count *= 2
        return min(count, self.pieces)

    @property
    def tasks(self) -> int:
        wanted = math.ceil(self.cost / _TASK_COST) if self.cost > _SERIAL_COST else 1
        return min(wanted, _MOST_TASKS, ceil_div(self.pieces, self.granule))

    def advice(self, storage: Storage) -> _Advice:
        if any((storage, False) in each.storages() for each in self.passes):
            return _Advice.FETCH if storage.nbytes >= _FETCHED_BYTES else _Advice.NONE
        return _Advice.STREAM if storage.nbytes >= _STREAMED_BYTES else _Advice.NONE

    def can_keep(self, temporary: Temporary) -> bool:
        """Whether each piece has a stretch of it to itself."""
        return not self.dims or temporary.dims[:-1][: len(self.dims)] == self.dims


def program(algorithm: object, arrays: Iterable[Buffer], plan: Plan) -> Program:
    groups: list[_Group] = []
    for each in plan.preparation + plan.passes:
        if groups and (joined := _Group((*groups[-1].passes, each))).is_sound:
            groups[-1] = joined
        else:
            groups.append(_Group((each,)))

    spans = _spans([group.passes for group in groups])
    offsets, size = placed(
        {
            each: Need(round_up(each.nbytes, _ALIGNMENT), first, last)
            for each, (first, last) in spans.items()
            if first < last or not groups[first].can_keep(each)
        }
    )
    workspace = Buffer("workspace", Role.WORKSPACE, np.dtype(np.uint8), size)
    is_double = plan.precision == np.complex128
    launches = [_launch(group, workspace, offsets, is_double) for group in groups]
    return Program.of(algorithm, arrays, launches)


def _spans(stretches: Sequence[Sequence[Pass]]) -> dict[Temporary, tuple[int, int]]:
    """The first and last stretches that use each Temporary."""
    spans: dict[Temporary, tuple[int, int]] = {}
    for time, passes in enumerate(stretches):
        for storage, _ in itertools.chain(*(each.storages() for each in passes)):
            if isinstance(storage, Temporary):
                spans[storage] = spans.get(storage, (time, time))[0], time
    return spans


def _launch(
    group: _Group, workspace: Buffer, offsets: Mapping[Temporary, int], is_double: bool
) -> Launch:
    def in_hand(each: Temporary) -> int:
        return round_up(each.nbytes // group.pieces * group.granule, _ALIGNMENT)

    spans = _spans([[each] for each in group.passes]).items()
    own, scratch = placed({t: Need(in_hand(t), *span) for t, span in spans if t not in offsets})
    bindings: dict[Binding, int] = {}
    records: dict[Storage, tuple[int, int, int, _Advice]] = {}
    for storage, writes in itertools.chain(*(each.storages() for each in group.passes)):
        if isinstance(storage, Temporary) and storage in own:
            numbers = storage.size * (1 + (storage.dtype.kind == "c"))
            records[storage] = -1, own[storage], numbers // group.pieces, _Advice.NONE
        else:
            buffer = workspace if isinstance(storage, Temporary) else storage
            offset = offsets[storage] if isinstance(storage, Temporary) else 0
            argument = bindings.setdefault(Binding(buffer, writes), len(bindings))
            records.setdefault(storage, (argument, offset, 0, group.advice(storage)))

    numbered = {storage: number for number, storage in enumerate(records)}
    words = itertools.chain(
        (int(is_double), group.pieces, group.granule, scratch, len(records), len(group.passes)),
        *records.values(),
        *(encoding.words(each, numbered) for each in group.passes),
    )
    return bytecode.launch("fft_passes", words, list(bindings), group.tasks)

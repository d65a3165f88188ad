"""This module groups passes into launches, and decides where their temporary arrays lie.

Consecutive passes can share a launch if their lines are numbered by the same leading dimensions.
Each value of those dimensions is a *piece* of the batch, and no piece depends on another. A task
takes a few pieces through all the launch's passes while they are in the cache. The arrays between
those passes then fit in the task's scratch memory, and only the others need the call's workspace.
"""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from jaxgpu._fft.cpu.affine import Dim, volume
from jaxgpu._fft.cpu.allocation import Allocation, assign_offsets
from jaxgpu._fft.cpu.builder import Draft
from jaxgpu._fft.cpu.encoding import encode
from jaxgpu._fft.cpu.passes import CpuPass, MemoryAdvice
from jaxgpu._fft.cpu.tuning import Tuning
from jaxgpu._fft.cpu.views import Storage, Temporary
from jaxgpu._program import bytecode
from jaxgpu._program.model import Binding, Buffer, Launch, Program, Role
from jaxgpu._program.sizes import ceil_div, round_up

# A task's scratch has this alignment (csrc/cpu/task.h). Temporary arrays keep it, because the
# kernel puts its vectors just after them.
_ALIGNMENT_BYTES = 128
# The bytecode's format gives this argument number to an array in the task's scratch.
_IN_SCRATCH = -1


class _StorageRecord(NamedTuple):
    """These are the fields of StorageRecord in csrc/cpu/fft/format.h."""

    argument: int
    offset: int
    numbers_per_piece: int
    advice: MemoryAdvice


@dataclass(frozen=True)
class _PassGroup:
    """A _PassGroup has the passes of one launch."""

    passes: tuple[CpuPass, ...]
    tuning: Tuning

    @cached_property
    def cost(self) -> float:
        return sum(each.cost(self.tuning) for each in self.passes)

    @cached_property
    def piece_dims(self) -> tuple[Dim, ...]:
        """These leading dimensions, which all the passes' lines share, number the pieces."""
        by_rank = zip(*(each.lines for each in self.passes), strict=False)
        shared = itertools.takewhile(lambda dims: len(set(dims)) == 1, by_rank)
        return tuple(dims[0] for dims in shared)

    @property
    def pieces(self) -> int:
        return volume(self.piece_dims)

    @property
    def piece_bytes(self) -> int:
        """One piece has this many bytes of the largest array that a pass loads or stores."""
        return ceil_div(max(each.nbytes for each in self.passes), self.pieces)

    @property
    def can_share_launch(self) -> bool:
        """The pieces have to be numerous enough for the threads, and small enough for the cache."""
        tuning, pieces = self.tuning, self.pieces
        return (
            (pieces >= tuning.min_pieces or self.cost <= tuning.serial_cost * pieces)
            and self.piece_bytes <= tuning.max_piece_bytes
            and len(self.passes) <= tuning.max_launch_passes
        )

    @cached_property
    def pieces_at_once(self) -> int:
        """A task takes the fewest pieces at once that nearly fill the lanes of every pass."""
        tuning, pieces = self.tuning, self.pieces
        if len(self.passes) == 1:
            return max(tuning.lanes // self.passes[0].lanes_per_line, self.passes[0].lines_at_once)
        count = 1
        while count < pieces and 2 * count * self.piece_bytes <= tuning.max_piece_bytes:
            costs = (
                each.cost(tuning, volume(each.lines) // pieces * count) for each in self.passes
            )
            if sum(costs) * pieces <= tuning.max_empty_lane_overhead * self.cost * count:
                break
            count *= 2
        return min(count, pieces)

    @property
    def tasks(self) -> int:
        tuning = self.tuning
        wanted = math.ceil(self.cost / tuning.task_cost) if self.cost > tuning.serial_cost else 1
        return min(wanted, tuning.max_tasks, ceil_div(self.pieces, self.pieces_at_once))

    def advice(self, storage: Storage) -> MemoryAdvice:
        """Advises prefetching a large array, or streaming a larger one that is only written."""
        is_read = any((storage, False) in each.storage_uses() for each in self.passes)
        if not is_read and storage.nbytes >= self.tuning.streaming_bytes:
            return MemoryAdvice.STREAM
        is_large = storage.nbytes >= self.tuning.prefetch_bytes
        return MemoryAdvice.PREFETCH if is_large else MemoryAdvice.NONE

    def fits_scratch(self, temporary: Temporary) -> bool:
        """Returns whether each piece has a contiguous part of the array to itself."""
        dims = self.piece_dims
        return not dims or temporary.dims[:-1][: len(dims)] == dims


def program(algorithm: object, arrays: Iterable[Buffer], draft: Draft) -> Program:
    """Returns the Program that runs the draft's passes. `arrays` are its inputs and outputs."""
    groups: list[_PassGroup] = []
    for cpu_pass in draft.setup_passes + draft.passes:
        joined = _PassGroup((*groups[-1].passes, cpu_pass), draft.tuning) if groups else None
        if joined and joined.can_share_launch:
            groups[-1] = joined
        else:
            groups.append(_PassGroup((cpu_pass,), draft.tuning))

    in_workspace = {
        temporary: Allocation(round_up(temporary.nbytes, _ALIGNMENT_BYTES), first, last)
        for temporary, (first, last) in _lifetimes([group.passes for group in groups]).items()
        if first < last or not groups[first].fits_scratch(temporary)
    }
    offsets, workspace_bytes = assign_offsets(in_workspace)
    workspace = Buffer("workspace", Role.WORKSPACE, np.dtype(np.uint8), workspace_bytes)
    is_double = draft.precision == np.complex128
    launches = [_launch(group, workspace, offsets, is_double) for group in groups]
    return Program.of(algorithm, arrays, launches)


def _lifetimes(groups: Sequence[Sequence[CpuPass]]) -> dict[Temporary, tuple[int, int]]:
    """Returns the indices of the first and the last group of passes that use each Temporary."""
    lifetimes: dict[Temporary, tuple[int, int]] = {}
    for time, passes in enumerate(groups):
        for storage, _ in itertools.chain(*(each.storage_uses() for each in passes)):
            if isinstance(storage, Temporary):
                lifetimes[storage] = lifetimes.get(storage, (time, time))[0], time
    return lifetimes


def _launch(
    group: _PassGroup,
    workspace: Buffer,
    workspace_offsets: Mapping[Temporary, int],
    is_double: bool,
) -> Launch:
    """Encodes one launch. A Temporary that has no offset in the workspace goes in scratch."""
    pieces, at_once = group.pieces, group.pieces_at_once
    in_scratch = {
        temporary: Allocation(
            round_up(temporary.nbytes // pieces * at_once, _ALIGNMENT_BYTES), first, last
        )
        for temporary, (first, last) in _lifetimes([[each] for each in group.passes]).items()
        if temporary not in workspace_offsets
    }
    scratch_offsets, scratch_bytes = assign_offsets(in_scratch)

    bindings: dict[Binding, int] = {}
    records: dict[Storage, _StorageRecord] = {}
    for storage, writes in itertools.chain(*(each.storage_uses() for each in group.passes)):
        if isinstance(storage, Temporary) and storage in scratch_offsets:
            numbers = storage.size * (1 + (storage.dtype.kind == "c"))
            records[storage] = _StorageRecord(
                _IN_SCRATCH, scratch_offsets[storage], numbers // pieces, MemoryAdvice.NONE
            )
        else:
            buffer = workspace if isinstance(storage, Temporary) else storage
            offset = workspace_offsets[storage] if isinstance(storage, Temporary) else 0
            argument = bindings.setdefault(Binding(buffer, writes), len(bindings))
            records.setdefault(storage, _StorageRecord(argument, offset, 0, group.advice(storage)))

    header = int(is_double), pieces, at_once, scratch_bytes, len(records), len(group.passes)
    storage_numbers = {storage: number for number, storage in enumerate(records)}
    passes = (encode(each, storage_numbers) for each in group.passes)
    words = itertools.chain(header, *records.values(), *passes)
    return bytecode.launch("fft_passes", words, list(bindings), group.tasks)

"""This module describes a pass, which is a list of instructions that each tile of lines runs.

csrc/cpu/fft/format.h defines what each instruction does. The numbers in this module are part of
the bytecode's format, so each has to agree with its counterpart in that file.
"""

import enum
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from jaxgpu._fft.cpu.affine import Affine, Dim, volume
from jaxgpu._fft.cpu.tuning import Tuning
from jaxgpu._fft.cpu.views import RealView, Slots, Storage, Temporary
from jaxgpu._program.model import Buffer

UNROLLED_RADICES = frozenset([*range(2, 17), 20, 25])
"""The kernel has an unrolled butterfly for each of these. See is_unrolled in format.h."""
LARGEST_RADIX = 127
"""A stage's radix may also be any prime up to this one, which is kLargestRadix in format.h."""
MAX_LINES_AT_ONCE = 128
"""The kernel loads at most this many lines at once, which is kMaxLinesAtOnce in format.h."""
ROW_LANES = 8
"""A row DFT spreads each row over this many lanes, which is kRowLanes in format.h."""
ROW_RADICES = range(5, ROW_LANES + 1)
"""The first stage of a row DFT has one of these radices, and fills that many of its lanes."""
NO_STORAGE = -1
"""This number stands in for a storage that an instruction does not need, as format.h says."""

# These are slots 0 and 1 of every tile. A part that is None reads ZERO, and writes DISCARD.
ZERO, DISCARD = RealView(Slots(1), Affine()), RealView(Slots(1), Affine())

RecordField = int | float | Affine | RealView | Storage
"""The bytecode has a record's fields in order. A RealView becomes a SlotView of format.h, and a
Storage becomes its number within the launch."""


class Opcode(enum.IntEnum):
    """These are the values of Opcode in format.h."""

    LOAD = 0
    STORE = 1
    COPY = 2
    ADD = 3
    ACCUMULATE = 4
    MULTIPLY = 5
    TWIDDLE = 6
    REAL_FFT_PROCESS = 7
    PERMUTE = 8
    COMPUTE_ROOTS = 9
    SCALED_DFT = 11  # Opcode 10 is a DFT without scales, which only older exports use.
    ROW_DFT = 12
    BUTTERFLIES = 13


class MemoryAdvice(enum.IntEnum):
    """These are the values of MemoryAdvice in format.h."""

    NONE = 0
    PREFETCH = 1
    STREAM = 2


@dataclass(frozen=True)
class Instruction:
    """An Instruction does one thing to `count` positions of each line of a tile."""

    opcode: Opcode
    count: int
    fields: tuple[RecordField, ...]
    """These are the fields of its record after the count, and then whatever follows the record."""
    cost: float
    """One tile takes about this many nanoseconds."""
    nbytes: int = 0
    """The instruction loads or stores this many bytes of each line."""
    dft_points: int = 0
    """The instruction needs the stages' buffers for a Cooley-Tukey FFT of this many points."""


@dataclass(frozen=True)
class CpuPass:
    """A CpuPass takes each of its lines once from memory, through its instructions and back."""

    lines: tuple[Dim, ...]
    """These dimensions number the lines."""
    terms: tuple[Dim, ...]
    """These dimensions number the terms of a sum, if the pass computes one."""
    lines_at_once: int
    """The kernel loads this many lines together, or a whole tile if that is more."""
    term_instructions: int
    """This many of the first instructions run once for each term, and the others once in all."""
    instructions: tuple[Instruction, ...]

    @cached_property
    def _tile_cost(self) -> float:
        costs = [instruction.cost for instruction in self.instructions]
        return sum(costs) + sum(costs[: self.term_instructions]) * (volume(self.terms) - 1)

    @property
    def is_row_dft(self) -> bool:
        return self.instructions[0].opcode is Opcode.ROW_DFT

    @property
    def lanes_per_line(self) -> int:
        return ROW_LANES if self.is_row_dft else 1

    def cost(self, tuning: Tuning, lines: int | None = None) -> float:
        """Estimates the nanoseconds that so many of its lines take, or by default all of them."""
        return (
            tuning.tile_count((lines or volume(self.lines)) * self.lanes_per_line) * self._tile_cost
        )

    @property
    def nbytes(self) -> int:
        """The pass's largest load or store moves this many bytes, over all lines and terms."""
        return volume(self.lines + self.terms) * max(each.nbytes for each in self.instructions)

    def storage_uses(self) -> Iterator[tuple[Storage, bool]]:
        """Yields each storage that an instruction uses, and whether the instruction writes it."""
        for instruction in self.instructions:
            # An instruction that writes names that storage in its first field.
            writes = instruction.opcode in (Opcode.STORE, Opcode.ROW_DFT)
            for index, field in enumerate(instruction.fields):
                if isinstance(field, Buffer | Temporary):
                    yield field, writes and index == 0

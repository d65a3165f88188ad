"""This module defines a Tile, and the TileRequest that a pass makes for one.

A Tile says how a block lays its lines over threads, registers and shared memory.
csrc/cuda/fft/stages.cuh describes that layout, and this module works out what follows from it. Here
an *exchange* passes the points through shared memory between two stages, and a *run* is the
adjacent bytes of global memory that neighbouring threads load or store together.
"""

import collections
import enum
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from jaxgpu._program.sizes import CACHE_LINE_BYTES, ceil_div
from jaxgpu._program.target import WARP_SIZE

WIDE = 0  # As a number of columns, this stands for more than one block takes whole.


class ThreadOrder(enum.Enum):
    """A ThreadOrder says how points travel between memory and registers."""

    ALONG = enum.auto()
    """Neighbouring threads take neighbouring points of one line."""
    ACROSS = enum.auto()
    """Neighbouring threads take the same point of neighbouring lines."""
    COPIED = enum.auto()
    """Threads work across the lines, on a copy of the block's lines in shared memory."""


@dataclass(frozen=True)
class MemoryAccess:
    """A MemoryAccess says how the source or the destination of a pass lies in memory."""

    columns: int
    """This many lines interleave: 1 for rows, a few that make a *slab*, or WIDE."""
    itemsize: int
    """An element has this many bytes in global memory. It is 0 for lines in shared memory."""
    orders: tuple[ThreadOrder, ...]
    """The tile may use any of these orders."""
    scattered: bool = False
    """This is set if neighbouring points go to positions that lie apart, or to several each."""
    misaligned: bool = False
    """This is set if runs of WIDE columns start within sectors, however long the runs are."""


@dataclass(frozen=True)
class TileRequest:
    """A TileRequest holds all that bears on the choice of a pass's Tile, and nothing else."""

    length: int
    itemsize: int
    load: MemoryAccess
    store: MemoryAccess
    convolves: bool = False
    """This flag, `inverts` and `heavy` are those of the pass's Method."""
    inverts: bool = False
    heavy: bool = False
    runs: int = 1
    """A block's lines make this many separate runs of columns."""
    lines: int | None = None
    """A block has to hold exactly this many lines, if the number is given."""
    shares_kernel: bool = False
    """This is set if the pass shares its kernel with another."""
    share_bytes: int | None = None
    """Each multiprocessor gets this much of an array that is too small for the widest tiles."""
    second_operand: bool = False
    """This is set if threads keep the points of one line while they transform another."""
    fused_arrays: int = 0
    """Fused code loads this many large arrays, beyond the one that a pass would load anyway."""
    totals: bool = False
    """This is set if threads also keep a running total of each point in shared memory."""
    adds_lines: bool = False
    """This is set if the block adds up its lines, and stores only their sum."""
    transposes: bool = False
    """This is set if fused code stores the rows as columns."""
    trips: float = 1
    """A pass that does either of those moves this share of the bytes that a plain pass would."""

    @property
    def in_pipeline(self) -> bool:
        """Says whether the pass is a pipeline's. A plane's has a given number of lines."""
        return self.shares_kernel and self.lines is None


@dataclass(frozen=True)
class Stage:
    """A Stage is one round of Stockham butterflies over a whole line."""

    radix: int
    span: int
    """The earlier stages' radices have this product."""
    pad: int
    """This many spare elements follow every `span * radix` of its output in shared memory."""


@dataclass(frozen=True)
class Tile:
    """A Tile gives a block `lines` lines, and puts `threads` threads on each."""

    itemsize: int
    radices: tuple[int, ...]
    threads: int
    lines: int
    load: ThreadOrder
    store: ThreadOrder
    convolves: bool = False
    """This is set if the stages run a second time, with their radices in reverse."""
    resident_blocks: int = 1
    """This many blocks should share a multiprocessor, which caps the registers of a thread."""
    idle: int = 0
    """The block has this many more threads, only because another tile of its kernel needs them."""

    @cached_property
    def length(self) -> int:
        return math.prod(self.radices)

    @property
    def block(self) -> int:
        """Returns the number of threads in the block."""
        return self.threads * self.lines + self.idle

    @property
    def nbytes(self) -> int:
        return self.lines * self.length * self.itemsize

    def rounds(self, radix: int) -> int:
        """Returns the number of butterflies of this radix that the busiest thread does."""
        return ceil_div(self.length // radix, self.threads)

    @cached_property
    def points(self) -> int:
        """Returns the most points that a thread holds at once."""
        return max(radix * self.rounds(radix) for radix in self.radices)

    @cached_property
    def forward(self) -> tuple[Stage, ...]:
        return self._stages(self.radices)

    @cached_property
    def reverse(self) -> tuple[Stage, ...]:
        return self._stages(self.radices[::-1]) if self.convolves else ()

    @cached_property
    def shared_bytes(self) -> int:
        """Returns enough shared memory for any pitch, so tiles compare without a search for one."""
        pitch = self._pitches[-1] if len(self.radices) > 1 else 0
        if ThreadOrder.COPIED in (self.load, self.store):
            # A line may have a Nyquist bin and Rader's first point as well.
            pitch = max(pitch, self.length + 2 + ceil_div(self._banks, self.lines))
        return self.lines * pitch * self.itemsize

    @property
    def shared_bytes_with_totals(self) -> int:
        """Returns enough shared memory for the lines and for a running total of each point."""
        return self.lines * (self._pitches[-1] + self.threads * self.points) * self.itemsize

    @cached_property
    def pitch(self) -> int:
        """Returns the distance between lines in shared memory with the fewest bank conflicts."""
        return min(self._pitches, key=lambda pitch: _cycles(self._accesses, pitch, self._banks))

    def slab_stride(self, size: int, columns: int, itemsize: int, tolerance: int) -> int:
        """Returns the distance between the slabs of a copy in shared memory, in values.

        A slab interleaves `columns` lines of `size` values. It has no padding unless its bank
        conflicts would then take more than `tolerance` times as long as with the best padding.
        """
        least, banks = size * columns, CACHE_LINE_BYTES // itemsize
        room = self.shared_bytes // itemsize // (self.lines // columns)
        accesses = [
            [(line // columns, line % columns + t * columns) for line, t in threads]
            for threads in self._coordinates(ThreadOrder.ACROSS, banks)
        ]
        strides = range(least, max(least, min(least + banks, room)) + 1)
        best = min(strides, key=lambda stride: _cycles(accesses, stride, banks))
        tolerated = _cycles(accesses, best, banks) * tolerance
        return least if _cycles(accesses, least, banks) <= tolerated else best

    @property
    def _banks(self) -> int:
        return CACHE_LINE_BYTES // self.itemsize

    def _stages(self, radices: tuple[int, ...]) -> tuple[Stage, ...]:
        stages, span = [], 1
        for radix in radices:
            if span * radix == self.length or span >= self._banks or self._lines_fill_banks:
                pad = 0
            elif span == 1:
                # Neighbouring threads then write an odd distance apart.
                pad = 1 - radix % 2
            else:
                # Each run of `span` threads then starts in the bank after the last run's.
                pad = (span - span * radix) % self._banks
            stages.append(Stage(radix, span, pad))
            span *= radix
        return tuple(stages)

    @property
    def _lines_fill_banks(self) -> bool:
        """Says whether threads that use the banks together all have different lines.

        Only the pitch then decides the bank conflicts, so the stages need no padding.
        """
        across = ThreadOrder.ALONG not in (self.load, self.store)
        return self.threads == 1 or (across and self.lines % self._banks == 0)

    @cached_property
    def _pitches(self) -> range:
        least = max(
            self.length + self.length // (stage.span * stage.radix) * stage.pad
            for stage in self.forward + self.reverse
        )
        if self._lines_fill_banks:
            return range(least | 1, (least | 1) + 1)
        return range(least, least + (self._banks if self.lines > 1 else 1))

    @cached_property
    def _accesses(self) -> list[list[tuple[int, int]]]:
        """Lists the (line, index) pairs that the first warps touch in a cycle of each exchange."""
        accesses = []
        for stages in (self.forward, self.reverse):
            for number, stage in enumerate(stages[:-1]):
                first = number == 0 and stages is self.forward
                group = stage.span * stage.radix
                stride = group + stage.pad
                for threads in self._coordinates(self.load if first else self.store, self._banks):
                    accesses.append(
                        [(i, t // stage.span * stride + t % stage.span) for i, t in threads]
                    )
                for threads in self._coordinates(self.store, self._banks):
                    accesses.append([(i, t + t // group * stage.pad) for i, t in threads])
        return accesses

    def _coordinates(self, order: ThreadOrder, banks: int) -> Iterator[list[tuple[int, int]]]:
        """Yields the (line, thread) pairs of the first warps, in the groups that share a cycle."""
        working = self.threads * self.lines
        for first in range(0, min(working, 2 * WARP_SIZE), banks):
            indices = range(first, min(first + banks, working))
            if order is ThreadOrder.ALONG:
                yield [divmod(index, self.threads) for index in indices]
            else:
                yield [(index % self.lines, index // self.lines) for index in indices]


def _cycles(accesses: list[list[tuple[int, int]]], pitch: int, banks: int) -> int:
    """Counts the cycles that shared memory takes over groups of (row, index) pairs."""
    hits = (collections.Counter((row * pitch + i) % banks for row, i in each) for each in accesses)
    return sum(max(counts.values()) for counts in hits)

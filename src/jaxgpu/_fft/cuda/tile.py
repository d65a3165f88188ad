"""A Tile: how one block lays its lines over threads, registers and shared memory.

csrc/cuda/fft/stages.cuh describes the layout. This module works out what follows from it.
"""

import collections
import enum
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from jaxgpu._program.sizes import CACHE_LINE_BYTES, ceil_div
from jaxgpu._program.target import WARP_SIZE


class Order(enum.Enum):
    """How points travel between memory and registers."""

    ALONG = enum.auto()  # neighbouring threads take neighbouring points of one line
    ACROSS = enum.auto()  # they take the same point of neighbouring lines
    FLAT = enum.auto()  # as ACROSS, but through a copy of the block's lines in shared memory


@dataclass(frozen=True)
class Stage:
    radix: int
    span: int
    """The product of the earlier radices."""
    pad: int
    """Spare elements in shared memory after every `span * radix` of its output."""


@dataclass(frozen=True)
class Tile:
    itemsize: int
    radices: tuple[int, ...]
    threads: int
    """On each line."""
    lines: int
    load: Order
    store: Order
    round_trip: bool = False
    """Whether the stages run a second time, in reverse, as in a convolution."""
    resident_blocks: int = 1
    """How many blocks should share a multiprocessor. This caps the registers of a thread."""
    idle: int = 0
    """Threads that the block has only because another tile of its kernel needs them."""

    @cached_property
    def length(self) -> int:
        return math.prod(self.radices)

    @property
    def block(self) -> int:
        return self.threads * self.lines + self.idle

    def rounds(self, radix: int) -> int:
        """How many butterflies of this radix the busiest thread does."""
        return ceil_div(self.length // radix, self.threads)

    @cached_property
    def points(self) -> int:
        """The most that a thread holds at once."""
        return max(radix * self.rounds(radix) for radix in self.radices)

    @cached_property
    def forward(self) -> tuple[Stage, ...]:
        return self._stages(self.radices)

    @cached_property
    def backward(self) -> tuple[Stage, ...]:
        return self._stages(self.radices[::-1]) if self.round_trip else ()

    @cached_property
    def shared_bytes(self) -> int:
        """With room for any pitch, so that candidates compare without the search for the best."""
        pitch = self._pitches[-1] if len(self.radices) > 1 else 0
        if Order.FLAT in (self.load, self.store):
            # A line may have a Nyquist bin and Rader's first point as well.
            pitch = max(pitch, self.length + 2 + ceil_div(self._banks, self.lines))
        return self.lines * pitch * self.itemsize

    @property
    def shared_bytes_with_totals(self) -> int:
        """Of the lines, even if there is no exchange, and one more value for each point held."""
        return self.lines * (self._pitches[-1] + self.threads * self.points) * self.itemsize

    @cached_property
    def pitch(self) -> int:
        """The distance between lines in shared memory that gives the fewest bank conflicts."""
        return min(self._pitches, key=lambda pitch: _cycles(self._accesses, pitch, self._banks))

    def slab_stride(self, size: int, columns: int, itemsize: int, dense: bool) -> int:
        """The same for a copy of `size` values a line, as slabs of `columns` interleaved lines."""
        least, banks = size * columns, CACHE_LINE_BYTES // itemsize
        room = self.shared_bytes // itemsize // (self.lines // columns)
        accesses = [
            [(line // columns, line % columns + t * columns) for line, t in seats]
            for seats in self._seats(Order.ACROSS, banks)
        ]
        strides = range(least, max(least, min(least + banks, room)) + 1)
        best = min(strides, key=lambda stride: _cycles(accesses, stride, banks))
        # Padding costs a dense copy some arithmetic, which only many conflicts are worth.
        tolerated = _cycles(accesses, best, banks) * (2 if dense else 1)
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
                pad = 1 - radix % 2  # neighbouring threads then write an odd distance apart
            else:
                pad = (span - span * radix) % self._banks  # their runs then follow on, bank by bank
            stages.append(Stage(radix, span, pad))
            span *= radix
        return tuple(stages)

    @property
    def _lines_fill_banks(self) -> bool:
        """Threads that share a cycle are all on different lines, so only the pitch matters."""
        across = Order.ALONG not in (self.load, self.store)
        return self.threads == 1 or (across and self.lines % self._banks == 0)

    @cached_property
    def _pitches(self) -> range:
        least = max(
            self.length + self.length // (stage.span * stage.radix) * stage.pad
            for stage in self.forward + self.backward
        )
        if self._lines_fill_banks:
            return range(least | 1, (least | 1) + 1)
        return range(least, least + (self._banks if self.lines > 1 else 1))

    @cached_property
    def _accesses(self) -> list[list[tuple[int, int]]]:
        """The (line, index) pairs that the first warps touch in one cycle of each exchange."""
        accesses = []
        for stages in (self.forward, self.backward):
            for number, stage in enumerate(stages[:-1]):
                first = number == 0 and stages is self.forward
                group = stage.span * stage.radix
                for seats in self._seats(self.load if first else self.store, self._banks):
                    step = group + stage.pad
                    accesses.append(
                        [(i, t // stage.span * step + t % stage.span) for i, t in seats]
                    )
                for seats in self._seats(self.store, self._banks):
                    accesses.append([(i, t + t // group * stage.pad) for i, t in seats])
        return accesses

    def _seats(self, order: Order, banks: int) -> Iterator[list[tuple[int, int]]]:
        """The (line, thread) of the first warps' threads, in the groups that share a cycle."""
        working = self.threads * self.lines
        for first in range(0, min(working, 2 * WARP_SIZE), banks):
            indices = range(first, min(first + banks, working))
            if order is Order.ALONG:
                yield [divmod(index, self.threads) for index in indices]
            else:
                yield [(index % self.lines, index // self.lines) for index in indices]


def _cycles(accesses: list[list[tuple[int, int]]], pitch: int, banks: int) -> int:
    """How long shared memory takes over groups of (row, index) pairs."""
    hits = (collections.Counter((row * pitch + i) % banks for row, i in each) for each in accesses)
    return sum(max(counts.values()) for counts in hits)

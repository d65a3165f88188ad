"""A Tile: how one block lays its lines over threads, registers and shared memory.

csrc/cuda/fft/stages.cuh describes the layout. This module works out what follows from it.
"""

import collections
import enum
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from jaxgpu._program.sizes import ceil_div
from jaxgpu._program.target import WARP_SIZE

_SHARED_ROW_BYTES = 128  # all the banks of shared memory, side by side


class Order(enum.Enum):
    """What neighbouring threads touch in global memory."""

    ALONG = "Order::kAlong"
    ACROSS = "Order::kAcross"
    FLAT = "Order::kFlat"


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

    @cached_property
    def length(self) -> int:
        return math.prod(self.radices)

    @property
    def block(self) -> int:
        return self.threads * self.lines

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
        exchanges = len(self.radices) > 1 or Order.FLAT in (self.load, self.store)
        return self.lines * self._pitches[-1] * self.itemsize if exchanges else 0

    @cached_property
    def pitch(self) -> int:
        """The distance between lines in shared memory that gives the fewest bank conflicts."""
        return min(self._pitches, key=self._bank_cycles)

    @property
    def _banks(self) -> int:
        return _SHARED_ROW_BYTES // self.itemsize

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

    def _bank_cycles(self, pitch: int) -> int:
        cycles = 0
        for access in self._accesses:
            hits = collections.Counter((line * pitch + i) % self._banks for line, i in access)
            cycles += max(hits.values())
        return cycles

    @cached_property
    def _accesses(self) -> list[list[tuple[int, int]]]:
        """The (line, index) pairs that the first warps touch in one cycle of each exchange."""
        accesses = []
        for stages in (self.forward, self.backward):
            for number, stage in enumerate(stages[:-1]):
                group = stage.span * stage.radix
                for seats in self._seats(self.store if number else self.load):
                    step = group + stage.pad
                    accesses.append(
                        [(i, t // stage.span * step + t % stage.span) for i, t in seats]
                    )
                for seats in self._seats(self.store):
                    accesses.append([(i, t + t // group * stage.pad) for i, t in seats])
        return accesses

    def _seats(self, order: Order) -> Iterator[list[tuple[int, int]]]:
        """The (line, thread) of the first warps' threads, in the groups that share a cycle."""
        for first in range(0, min(self.block, 2 * WARP_SIZE), self._banks):
            indices = range(first, min(first + self._banks, self.block))
            if order is Order.ALONG:
                yield [divmod(index, self.threads) for index in indices]
            else:
                yield [(index % self.lines, index // self.lines) for index in indices]

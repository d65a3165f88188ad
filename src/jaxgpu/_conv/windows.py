"""How the three arrays of a convolution lie on a circular one, along one axis.

The transforms have `size` positions, and the product of a's position p and b's position q lands on
p + q, or on p - q in a correlation. Unless `size` is the Span's period, whatever wraps round has to
miss the result's positions, and it then does not matter if it changes sign.

In overlap-save the shortest array is whole. One of the others is cut into segments of `hop`, and
the third into overlapping windows. If the short one is the result, the products are summed.
"""

import enum
from dataclasses import dataclass
from typing import NamedTuple

from jaxgpu._program.sizes import ceil_div

A, B, RESULT = range(3)
_LEAST_SEGMENT = 128  # positions. Shorter ones only add overlap.


class Packing(enum.Enum):
    """How an axis's positions become complex points."""

    COMPLEX = enum.auto()
    RIGHT_ANGLE = enum.auto()  # real, as in csrc/cuda/fft/windows.cuh
    HALF_SPECTRUM = enum.auto()  # real, with the half spectrum of `rfft`


class Window(NamedTuple):
    """The fields of Windowed in csrc/cuda/fft/windows.cuh."""

    first: int
    positions: int
    start: int = 0
    hop: int = 0
    segments: int = 1
    period: int = 0


@dataclass(frozen=True)
class Layout:
    size: int
    packing: Packing
    windows: tuple[Window, ...]
    """Of A, B and RESULT."""

    @property
    def segments(self) -> int:
        return max(window.segments for window in self.windows)

    @property
    def points(self) -> int:
        """Of its spectrum."""
        if self.packing is Packing.COMPLEX:
            return self.size
        return self.size // 2 + (self.packing is Packing.HALF_SPECTRUM)


@dataclass(frozen=True)
class ConvolvedAxis:
    """A Span, with the lengths of A, B and RESULT."""

    lengths: tuple[int, ...]
    offset: int
    period: int | None
    correlates: bool

    @property
    def shortest(self) -> int:
        return min((B, A, RESULT), key=self.lengths.__getitem__)

    @property
    def overlap(self) -> int:
        return self.lengths[self.shortest] - 1

    @property
    def least_size(self) -> int:
        """That takes the axis in one segment, without relying on the period."""
        if self.period:
            return self._cut_length + self.overlap
        (a, b, length), shift = self.lengths, max(0, -self.offset)
        first = self.offset + shift
        lowest = shift - (b - 1) * self.correlates
        highest = lowest + a + b - 2
        return max(shift + a, b, first + length - min(lowest, 0), highest - first + 1)

    def segment_sizes(self) -> list[int]:
        """Those worth trying for overlap-save."""
        least, whole = max(_LEAST_SEGMENT, self.overlap + self.overlap // 4), self.least_size
        return [2**n for n in range(whole.bit_length()) if least <= 2**n < whole]

    def periodic(self, packing: Packing) -> Layout:
        assert self.period
        return Layout(self.period, packing, tuple(Window(0, n) for n in self.lengths))

    def padded(self, size: int, packing: Packing) -> Layout:
        """In as few segments as `size` allows, which has to be more than the overlap."""
        if self.period or size < self.least_size:
            return Layout(size, packing, self._in_segments(size))
        (a, b, length), shift = self.lengths, max(0, -self.offset)
        return Layout(size, packing, (_at(shift, a), _at(0, b), _at(self.offset + shift, length)))

    @property
    def _cut_length(self) -> int:
        return self.lengths[B if self.shortest == RESULT else RESULT]

    def _in_segments(self, size: int) -> tuple[Window, ...]:
        overlap, offset, hop = self.overlap, self.offset, size - self.overlap
        # Blocks then start on cache lines, or at least on sectors, if their rows do.
        unit = next(unit for unit in (32, 8, 1) if hop >= 16 * unit or unit == 1)
        hop = self._cut_length if hop >= self._cut_length else hop - hop % unit
        segments = ceil_div(self._cut_length, hop)

        def cut(first: int) -> Window:
            return Window(first, hop, -first, hop, segments)

        def overlapping(start: int, step: int) -> Window:
            return Window(0, hop + overlap, start, step, segments, self.period or 0)

        whole, late = _at(0, overlap + 1), _at(hop - 1, overlap + 1)
        if self.shortest == RESULT:
            if self.correlates:
                return overlapping(offset, hop), cut(0), whole
            return overlapping(offset - (hop - 1), -hop), cut(0), late
        if not self.correlates:
            sliding = overlapping(offset - overlap, hop)
            return (*((sliding, whole) if self.shortest == B else (whole, sliding)), cut(overlap))
        if self.shortest == B:
            return overlapping(offset, hop), whole, cut(0)
        return late, overlapping(-offset - (hop - 1), -hop), cut(0)


def _at(first: int, length: int) -> Window:
    """A whole axis, from that position on."""
    return Window(first, length, -first)

"""This module lays the arrays of a convolution out on a circular convolution, along one axis.

The circular convolution has `size` positions. The product of a's position p and b's position q
lands on position p + q, or on p - q in a correlation. Unless `size` is the Span's period, every
term that wraps round has to miss the result's positions. It then does not matter that right-angle
packing changes the sign of such a term.

Overlap-save serves an axis on which one of the three arrays is much shorter than the other two. The
shortest array stays whole. One of the others is cut into segments of `hop` values, and the third
into overlapping segments. If the shortest array is the result, the segments' products are summed.
"""

import enum
from dataclasses import dataclass
from typing import NamedTuple

from jaxgpu._program.sizes import ceil_div

# The role of an array is its index among the two operands and the result.
A, B, RESULT = range(3)


@dataclass(frozen=True)
class SegmentTuning:
    """A SegmentTuning holds the thresholds of overlap-save. Each planner's Tuning has one."""

    least_size: int = 128
    """A segment has at least this many positions, since shorter ones only add overlap."""
    max_overlap_per_hop: int = 4
    """A segment's overlap is at most about this many times its hop."""
    hop_units: tuple[int, ...] = (32, 8)
    """A hop is rounded down to a multiple of the first of these that suits it. Every segment then
    starts on a cache line, or at least on a sector of one, if the array's rows start there."""
    least_units: int = 16
    """A unit suits a hop that is at least this many units long."""


class Packing(enum.Enum):
    """A Packing says how the positions of an axis become the complex points of a DFT.

    - COMPLEX makes each position a point.
    - RIGHT_ANGLE makes the first half of a real axis the real parts, and the second half the
      imaginary parts, for a right-angle convolution. csrc/cuda/fft/windows.cuh has the details.
    - HALF_SPECTRUM takes a real axis to the half spectrum that `rfft` gives.
    """

    COMPLEX = enum.auto()
    RIGHT_ANGLE = enum.auto()
    HALF_SPECTRUM = enum.auto()


class Window(NamedTuple):
    """A Window says where one array lies among the positions of the circular convolution.

    The array fills `positions` positions from `first` on. In segment s, position p holds its value
    at the index p + start + s * hop, taken modulo `period` unless that is 0. The other positions,
    and any index outside the array, read as zero and are not written.

    These are the fields of `Windowed` in csrc/cuda/fft/windows.cuh.
    """

    first: int
    positions: int
    start: int = 0
    hop: int = 0
    segments: int = 1
    period: int = 0


@dataclass(frozen=True)
class Layout:
    """A Layout is one way to compute an axis: a circular convolution of `size` positions."""

    size: int
    packing: Packing
    windows: tuple[Window, ...]
    """A, B and RESULT each have a Window, in that order."""

    @property
    def segments(self) -> int:
        return max(window.segments for window in self.windows)

    @property
    def points(self) -> int:
        """The spectrum of one segment has this many complex points."""
        if self.packing is Packing.COMPLEX:
            return self.size
        return self.size // 2 + (self.packing is Packing.HALF_SPECTRUM)


@dataclass(frozen=True)
class ConvolvedAxis:
    """A ConvolvedAxis joins a Span to the lengths of A, B and RESULT, and builds their Layouts."""

    lengths: tuple[int, ...]
    offset: int
    period: int | None
    correlates: bool

    @property
    def shortest(self) -> int:
        """The array with this role is the shortest, and stays whole in overlap-save."""
        return min((B, A, RESULT), key=self.lengths.__getitem__)

    @property
    def overlap(self) -> int:
        """Neighbouring segments of overlap-save share this many positions."""
        return self.lengths[self.shortest] - 1

    @property
    def least_size(self) -> int:
        """This size is the least that holds the axis in one segment without using the period."""
        if self.period:
            return self._cut_length + self.overlap
        (a, b, length), delay = self.lengths, self._delay
        first = self.offset + delay
        # Before they wrap round, the products land on the positions from `lowest` to `highest`.
        lowest = delay - (b - 1) * self.correlates
        highest = lowest + a + b - 2
        return max(delay + a, b, first + length - min(lowest, 0), highest - first + 1)

    def segment_sizes(self, tuning: SegmentTuning) -> list[int]:
        """Returns the sizes worth trying for overlap-save, which are powers of two."""
        least_hop, whole = self.overlap // tuning.max_overlap_per_hop, self.least_size
        least = max(tuning.least_size, self.overlap + least_hop)
        return [2**n for n in range(whole.bit_length()) if least <= 2**n < whole]

    def periodic(self, packing: Packing) -> Layout:
        """Returns the Layout whose size is the period, so that the terms wrap round as asked."""
        assert self.period
        return Layout(self.period, packing, tuple(Window(0, n) for n in self.lengths))

    def padded(self, size: int, packing: Packing, tuning: SegmentTuning) -> Layout:
        """Returns a Layout of `size` positions, with as few segments as that size allows.

        The size must be greater than the overlap.
        """
        if self.period or size < self.least_size:
            return Layout(size, packing, self._in_segments(size, tuning))
        (a, b, length), delay = self.lengths, self._delay
        windows = _whole_at(delay, a), _whole_at(0, b), _whole_at(self.offset + delay, length)
        return Layout(size, packing, windows)

    @property
    def _delay(self) -> int:
        """In one segment, A starts at this position, so that no result has a negative position."""
        return max(0, -self.offset)

    @property
    def _cut_length(self) -> int:
        """The array that is cut into segments without overlap has this length."""
        return self.lengths[B if self.shortest == RESULT else RESULT]

    def _in_segments(self, size: int, tuning: SegmentTuning) -> tuple[Window, ...]:
        """Returns the Windows of A, B and RESULT for overlap-save with segments of `size`."""
        overlap, offset, hop = self.overlap, self.offset, size - self.overlap
        unit = next((unit for unit in tuning.hop_units if hop >= tuning.least_units * unit), 1)
        hop = self._cut_length if hop >= self._cut_length else hop - hop % unit
        segments = ceil_div(self._cut_length, hop)

        def cut(first: int) -> Window:
            return Window(first, hop, -first, hop, segments)

        def overlapping(start: int, stride: int) -> Window:
            return Window(0, hop + overlap, start, stride, segments, self.period or 0)

        # Where the overlapping segments move backwards, the shortest array starts at the last
        # position of the first hop.
        whole, late = _whole_at(0, overlap + 1), _whole_at(hop - 1, overlap + 1)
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


def _whole_at(first: int, length: int) -> Window:
    """Returns the Window of an array that lies whole from the position `first` on."""
    return Window(first, length, -first)

"""This module defines the statements, such as `copy` and `dft`, that algorithms are written in.

A statement applies to every line alike. A TileBuilder turns its statements into the instructions of
a single pass, and a MemoryBuilder turns each statement into one or more passes. Each algorithm is
therefore written once, for short lines and for long ones.

A statement's destination may be one of its operands, position for position, but must not overlap
them in any other way.
"""

import abc
import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from jaxgpu._fft import tables
from jaxgpu._fft.cpu.affine import Affine, P
from jaxgpu._fft.cpu.passes import CpuPass
from jaxgpu._fft.cpu.tuning import Tuning
from jaxgpu._fft.cpu.views import ComputedRoots, Multiplier, Points
from jaxgpu._fft.scaling import response_shift


@dataclass
class Draft:
    """A Draft collects the passes that the Builders of one call make, until they are scheduled."""

    precision: np.dtype[Any]
    """All arithmetic is in this complex type."""
    tuning: Tuning
    setup_passes: list[CpuPass] = field(default_factory=list)
    """These passes depend on no operand, and run first."""
    passes: list[CpuPass] = field(default_factory=list)
    chirps: dict[tuple[int, int, int], tuple[Points, Points]] = field(default_factory=dict)
    """The setup passes compute these chirps and responses for Bluestein's algorithm. A key has the
    DFT's length, the convolution's length and the response's shift."""


class Builder(abc.ABC):
    """A Builder adds the work of its statements to a Draft."""

    draft: Draft

    @abc.abstractmethod
    def allocate(self, count: int, is_complex: bool = True) -> Points:
        """Returns `count` new, uninitialised points on each line. They are local."""

    @abc.abstractmethod
    def is_local(self, points: Points) -> bool:
        """Returns whether this Builder can use slices of the points as cheaply as any others."""

    @abc.abstractmethod
    def copy(
        self, destination: Points, source: Points, scales: tuple[float, float] = (1, 1)
    ) -> None:
        """Copies the points, and multiplies their real and imaginary parts by the two scales."""

    @abc.abstractmethod
    def multiply(self, destination: Points, source: Points, multiplier: Multiplier) -> None:
        """Multiplies each complex point of `source` by the multiplier at its position."""

    @abc.abstractmethod
    def real_fft_process(
        self,
        destination: tuple[Points, Points],
        source: tuple[Points, Points],
        roots: Multiplier,
        scale: float,
    ) -> None:
        """Does the real-FFT post-processing of csrc/core/real.h, and multiplies by `scale`.

        With other roots, the same arithmetic is the pre-processing of the inverse. Each pair has
        some bins k and their mirror images m - k.
        """

    @abc.abstractmethod
    def dft(
        self,
        destination: Points,
        source: Points,
        sign: int = -1,
        before: Multiplier | None = None,
        after: Multiplier | None = None,
        shift: int = 0,
    ) -> None:
        """Computes `after * DFT(before * source) / 2**shift`, with `sign` in the DFT's exponent.

        The DFT has the length of the longer side, so a shorter source is padded and a shorter
        destination crops. `shift` is at most `methods.stage_shift` of that length, and
        jaxgpu/_fft/scaling.py explains its purpose.
        """

    def in_one_pass(self) -> contextlib.AbstractContextManager["Builder"]:
        """Gives a Builder for statements on a position or two, which are not worth a pass each."""
        return contextlib.nullcontext(self)

    def roots(self, order: int, first: int, stride: int, count: int) -> Multiplier:
        """Returns exp(-2 pi i (first + p * stride) / order) for each position p below `count`.

        The roots come from a table unless there are too many. The kernel then computes them, for
        which `first + p * stride` must never be negative.
        """
        if count > self.draft.tuning.max_table_entries:
            return ComputedRoots(order, P * stride + first, Affine(1), count)
        powers = range(first, first + stride * count, stride)
        return Points.of_table(tables.roots(order, powers, self.draft.precision))

    def duplicate(self, source: Points) -> Points:
        """Returns a local copy of the points, which the caller may overwrite."""
        duplicate = self._allocate_like(source)
        self.copy(duplicate, source)
        return duplicate

    def local(self, source: Points) -> Points:
        """Returns the points themselves if they are local, and otherwise a local copy."""
        return source if self.is_local(source) else self.duplicate(source)

    @contextlib.contextmanager
    def writing_to(self, destination: Points, reads_back: bool = False) -> Iterator[Points]:
        """Gives local points to write, whose values reach `destination` when the context ends.

        A destination may crop, scale or round, so a caller that reads the points has to say so.
        """
        if self.is_local(destination) and not reads_back:
            yield destination
        else:
            yield (local := self._allocate_like(destination))
            self.copy(destination, local)

    def can_hold_intermediate(self, destination: Points) -> bool:
        """Returns whether `destination` is local, and can keep complex values without loss."""
        return self.is_local(destination) and all(
            part and part.is_lossless(destination.count, self.draft.precision)
            for part in destination.parts
        )

    def intermediate_for(self, destination: Points) -> Points:
        """Returns points for values on their way to `destination`, in its memory if possible."""
        if self.can_hold_intermediate(destination):
            return destination.map_parts(lambda part: replace(part, scale=1.0))
        return self.allocate(destination.count)

    def _bluestein(self, destination: Points, source: Points, length: int, shift: int) -> None:
        """Computes a forward DFT by Bluestein's algorithm, as a convolution of `length` points."""
        second_shift = response_shift(shift, destination.count)
        chirp, response = self._chirp_and_response(destination.count, length, second_shift)
        spectrum = self.allocate(length)
        self.dft(spectrum, source, before=chirp, after=response, shift=shift)
        self.dft(destination, spectrum, sign=1, after=chirp, shift=second_shift)

    def _chirp_and_response(self, n: int, length: int, shift: int) -> tuple[Points, Points]:
        """Returns Bluestein's chirp for n points, and 2^shift times the spectrum of its filter."""
        chirp, response = tables.chirp_tables(n, length, shift, self.draft.precision)
        return Points.of_table(chirp), Points.of_table(response)

    def _allocate_like(self, points: Points) -> Points:
        return self.allocate(points.count, is_complex=points.im is not None)

"""This module chooses the layout of each convolved axis, and builds the DFTs along that axis.

A `role` says which of a convolution's three arrays is meant: A, B or RESULT.
"""

import functools
import math
from dataclasses import dataclass

from jaxgpu._conv.cpu.tuning import Tuning
from jaxgpu._conv.problem import Problem
from jaxgpu._conv.windows import Layout, Packing
from jaxgpu._fft.axis_transforms import AxisTransform, Kind
from jaxgpu._fft.cpu import as_complex, methods
from jaxgpu._fft.cpu.affine import Affine, Dim
from jaxgpu._fft.cpu.builder import Builder
from jaxgpu._fft.cpu.views import ArrayView, Multiplier, Points
from jaxgpu._fft.problem import check_length


@dataclass(frozen=True)
class AxisDft:
    """An AxisDft takes one axis of a convolution's arrays to the frequency domain and back."""

    axis: int
    layout: Layout

    @property
    def bins(self) -> Dim:
        """This dimension replaces the axis's window in a spectrum."""
        return Dim(f"bins {self.axis}", self.layout.points)

    @property
    def length(self) -> int:
        """The complex DFT has this many points."""
        if self.layout.packing is Packing.HALF_SPECTRUM:
            return as_complex.dft_length(self._transform(Kind.TO_HALF, 1))
        return self.layout.points

    def window(self, role: int) -> Dim:
        """Returns the dimension of the positions that one segment of an array takes up."""
        return Dim(f"window {self.axis}", self.layout.windows[role].positions)

    def segmented(self, array: ArrayView, dim: Dim, role: int) -> ArrayView:
        """Replaces `dim`, which is this axis, with a dimension of segments and their window."""
        window, within = self.layout.windows[role], self.window(role)
        segments = Dim(f"axis {self.axis} segments", window.segments)
        start = window.start + window.first
        index = Affine.of(segments) * window.hop + Affine.of(within) + start
        return array.replaced(dim, index, segments, within)

    def padded_lines(self, segmented: ArrayView, role: int) -> Points:
        """Returns an array's segments as lines that are padded to the layout's size."""
        return segmented.along(self.window(role), self.layout.size, self.layout.windows[role].first)

    def forward(
        self, builder: Builder, spectrum: Points, signal: Points, sign: int, normalises: bool
    ) -> None:
        """Transforms a signal. Of a convolution's three transforms, just one normalises."""
        shift, scale = self._normalisation(builder) if normalises else (0, 1)
        signal = signal.scaled(scale)
        if self.layout.packing is Packing.RIGHT_ANGLE:
            weights = self._right_angle_weights(builder, sign)
            builder.dft(spectrum, _right_angle_packed(signal), sign, before=weights, shift=shift)
        else:
            as_complex.apply(builder, self._transform(Kind.TO_HALF, sign), spectrum, signal, shift)

    def inverse(
        self, builder: Builder, signal: Points, spectrum: Points, sign: int, normalises: bool
    ) -> None:
        """Transforms a spectrum back. The arguments mean what they do in `forward`."""
        shift, scale = self._normalisation(builder) if normalises else (0, 1)
        signal = signal.scaled(scale)
        if self.layout.packing is Packing.RIGHT_ANGLE:
            weights = self._right_angle_weights(builder, sign)
            builder.dft(_right_angle_packed(signal), spectrum, sign, after=weights, shift=shift)
        else:
            transform = self._transform(Kind.FROM_HALF, sign)
            as_complex.apply(builder, transform, signal, spectrum, shift)

    def _normalisation(self, builder: Builder) -> tuple[int, float]:
        """Returns a shift for the DFT and a scale for the signal.

        Together they divide by what a forward and an inverse transform multiply by.
        """
        layout, shift = self.layout, methods.stage_shift(self.length, builder.draft.tuning)
        divisor = layout.size if layout.packing is Packing.HALF_SPECTRUM else layout.points
        return shift, 2**shift / divisor

    def _transform(self, real_kind: Kind, sign: int) -> AxisTransform:
        kind = real_kind if self.layout.packing is Packing.HALF_SPECTRUM else Kind.COMPLEX
        return AxisTransform(kind, self.layout.size, self.layout.size, sign)

    def _right_angle_weights(self, builder: Builder, sign: int) -> Multiplier:
        """Returns the roots that make a DFT of m points multiply polynomials modulo t^m - i."""
        m = self.layout.points
        return builder.roots(4 * m, 4 * m, sign, m)


def _right_angle_packed(x: Points) -> Points:
    """Views 2 m real values as x[j] + i x[m + j], which is their polynomial modulo t^m - i."""
    return Points.paired(x[: x.count // 2], x[x.count // 2 :])


def choose_axis_dfts(problem: Problem, tuning: Tuning) -> list[AxisDft]:
    """Returns the cheapest AxisDft of each axis, in the order of the forward transforms."""
    cost = functools.partial(_cost, problem, tuning)
    return [min(_options(problem, axis, tuning), key=cost) for axis in problem.ordered_axes]


def _options(problem: Problem, axis: int, tuning: Tuning) -> list[AxisDft]:
    """Lists the candidates. A periodic axis keeps its own period, however awkward that length."""
    fast_lengths = functools.partial(methods.padded_lengths, tuning=tuning.transforms)
    layouts = problem.layouts(axis, fast_lengths, tuning.segments)
    if period := problem.convolved_axis(axis).period:
        check_length(period)
        layouts = layouts[:1]
    return [AxisDft(axis, layout) for layout in layouts]


def _cost(problem: Problem, tuning: Tuning, dft: AxisDft) -> float:
    """Estimates a layout's nanoseconds, given that each array is transformed once on each axis."""
    total, other_axes = 0.0, len(problem.axes) - 1
    for array, window in zip(problem.arrays, dft.layout.windows, strict=True):
        lines = window.segments * math.prod(
            problem.convolved_axis(axis).least_size if axis in problem.axes else size
            for axis, size in enumerate(array.shape)
            if axis != dft.axis
        )
        total += methods.pass_lengths(dft.length, lines, tuning.transforms).cost
        total += tuning.other_axis_cost * other_axes * lines * dft.length / tuning.transforms.lanes
    return total

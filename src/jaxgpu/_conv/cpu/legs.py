"""The CPU's transform along each axis of a convolution: its Layout, and the way there and back."""

import functools
import math
from dataclasses import dataclass

from jaxgpu._conv.problem import Problem
from jaxgpu._conv.windows import Layout, Packing
from jaxgpu._fft.axis_transforms import AxisTransform, Kind
from jaxgpu._fft.cpu import as_complex, costs, methods, twiddles
from jaxgpu._fft.cpu.affine import Affine, Dim
from jaxgpu._fft.cpu.builder import Builder
from jaxgpu._fft.cpu.views import Array, Factor, Points
from jaxgpu._fft.problem import check_length

_OTHER_AXIS = 12.0  # the cost of a point in the transforms along another axis


@dataclass(frozen=True)
class Leg:
    axis: int
    layout: Layout

    @property
    def bins(self) -> Dim:
        return Dim(f"bins {self.axis}", self.layout.points)

    @property
    def points(self) -> int:
        """Of its DFT."""
        if self.layout.packing is Packing.HALF_SPECTRUM:
            return as_complex.points(self._transform(Kind.TO_HALF, 1))
        return self.layout.points

    @property
    def gain(self) -> int:
        """What the forward transform and the inverse multiply by between them."""
        return (
            self.layout.size if self.layout.packing is Packing.HALF_SPECTRUM else self.layout.points
        )

    def window(self, role: int) -> Dim:
        return Dim(f"window {self.axis}", self.layout.windows[role].positions)

    def windowed(self, array: Array, dim: Dim, role: int) -> Array:
        """With the axis as blocks, each of them a window."""
        window, within = self.layout.windows[role], self.window(role)
        blocks = Dim(f"blocks {self.axis}", window.segments)
        index = Affine.of(blocks) * window.hop + Affine.of(within) + (window.start + window.first)
        return array.replaced(dim, index, blocks, within)

    def positions(self, windowed: Array, role: int) -> Points:
        return windowed.along(self.window(role), self.layout.size, self.layout.windows[role].first)

    def forward(self, b: Builder, spectrum: Points, x: Points, sign: int, divides: bool) -> None:
        """With `divides`, the result is divided by the gain. So it is in `inverse`."""
        shift, rest = self._division(divides)
        x = x.scaled(rest)
        if self.layout.packing is Packing.RIGHT_ANGLE:
            b.dft(spectrum, _folded(x), sign, before=self._twist(b, sign), shift=shift)
        else:
            as_complex.apply(b, self._transform(Kind.TO_HALF, sign), spectrum, x, shift)

    def inverse(self, b: Builder, y: Points, spectrum: Points, sign: int, divides: bool) -> None:
        shift, rest = self._division(divides)
        y = y.scaled(rest)
        if self.layout.packing is Packing.RIGHT_ANGLE:
            b.dft(_folded(y), spectrum, sign, after=self._twist(b, sign), shift=shift)
        else:
            as_complex.apply(b, self._transform(Kind.FROM_HALF, sign), y, spectrum, shift)

    def _division(self, divides: bool) -> tuple[int, float]:
        """The shift, and the factor that is left for the side of the signal."""
        shift = methods.shift(self.points)
        return (shift, 2**shift / self.gain) if divides else (0, 1)

    def _transform(self, real_kind: Kind, sign: int) -> AxisTransform:
        kind = real_kind if self.layout.packing is Packing.HALF_SPECTRUM else Kind.COMPLEX
        return AxisTransform(kind, self.layout.size, self.layout.size, sign)

    def _twist(self, b: Builder, sign: int) -> Factor:
        """The halves of a real axis are the parts of a polynomial modulo t^m - i."""
        m = self.layout.points
        return twiddles.roots(4 * m, range(4 * m, 4 * m + sign * m, sign), b.plan.precision)


def _folded(x: Points) -> Points:
    return Points.paired(x[: x.count // 2], x[x.count // 2 :])


def legs_of(problem: Problem) -> list[Leg]:
    """In the order of the forward transforms."""
    cost, axes = functools.partial(_cost, problem), problem.ordered_axes
    return [min(_options(problem, i), key=cost) for i in axes]


def _options(problem: Problem, axis: int) -> list[Leg]:
    """The CPU transforms a periodic axis at its own period, however awkward that length is."""
    layouts = problem.layouts(axis, methods.padded_lengths)
    if period := problem.convolved_axis(axis).period:
        check_length(period)
        layouts = layouts[:1]
    return [Leg(axis, layout) for layout in layouts]


def _cost(problem: Problem, leg: Leg) -> float:
    """Each of the three arrays goes one way along every axis."""
    total = 0.0
    for array, window in zip(problem.arrays, leg.layout.windows, strict=True):
        lines = window.segments * math.prod(
            problem.convolved_axis(i).least_size if i in problem.axes else size
            for i, size in enumerate(array.shape)
            if i != leg.axis
        )
        total += methods.split(leg.points, lines).cost
        total += _OTHER_AXIS * (len(problem.axes) - 1) * lines * leg.points / costs.LANES
    return total

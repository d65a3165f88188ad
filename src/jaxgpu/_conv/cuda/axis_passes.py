"""This module builds the passes that take an array along one axis, to its spectrum or back.

A shape here has three entries for each of the problem's axes: its overlap-save segments, the
factors that an unordered four-step has finished, and what remains. Segments and finished factors
thereby count as more axes of the batch.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from jaxgpu._conv.cuda import estimates
from jaxgpu._conv.cuda.choices import Arrangement
from jaxgpu._conv.cuda.multiply_methods import trial_pass
from jaxgpu._conv.cuda.views import Shape, through, windowed
from jaxgpu._conv.problem import Form, Problem
from jaxgpu._conv.windows import Layout, Packing, Window
from jaxgpu._fft.axis_transforms import AxisTransform, Kind
from jaxgpu._fft.cuda import splits
from jaxgpu._fft.cuda.adapters import HOLE, SWAPPED, changed, filled
from jaxgpu._fft.cuda.arrays import Endpoint, PassArray
from jaxgpu._fft.cuda.as_complex import AsComplexDft, as_complex_dft
from jaxgpu._fft.cuda.dft_methods import Method
from jaxgpu._fft.cuda.four_step import UnorderedFourStep
from jaxgpu._fft.cuda.passes import Pass
from jaxgpu._fft.cuda.plans import PassChain, dft_chain, padded_bins
from jaxgpu._fft.cuda.tuning import Tuning
from jaxgpu._fft.scaling import UNSCALED, Scaling
from jaxgpu._program.sizes import View
from jaxgpu._program.target import Target
from jaxgpu._scalar.arrays.function import FusedCode


@dataclass(frozen=True)
class StoredArray:
    """A StoredArray is an operand or the result as it lies in memory, before or after a pass."""

    shape: Shape
    dtype: np.dtype[Any]
    role: int
    """This is A, B or RESULT."""
    conjugated: bool = False
    """This is set if passes see the array's conjugate."""
    fused: FusedCode | None = None
    """If the array is never stored, this code computes its elements or takes them."""

    @classmethod
    def of(
        cls,
        shape: Shape,
        dtype: np.dtype[Any],
        role: int,
        conjugated: bool,
        fused: FusedCode | None,
    ) -> "StoredArray":
        """Returns an array of the problem, with one more axis of size 1 at the end."""
        expanded = tuple(n for size in (*shape, 1) for n in (1, 1, size))
        return cls(expanded, dtype, role, conjugated and dtype.kind == "c", fused)

    def after(self, axes: Sequence["AxisPasses"]) -> "StoredArray":
        """Returns this array's spectrum along all of `axes`."""
        return functools.reduce(lambda array, along: along.after(array), axes, self)


@dataclass(frozen=True)
class AxisPasses:
    """An AxisPasses transforms any of the three arrays along one axis, in either direction."""

    axis: int
    """This indexes a StoredArray's shape."""
    layout: Layout
    precision: np.dtype[Any]
    bins: int
    """The spectrum has this length in memory, which may include padding."""
    tuning: Tuning
    strip_columns: int | None = field(default=None, kw_only=True)
    """If this is given, a whole spectrum lies in memory as strips of so many columns."""

    @classmethod
    def plain(
        cls, axis: int, points: int, precision: np.dtype[Any], tuning: Tuning
    ) -> "AxisPasses":
        """Returns the passes of a complex axis that needs no padding or cropping."""
        layout = Layout(points, Packing.COMPLEX, (Window(0, points),) * 3)
        return cls(axis, layout, precision, points, tuning)

    @property
    def has_half_spectrum(self) -> bool:
        return self.layout.packing is Packing.HALF_SPECTRUM

    @property
    def points(self) -> int:
        """Returns the transform's length, which counts real values if it has a half spectrum."""
        return self.layout.size if self.has_half_spectrum else self.layout.points

    @property
    def growth(self) -> int:
        """Returns the factor by which `forward` and `inverse` together multiply an array."""
        return self.points

    def after(self, signal: StoredArray) -> StoredArray:
        """Returns the spectrum of `signal`."""
        shape = list(signal.shape)
        shape[self.axis - 2] *= self.layout.windows[signal.role].segments
        shape[self.axis] = self.bins
        return StoredArray(tuple(shape), self.precision, signal.role)

    def array(
        self, shape: Shape, dtype: np.dtype[Any], fused: FusedCode | None = None
    ) -> PassArray:
        """Returns an array with `inner` compiled in, since arithmetic limits a convolution."""
        view = View.of(shape, self.axis)
        array = PassArray.of(view, dtype, view.length, self.precision, fixed_inner=True)
        return replace(array, fused=fused)

    def signal_array(self, signal: StoredArray) -> PassArray:
        """Returns `signal` as the transform sees it, through its window."""
        stored = self.array(signal.shape, signal.dtype, signal.fused)
        array = windowed(stored, self.layout, signal.role, self.tuning)
        return through(array, changed(HOLE, "Conjugate")) if signal.conjugated else array

    def spectrum_array(self, shape: Shape) -> PassArray:
        array = self.array(shape, self.precision)
        return replace(array, size=self.layout.points, strip_columns=self.strip_columns)

    def forward(self, signal: StoredArray, scaling: Scaling, target: Target) -> PassChain:
        """Returns the passes from `signal` to its spectrum."""
        kind = Kind.TO_HALF if self.has_half_spectrum else Kind.COMPLEX
        transform = AxisTransform(kind, self.points, self.bins)
        arrays = self.signal_array(signal), self.spectrum_array(self.after(signal).shape)
        dft = as_complex_dft(transform, *arrays, self.tuning, scaling)
        return dft_chain(dft, target, self.tuning)

    def inverse(
        self, signal: StoredArray, target: Target, spectrum: PassArray | None = None
    ) -> PassChain:
        """Returns the unnormalised passes to `signal`, from its own spectrum or from `spectrum`."""
        spectrum = spectrum or self.spectrum_array(self.after(signal).shape)
        arrays = spectrum, self.signal_array(signal)
        if self.has_half_spectrum:
            transform = AxisTransform(Kind.FROM_HALF, self.points, self.points, sign=1)
            dft = as_complex_dft(transform, *arrays, self.tuning)
        else:
            source, destination = (
                each.through(filled(SWAPPED, each.adapter)) for each in self.endpoints(*arrays)
            )
            dft = AsComplexDft(self.points, source, destination)
        return dft_chain(dft, target, self.tuning)

    def endpoints(self, source: PassArray, destination: PassArray) -> tuple[Endpoint, Endpoint]:
        """Returns endpoints that make all the points complex, whatever the arrays hold."""
        transform = AxisTransform(Kind.COMPLEX, self.points, self.points)
        dft = as_complex_dft(transform, source, destination, self.tuning)
        return dft.source, dft.destination


@dataclass(frozen=True)
class UnorderedPasses(AxisPasses):
    """These passes do all the factors of a long axis but the last, as an unordered four-step.

    A plain AxisPasses follows for the last factor, which is the multiply axis.
    """

    split: Sequence[Method]

    @property
    def growth(self) -> int:
        return self.points // self.split[-1].points

    def after(self, signal: StoredArray) -> StoredArray:
        shape = list(super().after(signal).shape)
        shape[self.axis - 1 : self.axis + 1] = self.growth, self.split[-1].points
        return StoredArray(tuple(shape), self.precision, signal.role)

    def forward(self, signal: StoredArray, scaling: Scaling, target: Target) -> PassChain:
        assert scaling == UNSCALED, "the last factor has yet to come"
        array = self.signal_array(signal)
        fft = UnorderedFourStep(array.intermediate(self.points), self.split, self.tuning)
        first, *rest = fft.forward(self.endpoints(array, fft.array)[0])
        return PassChain([replace(first, in_place=_lie_alike(array, fft.array)), *rest])

    def inverse(
        self, signal: StoredArray, target: Target, spectrum: PassArray | None = None
    ) -> PassChain:
        assert spectrum is None, "the multiply pass has made the product"
        array = self.signal_array(signal)
        fft = UnorderedFourStep(array.intermediate(self.points), self.split, self.tuning)
        passes = fft.reverse()
        start, end = passes[0].source, self.endpoints(fft.array, array)[1]
        passes[0] = replace(passes[0], source=start.through(filled(start.adapter, SWAPPED)))
        end = end.through(fft.placed(filled(SWAPPED, end.adapter), 0))
        passes[-1] = replace(passes[-1], destination=end, in_place=_lie_alike(array, fft.array))
        return PassChain(passes)


def passes_of_axes(
    problem: Problem,
    arrangement: Arrangement,
    operands: Sequence[StoredArray],
    target: Target,
    tuning: Tuning,
) -> list[AxisPasses] | None:
    """Returns each axis's passes in order, or None if no split of a long axis has tiles.

    The last of them is the multiply axis, if there is one.
    """
    axes, precision = [], problem.precision
    sums = estimates.sums_products(problem, *arrangement.layouts)
    for axis, choice in arrangement.axes.items():
        layout, bins = choice.layout, choice.layout.points
        # Only the array's last axis is padded, since the other passes must see the padding as their
        # last columns. The caller's own spectrum has no padding. Broadcasting a response can make
        # up for that, but a sum of products cannot.
        rows = layout.packing is Packing.HALF_SPECTRUM and axis == len(problem.a.shape) - 1
        if rows and len(problem.axes) > 1 and (problem.form is Form.SIGNALS or not sums):
            bins = padded_bins(bins, tuning)
        axes.append(AxisPasses(_shape_index(axis), layout, precision, bins, tuning))
        if choice.four_step:
            largest = max(operands, key=lambda array: math.prod(array.after(axes).shape))
            if not (early := _unordered(axes[-1], largest.after(axes[:-1]), sums, target)):
                return None
            last_factor = AxisPasses.plain(early.axis, early.split[-1].points, precision, tuning)
            axes[-1:] = [early, last_factor]
    if sums and not arrangement.has_multiply_axis:
        # A transform of one point leaves only the product and the sum.
        axes.append(AxisPasses.plain(_shape_index(len(problem.a.shape)), 1, precision, tuning))
    return axes


def _shape_index(axis: int) -> int:
    """Returns the index, in a StoredArray's shape, of what remains of one of the problem's axes."""
    return 3 * axis + 2


def _unordered(
    whole: AxisPasses, signal: StoredArray, sums: bool, target: Target
) -> UnorderedPasses | None:
    """Returns the cheapest unordered four-step for the axis of `whole`, if any has tiles."""
    view, precision = View.of(whole.after(signal).shape, whole.axis), whole.precision
    with_split = functools.partial(
        UnorderedPasses, whole.axis, whole.layout, precision, whole.bins, whole.tuning
    )

    def passes(split: Sequence[Method]) -> list[Pass]:
        points = split[-1].points
        rows = View(view.outer * view.length // points, points, view.inner)
        multiply = trial_pass(rows, precision, precision, sums)
        return [*with_split(split).forward(signal, UNSCALED, target).passes, multiply]

    request = splits.SplitRequest(
        view.outer, whole.points, view.inner, precision.itemsize, convolves=True
    )
    best = splits.cheapest(request, passes, target, whole.tuning)
    return with_split(best.methods) if best else None


def _lie_alike(array: PassArray, between: PassArray) -> bool:
    """Says whether each line of a pass has the same place in both arrays."""
    return array.stored.is_plain and (array.view, array.itemsize) == (
        between.view,
        between.itemsize,
    )

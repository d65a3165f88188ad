"""A Leg: the passes that take an array along one axis, to its spectrum or back.

Shapes here have three entries for each axis: its blocks, the factors that a ladder has done, and
what remains. So blocks and finished factors are more axes of the batch.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jaxgpu._conv.cuda import estimates
from jaxgpu._conv.cuda.choices import Arrangement
from jaxgpu._conv.cuda.methods import stand_in
from jaxgpu._conv.cuda.views import Shape, through, windowed
from jaxgpu._conv.problem import Form, Problem
from jaxgpu._conv.windows import Layout, Packing, Window
from jaxgpu._fft.algorithms import AxisAlgorithm
from jaxgpu._fft.axis_transforms import AxisTransform, Kind
from jaxgpu._fft.cuda import splits
from jaxgpu._fft.cuda.adapters import HOLE, changed, filled
from jaxgpu._fft.cuda.arrays import Array, End
from jaxgpu._fft.cuda.as_complex import Reduction, reduced
from jaxgpu._fft.cuda.ladder import Ladder
from jaxgpu._fft.cuda.methods import Method
from jaxgpu._fft.cuda.passes import Pass
from jaxgpu._fft.cuda.plans import Algorithm, algorithm, padded_bins
from jaxgpu._fft.scaling import UNSCALED, Scaling
from jaxgpu._program.expression import aggregate
from jaxgpu._program.sizes import View
from jaxgpu._program.target import Target


@dataclass(frozen=True)
class Data:
    """An array in memory, before or after a pass."""

    shape: Shape
    dtype: np.dtype[Any]
    role: int
    conjugated: bool = False
    """Whether passes see its conjugate."""

    @classmethod
    def of(cls, shape: Shape, dtype: np.dtype[Any], role: int, conjugated: bool) -> "Data":
        """An operand or the result, with one more axis of size 1 at the end."""
        expanded = tuple(n for size in (*shape, 1) for n in (1, 1, size))
        return cls(expanded, dtype, role, conjugated and dtype.kind == "c")

    def after(self, legs: Sequence["Leg"]) -> "Data":
        return functools.reduce(lambda data, leg: leg.after(data), legs, self)


@dataclass(frozen=True)
class Leg:
    axis: int
    layout: Layout
    precision: np.dtype[Any]
    bins: int
    """The length of its spectrum in memory, which may be padded."""

    @classmethod
    def plain(cls, axis: int, points: int, precision: np.dtype[Any]) -> "Leg":
        return cls(
            axis, Layout(points, Packing.COMPLEX, (Window(0, points),) * 3), precision, points
        )

    @property
    def is_halved(self) -> bool:
        return self.layout.packing is Packing.HALF_SPECTRUM

    @property
    def points(self) -> int:
        """Of its transform, counting a halved axis as real."""
        return self.layout.size if self.is_halved else self.layout.points

    @property
    def gain(self) -> int:
        """Of the way there and back."""
        return self.points

    def after(self, signal: Data) -> Data:
        """The spectrum of `signal`."""
        shape, blocks = list(signal.shape), self.layout.windows[signal.role].segments
        shape[self.axis - 2] *= blocks
        shape[self.axis] = self.bins
        return Data(tuple(shape), self.precision, signal.role)

    def array(self, shape: Shape, dtype: np.dtype[Any]) -> Array:
        """A convolution is short of arithmetic, so its arrays are `fixed`."""
        view = View.of(shape, self.axis)
        return Array.of(view, dtype, view.length, self.precision, fixed=True)

    def signal_array(self, signal: Data) -> Array:
        array = windowed(self.array(signal.shape, signal.dtype), self.layout, signal.role)
        return through(array, changed(HOLE, "Conjugate")) if signal.conjugated else array

    def spectrum_array(self, shape: Shape) -> Array:
        return replace(self.array(shape, self.precision), size=self.layout.points)

    def forward(self, signal: Data, scaling: Scaling, target: Target) -> Algorithm:
        transform = AxisTransform(
            Kind.TO_HALF if self.is_halved else Kind.COMPLEX, self.points, self.bins
        )
        arrays = self.signal_array(signal), self.spectrum_array(self.after(signal).shape)
        return algorithm(reduced(transform, *arrays, scaling), target)

    def inverse(self, signal: Data, target: Target, seen: Array | None = None) -> Algorithm:
        """To `signal`, unnormalised. `seen` is what to read in place of its spectrum."""
        spectrum = seen or self.spectrum_array(self.after(signal).shape)
        arrays = spectrum, self.signal_array(signal)
        if self.is_halved:
            transform = AxisTransform(Kind.FROM_HALF, self.points, self.points, sign=1)
            return algorithm(reduced(transform, *arrays), target)
        source, result = (
            end.through(aggregate("Swapped", end.adapter)) for end in self.ends(*arrays)
        )
        return algorithm(Reduction(self.points, source, result), target)

    def ends(self, source: Array, result: Array) -> tuple[End, End]:
        """For a pass that takes all the points as complex, whatever the arrays hold."""
        reduction = reduced(AxisTransform(Kind.COMPLEX, self.points, self.points), source, result)
        return reduction.source, reduction.target


@dataclass(frozen=True)
class LadderLeg(Leg):
    """All the factors of a long axis but the last, which is left to a plain Leg."""

    split: Sequence[Method] = ()

    @property
    def gain(self) -> int:
        return self.points // self.split[-1].points

    def after(self, signal: Data) -> Data:
        shape = list(super().after(signal).shape)
        shape[self.axis - 1 : self.axis + 1] = self.gain, self.split[-1].points
        return Data(tuple(shape), self.precision, signal.role)

    def forward(self, signal: Data, scaling: Scaling, target: Target) -> Algorithm:
        assert scaling == UNSCALED, "the last factor has yet to come"
        array = self.signal_array(signal)
        ladder = Ladder(array.scratch(self.points), self.split)
        first, *rest = ladder.down(self.ends(array, ladder.array)[0])
        return Algorithm(
            AxisAlgorithm(()), [replace(first, in_place=_alike(array, ladder.array)), *rest]
        )

    def inverse(self, signal: Data, target: Target, seen: Array | None = None) -> Algorithm:
        assert seen is None, "a ladder has a middle"
        array = self.signal_array(signal)
        ladder = Ladder(array.scratch(self.points), self.split)
        passes, swapped = ladder.up(), aggregate("Swapped", HOLE)
        start, end = passes[0].source, self.ends(ladder.array, array)[1]
        passes[0] = replace(passes[0], source=start.through(filled(start.adapter, swapped)))
        end = end.through(ladder.placed(filled(swapped, end.adapter), 0))
        passes[-1] = replace(passes[-1], target=end, in_place=_alike(array, ladder.array))
        return Algorithm(AxisAlgorithm(()), passes)


def legs_of(
    problem: Problem, arrangement: Arrangement, operands: Sequence[Data], target: Target
) -> list[Leg] | None:
    """In order, or None if no ladder fits. The last is the middle, if there is one."""
    legs, precision = [], problem.precision
    sums = estimates.sums(problem, *arrangement.layouts)
    for axis, choice in arrangement.axes.items():
        layout, bins = choice.layout, choice.layout.points
        # Padding has to be the last columns of every other pass. A spectrum of the caller's has
        # none, which only a response that is simply broadcast can make up for.
        rows = layout.packing is Packing.HALF_SPECTRUM and axis == len(problem.a.shape) - 1
        if rows and len(problem.axes) > 1 and (problem.form is Form.SIGNALS or not sums):
            bins = padded_bins(bins)
        legs.append(Leg(_position(axis), layout, precision, bins))
        if choice.ladder:
            largest = max(operands, key=lambda data: math.prod(data.after(legs).shape))
            if not (ladder := _ladder(legs[-1], largest.after(legs[:-1]), sums, target)):
                return None
            legs[-1:] = [ladder, Leg.plain(ladder.axis, ladder.split[-1].points, precision)]
    if sums and not arrangement.has_middle:
        # A transform of one point, which leaves only the product and the sum.
        legs.append(Leg.plain(_position(len(problem.a.shape)), 1, precision))
    return legs


def _position(axis: int) -> int:
    """Of what remains of an axis, in a Shape."""
    return 3 * axis + 2


def _ladder(leg: Leg, signal: Data, sums: bool, target: Target) -> LadderLeg | None:
    view = View.of(leg.after(signal).shape, leg.axis)
    with_split = functools.partial(LadderLeg, leg.axis, leg.layout, leg.precision, leg.bins)

    def passes(split: Sequence[Method]) -> list[Pass]:
        points = split[-1].points
        rows = View(view.outer * view.length // points, points, view.inner)
        middle = stand_in(rows, leg.precision, leg.precision, sums)
        return [*with_split(split).forward(signal, UNSCALED, target).passes, middle]

    axis = splits.Axis(view.outer, leg.points, view.inner, leg.precision.itemsize, convolves=True)
    best = splits.cheapest(axis, passes, target)
    return with_split(best.methods) if best else None


def _alike(array: Array, work: Array) -> bool:
    """Whether each line of a rung has the same place in both."""
    return array.is_plain and (array.view, array.itemsize) == (work.view, work.itemsize)

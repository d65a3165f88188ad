"""This module states the problem that the convolutions' planners solve, for the GPU and the CPU."""

import enum
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from jaxgpu._conv.windows import RESULT, A, B, ConvolvedAxis, Layout, Packing, SegmentTuning
from jaxgpu._fft.problem import MAX_LENGTH, check_length, precision_of
from jaxgpu._program.model import Buffer, Role
from jaxgpu._program.sizes import ceil_div, checked_product


class Form(enum.Enum):
    """A Form says which of the operands a and b and the result y is a spectrum, if any is.

    - SIGNALS is the convolution or correlation of a and b.
    - RESPONSE is y = ifft(fft(a) b), in which b is a frequency response.
    - CROSS_SPECTRUM is y = fft(a) ifft(b), which is the gradient of a response.

    If the signals are real, the spectrum is a half spectrum along the last axis listed.
    """

    SIGNALS = enum.auto()
    RESPONSE = enum.auto()
    CROSS_SPECTRUM = enum.auto()


def normalised_role(form: Form, correlates: bool) -> int:
    """Returns which of A, B and RESULT has its transforms divided by their lengths.

    In a gradient that array is the cotangent, as it is in JAX's gradient, so that the two overflow
    and underflow alike.
    """
    if form is Form.CROSS_SPECTRUM:
        return B
    return A if correlates else RESULT


_NAMES = {
    Form.SIGNALS: "Convolution",
    Form.RESPONSE: "Filter",
    Form.CROSS_SPECTRUM: "Cross spectrum",
}
_BUFFERS = ("a", Role.INPUT), ("b", Role.INPUT), ("output", Role.OUTPUT)


class Span(NamedTuple):
    """A Span says which part of the convolution along one axis is the result.

    For t below `length`, y[t] is the sum of a[i] b[j] over i + j = t + offset. In a correlation the
    sum is over i - j = t + offset, and a response is then read at the negative frequencies.

    With a `period`, the equation holds modulo the period, no array is longer than the period, and
    the offset is 0. A Form with a spectrum always has periods, which are its signals' lengths.
    """

    length: int
    offset: int = 0
    period: int | None = None


class ShapeAndDtype(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


@dataclass(frozen=True)
class Problem:
    """A Problem asks for `a` and `b` to be convolved along `axes`, each of which has its Span.

    The other axes are a batch. They broadcast, and are summed where only the result has size 1. If
    the operands are complex and the result is real, the result is the real part.
    """

    form: Form
    a: ShapeAndDtype
    b: ShapeAndDtype
    result: ShapeAndDtype
    axes: tuple[int, ...]
    spans: tuple[Span, ...]
    correlates: bool
    """A correlation subtracts the index of `b`, where a convolution adds it."""

    @property
    def arrays(self) -> tuple[ShapeAndDtype, ShapeAndDtype, ShapeAndDtype]:
        return self.a, self.b, self.result

    @property
    def is_real(self) -> bool:
        signals = [self.a] if self.form is Form.RESPONSE else [self.a, self.b]
        return all(signal.dtype.kind != "c" for signal in signals)

    @property
    def normalised_role(self) -> int:
        return normalised_role(self.form, self.correlates)

    @property
    def precision(self) -> np.dtype[Any]:
        return precision_of(*(each.dtype for each in self.arrays))

    @property
    def buffers(self) -> list[Buffer]:
        return [
            Buffer(name, role, array.dtype, checked_product(*array.shape))
            for (name, role), array in zip(_BUFFERS, self.arrays, strict=True)
        ]

    @property
    def ordered_axes(self) -> list[int]:
        """The convolved axes are transformed in this order: from the last to the first.

        The exception is the axis of a half spectrum, which needs real values and so comes first.
        """
        axes = sorted(self.axes, reverse=True)
        if self.is_real and self.form is not Form.SIGNALS:
            axes.sort(key=lambda axis: axis != self.axes[-1])
        return axes

    def layouts(
        self, axis: int, fast_lengths: Callable[[int], Sequence[int]], tuning: SegmentTuning
    ) -> list[Layout]:
        """Lists the ways to lay out an axis, for a planner to choose among.

        `fast_lengths(n)` gives the lengths from n on that the planner's kernels transform quickly.
        A periodic axis has its own period first in the list.
        """
        convolved = self.convolved_axis(axis)
        is_real = self.is_real and axis == self.ordered_axes[0]
        layouts = []
        if convolved.period:
            layouts.append(
                convolved.periodic(Packing.HALF_SPECTRUM if is_real else Packing.COMPLEX)
            )
        if self.form is Form.SIGNALS:
            packing, unit = (Packing.RIGHT_ANGLE, 2) if is_real else (Packing.COMPLEX, 1)
            sizes = [unit * points for points in fast_lengths(ceil_div(convolved.least_size, unit))]
            sizes += convolved.segment_sizes(tuning)
            layouts += [convolved.padded(size, packing, tuning) for size in sizes]
        check_length(min(layout.size for layout in layouts))
        return [layout for layout in layouts if layout.size <= MAX_LENGTH]

    def convolved_axis(self, axis: int) -> ConvolvedAxis:
        span = self.spans[self.axes.index(axis)]
        lengths = tuple(each.shape[axis] for each in self.arrays)
        return ConvolvedAxis(lengths, span.offset, span.period, self.correlates)

    def algorithm(self, layouts: Mapping[int, Layout]) -> "ConvolveAlgorithm":
        return ConvolveAlgorithm(self.form, tuple(layouts[axis] for axis in sorted(layouts)))


@dataclass(frozen=True)
class ConvolveAlgorithm:
    """A ConvolveAlgorithm holds the Layouts that a planner chose.

    It prints as "Convolution 512 in 10 segments x 4200".
    """

    form: Form
    layouts: tuple[Layout, ...]
    """There is one Layout for each convolved axis, in ascending order of the axes."""

    def __str__(self) -> str:
        sizes = (
            f"{each.size}{f' in {each.segments} segments' * (each.segments > 1)}"
            for each in self.layouts
        )
        return f"{_NAMES[self.form]} {' x '.join(sizes)}"

"""What a convolution is asked to do, apart from how."""

import enum
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from jaxgpu._conv.windows import RESULT, A, B, ConvolvedAxis, Layout, Packing
from jaxgpu._fft.problem import MAX_LENGTH, check_length, precision_of
from jaxgpu._program.model import Buffer, Role
from jaxgpu._program.sizes import ceil_div, checked_product


class Form(enum.Enum):
    """Which of the three arrays, if any, is a spectrum. With real signals that is a half spectrum,
    along the last axis listed."""

    SIGNALS = enum.auto()  # y = a * b
    RESPONSE = enum.auto()  # y = ifft(fft(a) b)
    CROSS_SPECTRUM = enum.auto()  # y = fft(a) ifft(b)


def normalised_role(form: Form, correlates: bool) -> int:
    """The array whose transforms divide by their lengths. In a gradient it is the cotangent, as it
    is in JAX's, so that the two have the same range."""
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
    """Along one axis, y[t] is the sum of a[i] b[j] over i + j = t + offset, for t below `length`.

    In a correlation it is over i - j = t + offset, which reads a response at the negative
    frequencies. With a `period` the equation holds modulo that, no array is longer, and the offset
    is 0. A Form with a spectrum always has periods, which are its signals' lengths.
    """

    length: int
    offset: int = 0
    period: int | None = None


class ShapeAndDtype(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


@dataclass(frozen=True)
class Problem:
    """The other axes broadcast, and are summed where only the result has size 1. A real result of
    complex operands is the real part."""

    form: Form
    a: ShapeAndDtype
    b: ShapeAndDtype
    result: ShapeAndDtype
    axes: tuple[int, ...]
    spans: tuple[Span, ...]
    correlates: bool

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
        """From the last to the first, except that the one which sees real values leads."""
        axes = sorted(self.axes, reverse=True)
        if self.is_real and self.form is not Form.SIGNALS:
            axes.sort(key=lambda axis: axis != self.axes[-1])
        return axes

    def layouts(self, axis: int, fast_lengths: Callable[[int], Sequence[int]]) -> list[Layout]:
        """Lists the ways to lay out an axis, for a planner to choose among.

        `fast_lengths(n)` gives the lengths from n on that the planner's kernels transform quickly.
        A periodic axis has its own period first in the list.
        """
        extent, is_real = self.convolved_axis(axis), self.is_real and axis == self.ordered_axes[0]
        found = []
        if extent.period:
            found.append(extent.periodic(Packing.HALF_SPECTRUM if is_real else Packing.COMPLEX))
        if self.form is Form.SIGNALS:
            packing, unit = (Packing.RIGHT_ANGLE, 2) if is_real else (Packing.COMPLEX, 1)
            sizes = [unit * points for points in fast_lengths(ceil_div(extent.least_size, unit))]
            found += [extent.padded(size, packing) for size in sizes + extent.segment_sizes()]
        check_length(min(layout.size for layout in found))
        return [layout for layout in found if layout.size <= MAX_LENGTH]

    def convolved_axis(self, axis: int) -> ConvolvedAxis:
        span = self.spans[self.axes.index(axis)]
        lengths = tuple(each.shape[axis] for each in self.arrays)
        return ConvolvedAxis(lengths, span.offset, span.period, self.correlates)

    def algorithm(self, layouts: Mapping[int, Layout]) -> "ConvolveAlgorithm":
        return ConvolveAlgorithm(self.form, tuple(layouts[axis] for axis in sorted(layouts)))


@dataclass(frozen=True)
class ConvolveAlgorithm:
    """This says what a planner chose. It prints as "Convolution 512 in 10 segments x 4200"."""

    form: Form
    layouts: tuple[Layout, ...]
    """There is one for each convolved axis, in ascending order of the axes."""

    def __str__(self) -> str:
        sizes = (
            f"{each.size}{f' in {each.segments} segments' * (each.segments > 1)}"
            for each in self.layouts
        )
        return f"{_NAMES[self.form]} {' x '.join(sizes)}"

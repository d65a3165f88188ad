"""What a convolution is asked to do, apart from how."""

import enum
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from jaxgpu._fft.problem import precision_of


class Form(enum.Enum):
    """Which of the three arrays, if any, is a spectrum. With real signals that is a half spectrum,
    along the last axis listed."""

    SIGNALS = enum.auto()  # y = a * b
    RESPONSE = enum.auto()  # y = ifft(fft(a) b)
    CROSS_SPECTRUM = enum.auto()  # y = fft(a) ifft(b)


class Span(NamedTuple):
    """Along one axis, y[t] is the sum of a[i] b[j] over i + j = t + offset, for t below `length`.

    In a correlation it is over i - j = t + offset, which reads a response at the negative
    frequencies. With a `period` the equation holds modulo that, no array is longer, and the offset
    is 0. A Form with a spectrum always has periods, which are its signals' lengths.
    """

    length: int
    offset: int = 0
    period: int | None = None


class Operand(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


@dataclass(frozen=True)
class Problem:
    """The other axes broadcast, and are summed where only the result has size 1. A real result of
    complex operands is the real part."""

    form: Form
    a: Operand
    b: Operand
    result: Operand
    axes: tuple[int, ...]
    spans: tuple[Span, ...]
    correlates: bool

    @property
    def arrays(self) -> tuple[Operand, Operand, Operand]:
        return self.a, self.b, self.result

    @property
    def is_real(self) -> bool:
        signals = [self.a] if self.form is Form.RESPONSE else [self.a, self.b]
        return all(signal.dtype.kind != "c" for signal in signals)

    @property
    def precision(self) -> np.dtype[Any]:
        return precision_of(*(each.dtype for each in self.arrays))

"""This module has affine functions of a number's coordinates, which give addresses and bounds.

A *line* is one sequence that a pass works on, such as a row or a column of an array. The
coordinates of a number are the indices that pick its line, and its *position* along that line.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple


class Dim(NamedTuple):
    """A Dim is an index from 0 up to `size`. Equal Dims stand for the same index in every array."""

    name: str
    size: int


POSITION = Dim("position", 0)
"""This Dim is the position along a line. Each view says how many positions it has."""


def volume(dims: Iterable[Dim]) -> int:
    """Returns the product of the dimensions' sizes."""
    return math.prod(dim.size for dim in dims)


def squeezed(dims: Iterable[Dim]) -> tuple[Dim, ...]:
    """Drops the dimensions of size 1."""
    return tuple(dim for dim in dims if dim.size != 1)


@dataclass(frozen=True)
class Affine:
    """An Affine is the integer `start`, plus a multiple of each of some indices."""

    start: int = 0
    coefficients: tuple[tuple[Dim, int], ...] = ()
    """The pairs are sorted, and leave out whatever is always zero, so equal functions are equal."""

    @classmethod
    def of(cls, *dims: Dim) -> "Affine":
        """Returns the row-major index into those dimensions, of which the last varies fastest."""
        index = cls()
        for dim in squeezed(dims):
            index = index * dim.size + cls(0, ((dim, 1),))
        return index

    @property
    def dims(self) -> set[Dim]:
        return {dim for dim, _ in self.coefficients}

    def coefficient(self, dim: Dim) -> int:
        return dict(self.coefficients).get(dim, 0)

    def __add__(self, other: "Affine | int") -> "Affine":
        if isinstance(other, int):
            return Affine(self.start + other, self.coefficients)
        sums = dict(self.coefficients)
        for dim, coefficient in other.coefficients:
            sums[dim] = sums.get(dim, 0) + coefficient
        nonzero = sorted(pair for pair in sums.items() if pair[1])
        return Affine(self.start + other.start, tuple(nonzero))

    def __mul__(self, factor: int) -> "Affine":
        scaled = ((dim, coefficient * factor) for dim, coefficient in self.coefficients if factor)
        return Affine(self.start * factor, tuple(scaled))

    def substituted(self, dim: Dim, value: "Affine") -> "Affine":
        """Returns this function with `value` in place of the index `dim`."""
        others = tuple(pair for pair in self.coefficients if pair[0] != dim)
        return Affine(self.start, others) + value * self.coefficient(dim)

    def value_range(self, count: int) -> range:
        """Returns the range from its least to its greatest value, on lines of `count` positions."""
        spans = [stride * ((dim.size or count) - 1) for dim, stride in self.coefficients]
        below, above = sum(min(0, span) for span in spans), sum(max(0, span) for span in spans)
        return range(self.start + below, self.start + above + 1)


P = Affine.of(POSITION)
"""This function is the position itself. For example, `P * 2 + 1` picks the odd positions."""


class Limit(NamedTuple):
    """A Limit is the condition `0 <= value < size`. Padding and cropping are made of Limits."""

    value: Affine
    size: int

    def simplified(self, count: int) -> "Limit | bool":
        """Returns an equivalent Limit in its lowest terms, for lines of `count` positions.

        The result is True if the condition holds everywhere, and False if it holds nowhere.
        """
        coefficients = self.value.coefficients
        divisor = math.gcd(*(stride for _, stride in coefficients)) or 1
        value = Affine(0, tuple((dim, stride // divisor) for dim, stride in coefficients))
        possible = value.value_range(count)
        low = max(possible.start, -(self.value.start // divisor))
        high = min(possible.stop, (self.size - 1 - self.value.start) // divisor + 1)
        if high <= low or range(low, high) == possible:
            return high > low
        return Limit(value + -low, high - low)

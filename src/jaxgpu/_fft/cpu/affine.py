"""Integer functions of where a number lies: on which line, and at which position of it."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple


class Dim(NamedTuple):
    """An index from 0 up to `size`. Equal Dims stand for the same index in every array."""

    name: str
    size: int


POSITION = Dim("position", 0)  # its size is the count of whatever is viewed


def volume(dims: Iterable[Dim]) -> int:
    return math.prod(dim.size for dim in dims)


def proper(dims: Iterable[Dim]) -> tuple[Dim, ...]:
    return tuple(dim for dim in dims if dim.size != 1)


@dataclass(frozen=True)
class Affine:
    start: int = 0
    terms: tuple[tuple[Dim, int], ...] = ()
    """Sorted, and none that is always zero."""

    @classmethod
    def of(cls, *dims: Dim) -> "Affine":
        """The number that has those digits, the last being the least."""
        number = cls()
        for dim in proper(dims):
            number = number * dim.size + cls(0, ((dim, 1),))
        return number

    @property
    def dims(self) -> set[Dim]:
        return {dim for dim, _ in self.terms}

    def coefficient(self, dim: Dim) -> int:
        return dict(self.terms).get(dim, 0)

    def __add__(self, other: "Affine | int") -> "Affine":
        if isinstance(other, int):
            return Affine(self.start + other, self.terms)
        sums = dict(self.terms)
        for dim, coefficient in other.terms:
            sums[dim] = sums.get(dim, 0) + coefficient
        terms = sorted(term for term in sums.items() if term[1])
        return Affine(self.start + other.start, tuple(terms))

    def __mul__(self, factor: int) -> "Affine":
        terms = ((dim, coefficient * factor) for dim, coefficient in self.terms if factor)
        return Affine(self.start * factor, tuple(terms))

    def substituted(self, dim: Dim, value: "Affine") -> "Affine":
        others = tuple(term for term in self.terms if term[0] != dim)
        return Affine(self.start, others) + value * self.coefficient(dim)

    def values(self, count: int) -> range:
        """From its least to its greatest, over `count` positions of every line."""
        reaches = [step * ((dim.size or count) - 1) for dim, step in self.terms]
        below, above = sum(min(0, each) for each in reaches), sum(max(0, each) for each in reaches)
        return range(self.start + below, self.start + above + 1)


P = Affine.of(POSITION)


class Limit(NamedTuple):
    """Holds where `value` is from 0 up to `size`."""

    value: Affine
    size: int

    def simplified(self, count: int) -> "Limit | bool":
        """The same in its lowest terms, or whether it holds if that never varies."""
        divisor = math.gcd(*(step for _, step in self.value.terms)) or 1
        value = Affine(0, tuple((dim, step // divisor) for dim, step in self.value.terms))
        every = value.values(count)
        low = max(every.start, -(self.value.start // divisor))
        high = min(every.stop, (self.size - 1 - self.value.start) // divisor + 1)
        if high <= low or range(low, high) == every:
            return high > low
        return Limit(value + -low, high - low)

"""These values say which algorithm a planner chose for a transform. `explain` prints them."""

import enum
import itertools
from dataclasses import dataclass
from typing import NamedTuple


class Dft(enum.Enum):
    """Each member is a published way to compute a discrete Fourier transform."""

    STOCKHAM = "Stockham"
    COOLEY_TUKEY = "Cooley-Tukey"
    RADER = "Rader"
    BLUESTEIN = "Bluestein"


class DftFactor(NamedTuple):
    """One pass transforms one factor of an axis's length."""

    dft: Dft
    length: int
    """The stages transform this many points. Rader and Bluestein count their convolution's."""


@dataclass(frozen=True)
class AxisAlgorithm:
    """An axis takes a pass for each factor. It prints as "Stockham 64 x 64 x Rader 126"."""

    factors: tuple[DftFactor, ...]

    def __str__(self) -> str:
        runs = itertools.groupby(self.factors, key=lambda factor: factor.dft)
        return " x ".join(
            f"{dft.value} {' x '.join(str(factor.length) for factor in run)}" for dft, run in runs
        )


@dataclass(frozen=True)
class TransformAlgorithm:
    """A transform has an algorithm for each axis, in the order in which they run."""

    axes: tuple[AxisAlgorithm, ...]

    def __str__(self) -> str:
        return ", ".join(map(str, self.axes))

"""This module defines the parameters of the scans' primitives."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from jaxgpu._scan.problem import Method


@dataclass(frozen=True)
class ScanParams:
    """Every scan has an axis, a direction and a choice of schedule."""

    axis: int
    reverse: bool
    method: Method

    @property
    def axes(self) -> tuple[int, ...]:
        return (self.axis,)

    def renumbered(self, new_axis: Callable[[int], int]) -> Self:
        return replace(self, axis=new_axis(self.axis))

    @property
    def how(self) -> dict[str, Any]:
        return {"axis": self.axis, "reverse": self.reverse, "method": self.method}


@dataclass(frozen=True)
class CumulativeParams(ScanParams):
    function: str
    """This is the name of a cumulative function, such as "cumsum"."""
    exclusive: bool
    dtype: np.dtype[Any]
    """The result has this type, whose accumulator holds every value of the operand's type."""


@dataclass(frozen=True)
class RecurrenceParams(ScanParams):
    transposed: bool
    has_initial: bool
    returns_last: bool

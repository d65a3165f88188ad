"""This module defines the parameters of the primitive that scans with a compiled combine."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

from jaxgpu._associative.combine import Combine
from jaxgpu._scan.params import ScanParams


@dataclass(frozen=True)
class CombineParams(ScanParams):
    """A compiled scan has one operand for each field of its combine."""

    combine: Combine
    rank: int
    """This many leading axes of the operands are independent, and the scan axis is among them."""
    wanted: tuple[int, ...]
    """The primitive has a result for each of these fields of the combine."""

    def renumbered(self, new_axis: Callable[[int], int]) -> Self:
        return replace(self, axis=new_axis(self.axis), rank=new_axis(self.rank))

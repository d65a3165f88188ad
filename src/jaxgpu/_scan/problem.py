"""This module describes a built-in scan to the planners of both platforms."""

import enum
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from jaxgpu._program.model import Binding, Buffer, Role
from jaxgpu._program.sizes import View
from jaxgpu._scan.params import ScanMethod


class ScanOperator(enum.Enum):
    """Each member is an associative operator that both platforms have kernels for."""

    SUM = enum.auto()
    PRODUCT = enum.auto()
    MAXIMUM = enum.auto()
    MINIMUM = enum.auto()
    LOG_SUM_EXP = enum.auto()
    AFFINE = enum.auto()
    """This operator composes the maps h -> a h + b, which are the steps of a recurrence."""


@dataclass(frozen=True)
class ScanArray:
    """A ScanArray is one operand or result of a scan."""

    name: str
    shape: tuple[int, ...]
    """The shape has the scan's rank. An input has size 1 along the axes where it is broadcast."""
    dtype: np.dtype[Any]
    is_output: bool = False
    per_line: bool = False
    """This is set if the array holds one value for each line, and not one for each step."""

    @property
    def buffer(self) -> Buffer:
        role = Role.OUTPUT if self.is_output else Role.INPUT
        return Buffer(self.name, role, self.dtype, math.prod(self.shape))

    @property
    def binding(self) -> Binding:
        return Binding(self.buffer, writes=self.is_output)


class ScanArrays(NamedTuple):
    """A built-in scan has these operands and results, in this order. None marks an absent one."""

    gates: ScanArray | None
    terms: ScanArray
    """The input of a cumulative function counts as its terms."""
    initial: ScanArray | None
    resets: ScanArray | None
    results: ScanArray | None
    last: ScanArray | None


@dataclass(frozen=True)
class Problem:
    """A Problem is one call of a cumulative function or of a recurrence, with static shapes."""

    operator: ScanOperator
    compute_dtype: np.dtype[Any]
    arrays: ScanArrays
    axis: int
    reverse: bool
    method: ScanMethod
    exclusive: bool = False
    identity: int | float = 0
    """An exclusive scan starts from this value."""
    transposed: bool = False
    """This selects the transposed form of a recurrence, as in RecurrenceParams."""
    gains: tuple[ScanArray, ...] = ()
    """If the product of each line's gates is wanted, these two results take its mantissa and its
    exponent."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.arrays.terms.shape

    @property
    def view(self) -> View:
        return View.of(self.shape, self.axis)

    @property
    def signed_identity(self) -> int | float:
        """Kernels take signed integers, so the highest uint64 becomes -1, which has its bits."""
        return -1 if self.identity == 2**64 - 1 else self.identity


def merged_axes(own: Sequence[int], full: Sequence[int]) -> list[tuple[int, bool]]:
    """Returns each size in `full`, and whether an array of shape `own` varies along that axis.

    `own` broadcasts to `full`. Axes of size 1 are dropped, and neighbouring axes become one if the
    array varies along both or along neither.
    """
    axes = [(size, mine > 1) for mine, size in zip(own, full, strict=True) if size > 1]
    return [
        (math.prod(size for size, _ in group), varies)
        for varies, group in itertools.groupby(axes, key=lambda axis: axis[1])
    ]

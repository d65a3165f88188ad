"""This module defines the parameters of the scans' primitives, and the order of their operands."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self, TypeAlias, TypeVar, get_args

import numpy as np

from jaxgpu._runtime.operation import OneAxisParams

ScanMethod: TypeAlias = Literal["auto", "single_pass", "three_pass"]

_T = TypeVar("_T")


def check_method(function: str, method: Any) -> None:
    if not isinstance(method, str) or method not in get_args(ScanMethod):
        raise ValueError(
            f"jaxgpu.{function}: method must be one of {get_args(ScanMethod)}, got {method!r}."
        )


@dataclass(frozen=True)
class ScanParams(OneAxisParams):
    """Every scan has an axis, a direction and the `method` that the user asked for."""

    reverse: bool
    method: ScanMethod
    insists: bool = field(default=False, kw_only=True)
    """This keeps the kernels at any size. `accelerate` sets it once it has chosen them."""

    @property
    def may_go_to_xla(self) -> bool:
        """This is true if nobody has asked for the kernels, so that the faster route may run."""
        return self.method == "auto" and not self.insists

    def reversed(self) -> Self:
        return replace(self, reverse=not self.reverse)


@dataclass(frozen=True)
class CumulativeParams(ScanParams):
    """A cumulative function's operands are its input and, if there are any, its resets."""

    function: str
    """This is the name of a cumulative function, such as "cumsum"."""
    exclusive: bool
    dtype: np.dtype[Any]
    """The result has this type, whose accumulator holds every value of the operand's type."""

    def unpack(self, operands: Sequence[_T]) -> tuple[_T, _T | None]:
        """Returns the input, and the resets or None."""
        return operands[0], operands[1] if len(operands) > 1 else None


@dataclass(frozen=True)
class RecurrenceParams(ScanParams):
    """A recurrence's operands are its gates, its terms, and any initial state and resets."""

    transposed: bool
    """A transposed step adds its term before it applies its gate: y = h + b, and then h = a y."""
    has_initial: bool
    returns_last: bool

    def unpack(self, operands: Sequence[_T]) -> tuple[_T, _T, _T | None, _T | None]:
        """Returns the gates, the terms, the initial state or None, and the resets or None."""
        a, b, *rest = operands
        initial = rest.pop(0) if self.has_initial else None
        return a, b, initial, rest[0] if rest else None


def present(*operands: _T | None) -> list[_T]:
    """Returns the operands that are not None, which is the list that a primitive binds."""
    return [x for x in operands if x is not None]

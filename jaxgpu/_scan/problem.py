"""What the scan planner is asked: a shape, and an adapter with its arrays."""

from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np

from jaxgpu._program.model import Scalar
from jaxgpu._program.sizes import View, ceil_div

Method: TypeAlias = Literal["auto", "single_pass", "three_pass"]


@dataclass(frozen=True)
class Array:
    name: str
    shape: tuple[int, ...]
    """Of the scan's rank. An input has size 1 along the axes where it is broadcast."""
    dtype: np.dtype[Any]
    is_output: bool = False
    per_line: bool = False
    """Whether it holds a state for each line, and not something for each step."""


@dataclass(frozen=True)
class Adapter:
    """An instance of a template in csrc/cuda/scan/adapters.cuh."""

    name: str
    options: tuple[int | str, ...]
    """Its first template arguments. The rest are the types of its fields."""
    fields: tuple[Array | Scalar | None, ...]
    """The arrays are in the order of the call's operands and results. None is an absent one."""
    operator: str
    state_bytes: int

    @property
    def arrays(self) -> tuple[Array, ...]:
        return tuple(field for field in self.fields if isinstance(field, Array))

    @property
    def state_words(self) -> int:
        return ceil_div(self.state_bytes, 4)


@dataclass(frozen=True)
class Problem:
    shape: tuple[int, ...]
    axis: int
    reverse: bool
    method: Method
    adapter: Adapter

    @property
    def view(self) -> View:
        return View.of(self.shape, self.axis)

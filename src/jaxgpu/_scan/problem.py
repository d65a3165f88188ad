"""What the scan planners are asked: a shape, its arrays, and on a GPU an adapter for them."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from jaxgpu._program.model import Scalar
from jaxgpu._program.sizes import VECTOR_BYTES, View, ceil_div, round_up
from jaxgpu._program.stub import Definition, c_type, template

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
    pack: int | None = None
    """The numbers in each element, if those are Packs: see csrc/cuda/scan/packs.cuh."""

    @property
    def element_bytes(self) -> int:
        return self.dtype.itemsize * (self.pack or 1)

    @property
    def unit_bytes(self) -> int:
        """The widest access that moves an element in whole, aligned pieces."""
        return math.gcd(self.element_bytes, VECTOR_BYTES)


class Arrays(NamedTuple):
    """Those of a built-in scan, in the order of its operands and results. The input of a
    cumulative function is its `terms`."""

    gates: Array | None
    terms: Array
    initial: Array | None
    resets: Array | None
    results: Array | None
    last: Array | None


@dataclass(frozen=True)
class Struct:
    """An instance of a C++ template that holds some of a scan's arrays."""

    name: str
    options: tuple[int | str, ...]
    """Its first template arguments. The rest are the types of its fields."""
    fields: tuple["Array | Struct | Scalar | None", ...]
    """Inputs are in the order of the call's operands, and outputs in that of its results. None is
    an absent array."""

    @cached_property
    def arrays(self) -> tuple[Array, ...]:
        nested = (field.arrays if isinstance(field, Struct) else [field] for field in self.fields)
        return tuple(each for group in nested for each in group if isinstance(each, Array))


@dataclass(frozen=True)
class Adapter(Struct):
    """See csrc/cuda/scan/adapters.cuh."""

    operator: str
    state_bytes: int
    cost: int = 1
    """The operator's, in instructions."""
    definition: Definition | None = None
    """Of an operator that is in no header."""

    @property
    def has_gains(self) -> bool:
        return self.operator.startswith("Ranged")

    @property
    def state_words(self) -> int:
        return ceil_div(self.state_bytes, 4)


def built_in(name: str, number: np.dtype[Any]) -> tuple[str, int]:
    """The C++ type of an operator in csrc/core/operators.h, and the bytes of its state."""
    operator, size = template(name, c_type(number)), number.itemsize
    if name not in ("Product", "Affine") or number.kind not in "fc":
        return operator, size * (2 if name in ("Affine", "LogSumExp") else 1)
    # A Gain in csrc/core/gains.h is twice a number and an exponent, and then any padding.
    gain = 2 * size + (4 if np.finfo(number).bits == 32 else size)
    return template("Ranged", operator), gain if name == "Product" else round_up(gain + size, size)


@dataclass(frozen=True)
class Problem:
    shape: tuple[int, ...]
    axis: int
    reverse: bool
    method: Method
    adapter: Adapter
    long_chunks: bool = False
    """Whether a tile is to have as many steps for each thread as it can."""

    @property
    def view(self) -> View:
        return View.of(self.shape, self.axis)

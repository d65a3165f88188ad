"""A Pass: what happens to each tile of lines. csrc/cpu/fft/format.h defines the operations."""

import enum
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from jaxgpu._fft.cpu import costs
from jaxgpu._fft.cpu.affine import Affine, Dim, volume
from jaxgpu._fft.cpu.views import Part, Storage, Temporary
from jaxgpu._program.model import Buffer

Field = int | float | Affine | Part | Storage
"""A Part stands for its View, and a Storage for its number."""


class Code(enum.IntEnum):
    LOAD = 0
    STORE = 1
    COPY = 2
    ADD = 3
    ACCUMULATE = 4
    PRODUCT = 5
    TWIDDLE = 6
    UNTANGLE = 7
    PERMUTE = 8
    ROOTS = 9
    TRANSFORM = 11  # kScaledTransform


@dataclass(frozen=True)
class Operation:
    code: Code
    count: int
    fields: tuple[Field, ...]
    """The rest of its record, and what follows that."""
    cost: float
    nbytes: int = 0
    """What it loads or stores for each line."""


@dataclass(frozen=True)
class Pass:
    lines: tuple[Dim, ...]
    terms: tuple[Dim, ...]
    """The dimensions that number the terms of a sum."""
    width: int
    """The fewest lines to move together."""
    repeated: int
    """How many of the first operations run once for each term."""
    operations: tuple[Operation, ...]

    @cached_property
    def _tile_cost(self) -> float:
        each = [operation.cost for operation in self.operations]
        return sum(each) + sum(each[: self.repeated]) * (volume(self.terms) - 1)

    def cost(self, lines: int | None = None) -> float:
        """Of that many of its lines, or of all."""
        return costs.tiles(lines or volume(self.lines)) * self._tile_cost

    @property
    def nbytes(self) -> int:
        return volume(self.lines + self.terms) * max(each.nbytes for each in self.operations)

    def storages(self) -> Iterator[tuple[Storage, bool]]:
        """Each use of one, and whether it writes."""
        for operation in self.operations:
            for field in operation.fields:
                if isinstance(field, Buffer | Temporary):
                    yield field, operation.code is Code.STORE

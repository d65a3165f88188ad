"""Size arithmetic. Python's integers cannot overflow, but the kernels' 64-bit ones can."""

import math
from dataclasses import dataclass

from jaxgpu._errors import AllocationError

MAX_SIZE = 2**63 - 1
ALLOCATION_BYTES = 256  # XLA pads every device buffer to a multiple of this
VECTOR_BYTES = 16  # the most that one instruction moves, and the alignment of every buffer
SECTOR_BYTES = 32  # the least that a GPU's memory reads or writes
CACHE_LINE_BYTES = 128  # also the width of shared memory's banks together


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def round_up(a: int, multiple: int) -> int:
    return ceil_div(a, multiple) * multiple


def checked_product(*factors: int) -> int:
    """The product of some sizes, provided that it fits a signed 64-bit integer."""
    product = math.prod(factors)
    if product > MAX_SIZE:
        raise AllocationError(
            f"a size of {' x '.join(map(str, factors))} does not fit in 64 bits",
            "use a smaller array",
            requested=product,
            limit=MAX_SIZE,
        )
    return product


@dataclass(frozen=True)
class View:
    """An array seen as (outer, length, inner) around its working axis."""

    outer: int
    length: int
    inner: int

    @classmethod
    def of(cls, shape: tuple[int, ...], axis: int) -> "View":
        return cls(checked_product(*shape[:axis]), shape[axis], checked_product(*shape[axis + 1 :]))

    @property
    def lines(self) -> int:
        return checked_product(self.outer, self.inner)

    @property
    def size(self) -> int:
        return checked_product(self.outer, self.length, self.inner)

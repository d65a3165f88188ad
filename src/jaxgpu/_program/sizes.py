"""This module does arithmetic on sizes, which must fit the kernels' 64-bit integers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from jaxgpu._errors import AllocationError

MAX_SIZE = 2**63 - 1
ALLOCATION_BYTES = 256  # XLA pads every device buffer to a multiple of this.
VECTOR_BYTES = 16  # One instruction moves at most this much, and every buffer is aligned to it.
SECTOR_BYTES = 32  # A GPU's memory reads or writes at least this much.
CACHE_LINE_BYTES = 128  # One row of shared memory's 32 banks is this wide too.


def strides(shape: Sequence[int], element: int = 1) -> tuple[int, ...]:
    """Returns the strides for elements of that size, with 0 along each axis that can broadcast."""
    return tuple(element * math.prod(shape[i + 1 :]) * (size > 1) for i, size in enumerate(shape))


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def round_up(a: int, multiple: int) -> int:
    return ceil_div(a, multiple) * multiple


def power_of_two_from(n: int) -> int:
    """Returns the least power of two that is at least `n`."""
    return 1 << (n - 1).bit_length()


def checked_product(*factors: int) -> int:
    """Returns the product of some sizes, or raises if it does not fit a signed 64-bit integer."""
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
    """A view merges the axes before the working axis into `outer`, and later ones into `inner`."""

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

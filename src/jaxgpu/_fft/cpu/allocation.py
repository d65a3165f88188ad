"""This module lays out allocations so that they share memory where their lifetimes allow.

It places the slots within a tile, and the temporary arrays within scratch and workspace.
"""

from collections.abc import Hashable, Mapping
from typing import NamedTuple, TypeVar

_Key = TypeVar("_Key", bound=Hashable)


class Allocation(NamedTuple):
    """An Allocation needs `size` units of memory from time `first` to time `last`, inclusive."""

    size: int
    first: float
    last: float


def assign_offsets(allocations: Mapping[_Key, Allocation]) -> tuple[dict[_Key, int], int]:
    """Returns the offset of each allocation, and the size of the memory that holds them all.

    The method is greedy first fit: from the largest down, each takes the lowest free offset.
    """
    offsets: dict[_Key, int] = {}
    for key, new in sorted(allocations.items(), key=lambda item: -item[1].size):
        offset = 0
        for other in sorted(offsets, key=offsets.__getitem__):
            size, first, last = allocations[other]
            if first <= new.last and new.first <= last and offsets[other] < offset + new.size:
                offset = max(offset, offsets[other] + size)
        offsets[key] = offset
    return offsets, max((offsets[key] + allocations[key].size for key in allocations), default=0)

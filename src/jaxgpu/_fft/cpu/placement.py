"""Finds places for things that each live for a while, so that they can share memory."""

from collections.abc import Hashable, Mapping
from typing import NamedTuple, TypeVar

Thing = TypeVar("Thing", bound=Hashable)


class Need(NamedTuple):
    size: int
    first: float
    last: float


def placed(needs: Mapping[Thing, Need]) -> tuple[dict[Thing, int], int]:
    """The offset of each, and the size of the whole. The largest go first, and each goes low."""
    offsets: dict[Thing, int] = {}
    for thing, need in sorted(needs.items(), key=lambda item: -item[1].size):
        offset = 0
        for other in sorted(offsets, key=offsets.__getitem__):
            size, first, last = needs[other]
            if first <= need.last and need.first <= last and offsets[other] < offset + need.size:
                offset = max(offset, offsets[other] + size)
        offsets[thing] = offset
    return offsets, max((offsets[thing] + needs[thing].size for thing in needs), default=0)

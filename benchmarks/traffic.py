"""This module finds the collectives in a compiled function."""

import math
import re
from typing import Any, NamedTuple

_KINDS = "all-gather|all-reduce|all-to-all|collective-permute|reduce-scatter"
_COLLECTIVE = re.compile(rf"= (.*?) ({_KINDS})(?:-done)?\(")
_ARRAY = re.compile(r"(?:pred|[a-z]+(\d+))\[([\d,]*)\]")


class Collective(NamedTuple):
    kind: str
    nbytes: int
    """The result has this many bytes on one device, that device's own part included."""


def collectives(compiled: Any) -> list[Collective]:
    return [
        Collective(kind, sum(_bytes(*array) for array in _ARRAY.findall(results)))
        for results, kind in _COLLECTIVE.findall(compiled.as_text())
    ]


def _bytes(bits: str, shape: str) -> int:
    return int(bits or 8) // 8 * math.prod(int(size) for size in shape.split(",") if size)

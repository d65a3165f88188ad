"""This module defines the parameters of one compiled loop, which hold its code."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from jaxgpu._scalar.arrays.function import Array, ArrayFunction

TIME = 0
"""Time is this axis of a loop's domain. The later axes are those of the lanes."""


class Roots(NamedTuple):
    """The Roots are the results of a loop's code. Its INPUT node i is number i of the state."""

    starts: tuple[int, ...]
    nexts: tuple[int, ...]
    """These nodes give the state before the first step, and after any step."""
    stores: tuple[int, ...]
    finals: tuple[int, ...]
    """These STORE nodes run at every step, and once after the last step."""

    def like(self, nodes: Any) -> "Roots":
        """Divides a flat sequence of other nodes as these are divided."""
        remaining = iter(nodes)
        return Roots(*(tuple(next(remaining) for _ in part) for part in self))

    @property
    def flat(self) -> list[int]:
        return [x for part in self for x in part]


@dataclass(frozen=True)
class LoopParams:
    function: ArrayFunction
    """The function loads the primitive's operands, and stores its results."""
    roots: Roots
    """These are the function's results."""
    domain: tuple[int, ...]
    reverse: bool
    stored: tuple[Array, ...]
    specs: tuple[tuple[Any, ...], ...] = ()
    """These are the partitions of the results, if devices may split the lanes. Every array then
    starts with the axes of the domain, and has size 1 along those that it lacks."""

    @property
    def lanes(self) -> int:
        return math.prod(self.domain[TIME + 1 :])

    @property
    def axes(self) -> tuple[int, ...]:
        return (TIME,)

    def renumbered(self, new_axis: Callable[[int], int]) -> Self:
        raise NotImplementedError("Loops are compiled at lowering, after every vmap.")

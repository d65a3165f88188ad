"""A Demand: what a pass asks of its Tile. It leaves out whatever does not bear on the choice."""

from dataclasses import dataclass

from jaxgpu._fft.cuda.tile import Order

WIDE = 0  # as a number of columns: more than a block takes whole


@dataclass(frozen=True)
class Access:
    """How one side of a pass lies in memory."""

    columns: int
    """How many lines interleave: 1 for rows, a few that make a *slab*, or WIDE."""
    itemsize: int
    """Of an element in global memory, or 0 if the lines are in shared memory."""
    orders: tuple[Order, ...]
    scattered: bool = False
    """As in End."""
    ragged: bool = False
    """Whether runs of WIDE columns start within sectors, however long they are."""


@dataclass(frozen=True)
class Demand:
    length: int
    itemsize: int
    load: Access
    store: Access
    round_trip: bool = False
    runs: int = 1
    """How many separate runs of columns a block's lines make."""
    lines: int | None = None
    """If the number in a block is given."""
    paired: bool = False
    """Whether the pass shares its kernel with another."""
    share: int | None = None
    """The bytes that each multiprocessor would get of an array too small for the widest tiles."""
    turns: bool = False
    """As in Method."""
    heavy: bool = False
    """Whether it has much more code for each point than a round trip has."""
    second_operand: bool = False
    """Whether threads keep the points of one line while they transform another."""
    totals: bool = False
    """Whether they also have a running total of each point in shared memory."""

"""This module holds the constants of the GPU's planner of selective scans.

The costs were fitted to the kernels' times on an H100, in float32.
"""

from dataclasses import dataclass
from typing import NamedTuple


class Costs(NamedTuple):
    """Costs give the nanoseconds for which one step of one warp occupies its scheduler."""

    update: float
    """This is for each of a walker's states of each channel."""
    channel: float
    """This is for each of a walker's channels, whose numbers it reads and whose sums it writes."""
    state: float
    """This is for each of a walker's states, whose cotangents it sums over the lanes."""
    moved: float
    """This is for each channel that a thread moves."""
    stalls: float
    """A warp that has its scheduler to itself takes this many times as long as the sum of those."""


@dataclass(frozen=True)
class Tuning:
    """These constants estimate the time of a schedule, and the registers of its threads."""

    multiprocessors: int = 132
    """A large GPU has about this many multiprocessors, and plans try to load them evenly."""
    forward: Costs = Costs(update=5.0, channel=4.0, state=0.0, moved=22.0, stalls=1.3)
    backward: Costs = Costs(update=13.5, channel=1.5, state=7.2, moved=58.0, stalls=1.6)
    weight_nanoseconds: float = 4.0
    """Moving an element of B or C occupies the scheduler for this long."""
    tile_nanoseconds: float = 150.0
    """A warp waits this long at the barriers of each tile."""
    block_nanoseconds: float = 1500.0
    """A block waits this long for its first loads."""
    join_nanoseconds: float = 190.0
    """A block takes this long to join the total of each chunk before its own."""
    launch_nanoseconds: float = 2000.0
    bytes_per_nanosecond: float = 2800.0
    """The parts of the cotangents of B and C are added at this rate."""
    most_blocks_each: int = 64
    """Time is not cut any further once each multiprocessor has this many blocks."""
    most_moved: int = 8
    """A thread moves at most this many numbers of an array's tile. They wait in its registers."""
    most_threads: int = 512
    """A larger block would leave its threads too few registers."""
    base_registers: int = 60
    """A thread needs about this many registers for addresses, and as many again for the functions
    of float64.
    """

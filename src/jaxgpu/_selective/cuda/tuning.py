"""This module holds the constants of the GPU's planner of selective scans.

The costs are a least-squares fit to the times of 800 launches on an H200, in single precision.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Costs:
    """The first five costs are nanoseconds for which a step of one warp occupies its scheduler."""

    step: float
    channel: float
    """This is for each of a walker's channels, whose numbers it reads and whose sums it writes."""
    update: float
    """This is for each of a walker's states of each channel."""
    moved_channel: float
    """This is for each channel that a thread moves."""
    moved_state: float
    """This is for each state whose B and C a thread moves."""
    stalls: float
    """A warp that has its scheduler to itself takes this many times as long."""
    block_nanoseconds: float
    """A block takes this long to start and to end."""


_FORWARD = Costs(0.0, 13.0, 3.3, 13.5, 26.0, stalls=1.2, block_nanoseconds=2500.0)
_BACKWARD = Costs(21.0, 7.0, 12.9, 23.0, 85.0, stalls=1.55, block_nanoseconds=4000.0)


@dataclass(frozen=True)
class Tuning:
    """These constants estimate the time of a schedule, and the registers of its threads."""

    multiprocessors: int = 132
    """A large GPU has about this many multiprocessors, and plans try to load them evenly."""
    forward: Costs = _FORWARD
    backward: Costs = _BACKWARD
    tile_nanoseconds: float = 150.0
    """A warp waits this long at the barriers of each tile."""
    join_nanoseconds: float = 115.0
    """A block takes this long to join the total of each chunk before its own."""
    launch_nanoseconds: float = 2000.0
    bytes_per_nanosecond: float = 2800.0
    """The parts of the cotangents of B and C are added at this rate."""
    most_blocks_each: int = 64
    """Time is not cut any further once each multiprocessor has this many blocks."""
    most_moved: int = 8
    """A thread moves at most this many numbers of an array's tile. They wait in its registers."""
    few_states: int = 4
    """A walker takes a single state only if there are at most this many."""
    most_threads: int = 512
    """A larger block would leave its threads too few registers."""
    base_registers: int = 60
    """A thread needs about this many registers for addresses, and as many again for the functions
    of float64.
    """

"""This module holds the constants of the CPU's planner of selective scans.

Work is counted in *updates*, each of which takes 64 bytes of states through one step. One update
takes about 4 ns in a forward scan.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tuning:
    """These constants decide what a vector holds, and how the channels are divided into tasks."""

    lane_sum_cost: float = 0.6
    """Vectors across states cost this many updates more for each channel and step, since their
    lanes must be summed."""
    transpose_cost: float = 2.0
    """Vectors across channels cost this many steps more, since `A` and the first and last states
    must be transposed."""
    derivative_weight: int = 3
    """An update of tangents or cotangents counts this many times."""
    task_updates: int = 2**13
    """A task has at least this much work, since waking a thread can take half as long as that."""
    most_tasks: int = 64
    """A launch has at most this many tasks, however large its input is."""
    narrowing_tasks: int = 4
    """Strips are narrowed to make at most this many tasks, since narrow ones are slower."""
    enough_tasks: int = 16
    """A backward pass divides groups to make at most this many tasks, since each part of a group
    has its own copy of the cotangents of `B` and `C`."""
    tile_bytes: int = 8192
    """A tile of one array has at most this many bytes, so that a strip's tiles stay near the L1
    cache. Narrower strips waste the memory's bandwidth."""
    lane_sum_tile_bytes: int = 1024
    """A tile has at most this many bytes if vectors lie across states, because each of its numbers
    then has a vector of terms."""
    state_bytes: int = 2**15
    """A strip's states have at most this many bytes, so that they stay near the L1 cache."""
    sum_task_bytes: int = 2**20
    """A task that adds up parts reads at least this much, to be worth waking a thread."""

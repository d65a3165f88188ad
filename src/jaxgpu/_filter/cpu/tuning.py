"""This module holds the constants of the CPU's planner of filters.

Work is counted in *updates*, each of which takes one state of eight channels through one step. One
update takes about 1 ns.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tuning:
    """These constants decide the sizes of strips, tiles and tasks."""

    transfer_cost: int = 4
    """Loading and storing a step costs as much as this many updates."""
    gradient_weight: int = 3
    """Work counts this many times if it includes the cotangents of the coefficients."""
    task_updates: int = 2**15
    """A task has at least this much work, since waking a thread can take half as long as that."""
    most_tasks: int = 64
    """A launch has at most this many tasks, however large its input is."""
    narrowing_tasks: int = 4
    """Strips are narrowed to make at most this many tasks, since narrow ones are slower."""
    row_bytes: int = 512
    """A strip takes at most this much of each step, where its channels are neighbours in memory.
    Shorter runs waste the memory's bandwidth."""
    state_bytes: int = 2**14
    """A strip is widened only while its states fit this size, to keep them in the L1 cache."""
    tile_bytes: int = 2**14
    """A tile of doubles has at most this many bytes, so that it stays in the L1 cache."""
    most_tile_steps: int = 256
    """A tile has at most this many steps, which are enough to repay the start of each loop."""
    checkpoint_bytes: int = 2**21
    """One level of checkpoints has at most this many bytes, since threads keep their scratch.
    Each further level costs a pass of the forward filter."""

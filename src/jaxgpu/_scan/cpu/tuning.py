"""This module holds the constants of the CPU's scan planner."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tuning:
    """These constants decide how a scan is divided into tasks for the CPU's threads."""

    task_bytes: int = 2**20
    """A task has at least this much of the input, since waking a thread can take half as long as
    scanning that."""
    recurrence_weight: int = 2
    """A recurrence takes about this many times as long as a sum, so its bytes count as often."""
    log_sum_weight: int = 16
    """A sum of logarithms takes about this many times as long as a plain sum."""
    most_tasks: int = 64
    """A launch aims for at most this many tasks, however large its input is."""
    enough_tasks: int = 16
    """With this many tasks, more are not worth narrower strips."""
    three_pass_speed_up: int = 8
    """Three passes are up to twice the work, so they must multiply the tasks by more than this."""
    least_strip_bytes: int = 256
    """Narrower strips waste the memory's bandwidth."""
    most_strip_bytes: int = 4096
    """Wider strips have states that leave the cache."""
    least_chunk_steps: int = 512
    """With this many steps, a chunk's total takes under 1% of the chunk's own memory."""

"""This module holds the constants of the CPU's scan planner."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tuning:
    """These constants decide how a scan is divided into tasks for the CPU's threads."""

    task_bytes: int = 2**20
    """A task has at least this much of the input, since waking a thread can take half as long as
    scanning that."""
    recurrence_weight: int = 2
    """A recurrence is more work than a sum, so each of its bytes counts this many times."""
    log_sum_weight: int = 16
    """Each byte of a `cumlogsumexp` counts this many times."""
    most_tasks: int = 64
    """A launch aims for at most this many tasks, however large its input is."""
    enough_tasks: int = 16
    """Strips are narrowed to make at most this many tasks. More are not worth the narrowing."""
    three_pass_speed_up: int = 8
    """Three passes are up to twice the work, so they must multiply the tasks by more than this."""
    least_strip_bytes: int = 256
    """A strip is at least this wide, since narrower ones waste the memory's bandwidth."""
    most_strip_bytes: int = 4096
    """A strip is at most this wide, since the states of a wider one would leave the cache."""
    least_chunk_steps: int = 512
    """A chunk has at least this many steps, so that its total takes under 1% of its memory."""

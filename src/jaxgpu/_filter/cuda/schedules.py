"""This module chooses how a GPU shares a filter's work among its threads."""

import enum

from jaxgpu._filter.cuda.tiling import LEAST_STEPS
from jaxgpu._filter.cuda.tuning import Tuning
from jaxgpu._filter.problem import Problem
from jaxgpu._program.sizes import ceil_div, power_of_two_from, round_up
from jaxgpu._program.target import WARP_SIZE

OCTET = 8
"""The tensor cores take states in whole groups of this many numbers."""


class Schedule(enum.Enum):
    """`explain` prints a schedule's value."""

    LINES = "filter with a thread for each line"
    SCAN = "filter as a scan of chunks"
    LONG = "filter with a block for each line"

    def __str__(self) -> str:
        return self.value


def chunk_steps(length: int, schedule: Schedule, itemsize: int, tuning: Tuning) -> int:
    """Returns the steps of a chunk, which are fewer where one tile then still covers a line."""
    wanted = ceil_div(length, WARP_SIZE) if schedule is Schedule.SCAN else length
    return max(LEAST_STEPS, min(tuning.chunk_bytes // itemsize, power_of_two_from(wanted)))


def fastest(problem: Problem, tuning: Tuning) -> Schedule:
    if problem.is_long:
        return Schedule.LONG
    view, states, itemsize = problem.view, problem.sections * problem.order, problem.dtype.itemsize
    line_time = view.lines * itemsize * tuning.byte_time
    by_lines = view.length * max(
        tuning.step_time + states * tuning.state_step_time,
        line_time * tuning.line_floors[view.inner > 1],
    )
    span = WARP_SIZE * chunk_steps(view.length, Schedule.SCAN, itemsize, tuning)
    tables = problem.filters * ceil_div(states, OCTET) ** 2 * tuning.table_time
    scanning = round_up(view.length, span) * line_time * tuning.scan_floors[view.inner > 1]
    return Schedule.LINES if by_lines <= tuning.start_time + tables + scanning else Schedule.SCAN

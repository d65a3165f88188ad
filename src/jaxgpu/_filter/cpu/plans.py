"""This module plans a filter for the CPU.

csrc/cpu/scan/filter/format.h describes the bytecode that it writes, and defines its channels,
strips and tiles.
"""

from typing import NamedTuple

from jaxgpu._filter.cpu.tuning import Tuning
from jaxgpu._filter.problem import Problem
from jaxgpu._program import bytecode
from jaxgpu._program.model import Binding, Program, Role
from jaxgpu._program.sizes import ceil_div, round_up
from jaxgpu._runtime.named import derivative

# These values are part of the bytecode's format.
_NAMES = ("x", "b", "a", "zi", "y", "zf")
_NO_ARRAY = (-1, 0)
# The kernels' narrowest and widest vectors hold this many doubles.
_FEWEST_LANES, _MOST_LANES = 2, 8
_DOUBLE_BYTES = 8
_CACHE_LINE_BYTES = 64


class Division(NamedTuple):
    """A division has the last fields of the bytecode's header, and then the number of tasks."""

    strip_channels: int
    tile_steps: int
    checkpoints: int
    tasks: int

    def __str__(self) -> str:
        return f"strips of {self.strip_channels} channels, in tiles of {self.tile_steps} steps"


def plan(problem: Problem, tuning: Tuning) -> Program:
    division, view = divide(problem, tuning), problem.view
    words = [
        bytecode.type_code(problem.dtype),
        *(view.outer, view.length, view.inner, problem.sections, problem.order),
        *(problem.reverse, problem.lines_per_filter),
        *(division.strip_channels, division.tile_steps, division.checkpoints),
    ]
    bindings: list[Binding] = []
    for name in (each for own in _NAMES for each in (own, derivative(own))):
        if (array := problem.buffer(name)) is None:
            words += _NO_ARRAY
        else:
            words += [len(bindings), bytecode.type_code(problem.element_dtype(array))]
            bindings.append(Binding(array, writes=array.role is Role.OUTPUT))
    kernel = "scan_filter_backward" if problem.is_backward else "scan_filter_forward"
    launch = bytecode.launch(kernel, words, bindings, division.tasks)
    return Program.of(division, problem.buffers, [launch])


def divide(problem: Problem, tuning: Tuning) -> Division:
    """Returns strips of one vector, or wider ones where their channels are neighbours in memory."""
    view, states = problem.view, problem.sections * problem.order
    parts = 2 if problem.dtype.kind == "c" else 1
    channels, size = view.lines * parts, problem.dtype.itemsize // parts
    work = ceil_div(channels, _MOST_LANES) * view.length * (states + tuning.transfer_cost)
    work *= tuning.gradient_weight if problem.has_gradient else 1
    wanted = min(max(1, work // tuning.task_updates), tuning.most_tasks)

    if channels <= _FEWEST_LANES:
        strip = _FEWEST_LANES
    elif view.inner * parts <= _MOST_LANES:
        strip = _MOST_LANES
    else:
        widest = min(tuning.row_bytes // size, tuning.state_bytes // (states * _DOUBLE_BYTES))
        even = min(view.inner * parts, ceil_div(channels, min(wanted, tuning.narrowing_tasks)))
        # Strips of whole cache lines keep two threads from writing to one.
        strip = min(widest, round_up(even, _CACHE_LINE_BYTES // size))
        strip = max(1, strip // _MOST_LANES) * _MOST_LANES

    steps = min(tuning.tile_bytes // (strip * _DOUBLE_BYTES), tuning.most_tile_steps)
    steps = max(1, steps // _MOST_LANES) * _MOST_LANES
    checkpoints = max(2, tuning.checkpoint_bytes // (strip * states * _DOUBLE_BYTES))
    return Division(strip, steps, checkpoints, min(wanted, ceil_div(channels, strip)))

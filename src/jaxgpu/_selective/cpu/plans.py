"""This module plans a selective scan for the CPU.

csrc/cpu/scan/selective/format.h describes the bytecode that it writes, and defines its strips and
parts.
"""

from collections.abc import Mapping
from typing import NamedTuple

from jaxgpu._program import bytecode
from jaxgpu._program.model import Binding, Buffer, Launch, Program, Role, read, write
from jaxgpu._program.sizes import ceil_div, round_up
from jaxgpu._runtime.named import derivative
from jaxgpu._selective.cpu.tuning import Tuning
from jaxgpu._selective.params import CHECKPOINT_STEPS
from jaxgpu._selective.problem import Algorithm, Mode, Problem

# These values are part of the bytecode's format.
_KERNELS = {
    Mode.FORWARD: "scan_selective_forward",
    Mode.TANGENT: "scan_selective_tangent",
    Mode.BACKWARD: "scan_selective_backward",
}
_NAMES = ("u", "delta", "A", "B", "C", "D", "z", "bias", "h0", "resets", "y", "last", "checkpoints")
_NO_ARRAY = (-1, 0, 0)
_WIDEST_VECTOR_BYTES = 64


class Division(NamedTuple):
    """A division has the last fields of the bytecode's header, and then the number of tasks."""

    across_states: bool
    strip_groups: int
    strip_width: int
    parts: int
    tasks: int


def plan(problem: Problem, tuning: Tuning) -> Program:
    """Returns one pass over the strips, and then any sums over the parts of their groups."""
    division = divide(problem, tuning)
    partials = _partials(problem, division)
    launches = [_scan_launch(problem, division, partials)]
    if partials:
        launches.append(_sums_launch(problem, division, partials, tuning))
    return Program.of(Algorithm(problem.mode), problem.buffers, launches)


def divide(problem: Problem, tuning: Tuning) -> Division:
    """Returns the widest strips that fit the cache and give the tasks that the work is worth."""
    size = problem.dtype.itemsize
    lanes = _WIDEST_VECTOR_BYTES // size
    by_states, by_channels = _updates(problem, lanes, tuning)
    across_states = by_states < by_channels
    weight = 1 if problem.mode is Mode.FORWARD else tuning.derivative_weight
    work = int(min(by_states, by_channels)) * problem.batch * problem.groups * weight
    wanted = min(max(1, work // tuning.task_updates), tuning.most_tasks)

    tile_bytes = tuning.lane_sum_tile_bytes if across_states else tuning.tile_bytes
    for_tasks = ceil_div(min(wanted, tuning.narrowing_tasks), problem.batch)
    channels = min(
        tile_bytes // (min(problem.length, CHECKPOINT_STEPS) * size),
        tuning.state_bytes // (round_up(problem.states, lanes) * size),
        round_up(ceil_div(problem.channels, for_tasks), lanes),
    )
    # Strips of whole vectors also keep two threads from writing to one cache line.
    channels = max(lanes, channels // lanes * lanes)
    can_join = across_states or problem.width % lanes == 0
    groups = min(max(1, channels // problem.width), problem.groups) if can_join else 1
    strips = ceil_div(problem.width, channels)
    width = min(problem.width, round_up(ceil_div(problem.width, strips), lanes))

    runs, parts = problem.batch * ceil_div(problem.groups, groups), strips
    if _weight_cotangents(problem):
        parts = min(strips, ceil_div(min(wanted, tuning.enough_tasks), runs))
    return Division(across_states, groups, width, parts, min(wanted, runs * parts))


def _updates(problem: Problem, lanes: int, tuning: Tuning) -> tuple[float, float]:
    """Returns the work of one group with vectors across its states, and across its channels."""
    by_states = problem.width * (ceil_div(problem.states, lanes) + tuning.lane_sum_cost)
    by_channels = ceil_div(problem.width, lanes) * problem.states
    return by_states * problem.length, by_channels * (problem.length + tuning.transpose_cost)


def _weight_cotangents(problem: Problem) -> list[Buffer]:
    """Returns the results that are sums over a group's channels."""
    return [x for x in problem.buffers if x.name in ("d_B", "d_C") and x.role is Role.OUTPUT]


def _partials(problem: Problem, division: Division) -> dict[Buffer, Buffer]:
    """Returns a workspace for each result that cannot take its sums directly."""
    has_strips = division.strip_width < problem.width
    return {
        x: Buffer(f"parts of {x.name}", Role.WORKSPACE, problem.dtype, division.parts * x.size)
        for x in _weight_cotangents(problem)
        if division.parts > 1 or (has_strips and x.dtype != problem.dtype)
    }


def _scan_launch(problem: Problem, division: Division, partials: Mapping[Buffer, Buffer]) -> Launch:
    words = [
        bytecode.type_code(problem.dtype),
        *(problem.batch, problem.length, problem.groups, problem.width, problem.states),
        *(problem.reverse, problem.softplus, problem.has_resets_by_channel),
        *(division.across_states, division.strip_groups, division.strip_width, division.parts),
    ]
    bindings: list[Binding] = []
    for name in (each for own in _NAMES for each in (own, derivative(own))):
        array = problem.buffer(name)
        if array is None or (name == "checkpoints" and problem.mode is Mode.TANGENT):
            words += _NO_ARRAY
        else:
            bound = partials.get(array, array)
            words += [len(bindings), bytecode.type_code(bound.dtype), problem.batch_stride(array)]
            bindings.append(Binding(bound, writes=array.role is Role.OUTPUT))
    return bytecode.launch(_KERNELS[problem.mode], words, bindings, division.tasks)


def _sums_launch(
    problem: Problem, division: Division, partials: Mapping[Buffer, Buffer], tuning: Tuning
) -> Launch:
    size = problem.batch * problem.length * problem.groups * problem.states
    words = [bytecode.type_code(problem.dtype), division.parts, size, len(partials)]
    bindings = [each for total, terms in partials.items() for each in (read(terms), write(total))]
    for index, binding in enumerate(bindings):
        words += [index, bytecode.type_code(binding.buffer.dtype), 0]
    work = sum(terms.nbytes for terms in partials.values())
    tasks = min(max(1, work // tuning.sum_task_bytes), tuning.most_tasks)
    return bytecode.launch("scan_selective_sums", words, bindings, tasks)

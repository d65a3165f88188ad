"""This module checks that a Program is well formed and fits its target."""

import functools

from jaxgpu._errors import AllocationError
from jaxgpu._program.model import Program, Role
from jaxgpu._program.target import MAX_BLOCK_THREADS, MAX_GRID_BLOCKS, CpuTarget, Target

MAX_ARGUMENTS = 256  # The reader's limit, kMaxArguments in csrc/runtime/program.h, is the same.


@functools.lru_cache(maxsize=256)
def validate(program: Program, target: Target | CpuTarget) -> None:
    """Raises AllocationError for a Program that is too large, ValueError for a malformed one."""
    _check_buffers(program)
    _check_data_flow(program)
    if isinstance(target, Target):
        _check_limits(program, target)


def _require(condition: bool, program: Program, otherwise: str) -> None:
    if not condition:
        raise ValueError(f"Program {program.name!r} is malformed: {otherwise}.")


def _check_buffers(program: Program) -> None:
    names = [buffer.name for buffer in program.buffers]
    roles = [buffer.role for buffer in program.buffers]
    _require(len(set(names)) == len(names), program, "two buffers share a name")
    _require(roles == sorted(roles), program, "its buffers are not in the order of their roles")
    for buffer in program.buffers:
        _require(buffer.size > 0, program, f"{buffer.name} is empty")
        expected = buffer.nbytes if buffer.role == Role.TABLE else 0
        _require(len(buffer.contents) == expected, program, f"{buffer.name} has the wrong contents")


def _check_data_flow(program: Program) -> None:
    defined = set(program.with_role(Role.INPUT, Role.TABLE, Role.FLAGS) + program.updated)
    for launch in program.launches:
        _require(min(launch.grid, launch.block) > 0, program, "a launch has no threads")
        _require(len(launch.arguments) <= MAX_ARGUMENTS, program, "a launch has too many arguments")
        for binding in launch.bindings:
            buffer = binding.buffer
            _require(buffer in program.buffers, program, f"{buffer.name} is not declared")
            if binding.writes:
                _require(not buffer.role.is_operand, program, f"it overwrites {buffer.name}")
                defined.add(buffer)  # A later pass of the same launch may read it.
            else:
                _require(buffer in defined, program, f"{buffer.name} is read before it is written")
    for output in program.with_role(Role.OUTPUT):
        _require(output in defined, program, f"{output.name} is never written")


def _check_limits(program: Program, target: Target) -> None:
    def at_most(requested: int, limit: int | None, what: str) -> None:
        if limit is not None and requested > limit:
            raise AllocationError(
                f"{program.name} needs {requested:,} {what}, and {target.name} allows {limit:,}",
                "split the batch into smaller calls, or use a shorter axis",
                requested=requested,
                limit=limit,
            )

    total = sum(buffer.allocated_bytes for buffer in program.buffers)
    at_most(total, target.memory_bytes, "bytes of device memory")
    for launch in program.launches:
        at_most(launch.grid, MAX_GRID_BLOCKS, "blocks in one launch")
        at_most(launch.block, MAX_BLOCK_THREADS, "threads in one block")
        at_most(launch.shared_bytes, target.shared_bytes, "bytes of shared memory")

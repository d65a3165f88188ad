"""The scan planner, which chooses a tiling and a schedule."""

import functools
from dataclasses import replace

from jaxgpu._program.model import Program, Role
from jaxgpu._program.sizes import SECTOR_BYTES, VECTOR_BYTES
from jaxgpu._program.target import Target
from jaxgpu._scan.cuda import arrays, schedules, tuning
from jaxgpu._scan.cuda.serial import serial
from jaxgpu._scan.cuda.tiling import cut
from jaxgpu._scan.problem import Problem


@functools.lru_cache(maxsize=128)
def plan(problem: Problem, target: Target) -> Program:
    view, adapter = problem.view, problem.adapter
    costly = adapter.cost > tuning.SERIAL_COST and adapter.state_bytes > tuning.SERIAL_COSTLY_BYTES
    if costly or adapter.state_bytes > tuning.SERIAL_BYTES:
        return serial(problem, target)
    most = tuning.SMALL_ROWS_ELEMENTS if view.inner == 1 else tuning.SMALL_COLUMNS_ELEMENTS
    small = view.size <= most and view.length <= tuning.SMALL_LENGTH
    light = adapter.state_bytes <= tuning.WIDE_BYTES and adapter.cost <= tuning.SMALL_COST
    if small and light and not arrays.needs_tiles(problem):
        return schedules.small(problem)
    tiled = _choose(problem, target)
    inputs = sum(buffer.nbytes for buffer in tiled.with_role(Role.INPUT))
    wasteful = tiled.statistics.workspace_bytes > 4 * tuning.WORKSPACE_SHARE * inputs
    if wasteful and adapter.state_bytes > tuning.SERIAL_SHARED_BYTES:
        return serial(problem, target)
    return tiled


def _widths(problem: Problem) -> tuple[int, ...]:
    """The bytes of the strips to try, best first."""
    size = max(array.element_bytes for array in arrays.copied_by_vector(problem))
    if arrays.slot_bytes(problem) > tuning.WIDE_BYTES and size > VECTOR_BYTES:
        return tuning.PACK_STRIP_BYTES
    whole = problem.view.inner * size
    if whole % SECTOR_BYTES == 0:
        return tuning.STRIP_BYTES
    if tuning.UNALIGNED_STRIP_BYTES[0] < whole <= tuning.UNALIGNED_WHOLE_BYTES:
        return whole, *tuning.UNALIGNED_STRIP_BYTES
    return tuning.UNALIGNED_STRIP_BYTES


def _choose(problem: Problem, target: Target) -> Program:
    """The widest tiles that have sequences enough to relay, or else a tree within the workspace."""
    candidates = [schedules.Tiled(problem, cut(problem, target, w)) for w in _widths(problem)]
    frugal = next((each for each in candidates if each.affords(each.entry_words)), candidates[-1])
    if problem.method == "three_pass":
        return frugal.three_pass()
    for each in candidates:
        if each.can_relay:
            long = each.tiling.tiles > tuning.WALK_TILES
            return each.relay() if long and each.affords(each.box_words) else each.walk()
    if frugal.tiling.tiles <= tuning.WALK_TILES:
        return frugal.walk()
    if problem.adapter.has_gains and not problem.long_chunks:
        return _choose(replace(problem, long_chunks=True), target)
    return frugal.look_back()

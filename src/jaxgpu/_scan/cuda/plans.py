"""This module plans a scan for the GPU: it chooses a schedule, and a tiling if that has tiles."""

import functools

from jaxgpu._program.model import Program
from jaxgpu._program.sizes import SECTOR_BYTES, VECTOR_BYTES
from jaxgpu._program.target import Target
from jaxgpu._scalar.arrays.function import UNFUSED, Fusion
from jaxgpu._scan.cuda import arrays
from jaxgpu._scan.cuda.adapters import AdaptedScan, built_in_adapter
from jaxgpu._scan.cuda.tiled import TiledPrograms
from jaxgpu._scan.cuda.tiling import cut
from jaxgpu._scan.cuda.tuning import Tuning
from jaxgpu._scan.cuda.untiled import serial_program, small_program
from jaxgpu._scan.problem import Problem


def plan(problem: Problem, target: Target, tuning: Tuning, fusion: Fusion = UNFUSED) -> Program:
    """Returns the Program of a cumulative function or a recurrence."""
    adapter = built_in_adapter(problem, tuning)
    scan = AdaptedScan(
        adapter, problem.shape, problem.axis, problem.reverse, problem.method, tuning, fusion
    )
    return plan_adapted(scan, target)


@functools.lru_cache(maxsize=128)
def plan_adapted(scan: AdaptedScan, target: Target) -> Program:
    """Returns the Program of a scan with any adapter, such as that of a compiled combine."""
    tuning, state_bytes = scan.tuning, scan.operator.state_bytes
    costly = scan.operator.is_costly(tuning) and state_bytes > tuning.serial_costly_bytes
    if costly or state_bytes > tuning.serial_bytes:
        return serial_program(scan, target)
    if _is_small(scan):
        return small_program(scan)
    tiled = _tiled_program(scan, target)
    most_workspace = tuning.wasteful_workspace_factor * tuning.workspace_share * scan.input_bytes
    wasteful = tiled.statistics.workspace_bytes > most_workspace
    if wasteful and state_bytes > tuning.serial_wasteful_bytes:
        return serial_program(scan, target)
    return tiled


def _is_small(scan: AdaptedScan) -> bool:
    view, tuning = scan.view, scan.tuning
    most = tuning.small_rows_elements if view.inner == 1 else tuning.small_columns_elements
    return (
        view.size <= most
        and view.length <= tuning.small_chunk_steps * tuning.small_line_threads
        and not tuning.is_wide(scan.operator.state_bytes)
        and scan.operator.cost <= tuning.small_cost
        and not arrays.needs_shared_memory(scan)
    )


def _strip_widths(scan: AdaptedScan) -> tuple[int, ...]:
    """Returns the widths of the strips to try, in bytes, with the best first."""
    tuning = scan.tuning
    element_bytes = max(array.element_bytes for array in arrays.copied_by_vector(scan))
    if tuning.is_wide(arrays.slot_bytes(scan)) and element_bytes > VECTOR_BYTES:
        return tuning.pack_strip_bytes
    full_width = scan.view.inner * element_bytes
    if full_width % SECTOR_BYTES == 0:
        return tuning.strip_bytes
    if tuning.unaligned_strip_bytes[0] < full_width <= tuning.unaligned_full_width_bytes:
        return full_width, *tuning.unaligned_strip_bytes
    return tuning.unaligned_strip_bytes


def _tiled_program(scan: AdaptedScan, target: Target, long_chunks: bool = False) -> Program:
    """Chooses a width of strip and a tiled schedule.

    It prefers the widest tiles that give enough sequences for a chained scan. Failing that, it
    takes the widest tiles whose Fenwick tree of totals fits in the workspace's share.
    """
    tuning = scan.tuning
    candidates = [
        TiledPrograms(scan, cut(scan, target, width, long_chunks)) for width in _strip_widths(scan)
    ]
    for_tree = next((each for each in candidates if each.affords(each.tree_words)), candidates[-1])
    if scan.method == "three_pass":
        return for_tree.three_pass()
    for each in candidates:
        if each.can_chain:
            long = each.tiling.tiles > tuning.tile_loop_tiles
            return each.chained() if long and each.affords(each.chain_words) else each.tile_loop()
    if for_tree.tiling.tiles <= tuning.tile_loop_tiles:
        return for_tree.tile_loop()
    if scan.operator.has_gains and not long_chunks:
        return _tiled_program(scan, target, long_chunks=True)
    return for_tree.look_back()

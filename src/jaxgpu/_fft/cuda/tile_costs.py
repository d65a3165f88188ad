"""This module is the tile model, which estimates a Tile's occupancy and the time of its pass.

Times are in trips through memory at full speed. tuning.py has the weights.
"""

import functools
import math

from jaxgpu._fft.cuda.tile import WIDE, MemoryAccess, ThreadOrder, Tile, TileRequest
from jaxgpu._fft.cuda.tuning import Tuning
from jaxgpu._fft.lengths import prime_factors
from jaxgpu._program.sizes import CACHE_LINE_BYTES, SECTOR_BYTES, ceil_div, round_up
from jaxgpu._program.target import (
    MAX_BLOCK_THREADS,
    MAX_THREAD_REGISTERS,
    SM_REGISTERS,
    WARP_SIZE,
    Target,
)


def resident_blocks(
    tile: Tile, request: TileRequest, spare: int, target: Target, tuning: Tuning
) -> int:
    """Returns how many blocks can share a multiprocessor, or 0 if not even one fits.

    Each thread gets `spare` registers beside those for its points.
    """
    warps = ceil_div(tile.block, WARP_SIZE)
    words = tile.itemsize // 4
    # Double precision needs half as many spare registers again.
    registers = tile.points * words + spare * (2 + words) // 4
    # A pass that moves less than a trip gains more from another block than from these registers.
    if tile.store is ThreadOrder.COPIED and request.trips == 1 and not request.adds_lines:
        registers += tuning.copied_store_registers
    if tile.points > tuning.many_points:
        registers += tuning.many_points_registers
    # In a pipeline, another block gains more than a short power of two does from more registers.
    is_lean = request.in_pipeline and not request.heavy and tile.length.bit_count() == 1
    is_lean = is_lean and tile.points <= tuning.lean_points and tile.itemsize == 8
    if tile.convolves and spare > tuning.squeezed_registers and not is_lean:
        least, most = tuning.convolution_registers
        registers += min(max(least, tile.points), most)
    if request.load.scattered and tile.load is not ThreadOrder.COPIED:
        registers += tuning.scattered_load_registers
    if request.second_operand:
        registers += tile.points * words
    if registers > MAX_THREAD_REGISTERS:
        return 0

    def fitting(each: int) -> int:
        # Each quarter of a multiprocessor has its own registers, which it deals out in eights.
        return 4 * (SM_REGISTERS // 4 // (WARP_SIZE * round_up(each, 8))) // warps

    # Fused code may leave room for fewer blocks, but never rules a tile out.
    arrays = request.fused_arrays if request.fused_arrays > tuning.free_fused_arrays else 0
    fused = min(registers + arrays * tuning.fused_registers, MAX_THREAD_REGISTERS)
    by_registers = min(fitting(registers), max(1, fitting(fused)))
    shared_bytes = tile.shared_bytes_with_totals if request.totals else tile.shared_bytes
    return min(by_registers, target.resident_blocks(tile.block, shared_bytes))


@functools.lru_cache(maxsize=4096)
def butterfly_work(radix: int, prime_butterfly: tuple[float, float]) -> float:
    """Returns a butterfly's work for each point, as a multiple of a radix-2 butterfly's."""
    offset, divisor = prime_butterfly
    return sum(1 if prime == 2 else (prime + offset) / divisor for prime in prime_factors(radix))


def overlapped(arithmetic: float, memory: float, tuning: Tuning) -> float:
    """Returns the time of a pass whose arithmetic and memory traffic would take these alone."""
    p = tuning.overlap_norm
    return float((arithmetic**p + memory**p) ** (1 / p))


def cost(tile: Tile, request: TileRequest, target: Target, tuning: Tuning) -> float:
    """Estimates the time of the pass."""
    busy, waste = busy_time(tile, request, target, tuning), wasted_time(tile, request, tuning)
    if request.shares_kernel:
        # The passes share one trip, so the multiprocessors set the pace.
        piped = _pipeline_cost(tile, request, tuning) if request.in_pipeline else 0
        return busy + tuning.shared_waste_weight * waste + piped
    # Blocks that take more than their share leave multiprocessors idle.
    shares = max(1, tile.nbytes / request.share_bytes) if request.share_bytes else 1
    return float(overlapped(busy, request.trips + waste, tuning) * shares**tuning.idle_exponent)


def _pipeline_cost(tile: Tile, request: TileRequest, tuning: Tuning) -> float:
    """Estimates what a tile costs in a pipeline beyond its own work, starting with its ticket."""
    rows = tile.load is tile.store is ThreadOrder.ALONG and not tile.convolves
    is_crowded = tile.threads < WARP_SIZE and tile.points >= tuning.max_radix
    is_crowded = is_crowded and rows and not request.load.scattered
    return tuning.ticket_weight / tile.nbytes + tuning.crowded_row_weight * is_crowded


def busy_time(tile: Tile, request: TileRequest, target: Target, tuning: Tuning) -> float:
    """Estimates the time that the multiprocessors take."""
    outgrows_cache = request.heavy and tile.points > tuning.heavy_points
    misses = tuning.instruction_miss_factor if outgrows_cache else 1
    return _work(tile, request, tuning) * _stalls(tile, request, target, tuning) * misses


def _work(tile: Tile, request: TileRequest, tuning: Tuning) -> float:
    """Estimates the time that the multiprocessors would take if nothing stalled."""
    lanes = round_up(tile.block, WARP_SIZE) / tile.lines
    # A stage's slack is the ratio of the points that its threads have room for to the real ones.
    slack = [radix * tile.rounds(radix) * lanes / tile.length for radix in tile.radices]
    butterflies = sum(
        each * butterfly_work(radix, tuning.prime_butterfly)
        for each, radix in zip(slack, tile.radices, strict=True)
    )
    arithmetic = tuning.butterfly_weight * butterflies + tuning.thread_weight / tile.points
    exchanges = sum(slack[1:]) + sum(slack[:-1]) * tile.convolves
    # Threads that lie across an uneven number of lines meet bank conflicts at any pitch.
    conflicts = tile.store is not ThreadOrder.ALONG and tile.lines.bit_count() > 1
    copies = (tile.load, tile.store).count(ThreadOrder.COPIED) * lanes / tile.threads
    ragged_stages = sum(tile.length // radix % tile.threads != 0 for radix in tile.radices)
    work = (
        (1 + tile.convolves) * arithmetic / tile.itemsize
        + (tuning.exchange_weight + tuning.conflict_weight * conflicts) * exchanges
        + tuning.copy_weight * copies
        + tuning.ragged_stage_weight * ragged_stages
        + tuning.carry_weight * request.adds_lines / tile.lines
    )
    if tile.load is not ThreadOrder.COPIED:
        # A scattered point takes several loads, and a butterfly waits for all of its points.
        work += tuning.scattered_weight * tile.radices[0] * request.load.scattered
    if request.load.columns != WIDE:
        run, alignment = _run(tile, request, request.load, tile.load, tile.radices[0])
        work += tuning.row_overfetch_weight * _overfetch(run, alignment)
    return work


def _stalls(tile: Tile, request: TileRequest, target: Target, tuning: Tuning) -> float:
    """Returns the factor by which stalls lengthen the work.

    While a block waits, for memory or at a barrier, only the other resident warps can work.
    """
    warps = tile.resident_blocks * ceil_div(tile.block, WARP_SIZE)
    roomy_blocks = resident_blocks(tile, request, tuning.roomy_registers, target, tuning)
    return (
        1
        + tuning.block_stall / tile.resident_blocks
        + tuning.warp_stall / warps
        + tuning.barrier_stall * tile.block / MAX_BLOCK_THREADS
        + tuning.tight_stall * (tile.resident_blocks > roomy_blocks)
    )


def wasted_time(tile: Tile, request: TileRequest, tuning: Tuning) -> float:
    """Estimates the time that the memory system takes beyond that of a plain copy."""
    narrowest = min(side.itemsize or tile.itemsize for side in (request.load, request.store))
    moved_bytes = tile.lines * tile.length * narrowest
    waste = (
        tuning.block_waste / tile.resident_blocks
        + tuning.thread_waste * tile.points * tile.itemsize / 256
        + tuning.tiny_block_waste * max(0, tuning.tiny_block_bytes / moved_bytes - 1)
    )
    if request.load.columns == WIDE:
        run, alignment = _run(tile, request, request.load, tile.load, tile.radices[0])
        partial = tuning.partial_load_waste * max(0, SECTOR_BYTES / run - 1)
        waste += tuning.load_overfetch_waste * _overfetch(run, alignment) + partial
        if request.adds_lines:
            waste += tuning.narrow_frames_waste * max(0, CACHE_LINE_BYTES / run - 1)
    # A store to part of a sector is slow, and slower still if another block has the rest.
    run, alignment = _run(tile, request, request.store, tile.store, tile.radices[-1])
    sectors = run / SECTOR_BYTES
    if request.store.columns != WIDE:
        return waste + tuning.misaligned_row_waste * (alignment < SECTOR_BYTES) / sectors
    partial = tuning.partial_store_waste * max(0, 1 / sectors - 1)
    waste += tuning.store_overfetch_waste * _overfetch(run, alignment) + partial
    may_overlap = request.transposes and sectors >= tuning.overlapped_sectors
    misaligned = request.store.misaligned and not may_overlap
    return waste + tuning.misaligned_column_waste * misaligned / sectors


def _run(
    tile: Tile, request: TileRequest, side: MemoryAccess, order: ThreadOrder, radix: int
) -> tuple[int, int]:
    """Returns the bytes of global memory that neighbouring threads touch, and their alignment."""
    if not side.itemsize:
        return CACHE_LINE_BYTES, CACHE_LINE_BYTES
    if side.columns == WIDE:
        run = stride = tile.lines // request.runs
    elif order is ThreadOrder.COPIED:
        return CACHE_LINE_BYTES, CACHE_LINE_BYTES
    else:
        butterflies = tile.length // radix
        run = min(tile.threads, butterflies) * side.columns
        stride = math.gcd(tile.threads, butterflies) * side.columns
    return run * side.itemsize, math.gcd(stride * side.itemsize, CACHE_LINE_BYTES)


def _overfetch(run: int, alignment: int) -> float:
    """Returns the unused bytes of the cache lines that such runs touch, for each useful byte."""
    return (CACHE_LINE_BYTES - alignment) / min(run, 2 * CACHE_LINE_BYTES)

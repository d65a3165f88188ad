"""What a Tile costs: how many blocks fit a multiprocessor, and an estimate of their time.

The weights are fitted to timings on an H100 such as `python -m benchmarks.tiles` makes.
"""

import functools
import math

from jaxgpu._fft.cuda.demands import WIDE, Access, Demand
from jaxgpu._fft.cuda.tile import Order, Tile
from jaxgpu._fft.lengths import prime_factors
from jaxgpu._program.sizes import CACHE_LINE_BYTES, SECTOR_BYTES, ceil_div, round_up
from jaxgpu._program.target import MAX_THREAD_REGISTERS, SM_REGISTERS, WARP_SIZE, Target

# A thread's registers beside its points. The compiler is content with the roomy number, and nearly
# always manages with the tight one, which lets more blocks share a multiprocessor.
TIGHT_REGISTERS, ROOMY_REGISTERS = 32, 56
# With this many it may spill a few words, which costs a long row less than a second pass would.
LEAST_REGISTERS = 20


def resident_blocks(tile: Tile, demand: Demand, spare: int, target: Target) -> int:
    """How many blocks can share a multiprocessor."""
    warps = ceil_div(tile.block, WARP_SIZE)
    words = tile.itemsize // 4
    registers = tile.points * words + spare * (2 + words) // 4  # doubles need half as many again
    # Each of these keeps more addresses and twiddles alive.
    registers += 8 * (tile.store is Order.FLAT) + 8 * (tile.points > 40)
    registers += min(max(16, tile.points), 32) * (tile.round_trip and spare > LEAST_REGISTERS)
    registers += 16 * (demand.load.scattered and tile.load is not Order.FLAT)
    registers += tile.points * words * demand.second_operand
    if registers > MAX_THREAD_REGISTERS:
        return 0
    # Each quarter of a multiprocessor has its own registers, which it deals out eight at a time.
    by_registers = 4 * (SM_REGISTERS // 4 // (WARP_SIZE * round_up(registers, 8))) // warps
    shared_bytes = tile.shared_bytes_with_totals if demand.totals else tile.shared_bytes
    return min(by_registers, target.resident_blocks(tile.block, shared_bytes))


@functools.lru_cache(maxsize=4096)
def butterfly_work(radix: int) -> float:
    """For each point, beside that of radix 2. An odd prime's butterfly is a dense product."""
    return sum(1 if prime == 2 else (prime + 3.5) / 3.3 for prime in prime_factors(radix))


def cost(tile: Tile, demand: Demand, target: Target) -> float:
    """Roughly the time of the pass, in trips through memory at full speed."""
    busy, waste = parts(tile, demand, target)
    if demand.paired:
        # Two passes share one trip, so the multiprocessors set the pace. A ticket costs each block.
        return busy + 1.2 * waste + 0.06 * 32768 / _bytes(tile) * (demand.lines is None)
    # Blocks that take more than their share leave multiprocessors idle.
    crowding = max(1, _bytes(tile) / demand.share) if demand.share else 1
    return float((busy**4 + (1 + waste) ** 4) ** 0.25 * crowding**0.8)


def parts(tile: Tile, demand: Demand, target: Target) -> tuple[float, float]:
    """The time of the multiprocessors, and that which the memory system wastes."""
    # With many points a thread, heavy code outgrows the instruction cache.
    misses = 1.2 if demand.heavy and tile.points > 20 else 1
    return _work(tile, demand) * _stalls(tile, demand, target) * misses, _waste(tile, demand)


def _work(tile: Tile, demand: Demand) -> float:
    """Of the multiprocessor, if nothing stalled."""
    lanes = round_up(tile.block, WARP_SIZE) / tile.lines
    # For each stage, the points that the threads have room for over those that there are.
    slack = [radix * tile.rounds(radix) * lanes / tile.length for radix in tile.radices]
    arithmetic = sum(s * butterfly_work(r) for s, r in zip(slack, tile.radices, strict=True))
    exchanges = sum(slack[1:]) + sum(slack[:-1]) * tile.round_trip
    # Threads that sit across an uneven number of lines meet bank conflicts at any pitch.
    conflicts = tile.store is not Order.ALONG and tile.lines.bit_count() > 1
    copies = (tile.load, tile.store).count(Order.FLAT) * lanes / tile.threads
    ragged_stages = sum(tile.length // radix % tile.threads != 0 for radix in tile.radices)
    work = (
        (1 + tile.round_trip) * (0.123 * arithmetic + 4.4 / tile.points) / tile.itemsize
        + (0.069 + 0.034 * conflicts) * exchanges
        + 0.015 * copies
        + 0.004 * ragged_stages
    )
    if tile.load is not Order.FLAT:
        # A scattered point takes several loads, and a butterfly waits for all of its points'.
        work += 0.0083 * tile.radices[0] * demand.load.scattered
    if demand.load.columns != WIDE:
        work += 0.015 * _unwanted(*_run(tile, demand, demand.load, tile.load, tile.radices[0]))
    return work


def _stalls(tile: Tile, demand: Demand, target: Target) -> float:
    """While a block waits, for memory or at a barrier, only the other resident warps can work."""
    warps = tile.resident_blocks * ceil_div(tile.block, WARP_SIZE)
    tight = tile.resident_blocks > resident_blocks(tile, demand, ROOMY_REGISTERS, target)
    return 1 + 0.57 / tile.resident_blocks + 10.7 / warps + 0.72 * tile.block / 1024 + 0.1 * tight


def _waste(tile: Tile, demand: Demand) -> float:
    """The time of the memory system, over that of a plain copy, less one."""
    narrowest = min(side.itemsize or tile.itemsize for side in (demand.load, demand.store))
    waste = (
        0.064 / tile.resident_blocks
        + 0.037 * tile.points * tile.itemsize / 256
        # Tiny blocks finish faster than the GPU starts them.
        + 0.053 * max(0, 2048 / (tile.lines * tile.length * narrowest) - 1)
    )
    if demand.load.columns == WIDE:
        run, alignment = _run(tile, demand, demand.load, tile.load, tile.radices[0])
        waste += 0.03 * _unwanted(run, alignment) + 0.5 * max(0, SECTOR_BYTES / run - 1)
    # A store to part of a sector is slow, and slower still if another block has the rest.
    run, alignment = _run(tile, demand, demand.store, tile.store, tile.radices[-1])
    sectors = run / SECTOR_BYTES
    if demand.store.columns != WIDE:
        return waste + 0.11 * (alignment < SECTOR_BYTES) / sectors
    waste += 0.08 * _unwanted(run, alignment) + 1.2 * max(0, 1 / sectors - 1)
    return waste + 0.4 * demand.store.ragged / sectors


def _run(tile: Tile, demand: Demand, side: Access, order: Order, radix: int) -> tuple[int, int]:
    """The bytes of global memory that neighbouring threads touch together, and their alignment."""
    if not side.itemsize:
        return CACHE_LINE_BYTES, CACHE_LINE_BYTES
    if side.columns == WIDE:
        run = step = tile.lines // demand.runs
    elif order is Order.FLAT:
        return CACHE_LINE_BYTES, CACHE_LINE_BYTES
    else:
        butterflies = tile.length // radix
        run = min(tile.threads, butterflies) * side.columns
        step = math.gcd(tile.threads, butterflies) * side.columns
    return run * side.itemsize, math.gcd(step * side.itemsize, CACHE_LINE_BYTES)


def _unwanted(run: int, alignment: int) -> float:
    """The other bytes of the cache lines that such runs touch, for each of their own."""
    return (CACHE_LINE_BYTES - alignment) / min(run, 2 * CACHE_LINE_BYTES)


def _bytes(tile: Tile) -> int:
    return tile.lines * tile.length * tile.itemsize

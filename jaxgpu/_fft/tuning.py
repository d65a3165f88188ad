"""Lists the Tiles that could hold a length, and chooses one by a cost model."""

import functools
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from jaxgpu._fft.factors import factorisations, primes
from jaxgpu._fft.tile import Order, Tile
from jaxgpu._program.sizes import ceil_div, round_up
from jaxgpu._program.target import (
    MAX_BLOCK_THREADS,
    MAX_THREAD_REGISTERS,
    SM_REGISTERS,
    WARP_SIZE,
    Target,
)

MAX_RADIX = 32  # apart from primes, which cannot be split
MAX_TILE_BYTES = 128 * 1024  # half of a multiprocessor's registers
MAX_THREAD_BYTES = 400  # a hundred registers of points
FLAT_BYTES = 2048  # longer rows coalesce without a trip through shared memory
BLOCK_THREADS = (64, 128, 256)  # to aim for, where a block holds several lines
# A thread's registers beside its points. The compiler is content with the roomy number, and nearly
# always manages with the tight one, which lets more blocks share a multiprocessor.
TIGHT_REGISTERS, ROOMY_REGISTERS = 32, 56
CACHE_LINE_BYTES = 128
WIDE = 0  # as a number of columns: more than a block holds


def largest_prime_radix(itemsize: int) -> int:
    return MAX_THREAD_BYTES // itemsize


def takes_slabs(inner: int, line_bytes: int) -> bool:
    """Whether a block should hold all of `inner` columns, which are then contiguous."""
    limit = MAX_TILE_BYTES if inner < 16 else MAX_TILE_BYTES // 2
    return inner <= 64 and inner % 32 != 0 and inner * line_bytes <= limit


@dataclass(frozen=True)
class Access:
    """How one side of a pass lies in memory."""

    columns: int
    """How many lines interleave: 1 for rows, a few that a block takes whole, or WIDE."""
    itemsize: int
    """Of an element in global memory, or 0 if the lines are in shared memory."""
    orders: tuple[Order, ...]


def access(columns: int, itemsize: int, line_bytes: int, staged: bool, scattered: bool) -> Access:
    """`staged` lines go through shared memory anyway, and the points of `scattered` ones are
    out of order."""
    direct = Order.ALONG if columns == 1 else Order.ACROSS
    narrow = columns != WIDE and columns * itemsize < CACHE_LINE_BYTES
    if staged or (narrow and scattered):
        return Access(columns, itemsize, (Order.FLAT,))
    short = narrow and columns * line_bytes <= FLAT_BYTES
    return Access(columns, itemsize, (direct, Order.FLAT) if short else (direct,))


@dataclass(frozen=True)
class Demand:
    """All that the choice of a Tile depends on."""

    length: int
    itemsize: int
    load: Access
    store: Access
    round_trip: bool = False
    runs: int = 1
    """How many separate runs of columns a block's lines make."""
    lines: int | None = None
    """If the number in a block is given."""


@functools.lru_cache(maxsize=256)
def ranked(demand: Demand, target: Target) -> tuple[Tile, ...]:
    """The cheapest Tile for each size of block, the best first. There may be none."""
    best: dict[int, Tile] = {}
    for tile in sorted(candidates(demand, target), key=lambda tile: cost(tile, demand, target)):
        best.setdefault(tile.block, tile)
    return tuple(best.values())


def best_pair(first: Demand, second: Demand, target: Target) -> tuple[float, Tile, Tile] | None:
    """The cheapest two Tiles that can share a kernel, and their cost."""
    found = []
    for pair in itertools.product(ranked(first, target)[:6], ranked(second, target)[:6]):
        block = max(tile.block for tile in pair)
        a, b = _grown(pair[0], first, block, target), _grown(pair[1], second, block, target)
        for spare in (TIGHT_REGISTERS, ROOMY_REGISTERS):
            if blocks := min(_resident_blocks(tile, spare, target) for tile in (a, b)):
                a, b = (replace(tile, resident_blocks=blocks) for tile in (a, b))
                found.append((cost(a, first, target) + cost(b, second, target), a, b))
    return min(found, key=lambda each: each[0], default=None)


def _grown(tile: Tile, demand: Demand, block: int, target: Target) -> Tile:
    """The same in a larger block, with more lines if it may have them."""
    wider = replace(tile, lines=tile.lines * (block // tile.block))
    if not demand.lines and _fits(wider, target):
        tile = wider
    return replace(tile, idle=block - tile.block)


def candidates(demand: Demand, target: Target) -> list[Tile]:
    """Tiles with the fewest stages or one more, and with more only where none of those fit."""
    length = demand.length
    if length * demand.itemsize * (demand.lines or 1) > MAX_TILE_BYTES:
        return []

    def radix_lists(stages: int) -> list[tuple[int, ...]]:
        found = factorisations(length, stages, max((MAX_RADIX, *primes(length))))
        return [each for each in found if all(r <= MAX_RADIX or len(primes(r)) == 1 for r in each)]

    tiles: list[Tile] = []
    fewest = next(filter(radix_lists, itertools.count(1)))
    for stages in range(fewest, length.bit_length() + 1):
        if tiles and stages > fewest + 1:
            break
        for radices in radix_lists(stages):
            tiles += _tiles(radices, demand, target)
    return tiles


def _tiles(radices: tuple[int, ...], demand: Demand, target: Target) -> Iterator[Tile]:
    orders = list(itertools.product(demand.load.orders, demand.store.orders))
    if demand.load == demand.store:
        orders = [(order, order) for order in demand.load.orders]
    counts = {ceil_div(demand.length // r, rounds) for r in radices for rounds in (1, 2, 3, 4)}
    for (load, store), threads in itertools.product(orders, sorted(counts)):
        for lines in _line_choices(demand, threads, Order.FLAT in (load, store)):
            tile = Tile(demand.itemsize, radices, threads, lines, load, store, demand.round_trip)
            if _fits(tile, target):
                spares = (TIGHT_REGISTERS, ROOMY_REGISTERS)
                for blocks in sorted({_resident_blocks(tile, n, target) for n in spares} - {0}):
                    yield replace(tile, resident_blocks=blocks)


@functools.lru_cache(maxsize=256)
def _line_choices(demand: Demand, threads: int, staged: bool) -> list[int]:
    def filling(unit: int) -> set[int]:
        return {max(1, block // threads // unit) * unit for block in BLOCK_THREADS}

    if demand.lines:
        return [demand.lines]
    slab = max(1, demand.load.columns, demand.store.columns)
    wide = [side.itemsize for side in (demand.load, demand.store) if side.columns == WIDE]
    if wide:
        widest = min(CACHE_LINE_BYTES // min(wide), WARP_SIZE) * demand.runs
        narrow = {widest >> shift for shift in range((widest // demand.runs).bit_length())}
        widths = filling(widest) | (narrow if threads * widest > max(BLOCK_THREADS) else set())
        return sorted({round_up(width, slab) for width in widths})
    # Copies meet fewest bank conflicts with a power of two of slabs, and start on whole sectors.
    doubled = {slab << n for n in range(9) if 64 <= threads * (slab << n) <= 2 * max(BLOCK_THREADS)}
    return sorted(filling(slab) | (doubled if staged or slab > 1 else set()))


def _fits(tile: Tile, target: Target) -> bool:
    return (
        tile.block <= MAX_BLOCK_THREADS
        and tile.points * tile.itemsize <= MAX_THREAD_BYTES
        and tile.lines * tile.length * tile.itemsize <= MAX_TILE_BYTES
        and tile.shared_bytes <= target.shared_bytes
    )


def _resident_blocks(tile: Tile, spare: int, target: Target) -> int:
    """How many blocks can share a multiprocessor."""
    warps = ceil_div(tile.block, WARP_SIZE)
    words = tile.itemsize // 4
    registers = tile.points * words + spare * (2 + words) // 4  # doubles need half as many again
    # Each of these keeps more addresses and twiddles alive.
    registers += 8 * (tile.store is Order.FLAT) + 8 * (tile.points > 40)
    registers += max(16, tile.points) * tile.round_trip
    if registers > MAX_THREAD_REGISTERS:
        return 0
    # Each quarter of a multiprocessor has its own registers, which it deals out eight at a time.
    by_registers = 4 * (SM_REGISTERS // 4 // (WARP_SIZE * round_up(registers, 8))) // warps
    by_shared = (target.shared_bytes + 1024) // (tile.shared_bytes + 1024)
    return min(by_registers, by_shared, target.sm_threads // WARP_SIZE // warps, target.sm_blocks)


def cost(tile: Tile, demand: Demand, target: Target) -> float:
    """Ranks the tiles of one Demand. The weights are fitted to `python -m benchmarks.tiles`."""
    lanes = round_up(tile.block, WARP_SIZE) / tile.lines
    # For each stage, the points that the threads have room for over those that there are.
    slack = [radix * tile.rounds(radix) * lanes / tile.length for radix in tile.radices]
    arithmetic = sum(s * math.log2(r) for s, r in zip(slack, tile.radices, strict=True))
    exchanges = sum(slack[1:]) + (tile.load, tile.store).count(Order.FLAT)
    ragged_stages = sum(tile.length // radix % tile.threads != 0 for radix in tile.radices)
    last_radix = 0 if tile.store is Order.FLAT else tile.radices[-1]
    tight = tile.resident_blocks > _resident_blocks(tile, ROOMY_REGISTERS, target)
    return (
        0.19 * arithmetic / tile.itemsize
        # While a block waits at a barrier, only the other resident blocks use the memory.
        + 0.11 * exchanges / tile.resident_blocks
        + 0.04 * _wasted_share(tile, demand, demand.load, tile.load, tile.radices[0])
        + 0.04 * _wasted_share(tile, demand, demand.store, tile.store, tile.radices[-1])
        # Threads that hold more are fewer, and hide less latency.
        + 0.11 * tile.points * tile.itemsize / 256
        # A large last butterfly holds its stores back, and then issues them in one burst.
        + 0.03 * max(0, last_radix / 8 - 1)
        # Tiny blocks finish faster than the GPU starts them.
        + 0.06 * max(0, 2048 / (tile.lines * tile.length * tile.itemsize) - 1)
        + 0.02 * ragged_stages
        + 0.03 * tight
    )


def _wasted_share(tile: Tile, demand: Demand, side: Access, order: Order, radix: int) -> float:
    """The bytes of cache lines that a warp's access touches and does not want, per wanted byte."""
    if not side.itemsize:
        return 0
    if side.columns == WIDE:
        run = step = tile.lines // demand.runs
    elif order is Order.FLAT:
        run = step = tile.threads * tile.lines
    else:
        butterflies = tile.length // radix
        run = min(tile.threads, butterflies) * side.columns
        step = math.gcd(tile.threads, butterflies) * side.columns
    alignment = math.gcd(step * side.itemsize, CACHE_LINE_BYTES)
    return (CACHE_LINE_BYTES - alignment) / (min(run, WARP_SIZE) * side.itemsize)

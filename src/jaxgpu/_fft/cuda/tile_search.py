"""Lists the Tiles that could meet a Demand, and chooses among them by their costs."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from jaxgpu._fft.cuda.costs import (
    LEAST_REGISTERS,
    ROOMY_REGISTERS,
    TIGHT_REGISTERS,
    cost,
    resident_blocks,
)
from jaxgpu._fft.cuda.demands import WIDE, Demand
from jaxgpu._fft.cuda.tile import Order, Tile
from jaxgpu._fft.lengths import factorisations, floor_power_of_two, prime_factors
from jaxgpu._program.sizes import CACHE_LINE_BYTES, ceil_div, round_up
from jaxgpu._program.target import MAX_BLOCK_THREADS, WARP_SIZE, Target

MAX_RADIX = 32  # apart from primes, which cannot be split
MAX_TILE_BYTES = 128 * 1024  # half of a multiprocessor's registers
MAX_LINE_BYTES = 200 * 1024  # most of them, which beats a second pass if a block has one line
MAX_THREAD_BYTES = 400  # a hundred registers of points
FLAT_BYTES = 2048  # longer rows coalesce without a trip through shared memory
# The same where the copy has to find each position through adapters. A pass that turns has so
# little arithmetic to spare that it takes a quarter of this.
SPARSE_FLAT_BYTES = 384
BLOCK_THREADS = (64, 128, 256)  # to aim for, where a block holds several lines
MULTIPROCESSORS = 128  # roughly, on a large card
_LEAST_SHARE = 16 * 1024  # a smaller block takes no less time
_SQUEEZED_STAGES = 4  # with more, a row that barely fits can spill hundreds of bytes
_SHORTLIST = 8  # of each pass's tiles, to try with those of others


def largest_prime_radix(itemsize: int) -> int:
    return MAX_THREAD_BYTES // itemsize


def share_of(nbytes: int) -> int | None:
    """For a Demand. It is one of a few values, so that sizes of batch share kernels."""
    share = max(_LEAST_SHARE, floor_power_of_two(nbytes // MULTIPROCESSORS))
    return share if share < MAX_TILE_BYTES else None


def takes_slabs(inner: int, line_bytes: int) -> bool:
    """Whether a block should hold all of `inner` columns, which are then contiguous."""
    limit = MAX_TILE_BYTES if inner < 16 else MAX_TILE_BYTES // 2
    return inner == 1 or (inner <= 64 and inner % 32 != 0 and inner * line_bytes <= limit)


@functools.lru_cache(maxsize=256)
def ranked(demand: Demand, target: Target) -> tuple[Tile, ...]:
    """The cheapest Tile for each shape of block, the best first. There may be none."""
    best: dict[tuple[int, int], Tile] = {}
    for tile in sorted(candidates(demand, target), key=lambda tile: cost(tile, demand, target)):
        best.setdefault((tile.threads, tile.lines), tile)
    return tuple(best.values())[:_SHORTLIST]


def best_together(
    demands: Sequence[Demand], target: Target
) -> tuple[float, tuple[Tile, ...]] | None:
    """The cost of the cheapest Tiles that can share a kernel, and those."""
    demands = [replace(each, paired=True, share=None) for each in demands]
    depth = _SHORTLIST if len(demands) == 2 else _SHORTLIST // 2
    found = []
    for chosen in itertools.product(*(ranked(each, target)[:depth] for each in demands)):
        block = max(tile.block for tile in chosen)
        grown = [
            (_grown(*each, block, target), each[1]) for each in zip(chosen, demands, strict=True)
        ]
        for spare in (TIGHT_REGISTERS, ROOMY_REGISTERS):
            if blocks := min(resident_blocks(*each, spare, target) for each in grown):
                tiles = tuple(replace(tile, resident_blocks=blocks) for tile, _ in grown)
                found.append((sum(map(cost, tiles, demands, itertools.repeat(target))), tiles))
    return min(found, key=lambda each: each[0], default=None)


def _grown(tile: Tile, demand: Demand, block: int, target: Target) -> Tile:
    """The same in a larger block, with more lines if it may have them."""
    wider = replace(tile, lines=tile.lines * (block // tile.block))
    if not demand.lines and _fits(wider, target):
        tile = wider
    return replace(tile, idle=block - tile.block)


def candidates(demand: Demand, target: Target) -> list[Tile]:
    if not _holds(demand.lines or 1, demand.length * demand.itemsize):
        return []
    tiles = _shortest(demand, (TIGHT_REGISTERS, ROOMY_REGISTERS), target)
    light = not demand.round_trip or (demand.turns and not demand.heavy)
    if tiles or not light or demand.totals or (demand.load.columns, demand.store.columns) != (1, 1):
        return tiles
    squeezed = _shortest(demand, (LEAST_REGISTERS,), target)
    return [tile for tile in squeezed if len(tile.radices) <= _SQUEEZED_STAGES]


def _shortest(demand: Demand, spares: tuple[int, ...], target: Target) -> list[Tile]:
    """Tiles with the fewest stages or one more, and with more only where none of those fit."""
    length = demand.length
    tiles: list[Tile] = []
    fewest = fewest_stages(length)
    for stages in range(fewest, length.bit_length() + 1):
        if tiles and stages > fewest + 1:
            break
        for radices in _radix_lists(length, stages):
            tiles += _tiles(radices, demand, spares, target)
    return tiles


def fewest_stages(length: int) -> int:
    return next(stages for stages in itertools.count(1) if any(_radix_lists(length, stages)))


def _radix_lists(length: int, stages: int) -> Iterator[tuple[int, ...]]:
    for radices in factorisations(length, stages, max((MAX_RADIX, *prime_factors(length)))):
        if all(radix <= MAX_RADIX or len(prime_factors(radix)) == 1 for radix in radices):
            yield radices


def _tiles(
    radices: tuple[int, ...], demand: Demand, spares: tuple[int, ...], target: Target
) -> Iterator[Tile]:
    orders = list(itertools.product(demand.load.orders, demand.store.orders))
    if demand.load == demand.store:
        orders = [(order, order) for order in demand.load.orders]
    counts = {ceil_div(demand.length // r, rounds) for r in radices for rounds in (1, 2, 3, 4)}
    for (load, store), threads in itertools.product(orders, sorted(counts)):
        for lines in _line_choices(demand, threads, Order.FLAT in (load, store)):
            tile = Tile(demand.itemsize, radices, threads, lines, load, store, demand.round_trip)
            if _fits(tile, target):
                for blocks in sorted(
                    {resident_blocks(tile, demand, n, target) for n in spares} - {0}
                ):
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


def _holds(lines: int, line_bytes: int) -> bool:
    return lines * line_bytes <= (MAX_TILE_BYTES if lines > 1 else MAX_LINE_BYTES)


def _fits(tile: Tile, target: Target) -> bool:
    return (
        tile.block <= MAX_BLOCK_THREADS
        and tile.points * tile.itemsize <= MAX_THREAD_BYTES
        and _holds(tile.lines, tile.length * tile.itemsize)
        and tile.shared_bytes <= target.shared_bytes
    )

"""Lists the Tiles that could hold a length, and chooses one by a cost model."""

import enum
import functools
import itertools
import math
from collections.abc import Iterator
from dataclasses import replace

from jaxgpu._fft.factors import factorisations
from jaxgpu._fft.tile import Order, Tile
from jaxgpu._program.sizes import ceil_div, round_up
from jaxgpu._program.target import (
    MAX_BLOCK_THREADS,
    MAX_THREAD_REGISTERS,
    SM_REGISTERS,
    WARP_SIZE,
    Target,
)

MAX_RADIX = 32  # the largest butterfly in csrc/core/butterfly.h
MAX_TILE_BYTES = 128 * 1024  # half of a multiprocessor's registers
MAX_THREAD_BYTES = 400  # a hundred registers of points
FLAT_BYTES = 2048  # longer rows coalesce without a trip through shared memory
BLOCK_THREADS = (64, 128, 256)  # to aim for, where a block holds several lines
# A thread's registers beside its points. The compiler is content with the roomy number, and nearly
# always manages with the tight one, which lets more blocks share a multiprocessor.
TIGHT_REGISTERS, ROOMY_REGISTERS = 32, 56
CACHE_LINE_BYTES = 128


class Layout(enum.Enum):
    """How a kernel's lines lie in memory."""

    ROWS = enum.auto()  # each is contiguous
    COLUMNS = enum.auto()  # neighbouring lines interleave
    COLUMNS_TO_ROWS = enum.auto()  # loaded as columns and stored as rows


@functools.lru_cache(maxsize=1024)
def best_tile(
    length: int, itemsize: int, layout: Layout, target: Target, round_trip: bool = False
) -> Tile | None:
    """The cheapest Tile for lines of a smooth `length`, or None if no block can hold one."""
    tiles = candidates(length, itemsize, layout, target, round_trip)
    return min(tiles, key=functools.partial(cost, target=target), default=None)


def candidates(
    length: int, itemsize: int, layout: Layout, target: Target, round_trip: bool = False
) -> list[Tile]:
    """Tiles with the fewest stages or one more, and with more only where none of those fit."""
    if length * itemsize > MAX_TILE_BYTES:
        return []
    found: list[Tile] = []
    fewest = next(n for n in itertools.count(1) if any(factorisations(length, n, MAX_RADIX)))
    for stages in range(fewest, length.bit_length() + 1):
        if found and stages > fewest + 1:
            break
        for radices in factorisations(length, stages, MAX_RADIX):
            found += _tiles(radices, itemsize, layout, target, round_trip)
    return found


def _tiles(
    radices: tuple[int, ...], itemsize: int, layout: Layout, target: Target, round_trip: bool
) -> Iterator[Tile]:
    length = math.prod(radices)
    row_orders = [Order.ALONG] + [Order.FLAT] * (length * itemsize <= FLAT_BYTES)
    orders = {
        Layout.ROWS: [(order, order) for order in row_orders],
        Layout.COLUMNS: [(Order.ACROSS, Order.ACROSS)],
        Layout.COLUMNS_TO_ROWS: [(Order.ACROSS, order) for order in row_orders],
    }[layout]
    counts = {ceil_div(length // radix, rounds) for radix in radices for rounds in (1, 2, 3, 4)}
    for (load, store), threads in itertools.product(orders, sorted(counts)):
        for lines in _line_choices(length, threads, itemsize, load, store):
            tile = Tile(itemsize, radices, threads, lines, load, store, round_trip)
            if _fits(tile, target):
                spares = (TIGHT_REGISTERS, ROOMY_REGISTERS)
                for blocks in sorted({_resident_blocks(tile, n, target) for n in spares} - {0}):
                    yield replace(tile, resident_blocks=blocks)


def _line_choices(length: int, threads: int, itemsize: int, load: Order, store: Order) -> list[int]:
    def filling(unit: int) -> set[int]:
        return {max(1, block // threads // unit) * unit for block in BLOCK_THREADS}

    if load is Order.ALONG:
        return sorted(filling(1))
    if store is Order.FLAT:
        # A sweep covers whole lines at each step, and should start on a 32-byte sector.
        unit = length // threads * (4 // math.gcd(length, 4))
        return sorted(filling(unit)) if length % threads == 0 else []
    widest = CACHE_LINE_BYTES // itemsize
    narrow = {widest >> shift for shift in range(widest.bit_length())}
    return sorted(filling(widest) | (narrow if threads * widest > max(BLOCK_THREADS) else set()))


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


def cost(tile: Tile, target: Target) -> float:
    """Ranks the tiles of one length. The weights are fitted to `python -m benchmarks.tiles`."""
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
        + 0.04 * _wasted_share(tile, tile.load, tile.radices[0])
        + 0.04 * _wasted_share(tile, tile.store, tile.radices[-1])
        # Threads that hold more are fewer, and hide less latency.
        + 0.11 * tile.points * tile.itemsize / 256
        # A large last butterfly holds its stores back, and then issues them in one burst.
        + 0.03 * max(0, last_radix / 8 - 1)
        # Tiny blocks finish faster than the GPU starts them.
        + 0.06 * max(0, 2048 / (tile.lines * tile.length * tile.itemsize) - 1)
        + 0.02 * ragged_stages
        + 0.03 * tight
    )


def _wasted_share(tile: Tile, order: Order, radix: int) -> float:
    """The bytes of cache lines that a warp's access touches and does not want, per wanted byte."""
    if order is Order.ALONG:
        butterflies = tile.length // radix
        run, step = min(tile.threads, butterflies), math.gcd(tile.threads, butterflies)
    else:
        run = step = tile.lines if order is Order.ACROSS else tile.block
    alignment = math.gcd(step * tile.itemsize, CACHE_LINE_BYTES)
    return (CACHE_LINE_BYTES - alignment) / (min(run, WARP_SIZE) * tile.itemsize)

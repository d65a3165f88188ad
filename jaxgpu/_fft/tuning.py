"""Chooses a Tile by a cost model. benchmarks/tiles.py times the candidates to check it."""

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

MAX_RADIX = 32
MAX_TILE_BYTES = 128 * 1024
MAX_THREAD_BYTES = 400
FLAT_BYTES = 2048
BLOCK_THREADS = (64, 128, 256)
SPARE_REGISTERS = (32, 56)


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
    return min(tiles, key=lambda tile: cost(tile), default=None)


def candidates(
    length: int, itemsize: int, layout: Layout, target: Target, round_trip: bool = False
) -> Iterator[Tile]:
    if length * itemsize > MAX_TILE_BYTES:
        return
    row_orders = [Order.ALONG] + [Order.FLAT] * (length * itemsize <= FLAT_BYTES)
    orders = {
        Layout.ROWS: [(order, order) for order in row_orders],
        Layout.COLUMNS: [(Order.ACROSS, Order.ACROSS)],
        Layout.COLUMNS_TO_ROWS: [(Order.ACROSS, order) for order in row_orders],
    }[layout]
    for radices, (load, store) in itertools.product(_radix_choices(length), orders):
        counts = {ceil_div(length // r, rounds) for r in radices for rounds in (1, 2, 3, 4)}
        for threads in sorted(counts):
            for lines in _line_choices(length, threads, itemsize, load, store):
                tile = Tile(itemsize, radices, threads, lines, load, store, round_trip)
                if _fits(tile, target):
                    fitting = {_resident_blocks(tile, spare, target) for spare in SPARE_REGISTERS}
                    for blocks in sorted(fitting - {0}):
                        yield replace(tile, resident_blocks=blocks)


def _radix_choices(length: int) -> list[tuple[int, ...]]:
    """Those with the fewest stages, and those with one more."""
    fewest = next(n for n in itertools.count(1) if any(factorisations(length, n, MAX_RADIX)))
    return [r for count in (fewest, fewest + 1) for r in factorisations(length, count, MAX_RADIX)]


def _line_choices(length: int, threads: int, itemsize: int, load: Order, store: Order) -> list[int]:
    def filling(unit: int) -> set[int]:
        return {max(1, block // threads // unit) * unit for block in BLOCK_THREADS}

    if load is Order.ALONG:
        return sorted(filling(1))
    if store is Order.FLAT:
        # A sweep covers whole lines at each step, and should start on a 32-byte sector.
        unit = length // threads * (4 // math.gcd(length, 4))
        return sorted(filling(unit)) if length % threads == 0 else []
    widest = 128 // itemsize
    narrow = {widest >> shift for shift in range(widest.bit_length())}
    return sorted(filling(widest) | (narrow if threads * widest > 256 else set()))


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
    registers = tile.points * words + spare * (2 + words) // 4 + 16 * tile.round_trip
    if registers > MAX_THREAD_REGISTERS:
        return 0
    # Each quarter of a multiprocessor has its own registers, which it deals out eight at a time.
    by_registers = 4 * (SM_REGISTERS // 4 // (WARP_SIZE * round_up(registers, 8))) // warps
    by_shared = (target.shared_bytes + 1024) // (tile.shared_bytes + 1024)
    return min(by_registers, by_shared, target.sm_threads // WARP_SIZE // warps, target.sm_blocks)


def cost(tile: Tile) -> float:
    lanes = round_up(tile.block, WARP_SIZE) / tile.lines
    work = sum(r * tile.rounds(r) * lanes / tile.length for r in tile.radices)
    total = work + tile.exchanges
    for order, radix in ((tile.load, tile.radices[0]), (tile.store, tile.radices[-1])):
        run = {Order.ALONG: min(tile.threads, tile.length // radix), Order.ACROSS: tile.lines}
        total += 2 * max(0, 128 / (run.get(order, 32) * tile.itemsize) - 1)
    total += abs(tile.points * tile.itemsize - 128) / 128
    total += 1 / tile.resident_blocks + abs(tile.block - 128) / 2048
    return total

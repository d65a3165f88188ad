"""This module lists the Tiles that could meet a TileRequest, and chooses among them by cost."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from jaxgpu._fft.cuda.tile import WIDE, ThreadOrder, Tile, TileRequest
from jaxgpu._fft.cuda.tile_costs import cost, resident_blocks
from jaxgpu._fft.cuda.tuning import Tuning
from jaxgpu._fft.lengths import factorisations, floor_power_of_two, prime_factors
from jaxgpu._program.sizes import CACHE_LINE_BYTES, ceil_div, round_up
from jaxgpu._program.target import MAX_BLOCK_THREADS, WARP_SIZE, Target


class KernelTiles(NamedTuple):
    """These tiles have blocks of one size, so their passes can share a kernel."""

    cost: float
    tiles: tuple[Tile, ...]


def largest_prime_radix(itemsize: int, tuning: Tuning) -> int:
    """Returns the most points of that size that one thread's butterfly can have."""
    return tuning.max_thread_bytes // itemsize


def multiprocessor_share(nbytes: int, tuning: Tuning) -> int | None:
    """Returns each multiprocessor's bytes of an array, or None if they would fill any tile.

    The share is a power of two, so that many sizes of batch get the same kernel.
    """
    share = max(tuning.least_share_bytes, floor_power_of_two(nbytes // tuning.multiprocessors))
    return share if share < tuning.max_tile_bytes else None


def takes_slabs(inner: int, line_bytes: int, tuning: Tuning) -> bool:
    """Says whether a block should hold all `inner` columns, which are then contiguous."""
    limit = tuning.max_tile_bytes // (1 if inner < tuning.narrow_slab_columns else 2)
    few = inner <= tuning.max_slab_columns and inner % WARP_SIZE != 0
    return inner == 1 or (few and inner * line_bytes <= limit)


@functools.lru_cache(maxsize=256)
def ranked(request: TileRequest, target: Target, tuning: Tuning) -> tuple[Tile, ...]:
    """Returns the cheapest Tile for each shape of block, with the best first. There may be none."""
    best: dict[tuple[int, int], Tile] = {}
    for tile in candidates(request, target, tuning):
        best.setdefault((tile.threads, tile.lines), tile)
    return tuple(best.values())[: tuning.shortlist]


def best_together(
    requests: Sequence[TileRequest], target: Target, tuning: Tuning
) -> KernelTiles | None:
    """Returns the cheapest Tiles that can share a kernel, if any can."""
    requests = [replace(each, shares_kernel=True, share_bytes=None) for each in requests]
    depth = tuning.shortlist if len(requests) == 2 else tuning.shortlist // 2
    found = []
    for chosen in itertools.product(*(ranked(each, target, tuning)[:depth] for each in requests)):
        block = max(tile.block for tile in chosen)
        grown = [
            (_grown(tile, request, block, target, tuning), request)
            for tile, request in zip(chosen, requests, strict=True)
        ]
        for spare in (tuning.tight_registers, tuning.roomy_registers):
            if blocks := min(resident_blocks(*each, spare, target, tuning) for each in grown):
                tiles = tuple(replace(tile, resident_blocks=blocks) for tile, _ in grown)
                costs = (cost(*each, target, tuning) for each in zip(tiles, requests, strict=True))
                found.append(KernelTiles(sum(costs), tiles))
    return min(found, key=lambda each: each.cost, default=None)


def _grown(tile: Tile, request: TileRequest, block: int, target: Target, tuning: Tuning) -> Tile:
    """Returns the tile in a block of that many threads, with more lines if it may have them."""
    wider = replace(tile, lines=tile.lines * (block // tile.block))
    if not request.lines and _fits(wider, target, tuning):
        tile = wider
    return replace(tile, idle=block - tile.block)


def candidates(request: TileRequest, target: Target, tuning: Tuning) -> list[Tile]:
    """Returns every Tile that the search considers, with the cheapest first."""
    if not _holds(request.lines or 1, request.length * request.itemsize, tuning):
        return []
    spares = tuning.tight_registers, tuning.roomy_registers
    tiles = _with_few_stages(request, spares, target, tuning)
    light = not request.convolves or (request.inverts and not request.heavy)
    rows = (request.load.columns, request.store.columns) == (1, 1)
    if not tiles and light and rows and not request.totals:
        squeezed = _with_few_stages(request, (tuning.squeezed_registers,), target, tuning)
        tiles = [tile for tile in squeezed if len(tile.radices) <= tuning.max_squeezed_stages]
    return sorted(tiles, key=lambda tile: cost(tile, request, target, tuning))


def _with_few_stages(
    request: TileRequest, spares: tuple[int, ...], target: Target, tuning: Tuning
) -> list[Tile]:
    """Lists the tiles with the fewest stages or one more, and others only if none of those fit."""
    length = request.length
    tiles: list[Tile] = []
    fewest = fewest_stages(length, tuning)
    for stages in range(fewest, length.bit_length() + 1):
        if tiles and stages > fewest + 1:
            break
        for radices in _radix_lists(length, stages, tuning.max_radix):
            tiles += _tiles(radices, request, spares, target, tuning)
    return tiles


def fewest_stages(length: int, tuning: Tuning) -> int:
    counts = itertools.count(1)
    return next(stages for stages in counts if any(_radix_lists(length, stages, tuning.max_radix)))


def _radix_lists(length: int, stages: int, max_radix: int) -> Iterator[tuple[int, ...]]:
    for radices in factorisations(length, stages, max((max_radix, *prime_factors(length)))):
        if all(radix <= max_radix or len(prime_factors(radix)) == 1 for radix in radices):
            yield radices


def _tiles(
    radices: tuple[int, ...],
    request: TileRequest,
    spares: tuple[int, ...],
    target: Target,
    tuning: Tuning,
) -> Iterator[Tile]:
    """Yields the tiles with these radices, at the occupancy that each of `spares` allows."""
    orders = list(itertools.product(request.load.orders, request.store.orders))
    if request.load == request.store:
        orders = [(order, order) for order in request.load.orders]
    all_rounds = range(1, tuning.max_rounds + 1)
    counts = {ceil_div(request.length // r, rounds) for r in radices for rounds in all_rounds}
    for (load, store), threads in itertools.product(orders, sorted(counts)):
        copied = ThreadOrder.COPIED in (load, store)
        for lines in _line_counts(request, threads, copied, tuning.block_threads):
            tile = Tile(request.itemsize, radices, threads, lines, load, store, request.convolves)
            if _fits(tile, target, tuning):
                occupancies = {resident_blocks(tile, request, n, target, tuning) for n in spares}
                for blocks in sorted(occupancies - {0}):
                    yield replace(tile, resident_blocks=blocks)


@functools.lru_cache(maxsize=256)
def _line_counts(
    request: TileRequest, threads: int, copied: bool, block_threads: tuple[int, ...]
) -> list[int]:
    """Lists the numbers of lines to try in a block that has `threads` threads on each."""

    def filling(unit: int) -> set[int]:
        return {max(1, block // threads // unit) * unit for block in block_threads}

    if request.lines:
        return [request.lines]
    slab = max(1, request.load.columns, request.store.columns)
    wide = [side.itemsize for side in (request.load, request.store) if side.columns == WIDE]
    if wide:
        widest = min(CACHE_LINE_BYTES // min(wide), WARP_SIZE) * request.runs
        narrow = {widest >> shift for shift in range((widest // request.runs).bit_length())}
        widths = filling(widest) | (narrow if threads * widest > max(block_threads) else set())
        return sorted({round_up(width, slab) for width in widths})
    # With a power of two of slabs, copies meet the fewest bank conflicts and start on sectors.
    least, most = min(block_threads), 2 * max(block_threads)
    doubled = {slab << n for n in range(9) if least <= threads * (slab << n) <= most}
    return sorted(filling(slab) | (doubled if copied or slab > 1 else set()))


def _holds(lines: int, line_bytes: int, tuning: Tuning) -> bool:
    return lines * line_bytes <= (tuning.max_tile_bytes if lines > 1 else tuning.max_line_bytes)


def _fits(tile: Tile, target: Target, tuning: Tuning) -> bool:
    return (
        tile.block <= MAX_BLOCK_THREADS
        and tile.points * tile.itemsize <= tuning.max_thread_bytes
        and _holds(tile.lines, tile.length * tile.itemsize, tuning)
        and tile.shared_bytes <= target.shared_bytes
    )

"""Splits a smooth length into the tiles of its passes."""

from collections.abc import Callable, Sequence

from jaxgpu._fft.factors import factorisations
from jaxgpu._fft.tile import Order, Tile
from jaxgpu._fft.tuning import MAX_TILE_BYTES

# One digit reversal in the first pass can put three factors in order, and three reach past any
# array that a GPU holds.
MAX_PASSES = 3
# A pass over columns moves at least a 32-byte sector for each point, so a narrower tile is slower
# than another pass would be.
_SECTOR_BYTES = 32


def split(length: int, tile_of: Callable[[int, int, int], Tile | None]) -> Sequence[Tile] | None:
    """The tiles of the fewest passes that make up `length`, or None if there are none.

    `tile_of(factor, index, count)` is the tile of pass `index` out of `count`.
    """
    for count in range(1, MAX_PASSES + 1):
        # The most even split has the shortest lines, and so the widest tiles.
        factors = min(factorisations(length, count, MAX_TILE_BYTES), default=None)
        if factors is None:
            continue
        tiles = [tile_of(factor, i, count) for i, factor in enumerate(reversed(factors))]
        found = [tile for tile in tiles if tile and (count == MAX_PASSES or _coalesces(tile))]
        if len(found) == count:
            return found
    return None


def _coalesces(tile: Tile) -> bool:
    return tile.load is not Order.ACROSS or tile.lines * tile.itemsize >= _SECTOR_BYTES

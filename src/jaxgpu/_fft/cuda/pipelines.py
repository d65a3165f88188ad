"""Passes in one launch, whose blocks take turns so that the intermediates stay in the L2 cache.

The passes' work falls into independent *pieces*: whole transforms or planes, or strips of their
columns where those are too large. A few pieces make a *group*, and csrc/cuda/fft/kernels.cuh has
the order in which the groups' tiles run. Sizes here are of the first intermediate.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from jaxgpu._fft.cuda import launches, orders, tile_search
from jaxgpu._fft.cuda.passes import Pass, Work
from jaxgpu._fft.cuda.tile import Tile
from jaxgpu._fft.lengths import floor_power_of_two
from jaxgpu._program.expression import Argument, aggregate
from jaxgpu._program.model import Buffer, Launch, Role, Scalar, read, write
from jaxgpu._program.sizes import ceil_div
from jaxgpu._program.stub import template
from jaxgpu._program.target import Target

PIPELINE_BYTES = 32 * 2**20  # anything smaller stays in the cache between two launches
GROUP_BYTES = 2**20  # to aim for
MAX_GROUP_BYTES = 9 * 2**20  # a larger group starts to leave the cache before its second pass
MAX_PIECE_BYTES = 17 * 2**20  # up to here, enough stays for two passes of a piece with no strips
# How far each later pass trails: about what the resident blocks have in hand, so it seldom waits.
LAG_BYTES = 7 * 2**20
_STRIP_WIDTHS = (128, 64, 40, 32, 24, 20, 16, 12, 8)  # whole sectors of complex numbers
_TICKET_BYTES = 16


def pays(nbytes: int, target: Target) -> bool:
    return target.large_cache and nbytes >= PIPELINE_BYTES


def strip_width(columns: int, column_bytes: int) -> int | None:
    """Of the strips that wide rows divide into, if any will do."""
    if columns <= 64:  # they may be slabs, which have to stay whole
        return None
    widths = [width for width in _STRIP_WIDTHS if columns % width == 0]
    # A cache line of columns at least, and more while the strip stays small.
    good = [w for w in widths if w * column_bytes <= max(2 * GROUP_BYTES, 16 * column_bytes)]
    choices = [*good, *widths[::-1]]
    return next((width for width in choices if width * column_bytes <= MAX_GROUP_BYTES), None)


@dataclass(frozen=True)
class Pipeline:
    passes: Sequence[Pass]
    tiles: Sequence[Tile]
    buffers: Sequence[Buffer]
    """Before, between and after the passes."""
    batch: int
    """How many whole transforms or planes there are."""
    columns: int
    width: int
    """Each has `columns` that no pass mixes, and a piece is `width` of them."""

    @classmethod
    def of(
        cls, passes: Sequence[Pass], buffers: Sequence[Buffer], target: Target
    ) -> "Pipeline | None":
        nbytes, batch = passes[0].target.array.nbytes, min(each.outer for each in passes)
        if not pays(nbytes, target) or not all(each.keeps_lines for each in passes):
            return None
        # One group's results must not land on what a later group has yet to read.
        for (i, first), (j, second) in itertools.combinations(enumerate(passes), 2):
            arrays = first.source.array, second.target.array
            if buffers[i] == buffers[j + 1] and len({(a.nbytes, a.itemsize) for a in arrays}) > 1:
                return None
        # A transform that convolves keeps the multiprocessors busy as it is, and would cost the
        # other pass its occupancy.
        if any(each.method.round_trip and not each.method.turns for each in passes):
            return None
        columns = min(each.inner for each in passes) * passes[0].kept_apart
        width: int | None = columns
        if nbytes // batch > MAX_GROUP_BYTES:
            twins = any(each.has_twins for each in passes)
            width = None if twins else strip_width(columns, nbytes // batch // columns)
            if not width and len(passes) == 2 and nbytes // batch <= MAX_PIECE_BYTES:
                width = columns
        best = width and tile_search.best_together([each.demand() for each in passes], target)
        if not (best and width):
            return None
        # With a convolution's arithmetic, awkward tiles can be slower than a trip for each pass.
        if any(each.method.turns for each in passes) and best[0] > len(passes):
            return None
        return cls(passes, best[1], buffers, batch, columns, width)

    @property
    def pieces(self) -> int:
        return self.batch * (self.columns // self.width)

    @property
    def least_group_bytes(self) -> int:
        return self.passes[0].target.array.nbytes // self.pieces

    @property
    def group(self) -> int:
        """In pieces."""
        return floor_power_of_two(GROUP_BYTES // self.least_group_bytes)

    @property
    def groups(self) -> int:
        return ceil_div(self.pieces, self.group)

    def launch(self, name: str, target: Target) -> Launch:
        """`name` is for its counters."""
        lag = min(self.groups, ceil_div(LAG_BYTES, self.group * self.least_group_bytes))
        sizes = self.group, self.pieces - (self.groups - 1) * self.group
        counts = [
            [ceil_div(size * each.lines // self.pieces, tile.lines) for size in sizes]
            for each, tile in zip(self.passes, self.tiles, strict=True)
        ]
        waits = len(self.passes) - 1
        counters = Buffer(name, Role.FLAGS, np.dtype(np.uint64), 1 + waits * self.groups)
        works = list(map(self._work, range(len(self.passes))))
        works[0].shared_bytes = max(works[0].shared_bytes, _TICKET_BYTES)
        tiles = (aggregate("Tiles", *map(Scalar, count)) for count in counts)
        arguments: list[Argument] = [
            *(write(counters), Scalar(self.groups), orders.order(self.passes, self.groups)),
            Scalar(lag),
            aggregate(template("Round", len(counts)), *tiles),
            *map(launches.function, works),
        ]
        grid = (self.groups + waits * lag) * sum(count for count, _ in counts)
        return launches.launch("pipeline", "pipeline", arguments, works, grid, target)

    def _work(self, turn: int) -> Work:
        each, (source, target) = self.passes[turn], self.buffers[turn : turn + 2]
        # The source passes through the cache without pushing the intermediate out, unless other
        # blocks want the same sectors.
        shared = each.demand().load.ragged or (each.source.scattered and each.parts > 1)
        # So does the result, where the intermediates leave no room to spare.
        waits = len(self.passes) - 1
        leaves = turn == waits and (waits > 1 or self.least_group_bytes > MAX_GROUP_BYTES)
        once = (turn == 0 and source != target) or (turn == waits > 1)
        load = each.source.array.in_memory(read(source), once and not shared)
        store = each.target.array.in_memory(write(target), leaves)
        lines = each.numbering(self.tiles[turn], self.group * each.lines // self.pieces)
        if self.width < self.columns:
            lines = aggregate("Strips", lines, each.lines // self.batch, self.columns, self.width)
        return each.work(self.tiles[turn], load, store, lines)

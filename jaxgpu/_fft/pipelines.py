"""Two passes in one launch, whose blocks take turns so that the intermediate stays in the L2 cache.

The passes' work falls into independent *pieces*: whole transforms or planes, or strips of their
columns where those are too large. A few pieces make a *group*, and csrc/cuda/fft/kernels.cuh has
the order in which the groups' tiles run. Sizes here are of the intermediate.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from jaxgpu._fft import launches, tuning
from jaxgpu._fft.factors import power_of_two
from jaxgpu._fft.passes import Pass, Work
from jaxgpu._fft.tile import Tile
from jaxgpu._program.model import Buffer, Launch, Scalar, read, write
from jaxgpu._program.sizes import ceil_div
from jaxgpu._program.stub import Expression, Make
from jaxgpu._program.target import Target

PIPELINE_BYTES = 32 * 2**20  # anything smaller stays in the cache between two launches
GROUP_BYTES = 2**20  # to aim for
MAX_GROUP_BYTES = 9 * 2**20  # a larger group leaves the cache before its second pass
# How far the second pass trails: about what the resident blocks have in hand, so it seldom waits.
LAG_BYTES = 7 * 2**20
_STRIP_WIDTHS = (128, 64, 40, 32, 24, 20, 16, 12, 8)  # whole sectors of complex numbers
_TICKET_BYTES = 16
TURNS = False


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
    passes: tuple[Pass, Pass]
    tiles: tuple[Tile, ...]
    batch: int
    """How many whole transforms or planes there are."""
    columns: int
    width: int
    """Each has `columns` that neither pass mixes, and a piece is `width` of them."""

    @classmethod
    def of(cls, first: Pass, second: Pass, overwrites: bool, target: Target) -> "Pipeline | None":
        """`overwrites` says whether the second pass's target is the first one's source."""
        nbytes, batch = first.target.array.nbytes, min(first.outer, second.outer)
        layouts = {
            (array.nbytes, array.itemsize) for array in (first.source.array, second.target.array)
        }
        # One group's results must not land on what a later group has yet to read. And a convolution
        # keeps the multiprocessors busy as it is, and would cost the other pass its occupancy.
        if not pays(nbytes, target) or (overwrites and len(layouts) > 1):
            return None
        if any(e.method.round_trip and not (e.method.turns and TURNS) for e in (first, second)):
            return None
        if not (first.keeps_lines and second.keeps_lines):
            return None
        columns = min(first.inner, second.inner) * first.kept_apart
        width: int | None = columns
        if nbytes // batch > MAX_GROUP_BYTES:
            twins = first.has_twins or second.has_twins
            width = None if twins else strip_width(columns, nbytes // batch // columns)
        pair = width and tuning.best_together([first.demand(), second.demand()], target)
        return cls((first, second), pair[1], batch, columns, width) if pair and width else None

    @property
    def pieces(self) -> int:
        return self.batch * (self.columns // self.width)

    @property
    def least_group_bytes(self) -> int:
        return self.passes[0].target.array.nbytes // self.pieces

    @property
    def group(self) -> int:
        """In pieces."""
        return power_of_two(GROUP_BYTES // self.least_group_bytes)

    @property
    def groups(self) -> int:
        return ceil_div(self.pieces, self.group)

    def launch(self, buffers: Sequence[Buffer], counters: Buffer) -> Launch:
        """From the first of three buffers to the last."""
        lag = min(self.groups, ceil_div(LAG_BYTES, self.group * self.least_group_bytes))
        sizes = self.group, self.pieces - (self.groups - 1) * self.group
        counts = [
            [ceil_div(size * each.lines // self.pieces, tile.lines) for size in sizes]
            for each, tile in zip(self.passes, self.tiles, strict=True)
        ]
        works = [self._work(turn, buffers[turn], buffers[turn + 1]) for turn in (0, 1)]
        works[0].shared_bytes = max(works[0].shared_bytes, _TICKET_BYTES)
        arguments: list[Expression] = [
            *(write(counters), Scalar(self.groups), Scalar(lag)),
            *(Make("Tiles", *map(Scalar, count)) for count in counts),
            *map(launches.function, works),
        ]
        grid = (self.groups + lag) * (counts[0][0] + counts[1][0])
        return launches.launch("pipeline", "pipeline", arguments, works, grid)

    def _work(self, turn: int, source: Buffer, target: Buffer) -> Work:
        each = self.passes[turn]
        # The source passes through the cache without pushing the intermediate out, unless other
        # blocks want the same sectors.
        shared = each.demand().load.ragged or (each.source.scattered and each.parts > 1)
        once = turn == 0 and source != target and not shared
        load = each.source.array.in_memory(read(source), once)
        store = each.target.array.in_memory(write(target))
        lines = each.numbering(self.tiles[turn], self.group * each.lines // self.pieces)
        if self.width < self.columns:
            lines = Make("Strips", lines, each.lines // self.batch, self.columns, self.width)
        return each.work(self.tiles[turn], load, store, lines)

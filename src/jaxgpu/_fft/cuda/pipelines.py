"""This module runs several passes in one launch, so that their intermediates stay in the L2 cache.

The passes' work falls into independent *pieces*. A piece is a whole transform or plane, or a strip
of its columns if the whole is too large. A few pieces make a *group*, and
csrc/cuda/fft/kernels.cuh has the order in which the groups' tiles run. Sizes in bytes here are
those of the first intermediate.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from jaxgpu._fft.cuda import cache_hints, launches, tile_search
from jaxgpu._fft.cuda.arrays import PassArray
from jaxgpu._fft.cuda.kernels import FftLaunch, KernelKind
from jaxgpu._fft.cuda.pass_code import PassCode, line_numbering, tile_function
from jaxgpu._fft.cuda.passes import Pass
from jaxgpu._fft.cuda.tile import Tile
from jaxgpu._fft.cuda.tuning import Tuning
from jaxgpu._fft.lengths import floor_power_of_two
from jaxgpu._program.expression import Argument, Expression, aggregate
from jaxgpu._program.model import Buffer, Role, Scalar, read, write
from jaxgpu._program.sizes import CACHE_LINE_BYTES, ceil_div
from jaxgpu._program.stub import template
from jaxgpu._program.target import Target

_TICKET_BYTES = 16  # A block hands its ticket round in this much shared memory.
_CACHE_LINE_COLUMNS = CACHE_LINE_BYTES // 8  # This many columns of complex64 fill a cache line.


def pays(nbytes: int, target: Target, tuning: Tuning) -> bool:
    """Says whether a pipeline is worthwhile for an intermediate of that size."""
    has_cache = target.large_cache or not tuning.pipelines_need_large_cache
    return has_cache and nbytes >= tuning.least_pipeline_bytes


def strip_width(columns: int, column_bytes: int, tuning: Tuning) -> int | None:
    """Returns the columns of each strip that wide rows divide into, or None if no width will do."""
    if columns <= tuning.max_slab_columns:  # The columns may be a slab, which has to stay whole.
        return None
    widths = [width for width in tuning.strip_widths if columns % width == 0]
    # A strip should have a cache line of columns, and more as long as it stays small.
    most_bytes = max(2 * tuning.group_bytes, _CACHE_LINE_COLUMNS * column_bytes)
    choices = [*(width for width in widths if width * column_bytes <= most_bytes), *widths[::-1]]
    return next((w for w in choices if w * column_bytes <= tuning.max_group_bytes), None)


@dataclass(frozen=True)
class Pipeline:
    """A Pipeline is two or three passes whose blocks work side by side, one pass behind another."""

    passes: Sequence[Pass]
    tiles: Sequence[Tile]
    buffers: Sequence[Buffer]
    """These buffers lie before, between and after the passes."""
    batch: int
    """The array has this many whole transforms or planes."""
    columns: int
    """Each transform or plane has this many columns that no pass mixes."""
    width: int
    """A piece is this many columns wide."""
    tuning: Tuning

    @classmethod
    def of(
        cls, passes: Sequence[Pass], buffers: Sequence[Buffer], target: Target, tuning: Tuning
    ) -> "Pipeline | None":
        """Returns a pipeline of those passes, or None if they are better off without one."""
        nbytes, batch = passes[0].destination.array.nbytes, min(each.outer for each in passes)
        if not pays(nbytes, target, tuning) or not all(each.keeps_lines for each in passes):
            return None
        # One group's results must not land on what a later group has yet to read.
        for (i, first), (j, second) in itertools.combinations(enumerate(passes), 2):
            arrays = first.source.array, second.destination.array
            if buffers[i] == buffers[j + 1] and len({(a.nbytes, a.itemsize) for a in arrays}) > 1:
                return None
        # Rader's and Bluestein's algorithms already keep the multiprocessors busy, and would lower
        # the other pass's occupancy.
        if any(each.method.convolves and not each.method.inverts for each in passes):
            return None
        columns = min(each.inner for each in passes) * passes[0].kept_apart
        width: int | None = columns
        if nbytes // batch > tuning.max_group_bytes:
            mirrored = any(each.has_mirrored_lines for each in passes)
            width = None if mirrored else strip_width(columns, nbytes // batch // columns, tuning)
            if not width and len(passes) == 2 and nbytes // batch <= tuning.max_piece_bytes:
                width = columns
        if not width:
            return None
        best = tile_search.best_together([each.request(tuning) for each in passes], target, tuning)
        # With a convolution's arithmetic, awkward tiles can be slower than a trip for each pass.
        if not best or (any(each.method.inverts for each in passes) and best.cost > len(passes)):
            return None
        return cls(passes, best.tiles, buffers, batch, columns, width, tuning)

    @property
    def pieces(self) -> int:
        return self.batch * (self.columns // self.width)

    @property
    def piece_bytes(self) -> int:
        return self.passes[0].destination.array.nbytes // self.pieces

    @property
    def group_pieces(self) -> int:
        return floor_power_of_two(self.tuning.group_bytes // self.piece_bytes)

    @property
    def groups(self) -> int:
        return ceil_div(self.pieces, self.group_pieces)

    @property
    def in_strips(self) -> bool:
        return self.width < self.columns

    @property
    def lag(self) -> int:
        """Returns the number of groups by which each pass trails the one before."""
        largest = max(each.destination.array.nbytes for each in self.passes)
        group_bytes = self.group_pieces * (largest // self.pieces)
        return min(self.groups, ceil_div(self.tuning.lag_bytes, group_bytes))

    @cached_property
    def slots(self) -> int:
        """Returns how many groups a ring for the intermediates holds, or 0 if they need none.

        A ring saves memory but not time, so it serves only where an epilogue keeps the passes from
        working in the result.
        """
        source, *between, _ = self.buffers
        is_apart = all(each.role is Role.WORKSPACE and each != source for each in between)
        is_apart = is_apart and self.passes[-1].destination.array.fused is not None
        order = launches.tile_order(self.passes, self.groups, self.tuning)
        slots = len(between) * self.lag + max(2, int(self.tuning.ring_slack * self.lag))
        fits = not self.in_strips and order == launches.IN_ORDER and slots < self.groups
        return slots if is_apart and fits else 0

    def _place(self, index: int, array: PassArray, name: str) -> tuple[PassArray, Buffer]:
        """Returns the array before the pass at `index` as it lies in memory, and its buffer."""
        buffer = self.buffers[index]
        if not (self.slots and 0 < index < len(self.passes)):
            return array, buffer
        nbytes = array.nbytes // self.pieces * self.group_pieces
        size = ceil_div(self.slots * nbytes, buffer.dtype.itemsize)
        ring = replace(buffer, name=f"{name}_{buffer.name}_ring", size=size)
        return replace(array, ring=(self.slots, nbytes)), ring

    def launch(self, name: str, target: Target) -> FftLaunch:
        """Returns the launch, whose own buffers have names that start with `name`."""
        groups, lag = self.groups, self.lag
        # Each pass has one count of tiles for a full group, and another for the last group.
        sizes = self.group_pieces, self.pieces - (groups - 1) * self.group_pieces
        counts = [
            [ceil_div(size * each.lines // self.pieces, tile.lines) for size in sizes]
            for each, tile in zip(self.passes, self.tiles, strict=True)
        ]
        waits = len(self.passes) - 1
        count = 1 + (waits + bool(self.slots)) * groups
        counters = Buffer(f"{name}_counters", Role.FLAGS, np.dtype(np.uint64), count)
        codes, functions = zip(*(self._code(i, name) for i in range(len(self.passes))), strict=True)
        tiles = (aggregate("GroupTiles", *map(Scalar, count)) for count in counts)
        arguments: list[Argument] = [
            write(counters),
            Scalar(groups),
            launches.tile_order(self.passes, groups, self.tuning),
            Scalar(lag),
            Scalar(self.slots),
            aggregate(template("PipelineRound", len(counts)), *tiles),
            *functions,
        ]
        grid = (groups + waits * lag) * sum(count for count, _ in counts)
        made = launches.launch(
            KernelKind.PIPELINE,
            arguments,
            codes,
            grid,
            target,
            least_shared_bytes=_TICKET_BYTES,
            function=template("pipeline", bool(self.slots)),
        )
        return replace(made, in_strips=self.in_strips)

    def _code(self, index: int, name: str) -> tuple[PassCode, Expression]:
        """Returns the code of the pass at `index`, and the function that runs it on a tile."""
        pass_, tile = self.passes[index], self.tiles[index]
        loaded, source = self._place(index, pass_.source.array, name)
        stored, destination = self._place(index + 1, pass_.destination.array, name)
        last = len(self.passes) - 1
        # The source goes through the cache without pushing the intermediate out, unless other
        # blocks want the same sectors.
        reads_once = (index == 0 and source != destination) or (
            index == last > 1 and not self.slots
        )
        shares_sectors = pass_.request(self.tuning).load.misaligned or (
            pass_.source.scattered and pass_.parts > 1
        )
        # The result leaves the cache early too, if the intermediates have no room to spare.
        is_crowded = bool(self.slots) or last > 1 or self.piece_bytes > self.tuning.max_group_bytes
        load = loaded.in_memory(read(source), reads_once and not shares_sectors)
        store = stored.in_memory(write(destination), index == last and is_crowded)
        numbering = line_numbering(pass_, tile, self.group_pieces * pass_.lines // self.pieces)
        if self.in_strips:
            together = pass_.lines // self.batch
            numbering = aggregate("Strips", numbering, together, self.columns, self.width)
        code = PassCode(pass_, tile, load, store, self.tuning, numbering)
        # A tile that straddles two strips has lines that are not in the order of their addresses.
        is_ordered = not self.in_strips or self.width % tile.lines == 0
        is_spent = index > 0 and source != destination and is_ordered
        hints = cache_hints.discarding(code, loaded, source) if is_spent else []
        return code, tile_function(code, after=hints)

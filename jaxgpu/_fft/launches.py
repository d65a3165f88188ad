"""Makes launches of passes: one alone, or two that keep their intermediate out of device memory."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from jaxgpu._fft import tuning
from jaxgpu._fft.arrays import Slabs
from jaxgpu._fft.passes import Pass, Work, calls
from jaxgpu._fft.tile import Order, Tile
from jaxgpu._program import stub
from jaxgpu._program.model import Buffer, Launch, Scalar, read, write
from jaxgpu._program.sizes import ceil_div
from jaxgpu._program.stub import Expression, Lambda, Make
from jaxgpu._program.target import Target

# What a block of small planes aims to hold.
PLANE_BYTES = (8 * 1024, 32 * 1024)
# A pipeline, by the bytes of its intermediate. A smaller one than PIPELINE_BYTES stays in the L2
# cache between two launches. A group is as many independent transforms as make GROUP_BYTES, and
# one may not exceed MAX_GROUP_BYTES, or it leaves the cache before its second pass. That pass
# trails by LAG_BYTES, about what the resident blocks have in hand, so that it seldom waits.
PIPELINE_BYTES = 32 * 2**20
GROUP_BYTES = 2**20
MAX_GROUP_BYTES = 9 * 2**20
LAG_BYTES = 6 * 2**20


def single(each: Pass, tile: Tile, source: Buffer, target: Buffer) -> Launch:
    work = _in_memory(each, tile, source, target, each.outer)
    grid = ceil_div(each.outer * each.lines_per_outer, tile.lines)
    return _launch(each.method.function, "single", [_function(work)], [work], grid)


@dataclass(frozen=True)
class Plane:
    """Passes along two axes by one block, which holds whole planes in shared memory."""

    passes: tuple[Pass, Pass]
    tiles: tuple[Tile, Tile]

    @classmethod
    def of(cls, first: Pass, second: Pass, target: Target) -> "Plane | None":
        if first.parts > 1 or second.parts > 1:
            return None
        planes = batch(first, second)
        lines = [each.outer // planes * each.inner for each in (first, second)]
        size = max(n * each.method.length for n, each in zip(lines, (first, second), strict=True))
        counts = {_power_of_two(aim // (size * first.dtype.itemsize)) for aim in PLANE_BYTES}
        demands = first.demand(whole_slabs=True), second.demand(whole_slabs=True)
        found = []
        for count in sorted(counts):
            a = replace(demands[0], store=_handed_on(demands[0].store, first), lines=count * lines[0])
            b = replace(demands[1], load=_handed_on(demands[1].load), lines=count * lines[1])
            if pair := tuning.best_pair(a, b, target):
                found.append((pair[0], cls((first, second), pair[1:])))
        fitting = [each for each in found if each[1]._shared_bytes <= target.shared_bytes]
        return min(fitting, key=lambda each: each[0])[1] if fitting else None

    @property
    def in_place(self) -> bool:
        """A block's planes start and end in the same bytes."""
        return self.passes[0].source.array.nbytes == self.passes[1].target.array.nbytes

    def launch(self, source: Buffer, target: Buffer) -> Launch:
        (first, second), layouts = self.passes, self._layouts
        ends = [
            (first.source.array.in_memory(read(source)), first.target.array.in_shared(layouts[0])),
            (second.source.array.in_shared(layouts[1]), second.target.array.in_memory(write(target))),
        ]
        works = [
            each.work(tile, *pair, each.outer)
            for each, tile, pair in zip(self.passes, self.tiles, ends, strict=True)
        ]
        works[0].shared_bytes = max(works[0].shared_bytes, self._shared_bytes)
        grid = ceil_div(first.outer * first.inner, self.tiles[0].lines)
        return _launch("plane", "single", [_function(*works)], works, grid)

    @property
    def _layouts(self) -> list[Slabs]:
        """Of the intermediate, for each pass. The slabs of the later axis are padded where they are
        the earlier axis's elements, so that neighbouring lines fall in different banks."""
        views = [self.passes[0].target.array.view, self.passes[1].source.array.view]
        index = max((0, 1), key=lambda i: (views[i].outer, -views[i].inner))
        later, earlier = views[index], views[1 - index]
        slab = later.length * later.inner
        pad = later.inner * (1 - later.length % 2) if earlier.inner == slab else 0
        step = earlier.inner + pad
        layouts = [
            Slabs(later.inner, slab + pad, later.inner),
            Slabs(earlier.inner, earlier.length * step, step),
        ]
        return layouts if index == 0 else layouts[::-1]

    @property
    def _shared_bytes(self) -> int:
        layout = self._layouts[0]
        slabs = self.tiles[0].lines // layout.columns
        return slabs * layout.slab_stride * self.passes[0].target.array.value.itemsize


@dataclass(frozen=True)
class Pipeline:
    """Two passes whose blocks take turns, so that the intermediate stays in the L2 cache."""

    passes: tuple[Pass, Pass]
    tiles: tuple[Tile, Tile]

    @classmethod
    def of(cls, first: Pass, second: Pass, target: Target) -> "Pipeline | None":
        nbytes = first.target.array.nbytes
        pays = nbytes >= PIPELINE_BYTES and nbytes // batch(first, second) <= MAX_GROUP_BYTES
        if not (pays and target.large_cache):
            return None
        pair = tuning.best_pair(first.demand(), second.demand(), target)
        return pair and cls((first, second), pair[1:])

    @property
    def group(self) -> int:
        """How many of the independent transforms make one."""
        return _power_of_two(GROUP_BYTES // self._transform_bytes)

    @property
    def groups(self) -> int:
        return ceil_div(batch(*self.passes), self.group)

    @property
    def _transform_bytes(self) -> int:
        return self.passes[0].target.array.nbytes // batch(*self.passes)

    def launch(self, buffers: Sequence[Buffer], counters: Buffer) -> Launch:
        """From the first of three buffers to the last."""
        count = batch(*self.passes)
        lag = min(self.groups, ceil_div(LAG_BYTES, self.group * self._transform_bytes))
        works, tile_counts, per_round = [], [], 0
        for i, (each, tile) in enumerate(zip(self.passes, self.tiles, strict=True)):
            outers = each.outer // count
            # The source passes through the cache without pushing the intermediate out.
            once = i == 0 and buffers[0] != buffers[1]
            works.append(_in_memory(each, tile, buffers[i], buffers[i + 1], self.group * outers, once))
            sizes = self.group, count - (self.groups - 1) * self.group
            tiles = [ceil_div(n * outers * each.lines_per_outer, tile.lines) for n in sizes]
            tile_counts.append(Make("Tiles", *map(Scalar, tiles)))
            per_round += tiles[0]
        schedule = [write(counters), Scalar(self.groups), Scalar(lag), *tile_counts]
        arguments = [*schedule, *map(_function, works)]
        return _launch("pipeline", "pipeline", arguments, works, (self.groups + lag) * per_round)


def batch(first: Pass, second: Pass) -> int:
    """How many independent transforms two passes make together."""
    return min(first.outer, second.outer)


def _power_of_two(most: int) -> int:
    return 1 << max(0, most.bit_length() - 1)


def _handed_on(side: tuning.Access, storing: Pass | None = None) -> tuning.Access:
    staged = storing is not None and storing.untangled is not None
    return tuning.Access(side.columns, 0, (Order.FLAT if staged else Order.ACROSS,))


def _in_memory(
    each: Pass, tile: Tile, source: Buffer, target: Buffer, group: int, once: bool = False
) -> Work:
    # A block that takes part of each cache line fetches the rest for its neighbours.
    array, wide = each.source.array, each.demand().load.columns == tuning.WIDE
    partial = wide and math.gcd(tile.lines, each.lines_per_outer) * array.itemsize % 128 != 0
    load = array.in_memory(read(source), once, whole_lines=partial)
    return each.work(tile, load, each.target.array.in_memory(write(target)), group)


def _function(*works: Work) -> Lambda:
    return Lambda("Place place", *calls(works))


def _launch(
    name: str, kernel: str, arguments: Sequence[Expression], works: Sequence[Work], grid: int
) -> Launch:
    return stub.launch(
        f"jaxgpu_{name}_{'_'.join(str(work.tile.length) for work in works)}",
        header="cuda/fft/kernels.cuh",
        function=kernel,
        arguments=arguments,
        grid=grid,
        block=works[0].tile.block,
        shared_bytes=max(16 * (kernel == "pipeline"), *(work.shared_bytes for work in works)),
        resident_blocks=works[0].tile.resident_blocks,
    )

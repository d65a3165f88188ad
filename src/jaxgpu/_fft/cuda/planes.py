"""Two axes of small arrays in one block, with the intermediates in shared memory."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

from jaxgpu._fft.cuda import launches, orders, tile_search
from jaxgpu._fft.cuda.arrays import Slabs
from jaxgpu._fft.cuda.demands import Access
from jaxgpu._fft.cuda.passes import Pass
from jaxgpu._fft.cuda.tile import Order, Tile
from jaxgpu._fft.lengths import floor_power_of_two
from jaxgpu._program.model import Buffer, Launch, Scalar, read, write
from jaxgpu._program.sizes import ceil_div
from jaxgpu._program.target import Target

PLANE_BYTES = (8 * 1024, 32 * 1024)  # for a block to aim at, where it holds several planes


@dataclass(frozen=True)
class Plane:
    """Passes along two axes by one block, which holds whole planes in shared memory. A convolution
    has a third, which comes back along the first axis."""

    passes: tuple[Pass, ...]
    tiles: tuple[Tile, ...]

    @classmethod
    def of(cls, passes: Sequence[Pass], target: Target) -> "Plane | None":
        if any(each.parts > 1 or not each.keeps_lines for each in passes):
            return None
        planes, itemsize = min(each.outer for each in passes), passes[0].dtype.itemsize
        lines = [each.outer // planes * each.inner for each in passes]
        size = max(n * each.method.length for n, each in zip(lines, passes, strict=True))
        # A few large planes are done sooner by more blocks.
        if size * itemsize > max(PLANE_BYTES) and planes < tile_search.MULTIPROCESSORS // 2:
            return None
        demands = [each.demand(whole_slabs=True) for each in passes]
        for i, storing in enumerate(passes[:-1]):
            demands[i] = replace(demands[i], store=_handed_on(demands[i].store, storing))
            demands[i + 1] = replace(demands[i + 1], load=_handed_on(demands[i + 1].load))
        found = []
        for count in sorted({floor_power_of_two(aim // (size * itemsize)) for aim in PLANE_BYTES}):
            sized = [replace(d, lines=count * n) for d, n in zip(demands, lines, strict=True)]
            if best := tile_search.best_together(sized, target):
                found.append((best[0], cls(tuple(passes), best[1])))
        fitting = [each for each in found if each[1]._shared_bytes <= target.shared_bytes]
        return min(fitting, key=lambda each: each[0])[1] if fitting else None

    @property
    def in_place(self) -> bool:
        """A block's planes start and end in the same bytes."""
        return self.passes[0].source.array.nbytes == self.passes[-1].target.array.nbytes

    def launch(self, source: Buffer, destination: Buffer, target: Target) -> Launch:
        ends = [self.passes[0].source.array.in_memory(read(source))]
        for first, second in itertools.pairwise(self.passes):
            written, reread = _layouts(first, second)
            ends += [first.target.array.in_shared(written), second.source.array.in_shared(reread)]
        ends.append(self.passes[-1].target.array.in_memory(write(destination)))
        works = list(map(Pass.work, self.passes, self.tiles, ends[::2], ends[1::2]))
        works[0].shared_bytes = max(works[0].shared_bytes, self._shared_bytes)
        grid = ceil_div(self.passes[0].lines, self.tiles[0].lines)
        arguments = Scalar(grid), orders.order(self.passes, grid), launches.function(*works)
        return launches.launch("plane", "single", arguments, works, grid, target)

    @property
    def _shared_bytes(self) -> int:
        sizes = []
        for tile, (first, second) in zip(self.tiles, itertools.pairwise(self.passes), strict=False):
            layout = _layouts(first, second)[0]
            slabs = tile.lines // layout.columns
            sizes.append(slabs * layout.slab_stride * first.target.array.value.itemsize)
        return max(sizes)


def _layouts(first: Pass, second: Pass) -> list[Slabs]:
    """Of their intermediate, for each. The slabs of the later axis are padded where they are the
    earlier axis's elements, so that neighbouring lines fall in different banks."""
    views = [first.target.array.view, second.source.array.view]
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


def _handed_on(side: Access, storing: Pass | None = None) -> Access:
    staged = storing is not None and storing.untangled is not None
    return Access(side.columns, 0, (Order.FLAT if staged else Order.ACROSS,))

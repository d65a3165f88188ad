"""Two axes of small arrays in one block, with the intermediate in shared memory."""

from dataclasses import dataclass, replace

from jaxgpu._fft import launches, tuning
from jaxgpu._fft.arrays import Slabs
from jaxgpu._fft.demands import Access
from jaxgpu._fft.factors import power_of_two
from jaxgpu._fft.passes import Pass
from jaxgpu._fft.tile import Order, Tile
from jaxgpu._program.model import Buffer, Launch, Scalar, read, write
from jaxgpu._program.sizes import ceil_div
from jaxgpu._program.target import Target

PLANE_BYTES = (8 * 1024, 32 * 1024)  # for a block to aim at, where it holds several planes


@dataclass(frozen=True)
class Plane:
    """Passes along two axes by one block, which holds whole planes in shared memory."""

    passes: tuple[Pass, Pass]
    tiles: tuple[Tile, Tile]

    @classmethod
    def of(cls, first: Pass, second: Pass, target: Target) -> "Plane | None":
        if first.parts > 1 or second.parts > 1:
            return None
        planes = min(first.outer, second.outer)
        lines = [each.outer // planes * each.inner for each in (first, second)]
        size = max(n * each.method.length for n, each in zip(lines, (first, second), strict=True))
        # A few large planes are done sooner by more blocks.
        if size * first.dtype.itemsize > max(PLANE_BYTES) and planes < tuning.MULTIPROCESSORS // 2:
            return None
        counts = {power_of_two(aim // (size * first.dtype.itemsize)) for aim in PLANE_BYTES}
        demands = first.demand(whole_slabs=True), second.demand(whole_slabs=True)
        found = []
        for count in sorted(counts):
            a = replace(
                demands[0], store=_handed_on(demands[0].store, first), lines=count * lines[0]
            )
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
            (
                second.source.array.in_shared(layouts[1]),
                second.target.array.in_memory(write(target)),
            ),
        ]
        works = [
            each.work(tile, *pair)
            for each, tile, pair in zip(self.passes, self.tiles, ends, strict=True)
        ]
        works[0].shared_bytes = max(works[0].shared_bytes, self._shared_bytes)
        grid = ceil_div(first.lines, self.tiles[0].lines)
        return launches.launch(
            "plane", "single", [Scalar(grid), launches.function(*works)], works, grid
        )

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


def _handed_on(side: Access, storing: Pass | None = None) -> Access:
    staged = storing is not None and storing.untangled is not None
    return Access(side.columns, 0, (Order.FLAT if staged else Order.ACROSS,))

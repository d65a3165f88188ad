"""This module runs the passes over two small axes in one block, through shared memory."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

from jaxgpu._fft.cuda import launches, tile_search
from jaxgpu._fft.cuda.arrays import Slabs
from jaxgpu._fft.cuda.kernels import FftLaunch, KernelKind
from jaxgpu._fft.cuda.pass_code import PassCode, tile_function
from jaxgpu._fft.cuda.passes import Pass
from jaxgpu._fft.cuda.tile import MemoryAccess, ThreadOrder, Tile
from jaxgpu._fft.cuda.tuning import Tuning
from jaxgpu._fft.lengths import floor_power_of_two
from jaxgpu._program.model import Buffer, Scalar, read, write
from jaxgpu._program.sizes import ceil_div
from jaxgpu._program.target import Target


@dataclass(frozen=True)
class Plane:
    """A Plane is a pass along each of two axes, by blocks that hold whole planes of the array.

    A convolution has a third pass, which inverts the first.
    """

    passes: tuple[Pass, ...]
    tiles: tuple[Tile, ...]

    @classmethod
    def of(cls, passes: Sequence[Pass], target: Target, tuning: Tuning) -> "Plane | None":
        """Returns those passes as a Plane, or None if a block cannot or should not hold one."""
        if any(each.parts > 1 or not each.keeps_lines for each in passes):
            return None
        planes = min(each.outer for each in passes)
        lines = [each.outer // planes * each.inner for each in passes]
        points = max(n * each.method.length for n, each in zip(lines, passes, strict=True))
        nbytes = points * passes[0].dtype.itemsize
        # A few large planes finish sooner if more blocks share them.
        if nbytes > max(tuning.plane_bytes) and planes < tuning.multiprocessors // 2:
            return None
        requests = [each.request(tuning, whole_slabs=True) for each in passes]
        for i, storing in enumerate(passes[:-1]):
            copied = storing.packed_points is not None
            requests[i] = replace(requests[i], store=_in_shared(requests[i].store, copied))
            requests[i + 1] = replace(requests[i + 1], load=_in_shared(requests[i + 1].load))
        found = []
        for count in sorted({floor_power_of_two(aim // nbytes) for aim in tuning.plane_bytes}):
            sized = [replace(r, lines=count * n) for r, n in zip(requests, lines, strict=True)]
            if best := tile_search.best_together(sized, target, tuning):
                found.append((best.cost, cls(tuple(passes), best.tiles)))
        fitting = [each for each in found if each[1]._shared_bytes <= target.shared_bytes]
        return min(fitting, key=lambda each: each[0])[1] if fitting else None

    @property
    def in_place(self) -> bool:
        """Says whether a block's planes would start and end in the same bytes of one buffer."""
        return self.passes[0].source.array.nbytes == self.passes[-1].destination.array.nbytes

    def launch(
        self, source: Buffer, destination: Buffer, target: Target, tuning: Tuning
    ) -> FftLaunch:
        loads, stores = [self.passes[0].source.array.in_memory(read(source))], []
        for first, second in itertools.pairwise(self.passes):
            written, reread = _slabs_between(first, second)
            stores.append(first.destination.array.in_shared(written))
            loads.append(second.source.array.in_shared(reread))
        stores.append(self.passes[-1].destination.array.in_memory(write(destination)))
        each_pass = zip(self.passes, self.tiles, loads, stores, strict=True)
        codes = [PassCode(*each, tuning) for each in each_pass]
        grid = ceil_div(self.passes[0].lines, self.tiles[0].lines)
        order = launches.tile_order(self.passes, grid, tuning)
        arguments = Scalar(grid), order, tile_function(*codes)
        return launches.launch(
            KernelKind.PLANE, arguments, codes, grid, target, least_shared_bytes=self._shared_bytes
        )

    @property
    def _shared_bytes(self) -> int:
        """Returns the size of the largest intermediate."""
        sizes = []
        for tile, (first, second) in zip(self.tiles, itertools.pairwise(self.passes), strict=False):
            slabs = _slabs_between(first, second)[0]
            count = tile.lines // slabs.columns
            sizes.append(count * slabs.slab_stride * first.destination.array.value.itemsize)
        return max(sizes)


def _slabs_between(first: Pass, second: Pass) -> list[Slabs]:
    """Returns the layout of the two passes' intermediate, as each of them sees it.

    If each position of the earlier axis holds exactly one slab of the later axis, the slabs are
    padded so that neighbouring lines fall in different banks.
    """
    views = [first.destination.array.view, second.source.array.view]
    index = max((0, 1), key=lambda i: (views[i].outer, -views[i].inner))
    later, earlier = views[index], views[1 - index]
    slab = later.length * later.inner
    pad = later.inner * (1 - later.length % 2) if earlier.inner == slab else 0
    stride = earlier.inner + pad
    layouts = [
        Slabs(later.inner, slab + pad, later.inner),
        Slabs(earlier.inner, earlier.length * stride, stride),
    ]
    return layouts if index == 0 else layouts[::-1]


def _in_shared(access: MemoryAccess, copied: bool = False) -> MemoryAccess:
    return MemoryAccess(access.columns, 0, (ThreadOrder.COPIED if copied else ThreadOrder.ACROSS,))

"""This module defines a Pass, which takes all the lines of an array through a kernel once.

A Pass does not yet know its Tile or its buffers. pass_code.py writes its C++ once it has both.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from jaxgpu._fft.cuda.arrays import Endpoint, PassArray
from jaxgpu._fft.cuda.dft_methods import Method
from jaxgpu._fft.cuda.tile import WIDE, MemoryAccess, ThreadOrder, TileRequest
from jaxgpu._fft.cuda.tile_search import multiprocessor_share, takes_slabs
from jaxgpu._fft.cuda.tuning import Tuning
from jaxgpu._program.sizes import CACHE_LINE_BYTES, SECTOR_BYTES, ceil_div


class SharedSpectrum(NamedTuple):
    """The lines of a pass make `members` equal runs, which all multiply by the same spectrum."""

    members: int
    nbytes: int


class Columns(NamedTuple):
    """Fused code stores the rows of a pass as the columns of matrices that have this `width`."""

    width: int
    are_whole: bool
    """This is set if each position of a line makes one element of its column."""

    def is_narrow(self, lines: int) -> bool:
        """Says whether a tile of so many lines holds most of a matrix, and shares few sectors."""
        return self.width < 2 * lines


@dataclass(frozen=True)
class Pass:
    """A Pass cuts the axis into `parts` lines, and applies `method` to each."""

    method: Method
    source: Endpoint
    destination: Endpoint
    parts: int = 1
    loads_rows: bool = True
    """This is set if the points of a line are neighbours along the source's axis."""
    stores_rows: bool = True
    """This is set if the points of a line are neighbours along the destination's axis."""
    in_place: bool = False
    """This is set if the source and the destination may be the same memory."""
    packed_points: int | None = None
    """If this is given, the pass finishes a real axis that is packed into so many points. It does
    the real-FFT post-processing, and the destination takes the bins at `strided(points, parts)`."""
    kept_apart: int = 1
    """Neither this pass nor the next mixes points whose positions differ modulo this number."""
    shared_spectrum: SharedSpectrum | None = None

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.source.array.precision

    @property
    def outer(self) -> int:
        return self.source.array.batch.outer

    @property
    def inner(self) -> int:
        return self.source.array.batch.inner

    @property
    def lines(self) -> int:
        each_axis = 2 * self.mirrored_pairs if self.has_mirrored_lines else self.parts
        return self.outer * self.inner * each_axis

    @property
    def shared_arrays(self) -> list[SharedSpectrum]:
        """Lists what the lines of the pass have in common: a spectrum, or what fused code loads."""
        found = [self.shared_spectrum] if self.shared_spectrum else []
        for code in filter(None, (self.source.array.fused, self.destination.array.fused)):
            members, nbytes = code.shared_along_batch()
            found += [SharedSpectrum(members, nbytes)] * (self.outer % members == 0)
        return found

    @property
    def keeps_lines(self) -> bool:
        return self.source.array.keeps_lines and self.destination.array.keeps_lines

    @property
    def has_mirrored_lines(self) -> bool:
        """Says whether a block takes its lines in pairs, so that bins k and m - k can meet."""
        return self.packed_points is not None and self.parts > 1

    @property
    def mirrored_pairs(self) -> int:
        """Returns the number of pairs along the axis. A line may be paired with itself."""
        assert self.packed_points is not None
        return (self.parts + 2 - self.packed_points % self.parts % 2) // 2

    def transposed_itemsize(self, endpoint: Endpoint) -> int | None:
        """Returns the bytes of an element, if fused code finds the rows of a pass as columns."""
        code = endpoint.array.fused
        if not code or self.parts > 1 or self.inner > 1 or code.directions.keys() != {-2}:
            return None
        return code.directions[-2]

    @property
    def misaligned_columns(self) -> Columns | None:
        """Finds any matrices whose rows start within sectors, and whose columns the pass stores."""
        array, itemsize = self.destination.array, self.transposed_itemsize(self.destination)
        if not (array.fused and itemsize):
            return None
        shape = max((each.shape for each in array.fused.stored), key=math.prod)
        width = next((size for size in reversed(shape) if size > 1), 1)
        # A convolution's arrays have adapters of their own.
        are_whole = type(array) is PassArray and math.prod(shape) == array.view.size
        return Columns(width, are_whole) if width * itemsize % SECTOR_BYTES else None

    @property
    def loads_pairs(self) -> bool:
        """Says whether a copy loads bins k and m - k together, and does their pre-processing.

        Stages would load each bin twice. That costs rows little, but columns miss the L1 cache.
        """
        is_packed = getattr(self.source.adapter, "name", None) == "RealPreProcessed"
        return is_packed and bool(self.transposed_itemsize(self.source))

    @property
    def stores_pairs(self) -> bool:
        """Says whether the post-processing makes bins k and m - k together, which suits columns."""
        return self.packed_points is not None and bool(self.transposed_itemsize(self.destination))

    def trips(self, stored_bytes: int) -> float:
        """Returns the pass's traffic in trips, to the next eighth, if it stores so many bytes."""
        trip = 2 * self.lines * self.method.points * self.dtype.itemsize
        return min(1, ceil_div(8 * (self.source.array.moved_bytes + stored_bytes), trip) / 8)

    def alignment(self, array: PassArray) -> int:
        """Returns the alignment in bytes of the places where a point's run of columns starts."""
        if self.has_mirrored_lines or array.widened:
            return array.itemsize
        return self.inner * math.gcd(self.parts, array.view.length) * array.itemsize

    def request(self, tuning: Tuning, whole_slabs: bool = False) -> TileRequest:
        """Returns what a Tile has to do for this pass. `whole_slabs` keeps each slab in a block."""
        method = self.method
        line_bytes = method.length * self.dtype.itemsize
        whole_slabs = whole_slabs or takes_slabs(self.inner, line_bytes, tuning)
        sparse = tuning.inverting_copied_bytes if method.inverts else tuning.sparse_copied_bytes

        def access(endpoint: Endpoint, rows: bool, copied: bool, scattered: bool) -> MemoryAccess:
            array = endpoint.array
            if itemsize := self.transposed_itemsize(endpoint):
                order = ThreadOrder.COPIED if copied else ThreadOrder.ACROSS
                misaligned = endpoint is self.destination and bool(self.misaligned_columns)
                return MemoryAccess(WIDE, itemsize, (order,), endpoint.scattered, misaligned)
            columns = self.inner if rows and whole_slabs else WIDE
            direct = ThreadOrder.ALONG if columns == 1 else ThreadOrder.ACROSS
            narrow = columns != WIDE and columns * array.itemsize < CACHE_LINE_BYTES
            # A copy pays for short lines only if the copy is dense.
            short = columns * line_bytes <= tuning.copied_bytes
            short = short and (self.parts == 1 or endpoint.is_dense)
            short = short and (array.is_plain or columns * line_bytes <= sparse)
            orders = (direct, ThreadOrder.COPIED) if narrow and short else (direct,)
            if copied or (narrow and scattered):
                orders = (ThreadOrder.COPIED,)
            misaligned = columns == WIDE and self.alignment(array) % SECTOR_BYTES != 0
            return MemoryAccess(columns, array.itemsize, orders, endpoint.scattered, misaligned)

        # A tile that loads columns would store only a few points to each slab at a time, so such a
        # store counts as scattered.
        transposes = self.inner > 1 and not self.loads_rows
        scatters = method.permutes or transposes or self.destination.scattered
        fused = self.source.array.fused if self.source.loads_twice and self.parts == 1 else None
        repeats = bool(fused and len(list(fused.function.accesses())) >= tuning.copied_fused_loads)
        load = access(self.source, self.loads_rows, self.loads_pairs, method.permutes or repeats)
        store = access(self.destination, self.stores_rows, self.packed_points is not None, scatters)
        is_wide = WIDE in (load.columns, store.columns)
        codes = self.source.array.fused, self.destination.array.fused
        streams = (code.streams - (not code.stored) for code in codes if code)
        transposes_rows = bool(self.transposed_itemsize(self.destination))
        return TileRequest(
            method.length,
            self.dtype.itemsize,
            load,
            store,
            convolves=method.convolves,
            inverts=method.inverts,
            heavy=method.heavy,
            fused_arrays=max([0, *streams]),
            transposes=transposes_rows,
            trips=self.trips(self.destination.array.moved_bytes) if transposes_rows else 1,
            runs=1 + self.has_mirrored_lines,
            share_bytes=multiprocessor_share(self.lines * line_bytes, tuning) if is_wide else None,
        )


def may_overwrite(source: Endpoint, destination: Endpoint) -> bool:
    """Says whether a pass over whole lines may work in place between those endpoints."""
    arrays = source.array, destination.array
    layouts = {(each.view, each.itemsize, each.strip_columns) for each in arrays}
    return len(layouts) == 1 and source.array.keeps_lines and destination.array.keeps_lines

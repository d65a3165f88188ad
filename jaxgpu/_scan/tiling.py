"""Cuts a scan into tiles of a given width. csrc/cuda/scan/tile.cuh describes them."""

from collections import Counter
from dataclasses import dataclass

from jaxgpu._program.sizes import VECTOR_BYTES, View, ceil_div, round_up
from jaxgpu._program.target import WARP_SIZE, Target
from jaxgpu._scan import arrays, tuning
from jaxgpu._scan.problem import Problem

SECTOR_BYTES = 32  # the least that memory reads or writes
_LINE_BYTES = 128  # of the caches, and the width of shared memory's banks together


@dataclass(frozen=True)
class Tiling:
    view: View
    threads: int
    lines: int
    """Along the outer axis, in a tile."""
    steps: int
    columns: int
    pitch: int
    items: int

    @property
    def lanes(self) -> int:
        return min(self.columns, self.threads)

    @property
    def chunks(self) -> int:
        return self.threads // self.lanes

    @property
    def strips(self) -> int:
        return ceil_div(self.view.inner, self.columns)

    @property
    def ragged(self) -> bool:
        """Whether the steps of a strip may start or end within a vector."""
        return self.pitch != self.columns

    @property
    def sequences(self) -> int:
        return ceil_div(self.view.outer, self.lines) * self.strips

    @property
    def tiles(self) -> int:
        """In each sequence."""
        return ceil_div(self.view.length, self.steps)


def cut(problem: Problem, target: Target, strip_bytes: int) -> Tiling:
    """Tiles are about `strip_bytes` wide, or wider if whole lines still fit."""
    view = problem.view
    sizes = [array.dtype.itemsize for array in arrays.copied_by_vector(problem)]
    size, slot_bytes = max(sizes), arrays.slot_bytes(problem)
    most = min(tuning.TILE_BYTES, target.shared_bytes // tuning.RESIDENT_BLOCKS) // slot_bytes

    def slots(least_bytes: int, most_bytes: int) -> int:
        """A small array gets small tiles, so that it spreads over the GPU."""
        share = view.size // tuning.BUSY_BLOCKS
        return min(max(share, least_bytes // slot_bytes), most_bytes // slot_bytes, most)

    packing = slots(*tuning.PACKED_TILE_BYTES)
    strip = min(strip_bytes // size, tuning.THREADS)
    columns = min(view.inner, max(strip, packing // view.length // strip * strip))
    strips = ceil_div(view.inner, columns)
    columns = min(columns, round_up(ceil_div(view.inner, strips), SECTOR_BYTES // min(sizes)))
    pitch, grain = columns, VECTOR_BYTES // min(sizes)
    if strips > 1 and (view.inner % grain or columns % grain):
        # Steps must not share a vector, and each must be aligned as it is in global memory.
        pitch = columns + grain - 1 + (view.inner - columns + 1) % grain

    if view.length * pitch <= most or columns > tuning.THREADS:
        short = view.length * columns * slot_bytes < tuning.LONE_LINE_BYTES
        lines = max(1, min(view.outer, packing // (view.length * pitch))) if short else 1
        steps = lines * view.length
    else:
        lines, steps = 1, slots(tuning.LEAST_PART_BYTES, tuning.TILE_BYTES) // pitch
        even = ceil_div(view.length, ceil_div(view.length, steps))
        steps = min(steps, round_up(even, _LINE_BYTES // size))

    halved = steps >= view.length and steps * columns <= most // 2
    threads = tuning.THREADS // 2 if halved else tuning.THREADS
    lanes = min(columns, threads)
    least = ceil_div(steps, threads // lanes)
    items = min(
        range(least, least + 8), key=lambda n: n * (1 + _bank_conflicts(n * pitch, lanes, size))
    )
    return Tiling(view, threads, lines, steps, columns, pitch, items)


def _bank_conflicts(chunk_slots: int, lanes: int, size: int) -> int:
    """How many turns shared memory takes over one step of the threads that it serves together."""
    together = min(WARP_SIZE, _LINE_BYTES // size)
    words = {(t // lanes * chunk_slots + t % lanes) * size // 4 for t in range(together)}
    return max(Counter(word % WARP_SIZE for word in words).values())

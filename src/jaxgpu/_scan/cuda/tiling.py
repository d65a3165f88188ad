"""Cuts a scan into tiles of a given width. csrc/cuda/scan/tile.cuh describes them."""

from bisect import bisect_right
from collections import Counter
from dataclasses import dataclass

from jaxgpu._program.sizes import (
    CACHE_LINE_BYTES,
    SECTOR_BYTES,
    VECTOR_BYTES,
    View,
    ceil_div,
    round_up,
)
from jaxgpu._program.target import WARP_SIZE, Target
from jaxgpu._scan.cuda import arrays, tuning
from jaxgpu._scan.problem import Array, Problem


@dataclass(frozen=True)
class Tiling:
    view: View
    threads: int
    lines: int
    """Along the outer axis, in a tile."""
    steps: int
    columns: int
    pitch: int
    """The slots in shared memory from one step to the next."""
    items: int
    """The consecutive steps that a thread scans."""
    resident_blocks: int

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


def most_threads(problem: Problem) -> int:
    words = problem.adapter.state_words
    most = tuning.THREADS // 2 if problem.long_chunks else tuning.THREADS
    return next((count for least, count in tuning.WIDE_THREADS if words >= least), most)


def _tile_bytes(problem: Problem) -> int:
    return int(tuning.TILE_BYTES * (tuning.LONG_CHUNKS_SHARE if problem.long_chunks else 1))


def board_bytes(problem: Problem, threads: int) -> int:
    """See csrc/cuda/scan/block.cuh."""
    return 4 * (problem.adapter.state_words + 1) * threads


def _wanted_blocks(problem: Problem, threads: int) -> int:
    """How many blocks of that many threads are meant to share a multiprocessor."""
    return tuning.RESIDENT_BLOCKS * most_threads(problem) // threads


def _shared_bytes(problem: Problem, threads: int, slots: int) -> int:
    return arrays.place(problem, slots, board_bytes(problem, threads))[1]


def _most_slots(problem: Problem, target: Target, threads: int) -> int:
    """The size of the largest tile whose blocks are all resident, with their boards and padding."""
    room = target.shared_bytes_each(_wanted_blocks(problem, threads))
    sizes = range(1, _tile_bytes(problem) // arrays.slot_bytes(problem) + 1)
    return bisect_right(sizes, room, key=lambda slots: _shared_bytes(problem, threads, slots))


def cut(problem: Problem, target: Target, strip_bytes: int) -> Tiling:
    """Tiles are about `strip_bytes` wide, or wider if whole lines still fit."""
    view = problem.view
    largest = max(arrays.copied_by_vector(problem), key=lambda array: array.element_bytes)
    size, slot_bytes = largest.element_bytes, arrays.slot_bytes(problem)
    grain, threads = arrays.grain(problem), most_threads(problem)
    most = _most_slots(problem, target, threads)

    def slots(least_bytes: int, most_bytes: int) -> int:
        """A small array gets small tiles, so that it spreads over the GPU."""
        share = view.size // tuning.BUSY_BLOCKS
        return min(max(share, least_bytes // slot_bytes), most_bytes // slot_bytes, most)

    packing = slots(*tuning.PACKED_TILE_BYTES)
    strip = min(max(1 << (ceil_div(strip_bytes, size) - 1).bit_length(), grain), threads)
    columns = min(view.inner, max(strip, packing // view.length // strip * strip))
    strips = ceil_div(view.inner, columns)
    columns = min(
        columns, round_up(ceil_div(view.inner, strips), grain * SECTOR_BYTES // VECTOR_BYTES)
    )
    pitch = columns
    if strips > 1 and (view.inner % grain or columns % grain):
        # Steps must not share a vector, and each must be aligned as it is in global memory.
        pitch = columns + grain - 1 + (view.inner - columns + 1) % grain

    if view.length * pitch <= most or columns > threads:
        short = view.length * columns * slot_bytes < tuning.LONE_LINE_BYTES
        lines = max(1, min(view.outer, packing // (view.length * pitch))) if short else 1
        steps = lines * view.length
    else:
        lines, steps = 1, max(1, slots(tuning.LEAST_PART_BYTES, _tile_bytes(problem)) // pitch)
        even = ceil_div(view.length, ceil_div(view.length, steps))
        steps = min(steps, round_up(even, CACHE_LINE_BYTES // largest.unit_bytes))

    halved = steps >= view.length and steps * columns <= most // 2
    if halved and steps * pitch <= _most_slots(problem, target, threads // 2):
        threads //= 2
    lanes = min(columns, threads)
    least = ceil_div(steps, threads // lanes)
    items = min(
        range(least, least + 8), key=lambda n: n * (1 + _bank_conflicts(n * pitch, lanes, largest))
    )
    # A tile has at least one step, even where that is more than its share.
    fitting = target.resident_blocks(threads, _shared_bytes(problem, threads, steps * pitch))
    resident = min(fitting, _wanted_blocks(problem, threads))
    return Tiling(view, threads, lines, steps, columns, pitch, items, resident)


def _bank_conflicts(chunk_slots: int, lanes: int, array: Array) -> int:
    """How many turns shared memory takes over one step of the threads that it serves together."""
    size, units = array.unit_bytes, array.element_bytes // array.unit_bytes
    together = min(WARP_SIZE, CACHE_LINE_BYTES // size)
    firsts = [(t // lanes * chunk_slots + t % lanes) * units for t in range(together)]
    if units > 1 and units.bit_count() == 1:  # see Slots in csrc/cuda/scan/packs.cuh
        firsts = [first ^ first // max(units, 8) % 8 for first in firsts]
    words = {first * size // 4 for first in firsts}
    return max(Counter(word % WARP_SIZE for word in words).values())

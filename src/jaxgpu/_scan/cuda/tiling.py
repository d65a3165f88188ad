"""This module cuts a scan into tiles of a given width. csrc/cuda/scan/tile.cuh describes them."""

import math
from bisect import bisect_right
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from jaxgpu._program.sizes import (
    CACHE_LINE_BYTES,
    SECTOR_BYTES,
    VECTOR_BYTES,
    View,
    ceil_div,
    power_of_two_from,
    round_up,
)
from jaxgpu._program.target import WARP_SIZE, Target
from jaxgpu._scan.cuda import arrays
from jaxgpu._scan.cuda.adapters import AdaptedScan, KernelArray


@dataclass(frozen=True)
class Tiling:
    """A Tiling gives the size of a full tile, and says how a block's threads share one."""

    view: View
    threads: int
    lines: int
    """A tile spans this many indices of the outer axis."""
    steps: int
    """A tile has this many steps, counted over all its `lines`."""
    columns: int
    pitch: int
    """One step lies this many slots after the previous one in shared memory."""
    chunk_steps: int
    """A thread scans this many consecutive steps of a column."""
    resident_blocks: int

    @property
    def thread_columns(self) -> int:
        """The threads work on this many columns at a time."""
        return min(self.columns, self.threads)

    @property
    def chunks(self) -> int:
        """This many threads share a column."""
        return self.threads // self.thread_columns

    @property
    def strips(self) -> int:
        return ceil_div(self.view.inner, self.columns)

    @property
    def ragged(self) -> bool:
        """A tiling is ragged if the steps of a strip may start or end within a vector."""
        return self.pitch != self.columns

    @property
    def run(self) -> int:
        """Each contiguous stretch of a tile starts and ends at a multiple of this many elements."""
        if self.strips == 1:
            return math.gcd(self.view.length, self.steps) * self.view.inner
        return math.gcd(self.view.inner, self.columns, self.pitch)

    @property
    def sequences(self) -> int:
        """A sequence consists of the tiles that continue one another's lines."""
        return ceil_div(self.view.outer, self.lines) * self.strips

    @property
    def tiles(self) -> int:
        """Each sequence has this many tiles."""
        return ceil_div(self.view.length, self.steps)


class _BlockBudget(NamedTuple):
    """A block may have at most this many threads, and a tile of at most this many bytes."""

    threads: int
    tile_bytes: int


def _budget(scan: AdaptedScan, long_chunks: bool) -> _BlockBudget:
    tuning, state_bytes = scan.tuning, scan.operator.state_bytes
    if state_bytes > tuning.very_wide_bytes:
        threads = tuning.very_wide_threads
    elif tuning.is_wide(state_bytes):
        threads = tuning.wide_threads
    else:
        threads = tuning.threads // 2 if long_chunks else tuning.threads
    share = tuning.long_chunks_tile_share if long_chunks else 1
    return _BlockBudget(threads, int(tuning.tile_bytes * share))


def scratch_bytes(scan: AdaptedScan, threads: int) -> int:
    """Returns the size of the BlockScratch in csrc/cuda/scan/block.cuh."""
    return 4 * (scan.operator.state_words + 1) * threads


def _wanted_blocks(scan: AdaptedScan, budget: _BlockBudget, threads: int) -> int:
    """Returns how many blocks of that many threads are meant to share a multiprocessor."""
    return scan.tuning.resident_blocks * budget.threads // threads


def _shared_bytes(scan: AdaptedScan, threads: int, slots: int) -> int:
    return arrays.lay_out(scan, slots, scratch_bytes(scan, threads))[1]


def _most_slots(scan: AdaptedScan, target: Target, budget: _BlockBudget, threads: int) -> int:
    """Returns the slots of the largest tile that lets all the wanted blocks be resident."""
    room = target.shared_bytes_each(_wanted_blocks(scan, budget, threads))
    sizes = range(1, budget.tile_bytes // arrays.slot_bytes(scan) + 1)
    return bisect_right(sizes, room, key=lambda slots: _shared_bytes(scan, threads, slots))


def cut(scan: AdaptedScan, target: Target, strip_bytes: int, long_chunks: bool) -> Tiling:
    """Returns tiles that are about `strip_bytes` wide, or wider if whole lines still fit.

    With `long_chunks`, each thread gets as many steps as it can.
    """
    view, tuning, budget = scan.view, scan.tuning, _budget(scan, long_chunks)
    largest = max(arrays.copied_by_vector(scan), key=lambda array: array.element_bytes)
    slot_bytes, vector = arrays.slot_bytes(scan), arrays.vector_elements(scan)
    threads = budget.threads
    most_slots = _most_slots(scan, target, budget, threads)

    def slots_between(least_bytes: int, most_bytes: int) -> int:
        """Gives a small array small tiles, so that it spreads over the GPU."""
        share = view.size // tuning.busy_blocks
        return min(max(share, least_bytes // slot_bytes), most_bytes // slot_bytes, most_slots)

    # First the tile gets its columns.
    whole_lines_slots = slots_between(*tuning.whole_lines_tile_bytes)
    power_of_two = power_of_two_from(ceil_div(strip_bytes, largest.element_bytes))
    strip = min(max(power_of_two, vector), threads)
    columns = min(view.inner, max(strip, whole_lines_slots // view.length // strip * strip))
    strips = ceil_div(view.inner, columns)
    columns = min(
        columns, round_up(ceil_div(view.inner, strips), vector * SECTOR_BYTES // VECTOR_BYTES)
    )
    pitch = columns
    if strips > 1 and (view.inner % vector or columns % vector):
        # Steps must not share a vector, and each must be aligned as it is in global memory.
        pitch = columns + vector - 1 + (view.inner - columns + 1) % vector

    # Then the tile gets its steps, which are whole lines or an even share of one.
    if view.length * pitch <= most_slots or columns > threads:
        short = view.length * columns * slot_bytes < tuning.own_tile_line_bytes
        lines = max(1, min(view.outer, whole_lines_slots // (view.length * pitch))) if short else 1
        steps = lines * view.length
    else:
        slots = slots_between(tuning.least_partial_tile_bytes, budget.tile_bytes)
        lines, steps = 1, max(1, slots // pitch)
        even = ceil_div(view.length, ceil_div(view.length, steps))
        steps = min(steps, round_up(even, CACHE_LINE_BYTES // largest.unit_bytes))

    # Last, the threads share the tile out.
    is_half_empty = steps >= view.length and steps * columns <= most_slots // 2
    if is_half_empty and steps * pitch <= _most_slots(scan, target, budget, threads // 2):
        threads //= 2
    thread_columns = min(columns, threads)
    least = ceil_div(steps, threads // thread_columns)
    chunk_steps = min(
        range(least, least + tuning.chunk_lengths_tried),
        key=lambda n: n * (1 + _bank_conflicts(n * pitch, thread_columns, largest)),
    )
    # A tile has at least one step, even if fewer blocks than were wanted then fit.
    fitting = target.resident_blocks(threads, _shared_bytes(scan, threads, steps * pitch))
    resident = min(fitting, _wanted_blocks(scan, budget, threads))
    return Tiling(view, threads, lines, steps, columns, pitch, chunk_steps, resident)


def _bank_conflicts(chunk_slots: int, columns: int, array: KernelArray) -> int:
    """Returns the most words that one bank serves when neighbouring threads each read a step."""
    size, units = array.unit_bytes, array.element_bytes // array.unit_bytes
    together = min(WARP_SIZE, CACHE_LINE_BYTES // size)
    firsts = [(t // columns * chunk_slots + t % columns) * units for t in range(together)]
    if units > 1 and units.bit_count() == 1:
        # This is the swizzle of Slots in csrc/cuda/scan/packs.cuh.
        firsts = [first ^ first // max(units, 8) % 8 for first in firsts]
    words = {first * size // 4 for first in firsts}
    return max(Counter(word % WARP_SIZE for word in words).values())

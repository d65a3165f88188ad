"""This module holds the constants of the GPU's scan planner, which come from timings on an H100."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from jaxgpu._program.target import WARP_SIZE


class SerialOccupancy(NamedTuple):
    """The serial schedules run this many threads for states of up to `state_bytes`."""

    state_bytes: float
    block_threads: int
    multiprocessor_threads: int


@dataclass(frozen=True)
class Tuning:
    """These constants choose a scan's schedule and shape its tiles.

    An operator's cost is about the number of instructions that it takes to combine two states.
    """

    # These fields size a block and its tile.
    resident_blocks: int = 3
    """A block idles while its tile arrives and while it waits for others, so this many blocks
    share a multiprocessor."""
    tile_bytes: int = 64 * 1024
    """A tile has at most this many bytes, and fewer if the resident blocks would not all fit."""
    threads: int = 256
    """A thread's fixed costs call for long chunks, so a full tile has only this many threads, and a
    tile of half the size has half as many."""
    long_chunks_tile_share: float = 1.125
    """A look-back combines its threads' totals twice, and gains are slow to combine, which sets the
    pace of one long recurrence. Such blocks therefore have half the threads, whose smaller scratch
    leaves room for this share of `tile_bytes`."""
    busy_blocks: int = 256
    """A small array is cut into about this many tiles, which is two for each multiprocessor."""
    whole_lines_tile_bytes: tuple[int, int] = (512, 32 * 1024)
    """A tile of whole lines waits for no other tile, so it may be as small as the first size, and
    needs no more than the second."""
    own_tile_line_bytes: int = 8 * 1024
    """A line this long has a tile to itself, whose threads need not watch for the ends of lines."""
    least_partial_tile_bytes: int = 16 * 1024
    """The planner aims for at least this many bytes in a tile that holds only part of a line."""
    chunk_lengths_tried: int = 8
    """The planner tries this many lengths of a thread's chunk, to avoid bank conflicts."""

    # These fields adapt the kernels to the operator.
    wide_bytes: int = 32
    """A state of more bytes is *wide*. A thread lacks the registers for several wide states, and a
    tile of them has few elements to share out."""
    wide_threads: int = 128
    """A block of wide states has this many threads, so that each has more registers."""
    very_wide_bytes: int = 64
    """A state of more bytes gets `very_wide_threads` in place of `wide_threads`."""
    very_wide_threads: int = 64
    """A block has only this many threads if its states are larger than `very_wide_bytes`."""
    light_cost: int = 32
    """An operator is *light* if it costs no more than this and its state is not wide. Kernels
    unroll their loops only for a light operator, since each copy of it adds compile time."""
    high_cost: int = 400
    """An operator that costs more is *costly*. A tiled kernel combines in a dozen places, so it
    calls a costly operator out of line, or else it would be slow to compile."""

    # These fields choose and shape the small scan.
    small_rows_elements: int = 2**20
    """An array of up to this many elements can take the small scan along its last axis. At such
    sizes, the instructions that tiles need take longer than uncoalesced accesses do."""
    small_columns_elements: int = 2**16
    """This limit applies instead where the scanned axis is not the last."""
    small_chunk_steps: int = 4
    """A thread holds this many steps. With more, tiles are as fast."""
    small_line_threads: int = WARP_SIZE
    """At most this many threads share a line. They must lie in one warp."""
    small_block_threads: int = 128
    """A block of the small scan has this many threads."""
    small_cost: int = 100
    """The operator may cost this much at most, since the kernel has up to 17 copies of it."""

    # These fields give the widths of strips, in bytes. The planner tries the first one first.
    strip_bytes: tuple[int, ...] = (256, 128)
    """These widths serve where a step is a whole number of sectors."""
    unaligned_strip_bytes: tuple[int, ...] = (512, 256)
    """Where a strip's edges split sectors, two blocks write parts of each, which is slow. Wider
    strips have fewer edges. Long scans of a few dozen such columns are still the slowest scans, and
    the benchmark group `sweeps` looks for those shapes."""
    unaligned_full_width_bytes: int = 1024
    """An unaligned array up to this wide is first tried at its full width, which has no edges."""
    pack_strip_bytes: tuple[int, ...] = (512, 256)
    """These widths serve where a slot exceeds `wide_bytes` and an element exceeds a vector."""
    vector_span_bytes: int = 512
    """An array is copied element by element if one vector of it spans more than this much of the
    array with the largest elements, since strips would otherwise have to be that wide."""

    # These fields choose among the tiled schedules.
    tile_loop_tiles: int = 2
    """One block takes a sequence of this many tiles faster than several blocks that need tickets
    and tile statuses to share it."""
    chained_sequences: int = 96
    """Each link of a chained scan takes about a microsecond, which only this many sequences
    hide."""
    narrow_columns: int = 8
    """A tile of up to this many columns is *narrow*, and its look-back is cheap."""
    narrow_chained_sequences: int = 256
    """With narrow tiles, a chained scan needs this many sequences to beat the look-back."""
    most_chained_tiles: int = 256
    """Each link of a chain rounds once. The look-back's tree has errors that grow more slowly, so
    it takes any longer sequence."""
    radix_bits: tuple[int, int] = (3, 7)
    """The radix of the Fenwick tree has at least and at most this many bits. Within those limits, a
    level has about one entry for each chunk of a column, so each thread reads about one entry."""
    workspace_share: float = 0.01
    """The planner prefers tiles whose totals take at most this share of the inputs' bytes."""
    prefetch_bytes: int = 2 * 2**20
    """In a look-back of few sequences, a block prefetches the tile this many bytes ahead into the
    L2 cache. From about 10 MB, the cache drops data before it is used."""
    prefetch_sequences: int = 8
    """A look-back prefetches only with at most this many sequences, where each tile waits for a
    close neighbour."""

    # These fields shape the loops of fused code.

    group_sizes: tuple[int, ...] = (2, 4, 8, 16, 32)
    """An epilogue can sum over a last axis of one of these sizes, which one thread then holds."""
    fused_batch_numbers: int = 16
    """A thread runs fused code for this many numbers at once, so that their loads overlap."""

    # These fields choose and shape the serial schedules.
    serial_bytes: int = 144
    """With a larger state, a tiled kernel spills, and is slower than three serial passes."""
    serial_costly_bytes: int = 40
    """A costly operator takes a serial schedule if its state has more bytes, since a tiled kernel
    combines twice as often."""
    serial_wasteful_bytes: int = 64
    """A state of more bytes also takes a serial schedule if its tiles would waste workspace."""
    wasteful_workspace_factor: int = 4
    """Tiles waste workspace if their totals take this many times `workspace_share`, as they do when
    lines share a matrix."""
    serial_occupancy: tuple[SerialOccupancy, ...] = (
        SerialOccupancy(200, 64, 512),
        SerialOccupancy(400, 64, 256),
        SerialOccupancy(math.inf, 32, 192),
    )
    """A scan takes the first of these rows that allows the size of its state."""
    serial_multiprocessors: int = 128
    """The chunks fill this many multiprocessors once. More chunks would only take workspace."""
    serial_least_chunks: int = 3
    """A line stays whole unless there are threads for this many chunks of it, since two chunks
    would be twice the work for twice the threads."""
    serial_least_chunk_steps: int = 4
    """A chunk has at least this many steps, unless the whole line is shorter."""

    # These fields shape the tiles of the Brent-Kung scan and of its backward pass.
    tree_tile_bytes: int = 50 * 1024
    """A tile has at most this many bytes, unless it would then leave some of a warp idle."""
    tree_costly_tile_bytes: int = 108 * 1024
    """A tile may grow to this size to give a costly combine four rows of a whole warp's columns."""
    tree_tile_slots: int = 2048
    """A tile has at most this many slots."""
    tree_row_bits: int = 5
    """A launch does at most this many rounds of each sweep, so the next level is 32 times smaller.
    A level of few tiles does as many rounds as fit, since its time is that of launching."""
    tree_few_tiles: int = 64
    """A level of up to this many tiles has few."""
    tree_column_bits: int = 4
    """A tile has at least 16 columns. More would leave fewer rows, and a larger next level."""
    tree_high_cost: int = 1000
    """A combine that costs more is limited by its arithmetic, so its tile has at least 32 columns,
    which keep a warp busy in every round."""
    tree_small_bytes: int = 16
    """Elements of up to this many bytes lie in a tile as they do in memory."""
    tree_threads: int = 256
    """A block has at most this many threads, and at most one for every two slots."""
    tree_recomputed_cost: int = 4000
    """If a combine costs more, a launch does one round, and the backward pass reads every total
    from memory in place of computing it again."""

    def is_wide(self, state_bytes: int) -> bool:
        return state_bytes > self.wide_bytes

"""This module holds the constants of the GPU's planner of filters, which are fitted to an H100."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tuning:
    chunk_bytes: int = 256
    """A thread takes up to this much of a line at a time. With less, joining the chunks costs more
    than filtering them. With more, too few warps fit a multiprocessor's shared memory.
    """
    run_steps: int = 8
    """The kernels unroll this many steps. The gradient of a single section unrolls twice as many,
    because it has no other section's work to overlap with its own.
    """
    strip_bytes: int = 32
    """A tile of columns is a sector wide. A scan has a warp for each column, so wider tiles would
    leave a multiprocessor with a single block.
    """
    ahead_bytes: int = 4 * 2**20
    """A scan asks the L2 cache for the tile this far ahead of its own, which saves a tenth."""
    prefetching_lines: int = 2**15
    """With a thread for each of fewer lines than this, a block asks for its next tile early. More
    lines keep the memory busy by themselves.
    """
    most_states: int = 32
    """One pass takes sections with up to this many real states. Its spills then still cost less
    than a second pass through an array of doubles.
    """
    spare_registers: int = 56
    """A thread needs this many registers beside those for its coefficients and states."""
    small_scan_registers: int = 80
    """A warp that scans a row keeps a few biquads' coefficients in uniform registers. With no more
    than this for each thread, shared memory alone limits the warps.
    """
    chained_tiles: int = 1024
    """Each link in the chain at the top of a look-back tree takes a few microseconds. The trees get
    enough levels that all the lines have at least this many tiles from one link to the next.
    """
    clearing_words: int = 4096
    """A block sets this many words of the trees to zero."""
    sum_threads: int = 256
    """A block of this many threads adds up the tiles' parts of a gradient."""
    lags_per_warp: int = 8
    """A warp takes at least this many of a long section's coefficients, and a block has up to
    `most_long_warps` warps.
    """
    most_long_warps: int = 16

    # These estimates, in microseconds, choose between a scan and a thread for each line.
    byte_time: float = 1 / 1.6e6
    """Reading and writing one byte takes this long."""
    step_time: float = 0.02
    state_step_time: float = 0.0035
    """A thread's step takes `step_time`, and this much more for each state."""
    start_time: float = 12.0
    """A scan takes this long to make one filter's tables and to start."""
    table_time: float = 0.015
    """Each filter of up to eight states adds this much, which grows with the square of more."""
    scan_floors: tuple[float, float] = 1.3, 1.9
    line_floors: tuple[float, float] = 1.6, 1.15
    """Each schedule takes at least this many times the memory's time, for rows and for columns."""

"""This module holds the limits and the cost model's constants for compiled loops.

The times and rates are those of an H100. They only rank one plan against another.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tuning:
    small_axis: int = 32
    """Code that is not recurrent may unroll an axis of this size. A longer one is left to XLA."""
    input_numbers: int = 1024
    """A lane may read this many numbers of one array, such as a matrix that all lanes share."""
    product_numbers: int = 36
    """Each lane sums a matrix product over the steps by itself if the result is this small."""
    searched_equations: int = 6000
    """The search for what to evict gives up once it has been through this many equations."""
    redone_arrays: int = 24
    """A backward loop computes a residual again if no more arrays than this lie on the way."""

    growth: float = 3.0
    """Work that leaves the loop may take this many times the loop's own operands and results."""
    memory_shares: tuple[float, float] = 1 / 64, 1 / 16
    """It may always take the first share of the card's memory, and never more than the second."""
    memory_bytes: int = 2**36
    """A card whose memory is not known is taken to have this much."""

    bytes_per_second: float = 2.9e12
    cycles_per_second: float = 1.75e9
    multiprocessors: int = 132
    launch_seconds: float = 2e-6
    """Each kernel of XLA's loop takes this long at least."""
    turn_seconds: float = 6e-6
    """XLA's loop takes this much longer for each turn, in which it runs `unroll` steps."""
    parallel_seconds: float = 100e-6
    parallel_trips: float = 5.0
    """A loop that runs as linear recurrences takes this long to choose its way, and moves its
    arrays this many times."""
    fused_steps: int = 8
    """XLA makes one kernel of an elementwise loop that is fully unrolled and shorter than this."""
    memory_cycles: int = 1200
    """A load from memory arrives after this long, while the card is busy."""
    round_cycles: int = 150
    """A barrier and the branches around it take this long."""
    round_instructions: int = 30
    """A mover takes this many instructions in each round, apart from those for its points."""
    access_instructions: int = 2
    """A load or a store takes this many instructions, with its address."""
    slot_cycles: int = 30
    """A read of shared memory arrives after this long."""
    lone_issue_cycles: float = 1.4
    """A warp that is alone on its scheduler takes this long for an instruction."""
    dependent_cycles: int = 5
    """An instruction that needs the result of the one before starts this long after it."""
    run_overhead_bytes: tuple[int, int] = 16, 64
    """Memory takes as long for a run of adjacent bytes as if it were longer by this much. The first
    is for a run of lanes, which the next block continues, and the second for one of steps."""

    held_words: int = 144
    """A thread keeps this many registers for its state and for what is the same at every step. It
    loads the rest again at each step."""
    spare_registers: int = 28
    """A thread needs about this many registers for its addresses and counters."""
    most_spill_factor: float = 4.0
    """A kernel that lacks registers is slower by the square of its excess, up to this factor."""
    fetched_words: int = 48
    """A thread has at most this many registers' worth of loads under way, or those of one step."""
    unrolled_instructions: int = 600
    """A batch of steps has at most this many instructions, which bounds the time to compile."""
    cheap_instructions: float = 1.0
    """A walker would rather do an operation this short than leave it to a mover."""

    schedules: tuple[str, ...] = ("direct", "staged")
    batches: tuple[int, ...] = (1, 2, 4, 8, 16)
    tile_lanes: tuple[int, ...] = (8, 16, 32, 64, 128, 256)
    tile_steps: tuple[int, ...] = (2, 4, 8, 16, 32, 64, 128, 256, 1024)
    movers: tuple[int, ...] = (64, 128, 256)
    splits: tuple[bool, ...] = (False, True)
    """The planner tries these. With a split, the movers do the arithmetic that they can."""

"""This module holds every constant by which the CPU's FFT planner chooses among plans."""

from dataclasses import dataclass

from jaxgpu._fft.hashing import HashedOnce
from jaxgpu._program.sizes import ceil_div


@dataclass(frozen=True, eq=False)
class Tuning(HashedOnce):
    """A Tuning has the planner's cost model and its thresholds.

    A cost is a rough time in nanoseconds, for one tile of `lanes` lines in single precision. Costs
    only rank plans and size tasks. They are the same for every processor, so that a Program does
    not depend on the machine that planned it.
    """

    # These fields make up the cost model.

    lanes: int = 16
    """The model assumes this many lines in a tile, which is what AVX-512 holds in `float32`. The
    narrower vectors divide that number, so a plan that fills these lanes fills theirs too."""
    instruction_cost: float = 10.0
    """Starting an instruction within a tile costs this much, whatever its length."""
    transfer_cost: float = 40.0
    """Starting a load or a store costs this much, whatever its length."""
    move_cost: float = 1.3
    """Loading or storing one real number of each line costs this much."""
    copy_cost: float = 0.5
    """Copying or adding one real number of each line within a tile costs this much."""
    multiply_cost: float = 1.0
    """One complex multiplication on each line costs this much."""
    root_cost: float = 40.0
    """Computing one root of unity for each line costs this much. The kernel does that lane by lane,
    in double precision."""
    butterfly_costs: tuple[tuple[int, float], ...] = (
        (2, 1.0),
        (3, 1.05),
        (4, 1.1),
        (5, 1.35),
        (6, 1.3),
        (7, 1.55),
        (8, 1.4),
        (9, 1.65),
        (10, 1.6),
        (11, 2.2),
        (12, 1.65),
        (13, 2.6),
        (14, 1.85),
        (15, 1.85),
        (16, 1.7),
        (20, 2.0),
        (25, 2.5),
    )
    """Each pair has a radix with an unrolled butterfly, and what its stage costs for each point."""
    generic_stage_cost: float = 1.0
    """A stage of any other prime radix costs this much for each point, apart from its sums."""
    generic_stage_cost_per_radix: float = 0.2
    """The sums of such a stage are a direct DFT, so each point also costs this times the radix."""
    row_point_cost: float = 4.0
    """The first stage and the store of a row DFT cost this much for each point of its tile."""
    cached_points: int = 1024
    """Beyond this length, a tile and the buffers of its stages outgrow an L2 cache."""
    cache_miss_penalty: float = 0.3
    """Each doubling of a DFT's length beyond `cached_points` adds this fraction to its cost."""

    # These fields bound the methods and tables that the planner considers.

    max_tile_points: int = 4096
    """A tile holds a DFT of at most this length, which bounds each thread's scratch memory."""
    max_group_points: int = 256
    """Short axes share a pass up to this many points in all, so its tiles stay in the L1 cache."""
    min_row_bytes: int = 2048
    """A tile of shorter rows than this fits the L1 cache, and is quicker than a row DFT."""
    min_long_rows: int = 4
    """Fewer rows than this can leave much of the widest vectors empty, which hold two rows each."""
    max_lone_row_points: int = 2048
    """So few rows take a row DFT only up to this length, where starting passes is the main cost."""
    max_row_points: int = 32768
    """A row DFT has at most this many points, so that its buffers stay in the L2 cache."""
    smooth_length_count: int = 4
    """Where a length may be padded, the planner tries this many of the next smooth lengths, besides
    the lengths that are nearly powers of two."""
    max_table_entries: int = 2**17
    """Every compiled function has to keep its tables, so a table has at most this many entries.
    The kernel computes the values that would need a larger one."""

    # These fields keep intermediate values within the range of their type.

    unshifted_points: int = 16
    """A DFT's shift leaves the division by this many points to the store. A stage divides only for
    the stages before it, and no stage follows the last."""
    overflow_margin: int = 2
    """An intermediate value can be a little larger than any result, so the first load divides by
    this number and the last store multiplies by it. Both multiply anyway, so that is free."""

    # These fields shape the passes.

    elementwise_positions: int = 64
    """An elementwise pass cuts long lines into chunks of at most this many positions, so that its
    tiles stay small."""
    short_lines_bytes: int = 2**13
    """A pass loads enough short lines at once to fill this many bytes."""
    column_run_bytes: int = 256
    """A pass over columns loads this many adjacent bytes of each row at once, because each row may
    be in another page."""
    max_columns_bytes: int = 2**18
    """The columns that a pass loads at once fill at most this many bytes."""
    padded_row_bytes: int = 1024
    """A temporary array pads its rows if they have at least this many bytes."""

    # These fields shape the launches and their tasks.

    serial_cost: int = 40_000
    """A launch that costs no more than this is one task, as waking other threads would not pay."""
    task_cost: int = 10_000
    """A larger launch is cut into tasks of about this cost."""
    max_tasks: int = 256
    """A launch has at most this many tasks."""
    max_launch_passes: int = 16
    """A launch has at most this many passes, which keeps its arguments within a Program's limit."""
    min_pieces: int = 8
    """Passes share a launch only if it has this many pieces to keep the threads busy, or if each
    piece costs no more than `serial_cost`."""
    max_piece_bytes: int = 2**21
    """The pieces that a task takes at once have at most this many bytes of any one array, so that
    they stay in the cache from one pass to the next."""
    max_empty_lane_overhead: float = 1.05
    """A task takes enough pieces at once that empty lanes multiply its cost by at most this."""
    prefetch_bytes: int = 2**21
    """An array of this many bytes outgrows the L2 cache, so the kernel prefetches its lines."""
    streaming_bytes: int = 12 * 2**20
    """A result of this many bytes, together with its operand, outgrows the last-level cache. The
    kernel therefore writes it with non-temporal stores where it can, or else prefetches it."""

    def stage_cost(self, radix: int) -> float:
        """Returns what a stage of that radix costs for each point."""
        generic = self.generic_stage_cost + self.generic_stage_cost_per_radix * radix
        return dict(self.butterfly_costs).get(radix, generic)

    def tile_count(self, lines: int) -> int:
        """Returns the number of tiles that the cost model counts for that many lines."""
        return ceil_div(lines, self.lanes)

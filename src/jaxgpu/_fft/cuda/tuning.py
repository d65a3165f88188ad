"""This module holds every constant of the GPU's transform planner.

There are two cost models. The *split model* in splits.py chooses a length's factors, and the *tile
model* in tile_costs.py chooses each pass's Tile. The tile model's weights are fitted to timings on
an H100. `python -m benchmarks.tiles 1000 4096` makes such timings: it runs the tiles that the
planner could have chosen for those lengths, and prints its choice beside the best.

Both cost models count in *trips*. One trip is the time that it takes to read an array and write it
again at the memory's full speed.
"""

from dataclasses import dataclass

from jaxgpu._fft.hashing import HashedOnce

_KIB, _MIB = 2**10, 2**20


@dataclass(frozen=True, eq=False)
class Tuning(HashedOnce):
    """A Tuning holds the thresholds and cost weights that shape a transform's plan."""

    # These fields limit what one block holds.

    max_radix: int = 32
    """A stage has at most this radix, unless the radix is a prime, which cannot be split."""
    max_thread_bytes: int = 400
    """A thread holds at most this many bytes of points, which is a hundred registers."""
    max_tile_bytes: int = 128 * _KIB
    """A tile of several lines may fill half of a multiprocessor's registers."""
    max_line_bytes: int = 200 * _KIB
    """A tile of one line may fill most of the registers, because that beats a second pass."""
    max_pass_points: int = max_line_bytes // 8
    """A pass transforms at most this many points, which is the longest line of complex64."""
    max_slab_columns: int = 64
    """A block may take all the columns of an array that has up to this many, as one slab."""
    narrow_slab_columns: int = 16
    """A slab with fewer columns than this may fill a tile. A wider slab may fill only half."""
    multiprocessors: int = 128
    """A large GPU has about this many multiprocessors, and plans try to occupy them all. Large
    planes get a block each only if there are at least half this many."""
    least_share_bytes: int = 16 * _KIB
    """A small array is spread over blocks of at least this size. Smaller blocks are no faster."""

    # These fields say how points reach a block.

    copied_bytes: int = 2048
    """Rows up to this size may be copied through shared memory. Longer rows coalesce anyway."""
    sparse_copied_bytes: int = 384
    """Only rows up to this size are copied if the copy has to find positions through adapters."""
    inverting_copied_bytes: int = 96
    """A multiply pass has little arithmetic to spare, so for it that limit is this many bytes."""
    dense_conflict_ratio: int = 2
    """Padding costs a dense copy some arithmetic, so the copy is padded only if its bank conflicts
    would otherwise take more than this many times as long."""
    narrow_cluster_blocks: int = 2
    """This many blocks start together if each stores less than a sector of every row."""
    wave_blocks: int = 132
    """An H100 starts this many blocks of any size at once, but fewer if they are in clusters."""
    overlapped_sectors: int = 2
    """Tiles that store rows as misaligned columns overlap so as to store whole sectors, if they are
    at least this many sectors wide. A narrower tile would repeat too many transforms."""
    overlapped_trips: float = 0.6
    """A pass that moves less than this is bound by arithmetic, so its tiles do not overlap."""
    copied_fused_loads: int = 2
    """Rows are copied if each element would otherwise run fused code twice, and that code has at
    least this many loads."""
    fetch_ahead_bytes: int = 3 * _MIB
    """A pass fetches its source this far ahead. At three times that, much is evicted unread."""
    listed_roots: int = 4097
    """A table lists at most this many roots. More would crowd the L1 cache, and are computed."""
    padded_bins: tuple[tuple[int, int], ...] = ((128, 8), (192, 16))
    """From the first number of bins on, a half spectrum in workspace is padded to a multiple of the
    second. That wastes at most 8%, and 16 bins of complex64 are a cache line."""

    # These fields bound the search for a tile.

    block_threads: tuple[int, ...] = (64, 128, 256)
    """A block that holds several lines aims for one of these numbers of threads."""
    max_rounds: int = 4
    """The search tries thread counts that give a thread up to this many butterflies of a stage."""
    max_squeezed_stages: int = 4
    """With more stages than this, a row that barely fits a block can spill hundreds of bytes."""
    shortlist: int = 8
    """If two passes share a kernel, the search combines this many of each one's best tiles. For
    three passes it takes half as many."""

    # These fields estimate the registers that a thread needs beside those for its points.

    roomy_registers: int = 56
    """The compiler is content with this many spare registers."""
    tight_registers: int = 32
    """The compiler nearly always manages with this many spare registers, and more blocks fit."""
    squeezed_registers: int = 20
    """With so few registers some words may spill, which costs a long row less than a pass."""
    copied_store_registers: int = 8
    """A store through shared memory keeps this many more addresses alive."""
    scattered_load_registers: int = 16
    """A scattered load from global memory keeps this many more addresses alive."""
    fused_registers: int = 4
    """Each further array that fused code loads takes this many, for an address and early loads."""
    free_fused_arrays: int = 4
    """Up to this many such arrays take none. A thread then spills a few words at worst, which costs
    far less than a resident block."""
    many_points: int = 40
    """A thread with more points than this needs `many_points_registers` more."""
    many_points_registers: int = 8
    """A thread with many points keeps this many more addresses and twiddles alive."""
    convolution_registers: tuple[int, int] = (16, 32)
    """A second run of the stages takes one more register for each point, within these bounds."""
    lean_points: int = 16
    """A pipeline's thread manages without those if it has up to this many points of complex64."""

    # The tile model adds up the multiprocessor's work with these fitted weights, in trips.

    prime_butterfly: tuple[float, float] = (3.5, 3.3)
    """An odd prime's butterfly is a dense product. With these as (a, b), a point of radix p costs
    (p + a) / b times as much as a point of radix 2."""
    butterfly_weight: float = 0.123
    """A radix-2 butterfly costs this much, divided by the bytes of a point."""
    thread_weight: float = 4.4
    """A thread's fixed work costs this much, divided by the bytes of its points."""
    exchange_weight: float = 0.069
    """An exchange through shared memory costs this much."""
    conflict_weight: float = 0.034
    """An exchange costs this much more if no pitch avoids its bank conflicts."""
    copy_weight: float = 0.015
    """A copy through shared memory costs this much."""
    ragged_stage_weight: float = 0.004
    """A stage costs this much more if its butterflies do not divide among the threads."""
    scattered_weight: float = 0.0083
    """A scattered load costs this much for each point that the first butterfly waits for."""
    row_overfetch_weight: float = 0.015
    """A load of rows costs this much for each unused byte that it touches with a useful one."""
    heavy_points: int = 20
    """A `heavy` Method outgrows the instruction cache if a thread has more points than this."""
    instruction_miss_factor: float = 1.2
    """Code that outgrows the instruction cache takes this many times as long."""

    # The tile model enlarges that work by these fitted fractions, for the time that warps stall.

    block_stall: float = 0.57
    """Waiting blocks add this fraction, divided by the number of resident blocks."""
    warp_stall: float = 10.7
    """Waiting warps add this fraction, divided by the number of resident warps."""
    barrier_stall: float = 0.72
    """The barriers of the largest block add this fraction, and smaller blocks add less."""
    tight_stall: float = 0.1
    """A thread that has fewer than its roomy registers adds this fraction."""

    # The tile model adds up the time that the memory system wastes with these fitted weights.

    block_waste: float = 0.064
    """A block that is alone on its multiprocessor wastes this much, and n blocks 1 / n of it."""
    thread_waste: float = 0.037
    """A pass wastes this much for each 256 bytes that a thread holds."""
    tiny_block_bytes: int = 2048
    """Blocks that move less than this finish faster than the GPU starts them."""
    tiny_block_waste: float = 0.053
    """A block of half of `tiny_block_bytes` wastes this much."""
    load_overfetch_waste: float = 0.03
    """A load of columns wastes this much for each unused byte that it touches with a useful one."""
    store_overfetch_waste: float = 0.08
    """A store of columns wastes this much for each unused byte that it touches per useful one."""
    partial_load_waste: float = 0.5
    """A load of half of each sector wastes this much."""
    partial_store_waste: float = 1.2
    """A store to half of each sector wastes this much."""
    misaligned_row_waste: float = 0.11
    """A store of rows that start within sectors wastes this, divided by the sectors of a run."""
    misaligned_column_waste: float = 0.4
    """A store of columns that start within sectors wastes this, divided by the sectors of a run.
    That is more than for rows, because another block has the rest of the sector."""

    # These fields combine the two times into a tile's cost.

    overlap_norm: int = 4
    """Arithmetic and memory overlap imperfectly, so their times combine as this p-norm."""
    idle_exponent: float = 0.8
    """A block that takes k times its share of a small array costs k to this power as much."""
    shared_waste_weight: float = 1.2
    """Waste has this weight in a kernel of several passes, where arithmetic sets the pace."""
    ticket_weight: float = 0.06 * 32 * _KIB
    """Taking a ticket in a pipeline costs this much, divided by the bytes of the block's tile. That
    is 0.06 trips for a tile of 32 KiB."""
    crowded_row_weight: float = 0.2
    """Plain rows in a pipeline cost this much more if less than a warp shares each, and a thread
    holds `max_radix` points. Such a tile keeps another block off the multiprocessor."""

    # The split model counts the instructions for each point with these estimates.

    butterfly_instructions: float = 3.3
    """A radix-2 butterfly takes this many instructions."""
    exchange_instructions: int = 9
    """The twiddle and the exchange between two stages take this many instructions."""
    uneven_factor: float = 1.15
    """Three or more stages take this much longer unless their length is a power of two, because
    they seldom keep all their threads busy."""
    response_instructions: int = 6
    """Bluestein's algorithm takes this many instructions to multiply a bin by its filter's."""
    chirp_instructions: int = 12
    """Bluestein's algorithm takes this many instructions for its two chirps."""
    computed_chirp_instructions: int = 45
    """A long convolution's first and last passes take this many for a chirp and a twiddle."""
    permutation_instructions: int = 55
    """Rader's two permutations meet bank conflicts, and cost as much as this many instructions."""
    address_instructions: int = 20
    """Addresses and adapters take this many instructions."""
    trip_instructions: int = 160
    """A multiprocessor issues this many instructions in the time of a point's trip."""

    # The split model costs a pass, in trips, with these estimates.

    trips_by_width: tuple[tuple[int, float], ...] = (
        (128, 1.03),
        (64, 1.1),
        (32, 1.35),
        (16, 3.3),
        (8, 6.0),
    )
    """A pass over columns takes these trips if its block has at least these bytes of each row."""
    shared_fraction: float = 7 / 8
    """Lines may fill this fraction of shared memory, which leaves room for their padding."""
    full_tile_slowdown: float = 0.4
    """The largest tile's arithmetic is slower by this fraction, because few blocks then overlap."""
    full_tile_trips: float = 0.03
    """The largest tile also costs this much more, and smaller tiles by the square of their size."""
    misaligned_trips: float = 0.15
    """Runs of columns that start within sectors add this much to an axis's last or only pass."""
    misaligned_early_trips: float = 0.05
    """Misaligned runs add this much to an earlier pass."""
    misaligned_unclustered_trips: float = 0.4
    """Misaligned runs add this much if the axis has one pass and the GPU has no clusters. Stores
    suffer most, unless they are in place or come from a cluster."""
    misaligned_line_bytes: int = 8 * _KIB
    """For lines longer than this, the cost of misalignment grows with their square root."""
    straddle_trips: float = 0.5
    """No split of an odd length has aligned rows, so its last pass costs this much more, divided by
    the length of a row. That favours long rows, where few tiles straddle two rows."""
    pipelined_fraction: float = 0.7
    """Two passes in one pipeline take this fraction of the time that they take apart."""
    large_group_fraction: float = 0.15
    """The largest group crowds the cache, and adds this much to `pipelined_fraction`."""
    least_extra_trips: float = 0.3
    """The search assumes that any split costs at least this much more than its passes would in a
    perfect pipeline. It stops adding factors once that bound cannot win."""
    tried_splits: int = 12
    """This many splits into each number of factors are tried, in case the cheapest has no tiles."""

    # These fields say when passes share a launch. Two passes take two trips unless their
    # intermediate stays in shared memory or the L2 cache. A 4096 x 4096 plane fits neither.

    plane_bytes: tuple[int, ...] = (8 * _KIB, 32 * _KIB)
    """A block that holds several planes aims for one of these sizes."""
    least_pipeline_bytes: int = 32 * _MIB
    """A smaller intermediate stays in the L2 cache between two launches, and needs no pipeline."""
    pipelines_need_large_cache: bool = True
    """Only a GPU with tens of MiB of L2 cache can keep a pipeline's groups there."""
    group_bytes: int = _MIB
    """A pipeline aims for groups of this size, and prefers strips of at most twice this size."""
    max_group_bytes: int = 9 * _MIB
    """A larger group starts to leave the cache before its second pass."""
    max_piece_bytes: int = 17 * _MIB
    """Up to this size, enough of a piece that has no strips stays in the cache for two passes."""
    lag_bytes: int = 7 * _MIB
    """Each pass trails the one before by this much. That is about what the resident blocks have in
    hand, so a block seldom waits."""
    ring_slack: float = 3.0
    """A ring has room for this many lags beyond those that a group spends in it. With less, the
    first pass often waits for a slot."""
    strip_widths: tuple[int, ...] = (128, 64, 40, 32, 24, 20, 16, 12, 8)
    """A strip has one of these numbers of columns, which are whole sectors of complex values."""
    cached_spectrum_bytes: int = 9 * _MIB
    """A shared spectrum of up to this size stays in the L2 cache, whatever streams past it."""
    stretch_bytes: int = 2 * _MIB
    """The whole batch passes a larger spectrum in stretches of this size."""

    # These fields shape the sums of a transform's lines.

    partial_sum_lines: int = 2
    """Storing a partial sum and adding it later take as long as transforming this many lines."""
    last_wave: float = 0.25
    """Multiprocessors idle for this fraction of a block's time as a launch ends."""
    column_halo_ratio: int = 4
    """If frames lie as columns, a stretch has only this many times the lines of its halo. Blocks
    that run together then read neighbouring bytes, which saves more than a longer stretch would."""
    narrow_frames_waste: float = 0.25
    """Loading half a cache line of frames that lie as columns wastes this much in a stretch."""
    carry_weight: float = 0.2
    """Carrying the sums from step to step costs this much, divided by the lines of a tile."""
    most_places_ratio: float = 2
    """A signal's frames may be padded to this many times their number. More transforms than that
    would take longer than storing the frames."""
    adding_block: int = 256
    """The kernel that adds up the partial sums has blocks of this many threads."""
    adding_rows: int = 32
    """At most this many threads of that kernel share one sum."""
    adding_threads: int = 2**18
    """That kernel lets threads share a sum only while it has at most this many in all."""

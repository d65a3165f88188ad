"""The scan planner's constants, from timings on an H100."""

import math

from jaxgpu._program.target import WARP_SIZE

# A block idles while its tile arrives and while it waits for others, so three share a
# multiprocessor, with tiles as large as that allows. A thread's fixed costs call for long chunks,
# so tiles of half the size get half the threads.
RESIDENT_BLOCKS = 3
TILE_BYTES = 64 * 1024
THREADS = 256
# A look-back joins its threads' totals twice over, and gains are slow to join. So its tiles then
# have half the threads, and this share of TILE_BYTES, for which their smaller board leaves room.
LONG_CHUNKS_SHARE = 1.125

# A wide state needs more registers, and a tile of them has few elements to share out. These are the
# threads for states of at least so many words.
WIDE_BYTES = 32
WIDE_THREADS = ((17, 64), (9, 128))

# Up to these sizes, the instructions that tiles need take longer than uncoalesced accesses do.
SMALL_ROWS_ELEMENTS = 2**20
SMALL_COLUMNS_ELEMENTS = 2**16
SMALL_ITEMS = 4  # steps in a thread: with more, tiles are as fast
SMALL_LENGTH = SMALL_ITEMS * WARP_SIZE
SMALL_THREADS = 128
SMALL_COST = 100  # of the operator, of which that kernel has up to 17 copies

BUSY_BLOCKS = 256  # about two for each multiprocessor
PACKED_TILE_BYTES = (512, 32 * 1024)  # least and most, for whole lines, which wait for nothing
LONE_LINE_BYTES = 8 * 1024  # from here a line has its own tile, whose threads need watch for no end
LEAST_PART_BYTES = 16 * 1024  # of a tile that holds part of a line

# The widths of a strip, best first. Where its edges split sectors, two blocks write parts of each,
# which is slow, and wider strips have fewer edges.
STRIP_BYTES = (256, 128)
UNALIGNED_STRIP_BYTES = (512, 256)
UNALIGNED_WHOLE_BYTES = 1024  # tried before those, to have no edges, if there are threads enough
PACK_STRIP_BYTES = (512, 256)  # of elements wider than a vector
# An array goes element by element if one vector of it spans more than this of the largest array.
VECTOR_SPAN_BYTES = 512

# A sequence of this many tiles costs a block less than the tickets and flags for sharing it would.
WALK_TILES = 2
# A relay's hand-overs take about a microsecond each, and are hidden only among this many sequences.
# With few lanes, a look-back is cheap enough to be the better choice for longer.
RELAY_SEQUENCES = 96
NARROW_RELAY_SEQUENCES = 256
NARROW_LANES = 8
RELAY_TILES = 256  # each hand-over rounds once, and the tree's rounding errors grow more slowly

RADIX_BITS = (3, 7)  # least and most: between them, the tree has about an entry a chunk on a level
WORKSPACE_SHARE = 0.01  # of the inputs

# Where tiles wait on close neighbours, a block has the L2 cache fetch this far ahead. From about
# 10 MB, the cache drops data before it is used.
PREFETCH_BYTES = 2 * 2**20
PREFETCH_SEQUENCES = 8

# Past this size of state, a kernel of tiles spills, and is slower than three serial passes. So is
# one whose state and operator are past both of the next, since it combines twice as often.
SERIAL_BYTES = 144
SERIAL_COSTLY_BYTES = 40
SERIAL_COST = 400
# Past this one, so is a kernel whose tiles are so short that their totals take several times
# WORKSPACE_SHARE, as when lines share a matrix.
SERIAL_SHARED_BYTES = 64
# For states of up to so many bytes: the threads in a block, and on a multiprocessor.
SERIAL_THREADS = ((200, 64, 512), (400, 64, 256), (math.inf, 32, 192))
SERIAL_MULTIPROCESSORS = 128  # to fill once: more chunks than that only take more workspace
SERIAL_ITEMS = 4  # the fewest steps in a chunk

# The CPU's planner. A task has at least this much of the input, since waking a thread can take
# half as long as scanning that. Costlier operators count their bytes several times.
CPU_TASK_BYTES = 2**20
CPU_COSTS = {"Affine": 2, "LogSumExp": 16}
CPU_MOST_TASKS = 64
# With this many, more are not worth narrower strips.
CPU_ENOUGH_TASKS = 16
# Three passes are up to twice the work, so they have to multiply the tasks by more than this.
CPU_GAIN = 8
# Narrower strips waste the memory's bandwidth, and wider ones have states that leave the cache.
CPU_STRIP_BYTES = 256
CPU_WIDEST_BYTES = 4096
# So that a chunk's total is under 1% of it.
CPU_CHUNK_STEPS = 512

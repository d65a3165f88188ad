"""Makes launches of the kernels in csrc/cuda/fft/kernels.cuh."""

import math
from collections.abc import Sequence

from jaxgpu._fft.cuda import orders, tile_search
from jaxgpu._fft.cuda.demands import WIDE
from jaxgpu._fft.cuda.passes import Pass, Work, calls
from jaxgpu._fft.cuda.tile import Tile
from jaxgpu._program import expression, stub
from jaxgpu._program.expression import Argument, Expression
from jaxgpu._program.model import Buffer, Launch, Scalar, read, write
from jaxgpu._program.sizes import CACHE_LINE_BYTES, SECTOR_BYTES, ceil_div
from jaxgpu._program.target import Target


def alone(each: Pass, source: Buffer, destination: Buffer, target: Target) -> Launch:
    """A pass in a launch of its own."""
    return single(each, tile_search.ranked(each.demand(), target)[0], source, destination, target)


def single(each: Pass, tile: Tile, source: Buffer, destination: Buffer, target: Target) -> Launch:
    array, demand = each.source.array, each.demand()
    # A block that takes a part of each cache line fetches the rest for its neighbours.
    run = math.gcd(tile.lines * array.itemsize, each.alignment(array))
    whole_lines = demand.load.columns == WIDE and run % CACHE_LINE_BYTES != 0
    load = array.in_memory(read(source), whole_lines=whole_lines)
    work = each.work(tile, load, each.target.array.in_memory(write(destination)))
    # Blocks that store to parts of the same sectors are much faster if they keep in step,
    # unless the array is small enough for the cache.
    narrow = demand.store.columns == WIDE and tile.lines * demand.store.itemsize < SECTOR_BYTES
    in_step = target.cluster_blocks if demand.store.ragged else 2 if narrow else 1
    cluster = 1 if demand.share else min(in_step, target.cluster_blocks)
    tiles = ceil_div(each.lines, tile.lines)
    # Such narrow runs wait for the L2 cache itself, and not for what it has to fetch.
    order = orders.order([] if narrow else [each], tiles)
    arguments: list[Argument] = [Scalar(tiles), order, function(work)]
    return launch(each.method.function, "single", arguments, [work], tiles, target, cluster)


def function(*works: Work) -> Expression:
    """What a kernel calls a pass."""
    return expression.lambda_("Place place", *calls(works))


def launch(
    name: str,
    kernel: str,
    arguments: Sequence[Argument],
    works: Sequence[Work],
    grid: int,
    target: Target,
    cluster: int = 1,
) -> Launch:
    tile, shared_bytes = works[0].tile, max(work.shared_bytes for work in works)
    return stub.launch(
        f"jaxgpu_{name}_{'_'.join(str(work.tile.length) for work in works)}",
        header="cuda/fft/kernels.cuh",
        function=kernel,
        arguments=arguments,
        grid=grid,
        block=tile.block,
        shared_bytes=shared_bytes,
        # Copies and planes can take more shared memory than the tile was chosen for.
        resident_blocks=min(tile.resident_blocks, target.resident_blocks(tile.block, shared_bytes)),
        cluster=cluster,
    )

"""This module makes launches of the kernels in csrc/cuda/fft/kernels.cuh."""

import math
from collections.abc import Sequence
from dataclasses import replace

from jaxgpu._fft.cuda import cache_hints, tile_search
from jaxgpu._fft.cuda.kernels import FftLaunch, KernelKind
from jaxgpu._fft.cuda.pass_code import PassCode, line_numbering, tile_function
from jaxgpu._fft.cuda.passes import Pass
from jaxgpu._fft.cuda.tile import WIDE, Tile
from jaxgpu._fft.cuda.tuning import Tuning
from jaxgpu._program import stub
from jaxgpu._program.expression import Argument, Expression, aggregate
from jaxgpu._program.model import Buffer, Scalar, read, write
from jaxgpu._program.sizes import CACHE_LINE_BYTES, SECTOR_BYTES, ceil_div
from jaxgpu._program.stub import template
from jaxgpu._program.target import Target

IN_ORDER = aggregate("InOrder")


def alone(
    pass_: Pass,
    source: Buffer,
    destination: Buffer,
    target: Target,
    tuning: Tuning,
    tile: Tile | None = None,
) -> FftLaunch:
    """Returns a launch of one pass, with the cheapest tile unless `tile` is given."""
    array, request = pass_.source.array, pass_.request(tuning)
    tile = tile or tile_search.ranked(request, target, tuning)[0]
    # A block that takes a part of each cache line fetches the rest for its neighbours.
    run_bytes = math.gcd(tile.lines * array.itemsize, pass_.alignment(array))
    whole_cache_lines = request.load.columns == WIDE and run_bytes % CACHE_LINE_BYTES != 0
    load = array.in_memory(read(source), whole_cache_lines=whole_cache_lines)
    store = pass_.destination.array.in_memory(write(destination))
    numbering, columns = line_numbering(pass_, tile, pass_.lines), pass_.misaligned_columns
    misaligned, overlap = request.store.misaligned and not columns, 0
    if columns and not columns.is_narrow(tile.lines) and not request.share_bytes:
        sector = SECTOR_BYTES // request.store.itemsize
        is_wide = tile.lines >= tuning.overlapped_sectors * sector
        if columns.are_whole and is_wide and request.trips >= tuning.overlapped_trips:
            assert isinstance(store, Expression)
            adapter = template("WholeSectors", store.name, tile.lines, sector)
            store = aggregate(adapter, store, pass_.destination.array.view.length, columns.width)
            overlap = sector - 1
            numbering = aggregate(template("OverlappingLines", overlap), numbering)
        misaligned = not overlap
    code = PassCode(pass_, tile, load, store, tuning, numbering)

    # Blocks that store to parts of the same sectors are much faster if they keep together in a
    # cluster, unless the array is small enough for the cache or all blocks start together anyway.
    tiles = ceil_div(pass_.lines, tile.lines - overlap)
    narrow = request.store.columns == WIDE and tile.lines * request.store.itemsize < SECTOR_BYTES
    if request.share_bytes or tiles <= tuning.wave_blocks:
        cluster = 1
    elif misaligned:
        cluster = target.cluster_blocks
    else:
        cluster = min(tuning.narrow_cluster_blocks, target.cluster_blocks) if narrow else 1

    # Narrow runs are limited by the L2 cache's own speed and not by its misses, so their tiles stay
    # in order.
    order = IN_ORDER if narrow else tile_order([pass_], tiles, tuning)
    hints = cache_hints.fetching_ahead(pass_, source, tiles, tuning) if order == IN_ORDER else []
    arguments: list[Argument] = [Scalar(tiles), order, tile_function(code, before=hints)]
    made = launch(pass_.method.task, arguments, [code], tiles, target, cluster=cluster)
    return replace(made, sums=request.totals)


def tile_order(passes: Sequence[Pass], count: int, tuning: Tuning) -> Expression:
    """Returns the order in which a launch takes `count` tiles, or a pipeline `count` groups.

    A batch may share a spectrum that is too large to stay in the L2 cache from one member to the
    next. The whole batch then passes each stretch of the spectrum before any member goes on, so the
    spectrum is read from memory once. The same goes for an array that fused code loads.
    """
    for members, nbytes in (shared for each in passes for shared in each.shared_arrays):
        per_member = count // members
        is_large = nbytes > tuning.cached_spectrum_bytes
        # Interleaved does its arithmetic in 32 bits.
        if members > 1 and is_large and per_member > 1 and count < 2**31:
            stretch = max(1, per_member * tuning.stretch_bytes // nbytes)
            return aggregate("Interleaved", *map(Scalar, (members, per_member, stretch)))
    return IN_ORDER


def launch(
    kind: KernelKind,
    arguments: Sequence[Argument],
    codes: Sequence[PassCode],
    grid: int,
    target: Target,
    *,
    least_shared_bytes: int = 0,
    cluster: int = 1,
    function: str = "each_tile",
) -> FftLaunch:
    """Returns a launch whose blocks run `codes`. `arguments` are those of the kernel's function."""
    tile = codes[0].tile
    shared_bytes = max(least_shared_bytes, *(code.shared_bytes for code in codes))
    made = stub.launch(
        f"jaxgpu_{kind.value}_{'_'.join(str(code.tile.length) for code in codes)}",
        header="cuda/fft/kernels.cuh",
        function=function,
        arguments=arguments,
        grid=grid,
        block=tile.block,
        shared_bytes=shared_bytes,
        # Copies and planes can take more shared memory than the tile was chosen for.
        resident_blocks=min(tile.resident_blocks, target.resident_blocks(tile.block, shared_bytes)),
        cluster=cluster,
    )
    return FftLaunch(
        **vars(made),
        kind=kind,
        cluster=cluster,
        interleaved=IN_ORDER not in arguments,
        repeats_stores=any(code.pass_.has_mirrored_lines for code in codes),
    )

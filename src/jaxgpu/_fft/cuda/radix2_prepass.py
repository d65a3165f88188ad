"""This module lets a pass over rows do the first radix-2 butterflies of long columns as it loads.

The pass then reads each row twice, the second time from the L2 cache. The columns that remain are
half as long, so a block holds twice as many of them and moves memory in longer runs.
"""

from dataclasses import replace

from jaxgpu._fft.cuda import adapters
from jaxgpu._fft.cuda.adapters import HOLE, strided
from jaxgpu._fft.cuda.dft_methods import Method
from jaxgpu._fft.cuda.passes import Pass, may_overwrite
from jaxgpu._fft.cuda.tile import WIDE, ThreadOrder
from jaxgpu._fft.cuda.tile_search import ranked
from jaxgpu._fft.cuda.tuning import Tuning
from jaxgpu._program.expression import aggregate
from jaxgpu._program.sizes import SECTOR_BYTES
from jaxgpu._program.target import Target


def with_prepass(
    rows: Pass, columns: Pass, target: Target, tuning: Tuning
) -> tuple[Pass, Pass] | None:
    """Returns a plan's first two passes with the butterflies moved, or None if that would not pay.

    `columns` has to be the whole of a plain complex transform.
    """
    view, n = columns.source.array.view, columns.method.points
    plain = type(rows.method) is type(columns.method) is Method and rows.parts == columns.parts == 1
    if not plain or n % 2 or (view.length, view.outer * n, 1) != (n, rows.outer, rows.inner):
        return None
    # A row that is copied would look for its partner in shared memory.
    if rows.request(tuning).load.orders != (ThreadOrder.ALONG,):
        return None
    # The passes over a smaller plane can share a pipeline instead.
    if columns.source.array.nbytes // view.outer <= tuning.max_piece_bytes:
        return None
    request = columns.request(tuning)
    run_bytes = ranked(request, target, tuning)[0].lines * request.itemsize
    if request.load.columns != WIDE or run_bytes > SECTOR_BYTES:
        return None

    placement, source, destination = (n // 2, 2), columns.source, columns.destination
    load = adapters.twiddled(strided(source.adapter, *placement), *placement, columns.dtype, tuning)
    second = Pass(
        replace(columns.method, points=n // 2),
        source.through(load),
        destination.through(strided(destination.adapter, *placement)),
        parts=2,
        loads_rows=False,
        stores_rows=False,
        in_place=may_overwrite(source, destination),
    )
    both_rows = adapters.filled(rows.source.adapter, aggregate("Radix2PrePass", HOLE, n // 2))
    first = replace(rows, source=rows.source.through(both_rows), in_place=False)
    return (first, second) if ranked(second.request(tuning), target, tuning) else None

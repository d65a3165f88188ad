"""Long columns after rows: the pass over the rows does the columns' first butterfly as it loads.

That reads each row twice, the second time from the L2 cache. The columns left are half as long, so
a block holds twice as many of them, and moves memory in longer runs.
"""

from dataclasses import replace

from jaxgpu._fft.cuda import adapters, four_step, pipelines
from jaxgpu._fft.cuda.adapters import HOLE, strided
from jaxgpu._fft.cuda.demands import WIDE
from jaxgpu._fft.cuda.methods import Method
from jaxgpu._fft.cuda.passes import Pass
from jaxgpu._fft.cuda.tile import Order
from jaxgpu._fft.cuda.tile_search import ranked
from jaxgpu._program.expression import aggregate
from jaxgpu._program.sizes import SECTOR_BYTES
from jaxgpu._program.target import Target


def halved(rows: Pass, columns: Pass, target: Target) -> tuple[Pass, Pass] | None:
    """The first two passes of a plan, of which `columns` is all of a plain complex transform."""
    view, n = columns.source.array.view, columns.method.points
    plain = type(rows.method) is type(columns.method) is Method and rows.parts == columns.parts == 1
    if not plain or n % 2 or (view.length, view.outer * n, 1) != (n, rows.outer, rows.inner):
        return None
    # A staged row would look for its partner in shared memory, and a pipeline has no trip to spare.
    if rows.demand().load.orders != (Order.ALONG,):
        return None
    if columns.source.array.nbytes // view.outer <= pipelines.MAX_PIECE_BYTES:
        return None
    demand = columns.demand()
    run = ranked(demand, target)[0].lines * demand.itemsize
    if demand.load.columns != WIDE or run > SECTOR_BYTES:
        return None

    place, source, result = (n // 2, 2), columns.source, columns.target
    load = adapters.twiddled(strided(source.adapter, *place), *place, columns.dtype)
    ends = source.through(load), result.through(strided(result.adapter, *place))
    method = replace(columns.method, points=n // 2)
    rest = Pass(method, *ends, 2, False, False, four_step.overwrites(source, result))
    both = adapters.filled(rows.source.adapter, aggregate("Butterflied", HOLE, n // 2))
    first = replace(rows, source=rows.source.through(both), in_place=False)
    return (first, rest) if ranked(rest.demand(), target) else None

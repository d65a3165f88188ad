"""This module decides which calls of csrc/cuda/fft/cache_hints.cuh a pass makes."""

from jaxgpu._fft.cuda.adapters import HOLE, SWAPPED, strided
from jaxgpu._fft.cuda.arrays import PassArray
from jaxgpu._fft.cuda.pass_code import PassCode, tile_type
from jaxgpu._fft.cuda.passes import Pass
from jaxgpu._fft.cuda.tuning import Tuning
from jaxgpu._program.expression import Argument, Expression, call
from jaxgpu._program.model import Binding, Buffer, Scalar
from jaxgpu._program.stub import template


def fetching_ahead(pass_: Pass, source: Buffer, tiles: int, tuning: Tuning) -> list[Expression]:
    """Returns a call that fetches a later tile's rows, if the pass would otherwise wait for them.

    A pass that runs the stages twice has too few warps to hide the latency of memory. Any other
    pass keeps the memory busy by itself. The tiles have to be in order.
    """
    array = pass_.source.array
    if not pass_.method.convolves or pass_.inner > 1 or not pass_.loads_rows or array.fused:
        return []
    # A source that is cropped or summed is not read in step with the tiles.
    points = max(pass_.method.points, pass_.method.length)
    if array.nbytes > pass_.lines * points * pass_.dtype.itemsize:
        return []
    sizes = Scalar(array.nbytes), Scalar(array.nbytes // tiles), tuning.fetch_ahead_bytes
    return [call("fetch_ahead", "id", _hinted(source), *sizes)]


def discarding(code: PassCode, array: PassArray, source: Buffer) -> list[Expression]:
    """Returns a call that discards a tile's source, if that is sure to spare every other tile's.

    The source has to be an intermediate that the pass does not overwrite, and that no later pass
    reads.
    """
    pass_, view = code.pass_, array.view
    if pass_.parts > 1 and not (array.is_plain and _loads_its_columns(pass_)):
        return []
    rows = view.inner == pass_.parts == 1
    name = template("discard", tile_type(code.tile), view.length // pass_.parts, rows)
    return [call(name, "id", code.numbering, array.global_array(_hinted(source)), pass_.parts)]


def _loads_its_columns(pass_: Pass) -> bool:
    """Says whether the lines are the columns of the axis as a matrix, and load nothing else."""
    adapter: Argument = pass_.source.adapter
    if isinstance(adapter, Expression) and adapter.name == "Twiddled":
        adapter = adapter.arguments[0]
    points, parts = pass_.method.points, pass_.parts
    is_whole = pass_.source.array.view.length == points * parts and not pass_.has_mirrored_lines
    return is_whole and adapter in [strided(each, points, parts) for each in (HOLE, SWAPPED)]


def _hinted(buffer: Buffer) -> Binding:
    return Binding(buffer, writes=False, is_idle=True)

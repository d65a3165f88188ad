"""This module writes the C++ that a block runs for a Pass: calls of csrc/cuda/fft/tasks.cuh."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxgpu._fft import tables
from jaxgpu._fft.cuda import adapters, arrays
from jaxgpu._fft.cuda.adapters import AdapterTree, changed, filled
from jaxgpu._fft.cuda.arrays import Endpoint, Slabs
from jaxgpu._fft.cuda.kernels import KernelKind
from jaxgpu._fft.cuda.passes import Pass
from jaxgpu._fft.cuda.tile import Stage, ThreadOrder, Tile
from jaxgpu._fft.cuda.tuning import Tuning
from jaxgpu._fft.scaling import distribute_shift
from jaxgpu._program import expression
from jaxgpu._program.expression import Argument, Expression, aggregate
from jaxgpu._program.model import Scalar, read
from jaxgpu._program.stub import c_type, template
from jaxgpu._program.target import WARP_SIZE


@dataclass(frozen=True)
class TaskCall:
    """A TaskCall holds the arguments of one task, apart from those that every task starts with."""

    function: str
    template_arguments: Sequence[int | str]
    arguments: Sequence[Argument]


class PassCode:
    """A PassCode holds the tasks that a block does for a pass, and the shared memory they need.

    `source` and `destination` are the adapters that reach the pass's two arrays. `numbering` takes
    the place of the pass's own numbering of its lines.
    """

    def __init__(
        self,
        pass_: Pass,
        tile: Tile,
        source: AdapterTree,
        destination: AdapterTree,
        tuning: Tuning,
        numbering: Expression | None = None,
    ) -> None:
        self.pass_, self.tile, self._tuning = pass_, tile, tuning
        self.numbering = numbering or line_numbering(pass_, tile, pass_.lines)
        self.shared_bytes = max(tile.shared_bytes, pass_.method.shared_bytes(tile))

        load = filled(pass_.source.adapter, source)
        before: list[TaskCall] = []
        if tile.load is ThreadOrder.COPIED and pass_.loads_pairs:
            load, before = self._pre_processed(load)
        elif tile.load is ThreadOrder.COPIED:
            load, before = self._copied(pass_.source, source, loads=True)
        if self._shuffles_pairs():
            self.tasks = [*before, self._half_spectrum_task(load, destination)]
        else:
            store, after = self._stored(destination)
            self.tasks = [*before, self._method_task(load, store), *after]

    def _half_spectrum_task(self, load: AdapterTree, memory: AdapterTree) -> TaskCall:
        pass_, m = self.pass_, self.pass_.method.points
        task = self._method_task(load, filled(pass_.destination.adapter, memory))
        twiddles = adapters.roots(2 * m, range(m), pass_.dtype, self._tuning)
        return TaskCall("transform_to_half", task.template_arguments, [*task.arguments, twiddles])

    def _shuffles_pairs(self) -> bool:
        """Says whether bins k and m - k can meet within a warp, as in transform_to_half."""
        pass_, tile = self.pass_, self.tile
        if not pass_.stores_pairs or pass_.method.task is not KernelKind.TRANSFORM or tile.idle:
            return False
        # The task stores no neighbouring bins together, which share sectors in a narrow matrix.
        if (columns := pass_.misaligned_columns) and columns.is_narrow(tile.lines):
            return False
        # With other numbers of threads, the addresses cost more than the shuffles save.
        is_even = tile.threads.bit_count() == 1 and tile.length % (2 * tile.threads) == 0
        is_full = tile.length % (tile.radices[-1] * tile.threads) == 0
        return 2 * tile.lines == WARP_SIZE and is_even and is_full and tile.threads > 1

    def _stored(self, memory: AdapterTree) -> tuple[AdapterTree, list[TaskCall]]:
        """Returns the stages' store, and any task that takes their results on to `memory`."""
        pass_ = self.pass_
        store = filled(pass_.destination.adapter, memory)
        if (m := pass_.packed_points) is not None:
            columns = self._columns(pass_.destination)
            in_pairs = pass_.stores_pairs
            held, bins = self._bins(m, 1 if in_pairs else columns, in_pairs)
            size = m // (2 if in_pairs else pass_.parts) + 1
            store = aggregate("InPairs", store, m, m) if in_pairs else store
            return held, [TaskCall("copy", [size, columns, False, False], [bins, store])]
        if self.tile.store is ThreadOrder.COPIED:
            return self._copied(pass_.destination, memory, loads=False)
        return store, []

    def _method_task(self, load: AdapterTree, store: AdapterTree) -> TaskCall:
        tile, method, dtype = self.tile, self.pass_.method, self.pass_.dtype
        stage_lists = [tile.forward, tile.reverse] if tile.convolves else [tile.forward]
        shifts = list(map(_stage_shifts, stage_lists, method.shifts))
        twiddles = [_twiddles(*each, dtype) for each in zip(stage_lists, shifts, strict=True)]
        return TaskCall(
            method.task.value,
            [*map(_stages_type, stage_lists, shifts), *method.flags],
            [*twiddles, *method.arguments(load, store, dtype)],
        )

    def _bins(self, m: int, columns: int, in_pairs: bool) -> tuple[Expression, Expression]:
        """Returns the stages' store, and the load that makes a half spectrum of their m points."""
        parts, dtype = self.pass_.parts, self.pass_.dtype
        size = m // parts + 1
        slabs = self._reserve(dtype, max(size, self.pass_.method.points), columns, dense=False)
        held = arrays.shared(dtype, slabs)
        twiddles = adapters.roots(2 * m, range(size * parts), dtype, self._tuning)
        if in_pairs:
            return held, changed(aggregate("InPairs", held, m, 0), "RealFftPair", twiddles)
        return held, aggregate("RealPostProcessed", held, twiddles, m, parts)

    def _pre_processed(self, load: AdapterTree) -> tuple[AdapterTree, list[TaskCall]]:
        """Returns the stages' load, and a copy that does the work of a RealPreProcessed `load`."""
        assert isinstance(load, Expression)
        (half, twiddles, _), m = load.arguments, self.pass_.method.points
        dtype, columns = self.pass_.dtype, self._columns(self.pass_.source)
        held = arrays.shared(dtype, self._reserve(dtype, m, 1, dense=False))
        store = changed(aggregate("InPairs", held, m, 0), "RealFftPair", twiddles)
        sides = [aggregate("InPairs", half, m, m), store]
        return held, [TaskCall("copy", [m // 2 + 1, columns, False, False], sides)]

    def _copied(
        self, endpoint: Endpoint, memory: AdapterTree, loads: bool
    ) -> tuple[AdapterTree, list[TaskCall]]:
        """Returns the stages' adapter, and the copy that goes before or after the stages.

        A whole axis is copied as it lies, so that its adapters jump about in shared memory.
        """
        pass_, array, columns = self.pass_, endpoint.array, self._columns(endpoint)
        whole = pass_.parts == 1
        size = array.size if whole else pass_.method.points
        outside = memory if whole else filled(endpoint.adapter, memory)
        dense = array.is_plain and (array.view.length == size if whole else endpoint.is_dense)
        dense = dense and columns == pass_.inner and self.numbering.name != "Frames"
        value = array.value if whole else pass_.dtype
        slabs = self._reserve(value, size, columns, dense)
        held, unpadded = arrays.shared(value, slabs), slabs.slab_stride == size * columns
        if loads:
            copy = TaskCall("copy", [size, columns, dense, unpadded], [outside, held])
        else:
            copy = TaskCall("copy", [size, columns, unpadded, dense], [held, outside])
        return (filled(endpoint.adapter, held) if whole else held), [copy]

    def _columns(self, endpoint: Endpoint) -> int:
        """Returns how many of the tile's lines interleave in memory, on a side that is copied.

        Only the plain numbering gives a block whole slabs of several columns.
        """
        name, inner = self.numbering.name, self.pass_.inner
        whole_slabs = self.tile.lines % inner == 0 and name == "Lines"
        whole_slabs = whole_slabs or (inner == 1 and name.startswith(("Frames", "Overlapping")))
        whole_slabs = whole_slabs and not self.pass_.transposed_itemsize(endpoint)
        return inner if whole_slabs else self.tile.lines

    def _reserve(self, value: np.dtype[Any], size: int, columns: int, dense: bool) -> Slabs:
        """Makes room in shared memory for `size` values of each line, and says how they lie."""
        tolerance = self._tuning.dense_conflict_ratio if dense else 1
        stride = self.tile.slab_stride(size, columns, value.itemsize, tolerance)
        slabs = self.tile.lines // columns
        self.shared_bytes = max(self.shared_bytes, slabs * stride * value.itemsize)
        return Slabs(columns, stride, columns)


def line_numbering(pass_: Pass, tile: Tile, group: int) -> Expression:
    """Returns the numbering, from csrc/cuda/fft/lines.cuh, of lines taken `group` at a time."""
    fixed = pass_.source.array.fixed_inner or tile.lines % pass_.inner == 0
    inner = pass_.inner if fixed else Scalar(pass_.inner)
    fields = Scalar(pass_.lines), Scalar(group), pass_.parts, inner
    if pass_.packed_points is None or pass_.parts == 1:
        return aggregate("Lines", *fields)
    rest = pass_.packed_points % pass_.parts
    return aggregate("MirroredLines", *fields, pass_.mirrored_pairs, rest)


def tile_function(
    *codes: PassCode, before: Sequence[Expression] = (), after: Sequence[Expression] = ()
) -> Expression:
    """Returns the lambda that does all the tasks of `codes` for one tile, between other calls.

    Each task hands its results to the next through shared memory.
    """
    tasks = [(code, task) for code in codes for task in code.tasks]
    statements = []
    for index, (code, task) in enumerate(tasks):
        in_shared = index > 0, index < len(tasks) - 1
        name = template(task.function, tile_type(code.tile), *in_shared, *task.template_arguments)
        statements.append(expression.call(name, "id", code.numbering, *task.arguments))
    return expression.lambda_("TileId id", *before, *statements, *after)


def tile_type(tile: Tile) -> str:
    orders = (order is ThreadOrder.ALONG for order in (tile.load, tile.store))
    return template(
        "Tile",
        c_type(np.dtype(f"f{tile.itemsize // 2}")),
        *(tile.length, tile.threads, tile.lines, tile.block, tile.points, tile.pitch),
        *("ThreadOrder::kAlong" if along else "ThreadOrder::kAcross" for along in orders),
    )


def _stage_shifts(stages: Sequence[Stage], shift: int) -> tuple[int, ...]:
    """Shares out a shift. The first stage has no twiddles, so it takes one only if it is alone."""
    if len(stages) == 1:
        return (shift,)
    return 0, *distribute_shift(shift, [stage.radix for stage in stages[1:]])


def _twiddles(stages: Sequence[Stage], shifts: tuple[int, ...], dtype: np.dtype[Any]) -> Argument:
    if len(stages) == 1:
        return "nullptr"
    return read(tables.stage_twiddles(tuple(stage.radix for stage in stages), shifts, dtype))


def _stages_type(stages: Sequence[Stage], shifts: Sequence[int]) -> str:
    types, offset = [], 0
    for stage, shift in zip(stages, shifts, strict=True):
        types.append(template("Stage", stage.radix, stage.span, stage.pad, offset, shift))
        if stage.span > 1:
            offset += len(tables.twiddle_powers(stage.radix)) * stage.span
    return template("Stages", *types)

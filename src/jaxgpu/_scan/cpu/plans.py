"""The scan planner for the CPU. csrc/cpu/scan/format.h describes the images that it writes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from jaxgpu._program import bytecode
from jaxgpu._program.model import Binding, Buffer, Launch, Program, Role, read, write
from jaxgpu._program.sizes import View, ceil_div, round_up
from jaxgpu._scan.cuda import tuning
from jaxgpu._scan.cuda.arrays import buffer, merged_axes
from jaxgpu._scan.problem import Array, Arrays, Method

# From format.h.
_FUNCTIONS = ("Sum", "Product", "Maximum", "Minimum", "LogSumExp", "Affine")
_TOTAL_NUMBERS = 3
_MOST_LANES = 16
_NO_ARRAY = (-1, 0, 0, 0, 0, 0)

_UNWANTED = "unwanted results"


@dataclass(frozen=True)
class CpuProblem:
    operator: str
    """In csrc/core/operators.h."""
    number: np.dtype[Any]
    arrays: Arrays
    axis: int
    reverse: bool
    method: Method
    identity: int | float | None = None
    """What an exclusive scan starts from. None makes it inclusive."""
    transposed: bool = False
    gains: tuple[Array, ...] = ()
    """The mantissas and exponents of the product of each line's gates, if they are wanted."""

    @property
    def view(self) -> View:
        return View.of(self.arrays.terms.shape, self.axis)

    @property
    def lane(self) -> np.dtype[Any]:
        """Booleans and narrow integers are computed in 32 bits."""
        return self.number if self.number.itemsize >= 4 else np.dtype(np.int32)


class _Division(NamedTuple):
    chunk_steps: int
    strips: int
    tasks: int


def plan(problem: CpuProblem) -> Program:
    view, arrays, division = problem.view, problem.arrays, _divide(problem)
    if arrays.results is None:  # the kernels take the last states from them
        arrays = arrays._replace(results=replace(arrays.terms, name=_UNWANTED, is_output=True))
    declared = [_buffer(array) for array in (*arrays, *problem.gains) if array]
    gains = [_gains(problem)] if problem.gains else []
    chunks = ceil_div(view.length, division.chunk_steps)
    if chunks == 1:
        launch = _launch("scan_lines", problem, division, arrays, [])
        return Program.of("one-pass scan", declared, [launch, *gains])
    count = view.outer * (chunks - 1)
    size = count * _TOTAL_NUMBERS * round_up(view.inner, _MOST_LANES)
    totals = Buffer("totals", Role.WORKSPACE, problem.lane, size)
    inputs = arrays._replace(results=None, last=None)
    launches = [
        _launch("scan_totals", problem, division._replace(tasks=count), inputs, [write(totals)]),
        _launch(
            "scan_prefixes", problem, division._replace(tasks=1), (), [read(totals), write(totals)]
        ),
        _launch("scan_lines", problem, division, arrays, [read(totals)]),
    ]
    return Program.of("three-pass scan", declared, launches + gains)


def _gains(problem: CpuProblem) -> Launch:
    product = replace(
        problem, operator="Product", reverse=False, method="single_pass", transposed=False
    )
    outputs = [write(buffer(array)) for array in problem.gains]
    arrays = None, problem.arrays.gates, None, None, None, None
    return _launch("scan_gains", product, _divide(product), arrays, outputs)


def _buffer(array: Array) -> Buffer:
    return replace(buffer(array), role=Role.WORKSPACE) if array.name == _UNWANTED else buffer(array)


def _divide(problem: CpuProblem) -> _Division:
    """Whole lines and strips where they give tasks enough, since chunks are read twice."""
    view = problem.view
    row_bytes = view.inner * problem.lane.itemsize
    work = view.outer * view.length * row_bytes * tuning.CPU_COSTS.get(problem.operator, 1)
    wanted = min(max(1, work // tuning.CPU_TASK_BYTES), tuning.CPU_MOST_TASKS)
    narrowest = max(_MOST_LANES, tuning.CPU_STRIP_BYTES // problem.arrays.terms.element_bytes)
    most_strips = max(1, view.inner // narrowest)
    chunks = min(wanted // view.outer, view.length // tuning.CPU_CHUNK_STEPS)
    if problem.method != "single_pass" and chunks > tuning.CPU_GAIN * most_strips:
        steps = round_up(ceil_div(view.length, chunks), _MOST_LANES)
        return _Division(steps, 1, view.outer * ceil_div(view.length, steps))
    shared = ceil_div(min(wanted, tuning.CPU_ENOUGH_TASKS), view.outer)
    strips = min(most_strips, max(shared, ceil_div(row_bytes, tuning.CPU_WIDEST_BYTES)))
    return _Division(view.length, strips, min(wanted, view.outer * strips))


def _launch(
    entry: str,
    problem: CpuProblem,
    division: _Division,
    arrays: Sequence[Array | None],
    leading: Sequence[Binding],
) -> Launch:
    """The `leading` arguments come before the arrays. With chunks, they are the totals."""
    has_totals = division.chunk_steps < problem.view.length
    words, bindings = _header(problem, division, 0 if has_totals else -1), list(leading)
    for array in arrays:
        if array is None:
            words += _NO_ARRAY
        else:
            words += [len(bindings), *_array(problem, array)]
            bindings.append((write if array.is_output else read)(_buffer(array)))
    return bytecode.launch(entry, words, bindings, division.tasks)


def _header(problem: CpuProblem, division: _Division, totals: int) -> list[int | float]:
    view, operator = problem.view, problem.operator
    if problem.number == np.bool_ and operator == "Sum":  # which must not wrap round to false
        operator = "Maximum"
    return [
        *(_FUNCTIONS.index(operator), bytecode.type_code(problem.lane)),
        *(view.outer, view.length, view.inner, problem.reverse),
        *(problem.identity is not None, _identity(problem), problem.transposed),
        *(division.chunk_steps, division.strips, totals),
    ]


def _identity(problem: CpuProblem) -> int | float:
    identity = problem.identity or 0
    return float(identity) if problem.lane.kind in "fc" else identity


def _array(problem: CpuProblem, array: Array) -> list[int]:
    own = View.of(array.shape, problem.axis)
    full = array.shape if array.per_line else problem.arrays.terms.shape
    step = own.inner if own.length == full[problem.axis] else 0
    dimensions, stride = [], 1
    for size, varies in reversed(merged_axes(array.shape, full) or [(1, True)]):
        dimensions += [size, stride * varies]
        stride *= size if varies else 1
    return [
        bytecode.type_code(array.dtype),
        own.size,
        own.inner,
        step,
        len(dimensions) // 2,
        *dimensions,
    ]

"""This module plans a scan for the CPU. csrc/cpu/scan/format.h describes the bytecode it writes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from jaxgpu._program import bytecode
from jaxgpu._program.model import Binding, Buffer, Launch, Program, Role, read, write
from jaxgpu._program.sizes import View, ceil_div, round_up
from jaxgpu._scan.algorithms import Schedule
from jaxgpu._scan.cpu.tuning import Tuning
from jaxgpu._scan.problem import Problem, ScanArray, ScanOperator, merged_axes

# These values are part of the bytecode's format, in csrc/cpu/scan/format.h.
_OPERATOR_CODES = {
    ScanOperator.SUM: 0,
    ScanOperator.PRODUCT: 1,
    ScanOperator.MAXIMUM: 2,
    ScanOperator.MINIMUM: 3,
    ScanOperator.LOG_SUM_EXP: 4,
    ScanOperator.AFFINE: 5,
}
_TOTAL_NUMBERS = 3
_MOST_LANES = 16
_NO_ARRAY = (-1, 0, 0, 0, 0, 0)

_UNWANTED_RESULTS = "unwanted results"


class _Division(NamedTuple):
    """A scan is cut into chunks of steps or into strips of columns, which tasks share out."""

    chunk_steps: int
    strips: int
    tasks: int


def plan(problem: Problem, tuning: Tuning) -> Program:
    """Returns one pass over whole slices, or a reduce-then-scan over chunks of them."""
    view, arrays, division = problem.view, problem.arrays, _divide(problem, tuning)
    if arrays.results is None:  # The kernels take the last states from the results.
        unwanted = replace(arrays.terms, name=_UNWANTED_RESULTS, is_output=True)
        arrays = arrays._replace(results=unwanted)
    declared = [_buffer(array) for array in (*arrays, *problem.gains) if array]
    gains = [_gains_launch(problem, tuning)] if problem.gains else []
    chunks = ceil_div(view.length, division.chunk_steps)
    if chunks == 1:
        launch = _launch("scan_lines", problem, division, arrays, [])
        return Program.of(Schedule.ONE_PASS, declared, [launch, *gains])
    count = view.outer * (chunks - 1)
    size = count * _TOTAL_NUMBERS * round_up(view.inner, _MOST_LANES)
    totals = Buffer("totals", Role.WORKSPACE, _lane_dtype(problem), size)
    inputs = arrays._replace(results=None, last=None)
    launches = [
        _launch("scan_totals", problem, division._replace(tasks=count), inputs, [write(totals)]),
        _launch(
            "scan_prefixes", problem, division._replace(tasks=1), (), [read(totals), write(totals)]
        ),
        _launch("scan_lines", problem, division, arrays, [read(totals)]),
    ]
    return Program.of(Schedule.THREE_PASS, declared, launches + gains)


def _divide(problem: Problem, tuning: Tuning) -> _Division:
    """Prefers whole slices and strips where they give enough tasks, since chunks are read twice."""
    view = problem.view
    weights = {
        ScanOperator.AFFINE: tuning.recurrence_weight,
        ScanOperator.LOG_SUM_EXP: tuning.log_sum_weight,
    }
    row_bytes = view.inner * _lane_dtype(problem).itemsize
    work = view.outer * view.length * row_bytes * weights.get(problem.operator, 1)
    wanted = min(max(1, work // tuning.task_bytes), tuning.most_tasks)
    narrowest = max(_MOST_LANES, tuning.least_strip_bytes // problem.arrays.terms.dtype.itemsize)
    most_strips = max(1, view.inner // narrowest)
    chunks = min(wanted // view.outer, view.length // tuning.least_chunk_steps)
    if problem.method != "single_pass" and chunks > tuning.three_pass_speed_up * most_strips:
        steps = round_up(ceil_div(view.length, chunks), _MOST_LANES)
        return _Division(steps, 1, view.outer * ceil_div(view.length, steps))
    for_tasks = ceil_div(min(wanted, tuning.enough_tasks), view.outer)
    strips = min(most_strips, max(for_tasks, ceil_div(row_bytes, tuning.most_strip_bytes)))
    return _Division(view.length, strips, min(wanted, view.outer * strips))


def _lane_dtype(problem: Problem) -> np.dtype[Any]:
    """Returns the type of a SIMD lane. Booleans and narrow integers are computed in 32 bits."""
    return problem.compute_dtype if problem.compute_dtype.itemsize >= 4 else np.dtype(np.int32)


def _buffer(array: ScanArray) -> Buffer:
    is_unwanted = array.name == _UNWANTED_RESULTS
    return replace(array.buffer, role=Role.WORKSPACE) if is_unwanted else array.buffer


def _gains_launch(problem: Problem, tuning: Tuning) -> Launch:
    """Returns the launch to multiply each slice's gates, which it takes as a product's terms."""
    product = replace(
        problem,
        operator=ScanOperator.PRODUCT,
        reverse=False,
        method="single_pass",
        transposed=False,
    )
    outputs = [array.binding for array in problem.gains]
    arrays = None, problem.arrays.gates, None, None, None, None
    return _launch("scan_gains", product, _divide(product, tuning), arrays, outputs)


def _launch(
    entry: str,
    problem: Problem,
    division: _Division,
    arrays: Sequence[ScanArray | None],
    leading: Sequence[Binding],
) -> Launch:
    """Returns a launch whose `leading` arguments come before its arrays.

    Where a slice has several chunks, the first leading argument holds their totals.
    """
    has_totals = division.chunk_steps < problem.view.length
    words, bindings = _header_words(problem, division, 0 if has_totals else -1), list(leading)
    for array in arrays:
        if array is None:
            words += _NO_ARRAY
        else:
            words += [len(bindings), *_array_words(problem, array)]
            bindings.append(Binding(_buffer(array), writes=array.is_output))
    return bytecode.launch(entry, words, bindings, division.tasks)


def _header_words(problem: Problem, division: _Division, totals_argument: int) -> list[int | float]:
    view, operator, lane = problem.view, problem.operator, _lane_dtype(problem)
    if problem.compute_dtype == np.bool_ and operator is ScanOperator.SUM:
        operator = ScanOperator.MAXIMUM  # A sum of booleans must not wrap round to false.
    identity = problem.signed_identity if problem.exclusive else 0
    return [
        *(_OPERATOR_CODES[operator], bytecode.type_code(lane)),
        *(view.outer, view.length, view.inner, problem.reverse),
        *(problem.exclusive, float(identity) if lane.kind in "fc" else identity),
        *(problem.transposed, division.chunk_steps, division.strips, totals_argument),
    ]


def _array_words(problem: Problem, array: ScanArray) -> list[int]:
    """Returns an array's record after its argument number, and then its dimensions."""
    own = View.of(array.shape, problem.axis)
    full = array.shape if array.per_line else problem.shape
    step_stride = own.inner if own.length == full[problem.axis] else 0
    dimensions, stride = [], 1
    for size, varies in reversed(merged_axes(array.shape, full) or [(1, True)]):
        dimensions += [size, stride * varies]
        stride *= size if varies else 1
    return [
        bytecode.type_code(array.dtype),
        own.size,
        own.inner,
        step_stride,
        len(dimensions) // 2,
        *dimensions,
    ]

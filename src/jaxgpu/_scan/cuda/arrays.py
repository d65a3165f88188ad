"""Says how a kernel reaches each array of a scan. csrc/cuda/scan/arrays.cuh has the ways."""

import itertools
import math
from collections.abc import Sequence

from jaxgpu._program import expression
from jaxgpu._program.expression import Argument, Expression, aggregate
from jaxgpu._program.model import Buffer, Role, Scalar, read, write
from jaxgpu._program.sizes import CACHE_LINE_BYTES, VECTOR_BYTES, View, round_up
from jaxgpu._program.stub import c_type, template
from jaxgpu._scan.cuda import tuning
from jaxgpu._scan.problem import Array, Problem, Struct


def buffer(array: Array) -> Buffer:
    role = Role.OUTPUT if array.is_output else Role.INPUT
    return Buffer(array.name, role, array.dtype, math.prod(array.shape) * (array.pack or 1))


def _way(problem: Problem, array: Array) -> str:
    if array.is_output:
        return "LineResults" if array.per_line else "Results"
    if _goes_by_vector(problem, array):
        return "Dense"
    return "Constant" if array.shape[problem.axis] == 1 else "Spread"


def _is_full(problem: Problem, array: Array) -> bool:
    return array.shape == problem.shape and not array.per_line


def _is_slight(problem: Problem, array: Array) -> bool:
    """Whether a vector of it spans more columns than a tile should have, as a flag's does beside
    a matrix."""
    largest = max(each.element_bytes for each in problem.adapter.arrays if _is_full(problem, each))
    span = VECTOR_BYTES // array.unit_bytes * largest
    return array.element_bytes < largest and span > tuning.VECTOR_SPAN_BYTES


def _goes_by_vector(problem: Problem, array: Array) -> bool:
    return _is_full(problem, array) and not _is_slight(problem, array)


def copied_by_vector(problem: Problem) -> list[Array]:
    return [array for array in problem.adapter.arrays if _goes_by_vector(problem, array)]


def grain(problem: Problem) -> int:
    """The fewest elements that make whole vectors of every array."""
    return VECTOR_BYTES // min(array.unit_bytes for array in copied_by_vector(problem))


def alignment(problem: Problem) -> int:
    """A tile starts up to this many slots in, to be aligned as it is in global memory."""
    return grain(problem) if slot_bytes(problem) > tuning.WIDE_BYTES else VECTOR_BYTES


def needs_tiles(problem: Problem) -> bool:
    return any(_way(problem, array) == "Spread" for array in problem.adapter.arrays)


def _regions(problem: Problem) -> list[list[Array]]:
    """The arrays that take slots in shared memory, in groups that take the same ones."""
    groups: list[list[Array]] = []
    for array in problem.adapter.arrays:
        if (way := _way(problem, array)) in ("Dense", "Spread"):
            groups.append([array])
        elif way == "Results":
            fitting = (group for group in reversed(groups) if _may_overwrite(array, group[-1]))
            if (group := next(fitting, None)) is None:
                groups.append(group := [])
            group.append(array)
    return groups


def _may_overwrite(output: Array, other: Array) -> bool:
    """The compiler takes accesses of different types to be to different places."""
    return not other.is_output and (output.dtype, output.pack) == (other.dtype, other.pack)


def slot_bytes(problem: Problem) -> int:
    return sum(group[0].element_bytes for group in _regions(problem))


def place(problem: Problem, slots: int, start: int) -> tuple[dict[Array, int], int]:
    """Where each array's slots begin in shared memory, and where the last ones end."""
    offsets: dict[Array, int] = {}
    slots += alignment(problem) - 1
    for group in _regions(problem):
        offsets |= dict.fromkeys(group, start)
        size = group[0].element_bytes
        permuted = CACHE_LINE_BYTES if size > VECTOR_BYTES else VECTOR_BYTES
        start += round_up(slots * size, permuted)
    return offsets, start


def adapter(problem: Problem, offsets: dict[Array, int], outputs: bool = True) -> Expression:
    """The kernel's first argument. Without `outputs`, it binds the inputs alone.

    Arrays that have no offset in shared memory are reached directly.
    """

    def make(field: Array | Struct | None) -> Expression:
        if not isinstance(field, Struct):
            return (
                aggregate("Absent") if field is None else _access(problem, field, offsets, outputs)
            )
        types: list[str] = []
        values: list[Argument] = []
        for each in field.fields:
            if isinstance(each, Scalar):
                types.append("double" if isinstance(each.value, float) else "i64")
                values.append(each)
            else:
                types.append((made := make(each)).name)
                values.append(aggregate("", *made.arguments))
        return aggregate(template(field.name, *field.options, *types), *values)

    return make(problem.adapter)


def _access(problem: Problem, array: Array, offsets: dict[Array, int], outputs: bool) -> Expression:
    way, axis = _way(problem, array), problem.axis
    types = [c_type(array.dtype)]
    fields: list[Argument] = [(write if array.is_output else read)(buffer(array))]
    if array.pack:
        types = [template("Pack", types[0], array.pack)]
        fields = [expression.call(template("as_packs", *types), *fields)]
    if array.is_output and not outputs:
        fields = ["nullptr"]
    if way in ("Dense", "Results") and array not in offsets:
        return aggregate(
            template("Direct", ("" if array.is_output else "const ") + types[0]), *fields
        )
    if way == "Results" and _is_slight(problem, array):
        types.append("false")
    if way in ("Constant", "Spread"):
        types += [
            _map(array.shape[side], problem.shape[side])
            for side in (slice(axis), slice(axis + 1, None))
        ]
    if way in ("Constant", "Spread", "LineResults"):
        fields.append(Scalar(View.of(array.shape, axis).inner))
    if array in offsets:
        fields.append(aggregate("", Scalar(offsets[array])))
    return aggregate(template(way, *types), *fields)


def merged_axes(own: Sequence[int], full: Sequence[int]) -> list[tuple[int, bool]]:
    """The sizes of `full`, each with whether `own`, which broadcasts to it, varies there.

    Axes of size 1 are dropped, and neighbours of one kind become one axis.
    """
    axes = [(size, mine > 1) for mine, size in zip(own, full, strict=True) if size > 1]
    return [
        (math.prod(size for size, _ in group), varies)
        for varies, group in itertools.groupby(axes, key=lambda axis: axis[1])
    ]


def _map(own: Sequence[int], full: Sequence[int]) -> str:
    """From a flat index into `full` to one into `own`, which broadcasts to it.

    Sizes are compiled in, so that dividing by them is cheap, but the first is never needed.
    """
    terms, period, stride = [], 1, 1
    for index, (size, varies) in reversed(list(enumerate(merged_axes(own, full)))):
        if varies:
            terms.append(template("Varies", period, size if index else 0, stride))
            stride *= size
        period *= size
    return template("Map", *terms)

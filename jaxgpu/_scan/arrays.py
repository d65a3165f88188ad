"""Says how a kernel reaches each array of a scan. csrc/cuda/scan/arrays.cuh has the ways."""

import itertools
import math
from collections.abc import Sequence

from jaxgpu._program.model import Buffer, Role, Scalar, read, write
from jaxgpu._program.sizes import VECTOR_BYTES, View, round_up
from jaxgpu._program.stub import Expression, Make, c_type, template
from jaxgpu._scan.problem import Array, Problem


def buffer(array: Array) -> Buffer:
    role = Role.OUTPUT if array.is_output else Role.INPUT
    return Buffer(array.name, role, array.dtype, math.prod(array.shape))


def _way(problem: Problem, array: Array) -> str:
    if array.is_output:
        return "LineResults" if array.per_line else "Results"
    if array.shape == problem.shape and not array.per_line:
        return "Dense"
    return "Constant" if array.shape[problem.axis] == 1 else "Spread"


def copied_by_vector(problem: Problem) -> list[Array]:
    return [a for a in problem.adapter.arrays if _way(problem, a) in ("Dense", "Results")]


def needs_tiles(problem: Problem) -> bool:
    return any(_way(problem, array) == "Spread" for array in problem.adapter.arrays)


def _regions(problem: Problem) -> list[list[Array]]:
    """The arrays that take slots in shared memory, in groups that take the same ones."""
    groups: list[list[Array]] = []
    for array in problem.adapter.arrays:
        if (way := _way(problem, array)) in ("Dense", "Spread"):
            groups.append([array])
        elif way == "Results":
            fitting = (group for group in groups if group[0].dtype.itemsize == array.dtype.itemsize)
            if (group := next(fitting, None)) is None:
                groups.append(group := [])
            group.append(array)
    return groups


def slot_bytes(problem: Problem) -> int:
    return sum(group[0].dtype.itemsize for group in _regions(problem))


def place(problem: Problem, slots: int, start: int) -> tuple[dict[Array, int], int]:
    """Where each array's slots begin in shared memory, and where the last ones end."""
    offsets: dict[Array, int] = {}
    for group in _regions(problem):
        offsets |= dict.fromkeys(group, start)
        # A tile starts up to 15 slots in, to be aligned as it is in global memory.
        start += round_up((slots + VECTOR_BYTES - 1) * group[0].dtype.itemsize, VECTOR_BYTES)
    return offsets, start


def adapter(problem: Problem, offsets: dict[Array, int], outputs: bool = True) -> Make:
    """The kernel's first argument. Without `outputs`, it binds the inputs alone.

    Arrays that have no offset in shared memory are reached directly.
    """
    types: list[str] = []
    values: list[Expression] = []
    for field in problem.adapter.fields:
        if isinstance(field, Scalar):
            types.append("double" if isinstance(field.value, float) else "i64")
            values.append(field)
        else:
            made = Make("Absent") if field is None else _access(problem, field, offsets, outputs)
            types.append(made.name)
            values.append(Make("", *made.fields))
    return Make(template(problem.adapter.name, *problem.adapter.options, *types), *values)


def _access(problem: Problem, array: Array, offsets: dict[Array, int], outputs: bool) -> Make:
    way, axis = _way(problem, array), problem.axis
    types = [c_type(array.dtype)]
    fields: list[Expression] = [read(buffer(array))]
    if array.is_output:
        fields = [write(buffer(array)) if outputs else "nullptr"]
    if way in ("Dense", "Results") and array not in offsets:
        return Make(template("Direct", ("" if array.is_output else "const ") + types[0]), *fields)
    if way in ("Constant", "Spread"):
        types += [
            _map(array.shape[side], problem.shape[side])
            for side in (slice(axis), slice(axis + 1, None))
        ]
    if way in ("Constant", "Spread", "LineResults"):
        fields.append(Scalar(View.of(array.shape, axis).inner))
    if array in offsets:
        fields.append(Scalar(offsets[array]))
    return Make(template(way, *types), *fields)


def _map(own: Sequence[int], full: Sequence[int]) -> str:
    """From a flat index into `full` to one into `own`, which broadcasts to it.

    Sizes are compiled in, so that dividing by them is cheap, but the first is never needed.
    """
    axes = [(size, mine > 1) for mine, size in zip(own, full, strict=True) if size > 1]
    merged = [
        (math.prod(size for size, _ in group), varies)
        for varies, group in itertools.groupby(axes, key=lambda axis: axis[1])
    ]
    terms, period, stride = [], 1, 1
    for index, (size, varies) in reversed(list(enumerate(merged))):
        if varies:
            terms.append(template("Varies", period, size if index else 0, stride))
            stride *= size
        period *= size
    return template("Map", *terms)

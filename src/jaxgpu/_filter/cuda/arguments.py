"""This module writes the C++ for a filter's types and arrays, which all its kernels share."""

from typing import Any

import numpy as np

from jaxgpu._filter.problem import Problem
from jaxgpu._program import stub
from jaxgpu._program.expression import Argument, aggregate
from jaxgpu._program.model import Binding, Buffer, Scalar


def cascade(problem: Problem, sections: int, is_transposed: bool = False) -> str:
    types = map(stub.c_type, (problem.coefficient_dtype, problem.value_dtype))
    return stub.template("Cascade", *types, sections, problem.order, is_transposed)


def filters(problem: Problem, first_section: int = 0) -> Argument:
    b, a = (numbers(problem, problem.buffer(name), writes=False) for name in ("b", "a"))
    lines_each = Scalar(problem.lines_per_filter) if problem.filters > 1 else 0
    return aggregate("Filters", b, a, problem.sections, first_section, lines_each)


def numbers(
    problem: Problem, buffer: Buffer | None, *, writes: bool, like: np.dtype[Any] | None = None
) -> Argument:
    """Returns the kernels' Numbers. Absent ones have the type `like`, or else the signal's."""
    if buffer is None:
        name = stub.template("Numbers", stub.c_type(problem.dtype if like is None else like))
        return aggregate(name, "nullptr")
    name = stub.template("Numbers", stub.c_type(problem.element_dtype(buffer)))
    return aggregate(name, Binding(buffer, writes))

"""This module builds *adapters*, the C++ values that join a scan's arrays to its operator.

csrc/cuda/scan/adapters.cuh and compiled.cuh define them. An adapter's arrays are placeholders here,
because the way in which a kernel reaches an array depends on the schedule.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from jaxgpu._program.expression import Argument, Definition, Expression, Placeholder, aggregate
from jaxgpu._program.model import Buffer, Launch, Program, Scalar
from jaxgpu._program.sizes import VECTOR_BYTES, View, ceil_div, round_up
from jaxgpu._program.stub import c_type, scalar_type, template
from jaxgpu._scalar.arrays.function import UNFUSED, FusedCode, Fusion
from jaxgpu._scan.algorithms import Schedule
from jaxgpu._scan.cuda.tuning import Tuning
from jaxgpu._scan.params import ScanMethod
from jaxgpu._scan.problem import Problem, ScanArray, ScanOperator

# csrc/core/operators.h defines these templates.
_OPERATOR_TEMPLATES = {
    ScanOperator.SUM: "Sum",
    ScanOperator.PRODUCT: "Product",
    ScanOperator.MAXIMUM: "Maximum",
    ScanOperator.MINIMUM: "Minimum",
    ScanOperator.LOG_SUM_EXP: "LogSumExp",
    ScanOperator.AFFINE: "Affine",
}
_ABSENT = aggregate("AbsentArray")


@dataclass(frozen=True)
class KernelArray(ScanArray, Placeholder):
    """A KernelArray stands for one of a scan's arrays in an adapter's expression."""

    pack: int | None = None
    """If each element is a Pack (csrc/cuda/scan/packs.cuh), it holds this many numbers."""

    @property
    def buffer(self) -> Buffer:
        elements = super().buffer
        return replace(elements, size=elements.size * (self.pack or 1))

    @property
    def element_type(self) -> str:
        return template("Pack", c_type(self.dtype), self.pack) if self.pack else c_type(self.dtype)

    @property
    def element_bytes(self) -> int:
        return self.dtype.itemsize * (self.pack or 1)

    @property
    def unit_bytes(self) -> int:
        """A *unit* is the widest access that moves an element in whole, aligned pieces."""
        return math.gcd(self.element_bytes, VECTOR_BYTES)


@dataclass(frozen=True)
class GenericAggregate(Expression):
    """This expression is an aggregate of a class template that takes the types of its fields.

    Those types follow the `options` among the template's arguments. They are known only when the
    placeholders have been filled.
    """

    options: tuple[int | str, ...] = ()

    def instantiated(self) -> Expression:
        """Returns the aggregate `name<options..., types...>{fields...}`."""
        types: list[str] = []
        fields: list[Argument] = []
        for field in self.arguments:
            if isinstance(field, Scalar):
                types.append(scalar_type(field))
                fields.append(field)
            else:
                assert isinstance(field, Expression)
                typed = field.instantiated() if isinstance(field, GenericAggregate) else field
                types.append(typed.name)
                fields.append(replace(typed, name=""))
        return aggregate(template(self.name, *self.options, *types), *fields)


@dataclass(frozen=True)
class KernelOperator:
    """A KernelOperator holds what the planner knows about an operator's C++ type."""

    name: str
    state_bytes: int
    cost: int = 1
    """Combining two states takes about this many instructions. The built-in operators take at most
    about 30, which is under every default threshold, so they all count as 1."""
    has_gains: bool = False
    """This is set if a state holds a product of gates as a Gain (csrc/core/gains.h)."""
    definition: Definition | None = None
    """An operator that is in no header brings its own source."""

    @property
    def state_words(self) -> int:
        """A state takes this many words of 32 bits."""
        return ceil_div(self.state_bytes, 4)

    def is_costly(self, tuning: Tuning) -> bool:
        return self.cost > tuning.high_cost

    def tuned(self, tuning: Tuning) -> str:
        """Returns the C++ type that kernels take, which tells them how to compile the operator."""
        is_light = not tuning.is_wide(self.state_bytes) and self.cost <= tuning.light_cost
        return template("Tuned", self.name, is_light, not self.is_costly(tuning))


@dataclass(frozen=True)
class Adapter:
    """An Adapter is the first argument of a scan's kernels, with the facts about its operator."""

    expression: GenericAggregate
    """The expression's inputs and outputs are in the order of the call's operands and results."""
    operator: KernelOperator

    @cached_property
    def arrays(self) -> tuple[KernelArray, ...]:
        return tuple(x for x in self.expression.placeholders() if isinstance(x, KernelArray))

    def filled(self, accessor: Callable[[KernelArray], Expression]) -> Expression:
        """Returns the adapter's C++, with `accessor(array)` in place of each array."""
        accessors: dict[Placeholder, Expression] = {x: accessor(x) for x in self.arrays}
        expression = self.expression.filled(accessors.__getitem__)
        assert isinstance(expression, GenericAggregate)
        return expression.instantiated()


@dataclass(frozen=True)
class AdaptedScan:
    """An AdaptedScan is all that the rest of the planner knows of a built-in or compiled scan."""

    adapter: Adapter
    shape: tuple[int, ...]
    axis: int
    reverse: bool
    method: ScanMethod
    tuning: Tuning
    fusion: Fusion = UNFUSED

    @cached_property
    def fused_arrays(self) -> dict[FusedCode, list[KernelArray]]:
        """This maps the prologue and the epilogue to the arrays that they keep out of memory."""
        found = {}
        for code in self.fusion.codes:
            side = [x for x in self.adapter.arrays if x.is_output == bool(code.stored)]
            found[code] = [side[index] for index in code.function.arrays]
        return found

    @property
    def operator(self) -> KernelOperator:
        return self.adapter.operator

    @property
    def view(self) -> View:
        return View.of(self.shape, self.axis)

    @property
    def input_bytes(self) -> int:
        return sum(array.buffer.nbytes for array in self.adapter.arrays if not array.is_output)

    @property
    def direction(self) -> int:
        return -1 if self.reverse else 1

    def program(self, schedule: Schedule, launches: Sequence[Launch]) -> Program:
        return Program.of(schedule, (array.buffer for array in self.adapter.arrays), launches)


class FieldArrays(NamedTuple):
    """Each field of a compiled operator's state has an input, and an output if that is wanted."""

    member: str
    """This is the C++ pointer to the field, as a member of the state."""
    input: KernelArray
    output: KernelArray | None


def built_in_adapter(problem: Problem, tuning: Tuning) -> Adapter:
    """Returns the adapter of a cumulative function or a recurrence."""
    operator = _built_in_operator(problem.operator, problem.compute_dtype)
    gates, terms, initial, resets, results, last = map(_argument, problem.arrays)
    if problem.operator is ScanOperator.AFFINE:
        expression = GenericAggregate(
            "RecurrenceAdapter",
            (gates, terms, initial, resets, results, last),
            options=(operator.tuned(tuning), problem.transposed),
        )
    else:
        expression = GenericAggregate(
            "CumulativeAdapter",
            (terms, resets, results, Scalar(problem.signed_identity)),
            options=(operator.tuned(tuning), problem.exclusive),
        )
    if problem.gains:
        expression = GenericAggregate("GainAdapter", (expression, *map(_argument, problem.gains)))
    return Adapter(expression, operator)


def compiled_adapter(
    name: str,
    source: str,
    state_bytes: int,
    cost: int,
    fields: Iterable[FieldArrays],
    tuning: Tuning,
) -> Adapter:
    """Returns the adapter of the operator called `name` that the C++ in `source` defines."""
    definition = Definition(("cuda/scan/compiled.cuh",), source)
    operator = KernelOperator(name, state_bytes, cost, definition=definition)
    arguments = tuple(
        GenericAggregate(
            "FieldArrays", (field.input, field.output or _ABSENT), options=(field.member,)
        )
        for field in fields
    )
    expression = GenericAggregate("CompiledAdapter", arguments, options=(operator.tuned(tuning),))
    return Adapter(expression, operator)


def _argument(array: ScanArray | None) -> Argument:
    if array is None:
        return _ABSENT
    return KernelArray(array.name, array.shape, array.dtype, array.is_output, array.per_line)


def _built_in_operator(operator: ScanOperator, dtype: np.dtype[Any]) -> KernelOperator:
    name, size = template(_OPERATOR_TEMPLATES[operator], c_type(dtype)), dtype.itemsize
    if operator not in (ScanOperator.PRODUCT, ScanOperator.AFFINE) or dtype.kind not in "fc":
        is_pair = operator in (ScanOperator.AFFINE, ScanOperator.LOG_SUM_EXP)
        return KernelOperator(name, 2 * size if is_pair else size)
    # A Gain has the bytes of two numbers, and then an exponent with any padding.
    gain = 2 * size + (4 if np.finfo(dtype).bits == 32 else size)
    state_bytes = gain if operator is ScanOperator.PRODUCT else round_up(gain + size, size)
    return KernelOperator(template("WithGain", name), state_bytes, has_gains=True)

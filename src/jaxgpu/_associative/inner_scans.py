"""This module has the scalar compiler's rules for jaxgpu's own scans, where a combine calls one.

Such an inner scan runs along an axis of the state, and is unrolled into a chain of nodes.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

from jaxgpu._scalar.ir import Unsupported
from jaxgpu._scalar.lowering.cumulative import binary_operation
from jaxgpu._scalar.lowering.equations import Equation
from jaxgpu._scalar.lowering.independence import NodeArray, Proof, Rule
from jaxgpu._scalar.lowering.movement import concatenated, slices_of
from jaxgpu._scan.functions import FUNCTIONS
from jaxgpu._scan.params import CumulativeParams, RecurrenceParams, ScanParams


def _steps(x: NodeArray | None, length: int, params: ScanParams) -> Sequence[Any]:
    """Returns an operand's steps in the direction of travel, repeating a lone step or a None."""
    if x is None or x.shape[params.axis] == 1:
        return [x] * length
    return slices_of(x, params.axis)[:: -1 if params.reverse else 1]


def _from_steps(proof: Proof, steps: Sequence[NodeArray], params: ScanParams) -> NodeArray:
    return concatenated(proof, steps[:: -1 if params.reverse else 1], params.axis)


def _unless_reset(
    proof: Proof, reset: NodeArray | None, carried: NodeArray, fresh: NodeArray
) -> NodeArray:
    if reset is None:
        return carried
    return proof.map(partial(proof.graph.apply, "select"), reset, carried, fresh)


def _cumulative(
    proof: Proof, equation: Equation, *operands: NodeArray, params: CumulativeParams
) -> NodeArray:
    (x, resets), dtype = params.unpack(operands), equation.node_dtype
    x, length = proof.cast(x, dtype), x.shape[params.axis]
    operation, results = binary_operation(proof, params.function, dtype), []
    before: NodeArray | None = None
    for step, reset in zip(_steps(x, length, params), _steps(resets, length, params), strict=True):
        after = step
        if before is not None:
            after = _unless_reset(proof, reset, proof.map(operation, before, step), step)
        if params.exclusive:
            identity = proof.graph.constant(FUNCTIONS[params.function].identity(dtype), dtype)
            empty = proof.map(lambda _, node=identity: node, step)
            results.append(empty if before is None else _unless_reset(proof, reset, before, empty))
        else:
            results.append(after)
        before = after
    return _from_steps(proof, results, params)


def _recurrence(
    proof: Proof, equation: Equation, *operands: NodeArray, params: RecurrenceParams
) -> list[NodeArray]:
    if params.transposed:
        raise Unsupported("the combine calls the transpose of `linear_recurrence`")

    def multiply_add(gate: int, state: int, term: int) -> int:
        return proof.graph.apply("add", proof.graph.apply("mul", gate, state), term)

    a, b, state, resets = params.unpack(operands)
    a, b = (proof.cast(x, equation.node_dtype) for x in (a, b))
    steps = (_steps(x, b.shape[params.axis], params) for x in (a, b, resets))
    results = []
    for gate, term, reset in zip(*steps, strict=True):
        if state is None:
            state = term
        else:
            state = _unless_reset(proof, reset, proof.map(multiply_add, gate, state, term), term)
        results.append(state)
    return [_from_steps(proof, results, params), results[-1]][: len(equation.outputs)]


RULES: dict[str, Rule] = {"jaxgpu_cumulative": _cumulative, "jaxgpu_linear_recurrence": _recurrence}

"""How scans along an axis of the state become nodes, whether they are JAX's or jaxgpu's."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from jaxgpu._dtypes import accumulator
from jaxgpu._scalar.ir import BOOL, Unsupported
from jaxgpu._scalar.lowering.arithmetic import Rule
from jaxgpu._scalar.lowering.equations import Equation
from jaxgpu._scalar.lowering.independence import Proof, Value
from jaxgpu._scalar.lowering.movement import joined, steps_of
from jaxgpu._scan.functions import FUNCTIONS

_OPS = {"cumsum": "add", "cumprod": "mul", "cummax": "max", "cummin": "min"}
_BOOLEAN_OPS = {"add": "bit_or", "mul": "bit_and"}


def _params(equation: Equation) -> Any:
    return vars(equation.params["params"]) if "params" in equation.params else equation.params


def _log_add(proof: Proof, x: int, y: int) -> int:
    apply = proof.graph.apply
    if proof.graph.nodes[x].dtype.kind == "c":
        raise Unsupported("the combine takes `cumlogsumexp` of complex numbers")
    gap = apply("sub", x, y)
    rest = apply("log1p", apply("exp", apply("neg", apply("abs", gap))))
    total = apply("add", apply("max", x, y), rest)
    return apply("select", apply("ne", gap, gap), total, apply("add", x, y))


def _operator(proof: Proof, function: str, dtype: np.dtype[Any]) -> Callable[..., int]:
    if function == "cumlogsumexp":
        return partial(_log_add, proof)
    op = _OPS[function]
    return partial(proof.graph.apply, _BOOLEAN_OPS.get(op, op) if dtype == BOOL else op)


def _in_order(equation: Equation, x: Value | None, length: int) -> Sequence[Any]:
    """The steps of an operand in the direction of travel. It may be shared by all, or absent."""
    axis = _params(equation)["axis"]
    if x is None or x.shape[axis] == 1:
        return [x] * length
    return steps_of(x, axis)[:: -1 if _params(equation)["reverse"] else 1]


def _whole(proof: Proof, equation: Equation, steps: Sequence[Value]) -> Value:
    return joined(
        proof, steps[:: -1 if _params(equation)["reverse"] else 1], _params(equation)["axis"]
    )


def _unless(proof: Proof, reset: Value | None, x: Value, fresh: Value) -> Value:
    return x if reset is None else proof.map(partial(proof.graph.apply, "select"), reset, x, fresh)


def _cumulative(proof: Proof, equation: Equation, x: Value, resets: Value | None = None) -> Value:
    function = _params(equation).get("function", equation.name)
    dtype, length = accumulator(equation.outputs[0].aval.dtype), x.shape[_params(equation)["axis"]]
    x = proof.map(partial(proof.graph.apply, "cast", dtype=dtype), x)
    combine, results = _operator(proof, function, dtype), []
    state: Any = None
    for step, reset in zip(
        *(_in_order(equation, each, length) for each in (x, resets)), strict=True
    ):
        before = state
        state = (
            step
            if before is None
            else _unless(proof, reset, proof.map(combine, before, step), step)
        )
        if _params(equation).get("exclusive"):
            identity = proof.graph.constant(FUNCTIONS[function].identity(dtype), dtype)
            empty = proof.map(lambda _, node=identity: node, step)
            results.append(empty if before is None else _unless(proof, reset, before, empty))
        else:
            results.append(state)
    return _whole(proof, equation, results)


def _recurrence(proof: Proof, equation: Equation, a: Value, b: Value, *rest: Value) -> list[Value]:
    params, apply = _params(equation), proof.graph.apply
    if params["transposed"]:
        raise Unsupported("the combine calls the transpose of `linear_recurrence`")
    state, resets, *_ = (*rest, None) if params["has_initial"] else (None, *rest, None)
    cast = partial(apply, "cast", dtype=accumulator(equation.outputs[0].aval.dtype))
    operands, results = (proof.map(cast, a), proof.map(cast, b), resets), []
    steps = (_in_order(equation, each, b.shape[params["axis"]]) for each in operands)
    for gate, term, reset in zip(*steps, strict=True):
        if state is None:
            state = term
        else:
            carried = proof.map(
                lambda g, h, u: apply("add", apply("mul", g, h), u), gate, state, term
            )
            state = _unless(proof, reset, carried, term)
        results.append(state)
    return [_whole(proof, equation, results), results[-1]][: len(equation.outputs)]


RULES: dict[str, Rule] = {
    **dict.fromkeys([*FUNCTIONS, "jaxgpu_cumulative"], _cumulative),
    "jaxgpu_linear_recurrence": _recurrence,
}

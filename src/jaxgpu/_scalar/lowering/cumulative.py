"""This module has the rules for `lax.cumsum` and its relatives, which unroll their axis."""

import itertools
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from jaxgpu._scalar.ir import BOOL, Unsupported
from jaxgpu._scalar.lowering.equations import Equation
from jaxgpu._scalar.lowering.independence import NodeArray, Proof, Rule
from jaxgpu._scalar.lowering.movement import concatenated, slices_of

_OPS = {"cumsum": "add", "cumprod": "mul", "cummax": "max", "cummin": "min"}
_BOOLEAN_OPS = {"add": "bit_or", "mul": "bit_and"}


def binary_operation(proof: Proof, name: str, dtype: np.dtype[Any]) -> Callable[[int, int], int]:
    """Returns the function of two nodes that the cumulative function `name` applies repeatedly."""
    if name == "cumlogsumexp":
        return partial(_log_add_exp, proof)
    op = _OPS[name]
    return partial(proof.graph.apply, _BOOLEAN_OPS.get(op, op) if dtype == BOOL else op)


def _log_add_exp(proof: Proof, x: int, y: int) -> int:
    apply = proof.graph.apply
    if proof.graph.nodes[x].dtype.kind == "c":
        raise Unsupported("the function takes `cumlogsumexp` of complex numbers")
    gap = apply("sub", x, y)
    rest = apply("log1p", apply("exp", apply("neg", apply("abs", gap))))
    total = apply("add", apply("max", x, y), rest)
    # The gap is NaN for a NaN or for equal infinities, and the plain sum is right in both cases.
    return apply("select", apply("ne", gap, gap), total, apply("add", x, y))


def _cumulative(
    proof: Proof, equation: Equation, x: NodeArray, *, axis: int, reverse: bool
) -> NodeArray:
    operation = binary_operation(proof, equation.name, equation.node_dtype)
    order = slice(None, None, -1 if reverse else 1)
    totals = itertools.accumulate(slices_of(x, axis)[order], partial(proof.map, operation))
    return concatenated(proof, list(totals)[order], axis)


RULES: dict[str, Rule] = dict.fromkeys([*_OPS, "cumlogsumexp"], _cumulative)

"""Finds the leaves whose scan is a cumulative function or a linear recurrence.

It compares normal forms, so the spelling of a combine does not matter. A form is a polynomial in
atoms, which are the inputs and any operation other than a sum or a product.
"""

import functools
from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

import jax.numpy as jnp
import numpy as np
from jax.core import ShapedArray

from jaxgpu._scalar.ir import BOOL, CONSTANT, EARLIER, LATER, Node, reached
from jaxgpu._scalar.lowering.driver import Analysis, analyse, steps_for, trace
from jaxgpu._scalar.ops import OPS

_Form: TypeAlias = frozenset[tuple[Any, Any]]  # of (a multiset of atoms, its coefficient)
_MOST_NODES = 32  # several times what any of them takes
_MOST_TERMS = 16


class BuiltIn(NamedTuple):
    function: str
    """A cumulative function, or "linear_recurrence"."""
    resets: int | None = None
    gate: int | None = None


def _atom(*key: Any) -> _Form:
    return frozenset({(frozenset({(key, 1)}), 1)})


def _number(value: Any) -> _Form:
    return frozenset({(frozenset(), value)} if value else ())


def _gathered(terms: list[tuple[Any, Any]]) -> _Form | None:
    """None if terms cancel, since they do not where they are infinite."""
    sums: dict[Any, Any] = {}
    for atoms, coefficient in terms:
        if atoms in sums and not (sums[atoms] / coefficient).real > 0:
            return None
        sums[atoms] = sums.get(atoms, 0) + coefficient
    return frozenset(sums.items()) if len(sums) <= _MOST_TERMS else None


def _applied(op: str, *forms: _Form) -> _Form:
    result = None
    if op == "neg":
        result = frozenset((atoms, -coefficient) for atoms, coefficient in forms[0])
    elif op in ("add", "sub"):
        result = _gathered([*forms[0], *(forms[1] if op == "add" else _applied("neg", forms[1]))])
    elif op == "mul" and all(forms):
        result = _gathered(
            [
                (frozenset((Counter(dict(a)) + Counter(dict(b))).items()), x * y)
                for a, x in forms[0]
                for b, y in forms[1]
            ]
        )
    if result is None:
        return _atom(op, frozenset(forms) if OPS[op].commutes else forms)
    return result


def _form(analysis: Analysis, leaf: int, given: Mapping[tuple[str, int], _Form]) -> _Form | None:
    """Of a leaf of one number, with `given` in place of some inputs."""
    nodes, results = analysis.graph.nodes, analysis.parts[leaf].results
    if len(results) > 1 or len(order := reached(nodes, results)) > _MOST_NODES:
        return None
    forms: dict[int, _Form] = {}
    for number in order:
        forms[number] = _node_form(nodes[number], nodes, forms, given)
    return forms[results[0]]


def _node_form(
    node: Node, nodes: list[Node], forms: Mapping[int, _Form], given: Mapping[Any, _Form]
) -> _Form:
    operands = [forms[operand] for operand in node.operands]
    if node.op in (EARLIER, LATER):
        return given.get((node.op, node.value[0]), _atom(node.op, *node.value))
    if node.op == CONSTANT:
        return _number(node.number.item()) if np.isfinite(node.number) else _atom(node.value)
    if node.op in ("select", "bit_not") and nodes[node.operands[0]].dtype == BOOL:
        for truth in (0, 1):
            if operands[0] == _number(truth):
                return operands[1 + truth] if node.op == "select" else _number(1 - truth)
    if OPS[node.op].result == "given":
        source = nodes[node.operands[0]].dtype
        widens = node.op == "cast" and source.kind in "fc" and np.can_cast(source, node.dtype)
        return operands[0] if widens else _atom(node.op, node.dtype, *operands)
    return _applied(node.op, *operands)


@functools.cache
def _log_add_exp(dtype: np.dtype[Any]) -> Analysis:
    """As this version of JAX spells it."""
    closed = trace(
        lambda a, b: [jnp.logaddexp(a[0], b[0])], [ShapedArray((1,), dtype)], 0, steps_for([])
    )
    return analyse(closed, 0)


def _cumulative(form: _Form, leaf: int, dtype: np.dtype[Any]) -> str | None:
    both = _atom(EARLIER, leaf, 0), _atom(LATER, leaf, 0)
    functions = {"add": "cumsum", "mul": "cumprod"}
    if dtype.kind != "c":
        functions |= {"max": "cummax", "min": "cummin"}
    if dtype == BOOL:
        functions |= {"bit_or": "cummax", "bit_and": "cummin"}
    for op, function in functions.items():
        if form == _applied(op, *both):
            return function
    if dtype.kind == "f" and "log1p" in repr(form):
        for x, y in (both, both[::-1]):
            if form == _form(_log_add_exp(dtype), 0, {(EARLIER, 0): x, (LATER, 0): y}):
                return "cumlogsumexp"
    return None


def recognise(analysis: Analysis) -> dict[int, BuiltIn]:
    found: dict[int, BuiltIn] = {}
    needs = analysis.needs
    for leaf in sorted(range(analysis.leaves), key=lambda leaf: len(needs[leaf])):
        others = sorted(needs[leaf] - {leaf})
        if len(others) > 2 or not all(other in found for other in others):
            continue
        flags = [i for i in others if analysis.parts[i].field.dtype == BOOL]
        resets = next((flag for flag in flags if found[flag] == BuiltIn("cummax")), None)
        earlier, later = _atom(EARLIER, leaf, 0), _atom(LATER, leaf, 0)
        if resets is not None and _form(analysis, leaf, {(LATER, resets): _number(1)}) != later:
            continue
        form = _form(analysis, leaf, {} if resets is None else {(LATER, resets): _number(0)})
        if form is None:
            continue
        if function := _cumulative(form, leaf, analysis.parts[leaf].field.dtype):
            found[leaf] = BuiltIn(function, resets)
        for gate in others:
            affine = _applied("add", _applied("mul", _atom(LATER, gate, 0), earlier), later)
            if (
                form == affine
                and found[gate].function == "cumprod"
                and found[gate].resets in (resets, None)
            ):
                found[leaf] = BuiltIn("linear_recurrence", resets, gate)
    return found

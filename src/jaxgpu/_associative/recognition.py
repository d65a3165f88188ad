"""This module finds the leaves whose scan is a cumulative function or a linear recurrence.

It compares normal forms, so the spelling of a combine does not matter. A *form* is a polynomial in
*atoms*, which are the inputs and the results of any operation other than a sum or a product.
"""

import functools
from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

import jax.numpy as jnp
import numpy as np
from jax.core import ShapedArray

from jaxgpu._associative.analysis import Analysis, analyse, trace
from jaxgpu._scalar.ir import BOOL, CONSTANT, INPUT, Node, reached
from jaxgpu._scalar.ops import OPS

_Form: TypeAlias = frozenset[tuple[Any, Any]]
"""A form is a set of terms, each of which is a multiset of atoms and a coefficient."""

# The combine of any built-in scan has several times fewer nodes and terms than these limits.
_MAX_NODES = 32
_MAX_TERMS = 16


class Recognised(NamedTuple):
    """A Recognised value names the built-in scan that computes a leaf, and its other operands."""

    function: str
    """This is the name of a cumulative function, or "linear_recurrence"."""
    resets: int | None = None
    """If the scan restarts at flags, this is the index of the leaf that holds them."""
    gate: int | None = None
    """This is the index of the leaf that holds the gates of a recurrence."""


def _atom(*key: Any) -> _Form:
    return frozenset({(frozenset({(key, 1)}), 1)})


def _inputs(analysis: Analysis, leaf: int) -> tuple[_Form, _Form]:
    """Returns the forms of the earlier and the later value of a leaf that has one number."""
    return _atom(INPUT, leaf, 0), _atom(INPUT, analysis.later_input(leaf), 0)


def _number(value: Any) -> _Form:
    return frozenset({(frozenset(), value)} if value else ())


def _collected(terms: list[tuple[Any, Any]]) -> _Form | None:
    """Adds up like terms, or returns None if there are too many or if some would cancel.

    Terms must not cancel in a form, because infinite values do not cancel in the combine.
    """
    sums: dict[Any, Any] = {}
    for atoms, coefficient in terms:
        if atoms in sums and not (sums[atoms] / coefficient).real > 0:
            return None
        sums[atoms] = sums.get(atoms, 0) + coefficient
    return frozenset(sums.items()) if len(sums) <= _MAX_TERMS else None


def _applied(op: str, *forms: _Form) -> _Form:
    """Returns the form of an operation's result, which is a new atom unless it is a polynomial."""
    result = None
    if op == "neg":
        result = frozenset((atoms, -coefficient) for atoms, coefficient in forms[0])
    elif op in ("add", "sub"):
        result = _collected([*forms[0], *(forms[1] if op == "add" else _applied("neg", forms[1]))])
    elif op == "mul" and all(forms):
        result = _collected(
            [
                (frozenset((Counter(dict(a)) + Counter(dict(b))).items()), x * y)
                for a, x in forms[0]
                for b, y in forms[1]
            ]
        )
    if result is None:
        return _atom(op, frozenset(forms) if OPS[op].commutes else forms)
    return result


def _form(analysis: Analysis, leaf: int, given: Mapping[int, _Form]) -> _Form | None:
    """Returns the form of a leaf's result, with `given` in place of the inputs of those indices.

    It returns None for a leaf that has several numbers or too many nodes.
    """
    nodes, results = analysis.lowered.graph.nodes, analysis.results[leaf]
    if len(results) > 1 or len(order := reached(nodes, results)) > _MAX_NODES:
        return None
    forms: dict[int, _Form] = {}
    for index in order:
        forms[index] = _node_form(nodes[index], nodes, forms, given)
    return forms[results[0]]


def _node_form(
    node: Node, nodes: list[Node], forms: Mapping[int, _Form], given: Mapping[int, _Form]
) -> _Form:
    operands = [forms[operand] for operand in node.operands]
    if node.op == INPUT:
        return given.get(node.value[0], _atom(INPUT, *node.value))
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
    """Analyses `jnp.logaddexp` as this version of JAX spells it. Its inputs are 0 and 1."""
    closed = trace(lambda a, b: [jnp.logaddexp(a[0], b[0])], [ShapedArray((1,), dtype)], 0)
    return analyse(closed, 0)


def _cumulative(form: _Form, both: tuple[_Form, _Form], dtype: np.dtype[Any]) -> str | None:
    """Returns the cumulative function that combines the inputs `both` into `form`, if one does."""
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
            if form == _form(_log_add_exp(dtype), 0, {0: x, 1: y}):
                return "cumlogsumexp"
    return None


def recognise(analysis: Analysis) -> dict[int, Recognised]:
    """Returns the built-in scan of each leaf that has one.

    A leaf may read two other leaves, which must be recognised first: flags whose scan is a running
    *or*, and gates whose scan is a running product.
    """
    found: dict[int, Recognised] = {}
    needs = analysis.needs
    for leaf in sorted(range(analysis.leaf_count), key=lambda leaf: len(needs[leaf])):
        others = sorted(needs[leaf] - {leaf})
        if len(others) > 2 or not all(other in found for other in others):
            continue
        flags = [i for i in others if analysis.arrays[i].pack_type.dtype == BOOL]
        resets = next((flag for flag in flags if found[flag] == Recognised("cummax")), None)
        earlier, later = _inputs(analysis, leaf)
        without_reset = {}
        if resets is not None:
            if _form(analysis, leaf, {analysis.later_input(resets): _number(1)}) != later:
                continue
            without_reset = {analysis.later_input(resets): _number(0)}
        if (form := _form(analysis, leaf, without_reset)) is None:
            continue
        if function := _cumulative(form, (earlier, later), analysis.arrays[leaf].pack_type.dtype):
            found[leaf] = Recognised(function, resets)
        for gate in others:
            _, later_gate = _inputs(analysis, gate)
            if (
                form == _applied("add", _applied("mul", later_gate, earlier), later)
                and found[gate].function == "cumprod"
                and found[gate].resets in (resets, None)
            ):
                found[leaf] = Recognised("linear_recurrence", resets, gate)
    return found

"""This module takes apart the result of a leaf, as a function of that leaf's earlier value.

An *update* is that function, for one later element. It is *affine* if it is gate * earlier + term,
where the gate and the term depend only on the later element.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from jaxgpu._scalar.ir import BOOL, CONSTANT, INPUT, Graph, reached


class Update(NamedTuple):
    """An Update has the nodes of a leaf's result, with and without a reset."""

    going_on: int
    resets: int | None = None
    """Where this boolean is true, a select discards the earlier value, even if that is NaN."""
    restart: int | None = None
    """This is the result at a reset."""


class Affine(NamedTuple):
    """An Affine value is gate * earlier + term. None marks a part that is absent."""

    gate: int | None
    term: int | None


def inputs_of(graph: Graph, *roots: int) -> frozenset[int]:
    """Returns the indices of the inputs that some nodes read."""
    nodes = (graph.nodes[index] for index in reached(graph.nodes, roots))
    return frozenset(node.value[0] for node in nodes if node.op == INPUT)


def _replaced(graph: Graph, root: int, replacements: Mapping[int, int]) -> int:
    new = dict(replacements)
    for index in reached(graph.nodes, [root], replacements):
        if index not in new:
            node = graph.nodes[index]
            operands = [new[operand] for operand in node.operands]
            new[index] = graph.apply(node.op, *operands, dtype=node.dtype) if operands else index
    return new[root]


def with_whole_products(graph: Graph, root: int) -> int:
    """Rejoins the parts of each product of a real and a complex number, which JAX 0.12 splits."""
    new: dict[int, int] = {}
    for index in reached(graph.nodes, [root]):
        node = graph.nodes[index]
        operands = [new[operand] for operand in node.operands]
        whole = _whole(graph, *operands) if node.op == "complex" else None
        new[index] = graph.add(node._replace(operands=tuple(operands))) if whole is None else whole
    return new[root]


def _whole(graph: Graph, real: int, imag: int) -> int | None:
    """Returns a number with these parts, if they are another's that are scaled or masked alike."""
    x, y = graph.nodes[real], graph.nodes[imag]
    if (x.op, y.op) == ("real", "imag"):
        return x.operands[0] if x.operands == y.operands else None
    if x.op != y.op or x.op not in ("mul", "select"):
        return None
    operands = []
    for a, b in zip(x.operands, y.operands, strict=True):
        if a != b:
            operands.append(_whole(graph, a, b))
        elif x.op == "mul" or graph.known(a) == 0:
            operands.append(_as_complex(graph, a))
        else:
            operands.append(a if graph.nodes[a].dtype == BOOL else None)
    is_one_number = sum(a != b for a, b in zip(x.operands, y.operands, strict=True)) == 1
    found = [each for each in operands if each is not None]
    return graph.apply(x.op, *found) if is_one_number and found == operands else None


def _as_complex(graph: Graph, x: int) -> int:
    dtype, value = np.promote_types(graph.nodes[x].dtype, np.complex64), graph.known(x)
    return graph.apply("cast", x, dtype=dtype) if value is None else graph.constant(value, dtype)


def update_of(graph: Graph, result: int, earlier: int) -> Update:
    """Finds a condition on the later element under which `result` does not read input `earlier`."""
    for index in reversed(reached(graph.nodes, [result])):
        node = graph.nodes[index]
        if node.op != "select" or earlier in inputs_of(graph, node.operands[0]):
            continue
        for resets in (node.operands[0], graph.negated(node.operands[0])):
            going_on, restart = (
                _replaced(
                    graph,
                    result,
                    {
                        resets: graph.constant(truth, BOOL),
                        graph.negated(resets): graph.constant(not truth, BOOL),
                    },
                )
                for truth in (False, True)
            )
            if earlier not in inputs_of(graph, restart):
                return Update(going_on, resets, restart)
    return Update(result)


def affine_parts(graph: Graph, result: int, earlier: int) -> Affine | None:
    """Returns the gate and the term of `result`, or None if it is not affine in input `earlier`."""

    def times(x: int | None, factor: int) -> int | None:
        if x is None:
            return None
        return factor if graph.known(x) == 1 else graph.apply("mul", x, factor)

    def joined(op: str, x: int | None, y: int | None) -> int | None:
        if y is None:
            return x
        if x is None:
            return y if op == "add" else graph.apply("neg", y)
        return graph.apply(op, x, y)

    parts: dict[int, Affine] = {}
    for index in reached(graph.nodes, [result]):
        node = graph.nodes[index]
        operands = [parts[operand] for operand in node.operands]
        varying = [each for each in operands if each.gate is not None]
        if node.op == INPUT and node.value[0] == earlier:
            parts[index] = Affine(graph.constant(1, node.dtype), None)
        elif node.op in (INPUT, CONSTANT) or not varying:
            parts[index] = Affine(None, index)
        elif node.op in ("add", "sub"):
            parts[index] = Affine(*(joined(node.op, *pair) for pair in zip(*operands, strict=True)))
        elif node.op == "neg":
            parts[index] = Affine(*(joined("sub", None, x) for x in varying[0]))
        elif node.op == "mul" and len(varying) == 1:
            factor = node.operands[operands[0].gate is not None]
            parts[index] = Affine(*(times(x, factor) for x in varying[0]))
        else:
            return None
    return parts[result]

"""This module finds the sums of products in a function, and the matrix products among those.

The interpreter keeps such sums in registers. They add in the order of the nodes that they replace.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any, TypeAlias

from jaxgpu._associative.cpu.lanes import PART
from jaxgpu._program.sizes import ceil_div
from jaxgpu._scalar.ir import Node, reached

# These limits on a matrix product are part of the bytecode's format.
_MOST_SIDE, _MOST_TERMS = 4, 64

_Factors: TypeAlias = tuple[int, ...]
"""This holds the left factor of each product in a sum, or the right factor of each."""


def fused(nodes: Sequence[Node], roots: Sequence[int]) -> list[Node]:
    """Returns nodes that give the same values at the same indices, in fewer instructions."""
    return _with_matmuls(_with_dots(nodes, roots), roots)


def _with_dots(nodes: Sequence[Node], roots: Sequence[int]) -> list[Node]:
    """Replaces each chain of additions of products with one node, which sums in the same order.

    The `value` of such a node is its type, and then whether it subtracts each product.
    """
    needed = sorted(reached(nodes, roots))
    uses = Counter([*roots, *(operand for index in needed for operand in nodes[index].operands)])
    joined = list(nodes)

    def is_own(index: int, node: Node, *ops: str) -> bool:
        return uses[index] == 1 and joined[index].op in ops and joined[index].dtype == node.dtype

    for index in needed:
        node = nodes[index]
        if node.op not in ("add", "sub") or node.dtype.kind != "f":
            continue
        start, product = node.operands
        if node.op == "add" and not is_own(product, node, "mul"):
            start, product = product, start
        if not is_own(product, node, "mul"):
            continue
        op = "dot_add"
        operands: tuple[int, ...] = (start,)
        signs: tuple[bool, ...] = ()
        if is_own(start, node, "mul"):
            op, operands, signs = "dot", joined[start].operands, (False,)
        elif is_own(start, node, "dot", "dot_add"):
            op, operands, signs = joined[start].op, joined[start].operands, joined[start].value[1:]
        value = (node.dtype, *signs, node.op == "sub")
        joined[index] = Node(op, node.dtype, operands + joined[product].operands, value)
    return joined


def _with_matmuls(nodes: list[Node], roots: Sequence[int]) -> list[Node]:
    """Replaces the dots of a few rows with a few columns by the parts of one "matmul" node.

    The `value` of such a node is its type, and its numbers of rows, columns and terms.
    """
    nodes = list(nodes)
    for dots in _independent_dots(nodes, roots):
        rows_by_columns = defaultdict(list)
        for row, partners in dots.items():
            rows_by_columns[tuple(sorted(partners))].append(row)
        for all_columns, all_rows in rows_by_columns.items():
            for rows, columns in product(_sides(all_rows), _sides(all_columns)):
                members = [dots[row][column] for row in rows for column in columns]
                dtype = nodes[members[0]].dtype
                for part, index in enumerate(members):
                    nodes[index] = Node(PART, dtype, (len(nodes),), part)
                factors = tuple(x for term in zip(*rows, *columns, strict=True) for x in term)
                shape = len(rows), len(columns), len(rows[0])
                nodes.append(Node("matmul", dtype, factors, (dtype, *shape)))
    return nodes


def _independent_dots(
    nodes: Sequence[Node], roots: Sequence[int]
) -> list[dict[_Factors, dict[_Factors, int]]]:
    """Returns groups of dots that subtract nothing, by their left and then their right factors.

    The dots of a group are equally many dots away from the inputs, so none needs another's result.
    """
    depths: dict[int, int] = {}
    groups: dict[Any, Any] = defaultdict(lambda: defaultdict(dict))
    for index in reached(nodes, roots):
        op, dtype, operands, value = nodes[index]
        depths[index] = max(map(depths.__getitem__, operands), default=0) + (op == "dot")
        if op == "dot" and not any(value[1:]) and len(operands) <= 2 * _MOST_TERMS:
            groups[depths[index], dtype][operands[::2]][operands[1::2]] = index
    return list(groups.values())


def _sides(vectors: Sequence[_Factors]) -> Iterator[Sequence[_Factors]]:
    """Cuts rows or columns into nearly equal ranges of two or more."""
    size = len(vectors)
    count = ceil_div(size, _MOST_SIDE) if size > 1 else 0
    return (vectors[size * i // count : size * (i + 1) // count] for i in range(count))

"""This module decides how a loop's arithmetic is rounded, in the same way for all its kernels.

csrc/cuda/loop/arithmetic.cuh says why the compiler is not left to decide.
"""

from typing import Any

import numpy as np

from jaxgpu._scalar.arrays.function import FMA
from jaxgpu._scalar.ir import Graph, Node


class ContractingGraph(Graph):
    """This graph makes a fused multiply-add of every real sum that has a product as a term."""

    def apply(self, op: str, *operands: int, dtype: np.dtype[Any] | None = None) -> int:
        plain = super().apply(op, *operands, dtype=dtype)
        node = self.nodes[plain]
        products = [self.nodes[x].op == "mul" for x in operands]
        is_sum = op in ("add", "sub") and node.dtype.kind == "f" and operands[0] != operands[1]
        if not (is_sum and any(products)):
            return plain
        side = products.index(True)
        terms = [*self.nodes[operands[side]].operands, operands[1 - side]]
        if op == "sub":
            negated = 0 if side else 2
            terms[negated] = self.apply("neg", terms[negated])
        return self.add(Node(FMA, node.dtype, tuple(terms)))


def rounded_product(graph: Graph, x: int) -> int:
    """Keeps a product out of any fused multiply-add, so that all its readers see one number."""
    return graph.apply("stop_gradient", x) if graph.nodes[x].op == "mul" else x


def rounding_error(graph: Graph, before: int, after: int) -> int:
    """Returns what is lost as `after` adds a term to `before`, by Dekker's Fast2Sum."""
    node, gain = graph.nodes[after], graph.apply("sub", before, after)
    operands = tuple(gain if x == before else x for x in node.operands)
    return graph.add(node._replace(operands=operands))


def compensated(graph: Graph, total: int, error: int) -> int:
    """Adds its rounding errors to a total, unless an infinity has made them meaningless."""
    both = graph.apply("add", total, error)
    return graph.apply("select", graph.apply("eq", both, both), total, both)

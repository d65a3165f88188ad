"""This module orders the nodes of a scalar function so that few values are alive at once.

A compiler mostly keeps the order of a long function, and spills what registers cannot hold. The
pullback of a matrix product adds each of its terms to two sums. Depth first, every term would wait
for the second sum until all the first ones were done.
"""

import itertools

from jaxgpu._scalar.ir import CONSTANT, ScalarFunction, reached


def frugal_order(function: ScalarFunction) -> list[int]:
    """Returns the indices of all the nodes, each after its operands."""
    results = list(itertools.chain(*function.results))
    # Sums can be finished early only if their terms arrive in the order in which they are added.
    turned = [node for pack in function.results for node in reversed(pack)]
    return min((_eagerly(function, roots) for roots in (results, turned)), key=lambda x: x[0])[1]


def _eagerly(function: ScalarFunction, results: list[int]) -> tuple[int, list[int]]:
    """Returns the most values that are alive at once, and the order that needs so many.

    The order is depth first, except that a node comes as soon as it would end an operand's life.
    """
    nodes, kept = function.nodes, set(results)
    waiting: list[dict[int, None]] = [{} for _ in nodes]  # These nodes have yet to read each one.
    for index, node in enumerate(nodes):
        for operand in node.operands:
            waiting[operand][index] = None

    def ends_a_life(operand: int) -> bool:
        return len(waiting[operand]) == 1 and operand not in kept and nodes[operand].op != CONSTANT

    def is_due(index: int) -> bool:
        operands = nodes[index].operands
        return all(each in order for each in operands) and any(map(ends_a_life, operands))

    order: dict[int, None] = {}
    alive = most = 0
    for needed in reached(nodes, results):
        pending = [needed]
        while pending:
            if (index := pending.pop()) in order:
                continue
            operands = dict.fromkeys(nodes[index].operands)
            order[index] = None
            alive += 1 - sum(map(ends_a_life, operands))
            most = max(most, alive)
            for operand in operands:
                del waiting[operand][index]
            last_readers = (next(iter(waiting[each])) for each in operands if ends_a_life(each))
            pending += filter(is_due, [*waiting[index], *last_readers])
    return most, list(order)

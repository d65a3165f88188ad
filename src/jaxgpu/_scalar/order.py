"""This module orders the nodes of a scalar function so that few values are alive at once.

A compiler mostly keeps the order of a long function, and spills what registers cannot hold. The
pullback of a matrix product adds each of its terms to two sums. Depth first, every term would wait
for the second sum until all the first ones were done.
"""

import itertools
from collections.abc import Sequence

from jaxgpu._scalar.ir import CONSTANT, Node, reached


def frugal_order(nodes: Sequence[Node], results: Sequence[Sequence[int]]) -> list[int]:
    """Returns the indices of the nodes that some packs of results need, each after its operands."""
    # Sums can be finished early only if their terms arrive in the order in which they are added.
    ways = (list(itertools.chain(*(pack[::step] for pack in results))) for step in (1, -1))
    return min((_eagerly(nodes, roots) for roots in ways), key=lambda found: found[0])[1]


def _eagerly(nodes: Sequence[Node], results: list[int]) -> tuple[int, list[int]]:
    """Returns the most values that are alive at once, and the order that needs so many.

    The order is depth first, except that a node comes as soon as it would end an operand's life.
    """
    depth_first, kept = reached(nodes, results), set(results)
    waiting: list[dict[int, None]] = [{} for _ in nodes]  # These nodes have yet to read each one.
    for index in depth_first:
        for operand in nodes[index].operands:
            waiting[operand][index] = None

    def ends_a_life(operand: int) -> bool:
        return len(waiting[operand]) == 1 and operand not in kept and nodes[operand].op != CONSTANT

    def is_due(index: int) -> bool:
        operands = nodes[index].operands
        return all(each in order for each in operands) and any(map(ends_a_life, operands))

    order: dict[int, None] = {}
    alive = most = 0
    for needed in depth_first:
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

"""This module divides the code of one step among the phases that `source` describes."""

from collections import Counter
from collections.abc import Collection, Sequence

from jaxgpu._loop.cuda.code import Code
from jaxgpu._loop.tuning import Tuning
from jaxgpu._scalar.arrays.function import ARGUMENT, LOAD, STORE
from jaxgpu._scalar.arrays.indices import COORDINATE
from jaxgpu._scalar.ir import CONSTANT, INPUT, reached

_LEAVES = (CONSTANT, ARGUMENT, COORDINATE)


class Phases:
    """Phases say which nodes each phase computes, and which it hands to another.

    With `splits`, `prepare` and `put` take all the arithmetic that they can, and otherwise `step`
    does.
    """

    def __init__(self, code: Code, splits: bool, tuning: Tuning) -> None:
        self.code, self.splits, self._tuning = code, splits, tuning
        nodes, (_, nexts, stores, _) = code.graph.nodes, code.roots
        values = [nodes[x].operands[1] for x in stores]
        self._ambient = {
            x
            for x, node in enumerate(nodes)
            if code.is_fixed(x) or node.op == COORDINATE or code.is_shared(x)
        }
        """A walker has these nodes without a slot of its own."""
        loads = {x for x, node in enumerate(nodes) if node.op == LOAD}
        order = [x for x in reached(nodes, [*nexts, *values], loads) if x not in self._ambient]
        own = self._walked(order) if splits else set(order) - loads
        own |= {x for x in order if nodes[x].op == INPUT}
        read = dict.fromkeys([*nexts, *(x for y in sorted(own) for x in nodes[y].operands)])
        self.ins = [x for x in read if x not in own and x not in self._ambient]
        self.shared = [x for x in read if code.is_shared(x)]
        taken = {x for x in own if code.is_stateful(x) or (not splits and x in values)}
        self.outs = [x for x in reached(nodes, stores, taken) if x in taken]
        parts = [(self.ins, ()), ([*nexts, *self.outs], {*self.ins, *self.shared}), (stores, taken)]
        self.held = self._held([reached(nodes, *part) for part in parts])
        self.prepared, self.stepped, self.put = (
            [x for x in reached(nodes, roots, {*given, *self.held}) if x not in given]
            for roots, given in parts
        )
        self.raw, self.late = (
            [x for x in part if x in loads and not code.is_fixed(x)]
            for part in (self.prepared, self.put)
        )

    def _walked(self, order: Sequence[int]) -> set[int]:
        """Returns the nodes that lead to the next state, and cheap ones that need no more slots."""
        code, nodes, nexts = self.code, self.code.graph.nodes, self.code.roots.nexts
        own = set(filter(code.is_stateful, reached(nodes, nexts)))
        own |= {x for x in order if nodes[x].op == INPUT}
        cheap = {x for x in order if code.costs[x] <= self._tuning.cheap_instructions}
        cheap -= {x for x in cheap if nodes[x].op == LOAD}
        read = {*nexts, *(x for y in own for x in nodes[y].operands)}
        for x in reversed(order):
            if x in read and x in cheap and x not in own:
                added = set(nodes[x].operands) - read - self._ambient
                if code.nbytes(added) <= code.nbytes([x]):
                    own.add(x)
                    read |= added
        later = [x for x in order if x not in own and code.is_stateful(x)]
        readers = Counter(x for y in [*later, *code.roots.stores] for x in set(nodes[y].operands))
        for x in later:
            operands = set(nodes[x].operands)
            freed = [y for y in operands if readers[y] == 1 and code.is_stateful(y)]
            is_near = all(y in own or y in read or y in self._ambient for y in operands)
            if x in cheap and is_near and code.nbytes(freed) >= code.nbytes([x]):
                own.add(x)
                readers.subtract(operands)
        return own

    def _held(self, parts: Sequence[Collection[int]]) -> list[int]:
        """Returns the fixed nodes to keep in registers. Those that are not just loads go first."""
        code, nodes = self.code, self.code.graph.nodes
        changing = [x for part in parts for x in part if not code.is_fixed(x)]
        # An address is cheap to compute, and one that is held would hide its alignment.
        read = (
            x for y in changing for x in nodes[y].operands[: {LOAD: 0, STORE: 2}.get(nodes[y].op)]
        )
        fixed = [x for x in dict.fromkeys(read) if code.is_fixed(x) and nodes[x].op not in _LEAVES]
        room, found = self._tuning.held_words - code.words(code.roots.nexts), []
        for x in sorted(
            fixed, key=lambda x: (0, x) if nodes[x].op != LOAD else (1, *nodes[x].value[:2])
        ):
            if (room := room - code.words([x])) >= 0:
                found.append(x)
        return found

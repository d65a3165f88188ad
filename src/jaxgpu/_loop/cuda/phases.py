"""This module divides the code of one step among the phases of csrc/cuda/loop/kernels.cuh.

A node is *fixed* if it is the same at every step, and *stateful* if it needs the state. Any other
node is *early*, and can be computed for many steps at once.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

from jaxgpu._loop.params import TIME, LoopParams
from jaxgpu._loop.tuning import Tuning
from jaxgpu._program.sizes import ceil_div
from jaxgpu._scalar.arrays.cuda import Writer, addressed
from jaxgpu._scalar.arrays.function import ARGUMENT, LOAD, STORE, Array
from jaxgpu._scalar.arrays.indices import AFFINE, COORDINATE, INT64, QUOTIENT, IndexGraph
from jaxgpu._scalar.ir import CONSTANT, INPUT, Node, reached
from jaxgpu._scalar.ops import OPS, fused_cost

# These bits say what a node depends on. The first three go with the kernel's three coordinates.
_STEP, _ROW, _COLUMN, _STATE = 1, 2, 4, 8
_LEAVES = (CONSTANT, ARGUMENT, COORDINATE)
# A product and a sum mostly become one instruction, and the others mostly become part of one.
_SHARES = {"mul": 0.5, "add": 0.7, "sub": 0.7, "neg": 0.1, "abs": 0.3}


class Footprint(NamedTuple):
    """A Footprint says how a loop reaches one array."""

    strides: tuple[float, ...]
    """The address moves by about this many bytes along each axis of the domain."""
    nbytes: int
    """One point of the domain reaches this many bytes."""


class Code:
    """Code is a loop's nodes for arrays of known shapes, in terms of a step, a row and a column."""

    def __init__(self, params: LoopParams, loaded: Sequence[Array]) -> None:
        self.params, self.loaded, self.graph = params, loaded, IndexGraph()
        self.footprints = _footprints(params, loaded)
        self.lane_axes = sorted(range(TIME + 1, len(params.domain)), key=self._density)
        """These are the domain's axes of lanes. The last is that of the columns."""
        sizes = [params.domain[axis] for axis in self.lane_axes] or [1]
        self.steps, self.rows, self.columns = params.domain[TIME], math.prod(sizes[:-1]), sizes[-1]
        graph = self.graph
        step, row, column = (
            graph.coordinate(*each, INT64)
            for each in enumerate([self.steps, self.rows, self.columns])
        )
        point = dict(
            zip(self.lane_axes, (*graph.unravelled(row, sizes[:-1]), column), strict=False)
        )
        point[TIME] = graph.affine([(step, -1)], self.steps - 1) if params.reverse else step

        def special(node: Node, operands: list[int]) -> int | None:
            if node.op == COORDINATE:
                return point[node.value]
            return addressed(graph, loaded, params.stored, node, operands)

        roots = params.roots.like(params.function.replayed(graph, special))
        # A store that its guard never lets happen may have the address of another.
        stores = tuple(x for x in roots.stores if graph.nodes[x].operands[0] != graph.false)
        self.roots = roots._replace(stores=stores)
        self.needs: list[int] = []
        for node in graph.nodes:
            own = 1 << node.value if node.op == COORDINATE else _STATE * (node.op == INPUT)
            for x in node.operands:
                own |= self.needs[x]
            self.needs.append(own)
        self.costs = list(map(self._cost, graph.nodes))
        self.writer = Writer(graph, loaded, params.stored)

    def _density(self, axis: int) -> tuple[float, int]:
        """Counts the bytes of the arrays that are denser along a lane axis than along the others."""
        total = 0
        for strides, nbytes in self.footprints.values():
            moving = [stride for stride in strides[TIME + 1 :] if stride]
            if strides[axis] and strides[axis] == min(moving):
                pairs = zip(self.params.domain, strides, strict=True)
                total += nbytes * math.prod(size for size, stride in pairs if stride)
        return total, axis

    def _cost(self, node: Node) -> float:
        if node.op not in OPS:
            return 0
        cost = fused_cost(node.op, self.graph.nodes[node.operands[-1]].dtype)[0]
        return cost * _SHARES.get(node.op, 1) * (2 if node.dtype.name == "float64" else 1)

    def is_fixed(self, x: int) -> bool:
        return not self.needs[x] & (_STEP | _STATE)

    def is_stateful(self, x: int) -> bool:
        return bool(self.needs[x] & _STATE)

    def is_shared(self, x: int) -> bool:
        """Returns whether a node is an early load of what all the columns of a row share."""
        return self.graph.nodes[x].op == LOAD and self.needs[x] & ~_ROW == _STEP

    def nbytes(self, nodes: Iterable[int]) -> int:
        return sum(self.graph.nodes[x].dtype.itemsize for x in nodes)

    def words(self, nodes: Iterable[int]) -> int:
        """Counts the registers that hold some nodes."""
        return sum(ceil_div(self.graph.nodes[x].dtype.itemsize, 4) for x in nodes)

    @cached_property
    def chain(self) -> float:
        """This counts the instructions on the longest way from one state to the next."""
        depths = defaultdict[int, float](float)
        for x in reached(self.graph.nodes, self.roots.nexts):
            if self.is_stateful(x):
                before = (depths[each] for each in self.graph.nodes[x].operands)
                depths[x] = max(before, default=0) + self.costs[x]
        return max(depths.values(), default=0)


def _footprints(params: LoopParams, loaded: Sequence[Array]) -> dict[tuple[str, int], Footprint]:
    """Returns each array's footprint, under the operation of its accesses and its number."""
    nodes, found = params.function.nodes, dict[tuple[str, int], Footprint]()

    def slope(x: int, axis: int) -> float:
        node = nodes[x]
        if node.op == COORDINATE:
            return float(node.value == axis)
        slopes = [slope(each, axis) for each in node.operands]
        if node.op == AFFINE:
            return sum(map(math.prod, zip(slopes, node.value[1:], strict=True)))
        return max(slopes, key=abs, default=0) / (node.value if node.op == QUOTIENT else 1)

    for node, at in params.function.accesses():
        shape, dtype = (loaded if node.op == LOAD else params.stored)[node.value]
        if (key := (node.op, node.value)) not in found:
            sizes = [math.prod(shape[i + 1 :]) * dtype.itemsize for i in range(len(at))]
            strides = (
                abs(sum(slope(x, axis) * size for x, size in zip(at, sizes, strict=True)))
                for axis in range(len(params.domain))
            )
            found[key] = Footprint(tuple(strides), 0)
        found[key] = found[key]._replace(nbytes=found[key].nbytes + dtype.itemsize)
    return found


class Phases:
    """Phases say which nodes each phase computes, and which it hands to another.

    With `splits`, `prepare` and `put` take all the arithmetic that they can, and otherwise `step`
    does. With `shares`, `step` gets the loads that a row's columns share from `fetch_shared`.
    """

    def __init__(self, code: Code, splits: bool, shares: bool, tuning: Tuning) -> None:
        self.code, self.splits, self._tuning = code, splits, tuning
        nodes, (_, nexts, stores, _) = code.graph.nodes, code.roots
        values = [nodes[x].operands[1] for x in stores]
        self._ambient = {
            x
            for x, node in enumerate(nodes)
            if code.is_fixed(x) or node.op == COORDINATE or (shares and code.is_shared(x))
        }
        """A walker has these nodes without a slot of its own."""
        loads = {x for x, node in enumerate(nodes) if node.op == LOAD}
        order = [x for x in reached(nodes, [*nexts, *values], loads) if x not in self._ambient]
        own = self._walked(order) if splits else set(order) - loads
        own |= {x for x in order if nodes[x].op == INPUT}
        read = dict.fromkeys([*nexts, *(x for y in sorted(own) for x in nodes[y].operands)])
        self.ins = [x for x in read if x not in own and x not in self._ambient]
        self.shared = [x for x in read if x in loads & self._ambient and not code.is_fixed(x)]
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

"""This module gives a loop's code the coordinates of a kernel, and says how it reaches memory.

A kernel numbers its lanes by a *row* and a *column*, and neighbouring threads take neighbouring
columns. A node is *fixed* if it is the same at every step, and *stateful* if it needs the state.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

from jaxgpu._loop.params import TIME, LoopParams
from jaxgpu._program.sizes import ceil_div
from jaxgpu._scalar.arrays.cuda import Writer, addressed
from jaxgpu._scalar.arrays.function import FMA, LOAD, Array
from jaxgpu._scalar.arrays.indices import AFFINE, COORDINATE, INT64, QUOTIENT, IndexGraph
from jaxgpu._scalar.ir import INPUT, Node, reached
from jaxgpu._scalar.ops import OPS, fused_cost

# These bits say what a node depends on. The first three go with the kernel's three coordinates.
_STEP, _ROW, _COLUMN, _STATE = 1, 2, 4, 8
# These operations mostly become part of another instruction.
_SHARES = {"neg": 0.0, "abs": 0.3}


class Footprint(NamedTuple):
    """A Footprint says how a loop reaches one array."""

    strides: tuple[float, ...]
    """The address moves by about this many bytes along each axis of the domain."""
    nbytes: int
    """One point of the domain reaches this many bytes."""


class Memory:
    """Memory says how a loop reaches all its arrays."""

    def __init__(self, params: LoopParams, loaded: Sequence[Array]) -> None:
        self.params, self.loaded = params, loaded
        self.footprints: dict[tuple[str, int], Footprint] = {}
        """Each array's footprint is under the operation of its accesses, and its number."""
        for node, at in params.function.accesses():
            shape, dtype = (loaded if node.op == LOAD else params.stored)[node.value]
            strides, nbytes = self.footprints.get((node.op, node.value)) or (
                self._strides(at, shape, dtype.itemsize),
                0,
            )
            self.footprints[node.op, node.value] = Footprint(strides, nbytes + dtype.itemsize)
        self.lane_axes = sorted(range(TIME + 1, len(params.domain)), key=self._density)
        """These are the domain's axes of lanes. Neighbouring threads differ along the last."""

    def total_bytes(self, footprint: Footprint) -> int:
        pairs = zip(self.params.domain, footprint.strides, strict=True)
        return footprint.nbytes * math.prod(size for size, stride in pairs if stride)

    @property
    def has_shared(self) -> bool:
        """This is set if an input changes with the step, and not along the last axis of lanes."""
        return any(
            op == LOAD and strides[TIME] and not strides[axis] and self.params.domain[axis] > 1
            for (op, _), (strides, _) in self.footprints.items()
            for axis in self.lane_axes[-1:]
        )

    def runs(self, footprint: Footprint, steps: int, lanes: int, gap: int) -> tuple[int, float]:
        """Returns how many runs some neighbouring points reach in an array, and the bytes of one.

        Within a run no stride is longer than `gap`, or than what the run holds so far.
        """
        box, domain = [(footprint.strides[TIME], steps)], self.params.domain
        for axis in reversed(self.lane_axes):
            box.append((footprint.strides[axis], min(lanes, domain[axis])))
            lanes = ceil_div(lanes, domain[axis])
        count, width = 1, 1.0 if gap else footprint.nbytes
        for stride, size in sorted(box):
            if stride <= max(width, gap):
                width += (size - 1) * stride
            else:
                count *= size
        return count, width

    def _strides(self, at: Sequence[int], shape: Sequence[int], itemsize: int) -> tuple[float, ...]:
        sizes = [math.prod(shape[i + 1 :]) * itemsize for i in range(len(at))]
        return tuple(
            abs(sum(self._slope(x, axis) * size for x, size in zip(at, sizes, strict=True)))
            for axis in range(len(self.params.domain))
        )

    def _slope(self, index: int, axis: int) -> float:
        node = self.params.function.nodes[index]
        if node.op == COORDINATE:
            return float(node.value == axis)
        slopes = [self._slope(x, axis) for x in node.operands]
        if node.op == AFFINE:
            return float(sum(map(math.prod, zip(slopes, node.value[1:], strict=True))))
        return max(slopes, key=abs, default=0) / (int(node.value) if node.op == QUOTIENT else 1)

    def _density(self, axis: int) -> int:
        """Counts the bytes of the arrays that are denser along one axis than along other lanes."""
        return sum(
            self.total_bytes(each)
            for each in self.footprints.values()
            if each.strides[axis] == min(filter(None, each.strides[TIME + 1 :]), default=None)
        )


class Code:
    """Code is a loop's nodes in terms of a step, a row and a column.

    With `has_rows` the columns are the last axis of the lanes, and otherwise all the lanes.
    """

    def __init__(self, memory: Memory, has_rows: bool) -> None:
        self.memory, self.has_rows, self.graph = memory, has_rows, IndexGraph()
        graph, params = self.graph, memory.params
        sizes = [params.domain[axis] for axis in memory.lane_axes]
        outer, inner = (sizes[:-1], sizes[-1:]) if has_rows else ([], sizes)
        self.steps, self.rows, self.columns = params.domain[TIME], *map(math.prod, (outer, inner))
        step, row, column = (
            graph.coordinate(axis, size, INT64)
            for axis, size in enumerate([self.steps, self.rows, self.columns])
        )
        lanes = *graph.unravelled(row, outer), *graph.unravelled(column, inner)
        point = dict(zip(memory.lane_axes, lanes, strict=True))
        point[TIME] = graph.affine([(step, -1)], self.steps - 1) if params.reverse else step

        def special(node: Node, operands: list[int]) -> int | None:
            if node.op == COORDINATE:
                return point[node.value]
            return addressed(graph, memory.loaded, params.stored, node, operands)

        roots = params.roots.like(params.function.replayed(graph, special))
        # A store that its guard never lets happen may have the address of another.
        stores = tuple(x for x in roots.stores if graph.nodes[x].operands[0] != graph.false)
        self.roots = roots._replace(stores=stores)
        self._needs: list[int] = []
        for node in graph.nodes:
            own = 1 << node.value if node.op == COORDINATE else _STATE * (node.op == INPUT)
            for x in node.operands:
                own |= self._needs[x]
            self._needs.append(own)
        self.costs = list(map(self._cost, graph.nodes))
        """Each node takes about this many instructions, apart from any access to memory."""
        self.writer = Writer(graph, memory.loaded, params.stored)

    def _cost(self, node: Node) -> float:
        if (op := "mul" if node.op == FMA else node.op) not in OPS:
            return 0
        dtype = self.graph.nodes[node.operands[-1]].dtype
        is_double = dtype.char in "dD"
        return fused_cost(op, dtype)[0] * _SHARES.get(op, 1) * (2 if is_double else 1)

    def is_fixed(self, x: int) -> bool:
        return not self._needs[x] & (_STEP | _STATE)

    def is_stateful(self, x: int) -> bool:
        return bool(self._needs[x] & _STATE)

    def is_shared(self, x: int) -> bool:
        """Returns whether a node loads, at each step, what all the columns of a row share."""
        return self.has_rows and self.graph.nodes[x].op == LOAD and self._needs[x] & ~_ROW == _STEP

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

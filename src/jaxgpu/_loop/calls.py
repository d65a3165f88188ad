"""This module turns a lowered stage into calls of the loop's primitive.

One call has a thread for each combination of indices along some labels. Results whose lanes have
nothing to do with each other therefore go to different calls, unless those lanes have equal sizes.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from jaxgpu._loop.body import Body, Carry
from jaxgpu._loop.lanes import LoweredStage
from jaxgpu._loop.outside import stacked
from jaxgpu._loop.params import TIME, LoopParams, Roots
from jaxgpu._loop.primitive import LOOP
from jaxgpu._loop.rounding import compensated, rounding_error
from jaxgpu._mesh.types import broadcast
from jaxgpu._scalar.arrays.function import LOAD, STORE, Array, ArrayFunction
from jaxgpu._scalar.arrays.indices import IndexGraph
from jaxgpu._scalar.ir import INPUT, Node, reached
from jaxgpu._scalar.lowering.attempts import flat_nodes
from jaxgpu._scalar.lowering.equations import Variable
from jaxgpu._scalar.lowering.independence import NodeArray

_Lanes: TypeAlias = dict[int, int]
"""This maps the label of each axis of some lanes to the axis's size."""


class _Layout(NamedTuple):
    """A layout says what each axis of an operand or a result is."""

    axes: tuple[int | None, ...]
    """Each is an axis of the loop's domain, or None if the axis lies within a lane."""
    shape: tuple[int, ...]

    def order(self) -> list[int]:
        """Returns the axes with those of the domain first, in the domain's order."""
        keys = [(axis is None, axis or 0) for axis in self.axes]
        return sorted(range(len(keys)), key=keys.__getitem__)

    def aligned(self, values: Sequence[Any], rank: int, filler: Any) -> tuple[Any, ...]:
        """Rearranges a value for each axis, as for an array that starts with the whole domain."""
        own = dict(zip(self.axes, values, strict=True))
        within = (value for axis, value in zip(self.axes, values, strict=True) if axis is None)
        return *(own.get(axis, filler) for axis in range(rank)), *within


@dataclass(frozen=True)
class Call:
    """A Call is one kernel, with the variables that it reads and computes."""

    params: LoopParams
    operands: dict[Variable, _Layout]
    results: dict[Variable, _Layout]
    carries: Sequence[Carry]

    @property
    def loaded(self) -> tuple[Array, ...]:
        rank = len(self.params.domain)
        return tuple(
            Array(own.aligned(own.shape, rank, 1) if self.params.specs else own.shape, x.aval.dtype)
            for x, own in self.operands.items()
        )

    def run(self, *arrays: jax.Array) -> list[jax.Array]:
        params, layouts = self.params, self.operands.values()
        if params.specs:
            arrays = tuple(
                jnp.expand_dims(jnp.transpose(x, own.order()), self._lacking(own))
                for x, own in zip(arrays, layouts, strict=True)
            )
        found = []
        for y, (x, own) in zip(LOOP.bind(arrays, params), self.results.items(), strict=True):
            if params.specs:
                y = jnp.squeeze(y, self._lacking(own)).transpose(np.argsort(own.order()).tolist())
            # A result is stored only once along any axis where it is known to be uniform.
            aval = stacked(x.aval, params.domain[TIME]) if TIME in own.axes else x.aval
            found.append(y if y.shape == aval.shape else broadcast(y, aval))
        return found

    def _lacking(self, layout: _Layout) -> list[int]:
        return [axis for axis in range(len(self.params.domain)) if axis not in layout.axes]


def calls(body: Body, lowered: LoweredStage, is_split: bool) -> Iterator[Call]:
    """Yields a stage's calls. `is_split` says that devices may split the lanes."""
    groups: list[tuple[_Lanes, list[Variable]]] = []
    lanes = {y: _lanes_of(lowered.arrays[y]) for y in lowered.stage.results}
    for y in sorted(lanes, key=lambda y: -len(lanes[y])):
        group = next((each for each in groups if lanes[y].keys() <= each[0].keys()), None)
        if group:
            group[1].append(y)
        else:
            groups.append((lanes[y], [y]))
    joined: list[_Builder] = []
    for own, results in groups:
        # Devices may split two unrelated axes in different ways.
        if is_split or not any(each.join(own, results) for each in joined):
            joined.append(_Builder(body, lowered, own, results, is_split))
    return (each.call() for each in joined)


def _lanes_of(array: NodeArray) -> _Lanes:
    return {x: int(n) for x, n in zip(array.labels, array.shape, strict=True) if x is not None}


class _Builder:
    """A builder gives a stage's nodes their loads and stores."""

    def __init__(
        self,
        body: Body,
        lowered: LoweredStage,
        lanes: _Lanes,
        results: Sequence[Variable],
        is_split: bool,
    ) -> None:
        self._body, self._lowered, self._is_split = body, lowered, is_split
        self._results, self._carries = list(results), dict[Carry, None]()
        self._axes = {label: axis for axis, label in enumerate(lanes, TIME + 1)}
        self._domain = (body.length, *lanes.values())
        self._graph = IndexGraph()
        self._point = [self._graph.coordinate(*each) for each in enumerate(self._domain)]
        self._operands: dict[Variable, _Layout] = {}
        self._copies: dict[int, int] = {}
        self._state: list[tuple[int, int]] = []
        """Each number of the state has its node at the start, and the stage's node for its next."""

    def join(self, lanes: _Lanes, results: Sequence[Variable]) -> bool:
        """Takes on other results if their lanes have the domain's sizes, and says if it has."""
        axes = {label: self._axes[label] for label in lanes if label in self._axes}
        for label in [label for label in lanes if label not in axes]:
            free = (i for i, n in enumerate(self._domain) if n == lanes[label] and i != TIME)
            axes[label] = next((axis for axis in free if axis not in axes.values()), TIME)
        if fits := sorted(axes.values()) == list(range(TIME + 1, len(self._domain))):
            self._axes |= axes
            self._results += results
        return fits

    def call(self) -> Call:
        layouts, stores, finals = {}, list[int](), list[int]()
        for number, y in enumerate(self._results):
            array = self._lowered.arrays[y]
            sizes = zip(array.labels, array.nodes.shape, array.shape, strict=True)
            shape = [whole if label is not None else own for label, own, whole in sizes]
            layouts[y] = self._layout(y, array.labels, shape)
            if y in self._body.stepwise:
                stores += self._stores(number, layouts[y], self._copied(flat_nodes(array)))
            else:
                finals += self._stores(number, layouts[y], self._final(self._body.carry_of[y]))
        nexts: list[int] = []
        while len(nexts) < len(self._state):
            nexts += self._copied([after for _, after in self._state[len(nexts) :]])
        roots = Roots(*map(tuple, ([start for start, _ in self._state], nexts, stores, finals)))
        function = ArrayFunction.of(self._graph, roots.flat, (), len(self._domain))
        stored = [
            Array(self._in_memory(own, own.shape, 1), y.aval.dtype) for y, own in layouts.items()
        ]
        params = LoopParams(
            function,
            roots.like(function.results),
            self._domain,
            self._body.reverse,
            tuple(stored),
            tuple(self._spec(y, own) for y, own in layouts.items()) if self._is_split else (),
        )
        return Call(params, self._operands, layouts, list(self._carries))

    def _final(self, carry: Carry) -> list[int]:
        """Returns the nodes of a carry's last value.

        A total also sums its rounding errors, since the totals of lanes may nearly cancel.
        """
        lowered, graph = self._lowered, self._graph
        befores = next(x.nodes for x in lowered.inputs if x.variable is carry.before)
        values, dtype = self._copied(befores), carry.before.aval.dtype
        if not (carry.is_total and dtype.kind in "fc"):
            return values
        found, afters = [], flat_nodes(lowered.arrays[carry.final])
        for value, before, after in zip(values, befores, afters, strict=True):
            own = lowered.graph.add(Node(INPUT, dtype, (), ("error", before)))
            error = self._copies[own] = graph.add(Node(INPUT, dtype, (), len(self._state)))
            lost = rounding_error(lowered.graph, before, after)
            self._state.append((graph.constant(0, dtype), lowered.graph.apply("add", own, lost)))
            found.append(compensated(graph, value, error))
        return found

    def _layout(self, x: Variable, labels: Sequence[Any], shape: Sequence[int]) -> _Layout:
        axes = tuple(None if label is None else self._axes[label] for label in labels)
        if x in self._body.stepwise:
            return _Layout((TIME, *axes), (self._body.length, *map(int, shape)))
        return _Layout(axes, tuple(map(int, shape)))

    def _in_memory(self, layout: _Layout, values: Sequence[Any], filler: Any) -> tuple[Any, ...]:
        rank = len(self._domain)
        return layout.aligned(values, rank, filler) if self._is_split else tuple(values)

    def _spec(self, y: Variable, layout: _Layout) -> tuple[Any, ...]:
        spec = [None] * (TIME in layout.axes) + list(y.aval.sharding.spec)
        lanes = [own if axis else None for axis, own in zip(layout.axes, spec, strict=True)]
        return self._in_memory(layout, lanes, None)

    def _coordinates(self, layout: _Layout, position: int) -> tuple[int, ...]:
        """Returns where one number of a lane's pack lies in an array."""
        graph = self._graph
        pack = [n for axis, n in zip(layout.axes, layout.shape, strict=True) if axis is None]
        within = map(graph.number, map(int, np.unravel_index(position, pack)))
        at = [next(within) if axis is None else self._point[axis] for axis in layout.axes]
        return self._in_memory(layout, at, graph.number(0))

    def _stores(self, number: int, layout: _Layout, values: Sequence[int]) -> Iterator[int]:
        """Yields a result's stores. Of the threads that compute one number, the first stores it."""
        graph = self._graph
        others = (x for axis, x in enumerate(self._point) if axis not in (TIME, *layout.axes))
        guard = graph.all([graph.within(x, 1) for x in others])
        for position, x in enumerate(values):
            operands = guard, x, *self._coordinates(layout, position)
            yield graph.add(Node(STORE, graph.nodes[x].dtype, operands, number))

    def _copied(self, roots: Sequence[int]) -> list[int]:
        nodes, copies = self._lowered.graph.nodes, self._copies
        for x in reached(nodes, roots, copies):
            if x not in copies:
                node = nodes[x].renumbered(copies)
                copies[x] = self._input(node) if node.op == INPUT else self._graph.add(node)
        return [copies[x] for x in roots]

    def _input(self, node: Node) -> int:
        graph, (pack, position) = self._graph, node.value
        array = self._lowered.inputs[pack]
        carry = next((c for c in self._lowered.stage.carries if c.before is array.variable), None)
        x = carry.start if carry else array.variable
        layout = self._operands.setdefault(x, self._layout(x, array.labels, x.aval.shape))
        operands = graph.true, *self._coordinates(layout, position)
        loaded = graph.add(Node(LOAD, node.dtype, operands, list(self._operands).index(x)))
        if carry is None:
            return loaded
        self._carries[carry] = None
        self._state.append((loaded, flat_nodes(self._lowered.arrays[carry.final])[position]))
        return graph.add(Node(INPUT, node.dtype, (), len(self._state) - 1))

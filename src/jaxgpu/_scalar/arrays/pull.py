"""This module *pulls* an array: it makes the node for the array's element at given coordinates.

Each equation says at which coordinates it needs its operands, until the arrays that lie in memory
are reached and loaded. A guard comes along, which is false where the element is not wanted. The
coordinates may then lie outside the array.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from jax import lax
from jax.extend.core import JaxprEqn, Literal, Var

from jaxgpu._dtypes import accumulator
from jaxgpu._jaxprs import literal_value, scalar_literal
from jaxgpu._scalar.arrays.function import ARGUMENT, LOAD
from jaxgpu._scalar.arrays.indices import IndexGraph
from jaxgpu._scalar.arrays.roll import ROLL
from jaxgpu._scalar.ir import HALF_PRECISION, Node, Unsupported
from jaxgpu._scalar.lowering.arithmetic import ELEMENTWISE
from jaxgpu._scalar.lowering.attempts import applied
from jaxgpu._scalar.lowering.equations import Equation, Variable
from jaxgpu._scalar.lowering.independence import Proof, scalar
from jaxgpu._scalar.ops import OPS

Coordinates: TypeAlias = tuple[int, ...]

_MAX_NODES = 8192  # Fused code shares a kernel with an operation, so it gets half the usual nodes.
IDENTITIES = frozenset({"copy", "name", "pvary", "stop_gradient"})
RESHAPES = frozenset({"reshape", "squeeze"})
_SCATTERS = {"scatter": None, "scatter-add": "add", "scatter-mul": "mul"}
# These operations give a number of their operands' own precision, and so need no rounding.
EXACT = frozenset({"neg", "abs", "max", "min", "select_n", "real", "imag", "conj", "complex"})


class Place(NamedTuple):
    """A Place says which element of an array is wanted."""

    coordinates: Coordinates
    guard: int
    is_index: bool = False
    """This is set if the element goes into an index, whose constants are written into the code."""

    def at(self, coordinates: Sequence[int]) -> "Place":
        return self._replace(coordinates=tuple(coordinates))

    def along(self, axis: int, coordinate: int) -> "Place":
        return self.at([*self.coordinates[:axis], coordinate, *self.coordinates[axis + 1 :]])


def shape_of(atom: Any) -> tuple[int, ...]:
    return tuple(atom.aval.shape)


def dtype_of(atom: Any) -> np.dtype[Any]:
    dtype: np.dtype[Any] = atom.aval.dtype
    return dtype


def has_one_window(equation: JaxprEqn) -> bool:
    """Returns whether a gather, a scatter or a dynamic slice reaches only one box of its array."""
    return "dimension_numbers" not in equation.params or len(shape_of(equation.invars[1])) == 1


def can_pull(equation: JaxprEqn) -> bool:
    name, params = equation.primitive.name, equation.params
    if name in _SCATTERS:
        applies_function = name == "scatter" and params["update_jaxpr"] is not None
        return has_one_window(equation) and not applies_function
    if name == "gather":
        return bool(params["mode"] != lax.GatherScatterMode.ONE_HOT)
    if name == "broadcast_in_dim":  # The pass counts on a broadcast to keep its axes in order.
        return list(params["broadcast_dimensions"]) == sorted(params["broadcast_dimensions"])
    return (name in ELEMENTWISE or name in _RULES) and not (
        name == "reshape" and params["dimensions"] is not None
    )


class Puller:
    """A Puller adds the nodes for arrays' elements to one graph.

    `definition` gives the equation that computes a variable, or None if the variable is to be
    loaded. `loaded` numbers those variables, and grows as more are met.
    """

    def __init__(
        self, definition: Callable[[Var], JaxprEqn | None], loaded: dict[Var, int]
    ) -> None:
        self.graph, self.loaded, self._definition = IndexGraph(), loaded, definition
        self._proof = Proof(())
        self._proof.graph = self.graph
        self._known: dict[tuple[Any, Place], int] = {}
        self._merged: dict[tuple[int, int, int], int] = {}
        self._arguments: dict[tuple[int, int], int] = {}

    def element(self, x: Var | Literal, place: Place) -> int:
        graph, dtype = self.graph, accumulator(dtype_of(x))
        if isinstance(x, Literal):
            return self.literal(x, place, (id(x), 0))
        if place.guard == graph.false or 0 in shape_of(x):
            return graph.constant(0, dtype)
        pairs = zip(place.coordinates, shape_of(x), strict=True)
        place = place.at([graph.number(0) if size == 1 else each for each, size in pairs])
        if (x, place) not in self._known:
            if len(graph.nodes) > _MAX_NODES:
                raise Unsupported("the function takes too many operations for one element")
            if (equation := self._definition(x)) is None:
                number = self.loaded.setdefault(x, len(self.loaded))
                node = graph.add(Node(LOAD, dtype, (place.guard, *place.coordinates), number))
            else:
                rule = _RULES.get(equation.primitive.name, _elementwise)
                node = rule(self, equation, place, *equation.invars)
            self._known[x, place] = node
        return self._known[x, place]

    def operand(self, equation: JaxprEqn, index: int, place: Place) -> int:
        """Returns an element of an elementwise equation's operand, which may be a scalar."""
        x = equation.invars[index]
        if isinstance(x, Literal):
            return self.literal(x, place, (id(equation), index))
        return self.element(x, place if shape_of(x) else place.at(()))

    def computed(self, equation: JaxprEqn, operands: Sequence[int]) -> int:
        """Applies an elementwise equation to nodes."""
        name, dtype = equation.primitive.name, dtype_of(equation.outvars[0])
        inputs, outputs = (
            [Variable(x.aval) for x in xs] for xs in list[Any]([equation.invars, equation.outvars])
        )
        flat = Equation(name, inputs, equation.params, list, outputs)
        (y,) = applied(ELEMENTWISE[name], self._proof, flat, list(map(scalar, operands)))
        return int(y.nodes) if name in EXACT else self.rounded(int(y.nodes), dtype)

    def rounded(self, x: int, dtype: np.dtype[Any]) -> int:
        """Rounds a node to the type of its array, since half precision is computed in float32."""
        op = f"to_{dtype.name}"
        is_wider = dtype.name in HALF_PRECISION and self.graph.nodes[x].op != op
        return self.graph.apply(op, x) if is_wider else x

    def index(self, x: Var | Literal, place: Place, coordinates: Sequence[int] = ()) -> int:
        """Returns an element of an array of indices."""
        return self.element(x, Place(tuple(coordinates), place.guard, is_index=True))

    def either(
        self,
        condition: int,
        place: Place,
        if_false: Callable[[Place], int],
        if_true: Callable[[Place], int],
    ) -> int:
        """Selects between two elements, each of which is loaded only where it is selected."""
        graph = self.graph
        guards = [graph.all([place.guard, each]) for each in (graph.negated(condition), condition)]
        if graph.false in guards:
            return (if_true if guards[0] == graph.false else if_false)(place)
        cases = if_false(place._replace(guard=guards[0])), if_true(place._replace(guard=guards[1]))
        return self._merge(condition, *cases)

    def _merge(self, condition: int, x: int, y: int) -> int:
        """Selects between two nodes as early as their operations agree.

        The parts of a reflecting pad then become one load, at a selected index.
        """
        graph, key = self.graph, (condition, x, y)
        if x == y or key in self._merged:
            return self._merged.get(key, x)
        first, second = graph.nodes[x], graph.nodes[y]
        pairs = list(zip(first.operands, second.operands, strict=False))
        is_alike = first._replace(operands=()) == second._replace(operands=())
        if is_alike and first.op == LOAD:
            coordinates = (graph.chosen(condition, *pair) for pair in pairs[1:])
            operands = self._merged_guard(condition, *pairs[0]), *coordinates
            merged = graph.add(first._replace(operands=operands))
        elif (
            is_alike
            and first.op in OPS
            and first.dtype.kind in "fc"
            and all(graph.nodes[a].dtype == graph.nodes[b].dtype for a, b in pairs)
        ):
            parts = (self._merge(condition, *pair) for pair in pairs)
            merged = graph.add(first._replace(operands=tuple(parts)))
        else:
            merged = graph.apply("select", condition, x, y)
        self._merged[key] = merged
        return merged

    def _merged_guard(self, condition: int, if_false: int, if_true: int) -> int:
        graph = self.graph
        first = graph.conjuncts(if_false) - {graph.negated(condition)}
        second = graph.conjuncts(if_true) - graph.conjuncts(condition)
        rests = (graph.all(each - (first & second)) for each in (first, second))
        return graph.all([*(first & second), graph.apply("select", condition, *rests)])

    def literal(self, x: Literal, place: Place, use: tuple[int, int]) -> int:
        """Makes a node for one use of a literal, which is an argument unless it is in an index."""
        value = literal_value(x).astype(accumulator(dtype_of(x)))
        if place.is_index and value.dtype.kind in "biu":
            return self.graph.constant(value, value.dtype)
        serial = self._arguments.setdefault(use, len(self._arguments))
        return self.graph.add(Node(ARGUMENT, value.dtype, (), (value.tobytes(), serial)))


def _elementwise(puller: Puller, equation: JaxprEqn, place: Place, *operands: Any) -> int:
    nodes = [puller.operand(equation, index, place) for index in range(len(operands))]
    return puller.computed(equation, nodes)


def _identity(puller: Puller, equation: JaxprEqn, place: Place, x: Any) -> int:
    return puller.element(x, place)


def _iota(puller: Puller, equation: JaxprEqn, place: Place) -> int:
    dtype, x = dtype_of(equation.outvars[0]), place.coordinates[equation.params["dimension"]]
    return puller.rounded(puller.graph.apply("cast", x, dtype=accumulator(dtype)), dtype)


def _broadcast(puller: Puller, equation: JaxprEqn, place: Place, x: Any) -> int:
    axes = equation.params["broadcast_dimensions"]
    return puller.operand(equation, 0, place.at([place.coordinates[axis] for axis in axes]))


def _transpose(puller: Puller, equation: JaxprEqn, place: Place, x: Any) -> int:
    order = np.argsort(equation.params["permutation"])
    return puller.element(x, place.at([place.coordinates[axis] for axis in order]))


def reshaped(graph: IndexGraph, at: Coordinates, old: Sequence[int], new: Sequence[int]) -> Any:
    """Returns an element's coordinates after a reshape. Each group of axes is reshaped apart."""
    found: list[int] = []
    starts, totals = (0, 0), [list(itertools.accumulate(s, int.__mul__)) for s in (old, new)]
    for total in sorted(set(totals[0]) & set(totals[1])):
        i, j = (sum(each <= total for each in own) for own in totals)
        position = graph.flattened(at[starts[0] : i], old[starts[0] : i])
        found += graph.unravelled(position, new[starts[1] : j])
        starts = i, j
    return (*found, *[graph.number(0)] * (len(new) - len(found)))


def _reshape(puller: Puller, equation: JaxprEqn, place: Place, x: Any) -> int:
    own = reshaped(puller.graph, place.coordinates, shape_of(equation.outvars[0]), shape_of(x))
    return puller.element(x, place.at(own))


def slice_steps(equation: JaxprEqn) -> list[tuple[int, int]]:
    """Returns the start and the stride of a slice along each axis."""
    starts = equation.params["start_indices"]
    strides = equation.params["strides"] or [1] * len(starts)
    return [(int(start), int(stride)) for start, stride in zip(starts, strides, strict=True)]


def _slice(puller: Puller, equation: JaxprEqn, place: Place, x: Any) -> int:
    steps = zip(place.coordinates, slice_steps(equation), strict=True)
    own = [puller.graph.affine([(each, stride)], start) for each, (start, stride) in steps]
    return puller.element(x, place.at(own))


def reversed_along(graph: IndexGraph, equation: JaxprEqn, at: Coordinates) -> Coordinates:
    axes, shape = equation.params["dimensions"], shape_of(equation.outvars[0])
    return tuple(
        graph.affine([(x, -1)], shape[axis] - 1) if axis in axes else x for axis, x in enumerate(at)
    )


def _reverse(puller: Puller, equation: JaxprEqn, place: Place, x: Any) -> int:
    return puller.element(x, place.at(reversed_along(puller.graph, equation, place.coordinates)))


def _roll(puller: Puller, equation: JaxprEqn, place: Place, x: Any) -> int:
    axis, shift = equation.params["axis"], equation.params["shift"]
    own = puller.graph.rotated(place.coordinates[axis], -shift, shape_of(x)[axis])
    return puller.element(x, place.along(axis, own))


def _tile(puller: Puller, equation: JaxprEqn, place: Place, x: Any) -> int:
    pairs = zip(place.coordinates, shape_of(x), strict=True)
    return puller.element(x, place.at([puller.graph.divided(*pair)[1] for pair in pairs]))


def in_lattice(
    graph: IndexGraph, at: Coordinates, steps: Sequence[tuple[int, int]], shape: Sequence[int]
) -> tuple[Coordinates, int]:
    """Finds an element among `shape` positions that have a start and a stride along each axis.

    It returns the element's coordinates among those, and the condition that it is one of them.
    """
    own, conditions = [], []
    for x, (start, stride), size in zip(at, steps, shape, strict=True):
        quotient, remainder = graph.divided(graph.shifted(x, -start), stride)
        own.append(quotient)
        conditions += [graph.within(quotient, size), graph.within(remainder, 1)]
    return tuple(own), graph.all(conditions)


def _pad(puller: Puller, equation: JaxprEqn, place: Place, x: Any, value: Any) -> int:
    steps = [(int(low), int(between) + 1) for low, _, between in equation.params["padding_config"]]
    own, inside = in_lattice(puller.graph, place.coordinates, steps, shape_of(x))
    # A load gives zero where its guard is false, so a zero that is a constant needs no selection.
    is_zero = isinstance(value, Literal) and not any(literal_value(value).tobytes())
    zero = puller.graph.constant(0, accumulator(dtype_of(value)))
    return puller.either(
        inside,
        place,
        lambda _: zero if is_zero else puller.operand(equation, 1, place),
        lambda guarded: puller.element(x, guarded.at(own)),
    )


def _concatenate(puller: Puller, equation: JaxprEqn, place: Place, first: Any, *rest: Any) -> int:
    if not rest:
        return puller.element(first, place)
    graph, axis = puller.graph, int(equation.params["dimension"])
    x, size = place.coordinates[axis], shape_of(first)[axis]
    return puller.either(
        graph.at_least(x, size),
        place,
        lambda guarded: puller.element(first, guarded),
        lambda at: _concatenate(puller, equation, at.along(axis, graph.shifted(x, -size)), *rest),
    )


def _window_start(graph: IndexGraph, start: int, highest: int) -> tuple[int, int]:
    """Returns where a window starts once it is clamped, and the condition that it has not moved."""
    clamped = graph.clamped(start, highest)
    return clamped, graph.true if clamped == start else graph.apply("eq", start, clamped)


def _dynamic_slice(puller: Puller, equation: JaxprEqn, place: Place, x: Any, *_: Any) -> int:
    pairs = zip(window_of(puller, equation, place).starts, place.coordinates, strict=True)
    return puller.element(x, place.at([puller.graph.affine([(a, 1), (b, 1)]) for a, b in pairs]))


def _gather(puller: Puller, equation: JaxprEqn, place: Place, x: Any, indices: Any) -> int:
    graph, numbers, at = puller.graph, equation.params["dimension_numbers"], place.coordinates
    batch = [each for axis, each in enumerate(at) if axis not in numbers.offset_dims]
    dropped = (*numbers.collapsed_slice_dims, *numbers.operand_batching_dims)
    offsets = (at[axis] for axis in numbers.offset_dims)
    own = [graph.number(0) if i in dropped else next(offsets) for i in range(len(shape_of(x)))]
    shared = zip(numbers.operand_batching_dims, numbers.start_indices_batching_dims, strict=True)
    for axis, other in shared:
        own[axis] = batch[other]
    in_bounds = []
    for component, axis in enumerate(numbers.start_index_map):
        start = puller.index(indices, place, [*batch, graph.number(component)])
        highest = int(shape_of(x)[axis] - equation.params["slice_sizes"][axis])
        start, has_stayed = _window_start(graph, start, highest)
        own[axis] = graph.affine([(start, 1), (own[axis], 1)])
        in_bounds.append(has_stayed)
    element = puller.element(x, place.at(own))
    if equation.params["mode"] != lax.GatherScatterMode.FILL_OR_DROP:
        return element
    fill = scalar_literal(equation.params["fill_value"], dtype_of(x))
    filled = puller.literal(fill, place, (id(equation), 2))
    return graph.apply("select", graph.all(in_bounds), filled, element)


class Window(NamedTuple):
    """A Window is the box of an array that an equation reads or replaces."""

    starts: Coordinates
    shape: tuple[int, ...]
    exists: int
    """This condition is false if the window is dropped, because it lies outside the array."""


def window_of(puller: Puller, equation: JaxprEqn, place: Place) -> Window:
    """Returns the window of a dynamic slice, an update or a gather that `has_one_window`."""
    graph, (x, *rest), params = puller.graph, equation.invars, equation.params
    name = equation.primitive.name
    numbers: Any = params.get("dimension_numbers")
    if name in _SCATTERS:
        sizes, axes = iter(shape_of(rest[1])), range(len(shape_of(x)))
        shape = tuple(1 if axis in numbers.inserted_window_dims else next(sizes) for axis in axes)
    else:
        shape = (
            tuple(map(int, params["slice_sizes"]))
            if "slice_sizes" in params
            else shape_of(rest.pop(0))
        )
    drops = numbers is not None and params["mode"] != lax.GatherScatterMode.CLIP
    if numbers is None:
        starts = [puller.index(start, place) for start in rest]
    else:
        starts = [graph.number(0)] * len(shape)
        indexed = (
            numbers.start_index_map if name == "gather" else numbers.scatter_dims_to_operand_dims
        )
        for component, axis in enumerate(indexed):
            starts[axis] = puller.index(rest[0], place, [graph.number(component)])
    rooms = (whole - size for whole, size in zip(shape_of(x), shape, strict=True))
    found = [_window_start(graph, start, room) for start, room in zip(starts, rooms, strict=True)]
    exists = graph.all(has_stayed for _, has_stayed in found if drops)
    return Window(tuple(start for start, _ in found), shape, exists)


def _update(puller: Puller, equation: JaxprEqn, place: Place, x: Any, *rest: Any) -> int:
    graph, name, window = puller.graph, equation.primitive.name, window_of(puller, equation, place)
    update, op = rest[name in _SCATTERS], _SCATTERS.get(name)
    pairs = zip(place.coordinates, window.starts, strict=True)
    own = tuple(graph.affine([(each, 1), (start, -1)]) for each, start in pairs)
    inside = graph.all([window.exists, *map(graph.within, own, window.shape)])

    def updated(guarded: Place) -> int:
        at = guarded.at(reshaped(graph, own, window.shape, shape_of(update)))
        new = puller.element(update, at)
        if op is None:
            return new
        return puller.rounded(graph.apply(op, puller.element(x, guarded), new), dtype_of(x))

    return puller.either(inside, place, lambda guarded: puller.element(x, guarded), updated)


UPDATES = frozenset({"dynamic_update_slice", *_SCATTERS})

_RULES: dict[str, Callable[..., int]] = {
    **dict.fromkeys(IDENTITIES, _identity),
    **dict.fromkeys(RESHAPES, _reshape),
    **dict.fromkeys(UPDATES, _update),
    "iota": _iota,
    "broadcast_in_dim": _broadcast,
    "transpose": _transpose,
    "slice": _slice,
    "rev": _reverse,
    ROLL.name: _roll,
    "tile": _tile,
    "pad": _pad,
    "concatenate": _concatenate,
    "dynamic_slice": _dynamic_slice,
    "gather": _gather,
}

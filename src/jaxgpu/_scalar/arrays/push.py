"""This module *pushes* a kernel's results through the equations that read them.

Each point of the kernel's domain gives a few elements of an array that follows from those results,
and says where they lie. Over the whole domain, each element is given exactly once. That is why only
maps that are one to one can be pushed.
"""

import functools
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from jax.extend.core import JaxprEqn, Var

from jaxgpu._dtypes import accumulator
from jaxgpu._scalar.arrays import pull
from jaxgpu._scalar.arrays.function import STORE
from jaxgpu._scalar.arrays.pull import Place, Puller, dtype_of, shape_of
from jaxgpu._scalar.arrays.roll import ROLL
from jaxgpu._scalar.ir import INPUT, Node, Unsupported
from jaxgpu._scalar.lowering.arithmetic import ELEMENTWISE

Elements: TypeAlias = dict[Place, int]
"""This maps the place of each element that a point gives to the element's node."""


def places(puller: Puller, shape: Sequence[int], rank: int) -> list[Place]:
    """Lists the places of a pack of an array, at a point of the domain of its first `rank` axes."""
    graph = puller.graph
    point = [graph.coordinate(axis, size) for axis, size in enumerate(shape[:rank])]
    return [
        Place((*point, *map(graph.number, rest)), graph.true) for rest in np.ndindex(*shape[rank:])
    ]


class Pusher:
    """A Pusher holds the elements of `results`, and of the arrays that have followed from them."""

    def __init__(self, puller: Puller, results: Sequence[Var], rank: int) -> None:
        self.puller, self.graph = puller, puller.graph
        self.elements: dict[Var, Elements] = {}
        for pack, y in enumerate(results):
            self.elements[y] = {
                place: self.graph.add(Node(INPUT, accumulator(dtype_of(y)), (), (pack, position)))
                for position, place in enumerate(places(puller, shape_of(y), rank))
            }

    def push(self, equation: JaxprEqn) -> None:
        """Finds the elements of an equation's result, or raises Unsupported."""
        name = equation.primitive.name
        if name not in _RULES and name not in ELEMENTWISE:
            raise Unsupported(f"`{name}` does not move each element to one place")
        operands = [self.elements.get(x) if isinstance(x, Var) else None for x in equation.invars]
        elements = _RULES.get(name, _elementwise)(self, equation, *operands)
        wanted = {place: x for place, x in elements.items() if place.guard != self.graph.false}
        self.elements[equation.outvars[0]] = wanted

    def stores(self, y: Var, number: int) -> list[int]:
        """Returns the nodes that write an array as the result with that number."""
        dtype = accumulator(dtype_of(y))
        return [
            self.graph.add(Node(STORE, dtype, (place.guard, x, *place.coordinates), number))
            for place, x in self.elements[y].items()
        ]


def _elementwise(pusher: Pusher, equation: JaxprEqn, *operands: Elements | None) -> Elements:
    pushed = {index: elements for index, elements in enumerate(operands) if elements is not None}
    first = next(iter(pushed.values()))
    if any(shape_of(equation.invars[i]) != shape_of(equation.outvars[0]) for i in pushed):
        raise Unsupported("a broadcast repeats the result")
    if any(elements.keys() != first.keys() for elements in pushed.values()):
        raise Unsupported("it combines elements of the result from different places")

    def element(place: Place, index: int) -> int:
        is_pushed = index in pushed
        return pushed[index][place] if is_pushed else pusher.puller.operand(equation, index, place)

    return {
        place: pusher.puller.computed(equation, [element(place, i) for i in range(len(operands))])
        for place in first
    }


def _moving(move: Callable[[Any, JaxprEqn, Place], Place]) -> Callable[..., Elements]:
    """Makes a rule from a function that maps a place in the operand to the one in the result."""

    def rule(pusher: Pusher, equation: JaxprEqn, elements: Elements) -> Elements:
        return {move(pusher.graph, equation, place): x for place, x in elements.items()}

    return rule


def _reshape(graph: Any, equation: JaxprEqn, place: Place) -> Place:
    old, new = shape_of(equation.invars[0]), shape_of(equation.outvars[0])
    if math.prod(old) != math.prod(new):
        raise Unsupported("a broadcast repeats the result")
    return place.at(pull.reshaped(graph, place.coordinates, old, new))


def _transpose(graph: Any, equation: JaxprEqn, place: Place) -> Place:
    return place.at([place.coordinates[axis] for axis in equation.params["permutation"]])


def _slice(graph: Any, equation: JaxprEqn, place: Place) -> Place:
    steps, shape = pull.slice_steps(equation), shape_of(equation.outvars[0])
    own, inside = pull.in_lattice(graph, place.coordinates, steps, shape)
    return Place(own, graph.all([place.guard, inside]))


def _reverse(graph: Any, equation: JaxprEqn, place: Place) -> Place:
    return place.at(pull.reversed_along(graph, equation, place.coordinates))


def _roll(graph: Any, equation: JaxprEqn, place: Place) -> Place:
    axis, shift = equation.params["axis"], equation.params["shift"]
    size = shape_of(equation.outvars[0])[axis]
    return place.along(axis, graph.rotated(place.coordinates[axis], shift, size))


def _concatenate(pusher: Pusher, equation: JaxprEqn, *operands: Elements | None) -> Elements:
    axis, start, joined = int(equation.params["dimension"]), 0, {}
    for x, elements in zip(equation.invars, operands, strict=True):
        if elements is None:
            raise Unsupported("it joins the result to another array")
        for place, node in elements.items():
            joined[place.along(axis, pusher.graph.shifted(place.coordinates[axis], start))] = node
        start += shape_of(x)[axis]
    return joined


def _summed(
    pusher: Pusher, equation: JaxprEqn, terms: Elements, shape: Sequence[int], kept: Sequence[int]
) -> Elements:
    """Sums over the axes that are not `kept`, if one point of the domain has all their terms."""
    graph, groups = pusher.graph, defaultdict[Place, list[int]](list)
    axes = [axis for axis in range(len(shape)) if axis not in kept]
    for place, x in terms.items():
        if all(graph.known(place.coordinates[axis]) is not None for axis in axes):
            groups[place.at([place.coordinates[axis] for axis in kept])].append(x)
    count = math.prod(shape[axis] for axis in axes)
    if len(groups) * count != len(terms) or any(len(each) != count for each in groups.values()):
        raise Unsupported("a sum needs elements that different threads hold")
    add, dtype = functools.partial(graph.apply, "add"), dtype_of(equation.outvars[0])
    return {
        place: pusher.puller.rounded(functools.reduce(add, each), dtype)
        for place, each in groups.items()
    }


def _reduce_sum(pusher: Pusher, equation: JaxprEqn, elements: Elements) -> Elements:
    shape = shape_of(equation.invars[0])
    kept = [axis for axis in range(len(shape)) if axis not in equation.params["axes"]]
    return _summed(pusher, equation, elements, shape, kept)


def _dot(pusher: Pusher, equation: JaxprEqn, *operands: Elements | None) -> Elements:
    """Pushes a product with a vector for each index of the batch, such as Mamba's readout."""
    (summed, batch), side = equation.params["dimension_numbers"], int(operands[0] is None)
    elements, shape, other = operands[side], shape_of(equation.invars[side]), 1 - side
    pairs = zip((*summed[other], *batch[other]), (*summed[side], *batch[side]), strict=True)
    order = [axis for _, axis in sorted(pairs)]
    is_vector = len(order) == len(shape_of(equation.invars[other])) and operands[other] is None
    if not is_vector or len(set(map(dtype_of, [*equation.invars, *equation.outvars]))) > 1:
        raise Unsupported("a matrix product needs elements that different threads hold")
    assert elements is not None

    def term(place: Place) -> int:
        at = place.at([place.coordinates[axis] for axis in order])
        return pusher.graph.apply(
            "mul", elements[place], pusher.puller.operand(equation, other, at)
        )

    free = [axis for axis in range(len(shape)) if axis not in order]
    terms = {place: term(place) for place in elements}
    return _summed(pusher, equation, terms, shape, [*batch[side], *free])


SUMS = frozenset({"reduce_sum", "dot_general"})

_RULES: dict[str, Callable[..., Elements]] = {
    **dict.fromkeys(pull.IDENTITIES, _moving(lambda graph, equation, place: place)),
    **dict.fromkeys([*pull.RESHAPES, "broadcast_in_dim"], _moving(_reshape)),
    "transpose": _moving(_transpose),
    "slice": _moving(_slice),
    "rev": _moving(_reverse),
    ROLL.name: _moving(_roll),
    "concatenate": _concatenate,
    "reduce_sum": _reduce_sum,
    "dot_general": _dot,
}

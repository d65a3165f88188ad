"""These tests compare random expressions in an IndexGraph with Python's own integers.

A *value* is a node together with what it should be at each point of a small domain.
"""

import contextlib
import functools
import itertools
import operator
import random
from typing import NamedTuple

import numpy as np
import pytest

from jaxgpu._scalar.arrays.function import ArrayFunction
from jaxgpu._scalar.arrays.indices import (
    AFFINE,
    ALL,
    COORDINATE,
    INT64,
    QUOTIENT,
    REMAINDER,
    IndexGraph,
)
from jaxgpu._scalar.ir import BOOL, CONSTANT, INPUT, Node, Unsupported
from tests.sweeps import sweep

TYPES = [np.dtype(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)]
COMPARISONS = ("ge", "gt", "le", "lt", "eq")


def divide(x, y):
    """Rounds towards zero. As in XLA, a division by zero sets every bit."""
    return abs(x) // abs(y) * (1 if (x < 0) == (y < 0) else -1) if y else -1


OPERATIONS = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", *COMPARISONS)},
    "max": max,
    "min": min,
    "div": divide,
    "rem": lambda x, y: x - y * divide(x, y),
    "cast": lambda x: x,
    "bit_not": operator.not_,
    "select": lambda condition, if_false, if_true: if_true if condition else if_false,
}


def wrapped(x, dtype):
    if dtype == BOOL:
        return bool(x)
    return (x - (least := np.iinfo(dtype).min)) % 2 ** (8 * dtype.itemsize) + least


def each(function, *columns):
    return list(map(function, *columns))


def evaluated(graph, coordinates, inputs):
    """Returns every node's number at each point, in the node's own type, and checks its bounds."""
    found, count = [], len(coordinates[0])
    for x, node in enumerate(graph.nodes):
        operands = [found[operand] for operand in node.operands]
        if node.op == CONSTANT:
            numbers = [node.number.item()] * count
        elif node.op in (COORDINATE, INPUT):
            numbers = (coordinates if node.op == COORDINATE else inputs)[node.value]
        elif node.op == AFFINE:
            constant, *weights = node.value
            terms = [each(operator.mul, operands[i], [w] * count) for i, w in enumerate(weights)]
            # A kernel adds up the terms in the node's type, where none of the sums may overflow.
            sums = np.cumsum(np.array([*terms, [constant] * count], object), 0)
            assert all(wrapped(n, node.dtype) == n for n in itertools.chain(sums.flat, *terms))
            numbers = list(sums[-1])
        elif node.op in (QUOTIENT, REMAINDER):
            assert 0 <= min(operands[0]) <= max(operands[0]) <= np.iinfo(node.dtype).max
            numbers = [divmod(n, node.value)[node.op == REMAINDER] for n in operands[0]]
        elif node.op == ALL:
            numbers = each(all, zip(*operands, strict=True))
        else:
            assert len({graph.nodes[y].dtype for y in node.operands[node.op == "select" :]}) == 1
            numbers = [wrapped(n, node.dtype) for n in each(OPERATIONS[node.op], *operands)]
        if node.dtype != BOOL:
            low, high = graph.bounds(x)
            assert low <= min(numbers) <= max(numbers) <= high, node
        found.append(numbers)
    return found


class Value(NamedTuple):
    node: int
    numbers: list


class Expressions:
    """Expressions grow by methods that each yield values which follow from earlier ones."""

    def __init__(self, seed):
        self._rng, self._graph = random.Random(seed), IndexGraph()
        self._shape = [self._rng.choice([1, 2, 3, 4, 6, 9]) for _ in range(2)] + [5]
        self._points = np.indices(self._shape).reshape(3, -1).tolist()
        self._count, self._inputs = len(self._points[0]), []
        self._values = [Value(self._graph.true, [True] * self._count)]
        for axis, size in enumerate(self._shape):
            self._values.append(Value(self._graph.coordinate(axis, size), self._points[axis]))

    def _small(self):
        return self._rng.choice([1, 2, 2, 3, 4, 5, 6, 8, 12, 30])

    def _number(self):
        large = self._rng.choice([127, 256, 2**15, 2**29, 2**31, 2**33])
        return self._rng.choice([1, 1, -1]) * self._rng.choice([0, large, *[self._small()] * 8])

    def _pick(self, wanted):
        found = [x for x in self._values if wanted(x.node)]
        return self._rng.choice(self._rng.choice([found, found[-3:]]))

    def _dtype(self, x):
        return self._graph.nodes[x].dtype

    def _index(self):
        return self._pick(self._graph.is_index)

    def _integer(self):
        return self._pick(lambda x: self._dtype(x) != BOOL)

    def _condition(self):
        return self._pick(lambda x: self._dtype(x) == BOOL)

    def _applied(self, op, *operands, dtype=None):
        node = self._graph.apply(op, *(x.node for x in operands), dtype=dtype)
        dtype = BOOL if op in COMPARISONS else dtype or self._dtype(operands[-1].node)
        assert self._dtype(node) == dtype
        numbers = each(OPERATIONS[op], *(x.numbers for x in operands))
        return Value(node, [wrapped(n, dtype) for n in numbers])

    def loaded(self):
        dtype = self._rng.choice(TYPES)
        numbers = [wrapped(self._number(), dtype) for _ in range(self._count)]
        self._inputs.append(numbers)
        yield Value(self._graph.add(Node(INPUT, dtype, (), len(self._inputs) - 1)), numbers)

    def affine(self):
        x, y, (a, b, c) = self._index(), self._index(), (self._number() for _ in range(3))
        node = self._graph.affine([(x.node, a), (y.node, b)], c)
        yield Value(node, each(lambda m, n: a * m + b * n + c, x.numbers, y.numbers))

    def divided(self):
        x, divisor = self._index(), abs(self._number()) or 1
        for part, node in enumerate(self._graph.divided(x.node, divisor)):
            yield Value(node, [divmod(n, divisor)[part] for n in x.numbers])

    def rotated(self):
        x, size = self._index(), self._small()
        for distance in (self._number(), self._number()):
            node = self._graph.rotated(x.node, distance, size)
            yield (x := Value(node, [(n + distance) % size for n in x.numbers]))

    def unravelled(self):
        x, shape = self._index(), [self._small() for _ in range(3)]
        size = int(np.prod(shape))
        position = Value(self._graph.divided(x.node, size)[1], [n % size for n in x.numbers])
        nodes = self._graph.unravelled(position.node, shape)
        yield from map(Value, nodes, np.array(np.unravel_index(position.numbers, shape)).tolist())
        yield Value(self._graph.flattened(nodes, shape), position.numbers)

    def clamped(self):
        x, highest = self._integer(), abs(self._number())
        yield Value(
            self._graph.clamped(x.node, highest), [min(max(n, 0), highest) for n in x.numbers]
        )

    def compared(self):
        x, size = self._index(), self._small()
        for least in (self._rng.choice(x.numbers), self._number()):
            yield Value(self._graph.at_least(x.node, least), [n >= least for n in x.numbers])
        yield Value(self._graph.within(x.node, size), [0 <= n < size for n in x.numbers])

    def logical(self):
        x, y = self._condition(), self._condition()
        yield (y := Value(self._graph.negated(y.node), each(operator.not_, y.numbers)))
        yield Value(self._graph.all([x.node, y.node]), each(operator.and_, x.numbers, y.numbers))

    def chosen(self):
        operands = self._condition(), self._index(), self._index()
        node = self._graph.chosen(*(x.node for x in operands))
        yield Value(node, each(OPERATIONS["select"], *(x.numbers for x in operands)))

    def applied(self):
        dtype = self._rng.choice(TYPES)
        op = self._rng.choice(sorted(OPERATIONS.keys() - {"cast", "bit_not"}))
        x, y = (self._applied("cast", self._integer(), dtype=dtype) for _ in "xy")
        if self._rng.random() < 0.5:
            number = wrapped(self._number(), dtype)
            y = Value(self._graph.constant(dtype.type(number), dtype), [number] * self._count)
        operands = self._rng.sample([x, y], 1 if op == "neg" else 2)
        yield self._applied(op, *[self._condition()] * (op == "select"), *operands)

    def grow(self, steps):
        methods = [self.loaded, self.divided, self.rotated, self.unravelled, self.clamped]
        methods += [self.compared, self.logical, self.chosen, *[self.affine, self.applied] * 3]
        for _ in range(steps):
            with contextlib.suppress(Unsupported):  # An index may outgrow 64 bits.
                self._values += self._rng.choice(methods)()

    def check(self):
        found = evaluated(self._graph, self._points, self._inputs)
        for x in self._values:
            assert found[x.node] == x.numbers, self._graph.nodes[x.node]

    def check_replayed(self):
        """Checks the values once the coordinates follow from one position, as in a kernel."""
        function = ArrayFunction.of(self._graph, (x.node for x in self._values), (), 3)
        graph = IndexGraph()
        point = graph.unravelled(graph.coordinate(0, self._count, INT64), self._shape)
        nodes = function.replayed(
            graph, lambda node, _: point[node.value] if node.op == COORDINATE else None
        )
        found = evaluated(graph, [list(range(self._count))], self._inputs)
        assert [found[x] for x in nodes] == [x.numbers for x in self._values]


@pytest.mark.parametrize("first", sweep([0], [100, 200, 300]))
def test_random_expressions_are_exact_and_within_their_bounds(first):
    for seed in range(first, first + 100):
        expressions = Expressions(seed)
        expressions.grow(20)
        expressions.check()
        expressions.check_replayed()


def test_a_reshape_and_its_inverse_cancel():
    graph = IndexGraph()
    position = graph.coordinate(0, 60)
    assert graph.flattened(graph.unravelled(position, (3, 4, 5)), (3, 4, 5)) == position


def test_rotations_that_make_a_whole_turn_cancel():
    graph = IndexGraph()
    x = graph.coordinate(0, 9)
    assert functools.reduce(lambda y, n: graph.rotated(y, n, 9), [4, 7, -2], x) == x

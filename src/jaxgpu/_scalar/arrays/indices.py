"""This module does exact arithmetic on indices, as nodes of the scalar IR.

An *index* is an integer node with known bounds. Sums are kept in one normal form, so that maps
which undo each other cancel, and so that equal indices are one node. Index arithmetic never wraps
round.
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxgpu._scalar.ir import BOOL, CONSTANT, Graph, Node, Unsupported

COORDINATE = "coordinate"
"""This node is the coordinate along the axis that is its value."""
AFFINE = "affine"
"""This node is a weighted sum of its operands. Its value is a constant term and then the
weights."""
QUOTIENT, REMAINDER = "quotient", "remainder"
"""These nodes divide an operand that is never negative by their value."""
ALL = "all"
"""This node is true where all its operands are."""

INT32, INT64 = np.dtype(np.int32), np.dtype(np.int64)
# Each comparison of x and y is x - y >= k for some k, or else the negation of that.
_COMPARISONS = {"ge": (0, False), "gt": (1, False), "lt": (0, True), "le": (1, True)}


class Sum(NamedTuple):
    """A Sum is a constant plus nodes that have weights. None of those nodes is a sum itself."""

    constant: int
    weights: dict[int, int]


def index_dtype(magnitude: int) -> np.dtype[Any]:
    if magnitude >= 2**63:
        raise Unsupported("an index in the function does not fit in 64 bits")
    return INT32 if magnitude < 2**31 else INT64


class IndexGraph(Graph):
    """An IndexGraph simplifies the integer operations whose bounds show that they are exact."""

    def __init__(self) -> None:
        super().__init__()
        self._bounds: dict[int, tuple[int, int]] = {}
        self.true, self.false = self.constant(True, BOOL), self.constant(False, BOOL)

    def number(self, value: int) -> int:
        return self.constant(value, index_dtype(abs(value)))

    def coordinate(self, axis: int, size: int, dtype: np.dtype[Any] | None = None) -> int:
        if size == 1:
            return self.number(0)
        return self._bounded(Node(COORDINATE, dtype or index_dtype(size), (), axis), 0, size - 1)

    def is_index(self, x: int) -> bool:
        node = self.nodes[x]
        return x in self._bounds or (node.op == CONSTANT and node.dtype.kind in "iu")

    def bounds(self, x: int) -> tuple[int, int]:
        """Returns the least and the greatest value that an integer node can have."""
        if (value := self.known(x)) is not None:
            return int(value), int(value)
        limits = np.iinfo(self.nodes[x].dtype)
        return self._bounds.get(x, (limits.min, limits.max))

    def as_sum(self, x: int) -> Sum:
        node = self.nodes[x]
        if node.op == CONSTANT:
            return Sum(int(node.number), {})
        if node.op == AFFINE:
            return Sum(node.value[0], dict(zip(node.operands, node.value[1:], strict=True)))
        if node.op == "cast" and x in self._bounds:
            return self.as_sum(node.operands[0])
        return Sum(0, {x: 1})

    def affine(self, terms: Iterable[tuple[int, int]], constant: int = 0) -> int:
        """Returns the index that is `constant` plus each (node, weight) of `terms`."""
        weights = Counter[int]()
        for x, weight in terms:
            own = self.as_sum(x)
            constant += weight * own.constant
            weights.update({y: weight * each for y, each in own.weights.items()})
        terms = sorted((x, weight) for x, weight in weights.items() if weight)
        for x, weight in terms:
            # A quotient and its remainder make up the number that was divided.
            if (node := self.nodes[x]).op == REMAINDER:
                quotient = self._indices.get(node._replace(op=QUOTIENT))
                if quotient is not None and weights[quotient] == weight * node.value:
                    rest = [term for term in terms if term[0] not in (x, quotient)]
                    return self.affine([*rest, (node.operands[0], weight)], constant)
        if not terms:
            return self.number(constant)
        if not constant and [weight for _, weight in terms] == [1]:
            return terms[0][0]
        ends = [sorted(weight * end for end in self.bounds(x)) for x, weight in terms]
        low, high = (constant + sum(each) for each in zip(*ends, strict=True))
        magnitude = abs(constant) + sum(max(-least, most) for least, most in ends)
        operands, factors = zip(*terms, strict=True)
        node = Node(AFFINE, index_dtype(magnitude), operands, (constant, *factors))
        return self._bounded(node, low, high)

    def shifted(self, x: int, distance: int) -> int:
        return self.affine([(x, 1)], distance)

    def divided(self, x: int, divisor: int) -> tuple[int, int]:
        """Returns the quotient of `x`, rounded down, and the remainder. `divisor` is positive."""
        constant, weights = self.as_sum(x)
        whole = [(y, weight // divisor) for y, weight in weights.items() if weight % divisor == 0]
        rest = {y: weight for y, weight in weights.items() if weight % divisor}
        # What lies below a common factor of the other terms cannot change the quotient.
        factor = math.gcd(divisor, *rest.values())
        constant, below = divmod(constant, factor)
        divisor //= factor
        part = self.affine([(y, weight // factor) for y, weight in rest.items()], constant)
        turns = self.bounds(part)[0] // divisor
        part = self.shifted(part, -turns * divisor)
        if (highest := self.bounds(part)[1]) >= divisor:
            node = Node(QUOTIENT, index_dtype(highest), (part,), divisor)
            whole.append((self._bounded(node, 0, highest // divisor), 1))
            part = self._bounded(node._replace(op=REMAINDER), 0, divisor - 1)
        return self.affine(whole, turns), self.affine([(part, factor)], below)

    def rotated(self, x: int, distance: int, size: int) -> int:
        """Returns `x + distance` modulo `size`. Two rotations of one axis become one."""
        node = self.nodes[x]
        inner = node.operands[0] if node.op == REMAINDER and node.value == size else x
        return self.divided(self.shifted(inner, distance), size)[1]

    def flattened(self, coordinates: Sequence[int], shape: Sequence[int]) -> int:
        """Returns the position of an element in row-major order."""
        return self.affine((x, math.prod(shape[axis + 1 :])) for axis, x in enumerate(coordinates))

    def unravelled(self, position: int, shape: Sequence[int]) -> tuple[int, ...]:
        """Returns the coordinates of the element at a position within an array of that shape."""
        first = next((axis for axis, size in enumerate(shape) if size > 1), len(shape))
        found = [self.number(0)] * len(shape)
        for axis in reversed(range(first, len(shape))):
            found[axis] = position
            if axis > first:
                position, found[axis] = self.divided(position, shape[axis])
        return tuple(found)

    def clamped(self, x: int, highest: int) -> int:
        """Returns an index from 0 to `highest`, for any integer node."""
        dtype = self.nodes[x].dtype
        x = self.apply("max", x, self.constant(0, dtype))
        return self.apply("min", x, self.constant(min(highest, np.iinfo(dtype).max), dtype))

    def at_least(self, x: int, least: int) -> int:
        """Returns the condition that an index is `least` or more."""
        (low, high), (constant, weights) = self.bounds(x), self.as_sum(x)
        if low >= least or high < least:
            return self.true if low >= least else self.false
        if weights[min(weights)] < 0:
            return self.negated(self.at_least(self.affine([(x, -1)]), 1 - least))
        factor = math.gcd(*weights.values())
        x = self.affine((y, weight // factor) for y, weight in weights.items())
        least = -((constant - least) // factor)
        return self.add(Node("ge", BOOL, (x, self.constant(least, self.nodes[x].dtype))))

    def within(self, x: int, size: int) -> int:
        """Returns the condition that an index is a coordinate of an axis of that size."""
        return self.all([self.at_least(x, 0), self.negated(self.at_least(x, size))])

    def conjuncts(self, condition: int) -> set[int]:
        node = self.nodes[condition]
        return set(node.operands) if node.op == ALL else {condition} - {self.true}

    def all(self, conditions: Iterable[int]) -> int:
        parts = sorted(set[int]().union(*map(self.conjuncts, conditions)))
        if self.false in parts or self._contradict(parts):
            return self.false
        return self.add(Node(ALL, BOOL, tuple(parts))) if parts[1:] else [*parts, self.true][0]

    def chosen(self, condition: int, if_false: int, if_true: int) -> int:
        """Selects one of two indices. What they have in common stays outside the selection."""
        if self.known(condition) is not None or if_false == if_true:
            return if_true if condition == self.true else if_false
        sums = self.as_sum(if_false), self.as_sum(if_true)
        common, start = sums[0].weights.items() & sums[1].weights.items(), sums[0].constant
        rests = [Sum(each.constant - start, dict(each.weights.items() - common)) for each in sums]
        factor = math.gcd(*(n for each in rests for n in (each.constant, *each.weights.values())))
        if not factor:
            return if_false
        cases = [
            self.affine(
                [(x, w // factor) for x, w in rest.weights.items()], rest.constant // factor
            )
            for rest in rests
        ]
        ends = [end for case in cases for end in self.bounds(case)]
        dtype = index_dtype(max(map(abs, ends)))
        node = Node("select", dtype, (condition, *(self.typed(case, dtype) for case in cases)))
        return self.affine([*common, (self._bounded(node, min(ends), max(ends)), factor)], start)

    def typed(self, x: int, dtype: np.dtype[Any]) -> int:
        """Returns an index in an integer type that holds all its values."""
        if self.known(x) is not None or self.nodes[x].dtype == dtype:
            return super().apply("cast", x, dtype=dtype)
        return self._bounded(Node("cast", dtype, (x,)), *self.bounds(x))

    def apply(self, op: str, *operands: int, dtype: np.dtype[Any] | None = None) -> int:
        numbers = operands[op == "select" :]
        if op in ("max", "min") and self.nodes[operands[0]].dtype.kind in "iu":
            return self._extreme(op, *operands)
        # Within this limit, no sum of two indices leaves 64 bits.
        if all(self.is_index(x) and max(map(abs, self.bounds(x))) < 2**61 for x in numbers):
            if op in _COMPARISONS:
                least, negates = _COMPARISONS[op]
                holds = self.at_least(self.affine(zip(operands, (1, -1), strict=True)), least)
                return self.negated(holds) if negates else holds
            wanted = dtype or self.nodes[operands[-1]].dtype
            if wanted.kind in "iu" and (exact := self._exactly(op, operands)) is not None:
                (low, high), limits = self.bounds(exact), np.iinfo(wanted)
                if limits.min <= low and high <= limits.max:
                    return self.typed(exact, wanted)
        return super().apply(op, *operands, dtype=dtype)

    def _exactly(self, op: str, operands: Sequence[int]) -> int | None:
        """Returns an operation on indices as an index, if the normal form can hold it."""
        x, y = operands[0], operands[-1]
        if op in ("add", "sub"):
            return self.affine([(x, 1), (y, 1 if op == "add" else -1)])
        if op in ("cast", "neg"):
            return self.affine([(x, 1 if op == "cast" else -1)])
        if op == "select":
            return self.chosen(*operands)
        if op == "mul" and self.known(x) is not None:
            x, y = y, x
        if (known := self.known(y)) is None:
            return None
        if op == "mul" and max(map(abs, self.bounds(x))) * abs(int(known)) < 2**61:
            return self.affine([(x, int(known))])
        if op in ("div", "rem") and known > 0 and self.bounds(x)[0] >= 0:
            return self.divided(x, int(known))[op == "rem"]
        return None

    def _extreme(self, op: str, x: int, y: int) -> int:
        lower, higher = sorted((x, y), key=self.bounds)
        if self.bounds(lower)[1] <= self.bounds(higher)[0]:
            return higher if op == "max" else lower
        low, high = map(max if op == "max" else min, self.bounds(x), self.bounds(y))
        return self._bounded(Node(op, self.nodes[x].dtype, (x, y)), low, high)

    def _contradict(self, conditions: Iterable[int]) -> bool:
        """Returns whether the conditions put some index both above and below one number."""
        lows: dict[int, Any] = {}
        highs: dict[int, Any] = {}
        for condition in conditions:
            is_negated = self.nodes[condition].op == "bit_not"
            node = self.nodes[self.negated(condition) if is_negated else condition]
            if node.op == "ge" and (limit := self.known(node.operands[1])) is not None:
                x, (limits, tighter) = node.operands[0], (highs, min) if is_negated else (lows, max)
                limits[x] = tighter(limits.get(x, limit), limit)
        return any(lows[x] >= highs[x] for x in lows.keys() & highs.keys())

    def _bounded(self, node: Node, low: int, high: int) -> int:
        if low == high:
            return self.constant(low, node.dtype)
        index = self.add(node)
        self._bounds[index] = low, high
        return index

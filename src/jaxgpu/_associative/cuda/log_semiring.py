"""This module speeds up products in the log semiring, and their derivatives, in a GPU's code.

Entry (i, j) of such a product is `log(sum_k exp(a[i, k] + b[k, j] - m)) + m`. Any *shift* m gives
the same value, and the usual one is the largest sum. With the largest of row i plus the largest of
column j instead, each term is a product of two exponentials that other entries share. Matrices of
n rows then take 2 n^2 exponentials in place of n^3, and the rest is a plain matrix product.

That shift can exceed the usual one by so much that every term underflows. So a guard tests the
operands first, and the usual code runs where they fail.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

from jaxgpu._scalar.ir import Graph, Node, ScalarFunction
from jaxgpu._scalar.linear import is_zero

# csrc/cuda/scan/combine_arithmetic.cuh defines these two.
_QUICK_EXP, _QUICK_LOG = "exp_of_rounded", "log_of_rounded"
# The guard passes if no column of b spans more than this, or no row of a does. The largest term is
# then at least exp(-20), so a term is lost only if it is under exp(-67) of that one.
_SPAN = 20
# The guard and a second copy of the code pay if at most this share of the exponentials remains.
_REMAINING = 0.5


class Code(NamedTuple):
    """Code is the body of a scalar function. It may hold the quick operations, and unused nodes."""

    nodes: Sequence[Node]
    results: Sequence[Sequence[int]]


class Factored(NamedTuple):
    """Where the one result of `guard` is true, `code` gives the results of a function."""

    guard: Code
    code: Code


class _Term(NamedTuple):
    """A term is the node exp((a + b) - shift)."""

    a: int
    b: int
    shift: int


class _Dependence(NamedTuple):
    """A node is a value that no shift changes, times exp(power * shift) or plus power * shift."""

    shift: int
    power: int
    is_factor: bool


def quickened(nodes: Sequence[Node], results: Sequence[Sequence[int]]) -> Code:
    """Gives float32 terms a quick exponential, and sums of shared ones a quick logarithm.

    The largest of the usual terms is exactly 1, so their sum can be too exact for that logarithm.
    """
    terms, sums, new = _terms(nodes), set[int](), list(nodes)
    for index, node in enumerate(nodes):
        is_of_sums = bool(node.operands) and sums.issuperset(node.operands)
        if index in terms and node.dtype.name == "float32":
            new[index] = node._replace(op=_QUICK_EXP)
        elif node.op == _QUICK_EXP or (is_of_sums and node.op in ("add", "mul", "abs")):
            sums.add(index)
        elif is_of_sums and node.op == "log":
            new[index] = node._replace(op=_QUICK_LOG)
    return Code(new, results)


@functools.lru_cache(maxsize=64)
def factored(function: ScalarFunction) -> Factored | None:
    """Returns a function with shared exponentials, or None if that is not safe or saves little."""
    terms = _terms(function.nodes)
    sides: dict[int, tuple[frozenset[int], frozenset[int]]] = {}
    for term in terms.values():
        row, column = sides.get(term.shift, (frozenset[int](), frozenset[int]()))
        sides[term.shift] = row | {term.a}, column | {term.b}
    rows, columns = (list(dict.fromkeys(pair[i] for pair in sides.values())) for i in (0, 1))
    remaining = sum(map(len, rows + columns))
    if not terms or remaining > _REMAINING * len(terms) or not _ignores_shifts(function, terms):
        return None
    # Each shift must belong to one sum of pairs, since the guard bounds the largest term of that.
    if any(len(row) != len(column) for row, column in sides.values()):
        return None
    if sum(len(row) for row, _ in sides.values()) != len(terms):
        return None
    return _Factoring(function, terms, sides).result(rows, columns)


def _terms(nodes: Sequence[Node]) -> dict[int, _Term]:
    found = {}
    for index, node in enumerate(nodes):
        if node.op == "exp" and node.dtype.kind == "f" and nodes[node.operands[0]].op == "sub":
            total, shift = nodes[node.operands[0]].operands
            if nodes[total].op == "add":
                a, b = nodes[total].operands
                found[index] = _Term(a, b, shift)
    return found


def _ignores_shifts(function: ScalarFunction, terms: dict[int, _Term]) -> bool:
    """Proves that the results would be the same whatever values the terms' shifts had."""
    nodes, shifts = function.nodes, {term.shift for term in terms.values()}
    inner = {nodes[index].operands[0] for index in terms}
    found: dict[int, _Dependence] = {}
    later: set[int] = set()  # These nodes are shifts, or are computed from one.
    unknown: set[int] = set()  # These nodes depend on a shift in some other way.
    for index, node in enumerate(nodes):
        if index in shifts or not later.isdisjoint(node.operands):
            later.add(index)
        if term := terms.get(index):
            found[index] = _Dependence(term.shift, -1, True)
            if index in shifts or term.a in later or term.b in later:
                return False
        elif index in shifts:
            found[index] = _Dependence(index, 1, False)
        elif index in inner or not unknown.isdisjoint(node.operands):
            unknown.add(index)
        elif not found.keys().isdisjoint(node.operands):
            operands = [found.get(each) for each in node.operands]
            zeros = [is_zero(nodes[each]) for each in node.operands]
            if (result := _dependence(node.op, operands, zeros)) is None:
                unknown.add(index)
            elif result.power:
                found[index] = result
    return not any(each in found or each in unknown for pack in function.results for each in pack)


def _dependence(
    op: str, operands: Sequence[_Dependence | None], zeros: Sequence[bool]
) -> _Dependence | None:
    """Returns how a node depends on a shift, given how its operands do, or None if unclear."""
    first = next(filter(None, operands))
    if any(x and (x.shift, x.is_factor) != (first.shift, first.is_factor) for x in operands):
        return None
    powers = [x.power if x else 0 for x in operands]
    if op == ("mul" if first.is_factor else "add"):
        return first._replace(power=powers[0] + powers[1])
    if op == ("div" if first.is_factor else "sub"):
        return first._replace(power=powers[0] - powers[1])
    # The operands must have one factor, which a zero has too. No condition has any.
    values = list(zip(powers, zeros, strict=True))[op == "select" :]
    if not first.is_factor or not all(power == first.power or zero for power, zero in values):
        return None
    if op in ("add", "sub", "neg", "abs", "select", "stop_gradient"):
        return first
    if op in ("eq", "ne", "lt", "le", "gt", "ge"):
        return first._replace(power=0)
    return first._replace(is_factor=False) if op == "log" else None


class _Factoring:
    """A _Factoring copies a function, with new shifts and with each term as a product."""

    def __init__(
        self,
        function: ScalarFunction,
        terms: dict[int, _Term],
        sides: dict[int, tuple[frozenset[int], frozenset[int]]],
    ) -> None:
        self._function, self._terms, self._sides = function, terms, sides
        self._graph = Graph()
        self._copies: dict[int, int] = {}
        # A shift may come before some of its terms' operands, so those are all copied first.
        later = set(terms) | set(sides)
        for index, node in enumerate(function.nodes):
            if index not in later and all(each in self._copies for each in node.operands):
                self._copy(index)

    def result(self, rows: Sequence[frozenset[int]], columns: Sequence[frozenset[int]]) -> Factored:
        graph = self._graph
        for index in range(len(self._function.nodes)):
            if term := self._terms.get(index):
                row, column = self._sides[term.shift]
                factors = self._exponential(term.a, row), self._exponential(term.b, column)
                self._copies[index] = graph.apply("mul", *factors)
            elif index in self._sides:
                self._copies[index] = graph.apply("add", *map(self._shift, self._sides[index]))
            else:
                self._copy(index)
        either = (self._passes(rows, columns), self._passes(columns, rows))
        guard = Code(graph.nodes, [[graph.apply("bit_or", *either)]])
        results = [[self._copies[index] for index in pack] for pack in self._function.results]
        return Factored(guard, quickened(graph.nodes, results))

    def _copy(self, index: int) -> None:
        node = self._function.nodes[index]
        operands = tuple(self._copies[each] for each in node.operands)
        self._copies[index] = self._graph.add(node._replace(operands=operands))

    def _reduced(self, op: str, nodes: Sequence[int]) -> int:
        return functools.reduce(functools.partial(self._graph.apply, op), nodes)

    def _extreme(self, op: str, side: frozenset[int]) -> int:
        return self._reduced(op, [self._copies[index] for index in sorted(side)])

    def _constant(self, value: float, like: int) -> int:
        return self._graph.constant(value, self._graph.nodes[like].dtype)

    def _shift(self, side: frozenset[int]) -> int:
        """Returns the largest of a row or column, or 0 if all its entries are minus infinity."""
        apply, largest = self._graph.apply, self._extreme("max", side)
        return apply("select", apply("is_finite", largest), self._constant(0, largest), largest)

    def _exponential(self, index: int, side: frozenset[int]) -> int:
        exponent = self._graph.apply("sub", self._copies[index], self._shift(side))
        dtype = self._graph.nodes[exponent].dtype
        op = _QUICK_EXP if dtype.name == "float32" else "exp"
        return self._graph.add(Node(op, dtype, (exponent,)))

    def _passes(self, narrow: Sequence[frozenset[int]], others: Sequence[frozenset[int]]) -> int:
        """Returns whether the `narrow` sides are so, and no other has a NaN or plus infinity."""
        apply, tests = self._graph.apply, []
        for side in narrow:
            span = apply("sub", self._extreme("max", side), self._extreme("min", side))
            tests.append(apply("le", span, self._constant(_SPAN, span)))
        for side in others:
            largest = self._extreme("max", side)
            tests.append(apply("lt", largest, self._constant(float("inf"), largest)))
        return self._reduced("bit_and", tests)

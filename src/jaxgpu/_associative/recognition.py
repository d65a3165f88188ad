"""This module finds the leaves whose scan is a cumulative function or a linear recurrence.

A leaf qualifies if its result reads no earlier value but its own, and if its updates *compose*: an
update by the combination of two elements must equal an update by one and then by the other. Every
grouping then gives the leaf the results of a loop, whatever the other leaves compute.
"""

import functools
import itertools
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax.core import ShapedArray

from jaxgpu._associative.affine import (
    Update,
    affine_parts,
    inputs_of,
    update_of,
    with_whole_products,
)
from jaxgpu._associative.analysis import Analysis, analyse, trace
from jaxgpu._associative.forms import Form, applied, atom, form_of, number, widens
from jaxgpu._associative.operands import Formula
from jaxgpu._scalar.ir import BOOL, INPUT, Graph, reached

# These limits keep the proofs quick. The combines of real models stay well within them.
_MAX_NODES = 48
_MAX_FLAGS = 3

_FLAG_SCANS = {(0, 1, 1, 1): "cummax", (0, 0, 0, 1): "cummin"}
"""These are the truth tables of *or* and *and*, and the functions that scan with them."""


class Recognised(NamedTuple):
    """A Recognised value names the built-in scan that computes a leaf, and its operands."""

    function: str
    """This is the name of a cumulative function, or "linear_recurrence"."""
    resets: Formula | None = None
    gate: Formula | None = None
    terms: Formula | None = None
    """These take the place of the leaf's own elements, at every step but the first."""

    @property
    def formulas(self) -> list[Formula]:
        return [each for each in (self.resets, self.gate, self.terms) if each is not None]


def recognise(analysis: Analysis, known_flags: Collection[int]) -> dict[int, Recognised]:
    """Returns the built-in scan of each leaf that has one.

    The elements of the leaves in `known_flags` are 0 or 1, and have no tangents.
    """
    leaves = _Leaves(analysis)
    flag_scans = {leaf: leaves.flag_scan(leaf) for leaf in leaves.small}
    booleans = {i for i in flag_scans if analysis.arrays[i].pack_type.dtype == BOOL}
    known = booleans | {leaf for leaf in known_flags if flag_scans.get(leaf)}
    found = {}
    for leaf, function in flag_scans.items():
        if function and leaf in known:
            found[leaf] = Recognised(function)
        elif scan := leaves.scan(leaf, known):
            found[leaf] = scan
    return found


@functools.cache
def _log_add_exp(dtype: np.dtype[Any]) -> Analysis:
    """Analyses `jnp.logaddexp` as this version of JAX spells it. Its inputs are 0 and 1."""
    closed = trace(lambda a, b: [jnp.logaddexp(a[0], b[0])], [ShapedArray((1,), dtype)], 0)
    return analyse(closed, 0)


def _cumulative(form: Form, both: tuple[Form, Form], dtype: np.dtype[Any]) -> str | None:
    """Returns the cumulative function that combines the inputs `both` into `form`, if one does."""
    functions = {"add": "cumsum", "mul": "cumprod"}
    if dtype.kind != "c":
        functions |= {"max": "cummax", "min": "cummin"}
    if dtype == BOOL:
        functions |= {"bit_or": "cummax", "bit_and": "cummin"}
    for op, function in functions.items():
        if form == applied(op, *both):
            return function
    if dtype.kind == "f" and "log1p" in repr(form):  # Any other form is spared the analysis.
        known = _log_add_exp(dtype)
        for x, y in (both, both[::-1]):
            if form == form_of(known.lowered.graph.nodes, known.results[0][0], {0: x, 1: y}):
                return "cumlogsumexp"
    return None


def _cases(flags: Collection[int]) -> Iterator[dict[int, Form]]:
    """Yields every way to give some leaves the values 0 and 1."""
    for values in itertools.product([number(0), number(1)], repeat=len(flags)):
        yield dict(zip(flags, values, strict=True))


class _Leaves:
    """A _Leaves object examines the leaves of a combine, in its own copy of the combine's nodes."""

    def __init__(self, analysis: Analysis) -> None:
        self._analysis, self._graph = analysis, Graph()
        nodes = analysis.lowered.graph.nodes

        def is_small(leaf: int) -> bool:
            results = [analysis.results[i] for i in analysis.needs[leaf]]
            return all(len(x) == 1 and len(reached(nodes, x)) <= _MAX_NODES for x in results)

        self.small = list(filter(is_small, range(analysis.leaf_count)))
        """These leaves, and all the arrays that they need, have one number and few nodes."""
        for node in nodes if self.small else ():
            self._graph.add(node)
        needed = {i for leaf in self.small for i in analysis.needs[leaf]}
        self._results = {
            i: with_whole_products(self._graph, analysis.results[i][0]) for i in needed
        }

    def _form(self, node: int, given: Mapping[int, Form]) -> Form:
        return form_of(self._graph.nodes, node, given)

    def _as_later(self, element: Mapping[int, Form]) -> dict[int, Form]:
        return {self._analysis.later_input(i): form for i, form in element.items()}

    def _combined(self, x: Mapping[int, Form], y: Mapping[int, Form]) -> dict[int, Form]:
        given = {**x, **self._as_later(y)}
        return {i: self._form(self._results[i], given) for i in x}

    def flag_scan(self, leaf: int) -> str | None:
        """Returns the cumulative function that a leaf would be if its elements were 0 or 1."""
        if len(self._analysis.needs[leaf]) > 1 or self._dtype(leaf).kind == "c":
            return None
        pairs = itertools.product([{leaf: number(0)}, {leaf: number(1)}], repeat=2)
        table: Any = tuple(self._combined(x, y)[leaf].number for x, y in pairs)
        return _FLAG_SCANS.get(table)

    def _dtype(self, leaf: int) -> np.dtype[Any]:
        return self._analysis.arrays[leaf].pack_type.dtype

    def scan(self, leaf: int, flags: set[int]) -> Recognised | None:
        """Returns the built-in scan of a leaf, given that the leaves in `flags` are 0 or 1."""
        analysis, graph = self._analysis, self._graph
        result, flags = self._results[leaf], (flags & analysis.needs[leaf]) - {leaf}
        earlier_inputs = {i for i in inputs_of(graph, result) if i < analysis.leaf_count}
        if earlier_inputs != {leaf} or len(flags) > _MAX_FLAGS:
            return None
        update = update_of(graph, result, leaf)
        own = atom(INPUT, leaf), atom(INPUT, analysis.later_input(leaf))
        function = _cumulative(self._form(update.going_on, {}), own, self._dtype(leaf))
        if function and (update.restart is None or self._form(update.restart, {}) == own[1]):
            if update.resets is None:
                return Recognised(function)
            if self._resets_compose(leaf, update.resets, flags):
                return Recognised(function, self._formula(update.resets))
        return self._recurrence(leaf, update, flags)

    def _recurrence(self, leaf: int, update: Update, flags: set[int]) -> Recognised | None:
        graph, parts = self._graph, affine_parts(self._graph, update.going_on, leaf)
        if parts is None or parts.gate is None or self._form(parts.gate, {}).is_constant:
            return None
        terms = graph.constant(0, self._dtype(leaf)) if parts.term is None else parts.term
        is_exact = self._is_exact(parts.gate, flags) and self._is_exact(terms, flags)
        if not is_exact or not self._updates_compose(leaf, flags):
            return None
        # The terms may lose a NaN that the gate brings into the result anyway.
        own, form = atom(INPUT, self._analysis.later_input(leaf)), self._form(terms, {})
        kept = own.atoms | self._form(parts.gate, {}).atoms
        is_own = form.terms == own.terms and form.lost <= kept
        if update.resets is not None and update.restart is not None:
            is_own = is_own and self._form(update.restart, {}) == own
            terms = graph.apply("select", update.resets, terms, update.restart)
        gate = parts.gate
        while widens(graph.nodes[gate], graph.nodes):  # The kernels widen a gate as they read it.
            (gate,) = graph.nodes[gate].operands
        return Recognised(
            "linear_recurrence",
            None if update.resets is None else self._formula(update.resets),
            self._formula(gate),
            None if is_own else self._formula(terms),
        )

    def _is_exact(self, node: int, flags: set[int]) -> bool:
        """Returns whether a node is 0, 1 or one of the inputs, for all the values of the flags.

        Any other gate, such as exp(x) or 1 - x, is rounded at each step. Those errors pile up in a
        recurrence, whereas JAX's tree combines the values of x first.
        """
        inputs = (atom(INPUT, i) for i in inputs_of(self._graph, node))
        exact = {form.terms for form in (number(0), number(1), *inputs)}
        return all(self._form(node, self._as_later(x)).terms in exact for x in _cases(flags))

    def _pairs(self, leaf: int, flags: set[int]) -> Iterator[list[dict[int, Form]]]:
        """Yields two unknown elements and their combination, for all the values of their flags."""
        leaves = [i for i in self._analysis.needs[leaf] if i < self._analysis.leaf_count]
        for pair in itertools.product(_cases(flags), repeat=2):
            x, y = (
                {i: atom(name, i) for i in leaves} | values
                for name, values in zip("xy", pair, strict=True)
            )
            yield [x, y, self._combined(x, y)]

    def _resets_compose(self, leaf: int, resets: int, flags: set[int]) -> bool:
        """Returns whether a combination has a reset just where either of its elements has one."""
        for elements in self._pairs(leaf, flags):
            x, y, both = (self._form(resets, self._as_later(each)).number for each in elements)
            if None in (x, y, both) or bool(both) != bool(x or y):
                return False
        return True

    def _updates_compose(self, leaf: int, flags: set[int]) -> bool:
        """Returns whether one update by a combination equals the updates by its two elements.

        A NaN in either element must also reach both results or neither.
        """
        result, start = self._results[leaf], atom("start")

        def after(value: Form, element: Mapping[int, Form]) -> Form:
            return self._form(result, {leaf: value, **self._as_later(element)})

        for x, y, both in self._pairs(leaf, flags):
            in_turn, at_once = after(after(start, x), y), after(start, both)
            if in_turn.terms != at_once.terms or in_turn.atoms != at_once.atoms:
                return False
        return True

    def _formula(self, node: int) -> Formula:
        """Returns the formula of a node that reads only the later element."""
        inputs = sorted(inputs_of(self._graph, node))
        arrays = tuple(i - self._analysis.leaf_count for i in inputs)
        types = [self._analysis.arrays[i].pack_type for i in arrays]
        function = self._graph.function(
            types, {old: new for new, old in enumerate(inputs)}, [[node]]
        )
        return Formula(function, arrays)

"""This module shows the rules and the cost model what stands around an equation.

XLA fuses elementwise code into its own scans, and cannot fuse it into our calls. Such code just
before or after an operation is a *fusible neighbour*. It costs a trip through memory of its own if
we take the operation.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

from jax.extend.core import Jaxpr, JaxprEqn, Var

from jaxgpu._jaxprs import CALLS, callee
from jaxgpu._scalar.lowering.arithmetic import ELEMENTWISE

# These primitives move no data, so the search for a neighbour looks past them.
_VIEWS = frozenset({"reshape", "squeeze", "pvary", "name"})
_FUSIBLE = frozenset(
    {
        *ELEMENTWISE,
        *_VIEWS,
        *("add_any", "iota", "broadcast_in_dim", "transpose", "rev", "pad", "concatenate"),
        *("slice", "split", "dynamic_slice", "gather", "reduce_sum", "reduce_max", "reduce_min"),
        *("stack", "unstack", "tile", "copy", "argmax", "argmin", "reduce_prod"),
    }
)
# An operand is an expansion if it is at least this many times as large as each of its sources.
_EXPANSION = 4


class Borders(NamedTuple):
    """Borders tell the body of a call where the caller's code is fusible."""

    operands: frozenset[int] = frozenset()
    """Fusible code makes the operands with these indices, and nothing else needs them stored."""
    results: frozenset[int] = frozenset()
    """Only fusible code reads the results with these indices."""


NO_BORDERS = Borders()


class Neighbours(NamedTuple):
    """Neighbours say what XLA would fuse into an operation."""

    sides: int = 0
    """There is fusible code on this many sides of the operation, from 0 to 2."""
    expand: bool = False
    """Fusible code makes all the operands from much smaller arrays, as an outer product does."""


class Body:
    """A Body answers questions about the variables of one jaxpr."""

    def __init__(self, jaxpr: Jaxpr, borders: Borders) -> None:
        self._jaxpr, self._borders = jaxpr, borders

    @cached_property
    def _producers(self) -> dict[Any, JaxprEqn]:
        return {result: each for each in self._jaxpr.eqns for result in each.outvars}

    @cached_property
    def _readers(self) -> dict[Var, list[JaxprEqn]]:
        readers = defaultdict(list)
        for equation in self._jaxpr.eqns:
            for atom in equation.invars:
                if isinstance(atom, Var):
                    readers[atom].append(equation)
        return readers

    @cached_property
    def _fusible_operands(self) -> set[Var]:
        return {self._jaxpr.invars[index] for index in self._borders.operands}

    @cached_property
    def _stored_results(self) -> set[Var]:
        results = (y for i, y in enumerate(self._jaxpr.outvars) if i not in self._borders.results)
        return {y for y in results if isinstance(y, Var)}

    def producer(self, atom: Any) -> JaxprEqn | None:
        """Returns the equation that computes a variable, unless it is an operand or a literal."""
        return self._producers.get(atom) if isinstance(atom, Var) else None

    def alone(self, equation: JaxprEqn) -> Jaxpr:
        """Returns a jaxpr that consists of one equation without effects."""
        operands: list[Any] = [Var(atom.aval) for atom in equation.invars]
        jaxpr: Jaxpr = self._jaxpr.replace(
            constvars=[],
            invars=operands,
            outvars=equation.outvars,
            eqns=[equation.replace(invars=operands)],
            effects=frozenset(),
        )
        return jaxpr

    def borders(self, call: JaxprEqn) -> Borders:
        """Returns the Borders for the bodies of an equation. A loop stores all that crosses it."""
        if call.primitive.name not in CALLS:
            return NO_BORDERS
        return Borders(
            frozenset(i for i, x in enumerate(call.invars) if self._is_fused_into(call, x)),
            frozenset(i for i, y in enumerate(call.outvars) if self._has_only_fusible_readers(y)),
        )

    def neighbours(self, equation: JaxprEqn, operands: Sequence[Any]) -> Neighbours:
        fused = [x for x in operands if self._is_fused_into(equation, x)]
        used = (y for y in equation.outvars if self._readers[y] or y in self._jaxpr.outvars)
        after = any(map(self._has_only_fusible_readers, used))
        return Neighbours(bool(fused) + after, bool(fused) and self._expand(operands))

    def _expand(self, operands: Sequence[Any]) -> bool:
        largest, waiting, seen = max(map(_size, operands)), list(operands), set()
        while waiting:
            x = waiting.pop()
            if isinstance(x, Var) and x not in seen and _EXPANSION * _size(x) > largest:
                seen.add(x)
                if (producer := self.producer(x)) is None or not is_fusible_by_xla(producer):
                    return False
                waiting += producer.invars
        return True

    def _is_fused_into(self, reader: JaxprEqn, x: Any) -> bool:
        if not isinstance(x, Var) or x in self._stored_results:
            return False
        if not all(each is reader or is_fusible_by_xla(each) for each in self._readers[x]):
            return False
        if (producer := self.producer(x)) is None:
            return x in self._fusible_operands
        if producer.primitive.name in _VIEWS:
            return self._is_fused_into(producer, producer.invars[0])
        return is_fusible_by_xla(producer)

    def _has_only_fusible_readers(self, y: Var) -> bool:
        return y not in self._stored_results and all(
            self._has_only_fusible_readers(each.outvars[0])
            if each.primitive.name in _VIEWS
            else is_fusible_by_xla(each)
            for each in self._readers[y]
        )


def _size(x: Any) -> float:
    """Returns the number of elements, which is infinite if the shape is symbolic."""
    return x.aval.size if isinstance(x.aval.size, int) else math.inf


def is_fusible_by_xla(equation: JaxprEqn) -> bool:
    if equation.primitive.name in CALLS:
        return all(map(is_fusible_by_xla, callee(equation)[0].eqns))
    if equation.primitive.name == "dot_general":  # XLA makes a sum of a product with a vector.
        paired: Any = zip(equation.invars, *equation.params["dimension_numbers"], strict=True)
        return any(x.aval.ndim == len(summed) + len(batch) for x, summed, batch in paired)
    return equation.primitive.name in _FUSIBLE

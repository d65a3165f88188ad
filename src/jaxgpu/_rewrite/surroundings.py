"""This module shows the rules and the cost model what stands around an equation.

XLA fuses elementwise code into its own scans, and cannot fuse it into our calls. Such code just
before or after an operation is a *fusible neighbour*. If we take the operation, a neighbour costs a
trip through memory of its own, unless our own pass fuses it.
"""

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


class Borders(NamedTuple):
    """Borders tell the body of a call where the caller's code is fusible."""

    operands: frozenset[int] = frozenset()
    """Fusible code makes the operands with these indices, and nothing else needs them stored."""
    results: frozenset[int] = frozenset()
    """Only fusible code reads the results with these indices."""


NO_BORDERS = Borders()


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

    def neighbours(self, equation: JaxprEqn, operands: Sequence[Any]) -> int:
        """Returns on how many sides of an operation there is fusible code, from 0 to 2."""
        before = any(self._is_fused_into(equation, x) for x in operands)
        used = (y for y in equation.outvars if self._readers[y] or y in self._jaxpr.outvars)
        return before + any(map(self._has_only_fusible_readers, used))

    def _is_fused_into(self, reader: JaxprEqn, x: Any) -> bool:
        while isinstance(x, Var) and x not in self._stored_results:
            if not all(each is reader or is_fusible_by_xla(each) for each in self._readers[x]):
                break
            if (producer := self.producer(x)) is None:
                return x in self._fusible_operands
            if producer.primitive.name not in _VIEWS:
                return is_fusible_by_xla(producer)
            reader, x = producer, producer.invars[0]
        return False

    def _has_only_fusible_readers(self, y: Var) -> bool:
        views = [y]
        while views:
            readers = self._readers[view := views.pop()]
            if view in self._stored_results or not all(map(is_fusible_by_xla, readers)):
                return False
            views += (each.outvars[0] for each in readers if each.primitive.name in _VIEWS)
        return True


def is_fusible_by_xla(equation: JaxprEqn) -> bool:
    if equation.primitive.name in CALLS:
        return all(map(is_fusible_by_xla, callee(equation)[0].eqns))
    if equation.primitive.name == "dot_general":  # XLA makes a sum of a product with a vector.
        paired: Any = zip(equation.invars, *equation.params["dimension_numbers"], strict=True)
        return any(x.aval.ndim == len(summed) + len(batch) for x, summed, batch in paired)
    return equation.primitive.name in _FUSIBLE

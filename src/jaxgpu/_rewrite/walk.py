"""This module is the pass, a pure function from a jaxpr to a jaxpr with our primitives in it.

The pass runs after every derivative and `vmap`. It edits equations and traces nothing, so types,
effects and shardings stay as they are. A jaxpr that needs no edit comes back as the same object,
and one that several equations share stays shared.
"""

import enum
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Var, primitives

from jaxgpu import _compat
from jaxgpu._jaxprs import every_equation, interpret, opened
from jaxgpu._loop.primitive import LOOP
from jaxgpu._rewrite import costs
from jaxgpu._rewrite.choice import CHOICE
from jaxgpu._rewrite.notes import Note, is_caught, is_marked, noted
from jaxgpu._rewrite.rules import RULES
from jaxgpu._rewrite.surroundings import NO_BORDERS, Body, Borders
from jaxgpu._runtime.primitive import OPERATIONS
from jaxgpu._scan.params import ScanParams

_T = TypeVar("_T")

# XLA compiles the bodies of these primitives as it does any other code. Another primitive's body
# may go to another compiler, as that of `pallas_call` does.
_ENTERED = frozenset(
    {
        *("jit", "call", "closed_call", "eval_jaxpr", "remat2", "run_state", "shard_map"),
        *("scan", "while", "cond", "custom_linear_solve", "linear_call"),
        *("custom_jvp_call", "custom_vjp_call", "custom_vmap_call", "remat_opt"),
    }
)


class Region(enum.Enum):
    """A Region says what the pass may do with the equations in one part of a program."""

    INSIDE = enum.auto()
    """Every rule applies."""
    CAUGHT = enum.auto()
    """Every rule applies, except in an export. The code was traced while the switch was on."""
    OUTSIDE = enum.auto()
    """No rule applies."""
    FOREIGN = enum.auto()
    """Only choices are decided, and each for JAX's code."""

    def of(self, equation: JaxprEqn) -> "Region":
        """Returns the region of an equation in a jaxpr of this region."""
        if self is Region.FOREIGN or _compat.is_offloaded(equation):
            return Region.FOREIGN
        if self is Region.INSIDE or is_marked(equation):
            return Region.INSIDE
        return Region.CAUGHT if equation.primitive is CHOICE or is_caught(equation) else self

    def of_bodies(self, equation: JaxprEqn) -> "Region":
        return self.of(equation) if equation.primitive.name in _ENTERED else Region.FOREIGN

    def has_rule(self, equation: JaxprEqn) -> bool:
        if equation.primitive not in RULES:
            return False
        return equation.primitive is CHOICE or self.of(equation) in (Region.INSIDE, Region.CAUGHT)

    def has_loop(self, equation: JaxprEqn) -> bool:
        is_loop = equation.primitive is primitives.scan_p
        return is_loop and self.of(equation) in (Region.INSIDE, Region.CAUGHT)


def bodies(value: Any) -> Iterator[Jaxpr]:
    """Yields the jaxprs in the value of a parameter."""
    if isinstance(value, tuple):
        for each in value:
            yield from bodies(each)
    elif isinstance(value, Jaxpr | ClosedJaxpr):
        yield opened(value)[0]


def with_bodies(value: _T, edit: Callable[[Jaxpr], Jaxpr]) -> _T:
    """Edits the jaxprs in the value of a parameter, and returns that very value if none changes."""
    result: Any = value
    if isinstance(value, tuple):
        items = [with_bodies(each, edit) for each in value]
        if any(new is not old for new, old in zip(items, value, strict=True)):
            result = getattr(value, "_make", tuple)(items)
    elif isinstance(value, Jaxpr):  # From JAX 0.11, a closed jaxpr is a Jaxpr too.
        result = edit(value)
    elif isinstance(value, ClosedJaxpr) and (edited := edit(value.jaxpr)) is not value.jaxpr:
        result = _closed.setdefault((edited, value), value.replace(jaxpr=edited))
    return result  # type: ignore[no-any-return]


_closed = WeakValueDictionary[tuple[Jaxpr, ClosedJaxpr], Any]()
"""Equations that share a closed jaxpr share its edited form too, so that JAX lowers that once."""


def has_work(jaxpr: Jaxpr, region: Region, known: dict[tuple[Jaxpr, Region], bool]) -> bool:
    """Returns whether the pass may change any of a jaxpr. `known` keeps the answers so far."""
    if (jaxpr, region) not in known:
        known[jaxpr, region] = any(
            region.has_rule(each)
            or region.has_loop(each)
            or each.primitive is LOOP.primitive
            or (each.primitive in OPERATIONS and region.of(each) is Region.INSIDE)
            or _has_work_within(each, region, known)
            for each in jaxpr.eqns
        )
    return known[jaxpr, region]


def _has_work_within(
    equation: JaxprEqn, region: Region, known: dict[tuple[Jaxpr, Region], bool]
) -> bool:
    inner = bodies(tuple(equation.params.values()))
    return any(has_work(body, region.of_bodies(equation), known) for body in inner)


class Rewriter:
    """A Rewriter runs the pass over one program."""

    def __init__(self, situation: costs.Situation) -> None:
        self._situation = situation
        self._done: dict[tuple[Jaxpr, Region, Borders], Jaxpr] = {}
        self._known: dict[tuple[Jaxpr, Region], bool] = {}

    def rewritten(self, value: _T, region: Region, borders: Borders = NO_BORDERS) -> _T:
        """Rewrites a jaxpr, or all those in the value of a parameter."""

        def edit(jaxpr: Jaxpr) -> Jaxpr:
            if not has_work(jaxpr, region, self._known):
                return jaxpr
            if (key := (jaxpr, region, borders)) not in self._done:
                self._done[key] = self._jaxpr(*key)
            return self._done[key]

        return with_bodies(value, edit)

    def _jaxpr(self, jaxpr: Jaxpr, region: Region, borders: Borders) -> Any:
        body, equations = Body(jaxpr, borders), list[JaxprEqn]()
        renamed: dict[Var, Any] = {}

        def read(atoms: Sequence[Any]) -> list[Any]:
            return [renamed.get(atom, atom) if isinstance(atom, Var) else atom for atom in atoms]

        for equation in jaxpr.eqns:
            if region.has_rule(equation):
                chosen, operands, note = self._decide(equation, body, region.of(equation))
                results = _inline(chosen, read(operands), note, equations)
                renamed.update(zip(equation.outvars, results, strict=True))
                continue
            params = equation.params
            if _has_work_within(equation, region, self._known):
                inner = region.of_bodies(equation), body.borders(equation)
                params = {name: self.rewritten(value, *inner) for name, value in params.items()}
            equations.append(equation.replace(invars=read(equation.invars), params=params))
        results = read(jaxpr.outvars)
        return jaxpr.replace(eqns=equations, outvars=results, debug_info=jaxpr.debug_info)

    def _decide(
        self, equation: JaxprEqn, body: Body, region: Region
    ) -> tuple[Jaxpr, Sequence[Any], Note]:
        """Returns the jaxpr that is to stand for an equation, its operands, and their note."""
        offer = RULES[equation.primitive](equation, body)
        objection: str | None
        if region is Region.FOREIGN:
            objection = "it is offloaded, or lies in a primitive that `accelerate` does not enter"
        elif region is Region.CAUGHT and self._situation.for_export:
            objection = costs.EXPORT_IS_PLAIN
        elif isinstance(offer.ours, str):
            objection = offer.ours
        else:
            neighbours = body.neighbours(equation, offer.operands)
            offer = replace(offer, ours=(ours := _insisting(offer.ours)))
            objection = costs.objection(ours, offer.rival, neighbours, self._situation)
        operands, results = ([x.aval for x in xs] for xs in (offer.operands, equation.outvars))
        note = Note(offer.function, operands, results, objection, equation.source_info)
        if objection is None and isinstance(offer.ours, Jaxpr):
            return offer.ours, offer.operands, note
        is_choice = equation.primitive is CHOICE
        theirs = equation.params["theirs"].jaxpr if is_choice else body.alone(equation)
        return theirs, equation.invars, note


def _insisting(jaxpr: Jaxpr) -> Jaxpr:
    """Makes each of our scans in a jaxpr keep its kernels, where a direct call might go to XLA."""

    def edited(value: Any) -> Any:
        if isinstance(value, ScanParams):
            return replace(value, insists=True)
        return with_bodies(value, _insisting)

    # A jaxpr without scans stays the same object, by which JAX finds its compiled code.
    if not any(isinstance(each.params.get("params"), ScanParams) for each in every_equation(jaxpr)):
        return jaxpr
    equations = [
        each.replace(params={name: edited(value) for name, value in each.params.items()})
        for each in jaxpr.eqns
    ]
    result: Jaxpr = jaxpr.replace(eqns=equations, debug_info=jaxpr.debug_info)
    return result


def _inline(jaxpr: Jaxpr, operands: list[Any], note: Note, equations: list[JaxprEqn]) -> list[Any]:
    """Appends a jaxpr's equations to `equations`, with new variables, and returns its results."""

    def append(equation: JaxprEqn, inputs: list[Any]) -> list[Var]:
        results = [Var(variable.aval) for variable in equation.outvars]
        equations.append(noted(equation, note).replace(invars=inputs, outvars=results))
        return results

    return interpret(jaxpr, (), operands, append, lambda literal: literal)

"""This module defines the *choice*, a primitive that holds two jaxprs for one function.

`theirs` is JAX's own code and `ours` calls our primitives. Which is faster is not known while the
function is traced, because `vmap` may still enlarge the arrays and the platform is not yet fixed.
So every transformation is applied to both jaxprs, and the pass keeps one of them at the end.

The two jaxprs have the same operands and results, and no constants. They also have the same values
and the same partial derivatives, so the pass may decide each choice by itself.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from typing import Any, TypeAlias

import jax
from jax.experimental import jet
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Primitive, Var, jaxpr_as_fun
from jax.interpreters import ad, batching, partial_eval

from jaxgpu import _compat, _switch
from jaxgpu._associative.packed import PackedScan
from jaxgpu._dtypes import strongly_typed
from jaxgpu._jaxprs import every_equation, pulled_back, results_of_rules, with_results
from jaxgpu._mesh.types import with_partitions
from jaxgpu._rewrite.costs import Rival, derivative_objection
from jaxgpu._rewrite.notes import Note
from jaxgpu._rewrite.reuse import reusing
from jaxgpu._runtime.primitive import OPERATIONS

FlatFunction: TypeAlias = Callable[..., Sequence[jax.Array]]


@dataclass(frozen=True)
class Subject:
    """A Subject says what a choice is about."""

    function: str
    """The choice is a call of JAX's function of this name, or a derivative of one."""
    rival: Rival
    derivative_objection: str | None = None
    """If the derivative of `ours` must not replace JAX's, this says why."""
    has_own_rules: bool = False
    """If this is set, the function has a user's `custom_jvp` or `custom_vjp` within it."""


class Mismatch(Exception):
    """Our function cannot stand for JAX's, and the message says why."""


CHOICE = Primitive("jaxgpu_choice")
CHOICE.multiple_results = True


def choose(
    subject: Subject, theirs: FlatFunction, ours: FlatFunction, operands: Sequence[jax.Array]
) -> list[jax.Array]:
    """Binds a choice between two functions of the operands, or raises Mismatch."""
    their_trace = traced(theirs, operands)
    if their_trace.effects:
        raise Mismatch("the function has side effects")

    def conforming(*arrays: jax.Array) -> list[jax.Array]:
        return list(map(_conforming, ours(*arrays), their_trace.out_avals))

    return _bind(subject, their_trace, traced(conforming, operands), operands)


def traced(function: FlatFunction, operands: Sequence[Any]) -> ClosedJaxpr:
    # The lambda is new each time, or else JAX would reuse a trace whose closure has since changed.
    with _switch.blocked():
        closed: ClosedJaxpr = jax.make_jaxpr(lambda *arrays: function(*arrays))(*operands)
    return closed


def _conforming(y: jax.Array, wanted: Any) -> jax.Array:
    """Gives one of our results the weak type and the sharding that JAX's result has."""
    if (y.shape, y.dtype) != (wanted.shape, wanted.dtype) or wanted.weak_type > y.weak_type:
        raise Mismatch(f"jaxgpu's function gives {jax.typeof(y)}, and JAX's gives {wanted}")
    y = with_partitions(y, wanted.sharding.spec)
    if jax.typeof(y).manual_axis_type != wanted.manual_axis_type:
        raise Mismatch("jaxgpu's result and JAX's vary over different axes of the mesh")
    return y if wanted.weak_type else strongly_typed(y)


def _bind(
    subject: Subject, theirs: ClosedJaxpr, ours: ClosedJaxpr, operands: Sequence[Any]
) -> list[jax.Array]:
    """Binds a choice, whose operands are the constants and `operands` that either jaxpr reads."""

    def unused(closed: ClosedJaxpr) -> list[Var]:
        return [Var(variable.aval) for variable in closed.jaxpr.constvars]

    first, second = theirs.jaxpr, ours.jaxpr
    pair = (
        first.replace(constvars=[], invars=[*first.constvars, *unused(ours), *first.invars]),
        second.replace(constvars=[], invars=[*unused(theirs), *second.constvars, *second.invars]),
    )
    needed, params = _pruned(pair, [True] * len(first.outvars))
    operands = list(compress([*theirs.consts, *ours.consts, *operands], needed))
    results: list[jax.Array] = CHOICE.bind(*operands, subject=subject, **params)
    return results


def _pruned(pair: Sequence[Jaxpr], used: Sequence[bool]) -> tuple[list[bool], dict[str, Any]]:
    """Returns which operands the `used` results need, and the two jaxprs for those results."""
    reads = [partial_eval.dce_jaxpr(jaxpr, used)[1] for jaxpr in pair]
    needed = [any(both) for both in zip(*reads, strict=True)]
    theirs, ours = (ClosedJaxpr(partial_eval.dce_jaxpr(j, used, needed)[0], ()) for j in pair)
    return needed, {"theirs": theirs, "ours": ours}


def _prune(used: list[bool], *rest: Any) -> tuple[list[bool], JaxprEqn | None]:
    # From JAX 0.12, a list of the live operands precedes the equation.
    equation: JaxprEqn = rest[-1]
    if not any(used):
        return [False] * len(equation.invars), None
    needed, params = _pruned([equation.params[side].jaxpr for side in ("theirs", "ours")], used)
    return needed, equation.replace(
        invars=list(compress(equation.invars, needed)),
        outvars=list(compress(equation.outvars, used)),
        params=equation.params | params,
    )


def _batch(
    axis: Any,
    operands: Sequence[jax.Array],
    dims: Sequence[int | None],
    *,
    subject: Subject,
    theirs: ClosedJaxpr,
    ours: ClosedJaxpr,
) -> tuple[list[jax.Array], list[int | None]]:
    """Maps the results that JAX's code maps, along the axes where our kernels leave them."""
    if all(dim is None for dim in dims):
        results = CHOICE.bind(*operands, subject=subject, theirs=theirs, ours=ours)
        return results, [None] * len(results)
    with _switch.blocked():
        their_dims, our_dims = (_compat.batched(j, axis, dims)[1] for j in (theirs, ours))
        both = list(zip(their_dims, our_dims, strict=True))
        # A kernel maps all its results, so JAX's code gives those that must stay unmapped.
        borrowed = [their is None and our is not None for their, our in both]
        if any(borrowed):
            ours = traced(partial(_mixed, borrowed, theirs, ours), ours.in_avals)
        wanted = [their if None in (their, our) else our for their, our in both]
        theirs, ours = (_compat.batched(j, axis, dims, wanted)[0] for j in (theirs, ours))
    return _bind(subject, theirs, ours, operands), wanted


def _mixed(
    borrowed: Sequence[bool], theirs: ClosedJaxpr, ours: ClosedJaxpr, *operands: jax.Array
) -> list[jax.Array]:
    both = zip(borrowed, *(jaxpr_as_fun(j)(*operands) for j in (theirs, ours)), strict=True)
    return [their if is_borrowed else our for is_borrowed, their, our in both]


def _jvp(
    operands: Sequence[jax.Array],
    tangents: Sequence[Any],
    *,
    subject: Subject,
    theirs: ClosedJaxpr,
    ours: ClosedJaxpr,
) -> tuple[list[jax.Array], list[Any]]:
    """Binds this choice for the results, and a second one for their tangents."""
    changes = [not isinstance(t, ad.Zero) and t.dtype != jax.dtypes.float0 for t in tangents]
    tangents, count = list(compress(tangents, changes)), len(theirs.out_avals)
    with _switch.blocked():
        their_jvp, changed = _compat.differentiated(theirs, changes, False)
    if objection := subject.derivative_objection or derivative_objection(ours.jaxpr, subject.rival):
        types = map(jax.typeof, operands), theirs.out_avals
        with jax.named_scope(Note(subject.function, *types, objection)):
            both = jaxpr_as_fun(their_jvp)(*operands, *tangents)
        results, found = both[:count], both[count:]
    else:
        if subject.has_own_rules:
            results = _results_of_rules(subject, their_jvp, ours, operands)
        else:
            results = CHOICE.bind(*operands, subject=subject, theirs=theirs, ours=ours)
        # JAX's JVP of a cumulative function drops a weak type.
        results = list(map(_conforming, results, their_jvp.out_avals))
        with _switch.blocked():
            our_jvp, also_changed = _compat.differentiated(ours, changes, changed)
        wanted = list(compress(changed, also_changed))
        their_jvp = with_results(their_jvp, [False] * count + [True] * sum(changed))
        our_jvp = with_results(reusing(our_jvp, results), [False] * count + wanted)
        if subject.rival is not Rival.FFT:
            subject = replace(subject, rival=Rival.TREE_DERIVATIVE)
        found = _bind(subject, their_jvp, our_jvp, [*operands, *tangents])
    remaining = iter(found)
    return results, [
        next(remaining) if is_changed else ad.Zero(aval.to_tangent_aval())
        for is_changed, aval in zip(changed, theirs.out_avals, strict=True)
    ]


def _results_of_rules(
    subject: Subject, their_jvp: ClosedJaxpr, ours: ClosedJaxpr, operands: Sequence[jax.Array]
) -> list[jax.Array]:
    """Binds the choice for the results of a JVP, and leaves their own derivative to JAX."""
    types, count = their_jvp.in_avals, len(operands)
    function = jaxpr_as_fun(their_jvp)
    with _switch.blocked():
        theirs = results_of_rules(
            lambda x, dx: function(*x, *dx)[: len(ours.out_avals)], types[:count], types[count:]
        )
    second = replace(subject, derivative_objection="it is a second derivative of a custom rule")
    return _bind(second, theirs, ours, operands)


def _transpose(
    cotangents: Sequence[Any],
    *operands: Any,
    subject: Subject,
    theirs: ClosedJaxpr,
    ours: ClosedJaxpr,
) -> list[jax.Array | None]:
    def run(transposed: Callable[[ClosedJaxpr], ClosedJaxpr], arrays: list[Any]) -> Any:
        with _switch.blocked():
            both = transposed(theirs), transposed(ours)
        return _bind(subject, *both, arrays)

    return pulled_back(cotangents, operands, run)


def _taylor_series(primals_in: Any, series_in: Any, **params: Any) -> Any:
    """Expands JAX's code. The pass still replaces the transforms and sums in the result."""
    return jet.jet(jaxpr_as_fun(params["theirs"]), primals_in, series_in, factorial_scaled=False)


def _result_types(*_: Any, subject: Subject, theirs: ClosedJaxpr, ours: ClosedJaxpr) -> Any:
    return theirs.out_avals, theirs.effects | ours.effects


def _checked_in_full(
    subject: Subject, theirs: ClosedJaxpr, ours: ClosedJaxpr
) -> ClosedJaxpr | None:
    """Returns JAX's code unless it is known to be plain arithmetic, which can only make a NaN."""
    is_compiled = any(
        isinstance(OPERATIONS.get(each.primitive), PackedScan)
        for each in every_equation(ours.jaxpr)
    )
    return theirs if subject.derivative_objection or is_compiled else None


CHOICE.def_effectful_abstract_eval(_result_types)
batching.fancy_primitive_batchers[CHOICE] = _batch
ad.primitive_jvps[CHOICE] = _jvp
ad.primitive_transposes[CHOICE] = _transpose
partial_eval.dce_rules[CHOICE] = _prune
jet.jet_rules[CHOICE] = _taylor_series
_compat.register_nan_check(CHOICE, lambda subject, **_: subject.function, _checked_in_full)

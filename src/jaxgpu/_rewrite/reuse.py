"""This module lets our derivative of a choice read its results, and not compute them again.

The derivative of a recurrence reads the states that the recurrence has returned. JAX's derivative
reads only the operands. If the states were plain operands of ours, the two would have different
partial derivatives, and the pass could not decide each later choice by itself.

So ours keeps the code that computes the results, and passes each through a *reuse*. That has the
value of the given result and the derivative of the computed one. The pass then drops the code.
"""

from collections.abc import Sequence
from typing import Any

import jax
from jax.extend.core import ClosedJaxpr, Jaxpr, Primitive, Var, new_jaxpr_eqn, primitives
from jax.interpreters import ad, batching, partial_eval

_REUSE = Primitive("jaxgpu_reuse")


def reusing(jvp: ClosedJaxpr, results: Sequence[jax.Array]) -> ClosedJaxpr:
    """Gives a JVP its first results as constants, which its equations then reuse."""
    jaxpr = jvp.jaxpr
    constants = [Var(variable.aval) for variable in jaxpr.outvars[: len(results)]]
    given = {y: x for y, x in zip(jaxpr.outvars, constants, strict=False) if isinstance(y, Var)}
    equations, reused = [], dict[Var, Var]()
    for each in jaxpr.eqns:
        operands = [reused.get(x, x) if isinstance(x, Var) else x for x in each.invars]
        equations.append(each.replace(invars=operands))
        for y in filter(given.__contains__, each.outvars):
            reused[y] = Var(y.aval)
            equations.append(new_jaxpr_eqn([given[y], y], [reused[y]], _REUSE, {}, frozenset()))
    jaxpr = jaxpr.replace(constvars=[*jaxpr.constvars, *constants], eqns=equations)
    return ClosedJaxpr(jaxpr, [*jvp.consts, *results])


def finished(jaxpr: Jaxpr) -> Jaxpr:
    """Returns a jaxpr that reads each given result, for use once no derivative can follow."""
    equations = [
        each.replace(primitive=primitives.copy_p, invars=each.invars[:1])
        if each.primitive is _REUSE
        else each
        for each in jaxpr.eqns
    ]
    used = [True] * len(jaxpr.outvars)
    return partial_eval.dce_jaxpr(jaxpr.replace(eqns=equations), used, instantiate=True)[0]


def _batch(operands: Sequence[jax.Array], dims: Sequence[int | None]) -> tuple[Any, int | None]:
    return _REUSE.bind(*operands) if dims[0] == dims[1] else operands[1], dims[1]


_REUSE.def_abstract_eval(lambda given, computed: computed)
batching.primitive_batchers[_REUSE] = _batch
ad.primitive_jvps[_REUSE] = lambda operands, tangents: (_REUSE.bind(*operands), tangents[1])
ad.primitive_transposes[_REUSE] = lambda cotangent, given, computed: [None, cotangent]

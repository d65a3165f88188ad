"""The rule for `jax.experimental.jet`, which every primitive gets from its JVP.

Along a curve x(t), the derivatives of y = f(x) up to order k are a function of those of x. The JVP
of that function, with each derivative of x as the tangent of the one before, has those up to order
k + 1. Nested as they are, JVPs would double the work with each order. But they compute the same
values many times over, and without the repeats a linear operation or a recurrence runs once for
each order.
"""

import functools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, Literal, Primitive

from jaxgpu import _compat
from jaxgpu._dtypes import is_inexact
from jaxgpu._runtime.operation import Params

_Derivatives: TypeAlias = list[list[jax.Array]]
"""A list of arrays for each order, from 0 up."""
_Function: TypeAlias = Callable[[_Derivatives], _Derivatives]


def taylor_series(
    primitive: Primitive, primals: Sequence[Any], series: Sequence[Sequence[Any]], params: Params
) -> tuple[list[jax.Array], list[list[jax.Array]]]:
    """The results and their series. Term k of a series is the k-th derivative over k factorial."""
    moving = {i: jnp.asarray(x) for i, x in enumerate(primals) if is_inexact(jax.typeof(x))}
    derivatives = [list(moving.values())]
    for k in range(1, len(series[0]) + 1):
        terms = (jnp.asarray(series[i][k - 1], x.dtype) for i, x in moving.items())
        derivatives.append([term * float(math.factorial(k)) for term in terms])

    def values(xs: _Derivatives) -> _Derivatives:
        operands = dict(enumerate(primals)) | dict(zip(moving, xs[0], strict=True))
        return [list(primitive.bind(*operands.values(), params=params))]

    function: _Function = values
    for count in range(2, len(derivatives) + 1):
        function = _without_repeats(functools.partial(_one_more, function), derivatives[:count])
    results, *found = function(derivatives)
    return results, [
        [
            ys[i] / float(math.factorial(k)) if is_inexact(y) else ys[i]
            for k, ys in enumerate(found, start=1)
        ]
        for i, y in enumerate(results)
    ]


def _one_more(function: _Function, xs: _Derivatives) -> _Derivatives:
    ys, tangents = jax.jvp(function, [xs[:-1]], [xs[1:]])
    pairs = zip(ys[-1], tangents[-1], strict=True)
    return [*ys, [dy if is_inexact(y) else jnp.zeros_like(y) for y, dy in pairs]]


def _without_repeats(function: _Function, example: _Derivatives) -> _Function:
    """The same function, in which equal equations on the same operands run once."""
    jaxpr, shapes = jax.make_jaxpr(function, return_shape=True)(example)

    def run(xs: _Derivatives) -> _Derivatives:
        results = _evaluate(jaxpr, jax.tree.leaves(xs), {})
        derivatives: _Derivatives = jax.tree.unflatten(jax.tree.structure(shapes), results)
        return derivatives

    return run


def _evaluate(
    closed: ClosedJaxpr, arguments: Sequence[Any], done: dict[Hashable, Any]
) -> list[Any]:
    """`done` has each equation's operands and results. It keeps their identities from being reused,
    and holds one object for all literals of a value."""
    jaxpr = closed.jaxpr
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*closed.consts, *arguments], strict=True))

    def read(atom: Any) -> Any:
        if isinstance(atom, Literal):
            return done.setdefault((atom.aval, np.asarray(atom.val).tobytes()), atom.val)
        return values[atom]

    for equation in jaxpr.eqns:
        operands = list(map(read, equation.invars))
        if called := _compat.called(equation):
            results = _evaluate(called, operands, done)
        else:
            key = equation.primitive, frozenset(equation.params.items()), *map(id, operands)
            if key not in done:
                done[key] = operands, _compat.rebind(equation, *operands)
            results = done[key][1]
        values.update(zip(equation.outvars, results, strict=True))
    return list(map(read, jaxpr.outvars))

"""This module builds each primitive's rule for `jax.experimental.jet` from its JVP.

Along a curve x(t), the derivatives of y = f(x) up to order k are a function of the derivatives of
x. The JVP of that function, with each derivative of x as the tangent of the one before, gives the
derivatives up to order k + 1. Nested JVPs would double the work with each order, but they compute
the same values many times over. Once the repeats are removed, a linear operation or a recurrence
runs once for each order.
"""

import functools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, JaxprEqn, Literal, Primitive

from jaxgpu import _compat
from jaxgpu._dtypes import is_inexact
from jaxgpu._jaxprs import callee, interpret
from jaxgpu._runtime.operation import Params

_Derivatives: TypeAlias = list[list[jax.Array]]
"""The derivatives are a list of arrays for each order, from order 0 up."""
_Function: TypeAlias = Callable[[_Derivatives], _Derivatives]


def taylor_series(
    primitive: Primitive, primals: Sequence[Any], series: Sequence[Sequence[Any]], params: Params
) -> tuple[list[jax.Array], list[list[jax.Array]]]:
    """Returns the results and their series, whose term k is the k-th derivative divided by k!."""
    inexact = {i: jnp.asarray(x) for i, x in enumerate(primals) if is_inexact(jax.typeof(x))}
    derivatives = [list(inexact.values())]
    for k in range(1, len(series[0]) + 1):
        terms = (jnp.asarray(series[i][k - 1], x.dtype) for i, x in inexact.items())
        derivatives.append([term * float(math.factorial(k)) for term in terms])

    def values(xs: _Derivatives) -> _Derivatives:
        operands = dict(enumerate(primals)) | dict(zip(inexact, xs[0], strict=True))
        return [list(primitive.bind(*operands.values(), params=params))]

    function: _Function = values
    for count in range(2, len(derivatives) + 1):
        function = _without_repeats(
            functools.partial(_one_order_more, function), derivatives[:count]
        )
    results, *found = function(derivatives)
    return results, [
        [
            ys[i] / float(math.factorial(k)) if is_inexact(y) else ys[i]
            for k, ys in enumerate(found, start=1)
        ]
        for i, y in enumerate(results)
    ]


def _one_order_more(function: _Function, xs: _Derivatives) -> _Derivatives:
    ys, tangents = jax.jvp(function, [xs[:-1]], [xs[1:]])
    pairs = zip(ys[-1], tangents[-1], strict=True)
    return [*ys, [dy if is_inexact(y) else jnp.zeros_like(y) for y, dy in pairs]]


def _without_repeats(function: _Function, example: _Derivatives) -> _Function:
    """Returns `function` with common subexpressions eliminated, for arguments like `example`."""
    closed, shapes = jax.make_jaxpr(function, return_shape=True)(example)

    def run(xs: _Derivatives) -> _Derivatives:
        results = _run_each_once(closed, jax.tree.leaves(xs))
        derivatives: _Derivatives = jax.tree.unflatten(jax.tree.structure(shapes), results)
        return derivatives

    return run


def _run_each_once(closed: ClosedJaxpr, arguments: Sequence[Any]) -> list[Any]:
    """Evaluates a jaxpr, in which equal equations on the same operands run only once.

    Operands are compared by identity, so all literals of one value share one object, and the
    operands of each equation are kept alive so that their identities are not reused.
    """
    literals: dict[Hashable, Any] = {}
    done: dict[Hashable, tuple[list[Any], Sequence[Any]]] = {}

    def literal(atom: Literal) -> Any:
        return literals.setdefault((atom.aval, np.asarray(atom.val).tobytes()), atom.val)

    def apply(equation: JaxprEqn, operands: list[Any]) -> Sequence[Any]:
        if equation.primitive.name in ("jit", "remat2"):
            return interpret(*callee(equation), operands, apply, literal)
        key = equation.primitive, frozenset(equation.params.items()), *map(id, operands)
        if key not in done:
            done[key] = operands, _compat.rebind(equation, *operands)
        return done[key][1]

    return interpret(closed.jaxpr, closed.consts, arguments, apply, literal)

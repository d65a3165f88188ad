"""Evaluates a combine in a form that suits its derivative.

Small matrix products become sums of products. XLA fuses those with the slices around them, as it
does no `dot_general`, and keeps full precision.

`logaddexp` gets weights that add up to 1. JAX's own are `exp(x - result)`, whose sum is off by the
rounding of the result, and a scan's derivative multiplies one such sum for every step.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import JaxprEqn, Var

from jaxgpu import _compat
from jaxgpu._combine.arithmetic import product_axes
from jaxgpu._scan.steps import accumulator

_MOST_TERMS = 16  # longer sums are likely to be of closed-over matrices, which may be large
_LOG_ADDS: dict[str | None, float] = {"logaddexp": 1.0, "logaddexp2": math.log(2)}


def eval_rewritten(jaxpr: Any, constants: Sequence[Any], *arguments: Any) -> list[Any]:
    """As `eval_jaxpr`. Other calls that have their own derivatives stay as they are."""
    scope = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *arguments], strict=True))

    def read(atom: Any) -> Any:
        return scope[atom] if isinstance(atom, Var) else atom.val

    for equation in jaxpr.eqns:
        name, operands = equation.primitive.name, list(map(read, equation.invars))
        results: Sequence[Any]
        if name in ("jit", "remat2"):
            callee = equation.params["jaxpr"]
            inner, own = getattr(callee, "jaxpr", callee), getattr(callee, "consts", ())
            results = eval_rewritten(inner, own, *operands)
        elif name == "dot_general" and _is_small(equation, operands[0]):
            results = [_sum_of_products(equation, operands)]
        elif (scale := _LOG_ADDS.get(_compat.jax_function(equation))) is not None:
            results = [_log_add(equation, scale)(*operands)]
        else:
            results = _compat.rebind(equation, *operands)
        scope.update(zip(equation.outvars, results, strict=True))
    return list(map(read, jaxpr.outvars))


def _is_small(equation: JaxprEqn, left: jax.Array) -> bool:
    (contracted, _), _ = equation.params["dimension_numbers"]
    terms = math.prod(left.shape[axis] for axis in contracted)
    return 0 < terms <= _MOST_TERMS and jnp.issubdtype(left.dtype, jnp.inexact)


def _sum_of_products(equation: JaxprEqn, operands: Sequence[jax.Array]) -> jax.Array:
    result: Any = equation.outvars[0].aval
    orders = product_axes(equation.params["dimension_numbers"], [x.ndim for x in operands])
    left, right = (
        lax.expand_dims(
            lax.transpose(x, [axis for axis in order if axis is not None]),
            [place for place, axis in enumerate(order) if axis is None],
        ).astype(accumulator(result.dtype))
        for x, order in zip(operands, orders, strict=True)
    )
    terms = left * right
    while terms.ndim > result.ndim:
        terms = functools.reduce(lax.add, jnp.unstack(terms, axis=-1))  # a reduction ends a fusion
    return terms.astype(result.dtype)


def _log_add(equation: JaxprEqn, scale: float) -> Any:
    @jax.custom_jvp
    def function(x: jax.Array, y: jax.Array) -> Any:
        return _compat.rebind(equation, x, y)[0]

    @function.defjvp
    def rule(primals: Any, tangents: Any) -> Any:
        (x, y), (dx, dy) = primals, tangents
        gap = jnp.where(jnp.isinf(x.real) & (x.real == y.real), 0, x - y)
        leads = gap.real > 0
        ratio = jnp.exp(scale * jnp.where(leads, -gap, gap))
        less = ratio / (1 + ratio)
        tangent = dx * jnp.where(leads, 1 - less, less) + dy * jnp.where(leads, less, 1 - less)
        return function(x, y), tangent

    return function

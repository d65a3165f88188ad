"""Evaluates a combine with its matrix products written as sums of products.

XLA fuses those with the slices around them, as it does no `dot_general`, and keeps full precision.
"""

from collections.abc import Sequence
from typing import Any

import jax
from jax import lax
from jax.extend.core import JaxprEqn, Var

from jaxgpu import _compat
from jaxgpu._combine.arithmetic import product_axes
from jaxgpu._scan.steps import accumulator


def eval_without_dots(jaxpr: Any, constants: Sequence[Any], *arguments: Any) -> list[Any]:
    """As `eval_jaxpr`. Calls that have their own derivatives stay as they are."""
    scope = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *arguments], strict=True))

    def read(atom: Any) -> Any:
        return scope[atom] if isinstance(atom, Var) else atom.val

    for equation in jaxpr.eqns:
        name, operands = equation.primitive.name, list(map(read, equation.invars))
        results: Sequence[Any]
        if name in ("jit", "remat2"):
            callee = equation.params["jaxpr"]
            inner, own = getattr(callee, "jaxpr", callee), getattr(callee, "consts", ())
            results = eval_without_dots(inner, own, *operands)
        elif name == "dot_general" and equation.outvars[0].aval.dtype.kind != "b":
            results = [_sum_of_products(equation, operands)]
        else:
            results = _compat.rebind(equation, *operands)
        scope.update(zip(equation.outvars, results, strict=True))
    return list(map(read, jaxpr.outvars))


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
    return (left * right).sum(tuple(range(result.ndim, left.ndim)), left.dtype).astype(result.dtype)

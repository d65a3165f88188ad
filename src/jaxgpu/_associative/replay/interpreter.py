"""Evaluates a traced combine in JAX's operations, and respells some of them on the way.

`logaddexp` gets weights that add up to 1. JAX's own are `exp(x - result)`, which are all off by the
rounding of the result: by 3% in float32 at a result of a million.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import JaxprEqn, Var

from jaxgpu import _compat
from jaxgpu._associative.replay.custom_derivatives import (
    bind_ruled,
    call_ruled,
    ruled_p,
    trace_rule,
)
from jaxgpu._dtypes import is_inexact
from jaxgpu._scalar.lowering.equations import every_equation, snapshot

_LOG_ADDS: dict[str | None, bool] = {"logaddexp": False, "logaddexp2": True}  # whether in base 2


def adds_logarithms(jaxpr: Any) -> bool:
    return any(_compat.jax_function(equation) in _LOG_ADDS for equation in every_equation(jaxpr))


@dataclass(frozen=True)
class Evaluator:
    """A stand-in for `eval_jaxpr`, which also enters calls, conditionals and loops."""

    exact_products: bool = False
    """Whether matrix products get full precision, where a GPU's default is TF32."""
    order: int | None = None
    """If it is given, the trace under way becomes one that can be compared with others. Each number
    is a constant of it, and rules are written out as far as derivatives of this order need."""

    def __call__(self, jaxpr: Any, constants: Sequence[Any], *arguments: Any) -> list[Any]:
        scope = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *arguments], strict=True))

        def read(atom: Any) -> Any:
            if isinstance(atom, Var):
                return scope[atom]
            number = np.array(atom.val, atom.aval.dtype)
            return lax.squeeze(number[None], [0]) if self.order is not None else number

        for equation in jaxpr.eqns:
            results = self._apply(equation, list(map(read, equation.invars)))
            scope.update(zip(equation.outvars, results, strict=True))
        return list(map(read, jaxpr.outvars))

    def _call(self, callee: Any, *arguments: Any) -> list[Any]:
        constants = list(map(snapshot, getattr(callee, "consts", ())))
        return self(getattr(callee, "jaxpr", callee), constants, *arguments)

    def _apply(self, equation: JaxprEqn, operands: list[Any]) -> Sequence[Any]:
        name, params = equation.primitive.name, equation.params
        if name == "jit" or (name == "remat2" and self.order == 0):
            return self._call(params["jaxpr"], *operands)
        if name == "remat2":
            how = {"prevent_cse": bool(params["prevent_cse"]), "policy": params["policy"]}
            return list(jax.checkpoint(partial(self._call, params["jaxpr"]), **how)(*operands))
        if name in ("custom_jvp_call", "custom_vjp_call"):
            return self._with_rule(equation, operands)
        if name == "call_hi_primitive" and self.order is not None:
            results: list[Any] = [y.aval for y in equation.outvars]
            if self.order == 0 or not any(map(is_inexact, results)):
                return self._call(_compat.expanded(equation), *operands)
        if equation.primitive is ruled_p:
            return list(call_ruled(self, operands, **params))
        if name == "dot_general" and self.exact_products:
            equation = equation.replace(params=params | {"precision": (lax.Precision.HIGHEST,) * 2})
        if name == "cond" and not params.get("branches_platforms"):
            branches = [partial(self._call, branch) for branch in params["branches"]]
            return list(lax.switch(operands[0], branches, *operands[1:]))
        if name == "while":
            return self._while(params, operands)
        if name == "scan":
            return self._scan(equation, operands)
        return _compat.rebind(equation, *operands)

    def _with_rule(self, equation: JaxprEqn, operands: list[Any]) -> Sequence[Any]:
        """A rule stays as it is if it has side effects, or if it may refuse some tangents."""
        params, is_reverse = equation.params, equation.primitive.name == "custom_vjp_call"
        is_binary = _LOG_ADDS.get(_compat.jax_function(equation))

        def function(*arguments: Any) -> Sequence[Any]:
            if is_binary is not None:
                return [_log_add(is_binary, *arguments)]
            # A `custom_vjp` refuses a derivative in an array that it closes over.
            pairs = zip(arguments, operands, strict=True)
            held = (x if isinstance(y, jax.core.Tracer) else lax.stop_gradient(x) for x, y in pairs)
            return _compat.rebind(equation, *held)

        if self.order == 0:
            return self._call(params["call_jaxpr"], *operands)
        if self.order is None or params["symbolic_zeros"]:
            return function(*operands)
        call = replace(self, order=0)._retraced(params["call_jaxpr"])
        try:
            rule = trace_rule(function, call, is_reverse)
        except Exception:  # which JAX raises again if the derivative reaches this call
            return function(*operands)
        if rule.effects:
            return function(*operands)
        rule = replace(self, order=self.order - 1)._retraced(rule)
        return list(bind_ruled(call, rule, is_reverse, operands))

    def _retraced(self, closed: Any) -> Any:
        return jax.make_jaxpr(partial(self._call, closed))(*closed.in_avals)

    def _while(self, params: Any, operands: list[Any]) -> list[Any]:
        tested = params["cond_nconsts"]
        fixed = tested + params["body_nconsts"]
        return lax.while_loop(
            lambda carry: self._call(params["cond_jaxpr"], *operands[:tested], *carry)[0],
            lambda carry: self._call(params["body_jaxpr"], *operands[tested:fixed], *carry),
            operands[fixed:],
        )

    def _scan(self, equation: JaxprEqn, operands: list[Any]) -> list[Any]:
        """The ranks tell which arrays have steps, since JAX's versions count them in other ways."""
        body = equation.params["jaxpr"]
        whole = _alike_in_rank(equation.invars, body.in_avals)
        carried = _alike_in_rank(equation.outvars, body.out_avals)
        fixed = whole - carried

        def step(carry: list[Any], sliced: list[Any]) -> tuple[list[Any], list[Any]]:
            results = self._call(body, *operands[:fixed], *carry, *sliced)
            return results[:carried], results[carried:]

        how = {name: equation.params[name] for name in ("length", "reverse", "unroll")}
        carry, stacked = lax.scan(step, operands[fixed:whole], operands[whole:], **how)
        return [*carry, *stacked]


def _alike_in_rank(atoms: Sequence[Any], avals: Sequence[Any]) -> int:
    return sum(atom.aval.ndim == aval.ndim for atom, aval in zip(atoms, avals, strict=True))


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _log_add(is_binary: bool, x: jax.Array, y: jax.Array) -> jax.Array:
    return jnp.logaddexp2(x, y) if is_binary else jnp.logaddexp(x, y)


@_log_add.defjvp
def _log_add_rule(is_binary: bool, primals: Any, tangents: Any) -> Any:
    (x, y), (dx, dy) = primals, tangents
    gap = jnp.where(jnp.isinf(x.real) & (x.real == y.real), 0, x - y)
    leads = gap.real > 0
    ratio = (jnp.exp2 if is_binary else jnp.exp)(jnp.where(leads, -gap, gap))
    less = ratio / (1 + ratio)
    tangent = dx * jnp.where(leads, 1 - less, less) + dy * jnp.where(leads, less, 1 - less)
    return _log_add(is_binary, x, y), tangent

"""This module evaluates the jaxpr of a combine, and improves some of its operations on the way.

`logaddexp` gets a derivative whose two weights add up to 1. JAX's own weights are
`exp(x - result)`, so the rounding of the result puts them all off: by 3% in float32 at a result of
a million. Matrix products can be given full precision, where a GPU's default is TF32.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal

from jaxgpu import _compat
from jaxgpu._associative.replay import custom_derivatives
from jaxgpu._dtypes import is_inexact
from jaxgpu._jaxprs import every_equation, interpret, literal_value, opened, snapshot

_IS_BASE_2: dict[str | None, bool] = {"logaddexp": False, "logaddexp2": True}


def calls_log_add_exp(jaxpr: Jaxpr) -> bool:
    return any(_compat.jax_function(equation) in _IS_BASE_2 for equation in every_equation(jaxpr))


@dataclass(frozen=True)
class Interpreter:
    """An Interpreter works like `eval_jaxpr`, but also enters calls, conditionals and loops."""

    full_precision: bool = False
    """If this is set, every matrix product gets the highest precision."""
    canonical_order: int | None = None
    """If this is given, the trace under way becomes canonical, so it can be compared with others.

    Each number becomes a constant of that trace, and custom derivatives are written out as jaxprs,
    as deeply as a derivative of this order needs."""

    def __call__(self, jaxpr: Jaxpr, constants: Sequence[Any], *arguments: Any) -> list[Any]:
        return interpret(jaxpr, constants, arguments, self._apply, self._literal)

    def _literal(self, atom: Literal) -> Any:
        number = literal_value(atom)
        # JAX would turn a scalar into a literal again, but it keeps an array as a constant.
        return number if self.canonical_order is None else lax.squeeze(number[None], [0])

    def _call(self, callee: Jaxpr | ClosedJaxpr, *arguments: Any) -> list[Any]:
        jaxpr, constants = opened(callee)
        return self(jaxpr, list(map(snapshot, constants)), *arguments)

    def _apply(self, equation: JaxprEqn, operands: list[Any]) -> Sequence[Any]:
        name, params, order = equation.primitive.name, equation.params, self.canonical_order
        if name == "jit" or (name == "remat2" and order == 0):
            return self._call(params["jaxpr"], *operands)
        if name == "remat2":
            body, prevent_cse = partial(self._call, params["jaxpr"]), bool(params["prevent_cse"])
            return list(
                jax.checkpoint(body, prevent_cse=prevent_cse, policy=params["policy"])(*operands)
            )
        if name in ("custom_jvp_call", "custom_vjp_call"):
            return self._custom_call(equation, operands)
        if name == "call_hi_primitive" and order is not None:
            needs_rule = order > 0 and any(is_inexact(y.aval) for y in equation.outvars)
            if not needs_rule:
                return self._call(_compat.expanded(equation), *operands)
        if equation.primitive is custom_derivatives.written_out_p:
            return custom_derivatives.call_written_out(self, operands, **params)
        if name == "dot_general" and self.full_precision:
            equation = equation.replace(params=params | {"precision": (lax.Precision.HIGHEST,) * 2})
        if name == "cond" and not params.get("branches_platforms"):
            branches = [partial(self._call, branch) for branch in params["branches"]]
            return list(lax.switch(operands[0], branches, *operands[1:]))
        if name == "while":
            return self._while(equation, operands)
        if name == "scan":
            return self._scan(equation, operands)
        return _compat.rebind(equation, *operands)

    def _custom_call(self, equation: JaxprEqn, operands: list[Any]) -> Sequence[Any]:
        """Evaluates a `custom_jvp` or `custom_vjp`, and writes its rule out for a canonical trace.

        The rule stays a Python function if it has side effects, or if it may refuse some tangents.
        """
        params, is_vjp = equation.params, equation.primitive.name == "custom_vjp_call"
        is_base_2, order = _IS_BASE_2.get(_compat.jax_function(equation)), self.canonical_order

        def function(*arguments: Any) -> Sequence[Any]:
            if is_base_2 is not None:
                return [_log_add_exp(is_base_2, *arguments)]
            # A `custom_vjp` refuses a derivative in an array that it closes over.
            pairs = zip(arguments, operands, strict=True)
            held = (x if isinstance(y, jax.core.Tracer) else lax.stop_gradient(x) for x, y in pairs)
            return _compat.rebind(equation, *held)

        if order == 0:
            return self._call(params["call_jaxpr"], *operands)
        if order is None or params["symbolic_zeros"]:
            return function(*operands)
        call = self._canonical(params["call_jaxpr"], 0)
        try:
            rule = custom_derivatives.trace_rule(function, call, is_vjp)
        except Exception:  # JAX raises the error again if the derivative reaches this call.
            return function(*operands)
        if rule.effects:
            return function(*operands)
        rule = self._canonical(rule, order - 1)
        return custom_derivatives.bind_written_out(call, rule, is_vjp, operands)

    def _canonical(self, closed: ClosedJaxpr, order: int) -> ClosedJaxpr:
        call = partial(replace(self, canonical_order=order)._call, closed)
        retraced: ClosedJaxpr = jax.make_jaxpr(call)(*closed.in_avals)
        return retraced

    def _while(self, equation: JaxprEqn, operands: list[Any]) -> list[Any]:
        condition, body = equation.params["cond_jaxpr"], equation.params["body_jaxpr"]
        # The operands are the condition's constants, the body's constants and then the carry.
        body_start = equation.params["cond_nconsts"]
        carry_start = body_start + equation.params["body_nconsts"]
        return lax.while_loop(
            lambda carry: self._call(condition, *operands[:body_start], *carry)[0],
            lambda carry: self._call(body, *operands[body_start:carry_start], *carry),
            operands[carry_start:],
        )

    def _scan(self, equation: JaxprEqn, operands: list[Any]) -> list[Any]:
        params, body = equation.params, equation.params["jaxpr"]
        # The operands are the constants, the carry and then the scanned arrays. JAX's versions
        # count them in different parameters, but only a scanned array loses an axis in the body.
        scanned_start = _count_equal_ranks(equation.invars, body.in_avals)
        carried = _count_equal_ranks(equation.outvars, body.out_avals)
        carry_start = scanned_start - carried

        def step(carry: list[Any], sliced: list[Any]) -> tuple[list[Any], list[Any]]:
            results = self._call(body, *operands[:carry_start], *carry, *sliced)
            return results[:carried], results[carried:]

        carry, stacked = lax.scan(
            step,
            operands[carry_start:scanned_start],
            operands[scanned_start:],
            length=params["length"],
            reverse=params["reverse"],
            unroll=params["unroll"],
        )
        return [*carry, *stacked]


def _count_equal_ranks(atoms: Sequence[Any], avals: Sequence[Any]) -> int:
    return sum(atom.aval.ndim == aval.ndim for atom, aval in zip(atoms, avals, strict=True))


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _log_add_exp(is_base_2: bool, x: jax.Array, y: jax.Array) -> jax.Array:
    return jnp.logaddexp2(x, y) if is_base_2 else jnp.logaddexp(x, y)


@_log_add_exp.defjvp
def _log_add_exp_jvp(
    is_base_2: bool, primals: Sequence[jax.Array], tangents: Sequence[jax.Array]
) -> tuple[jax.Array, jax.Array]:
    """Weights the smaller operand by the logistic function of the gap between the two."""
    (x, y), (dx, dy) = primals, tangents
    gap = jnp.where(jnp.isinf(x.real) & (x.real == y.real), 0, x - y)
    leads = gap.real > 0
    ratio = (jnp.exp2 if is_base_2 else jnp.exp)(jnp.where(leads, -gap, gap))
    less = ratio / (1 + ratio)
    tangent = dx * jnp.where(leads, 1 - less, less) + dy * jnp.where(leads, less, 1 - less)
    return _log_add_exp(is_base_2, x, y), tangent

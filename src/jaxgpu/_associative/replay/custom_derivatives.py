"""This module writes out the rule of a `custom_jvp` or `custom_vjp` as a jaxpr, and restores it.

A trace holds such a rule as a Python function. A function cannot be compared with another, and its
numbers can neither become operands nor be kept from changing. A jaxpr has none of those faults.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Primitive

from jaxgpu import _compat
from jaxgpu._dtypes import is_inexact

# This primitive records a call together with its rule. It is never lowered: the interpreter passes
# its equations to `call_written_out`. Its operands are the constants of the jaxprs `call` and
# `rule`, of which there are `counts`, and then the arguments. `rule` also takes a tangent for each
# inexact argument, or a cotangent for each inexact result if `is_vjp`, and it returns the results
# followed by the derivatives.
written_out_p = Primitive("jaxgpu_written_out")
written_out_p.multiple_results = True
written_out_p.def_abstract_eval(lambda *_, call, **__: [y.aval for y in call.outvars])


def trace_rule(
    function: Callable[..., Sequence[Any]], call: ClosedJaxpr, is_vjp: bool
) -> ClosedJaxpr:
    """Returns the closed jaxpr of the derivative of `function`, whose own trace is `call`."""

    def rule(arguments: Sequence[Any], seeds: dict[int, Any]) -> Any:
        def of_inexact(moving: dict[int, Any]) -> Any:
            results = function(*(moving.get(i, x) for i, x in enumerate(arguments)))
            return _inexact(results), results

        if is_vjp:
            _, pullback, results = jax.vjp(of_inexact, _inexact(arguments), has_aux=True)
            return results, pullback(seeds)
        _, tangents, results = jax.jvp(of_inexact, [_inexact(arguments)], [seeds], has_aux=True)
        return results, tangents

    seeds = _inexact(call.out_avals if is_vjp else call.in_avals)
    closed: ClosedJaxpr = jax.make_jaxpr(rule)(call.in_avals, seeds)
    return closed


def bind_written_out(
    call: ClosedJaxpr, rule: ClosedJaxpr, is_vjp: bool, arguments: Sequence[Any]
) -> list[Any]:
    results: list[Any] = written_out_p.bind(
        *call.consts,
        *rule.consts,
        *arguments,
        call=_compat.without_constants(call),
        rule=_compat.without_constants(rule),
        counts=(len(call.consts), len(rule.consts)),
        is_vjp=is_vjp,
    )
    return results


def call_written_out(
    evaluate: Callable[..., list[Any]],
    operands: Sequence[Any],
    *,
    call: Jaxpr,
    rule: Jaxpr,
    counts: tuple[int, int],
    is_vjp: bool,
) -> list[Any]:
    """Makes the custom call that `written_out_p` records. `evaluate` works like `eval_jaxpr`."""
    rule_start, fixed, outputs = counts[0], sum(counts), len(call.outvars)

    def function(constants: Sequence[Any], arguments: Sequence[Any]) -> list[Any]:
        return evaluate(call, constants[:rule_start], *arguments)

    def derive(constants: Sequence[Any], arguments: Sequence[Any], seeds: Sequence[Any]) -> Any:
        found = evaluate(rule, constants[rule_start:], *arguments, *_inexact(seeds).values())
        results, derivatives = found[:outputs], iter(found[outputs:])
        return results, [
            next(derivatives) if is_inexact(x) else np.zeros(x.shape, jax.dtypes.float0)
            for x in (arguments if is_vjp else results)
        ]

    def forward(constants: Sequence[Any], arguments: Sequence[Any]) -> Any:
        zeros = list(map(jnp.zeros_like, function(constants, arguments)))
        return derive(constants, arguments, zeros)[0], (constants, arguments)

    custom: Any
    if is_vjp:
        custom = jax.custom_vjp(function)
        custom.defvjp(forward, lambda saved, seeds: (None, derive(saved[0], saved[1], seeds)[1]))
    else:
        custom = jax.custom_jvp(function)
        custom.defjvp(lambda primals, tangents: derive(primals[0], primals[1], tangents[1]))
    return list(custom(operands[:fixed], operands[fixed:]))


def _inexact(xs: Sequence[Any]) -> dict[int, Any]:
    return {i: x for i, x in enumerate(xs) if is_inexact(x)}

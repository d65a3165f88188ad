"""Writes out the rule of a `custom_jvp` or `custom_vjp` as a jaxpr, and makes it a rule again.

A trace holds such a rule as a Python function, which cannot be compared with another, and whose
numbers can neither become operands nor be kept from changing. A jaxpr has none of those faults.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive

from jaxgpu import _compat
from jaxgpu._dtypes import is_inexact

# Its operands are the constants of `call` and of `rule`, of which there are `counts`, and then the
# arguments. `rule` also takes a tangent for each inexact argument, or a cotangent for each inexact
# result if `is_reverse`. It gives the results and then the derivatives. The primitive is never run.
ruled_p = Primitive("jaxgpu_ruled")
ruled_p.multiple_results = True
ruled_p.def_abstract_eval(lambda *_, call, **__: [y.aval for y in call.outvars])


def trace_rule(function: Callable[..., Sequence[Any]], call: Any, is_reverse: bool) -> Any:
    """Returns the closed jaxpr of the derivative of `function`, whose own trace is `call`."""

    def rule(arguments: Sequence[Any], seeds: dict[int, Any]) -> Any:
        def of_inexact(moving: dict[int, Any]) -> Any:
            results = function(*(moving.get(i, x) for i, x in enumerate(arguments)))
            return _inexact(results), results

        if is_reverse:
            _, pullback, results = jax.vjp(of_inexact, _inexact(arguments), has_aux=True)
            return results, pullback(seeds)
        _, tangents, results = jax.jvp(of_inexact, [_inexact(arguments)], [seeds], has_aux=True)
        return results, tangents

    seeds = _inexact(call.out_avals if is_reverse else call.in_avals)
    return jax.make_jaxpr(rule)(call.in_avals, seeds)


def bind_ruled(call: Any, rule: Any, is_reverse: bool, arguments: Sequence[Any]) -> Any:
    return ruled_p.bind(
        *call.consts,
        *rule.consts,
        *arguments,
        call=_compat.without_constants(call),
        rule=_compat.without_constants(rule),
        counts=(len(call.consts), len(rule.consts)),
        is_reverse=is_reverse,
    )


def call_ruled(
    evaluate: Callable[..., list[Any]],
    operands: Sequence[Any],
    call: Any,
    rule: Any,
    counts: tuple[int, int],
    is_reverse: bool,
) -> Any:
    """Computes what an equation of `ruled_p` stands for. `evaluate` is like `eval_jaxpr`."""
    own, fixed, outputs = counts[0], sum(counts), len(call.outvars)

    def function(constants: Sequence[Any], arguments: Sequence[Any]) -> list[Any]:
        return evaluate(call, constants[:own], *arguments)

    def derive(constants: Sequence[Any], arguments: Sequence[Any], seeds: Sequence[Any]) -> Any:
        found = evaluate(rule, constants[own:], *arguments, *_inexact(seeds).values())
        results, derivatives = found[:outputs], iter(found[outputs:])
        return results, [
            next(derivatives) if is_inexact(x) else np.zeros(x.shape, jax.dtypes.float0)
            for x in (arguments if is_reverse else results)
        ]

    def forward(constants: Sequence[Any], arguments: Sequence[Any]) -> Any:
        zeros = list(map(jnp.zeros_like, function(constants, arguments)))
        return derive(constants, arguments, zeros)[0], (constants, arguments)

    ruled: Any
    if is_reverse:
        ruled = jax.custom_vjp(function)
        ruled.defvjp(forward, lambda saved, seeds: (None, derive(saved[0], saved[1], seeds)[1]))
    else:
        ruled = jax.custom_jvp(function)
        ruled.defjvp(lambda primals, tangents: derive(primals[0], primals[1], tangents[1]))
    return ruled(operands[:fixed], operands[fixed:])


def _inexact(xs: Sequence[Any]) -> dict[int, Any]:
    return {i: x for i, x in enumerate(xs) if is_inexact(x)}

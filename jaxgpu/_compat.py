"""The only place for JAX names that are private or differ between its versions."""

import os
from collections.abc import Sequence
from typing import Any

import jax
from jax._src import core
from jax._src.interpreters import ad, batching, partial_eval
from jax.extend.core import Jaxpr, JaxprEqn


def without_dead_code(jaxpr: Any) -> Jaxpr:
    """`jaxpr` less the equations that no result depends on, which `jit` would drop as well."""
    return partial_eval.dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars))[0]


def has_side_effects(equation: JaxprEqn) -> bool:
    return any(not isinstance(effect, core.NamedAxisEffect) for effect in equation.effects)


def rebind(equation: JaxprEqn, *operands: Any) -> Sequence[Any]:
    primitive = equation.primitive
    with equation.ctx.manager:
        results = primitive.bind(*operands, **primitive.get_bind_params(equation.params))
    return results if primitive.multiple_results else [results]


def jax_function(equation: JaxprEqn) -> str | None:
    """The name of the function in a `custom_jvp_call`, if it is one of JAX's own."""
    if equation.primitive.name != "custom_jvp_call":
        return None
    info = equation.params["call_jaxpr"].jaxpr.debug_info
    ours = (info.func_filename or "").startswith(os.path.dirname(core.__file__))
    return str(info.func_name) if ours else None


def expanded(equation: Any) -> Any:
    """The jaxpr that a high-level primitive stands for."""
    trace = jax.make_jaxpr(lambda *xs: equation.primitive.to_lojax(*xs, **equation.params))
    return trace(*(variable.aval for variable in equation.invars))


def unwrapped(x: Any) -> tuple[list[Any], int | None] | None:
    """The arrays inside a tracer, such as a primal and its tangent, and their mapped axis."""
    if isinstance(x, ad.JVPTracer | ad.LinearizeTracer):
        return [part for part in (x.primal, x.tangent) if not isinstance(part, ad.Zero)], None
    if isinstance(x, batching.BatchTracer):
        return ([x.val], x.batch_dim) if isinstance(x.batch_dim, int | None) else None
    if isinstance(x, partial_eval.DynamicJaxprTracer) and (outer := x.get_const()) is not None:
        return [outer], None
    return None


def maker(x: Any) -> tuple[str, dict[str, Any], Sequence[Any]] | None:
    """The primitive that made a tracer of `jit`'s, with its parameters and operands."""
    equation = (
        getattr(x, "parent", None) if isinstance(x, partial_eval.DynamicJaxprTracer) else None
    )
    return (
        None
        if equation is None
        else (equation.primitive.name, equation.params, equation.in_tracers)
    )


def without_constants(closed: Any) -> Jaxpr:
    """From JAX 0.12 a jaxpr holds its constants, and would keep tracers among them alive."""
    jaxpr: Jaxpr = closed.jaxpr.replace(constvars=closed.jaxpr.constvars)
    return jaxpr

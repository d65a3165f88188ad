"""This module runs the pass when JAX lowers a program.

A hook wraps a program that has work for the pass in one equation, whose lowering rule runs the
pass. The hook cannot do that itself: JAX has by then listed the program's large constants, passes
them by position, and would give a rewritten program the wrong ones. A rule also runs once for each
platform of an export. Any other program is lowered untouched.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from jax.extend.core import ClosedJaxpr, Primitive, Var, new_jaxpr_eqn
from jax.interpreters import mlir

from jaxgpu import _compat, _switch
from jaxgpu._rewrite.choice import CHOICE
from jaxgpu._rewrite.costs import Situation
from jaxgpu._rewrite.walk import Region, Rewriter, has_work
from jaxgpu._runtime.backends import BACKENDS

_PROGRAM = Primitive("jaxgpu_program")
_PROGRAM.multiple_results = True


def lower_module(lower: Callable[..., Any], name: str, closed: Any, **options: Any) -> Any:
    """Stands in for JAX's function `lower`, which turns a whole program into a module."""
    is_on, jaxpr = _switch.is_on(), closed.jaxpr
    everywhere = is_on and not options["lowering_parameters"].for_export
    region = Region.INSIDE if everywhere else Region.OUTSIDE
    if has_work(jaxpr, region, {}):
        operands = [*jaxpr.constvars, *jaxpr.invars]
        params = {"body": jaxpr.replace(constvars=[], invars=operands), "region": region}
        closed = _one_equation(_PROGRAM, params, closed)
    elif not is_on:
        return lower(name, closed, **options)
    # Lowering rules trace JAX's functions, and the pass would never see the choices in them.
    with _switch.blocked():
        return lower(name, closed, **options)


def _one_equation(primitive: Primitive, params: dict[str, Any], like: ClosedJaxpr) -> ClosedJaxpr:
    """Returns a jaxpr of the same type as `like`, whose one equation takes all its inputs."""
    jaxpr = like.jaxpr
    results = [Var(variable.aval) for variable in jaxpr.outvars]
    equation = new_jaxpr_eqn(
        [*jaxpr.constvars, *jaxpr.invars], results, primitive, params, jaxpr.effects
    )
    jaxpr = jaxpr.replace(eqns=[equation], outvars=results, debug_info=jaxpr.debug_info)
    return ClosedJaxpr(jaxpr, like.consts)


def _lower_program(platform: str, ctx: Any, *operands: Any, body: Any, region: Region) -> Any:
    situation = Situation(
        platform,
        is_split=_compat.device_counts(ctx)[1] > 1,
        for_export=ctx.module_context.lowering_parameters.for_export,
    )
    with _switch.blocked():
        return _compat.lower_in_place(ctx, Rewriter(situation).rewritten(body, region), operands)


def _lower_choice(platform: str, ctx: Any, *operands: Any, **params: Any) -> Any:
    """Decides a choice that the hook has not seen, such as one that another rule has traced."""
    body = _one_equation(CHOICE, params, params["theirs"]).jaxpr
    return _lower_program(platform, ctx, *operands, body=body, region=Region.OUTSIDE)


for _primitive, _rule in ((_PROGRAM, _lower_program), (CHOICE, _lower_choice)):
    mlir.register_lowering(_primitive, partial(_rule, "other"), cacheable=False)
    for _platform in BACKENDS:
        mlir.register_lowering(_primitive, partial(_rule, _platform), _platform, cacheable=False)

"""This module runs the pass when JAX lowers a program.

A hook wraps a program that has work for the pass in one equation, whose lowering rule runs the
pass. The hook cannot do that itself: JAX has by then listed the program's large constants, passes
them by position, and would give a rewritten program the wrong ones. Each platform of an export gets
its own pass. Any other program is lowered untouched.
"""

from collections.abc import Callable
from typing import Any

import jax
from jax.extend.core import ClosedJaxpr, Jaxpr, Primitive, Var, jaxpr_as_fun, new_jaxpr_eqn
from jax.interpreters import mlir

from jaxgpu import _compat, _switch
from jaxgpu._rewrite.choice import CHOICE
from jaxgpu._rewrite.costs import Situation
from jaxgpu._rewrite.fusion.walk import kernels_of, runs_cuda, with_fusion
from jaxgpu._rewrite.loops import with_loops
from jaxgpu._rewrite.walk import Region, Rewriter, has_work
from jaxgpu._runtime.backends import Settings
from jaxgpu._runtime.devices import expected_platform

_PROGRAM = Primitive("jaxgpu_program")
_PROGRAM.multiple_results = True


def lower_module(lower: Callable[[ClosedJaxpr], Any], closed: ClosedJaxpr, for_export: bool) -> Any:
    """Stands in for JAX's function `lower`, which turns a whole program into a module."""
    jaxpr, region = closed.jaxpr, Region.OUTSIDE
    if _switch.is_on() and not for_export:
        region = Region.INSIDE
    if has_work(jaxpr, region, {}):
        operands = [*jaxpr.constvars, *jaxpr.invars]
        params = {"body": jaxpr.replace(constvars=[], invars=operands), "region": region}
        closed = _one_equation(_PROGRAM, params, closed)
    # JAX lowers some of the operations that stay with XLA by calling functions that we catch.
    with _switch.turned_off():
        return lower(closed)


def _one_equation(primitive: Primitive, params: dict[str, Any], like: ClosedJaxpr) -> ClosedJaxpr:
    """Returns a jaxpr of the same type as `like`, whose one equation takes all its inputs."""
    jaxpr = like.jaxpr
    results = [Var(variable.aval) for variable in jaxpr.outvars]
    equation = new_jaxpr_eqn(
        [*jaxpr.constvars, *jaxpr.invars], results, primitive, params, jaxpr.effects
    )
    jaxpr = jaxpr.replace(eqns=[equation], outvars=results, debug_info=jaxpr.debug_info)
    return ClosedJaxpr(jaxpr, like.consts)


def _lower_program(ctx: Any, *operands: Any, body: Jaxpr, region: Region) -> Any:
    is_split = _compat.device_counts(ctx)[1] > 1
    for_export = ctx.module_context.lowering_parameters.for_export

    def rewritten(jaxpr: Jaxpr, platform: str) -> Jaxpr:
        situation = Situation(platform, is_split=is_split, for_export=for_export)
        jaxpr = with_loops(jaxpr, region, situation)
        jaxpr = with_fusion(Rewriter(situation).rewritten(jaxpr, region), region, situation)
        if runs_cuda(situation) and (kernels := list(dict.fromkeys(kernels_of(jaxpr, situation)))):
            # Each call will find its kernels in the cache. By itself it would leave cores idle.
            settings = Settings.now(platform)
            settings.backend.compile(kernels, settings.target)
        return jaxpr

    with _switch.turned_off():
        return _compat.lower_in_place(ctx, body, rewritten, operands)


def _lower_choice(ctx: Any, *operands: Any, **params: Any) -> Any:
    """Decides a choice that the hook has not seen, such as one that another rule has traced."""
    body = _one_equation(CHOICE, params, params["theirs"]).jaxpr
    return _lower_program(ctx, *operands, body=body, region=Region.OUTSIDE)


def _run_choice(*operands: Any, **params: Any) -> Any:
    """Decides a choice that is bound eagerly, and runs the chosen equations one at a time.

    Its jaxprs may be new at each call, so a program made of the whole choice would never be reused.
    """
    is_split = any(isinstance(x, jax.Array) and x.sharding.num_devices > 1 for x in operands)
    rewriter = Rewriter(Situation(expected_platform(), is_split=is_split))
    with _switch.blocked():
        chosen = rewriter.rewritten(_one_equation(CHOICE, params, params["theirs"]), Region.OUTSIDE)
        return jaxpr_as_fun(chosen)(*operands)


CHOICE.def_impl(_run_choice)
mlir.register_lowering(CHOICE, _lower_choice, cacheable=False)
mlir.register_lowering(_PROGRAM, _lower_program, cacheable=False)

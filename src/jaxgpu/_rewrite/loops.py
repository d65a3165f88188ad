"""This module is the part of the pass that puts compiled loops in the place of `lax.scan`.

It runs before the other rules, which then see whatever has left a loop, and every loop that stays.
"""

import functools
from collections.abc import Sequence
from itertools import compress
from typing import Any

from jax.extend.core import Jaxpr, JaxprEqn, Var

from jaxgpu import _compat, _config
from jaxgpu._associative import inner_scans
from jaxgpu._jaxprs import every_equation, interpret, opened
from jaxgpu._loop.compiler import CompiledLoop, compiled
from jaxgpu._loop.primitive import LOOP
from jaxgpu._loop.tuning import Tuning
from jaxgpu._program.target import OLDEST_CAPABILITY, Target
from jaxgpu._rewrite import costs
from jaxgpu._rewrite.costs import Situation
from jaxgpu._rewrite.fusion.code import variables
from jaxgpu._rewrite.fusion.inline import constant
from jaxgpu._rewrite.fusion.work import is_tie_prone
from jaxgpu._rewrite.notes import DirectUnroll, FusionNote, Note, noted, with_note
from jaxgpu._rewrite.walk import Region, Rewriter, has_work, with_bodies
from jaxgpu._runtime.backends import BACKENDS
from jaxgpu._runtime.explicit_mesh import is_explicit, mesh_of
from jaxgpu._runtime.operation import JaxRoute
from jaxgpu._runtime.routes import report_fallback
from jaxgpu._runtime.tuning import in_force
from jaxgpu._scalar.ir import Unsupported
from jaxgpu._scalar.lowering import driver
from jaxgpu._selective.primitive import BACKWARD

_RULES = driver.RULES | inner_scans.RULES
_FIX = "keep to the operations and state sizes that help(jaxgpu.scan) lists"
# XLA gives each of these about two kernels of its own.
_UNFUSED = ("dot_general", "lu", "triangular_solve", "cholesky", "sort", "scatter", "reduce")


def with_loops(jaxpr: Jaxpr, region: Region, situation: Situation, is_real: bool = True) -> Jaxpr:
    """Compiles a program's loops.

    A program is not real if `explain` has traced it. No fallback is then reported, and only the
    marks say which loops are within `accelerate`, since every loop has been caught.
    """
    known: dict[tuple[Jaxpr, Region], bool] = {}

    @functools.cache
    def edit(region: Region, jaxpr: Jaxpr) -> Jaxpr:
        if not has_work(jaxpr, region, known):
            return jaxpr
        equations, looped, read = [], set[Var](), set(variables(jaxpr.outvars))
        for equation in jaxpr.eqns:
            (looped if _may_redo(equation, region) else read).update(variables(equation.invars))
        for_loops = looped - read
        for equation in jaxpr.eqns:
            if region.has_loop(equation) and (is_real or region.of(equation) is Region.INSIDE):
                used = [y in read or y in looped for y in equation.outvars]
                found = _decided(equation, used, for_loops, region.of(equation), situation)
                if isinstance(found, CompiledLoop):
                    equations += _in_place_of(equation, used, found)
                    continue
                if reports and _is_direct(equation):
                    report_fallback("scan", found, _config.fallback_policy())
                equation = noted(equation, _note(equation, found.reason))
            within = functools.partial(edit, region.of_bodies(equation))
            params = {name: with_bodies(value, within) for name, value in equation.params.items()}
            equations.append(equation.replace(params=params))
        edited: Jaxpr = jaxpr.replace(eqns=equations, debug_info=jaxpr.debug_info)
        return edited

    reports = is_real and getattr(BACKENDS.get(situation.platform), "reports_fallbacks", False)
    return edit(region, jaxpr)


def _may_redo(equation: JaxprEqn, region: Region) -> bool:
    """Returns whether an equation is a loop that can take its operands rounded in another way."""
    if not (region.has_loop(equation) and region.of(equation) is Region.INSIDE):
        return False
    return not any(map(is_tie_prone, every_equation(opened(equation.params["jaxpr"])[0])))


def _is_direct(loop: JaxprEqn) -> bool:
    return isinstance(loop.params["unroll"], DirectUnroll)


def _decided(
    loop: JaxprEqn, used: Sequence[bool], for_loops: set[Var], region: Region, situation: Situation
) -> CompiledLoop | JaxRoute:
    target = situation.kernel_target
    avals: list[Any] = [x.aval for x in (*loop.invars, *loop.outvars)]
    if not isinstance(target, Target):
        return JaxRoute("loops are compiled only for a GPU")
    if not target.has_kernels:
        return JaxRoute(f"the kernels need sm_{OLDEST_CAPABILITY} or later", "use a newer card")
    if region is Region.CAUGHT and situation.for_export:
        return JaxRoute(costs.EXPORT_IS_PLAIN)
    if _compat.has_side_effects(loop) or not all(hasattr(aval, "sharding") for aval in avals):
        return JaxRoute("the body has side effects", _FIX)
    if not isinstance(loop.params["unroll"], int):
        return JaxRoute("`unroll` is not an integer")
    if any(each.primitive is BACKWARD.primitive for each in opened(loop.params["jaxpr"])[0].eqns):
        # Eviction would run all the slabs of states at once, and the loop is there to save memory.
        return JaxRoute("the body holds the gradient of a selective scan")
    results = compress(avals[len(loop.invars) :], used)
    if loop.params["length"] == 0 or all(0 in y.shape for y in results):
        return JaxRoute(costs.NO_WORK)
    is_split = costs.may_be_split(avals, situation)
    if situation.for_export and is_split and not is_explicit(mesh_of(avals)):
        return JaxRoute(costs.EXPORT_GATHERS)
    theirs = Rewriter(situation).rewritten(loop.params["jaxpr"], Region.FOREIGN)
    plain = loop.replace(params=loop.params | {"jaxpr": theirs})
    try:
        found = compiled(plain, used, _RULES, target, is_split, for_loops)
    except Unsupported as error:
        return JaxRoute(error.about("the body"), _FIX)
    if not found.calls:
        return JaxRoute(costs.NO_WORK)
    if not _is_direct(loop) and found.seconds > _seconds_in_xla(found, loop.params["unroll"]):
        return JaxRoute("XLA's loop is likely to be faster")
    return found


def _seconds_in_xla(loop: CompiledLoop, unroll: int) -> float:
    """Estimates XLA's loop, which launches kernels at each step and keeps its state in memory."""
    body, tuning = loop.body, in_force(Tuning)
    own = sum(each.name.startswith(_UNFUSED) for each in body.equations)
    streams = sum(map(loop.nbytes, {*body.xs, *body.ys}))
    state = sum(loop.nbytes(carry.before) for carry in body.carries)
    is_straight = unroll == 0 or unroll >= body.length
    if is_straight and not own and body.length < tuning.fused_steps:
        return 0
    kernels = body.length * (2 * own + 1 + len(body.ys))
    turns = 0 if is_straight else body.length / unroll
    launching = kernels * tuning.launch_seconds + turns * tuning.turn_seconds
    return launching + (streams + 2 * state) / tuning.bytes_per_second


def _note(loop: JaxprEqn, objection: str | None) -> Note:
    operands, results = ([x.aval for x in xs] for xs in list[Any]([loop.invars, loop.outvars]))
    return Note("scan", operands, results, objection, loop.source_info)


def _in_place_of(loop: JaxprEqn, used: Sequence[bool], found: CompiledLoop) -> list[JaxprEqn]:
    """Returns the equations that compute a loop's results, in the loop's own variables."""
    closed, note, equations = found.traced(loop), _note(loop, None), list[JaxprEqn]()
    results = [y for y, is_used in zip(loop.outvars, used, strict=True) if is_used]
    own = dict(zip(closed.jaxpr.outvars, results, strict=True))
    outside = FusionNote([], (f"{e.name}: {why}" for e, why in found.evicted.items()))

    def append(equation: JaxprEqn, inputs: list[Any]) -> list[Var]:
        outputs = [own.get(y) or Var(y.aval) for y in equation.outvars]
        equation = noted(equation, note).replace(invars=inputs, outvars=outputs)
        is_kernel = equation.primitive is LOOP.primitive
        equations.append(with_note(equation, outside) if is_kernel else equation)
        return outputs

    pairs = zip(closed.jaxpr.constvars, closed.consts, strict=True)
    constants = [append(constant(x.aval, value), [])[0] for x, value in pairs]
    interpret(closed.jaxpr, constants, loop.invars, append, lambda literal: literal)
    return equations

"""This module takes each jaxpr of a program through the steps of fusion."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

from jax.extend.core import Jaxpr, JaxprEqn

from jaxgpu._loop.primitive import LOOP
from jaxgpu._program.model import Kernel
from jaxgpu._program.target import Target
from jaxgpu._rewrite.costs import Situation, may_be_split
from jaxgpu._rewrite.fusion import meshes
from jaxgpu._rewrite.fusion.code import Code, is_ours
from jaxgpu._rewrite.fusion.convolutions import with_convolutions
from jaxgpu._rewrite.fusion.einsums import as_product
from jaxgpu._rewrite.fusion.exclusive import exclusive_scan
from jaxgpu._rewrite.fusion.extents import narrowed
from jaxgpu._rewrite.fusion.fuser import fused
from jaxgpu._rewrite.fusion.in_place import carried, in_place
from jaxgpu._rewrite.fusion.inline import flattened
from jaxgpu._rewrite.fusion.loops import with_fused_loops
from jaxgpu._rewrite.fusion.primitive import FUSED
from jaxgpu._rewrite.fusion.selective import with_selective_scans
from jaxgpu._rewrite.fusion.simplify import simplified
from jaxgpu._rewrite.walk import Region, bodies, has_work, with_bodies
from jaxgpu._runtime.explicit_mesh import is_explicit, mesh_of
from jaxgpu._runtime.operation import FusibleOperation
from jaxgpu._runtime.primitive import OPERATIONS, params_of
from jaxgpu._runtime.routes import KernelRoute, choose_route, faster_in_xla, without_plan
from jaxgpu._scan.primitive.recurrence import RECURRENCE


def runs_cuda(situation: Situation) -> bool:
    """Returns whether a program's kernels are compiled as it is, and so can take fused code."""
    return isinstance(situation.kernel_target, Target)


def with_fusion(jaxpr: Jaxpr, region: Region, situation: Situation) -> Jaxpr:
    """Fuses code into the operations within `accelerate`, once they are all ours.

    The CPU's kernels take no code, so there it only finds selective scans.
    """
    has_rules = runs_cuda(situation) or _has_recurrence(_distinct_equations(jaxpr, set()))
    return _Walker(situation).jaxpr(jaxpr, region) if has_rules else jaxpr


def kernels_of(jaxpr: Jaxpr, situation: Situation) -> Iterator[Kernel]:
    """Yields the kernels of the calls whose shards are known, so that all can compile at once."""
    for call in filter(is_ours, _distinct_equations(jaxpr, set())):
        if not may_be_split([x.aval for x in (*call.invars, *call.outvars)], situation):
            route = choose_route(*_arguments(call, situation))
            yield from route.program.kernels if isinstance(route, KernelRoute) else ()


def _distinct_equations(jaxpr: Jaxpr, seen: set[Jaxpr]) -> Iterator[JaxprEqn]:
    """Yields a program's equations, and enters each body once however many equations share it."""
    seen.add(jaxpr)
    for equation in jaxpr.eqns:
        yield equation
        for body in bodies(tuple(equation.params.values())):
            yield from () if body in seen else _distinct_equations(body, seen)


def _arguments(call: JaxprEqn, situation: Situation) -> Any:
    avals = [x.aval for x in call.invars]
    return OPERATIONS[call.primitive], avals, params_of(call), situation.platform, situation.target


def _has_recurrence(equations: Iterable[JaxprEqn]) -> bool:
    return any(each.primitive is RECURRENCE.primitive for each in equations)


def _simplified(code: Code) -> Code:
    return simplified(code.rewritten(partial(as_product, code)))


class _Walker:
    def __init__(self, situation: Situation) -> None:
        self._situation, self._target = situation, situation.kernel_target
        self._done: dict[tuple[Any, ...], Jaxpr] = {}
        self._known: dict[tuple[Jaxpr, Region], bool] = {}

    def jaxpr(self, jaxpr: Jaxpr, region: Region, parent: JaxprEqn | None = None) -> Jaxpr:
        if not has_work(jaxpr, region, self._known):
            return jaxpr
        carries = carried(parent, jaxpr) if parent else {}
        if (key := (jaxpr, region, *carries)) not in self._done:
            code = flattened(jaxpr, lambda equation: region.of(equation) is Region.INSIDE)
            if isinstance(target := self._target, Target):
                if self._calls(code) or any(e.primitive is LOOP.primitive for e in code.equations):
                    code = self._prepared(code)
                equations = fused(code, self._calls(code), self._situation)
                equations = with_fused_loops(equations, code.results, code.is_open, target)
                pairs = {jaxpr.invars[i]: code.results[j] for i, j in carries.items()}
                equations = self._in_place(equations, region, code.results, pairs, target)
                results = code.results
            else:
                equations, results = self._with_selective_scans(code) or (jaxpr.eqns, jaxpr.outvars)
            self._done[key] = jaxpr.replace(
                eqns=[self._within(equation, region) for equation in equations],
                outvars=results,
                debug_info=jaxpr.debug_info,
            )
        return self._done[key]

    def _in_place(
        self,
        equations: list[JaxprEqn],
        region: Region,
        results: list[Any],
        carries: dict[Any, Any],
        target: Target,
    ) -> list[JaxprEqn]:
        situation = self._situation
        calls = [
            each
            for each in equations
            if each.primitive is FUSED.primitive
            or (region.of(each) is Region.INSIDE and self._takes_code(each))
            if meshes.split_axes(each, situation) is None
        ]
        return in_place(equations, calls, results, carries, target)

    def _within(self, equation: JaxprEqn, region: Region) -> JaxprEqn:
        edit = partial(self.jaxpr, region=region.of_bodies(equation), parent=equation)
        params = {name: with_bodies(value, edit) for name, value in equation.params.items()}
        edited: JaxprEqn = equation.replace(params=params)
        return edited

    def _prepared(self, code: Code) -> Code:
        code = with_selective_scans(_simplified(code), self._is_local)
        if any(meshes.split_axes(call, self._situation) is not None for call in self._calls(code)):
            code = meshes.with_ranks_raised_first(code)
        else:
            code = code.rewritten(lambda new, old, _: exclusive_scan(code, new, old))
        return with_convolutions(narrowed(code, self._is_whole), self._is_whole)

    def _with_selective_scans(self, code: Code) -> tuple[list[JaxprEqn], list[Any]] | None:
        """Returns the new equations and results, or None if the code has no selective scan."""
        code = _simplified(code) if _has_recurrence(code.equations) else code
        new = with_selective_scans(code, self._is_local)
        return None if new is code else (new.equations, new.results)

    def _calls(self, code: Code) -> list[JaxprEqn]:
        return [each for each in code.equations if code.is_open(each) and self._takes_code(each)]

    def _is_local(self, call: JaxprEqn) -> bool:
        return self._takes_code(call) and meshes.split_axes(call, self._situation) is None

    def _is_whole(self, call: JaxprEqn) -> bool:
        return self._takes_code(call) and meshes.is_whole(call, self._situation)

    def _takes_code(self, call: JaxprEqn) -> bool:
        situation = self._situation
        if not isinstance(OPERATIONS.get(call.primitive), FusibleOperation):
            return False
        # An export gathers the arrays of a call along the automatic axes of a mesh.
        is_split = meshes.split_axes(call, situation) is not None
        gathers = (
            situation.for_export
            and is_split
            and not is_explicit(mesh_of(list[Any](x.aval for x in call.invars)))
        )
        arguments = _arguments(call, situation)
        return not (gathers or without_plan(*arguments) or faster_in_xla(*arguments))

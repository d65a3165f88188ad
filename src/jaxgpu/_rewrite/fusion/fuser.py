"""This module puts a fused call in place of each operation in some Code, and the code around it."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

from jax import lax
from jax.extend.core import JaxprEqn, Var

from jaxgpu._fft.axis_transforms import AxisTransform, Kind
from jaxgpu._fft.problem import precision_of
from jaxgpu._program.target import Target
from jaxgpu._rewrite.costs import Situation
from jaxgpu._rewrite.fusion import meshes
from jaxgpu._rewrite.fusion.code import (
    Code,
    bytes_of,
    is_ours,
    needed,
    size_of,
    variables,
)
from jaxgpu._rewrite.fusion.epilogues import Search
from jaxgpu._rewrite.fusion.line_sums import summation
from jaxgpu._rewrite.fusion.site import Site
from jaxgpu._rewrite.fusion.tuning import Tuning
from jaxgpu._rewrite.fusion.work import Estimator, Uses
from jaxgpu._rewrite.notes import FusionNote, with_note
from jaxgpu._runtime.operation import FusibleOperation, FusionSites
from jaxgpu._runtime.primitive import OPERATIONS, params_of
from jaxgpu._runtime.tuning import in_force
from jaxgpu._scalar.arrays.pull import dtype_of, shape_of
from jaxgpu._scalar.arrays.push import SUMS
from jaxgpu._scalar.ir import Unsupported


def fused(code: Code, calls: Sequence[JaxprEqn], situation: Situation) -> list[JaxprEqn]:
    """Returns the equations of the code, with whatever pays fused into each of `calls`."""
    fuser, equations = _Fuser(code, calls, situation), list(code.equations)
    replacements = {id(call): fuser.fuse(call) for call in calls}
    made = {y for each in replacements.values() for y in each[-1].outvars}
    kept = [
        new
        for old in equations
        for new in replacements.get(id(old), [] if made.intersection(old.outvars) else [old])
    ]
    return fuser.with_barriers(needed(kept, code.results))


def _is_packed(transform: AxisTransform) -> bool:
    """Returns whether a block holds a line's real values two to a point."""
    return transform.kind in (Kind.TO_HALF, Kind.FROM_HALF) and transform.n % 2 == 0


class _Fuser:
    def __init__(self, code: Code, calls: Sequence[JaxprEqn], situation: Situation) -> None:
        self._code, self._situation, self._tuning = code, situation, in_force(Tuning)
        self._uses = Uses(code)
        self._estimator = functools.cache(
            functools.partial(Estimator, self._uses, tuning=self._tuning)
        )
        self._positions = {id(equation): i for i, equation in enumerate(code.equations)}
        self._waits: dict[Var, int] = {}
        """Each array needs the call or the effect at this position, and no later one."""
        self._transposes = any(each.primitive.name == "transpose" for each in code.equations)
        fixed = set(map(id, calls))
        for position, equation in enumerate(code.equations):
            latest = max((self._waits.get(x, -1) for x in variables(equation.invars)), default=-1)
            is_fixed = id(equation) in fixed or equation.effects
            self._waits.update(dict.fromkeys(equation.outvars, position if is_fixed else latest))

    def fuse(self, call: JaxprEqn) -> list[JaxprEqn]:
        """Returns the equations that replace a call. The last of them is the new call."""
        operation, avals = OPERATIONS[call.primitive], list[Any](x.aval for x in call.invars)
        assert isinstance(operation, FusibleOperation)
        sites, tuning = operation.fusion_sites(avals, params_of(call)), self._tuning
        limits = tuning.staged if sites.is_staged else tuning.in_registers
        split = meshes.split_axes(call, self._situation)
        choosers = [self._with_sum] * (sites.may_add_lines and split is None) + [
            self._with_epilogue
        ]
        swapping = (True, False) if self._may_swap(call, sites) else (False,)
        for choose, swaps in itertools.product(choosers, swapping):
            estimator = self._estimator(limits, split, swaps)
            try:
                equations = choose(estimator, call, sites)
                break
            except Unsupported as error:
                equations = [with_note(call, FusionNote([], [f"all: {error.about('the code')}"]))]
        stored = variables([*equations[-1].invars, *equations[-1].outvars])
        self._uses.stored |= {
            x: self._uses.stored.get(x) for x in stored if x not in estimator.reasons
        }
        return equations

    def _may_swap(self, call: JaxprEqn, sites: FusionSites) -> bool:
        """Returns whether a block could hold enough of a call's rows to move them as columns."""
        arrays = [*call.invars, *call.outvars]
        length = max(shape_of(x)[sites.rank - 1] for x in arrays)
        numbers = self._tuning.least_run_bytes // min(dtype_of(x).itemsize for x in arrays)
        nbytes = length * numbers * precision_of(*map(dtype_of, arrays)).itemsize
        if any(map(_is_packed, getattr(params_of(call), "transforms", ()))):
            nbytes //= 2
        has_rows = not sites.is_staged and tuple(params_of(call).axes) == (sites.rank - 1,)
        return has_rows and self._transposes and nbytes <= self._tuning.swapped_tile_bytes

    def _with_sum(self, estimator: Estimator, call: JaxprEqn, sites: FusionSites) -> list[JaxprEqn]:
        """Fuses a call together with a sum of its lines, or raises Unsupported."""
        before = self._downstream(call, call.outvars, self._uses.is_pullable)
        site = Site(estimator, call, sites, found := summation(estimator, call, before))
        site.choose_prologues()
        if found.hop:
            (y,) = found.total.outvars
            after = self._downstream(
                call, [y], lambda each: self._may_push(each) and not estimator.is_scattering(each)
            )
            site.choose_epilogue(Search(estimator, [y], after, len(shape_of(y))).best())
        target = self._situation.kernel_target
        assert isinstance(target, Target)
        return site.equations(target)

    def _with_epilogue(
        self, estimator: Estimator, call: JaxprEqn, sites: FusionSites
    ) -> list[JaxprEqn]:
        site = Site(estimator, call, sites)
        site.choose_prologues()
        if results := [call.outvars[index] for index in sites.results]:
            downstream = self._downstream(call, results, self._may_push)
            groups = sites.may_group and meshes.may_group(call, sites.rank, self._situation)
            ranks = [sites.rank, sites.rank - 1] if groups else [sites.rank]
            searches = (Search(estimator, results, downstream, rank).best() for rank in ranks)
            site.choose_epilogue(min(searches, key=lambda epilogue: epilogue.cost))
        return site.equations()

    def with_barriers(self, equations: Sequence[JaxprEqn]) -> list[JaxprEqn]:
        """Returns the equations with a barrier after each array that XLA must store at once.

        Without one, XLA may compute an array only after a later call, and keep all its operands
        until then. It may also compute twice what a call compares, and round the two differently.
        """
        waits = self._waits
        lasting = {
            x
            for equation in equations
            if not is_ours(equation)
            for x in variables(equation.invars)
            if any(0 <= waits.get(x, -1) < waits.get(y, -1) for y in equation.outvars)
            and (self._uses.stored.get(x) or self._frees_memory(x))
        }
        for call in filter(is_ours, equations):
            lasting |= self._uses.compared.intersection(variables(call.invars))
        found = []
        for equation in equations:
            if is_ours(equation) or lasting.isdisjoint(equation.outvars):
                found.append(equation)
            else:
                inner = [Var(y.aval) for y in equation.outvars]
                barrier = equation.replace(primitive=lax.optimization_barrier_p, params={})
                found += [equation.replace(outvars=inner), barrier.replace(invars=list[Any](inner))]
        return found

    def _frees_memory(self, x: Var) -> bool:
        """Returns whether a large array is made from several that nothing needs any later."""
        if bytes_of(x) < self._tuning.freed_bytes:
            return False

        def ends_here(z: Var) -> bool:
            readers = self._code.readers[z]
            waits = (self._waits.get(y, -1) for each in readers if each for y in each.outvars)
            return z in self._waits and None not in readers and max(waits) <= self._waits[x]

        loads = self._estimator(self._tuning.staged, None, False).work(x).loads
        freed = [bytes_of(z) for z in {z for z, _ in loads} - {x} if ends_here(z)]
        return len(freed) > 1 and sum(freed) >= 2 * bytes_of(x)

    def _downstream(
        self, call: JaxprEqn, results: Sequence[Var], is_wanted: Callable[[JaxprEqn], bool]
    ) -> list[JaxprEqn]:
        """Returns the wanted equations that need some results, and nothing later than a call."""
        code, position = self._code, self._positions[id(call)]
        arrays, found = set(results), list[JaxprEqn]()
        readers = (reader for y in results for reader in code.readers[y] if reader)
        waiting = {self._positions[id(reader)] for reader in readers}
        while waiting and len(found) < self._tuning.downstream_equations:
            waiting.remove(first := min(waiting))
            equation = code.equations[first]
            others = [x for x in variables(equation.invars) if x not in arrays]
            if (
                is_wanted(equation)
                and all(self._waits.get(x, -1) < position for x in others)
                and size_of(y := equation.outvars[0])
            ):
                found.append(equation)
                arrays.add(y)
                waiting |= {self._positions[id(reader)] for reader in code.readers[y] if reader}
        return found

    def _may_push(self, equation: JaxprEqn) -> bool:
        is_sum = self._code.is_open(equation) and equation.primitive.name in SUMS
        is_fusible = is_sum or self._uses.is_pullable(equation)
        return is_fusible and not self._uses.needs_memory(equation)

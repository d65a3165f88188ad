"""This module puts a fused call in place of each operation in some Code, and the code around it."""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from jax import lax
from jax.extend.core import JaxprEqn, Var

from jaxgpu._rewrite.costs import Situation
from jaxgpu._rewrite.fusion import meshes
from jaxgpu._rewrite.fusion.code import (
    Code,
    bytes_of,
    is_ours,
    is_reshape,
    needed,
    size_of,
    variables,
)
from jaxgpu._rewrite.fusion.epilogues import Epilogue, Search
from jaxgpu._rewrite.fusion.primitive import FUSED, FusedParams
from jaxgpu._rewrite.fusion.tuning import Tuning
from jaxgpu._rewrite.fusion.work import Estimator, Uses, Work
from jaxgpu._rewrite.notes import FusionNote, with_note
from jaxgpu._runtime.operation import FusibleOperation, FusionSites
from jaxgpu._runtime.primitive import OPERATIONS, params_of
from jaxgpu._runtime.tuning import in_force
from jaxgpu._scalar.arrays.function import ARGUMENT, LOAD, STORE, Array, ArrayFunction
from jaxgpu._scalar.arrays.pull import IDENTITIES, Puller, dtype_of, shape_of
from jaxgpu._scalar.arrays.push import SUMS, Pusher, places
from jaxgpu._scalar.arrays.roll import ROLL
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


def _array(x: Any) -> Array:
    return Array(shape_of(x), dtype_of(x))


def _name(equation: JaxprEqn) -> str:
    return "roll" if equation.primitive is ROLL else str(equation.primitive.name)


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
        estimator = self._estimator(limits, meshes.split_axes(call, self._situation))
        site = _Site(estimator, call, sites)
        site.choose_prologues()
        if results := [call.outvars[index] for index in sites.results]:
            downstream = self._downstream(call, results)
            groups = sites.may_group and meshes.may_group(call, sites.rank, self._situation)
            ranks = range(sites.rank, sites.rank - 1 - groups, -1)
            searches = (Search(estimator, results, downstream, rank).best() for rank in ranks)
            site.choose_epilogue(min(searches, key=lambda epilogue: epilogue.cost))
        try:
            equations = site.equations()
        except Unsupported as error:
            equations = [with_note(call, FusionNote([], [f"all: {error.about('the code')}"]))]
        stored = variables([*equations[-1].invars, *equations[-1].outvars])
        self._uses.stored |= {
            x: self._uses.stored.get(x) for x in stored if x not in estimator.reasons
        }
        return equations

    def with_barriers(self, equations: Sequence[JaxprEqn]) -> list[JaxprEqn]:
        """Makes XLA store some arrays that it would only compute after a later call.

        It would keep all their operands until then. Nor may it compute twice what a call compares,
        as the two could differ by a rounding.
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

        sources = {z for z, _ in self._estimator(self._tuning.staged, None).work(x).loads} - {x}
        return sum(bytes_of(z) for z in sources if ends_here(z)) >= 2 * bytes_of(x)

    def _downstream(self, call: JaxprEqn, results: Sequence[Var]) -> list[JaxprEqn]:
        """Returns the fusible equations that need a call's results and nothing that comes later."""
        code, position = self._code, self._positions[id(call)]
        arrays, found = set(results), list[JaxprEqn]()
        readers = (reader for y in results for reader in code.readers[y] if reader)
        waiting = {self._positions[id(reader)] for reader in readers}
        while waiting and len(found) < self._tuning.downstream_equations:
            waiting.remove(first := min(waiting))
            equation = code.equations[first]
            is_sum = code.is_open(equation) and equation.primitive.name in SUMS
            others = [x for x in variables(equation.invars) if x not in arrays]
            if (
                (is_sum or self._uses.is_pullable(equation))
                and not self._uses.needs_memory(equation)
                and all(self._waits.get(x, -1) < position for x in others)
                and size_of(y := equation.outvars[0])
            ):
                found.append(equation)
                arrays.add(y)
                waiting |= {self._positions[id(reader)] for reader in code.readers[y] if reader}
        return found


class _Site:
    """A site gathers what is fused into one call."""

    def __init__(self, estimator: Estimator, call: JaxprEqn, sites: FusionSites) -> None:
        self._estimator, self._call, self._sites = estimator, call, sites
        self._prologues: list[tuple[int, ...]] = []
        self._epilogue: Epilogue | None = None
        self._loaded: dict[Var, int] = {}
        self._fused: list[str] = []
        self._stopped: dict[Var, str] = {}

    def choose_prologues(self) -> None:
        estimator, call = self._estimator, self._call
        operation, size = OPERATIONS[call.primitive], size_of(call.outvars[0])
        for group in self._sites.prologues:
            operands = {i: x for i in group if isinstance(x := call.invars[i], Var)}
            for index, x in operands.items():
                if operation.broadcasts(index, params_of(call)) and not self._sites.is_staged:
                    estimator.store_if_repeated(x, size)
            computed = {i: x for i, x in operands.items() if self._is_computed(x)}
            self._note_reasons(x for i, x in operands.items() if i not in computed)
            if not computed:
                continue
            work = Work.together(map(estimator.work, computed.values()))
            arrays = list(computed.values())
            if reason := estimator.excess(work, size_of(arrays[0])) or self._loss(work, arrays):
                self._stopped |= dict.fromkeys(computed.values(), reason)
            else:
                self._prologues.append(tuple(computed))
                self._note_reasons(x for x, _ in work.loads)

    def _is_computed(self, x: Any) -> bool:
        """Returns whether fused code could make an array that is not just another's memory."""
        while (equation := self._estimator.definition(x)) and (
            is_reshape(equation) or equation.primitive.name in IDENTITIES
        ):
            if not isinstance(x := equation.invars[0], Var):
                return False
        return equation is not None

    def _loss(self, work: Work, operands: Sequence[Var]) -> str | None:
        """Objects if a prologue would only have XLA store other arrays in place of the operands."""
        estimator, tuning = self._estimator, self._estimator.tuning
        forced = {x for x, _ in work.loads if x in estimator.reasons}
        saved = 2 * (sum(map(bytes_of, set(operands))) - sum(map(bytes_of, forced)))
        saved += 0 if forced else tuning.launch_bytes
        arithmetic = work.instructions * size_of(operands[0]) * tuning.instruction_bytes
        if saved > arithmetic:
            return None
        self._note_reasons(forced)
        return "it would save too little memory traffic"

    def _note_reasons(self, arrays: Iterable[Var]) -> None:
        for x in arrays:
            if reason := self._estimator.reasons.get(x) or self._estimator.uses.stored.get(x):
                self._stopped[x] = reason

    def choose_epilogue(self, epilogue: Epilogue) -> None:
        self._stopped |= epilogue.reasons
        if not all(is_reshape(e) or e.primitive.name in IDENTITIES for e in epilogue.equations):
            self._epilogue = epilogue
            self._estimator.uses.pushed.update(map(id, epilogue.equations))

    def equations(self) -> list[JaxprEqn]:
        """Returns the equations that replace the call, or raises Unsupported."""
        call, stored = self._call, list(self._epilogue.stored if self._epilogue else ())
        prologues = tuple(map(self._prologue, self._prologues))
        epilogue = self._epilogue and self._pushed(self._epilogue)
        makers = ((self._estimator.code.maker(x), reason) for x, reason in self._stopped.items())
        stopped = [f"{_name(maker)}: {reason}" for maker, reason in makers if maker]
        call = with_note(call, FusionNote(self._fused, stopped)) if stopped or self._fused else call
        if not (prologues or epilogue):
            return [call]
        operation, arrays = OPERATIONS[call.primitive], tuple(map(_array, call.invars))
        params = FusedParams(
            operation.name, params_of(call), arrays, prologues, epilogue, tuple(map(_array, stored))
        )
        operands = [*(call.invars[index] for index in params.plain), *self._loaded]
        results = [*params.kept(call.outvars), *stored]
        functions = [*prologues, *filter(None, [epilogue])]
        constants = [node for each in functions for node in each.nodes if node.op == ARGUMENT]
        count = len(operands) + len(results) + sum(-(-n.dtype.itemsize // 8) for n in constants)
        if not operands or count > self._estimator.tuning.arguments:
            raise Unsupported(
                f"the kernel would take {count if operands else 'no'} arrays and numbers"
            )
        before = Code()
        if self._estimator.split is not None:
            params = self._for_mesh(params, operands, results)
            operands = [
                before.reshaped(call, x, [1] * params.rank) if len(shape_of(x)) < params.rank else x
                for x in operands
            ]
        call = call.replace(primitive=FUSED.primitive, params={"params": params})
        return [*before.equations, call.replace(invars=operands, outvars=results)]

    def _for_mesh(
        self, params: FusedParams, operands: list[Any], results: list[Any]
    ) -> FusedParams:
        """Says which axes devices may split, and checks that the code is aligned along them."""
        axes = meshes.partitioned_axes([*operands, *results]).union(self._estimator.split or ())
        fusion = params.fusion([x.aval for x in operands])
        is_coupled = not axes.isdisjoint(params.operation.coupled_axes(params.params))
        rank = self._sites.rank if is_coupled else max(axes, default=-1) + 1
        for code in filter(None, (*fusion.prologues, fusion.epilogue)):
            shapes = {LOAD: [x.shape for x in code.loaded], STORE: [y.shape for y in code.stored]}
            lacks_axes = any(len(shape_of(x)) < rank for x in results) or any(
                len(shape_of(x)) < rank and size_of(x) > 1 for x in operands
            )
            if lacks_axes or not meshes.is_aligned(code.function, code.domain, shapes, axes):
                raise Unsupported("it is not aligned along an axis that devices may split")
        specs = tuple(tuple(y.aval.sharding.spec) for y in results)
        return replace(params, specs=specs, rank=rank, axes=params.params.axes * is_coupled)

    def _puller(self, equations: list[JaxprEqn]) -> Puller:
        """Returns a Puller that adds the equations which it uses to a list."""

        def definition(x: Var) -> JaxprEqn | None:
            equation = self._estimator.definition(x)
            equations.extend(filter(None, [equation]))
            return equation

        return Puller(definition, self._loaded)

    def _prologue(self, indices: Sequence[int]) -> ArrayFunction:
        equations, rank = list[JaxprEqn](), self._sites.rank
        puller, arrays = self._puller(equations), [self._call.invars[i] for i in indices]
        nodes = [puller.element(x, at) for x in arrays for at in places(puller, shape_of(x), rank)]
        self._describe("before", equations[::-1])
        return ArrayFunction.of(puller.graph, nodes, indices, rank)

    def _pushed(self, epilogue: Epilogue) -> ArrayFunction:
        equations, indices = list[JaxprEqn](), self._sites.results
        results = [self._call.outvars[index] for index in indices]
        pusher = Pusher(self._puller(equations), results, epilogue.rank)
        for equation in epilogue.equations:
            pusher.push(equation)
            equations.append(equation)
        stores = [node for i, y in enumerate(epilogue.stored) for node in pusher.stores(y, i)]
        self._describe("after", equations)
        return ArrayFunction.of(pusher.graph, stores, indices, epilogue.rank)

    def _describe(self, side: str, equations: Sequence[JaxprEqn]) -> None:
        names = dict.fromkeys(_name(each) for each in equations if not is_reshape(each))
        self._fused.append(f"{side}: {', '.join(names)}")

"""This module builds the fused call that replaces one operation and the code around it."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from jax.extend.core import JaxprEqn, Var

from jaxgpu._program.target import Target
from jaxgpu._rewrite.fusion import meshes
from jaxgpu._rewrite.fusion.code import (
    Code,
    array_of,
    bytes_of,
    is_ours,
    is_reshape,
    name_of,
    size_of,
)
from jaxgpu._rewrite.fusion.epilogues import Epilogue
from jaxgpu._rewrite.fusion.line_sums import Summation
from jaxgpu._rewrite.fusion.primitive import FUSED, FusedParams
from jaxgpu._rewrite.fusion.work import Estimator, Work
from jaxgpu._rewrite.notes import FusionNote, with_note
from jaxgpu._runtime.operation import FusionSites
from jaxgpu._runtime.primitive import OPERATIONS, params_of
from jaxgpu._scalar.arrays.function import ARGUMENT, LOAD, STORE, ArrayFunction, LineSum
from jaxgpu._scalar.arrays.pull import IDENTITIES, Puller, can_pull, shape_of
from jaxgpu._scalar.arrays.push import Pusher, places
from jaxgpu._scalar.ir import Unsupported

_NO_FORM = "fused code has no form of it"


def _lacks_form(equation: JaxprEqn | None) -> bool:
    """Returns whether an equation is one of XLA's that no kernel of ours could run."""
    return equation is not None and not (is_ours(equation) or can_pull(equation))


class Site:
    """A Site gathers what is fused into one call."""

    def __init__(
        self,
        estimator: Estimator,
        call: JaxprEqn,
        sites: FusionSites,
        summation: Summation | None = None,
    ) -> None:
        self._summation = summation
        self._results = (summation.total if summation else call).outvars
        self._estimator, self._call, self._sites = estimator, call, sites
        self._prologues: list[tuple[int, ...]] = []
        self._epilogue: Epilogue | None = None
        self._loaded: dict[Var, int] = {}
        self._fused: list[str] = []
        self._transposing: list[ArrayFunction] = []
        self._stopped: dict[Var, str] = {}

    def choose_prologues(self) -> None:
        estimator, call = self._estimator, self._call
        operation, size = OPERATIONS[call.primitive], size_of(call.outvars[0])
        for group in self._sites.prologues:
            operands = {i: x for i in group if isinstance(x := call.invars[i], Var)}
            for index, x in operands.items():
                if operation.broadcasts(index, params_of(call)) and not self._sites.is_staged:
                    estimator.store_if_repeated(
                        x, size, estimator.tuning.repeated_instruction_bytes
                    )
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
            elif _lacks_form(self._maker(x)):
                self._stopped[x] = _NO_FORM

    def choose_epilogue(self, epilogue: Epilogue) -> None:
        readers = (reader for y in epilogue.stored for reader in self._estimator.code.readers[y])
        unfusible = (y for each in readers if each and _lacks_form(each) for y in each.outvars[:1])
        self._stopped |= dict.fromkeys(unfusible, _NO_FORM) | dict(epilogue.reasons)
        if not all(is_reshape(e) or e.primitive.name in IDENTITIES for e in epilogue.equations):
            self._epilogue = epilogue

    def _maker(self, x: Any) -> JaxprEqn | None:
        """Returns the equation that makes an array's elements, behind any that only adds axes."""
        maker = self._estimator.code.maker(x) if isinstance(x, Var) else None
        if maker and is_reshape(maker):
            before, after = ([n for n in shape_of(z) if n > 1] for z in (maker.invars[0], x))
            return self._maker(maker.invars[0]) if before == after else maker
        return maker

    def equations(self, target: Target | None = None) -> list[JaxprEqn]:
        """Returns the equations that replace the call, or raises Unsupported.

        With a `target`, the planner has its say too.
        """
        call, stored = self._call, list(self._epilogue.stored if self._epilogue else ())
        prologues = tuple(map(self._prologue, self._prologues))
        line_sum = self._summation and self._line_sum(self._summation)
        epilogue = self._epilogue and self._pushed(self._epilogue)
        makers = ((self._maker(x), reason) for x, reason in self._stopped.items())
        stopped = [f"{name_of(maker)}: {reason}" for maker, reason in makers if maker]
        stopped += filter(None, [self._sites.objection])
        call = with_note(call, FusionNote(self._fused, stopped)) if stopped or self._fused else call
        if not (prologues or epilogue or line_sum):
            return [call]
        operation, arrays = OPERATIONS[call.primitive], tuple(map(array_of, call.invars))
        params = FusedParams(
            operation.name,
            params_of(call),
            arrays,
            prologues,
            epilogue,
            tuple(map(array_of, stored)),
            line_sum=line_sum,
        )
        operands = [*(call.invars[index] for index in params.plain), *self._loaded]
        results = [*params.kept(self._results), *stored]
        codes = params.fusion([x.aval for x in operands]).codes
        constants = [node for code in codes for node in code.function.nodes if node.op == ARGUMENT]
        count = len(operands) + len(results) + sum(-(-n.dtype.itemsize // 8) for n in constants)
        if not operands or count > self._estimator.tuning.arguments:
            raise Unsupported(
                f"the kernel would take {count if operands else 'no'} arrays and numbers"
            )
        for code in codes:
            if code.function in self._transposing and code.directions.keys() != {-2}:
                raise Unsupported("its arrays are dense along different axes")
        if target:
            FUSED.plan(list[Any](x.aval for x in operands), target, params)
        before = Code()
        if self._estimator.split is not None:
            params = self._for_mesh(params, operands, results)
            operands = [
                before.reshaped(call, x, [1] * params.rank) if len(shape_of(x)) < params.rank else x
                for x in operands
            ]
        for part in (self._summation, self._epilogue):
            self._estimator.uses.pushed.update(map(id, part.equations if part else ()))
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
        for code in fusion.codes:
            shapes = {LOAD: [x.shape for x in code.loaded], STORE: [y.shape for y in code.stored]}
            lacks_axes = any(len(shape_of(x)) < rank for x in results) or any(
                len(shape_of(x)) < rank and size_of(x) > 1 for x in operands
            )
            if lacks_axes or not meshes.is_aligned(code.function, code.domain, shapes, axes):
                raise Unsupported(meshes.MISALIGNED)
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
        function = ArrayFunction.of(puller.graph, nodes, indices, rank)
        return self._noted(function, "before", equations[::-1])

    def _line_sum(self, summation: Summation) -> LineSum:
        self._note("sum", [*summation.equations, summation.total])
        return summation.line_sum(self._estimator.definition, self._loaded)

    def _pushed(self, epilogue: Epilogue) -> ArrayFunction:
        equations, indices = list[JaxprEqn](), self._sites.results
        results = [self._results[index] for index in indices]
        pusher = Pusher(self._puller(equations), results, epilogue.rank)
        for equation in epilogue.equations:
            pusher.push(equation)
            equations.append(equation)
        stores = [node for i, y in enumerate(epilogue.stored) for node in pusher.stores(y, i)]
        function = ArrayFunction.of(pusher.graph, stores, indices, epilogue.rank)
        return self._noted(function, "after", equations)

    def _note(self, side: str, equations: Sequence[JaxprEqn]) -> None:
        names = dict.fromkeys(name_of(each) for each in equations if not is_reshape(each))
        self._fused.append(f"{side}: {', '.join(names)}")

    def _noted(
        self, function: ArrayFunction, side: str, equations: Sequence[JaxprEqn]
    ) -> ArrayFunction:
        self._note(side, equations)
        if any(map(self._estimator.is_scattering, equations)):
            self._transposing.append(function)
        return function

"""This module chooses how much of the code after an operation becomes its epilogue.

More is not always better. An epilogue that stops in the middle of a gradient may have to store many
arrays, which later kernels could have made from the one result.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from jax.extend.core import JaxprEqn, Var

from jaxgpu._rewrite.fusion.code import bytes_of, is_reshape, size_of, variables
from jaxgpu._rewrite.fusion.work import STALLING, Estimator, Work
from jaxgpu._scalar.arrays.pull import Puller
from jaxgpu._scalar.arrays.push import SUMS, Pusher
from jaxgpu._scalar.arrays.roll import ROLL
from jaxgpu._scalar.ir import Unsupported


class Epilogue(NamedTuple):
    cost: float
    """This counts the epilogue's own bytes, and those of the later kernels that it affects."""
    rank: int
    equations: Sequence[JaxprEqn]
    stored: Sequence[Var]
    reasons: Mapping[Var, str]
    """These arrays follow from the stored ones, and stay with XLA for the reasons given."""


class Search:
    """A Search looks for the cheapest epilogue of some results, on a domain of that rank.

    `downstream` has the fusible equations that follow from the results, in their order. Whatever
    else they read can be computed before the operation.
    """

    def __init__(
        self,
        estimator: Estimator,
        results: Sequence[Var],
        downstream: Sequence[JaxprEqn],
        rank: int,
    ) -> None:
        self._estimator, self._uses, self._tuning = estimator, estimator.uses, estimator.tuning
        self._results, self._downstream, self._rank = results, downstream, rank
        self._arrays = [*results, *(equation.outvars[0] for equation in downstream)]
        self._reasons: dict[Var, str] = {}
        within, arrays = set(map(id, downstream)), set(self._arrays)
        self._sinks = defaultdict[int, list[Var]](list)
        """This lists the arrays that each other kernel reads, and could compute for itself."""
        self._needed = [x for x in self._arrays if self._uses.is_needed(x)]
        for x in self._arrays:
            for reader in estimator.code.readers[x]:
                if reader and id(reader) not in within and not self._uses.needs_memory(reader):
                    for kernel in self._uses.kernels_with(reader):
                        self._sinks[kernel].append(x)
        self._side = {
            id(equation): Work.together(
                estimator.operand_work(equation, index)
                for index, x in enumerate(equation.invars)
                if isinstance(x, Var) and x not in arrays
            )
            for equation in downstream
        }
        """This is the work for each equation's operands that do not follow from the results."""

    def best(self) -> Epilogue:
        pushable = self._pushable()
        prefixes = [pushable[:count] for count in range(1, len(pushable) + 1)]
        prefixes.sort(key=lambda each: (sum(map(bytes_of, self._frontier(each))), -len(each)))
        candidates = [[], self._leading_to(pushable, self._needed), pushable]
        candidates += prefixes[: self._tuning.candidates]
        best = min(map(self._costed, candidates), key=lambda each: each.cost)
        # What is worth adding may come after much that is not, as a sum of Runge-Kutta stages does.
        for x in self._frontier(pushable)[-self._tuning.candidates :]:
            wanted = [x, *(equation.outvars[0] for equation in best.equations)]
            best = min(best, self._costed(self._leading_to(pushable, wanted)), key=lambda e: e.cost)
        return best

    def _pushable(self) -> list[JaxprEqn]:
        """Returns the most equations that one epilogue can hold."""
        estimator, found, total, stalls = self._estimator, [], Work({}, {}), False
        pusher = Pusher(Puller(estimator.definition, {}), self._results, self._rank)
        arrays = set(self._arrays)
        for equation in self._downstream:
            if any(x in arrays and x not in pusher.elements for x in variables(equation.invars)):
                continue
            reason = estimator.obstacle(equation)
            if not reason:
                more = Work.together([total, self._own_work(equation)])
                reason = estimator.excess(more, size_of(self._results[0]))
                if (stalls or estimator.stalls(equation)) and more.loads:
                    reason = STALLING
            try:
                if not reason:
                    pusher.push(equation)
                    found.append(equation)
                    total, stalls = more, stalls or estimator.stalls(equation)
            except Unsupported as error:
                reason = error.about("the code")
            if reason:
                self._reasons[equation.outvars[0]] = reason
        return found

    def _own_work(self, equation: JaxprEqn) -> Work:
        return Work.together([self._side[id(equation)], self._estimator.own_work(equation)])

    def _leading_to(self, equations: Sequence[JaxprEqn], arrays: Sequence[Var]) -> list[JaxprEqn]:
        wanted, found = set(arrays), []
        for equation in reversed(equations):
            if equation.outvars[0] in wanted:
                wanted.update(variables(equation.invars))
                found.append(equation)
        return found[::-1]

    def _frontier(self, equations: Sequence[JaxprEqn]) -> list[Var]:
        """Returns the arrays that an epilogue of those equations must store."""
        within, readers = set(map(id, equations)), self._estimator.code.readers
        arrays = [*self._results, *(equation.outvars[0] for equation in equations)]
        return [x for x in arrays if not within.issuperset(map(id, readers[x]))]

    def _costed(self, equations: Sequence[JaxprEqn]) -> Epilogue:
        tuning, stored, within = self._tuning, self._frontier(equations), set(map(id, equations))
        own = Work.together(map(self._own_work, equations))
        cost = sum(map(bytes_of, stored)) + own.nbytes * tuning.late_load_factor
        freed = {x for x, _ in own.loads if self._uses.is_used_up(x, within)}
        cost -= sum(map(bytes_of, freed)) * tuning.freeing_factor
        counts = (self._own_work(e).instructions * size_of(e.outvars[0]) for e in equations)
        cost += sum(counts) * tuning.instruction_bytes * tuning.late_instruction_factor
        reads = {x: Work.of_loading(x) for x in stored}
        for equation in self._downstream:
            if id(equation) in within:
                continue
            (y,), name = equation.outvars, equation.primitive.name
            operands = [(i, x) for i, x in enumerate(equation.invars) if isinstance(x, Var)]
            parts = (reads[x].through(equation, i) for i, x in operands if x in reads)
            work = Work.together([*parts, self._side[id(equation)]])
            reads[y] = Work(work.loads, {})
            # An array is stored in any case once its loads are too many to repeat.
            if y in self._needed or name in SUMS or self._estimator.excess(reads[y], size_of(y)):
                cost += work.nbytes + bytes_of(y) + tuning.launch_bytes
                reads[y] = Work.of_loading(y)
            if name in ("concatenate", ROLL.name):
                cost += bytes_of(y) * tuning.move_factor
        cost += sum(
            Work.together(reads[x] for x in arrays).nbytes for arrays in self._sinks.values()
        )
        return Epilogue(cost, self._rank, equations, stored, self._reasons_after(stored, within))

    def _reasons_after(self, stored: Sequence[Var], within: set[int]) -> dict[Var, str]:
        """Says why each reader of the stored arrays stays with XLA. A reshape is only a view."""
        views, reasons = set(stored), {}
        for reader in self._downstream:
            if id(reader) not in within and not views.isdisjoint(variables(reader.invars)):
                if (y := reader.outvars[0]) in self._reasons or not is_reshape(reader):
                    reasons[y] = self._reasons.get(y, "it would save no memory traffic")
                else:
                    views.add(y)
        return reasons

"""This module fuses the code around a compiled loop into the loop's kernel.

A *view*, such as a transpose, only changes where the kernel loads or stores. Any other equation is
taken only if nothing else needs its operands or its result, so that no number is computed twice.
"""

import contextlib
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from jax.extend.core import JaxprEqn, Var

from jaxgpu._loop.cuda.plans import best
from jaxgpu._loop.params import LoopParams, Roots
from jaxgpu._loop.primitive import LOOP
from jaxgpu._loop.tuning import Tuning as LoopTuning
from jaxgpu._program.target import Target
from jaxgpu._rewrite.fusion.code import (
    array_of,
    bytes_of,
    has_plain_arrays,
    is_ours,
    is_reshape,
    name_of,
    needed,
    size_of,
    variables,
)
from jaxgpu._rewrite.fusion.tuning import Tuning
from jaxgpu._rewrite.fusion.work import arithmetic
from jaxgpu._rewrite.notes import FusionNote, with_note
from jaxgpu._runtime.primitive import params_of
from jaxgpu._runtime.tuning import in_force
from jaxgpu._scalar.arrays.function import ARGUMENT, LOAD, STORE, ArrayFunction
from jaxgpu._scalar.arrays.indices import COORDINATE
from jaxgpu._scalar.arrays.pull import IDENTITIES, RESHAPES, Place, Puller, can_pull, dtype_of
from jaxgpu._scalar.arrays.push import Pusher
from jaxgpu._scalar.arrays.roll import ROLL
from jaxgpu._scalar.ir import Node, Unsupported
from jaxgpu._scalar.lowering.arithmetic import ELEMENTWISE
from jaxgpu._scalar.ops import has_branch_cut

_VIEWS = frozenset(
    {"transpose", "broadcast_in_dim", "slice", "rev", "iota", *RESHAPES, *IDENTITIES}
)
_MOVES = frozenset({"pad", "concatenate", ROLL.name})


def with_fused_loops(
    equations: list[JaxprEqn],
    results: Sequence[Any],
    is_open: Callable[[JaxprEqn], bool],
    target: Target,
) -> list[JaxprEqn]:
    """Fuses what pays into each loop that a device runs whole."""

    def is_view(equation: JaxprEqn) -> bool:
        name = equation.primitive.name
        # `jaxgpu.scan` takes the transposes around it even outside `accelerate`.
        is_free = is_open(equation) or (name == "transpose" and has_plain_arrays(equation))
        return (
            is_free and name in _VIEWS and can_pull(equation) and size_of(equation.outvars[0]) > 0
        )

    def is_fusible(equation: JaxprEqn) -> bool:
        return is_view(equation) or (is_open(equation) and _has_form(equation))

    for call in [each for each in equations if each.primitive is LOOP.primitive]:
        if not params_of(call).specs:
            options = [(call, set[int]())]
            for takes in (is_view, is_fusible):
                with contextlib.suppress(Unsupported):
                    site = _Site(equations, results, call, takes)
                    if site.taken and site.taken.keys() != options[-1][1]:
                        options.append((site.fused(), set(site.taken)))
            if options[1:]:
                equations = _fastest(equations, results, call, [c for c, _ in options], target)
    return equations


def _has_form(equation: JaxprEqn) -> bool:
    name, y = equation.primitive.name, equation.outvars[0]
    if name not in ELEMENTWISE:
        return name in _MOVES
    try:
        arithmetic(equation)
    except Unsupported:
        return False
    return not has_branch_cut(name, dtype_of(y))


def _fastest(
    equations: Sequence[JaxprEqn],
    results: Sequence[Any],
    old: JaxprEqn,
    calls: Sequence[JaxprEqn],
    target: Target,
) -> list[JaxprEqn]:
    """Returns the equations with the call that leaves the least time for itself and for XLA."""
    tuning = in_force(LoopTuning)

    def with_call(call: JaxprEqn) -> list[JaxprEqn]:
        made = set(call.outvars)
        kept = (
            call if e is old else e for e in equations if e is old or made.isdisjoint(e.outvars)
        )
        return needed(list(kept), results)

    programs = list(map(with_call, calls))
    fewest = {y for equation in programs[-1] for y in equation.outvars} - set(calls[-1].outvars)
    unmoved = (e for e in equations if is_reshape(e) or e.primitive.name in IDENTITIES)
    views = {x for equation in unmoved for x in variables([*equation.invars, *equation.outvars])}

    def seconds(call: JaxprEqn) -> float:
        """XLA writes and reads each array that the call has in memory, and the last one has not.

        One that other code still reads counts half, since that code may come to fuse it too.
        """
        own = {*variables(call.invars), *call.outvars} - views
        own -= {*variables(calls[-1].invars), *calls[-1].outvars}
        loaded = tuple(map(array_of, call.invars))
        extra = (
            (2 * bytes_of(x) / tuning.bytes_per_second + tuning.launch_seconds)
            / (1 + (x in fewest))
            for x in own
        )
        return best(params_of(call), loaded, target, tuning).seconds + sum(extra)

    return min(zip(programs[::-1], calls[::-1], strict=True), key=lambda pair: seconds(pair[1]))[0]


class _Site:
    """A site finds all that one call can take of the equations that `takes` allows."""

    def __init__(
        self,
        equations: Sequence[JaxprEqn],
        results: Sequence[Any],
        call: JaxprEqn,
        takes: Callable[[JaxprEqn], bool],
    ) -> None:
        self._equations, self._call, self._takes = equations, call, takes
        self._params: LoopParams = params_of(call)
        self._readers = defaultdict[Var, set[int]](set)
        for equation in equations:
            for x in variables(equation.invars):
                self._readers[x].add(id(equation))
        for x in variables(results):
            self._readers[x].add(id(None))
        self._pushed = self._closed(list(self._downstream()))
        # An epilogue that widens or multiplies the results would only add traffic.
        while sum(map(bytes_of, self._stored())) > sum(map(bytes_of, call.outvars)):
            self._pushed = self._closed(self._pushed[:-1])
        self._pulled = self._upstream()
        self.taken = {id(each): each for each in (*self._pulled.values(), *self._pushed)}

    def _downstream(self) -> Iterator[JaxprEqn]:
        """Yields the equations that follow from the stacked results, and could be pushed."""
        params, call = self._params, self._call
        stacks = {call.outvars[params.function.nodes[x].value] for x in params.roots.stores}
        later, has_passed = set(call.outvars), False
        pusher = self._replayed(Puller(lambda _: None, {}))[0]
        for equation in self._equations:
            operands = set(variables(equation.invars))
            has_passed |= equation is call
            if has_passed and (operands & later or is_ours(equation) or equation.effects):
                later.update(equation.outvars)
            if operands & stacks and operands & later <= stacks and self._takes(equation):
                with contextlib.suppress(Unsupported):
                    pusher.push(equation)
                    stacks.update(equation.outvars)
                    yield equation

    def _closed(self, pushed: list[JaxprEqn]) -> list[JaxprEqn]:
        """Drops the equations that read an array which has to be stored for other readers."""
        inner = {*self._call.outvars, *(equation.outvars[0] for equation in pushed)}
        while True:
            within, made, kept = set(map(id, pushed)), set(self._call.outvars), []
            for equation in pushed:
                operands = inner.intersection(variables(equation.invars))
                if all(x in made and self._readers[x] <= within for x in operands):
                    made.update(equation.outvars)
                    kept.append(equation)
            if len(kept) == len(pushed):
                return kept
            pushed = kept

    def _stored(self) -> list[Var]:
        within = set(map(id, self._pushed))
        arrays = [*self._call.outvars, *(equation.outvars[0] for equation in self._pushed)]
        return [x for x in arrays if not self._readers[x] <= within]

    def _upstream(self) -> dict[Var, JaxprEqn]:
        """Returns the equations to pull, by their results."""
        inside, found = {id(self._call), *map(id, self._pushed)}, {}
        gone, points = set(inside), math.prod(self._params.domain)
        for equation in reversed(self._equations):
            if id(equation) in inside or not self._takes(equation):
                continue
            (y,), is_view = equation.outvars, equation.primitive.name in _VIEWS
            is_gone = self._readers[y] <= gone
            # An array that is smaller than the domain would be computed many times over.
            if self._readers[y] & inside and (is_view or (is_gone and size_of(y) >= points)):
                found[y] = equation
                inside.add(id(equation))
                gone.update([id(equation)] * is_gone)
        return found

    def _replayed(self, puller: Puller) -> tuple[Pusher, Roots]:
        """Pulls the call's loads, and returns a Pusher with what the call stores, and the roots."""
        pusher, params, graph = Pusher(puller, (), 0), self._params, puller.graph

        def special(node: Node, operands: list[int]) -> int | None:
            if node.op == COORDINATE:
                return graph.coordinate(node.value, params.domain[node.value])
            if node.op == LOAD:
                place = Place(tuple(operands[1:]), operands[0])
                return puller.element(self._call.invars[node.value], place)
            if node.op == STORE:
                guard, x, *at = operands
                elements = pusher.elements.setdefault(self._call.outvars[node.value], {})
                elements[Place(tuple(at), guard)] = x
            return None

        return pusher, params.roots.like(params.function.replayed(graph, special))

    def fused(self) -> JaxprEqn:
        """Returns the call with all that it takes, or raises Unsupported."""
        params, loaded, stored = self._params, dict[Var, int](), self._stored()
        puller = Puller(self._pulled.get, loaded)
        pusher, roots = self._replayed(puller)
        for equation in self._pushed:
            pusher.push(equation)
        finals = {self._call.outvars[puller.graph.nodes[x].value] for x in roots.finals}
        stores = {False: list[int](), True: list[int]()}
        for number, y in enumerate(stored):
            stores[y in finals] += pusher.stores(y, number)
        roots = roots._replace(stores=tuple(stores[False]), finals=tuple(stores[True]))
        function = ArrayFunction.of(puller.graph, roots.flat, (), params.function.rank)
        numbers = sum(node.op == ARGUMENT for node in function.nodes)
        if len(loaded) + len(stored) + 2 * numbers > in_force(Tuning).arguments:
            raise Unsupported("the kernel would take too many arrays and numbers")
        params = replace(
            params,
            function=function,
            roots=roots.like(function.results),
            stored=tuple(map(array_of, stored)),
        )
        sides = {"before": list(self._pulled.values())[::-1], "after": self._pushed}
        names = {side: dict.fromkeys(map(name_of, own)) for side, own in sides.items() if own}
        note = FusionNote((f"{side}: {', '.join(own)}" for side, own in names.items()), [])
        call = self._call.replace(
            invars=list[Any](loaded), outvars=stored, params={"params": params}
        )
        return with_note(call, note)

"""This module compiles the derivative of a combine, and scans tangents with it.

The derivative is traced from the user's own operations, so custom rules count as they do in JAX.
States that carry their tangents form a combine like any other, which is analysed as one, and whose
transpose gives the backward pass. A combine that has no forward mode is traced in reverse instead.
"""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import jax
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun
from jax.interpreters import ad

from jaxgpu import _compat
from jaxgpu._associative.analysis import MAX_STATE_ARRAYS, Analysis, analyse, trace
from jaxgpu._associative.groups import CallLayout, LeafGroup, call_order, leaf_groups
from jaxgpu._associative.linearisation import Linearisation
from jaxgpu._associative.params import TangentParams
from jaxgpu._associative.pullback_primitive import TANGENT_SCAN
from jaxgpu._associative.replay.step_trace import StepTrace
from jaxgpu._scalar.ir import Unsupported
from jaxgpu._scalar.linear import transposed
from jaxgpu._scalar.lowering.driver import PINNED
from jaxgpu._scalar.lowering.equations import Variable, compute
from jaxgpu._scan.params import ScanParams

ByIndex: TypeAlias = dict[int, jax.Array]
"""This holds some of the arrays of a list, each under its index in the list."""
_Calls: TypeAlias = dict[LeafGroup, Linearisation]
"""The arrays of each of these groups are the fields of its states, and then its tangents."""


@dataclass(frozen=True)
class TangentScans:
    """A TangentScans maps the tangents of a scan's leaves and constants to those of its results."""

    combine: StepTrace
    """This is traced at the number of steps that an analysis needs."""
    params: ScanParams
    uniform_axes: Sequence[frozenset[int]]
    wanted: Sequence[int]

    def __call__(
        self,
        constants: Sequence[Any],
        leaves: Sequence[jax.Array],
        constant_tangents: ByIndex,
        leaf_tangents: ByIndex,
    ) -> ByIndex:
        """Returns the tangents that may not be zero, or raises Unsupported if they get no kernel.

        The tangents must be tracers.
        """
        if any(jax.typeof(x).sharding.spec[self.params.axis] for x in leaves):
            raise Unsupported("a mesh splits the scan axis")
        count, changing = len(leaves), [constants[i] for i in constant_tangents]

        def replay(changed: Sequence[Any], *states: jax.Array) -> list[jax.Array]:
            new = dict(enumerate(constants)) | dict(zip(constant_tangents, changed, strict=True))
            return self.combine.interpreter(self.combine.jaxpr, list(new.values()), *states)

        # From JAX 0.11, the constants are the first of the arguments.
        avals: list[Any] = [variable.aval for variable in self.combine.jaxpr.invars[-2 * count :]]
        plain = jax.make_jaxpr(replay)(changing, *avals)
        # A leaf has a tangent if it starts with one, or if a combination gives it one.
        moves, before = [i in leaf_tangents for i in range(count)], None
        while moves != before:
            before, changes = moves, [True] * len(changing) + 2 * moves
            derivative, moves = _compat.differentiated(plain, changes, before)
            moves = list(moves)
        moving = [i for i in range(count) if moves[i]]
        wanted = [count + k for k, i in enumerate(moving) if i in self.wanted]
        if not wanted:
            return {}

        def forward(earlier: Sequence[Any], later: Sequence[Any]) -> Any:
            states = *changing, *earlier[:count], *later[:count]
            tangents = *constant_tangents.values(), *earlier[count:], *later[count:]
            return jaxpr_as_fun(derivative)(*states, *tangents)

        def backward(earlier: Sequence[Any], later: Sequence[Any]) -> Any:
            """Returns the states, and the cotangents of both operands for those of `later`."""

            def of_moving(*moved: ByIndex) -> Any:
                both = zip((earlier[:count], later[:count]), moved, strict=True)
                y = replay([], *(new.get(i, x) for old, new in both for i, x in enumerate(old)))
                return [y[i] for i in moving], y

            operands = ({i: state[i] for i in moving} for state in (earlier, later))
            _, pullback, y = jax.vjp(of_moving, *operands, has_aux=True)
            return [*y, *jax.tree.leaves(pullback(list(later[count:][: len(moving)])))]

        types = [jax.typeof(x).update(dtype=a.dtype) for x, a in zip(leaves, avals, strict=False)]
        tangent_types = [types[i].to_tangent_aval() for i in moving]
        try:
            closed = trace(forward, types + tangent_types, self.params.axis)
            sources = [any(c is t for t in constant_tangents.values()) for c in closed.consts]
            analysis, calls = self._analysed(closed, lambda a: _forward(a, count, sources, wanted))
        except Unsupported as unsupported:
            if changing or not self.combine.has_own_rules:
                raise
            try:
                closed = trace(backward, types + 2 * tangent_types, self.params.axis)
            except Exception:  # A rule that is not linear in its tangents has only a forward mode.
                raise unsupported from None
            analysis, calls = self._analysed(closed, lambda a: _backward(a, count, wanted))

        zeros = {i: ad.zeros_like_aval(jax.typeof(leaves[i]).to_tangent_aval()) for i in moving}
        arrays = dict(enumerate([*leaves, *(leaf_tangents.get(i, zeros[i]) for i in moving)]))
        found = self._scan(analysis, calls, closed.consts, arrays)
        return {moving[i - count]: found[i] for i in wanted}

    def _analysed(
        self, closed: ClosedJaxpr, calls_of: Callable[[Analysis], _Calls]
    ) -> tuple[Analysis, _Calls]:
        """Analyses a trace. The kernels of an eager call take its coefficients as operands."""
        analysis = analyse(closed, self.params.axis)
        if self.combine.is_eager and analysis.lowered.has_coefficients:
            with contextlib.suppress(Unsupported):
                general = analyse(closed, self.params.axis, captures_coefficients=True)
                return general, calls_of(general)
        return analysis, calls_of(analysis)

    def _scan(
        self, analysis: Analysis, calls: _Calls, constants: Sequence[Any], arrays: ByIndex
    ) -> ByIndex:
        captured = sorted({i for group in calls for i in group.arrays if i not in arrays})
        values = compute([analysis.arrays[i].variable for i in captured], constants)
        arrays = arrays | dict(zip(captured, values, strict=True))
        varied = [frozenset[int]()] * (analysis.leaf_count - len(self.uniform_axes))
        layout = CallLayout(analysis, [*self.uniform_axes, *varied])
        found: ByIndex = {}
        for group, linearisation in calls.items():
            tangents = group.arrays[len(linearisation.combine.fields) :]
            params = TangentParams(
                *(group.order.index(PINNED), self.params.reverse, self.params.method),
                rank=len(group.order),
                linearisation=linearisation,
                wanted=tuple(map(tangents.index, group.wanted)),
            )
            scanned = TANGENT_SCAN.bind(layout.operands(group, arrays), params)
            found |= layout.results(group, scanned, arrays)
        return found


def _forward(analysis: Analysis, count: int, sources: Sequence[bool], wanted: list[int]) -> _Calls:
    """Returns the calls for `count` leaves that are followed by their tangents.

    `sources` says which constants of the trace are tangents.
    """

    def is_tangent(i: int) -> bool:
        if i < analysis.leaf_count:
            return i >= count
        return _reads(analysis.arrays[i].variable, sources)

    calls = {}
    for group in leaf_groups(analysis, wanted):
        states = [i for i in group.arrays if not is_tangent(i)]
        arrays = _bounded([*states, *filter(is_tangent, group.arrays)])
        forward, fixed, size = analysis.unbounded_combine(arrays), len(states), len(arrays)
        own, tangents = range(fixed), range(fixed, size)
        inputs = [start + i for part in (own, tangents) for start in (0, size) for i in part]
        backward = transposed(forward.function.selected(inputs, tangents), 2 * fixed)
        if results := tuple(i for i in group.wanted if i in wanted):
            linearisation = Linearisation(forward.restricted(own), forward, backward)
            calls[LeafGroup(arrays, results, group.order)] = linearisation
    return calls


def _backward(analysis: Analysis, count: int, wanted: list[int]) -> _Calls:
    """Returns one call for `count` leaves that are followed by two sets of cotangents."""
    cotangents = range(count, analysis.leaf_count)
    moving = len(cotangents) // 2
    needed = frozenset[int]().union(*(analysis.needs[i] for i in cotangents))
    if len({frozenset(call_order(analysis.arrays[i])) for i in cotangents}) > 1:
        raise Unsupported("the function has no forward mode, and its leaves differ in their axes")
    states = sorted(needed.difference(cotangents))
    arrays = _bounded([*states, *cotangents[:moving]])
    whole, fixed = analysis.unbounded_combine([*states, *cotangents]), len(states)
    size = len(whole.fields)
    inputs = [*range(fixed), *range(size, size + fixed + moving)]
    backward = whole.function.selected(inputs, range(fixed, size))
    group = LeafGroup(arrays, tuple(wanted), call_order(analysis.arrays[count]))
    return {group: Linearisation(whole.restricted(range(fixed)), None, backward)}


def _bounded(arrays: Sequence[int]) -> tuple[int, ...]:
    if len(arrays) > 2 * MAX_STATE_ARRAYS:
        raise Unsupported(f"the derivative of the function ties {len(arrays)} arrays together")
    return tuple(arrays)


def _reads(variable: Variable, sources: Sequence[bool]) -> bool:
    """Returns whether a captured variable depends on a constant that is one of the `sources`."""
    pending, seen = [variable], {variable}
    while pending:
        each = pending.pop()
        if each.constant_index is not None and sources[each.constant_index]:
            return True
        new = set(each.producer.inputs if each.producer else ()) - seen
        pending += new
        seen |= new
    return False

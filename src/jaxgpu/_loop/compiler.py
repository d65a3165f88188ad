"""This module compiles a `scan` equation into a jaxpr of loop kernels and XLA's operations."""

import contextlib
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Any

import jax
from jax import lax
from jax.core import ShapedArray
from jax.extend.core import ClosedJaxpr, JaxprEqn

from jaxgpu import _compat
from jaxgpu._loop import closing, lanes
from jaxgpu._loop.body import Body
from jaxgpu._loop.calls import Call, calls
from jaxgpu._loop.cuda.plans import best
from jaxgpu._loop.outside import Maker, Values
from jaxgpu._loop.recurrences import as_recurrences
from jaxgpu._loop.residuals import worth_storing
from jaxgpu._loop.stages import Placement, is_elementwise
from jaxgpu._loop.tuning import Tuning
from jaxgpu._mesh.types import tracing_late
from jaxgpu._program.target import Target
from jaxgpu._runtime.explicit_mesh import is_explicit, mesh_of
from jaxgpu._runtime.tuning import in_force
from jaxgpu._scalar.ir import MAX_NODES, Unsupported
from jaxgpu._scalar.lowering.equations import Equation, Variable
from jaxgpu._scalar.lowering.independence import Rule, TooManyNodes

_MAX_ARRAYS = 200  # The addresses of this many arrays fit in the arguments of a launch.


@dataclass(frozen=True)
class CompiledLoop:
    body: Body
    calls: Sequence[Call]
    evicted: Mapping[Equation, str]
    """XLA runs these equations for all the steps at once, for the reasons given."""
    target: Target
    ys: Sequence[Variable]
    """These are the loop's stacked results. Those that the body lacks follow from the others."""

    def nbytes(self, x: Variable) -> int:
        steps = self.body.length if x in self.body.stepwise else 1
        return int(steps * x.aval.size * x.aval.dtype.itemsize)

    @cached_property
    def extra_bytes(self) -> int:
        """This counts the stacks that XLA must store, and that `lax.scan` would not have."""
        body = self.body
        arrays = {x for call in self.calls for x in (*call.operands, *call.results)}
        outside = Values(body, dict.fromkeys(body.operands), self.calls)
        for x in outside.order([*body.finals, *body.ys]):
            is_evicted = x.producer in self.evicted and not is_elementwise(x.producer)
            if x.producer and (is_evicted or x not in body.stepwise):
                arrays.update([x, *x.producer.inputs])
        return sum(map(self.nbytes, (arrays & body.stepwise).difference(body.xs, body.ys)))

    @cached_property
    def seconds(self) -> float:
        traffic = 2 * self.extra_bytes / in_force(Tuning).bytes_per_second
        return sum(map(self._kernel_seconds, self.calls)) + traffic

    def _kernel_seconds(self, call: Call) -> float:
        return best(call.params, call.loaded, self.target, in_force(Tuning)).seconds

    def _maker(self, call: Call) -> Maker:
        """Returns the call, or its parallel form if that is faster."""
        tuning, arrays = in_force(Tuning), {*call.operands, *call.results}
        nbytes = sum(map(self.nbytes, arrays.union(carry.before for carry in call.carries)))
        seconds = tuning.parallel_seconds + tuning.parallel_trips * nbytes / tuning.bytes_per_second
        fits = nbytes < tuning.memory_shares[0] * _memory_bytes(self.target, tuning) / 4
        parallel = as_recurrences(self.body, call) if fits and not call.params.specs else None
        return parallel if parallel and seconds < self._kernel_seconds(call) else call

    def traced(self, loop: JaxprEqn) -> ClosedJaxpr:
        """Returns a jaxpr that takes the loop's operands, and gives the results that are used."""
        avals = [x.aval for x in self.body.live]
        operands: list[Any] = [x.aval for x in loop.invars]
        with _compat.retracing(loop), tracing_late([*avals, *operands]):
            closed: ClosedJaxpr = jax.make_jaxpr(lambda *arrays: self._run(arrays))(*operands)
        return closed

    def _run(self, operands: Sequence[jax.Array]) -> list[jax.Array]:
        body = self.body
        given = dict(zip(body.operands, operands, strict=True))
        values = Values(body, given, map(self._maker, self.calls))
        # Each result gets an equation of its own, which can then define the loop's variable.
        results = [*map(values.of, body.finals), *map(values.stack, self.ys)]
        return [lax.copy_p.bind(y) for y in results]


def compiled(
    loop: JaxprEqn,
    used: Sequence[bool],
    rules: Mapping[str, Rule],
    target: Target,
    is_split: bool,
    for_loops: Container[Any],
) -> CompiledLoop:
    """Compiles a loop for the results that are `used`, or raises Unsupported.

    `for_loops` has the results that only later loops read, in code that can be fused.
    """
    tuning = in_force(Tuning)
    avals: list[Any] = [x.aval for x in (*loop.invars, *loop.outvars)]
    _check(loop, avals)
    body = closing.without_writes(Body.of(loop, used, rules), tuning)
    _check(loop, [x.aval for x in body.live if x.known is None])
    if any(0 in carry.before.aval.shape for carry in body.carries if carry.before in body.live):
        raise Unsupported("a carry is empty")
    if len(body.carries) > _MAX_ARRAYS:
        raise Unsupported(f"the carry has more than {_MAX_ARRAYS} arrays")
    stacks = list(compress(loop.outvars, used))[len(body.finals) :]
    visible = {
        y for y, stack in zip(body.ys, stacks, strict=True) if is_split or stack not in for_loops
    }
    lean = replace(body, ys=worth_storing(body, set(body.ys) - visible, tuning))
    search, found = _Search(lean, body.ys, rules, target, is_split), list[CompiledLoop]()
    try:
        found.append(search.run(unrolls_lanes=False))
    except Unsupported:
        if not search.could_unroll:
            raise
        return search.run(unrolls_lanes=True)
    # An automatic mesh may split any axis, and would have to gather one that is unrolled.
    if search.could_unroll and (not is_split or is_explicit(mesh_of(avals))):
        with contextlib.suppress(Unsupported):
            found.append(search.run(unrolls_lanes=True))
    return min(found, key=lambda each: each.seconds) if found[1:] else found[0]


def _names(equations: Iterable[Equation]) -> str:
    return ", ".join(sorted({f"`{each.name}`" for each in equations}))


def _memory_bytes(target: Target, tuning: Tuning) -> int:
    return target.memory_bytes or tuning.memory_bytes


def _check(loop: JaxprEqn, avals: Sequence[Any]) -> None:
    if not all(isinstance(aval, ShapedArray) for aval in avals):
        raise Unsupported("the body takes or gives a value that is not an array")
    sizes = [loop.params["length"], *(size for aval in avals for size in aval.shape)]
    if any(map(jax.export.is_symbolic_dim, sizes)):
        raise Unsupported("a shape is symbolic")
    if any(aval.sharding.spec.unreduced or aval.sharding.spec.reduced for aval in avals):
        raise Unsupported("a sum over devices is pending in the body")


@dataclass
class _Search:
    """A search evicts equations from a body until each of its stages can be lowered."""

    body: Body
    ys: Sequence[Variable]
    rules: Mapping[str, Rule]
    target: Target
    is_split: bool
    could_unroll: bool = False

    def run(self, unrolls_lanes: bool) -> CompiledLoop:
        body, evicted, tuning = self.body, dict[Equation, str](), in_force(Tuning)
        rounds = max(3, tuning.searched_equations // max(1, len(body.equations)))
        while rounds:
            placement = Placement(body, evicted)
            if shorter := closing.without_sum(placement, tuning):
                body = shorter
                continue
            try:
                stages = [
                    lanes.lowered(body, stage, self.rules, unrolls_lanes, tuning)
                    for stage in reversed(list(placement.stages()))
                ]
            except lanes.Evict as error:
                evicted, rounds = evicted | dict(error.reasons), rounds - 1
                self.could_unroll |= error.could_unroll
                continue
            made = [call for stage in stages for call in calls(body, stage, self.is_split)]
            return self._checked(CompiledLoop(body, made, evicted, self.target, self.ys), tuning)
        raise Unsupported(f"too much of the body, such as {_names(evicted)}, would have to leave")

    def _checked(self, loop: CompiledLoop, tuning: Tuning) -> CompiledLoop:
        for call in loop.calls:
            if len(call.params.function.nodes) > MAX_NODES:
                raise TooManyNodes
            if (count := len(call.operands) + len(call.results)) > _MAX_ARRAYS:
                raise Unsupported(f"a kernel would take {count} arrays, and can take {_MAX_ARRAYS}")
        body, memory = loop.body, _memory_bytes(self.target, tuning)
        own = sum(map(loop.nbytes, {*body.operands, *body.finals, *body.ys}))
        least, most = (share * memory for share in tuning.memory_shares)
        if loop.extra_bytes > min(max(least, tuning.growth * own), most):
            names = _names(loop.evicted) or "a write by index"
            raise Unsupported(
                f"running {names} outside the loop would take {loop.extra_bytes:,} bytes"
            )
        return loop

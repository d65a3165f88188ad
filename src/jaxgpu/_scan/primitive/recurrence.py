"""The primitive behind `linear_recurrence`, and behind the derivatives of most other scans.

Its operands are `a`, `b`, then the initial state if `has_initial`, then the resets if there are
any. All have `b`'s rank, and `a` and the resets may have size 1 along any axis. Its results are
`y`, like `b`, and the last state if `returns_last`. States are in `b`'s accumulator type, and have
size 1 along the axis. With h for the state, a step is

    h = a h + b,  y = h      or, if `transposed`,      y = h + b,  h = a y

and a reset drops the product. Each form is the transpose of the other run in the other direction,
with the initial and last states exchanged.
"""

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.core import ShapedArray
from jax.interpreters import ad

from jaxgpu._dtypes import accumulator, is_inexact
from jaxgpu._mesh.shards import Shard, aligned, replaced
from jaxgpu._mesh.types import broadcast, resized, vary_alike
from jaxgpu._program.model import Program
from jaxgpu._program.target import Target
from jaxgpu._runtime.operation import Operation
from jaxgpu._runtime.primitive import define_primitive
from jaxgpu._scan import stretches
from jaxgpu._scan.carries import Carries
from jaxgpu._scan.cpu import plans
from jaxgpu._scan.cuda.plans import plan
from jaxgpu._scan.gains import Scale
from jaxgpu._scan.params import RecurrenceParams
from jaxgpu._scan.problem import Adapter, Array, Arrays, Method, Problem, built_in
from jaxgpu._scan.steps import at_first_step, delayed, end
from jaxgpu._scan.stretches import Stretch, loop_states


class _Operands(NamedTuple):
    a: Any
    b: Any
    initial: Any = None
    resets: Any = None

    @classmethod
    def of(cls, operands: Sequence[Any], has_initial: bool) -> "_Operands":
        a, b, *rest = operands
        return cls(a, b, *rest) if has_initial else cls(a, b, None, *rest)


def recur(
    a: jax.Array,
    b: jax.Array,
    initial: jax.Array | None = None,
    resets: jax.Array | None = None,
    *,
    axis: int,
    reverse: bool,
    method: Method,
    transposed: bool = False,
    returns_last: bool = False,
) -> list[jax.Array]:
    params = RecurrenceParams(axis, reverse, method, transposed, initial is not None, returns_last)
    return RECURRENCE.bind(
        vary_alike([x for x in (a, b, initial, resets) if x is not None]), params
    )


class Recurrence(Operation[RecurrenceParams]):
    name = "linear_recurrence"

    def broadcasts(self, index: int, params: RecurrenceParams) -> bool:
        roles = _Operands.of(range(4 if params.has_initial else 3), params.has_initial)
        return index in (roles.a, roles.resets)

    def result_types(
        self, operands: Sequence[ShapedArray], params: RecurrenceParams
    ) -> list[ShapedArray]:
        b = operands[1]
        return [b, _last_state(b, params.axis)] if params.returns_last else [b]

    def _arrays(self, operands: Sequence[ShapedArray], params: RecurrenceParams) -> Arrays:
        def array(name: str, aval: ShapedArray | None, **kind: bool) -> Array | None:
            return None if aval is None else Array(name, aval.shape, aval.dtype, **kind)

        a, b, initial, resets = _Operands.of(operands, params.has_initial)
        last = _last_state(b, params.axis) if params.returns_last else None
        return Arrays(
            array("a", a),
            Array("b", b.shape, b.dtype),
            array("initial", initial, per_line=True),
            array("resets", resets),
            array("output", b, is_output=True),
            array("last", last, is_output=True, per_line=True),
        )

    def _adapter(self, operands: Sequence[ShapedArray], params: RecurrenceParams) -> Adapter:
        operator, state_bytes = built_in("Affine", accumulator(operands[1].dtype))
        options, fields = (operator, int(params.transposed)), self._arrays(operands, params)
        return Adapter("Recurrence", options, tuple(fields), operator, state_bytes)

    def _cpu_problem(
        self, operands: Sequence[ShapedArray], params: RecurrenceParams
    ) -> plans.CpuProblem:
        arrays, number = self._arrays(operands, params), accumulator(operands[1].dtype)
        how = params.axis, params.reverse, params.method
        return plans.CpuProblem("Affine", number, arrays, *how, None, params.transposed)

    def plan(
        self, operands: Sequence[ShapedArray], target: Target, params: RecurrenceParams
    ) -> Program:
        how = params.axis, params.reverse, params.method
        return plan(Problem(operands[1].shape, *how, self._adapter(operands, params)), target)

    def plan_on_cpu(self, operands: Sequence[ShapedArray], params: RecurrenceParams) -> Program:
        return plans.plan(self._cpu_problem(operands, params))

    def reference(self, operands: Sequence[jax.Array], params: RecurrenceParams) -> list[jax.Array]:
        a, b, initial, resets = _Operands.of(operands, params.has_initial)
        axis, reverse, dtype = params.axis, params.reverse, accumulator(b.dtype)
        if b.shape[axis] == 0 and not params.returns_last:
            return [b]
        terms = b.astype(dtype)
        gates = broadcast(a.astype(dtype), jax.typeof(b))
        if resets is not None:
            resets = broadcast(resets, jax.typeof(b))
        if params.transposed:
            # It is the plain form with each gate and reset one step later.
            leaving = (
                end(gates, axis, reverse),
                None if resets is None else end(resets, axis, reverse),
            )
            gates = delayed(gates, 1, axis, reverse)
            resets = None if resets is None else delayed(resets, False, axis, reverse)
        if initial is not None:
            first = functools.partial(end, axis=axis, reverse=not reverse)
            dropped = None if resets is None else first(resets)
            entering = first(terms) + _product(first(gates), initial, dropped)
            terms = jnp.where(at_first_step(b, axis, reverse), entering, terms)
        y = loop_states(gates, terms, resets, axis, reverse)
        last = end(y, axis, reverse)
        if params.transposed:
            last = _product(leaving[0], last, leaving[1])
        return [y.astype(b.dtype), last] if params.returns_last else [y.astype(b.dtype)]

    def on_shards(self, operands: Sequence[Shard], params: RecurrenceParams) -> list[Shard]:
        """A block is one step of a recurrence, with the product of its gates and its last state."""
        axis, reverse, has_initial = params.axis, params.reverse, params.has_initial
        carries, returns_last = Carries.of(operands, axis, reverse), params.returns_last
        how: dict[str, Any] = params.how | {"transposed": params.transposed}
        gates, terms, state, flags = _Operands.of(aligned(operands, [axis]), has_initial)
        if carries.length % carries.split.count:  # padding must leave the state as it is
            gates, flags = (x and x.along(terms, axis) for x in (gates, flags))
        a, b = gates.padded_with(1, axis).data, terms.padded_with(0, axis).data
        initial, resets = state and state.data, flags and flags.padded_with(False, axis).data
        if not has_initial and not params.transposed:  # the first gate need not be finite
            opens = terms.positions(axis) == (carries.length - 1 if reverse else 0)
            resets = opens if resets is None else resets | opens
        total, gain = block_total(a, b, None, resets, **how)
        start = jnp.zeros_like(total) if initial is None else initial

        def entering(states: jax.Array) -> jax.Array:
            return jnp.where(carries.is_first(), start, carries.entering(states))

        def relayed(_: Any, states: jax.Array) -> jax.Array:
            return carries.gathered(block_total(a, b, entering(states), resets, **how)[0])

        states = carries.chained(gain, total, flags and resets, initial, adds=True)
        # A block with an infinite gate is no affine map. The states then pass from device to
        # device, and each turn gets one more of them right.
        if isinstance(gain, Scale):
            turns = jnp.where(jnp.isinf(carries.gathered(gain.mantissa)).any(), carries.blocks, 0)
            states = lax.fori_loop(0, turns, relayed, states)
        y = terms._replace(data=recur(a, b, entering(states), resets, **how)[0])
        return [y, y.reduced(axis, end(states, axis, reverse))] if returns_last else [y]

    def jvp(
        self, operands: Sequence[jax.Array], tangents: Sequence[Any], params: RecurrenceParams
    ) -> tuple[list[jax.Array], list[Any]]:
        results = self.bind(operands, params)
        has_initial = params.has_initial
        a, b, initial, resets = _Operands.of(operands, has_initial)
        known = [None if isinstance(t, ad.Zero) else t for t in tangents]
        da, db, dinitial, _ = _Operands.of(known, has_initial)
        if da is None:
            return results, recur(
                a,
                ad.instantiate_zeros(tangents[1]),
                dinitial,
                resets,
                **params.how,
                transposed=params.transposed,
                returns_last=params.returns_last,
            )
        # The checkpoint makes these arrays all that a gradient keeps, and not copies of them that
        # are shifted, masked or widened.
        rule = jax.checkpoint(functools.partial(_tangents, params=params), prevent_cse=False)
        kept = b if _overflows(b) else results[0]
        return results, rule(a, kept, initial, resets, da, db, dinitial)

    def transpose(
        self, cotangents: Sequence[jax.Array], operands: Sequence[Any], params: RecurrenceParams
    ) -> list[jax.Array | None]:
        a, b, initial, resets = _Operands.of(operands, params.has_initial)
        if ad.is_undefined_primal(a):
            raise NotImplementedError(
                "jaxgpu.linear_recurrence is not linear in `a`, and has no transpose; use jax.vjp."
            )
        wants_b, wants_initial = ad.is_undefined_primal(b), ad.is_undefined_primal(initial)
        db, *dinitial = recur(
            a,
            cotangents[0],
            cotangents[1] if params.returns_last else None,
            resets,
            axis=params.axis,
            reverse=not params.reverse,
            method=params.method,
            transposed=not params.transposed,
            returns_last=wants_initial,
        )
        found = [None, db if wants_b else None, *dinitial]
        return found + [None] * (len(operands) - len(found))


def block_total(
    a: jax.Array,
    b: jax.Array,
    initial: jax.Array | None,
    resets: jax.Array | None,
    *,
    axis: int,
    reverse: bool,
    method: Method,
    transposed: bool,
) -> tuple[jax.Array, Scale | jax.Array]:
    """The last state, and the product of the gates. That means nothing for a line that has a reset
    or an initial state."""
    operands = [x for x in (a, b, initial, resets) if x is not None]
    params = RecurrenceParams(axis, reverse, method, transposed, initial is not None, True)
    last, *gain = _LAST_STATE.bind(operands, params)
    if gain:
        return last, Scale(*gain)
    steps = replaced(a.shape, params.axis, b.shape[params.axis])
    return last, jnp.prod(jnp.broadcast_to(a, steps), params.axis, last.dtype, keepdims=True)


class _LastState(Recurrence):
    """The last state alone, and in floats the mantissa and exponent of the product of the gates.
    Only lowering binds it, so it is never differentiated."""

    name = "last_state"

    def label(self, params: RecurrenceParams) -> str:
        return Recurrence.name

    def result_types(
        self, operands: Sequence[ShapedArray], params: RecurrenceParams
    ) -> list[ShapedArray]:
        last = _last_state(operands[1], params.axis)
        return [last, last, last.update(dtype=np.dtype(np.int32))][: 3 if is_inexact(last) else 1]

    def _arrays(self, operands: Sequence[ShapedArray], params: RecurrenceParams) -> Arrays:
        return super()._arrays(operands, params)._replace(results=None)

    def _gains(
        self, operands: Sequence[ShapedArray], params: RecurrenceParams
    ) -> tuple[Array, ...]:
        pairs = zip(Scale._fields, self.result_types(operands, params)[1:], strict=False)
        return tuple(Array(name, x.shape, x.dtype, True, per_line=True) for name, x in pairs)

    def _adapter(self, operands: Sequence[ShapedArray], params: RecurrenceParams) -> Adapter:
        inner = super()._adapter(operands, params)
        if not (gains := self._gains(operands, params)):
            return inner
        return replace(inner, name="WithGains", options=(), fields=(inner, *gains))

    def _cpu_problem(
        self, operands: Sequence[ShapedArray], params: RecurrenceParams
    ) -> plans.CpuProblem:
        problem = super()._cpu_problem(operands, params)
        return replace(problem, gains=self._gains(operands, params))

    def reference(self, operands: Sequence[jax.Array], params: RecurrenceParams) -> list[jax.Array]:
        (a, b, *_), (_, last) = operands, super().reference(operands, params)
        if not is_inexact(last):
            return [last]
        gates = jnp.moveaxis(jnp.broadcast_to(a, b.shape).astype(last.dtype), params.axis, 0)
        gain: Any = stretches.total(Stretch(gates, gates, jnp.zeros(len(gates), bool)), False).gain
        return [last, *(jnp.expand_dims(x, params.axis) for x in gain.rounded())]


def _last_state(b: ShapedArray, axis: int) -> ShapedArray:
    state: ShapedArray = resized(b, axis, 1).update(dtype=accumulator(b.dtype))
    return state


def _product(gate: jax.Array, state: jax.Array, resets: jax.Array | None) -> jax.Array:
    """`gate * state`, or zero at a reset even if they are not finite.

    Masking the gate itself would widen it to the resets' shape, and its cotangent with it.
    """
    if resets is None:
        return gate * state
    zero = np.zeros((), state.dtype)
    return jnp.where(resets, zero, gate * jnp.where(resets, zero, state))


def _overflows(x: jax.Array) -> bool:
    """Whether its type has a narrower range than the states, so that it cannot stand for them."""
    return bool(x.dtype == np.float16)


def _tangents(
    a: jax.Array,
    y: jax.Array,
    initial: jax.Array | None,
    resets: jax.Array | None,
    da: jax.Array,
    db: jax.Array | None,
    dinitial: jax.Array | None,
    params: RecurrenceParams,
) -> list[jax.Array]:
    """A change in a gate adds `da` times the state that it multiplies to the next state.

    So the tangents obey the same recurrence, with that as one more term. The transpose of this is
    one scan the other way and a product, which XLA fuses with the sum over a broadcast gate's axes.

    `y` is the result, or else the terms if the result `_overflows`.
    """
    axis, reverse, dtype = params.axis, params.reverse, accumulator(y.dtype)
    da, wide = da.astype(dtype), y.astype(dtype)
    if _overflows(y):
        wide = recur(
            a,
            wide,
            initial,
            resets,
            **params.how,
            transposed=params.transposed,
            returns_last=params.returns_last,
        )[0]
    if params.transposed:
        leaving = _product(da, wide, resets)
        terms = delayed(leaving, 0, axis, reverse)
    elif initial is None:
        unused = at_first_step(y, axis, reverse)
        unused = unused if resets is None else unused | resets
        terms = _product(da, delayed(wide, 0, axis, reverse), unused)
    else:
        terms = _product(da, delayed(wide, initial, axis, reverse), resets)
    if db is not None:
        terms = terms + db.astype(dtype)
    # A gate must not get its cotangent through a type that is less precise, or that overflows.
    stored = dtype if a.dtype.itemsize > y.dtype.itemsize or _overflows(y) else y.dtype
    dy, *dlast = recur(
        a,
        terms.astype(stored),
        dinitial,
        resets,
        **params.how,
        transposed=params.transposed,
        returns_last=params.returns_last,
    )
    if params.transposed and params.returns_last:
        # An explicit mesh cannot slice one step from a split axis.
        at_end = jnp.where(at_first_step(y, axis, not reverse), leaving, 0)
        dlast = [dlast[0] + at_end.sum(axis, keepdims=True)]
    return [dy.astype(y.dtype), *dlast]


RECURRENCE, _LAST_STATE = Recurrence(), _LastState()
define_primitive(RECURRENCE)
define_primitive(_LAST_STATE)

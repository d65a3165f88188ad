"""This module defines the primitive behind `linear_recurrence` and most scans' derivatives.

Its operands are the gates `a`, the terms `b`, then the initial state if `has_initial`, then the
resets if there are any. All have `b`'s rank, and `a` and the resets may have size 1 along any axis.
Its results are `y`, which has `b`'s shape and type, and the last state if `returns_last`. States
are in `b`'s accumulator type, and have size 1 along the axis. With h for the state, a step is

    h = a h + b,  y = h      or, if `transposed`,      y = h + b,  h = a y

and a reset drops the product. Each form is the transpose of the other run in the other direction,
with the initial and last states exchanged.
"""

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import ShapedArray
from jax.interpreters import ad

from jaxgpu._dtypes import accumulator, is_inexact
from jaxgpu._mesh.shards import Shard
from jaxgpu._mesh.types import resized, vary_alike
from jaxgpu._runtime.primitive import define_primitive
from jaxgpu._scan import distributed, reference
from jaxgpu._scan.gains import RoundedGain
from jaxgpu._scan.params import RecurrenceParams, ScanParams, present
from jaxgpu._scan.primitive.built_in import BuiltInScan
from jaxgpu._scan.problem import Problem, ScanArray, ScanArrays, ScanOperator
from jaxgpu._scan.steps import at_first_step, delayed, gated


def recur(
    a: jax.Array,
    b: jax.Array,
    initial: jax.Array | None,
    resets: jax.Array | None,
    scan: ScanParams,
    *,
    transposed: bool = False,
    returns_last: bool = False,
) -> list[jax.Array]:
    """Binds the primitive, and returns `y` and then the last state if `returns_last`."""
    params = RecurrenceParams(
        scan.axis, scan.reverse, scan.method, transposed, initial is not None, returns_last
    )
    return RECURRENCE.bind(vary_alike(present(a, b, initial, resets)), params)


def _recur_alike(
    a: jax.Array,
    b: jax.Array,
    initial: jax.Array | None,
    resets: jax.Array | None,
    params: RecurrenceParams,
) -> list[jax.Array]:
    """Binds the primitive to other operands, in the form and with the results of `params`."""
    return recur(
        a,
        b,
        initial,
        resets,
        params,
        transposed=params.transposed,
        returns_last=params.returns_last,
    )


class Recurrence(BuiltInScan[RecurrenceParams]):
    name = "linear_recurrence"

    def broadcasts(self, index: int, params: RecurrenceParams) -> bool:
        gates, _, _, resets = params.unpack(range(4))
        return index in (gates, resets)

    def result_types(
        self, operands: Sequence[ShapedArray], params: RecurrenceParams
    ) -> list[ShapedArray]:
        b = operands[1]
        return [b, _state_type(b, params.axis)] if params.returns_last else [b]

    def problem(self, operands: Sequence[ShapedArray], params: RecurrenceParams) -> Problem:
        def array(
            name: str, x: ShapedArray | None, is_output: bool = False, per_line: bool = False
        ) -> ScanArray | None:
            return None if x is None else ScanArray(name, x.shape, x.dtype, is_output, per_line)

        a, b, initial, resets = params.unpack(operands)
        last = _state_type(b, params.axis) if params.returns_last else None
        arrays = ScanArrays(
            gates=array("a", a),
            terms=ScanArray("b", b.shape, b.dtype),
            initial=array("initial", initial, per_line=True),
            resets=array("resets", resets),
            results=array("output", b, is_output=True),
            last=array("last", last, is_output=True, per_line=True),
        )
        return Problem(
            operator=ScanOperator.AFFINE,
            compute_dtype=accumulator(b.dtype),
            arrays=arrays,
            axis=params.axis,
            reverse=params.reverse,
            method=params.method,
            transposed=params.transposed,
        )

    def reference(self, operands: Sequence[jax.Array], params: RecurrenceParams) -> list[jax.Array]:
        return reference.recurrence(operands, params)

    def on_shards(self, operands: Sequence[Shard], params: RecurrenceParams) -> list[Shard]:
        return distributed.recurrence(RECURRENCE, LAST_STATE, operands, params)

    def jvp(
        self, operands: Sequence[jax.Array], tangents: Sequence[Any], params: RecurrenceParams
    ) -> tuple[list[jax.Array], list[Any]]:
        results = self.bind(operands, params)
        a, b, initial, resets = params.unpack(operands)
        da, db, dinitial, _ = params.unpack(
            [None if isinstance(t, ad.Zero) else t for t in tangents]
        )
        if da is None:
            dense_db = ad.instantiate_zeros(tangents[1])
            return results, _recur_alike(a, dense_db, dinitial, resets, params)
        # With the checkpoint, a gradient keeps these arrays themselves, and no copies of them that
        # are shifted, masked or widened.
        rule = jax.checkpoint(functools.partial(_tangents, params=params), prevent_cse=False)
        result_or_terms = b if _has_narrow_range(b) else results[0]
        return results, rule(a, result_or_terms, initial, resets, da, db, dinitial)

    def transpose(
        self, cotangents: Sequence[jax.Array], operands: Sequence[Any], params: RecurrenceParams
    ) -> list[jax.Array | None]:
        a, b, initial, resets = params.unpack(operands)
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
            params.reversed(),
            transposed=not params.transposed,
            returns_last=wants_initial,
        )
        found = [None, db if wants_b else None, *dinitial]
        return found + [None] * (len(operands) - len(found))


class LastState(Recurrence):
    """This operation totals a device's shard of a recurrence, and writes no result for each step.

    Its results are the last state and, for floats, the mantissa and the exponent of the product of
    the gates. Only lowering binds it, so it is never differentiated.
    """

    name = "last_state"

    def label(self, params: RecurrenceParams) -> str:
        return Recurrence.name

    def result_types(
        self, operands: Sequence[ShapedArray], params: RecurrenceParams
    ) -> list[ShapedArray]:
        last = _state_type(operands[1], params.axis)
        return [last, last, last.update(dtype=np.dtype(np.int32))] if is_inexact(last) else [last]

    def problem(self, operands: Sequence[ShapedArray], params: RecurrenceParams) -> Problem:
        problem = super().problem(operands, params)
        _, *gain_types = self.result_types(operands, params)
        gains = tuple(
            ScanArray(name, x.shape, x.dtype, is_output=True, per_line=True)
            for name, x in zip(RoundedGain._fields, gain_types, strict=False)
        )
        return replace(problem, arrays=problem.arrays._replace(results=None), gains=gains)

    def reference(self, operands: Sequence[jax.Array], params: RecurrenceParams) -> list[jax.Array]:
        (a, b, *_), (_, last) = operands, reference.recurrence(operands, params)
        if not is_inexact(last):
            return [last]
        return [last, *reference.gain(jnp.broadcast_to(a, b.shape).astype(last.dtype), params.axis)]


def _state_type(b: ShapedArray, axis: int) -> ShapedArray:
    state: ShapedArray = resized(b, axis, 1).update(dtype=accumulator(b.dtype))
    return state


def _has_narrow_range(x: jax.Array) -> bool:
    """Returns whether a state can overflow `x`'s type, so that results cannot stand for states."""
    return bool(x.dtype == np.float16)


def _tangents(
    a: jax.Array,
    result_or_terms: jax.Array,
    initial: jax.Array | None,
    resets: jax.Array | None,
    da: jax.Array,
    db: jax.Array | None,
    dinitial: jax.Array | None,
    params: RecurrenceParams,
) -> list[jax.Array]:
    """Returns the tangents of the results, where the gates have a tangent `da`.

    A change in a gate adds `da` times the state that it multiplies to the next state. The tangents
    therefore obey the same recurrence, with that as one more term. The transpose of this rule is
    one scan the other way and a product, which XLA fuses with the sum over a broadcast gate's axes.

    `result_or_terms` is usually the result `y`. In float16, whose range is too narrow, it is the
    terms `b`, from which the rule computes `y` again in the accumulator type.
    """
    axis, reverse = params.axis, params.reverse
    result_dtype, recomputes = result_or_terms.dtype, _has_narrow_range(result_or_terms)
    dtype = accumulator(result_dtype)
    da, widened = da.astype(dtype), result_or_terms.astype(dtype)
    y = _recur_alike(a, widened, initial, resets, params)[0] if recomputes else widened
    if params.transposed:
        leaving = gated(da, y, resets)
        terms = delayed(leaving, 0, axis, reverse)
    elif initial is None:
        unused = at_first_step(result_or_terms, axis, reverse)
        unused = unused if resets is None else unused | resets
        terms = gated(da, delayed(y, 0, axis, reverse), unused)
    else:
        terms = gated(da, delayed(y, initial, axis, reverse), resets)
    if db is not None:
        terms = terms + db.astype(dtype)
    # A gate must not get its cotangent through a type that is less precise, or that overflows.
    stored = dtype if a.dtype.itemsize > result_dtype.itemsize or recomputes else result_dtype
    dy, *dlast = _recur_alike(a, terms.astype(stored), dinitial, resets, params)
    if params.transposed and params.returns_last:
        # A masked sum picks the last step, since an explicit mesh cannot slice a split axis.
        at_end = jnp.where(at_first_step(result_or_terms, axis, not reverse), leaving, 0)
        dlast = [dlast[0] + at_end.sum(axis, keepdims=True)]
    return [dy.astype(result_dtype), *dlast]


RECURRENCE, LAST_STATE = Recurrence(), LastState()
define_primitive(RECURRENCE)
define_primitive(LAST_STATE)

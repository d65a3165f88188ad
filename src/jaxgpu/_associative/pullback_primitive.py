"""This module defines the primitives that differentiate JAX's tree with a compiled combine.

One maps tangents to tangents, and is linear in them. Its transpose is the other, the backward pass.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import Any

import jax
import jax.numpy as jnp
from jax.core import ShapedArray
from jax.interpreters import ad

from jaxgpu._associative.combine import as_field, from_field
from jaxgpu._associative.cpu.plans import plan_pullback
from jaxgpu._associative.cuda import brent_kung
from jaxgpu._associative.linearisation import fitted_pullback
from jaxgpu._associative.packed import PackedScan, broadcast_types, with_pack
from jaxgpu._associative.params import CombineParams, PullbackParams, TangentParams
from jaxgpu._associative.primitive import COMBINE_SCAN
from jaxgpu._associative.tree_pullback import tree_pullback
from jaxgpu._dtypes import accumulator
from jaxgpu._mesh.types import broadcast
from jaxgpu._program.model import Program
from jaxgpu._program.target import Target
from jaxgpu._runtime.operation import JaxRoute
from jaxgpu._runtime.primitive import define_primitive
from jaxgpu._runtime.tuning import in_force
from jaxgpu._scan.cuda.tuning import Tuning


class TangentScan(PackedScan[TangentParams]):
    """This runs as the scan of states that carry their tangents, in the grouping of JAX's tree."""

    name = "associative_scan_jvp"

    def result_types(
        self, operands: Sequence[ShapedArray], params: TangentParams
    ) -> list[ShapedArray]:
        full = broadcast_types(operands, params.rank)[len(params.linearisation.combine.fields) :]
        return [full[field] for field in params.wanted]

    def pruned(
        self, used: Sequence[bool], params: TangentParams
    ) -> tuple[list[bool], TangentParams]:
        linearisation = params.linearisation
        count = len(linearisation.backward.inputs) - len(linearisation.combine.fields)
        return [True] * count, replace(params, wanted=tuple(compress(params.wanted, used)))

    def plan(
        self, operands: Sequence[ShapedArray], target: Target, params: TangentParams
    ) -> Program:
        return brent_kung.plan_scan(operands, _forward(params), target, in_force(Tuning))

    def plan_on_cpu(
        self, operands: Sequence[ShapedArray], params: TangentParams
    ) -> Program | JaxRoute:
        return COMBINE_SCAN.plan_on_cpu(operands, _forward(params))

    def reference(self, operands: Sequence[jax.Array], params: TangentParams) -> list[jax.Array]:
        return COMBINE_SCAN.reference(operands, _forward(params))

    def transpose(
        self, cotangents: Sequence[jax.Array], operands: Sequence[Any], params: TangentParams
    ) -> list[jax.Array | None]:
        """A tangent that is not being transposed is zero, and gets no cotangent."""
        pullback, states, fields = fitted_pullback(params.linearisation, params.wanted)
        count, rank = len(params.linearisation.combine.fields), params.rank
        tangents = {count + i: operands[count + i] for i in fields}
        avals = {i: t.aval for i, t in tangents.items() if ad.is_undefined_primal(t)}
        if not avals:
            return [None] * len(operands)

        def dtype(aval: ShapedArray) -> Any:
            """A cotangent that is still to be summed is not rounded to half precision yet."""
            is_dense = aval.shape[:rank] == cotangents[0].shape[:rank]
            return aval.dtype if is_dense else accumulator(aval.dtype)

        backward = PullbackParams(
            *(params.axis, params.reverse, params.method, rank, pullback),
            given=tuple(map(fields.index, params.wanted)),
            wanted=tuple(fields.index(i - count) for i in avals),
            result_packs=tuple((aval.shape[rank:], dtype(aval)) for aval in avals.values()),
        )
        dense = PULLBACK_SCAN.bind([*(operands[i] for i in states), *cotangents], backward)
        found = dict(zip(avals, map(_summed_to, dense, avals.values()), strict=True))
        return [found.get(i) for i in range(len(operands))]


def _forward(params: TangentParams) -> CombineParams:
    forward, count = params.linearisation.forward, len(params.linearisation.combine.fields)
    if forward is None:
        raise TypeError(
            "jaxgpu.associative_scan: the combine has a derivative only in reverse mode, as with a "
            "custom_vjp. Use grad, vjp or jacrev, or give the combine a custom_jvp."
        )
    wanted = tuple(count + field for field in params.wanted)
    return CombineParams(params.axis, params.reverse, params.method, params.rank, forward, wanted)


def _summed_to(cotangent: jax.Array, aval: ShapedArray) -> jax.Array:
    """Transposes the broadcast of an operand of the type `aval`."""
    expand = partial(broadcast, aval=jax.typeof(cotangent))
    (summed,) = jax.linear_transpose(expand, aval.update(dtype=cotangent.dtype))(cotangent)
    return jnp.astype(summed, aval.dtype)


class PullbackScan(PackedScan[PullbackParams]):
    name = "associative_scan_vjp"

    def result_types(
        self, operands: Sequence[ShapedArray], params: PullbackParams
    ) -> list[ShapedArray]:
        return [
            with_pack(
                operands, params.rank, operands[-1].update(dtype=dtype, weak_type=False), pack
            )
            for pack, dtype in params.result_packs
        ]

    def pruned(
        self, used: Sequence[bool], params: PullbackParams
    ) -> tuple[list[bool], PullbackParams]:
        wanted = tuple(compress(params.wanted, used))
        packs = tuple(compress(params.result_packs, used))
        count = len(params.pullback.combine.fields) + len(params.given)
        return [True] * count, replace(params, wanted=wanted, result_packs=packs)

    def plan(
        self, operands: Sequence[ShapedArray], target: Target, params: PullbackParams
    ) -> Program:
        return brent_kung.plan_pullback(operands, params, target, in_force(Tuning))

    def plan_on_cpu(self, operands: Sequence[ShapedArray], params: PullbackParams) -> Program:
        return plan_pullback(operands, params)

    def reference(self, operands: Sequence[jax.Array], params: PullbackParams) -> list[jax.Array]:
        pullback, rank, avals = params.pullback, params.rank, list(map(jax.typeof, operands))
        types = [*pullback.combine.fields, *(pullback.fields[i] for i in params.given)]
        dense = map(broadcast, operands, broadcast_types(avals, rank))
        fields = [as_field(x, field, rank) for x, field in zip(dense, types, strict=True)]
        count = len(pullback.combine.fields)
        given = dict(zip(params.given, fields[count:], strict=True))
        cotangents = [
            given.get(i, jnp.zeros_like(fields[-1][:1], field.dtype).repeat(field.size, 0))
            for i, field in enumerate(pullback.fields)
        ]
        found = tree_pullback(pullback, fields[:count], cotangents, params.axis + 1, params.reverse)
        return list(
            map(from_field, (found[i] for i in params.wanted), self.result_types(avals, params))
        )


TANGENT_SCAN, PULLBACK_SCAN = TangentScan(), PullbackScan()
define_primitive(TANGENT_SCAN)
define_primitive(PULLBACK_SCAN)

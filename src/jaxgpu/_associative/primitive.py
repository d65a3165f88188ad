"""The primitive that scans with a compiled combine.

It has an operand for each field of `combine`. Their first `rank` axes are lanes, the scan's `axis`
among them, and broadcast together. The rest hold that field's numbers. There is a result for each
field in `wanted`. It is bound under a `custom_jvp`, which gives its usual derivatives.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax
from jax import lax
from jax.core import ShapedArray
from jax.interpreters import ad
from jax.sharding import PartitionSpec

from jaxgpu._associative import distributed
from jaxgpu._associative.fallback import DERIVATIVE, JaxScan, lax_scan
from jaxgpu._associative.params import CombineParams
from jaxgpu._associative.reference import rolled_scan
from jaxgpu._mesh.shards import Shard
from jaxgpu._mesh.types import broadcast
from jaxgpu._program.model import Program
from jaxgpu._program.target import Target
from jaxgpu._runtime.operation import JaxRoute, Operation
from jaxgpu._runtime.primitive import define_primitive
from jaxgpu._runtime.tuning import in_force
from jaxgpu._scalar import emit
from jaxgpu._scalar.evaluate import as_fields, evaluate, from_field
from jaxgpu._scan.cuda.adapters import AdaptedScan, FieldArrays, KernelArray, compiled_adapter
from jaxgpu._scan.cuda.plans import plan_adapted
from jaxgpu._scan.cuda.tuning import Tuning


def _with_all_lanes(avals: Sequence[ShapedArray], rank: int) -> list[ShapedArray]:
    """Each with the lanes that all of them broadcast to, split as any of them is."""
    lanes = lax.broadcast_shapes(*(aval.shape[:rank] for aval in avals))
    names = [
        next((a.sharding.spec[i] for a in avals if a.sharding.spec[i]), None) for i in range(rank)
    ]
    mesh = next((aval for aval in avals if not aval.sharding.mesh.empty), avals[0]).sharding
    return [
        aval.update(
            shape=(*lanes, *aval.shape[rank:]),
            sharding=mesh.update(spec=PartitionSpec(*names, *[None] * (aval.ndim - rank))),
        )
        for aval in avals
    ]


class _Compiled(Operation[CombineParams]):
    name = "associative_scan"

    def label(self, params: CombineParams) -> str:
        return self.name

    def broadcasts(self, index: int, params: CombineParams) -> bool:
        return True

    def batch_axis(self, own: int, params: CombineParams) -> int:
        return min(own, params.rank)

    def result_types(
        self, operands: Sequence[ShapedArray], params: CombineParams
    ) -> list[ShapedArray]:
        full = _with_all_lanes(operands, params.rank)
        return [full[field] for field in params.wanted]

    def pruned(
        self, used: Sequence[bool], params: CombineParams
    ) -> tuple[list[bool], CombineParams]:
        wanted = tuple(field for field, is_used in zip(params.wanted, used, strict=True) if is_used)
        return [True] * len(params.combine.fields), replace(params, wanted=wanted)

    def plan(
        self, operands: Sequence[ShapedArray], target: Target, params: CombineParams
    ) -> Program:
        combine, rank = params.combine, params.rank
        lanes = lax.broadcast_shapes(*(x.shape[:rank] for x in operands))
        fields = []
        for i, (x, field) in enumerate(zip(operands, combine.fields, strict=True)):
            given = KernelArray(f"input {i}", x.shape[:rank], x.dtype, pack=field.size)
            result = KernelArray(f"output {i}", lanes, x.dtype, is_output=True, pack=field.size)
            wanted = result if i in params.wanted else None
            fields.append(FieldArrays(emit.member(i), given, wanted))
        tuning, source = in_force(Tuning), emit.operator(combine)
        adapter = compiled_adapter(
            emit.NAME, source, emit.state_bytes(combine), combine.cost, fields, tuning
        )
        scan = AdaptedScan(adapter, lanes, params.axis, params.reverse, params.method, tuning)
        return plan_adapted(scan, target)

    def plan_on_cpu(self, operands: Sequence[ShapedArray], params: CombineParams) -> JaxRoute:
        return JaxRoute("the CPU has kernels only for the combines of the built-in scans")

    def reference(self, operands: Sequence[jax.Array], params: CombineParams) -> list[jax.Array]:
        return self._evaluate(lax_scan, operands, params)

    def reference_on_cpu(
        self, operands: Sequence[jax.Array], params: CombineParams
    ) -> list[jax.Array]:
        return self._evaluate(rolled_scan, operands, params)

    def shared_rank(self, shape: Sequence[int], params: CombineParams) -> int:
        return params.rank

    def on_shards(self, operands: Sequence[Shard], params: CombineParams) -> list[Shard]:
        return distributed.scan(self, params.combine, operands, params)

    def _evaluate(
        self, scan: Callable[..., Any], operands: Sequence[jax.Array], params: CombineParams
    ) -> list[jax.Array]:
        combine, rank = params.combine, params.rank
        full = _with_all_lanes([jax.typeof(x) for x in operands], rank)
        fields = as_fields(combine, list(map(broadcast, operands, full)), rank)
        how = {"axis": params.axis + 1, "reverse": params.reverse}
        scanned = scan(lambda earlier, later: evaluate(combine, earlier, later), fields, **how)
        return [from_field(scanned[i], full[i]) for i in params.wanted]

    def _in_jax(
        self, operands: Sequence[Any], params: CombineParams, changed: dict[int, jax.Array]
    ) -> list[jax.Array]:
        def scan(combine: Any, fields: Any, axis: int, reverse: bool) -> list[jax.Array]:
            return JaxScan(DERIVATIVE, axis, reverse)(combine, fields)

        return self._evaluate(scan, [changed.get(i, x) for i, x in enumerate(operands)], params)

    def jvp(
        self, operands: Sequence[jax.Array], tangents: Sequence[Any], params: CombineParams
    ) -> tuple[list[jax.Array], list[Any]]:
        """For a `custom_jvp` that JAX has inlined, as a second derivative of a loop can."""
        known = {i: t for i, t in enumerate(tangents) if not isinstance(t, ad.Zero)}
        changed = {i: operands[i] for i in known}
        y, dy = jax.jvp(partial(self._in_jax, operands, params), [changed], [known])
        return y, [ad.Zero(jax.typeof(t)) if t.dtype == jax.dtypes.float0 else t for t in dy]

    def transpose(
        self, cotangents: Sequence[jax.Array], operands: Sequence[Any], params: CombineParams
    ) -> list[jax.Array | None]:
        """For `linear_transpose`, and for a user's own rule that scans tangents."""
        unknown = {i: x.aval for i, x in enumerate(operands) if ad.is_undefined_primal(x)}
        zeros = jax.tree.map(ad.zeros_like_aval, unknown)
        (found,) = jax.vjp(partial(self._in_jax, operands, params), zeros)[1](list(cotangents))
        return [found.get(i) for i in range(len(operands))]


COMBINE_SCAN = _Compiled()
define_primitive(COMBINE_SCAN)

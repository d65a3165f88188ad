"""This module defines the primitive that scans with a compiled combine.

The primitive has an operand for each field of the combine. The first `rank` axes of the operands
are independent and broadcast together, and the other axes hold each field's numbers. It is bound
inside a `custom_jvp` (see `derivatives`), so its own derivative rules serve only rare cases.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax
from jax import lax
from jax.core import ShapedArray
from jax.interpreters import ad
from jax.sharding import PartitionSpec

from jaxgpu._associative import distributed
from jaxgpu._associative.combine import CombineFunction, from_field
from jaxgpu._associative.cpu.plans import plan_scan
from jaxgpu._associative.cuda.plans import plan
from jaxgpu._associative.fallback import DERIVATIVE, JaxScan
from jaxgpu._associative.params import CombineParams
from jaxgpu._associative.reference import ScanAlgorithm, tree_scan
from jaxgpu._mesh.shards import Shard
from jaxgpu._mesh.types import broadcast
from jaxgpu._program.model import Program
from jaxgpu._program.target import Target
from jaxgpu._runtime.operation import FusibleOperation, FusionSites
from jaxgpu._runtime.primitive import define_primitive
from jaxgpu._runtime.tuning import in_force
from jaxgpu._scalar.arrays.function import Fusion
from jaxgpu._scan.cuda.tuning import Tuning


def _broadcast_types(avals: Sequence[ShapedArray], rank: int) -> list[ShapedArray]:
    """Broadcasts the first `rank` axes together, and splits each axis as any operand splits it."""
    shape = lax.broadcast_shapes(*(aval.shape[:rank] for aval in avals))
    names = [
        next((a.sharding.spec[i] for a in avals if a.sharding.spec[i]), None) for i in range(rank)
    ]
    mesh = next((aval for aval in avals if not aval.sharding.mesh.empty), avals[0]).sharding
    return [
        aval.update(
            shape=(*shape, *aval.shape[rank:]),
            sharding=mesh.update(spec=PartitionSpec(*names, *[None] * (aval.ndim - rank))),
        )
        for aval in avals
    ]


class CombineScan(FusibleOperation[CombineParams]):
    name = "associative_scan"

    def broadcasts(self, index: int, params: CombineParams) -> bool:
        return True

    def batch_axis(self, own: int, params: CombineParams) -> int:
        return min(own, params.rank)

    def result_types(
        self, operands: Sequence[ShapedArray], params: CombineParams
    ) -> list[ShapedArray]:
        full = _broadcast_types(operands, params.rank)
        return [full[field] for field in params.wanted]

    def pruned(
        self, used: Sequence[bool], params: CombineParams
    ) -> tuple[list[bool], CombineParams]:
        wanted = tuple(field for field, is_used in zip(params.wanted, used, strict=True) if is_used)
        return [True] * len(params.combine.fields), replace(params, wanted=wanted)

    def fusion_sites(self, operands: Sequence[ShapedArray], params: CombineParams) -> FusionSites:
        full = _broadcast_types(operands, params.rank)
        dense = tuple(i for i, x in enumerate(operands) if x.shape == full[i].shape)
        results = tuple(range(len(params.wanted)))
        return FusionSites([dense], results, params.rank, is_staged=True)

    def plan_fused(
        self, operands: Sequence[ShapedArray], target: Target, params: CombineParams, fusion: Fusion
    ) -> Program:
        return plan(operands, params, target, in_force(Tuning), fusion)

    def plan_on_cpu(self, operands: Sequence[ShapedArray], params: CombineParams) -> Program:
        return plan_scan(operands, params)

    def reference(self, operands: Sequence[jax.Array], params: CombineParams) -> list[jax.Array]:
        return _evaluate(tree_scan, operands, params)

    def shared_rank(self, shape: Sequence[int], params: CombineParams) -> int:
        return params.rank

    def on_shards(self, operands: Sequence[Shard], params: CombineParams) -> list[Shard]:
        return distributed.scan_shards(self, operands, params)

    def jvp(
        self, operands: Sequence[jax.Array], tangents: Sequence[Any], params: CombineParams
    ) -> tuple[list[jax.Array], list[Any]]:
        """JAX calls this if it has inlined the `custom_jvp`, as in a loop's second derivative."""
        known = {i: t for i, t in enumerate(tangents) if not isinstance(t, ad.Zero)}
        changed = {i: operands[i] for i in known}
        y, dy = jax.jvp(partial(_tree_for_derivative, operands, params), [changed], [known])
        return y, [ad.Zero(jax.typeof(t)) if t.dtype == jax.dtypes.float0 else t for t in dy]

    def transpose(
        self, cotangents: Sequence[jax.Array], operands: Sequence[Any], params: CombineParams
    ) -> list[jax.Array | None]:
        """JAX calls this for `linear_transpose`, or for a user's rule that scans tangents."""
        unknown = {i: x.aval for i, x in enumerate(operands) if ad.is_undefined_primal(x)}
        zeros = jax.tree.map(ad.zeros_like_aval, unknown)
        _, pullback = jax.vjp(partial(_tree_for_derivative, operands, params), zeros)
        (found,) = pullback(list(cotangents))
        return [found.get(i) for i in range(len(operands))]


def _evaluate(
    scan: ScanAlgorithm, operands: Sequence[jax.Array], params: CombineParams
) -> list[jax.Array]:
    """Computes the primitive's results in JAX's operations, from the nodes of the combine."""
    combine, rank = params.combine, params.rank
    full = _broadcast_types([jax.typeof(x) for x in operands], rank)
    fields = combine.as_fields(list(map(broadcast, operands, full)), rank)
    scanned = scan(combine, fields, params.axis + 1, params.reverse)
    return [from_field(scanned[i], full[i]) for i in params.wanted]


def _tree_for_derivative(
    operands: Sequence[Any], params: CombineParams, changed: dict[int, jax.Array]
) -> list[jax.Array]:
    """Computes the results with JAX's tree, with `changed` in place of some operands."""

    def scan(
        combine: CombineFunction, fields: Sequence[jax.Array], axis: int, reverse: bool
    ) -> list[jax.Array]:
        return JaxScan(DERIVATIVE, axis, reverse)(combine, fields)

    return _evaluate(scan, [changed.get(i, x) for i, x in enumerate(operands)], params)


COMBINE_SCAN = CombineScan()
define_primitive(COMBINE_SCAN)

"""This module defines the primitive that scans with a compiled combine."""

from collections.abc import Sequence
from dataclasses import replace

import jax
from jax.core import ShapedArray

from jaxgpu._associative import distributed
from jaxgpu._associative.associativity import is_associative
from jaxgpu._associative.combine import from_field
from jaxgpu._associative.cpu.plans import plan_scan
from jaxgpu._associative.cuda import brent_kung
from jaxgpu._associative.cuda.plans import plan
from jaxgpu._associative.packed import PackedScan, broadcast_types
from jaxgpu._associative.params import CombineParams
from jaxgpu._associative.reference import ScanAlgorithm, tree_scan
from jaxgpu._mesh.shards import Shard
from jaxgpu._mesh.types import broadcast
from jaxgpu._program.model import Program
from jaxgpu._program.target import Target
from jaxgpu._runtime.crossovers import Crossovers
from jaxgpu._runtime.operation import FusibleOperation, FusionSites
from jaxgpu._runtime.primitive import define_primitive
from jaxgpu._runtime.tuning import in_force
from jaxgpu._scalar.arrays.function import Fusion
from jaxgpu._scan.cuda.tuning import Tuning


class CombineScan(PackedScan[CombineParams], FusibleOperation[CombineParams]):
    name = "associative_scan"

    def result_types(
        self, operands: Sequence[ShapedArray], params: CombineParams
    ) -> list[ShapedArray]:
        full = broadcast_types(operands, params.rank)
        return [full[field] for field in params.wanted]

    def pruned(
        self, used: Sequence[bool], params: CombineParams
    ) -> tuple[list[bool], CombineParams]:
        wanted = tuple(field for field, is_used in zip(params.wanted, used, strict=True) if is_used)
        return [True] * len(params.combine.fields), replace(params, wanted=wanted)

    def fusion_sites(self, operands: Sequence[ShapedArray], params: CombineParams) -> FusionSites:
        if not _may_regroup(operands, params):
            return FusionSites([], (), params.rank, objection="a Brent-Kung scan fuses nothing")
        full = broadcast_types(operands, params.rank)
        dense = tuple(i for i, x in enumerate(operands) if x.shape == full[i].shape)
        results = tuple(range(len(params.wanted)))
        return FusionSites([dense], results, params.rank, is_staged=True)

    def plan_fused(
        self, operands: Sequence[ShapedArray], target: Target, params: CombineParams, fusion: Fusion
    ) -> Program:
        if not _may_regroup(operands, params):
            return brent_kung.plan_scan(operands, params, target, in_force(Tuning))
        return plan(operands, params, target, in_force(Tuning), fusion)

    def plan_on_cpu(self, operands: Sequence[ShapedArray], params: CombineParams) -> Program:
        return plan_scan(operands, params)

    def objection(
        self, operands: Sequence[ShapedArray], params: CombineParams, on_cpu: bool
    ) -> str | None:
        if not params.may_go_to_xla:
            return None
        y, sizes = self.result_types(operands, params)[0], [x.size for x in params.combine.fields]
        limits = in_force(Crossovers).of_tree(y.shape, params.axis, on_cpu, sizes)
        return limits.objection(y.shape[params.axis], y.size)

    def reference(self, operands: Sequence[jax.Array], params: CombineParams) -> list[jax.Array]:
        return _evaluate(tree_scan, operands, params)

    def on_shards(self, operands: Sequence[Shard], params: CombineParams) -> list[Shard]:
        if not _may_regroup([jax.typeof(x.data) for x in operands], params):
            return super().on_shards(operands, params)
        return distributed.scan_shards(self, operands, params)


def _may_regroup(operands: Sequence[ShapedArray], params: CombineParams) -> bool:
    """Returns whether the steps may be combined in another grouping than that of JAX's tree."""
    return not params.keeps_grouping or is_associative(COMBINE_SCAN, params, operands)


def _evaluate(
    scan: ScanAlgorithm, operands: Sequence[jax.Array], params: CombineParams
) -> list[jax.Array]:
    """Computes the primitive's results in JAX's operations, from the nodes of the combine."""
    combine, rank = params.combine, params.rank
    full = broadcast_types([jax.typeof(x) for x in operands], rank)
    fields = combine.as_fields(list(map(broadcast, operands, full)), rank)
    scanned = scan(combine, fields, params.axis + 1, params.reverse)
    return [from_field(scanned[i], full[i]) for i in params.wanted]


COMBINE_SCAN = CombineScan()
define_primitive(COMBINE_SCAN)

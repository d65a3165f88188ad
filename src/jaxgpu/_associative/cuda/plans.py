"""This module has the scans' planner schedule a combine, which it is free to regroup.

csrc/cuda/scan/compiled.cuh has the adapter that joins the combine to the scans' kernels.
"""

from collections.abc import Sequence

from jax import lax
from jax.core import ShapedArray

from jaxgpu._associative.combine import Combine
from jaxgpu._associative.cuda import sources
from jaxgpu._associative.params import CombineParams
from jaxgpu._program.model import Program
from jaxgpu._program.sizes import round_up
from jaxgpu._program.target import Target
from jaxgpu._scalar.arrays.function import UNFUSED, Fusion
from jaxgpu._scan.cuda.adapters import AdaptedScan, FieldArrays, KernelArray, compiled_adapter
from jaxgpu._scan.cuda.plans import plan_adapted
from jaxgpu._scan.cuda.tuning import Tuning


def plan(
    operands: Sequence[ShapedArray],
    params: CombineParams,
    target: Target,
    tuning: Tuning,
    fusion: Fusion = UNFUSED,
) -> Program:
    """Returns the Program that scans one operand for each field of the combine."""
    combine, rank = params.combine, params.rank
    shape = lax.broadcast_shapes(*(x.shape[:rank] for x in operands))
    fields = []
    for i, (x, field) in enumerate(zip(operands, combine.fields, strict=True)):
        operand = KernelArray(f"input {i}", x.shape[:rank], x.dtype, pack=field.size)
        result = KernelArray(f"output {i}", shape, x.dtype, is_output=True, pack=field.size)
        member = sources.member(sources.STATE, i)
        fields.append(FieldArrays(member, operand, result if i in params.wanted else None))
    source, cost = sources.combine_source(combine), combine.function.cost
    adapter = compiled_adapter(sources.COMBINE, source, _state_bytes(combine), cost, fields, tuning)
    scan = AdaptedScan(adapter, shape, params.axis, params.reverse, params.method, tuning, fusion)
    return plan_adapted(scan, target)


def _state_bytes(combine: Combine) -> int:
    """Returns the size of the operator's State, including the padding at its end."""
    alignment = max(field.dtype.itemsize for field in combine.fields)
    return round_up(sum(field.nbytes for field in combine.fields), alignment)

"""This module writes a combine as a C++ operator, and has the scans' planner schedule it.

The operator is the struct that the adapter in csrc/cuda/scan/compiled.cuh takes.
"""

import functools
from collections.abc import Sequence

from jax import lax
from jax.core import ShapedArray

from jaxgpu._associative.combine import Combine
from jaxgpu._associative.params import CombineParams
from jaxgpu._program.model import Program
from jaxgpu._program.sizes import round_up
from jaxgpu._program.stub import c_type
from jaxgpu._program.target import Target
from jaxgpu._scalar import emit
from jaxgpu._scalar.arrays.function import UNFUSED, Fusion
from jaxgpu._scan.cuda.adapters import AdaptedScan, FieldArrays, KernelArray, compiled_adapter
from jaxgpu._scan.cuda.plans import plan_adapted
from jaxgpu._scan.cuda.tuning import Tuning

_OPERATOR = "Combine"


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
        member = f"&{_OPERATOR}::State::f{i}"
        fields.append(FieldArrays(member, operand, result if i in params.wanted else None))
    source, cost = _operator_source(combine), combine.function.cost
    adapter = compiled_adapter(_OPERATOR, source, _state_bytes(combine), cost, fields, tuning)
    scan = AdaptedScan(adapter, shape, params.axis, params.reverse, params.method, tuning, fusion)
    return plan_adapted(scan, target)


def _state_bytes(combine: Combine) -> int:
    """Returns the size of the operator's State, including the padding at its end."""
    alignment = max(field.dtype.itemsize for field in combine.fields)
    return round_up(sum(field.nbytes for field in combine.fields), alignment)


@functools.lru_cache(maxsize=64)
def _operator_source(combine: Combine) -> str:
    function, fields = combine.function, list(enumerate(combine.fields))
    inputs = [f"{state}.f{i}" for state in ("earlier", "later") for i, _ in fields]
    # The widest types come first, so that the only padding is at the end.
    members = sorted(fields, key=lambda each: -each[1].dtype.itemsize)
    lines = [
        f"struct {_OPERATOR} {{",
        "  struct State {",
        *(f"    {c_type(field.dtype)} f{i}[{field.size}];" for i, field in members),
        "  };",
        "  static JAXGPU_INLINE State combine([[maybe_unused]] State earlier,",
        "      [[maybe_unused]] State later) {",
        *(f"    {statement}" for statement in emit.statements(function, inputs)),
        "    State both;",
        *(
            f"    both.f{i}[{position}] = {emit.variable(node)};"
            for i, nodes in enumerate(function.results)
            for position, node in enumerate(nodes)
        ),
        "    return both;",
        "  }",
        "};",
    ]
    return "".join(f"{line}\n" for line in lines)

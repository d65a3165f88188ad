"""This module builds the accessors of csrc/cuda/scan/fused.cuh, through which fused code runs."""

import math
from collections.abc import Mapping, Sequence

from jaxgpu._program.expression import Defined, Definition, Expression, aggregate
from jaxgpu._program.model import Scalar
from jaxgpu._program.sizes import VECTOR_BYTES
from jaxgpu._program.stub import c_type, template
from jaxgpu._scalar.arrays.cuda import function_object
from jaxgpu._scalar.arrays.function import FusedCode
from jaxgpu._scan.cuda.adapters import AdaptedScan, KernelArray

_HEADER = "cuda/scan/fused.cuh"


def group_elements(scan: AdaptedScan) -> int:
    """Returns how many neighbouring elements the epilogue needs in one thread."""
    code = scan.fusion.epilogue
    return _point_elements(scan, code) if code else 1


def _point_elements(scan: AdaptedScan, code: FusedCode) -> int:
    return math.prod(scan.shape) // math.prod(code.domain)


def accessors(
    scan: AdaptedScan, offsets: Mapping[KernelArray, int], binds_outputs: bool, run: int
) -> dict[KernelArray, Expression]:
    """Returns an accessor for each array that fused code keeps out of global memory."""
    found: dict[KernelArray, Expression] = {}
    for code, arrays in scan.fused_arrays.items():
        for array in arrays:
            slots = aggregate("", Scalar(offsets[array]))
            name = template("StagedArray", array.element_type)
            found[array] = Defined(name, (slots,), definition=Definition((_HEADER,), ""))
        if binds_outputs or not code.stored:
            starts = aggregate("", *(Scalar(offsets[array]) for array in arrays))
            found[arrays[0]] = _running(scan, code, arrays, run, found[arrays[0]], starts)
    return found


def _running(
    scan: AdaptedScan,
    code: FusedCode,
    arrays: Sequence[KernelArray],
    run: int,
    staged: Expression,
    starts: Expression,
) -> Expression:
    """Returns the accessor that runs `code`, for as many elements at once as fill a vector."""
    group, widest = _point_elements(scan, code), max(x.element_bytes for x in arrays)
    is_plain = all(x.element_bytes == x.unit_bytes for x in arrays)
    width = max(group, math.gcd(run, VECTOR_BYTES // widest) if is_plain else 1)
    count = math.prod(scan.shape) // width
    function = function_object(code, _HEADER, (count,), width // group)
    batch = max(1, scan.tuning.fused_batch_numbers // (width * max(x.pack or 1 for x in arrays)))
    runs = (template("StagedRun", width, x.element_type, c_type(x.dtype)) for x in arrays)
    name = template("FusedArrays", arrays[0].element_type, width, batch, function.name, *runs)
    return aggregate(name, staged, function, starts)

"""This module decides how a kernel reaches each array of a scan, and lays out shared memory.

A *slot* is the place of one step of one column in a tile. Each array that passes through shared
memory has an element in every slot.
"""

import enum
from collections.abc import Mapping, Sequence

from jaxgpu._program.expression import Argument, Expression, aggregate, call
from jaxgpu._program.model import Scalar
from jaxgpu._program.sizes import CACHE_LINE_BYTES, VECTOR_BYTES, View, round_up
from jaxgpu._program.stub import template
from jaxgpu._scan.cuda import fused
from jaxgpu._scan.cuda.adapters import AdaptedScan, KernelArray
from jaxgpu._scan.problem import merged_axes


class _Accessor(enum.Enum):
    """Each value names a template in csrc/cuda/scan/arrays.cuh, which describes it."""

    DENSE_INPUT = "DenseInput"
    GATHERED_INPUT = "GatheredInput"
    PER_LINE_INPUT = "PerLineInput"
    DENSE_OUTPUT = "DenseOutput"
    PER_LINE_OUTPUT = "PerLineOutput"


def _accessor(scan: AdaptedScan, array: KernelArray) -> _Accessor:
    if array.is_output:
        return _Accessor.PER_LINE_OUTPUT if array.per_line else _Accessor.DENSE_OUTPUT
    if _is_copied_by_vector(scan, array):
        return _Accessor.DENSE_INPUT
    return _Accessor.PER_LINE_INPUT if array.shape[scan.axis] == 1 else _Accessor.GATHERED_INPUT


def _is_dense(scan: AdaptedScan, array: KernelArray) -> bool:
    return array.shape == scan.shape and not array.per_line


def _is_too_narrow_for_vectors(scan: AdaptedScan, array: KernelArray) -> bool:
    """Returns whether one vector of the array spans more columns than a tile should have.

    That happens to an array of flags beside an array of matrices.
    """
    largest = max(each.element_bytes for each in scan.adapter.arrays if _is_dense(scan, each))
    span = VECTOR_BYTES // array.unit_bytes * largest
    return array.element_bytes < largest and span > scan.tuning.vector_span_bytes


def _is_copied_by_vector(scan: AdaptedScan, array: KernelArray) -> bool:
    return _is_dense(scan, array) and not _is_too_narrow_for_vectors(scan, array)


def copied_by_vector(scan: AdaptedScan) -> list[KernelArray]:
    return [array for array in scan.adapter.arrays if _is_copied_by_vector(scan, array)]


def vector_elements(scan: AdaptedScan) -> int:
    """Returns the fewest elements that make whole vectors of every `copied_by_vector` array.

    They also make whole groups for an epilogue that takes several elements together.
    """
    narrowest = min(array.unit_bytes for array in copied_by_vector(scan))
    return max(VECTOR_BYTES // narrowest, fused.group_elements(scan))


def alignment(scan: AdaptedScan) -> int:
    """Returns the n such that a tile's first slot equals its first global index modulo n."""
    return max(vector_elements(scan), 1 if scan.tuning.is_wide(slot_bytes(scan)) else VECTOR_BYTES)


def needs_shared_memory(scan: AdaptedScan) -> bool:
    gathers = any(_accessor(scan, x) is _Accessor.GATHERED_INPUT for x in scan.adapter.arrays)
    return gathers or bool(scan.fused_arrays)


def _regions(scan: AdaptedScan) -> list[list[KernelArray]]:
    """Returns the arrays that take shared memory, in groups that share one region of it."""
    groups: list[list[KernelArray]] = []
    for array in scan.adapter.arrays:
        accessor = _accessor(scan, array)
        if accessor in (_Accessor.DENSE_INPUT, _Accessor.GATHERED_INPUT):
            groups.append([array])
        elif accessor is _Accessor.DENSE_OUTPUT:
            fitting = (group for group in reversed(groups) if _may_overwrite(array, group[-1]))
            if (group := next(fitting, None)) is None:
                groups.append(group := [])
            group.append(array)
    return groups


def _may_overwrite(output: KernelArray, other: KernelArray) -> bool:
    """An output may reuse only an input of its own type, because of C++'s rule on aliasing."""
    return not other.is_output and (output.dtype, output.pack) == (other.dtype, other.pack)


def slot_bytes(scan: AdaptedScan) -> int:
    """Returns the bytes of shared memory that one slot takes, over all the arrays."""
    return sum(group[0].element_bytes for group in _regions(scan))


def lay_out(scan: AdaptedScan, slots: int, start: int) -> tuple[dict[KernelArray, int], int]:
    """Returns the byte at which each array begins in shared memory, and where the last one ends.

    The first array begins at `start`, and each has room for `slots` elements at any alignment.
    """
    offsets: dict[KernelArray, int] = {}
    slots += alignment(scan) - 1
    for group in _regions(scan):
        offsets |= dict.fromkeys(group, start)
        size = group[0].element_bytes
        # Wide elements may be swizzled within each row of banks, so they need whole rows.
        start += round_up(slots * size, CACHE_LINE_BYTES if size > VECTOR_BYTES else VECTOR_BYTES)
    return offsets, start


def filled_adapter(
    scan: AdaptedScan, offsets: Mapping[KernelArray, int], binds_outputs: bool = True, run: int = 1
) -> Expression:
    """Returns a kernel's first argument, which is the adapter with an accessor for each array.

    A dense array that has no offset in shared memory is reached directly in global memory. Every
    stretch of a tile starts and ends at a multiple of `run` elements.
    """
    staged = fused.accessors(scan, offsets, binds_outputs, run)
    return scan.adapter.filled(
        lambda array: (
            staged.get(array)
            or _accessor_expression(scan, array, offsets.get(array), binds_outputs)
        )
    )


def _accessor_expression(
    scan: AdaptedScan, array: KernelArray, offset: int | None, binds_outputs: bool
) -> Expression:
    accessor, axis = _accessor(scan, array), scan.axis
    element = array.element_type
    pointer: Argument = array.binding
    if array.pack:
        pointer = call(template("as_packs", element), pointer)
    if array.is_output and not binds_outputs:
        pointer = "nullptr"
    is_dense = accessor in (_Accessor.DENSE_INPUT, _Accessor.DENSE_OUTPUT)
    if is_dense and offset is None:
        qualified = element if array.is_output else f"const {element}"
        return aggregate(template("DirectArray", qualified), pointer)
    options: list[int | str] = []
    if accessor is _Accessor.DENSE_OUTPUT:
        options = [not _is_too_narrow_for_vectors(scan, array)]
    elif accessor in (_Accessor.PER_LINE_INPUT, _Accessor.GATHERED_INPUT):
        sides = slice(axis), slice(axis + 1, None)
        options = [broadcast_map(array.shape[side], scan.shape[side]) for side in sides]
    fields: list[Argument] = [pointer]
    if not is_dense:
        fields.append(Scalar(View.of(array.shape, axis).inner))
    if offset is not None:
        fields.append(aggregate("", Scalar(offset)))
    return aggregate(template(accessor.value, element, *options), *fields)


def broadcast_map(own: Sequence[int], full: Sequence[int]) -> str:
    """Returns the C++ type that maps a flat index into the shape `full` to one into `own`.

    Sizes are compiled in, so that dividing by them is cheap. The outermost size is never needed, so
    it is left out, and shapes that differ only there share a kernel.
    """
    terms, period, stride = [], 1, 1
    for index, (size, varies) in reversed(list(enumerate(merged_axes(own, full)))):
        if varies:
            terms.append(template("VaryingAxis", period, size if index else 0, stride))
            stride *= size
        period *= size
    return template("BroadcastMap", *terms)

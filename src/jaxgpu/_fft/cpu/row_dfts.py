"""This module plans a row DFT, which spreads each row over several lanes.

A row DFT is a pass of one instruction. csrc/cpu/fft/row_dft.h describes the algorithm.
"""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxgpu._fft import tables
from jaxgpu._fft.axis_transforms import UNWEIGHTED, AxisTransform, Kind
from jaxgpu._fft.cpu import as_complex, methods, twiddles
from jaxgpu._fft.cpu.affine import POSITION, Dim, squeezed, volume
from jaxgpu._fft.cpu.builder import Draft
from jaxgpu._fft.cpu.passes import (
    NO_STORAGE,
    ROW_LANES,
    CpuPass,
    Instruction,
    Opcode,
)
from jaxgpu._fft.cpu.transfers import Transfer, merged
from jaxgpu._fft.cpu.views import Points
from jaxgpu._fft.problem import number_type
from jaxgpu._program.bytecode import type_code
from jaxgpu._program.model import Buffer

# The order is that of the enum RowKind in csrc/cpu/fft/format.h.
_KINDS = (Kind.COMPLEX, Kind.TO_HALF, Kind.FROM_HALF)


def row_pass(
    draft: Draft, lines: Sequence[Dim], transform: AxisTransform, y: Points, x: Points, shift: int
) -> CpuPass | None:
    """Returns a pass that does what `as_complex.apply` does, or None if no row DFT suits."""
    tuning, kind, n = draft.tuning, transform.kind, as_complex.dft_length(transform)
    weights = {transform.input_end_weights, transform.output_end_weights}
    if kind not in _KINDS or weights != {UNWEIGHTED}:
        return None
    if kind is not Kind.COMPLEX and transform.n % 2:
        return None
    if not (radix := methods.row_radix(n, volume(lines), draft.precision.itemsize, tuning)):
        return None
    load, store = _as_rows(x), _as_rows(y)
    if not load or not store or (kind is Kind.TO_HALF and x.im):
        return None
    if len(store.tile_views) != 2 - (kind is Kind.FROM_HALF) or not all(
        part.is_lossless(y.count, draft.precision) for part in y.parts if part
    ):
        return None

    inner = n // radix
    # The later stages do what they can of the shift. The first stage's twiddles then divide by
    # about its radix, and the store does whatever is left.
    stage_shift = min(shift, methods.stage_shift(inner, tuning))
    first_shift = min(shift - stage_shift, radix.bit_length())
    stages = twiddles.stages(inner, stage_shift, draft.precision, tuning)
    dtype, sign = number_type(load.storage.dtype), transform.sign
    source_numbers = len(load.positions) * len(load.tile_views)
    fields = (
        store.storage,
        load.storage,
        radix,
        _KINDS.index(kind),
        sign,
        type_code(dtype),
        source_numbers,
        1 + (kind is not Kind.TO_HALF and not x.im),
        float(load.scales[0]),
        store.scales[0] * 2.0 ** (first_shift + stage_shift - shift),
        _first_twiddles(n, radix, sign, first_shift, draft.precision),
        _roots(kind, n, sign, draft.precision) or NO_STORAGE,
        stages.table,
        len(stages.radices),
        *stages.radices,
        *stages.scales,
        load.address,
        store.address,
    )
    point_cost = stages.cost + tuning.row_point_cost
    point_cost += tuning.multiply_cost * 2 * (kind is not Kind.COMPLEX)
    cost = 2 * tuning.transfer_cost + inner * point_cost
    instruction = Instruction(Opcode.ROW_DFT, n, fields, cost, n * draft.precision.itemsize, inner)
    return CpuPass(squeezed(lines), (), 1, 0, (instruction,))


def _as_rows(points: Points) -> Transfer | None:
    """Returns the transfer of lines whose numbers are adjacent, and are missing only at the end."""
    parts = [Transfer.of(part, part, points.count, 1) for part in points.parts if part]
    match list(merged(parts)):
        case [rows] if rows.address.coefficient(POSITION) == len(parts) == len(rows.tile_views):
            return None if rows.limits or rows.positions.start else rows
    return None


@functools.lru_cache(maxsize=32)
def _first_twiddles(n: int, radix: int, sign: int, shift: int, dtype: np.dtype[Any]) -> Buffer:
    powers = np.outer(range(n // radix), range(ROW_LANES)) * -sign % n
    values = tables.exact_roots(powers, n) / 2**shift
    parts = np.hstack([values.real, values.imag]).ravel().astype(number_type(dtype))
    direction = "forward" if sign < 0 else "inverse"
    return Buffer.table(f"{direction}_row_twiddles_{n}_by_{radix}_shift_{shift}", parts)


def _roots(kind: Kind, n: int, sign: int, dtype: np.dtype[Any]) -> Buffer | None:
    """Returns the roots of the real-FFT processing for the bins from 1 to n / 2."""
    if kind is Kind.COMPLEX:
        return None
    first = -sign % (2 * n) if kind is Kind.TO_HALF else n - sign
    return tables.roots(2 * n, range(first, first - sign * (n // 2), -sign), dtype)

"""This module builds the tables of twiddles that go between stages and between passes."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from jaxgpu._fft import tables
from jaxgpu._fft.cpu import methods
from jaxgpu._fft.cpu.affine import Affine, P
from jaxgpu._fft.cpu.passes import NO_STORAGE, UNROLLED_RADICES
from jaxgpu._fft.cpu.tuning import Tuning
from jaxgpu._fft.cpu.views import Points
from jaxgpu._fft.scaling import distribute_shift
from jaxgpu._program.model import Buffer
from jaxgpu._program.sizes import ceil_div


class Stages(NamedTuple):
    """Stages has the fields that describe a Cooley-Tukey FFT, and its cost for each point."""

    cost: float
    table: Buffer | int
    radices: tuple[int, ...]
    """The radices go from the outermost stage, which runs last, to the innermost."""
    scales: tuple[float, ...]


def stages(n: int, shift: int, dtype: np.dtype[Any], tuning: Tuning) -> Stages:
    """Returns the cheapest stages for a DFT of n points that divides by 2^shift."""
    cost, radices = methods.stages(n, tuning)
    # Each stage's twiddles divide for the stage within it, and the innermost has no twiddles.
    inner = radices[1:]
    assert inner or not shift
    shifts = (*distribute_shift(shift, inner[::-1])[::-1], 0) if inner else (0,)
    table = _stage_table(radices, shifts, dtype) or NO_STORAGE
    return Stages(cost, table, radices, tuple(2.0**-bits for bits in shifts))


@functools.lru_cache(maxsize=64)
def _stage_table(
    radices: tuple[int, ...], shifts: tuple[int, ...], dtype: np.dtype[Any]
) -> Buffer | None:
    """Builds the table of a DFT's stages, in the layout that csrc/cpu/fft/stages.h describes.

    The result is None for a single unrolled butterfly, which needs no table.
    """
    rows = []
    for stage, radix in enumerate(radices):
        if radix not in UNROLLED_RADICES:
            rows.append(tables.exact_roots(np.arange(radix), radix))
        if (butterflies := math.prod(radices[stage + 1 :])) > 1:
            powers = np.outer(range(butterflies), range(1, radix)).ravel()
            rows.append(tables.exact_roots(powers, butterflies * radix) / 2 ** shifts[stage])
    name = tables.stages_name("stages", radices, shifts)
    return Buffer.table(name, np.concatenate(rows).astype(dtype)) if rows else None


def fine_and_coarse(
    order: int, v: Affine, count: int, fine_count: int, dtype: np.dtype[Any], tuning: Tuning
) -> Points | None:
    """Views a table from which a Twiddle instruction makes exp(-2 pi i p v / order), for p < count.

    Each line has the fine roots less one, for each p below `fine_count`, and then the coarse roots,
    for each multiple of `fine_count`. The result is None if the table would be too large.
    """
    lines, per_line = len(v.value_range(1)), fine_count + ceil_div(count, fine_count)
    if lines * per_line > tuning.max_table_entries:
        return None
    table = _fine_and_coarse_table(order, lines, count, fine_count, dtype)
    return Points.of(table, P * lines + v, per_line, is_complex=True)


@functools.lru_cache(maxsize=32)
def _fine_and_coarse_table(
    order: int, lines: int, count: int, fine_count: int, dtype: np.dtype[Any]
) -> Buffer:
    positions = [*range(fine_count), *range(0, count, fine_count)]
    values = tables.exact_roots(np.outer(positions, range(lines)), order)
    values[:fine_count] -= 1
    return Buffer.table(f"pass_twiddles_{order}_{lines}_by_{count}", values.astype(dtype).ravel())


@functools.lru_cache(maxsize=64)
def split_roots(order: int) -> tuple[Buffer, int]:
    """Returns all the roots of that order as two short tables in one Buffer, and a number of bits.

    That many low bits of a power select from the fine table, which holds each root minus 1. The
    other bits select from the coarse table. Both are in double precision.
    """
    bits = order.bit_length() // 2
    fine = tables.exact_roots(np.arange(1 << bits), order) - 1
    coarse = tables.exact_roots(np.arange(0, order, 1 << bits), order)
    values = np.concatenate([fine, coarse]).astype(np.complex128)
    return Buffer.table(f"split_roots_{order}", values), bits

"""The constant factors of passes. Few enough of them are tables, and more are computed."""

import functools
import math
from typing import Any

import numpy as np

from jaxgpu._fft import tables
from jaxgpu._fft.cpu import costs
from jaxgpu._fft.cpu.affine import POSITION, Affine, P
from jaxgpu._fft.cpu.passes import Field
from jaxgpu._fft.cpu.views import Factor, Points, Roots, Slots
from jaxgpu._program.model import Buffer
from jaxgpu._program.sizes import ceil_div

MOST_ENTRIES = 2**17  # of a table, which every compiled function that uses it has to keep


def roots(order: int, powers: range, dtype: np.dtype[Any]) -> Factor:
    """exp(-2 pi i power / order). The kernel cannot compute one of a negative power."""
    if len(powers) > MOST_ENTRIES:
        return Roots(order, P * powers.step + powers.start, Affine(1), len(powers))
    return Points.of_table(tables.roots(order, powers, dtype))


def twiddle_seeds(
    order: int, v: Affine, count: int, run: int, dtype: np.dtype[Any]
) -> Points | None:
    """What a Twiddle takes, fine and then coarse, if a table can have them for every `v`."""
    lines, seeds = len(v.values(1)), run + ceil_div(count, run)
    if lines * seeds > MOST_ENTRIES:
        return None
    table = _seeds(order, lines, count, run, dtype)
    return Points.of(table, P * lines + v, seeds, is_complex=True)


@functools.lru_cache(maxsize=32)
def _seeds(order: int, lines: int, count: int, run: int, dtype: np.dtype[Any]) -> Buffer:
    values = tables.exact_roots(np.outer([*range(run), *range(0, count, run)], range(lines)), order)
    values[:run] -= 1
    return Buffer.table(f"twiddle_seeds_{order}_{lines}_by_{count}", values.astype(dtype).ravel())


@functools.lru_cache(maxsize=64)
def stage_table(
    radices: tuple[int, ...], shifts: tuple[int, ...], dtype: np.dtype[Any]
) -> Buffer | None:
    """As csrc/cpu/fft/stages.h describes it. A lone butterfly needs none."""
    rows = []
    for stage, radix in enumerate(radices):
        if radix not in costs.BUTTERFLIES:
            rows.append(tables.exact_roots(np.arange(radix), radix))
        if (rest := math.prod(radices[stage + 1 :])) > 1:
            powers = np.outer(range(rest), range(1, radix)).ravel()
            rows.append(tables.exact_roots(powers, rest * radix) / 2 ** shifts[stage])
    name = tables.stages_name("stages", radices, shifts)
    return Buffer.table(name, np.concatenate(rows).astype(dtype)) if rows else None


def shared_by_lines(factor: Points, precision: np.dtype[Any]) -> tuple[Field, ...] | None:
    """The record of a Factor that stays in memory, if every line has the same."""
    re, im = factor.parts
    if not re or not im or re.place != im.place or isinstance(re.place, Slots):
        return None
    fields: list[Field] = [re.place]
    for part in re, im:
        if part.address.dims - {POSITION} or part.scale != 1:
            return None
        if not part.is_plain(factor.count, precision):
            return None
        fields += part.address.start, part.address.coefficient(POSITION)
    return tuple(fields)

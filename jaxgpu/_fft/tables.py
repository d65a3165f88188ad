"""Tables of roots of unity, computed in extended precision and rounded once."""

import functools
import math
from typing import Any

import numpy as np
import numpy.typing as npt

from jaxgpu._program.model import Buffer

_QUARTER_TURN = 2 * np.arctan(np.longdouble(1))


def _roots(index: npt.NDArray[np.int64], order: int) -> npt.NDArray[np.clongdouble]:
    """exp(-2 pi i index / order). Quarter turns come off in integers, so they are exact."""
    quarters = (8 * index + order) // (2 * order)
    angle = _QUARTER_TURN * (4 * index - quarters * order) / order
    turn = np.array([1, -1j, -1, 1j])[quarters % 4]
    roots: npt.NDArray[np.clongdouble] = (np.cos(angle) - 1j * np.sin(angle)) * turn
    return roots


def twiddle_powers(radix: int) -> list[int]:
    """The powers that a stage loads: see apply_twiddles in csrc/cuda/fft/stages.cuh."""
    return [power for power in range(1, radix) if power < 4 or power % 4 == 0]


@functools.lru_cache(maxsize=64)
def stage_twiddles(radices: tuple[int, ...], dtype: np.dtype[Any]) -> Buffer:
    """The rows of each stage after the first, one after another."""
    rows = []
    for stage, radix in enumerate(radices[1:], start=1):
        span = math.prod(radices[:stage])
        rows.append(_roots(np.outer(twiddle_powers(radix), np.arange(span)).ravel(), span * radix))
    name = f"twiddles_{'x'.join(map(str, radices))}"
    return Buffer.table(name, np.concatenate(rows).astype(dtype))


@functools.lru_cache(maxsize=64)
def split_roots(order: int, dtype: np.dtype[Any]) -> tuple[Buffer, int]:
    """The table and the `bits` of Roots in csrc/cuda/fft/phases.cuh."""
    bits = order.bit_length() // 2
    fine = _roots(np.arange(1 << bits), order) - 1
    coarse = _roots(np.arange(0, order, 1 << bits), order)
    return Buffer.table(f"roots_{order}", np.concatenate([fine, coarse]).astype(dtype)), bits


@functools.lru_cache(maxsize=16)
def chirp_tables(n: int, length: int, dtype: np.dtype[Any]) -> tuple[Buffer, Buffer]:
    """Bluestein's chirp, and its filter's spectrum for a convolution of `length` points."""
    positions = np.arange(length)
    chirp = _roots(positions[:n] ** 2 % (2 * n), 2 * n)
    distance = np.minimum(positions, length - positions)
    taps = np.where(distance < n, chirp.conj()[distance % n], 0)
    return (
        Buffer.table("chirp", chirp.astype(dtype)),
        Buffer.table("chirp_spectrum", (np.fft.fft(taps) / length).astype(dtype)),
    )

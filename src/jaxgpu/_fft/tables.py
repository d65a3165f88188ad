"""This module builds the tables that the kernels read: twiddles, chirps and Rader's permutation.

Every value is computed in extended precision and rounded once.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from jaxgpu._fft.lengths import primitive_root
from jaxgpu._program.model import Buffer

_HALF_PI = 2 * np.arctan(np.longdouble(1))


def exact_roots(index: npt.NDArray[np.int64], order: int) -> npt.NDArray[np.clongdouble]:
    """Returns exp(-2 pi i index / order).

    Multiples of pi / 2 are taken off the angle in integer arithmetic, so 1, -i, -1 and i are exact.
    """
    quarters = (8 * index + order) // (2 * order)
    angle = _HALF_PI * (4 * index - quarters * order) / order
    rotation = np.array([1, -1j, -1, 1j])[quarters % 4]
    roots: npt.NDArray[np.clongdouble] = (np.cos(angle) - 1j * np.sin(angle)) * rotation
    return roots


def twiddle_powers(radix: int) -> list[tuple[int, int]]:
    """Returns a (power, k) for each row of a stage's twiddles, in csrc/cuda/fft/butterflies.cuh.

    The row holds that power of the butterfly's twiddle, times exp(-2 pi i power k / radix).
    """
    if radix.bit_count() > 1:
        return [(power, 0) for power in range(1, radix) if power < 4 or power % 4 == 0]
    sizes = (2**step for step in range(radix.bit_length() - 1))
    return [(radix // 2 // size, k) for size in sizes for k in range((size + 1) // 2)]


@functools.lru_cache(maxsize=64)
def stage_twiddles(
    radices: tuple[int, ...], shifts: tuple[int, ...], dtype: np.dtype[Any]
) -> Buffer:
    """Returns the twiddles of every stage but the first, as the rows that `twiddle_powers` lists.

    A stage's first row is divided by 2 to its shift, and so are the next two unless its radix is a
    power of two.
    """
    rows = []
    for stage, radix in enumerate(radices[1:], start=1):
        span = math.prod(radices[:stage])
        indices = [power * (np.arange(span) + k * span) for power, k in twiddle_powers(radix)]
        rows.append(exact_roots(np.array(indices), span * radix))
        rows[-1][: 1 if radix.bit_count() == 1 else 3] /= 2 ** shifts[stage]
    name = stages_name("twiddles", radices, shifts)
    return Buffer.table(name, np.concatenate(rows, axis=None).astype(dtype))


def stages_name(kind: str, radices: Sequence[int], shifts: Sequence[int]) -> str:
    """Returns a name for a table of these stages, such as "twiddles_16x8s3"."""
    stages = (f"{r}s{shift}" if shift else str(r) for r, shift in zip(radices, shifts, strict=True))
    return f"{kind}_{'x'.join(stages)}"


@functools.lru_cache(maxsize=64)
def roots(order: int, powers: range, dtype: np.dtype[Any], scale: float = 1) -> Buffer:
    """Returns a table of scale * exp(-2 pi i power / order) for each of `powers`."""
    values = exact_roots(np.asarray(powers), order) * scale
    name = f"roots_{order}_from_{powers.start}_to_{powers.stop}_by_{powers.step}"
    return Buffer.table(name if scale == 1 else f"{name}_times_{scale}", values.astype(dtype))


@functools.lru_cache(maxsize=16)
def chirp_tables(n: int, length: int, bits: int, dtype: np.dtype[Any]) -> tuple[Buffer, Buffer]:
    """Returns the two tables of Bluestein's algorithm for a DFT of `n` points.

    The first is the chirp. The second is 2^bits times the spectrum of the filter, in a convolution
    of `length` points.
    """
    positions = np.arange(length)
    chirp = exact_roots(positions[:n] ** 2 % (2 * n), 2 * n)
    distance = np.minimum(positions, length - positions)
    taps = np.where(distance < n, chirp.conj()[distance % n], 0)
    response = np.fft.fft(taps) / length * 2**bits
    return (
        Buffer.table(f"chirp_{n}", chirp.astype(dtype)),
        Buffer.table(f"chirp_spectrum_{n}_{length}_{bits}", response.astype(dtype)),
    )


@functools.lru_cache(maxsize=16)
def rader_tables(prime: int, bits: int, dtype: np.dtype[Any]) -> tuple[Buffer, Buffer]:
    """Returns the two tables of Rader's algorithm for a DFT of `prime` points.

    The first is the powers of a primitive root, which permute the points. The second is 2^bits
    times the frequency response that correlates the points with the roots of unity in that order.
    """
    base = primitive_root(prime)
    powers = np.array([pow(base, exponent, prime) for exponent in range(prime - 1)])
    response = np.fft.ifft(exact_roots(powers, prime)) * 2**bits
    return (
        Buffer.table(f"powers_{prime}", powers.astype(np.uint16)),
        Buffer.table(f"rader_response_{prime}_{bits}", response.astype(dtype)),
    )

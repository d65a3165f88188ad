"""Tables of roots of unity, computed in extended precision and rounded once."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from jaxgpu._fft.lengths import primitive_root
from jaxgpu._program.model import Buffer

_QUARTER_TURN = 2 * np.arctan(np.longdouble(1))


def exact_roots(index: npt.NDArray[np.int64], order: int) -> npt.NDArray[np.clongdouble]:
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
def stage_twiddles(
    radices: tuple[int, ...], shifts: tuple[int, ...], dtype: np.dtype[Any]
) -> Buffer:
    """The rows of each stage after the first, one after another."""
    rows = []
    for stage, radix in enumerate(radices[1:], start=1):
        span = math.prod(radices[:stage])
        rows.append(exact_roots(np.outer(twiddle_powers(radix), np.arange(span)), span * radix))
        rows[-1][:3] /= 2 ** shifts[stage]
    name = stages_name("twiddles", radices, shifts)
    return Buffer.table(name, np.concatenate(rows, axis=None).astype(dtype))


def stages_name(kind: str, radices: Sequence[int], shifts: Sequence[int]) -> str:
    stages = (f"{r}s{shift}" if shift else str(r) for r, shift in zip(radices, shifts, strict=True))
    return f"{kind}_{'x'.join(stages)}"


@functools.lru_cache(maxsize=64)
def roots(order: int, powers: range, dtype: np.dtype[Any], scale: float = 1) -> Buffer:
    """scale * exp(-2 pi i power / order) for each of `powers`."""
    values = exact_roots(np.asarray(powers), order) * scale
    return Buffer.table(_name("roots", order, powers, scale), values.astype(dtype))


@functools.lru_cache(maxsize=64)
def split_roots(
    order: int, powers: range, dtype: np.dtype[Any], scale: float = 1
) -> tuple[Buffer, int]:
    """The same as the table and the `bits` of Roots in csrc/cuda/fft/phases.cuh."""
    bits = len(powers).bit_length() // 2
    fine = exact_roots(np.arange(1 << bits) * powers.step, order) - 1
    coarse = exact_roots(np.asarray(powers[:: 1 << bits]), order) * scale
    values = np.concatenate([fine, coarse])
    return Buffer.table(_name("split_roots", order, powers, scale), values.astype(dtype)), bits


def _name(kind: str, order: int, powers: range, scale: float) -> str:
    name = f"{kind}_{order}_from_{powers.start}_to_{powers.stop}_by_{powers.step}"
    return name if scale == 1 else f"{name}_times_{scale}"


@functools.lru_cache(maxsize=16)
def chirp_tables(n: int, length: int, bits: int, dtype: np.dtype[Any]) -> tuple[Buffer, Buffer]:
    """Bluestein's chirp, and 2^bits times its filter's spectrum at `length` points."""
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
    """The powers of a generator, and 2^bits times the response that correlates with their roots."""
    base = primitive_root(prime)
    powers = np.array([pow(base, exponent, prime) for exponent in range(prime - 1)])
    response = np.fft.ifft(exact_roots(powers, prime)) * 2**bits
    return (
        Buffer.table(f"powers_{prime}", powers.astype(np.uint16)),
        Buffer.table(f"rader_response_{prime}_{bits}", response.astype(dtype)),
    )

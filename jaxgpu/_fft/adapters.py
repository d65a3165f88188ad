"""Expressions for the load and store adapters in csrc/cuda/fft/."""

from typing import Any

import numpy as np

from jaxgpu._fft import tables
from jaxgpu._program.model import Binding, Buffer, Scalar, read
from jaxgpu._program.stub import Make


def strided(points: int, stride: int) -> Make:
    return Make("Strided", points, stride)


def transposed(points: int, rows: int, columns: int) -> Make:
    return Make("Transposed", points, rows, columns)


def memory(binding: Binding, length: int, placement: Make, n: int, used: int | None = None) -> Make:
    """An array whose axis has `length`, under a transform of `n` points.

    Only its first `used` positions count, all of them by default. What differs from `n` is a
    run-time argument, so one kernel serves every amount of padding or cropping.
    """
    limit = length if used is None else min(length, used)
    bound = Make("Below", Scalar(limit)) if limit < n else Make("Everywhere")
    return Make("Memory", binding, n if length == n else Scalar(length), placement, bound)


def broadcast(buffer: Buffer, placement: Make, n: int) -> Make:
    """A buffer that holds one axis for the whole batch."""
    return Make("Broadcast", memory(read(buffer), buffer.size, placement, n))


def swapped(adapter: Make, when: bool = True) -> Make:
    return Make("With", adapter, Make("Swap")) if when else adapter


def scaled(adapter: Make, factor: float) -> Make:
    return adapter if factor == 1 else Make("With", adapter, Make("Scale", Scalar(factor)))


def times(adapter: Make, factor: Make) -> Make:
    return Make("With", adapter, Make("Times", factor))


def twiddled(adapter: Make, points: int, stride: int, dtype: np.dtype[Any]) -> Make:
    """`adapter` with the twiddle that joins lines at `strided(points, stride)` to shorter ones."""
    return times(adapter, Make("Twiddle", _roots(points * stride, dtype), stride))


def chirp(n: int, placement: Make, dtype: np.dtype[Any]) -> Make:
    return Make("Chirp", _roots(2 * n, dtype), n, placement)


def chirp_filter(n: int, length: int, placement: Make, dtype: np.dtype[Any]) -> Make:
    return Make("ChirpFilter", chirp(n, placement, dtype), length)


def _roots(order: int, dtype: np.dtype[Any]) -> Make:
    table, bits = tables.split_roots(order, dtype)
    return Make("Roots", read(table), bits)

"""This module holds the arithmetic of `hilbert` and `resample`, which edit a whole spectrum.

Each function takes its static options first, and arguments that have been checked.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxgpu._conv.api import fourier_filter
from jaxgpu._fft.api.complex import fft, ifft
from jaxgpu._fft.api.real import irfft, rfft
from jaxgpu._fft.frames import padded
from jaxgpu._mesh.types import resize, whole_along
from jaxgpu._signal.arguments import along, complex_dtype, in_precision
from jaxgpu._signal.windows import Name, named_window


class Extent(NamedTuple):
    """An Extent gives the axis of a result's samples, and their number."""

    axis: int
    length: int


def analytic_signal(extent: Extent, x: jax.Array) -> jax.Array:
    """Filters only the imaginary part, which takes half the arithmetic of a complex transform."""
    axis, length = extent
    x = in_precision(x, x.dtype)
    if length != x.shape[axis]:
        x = resize(whole_along(x, [axis]), {axis: length})
    # A real filter drops the imaginary parts at zero and at the Nyquist frequency, as is wanted.
    return lax.complex(x, fourier_filter(x, np.array(-1j, complex_dtype(x.dtype)), axis))


class Resampling(NamedTuple):
    """A Resampling holds the options of `resample`."""

    extent: Extent
    window: Name | None
    """This is None if there is no window, or if the window is an operand."""
    takes_spectrum: bool


def resampled(resampling: Resampling, x: jax.Array, window: jax.Array | None) -> jax.Array:
    axis, num = resampling.extent
    x, n = in_precision(whole_along(x, [axis]), x.dtype), x.shape[axis]
    gains: Any = None if window is None else in_precision(whole_along(window, [0]), x.dtype)
    if resampling.window is not None:
        gains = np.fft.fftshift(named_window(resampling.window, n))
    if resampling.takes_spectrum:
        spectrum = x.astype(complex_dtype(x.dtype)) / n
    elif jnp.iscomplexobj(x):
        spectrum = fft(x, axis=axis, norm="forward")
    else:
        half = _resized_half(rfft(x, axis=axis, norm="forward"), gains, axis, n, num)
        return irfft(half, num, axis, norm="forward")
    return ifft(_resized(spectrum, gains, axis, num), axis=axis, norm="forward")


def _resized_half(half: jax.Array, gains: Any, axis: int, n: int, num: int) -> jax.Array:
    """Returns the bins of a real signal of `n` samples that one of `num` samples keeps."""
    shorter = min(n, num)
    top = shorter // 2
    half = lax.slice_in_dim(half, 0, top + 1, axis=axis)
    if gains is not None:
        xp = np if isinstance(gains, np.ndarray) else jnp
        mirrored = xp.concatenate([gains[:1], gains[n - top :][::-1]])
        half = _scaled(half, (gains[: top + 1] + mirrored) / 2, axis)
    if shorter % 2 == 0 and num != n:
        # The shorter signal's Nyquist bin is the sum of two bins of the longer one.
        half = _scaled_at(half, top, 2.0 if num < n else 0.5, axis)
    return half


def _resized(spectrum: jax.Array, gains: Any, axis: int, num: int) -> jax.Array:
    """Returns a spectrum of `num` bins, with the lowest frequencies of either sign."""
    n = spectrum.shape[axis]
    if gains is not None:
        spectrum = _scaled(spectrum, gains, axis)
    if num == n:
        return spectrum
    top = min(n, num) // 2
    positive = lax.slice_in_dim(spectrum, 0, top + 1, axis=axis)
    negative = lax.slice_in_dim(spectrum, n - top, n, axis=axis)
    if n < num and n % 2 == 0:  # Both parts hold the Nyquist bin, so each keeps half of it.
        positive, negative = (
            _scaled_at(positive, top, 0.5, axis),
            _scaled_at(negative, 0, 0.5, axis),
        )
    # The parts overlap only at the Nyquist bin of a shorter result, which is then their sum.
    return padded(positive, axis, 0, num - top - 1) + padded(negative, axis, num - top, 0)


def _scaled(spectrum: jax.Array, factors: Any, axis: int) -> jax.Array:
    factors = in_precision(factors, spectrum.dtype).astype(spectrum.dtype)
    return spectrum * along(factors, axis, spectrum.ndim)


def _scaled_at(spectrum: jax.Array, index: int, factor: float, axis: int) -> jax.Array:
    k = lax.iota(np.uint32, spectrum.shape[axis])
    return _scaled(spectrum, jnp.where(k == np.uint32(index), factor, 1.0), axis)

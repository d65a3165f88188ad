"""This module holds `hilbert` and `resample`."""

from collections.abc import Callable
from typing import Any, Literal, TypeAlias, overload

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike
from numpy.typing import NDArray

from jaxgpu._rewrite.compositions import fused
from jaxgpu._runtime.arguments import as_array, as_axis
from jaxgpu._signal import resampling
from jaxgpu._signal.arguments import as_size, check_option, in_precision, static_length
from jaxgpu._signal.resampling import Extent, Resampling
from jaxgpu._signal.windows import Name, as_window

Response: TypeAlias = (
    str | tuple[Any, ...] | ArrayLike | Callable[[NDArray[np.float64]], ArrayLike] | None
)
Domain: TypeAlias = Literal["time", "freq"]

_analytic_signal = fused(resampling.analytic_signal)
_resampled = fused(resampling.resampled)


def hilbert(x: ArrayLike, N: int | None = None, axis: int = -1) -> jax.Array:
    """Computes the analytic signal of a real signal.

    The real part of the result is `x`, and the imaginary part is its Hilbert transform::

        y = x + 1j * ifft(-1j * sign(f) * fft(x))

    Here `sign(f)` is 0 at zero and at the Nyquist frequency. `abs(y)` is the signal's envelope.

    This replaces `scipy.signal.hilbert`, and JAX has no such function. Unlike SciPy's result, the
    real part is exactly `x`.

    Args:
        x: An array of real numbers or booleans.
        N: The length of the result. The axis is cropped or padded with zeros to reach it. The
            default is the length of the axis.
        axis: The axis of time.

    Returns:
        The analytic signal. Its type is complex128 for an input of float64 or 64-bit integers, and
        otherwise complex64.

    Raises:
        TypeError: `x` is a list or is not numeric, or `N` or the axis is not an integer.
        ValueError: `x` is complex, the axis is out of bounds, or the length is not positive.

    Examples:
        >>> x = 3 * jnp.cos(2 * jnp.pi * jnp.arange(4) / 4)
        >>> abs(jaxgpu.hilbert(x)).round()
        Array([3., 3., 3., 3.], dtype=float32)
    """
    name = "hilbert"
    signal = as_array(name, x)
    if signal.dtype.kind == "c":
        raise ValueError(f"jaxgpu.{name} takes real numbers, got {signal.dtype}; pass x.real.")
    index = as_axis(name, axis, signal.ndim)
    samples = static_length(name, signal, index, may_be_empty=N is not None)
    return _analytic_signal(Extent(index, samples if N is None else as_size(name, "N", N)), signal)


@overload
def resample(
    x: ArrayLike,
    num: int,
    t: None = None,
    axis: int = 0,
    window: Response = None,
    domain: Domain = "time",
) -> jax.Array: ...


@overload
def resample(
    x: ArrayLike,
    num: int,
    t: ArrayLike,
    axis: int = 0,
    window: Response = None,
    domain: Domain = "time",
) -> tuple[jax.Array, jax.Array]: ...


def resample(
    x: ArrayLike,
    num: int,
    t: ArrayLike | None = None,
    axis: int = 0,
    window: Response = None,
    domain: Domain = "time",
) -> jax.Array | tuple[jax.Array, jax.Array]:
    """Resamples a periodic signal to `num` samples, by cropping or padding its spectrum.

    For a signal of n samples with the spectrum `X`, and a window `W`::

        y[j] = sum_k W[k] X[k] exp(2 pi i j k / num) / n,  over abs(k) <= min(n, num) / 2

    If n is even and no greater than `num`, its Nyquist bin gives half to each sign of k. The signal
    is taken to repeat, so one whose ends do not meet rings near them.

    This replaces `scipy.signal.resample`, and JAX has no such function. As in SciPy, the default
    axis is the first.

    Args:
        x: An array of numbers or booleans.
        num: The number of samples in the result.
        t: The evenly spaced times of the samples, of which only the first two are read.
        axis: The axis of time.
        window: The factor for each of the n bins, in the order of `fftfreq`. It is an array, which
            may be traced, or a function that maps the NumPy array `fftfreq(n)` to one. A name, a
            tuple or a number selects a window of `scipy.signal.get_window` that is centred on zero
            frequency, and any but "hann" needs SciPy. For a real signal, the factors of opposite
            frequencies are averaged.
        domain: "time" if `x` is the signal, or "freq" if it is the signal's `fft`.

    Returns:
        The resampled signal, followed by its times if `t` is given. The signal is complex if `x` is
        complex or is a spectrum. It has double precision for a 64-bit input, and otherwise single.

    Raises:
        TypeError: `x` is a list or is not numeric, or `num` or the axis is not an integer.
        ValueError: The axis is out of bounds or empty, `num` is not positive, the window does not
            have n values, `t` has fewer than two, or `domain` is unknown.
        ImportError: The window needs SciPy, which is not installed.

    Examples:
        >>> jaxgpu.resample(jnp.array([3.0, 1.0]), 4).round()
        Array([3., 2., 1., 2.], dtype=float32)
    """
    name = "resample"
    signal = as_array(name, x)
    extent = Extent(as_axis(name, axis, signal.ndim), as_size(name, "num", num))
    check_option(name, "domain", domain, ("time", "freq"))
    n = static_length(name, signal, extent.axis)
    named, gains = _as_response(name, window, n)
    times = None if t is None else _new_times(name, t, n, extent.length)
    y = _resampled(Resampling(extent, named, domain == "freq"), signal, gains)
    return y if times is None else (y, times)


def _as_response(function: str, window: Any, n: int) -> tuple[Name | None, jax.Array | None]:
    if window is None or isinstance(window, int | float):
        return window, None
    named, gains = as_window(function, window(np.fft.fftfreq(n)) if callable(window) else window)
    if gains is not None and len(gains) != n:
        raise ValueError(
            f"jaxgpu.{function}: the window has {len(gains)} values, but the signal has {n} "
            "frequencies; give one value for each, in the order of fftfreq."
        )
    return named, gains


def _new_times(function: str, t: Any, n: int, num: int) -> jax.Array:
    old = np.asarray(t) if isinstance(t, np.ndarray | list | tuple) else as_array(function, t)
    if old.ndim != 1 or len(old) < 2:
        raise ValueError(
            f"jaxgpu.{function}: t must list the times of at least two samples, got shape "
            f"{old.shape}. If that argument was meant as the axis, pass it by name."
        )
    if isinstance(old, jax.Array):
        return _spaced((n, num), old)
    # The step is taken before rounding, since it may be a small difference of large times.
    ends = np.array([old[0], (float(old[1]) - float(old[0])) * n / num], np.float64)
    return _from_step(num, in_precision(ends, jax.dtypes.canonicalize_dtype(old.dtype)))


@fused
def _spaced(counts: tuple[int, int], t: jax.Array) -> jax.Array:
    (n, num), (first, second) = counts, in_precision(t[:2], t.dtype)
    return _from_step(num, jnp.stack([first, (second - first) * (n / num)]))


@fused
def _from_step(num: int, ends: jax.Array) -> jax.Array:
    return ends[0] + ends[1] * lax.iota(ends.dtype, num)

"""This module holds `stft`, `istft` and `welch`."""

import warnings
from collections.abc import Callable
from typing import Any, Literal, TypeAlias

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxgpu._rewrite.compositions import fused
from jaxgpu._runtime.arguments import as_array, as_axis
from jaxgpu._signal import segments, short_time
from jaxgpu._signal.arguments import as_rate, check_option, complex_dtype, real_dtype, static_length
from jaxgpu._signal.segments import Segments
from jaxgpu._signal.short_time import Analysis, Synthesis

Window: TypeAlias = str | tuple[Any, ...] | ArrayLike
Detrend: TypeAlias = Literal["constant", "linear", False] | Callable[[jax.Array], ArrayLike] | None

_BOUNDARIES = ("zeros", "even", "odd", "constant", None)


def stft(
    x: ArrayLike,
    fs: ArrayLike = 1.0,
    window: Window = "hann",
    nperseg: int | None = 256,
    noverlap: int | None = None,
    nfft: int | None = None,
    detrend: Detrend = False,
    return_onesided: bool = True,
    boundary: Literal["zeros", "even", "odd", "constant"] | None = "zeros",
    padded: bool = True,
    axis: int = -1,
    scaling: Literal["spectrum", "psd"] = "spectrum",
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Computes the short-time Fourier transform of a signal.

    The signal is extended at its ends and cut into segments, which start every
    `hop = nperseg - noverlap` samples. With the window `w`, segment s has the spectrum::

        Zxx[k, s] = sum_j w[j] x[s hop + j] exp(-2 pi i j k / nfft) / sum(w)

    This replaces `scipy.signal.stft` and `jax.scipy.signal.stft`. Unlike JAX's function it has
    `scaling`, and computes half precision in float32. It also follows SciPy where JAX before 0.12
    does not: `nperseg=None` means 256 and not the whole signal, and a `detrend` function finds the
    samples, not the segments, along `axis`.

    Args:
        x: An array of numbers or booleans.
        fs: The sampling rate, which may be traced.
        window: An array of `nperseg` values, which may be traced, or else a name or a tuple for
            `scipy.signal.get_window`. Any name but "hann" needs SciPy.
        nperseg: The length of a segment. None means the length of an array `window`, or else 256.
            A named window is shortened to the signal's length, with a warning.
        noverlap: The number of samples that neighbouring segments share. The default is
            `nperseg // 2`.
        nfft: The length to which each segment is padded with zeros. The default is `nperseg`.
        detrend: "constant" removes each segment's mean, "linear" its least-squares line, and False
            nothing. A function gets all the segments in one array, and returns that shape.
        return_onesided: Whether to keep only the `nfft // 2 + 1` frequencies from zero up. A
            complex signal keeps them all, with a warning if this is true.
        boundary: How to extend each end by `nperseg // 2` samples. "zeros" pads, "even" mirrors,
            "odd" mirrors about the end's value, "constant" repeats it, and None adds nothing.
        padded: Whether to append zeros, so that no samples are left over after the last segment.
        axis: The axis of time.
        scaling: "spectrum" divides by `sum(w)` as above, and "psd" by `sqrt(fs * sum(w**2))`.

    Returns:
        The frequencies, the times of the segments' centres, and `Zxx`. That has the frequencies
        along `axis` and the segments along a new last axis. Its type is complex128 for a 64-bit
        signal, and otherwise complex64. An empty `x` gives three empty arrays of its shape.

    Raises:
        TypeError: `x` is a list or is not numeric, or a length or the axis is not a number.
        ValueError: The lengths do not agree with each other or with the window, `fs` is not
            positive, the axis is out of bounds, or an option is unknown.
        ImportError: The window needs SciPy, which is not installed.

    Examples:
        >>> x = jnp.cos(2 * jnp.pi * 1000 * jnp.arange(4000) / 8000)
        >>> f, t, Zxx = jaxgpu.stft(x, fs=8000, nperseg=64)
        >>> Zxx.shape, f[abs(Zxx[:, 10]).argmax()].item()
        ((33, 126), 1000.0)
    """
    name = "stft"
    signal, rate = as_array(name, x), as_rate(name, fs)
    index = as_axis(name, axis, signal.ndim)
    check_option(name, "boundary", boundary, _BOUNDARIES)
    check_option(name, "scaling", scaling, ("spectrum", "psd"))
    trend = _as_trend(name, detrend)
    if 0 in signal.shape:
        empty = jnp.zeros_like(signal, real_dtype(signal.dtype))
        return empty, empty, empty.astype(complex_dtype(signal.dtype))
    cuts, values = _cut(name, signal, index, return_onesided, window, nperseg, noverlap, nfft)
    analysis = Analysis(cuts, index, trend, scaling == "psd", boundary, bool(padded))
    if callable(detrend):
        frames = _detrended(name, analysis, signal, detrend, int(axis))
        return _stft_of_frames(analysis, frames, values, rate)
    return _stft(analysis, signal, values, rate)


def _stft_results(
    analysis: Analysis, frames: jax.Array, window: jax.Array | None, fs: Any
) -> tuple[jax.Array, jax.Array, jax.Array]:
    cuts, z = analysis.segments, short_time.stft_of_frames(analysis, frames, window, fs)
    first = 0.0 if analysis.boundary else cuts.length / 2
    t = short_time.times(z.shape[-1], first, cuts.hop, fs, z.dtype)
    return short_time.frequencies(cuts, fs, z.dtype), t, z


_stft_of_frames = fused(_stft_results)


@fused
def _stft(
    analysis: Analysis, x: jax.Array, window: jax.Array | None, fs: Any
) -> tuple[jax.Array, jax.Array, jax.Array]:
    return _stft_results(analysis, short_time.frames_of(analysis, x), window, fs)


def istft(
    Zxx: ArrayLike,
    fs: ArrayLike = 1.0,
    window: Window = "hann",
    nperseg: int | None = None,
    noverlap: int | None = None,
    nfft: int | None = None,
    input_onesided: bool = True,
    boundary: bool = True,
    time_axis: int = -1,
    freq_axis: int = -2,
    scaling: Literal["spectrum", "psd"] = "spectrum",
) -> tuple[jax.Array, jax.Array]:
    """Computes the signal whose short-time Fourier transform is nearest to `Zxx`.

    This undoes :func:`stft` with the same options. With the window `w`, and `y[s]` the inverse
    transform of segment s times `sum(w)`::

        x[n] = sum_s w[n - s hop] y[s][n - s hop] / sum_s w[n - s hop]**2

    Where the windows leave a gap, so that the divisor is 1e-10 or less, the sum is not divided. As
    in JAX, and unlike in SciPy, that gives no warning.

    This replaces `scipy.signal.istft` and `jax.scipy.signal.istft`. Unlike JAX's function it has
    `scaling`, takes `noverlap=0` to mean no overlap, and works with an odd `nperseg` and no `nfft`,
    and with fewer segments than overlap at one sample. Unlike both, it gives a time for each
    sample of a batch of signals too, and it does not return an empty signal for `nperseg=1`.

    Args:
        Zxx: The spectra, in an array of two or more dimensions.
        fs: The sampling rate, which may be traced.
        window: As for :func:`stft`.
        nperseg: The length of a segment. The default is `2 * (bins - 1)` for one-sided spectra and
            otherwise the number of bins, so it must be given if it is odd or less than `nfft`.
        noverlap: The number of samples that neighbouring segments share. The default is
            `nperseg // 2`.
        nfft: The length of the transforms. The default follows from the number of bins, and is even
            for one-sided spectra unless it equals an odd `nperseg`.
        input_onesided: Whether `Zxx` has only the frequencies from zero up.
        boundary: Whether to drop the `nperseg // 2` samples that `stft` added at each end.
        time_axis: The axis of the segments.
        freq_axis: The axis of the frequencies.
        scaling: The scaling that `stft` used: "spectrum" or "psd".

    Returns:
        The times of the samples, and the signal. That has the samples in place of the segments, and
        includes any zeros that `stft` appended. It is real for one-sided spectra, and has the
        promoted precision of `Zxx` and an array `window`.

    Raises:
        TypeError: `Zxx` is a list or is not numeric, or a length or an axis is not a number.
        ValueError: `Zxx` has no segments, the axes are equal or out of bounds, the lengths do not
            agree with each other or with the window, `fs` is not positive, or `scaling` is unknown.
        ImportError: The window needs SciPy, which is not installed.

    Examples:
        >>> _, _, Zxx = jaxgpu.stft(jnp.arange(1.0, 7.0), nperseg=4)
        >>> jaxgpu.istft(Zxx)[1].round()
        Array([1., 2., 3., 4., 5., 6.], dtype=float32)
    """
    name = "istft"
    z, rate = as_array(name, Zxx), as_rate(name, fs)
    if z.ndim < 2:
        raise ValueError(
            f"jaxgpu.{name}: Zxx needs an axis of frequencies and one of segments, got shape "
            f"{z.shape}; pass the last of stft's three results."
        )
    time, frequency = as_axis(name, time_axis, z.ndim), as_axis(name, freq_axis, z.ndim)
    if time == frequency:
        raise ValueError(
            f"jaxgpu.{name}: time_axis and freq_axis must differ, but both are {time}."
        )
    check_option(name, "scaling", scaling, ("spectrum", "psd"))
    bins = static_length(name, z, frequency)
    static_length(name, z, time)
    is_onesided = bool(input_onesided)
    cuts, values = segments.for_synthesis(name, bins, window, nperseg, noverlap, nfft, is_onesided)
    return _istft(
        Synthesis(cuts, time, frequency, scaling == "psd", bool(boundary)), z, values, rate
    )


@fused
def _istft(
    synthesis: Synthesis, z: jax.Array, window: jax.Array | None, fs: Any
) -> tuple[jax.Array, jax.Array]:
    x = short_time.istft(synthesis, z, window, fs)
    return short_time.times(x.shape[synthesis.axis], 0.0, 1, fs, x.dtype), x


def welch(
    x: ArrayLike,
    fs: ArrayLike = 1.0,
    window: Window = "hann",
    nperseg: int | None = None,
    noverlap: int | None = None,
    nfft: int | None = None,
    detrend: Detrend = "constant",
    return_onesided: bool = True,
    scaling: Literal["density", "spectrum"] = "density",
    axis: int = -1,
    average: Literal["mean", "median"] = "mean",
) -> tuple[jax.Array, jax.Array]:
    """Estimates a signal's power spectral density by Welch's method.

    The signal is cut into segments as in :func:`stft`, but is neither extended nor padded. With the
    window `w`, and `X[k, s]` the transform of segment s times `w`::

        Pxx[k] = mean_s abs(X[k, s])**2 / (fs * sum(w**2))

    A one-sided result is doubled at each frequency that also stands for a negative one.

    This replaces `scipy.signal.welch` and `jax.scipy.signal.welch`. As in SciPy, a `detrend`
    function finds the samples along the last axis, and segments have 256 samples by default. Before
    0.12, JAX takes the whole signal as one. Half precision is computed in float32.

    Args:
        x: An array of numbers or booleans.
        fs: The sampling rate, which may be traced.
        window: As for :func:`stft`.
        nperseg: The length of a segment. The default is the length of an array `window`, or else
            256. A named window is shortened to the signal's length, with a warning.
        noverlap: The number of samples that neighbouring segments share. The default is
            `nperseg // 2`.
        nfft: The length to which each segment is padded with zeros. The default is `nperseg`.
        detrend: "constant" removes each segment's mean, "linear" its least-squares line, and False
            nothing. A function gets all the segments in one array, and returns that shape.
        return_onesided: Whether to keep only the `nfft // 2 + 1` frequencies from zero up. A
            complex signal keeps them all, with a warning if this is true.
        scaling: "density" gives power per unit of frequency, as above. "spectrum" divides by
            `sum(w)**2` instead, so that a sinusoid's peak is its power.
        axis: The axis of time.
        average: "mean" or "median". The median resists bursts, and is corrected for its bias.

    Returns:
        The frequencies, and `Pxx` with the frequencies along `axis`. Both are float64 for a 64-bit
        signal, and otherwise float32. An empty `x` gives two empty arrays of its shape.

    Raises:
        TypeError: `x` is a list or is not numeric, or a length or the axis is not a number.
        ValueError: The lengths do not agree with each other or with the window, `fs` is not
            positive, the axis is out of bounds, or an option is unknown.
        ImportError: The window needs SciPy, which is not installed.

    Examples:
        >>> x = 2 * jnp.cos(2 * jnp.pi * 1000 * jnp.arange(4000) / 8000)
        >>> f, Pxx = jaxgpu.welch(x, fs=8000, scaling="spectrum")
        >>> f[Pxx.argmax()].item(), round(Pxx.max().item(), 3)
        (1000.0, 2.0)
    """
    name = "welch"
    signal, rate = as_array(name, x), as_rate(name, fs)
    index = as_axis(name, axis, signal.ndim)
    check_option(name, "scaling", scaling, ("density", "spectrum"))
    check_option(name, "average", average, ("mean", "median"))
    trend = _as_trend(name, detrend)
    if 0 in signal.shape:
        empty = jnp.zeros_like(signal, real_dtype(signal.dtype))
        return empty, empty
    cuts, values = _cut(name, signal, index, return_onesided, window, nperseg, noverlap, nfft)
    analysis = Analysis(cuts, index, trend, scaling == "density", takes_median=average == "median")
    if callable(detrend):
        frames = _detrended(name, analysis, signal, detrend, -1)
        return _welch_of_frames(analysis, frames, values, rate)
    return _welch(analysis, signal, values, rate)


def _welch_results(
    analysis: Analysis, frames: jax.Array, window: jax.Array | None, fs: Any
) -> tuple[jax.Array, jax.Array]:
    power = short_time.welch_of_frames(analysis, frames, window, fs)
    return short_time.frequencies(analysis.segments, fs, power.dtype), power


_welch_of_frames = fused(_welch_results)


@fused
def _welch(
    analysis: Analysis, x: jax.Array, window: jax.Array | None, fs: Any
) -> tuple[jax.Array, jax.Array]:
    return _welch_results(analysis, short_time.frames_of(analysis, x), window, fs)


def _as_trend(function: str, detrend: Any) -> str | None:
    if callable(detrend) or not (isinstance(detrend, str) or detrend):
        return None
    if detrend not in ("constant", "linear"):
        raise ValueError(
            f'jaxgpu.{function}: detrend must be "constant", "linear", a function or False, '
            f"got {detrend!r}."
        )
    return str(detrend)


def _cut(
    function: str, x: jax.Array, axis: int, wants_onesided: Any, window: Any, *lengths: Any
) -> tuple[Segments, jax.Array | None]:
    """Returns a signal's Segments and any array window, for `nperseg`, `noverlap` and `nfft`."""
    samples = static_length(function, x, axis)
    is_onesided = bool(wants_onesided) and x.dtype.kind != "c"
    cuts, values = segments.for_analysis(
        function, samples, window, *lengths, is_onesided=is_onesided
    )
    if wants_onesided and not is_onesided:
        warnings.warn(
            f"jaxgpu.{function}: a complex signal has a two-sided spectrum; pass "
            "return_onesided=False to silence this warning.",
            stacklevel=3,
        )
    if is_onesided and values is not None and values.dtype.kind == "c":
        raise ValueError(
            f"jaxgpu.{function}: a complex window gives a two-sided spectrum; pass "
            "return_onesided=False."
        )
    return cuts, values


_frames_of = fused(short_time.frames_of)


def _detrended(
    function: str, analysis: Analysis, x: jax.Array, detrend: Callable[..., Any], axis: int
) -> jax.Array:
    """Returns the frames after the caller's `detrend`, which gets the samples along `axis`.

    That function runs outside our `jit` and our mark, just as if the caller had called it.
    """
    frames = jnp.moveaxis(_frames_of(analysis, x), -1, axis)
    result = as_array(function, detrend(frames))
    if result.shape != frames.shape:
        raise ValueError(
            f"jaxgpu.{function}: detrend must keep the shape {frames.shape} of the segments, but "
            f"returned {result.shape}; return the segments less their trends."
        )
    return jnp.moveaxis(result.astype(frames.dtype), axis, -1)

"""This module holds `czt` and `zoom_fft`, and the convolution that computes them."""

import cmath
import functools
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from jaxgpu import _compat
from jaxgpu._conv.api import fourier_filter
from jaxgpu._fft.api.complex import fft
from jaxgpu._mesh.types import resize, whole_along
from jaxgpu._rewrite.compositions import fused
from jaxgpu._runtime.arguments import as_array, as_axis
from jaxgpu._signal import chirps
from jaxgpu._signal.arguments import along, as_size, complex_dtype, static_length
from jaxgpu._signal.chirps import Polar, Spiral, Tables
from jaxgpu._signal.resampling import Extent

_CACHED_SPIRALS = 8  # The tables of this many recent transforms are kept.
_ONE = Polar(0.0, Fraction(0))


def czt(
    x: ArrayLike,
    m: int | None = None,
    w: complex | None = None,
    a: complex = 1 + 0j,
    *,
    axis: int = -1,
) -> jax.Array:
    """Computes the chirp z-transform, which is the z-transform at `m` points on a spiral.

    Along the axis::

        y[k] = sum_j x[j] z[k]**-j,  where z[k] = a * w**-k

    This replaces `scipy.signal.czt`, and JAX has no such function. The chirps are made on the host,
    so `w` and `a` cannot be traced. Pass them in double precision: rounded to complex64, `w` is
    another spiral. One whose modulus is within 4.5e-16 of 1 counts as lying on the unit circle.

    Unlike SciPy's function, this one stays accurate where `abs(w)` is not 1. It then works in
    blocks of `sqrt(3 / abs(log(abs(w))))` samples and points, and its time and memory grow with the
    number of pairs of blocks.

    Args:
        x: An array of numbers or booleans.
        m: The number of points. The default is the length of the axis.
        w: The ratio of each point to the next. The default is `exp(-2j * pi / m)`, which spaces the
            points evenly round a circle.
        a: The first point.
        axis: The axis to transform.

    Returns:
        The transform, with `m` values along the axis. Its type is complex128 for a 64-bit input,
        and otherwise complex64.

    Raises:
        TypeError: `x` is a list or is not numeric, the axis is not an integer, or `w` or `a` is
            traced or is not a number.
        ValueError: The axis is out of bounds or empty, `m` is not a positive integer, or `w` or `a`
            is zero or not finite. Or the spiral strays so far from the unit circle that
            `z[k]**-j` overflows, or that the blocks of one signal exceed 2^24 values.

    Examples:
        >>> jaxgpu.czt(jnp.array([1.0, 1.0, 1.0]), m=2, w=2.0).real.round()
        Array([3., 7.], dtype=float32)
    """
    name = "czt"
    signal, n, extent = _checked(name, x, m, axis)
    ratio = Polar(0.0, Fraction(-1, extent.length)) if w is None else _as_polar(name, "w", w)
    return _transform(
        name, signal, Spiral(n, extent.length, ratio, _as_polar(name, "a", a)), extent
    )


def zoom_fft(
    x: ArrayLike,
    fn: float | Sequence[float] | ArrayLike,
    m: int | None = None,
    *,
    fs: float = 2,
    endpoint: bool = False,
    axis: int = -1,
) -> jax.Array:
    """Computes the Fourier transform at `m` evenly spaced frequencies within a band.

    Along the axis, with `f = linspace(f1, f2, m, endpoint=endpoint)`::

        y[k] = sum_j x[j] exp(-2 pi i j f[k] / fs)

    This replaces `scipy.signal.zoom_fft`, and JAX has no such function. The chirps are made on the
    host, so `fn` and `fs` cannot be traced. Eager calls with another band compile nothing new.

    Args:
        x: An array of numbers or booleans.
        fn: The band `[f1, f2]`, or one number `f2` for the band from zero.
        m: The number of frequencies. The default is the length of the axis.
        fs: The sampling rate. With the default, the Nyquist frequency is 1.
        endpoint: Whether `f2` is the last frequency, and not one step beyond it.
        axis: The axis to transform.

    Returns:
        The transform, with `m` values along the axis. Its type is complex128 for a 64-bit input,
        and otherwise complex64.

    Raises:
        TypeError: `x` is a list or is not numeric, the axis is not an integer, or `fn` or `fs` is
            traced or is not real.
        ValueError: The axis is out of bounds or empty, `m` is not a positive integer, `fn` is not
            one or two finite numbers, or `fs` is not positive and finite.

    Examples:
        >>> x = jnp.cos(2 * jnp.pi * 50.25 * jnp.arange(4000) / 1000)
        >>> y = jaxgpu.zoom_fft(x, [50, 51], m=100, fs=1000)
        >>> 50 + abs(y).argmax().item() / 100
        50.25
    """
    name = "zoom_fft"
    signal, n, extent = _checked(name, x, m, axis)
    band, rate = _on_host(name, "fn", fn, "iuf"), _on_host(name, "fs", fs, "iuf")
    if band.size not in (1, 2) or not np.isfinite(band).all():
        raise ValueError(f"jaxgpu.{name}: fn must be one or two finite numbers, got {fn!r}.")
    if rate.size != 1 or not 0 < rate.item() < np.inf:
        raise ValueError(f"jaxgpu.{name}: fs must be one positive and finite number, got {fs!r}.")
    *_, low, high = (Fraction(f) / Fraction(rate.item()) for f in [0, *band.ravel().tolist()])
    step = (high - low) / max(1, extent.length - bool(endpoint))
    spiral = Spiral(n, extent.length, Polar(0.0, -step), Polar(0.0, low))
    return _transform(name, signal, spiral, extent)


def _checked(function: str, x: Any, m: Any, axis: Any) -> tuple[jax.Array, int, Extent]:
    signal = as_array(function, x)
    index = as_axis(function, axis, signal.ndim)
    n = static_length(function, signal, index)
    if isinstance(m, float | np.floating):  # SciPy raises this type of error.
        raise ValueError(f"jaxgpu.{function}: m must be an integer, got {m!r}.")
    return signal, n, Extent(index, n if m is None else as_size(function, "m", m))


def _on_host(function: str, name: str, value: Any, kinds: str) -> np.ndarray[Any, Any]:
    try:
        array = np.asarray(value)
    except jax.errors.TracerArrayConversionError:
        raise TypeError(
            f"jaxgpu.{function}: {name} cannot be traced, because the chirps are made in float64 "
            "on the host; compute it with Python or NumPy, or list it in static_argnames."
        ) from None
    if array.dtype.kind not in kinds:
        kind = "a number" if "c" in kinds else "real"
        raise TypeError(f"jaxgpu.{function}: {name} must be {kind}, got {value!r}.")
    return array


def _as_polar(function: str, name: str, value: Any) -> Polar:
    array = _on_host(function, name, value, "iufc")
    if array.size != 1 or not (z := complex(array.item())) or not cmath.isfinite(z):
        raise ValueError(
            f"jaxgpu.{function}: {name} must be one finite number other than zero, got {value!r}."
        )
    return _polar(z)


_polar = functools.lru_cache(2 * _CACHED_SPIRALS)(Polar.of)


def _transform(function: str, x: jax.Array, spiral: Spiral, extent: Extent) -> jax.Array:
    n, m, w, a = spiral
    if n <= m and a == _ONE and w == (0.0, Fraction(-1, m)):
        return fft(x, m, extent.axis)
    # Eager calls keep the tables on the device. Within a mesh they would be tied to its devices.
    stays = _compat.is_eager() and jax.sharding.get_abstract_mesh().empty
    tables = _tables(function, spiral, complex_dtype(x.dtype), stays)
    return _convolved(extent, x, tables)


@functools.lru_cache(_CACHED_SPIRALS)
def _tables(function: str, spiral: Spiral, dtype: np.dtype[Any], on_device: bool) -> Tables:
    if objection := spiral.objection(dtype):
        raise ValueError(
            f"jaxgpu.{function}: with log|w| = {spiral.w.log_modulus:.3g} and log|a| = "
            f"{spiral.a.log_modulus:.3g}, {objection}; use fewer samples or points, or bring w and "
            "a nearer to the unit circle. If they are meant to lie on it, compute them in float64."
        )
    tables = chirps.tables(spiral, dtype)
    with jax.ensure_compile_time_eval():
        return Tables(*map(jax.device_put, tables)) if on_device else tables


@fused
def _convolved(extent: Extent, x: jax.Array, tables: Tables) -> jax.Array:
    """Splits the axis into blocks of samples, blocks of points, and the values within a block."""
    axis, m = extent
    (sample_blocks, _, points), samples = tables.after.shape, tables.before.shape[-1]
    x = whole_along(x, [axis]).astype(tables.before.dtype)
    x = resize(x, {axis: sample_blocks * samples})
    if is_blocked := tables.after.size > points:
        x = x.reshape(*x.shape[:axis], sample_blocks, 1, samples, *x.shape[axis + 1 :])
    else:
        tables = Tables(*(table.ravel() for table in tables))
    last = axis + 2 * is_blocked
    before, response, after = (along(each, last + 1 - each.ndim, x.ndim) for each in tables)
    y = fourier_filter(resize(x * before, {last: tables.response.size}), response, last)
    y = resize(y, {last: points}) * after
    return resize(lax.collapse(y.sum(axis), axis, axis + 2), {axis: m}) if is_blocked else y

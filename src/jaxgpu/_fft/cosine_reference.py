"""This module computes the cosine and sine transforms through JAX's forward real FFT.

Each function in `TRANSFORMS` works along the last axis of a real array. Its result has yet to be
multiplied by the `dft_scale` of its AxisTransform.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.numpy.fft import rfft

from jaxgpu._fft.axis_transforms import Kind

# Twiddles are constants of the executable. Past this many, each is a product from two tables.
_TABLE_SIZE = 1 << 14


def _slice(x: jax.Array, start: int, stop: int | None = None, stride: int = 1) -> jax.Array:
    return lax.slice_in_dim(x, start, stop, stride, axis=-1)


def _reversed(x: jax.Array) -> jax.Array:
    return lax.rev(x, [x.ndim - 1])


def _joined(*parts: jax.Array) -> jax.Array:
    return jnp.concatenate(parts, axis=-1)


def _padded(x: jax.Array, before: int, after: int) -> jax.Array:
    return lax.pad(x, np.zeros((), x.dtype), [(0, 0, 0)] * (x.ndim - 1) + [(before, after, 0)])


def _alternated(x: jax.Array) -> jax.Array:
    """Returns x[j] (-1)^j."""
    positions = lax.broadcasted_iota(np.uint32, (1,) * (x.ndim - 1) + x.shape[-1:], x.ndim - 1)
    return jnp.where(positions & 1 == 0, x, -x)


def _twiddled(x: jax.Array, angle: float) -> jax.Array:
    """Returns x[k] exp(i k angle), with the roots rounded from float64."""
    count = x.shape[-1]
    roots: Any = np.exp(1j * angle * np.arange(min(count, _TABLE_SIZE))).astype(x.dtype)
    if count > _TABLE_SIZE:
        coarse = np.exp(1j * angle * np.arange(0, count, _TABLE_SIZE)).astype(x.dtype)
        # Without the barrier XLA would fold the product into the one large constant.
        roots = jnp.outer(*lax.optimization_barrier((coarse, roots))).ravel()[:count]
    return x * lax.expand_dims(roots, range(x.ndim - 1))


def _hartley(half: jax.Array, n: int) -> jax.Array:
    """Returns the real parts minus the imaginary parts of a whole Hermitian spectrum.

    The spectrum has n points, and `half` is its first half.
    """
    re, im = lax.real(half), lax.imag(half)
    return _joined(re - im, _reversed(_slice(re + im, 1, (n + 1) // 2)))


def unnormalised_irfft(half: jax.Array, n: int) -> jax.Array:
    """Returns n times `irfft`, for a half spectrum whose bins 0 and n / 2 are real.

    JAX's inverse would divide by n on the way, which loses small values. So this takes a Hartley
    transform, which is its own inverse and needs only the forward FFT.
    """
    return _hartley(rfft(_hartley(half, n)), n)


def _dct1(x: jax.Array) -> jax.Array:
    return lax.real(rfft(_joined(x, _reversed(_slice(x, 1, -1)))))


def _dst1(x: jax.Array) -> jax.Array:
    odd = _joined(_padded(-x, 1, 1), _reversed(x))
    return lax.imag(_slice(rfft(odd), 1, -1))


def _dct2(x: jax.Array) -> jax.Array:
    """Returns half the DCT of type 2, by Makhoul's algorithm.

    Let v be the even points of x, followed by the odd points backwards. Then the DCT y has
    y[k] - i y[n - k] = 2 exp(-i pi k / 2n) fft(v)[k].
    """
    n = x.shape[-1]
    v = _joined(_slice(x, 0, stride=2), _reversed(_slice(x, 1, stride=2)))
    pairs = _twiddled(rfft(v), -np.pi / (2 * n))
    return _joined(lax.real(pairs), _reversed(-lax.imag(_slice(pairs, 1, (n + 1) // 2))))


def _dct3(x: jax.Array) -> jax.Array:
    """Returns n times the inverse of `_dct2`, by undoing its operations in reverse order."""
    n = x.shape[-1]
    evens = (n + 1) // 2
    pairs = lax.complex(_slice(x, 0, n // 2 + 1), _padded(-_reversed(_slice(x, evens)), 1, 0))
    v = unnormalised_irfft(_twiddled(pairs, np.pi / (2 * n)), n)
    # For odd n the two halves of v overlap by a point, which lands past the end.
    interleaved = jnp.stack([_slice(v, 0, evens), _reversed(_slice(v, n - evens))], axis=-1)
    return _slice(interleaved.reshape(*x.shape[:-1], 2 * evens), 0, n)


def _dct4(x: jax.Array) -> jax.Array:
    """Returns half the DCT of type 4: the odd outputs of a type 2 DCT of twice the length."""
    return _slice(_dct2(_padded(x, 0, x.shape[-1])), 1, stride=2)


TRANSFORMS: dict[Kind, Callable[[jax.Array], jax.Array]] = {
    Kind.DCT1: _dct1,
    Kind.DCT2: _dct2,
    Kind.DCT3: _dct3,
    Kind.DCT4: _dct4,
    Kind.DST1: _dst1,
    Kind.DST2: lambda x: _reversed(_dct2(_alternated(x))),
    Kind.DST3: lambda x: _alternated(_dct3(_reversed(x))),
    Kind.DST4: lambda x: _alternated(_dct4(_reversed(x))),
}

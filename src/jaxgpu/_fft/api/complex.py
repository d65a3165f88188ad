"""The public complex transforms."""

from collections.abc import Sequence

import jax
from jax.typing import ArrayLike

from jaxgpu._fft.api.conventions import Fourier
from jaxgpu._fft.axis_transforms import Kind

_FFT = Fourier("fft", Kind.COMPLEX, inverse=False)
_IFFT = Fourier("ifft", Kind.COMPLEX, inverse=True)


def fft(
    a: ArrayLike, n: int | None = None, axis: int | None = -1, norm: str | None = None
) -> jax.Array:
    """The discrete Fourier transform along one axis, as `jax.numpy.fft.fft`.

        y[k] = sum_j a[j] exp(-2 pi i j k / n)

    It differs from JAX's only in rounding, as do all the complex transforms.

    Args:
        a: An array of numbers or booleans. 64-bit types give complex128, the rest complex64.
        n: The length of the transform. The axis is cropped or padded with zeros to reach it.
        axis: The axis to transform. As in JAX, None means every axis, or with `n` the last.
        norm: "backward" (the default) does not scale, "ortho" divides by sqrt(n), "forward" by n.

    >>> jaxgpu.fft(jnp.array([1.0, 2.0, 3.0, 4.0]))
    Array([10.+0.j, -2.+2.j, -2.+0.j, -2.-2.j], dtype=complex64)
    """
    return _FFT.one_axis(a, n, axis, norm)


def ifft(
    a: ArrayLike, n: int | None = None, axis: int | None = -1, norm: str | None = None
) -> jax.Array:
    """The inverse of `fft`, as `jax.numpy.fft.ifft`.

        y[j] = sum_k a[k] exp(2 pi i j k / n) / n

    The arguments are those of `fft`. With `norm="ortho"` it divides by sqrt(n) instead, and with
    `norm="forward"` not at all.

    >>> jaxgpu.ifft(jnp.array([10, -2 + 2j, -2, -2 - 2j])).real
    Array([1., 2., 3., 4.], dtype=float32)
    """
    return _IFFT.one_axis(a, n, axis, norm)


def fft2(
    a: ArrayLike,
    s: Sequence[int] | None = None,
    axes: Sequence[int] = (-2, -1),
    norm: str | None = None,
) -> jax.Array:
    """`fftn` along exactly two axes, as `jax.numpy.fft.fft2`.

        y[k, l] = sum_(p, q) a[p, q] exp(-2 pi i (p k / s[0] + q l / s[1]))

    >>> jaxgpu.fft2(jnp.array([[1, 2], [3, 5]])).real
    Array([[11., -3.],
           [-5.,  1.]], dtype=float32)
    """
    return _FFT.two_axes(a, s, axes, norm)


def ifft2(
    a: ArrayLike,
    s: Sequence[int] | None = None,
    axes: Sequence[int] = (-2, -1),
    norm: str | None = None,
) -> jax.Array:
    """The inverse of `fft2`, as `jax.numpy.fft.ifft2`.

        y[p, q] = sum_(k, l) a[k, l] exp(2 pi i (p k / s[0] + q l / s[1])) / (s[0] s[1])

    >>> jaxgpu.ifft2(jnp.array([[11, -3], [-5, 1]])).real
    Array([[1., 2.],
           [3., 5.]], dtype=float32)
    """
    return _IFFT.two_axes(a, s, axes, norm)


def fftn(
    a: ArrayLike,
    s: Sequence[int] | None = None,
    axes: Sequence[int] | None = None,
    norm: str | None = None,
) -> jax.Array:
    """`fft` along each of any number of axes, as `jax.numpy.fft.fftn`.

        y[k] = sum_j a[j] exp(-2 pi i sum_d j[d] k[d] / s[d])

    Args:
        a: An array of numbers or booleans. 64-bit types give complex128, the rest complex64.
        s: A positive length for each axis, which is cropped or padded with zeros to reach it.
        axes: Distinct axes, in any order. By default the last `len(s)`, or without `s` all.
        norm: As for `fft`, with the product of the lengths for n.

    >>> jaxgpu.fftn(jnp.ones((2, 3, 4)), s=(8, 2), axes=(2, 0)).shape
    (2, 3, 8)
    """
    return _FFT.any_axes(a, s, axes, norm)


def ifftn(
    a: ArrayLike,
    s: Sequence[int] | None = None,
    axes: Sequence[int] | None = None,
    norm: str | None = None,
) -> jax.Array:
    """The inverse of `fftn`, with the same arguments, as `jax.numpy.fft.ifftn`.

        y[j] = sum_k a[k] exp(2 pi i sum_d j[d] k[d] / s[d]) / prod(s)

    >>> jaxgpu.ifftn(jnp.ones((2, 2, 2)))[0, 0, 0].real
    Array(1., dtype=float32)
    """
    return _IFFT.any_axes(a, s, axes, norm)

"""The public transforms between real arrays and the first halves of Hermitian ones."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxgpu._fft.api.conventions import Fourier
from jaxgpu._fft.axis_transforms import Kind

_RFFT = Fourier("rfft", Kind.TO_HALF, inverse=False)
_IRFFT = Fourier("irfft", Kind.FROM_HALF, inverse=True)
_HFFT = Fourier("hfft", Kind.FROM_HALF, inverse=False)
_IHFFT = Fourier("ihfft", Kind.TO_HALF, inverse=True)


def rfft(
    a: ArrayLike, n: int | None = None, axis: int | None = -1, norm: str | None = None
) -> jax.Array:
    """The first n // 2 + 1 bins of a real array's `fft`, as `jax.numpy.fft.rfft`.

        y[k] = sum_j a[j] exp(-2 pi i j k / n)

    The arguments are those of `fft`. The imaginary parts of bins 0 and n / 2 are exact zeros.
    Unlike JAX's it takes float16 and bfloat16, which give complex64.

    >>> jaxgpu.rfft(jnp.array([1.0, 2.0, 3.0, 4.0]))
    Array([10.+0.j, -2.+2.j, -2.+0.j], dtype=complex64)
    """
    return _RFFT.one_axis(a, n, axis, norm)


def irfft(
    a: ArrayLike, n: int | None = None, axis: int | None = -1, norm: str | None = None
) -> jax.Array:
    """The inverse of `rfft`, as `jax.numpy.fft.irfft`.

        y[j] = sum_k a[k] exp(2 pi i j k / n) / n,  where a[n - k] = conj(a[k])

    The imaginary parts of bins 0 and n / 2 are ignored, even if they are NaN. JAX's does that on
    the CPU, but not on every platform.

    Args:
        a: Half a spectrum. 64-bit types and complex128 give float64, the rest float32.
        n: The length of the result, by default 2 (m - 1) for m bins, so an odd one must be given.
            The axis is cropped or padded with zeros to n // 2 + 1 bins.
        axis: As for `fft`.
        norm: As for `ifft`.

    >>> jaxgpu.irfft(jnp.array([10, -2 + 2j, -2]))
    Array([1., 2., 3., 4.], dtype=float32)
    """
    return _IRFFT.one_axis(a, n, axis, norm)


def hfft(a: ArrayLike, n: int | None = None, axis: int = -1, norm: str | None = None) -> jax.Array:
    """The real spectrum of a Hermitian signal, given its first half, as `jax.numpy.fft.hfft`.

        y[k] = sum_j a[j] exp(-2 pi i j k / n),  where a[n - j] = conj(a[j])

    `n` and the imaginary parts that it ignores are as for `irfft`, and `norm` is as for `fft`.

    >>> jaxgpu.hfft(jnp.array([2.5, -0.5 - 0.5j, -0.5]))
    Array([1., 2., 3., 4.], dtype=float32)
    """
    return _HFFT.one_axis(a, n, axis, norm)


def ihfft(a: ArrayLike, n: int | None = None, axis: int = -1, norm: str | None = None) -> jax.Array:
    """The inverse of `hfft`: the first n // 2 + 1 values of `ifft`, as `jax.numpy.fft.ihfft`.

        y[j] = sum_k a[k] exp(2 pi i j k / n) / n

    The arguments are those of `ifft`. Unlike JAX's it takes float16 and bfloat16.

    >>> jaxgpu.ihfft(jnp.array([1.0, 2.0, 3.0, 4.0]))[1]
    Array(-0.5-0.5j, dtype=complex64)
    """
    if isinstance(a, list | tuple):  # alone among JAX's transforms, its ihfft takes these
        a = jnp.asarray(a)
    return _IHFFT.one_axis(a, n, axis, norm)


def rfft2(
    a: ArrayLike,
    s: Sequence[int] | None = None,
    axes: Sequence[int] = (-2, -1),
    norm: str | None = None,
) -> jax.Array:
    """`rfftn` along exactly two axes, as `jax.numpy.fft.rfft2`.

        y = fft(rfft(a, s[1], axes[1]), s[0], axes[0])

    Unlike JAX's it takes float16 and bfloat16.

    >>> jaxgpu.rfft2(jnp.ones((4, 6), jnp.bfloat16)).shape
    (4, 4)
    """
    return _RFFT.two_axes(a, s, axes, norm)


def irfft2(
    a: ArrayLike,
    s: Sequence[int] | None = None,
    axes: Sequence[int] = (-2, -1),
    norm: str | None = None,
) -> jax.Array:
    """The inverse of `rfft2`, as `jax.numpy.fft.irfft2`.

        y = irfft(ifft(a, s[0], axes[0]), s[1], axes[1])

    It treats `s`, and input that is not Hermitian, as `irfftn` does.

    >>> jaxgpu.irfft2(jnp.array([[11, -3], [-5, 1]]))
    Array([[1., 2.],
           [3., 5.]], dtype=float32)
    """
    return _IRFFT.two_axes(a, s, axes, norm)


def rfftn(
    a: ArrayLike,
    s: Sequence[int] | None = None,
    axes: Sequence[int] | None = None,
    norm: str | None = None,
) -> jax.Array:
    """`fftn` of a real array, with the last axis listed halved, as `jax.numpy.fft.rfftn`.

        y = fftn(rfft(a, s[-1], axes[-1]), s[:-1], axes[:-1])

    The arguments are those of `fftn`. Unlike JAX's it takes float16 and bfloat16.

    >>> jaxgpu.rfftn(jnp.ones((8, 3, 4)), axes=(2, 0)).shape
    (5, 3, 4)
    """
    return _RFFT.any_axes(a, s, axes, norm)


def irfftn(
    a: ArrayLike,
    s: Sequence[int] | None = None,
    axes: Sequence[int] | None = None,
    norm: str | None = None,
) -> jax.Array:
    """The inverse of `rfftn`, as `jax.numpy.fft.irfftn`.

        y = irfft(ifftn(a, s[:-1], axes[:-1]), s[-1], axes[-1])

    That holds for input that is not Hermitian too, as in NumPy. `s` has the lengths of the result,
    and the last is by default 2 (m - 1) for m bins.

    >>> jaxgpu.irfftn(jnp.ones((3, 4)), s=(3, 7)).shape
    (3, 7)
    """
    return _IRFFT.any_axes(a, s, axes, norm)

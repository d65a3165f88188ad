"""This module holds the public complex transforms."""

from collections.abc import Sequence

import jax
from jax.typing import ArrayLike

from jaxgpu._fft.api.conventions import FourierFrontEnd
from jaxgpu._fft.axis_transforms import Kind

_FFT = FourierFrontEnd("fft", Kind.COMPLEX, inverse=False)
_IFFT = FourierFrontEnd("ifft", Kind.COMPLEX, inverse=True)


def fft(
    a: ArrayLike, n: int | None = None, axis: int | None = -1, norm: str | None = None
) -> jax.Array:
    """Computes the discrete Fourier transform along one axis.

    This replaces `jax.numpy.fft.fft`. Along the axis::

        y[k] = sum_j a[j] exp(-2 pi i j k / n)

    The result differs from JAX's only in rounding. The other axes are a batch, and a NaN or an
    infinity in one signal of the batch never reaches another.

    Args:
        a: An array of numbers or booleans. The kernels read it as it is. Only types such as int4
            and float8 are converted first.
        n: The length of the transform, from 1 to 2^31. The axis is cropped or padded with zeros to
            reach it. The default is the length of the axis.
        axis: The axis to transform. As in JAX, None means every axis, or the last axis if `n` is
            given.
        norm: None or "backward" does not scale the result, "ortho" divides it by sqrt(n), and
            "forward" divides it by n.

    Returns:
        The spectrum, with `n` values along the axis. Its type is complex128 for an input of
        complex128, float64 or 64-bit integers, and otherwise complex64.

    Raises:
        TypeError: `a` is a list or is not numeric, or a length or an axis is not an integer.
        ValueError: An axis is out of bounds, `n` is not positive, or `norm` is unknown.

    Examples:
        >>> jaxgpu.fft(jnp.array([1.0, 2.0, 3.0, 4.0]))
        Array([10.+0.j, -2.+2.j, -2.+0.j, -2.-2.j], dtype=complex64)
    """
    return _FFT.one_axis(a, n, axis, norm)


def ifft(
    a: ArrayLike, n: int | None = None, axis: int | None = -1, norm: str | None = None
) -> jax.Array:
    """Computes the inverse discrete Fourier transform along one axis.

    This replaces `jax.numpy.fft.ifft`, and undoes `fft`. Along the axis::

        y[j] = sum_k a[k] exp(2 pi i j k / n) / n

    The result differs from JAX's only in rounding. The division is applied as the sums grow, so
    large inputs do not overflow on their way to a finite result.

    Args:
        a: An array of numbers or booleans.
        n: The length of the transform, from 1 to 2^31. The axis is cropped or padded with zeros to
            reach it. The default is the length of the axis.
        axis: The axis to transform. As in JAX, None means every axis, or the last axis if `n` is
            given.
        norm: None or "backward" divides by n as in the formula, "ortho" divides by sqrt(n) instead,
            and "forward" does not divide.

    Returns:
        The signal, with `n` values along the axis. Its type is complex128 for an input of
        complex128, float64 or 64-bit integers, and otherwise complex64.

    Raises:
        TypeError: `a` is a list or is not numeric, or a length or an axis is not an integer.
        ValueError: An axis is out of bounds, `n` is not positive, or `norm` is unknown.

    Examples:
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
    """Computes the discrete Fourier transform along two axes.

    This replaces `jax.numpy.fft.fft2`, and is `fftn` with exactly two axes::

        y[k, l] = sum_(p, q) a[p, q] exp(-2 pi i (p k / s[0] + q l / s[1]))

    The result differs from JAX's only in rounding.

    Args:
        a: An array of numbers or booleans.
        s: The length of the transform along each of `axes`, from 1 to 2^31. Each axis is cropped or
            padded with zeros to reach its length. The default is the lengths of the axes.
        axes: Two distinct axes, in either order.
        norm: None or "backward" does not scale the result, "forward" divides it by the product of
            the lengths, and "ortho" divides it by the square root of that product.

    Returns:
        The spectrum, with the lengths `s` along `axes`. Its type is complex128 for an input of
        complex128, float64 or 64-bit integers, and otherwise complex64.

    Raises:
        TypeError: `a` is a list or is not numeric, or a length or an axis is not an integer.
        ValueError: `axes` or `s` does not have two entries, or `fftn` refuses the arguments.

    Examples:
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
    """Computes the inverse discrete Fourier transform along two axes.

    This replaces `jax.numpy.fft.ifft2`, and is `ifftn` with exactly two axes::

        y[p, q] = sum_(k, l) a[k, l] exp(2 pi i (p k / s[0] + q l / s[1])) / (s[0] s[1])

    The result differs from JAX's only in rounding.

    Args:
        a: An array of numbers or booleans.
        s: The length of the transform along each of `axes`, from 1 to 2^31. Each axis is cropped or
            padded with zeros to reach its length. The default is the lengths of the axes.
        axes: Two distinct axes, in either order.
        norm: None or "backward" divides by the product of the lengths, "ortho" divides by the
            square root of that product, and "forward" does not divide.

    Returns:
        The signal, with the lengths `s` along `axes`. Its type is complex128 for an input of
        complex128, float64 or 64-bit integers, and otherwise complex64.

    Raises:
        TypeError: `a` is a list or is not numeric, or a length or an axis is not an integer.
        ValueError: `axes` or `s` does not have two entries, or `ifftn` refuses the arguments.

    Examples:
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
    """Computes the discrete Fourier transform along any number of axes.

    This replaces `jax.numpy.fft.fftn`, and applies `fft` along each axis. With an index `j[d]` and
    a frequency `k[d]` for each axis d::

        y[k] = sum_j a[j] exp(-2 pi i sum_d j[d] k[d] / s[d])

    The result differs from JAX's only in rounding.

    Args:
        a: An array of numbers or booleans.
        s: The length of the transform along each of `axes`, from 1 to 2^31. Each axis is cropped or
            padded with zeros to reach its length. The default is the lengths of the axes.
        axes: Any number of distinct axes, in any order. The default is the last `len(s)` axes, or
            every axis if `s` is None.
        norm: None or "backward" does not scale the result, "forward" divides it by the product of
            the lengths, and "ortho" divides it by the square root of that product.

    Returns:
        The spectrum, with the lengths `s` along `axes`. Its type is complex128 for an input of
        complex128, float64 or 64-bit integers, and otherwise complex64.

    Raises:
        TypeError: `a` is a list or is not numeric, or a length or an axis is not an integer.
        ValueError: An axis is out of bounds or repeated, a length is not positive, `s` and `axes`
            differ in length, or `norm` is unknown.

    Examples:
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
    """Computes the inverse discrete Fourier transform along any number of axes.

    This replaces `jax.numpy.fft.ifftn`, and undoes `fftn`. With an index `j[d]` and a frequency
    `k[d]` for each axis d::

        y[j] = sum_k a[k] exp(2 pi i sum_d j[d] k[d] / s[d]) / prod(s)

    The result differs from JAX's only in rounding.

    Args:
        a: An array of numbers or booleans.
        s: The length of the transform along each of `axes`, from 1 to 2^31. Each axis is cropped or
            padded with zeros to reach its length. The default is the lengths of the axes.
        axes: Any number of distinct axes, in any order. The default is the last `len(s)` axes, or
            every axis if `s` is None.
        norm: None or "backward" divides by the product of the lengths, "ortho" divides by the
            square root of that product, and "forward" does not divide.

    Returns:
        The signal, with the lengths `s` along `axes`. Its type is complex128 for an input of
        complex128, float64 or 64-bit integers, and otherwise complex64.

    Raises:
        TypeError: `a` is a list or is not numeric, or a length or an axis is not an integer.
        ValueError: An axis is out of bounds or repeated, a length is not positive, `s` and `axes`
            differ in length, or `norm` is unknown.

    Examples:
        >>> jaxgpu.ifftn(jnp.ones((2, 2, 2)))[0, 0, 0].real
        Array(1., dtype=float32)
    """
    return _IFFT.any_axes(a, s, axes, norm)

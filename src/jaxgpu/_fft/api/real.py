"""This module holds the public transforms between real arrays and half spectra."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxgpu._fft.api.conventions import FourierFrontEnd
from jaxgpu._fft.axis_transforms import Kind

_RFFT = FourierFrontEnd("rfft", Kind.TO_HALF, inverse=False)
_IRFFT = FourierFrontEnd("irfft", Kind.FROM_HALF, inverse=True)
_HFFT = FourierFrontEnd("hfft", Kind.FROM_HALF, inverse=False)
_IHFFT = FourierFrontEnd("ihfft", Kind.TO_HALF, inverse=True)


def rfft(
    a: ArrayLike, n: int | None = None, axis: int | None = -1, norm: str | None = None
) -> jax.Array:
    """Computes the discrete Fourier transform of a real array along one axis.

    This replaces `jax.numpy.fft.rfft`. It returns the half spectrum, which is the first n // 2 + 1
    bins of `fft`::

        y[k] = sum_j a[j] exp(-2 pi i j k / n)

    The imaginary parts of `y[0]` and, for even n, `y[n / 2]` are exact zeros. Unlike JAX's
    function, this one takes float16 and bfloat16.

    Args:
        a: An array of real numbers or booleans.
        n: The length of the transform, from 1 to 2^31. The axis is cropped or padded with zeros to
            reach it. The default is the length of the axis.
        axis: The axis to transform. As in JAX, None means every axis, or the last axis if `n` is
            given.
        norm: None or "backward" does not scale the result, "ortho" divides it by sqrt(n), and
            "forward" divides it by n.

    Returns:
        The half spectrum, with n // 2 + 1 values along the axis. Its type is complex128 for an
        input of float64 or 64-bit integers, and otherwise complex64.

    Raises:
        TypeError: `a` is a list or is not numeric, or a length or an axis is not an integer.
        ValueError: `a` is complex, the axis is out of bounds or is empty and not padded, `n` is not
            positive, or `norm` is unknown.

    Examples:
        >>> jaxgpu.rfft(jnp.array([1.0, 2.0, 3.0, 4.0]))
        Array([10.+0.j, -2.+2.j, -2.+0.j], dtype=complex64)
    """
    return _RFFT.one_axis(a, n, axis, norm)


def irfft(
    a: ArrayLike, n: int | None = None, axis: int | None = -1, norm: str | None = None
) -> jax.Array:
    """Computes the real signal that has a given half spectrum along one axis.

    This replaces `jax.numpy.fft.irfft`, and undoes `rfft`. Along the axis::

        y[j] = sum_k a[k] exp(2 pi i j k / n) / n,  where a[n - k] = conj(a[k])

    The imaginary parts of `a[0]` and, for even n, `a[n / 2]` are ignored, even if they are NaN.
    JAX's function ignores them on the CPU, but not on every platform.

    Args:
        a: The half spectrum, as an array of numbers or booleans.
        n: The length of the result, from 1 to 2^31. The axis is cropped or padded with zeros to
            n // 2 + 1 values. The default is 2 (m - 1) for an axis of m values, so an odd length
            must be given.
        axis: The axis to transform. As in JAX, None means every axis, or the last axis if `n` is
            given.
        norm: None or "backward" divides by n as in the formula, "ortho" divides by sqrt(n) instead,
            and "forward" does not divide.

    Returns:
        The real signal, with `n` values along the axis. Its type is float64 for an input of
        complex128, float64 or 64-bit integers, and otherwise float32.

    Raises:
        TypeError: `a` is a list or is not numeric, or a length or an axis is not an integer.
        ValueError: An axis is out of bounds, `n` is not positive, or `norm` is unknown.

    Examples:
        >>> jaxgpu.irfft(jnp.array([10, -2 + 2j, -2]))
        Array([1., 2., 3., 4.], dtype=float32)
    """
    return _IRFFT.one_axis(a, n, axis, norm)


def hfft(a: ArrayLike, n: int | None = None, axis: int = -1, norm: str | None = None) -> jax.Array:
    """Computes the real spectrum of a Hermitian signal along one axis.

    This replaces `jax.numpy.fft.hfft`. It takes the first half of the signal::

        y[k] = sum_j a[j] exp(-2 pi i j k / n),  where a[n - j] = conj(a[j])

    The imaginary parts of `a[0]` and, for even n, `a[n / 2]` are ignored, even if they are NaN.

    Args:
        a: The first half of the signal, as an array of numbers or booleans.
        n: The length of the result, from 1 to 2^31. The axis is cropped or padded with zeros to
            n // 2 + 1 values. The default is 2 (m - 1) for an axis of m values, so an odd length
            must be given.
        axis: The axis to transform.
        norm: None or "backward" does not scale the result, "ortho" divides it by sqrt(n), and
            "forward" divides it by n.

    Returns:
        The real spectrum, with `n` values along the axis. Its type is float64 for an input of
        complex128, float64 or 64-bit integers, and otherwise float32.

    Raises:
        TypeError: `a` is a list or is not numeric, or a length or an axis is not an integer.
        ValueError: An axis is out of bounds, `n` is not positive, or `norm` is unknown.

    Examples:
        >>> jaxgpu.hfft(jnp.array([2.5, -0.5 - 0.5j, -0.5]))
        Array([1., 2., 3., 4.], dtype=float32)
    """
    return _HFFT.one_axis(a, n, axis, norm)


def ihfft(a: ArrayLike, n: int | None = None, axis: int = -1, norm: str | None = None) -> jax.Array:
    """Computes the first half of the Hermitian signal that has a given real spectrum.

    This replaces `jax.numpy.fft.ihfft`, and undoes `hfft`. It returns the first n // 2 + 1 values
    of `ifft`::

        y[j] = sum_k a[k] exp(2 pi i j k / n) / n

    The imaginary parts of `y[0]` and, for even n, `y[n / 2]` are exact zeros. Unlike JAX's
    function, this one takes float16 and bfloat16.

    Args:
        a: An array of real numbers or booleans. As in JAX, it may also be a list or a tuple.
        n: The length of the transform, from 1 to 2^31. The axis is cropped or padded with zeros to
            reach it. The default is the length of the axis.
        axis: The axis to transform.
        norm: None or "backward" divides by n as in the formula, "ortho" divides by sqrt(n) instead,
            and "forward" does not divide.

    Returns:
        The first n // 2 + 1 values of the signal along the axis. Its type is complex128 for an
        input of float64 or 64-bit integers, and otherwise complex64.

    Raises:
        ValueError: `a` is complex, the axis is out of bounds or is empty and not padded, `n` is not
            positive, or `norm` is unknown.

    Examples:
        >>> jaxgpu.ihfft(jnp.array([1.0, 2.0, 3.0, 4.0]))[1]
        Array(-0.5-0.5j, dtype=complex64)
    """
    # Alone among JAX's transforms, its ihfft takes lists and tuples.
    if isinstance(a, list | tuple):
        a = jnp.asarray(a)
    return _IHFFT.one_axis(a, n, axis, norm)


def rfft2(
    a: ArrayLike,
    s: Sequence[int] | None = None,
    axes: Sequence[int] = (-2, -1),
    norm: str | None = None,
) -> jax.Array:
    """Computes the discrete Fourier transform of a real array along two axes.

    This replaces `jax.numpy.fft.rfft2`, and is `rfftn` with exactly two axes::

        y = fft(rfft(a, s[1], axes[1]), s[0], axes[0])

    Unlike JAX's function, this one takes float16 and bfloat16.

    Args:
        a: An array of real numbers or booleans.
        s: The length of the transform along each of `axes`, from 1 to 2^31. Each axis is cropped or
            padded with zeros to reach its length. The default is the lengths of the axes.
        axes: Two distinct axes, in either order. The second gets the half spectrum.
        norm: None or "backward" does not scale the result, "forward" divides it by the product of
            the lengths, and "ortho" divides it by the square root of that product.

    Returns:
        The half spectrum. It has `s[-1] // 2 + 1` values along the last axis listed, and the
        lengths in `s` along the others. Its type is complex128 for an input of float64 or 64-bit
        integers, and otherwise complex64.

    Raises:
        TypeError: `a` is a list or is not numeric, or a length or an axis is not an integer.
        ValueError: `axes` or `s` does not have two entries, or `rfftn` refuses the arguments.

    Examples:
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
    """Computes the real array that has a given half spectrum along two axes.

    This replaces `jax.numpy.fft.irfft2`, and is `irfftn` with exactly two axes::

        y = irfft(ifft(a, s[0], axes[0]), s[1], axes[1])

    The formula also holds for an input that is not Hermitian, so the result is NumPy's for any
    input.

    Args:
        a: The half spectrum, as an array of numbers or booleans.
        s: The length of the result along each of `axes`, from 1 to 2^31. The last axis listed is
            cropped or padded with zeros to `s[-1] // 2 + 1` values, and each other axis to its
            length. By default the last length is 2 (m - 1) for an axis of m values, so an odd one
            must be given, and the other axes keep their lengths.
        axes: Two distinct axes, in either order. The second holds the half spectrum.
        norm: None or "backward" divides by the product of the lengths, "ortho" divides by the
            square root of that product, and "forward" does not divide.

    Returns:
        The real array, with the lengths `s` along `axes`. Its type is float64 for an input of
        complex128, float64 or 64-bit integers, and otherwise float32.

    Raises:
        TypeError: `a` is a list or is not numeric, or a length or an axis is not an integer.
        ValueError: `axes` or `s` does not have two entries, or `irfftn` refuses the arguments.

    Examples:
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
    """Computes the discrete Fourier transform of a real array along any number of axes.

    This replaces `jax.numpy.fft.rfftn`. It is `fftn`, with only the half spectrum along the last
    axis listed::

        y = fftn(rfft(a, s[-1], axes[-1]), s[:-1], axes[:-1])

    Unlike JAX's function, this one takes float16 and bfloat16.

    Args:
        a: An array of real numbers or booleans.
        s: The length of the transform along each of `axes`, from 1 to 2^31. Each axis is cropped or
            padded with zeros to reach its length. The default is the lengths of the axes.
        axes: Any number of distinct axes, in any order. The default is the last `len(s)` axes, or
            every axis if `s` is None.
        norm: None or "backward" does not scale the result, "forward" divides it by the product of
            the lengths, and "ortho" divides it by the square root of that product.

    Returns:
        The half spectrum. It has `s[-1] // 2 + 1` values along the last axis listed, and the
        lengths in `s` along the others. Its type is complex128 for an input of float64 or 64-bit
        integers, and otherwise complex64.

    Raises:
        TypeError: `a` is a list or is not numeric, or a length or an axis is not an integer.
        ValueError: `a` is complex, an axis is out of bounds or repeated, a length is not positive,
            `s` and `axes` differ in length, or `norm` is unknown.

    Examples:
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
    """Computes the real array that has a given half spectrum along any number of axes.

    This replaces `jax.numpy.fft.irfftn`, and undoes `rfftn`::

        y = irfft(ifftn(a, s[:-1], axes[:-1]), s[-1], axes[-1])

    The formula also holds for an input that is not Hermitian, so the result is NumPy's for any
    input.

    Args:
        a: An array of numbers or booleans, which is a half spectrum along the last axis listed.
        s: The length of the result along each of `axes`, from 1 to 2^31. The last axis listed is
            cropped or padded with zeros to `s[-1] // 2 + 1` values, and each other axis to its
            length. By default the last length is 2 (m - 1) for an axis of m values, so an odd one
            must be given, and the other axes keep their lengths.
        axes: Any number of distinct axes, in any order. The default is the last `len(s)` axes, or
            every axis if `s` is None.
        norm: None or "backward" divides by the product of the lengths, "ortho" divides by the
            square root of that product, and "forward" does not divide.

    Returns:
        The real array, with the lengths `s` along `axes`. Its type is float64 for an input of
        complex128, float64 or 64-bit integers, and otherwise float32.

    Raises:
        TypeError: `a` is a list or is not numeric, or a length or an axis is not an integer.
        ValueError: An axis is out of bounds or repeated, a length is not positive, `s` and `axes`
            differ in length, or `norm` is unknown.

    Examples:
        >>> jaxgpu.irfftn(jnp.ones((3, 4)), s=(3, 7)).shape
        (3, 7)
    """
    return _IRFFT.any_axes(a, s, axes, norm)

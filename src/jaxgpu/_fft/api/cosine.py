"""This module holds the public cosine and sine transforms."""

from collections.abc import Sequence

import jax
from jax.typing import ArrayLike

from jaxgpu._fft.api.conventions import CosineFrontEnd

_DCT = CosineFrontEnd("dct", inverse=False)
_IDCT = CosineFrontEnd("dct", inverse=True)
_DST = CosineFrontEnd("dst", inverse=False)
_IDST = CosineFrontEnd("dst", inverse=True)


def dct(
    x: ArrayLike, type: int = 2, n: int | None = None, axis: int = -1, norm: str | None = None
) -> jax.Array:
    """Computes the discrete cosine transform along one axis.

    This follows `scipy.fft.dct`. Along the axis::

        type 1:  y[k] = 2 sum_j x[j] cos(pi j k / (n - 1)),  with x[0] and x[n - 1] halved
        type 2:  y[k] = 2 sum_j x[j] cos(pi (j + 1/2) k / n)
        type 3:  y[k] = 2 sum_j x[j] cos(pi j (k + 1/2) / n),  with x[0] halved
        type 4:  y[k] = 2 sum_j x[j] cos(pi (j + 1/2) (k + 1/2) / n)

    `jax.scipy.fft.dct` has only type 2, and no `norm="forward"`.

    Args:
        x: An array of numbers or booleans. The real and imaginary parts of a complex array are
            transformed separately.
        type: The type of the transform: 1, 2, 3 or 4. Type 1 needs at least two points.
        n: The length of the transform, from 1 to 2^31. The axis is cropped or padded with zeros to
            reach it. The default is the length of the axis.
        axis: The axis to transform.
        norm: None or "backward" does not scale the result, and "forward" divides it by the period.
            "ortho" divides it by the square root of the period and, as in SciPy, weights the end
            points so that the matrix is orthogonal. The period is 2 n, except that for type 1 it is
            2 (n - 1).

    Returns:
        The transform, with `n` values along the axis. Its type is float64 for an input of
        float64 or 64-bit integers, and float32 for any other real input. A complex input keeps its
        type.

    Raises:
        TypeError: `x` is a list or is not numeric, or a length or an axis is not an integer.
        ValueError: The axis is out of bounds or too short, `n` is not positive, or `type` or `norm`
            is unknown.

    Examples:
        >>> print(*(f"{y:.3f}" for y in jaxgpu.dct(jnp.array([1.0, 2.0, 4.0]))))
        14.000 -5.196 1.000
    """
    return _DCT.one_axis(x, type, n, axis, norm)


def idct(
    x: ArrayLike, type: int = 2, n: int | None = None, axis: int = -1, norm: str | None = None
) -> jax.Array:
    """Computes the inverse discrete cosine transform along one axis.

    This follows `scipy.fft.idct`, and undoes `dct` with the same `type` and `norm`. Types 2 and 3
    undo each other, and types 1 and 4 undo themselves::

        idct(x, type=1) = dct(x, type=1) / (2 (n - 1))
        idct(x, type=2) = dct(x, type=3) / (2 n)
        idct(x, type=3) = dct(x, type=2) / (2 n)
        idct(x, type=4) = dct(x, type=4) / (2 n)

    `jax.scipy.fft.idct` has only type 2, and no `norm="forward"`.

    Args:
        x: An array of numbers or booleans. The real and imaginary parts of a complex array are
            transformed separately.
        type: The type of the transform to undo: 1, 2, 3 or 4. Type 1 needs at least two points.
        n: The length of the transform, from 1 to 2^31. The axis is cropped or padded with zeros to
            reach it. The default is the length of the axis.
        axis: The axis to transform.
        norm: None or "backward" divides the result by the period, and "forward" does not divide it.
            "ortho" divides it by the square root of the period and, as in SciPy, weights the end
            points so that the matrix is orthogonal. The period is 2 n, except that for type 1 it is
            2 (n - 1).

    Returns:
        The signal, with `n` values along the axis. Its type is float64 for an input of float64 or
        64-bit integers, and float32 for any other real input. A complex input keeps its type.

    Raises:
        TypeError: `x` is a list or is not numeric, or a length or an axis is not an integer.
        ValueError: The axis is out of bounds or too short, `n` is not positive, or `type` or `norm`
            is unknown.

    Examples:
        >>> jaxgpu.idct(jaxgpu.dct(jnp.array([1.0, 2.0, 4.0]))).round()
        Array([1., 2., 4.], dtype=float32)
    """
    return _IDCT.one_axis(x, type, n, axis, norm)


def dst(
    x: ArrayLike, type: int = 2, n: int | None = None, axis: int = -1, norm: str | None = None
) -> jax.Array:
    """Computes the discrete sine transform along one axis.

    This follows `scipy.fft.dst`. Along the axis::

        type 1:  y[k] = 2 sum_j x[j] sin(pi (j + 1) (k + 1) / (n + 1))
        type 2:  y[k] = 2 sum_j x[j] sin(pi (j + 1/2) (k + 1) / n)
        type 3:  y[k] = 2 sum_j x[j] sin(pi (j + 1) (k + 1/2) / n),  with x[n - 1] halved
        type 4:  y[k] = 2 sum_j x[j] sin(pi (j + 1/2) (k + 1/2) / n)

    JAX has no sine transform.

    Args:
        x: An array of numbers or booleans. The real and imaginary parts of a complex array are
            transformed separately.
        type: The type of the transform: 1, 2, 3 or 4.
        n: The length of the transform, from 1 to 2^31, or to 2^31 - 1 for type 1. The axis is
            cropped or padded with zeros to reach it. The default is the length of the axis.
        axis: The axis to transform.
        norm: None or "backward" does not scale the result, and "forward" divides it by the period.
            "ortho" divides it by the square root of the period and, as in SciPy, weights the end
            points so that the matrix is orthogonal. The period is 2 n, except that for type 1 it is
            2 (n + 1).

    Returns:
        The transform, with `n` values along the axis. Its type is float64 for an input of
        float64 or 64-bit integers, and float32 for any other real input. A complex input keeps its
        type.

    Raises:
        TypeError: `x` is a list or is not numeric, or a length or an axis is not an integer.
        ValueError: The axis is out of bounds or too short, `n` is not positive, or `type` or `norm`
            is unknown.

    Examples:
        >>> print(*(f"{y:.3f}" for y in jaxgpu.dst(jnp.array([1.0, 2.0, 3.0, 4.0]))))
        13.066 -5.657 5.412 -4.000
    """
    return _DST.one_axis(x, type, n, axis, norm)


def idst(
    x: ArrayLike, type: int = 2, n: int | None = None, axis: int = -1, norm: str | None = None
) -> jax.Array:
    """Computes the inverse discrete sine transform along one axis.

    This follows `scipy.fft.idst`, and undoes `dst` with the same `type` and `norm`. Types 2 and 3
    undo each other, and types 1 and 4 undo themselves::

        idst(x, type=1) = dst(x, type=1) / (2 (n + 1))
        idst(x, type=2) = dst(x, type=3) / (2 n)
        idst(x, type=3) = dst(x, type=2) / (2 n)
        idst(x, type=4) = dst(x, type=4) / (2 n)

    JAX has no sine transform.

    Args:
        x: An array of numbers or booleans. The real and imaginary parts of a complex array are
            transformed separately.
        type: The type of the transform to undo: 1, 2, 3 or 4.
        n: The length of the transform, from 1 to 2^31, or to 2^31 - 1 for type 1. The axis is
            cropped or padded with zeros to reach it. The default is the length of the axis.
        axis: The axis to transform.
        norm: None or "backward" divides the result by the period, and "forward" does not divide it.
            "ortho" divides it by the square root of the period and, as in SciPy, weights the end
            points so that the matrix is orthogonal. The period is 2 n, except that for type 1 it is
            2 (n + 1).

    Returns:
        The signal, with `n` values along the axis. Its type is float64 for an input of float64 or
        64-bit integers, and float32 for any other real input. A complex input keeps its type.

    Raises:
        TypeError: `x` is a list or is not numeric, or a length or an axis is not an integer.
        ValueError: The axis is out of bounds or too short, `n` is not positive, or `type` or `norm`
            is unknown.

    Examples:
        >>> jaxgpu.idst(jaxgpu.dst(jnp.array([1.0, 2.0, 3.0, 4.0]))).round()
        Array([1., 2., 3., 4.], dtype=float32)
    """
    return _IDST.one_axis(x, type, n, axis, norm)


def dctn(
    x: ArrayLike,
    type: int = 2,
    s: Sequence[int] | int | None = None,
    axes: Sequence[int] | int | None = None,
    norm: str | None = None,
) -> jax.Array:
    """Computes the discrete cosine transform along any number of axes.

    This follows `scipy.fft.dctn`, and applies `dct` along each axis in turn. For two axes::

        y = dct(dct(x, type, s[0], axes[0], norm), type, s[1], axes[1], norm)

    `jax.scipy.fft.dctn` has only type 2, and no `norm="forward"`.

    Args:
        x: An array of numbers or booleans. The real and imaginary parts of a complex array are
            transformed separately.
        type: The type of the transform: 1, 2, 3 or 4. Type 1 needs at least two points.
        s: The length of the transform along each of `axes`, or one integer for one axis. Each axis
            is cropped or padded with zeros to reach its length. A length of -1 or None leaves its
            axis as it is. As in JAX, `s` and `axes` may differ in length: lengths left over are
            ignored, and axes left over keep their own lengths.
        axes: Any number of distinct axes, in any order, or one integer. The default is the last
            `len(s)` axes, or every axis if `s` is None.
        norm: None, "backward", "ortho" or "forward", which scales each axis as it does in `dct`.

    Returns:
        The transform, with the lengths `s` along `axes`. Its type is float64 for an input of
        float64 or 64-bit integers, and float32 for any other real input. A complex input keeps its
        type.

    Raises:
        TypeError: `x` is a list or is not numeric, or a length or an axis is not an integer.
        ValueError: An axis is out of bounds, repeated or too short, a length is neither positive
            nor -1, `s` has more lengths than `x` has axes, or `type` or `norm` is unknown.

    Examples:
        >>> jaxgpu.dctn(jnp.ones((8, 8)), norm="ortho")[0, 0].round()
        Array(8., dtype=float32)
    """
    return _DCT.any_axes(x, type, s, axes, norm)


def idctn(
    x: ArrayLike,
    type: int = 2,
    s: Sequence[int] | int | None = None,
    axes: Sequence[int] | int | None = None,
    norm: str | None = None,
) -> jax.Array:
    """Computes the inverse discrete cosine transform along any number of axes.

    This follows `scipy.fft.idctn`, and applies `idct` along each axis in turn. For two axes::

        y = idct(idct(x, type, s[0], axes[0], norm), type, s[1], axes[1], norm)

    `jax.scipy.fft.idctn` has only type 2, and no `norm="forward"`.

    Args:
        x: An array of numbers or booleans. The real and imaginary parts of a complex array are
            transformed separately.
        type: The type of the transform to undo: 1, 2, 3 or 4. Type 1 needs at least two points.
        s: The length of the transform along each of `axes`, or one integer for one axis. Each axis
            is cropped or padded with zeros to reach its length. A length of -1 or None leaves its
            axis as it is. As in JAX, `s` and `axes` may differ in length: lengths left over are
            ignored, and axes left over keep their own lengths.
        axes: Any number of distinct axes, in any order, or one integer. The default is the last
            `len(s)` axes, or every axis if `s` is None.
        norm: None, "backward", "ortho" or "forward", which scales each axis as it does in `idct`.

    Returns:
        The signal, with the lengths `s` along `axes`. Its type is float64 for an input of float64
        or 64-bit integers, and float32 for any other real input. A complex input keeps its type.

    Raises:
        TypeError: `x` is a list or is not numeric, or a length or an axis is not an integer.
        ValueError: An axis is out of bounds, repeated or too short, a length is neither positive
            nor -1, `s` has more lengths than `x` has axes, or `type` or `norm` is unknown.

    Examples:
        >>> jaxgpu.idctn(jnp.ones((5, 2)), s=(12, 7)).shape
        (12, 7)
    """
    return _IDCT.any_axes(x, type, s, axes, norm)


def dstn(
    x: ArrayLike,
    type: int = 2,
    s: Sequence[int] | int | None = None,
    axes: Sequence[int] | int | None = None,
    norm: str | None = None,
) -> jax.Array:
    """Computes the discrete sine transform along any number of axes.

    This follows `scipy.fft.dstn`, and applies `dst` along each axis in turn. For two axes::

        y = dst(dst(x, type, s[0], axes[0], norm), type, s[1], axes[1], norm)

    JAX has no sine transform.

    Args:
        x: An array of numbers or booleans. The real and imaginary parts of a complex array are
            transformed separately.
        type: The type of the transform: 1, 2, 3 or 4.
        s: The length of the transform along each of `axes`, or one integer for one axis. Each axis
            is cropped or padded with zeros to reach its length. A length of -1 or None leaves its
            axis as it is.
        axes: Any number of distinct axes, in any order, or one integer. The default is the last
            `len(s)` axes, or every axis if `s` is None.
        norm: None, "backward", "ortho" or "forward", which scales each axis as it does in `dst`.

    Returns:
        The transform, with the lengths `s` along `axes`. Its type is float64 for an input of
        float64 or 64-bit integers, and float32 for any other real input. A complex input keeps its
        type.

    Raises:
        TypeError: `x` is a list or is not numeric, or a length or an axis is not an integer.
        ValueError: An axis is out of bounds, repeated or too short, a length is neither positive
            nor -1, `s` and `axes` differ in length, or `type` or `norm` is unknown.

    Examples:
        >>> jaxgpu.dstn(jnp.ones((3, 3)), type=1)[0, 0].round()
        Array(23., dtype=float32)
    """
    return _DST.any_axes(x, type, s, axes, norm)


def idstn(
    x: ArrayLike,
    type: int = 2,
    s: Sequence[int] | int | None = None,
    axes: Sequence[int] | int | None = None,
    norm: str | None = None,
) -> jax.Array:
    """Computes the inverse discrete sine transform along any number of axes.

    This follows `scipy.fft.idstn`, and applies `idst` along each axis in turn. For two axes::

        y = idst(idst(x, type, s[0], axes[0], norm), type, s[1], axes[1], norm)

    JAX has no sine transform.

    Args:
        x: An array of numbers or booleans. The real and imaginary parts of a complex array are
            transformed separately.
        type: The type of the transform to undo: 1, 2, 3 or 4.
        s: The length of the transform along each of `axes`, or one integer for one axis. Each axis
            is cropped or padded with zeros to reach its length. A length of -1 or None leaves its
            axis as it is.
        axes: Any number of distinct axes, in any order, or one integer. The default is the last
            `len(s)` axes, or every axis if `s` is None.
        norm: None, "backward", "ortho" or "forward", which scales each axis as it does in `idst`.

    Returns:
        The signal, with the lengths `s` along `axes`. Its type is float64 for an input of float64
        or 64-bit integers, and float32 for any other real input. A complex input keeps its type.

    Raises:
        TypeError: `x` is a list or is not numeric, or a length or an axis is not an integer.
        ValueError: An axis is out of bounds, repeated or too short, a length is neither positive
            nor -1, `s` and `axes` differ in length, or `type` or `norm` is unknown.

    Examples:
        >>> jaxgpu.idstn(jaxgpu.dstn(jnp.array([[1.0, 2.0], [3.0, 4.0]]))).round()
        Array([[1., 2.],
               [3., 4.]], dtype=float32)
    """
    return _IDST.any_axes(x, type, s, axes, norm)

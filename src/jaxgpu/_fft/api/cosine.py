"""The public cosine and sine transforms."""

from collections.abc import Sequence

import jax
from jax.typing import ArrayLike

from jaxgpu._fft.api.conventions import Cosine

_DCT = Cosine("dct", inverse=False)
_IDCT = Cosine("dct", inverse=True)
_DST = Cosine("dst", inverse=False)
_IDST = Cosine("dst", inverse=True)


def dct(
    x: ArrayLike, type: int = 2, n: int | None = None, axis: int = -1, norm: str | None = None
) -> jax.Array:
    """The discrete cosine transform along one axis, as `scipy.fft.dct`.

        type 1:  y[k] = 2 sum_j x[j] cos(pi j k / (n - 1)),  with x[0] and x[n - 1] halved
        type 2:  y[k] = 2 sum_j x[j] cos(pi (j + 1/2) k / n)
        type 3:  y[k] = 2 sum_j x[j] cos(pi j (k + 1/2) / n),  with x[0] halved
        type 4:  y[k] = 2 sum_j x[j] cos(pi (j + 1/2) (k + 1/2) / n)

    `jax.scipy.fft.dct` has only type 2, and no `norm="forward"`.

    Args:
        x: An array of numbers or booleans. 64-bit types give float64 and the rest float32, but
            complex numbers keep their type, and each part is transformed by itself.
        type: 1, 2, 3 or 4. Type 1 needs at least two points.
        n: The length of the transform. The axis is cropped or padded with zeros to reach it.
        axis: The axis to transform.
        norm: "backward" (the default) does not scale. "forward" divides by 2 n, or for type 1 by
            2 (n - 1). "ortho" divides by the root of that, and weights the ends so that the matrix
            is orthogonal.

    >>> print(*(f"{y:.3f}" for y in jaxgpu.dct(jnp.array([1.0, 2.0, 4.0]))))
    14.000 -5.196 1.000
    """
    return _DCT.one_axis(x, type, n, axis, norm)


def idct(
    x: ArrayLike, type: int = 2, n: int | None = None, axis: int = -1, norm: str | None = None
) -> jax.Array:
    """The inverse of `dct` with the same arguments, as `scipy.fft.idct`.

        idct(x, type=2) = dct(x, type=3) / (2 n)

    Types 2 and 3 undo each other, and types 1 and 4 themselves. `jax.scipy.fft.idct` has only
    type 2, and no `norm="forward"`.

    >>> jaxgpu.idct(jaxgpu.dct(jnp.array([1.0, 2.0, 4.0]))).round()
    Array([1., 2., 4.], dtype=float32)
    """
    return _IDCT.one_axis(x, type, n, axis, norm)


def dst(
    x: ArrayLike, type: int = 2, n: int | None = None, axis: int = -1, norm: str | None = None
) -> jax.Array:
    """The discrete sine transform along one axis, as `scipy.fft.dst`. JAX has none.

        type 1:  y[k] = 2 sum_j x[j] sin(pi (j + 1) (k + 1) / (n + 1))
        type 2:  y[k] = 2 sum_j x[j] sin(pi (j + 1/2) (k + 1) / n)
        type 3:  y[k] = 2 sum_j x[j] sin(pi (j + 1) (k + 1/2) / n),  with x[n - 1] halved
        type 4:  y[k] = 2 sum_j x[j] sin(pi (j + 1/2) (k + 1/2) / n)

    The arguments are those of `dct`, but for type 1 `norm` scales by 2 (n + 1).

    >>> print(*(f"{y:.3f}" for y in jaxgpu.dst(jnp.array([1.0, 2.0, 3.0, 4.0]))))
    13.066 -5.657 5.412 -4.000
    """
    return _DST.one_axis(x, type, n, axis, norm)


def idst(
    x: ArrayLike, type: int = 2, n: int | None = None, axis: int = -1, norm: str | None = None
) -> jax.Array:
    """The inverse of `dst` with the same arguments, as `scipy.fft.idst`. JAX has none.

        idst(x, type=2) = dst(x, type=3) / (2 n)

    Types 2 and 3 undo each other, and types 1 and 4 themselves.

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
    """`dct` along each of any number of axes, as `scipy.fft.dctn`.

        y = dct(dct(x, type, s[0], axes[0]), type, s[1], axes[1]), and so on

    `jax.scipy.fft.dctn` has only type 2, and no `norm="forward"`.

    Args:
        x: As for `dct`.
        type: As for `dct`.
        s: A length for each axis, which is cropped or padded with zeros to reach it. -1 or None
            leaves an axis as it is.
        axes: Distinct axes, in any order. By default the last `len(s)`, or without `s` all.
        norm: As for `dct`, along each axis.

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
    """The inverse of `dctn` with the same arguments, as `scipy.fft.idctn`.

        y = idct(idct(x, type, s[0], axes[0]), type, s[1], axes[1]), and so on

    `jax.scipy.fft.idctn` has only type 2, and no `norm="forward"`.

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
    """`dst` along any number of axes, with `dctn`'s arguments, as `scipy.fft.dstn`. JAX has none.

        y = dst(dst(x, type, s[0], axes[0]), type, s[1], axes[1]), and so on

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
    """The inverse of `dstn` with the same arguments, as `scipy.fft.idstn`. JAX has none.

        y = idst(idst(x, type, s[0], axes[0]), type, s[1], axes[1]), and so on

    >>> jaxgpu.idstn(jaxgpu.dstn(jnp.array([[1.0, 2.0], [3.0, 4.0]]))).round()
    Array([[1., 2.],
           [3., 4.]], dtype=float32)
    """
    return _IDST.any_axes(x, type, s, axes, norm)

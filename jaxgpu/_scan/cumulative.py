"""The public cumulative functions: NumPy's conventions, applied ahead of the primitive."""

import functools
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike, DTypeLike

from jaxgpu._runtime.arguments import as_array, as_axis
from jaxgpu._scan.primitive import cumsum_p

_METHODS = ("auto", "three_pass")


def cumsum(
    a: ArrayLike,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    *,
    reverse: bool = False,
    method: Literal["auto", "three_pass"] = "auto",
) -> jax.Array:
    """The running sum along an axis, as `jax.numpy.cumsum` with the `reverse` of `lax.cumsum`.

        y[i] = a[0] + a[1] + ... + a[i]

    Unlike JAX, it sums floats narrower than 32 bits in float32 and rounds each result once.

    Args:
        a: An array of numbers or booleans.
        axis: The axis to sum along. None flattens the array first.
        dtype: The type that `a` is converted to and that is returned. By default it is `a`'s own,
            and booleans count as integers. Integers wrap around.
        reverse: Sum from the end: y[i] = a[i] + ... + a[-1].
        method: "three_pass" is a scan in which no block of GPU threads waits for another.
            "auto" leaves the choice to jaxgpu, and gives the same at present.

    >>> jaxgpu.cumsum(jnp.array([1, 2, 3, 4]))
    Array([ 1,  3,  6, 10], dtype=int32)
    >>> jaxgpu.cumsum(jnp.array([[1.0, 2.0], [3.0, 4.0]]), axis=0, reverse=True)
    Array([[4., 6.],
           [3., 4.]], dtype=float32)
    """
    x = as_array("cumsum", a)
    if not isinstance(method, str) or method not in _METHODS:
        raise ValueError(f"jaxgpu.cumsum: method must be one of {_METHODS}, got {method!r}.")
    if axis is not None:
        axis = as_axis("cumsum", axis, max(x.ndim, 1))
    result: jax.Array = _bind(x, axis, dtype, bool(reverse))
    return result


# Under jit, an eager call reshapes, converts and sums in one dispatch.
@functools.partial(jax.jit, static_argnums=(1, 2, 3), inline=True)
def _bind(x: jax.Array, axis: int | None, asked: DTypeLike | None, reverse: bool) -> jax.Array:
    if asked is None:
        dtype = jax.dtypes.canonicalize_dtype(int if x.dtype == bool else x.dtype)
    else:  # JAX refuses what is no dtype, and warns of one that it has to narrow
        dtype = jax.eval_shape(lambda: jnp.zeros((), asked)).dtype
    if axis is None or x.ndim == 0:
        x, axis = x.ravel(), 0
    terms = lax.convert_element_type(lax.convert_element_type(x, dtype), _accumulator(dtype))
    (sums,) = cumsum_p.bind(terms, axis=axis, reverse=reverse)
    return lax.convert_element_type(sums, dtype)


def _accumulator(dtype: np.dtype[Any]) -> np.dtype[Any]:
    if dtype.itemsize >= 4:
        return dtype
    # Narrow integers wrap the same whether they are cut down after each sum or after the last.
    # Booleans count in floats, which never wrap around to false.
    return np.dtype(np.int32 if jnp.issubdtype(dtype, jnp.integer) else np.float32)

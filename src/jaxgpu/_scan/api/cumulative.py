"""The public cumulative functions: NumPy's conventions, applied ahead of the primitive."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike, DTypeLike

from jaxgpu._dtypes import limits
from jaxgpu._mesh.types import split_like
from jaxgpu._program.stub import has_c_type
from jaxgpu._runtime.arguments import as_array, as_axis
from jaxgpu._scan.api.arguments import as_resets, check_method, stored, with_rank
from jaxgpu._scan.primitive.cumulative import accumulate, levelled
from jaxgpu._scan.primitive.recurrence import recur
from jaxgpu._scan.problem import Method
from jaxgpu._scan.steps import at_first_step, previous

_FROM_NUMPY = ("cumsum", "cumprod")  # the others follow jax.lax


def cumsum(
    a: ArrayLike,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    *,
    reverse: bool = False,
    exclusive: bool = False,
    resets: ArrayLike | None = None,
    method: Method = "auto",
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
        exclusive: Leave a[i] out of y[i], so that the sums start from 0.
        resets: Booleans that broadcast to `a`'s shape. Where one is true, the sum starts afresh at
            that element.
        method: "single_pass" crosses memory once. "three_pass" reads a long axis twice, but no
            block of GPU threads waits for another. "auto" leaves the choice to jaxgpu. On the CPU,
            "single_pass" keeps each line on one thread, and the others take three passes where
            sharing a long line between threads pays.

    >>> x = jnp.array([1, 2, 3, 4])
    >>> jaxgpu.cumsum(x)
    Array([ 1,  3,  6, 10], dtype=int32)
    >>> jaxgpu.cumsum(x, reverse=True, exclusive=True)
    Array([9, 7, 4, 0], dtype=int32)
    >>> jaxgpu.cumsum(x, resets=x == 3)
    Array([1, 3, 3, 7], dtype=int32)
    """
    return _scan("cumsum", a, axis, dtype, reverse, exclusive, resets, method)


def cumprod(
    a: ArrayLike,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    *,
    reverse: bool = False,
    exclusive: bool = False,
    resets: ArrayLike | None = None,
    method: Method = "auto",
) -> jax.Array:
    """The running product along an axis, as `jax.numpy.cumprod`.

        y[i] = a[0] * a[1] * ... * a[i]

    The arguments are those of `cumsum`, and an exclusive product starts from 1. Unlike JAX, it
    multiplies floats narrower than 32 bits in float32. Its derivatives divide by nothing, so zeros
    are safe.

    >>> jaxgpu.cumprod(jnp.array([1, 2, 3, 4]))
    Array([ 1,  2,  6, 24], dtype=int32)
    >>> jax.grad(lambda x: jaxgpu.cumprod(x).sum())(jnp.array([2.0, 0.0, 3.0, 4.0]))
    Array([ 1., 32.,  0.,  0.], dtype=float32)
    """
    return _scan("cumprod", a, axis, dtype, reverse, exclusive, resets, method)


def cummax(
    operand: ArrayLike,
    axis: int = 0,
    reverse: bool = False,
    *,
    exclusive: bool = False,
    resets: ArrayLike | None = None,
    method: Method = "auto",
) -> jax.Array:
    """The running maximum of real numbers or booleans along an axis, as `lax.cummax`.

        y[i] = max(operand[0], ..., operand[i])

    A NaN spreads to all later results. The options are those of `cumsum`, and an exclusive maximum
    starts from the type's lowest value.

    Unlike JAX's it takes booleans and a negative axis, and refuses complex numbers. At a tie the
    whole derivative goes to the latest element in the direction of travel, where JAX divides it.

    >>> jaxgpu.cummax(jnp.array([1, 3, 2, 4]))
    Array([1, 3, 3, 4], dtype=int32)
    """
    return _scan("cummax", operand, axis, None, reverse, exclusive, resets, method)


def cummin(
    operand: ArrayLike,
    axis: int = 0,
    reverse: bool = False,
    *,
    exclusive: bool = False,
    resets: ArrayLike | None = None,
    method: Method = "auto",
) -> jax.Array:
    """The running minimum of real numbers or booleans along an axis, as `lax.cummin`.

        y[i] = min(operand[0], ..., operand[i])

    An exclusive minimum starts from the type's highest value. All else is as for `cummax`, and so
    are the differences from JAX.

    >>> jaxgpu.cummin(jnp.array([1, 3, 2, 4]), reverse=True)
    Array([1, 2, 2, 4], dtype=int32)
    """
    return _scan("cummin", operand, axis, None, reverse, exclusive, resets, method)


def cumlogsumexp(
    operand: ArrayLike,
    axis: int = 0,
    reverse: bool = False,
    *,
    exclusive: bool = False,
    resets: ArrayLike | None = None,
    method: Method = "auto",
) -> jax.Array:
    """The running sum of numbers that are held as logarithms, as `lax.cumlogsumexp`.

        y[i] = log(exp(operand[0]) + ... + exp(operand[i]))

    The options are those of `cumsum`, and an exclusive sum starts from -inf. Unlike JAX's it takes
    a negative axis, turns integers and booleans into floats, and has derivatives that are right at
    -inf and at very large values. Complex results have imaginary parts from -pi to pi, so the
    logarithms of negative numbers can be summed too.

    >>> jaxgpu.cumlogsumexp(jnp.array([-jnp.inf, 0.0, 0.0]))
    Array([     -inf, 0.       , 0.6931472], dtype=float32)
    >>> jax.grad(lambda x: jaxgpu.cumlogsumexp(x)[-1])(jnp.full(4, 1e8, jnp.float32))
    Array([0.25, 0.25, 0.25, 0.25], dtype=float32)
    """
    return _scan("cumlogsumexp", operand, axis, None, reverse, exclusive, resets, method)


def _scan(
    function: str,
    a: ArrayLike,
    axis: int | None,
    dtype: DTypeLike | None,
    reverse: bool,
    exclusive: bool,
    resets: ArrayLike | None,
    method: Method,
) -> jax.Array:
    x = as_array(function, a)
    check_method(function, method)
    if function in _FROM_NUMPY:
        axis = None if axis is None else as_axis(function, axis, max(x.ndim, 1))
    elif function != "cumlogsumexp" and jnp.iscomplexobj(x):
        raise TypeError(
            f"jaxgpu.{function} takes real numbers, not dtype {x.dtype}; pass the real part or "
            "the magnitude."
        )
    else:
        axis = as_axis(function, axis, x.ndim)
    flags = as_resets(function, resets, x.shape)
    options = function, axis, dtype, bool(reverse), bool(exclusive), method
    result: jax.Array = _bind(x, flags, *options)
    return result


# Under jit, an eager call reshapes, converts and scans in one dispatch.
@functools.partial(jax.jit, static_argnums=range(2, 8), inline=True)
def _bind(
    x: jax.Array,
    resets: jax.Array | None,
    function: str,
    axis: int | None,
    asked: DTypeLike | None,
    reverse: bool,
    exclusive: bool,
    method: Method,
) -> jax.Array:
    if axis is None or x.ndim == 0:
        if resets is not None and resets.ndim > 0:
            resets = jnp.broadcast_to(resets, x.shape).ravel()
        x, axis = x.ravel(), 0
    if resets is not None:
        resets = with_rank(resets, x.ndim)
    dtype = _result_dtype(function, x, asked)
    kept = stored(dtype)
    if not _kernel_widens(x.dtype, dtype):
        x = lax.convert_element_type(lax.convert_element_type(x, dtype), kept)
    how: dict[str, Any] = {"axis": axis, "reverse": reverse, "method": method}
    x = split_like(x, resets)
    if function == "cumlogsumexp" and dtype.kind == "c":
        return _complex_log_sum(
            previous(x, -np.inf, resets, axis, reverse) if exclusive else x, resets, **how
        )
    y = accumulate(function, x, resets, exclusive=exclusive, dtype=kept, **how)
    if function in _FROM_NUMPY:
        return lax.convert_element_type(y, dtype)  # which is never weak
    if kept == dtype:
        return y
    lowest, highest = limits(dtype)  # an exclusive scan starts from those of the wider type
    return jnp.where(y < lowest, lowest, jnp.where(y > highest, highest, y)).astype(dtype)


def _complex_log_sum(x: jax.Array, resets: jax.Array | None, **how: Any) -> jax.Array:
    """The recurrence gives the sum less 1, so that results near 0 keep their digits."""
    level, drops, gaps = levelled(x, resets, **how)
    opens = at_first_step(x, how["axis"], how["reverse"]) | (False if resets is None else resets)
    decay, largest = jnp.where(opens, 0, jnp.exp(drops)), opens | (drops < 0)
    terms = jnp.where(largest, decay + jnp.expm1(jnp.where(largest, gaps, 0)), jnp.exp(gaps))
    return level + jnp.log1p(recur(decay, terms, None, resets, **how)[0])


def _kernel_widens(source: np.dtype[Any], result: np.dtype[Any]) -> bool:
    """Whether a kernel can read `source` as it is. It makes no conversion that changes a value."""
    if not (has_c_type(source) and has_c_type(result)):
        return False
    kinds = (jnp.integer, jnp.floating)
    alike = any(jnp.issubdtype(source, kind) and jnp.issubdtype(result, kind) for kind in kinds)
    return source == np.bool_ or (alike and np.can_cast(source, result))


def _result_dtype(function: str, x: jax.Array, asked: DTypeLike | None) -> np.dtype[Any]:
    dtype: np.dtype[Any] = x.dtype
    if asked is not None:  # JAX refuses what is no dtype, and warns of one that it has to narrow
        dtype = jax.eval_shape(lambda: jnp.zeros((), asked)).dtype
    elif function == "cumlogsumexp":
        dtype = jax.eval_shape(jnp.exp, x).dtype
    elif dtype == np.bool_ and function in _FROM_NUMPY:
        dtype = jax.dtypes.canonicalize_dtype(int)
    return dtype

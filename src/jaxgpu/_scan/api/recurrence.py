"""The public `linear_recurrence`: shapes and types, settled ahead of the primitive."""

import functools
from typing import Any, Literal, overload

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from jaxgpu._dtypes import accumulator
from jaxgpu._mesh.types import broadcast, resized, split_like, vary_alike
from jaxgpu._program.stub import has_c_type
from jaxgpu._runtime.arguments import as_array, as_axis
from jaxgpu._scan.api.arguments import as_resets, check_broadcast, check_method, stored, with_rank
from jaxgpu._scan.primitive.recurrence import recur
from jaxgpu._scan.problem import Method

_NAME = "linear_recurrence"


@overload
def linear_recurrence(
    a: ArrayLike,
    b: ArrayLike,
    h0: ArrayLike | None = ...,
    *,
    axis: int = ...,
    reverse: bool = ...,
    resets: ArrayLike | None = ...,
    return_state: Literal[False] = ...,
    method: Method = ...,
) -> jax.Array: ...


@overload
def linear_recurrence(
    a: ArrayLike,
    b: ArrayLike,
    h0: ArrayLike | None = ...,
    *,
    axis: int = ...,
    reverse: bool = ...,
    resets: ArrayLike | None = ...,
    return_state: Literal[True],
    method: Method = ...,
) -> tuple[jax.Array, jax.Array]: ...


def linear_recurrence(
    a: ArrayLike,
    b: ArrayLike,
    h0: ArrayLike | None = None,
    *,
    axis: int = 0,
    reverse: bool = False,
    resets: ArrayLike | None = None,
    return_state: bool = False,
    method: Method = "auto",
) -> jax.Array | tuple[jax.Array, jax.Array]:
    """Every state of a first-order linear recurrence along an axis of `b`.

        h[t] = a[t] * h[t-1] + b[t]

    This is what `lax.associative_scan` gives for the composition of affine maps. The result has
    `b`'s shape and the type of `a * b`. Floats narrower than 32 bits are computed in float32, and
    each result is rounded once.

    Args:
        a: The gates, which broadcast to `b`'s shape and are never expanded in memory.
        b: The terms.
        h0: The state before the first step, which broadcasts to `b`'s shape without the axis.
            By default there is none, so h[0] = b[0].
        axis: The axis of `b` that is time.
        reverse: Run from the end: h[t] = a[t] * h[t+1] + b[t].
        resets: Booleans that broadcast to `b`'s shape. Where one is true, h[t] = b[t].
        return_state: Also return the state after the last step, unrounded, to be the `h0` of
            another call.
        method: As for `cumsum`.

    >>> jaxgpu.linear_recurrence(0.5, jnp.array([4.0, 2.0, 0.0]))
    Array([4., 4., 2.], dtype=float32)
    >>> rewards, done = jnp.array([1.0, 2.0, 3.0, 4.0]), jnp.array([False, True, False, False])
    >>> jaxgpu.linear_recurrence(0.5, rewards, reverse=True, resets=done)
    Array([2., 2., 5., 4.], dtype=float32)
    """
    gates, terms = as_array(_NAME, a), as_array(_NAME, b)
    check_method(_NAME, method)
    axis = as_axis(_NAME, axis, terms.ndim)
    check_broadcast(_NAME, "a", gates, terms.shape)
    initial = None if h0 is None else as_array(_NAME, h0)
    if initial is not None:
        check_broadcast(_NAME, "h0", initial, terms.shape[:axis] + terms.shape[axis + 1 :])
    flags = as_resets(_NAME, resets, terms.shape)
    result: jax.Array | tuple[jax.Array, jax.Array] = _bind(
        gates, terms, initial, flags, axis, bool(reverse), bool(return_state), method
    )
    return result


# Under jit, an eager call reshapes, converts and scans in one dispatch.
@functools.partial(jax.jit, static_argnums=range(4, 8), inline=True)
def _bind(
    a: jax.Array,
    b: jax.Array,
    h0: jax.Array | None,
    resets: jax.Array | None,
    axis: int,
    reverse: bool,
    return_state: bool,
    method: Method,
) -> jax.Array | tuple[jax.Array, jax.Array]:
    dtype = _result_dtype(a, b, h0)
    b = lax.convert_element_type(lax.convert_element_type(b, dtype), stored(dtype))
    number = accumulator(b.dtype)
    # The kernel widens a gate as it reads it. A Python number is not rounded to half precision.
    if a.weak_type or not has_c_type(a.dtype) or not jnp.issubdtype(a.dtype, jnp.inexact):
        a = lax.convert_element_type(a, number)
    a = with_rank(a, b.ndim)
    resets = None if resets is None else with_rank(resets, b.ndim)
    if h0 is None and b.shape[axis] == 0:
        h0 = jnp.zeros((), number)
    if h0 is not None:
        h0 = jnp.expand_dims(with_rank(h0, b.ndim - 1), axis).astype(number)
    b = split_like(b, a, h0, resets)
    if h0 is not None:
        h0 = broadcast(h0, resized(jax.typeof(b), axis, 1))
    if h0 is not None and b.shape[axis] == 0:
        results = vary_alike([b, h0, a])
    else:
        how: dict[str, Any] = {"axis": axis, "reverse": reverse, "method": method}
        results = recur(a, b, h0, resets, returns_last=return_state, **how)
    h = lax.convert_element_type(results[0], dtype)
    return (h, results[1].squeeze(axis)) if return_state else h


def _result_dtype(a: jax.Array, b: jax.Array, h0: jax.Array | None) -> np.dtype[Any]:
    """`h0` counts as a Python number of its kind does, so a float32 state keeps a scan in half."""
    dtype = jnp.result_type(a, b)
    if h0 is not None and jnp.issubdtype(h0.dtype, jnp.inexact):
        dtype = jnp.result_type(a, b, 0j if jnp.iscomplexobj(h0) else 0.0)
    return np.dtype(jax.dtypes.canonicalize_dtype(int if dtype == np.bool_ else dtype))

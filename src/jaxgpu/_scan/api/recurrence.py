"""This module defines `linear_recurrence`, which settles shapes and types for its primitive."""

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
from jaxgpu._runtime.arguments import (
    as_array,
    as_axis,
    as_resets,
    check_broadcast,
    kernel_dtype,
    with_rank,
)
from jaxgpu._scan.params import ScanMethod, ScanParams, check_method
from jaxgpu._scan.primitive.recurrence import recur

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
    method: ScanMethod = ...,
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
    method: ScanMethod = ...,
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
    method: ScanMethod = "auto",
) -> jax.Array | tuple[jax.Array, jax.Array]:
    """Computes every state of a first-order linear recurrence along an axis of `b`.

    The states are::

        h[t] = a[t] * h[t-1] + b[t]

    JAX has no such function. It gives what `jax.lax.scan` gives for that step, or
    `jax.lax.associative_scan` for the composition of affine maps, but it keeps the range and the
    accuracy of the loop: wherever the loop's states are normal numbers or zero, so are these,
    however large or small the product of the gates is. Floats narrower than 32 bits are computed
    in `float32`, and each result is rounded once.

    The gradient is one more scan in the other direction, and a product for the gates. It keeps
    `a`, `h0`, `resets` and the result, or in `float16` it keeps `b` in place of the result.
    `jax.linear_transpose` works with respect to `b` and `h0`.

    Args:
        a: The gates, which broadcast to `b`'s shape. Shapes line up at their last axes, as in
            NumPy. The kernels never expand the gates in memory, not even under `jax.vmap` or in a
            gradient, so pass them without `broadcast_to`. A Python number keeps `float32`
            precision beside a half-precision `b`.
        b: The terms, which are real numbers, complex numbers or integers. Integers wrap around.
        h0: The state before the first step, which broadcasts to `b`'s shape without the axis. It
            can make the result a float or a complex number, but not more precise. By default there
            is no such state, so `h[0] = b[0]` and the first gate is ignored.
        axis: The axis of `b` that is time. It may be negative.
        reverse: If true, the recurrence runs from the end: `h[t] = a[t] * h[t+1] + b[t]`.
        resets: Booleans that broadcast to `b`'s shape. Where one is true, `h[t] = b[t]`. Nothing
            passes a reset, not even a NaN, so use a reset and not a gate of zero to forget a state
            that may not be finite.
        return_state: If true, the state after the final step is returned too.
        method: `"auto"`, `"single_pass"` or `"three_pass"`, which :func:`cumsum` describes.

    Returns:
        The states `h`, with `b`'s shape and the type of `a * b`, in which booleans count as
        integers. With `return_state`, the result is the pair `(h, last)`. `last` has `b`'s shape
        without the axis, and is in `float32` if `h` is a narrower float, so that it can be the `h0`
        of another call with no loss of precision.

    Raises:
        ValueError: `a`, `h0` or `resets` does not broadcast, `axis` is out of bounds, or
            `method` is unknown.
        TypeError: `resets` is not boolean, or an argument is neither an array nor a number.

    Examples:
        >>> jaxgpu.linear_recurrence(0.5, jnp.array([4.0, 2.0, 0.0]))
        Array([4., 4., 2.], dtype=float32)

        A reverse recurrence with resets gives the discounted returns of several episodes.

        >>> rewards, done = jnp.array([1.0, 2.0, 3.0, 4.0]), jnp.array([False, True, False, False])
        >>> jaxgpu.linear_recurrence(0.5, rewards, reverse=True, resets=done)
        Array([2., 2., 5., 4.], dtype=float32)

        A later call can continue from the last state of an earlier one.

        >>> _, last = jaxgpu.linear_recurrence(0.5, jnp.array([4.0, 2.0]), return_state=True)
        >>> jaxgpu.linear_recurrence(0.5, jnp.array([0.0, 1.0]), last)
        Array([2., 2.], dtype=float32)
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
    method: ScanMethod,
) -> jax.Array | tuple[jax.Array, jax.Array]:
    dtype = _result_dtype(a, b, h0)
    b = lax.convert_element_type(lax.convert_element_type(b, dtype), kernel_dtype(dtype))
    state_dtype = accumulator(b.dtype)
    # The kernel widens a gate as it reads it. A Python number is not rounded to half precision.
    if a.weak_type or not has_c_type(a.dtype) or not jnp.issubdtype(a.dtype, jnp.inexact):
        a = lax.convert_element_type(a, state_dtype)
    a = with_rank(a, b.ndim)
    resets = None if resets is None else with_rank(resets, b.ndim)
    if h0 is None and b.shape[axis] == 0:
        h0 = jnp.zeros((), state_dtype)
    if h0 is not None:
        h0 = jnp.expand_dims(with_rank(h0, b.ndim - 1), axis).astype(state_dtype)
    b = split_like(b, a, h0, resets)
    if h0 is not None:
        h0 = broadcast(h0, resized(jax.typeof(b), axis, 1))
    if h0 is not None and b.shape[axis] == 0:
        results = vary_alike([b, h0, a])
    else:
        scan = ScanParams(axis, reverse, method)
        results = recur(a, b, h0, resets, scan, returns_last=return_state)
    h = lax.convert_element_type(results[0], dtype)
    return (h, results[1].squeeze(axis)) if return_state else h


def _result_dtype(a: jax.Array, b: jax.Array, h0: jax.Array | None) -> np.dtype[Any]:
    """Returns the type of `a * b`, which `h0` affects only as a Python number of its kind would.

    A float32 state therefore continues a half-precision scan without widening its results.
    """
    dtype = jnp.result_type(a, b)
    if h0 is not None and jnp.issubdtype(h0.dtype, jnp.inexact):
        dtype = jnp.result_type(a, b, 0j if jnp.iscomplexobj(h0) else 0.0)
    return np.dtype(jax.dtypes.canonicalize_dtype(int if dtype == np.bool_ else dtype))

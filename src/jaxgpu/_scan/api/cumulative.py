"""This module defines the cumulative functions, which apply NumPy's and JAX's conventions."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike, DTypeLike

from jaxgpu._dtypes import limits
from jaxgpu._mesh.types import split_like
from jaxgpu._runtime.arguments import as_array, as_axis, as_resets, kernel_dtype, with_rank
from jaxgpu._scan.functions import kernel_widens
from jaxgpu._scan.params import ScanMethod, ScanParams, check_method
from jaxgpu._scan.primitive.cumulative import accumulate, shifted_exponents
from jaxgpu._scan.primitive.recurrence import recur
from jaxgpu._scan.steps import at_first_step, previous

_FROM_NUMPY = ("cumsum", "cumprod")  # The other functions follow jax.lax.


def cumsum(
    a: ArrayLike,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    *,
    reverse: bool = False,
    exclusive: bool = False,
    resets: ArrayLike | None = None,
    method: ScanMethod = "auto",
) -> jax.Array:
    """Computes the running sum along an axis, like `jax.numpy.cumsum`.

    The results are::

        y[i] = a[0] + a[1] + ... + a[i]

    Unlike JAX, it sums floats narrower than 32 bits in `float32` and rounds each result once. It
    adds the `reverse` of `jax.lax.cumsum`, exclusive sums and resets. It has no `out`, which JAX
    accepts only as `None`.

    A parallel scan groups its additions differently from a loop, which makes long sums more
    accurate. Neighbouring results round differently, though, so a running sum of non-negative
    floats can dip by a rounding error. The gradient is one scan in the other direction.

    Args:
        a: An array of booleans, integers, floats or complex numbers.
        axis: The axis to sum along, which may be negative. `None` flattens the array first.
        dtype: The type that `a` is converted to, and the type of the result. By default it is
            `a`'s own, and booleans count as integers. Integers wrap around.
        reverse: If true, the sum runs from the end: `y[i] = a[i] + ... + a[-1]`.
        exclusive: If true, `a[i]` is left out of `y[i]`, so the first result is 0.
        resets: Booleans that broadcast to the input's shape. Where one is true, the sum starts
            afresh at that element, and forgets all that it has met so far, even a NaN.
        method: The way in which a long axis is shared between threads. `"single_pass"` crosses
            memory once, and its blocks of GPU threads may wait for one another. `"three_pass"`
            reads a long axis twice, and no block waits. `"auto"` leaves the choice to jaxgpu, which
            hands a small or short scan to XLA, and otherwise takes a single pass on a GPU. On the
            CPU, `"single_pass"` keeps each sequence on one thread. The other two let threads share
            a long sequence if there are too few sequences to keep them busy.

    Returns:
        An array of type `dtype` with the shape of `a`, or flattened if `axis` is `None`.

    Raises:
        ValueError: `axis` is out of bounds, `resets` does not broadcast, or `method` is unknown.
        TypeError: `a` is neither an array nor a number, or `resets` is not boolean.

    Examples:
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
    method: ScanMethod = "auto",
) -> jax.Array:
    """Computes the running product along an axis, like `jax.numpy.cumprod`.

    The results are::

        y[i] = a[0] * a[1] * ... * a[i]

    Unlike JAX, it multiplies floats narrower than 32 bits in `float32` and rounds each result once.
    It also keeps the range of a loop: wherever a loop's running products are normal numbers or
    zero, so are these, even if the product of some part of the axis would overflow. It adds
    `reverse`, exclusive products and resets, and has no `out`. Its derivatives divide by nothing,
    so zeros are safe.

    Args:
        a: An array of booleans, integers, floats or complex numbers.
        axis: The axis to multiply along, which may be negative. `None` flattens the array first.
        dtype: The type that `a` is converted to, and the type of the result. By default it is
            `a`'s own, and booleans count as integers. Integers wrap around.
        reverse: If true, the product runs from the end: `y[i] = a[i] * ... * a[-1]`.
        exclusive: If true, `a[i]` is left out of `y[i]`, so the first result is 1.
        resets: Booleans that broadcast to the input's shape. Where one is true, the scan starts
            afresh at that element, and forgets all that it has met so far, even a NaN.
        method: `"auto"`, `"single_pass"` or `"three_pass"`, which :func:`cumsum` describes.

    Returns:
        An array of type `dtype` with the shape of `a`, or flattened if `axis` is `None`.

    Raises:
        ValueError: `axis` is out of bounds, `resets` does not broadcast, or `method` is unknown.
        TypeError: `a` is neither an array nor a number, or `resets` is not boolean.

    Examples:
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
    method: ScanMethod = "auto",
) -> jax.Array:
    """Computes the running maximum along an axis, like `jax.lax.cummax`.

    The results are::

        y[i] = max(operand[0], ..., operand[i])

    A NaN spreads to all later results, and -0 counts as less than 0. Unlike JAX's function, this
    one takes booleans and a negative axis, refuses complex numbers, and tells subnormal numbers
    apart on the CPU too. At a tie the whole derivative goes to the tied element that the scan
    reached last, whereas JAX divides it.

    Args:
        operand: An array of booleans, integers or real floats.
        axis: The axis to scan along. It may be negative.
        reverse: If true, the scan runs from the end: `y[i] = max(operand[i], ..., operand[-1])`.
        exclusive: If true, `operand[i]` is left out of `y[i]`. The first result is then the type's
            lowest value, which is `-inf` for floats that have infinities.
        resets: Booleans that broadcast to the input's shape. Where one is true, the scan starts
            afresh at that element, and forgets all that it has met so far, even a NaN.
        method: `"auto"`, `"single_pass"` or `"three_pass"`, which :func:`cumsum` describes.

    Returns:
        An array with the shape and the type of `operand`.

    Raises:
        ValueError: `axis` is out of bounds, `resets` does not broadcast, or `method` is unknown.
        TypeError: `operand` is complex or is not an array, or `resets` is not boolean.

    Examples:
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
    method: ScanMethod = "auto",
) -> jax.Array:
    """Computes the running minimum along an axis, like `jax.lax.cummin`.

    The results are::

        y[i] = min(operand[0], ..., operand[i])

    A NaN spreads to all later results, and -0 counts as less than 0. Unlike JAX's function, this
    one takes booleans and a negative axis, refuses complex numbers, and tells subnormal numbers
    apart on the CPU too. At a tie the whole derivative goes to the tied element that the scan
    reached last, whereas JAX divides it.

    Args:
        operand: An array of booleans, integers or real floats.
        axis: The axis to scan along. It may be negative.
        reverse: If true, the scan runs from the end: `y[i] = min(operand[i], ..., operand[-1])`.
        exclusive: If true, `operand[i]` is left out of `y[i]`. The first result is then the type's
            highest value, which is `inf` for floats that have infinities.
        resets: Booleans that broadcast to the input's shape. Where one is true, the scan starts
            afresh at that element, and forgets all that it has met so far, even a NaN.
        method: `"auto"`, `"single_pass"` or `"three_pass"`, which :func:`cumsum` describes.

    Returns:
        An array with the shape and the type of `operand`.

    Raises:
        ValueError: `axis` is out of bounds, `resets` does not broadcast, or `method` is unknown.
        TypeError: `operand` is complex or is not an array, or `resets` is not boolean.

    Examples:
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
    method: ScanMethod = "auto",
) -> jax.Array:
    """Computes the running sum of numbers held as logarithms, like `jax.lax.cumlogsumexp`.

    The results are::

        y[i] = log(exp(operand[0]) + ... + exp(operand[i]))

    Unlike JAX's function, this one takes a negative axis, turns integers and booleans into floats,
    and computes floats narrower than 32 bits in `float32`. Its derivatives are right at `-inf`, at
    very large values and at any length.

    Complex results have imaginary parts from -pi to pi, so the logarithms of negative numbers can
    be summed too. A complex input takes two scans: a :func:`cummax` and a
    :func:`linear_recurrence`.

    Args:
        operand: An array of booleans, integers, floats or complex numbers.
        axis: The axis to scan along. It may be negative.
        reverse: If true, the sum runs from the end, so `y[i]` covers `operand[i:]`.
        exclusive: If true, `operand[i]` is left out of `y[i]`, so the first result is `-inf`.
        resets: Booleans that broadcast to the input's shape. Where one is true, the sum starts
            afresh at that element, and forgets all that it has met so far, even a NaN.
        method: `"auto"`, `"single_pass"` or `"three_pass"`, which :func:`cumsum` describes.

    Returns:
        An array with the shape of `operand` and the type of `jnp.exp(operand)`.

    Raises:
        ValueError: `axis` is out of bounds, `resets` does not broadcast, or `method` is unknown.
        TypeError: `operand` is not an array, or `resets` is not boolean.

    Examples:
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
    method: ScanMethod,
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
    method: ScanMethod,
) -> jax.Array:
    if axis is None or x.ndim == 0:
        if resets is not None and resets.ndim > 0:
            resets = jnp.broadcast_to(resets, x.shape).ravel()
        x, axis = x.ravel(), 0
    if resets is not None:
        resets = with_rank(resets, x.ndim)
    dtype = _result_dtype(function, x, asked)
    stored = kernel_dtype(dtype)
    if not kernel_widens(x.dtype, dtype):
        x = lax.convert_element_type(lax.convert_element_type(x, dtype), stored)
    scan = ScanParams(axis, reverse, method)
    x = split_like(x, resets)
    if function == "cumlogsumexp" and dtype.kind == "c":
        return _complex_log_sum(
            previous(x, -np.inf, resets, axis, reverse) if exclusive else x, resets, scan
        )
    y = accumulate(function, x, resets, scan, exclusive=exclusive, dtype=stored)
    if function in _FROM_NUMPY:
        return lax.convert_element_type(y, dtype)  # This also drops a weak type.
    if stored == dtype:
        return y
    # An exclusive scan starts from a limit of the wider type, which `dtype` cannot hold.
    lowest, highest = limits(dtype)
    return jnp.where(y < lowest, lowest, jnp.where(y > highest, highest, y)).astype(dtype)


def _complex_log_sum(x: jax.Array, resets: jax.Array | None, scan: ScanParams) -> jax.Array:
    """Returns the inclusive `cumlogsumexp` of complex numbers, from a recurrence.

    The recurrence gives the shifted sum less 1, so that results near 0 keep their digits.
    """
    shift, log_gates, log_terms = shifted_exponents(x, resets, scan)
    starts = at_first_step(x, scan.axis, scan.reverse) | (False if resets is None else resets)
    gates, is_peak = jnp.where(starts, 0, jnp.exp(log_gates)), starts | (log_gates < 0)
    at_peaks = gates + jnp.expm1(jnp.where(is_peak, log_terms, 0))
    terms = jnp.where(is_peak, at_peaks, jnp.exp(log_terms))
    return shift + jnp.log1p(recur(gates, terms, None, resets, scan)[0])


def _result_dtype(function: str, x: jax.Array, asked: DTypeLike | None) -> np.dtype[Any]:
    dtype: np.dtype[Any] = x.dtype
    if asked is not None:  # JAX refuses an invalid dtype, and warns of one that it must narrow.
        dtype = jax.eval_shape(lambda: jnp.zeros((), asked)).dtype
    elif function == "cumlogsumexp":
        dtype = jax.eval_shape(jnp.exp, x).dtype
    elif dtype == np.bool_ and function in _FROM_NUMPY:
        dtype = jax.dtypes.canonicalize_dtype(int)
    return dtype

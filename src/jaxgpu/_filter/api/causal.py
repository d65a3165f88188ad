"""This module defines `lfilter` and `sosfilt`, and the functions that give their steady states."""

import functools
from typing import Any, overload

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxgpu._filter.api.arguments import (
    Numbers,
    as_first_state,
    as_numbers,
    as_polynomials,
    as_sections,
    as_signal,
    check_settles,
    result_dtype,
)
from jaxgpu._filter.design import Coefficients, Design
from jaxgpu._filter.exact import as_exact
from jaxgpu._filter.taps import along_time

_Pair = tuple[jax.Array, jax.Array]


@overload
def lfilter(b: Numbers, a: Numbers, x: Numbers, axis: int = ..., zi: None = ...) -> jax.Array: ...
@overload
def lfilter(b: Numbers, a: Numbers, x: Numbers, axis: int, zi: Numbers) -> _Pair: ...
@overload
def lfilter(b: Numbers, a: Numbers, x: Numbers, axis: int = ..., *, zi: Numbers) -> _Pair: ...
def lfilter(
    b: Numbers, a: Numbers, x: Numbers, axis: int = -1, zi: Numbers | None = None
) -> jax.Array | _Pair:
    """Filters a signal along one axis with a rational transfer function.

    The result `y` satisfies::

        a[0] * y[t] = sum_j b[j] * x[t - j] - sum_(j > 0) a[j] * y[t - j]

    This is `scipy.signal.lfilter`, which JAX lacks. It is differentiable in `b`, `a`, `x` and `zi`,
    and `jax.vmap` can give each line a filter of its own. Unlike SciPy's, it takes integers alone
    and an empty signal with any filter.

    The arithmetic is in double precision, whatever the arrays' types. Coefficients that are not
    traced, such as those from SciPy's designers, keep their double precision even without JAX's
    64-bit mode. An argument of a jitted function is traced, and so is rounded to float32. Prefer
    :func:`sosfilt` for high orders, because a polynomial's roots are sensitive to its coefficients.

    If `a` has one coefficient, the filter is a causal :func:`fftconvolve`. It then has that
    function's precision, and a NaN can also spoil earlier results.

    Args:
        b: The numerator's coefficients, as a vector or a list.
        a: The denominator's coefficients. `a[0]` may be any number but zero.
        x: The signal, which may be real or complex.
        axis: The axis of time.
        zi: The first state of SciPy's transposed direct form II. It has the shape of `x`, with
            `max(len(a), len(b)) - 1` along `axis`. Its other axes may have size 1. By default the
            state is zero. :func:`lfilter_zi` gives the steady state.

    Returns:
        The filtered signal, in the promoted type of the arguments and at least float32. With `zi`,
        the result is the pair `(y, zf)`, where `zf` is the last state and can be the next `zi`.

    Raises:
        ValueError: `b` or `a` is not a vector, `a[0]` is known to be zero, `x` is a scalar, `axis`
            is out of bounds, or `zi` has the wrong shape.
        TypeError: An argument does not hold numbers.

    Examples:
        >>> jaxgpu.lfilter([1.0], [1.0, -0.5], jnp.array([8.0, 0.0, 0.0, 1.0]))
        Array([8., 4., 2., 2.], dtype=float32)
    """
    name = "lfilter"
    (b, a), (x, axis), state = (
        as_polynomials(name, b, a),
        as_signal(name, x, axis),
        as_first_state(name, zi),
    )
    design, dtype = Design.of(name, b, a), result_dtype(b, a, x, state)
    if state is not None:
        wanted = _state_shape(x, axis, design.order)
        fits = state.ndim == x.ndim and state.shape[axis] == design.order
        if not (fits and all(n in (1, m) for n, m in zip(state.shape, wanted, strict=True))):
            raise ValueError(
                f"jaxgpu.{name}: zi has shape {state.shape}, but must have the shape {wanted}, "
                f"which is that of x with the filter's order along axis {axis}."
            )
    return _filtered(design, x, state, axis, dtype)


@overload
def sosfilt(sos: Numbers, x: Numbers, axis: int = ..., zi: None = ...) -> jax.Array: ...
@overload
def sosfilt(sos: Numbers, x: Numbers, axis: int, zi: Numbers) -> _Pair: ...
@overload
def sosfilt(sos: Numbers, x: Numbers, axis: int = ..., *, zi: Numbers) -> _Pair: ...
def sosfilt(
    sos: Numbers, x: Numbers, axis: int = -1, zi: Numbers | None = None
) -> jax.Array | _Pair:
    """Filters a signal along one axis with a cascade of second-order sections.

    Each row of `sos` is one section, and the signal passes through them in order::

        for row in sos:
            x = lfilter(row[:3], row[3:], x)

    This is `scipy.signal.sosfilt`, which JAX lacks. It is differentiable in `sos`, `x` and `zi`,
    and `jax.vmap` can give each line a filter of its own. Unlike SciPy's, it does not need
    `sos[:, 3]` to be 1. Its precision is as for :func:`lfilter`, and nothing is rounded to float32
    between the sections.

    Args:
        sos: The coefficients, with the shape `(sections, 6)`.
        x: The signal, which may be real or complex.
        axis: The axis of time.
        zi: The sections' first states. Its shape is `(sections,)` followed by that of `x`, with 2
            along `axis`. By default the states are zero. :func:`sosfilt_zi` gives the steady state.

    Returns:
        The filtered signal, in the promoted type of the arguments and at least float32. With `zi`,
        the result is the pair `(y, zf)`, where `zf` is the last state and can be the next `zi`.

    Raises:
        ValueError: `sos` or `zi` has the wrong shape, an entry of `sos[:, 3]` is known to be zero,
            `x` is a scalar, or `axis` is out of bounds.
        TypeError: An argument does not hold numbers.

    Examples:
        Two running sums in a row, over a stream that comes in two pieces:

        >>> sos = [[1, 0, 0, 1, -1, 0]] * 2
        >>> y, state = jaxgpu.sosfilt(sos, jnp.ones(3), zi=jnp.zeros((2, 2)))
        >>> y, jaxgpu.sosfilt(sos, jnp.ones(2), zi=state)[0]
        (Array([1., 3., 6.], dtype=float32), Array([10., 15.], dtype=float32))
    """
    name = "sosfilt"
    (b, a), (x, axis) = as_sections(name, sos), as_signal(name, x, axis)
    state = as_first_state(name, zi)
    if state is not None and state.shape != (wanted := (len(a), *_state_shape(x, axis, 2))):
        raise ValueError(
            f"jaxgpu.{name}: zi has shape {state.shape}, but must have the shape {wanted}, which "
            f"is the sections and then the shape of x with 2 along axis {axis}."
        )
    return _filtered(Design.of(name, b, a), x, state, axis, result_dtype(b, x, state))


def lfilter_zi(b: Numbers, a: Numbers) -> jax.Array:
    """Returns the state of :func:`lfilter` after an endless input of ones.

    With `zi = lfilter_zi(b, a) * x[0]`, a filter starts as if its input had always been `x[0]`.
    This is `scipy.signal.lfilter_zi`, and is differentiable.

    Args:
        b: The numerator's coefficients, as a vector or a list.
        a: The denominator's coefficients. Leading zeros are dropped if they are known.

    Returns:
        A vector of `max(len(a), len(b)) - 1` numbers.

    Raises:
        ValueError: `b` or `a` is not a vector, or `a` is known to add up to zero.

    Examples:
        >>> zi = jaxgpu.lfilter_zi([0.25], [1.0, -0.75])
        >>> jaxgpu.lfilter([0.25], [1.0, -0.75], jnp.ones(3), zi=zi)[0]
        Array([1., 1., 1.], dtype=float32)
    """
    name = "lfilter_zi"
    a = as_numbers(name, "a", a)
    if isinstance(a, np.ndarray) and a.ndim == 1 and a.any():
        a = np.trim_zeros(a, "f")
    return _steady_state(name, *as_polynomials(name, b, a))[0]


def sosfilt_zi(sos: Numbers) -> jax.Array:
    """Returns the states of :func:`sosfilt` after an endless input of ones.

    With `zi = sosfilt_zi(sos) * x[0]`, a filter starts as if its input had always been `x[0]`. This
    is `scipy.signal.sosfilt_zi`, and is differentiable.

    Args:
        sos: The coefficients, with the shape `(sections, 6)`.

    Returns:
        An array of the shape `(sections, 2)`.

    Raises:
        ValueError: `sos` has the wrong shape, or a denominator is known to add up to zero.

    Examples:
        >>> jaxgpu.sosfilt_zi([[0.25, 0, 0, 1, -0.75, 0]])
        Array([[0.75, 0.  ]], dtype=float32)
    """
    return _steady_state("sosfilt_zi", *as_sections("sosfilt_zi", sos))


def _steady_state(function: str, b: Coefficients, a: Coefficients) -> jax.Array:
    check_settles(function, a)
    states: jax.Array = _jitted_steady_state(Design.of(function, b, a), result_dtype(b, a))
    return states


_jitted_steady_state = jax.jit(Design.steady_state, static_argnums=1, inline=True)


def _state_shape(x: jax.Array, axis: int, order: int) -> tuple[Any, ...]:
    return *x.shape[:axis], order, *x.shape[axis + 1 :]


def _filtered(
    design: Design, x: jax.Array, zi: Coefficients | None, axis: int, dtype: np.dtype[Any]
) -> jax.Array | _Pair:
    has_sections = zi is not None and zi.ndim > x.ndim
    if is_exact := isinstance(zi, np.ndarray):
        zi = as_exact(_arranged(zi, axis, has_sections), dtype)
    result: jax.Array | _Pair = _run(design, x, zi, axis, dtype, has_sections, is_exact)
    return result


def _arranged(zi: Any, axis: int, has_sections: bool) -> Any:
    """Takes a state from SciPy's shape to that of the primitives."""
    zi = (zi if has_sections else zi[None])[..., None]
    return zi.transpose(
        [*range(1, axis + 1), zi.ndim - 1, *range(axis + 2, zi.ndim - 1), 0, axis + 1]
    )


# Under jit, an eager call converts, rearranges and filters in one dispatch.
@functools.partial(jax.jit, static_argnums=(3, 4, 5, 6), inline=True)
def _run(
    design: Design,
    x: jax.Array,
    zi: jax.Array | None,
    axis: int,
    dtype: np.dtype[Any],
    has_sections: bool,
    is_exact: bool,
) -> jax.Array | _Pair:
    x = lax.convert_element_type(x, dtype)
    if zi is None:
        return design.from_rest(x, axis)
    y, zf = design.run(x, axis, zi if is_exact else _arranged(zi.astype(dtype), axis, has_sections))
    if has_sections:
        return y, jnp.moveaxis(zf.swapaxes(axis, -1)[..., 0], -1, 0)
    return y, along_time(zf, axis)

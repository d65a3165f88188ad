"""This module defines `filtfilt` and `sosfiltfilt`, which filter forwards and then backwards."""

import functools
from typing import Any, Literal, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxgpu._filter.api.arguments import (
    Numbers,
    as_polynomials,
    as_sections,
    as_signal,
    check_settles,
    result_dtype,
)
from jaxgpu._filter.design import Design
from jaxgpu._filter.gustafsson import gustafsson
from jaxgpu._filter.padding import Padding, PadType, forwards_and_backwards
from jaxgpu._mesh.types import whole_along, with_partitions
from jaxgpu._runtime.arguments import as_index

Method = Literal["pad", "gust"]


def filtfilt(
    b: Numbers,
    a: Numbers,
    x: Numbers,
    axis: int = -1,
    padtype: PadType = "odd",
    padlen: int | None = None,
    method: Method = "pad",
    irlen: int | None = None,
) -> jax.Array:
    """Applies :func:`lfilter` forwards and then backwards, so that the result has no phase shift.

    Away from the ends, the result is::

        flip(lfilter(b, a, flip(lfilter(b, a, x))))

    This is `scipy.signal.filtfilt`, which JAX lacks. It is differentiable in `b`, `a` and `x`.
    Unlike SciPy's, its method "gust" keeps the imaginary part of a complex denominator's response.

    Args:
        b: The numerator's coefficients, as a vector or a list.
        a: The denominator's coefficients. `a[0]` may be any number but zero.
        x: The signal, which may be real or complex.
        axis: The axis of time.
        padtype: How the signal is extended past each end. "odd" reflects it through the end's
            point, "even" mirrors it, "constant" repeats the end's value, and None adds nothing.
        padlen: The samples to add at each end, which must be fewer than the signal has. The default
            is `3 * max(len(a), len(b))`.
        method: With "pad", each run starts in the steady state of its first sample. With "gust",
            Gustafsson's method chooses the first states, and nothing is padded.
        irlen: For "gust", the number of samples after which the impulse response counts as zero.
            By default all of it counts.

    Returns:
        The filtered signal, in the promoted type of the arguments and at least float32.

    Raises:
        ValueError: The signal is no longer than the padding, an option is unknown or negative, the
            filter is known to have no steady state, or :func:`lfilter` would refuse the arguments.

    Examples:
        >>> impulse = jnp.array([0.0, 0.0, 4.0, 0.0, 0.0])
        >>> abs(jaxgpu.filtfilt([0.5, 0.5], [1.0], impulse, padtype=None).round(3))
        Array([0., 1., 2., 1., 0.], dtype=float32)
    """
    name = "filtfilt"
    (b, a), (x, axis) = as_polynomials(name, b, a), as_signal(name, x, axis)
    design, dtype = Design.of(name, b, a), result_dtype(b, a, x)
    if not isinstance(method, str) or method not in get_args(Method):
        raise ValueError(
            f"jaxgpu.{name}: method must be one of {get_args(Method)}, got {method!r}."
        )
    result: jax.Array
    if method == "gust":
        reach = None if irlen is None else _as_bounded(name, "irlen", irlen, least=1)
        result = _with_fitted_states(design, x, axis, dtype, reach)
    else:
        check_settles(name, a)
        edge = _edge(name, x.shape[axis], padtype, padlen, 3 * (design.order + 1))
        result = _with_padding(design, x, None, axis, dtype, padtype, edge)
    return result


def sosfiltfilt(
    sos: Numbers, x: Numbers, axis: int = -1, padtype: PadType = "odd", padlen: int | None = None
) -> jax.Array:
    """Applies :func:`sosfilt` forwards and then backwards, so that the result has no phase shift.

    Away from the ends, the result is::

        flip(sosfilt(sos, flip(sosfilt(sos, x))))

    This is `scipy.signal.sosfiltfilt`, which JAX lacks. It is differentiable in `sos` and `x`.

    Args:
        sos: The coefficients, with the shape `(sections, 6)`.
        x: The signal, which may be real or complex.
        axis: The axis of time.
        padtype: How the signal is extended past each end, as in :func:`filtfilt`.
        padlen: The samples to add at each end, which must be fewer than the signal has. The default
            is three times one more than the filter's order, in which a first-order section counts
            once. If `sos` is traced, the signal must be long enough for sections that count twice.

    Returns:
        The filtered signal, in the promoted type of the arguments and at least float32.

    Raises:
        ValueError: The signal is no longer than the padding, an option is unknown or negative, the
            filter is known to have no steady state, or :func:`sosfilt` would refuse the arguments.

    Examples:
        >>> jaxgpu.sosfiltfilt([[0.25, 0, 0, 1, -0.75, 0]], jnp.full(8, 3.0))
        Array([3., 3., 3., 3., 3., 3., 3., 3.], dtype=float32)
    """
    name = "sosfiltfilt"
    (b, a), (x, axis) = as_sections(name, sos), as_signal(name, x, axis)
    check_settles(name, a)
    numerators, denominators = ((z[:, 2] == 0).sum() for z in (b, a))
    most, used = 3 * (2 * len(a) + 1), None
    if isinstance(a, np.ndarray):
        most -= 3 * int(min(numerators, denominators))
    elif padlen is None and padtype is not None:
        used = most - 3 * jnp.minimum(numerators, denominators)
    edge = _edge(name, x.shape[axis], padtype, padlen, most)
    result: jax.Array = _with_padding(
        Design.of(name, b, a), x, used, axis, result_dtype(b, x), padtype, edge
    )
    return result


def _as_bounded(function: str, name: str, value: Any, least: int) -> int:
    if (count := as_index(function, name, value)) < least:
        raise ValueError(f"jaxgpu.{function}: {name} must be at least {least}, got {count}.")
    return count


def _edge(function: str, length: int, padtype: PadType, padlen: int | None, default: int) -> int:
    """Returns the number of samples to add at each end."""
    if not isinstance(padtype, str | None) or padtype not in get_args(PadType):
        raise ValueError(
            f"jaxgpu.{function}: padtype must be one of {get_args(PadType)}, got {padtype!r}."
        )
    edge = default if padlen is None else _as_bounded(function, "padlen", padlen, least=0)
    edge = 0 if padtype is None else edge
    if length <= edge:
        raise ValueError(
            f"jaxgpu.{function}: the length of x, which is {length}, must be greater than padlen, "
            f"which is {edge}; pass a smaller padlen or a longer signal."
        )
    return edge


@functools.partial(jax.jit, static_argnums=(3, 4, 5, 6), inline=True)
def _with_padding(
    design: Design,
    x: jax.Array,
    used: jax.Array | None,
    axis: int,
    dtype: np.dtype[Any],
    padtype: PadType,
    edge: int,
) -> jax.Array:
    signal = whole_along(lax.convert_element_type(x, dtype), [axis])
    y = forwards_and_backwards(Padding(axis, padtype, edge), design, signal, used)
    return with_partitions(y, jax.typeof(x).sharding.spec)


@functools.partial(jax.jit, static_argnums=(2, 3, 4), inline=True)
def _with_fitted_states(
    design: Design, x: jax.Array, axis: int, dtype: np.dtype[Any], reach: int | None
) -> jax.Array:
    signal = jnp.moveaxis(whole_along(lax.convert_element_type(x, dtype), [axis]), axis, -1)
    y = jnp.moveaxis(gustafsson(design, signal, reach), -1, axis)
    return with_partitions(y, jax.typeof(x).sharding.spec)

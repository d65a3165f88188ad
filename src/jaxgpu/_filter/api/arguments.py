"""This module checks and converts the arguments that the filters share."""

from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxgpu._filter.design import Coefficients
from jaxgpu._runtime.arguments import as_array, as_axis

Numbers: TypeAlias = ArrayLike | list[Any] | tuple[Any, ...]


def as_numbers(function: str, name: str, value: Numbers) -> Coefficients:
    """Converts an array, a number or a nested list. The result is traced only if the value is."""
    if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(value)):
        return as_array(function, jnp.asarray(value))
    array = np.asarray(value)
    if not (jnp.issubdtype(array.dtype, jnp.number) or array.dtype == bool):
        raise TypeError(f"jaxgpu.{function}: {name} must hold numbers, not dtype {array.dtype}.")
    return array


def as_polynomials(function: str, b: Numbers, a: Numbers) -> tuple[Coefficients, Coefficients]:
    """Returns a transfer function's numerator and denominator, each as a matrix of one row."""

    def row(name: str, value: Numbers) -> Coefficients:
        x = as_numbers(function, name, value)
        if x.ndim > 1 or x.size == 0:
            raise ValueError(
                f"jaxgpu.{function}: {name} must be a vector of at least one coefficient, but has "
                f"shape {x.shape}; use jax.vmap to give each line a filter of its own."
            )
        return x.reshape(1, -1)

    return row("b", b), _checked(function, "a[0]", row("a", a))


def as_sections(function: str, sos: Numbers) -> tuple[Coefficients, Coefficients]:
    """Returns the numerators and the denominators of second-order sections, with a row for each."""
    x = as_numbers(function, "sos", sos)
    if x.ndim not in (1, 2) or x.shape[-1] != 6 or x.size == 0:
        raise ValueError(
            f"jaxgpu.{function}: sos must have the shape (sections, 6), with at least one section, "
            f"but has {x.shape}; use jax.vmap to give each line a filter of its own."
        )
    x = x.reshape(-1, 6)
    return x[:, :3], _checked(function, "an entry of sos[:, 3]", x[:, 3:])


def _checked(function: str, name: str, a: Coefficients) -> Coefficients:
    if isinstance(a, np.ndarray) and not a[:, 0].all():
        raise ValueError(
            f"jaxgpu.{function}: {name} is 0, and the filter divides by it; remove the "
            "denominator's leading zeros."
        )
    return a


def check_settles(function: str, a: Coefficients) -> None:
    if isinstance(a, np.ndarray) and not a.sum(1, np.clongdouble).all():
        raise ValueError(
            f"jaxgpu.{function}: the filter has a pole at z = 1, so it has no steady state; a low "
            'cut-off may need second-order sections (output="sos") in float64.'
        )


def as_signal(function: str, x: Numbers, axis: Any) -> tuple[jax.Array, int]:
    signal = as_array(function, jnp.asarray(x) if isinstance(x, list | tuple) else x)
    if signal.ndim == 0:
        raise ValueError(f"jaxgpu.{function}: x must have at least one axis, but is a scalar.")
    return signal, as_axis(function, axis, signal.ndim)


def as_first_state(function: str, zi: Numbers | None) -> Coefficients | None:
    """Converts a first state. One that is on a device stays there."""
    if isinstance(zi, jax.Array):
        return as_array(function, zi)
    return None if zi is None else as_numbers(function, "zi", zi)


def result_dtype(*arrays: Coefficients | None) -> np.dtype[Any]:
    """Returns the arrays' promoted type, as a float or complex type of at least 32 bits."""
    with jax.numpy_dtype_promotion("standard"):
        dtype = jnp.result_type(*(x for x in arrays if x is not None))
        is_inexact = jnp.issubdtype(dtype, jnp.inexact)
        return jnp.result_type(dtype, np.float32) if is_inexact else jnp.result_type(float)

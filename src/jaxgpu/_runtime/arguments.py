"""The public functions share these argument checks, which raise the errors that JAX would."""

import operator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxgpu import _compat
from jaxgpu._jaxprs import snapshot
from jaxgpu._mesh.types import settled


def as_array(function: str, value: Any) -> jax.Array:
    """Returns `value` as an array of numbers or booleans. It refuses lists, as `jax.numpy` does."""
    if not isinstance(value, jax.Array):
        known = isinstance(value, np.ndarray | np.generic | int | float | complex)
        if not known and not hasattr(value, "__jax_array__"):
            raise TypeError(
                f"jaxgpu.{function} takes an array or a scalar, not {type(value).__name__}; "
                "convert it with jnp.asarray."
            )
        value = jnp.asarray(unshared(value))
    if not (jnp.issubdtype(value.dtype, jnp.number) or value.dtype == bool):
        raise TypeError(f"jaxgpu.{function} takes numbers or booleans, not dtype {value.dtype}.")
    return settled(value)


def unshared(value: Any) -> Any:
    """Copies a NumPy array that is about to be traced, and returns any other value as it is.

    A trace knows an array by its identity, and would miss a change of its values or of x64 mode.
    """
    return snapshot(value) if isinstance(value, np.ndarray) and not _compat.is_eager() else value


def as_index(function: str, name: str, value: Any) -> int:
    try:
        return operator.index(value)
    except jax.errors.TracerIntegerConversionError as error:
        error.add_note(f"jaxgpu.{function} needs a static {name}; list it in static_argnames.")
        raise
    except TypeError:
        raise TypeError(f"jaxgpu.{function}: {name} must be an integer, got {value!r}.") from None


def as_axis(function: str, axis: Any, ndim: int) -> int:
    """Returns `axis` as a number from 0 to `ndim - 1`."""
    index = as_index(function, "axis", axis)
    if not -ndim <= index < ndim:
        raise ValueError(
            f"jaxgpu.{function}: axis {index} is out of bounds for an array of dimension {ndim}."
        )
    return index % ndim

"""The public functions share these checks and conversions, which raise the errors of JAX."""

import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxgpu import _compat
from jaxgpu._jaxprs import snapshot
from jaxgpu._mesh.types import settled
from jaxgpu._program.stub import has_c_type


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


def as_index(
    function: str, name: str, value: Any, convert: Callable[[Any], int] = operator.index
) -> int:
    try:
        return convert(value)
    except (jax.errors.TracerIntegerConversionError, jax.errors.ConcretizationTypeError) as error:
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


def check_broadcast(function: str, name: str, x: jax.Array, shape: tuple[Any, ...]) -> None:
    trailing = shape[len(shape) - x.ndim :]
    if x.ndim > len(shape) or any(n not in (1, m) for n, m in zip(x.shape, trailing, strict=True)):
        raise ValueError(
            f"jaxgpu.{function}: {name} has shape {x.shape}, which does not broadcast to {shape}; "
            "shapes line up at their last axes, so add axes of size 1 where they are missing."
        )


def as_resets(function: str, resets: Any, shape: tuple[Any, ...]) -> jax.Array | None:
    if resets is None:
        return None
    flags = as_array(function, resets)
    if flags.dtype != bool:
        raise TypeError(
            f"jaxgpu.{function}: resets must be boolean, not {flags.dtype}; pass `resets != 0`."
        )
    check_broadcast(function, "resets", flags, shape)
    return flags


def with_rank(x: jax.Array, ndim: int) -> jax.Array:
    """Returns `x` with as many leading axes of size 1 as bring it to `ndim` axes."""
    return lax.expand_dims(x, range(ndim - x.ndim))


def kernel_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Returns `dtype` if the kernels take it, and a wider type for the likes of int4 and float8."""
    if has_c_type(dtype):
        return dtype
    return np.dtype(np.int32 if jnp.issubdtype(dtype, jnp.integer) else np.float32)

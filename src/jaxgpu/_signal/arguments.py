"""The functions on signals share these checks of their arguments, and these choices of types."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxgpu._runtime.arguments import as_array, as_index


def as_count(function: str, name: str, value: Any) -> int:
    """Returns a static number of samples. As in SciPy and JAX, a float is truncated."""
    return as_index(function, name, value, int)


def as_size(function: str, name: str, value: Any) -> int:
    if (size := as_index(function, name, value)) < 1:
        raise ValueError(f"jaxgpu.{function}: {name} must be positive, got {size}.")
    return size


def as_rate(function: str, fs: Any) -> float | jax.Array:
    """Returns a sampling rate, which may be traced."""
    if isinstance(fs, int | float | np.integer | np.floating):
        if not fs > 0:
            raise ValueError(f"jaxgpu.{function}: the sampling rate fs must be positive, got {fs}.")
        return float(fs)
    rate = as_array(function, fs)
    if rate.ndim or jnp.iscomplexobj(rate):
        raise ValueError(
            f"jaxgpu.{function}: fs must be one real number, got {rate.dtype} of shape "
            f"{rate.shape}; use jax.vmap to give each signal its own rate."
        )
    return rate


def check_option(function: str, name: str, value: Any, options: Sequence[str | None]) -> None:
    if not isinstance(value, str | None) or value not in options:
        raise ValueError(f"jaxgpu.{function}: {name} must be one of {options}, got {value!r}.")


def static_length(function: str, x: jax.Array, axis: int, *, may_be_empty: bool = False) -> int:
    if jax.export.is_symbolic_dim(length := x.shape[axis]):
        raise NotImplementedError(
            f"jaxgpu.{function}: axis {axis} has the symbolic length {length}; make it static."
        )
    if not (length or may_be_empty):
        raise ValueError(
            f"jaxgpu.{function}: axis {axis} of shape {x.shape} is empty; pass at least one value "
            "along it."
        )
    return length


def real_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Returns the precision in which a signal of that type is transformed."""
    is_double = dtype.itemsize == (16 if dtype.kind == "c" else 8)
    return np.dtype(np.float64 if is_double else np.float32)


def complex_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.result_type(real_dtype(dtype), np.complex64)


def in_precision(x: Any, like: np.dtype[Any]) -> jax.Array:
    """Rounds or widens an array to the precision of a signal's type. A real one stays real."""
    return jnp.asarray(x, complex_dtype(like) if jnp.iscomplexobj(x) else real_dtype(like))


def along(x: jax.Array, axis: int, ndim: int) -> jax.Array:
    """Gives an array `ndim` axes, among which its own start at `axis`."""
    return jax.lax.expand_dims(x, [*range(axis), *range(axis + x.ndim, ndim)])

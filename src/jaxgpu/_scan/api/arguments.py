"""This module has the checks and conversions of arguments that the public scans share."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxgpu._program.stub import has_c_type
from jaxgpu._runtime.arguments import as_array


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

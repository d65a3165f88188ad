"""This module answers the questions about dtypes that several layers ask."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


def is_inexact(x: Any) -> bool:
    """Returns whether an array or its abstract value holds floats or complex numbers."""
    return bool(jnp.issubdtype(x.dtype, jnp.inexact))


def accumulator(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Returns the type in which sums of `dtype` are kept: float32 for any narrower float."""
    narrow = jnp.issubdtype(dtype, jnp.floating) and dtype.itemsize < 4
    return np.dtype(np.float32) if narrow else dtype


def limits(dtype: np.dtype[Any]) -> tuple[int | float, int | float]:
    """Returns the lowest and highest values of a type, which are infinite if it has infinities."""
    if dtype == np.bool_:
        return 0, 1
    if jnp.issubdtype(dtype, jnp.integer):
        return int(jnp.iinfo(dtype).min), int(jnp.iinfo(dtype).max)
    if np.isinf(np.array(np.inf).astype(dtype)):
        return -np.inf, np.inf
    return float(jnp.finfo(dtype).min), float(jnp.finfo(dtype).max)


def strongly_typed(x: jax.Array) -> jax.Array:
    return jax.lax.convert_element_type(x, x.dtype) if jax.typeof(x).weak_type else x

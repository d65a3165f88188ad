"""This module gives the selective scan's arrays their types, which all follow that of `u`."""

from collections.abc import Iterable, Mapping
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.core import ShapedArray

from jaxgpu._mesh.types import type_like
from jaxgpu._runtime.named import primal
from jaxgpu._selective.params import shape_of


def compute_dtype(arrays: Iterable[Any]) -> np.dtype[Any]:
    return np.dtype(np.float64 if any(x.dtype == np.float64 for x in arrays) else np.float32)


def result_type(name: str, operands: Mapping[str, ShapedArray]) -> ShapedArray:
    """Returns a result's type. Only a result with a value for each step can be narrow."""
    u, like = operands["u"], "u" if primal(name) == "y" else primal(name)
    has_steps = like in ("u", "delta", "z", "B", "C")
    dtype = operands[like].dtype if has_steps else compute_dtype(operands.values())
    return type_like(u, shape_of(name, u.shape, operands["A"].shape[-1]), dtype)


def reshaped(x: jax.Array, aval: ShapedArray) -> jax.Array:
    """Reshapes `x` to `aval`'s shape and partitions."""
    is_split = any([*aval.sharding.spec, *jax.typeof(x).sharding.spec])
    return lax.reshape(x, aval.shape, out_sharding=aval.sharding if is_split else None)

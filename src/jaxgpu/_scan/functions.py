"""This module lists the cumulative functions, each with its operator and its identity."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxgpu._dtypes import accumulator, is_inexact, limits
from jaxgpu._program.stub import has_c_type
from jaxgpu._scan.problem import ScanOperator


@dataclass(frozen=True)
class CumulativeFunction:
    operator: ScanOperator
    combine: Callable[[jax.Array, jax.Array], jax.Array]
    """This applies the operator to two arrays, in JAX's operations."""
    in_jax: Callable[..., jax.Array]
    """This is JAX's own scan with the operator."""
    identity: Callable[[np.dtype[Any]], int | float]

    def exactly(self, function: Callable[..., jax.Array], *arrays: jax.Array) -> jax.Array:
        """Returns `function(*arrays)`, where `function` is `combine` or a scan with it.

        A maximum or minimum of floats works on their `order_keys`, to tell subnormals apart.
        """
        is_extremum = self.operator in (ScanOperator.MAXIMUM, ScanOperator.MINIMUM)
        if not is_extremum or not is_inexact(arrays[0]):
            return function(*arrays)
        nan_is_highest = self.operator is ScanOperator.MAXIMUM
        return _from_order_keys(function(*(order_keys(x, nan_is_highest) for x in arrays)))


def _lowest(dtype: np.dtype[Any]) -> int | float:
    return limits(dtype)[0]


def _highest(dtype: np.dtype[Any]) -> int | float:
    return limits(dtype)[1]


FUNCTIONS = {
    "cumsum": CumulativeFunction(ScanOperator.SUM, lax.add, lax.cumsum, lambda _: 0),
    "cumprod": CumulativeFunction(ScanOperator.PRODUCT, lax.mul, lax.cumprod, lambda _: 1),
    "cummax": CumulativeFunction(ScanOperator.MAXIMUM, lax.max, lax.cummax, _lowest),
    "cummin": CumulativeFunction(ScanOperator.MINIMUM, lax.min, lax.cummin, _highest),
    "cumlogsumexp": CumulativeFunction(
        ScanOperator.LOG_SUM_EXP, jnp.logaddexp, lax.cumlogsumexp, _lowest
    ),
}


def compute_dtype(operand: np.dtype[Any], result: np.dtype[Any]) -> np.dtype[Any]:
    """Returns the type in which a cumulative function computes, given those of its two arrays.

    The operand's type is the wider one only in the transpose of a sum that widens its input.
    """
    if jnp.issubdtype(operand, jnp.inexact):
        return np.promote_types(accumulator(operand), accumulator(result))
    return accumulator(result)


def kernel_widens(source: np.dtype[Any], result: np.dtype[Any]) -> bool:
    """Returns whether a kernel can convert `source` to `result` itself, losing no value."""
    if not (has_c_type(source) and has_c_type(result)):
        return False
    kinds = (jnp.integer, jnp.floating)
    alike = any(jnp.issubdtype(source, kind) and jnp.issubdtype(result, kind) for kind in kinds)
    return source == np.bool_ or (alike and np.can_cast(source, result))


def order_keys(x: jax.Array, nan_is_highest: bool) -> jax.Array:
    """Returns integers that compare as the floats in `x` do.

    XLA's CPU back end takes subnormal floats for zero, so it cannot compare the floats themselves.
    """
    info = jnp.iinfo(f"int{jnp.finfo(x.dtype).bits}")
    nan = np.array(info.max if nan_is_highest else info.min, info.dtype)
    return jnp.where(jnp.isnan(x), nan, _flip_negatives(lax.bitcast_convert_type(x, info.dtype)))


def _from_order_keys(keys: jax.Array) -> jax.Array:
    return lax.bitcast_convert_type(_flip_negatives(keys), f"float{jnp.iinfo(keys.dtype).bits}")


def _flip_negatives(bits: jax.Array) -> jax.Array:
    """Reverses the order of the negative integers, since a float's bits hold its magnitude."""
    return jnp.where(bits < 0, bits ^ np.array(jnp.iinfo(bits.dtype).max, bits.dtype), bits)

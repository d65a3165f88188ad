"""This module takes the median of the frames' powers, for `welch`.

Floats that are not negative have the same order as the integers with their bits, called *keys*.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax


def unbiased_median(powers: jax.Array) -> jax.Array:
    """Estimates the mean of exponential variables from their median, along the frames."""
    # The divisor is the expected median of an odd number of such variables whose mean is 1. As in
    # SciPy, an even number gets the value of the odd one below it.
    odd = powers.shape[-2] - 1 + powers.shape[-2] % 2
    return median(powers) / float(np.sum(1 / np.arange(odd // 2 + 1, odd + 1)))


def median(powers: jax.Array) -> jax.Array:
    integer = np.dtype(f"uint{8 * powers.dtype.itemsize}")
    # XLA could otherwise compute the powers twice, and round them in two ways.
    keys = lax.optimization_barrier(lax.bitcast_convert_type(lax.stop_gradient(powers), integer))
    middle = lax.platform_dependent(keys, cpu=_middle_by_bisection, default=_middle_by_sorting)
    # Reading the two middle values from `powers` gives them their derivatives.
    low, high = (jnp.mean(powers, -2, where=keys == key) for key in middle)
    return jnp.where(jnp.isnan(powers).any(-2), np.nan, (low + high) / 2)


def _middle_by_sorting(keys: jax.Array) -> tuple[jax.Array, jax.Array]:
    count, ordered = keys.shape[-2], lax.sort(keys, keys.ndim - 2, is_stable=False)
    lower, upper = (lax.index_in_dim(ordered, i // 2, -2) for i in (count - 1, count))
    return lower, upper


def _middle_by_bisection(keys: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Finds the lower key bit by bit, which on the CPU is several times as fast as XLA's sort."""
    count, integer = keys.shape[-2], keys.dtype.type

    def count_below(limit: jax.Array) -> jax.Array:
        return jnp.sum(keys < limit, -2, np.int32, keepdims=True)

    def with_next_bit(state: tuple[Any, Any]) -> tuple[Any, Any]:
        found, bit = state
        return jnp.where(count_below(found | bit) <= (count - 1) // 2, found | bit, found), bit >> 1

    start = keys[..., :1, :] * 0, integer(2 ** (8 * keys.dtype.itemsize - 2))
    lower, _ = lax.while_loop(lambda state: state[1] > 0, with_next_bit, start)
    above = jnp.min(keys, -2, keepdims=True, where=keys > lower, initial=~integer(0))
    return lower, jnp.where(count_below(lower + 1) > count // 2, lower, above)

"""This module takes the median of the frames' powers, for `welch`."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax


def unbiased_median(powers: jax.Array) -> jax.Array:
    """Estimates the mean of exponential variables from their median along the last axis but one."""
    median: jax.Array = lax.platform_dependent(powers, cpu=_by_bisection, default=_by_sorting)
    # This is the expected median of an odd number of such variables whose mean is 1. As in SciPy,
    # an even number gets the value of the odd one below it.
    odd = powers.shape[-2] - 1 + powers.shape[-2] % 2
    return median / float(np.sum(1 / np.arange(odd // 2 + 1, odd + 1)))


def _by_sorting(powers: jax.Array) -> jax.Array:
    return jnp.median(powers, axis=-2)


def _by_bisection(powers: jax.Array) -> jax.Array:
    """Finds the median one bit at a time, which is several times as fast as XLA's sort on the CPU.

    Floats that are not negative have the same order as the integers with their bits.
    """
    count, integer = powers.shape[-2], np.dtype(f"uint{8 * powers.dtype.itemsize}")
    keys = lax.bitcast_convert_type(lax.stop_gradient(powers), integer)

    def count_below(limit: jax.Array) -> jax.Array:
        return jnp.sum(keys < limit, -2, np.int32, keepdims=True)

    def with_next_bit(state: tuple[Any, Any]) -> tuple[Any, Any]:
        found, bit = state
        return jnp.where(count_below(found | bit) <= (count - 1) // 2, found | bit, found), bit >> 1

    start = keys[..., :1, :] * 0, integer.type(2 ** (8 * integer.itemsize - 2))
    lower, _ = lax.while_loop(lambda state: state[1] > 0, with_next_bit, start)
    above = jnp.min(keys, -2, keepdims=True, where=keys > lower, initial=~integer.type(0))
    upper = jnp.where(count_below(lower + 1) > count // 2, lower, above)
    # Reading the two middle values from `powers` gives them their derivatives.
    low, high = (jnp.mean(powers, -2, where=keys == key) for key in (lower, upper))
    return jnp.where(jnp.isnan(powers).any(-2), np.nan, (low + high) / 2)

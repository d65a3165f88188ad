"""This module convolves signals with a filter's coefficients, which are then called its taps."""

import jax
import jax.numpy as jnp

from jaxgpu._conv.api import fftconvolve
from jaxgpu._fft.frames import padded
from jaxgpu._filter.params import MOST_ORDER


def along_time(taps: jax.Array, axis: int) -> jax.Array:
    """Moves the last axis of one section's coefficients or state to the axis of time."""
    return jnp.swapaxes(taps, axis, -1)[..., 0, 0]


def as_state(values: jax.Array, axis: int) -> jax.Array:
    """Undoes `along_time`."""
    return jnp.swapaxes(values[..., None, None], axis, -1)


def convolved(x: jax.Array, taps: jax.Array, axis: int) -> jax.Array:
    """Returns the full convolution along one axis. A few taps are applied one by one."""
    order, taps = taps.shape[axis] - 1, taps.astype(x.dtype)
    if order > MOST_ORDER[False]:
        return fftconvolve(x, taps, "full", axis)
    each = jnp.split(taps, order + 1, axis)
    terms = [tap * padded(x, axis, lag, order - lag) for lag, tap in enumerate(each)]
    return sum(terms[1:], terms[0])

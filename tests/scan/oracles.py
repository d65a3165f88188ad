"""This module computes the scans from their definitions.

The NumPy versions check values, and the `lax.scan` versions check derivatives.
"""

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxgpu._measure import precise

COMBINE = {
    "cumsum": "add",
    "cumprod": "multiply",
    "cummax": "maximum",
    "cummin": "minimum",
    "cumlogsumexp": "logaddexp",
}


def identity(function, dtype):
    if function in ("cumsum", "cumprod"):
        return int(function == "cumprod")
    highest = function == "cummin"
    if dtype == np.bool_:
        return highest
    if jnp.issubdtype(dtype, jnp.integer):
        return np.iinfo(dtype).max if highest else np.iinfo(dtype).min
    return np.inf if highest else -np.inf


def widened(x):
    """Returns floats in higher precision, and integers as they are so that they wrap around."""
    return precise(x) if jnp.issubdtype(x.dtype, jnp.inexact) else np.array(x)


def _time_first(x, shape, axis, reverse):
    return np.moveaxis(np.broadcast_to(x, shape), axis, 0)[:: -1 if reverse else 1].copy()


def _time_back(x, axis, reverse):
    return np.moveaxis(x[:: -1 if reverse else 1], 0, axis)


def _by_doubling(combine, states, resets):
    """Scans a tuple of arrays in place along axis 0, in log2(length) doubling passes."""
    distance, closed = 1, resets.copy()
    while distance < len(resets):
        later = [x[distance:] for x in states]
        with np.errstate(all="ignore"):
            both = combine([x[:-distance] for x in states], later)
        for x, combined in zip(later, both, strict=True):
            x[...] = np.where(closed[distance:], x, combined)
        closed[distance:] |= closed[:-distance].copy()
        distance *= 2


def cumulative(function, x, axis, reverse=False, exclusive=False, resets=None):
    y = _time_first(widened(x), x.shape, axis, reverse)
    resets = _time_first(False if resets is None else resets, x.shape, axis, reverse)
    combine = getattr(np, COMBINE[function])
    if resets.any():
        _by_doubling(lambda earlier, later: [combine(*earlier, *later)], [y], resets)
    else:
        with np.errstate(all="ignore"):
            y = combine.accumulate(y, dtype=y.dtype)
    if exclusive:
        y, resets[0] = np.roll(y, 1, 0), True
        y[resets] = identity(function, x.dtype)
    return _time_back(y, axis, reverse)


def recurrence(a, b, h0=None, axis=0, reverse=False, resets=None):
    """Returns every state, and the last one."""
    shape = b.shape
    a, b = (_time_first(widened(x), shape, axis, reverse) for x in (a, b))
    resets = _time_first(False if resets is None else resets, shape, axis, reverse)
    if h0 is not None:
        b[:1] = np.where(resets[:1], b[:1], a[:1] * widened(h0) + b[:1])
    _by_doubling(lambda e, s: [s[0] * e[0], s[0] * e[1] + s[1]], [a, b], resets)
    return _time_back(b, axis, reverse), b[-1]


def _loop(step, start, arrays, shape, axis, reverse):
    steps = [jnp.moveaxis(jnp.broadcast_to(x, shape), axis, 0) for x in arrays]
    last, y = lax.scan(step, start, steps, reverse=reverse)
    return jnp.moveaxis(y, 0, axis), last


def cumulative_loop(function, x, axis, reverse=False, exclusive=False, resets=None):
    # A finite stand-in for an infinite identity keeps the derivatives finite.
    empty = np.clip(identity(function, x.dtype), -1e30, 1e30)

    def step(total, now):
        before = jnp.where(now[1], empty, total)
        after = getattr(jnp, COMBINE[function])(before, now[0])
        return after, before if exclusive else after

    start = jnp.full_like(x.sum(axis), empty)
    return _loop(step, start, [x, False if resets is None else resets], x.shape, axis, reverse)[0]


def recurrence_loop(a, b, h0=None, axis=0, reverse=False, resets=None):
    def step(h, now):
        h = jnp.where(now[2], now[1], now[0] * h + now[1])
        return h, h

    start = jnp.zeros_like((a * b).sum(axis)) + (0 if h0 is None else h0)
    return _loop(step, start, [a, b, False if resets is None else resets], b.shape, axis, reverse)

"""This module has the filters that the tests use, and plain loops that JAX can differentiate."""

import jax
import jax.numpy as jnp
import numpy as np
from scipy import signal

import jaxgpu
from jaxgpu._measure import precise
from tests.checks import random

DESIGNERS = {
    "butter": signal.butter,
    "cheby1": lambda order, *args, **options: signal.cheby1(order, 1, *args, **options),
    "cheby2": lambda order, *args, **options: signal.cheby2(order, 60, *args, **options),
    "ellip": lambda order, *args, **options: signal.ellip(order, 1, 60, *args, **options),
    "bessel": signal.bessel,
}


def stable(sections, order=2, dtype="float64", seed=0, radius=0.97):
    """Returns random rows of b and then a, whose poles lie within `radius`. No a[0] is 1."""
    rng, rows = np.random.default_rng(seed), []
    for _ in range(sections):
        angles = np.pi * (np.arange(order) + rng.uniform(0.2, 0.8, order)) / max(1, order // 2)
        poles = radius ** rng.uniform(1, 5, order) * np.exp(1j * angles)
        if np.dtype(dtype).kind != "c":
            pairs = poles[: order // 2]
            poles = [*pairs, *pairs.conj(), *abs(poles[2 * len(pairs) :])]
        rows.append(np.poly(poles) * rng.uniform(0.5, 2))
    return np.hstack([random((sections, order + 1), dtype, seed), rows]).astype(dtype)


def cascade(rows, x, axis=-1, zi=None):
    """Returns SciPy's `(y, zf)` in double precision, for rows of any order."""
    rows, y, states = precise(np.asarray(rows)), precise(np.asarray(x)), []
    for k, row in enumerate(rows):
        b, a = np.split(row, 2)
        shape = [len(a) - 1 if i == axis % y.ndim else n for i, n in enumerate(y.shape)]
        y, zf = signal.lfilter(b, a, y, axis, np.zeros(shape) if zi is None else precise(zi[k]))
        states.append(zf)
    return y, np.stack(states)


def loop(rows, x, zi):
    """Filters along the last axis in JAX, with `zi` and `zf` in the shape that `sosfilt` has."""
    states = []
    for row, state in zip(rows, zi, strict=True):
        b, a = jnp.split(row / row[len(row) // 2], 2)

        def step(z, sample, b=b, a=a):
            y = b[0] * sample + z[..., 0]
            z = jnp.concatenate([z[..., 1:], 0 * z[..., :1]], -1)
            return z + b[1:] * sample[..., None] - a[1:] * y[..., None], y

        state, y = jax.lax.scan(step, state, jnp.moveaxis(x, -1, 0))
        x = jnp.moveaxis(y, 0, -1)
        states.append(state)
    return x, jnp.stack(states)


def ours(rows, x, zi, axis=-1):
    """Does what `loop` does, with `sosfilt` for biquads and otherwise `lfilter`."""
    if rows.shape[1] == 6:
        return jaxgpu.sosfilt(rows, x, axis, zi)
    y, zf = jaxgpu.lfilter(*jnp.split(rows[0], 2), x, axis, zi[0])
    return y, zf[None]


def arguments(shape, sections, order=2, dtype="float32", coefficients=None, axis=-1, radius=0.97):
    """Returns random rows, a signal and a first state."""
    states = [order if i == axis % len(shape) else n for i, n in enumerate(shape)]
    rows = stable(sections, order, coefficients or np.finfo(dtype).dtype, radius=radius)
    return rows, random(shape, dtype, 1), random((sections, *states), dtype, 2)


def error(got, expected):
    return np.linalg.norm(precise(np.asarray(got)) - expected) / np.linalg.norm(expected)

"""This module has a call for each way in which a compiled loop reaches memory."""

from functools import partial

import jax.numpy as jnp

import jaxgpu
from tests.gpu.family import Family


def smoothed(axis, x):
    x = jnp.moveaxis(x, axis, 0)
    ys = jaxgpu.scan(lambda h, x: (jnp.tanh(h / 2 + x), h), jnp.zeros_like(x[0]), x)[1]
    return jnp.moveaxis(ys, 0, axis)


def selective(u, b, skip):
    def step(h, now):
        u, b, skip = now
        h = jnp.exp(-abs(u[..., None] * b[:, None])) * h / 2 + u[..., None] * b[:, None]
        return h, jnp.sum(h * b[:, None], -1) + jnp.sin(skip) * jnp.cos(u)

    return jaxgpu.scan(step, jnp.zeros((*u.shape[1:], 16), u.dtype), (u, b, skip), reverse=True)[1]


def goes(by_step):
    return lambda program: (program.algorithm.tile and program.algorithm.tile.by_step) == by_step


def shares_and_splits(program):
    return bool(program.algorithm.phases.shared and program.algorithm.phases.late)


FAMILIES = {
    "direct loop": Family(goes(None), partial(smoothed, 0), "float32", [(37, 200001)]),
    "loop staged by lane": Family(
        goes((False, False)), partial(smoothed, 0), "float32", [(3001, 301)]
    ),
    "loop staged by step": Family(
        goes((True, True)), partial(smoothed, 1), "float32", [(5001, 301)]
    ),
    "loop with shared inputs": Family(
        shares_and_splits, selective, "float32", [(301, 2, 4001), (301, 2, 16), (301, 2, 4001)]
    ),
}

"""This module has a call for each way in which a compiled loop reaches memory."""

from functools import partial

import jax
import jax.numpy as jnp

import jaxgpu
from tests.fft.cuda_plans import has_entry
from tests.gpu.family import Family


def smoothed(axis, x):
    x = jnp.moveaxis(x, axis, 0)
    ys = jaxgpu.scan(lambda h, x: (jnp.tanh(h / 2 + x), h), jnp.zeros_like(x[0]), x)[1]
    return jnp.moveaxis(ys, 0, axis)


@jaxgpu.accelerate
def padded(x, w):
    return jnp.cos(smoothed(1, jnp.pad(x[:, ::-1], ((0, 0), (3, 2))) * w[:, :1]))[:, 1:]


def gradient(x):
    return jax.vjp(partial(smoothed, 1), x)[1](x)[0]


def selective(u, b, skip):
    def step(h, now):
        u, b, skip = now
        h = jnp.exp(-abs(u[..., None] * b[:, None])) * h / 2 + u[..., None] * b[:, None]
        return h, jnp.sum(h * b[:, None], -1) + jnp.sin(skip) * jnp.cos(u)

    return jaxgpu.scan(step, jnp.zeros((*u.shape[1:], 16), u.dtype), (u, b, skip), reverse=True)[1]


def goes(by_step):
    return lambda program: (program.algorithm.tile and program.algorithm.tile.by_step) == by_step


def pads_and_crops(program):
    """The loop has 306 steps, so any array with that many has been left to XLA."""
    return all(buffer.size % 306 for buffer in program.buffers)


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
    "fused loop": Family(pads_and_crops, padded, "float32", [(3001, 301)] * 2),
    "loop's gradient": Family(
        has_entry("jaxgpu_loop_staged"), gradient, "float32", [(3001, 301)], calls=2
    ),
    "loop with shared inputs": Family(
        shares_and_splits, selective, "float32", [(301, 2, 4001), (301, 2, 16), (301, 2, 4001)]
    ),
}

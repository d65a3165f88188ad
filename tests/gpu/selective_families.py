"""This module has a call for each of the selective scan's kernels."""

import jax
import jax.numpy as jnp

import jaxgpu
from jaxgpu._selective.problem import Mode
from tests.gpu.family import Family


def layer(u, delta, rates, b, c):
    skip, resets = rates[:, 0], u[..., :1] > 3
    rates = -jnp.exp(rates.astype("float32"))
    return jaxgpu.selective_scan(u, delta, rates, b, c, skip, -u, skip, True, resets=resets)


def tangent(*args):
    return jax.jvp(layer, args, args)[1]


def gradient(*args):
    cotangents = jax.vjp(layer, *args)[1](args[0])
    return jnp.concatenate([x.ravel() for x in cotangents])


def _family(mode, is_chunked, function, dtype, batch, length, channels, states):
    def has_plan(program):
        return (program.algorithm.mode, program.algorithm.chunks > 1) == (mode, is_chunked)

    wide, narrow = (batch, length, channels), (batch, length, states)
    shapes = [wide, wide, (channels, states), narrow, narrow]
    return Family(has_plan, function, dtype, shapes, calls=1 if mode is Mode.FORWARD else 2)


FAMILIES = {
    "selective scan": _family(Mode.FORWARD, False, layer, "bfloat16", 40, 37, 500, 16),
    "selective tangent": _family(Mode.TANGENT, True, tangent, "float32", 1, 2001, 77, 5),
    "selective gradient": _family(Mode.BACKWARD, False, gradient, "float32", 66, 100, 250, 16),
    "selective gradient in chunks": _family(
        Mode.BACKWARD, True, gradient, "float32", 2, 2001, 77, 5
    ),
}

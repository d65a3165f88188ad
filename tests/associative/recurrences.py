"""This module has recurrences as libraries write them, each with a maker of its elements.

A maker takes a `Draw`. In every combine the last leaf is the state.
"""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np


class Draw:
    """A Draw has seeded arrays of one shape, whose first axis is time."""

    def __init__(self, steps, width, dtype="float32"):
        random, shape = np.random.default_rng(0), (steps, width)
        self.x = random.normal(size=shape).astype(dtype)
        self.z = (self.x + 1j * random.normal(size=shape)).astype("complex64")
        self.gate = random.uniform(0.5, 1, shape).astype(dtype)
        self.log = np.log(random.uniform(0.5, 1, shape)).astype(dtype)
        self.pole = (0.9 * np.exp(1j * random.normal(size=shape))).astype("complex64")
        self.done = (np.arange(steps) % 7 == 3)[:, None] | (random.random((steps, 1)) < 0.1)


class Recurrence(NamedTuple):
    combine: Callable[..., Any]
    elements: Callable[[Draw], Any]
    reverse: bool = False


def affine(p, q):
    return q[0] * p[0], q[0] * p[1] + q[1]


def resettable_s5(p, q):
    (c_i, a_i, b_i), (c_j, a_j, b_j) = p, q
    return (
        c_i * (1 - c_j) + c_j,
        (a_j * a_i) * (1 - c_j) + a_j * c_j,
        (a_j * b_i + b_j) * (1 - c_j) + b_j * c_j,
    )


def masked_s5(p, q):
    keep = ~q[0]
    return p[0] | q[0], q[1] * p[1] * keep + q[1] * q[0], q[1] * p[2] * keep + q[2]


def restarting(p, q):
    """This resets the earlier element to the identity, as a wrapper of any monoid does."""
    earlier = jnp.where(q[0], 1, p[1]), jnp.where(q[0], 0, p[2])
    return jnp.logical_or(p[0], q[0]), *affine(earlier, q[1:])


def zeroed_gate(p, q):
    return p[0] | q[0], p[1] * q[1], q[2] + ~q[0] * q[1] * p[2]


def log_decay(p, q):
    return p[0] + q[0], jnp.exp(q[0]) * p[1] + q[1]


def update_gate(p, q):
    return p[0] + q[0] - p[0] * q[0], (1 - q[0]) * p[1] + q[1]


def boolean_gate(p, q):
    return p[0] & q[0], q[0] * p[1] + q[1]


def returns(p, q):
    return jnp.maximum(p[0], q[0]), p[1] * q[1], q[2] + q[1] * (1.0 - q[0]) * p[2]


def continuing(p, q):
    return p[0] & q[0], p[1] * q[1], jnp.where(q[0], q[1] * p[2] + q[2], q[2])


def episode_sum(p, q):
    return jnp.maximum(p[0], q[0]), p[1] * (1 - q[0]) + q[1]


def _floats(done):
    """Makes flags as a recurrent policy does, which puts its carry before the first step."""
    return jnp.concatenate([jnp.zeros((1, done.shape[1])), jnp.asarray(done)[1:]])


def _like(row, x):
    return row * jnp.ones(x.shape, row.dtype)


RECURRENCES = {
    "s5": Recurrence(jax.vmap(affine), lambda d: (_like(d.pole[0], d.z), d.z)),
    "real_gate": Recurrence(affine, lambda d: (d.gate, d.z)),
    "resettable_s5": Recurrence(
        jax.vmap(resettable_s5), lambda d: (_floats(d.done), _like(d.pole[0], d.z), d.z)
    ),
    "masked_s5": Recurrence(masked_s5, lambda d: (d.done, d.pole, d.z)),
    "restarting": Recurrence(restarting, lambda d: (d.done, d.gate, d.x)),
    "zeroed_gate": Recurrence(zeroed_gate, lambda d: (d.done, d.gate, d.x)),
    "boolean_gate": Recurrence(boolean_gate, lambda d: (~d.done, d.x)),
    "returns": Recurrence(
        returns, lambda d: (d.done.astype("float32"), jnp.full_like(d.x, 0.95), d.x), True
    ),
    "continuing": Recurrence(continuing, lambda d: (~d.done, d.gate, d.x), True),
    "episode_sum": Recurrence(episode_sum, lambda d: (d.done.astype("int32"), d.x), True),
}


def scanned(name, scan, arrays):
    """Scans the named recurrence, whose elements it makes from the `vars` of a Draw."""
    combine, elements, reverse = RECURRENCES[name]
    return scan(combine, elements(SimpleNamespace(**arrays)), reverse=reverse)

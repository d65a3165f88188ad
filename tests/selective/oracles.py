"""This module has seeded arguments for `selective_scan`, and a plain loop to compare it with."""

import jax
import jax.numpy as jnp
import numpy as np

from tests.checks import assert_close, random

OPTIONAL = ("D", "z", "delta_bias", "h0")


def arguments(shape, states, dtype="float32", groups=None, optional=OPTIONAL, seed=0):
    """Returns the arguments for a `u` of that shape. Only the activations take a narrow `dtype`."""
    *batch, length, channels = shape
    wide = "float64" if dtype == "float64" else "float32"
    narrow = (*batch, length, *([groups] if groups else []), states)
    shapes = {"u": shape, "delta": shape, "B": narrow, "C": narrow, "z": shape}
    x = {n: random(s, jnp.dtype(dtype), 10 * seed + i) for i, (n, s) in enumerate(shapes.items())}
    x["A"] = -np.exp(random((channels, states), wide, 10 * seed + 5))
    x["D"] = random((channels,), wide, 10 * seed + 6)
    x["delta_bias"] = random((channels,), wide, 10 * seed + 7) - 3
    x["h0"] = random((*batch, channels, states), wide, 10 * seed + 8)
    return {name: each for name, each in x.items() if name not in OPTIONAL or name in optional}


def loop(
    u, delta, A, B, C, D=None, z=None, delta_bias=None, delta_softplus=False,
    *, h0=None, resets=None, reverse=False, return_state=False,
):  # fmt: skip
    """Follows the formula step by step, in the precision of its arguments."""
    dt = delta if delta_bias is None else delta + delta_bias
    dt = jax.nn.softplus(dt) if delta_softplus else dt

    def by_channel(x):
        x = x if x.ndim > u.ndim else x[..., None, :]
        return jnp.repeat(x, u.shape[-1] // x.shape[-2], -2)

    def step(h, now):
        dt, u, reset, b, c = now
        h = jnp.exp(dt * A) * jnp.where(reset, 0, h) + dt * u * b
        return h, jnp.sum(c * h, -1)

    flags = jnp.broadcast_to(False if resets is None else resets, u.shape)
    steps = dt[..., None], u[..., None], flags[..., None], by_channel(B), by_channel(C)
    start = jnp.zeros((*u.shape[:-2], *A.shape), A.dtype) + (0 if h0 is None else h0)
    last, y = jax.lax.scan(step, start, [jnp.moveaxis(x, -3, 0) for x in steps], reverse=reverse)
    y = jnp.moveaxis(y, 0, -2) + (0 if D is None else D * u)
    y = y if z is None else y * jax.nn.silu(z)
    return (y, last) if return_state else y


def exactly(function, *trees):
    """Calls a function in float64, and returns NumPy arrays."""
    with jax.enable_x64(True):
        wide = jax.tree.map(lambda x: x if x.dtype == bool else np.asarray(x, np.float64), trees)
        return jax.tree.map(np.asarray, jax.jit(function)(*wide))


def with_vjp(function):
    """Returns a function of arguments and a cotangent, which gives the value and the gradients."""

    def both(x, cotangent):
        value, pull_back = jax.vjp(function, x)
        return value, pull_back(cotangent)[0]

    return both


def like(tree, seed=100):
    """Returns random arrays with the shapes and types of a tree's."""
    leaves, structure = jax.tree.flatten(tree)
    return structure.unflatten([random(x.shape, x.dtype, seed + i) for i, x in enumerate(leaves)])


def assert_near(got, expected, wide=None):
    """Compares trees, to the manual's limit for each array's type. `wide` replaces that limit."""
    assert jax.tree.structure(got) == jax.tree.structure(expected)
    pairs = zip(jax.tree.leaves_with_path(got), jax.tree.leaves(expected), strict=True)
    for (path, x), exact in pairs:
        is_long_sum = getattr(path[-1], "key", None) in ("A", "D", "delta_bias") if path else False
        limit = wide or (1e-14 if x.dtype == np.float64 else 1e-5 if is_long_sum else 2e-6)
        try:
            assert_close(x, exact, max(limit, float(jnp.finfo(x.dtype).eps) / 2))
        except AssertionError as error:
            error.add_note(f"The array is {jax.tree_util.keystr(path)}.")
            raise

"""This module has a sequential oracle for `associative_scan`, and compares pytrees and routes.

Most tests write a function whose first argument is a scan. `check` calls that function once with
jaxgpu's scan and once with the oracle.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import jaxgpu
from jaxgpu._associative.fallback import DERIVATIVE
from tests.checks import assert_close, random

scan = jaxgpu.associative_scan


def in_turn(fn, elems, reverse=False, axis=0):
    """Scans like `associative_scan`, but combines one step at a time in a loop."""
    leaves, tree = jax.tree.flatten(elems)
    axis %= leaves[0].ndim
    steps = [jnp.moveaxis(jnp.expand_dims(x, axis + 1), axis, 0) for x in leaves]
    steps = [x[::-1] if reverse else x for x in steps]

    def step(earlier, later):
        return (jax.tree.leaves(fn(tree.unflatten(earlier), tree.unflatten(later))),) * 2

    _, rest = lax.scan(step, [x[0] for x in steps], [x[1:] for x in steps])
    results = [jnp.concatenate([x[:1], y]) for x, y in zip(steps, rest, strict=True)]
    results = [y[::-1] if reverse else y for y in results]
    return tree.unflatten([jnp.moveaxis(y, 0, axis).squeeze(axis + 1) for y in results])


def data(*shapes, dtype="float32"):
    return tuple(
        random(shape, dtype, seed) if dtype == "bool" else random(shape, dtype, seed) / 2
        for seed, shape in enumerate(shapes)
    )


def loss(tree):
    leaves = [x for x in jax.tree.leaves(tree) if jnp.issubdtype(x.dtype, jnp.inexact)]
    return sum(jnp.sin(x.real + x.imag / 2).sum() for x in leaves)


def with_gradient(function):
    """Returns a function that gives the results and the gradient of their loss in each argument."""

    def both(*arguments):
        def scored(arguments):
            results = function(*arguments)
            return loss(results), results

        return jax.grad(scored, has_aux=True, allow_int=True)(arguments)[::-1]

    return both


def assert_same(got, expected, tolerance=1e-4):
    assert jax.tree.structure(got) == jax.tree.structure(expected)
    for x, y in zip(jax.tree.leaves(got), jax.tree.leaves(expected), strict=True):
        assert x.dtype == y.dtype
        if jnp.issubdtype(x.dtype, jnp.inexact):
            assert_close(x, np.asarray(y).astype(complex), tolerance)
        elif x.dtype != jax.dtypes.float0:
            np.testing.assert_array_equal(x, y, strict=True)


def quickly(function, *arguments):
    """Runs a function under `jit`, without optimisations that would not pay on small arrays."""
    options = {"xla_backend_optimization_level": 0}
    with jax.default_matmul_precision("highest"):
        return jax.jit(function, compiler_options=options)(*arguments)


def check(function, *arguments, gradient=False, oracle=in_turn):
    wrap = with_gradient if gradient else lambda function: function
    assert_same(*(quickly(wrap(partial(function, s)), *arguments) for s in (scan, oracle)))


def operations(function, *arguments):
    return jaxgpu.explain(function, *arguments, target="sm_90").operations


def routes(function, *arguments):
    return {entry.route for entry in operations(function, *arguments)}


def assert_has_kernels(function, *arguments, order=1):
    """Checks that nothing runs in JAX's operations, but for a derivative of the second `order`."""
    entries = operations(function, *arguments)
    assert entries
    allowed = DERIVATIVE.reason if order > 1 else "no reason"
    assert all(entry.route == "cuda" or entry.reason == allowed for entry in entries)


def scaled(c):
    """Returns a combine that closes over `c`, and in effect multiplies the values of 1 + c x."""
    return lambda x, y: x + y + c * x * y


def solving(earlier, later):
    """Computes half of a matrix product, by a triangular solve that is too large for a kernel."""
    product = jnp.pad(later @ earlier, [(0, 0)] * (later.ndim - 2) + [(0, 8)] * 2)
    eye = jnp.zeros_like(product) + jnp.eye(product.shape[-1])
    return lax.linalg.triangular_solve(2 * eye, product, left_side=True)[..., :-8, :-8]

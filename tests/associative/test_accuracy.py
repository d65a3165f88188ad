"""Gradients of long scans, in which the rounding errors of the Jacobians could compound."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.associative.checks import operations, quickly, routes, scan


def log_decay(earlier, later):
    return earlier[0] + later[0], jnp.exp(later[0]) * earlier[1] + later[1]


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_a_decay_that_half_precision_cannot_hold(dtype):
    rates, terms = jnp.full(4096, -1e-3, dtype), jnp.ones(4096, dtype)
    gradient = jax.grad(lambda terms: scan(log_decay, (rates, terms))[1][-1])
    assert routes(gradient, terms) == {"cuda"}
    got = quickly(gradient, terms)
    assert got.dtype == dtype
    expected = np.exp(float(rates[0]) * np.arange(4096)[::-1])
    np.testing.assert_allclose(np.asarray(got, float), expected, rtol=float(jnp.finfo(dtype).eps))


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_a_combine_that_insists_on_half_precision_has_the_derivative_of_jax(dtype):
    def combine(earlier, later):
        rate, term = log_decay(*jax.tree.map(lambda x: x.astype("bfloat16"), (earlier, later)))
        return rate.astype(dtype), term.astype(dtype)

    x = jnp.ones(8, dtype)
    gradient = jax.grad(lambda x: scan(combine, (x, x))[1][-1])
    assert "half precision" in operations(gradient, x)[-1].reason


@pytest.mark.parametrize("add", [jnp.logaddexp, jnp.logaddexp2])
def test_posteriors_of_a_long_chain_add_up_to_one(add):
    def combine(a, b):
        return add(a[:, :, :1] + b[:, :1, :], a[:, :, 1:] + b[:, 1:, :])

    symbols = np.random.default_rng(0).integers(0, 2, 2**16)
    steps = np.log([[0.9, 0.1], [0.2, 0.8]]) + np.log([[0.1, 0.3], [0.2, 0.05]])[symbols, None]
    gradient = jax.grad(lambda steps: scan(combine, steps)[-1, 0, 0])
    assert routes(gradient, steps) == {"cuda"}
    np.testing.assert_allclose(quickly(gradient, steps).sum((1, 2)), 1, rtol=1e-3)


def test_logaddexp_keeps_its_derivatives_at_ties_and_infinities():
    def total(x):
        return scan(jnp.logaddexp, x)[-1]

    x = jnp.array([-jnp.inf, -jnp.inf, 1, 1])
    np.testing.assert_array_equal(quickly(jax.grad(total), x), [0, 0, 0.5, 0.5])
    np.testing.assert_allclose(quickly(jax.hessian(total), x[2:]), [[0.25, -0.25], [-0.25, 0.25]])


def test_an_unused_result_may_have_no_derivative():
    def moments(earlier, later):
        (m, x, s), (n, y, t) = earlier, later
        variance = (m * s**2 + n * t**2 + (y - x) ** 2 * m * n / (m + n)) / (m + n)
        return m + n, x + (y - x) * n / (m + n), jnp.sqrt(variance)

    gradient = jax.grad(lambda x: scan(moments, (jnp.ones(4), x, jnp.zeros(4)))[1].sum())
    got = quickly(gradient, jnp.array([0.0, 0, 1, 2]))
    np.testing.assert_allclose(got, np.cumsum(1 / np.arange(4, 0, -1))[::-1], rtol=1e-6)

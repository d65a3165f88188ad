"""These tests check `cumlogsumexp` on complex numbers, and its gradient on long inputs."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special
from jax import lax

import jaxgpu
from jaxgpu._measure import precise
from tests.checks import assert_close, random, run_route
from tests.scan import oracles
from tests.sweeps import sweep

LONG = {
    "sorted": lambda n: np.sort(random(n, "float32")),
    "ramp": lambda n: np.linspace(0, 1, n, dtype="float32"),
    "steep ramp": lambda n: np.linspace(-1000, -900, n, dtype="float32"),
    "constant": lambda n: np.full(n, 0.3, "float32"),
}


@pytest.mark.parametrize("name", sweep(["ramp", "constant"], ["sorted", "steep ramp"]))
def test_the_gradient_of_a_long_total_is_the_softmax(every_kernel, name):
    x = LONG[name](2**20)
    gradient = run_route(jax.grad(lambda x: jaxgpu.cumlogsumexp(x)[-1]), x)
    assert_close(gradient, scipy.special.softmax(precise(x)), 5e-7)


def test_a_finite_gradient_shows_no_infinity(any_platform):
    x = jnp.array([-300.0, 2.0, 3.0])
    with jax.debug_infs(True), jax.debug_nans(True):
        gradient = jax.grad(lambda x: jaxgpu.cumlogsumexp(x).sum())(x)
    assert np.isclose(gradient.sum(), 3)


def test_logarithms_of_negative_numbers(every_route):
    y = run_route(jaxgpu.cumlogsumexp, np.log(np.array([2, -5, 4], "complex64")))
    assert y.dtype == "complex64"
    np.testing.assert_allclose(np.exp(y), [2, -3, 1], 2e-6)


@pytest.mark.parametrize("x", [[1e-8, -30], [-1e-8 + 1e-9j, -30], [0, -20, -20 + 1j]])
def test_complex_results_near_zero_keep_their_digits(any_platform, x):
    expected = np.log1p(np.expm1(x[0]) + np.cumsum([0, *np.exp(x[1:])]), dtype=np.clongdouble)
    y = run_route(jaxgpu.cumlogsumexp, np.array(x, "complex64"))
    np.testing.assert_allclose(y, expected.astype(complex), 1e-6)


@pytest.mark.parametrize("reverse", [False, True])
def test_complex_values_and_gradients_match_jax(any_platform, x64, reverse):
    @partial(jax.jit, static_argnums=0)
    def both(scan, x):
        y, pull_back = jax.vjp(partial(scan, axis=1, reverse=reverse), x)
        return y, *pull_back(x)

    x = 5 * random((3, 12), "complex128") + 800
    ours, theirs = both(jaxgpu.cumlogsumexp, x), both(lax.cumlogsumexp, x)
    assert_close(np.exp(ours[0] - theirs[0]), np.ones(x.shape), 1e-12)
    assert abs(ours[0].imag).max() <= np.pi
    assert_close(ours[1], theirs[1], 1e-10)


@pytest.mark.parametrize("exclusive", [False, True])
def test_complex_numbers_with_resets_and_zeros(any_platform, exclusive):
    x, resets = random(300), np.random.default_rng(1).random(300) < 0.05
    x[:3] = x[100:120] = -np.inf
    y = run_route(partial(jaxgpu.cumlogsumexp, exclusive=exclusive, resets=resets), x)
    expected = oracles.cumulative("cumsum", np.exp(precise(x)), 0, False, exclusive, resets)
    assert_close(np.exp(y), expected, 1e-6)

"""These tests check long scans and their gradients, in which rounding errors could compound."""

import functools
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from benchmarks.combines import log_matrix_product, matrix_affine
from tests.associative.checks import assert_has_kernels, quickly, routes, scan
from tests.associative.recurrences import log_decay
from tests.sweeps import sweep

STEPS = 65536


@pytest.mark.parametrize("dtype", sweep(["bfloat16"], ["float16"]))
def test_a_decay_that_half_precision_cannot_hold(dtype):
    rates, terms = jnp.full(4096, -1e-3, dtype), jnp.ones(4096, dtype)
    gradient = jax.grad(lambda terms: scan(log_decay, (rates, terms))[1][-1])
    assert_has_kernels(gradient, terms)
    got = quickly(gradient, terms)
    assert got.dtype == dtype
    expected = np.exp(float(rates[0]) * np.arange(4096)[::-1])
    np.testing.assert_allclose(np.asarray(got, float), expected, rtol=float(jnp.finfo(dtype).eps))


@functools.cache
def hmm(states, length):
    """Returns the log probabilities of a hidden Markov model's steps, each near -50."""
    rng = np.random.default_rng(0)
    transitions = np.log(rng.dirichlet(np.ones(states), states))
    return (transitions + rng.normal(-50, 1, (length, 1, states))).astype("float32")


def forward_backward(steps, add):
    """Runs the forward-backward algorithm in float64, in the semiring whose sum is `add`.

    For each entry of `steps`, it returns the total of the paths from state 0 to state 0 that go
    through that entry, minus the total of all such paths.
    """
    steps, start = steps.astype(float), np.where(np.arange(steps.shape[1]) == 0, 0, -np.inf)
    forward, backward = [start], [start]
    for early, late in zip(steps, steps[::-1], strict=True):
        forward.append(add.reduce(forward[-1][:, None] + early, 0))
        backward.append(add.reduce(late + backward[-1], 1))
    through = np.array(forward[:-1])[:, :, None] + steps + np.array(backward[-2::-1])[:, None]
    return through - forward[-1][0]


def total_gradient(combine, steps):
    return np.asarray(quickly(jax.grad(lambda x: scan(combine, x)[-1, 0, 0]), steps))


def _terms(a, b):
    return a[..., :, :, None] + b[..., None, :, :]


def _pairwise(a, b, add=jnp.logaddexp):
    return functools.reduce(add, jnp.unstack(_terms(a, b), axis=-2))


def _in_base_2(a, b):
    return _pairwise(a / np.log(2), b / np.log(2), jnp.logaddexp2) * np.log(2)


def _in_a_loop(a, b):
    terms = jnp.moveaxis(_terms(a, b), -2, 0)
    return lax.scan(lambda total, x: (jnp.logaddexp(total, x), None), terms[0], terms[1:])[0]


_with_a_rule = jax.custom_jvp(log_matrix_product)
_with_a_rule.defjvp(
    lambda x, dx: (_with_a_rule(*x), (jax.nn.softmax(_terms(*x), -2) * _terms(*dx)).sum(-2))
)


@pytest.mark.parametrize(
    ("combine", "route"),
    sweep(
        [(log_matrix_product, "cuda"), pytest.param(_pairwise, "cuda", marks=pytest.mark.gpu)],
        [(_with_a_rule, "cuda"), (_in_a_loop, "cuda")],
    ),
)
def test_the_gradient_of_a_log_likelihood_is_the_posteriors(combine, route, monkeypatch):
    monkeypatch.setenv("JAXGPU_FALLBACK", "allow")
    steps = hmm(3, STEPS)
    assert routes(partial(scan, combine), steps) == {route}
    expected = np.exp(forward_backward(steps, np.logaddexp))
    assert np.abs(total_gradient(combine, steps) - expected).mean() < 2e-5


@pytest.mark.parametrize("combine", [_pairwise, _in_base_2, _in_a_loop])
def test_posteriors_add_up_to_one_however_large_the_total(combine, monkeypatch):
    monkeypatch.setenv("JAXGPU_FALLBACK", "allow")
    got = total_gradient(combine, 1000 * hmm(2, 16))
    np.testing.assert_allclose(got.sum((1, 2)), 1, rtol=1e-5)


def test_the_gradient_of_the_best_score_is_the_viterbi_path():
    steps = hmm(3, STEPS)
    got = total_gradient(lambda a, b: _terms(a, b).max(-2), steps)
    shortfalls = forward_backward(steps, np.maximum)
    np.testing.assert_allclose(got.sum((1, 2)), 1, rtol=1e-6)
    assert shortfalls[got > 0].min() > -0.1  # That is about one rounding of the total.
    assert np.abs(got - (shortfalls > -1e-6)).sum() < 10


@pytest.mark.parametrize("length", sweep([2**8], [2**20]))
def test_the_gradient_of_a_running_norm(length):
    x = np.random.default_rng(0).standard_normal(length, "float32")
    got = quickly(jax.grad(lambda x: scan(jnp.hypot, x)[-1]), x)
    np.testing.assert_allclose(got, x / np.linalg.norm(x.astype(float)), rtol=1e-5)


def test_a_gradient_takes_no_more_memory_than_that_of_jax():
    def memory(s):
        gradient = jax.grad(lambda x: jnp.sin(s(matrix_affine, x)[1]).sum())
        elems = jnp.ones((16, 256, 4, 4)), jnp.ones((16, 256, 4))
        return jax.jit(gradient).lower(elems).compile().memory_analysis().temp_size_in_bytes

    assert memory(scan) <= memory(lax.associative_scan)


def _sum(earlier, later):
    return jnp.abs(earlier) + later


def _sorted_sum(earlier, later):
    return lax.top_k(earlier + later, 1)[0]


def drift(y):
    """Returns the largest relative error in `y`, which holds the running sums of float32's 0.1."""
    exact = float(np.float32(0.1)) * np.arange(1, len(y) + 1)
    return np.abs(np.asarray(y, float).reshape(len(y), -1) / exact[:, None] - 1).max()


@pytest.mark.parametrize(("combine", "route"), [(_sum, "cuda"), (_sorted_sum, "jax")])
def test_a_long_sum_does_not_drift_on_the_cpu(on_cpu, combine, route):
    x = np.full((10**6, 1), 0.1, "float32")
    assert routes(partial(scan, combine), x) == {route}
    assert drift(scan(combine, x)) < 3e-7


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

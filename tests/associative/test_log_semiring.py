"""These tests check the GPU's code for products in the log semiring, on both sides of its guard."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from benchmarks.combines import log_matrix_product
from tests.associative.checks import in_turn, scan
from tests.associative.test_tree_kernels import in_float64, with_vjp
from tests.checks import programs_of, run_kernels

STEPS, STATES = 19, 4


def lines():
    """Returns a line of steps for each kind of model, in which one of the guard's tests decides."""
    rng, shape = np.random.default_rng(0), (STEPS, STATES, STATES)
    dense = np.log(rng.dirichlet(np.ones(STATES), shape[:-1]))
    emissions = -300 * rng.random((STEPS, 1, STATES))
    from_one_state = dense.copy()
    from_one_state[0, :, 1:] = -np.inf
    kinds = [
        dense,
        dense + emissions,
        dense + emissions.mT,
        dense - 1e4,
        rng.normal(0, 5, shape),
        rng.uniform(-20, 0, shape),
        rng.uniform(-400, 0, shape),
        np.where(np.eye(STATES), 0, -150) + emissions,
        from_one_state,
    ]
    return np.stack(kinds, axis=1).astype("float32")


def _terms(a, b):
    return a[..., :, :, None] + b[..., None, :, :]


def _by_hand(a, b):
    largest = jax.lax.stop_gradient(_terms(a, b).max(-2))
    return jnp.log(jnp.exp(_terms(a, b) - largest[..., None, :]).sum(-2)) + largest


def _softened(a, b):
    largest = jax.lax.stop_gradient(_terms(a, b).max(-2))
    return jnp.log1p(jnp.exp(_terms(a, b) - largest[..., None, :]).sum(-2)) + largest


def has_a_guard(combine, states=STATES):
    x = jax.ShapeDtypeStruct((STEPS, states, states), "float32")
    programs = programs_of(partial(with_vjp, partial(scan, combine)), x, x)
    return [all("passes" in kernel.source for kernel in each.kernels) for each in programs]


@pytest.mark.parametrize(
    ("combine", "states", "expected"),
    [
        (log_matrix_product, 4, [True, True]),
        (log_matrix_product, 3, [False, False]),
        (_by_hand, 5, [True, True]),
        (_softened, 4, [False, False]),
    ],
)
def test_which_combines_share_their_exponentials(combine, states, expected):
    assert has_a_guard(combine, states) == expected


def test_values_and_posteriors_of_every_kind_of_model(kernels):
    def function(s, x):
        def log_likelihood(x):
            products = s(log_matrix_product, x)
            return jax.nn.logsumexp(products[-1, :, 0], axis=-1).sum(), products

        return jax.grad(log_likelihood, has_aux=True)(x)

    x = lines()
    x[0, -1, :, 1:] = -1e30  # JAX's derivative of an impossible entry would be NaN.
    posteriors, products = run_kernels(partial(function, scan), x)
    expected = in_float64(partial(function, in_turn), x)
    np.testing.assert_allclose(products, expected[1], rtol=5e-7, atol=5e-6)
    # The weights of a product are as exact as the differences between its terms.
    scale = abs(expected[1][-1]).max((1, 2))[:, None, None]
    np.testing.assert_array_less(abs(posteriors - expected[0]) / scale, 2e-7)


def test_infinities_and_nans(kernels):
    x = lines()
    x[0, 0, 1], x[3, 1, :, 2], x[5, 2, 0, 0], x[5, 3, 1, 1] = -np.inf, -np.inf, np.inf, np.nan
    x[:, 4] += np.where(np.tri(STATES), 0, -np.inf)
    got = run_kernels(partial(scan, log_matrix_product), x)
    expected = in_float64(partial(in_turn, log_matrix_product), x)
    np.testing.assert_allclose(got, expected, rtol=5e-7, atol=5e-6)

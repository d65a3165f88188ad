"""These tests check which combines count as built-in scans, and that broadcasts stay small."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from benchmarks.combines import affine, log_affine, resetting_affine
from tests.associative.checks import (
    check,
    data,
    loss,
    operations,
    quickly,
    routes,
    scan,
    with_gradient,
)
from tests.associative.recurrences import RECURRENCES, Draw, scanned
from tests.sweeps import sweep

A, B = data((6, 3), (6, 3))
FLAGS = np.arange(6)[:, None] % 3 == 2


def names(fn, elems, leaf=None):
    def function(elems):
        return scan(fn, elems) if leaf is None else scan(fn, elems)[leaf]

    return [entry.name for entry in operations(function, elems)]


@pytest.mark.parametrize(
    ("fn", "x", "name"),
    [
        (lambda a, b: b - -a, A, "cumsum"),
        (lambda a, b: b * a, A, "cumprod"),
        (jnp.maximum, A, "cummax"),
        (lax.min, A.astype("int32"), "cummin"),
        (lambda a, b: jnp.logaddexp(b, a), A, "cumlogsumexp"),
        (jnp.logical_or, A > 0, "cummax"),
        (jnp.logical_and, A > 0, "cummin"),
    ],
)
def test_cumulative_functions(on_cpu, fn, x, name):
    def segmented(earlier, later):
        return jnp.where(~later[1], fn(earlier[0], later[0]), later[0]), later[1] | earlier[1]

    assert names(fn, x) == names(segmented, (x, FLAGS), 0) == [name]
    check(lambda s, x: s(segmented, x, reverse=True), (x, FLAGS))


def test_recurrences_in_any_spelling(on_cpu):
    def backwards(x, y):
        return y[0] + x[0] * y[1], x[1] * y[1]

    assert names(backwards, (B, A[:, :1]), 0) == ["linear_recurrence"]
    assert names(jax.checkpoint(affine), (A, B), 1) == ["linear_recurrence"]
    assert names(resetting_affine, (FLAGS, A, B), 2) == ["linear_recurrence"]
    check(lambda s, x: s(resetting_affine, x), (FLAGS, A, B), gradient=True)


@pytest.mark.parametrize("name", sweep([], RECURRENCES))
def test_the_cuda_kernels_take_computed_operands(kernels, name):
    check(partial(scanned, name), vars(Draw(40, 128)))


@jax.custom_jvp
def _steep_sum(a, b):
    return a + b


_steep_sum.defjvp(lambda x, t: (_steep_sum(*x), t[0] + 2 * t[1]))


@jax.custom_vjp
def _flat_sum(a, b):
    return a + b


_flat_sum.defvjp(lambda a, b: (a + b, None), lambda _, g: (g, 0 * g))


@pytest.mark.parametrize(
    ("fn", "elems"),
    [
        (lambda x, y: affine(y, x), (A, B)),
        (lambda x, y: 2 * x * y, A),
        (lambda x, y: (x[0] | y[0], jnp.where(x[0], x[1], x[1] + y[1])), (FLAGS, A)),
        (lambda x, y: (x[0] * y[0], lax.stop_gradient(y[0]) * x[1] + y[1]), (A, B)),
        (_steep_sum, A),
        (_flat_sum, A),
    ],
    ids=["swapped", "factor", "earlier_flag", "stop_gradient", "custom_jvp", "custom_vjp"],
)
def test_near_misses_keep_their_own_values_and_gradients(on_cpu, fn, elems):
    check(lambda s, x: s(fn, x), elems, gradient=True, oracle=lax.associative_scan)


def test_logaddexp_has_the_gradient_of_cumlogsumexp():
    assert routes(with_gradient(partial(scan, jnp.logaddexp)), A) == {"cuda"}


def test_a_built_in_leaf_keeps_its_gradient_beside_a_compiled_one(on_cpu):
    def fn(x, y):
        return *affine(x[:2], y[:2]), x[2] + y[2] + x[2] * y[2]

    gradient = jax.grad(lambda x: loss(scan(fn, x)[1]))
    assert [entry.name for entry in operations(gradient, (A, B, A))] == ["linear_recurrence"] * 2
    check(lambda s, x: s(fn, x), (A, B, A), gradient=True)


def test_a_maximum_that_another_leaf_reads_breaks_ties_as_it_does_there(on_cpu):
    def softmax(x, y):
        peak = jnp.maximum(x[0], y[0])
        return peak, x[1] * jnp.exp(x[0] - peak) + y[1] * jnp.exp(y[0] - peak)

    def log_sum(x):
        peak, total = scan(softmax, (x, jnp.ones_like(x)))
        return peak[-1] + jnp.log(total[-1])

    np.testing.assert_allclose(quickly(jax.grad(log_sum), jnp.ones(5)), 0.2, rtol=1e-6)


def test_unused_results_are_not_written():
    (entry,) = operations(lambda x: scan(log_affine, x)[1], (A, B))
    assert "-> float32[6,3], axis" in entry.signature
    gradient = jax.grad(lambda x: loss(scan(affine, x)[1]))
    assert [entry.name for entry in operations(gradient, (A, B))] == ["linear_recurrence"] * 2


@pytest.mark.parametrize("fn", [affine, log_affine])
@pytest.mark.parametrize(
    "expand",
    [
        lambda a: jnp.exp(jnp.broadcast_to(a, B.shape)),
        lambda a: a * jnp.ones_like(B),
        lambda a: jnp.repeat(a[None], 6, 0),
    ],
)
def test_a_broadcast_gate_stays_small(fn, expand):
    wrap = with_gradient if fn is affine else lambda function: function
    function = jax.vmap(wrap(lambda a, b: scan(fn, (expand(a), b))[1]))
    forward, *_ = operations(function, A[:2], np.stack([B, B]))
    assert forward.signature.startswith("float32[2,1,3], float32[2,6,3] ->")


@pytest.mark.parametrize("fn", [affine, log_affine])
def test_the_gradient_in_an_expanded_array_is_for_each_element(on_cpu, fn):
    def function(s, a):
        score = lambda gates: loss(s(fn, (gates, B))[1])  # noqa: E731
        expand = partial(jnp.broadcast_to, shape=B.shape)
        return jax.grad(score)(expand(a)), jax.grad(lambda a: score(expand(a)))(a)

    check(function, A[0])

"""These tests check combines with derivative rules of their own, against JAX's tree."""

from functools import partial

import jax
import jax.numpy as jnp
import pytest
from jax import lax

import jaxgpu
from jaxgpu._rewrite.tuning import ALWAYS
from tests.associative.checks import assert_same, data, loss, quickly, routes, scan, with_gradient


def with_pullback(rule):
    identity = jax.custom_vjp(lambda x: x)
    identity.defvjp(lambda x: (x, None), lambda _, cotangent: (rule(cotangent),))
    return identity


def with_tangent(rule):
    identity = jax.custom_jvp(lambda x: x)
    identity.defjvp(lambda x, dx: (identity(*x), rule(*dx)))
    return identity


def gated(identity):
    return lambda p, q: (p[0] * q[0], p[1] * identity(q[0]) + q[1])


@pytest.fixture(params=["direct", "accelerate"])
def check(request, on_cpu, tune):
    """Checks a function whose first argument is a scan, through one of the two interfaces."""

    def compare(function, *arguments):
        theirs = partial(function, lax.associative_scan)
        ours = partial(function, scan) if request.param == "direct" else jaxgpu.accelerate(theirs)
        assert_same(quickly(ours, *arguments), quickly(theirs, *arguments))
        return routes(ours, *arguments)

    tune(ALWAYS)
    return compare


def test_a_hessian_of_a_custom_vjp(check):
    def function(s, a, x):
        return jax.hessian(lambda a: loss(s(gated(with_pullback(lambda g: 2 * g)), (a, x))))(a)

    check(function, *data(5, 5))


@pytest.mark.parametrize(
    ("rule", "is_linear"),
    [(lambda g: g / 2, True), (lambda g: g.clip(-0.2, 0.2), False), (lambda g: g + 1, False)],
)
def test_a_pullback_sees_the_sum_over_a_batch_that_shares_its_array(check, rule, is_linear):
    def function(s, a, x):
        combine = gated(with_pullback(rule))
        return with_gradient(jax.vmap(lambda a, x: s(combine, (a, x))[1], (None, 0)))(a, x)

    assert ("jax" not in check(function, *data((6, 3), (4, 6, 3)))) == is_linear


def test_a_rule_that_is_not_linear_in_its_tangent_has_a_forward_mode(check):
    def function(s, a, x):
        return jax.jvp(partial(s, gated(with_tangent(jnp.nan_to_num))), ((a, x),), ((x, a),))

    check(function, *data((5, 3), (5, 3)))


def test_a_second_derivative_of_a_loop_follows_the_rules(on_cpu):
    identity, x = with_tangent(lambda dx: 2 * dx), data(5)[0] + 1
    ours, theirs = (partial(s, lambda p, q: identity(p * q)) for s in (scan, lax.associative_scan))

    def second(f, x):
        return jax.jvp(jax.grad(lambda x: (f(x) ** 2).sum()), (x,), (x,))

    def in_a_loop(x):
        return lax.scan(lambda x, _: (ours(x), None), x, length=2)[0]

    expected = quickly(partial(second, lambda x: theirs(theirs(x))), x)
    assert_same(quickly(partial(second, in_a_loop), x), expected)


def test_accelerate_leaves_a_rule_that_mixes_steps_to_jax(on_cpu, tune):
    combine = gated(with_pullback(lambda g: g / (1 + jnp.linalg.norm(g))))
    function, elems = with_gradient(lambda x: lax.associative_scan(combine, x)), data(9, 9)
    tune(ALWAYS)
    assert_same(quickly(jaxgpu.accelerate(function), elems), quickly(function, elems))

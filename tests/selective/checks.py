"""These checks compare `selective_scan` and its derivatives with the loop in float64."""

from functools import partial

import jax

import jaxgpu
from tests.checks import run_route
from tests.selective.oracles import assert_near, exactly, like, loop, with_vjp


def functions(**options):
    """Returns jaxgpu's function and the loop, each of which takes a dict of arguments."""
    options = {"delta_softplus": True, "return_state": True} | options
    return [partial(_called, each, **options) for each in (jaxgpu.selective_scan, loop)]


def _called(function, x, **options):
    return function(**x, **options)


def with_jvp(function):
    return lambda x, tangents: jax.jvp(function, [x], [tangents])


def check_gradient(x, limit=None, **options):
    """Checks the results and every argument's cotangent, and that the kernels compute them."""
    ours, exact = functions(**options)
    cotangent = like(jax.eval_shape(ours, x))
    got = run_route(with_vjp(ours), x, cotangent)
    assert_near(got, exactly(with_vjp(exact), x, cotangent), limit)
    return got


def check_tangent(x, limit=None, **options):
    ours, exact = map(with_jvp, functions(**options))
    assert_near(run_route(ours, x, like(x)), exactly(exact, x, like(x)), limit)

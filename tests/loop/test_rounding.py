"""A compiled loop rounds no worse than `lax.scan`, and never rounds one number in two ways."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jaxgpu
from jaxgpu._loop.tuning import Tuning
from tests.accelerate.checks import on_the_cpu
from tests.checks import assert_close, random, run_kernels
from tests.sweeps import sweep

pytestmark = pytest.mark.usefixtures("kernels")


def ours_and_exact(program, *args, eagerly=False):
    """Returns the results of `program(jaxgpu.scan, ...)`, and those of `lax.scan` in float64."""
    with on_the_cpu(), jax.enable_x64(True), jax.disable_jit(eagerly):
        exact = jax.jit(partial(program, lax.scan))(*(np.asarray(x, np.float64) for x in args))
    return run_kernels(jaxgpu.accelerate(partial(program, jaxgpu.scan)), *args), np.asarray(exact)


@jax.custom_vjp
def rectified(x):
    return jnp.maximum(x, 0)


rectified.defvjp(lambda x: (rectified(x), (x, rectified(x))), lambda r, g: (g * (r[0] == r[1]),))


@pytest.mark.parametrize("rectify", [lambda x: jnp.maximum(x, 0), rectified])
@pytest.mark.parametrize("derivative", sweep([jax.jacrev], [jax.grad]))
def test_a_derivative_that_compares_its_residuals(rectify, derivative):
    def program(scan, a, xs):
        def step(a, h, x):
            h = rectify(a * h + x * jnp.exp(x / 4))
            return h, h

        def loss(a):
            squares = jnp.sum(scan(partial(step, a), jnp.zeros_like(a), xs)[1] ** 2, 0)
            return squares.sum() if derivative is jax.grad else squares

        return derivative(loss)(a)

    # XLA's own loop can round the two residuals of `rectified` differently.
    args = np.full(8, 0.7, "float32"), random((20, 8), "float32")
    assert_close(*ours_and_exact(program, *args, eagerly=True), 1e-5)


def test_two_phases_that_compute_one_number_agree(tune):
    def rises(h, x):
        u = x * jnp.exp(x) + 0.3
        return jnp.maximum(-abs(h), u), u == jnp.maximum(-abs(h), u)

    tune(Tuning(schedules=("staged",), splits=(True,)))
    xs = abs(random((300, 64), "float32"))
    assert run_kernels(lambda xs: jaxgpu.scan(rises, xs[0], xs)[1], xs).all()


def test_a_product_equals_itself_for_all_its_readers():
    def step(h, x):
        scores = h * x
        return 1 + abs(x), (scores - scores.max(-1, keepdims=True) == 0).any(-1)

    xs = random((20, 64, 4), "float32")
    assert run_kernels(lambda xs: jaxgpu.scan(step, xs[0], xs)[1], xs).all()


@pytest.mark.parametrize(
    "added",
    [
        lambda total, h, x: total + (h.mean() - x[0]),
        lambda total, h, x: total + h.sum() - x.sum(),
        lambda total, h, x: total + (h * jnp.tile(jnp.array([1, -1], h.dtype), 32)).sum(),
    ],
    ids=["within a term", "between terms", "between lanes"],
)
def test_a_long_sum_whose_terms_cancel(added):
    def program(scan, xs):
        def step(carry, x):
            h, total = carry
            return ((h + x) / 2, added(total, h, x)), None

        return scan(step, (xs[0] + 1, jnp.zeros((), xs.dtype)), xs)[0][1]

    got, exact = ours_and_exact(program, 300 + random((20000, 64), "float32") / 8)
    # One rounding of a lane's total is 0.25, and a plain running sum is off by tens.
    assert abs(got - exact) < 3


def test_an_infinite_total_stays_infinite():
    def step(carry, x):
        return (carry[0] + x, carry[1] + carry[0].sum()), None

    xs = jnp.ones((9, 64)).at[3, 5].set(jnp.inf)
    assert run_kernels(lambda xs: jaxgpu.scan(step, (xs[0], 0.0), xs)[0][1], xs) == np.inf

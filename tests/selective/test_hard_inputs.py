"""These tests give `selective_scan` the inputs that a scan over chunks or tiles can get wrong.

They all have one shape, so that the emulator compiles few kernels. A GPU cuts it into chunks.
"""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.checks import run_route
from tests.selective.checks import check_gradient, functions
from tests.selective.oracles import arguments, assert_near, exactly, like, with_vjp
from tests.sweeps import sweep

pytestmark = pytest.mark.usefixtures("every_platform")
LENGTH, CUT = 600, 333
SEQUENCES = ("u", "delta", "B", "C", "z")


def inputs():
    return arguments((LENGTH, 6), 4)


def reset_at(*steps):
    return np.isin(np.arange(LENGTH), steps)[:, None]


def part(x, steps):
    return {name: each[steps] if name in SEQUENCES else each for name, each in x.items()}


def run(function, x):
    cotangent = like(jax.eval_shape(function, x))
    return run_route(with_vjp(function), x, cotangent), cotangent


@pytest.mark.parametrize("is_packed", [False, True])
def test_two_calls_give_what_one_does(is_packed):
    """The second call goes on from the first's state, or else starts a new document."""
    x, (ours, _) = inputs(), functions(resets=np.zeros((), bool))

    def in_two(x):
        head, state = ours(part(x, slice(CUT)))
        tail, last = ours(part(x, slice(CUT, None)) | {"h0": state * (not is_packed)})
        return jnp.concatenate([head, tail]), last

    whole, exact = functions(resets=reset_at(CUT) & is_packed)
    (split, cotangent), (joined, _) = run(in_two, x), run(whole, x)
    expected = exactly(with_vjp(exact), x, cotangent)
    assert_near([split, joined], [expected, expected])


@pytest.mark.parametrize("poison", [np.nan, np.inf])
def test_nothing_passes_a_reset_in_either_direction(poison):
    x, (ours, _) = inputs(), functions(resets=reset_at(100, CUT))
    (clean, _), cotangent = run(ours, x)[0], like(jax.eval_shape(ours, x))
    expected = run_route(with_vjp(ours), x, cotangent)[1]
    x["u"][150] = x["delta"][200] = cotangent[0][300] = x["B"][CUT - 2] = x["C"][101] = poison
    (y, last), cotangents = run_route(with_vjp(ours), x, cotangent)
    others = np.r_[:100, CUT:LENGTH]
    assert not np.isfinite(y[CUT - 1]).any()
    np.testing.assert_array_equal(y[others], clean[0][others])
    np.testing.assert_array_equal(last, clean[1])
    np.testing.assert_array_equal(cotangents["h0"], expected["h0"])
    for name in SEQUENCES:
        np.testing.assert_array_equal(cotangents[name][others], expected[name][others])


@pytest.mark.parametrize("size", [1e9, 100.0])
def test_a_huge_step_forgets_the_state_and_later_steps_are_exact(size):
    x = inputs()
    x["A"] -= 1
    x["delta"][CUT], x["u"][CUT] = size - x["delta_bias"], 1 / size
    (y, _), _ = check_gradient(x, resets=reset_at())
    _, exact = functions(resets=reset_at(CUT))
    assert_near(y[CUT:], exactly(exact, x)[0][CUT:])


def test_tiny_steps_keep_their_relative_accuracy():
    x = inputs()
    x |= {"delta_bias": x["delta_bias"] - 20, "h0": x["h0"] * 0, "D": x["D"] * 0}
    check_gradient(x, 1e-5, resets=reset_at())


def test_a_rate_of_minus_infinity_forgets_at_once():
    x, (ours, exact) = inputs(), functions(resets=reset_at())
    x["A"][:, 0] = -np.inf
    assert_near(run(ours, x)[0][0], exactly(exact, x))


def test_gates_whose_product_overflows_leave_small_states_finite():
    x, (ours, exact) = inputs(), functions(resets=reset_at())
    x["u"][:-2], x["h0"][:] = 0, 0
    x["A"], x["delta"] = np.ones_like(x["A"]), 8 - 0 * x["delta"] - x["delta_bias"]
    assert_near(run(ours, x)[0][0], exactly(exact, x), 1e-5)


@pytest.mark.parametrize("reverse", sweep([False], [True]))
def test_without_an_initial_state_the_first_gate_is_ignored(reverse):
    """`accelerate` relies on this, since JAX's associative scan ignores the first gate."""
    x, (ours, exact) = arguments((9, 6), 4, optional=()), functions(reverse=reverse)
    x["A"], x["delta"][-reverse] = np.full_like(x["A"], 0.1), 1000
    x["A"][:, 0] = -np.inf
    assert_near(run_route(ours, x), exactly(exact, x))


def test_extreme_output_gates_stay_finite():
    x = inputs()
    x["z"][::2] *= 200
    check_gradient(x, resets=reset_at())

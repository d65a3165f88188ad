"""These tests compare the filters' derivatives and mapped forms with those of a plain loop."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads
from scipy import signal

import jaxgpu
from tests.checks import assert_close, random
from tests.filter.oracles import arguments, cascade, loop, ours, stable
from tests.sweeps import sweep

pytestmark = pytest.mark.usefixtures("any_platform", "x64")


def assert_all_close(got, expected, tolerance=1e-10):
    for own, theirs in zip(*map(jax.tree.leaves, (got, expected)), strict=True):
        assert own.dtype == theirs.dtype
        assert_close(own, theirs, tolerance)


def like(tree, seed):
    leaves, structure = jax.tree.flatten(tree)
    return structure.unflatten(random(x.shape, x.dtype, seed + i) for i, x in enumerate(leaves))


def derivatives(function, args):
    """Returns the JVP and the VJP in all the arguments."""
    results, tangents = jax.jvp(function, args, like(args, 10))
    return tangents, jax.vjp(function, *args)[1](like(results, 20))


CASES = pytest.mark.parametrize(
    ("sections", "order", "dtype", "coefficients"),
    sweep(
        [(5, 2, "float64", None), (1, 3, "complex128", "complex128"), (1, 34, "float64", None)],
        [
            (1, 1, "float64", None),
            (3, 2, "complex128", None),
            (3, 2, "complex128", "complex128"),
            (1, 5, "float64", None),
            (1, 18, "complex128", "complex128"),
        ],
    ),
)


@CASES
def test_first_derivatives(sections, order, dtype, coefficients):
    args = arguments((2, 45), sections, order, dtype, coefficients)
    got, expected = (jax.jit(functools.partial(derivatives, f))(args) for f in (ours, loop))
    assert_all_close(got, expected, 1e-9)


@pytest.mark.parametrize("moving", sweep([(0,), (2,)], [((1,),), ((1, 2),), ((0, 2),)]))
@pytest.mark.parametrize("result", [0, 1])
def test_derivatives_of_one_result_in_some_arguments(moving, result):
    args = arguments((2, 20), 2)
    args = tuple(x.astype("float64") for x in args)

    def some(function):
        def of_moving(*values):
            given = dict(enumerate(args)) | dict(zip(moving, values, strict=True))
            return function(*given.values())[result]

        return jax.jit(lambda: derivatives(of_moving, tuple(args[i] for i in moving)))()

    assert_all_close(some(ours), some(loop))


@pytest.mark.parametrize(
    ("outer", "inner", "order"),
    sweep(
        [(jax.jacrev, jax.jacrev, 2), (jax.jacrev, jax.jacfwd, 1)],
        [
            (jax.jacfwd, jax.jacrev, 3),
            (jax.jacrev, jax.jacrev, 3),
            (jax.jacfwd, jax.jacrev, 2),
            (jax.jacfwd, jax.jacfwd, 2),
            (jax.jacrev, jax.jacfwd, 2),
        ],
    ),
)
def test_second_derivatives(outer, inner, order):
    args = arguments((2, 6), 2 if order == 2 else 1, order, "float64")

    def hessian(function):
        def loss(args):
            return sum(jnp.sum(jnp.sin(0.1 * y)) for y in function(*args))

        return jax.jit(outer(inner(loss)))(args)

    assert_all_close(hessian(ours), hessian(loop))


def test_the_gradient_in_the_signal_has_derivatives_in_the_coefficients():
    rows, x, zi = arguments((2, 9), 2, 2, "float64")

    def found(function):
        def pulled(rows):
            return jax.vjp(functools.partial(function, rows), x, zi)[1]((x, zi))

        return jax.jit(lambda rows: derivatives(pulled, (rows,)))(rows)

    assert_all_close(found(ours), found(loop))


def test_gradients_in_the_leading_coefficient_and_in_zeros_are_finite_differences():
    b, a, x = np.array([0.0, 1.0, 0.0]), np.array([2.0, 0.0, 0.5]), random(30, "float64")
    got = jax.grad(lambda *ba: jnp.sum(jaxgpu.lfilter(*ba, x) ** 2), (0, 1))(b, a)

    def loss(both):
        return np.sum(signal.lfilter(both[:3], both[3:], x) ** 2)

    steps = 1e-6 * np.eye(6)
    expected = [(loss(np.r_[b, a] + h) - loss(np.r_[b, a] - h)) / 2e-6 for h in steps]
    assert_close(np.concatenate(got), np.array(expected), 1e-8)


def test_a_filter_is_linear_in_its_signal_and_state():
    rows, x, zi = arguments((3, 17), 2, 2, "complex128")
    got = jax.linear_transpose(functools.partial(ours, rows), x, zi)((x, zi))
    assert_all_close(got, jax.vjp(functools.partial(loop, rows), x, zi)[1]((x, zi)))


@pytest.mark.parametrize(("outer", "inner"), sweep([((0, None), (None, 1))], [((None, 0), (0, 1))]))
def test_nested_vmap_gives_lines_their_own_filters(outer, inner):
    rows, x = np.stack([stable(2, seed=i) for i in range(3)]), random((3, 40, 3), "float64")
    x = x if outer[1] == 0 else x[0]

    def mapped(function):
        def value(rows, x):
            return function(rows, x, jnp.zeros((2, 2)))[0]

        both = jax.vmap(jax.vmap(value, inner), outer)
        return jax.jit(lambda *args: (both(*args), derivatives(both, args)))(rows, x)

    assert_all_close(mapped(ours), mapped(loop))


def test_a_list_may_hold_traced_coefficients():
    x = random(50, "float64")
    smooth = jax.jit(jax.vmap(lambda pole: jaxgpu.lfilter([1 - pole], [1, -pole], x)))
    expected = [signal.lfilter([1 - pole], [1, -pole], x) for pole in (0.2, 0.9)]
    assert_close(smooth(np.array([0.2, 0.9])), np.array(expected), 1e-14)


COMPOSED = {
    "sosfiltfilt": lambda rows, x: jaxgpu.sosfiltfilt(rows, x),
    "gust": lambda rows, x: jaxgpu.filtfilt(rows[0, :3], rows[0, 3:], x, method="gust", irlen=9),
    "filtfilt": lambda rows, x: jaxgpu.filtfilt(rows[0, :3], rows[0, 3:], x, padtype="even"),
    "finite": lambda rows, x: jaxgpu.lfilter(rows[0], rows[0, 3], x, zi=x[:, :5]),
    "steady": lambda rows, x: jaxgpu.sosfilt_zi(rows),
}


@pytest.mark.parametrize("name", sweep(["sosfiltfilt"], list(COMPOSED)[1:]))
def test_composed_functions_have_the_derivatives_of_finite_differences(name):
    args = stable(2, radius=0.6), random((2, 25), "float64")
    check_grads(jax.jit(COMPOSED[name]), args, 1, eps=1e-6, atol=1e-5, rtol=1e-5)


def test_known_coefficients_keep_their_precision_in_derivatives_without_64_bit_mode():
    b, a = signal.butter(5, 0.01)
    x, g = (random(3000, "float32", seed) for seed in (0, 1))
    with jax.enable_x64(False):
        d_x, gain = jax.grad(lambda x, k: jaxgpu.lfilter(k * b, a, x) @ g, (0, 1))(x, 1.0)
    assert_close(d_x, signal.lfilter(b, a, g[::-1])[::-1], 1e-6)
    assert_close(gain, np.array(cascade([np.r_[b, a]], x)[0] @ g), 1e-5)


def test_a_zero_phase_filter_transforms_without_64_bit_mode():
    sos, x = signal.butter(3, 0.1, output="sos"), random((2, 40), "float32")
    matrix = signal.sosfiltfilt(sos, np.eye(40))
    function = functools.partial(jaxgpu.sosfiltfilt, sos)
    with jax.enable_x64(False):
        for each in function, jax.jit(function), jax.vmap(jax.jit(function)):
            assert_close(jax.vjp(each, x)[1](x)[0], x @ matrix.T, 2e-6)
            assert_close(jax.linear_transpose(each, x)(x)[0], x @ matrix.T, 2e-6)

"""These tests check derivatives and `vmap` of compiled combines, alone and nested."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import checkify
from jax.experimental.jet import jet

from benchmarks.combines import argmax, log_affine, matrix_affine, matrix_product
from tests.associative.checks import (
    assert_has_kernels,
    assert_same,
    check,
    data,
    in_turn,
    loss,
    quickly,
    routes,
    scaled,
    scan,
    with_gradient,
)
from tests.sweeps import sweep

MAPS = data((5, 2, 2), (5, 2))
X, C = data((5, 3), (3,))
Z = data((5, 2, 2), (5, 2), dtype="complex64")
(FLAGS,) = data((5, 1), dtype="bool")


def on_gpu(*values):
    return pytest.param(*values, marks=pytest.mark.gpu)


def check_with_kernels(function, *arguments, name=None):
    order = 2 if name in ("hessian", "second") else 1
    assert_has_kernels(partial(function, scan), *arguments, order=order)
    check(function, *arguments)


@pytest.mark.parametrize("reverse", sweep([True], [False]))
def test_gradients(reverse):
    check_with_kernels(
        lambda s, x: with_gradient(partial(s, matrix_affine, reverse=reverse))(x), MAPS
    )


@pytest.mark.parametrize(("length", "reverse"), sweep([(2, True), (7, False)], [(12, True)]))
def test_a_gradient_that_depends_on_the_grouping_is_that_of_jax(length, reverse):
    def function(s, decay, x):
        return s(lambda a, b: jnp.maximum(decay * a, b), x, reverse, 1)

    check(function, 1.0, *data((3, length)), gradient=True, oracle=lax.associative_scan)


def _conjugating(earlier, later):
    return earlier[0] ^ later[0], jnp.where(later[0], earlier[1].conj(), earlier[1]) * later[1]


def _rotating(earlier, later):
    return earlier[0] + later[0], jnp.exp(1j * later[0]) * earlier[1] + later[1]


@pytest.mark.parametrize(
    ("fn", "elems"),
    [
        (_conjugating, (FLAGS, Z[1])),
        (_rotating, (X[:, :1], Z[1])),
        (argmax, (X, np.arange(15, dtype="int32").reshape(5, 3))),
        on_gpu(matrix_product, Z[0]),
        on_gpu(log_affine, (X[:, :1], X)),
        on_gpu(jax.checkpoint(matrix_affine), MAPS),
    ],
)
def test_mixed_types_and_independent_axes(fn, elems):
    check_with_kernels(lambda s, x: with_gradient(partial(s, fn))(x), elems)


def _linearized(f, x):
    return jax.linearize(f, x)[1](x)


def _second(f, x):
    return jax.grad(lambda x: loss(jax.grad(lambda x: loss(f(x)))(x)))(x)


def _in_a_branch(f, x):
    return jax.grad(lambda x: lax.cond(x[0] < 9, lambda: loss(jax.checkpoint(f)(x)), x.sum))(x)


def _in_a_loop(f, x):
    return lax.scan(lambda x, _: (f(x)[-1], None), x, length=2)[0]


TRANSFORMATIONS = {
    "linearize": _linearized,
    "hessian": lambda f, x: jax.hessian(lambda x: loss(f(x)))(x),
    "branch": _in_a_branch,
    "loop": lambda f, x: jax.jacrev(partial(_in_a_loop, jax.jit(f)))(x),
    "jacfwd": lambda f, x: jax.jacfwd(f)(x),
    "second": _second,
}


@pytest.mark.parametrize(
    "name", sweep(["hessian", "loop", on_gpu("second")], ["linearize", "branch"])
)
def test_derivatives_in_a_closed_over_array(name):
    def function(s, c):
        return TRANSFORMATIONS[name](lambda c: s(scaled(c), X), c)

    check_with_kernels(function, C, name=name)


@pytest.mark.parametrize("name", ["jacfwd", *map(on_gpu, ["linearize", "hessian", "second"])])
def test_derivatives_in_one_leaf(name):
    def function(s, b):
        return TRANSFORMATIONS[name](lambda b: s(matrix_affine, (MAPS[0], b))[1], b)

    check_with_kernels(function, MAPS[1], name=name)


def test_a_second_derivative_of_a_loop(on_cpu):
    """JAX inlines the `custom_jvp` in this case, so the primitive's own JVP rule runs."""

    def function(s, c):
        return _second(partial(_in_a_loop, lambda c: s(scaled(c), X)), c)

    check(function, C)


def test_a_scan_that_is_linear_in_one_leaf_has_a_transpose(on_cpu):
    def linear(s, b):
        return s(matrix_affine, (MAPS[0], b))[1]

    got = quickly(jax.linear_transpose(partial(linear, scan), MAPS[1]), MAPS[1])
    assert_same(got, quickly(lambda b: jax.vjp(partial(linear, in_turn), b)[1](b), MAPS[1]))


def test_nested_vmap():
    def function(s, a, b):
        inner = jax.vmap(lambda a, b: s(matrix_affine, (a, b)), (None, 2))
        return with_gradient(jax.vmap(inner, (1, None)))(a, b)

    check_with_kernels(function, *data((5, 3, 2, 2), (5, 2, 4)))


@pytest.mark.parametrize("states", [2, 17])
@pytest.mark.parametrize("axes", sweep([(1, 2), (None, 1)], [((3, None),)]))
def test_a_derivative_of_a_jitted_vmap(on_cpu, states, axes):
    """JAX fixes the results' mapped axes before it traces the derivative, which must match."""

    def function(s, a, b):
        mapped = jax.vmap(jax.jit(lambda a, b: s(matrix_affine, (a, b))), axes)
        return jax.jvp(jax.jit(mapped), (a, b), (a, b))

    maps = data((2, states, states), (2, states))
    pairs = zip(maps, axes, strict=True)
    check(function, *(x if axis is None else np.stack([x, -2 * x], axis) for x, axis in pairs))


def test_a_mapped_axis_between_the_independent_axes_and_the_matrices(on_cpu):
    def function(s, x):
        return jax.vmap(lambda x: jax.jvp(partial(s, matrix_product), (x,), (x,)), 2)(x)

    check(function, *data((4, 5, 3, 2, 2)))


def test_vmap_over_nothing(on_cpu):
    assert jax.jit(jax.vmap(lambda c: scan(scaled(c), X)))(C[:0]).shape == (0, 5, 3)


def test_a_reset_stops_a_nan(on_cpu):
    def fn(earlier, later):
        return earlier[0] | later[0], jnp.where(later[0], later[1], later[1] @ earlier[1])

    def function(s, x):
        flags = np.arange(5)[:, None, None] == 2
        return jax.jvp(lambda x: s(fn, (flags, x))[1][2:], (x,), (x,))

    x = MAPS[0].copy()
    x[0], x[1] = np.inf, np.nan
    check(function, x)


@pytest.mark.parametrize(("states", "route"), [(2, "cuda"), (17, "jax")])
def test_jet_and_checkify(on_cpu, states, route):
    def series(s, x):
        return jet(partial(s, matrix_product), (x,), ((x, x),))

    (x,), function = data((3, states, states)), partial(scan, matrix_product)
    assert routes(function, x) == {route}
    assert_same(series(scan, x), quickly(partial(series, lax.associative_scan), x))
    checked = jax.jit(checkify.checkify(function, checkify.float_checks))
    assert checked(x)[0].get() is None
    assert "nan" in checked(np.copysign(np.inf, x))[0].get()


def test_under_strict_settings():
    def function(c, x, z):
        return scan(scaled(c), x), scan(matrix_product, z)

    with (
        jax.numpy_rank_promotion("raise"),
        jax.numpy_dtype_promotion("strict"),
        jax.enable_checks(True),
        jax.checking_leaks(),
    ):
        mapped = jax.jit(jax.vmap(with_gradient(function), (0, None, None)))
        mapped.trace(X[:, None], X, Z[0]).lower(lowering_platforms=("cpu",))

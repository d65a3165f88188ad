"""These tests check the combines of Kalman filters and smoothers, and of a Riccati recursion."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from benchmarks.combines import kalman, kalman_data
from jaxgpu._measure import random_array
from jaxgpu._program.model import Role
from tests.associative.checks import (
    assert_has_kernels,
    assert_same,
    check,
    in_turn,
    quickly,
    scan,
    with_gradient,
)
from tests.checks import programs_of
from tests.sweeps import each_combination


@jax.vmap
def filtering(earlier, later):
    (a1, b1, c1, j1, e1), (a2, b2, c2, j2, e2) = earlier, later
    eye = jnp.eye(len(b1), dtype=b1.dtype)
    forward = jnp.linalg.solve((eye + c1 @ j2).T, a2.T).T
    backward = jnp.linalg.solve((eye + j2 @ c1).T, a1).T
    return (
        forward @ a1,
        forward @ (b1 + c1 @ e2) + b2,
        forward @ c1 @ a2.T + c2,
        backward @ j2 @ a1 + j1,
        backward @ (e2 - j2 @ b1) + e1,
    )


@jax.vmap
def smoothing(later, earlier):
    (e1, g1, l1), (e2, g2, l2) = later, earlier
    return e2 @ e1, e2 @ g1 + g2, e2 @ l1 @ e2.T + l2


# Each combine takes these parts of a filter's element.
COMBINES = {
    "filter": (filtering, [0, 1, 2, 3, 4]),
    "smoother": (smoothing, [0, 1, 2]),
    "Riccati": (kalman, [0, 2, 3]),
}


def problem(name, states, dtype, steps):
    (combine, parts), (a, c, j) = COMBINES[name], kalman_data((steps,), states)
    b, e = (random_array((steps, states), "float32", seed) for seed in (1, 2))
    return combine, tuple(np.asarray((a, b, c, j, e)[i], dtype) for i in parts)


@each_combination(
    name=COMBINES,
    states=[2, 4, 8],
    dtype=["float32", "float64"],
    quick=[("filter", 2, "float32"), ("smoother", 2, "float64"), ("Riccati", 2, "float64")],
)
def test_values_and_gradients(any_platform, x64, name, states, dtype):
    combine, elems = problem(name, states, dtype, 37)

    def function(s, elems):  # A filter's combine is associative only for symmetric covariances.
        a, *rest = elems
        return s(combine, (a, *((x + x.mT) / 2 if x.ndim == 3 else x for x in rest)))

    ours, theirs = (with_gradient(partial(function, s)) for s in (scan, in_turn))
    assert_has_kernels(ours, elems)
    assert_same(quickly(ours, elems), quickly(theirs, elems), 200 * np.finfo(dtype).eps)


@pytest.mark.parametrize("is_traced", [False, True])
def test_a_closed_over_identity_is_no_part_of_the_state(is_traced):
    made_before = jnp.eye(3)

    def scanned(x):
        eye = jnp.eye(3) if is_traced else made_before
        return scan(lambda a, b: (eye + b) @ (eye + a) - eye, x)

    programs = programs_of(with_gradient(jax.jit(scanned)), np.zeros((9, 3, 3), "float32"))
    assert [len(program.with_role(Role.INPUT)) for program in programs] == [1, 2]


@pytest.mark.parametrize("k", [-1, 0, 1])
def test_only_the_main_diagonal_makes_an_identity(on_cpu, k):
    def function(s, x):
        diagonal = jnp.eye(2, k=k)
        return s(lambda a, b: b @ diagonal @ a, x)

    check(function, random_array((5, 2, 2), "float32"))


@pytest.mark.parametrize("target", ["sm_75", "sm_86"])
def test_a_gradient_fits_a_small_card(target):
    combine, elems = problem("filter", 4, "float32", 100)
    assert len(programs_of(with_gradient(partial(scan, combine)), elems, target=target)) == 2


@pytest.mark.parametrize("name", COMBINES)
def test_the_largest_states_get_a_kernel(x64, name):
    combine, elems = problem(name, 8, "float64", 37)
    assert_has_kernels(partial(scan, combine), elems)

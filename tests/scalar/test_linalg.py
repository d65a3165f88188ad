"""These tests check the scalar compiler's rules for small matrices and for sorts."""

import itertools
import math
from functools import partial

import jax
import jax.numpy as jnp
import jax.scipy.linalg as jsl
import numpy as np
import pytest
import scipy.linalg
import scipy.stats
from jax import lax

from jaxgpu._scalar.ir import Unsupported, reached
from tests.checks import assert_close, random
from tests.scalar.checks import interpreted, lowered, run_once, scan_entries, scanned_once
from tests.sweeps import sweep

pytestmark = pytest.mark.usefixtures("x64")


def compiled(function, *arrays):
    """Returns the results of a function by its nodes, and which axes of each array are independent.

    The compiler sees the function mapped over one step. Each result has a slot of its own among
    the arguments, and so its axes follow those of the arrays in the list.
    """
    results = jax.tree.leaves(jax.eval_shape(function, *arrays))
    leaves = [x[None] for x in (*arrays, *(np.zeros(y.shape, y.dtype) for y in results))]

    def fn(earlier, _):
        given = earlier[: len(arrays)]
        return [*given, *jax.tree.leaves(jax.vmap(function)(*given))]

    jaxpr, constants = lowered(fn, leaves)
    values = [y[0] for y in interpreted(jaxpr, constants, leaves, leaves)[len(arrays) :]]
    inputs = jaxpr.inputs[: len(leaves)]
    return values, [tuple(label is not None for label in x.labels[1:]) for x in inputs]


def mapped(function, *arrays):
    """Returns the results for each index of the first axis, which must prove independent."""
    values, independent = compiled(jax.vmap(function), *arrays)
    assert all(axes[0] for axes in independent)
    return values


def wide(x):
    return x.astype(np.promote_types(x.dtype, np.float64))


def tolerance(dtype):
    return 200 * np.finfo(dtype).eps


def general(shape, dtype, seed=0):
    """Returns well-conditioned matrices, which need pivoting since their first entry is zero."""
    n, rng = shape[-1], np.random.default_rng(seed)
    a = (random(shape, dtype, seed) + 2 * n * np.eye(n, dtype=dtype)).reshape(-1, n, n)
    a[:, -1, 0] *= n == 1
    return np.stack([x[[n - 1, *rng.permutation(n - 1)]] for x in a]).reshape(shape)


def positive(a):
    return a @ a.conj().swapaxes(-1, -2)


def log_density(stats):
    return lambda a, b: stats.multivariate_normal.logpdf(b.real.T[0], b.real.T[1], positive(a.real))


def by_factors(linalg, trans):
    return lambda a, b: linalg.lu_solve(linalg.lu_factor(a), b, trans)


def functions(numpy, linalg, stats):
    return {
        "solve": numpy.linalg.solve,
        "vector": lambda a, b: linalg.solve(a, b[:, 0]),
        "inv": lambda a, b: numpy.linalg.inv(a),
        "det": lambda a, b: numpy.linalg.det(a),
        "slogdet": lambda a, b: numpy.stack(numpy.linalg.slogdet(a)),
        "cholesky": lambda a, b: numpy.linalg.cholesky(positive(a)),
        "pos": lambda a, b: linalg.solve(positive(a), b, assume_a="pos"),
        "cho_solve": lambda a, b: linalg.cho_solve(linalg.cho_factor(positive(a)), b),
        "triangular": lambda a, b: linalg.solve_triangular(positive(a), b),
        "lu_solve": by_factors(linalg, 0),
        "adjoint": by_factors(linalg, 2),
        "logpdf": log_density(stats),
    }


OURS, THEIRS = functions(jnp, jsl, jax.scipy.stats), functions(np, scipy.linalg, scipy.stats)


@pytest.mark.parametrize(
    ("n", "dtype"), sweep([(4, "float32")], [(1, "float64"), (3, "complex64"), (8, "complex128")])
)
@pytest.mark.parametrize("name", OURS)
def test_each_function_agrees_with_scipy(name, n, dtype, on_cpu):
    a, b = general((3, n, n), dtype), random((3, n, 2), dtype, 1)
    (got,) = mapped(OURS[name], a, b)
    assert_close(got, np.stack(list(map(THEIRS[name], wide(a), wide(b)))), tolerance(dtype))


@pytest.mark.parametrize(
    ("shape", "dtype"), [((8, 8), "float64"), ((5, 3), "complex128"), ((2, 4), "float64")]
)
def test_the_pivots_are_those_of_lapack(shape, dtype, on_cpu):
    a = random((3, *shape), dtype)
    a[1, :, 0] = (-1) ** np.arange(shape[0])  # The first of equal sizes wins.
    a[2, :, 0] = 0  # A zero pivot leaves its column alone.

    def factors(a):
        lu, pivots, permutation = lax.linalg.lu(a)
        return lu, pivots, permutation, lax.linalg.lu_pivots_to_permutation(pivots, len(a))

    (lu, *indices), (expected, pivots, permutation) = mapped(factors, a), lax.linalg.lu(a)
    assert_close(lu, expected, tolerance(dtype))
    for ours, theirs in zip(indices, [pivots, permutation, permutation], strict=True):
        np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize("left_side", [False, True])
def test_a_triangular_solve_reads_its_triangle_and_keeps_right_hand_sides_apart(left_side, on_cpu):
    a, b = positive(general((3, 3), "complex128")), random((3, 3), "complex128", 1)
    for lower, transposes, conjugates, unit in itertools.product([False, True], repeat=4):
        is_read = (np.tril if lower else np.triu)(np.ones((3, 3), bool)) & ~(
            unit & np.eye(3, dtype=bool)
        )
        matrix = a * is_read + unit * np.eye(3)
        matrix = matrix.T if transposes else matrix
        inverse = np.linalg.inv(matrix.conj() if conjugates else matrix)
        solve = partial(
            lax.linalg.triangular_solve,
            left_side=left_side,
            lower=lower,
            transpose_a=transposes,
            conjugate_a=conjugates,
            unit_diagonal=unit,
        )
        (got,), independent = compiled(solve, np.where(is_read, a, np.nan), b)
        assert_close(got, inverse @ b if left_side else b @ inverse, 1e-13)
        assert independent == [(False, False), *[(not left_side, left_side)] * 2]


def test_singular_matrices_and_nans_give_what_jax_gives(on_cpu):
    a = np.repeat(general((1, 4, 4), "float64"), 4, axis=0)
    a[0], a[1, :, 2], a[2], a[3, 1, 1] = 0, 0, 2, np.nan

    def function(a):
        return jnp.linalg.inv(a), jnp.linalg.det(a), *jnp.linalg.slogdet(a)

    inverse, det, sign, log = mapped(function, a)
    assert not np.isfinite(inverse).all(axis=(1, 2)).any()
    np.testing.assert_array_equal([det, log], [[0, 0, 0, np.nan], [-np.inf] * 3 + [np.nan]])
    np.testing.assert_array_equal(sign[:3], 0)


def test_pivots_at_the_ends_of_the_range_are_accurate(on_cpu):
    a = np.float32([[[1, 2], [3, 1]]]) * np.float32([[[1e38]], [[1e-37]]])
    assert_close(mapped(jnp.linalg.solve, a, a[..., 1])[0], np.float32([[0, 1]] * 2), 1e-6)


@pytest.mark.parametrize("dtype", sweep(["float64"], ["complex128"]))
def test_cholesky_reads_the_lower_triangle_and_gives_nans_unless_it_is_positive(dtype, on_cpu):
    diagonals = [[4, 9, 1], [-1, 1, 1], [0, 1, 1], [1, 0, 1], [1, 1, 0], [1, np.nan, 1]]
    a = np.stack([np.diag(x) + np.triu(np.full((3, 3), np.nan, dtype), 1) for x in diagonals])
    (got,) = mapped(partial(jnp.linalg.cholesky, symmetrize_input=False), a)
    np.testing.assert_array_equal(got, [np.diag([2, 3, 1]), *[np.tril(a[0] * np.nan)] * 5])


def tangent(function):
    return lambda *xs: jax.jvp(function, xs, tuple(x * x for x in xs))[1]


def gradient(function, argnums=(0, 1)):
    def loss(*xs):
        return sum((abs(y) ** 2).sum() for y in jax.tree.leaves(function(*xs)))

    return jax.grad(loss, argnums)


def check_against_jax(function, *arrays):
    got, independent = compiled(function, *arrays)
    for ours, theirs in zip(got, jax.tree.leaves(run_once(function, *arrays)), strict=True):
        assert_close(ours, theirs, 1e-11)
    return independent


@pytest.mark.parametrize(
    ("name", "n", "dtype"),
    sweep(
        [("solve", 3, "float64"), ("logpdf", 2, "float64")],
        [("det", 4, "float64"), ("adjoint", 2, "complex128"), ("pos", 2, "complex128")],
    ),
)
def test_second_derivatives_keep_the_batch_independent(name, n, dtype, on_cpu):
    a, b = general((n, n, n), dtype), random((n, n, 2), dtype, 1)
    independent = check_against_jax(tangent(gradient(jax.vmap(OURS[name]))), a, b)
    assert all(axes[0] for axes in independent)


def test_the_gradient_of_a_stack_of_determinants_keeps_the_stack_independent(on_cpu):
    independent = check_against_jax(gradient(jnp.linalg.det, 0), general((4, 4, 4), "float64"))
    assert independent[0] == (True, False, False)


def from_the_right(a, b):
    return lax.linalg.triangular_solve(positive(a), b.T).T


SHARING = {
    "solve": (jnp.linalg.solve, lambda f: f),
    "jvp": (OURS["triangular"], tangent),
    "vjp": (jnp.linalg.solve, partial(gradient, argnums=1)),
    "from the right": (from_the_right, lambda f: tangent(tangent(f))),
    "lu_solve": (OURS["lu_solve"], tangent),
}


@pytest.mark.parametrize("name", sweep(["solve", "jvp"], ["vjp", "from the right", "lu_solve"]))
def test_lanes_that_share_a_matrix_stay_independent(name, on_cpu):
    function, transform = SHARING[name]
    for in_axes in (None, 0), (None, 0), (0, 0):
        function = jax.vmap(function, in_axes)
    a, b = general((2, 3, 3), "float64"), random((2, 3, 2, 3, 2), "float64", 1)
    independent = check_against_jax(transform(function), a, b)
    assert independent == [(True, False, False), *[(True, True, True, False, True)] * 2]


def test_matrices_that_share_a_right_hand_side_stay_independent(on_cpu):
    function = jax.vmap(jax.vmap(jnp.linalg.solve, (0, None)), (None, 0))
    independent = check_against_jax(
        function, general((3, 3, 3), "float64"), random((3, 3), "float64")
    )
    assert independent == [(True, False, False), (True, False), (True, True, False)]


@pytest.mark.parametrize(
    ("function", "independent"),
    [
        (lambda x: x.reshape(6, 4).T.reshape(4, 2, 3), (True, True, True)),
        (lambda x: x.reshape(6, 4).T.reshape(4, 3, 2), (False, False, True)),
        (lambda x: x.reshape(6, 4).T.reshape(2, 3, 4), (False, False, False)),
        (lambda x: (x.reshape(6, 4) @ x[0].T).reshape(2, 3, 3), (False, False, False)),
        (lambda x: x.reshape(6, 4)[::-1].reshape(2, 3, 4), (False, False, True)),
    ],
)
def test_merged_axes_are_independent_only_if_they_are_split_alike(function, independent, on_cpu):
    assert check_against_jax(function, random((2, 3, 4), "float64"))[0] == independent


@pytest.mark.parametrize(
    ("dtype", "length", "keys"),
    [("float32", 8, 1), ("complex64", 3, 1), ("float32", 5, 2), ("bool", 2, 2)],
)
def test_a_sort_is_stable_and_in_the_order_of_jax(dtype, length, keys, on_cpu):
    values = np.float32([-np.nan, -np.inf, -1, -0.0, 0, 1, np.inf, np.nan])
    pairs = np.random.default_rng(0).choice(values, (2, length, 200, 2))
    x, y = (pairs.view(dtype) if dtype == "complex64" else pairs.astype(dtype))[..., 0]

    def sort(x, y):
        return lax.sort((x, y, lax.broadcasted_iota(int, x.shape, 0)), 0, num_keys=keys)

    got, independent = compiled(sort, x, y)
    assert set(independent) == {(False, True)}
    for ours, theirs in zip(got, sort(x, y), strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (jnp.linalg.inv, "`lu` for a matrix larger than 8 x 8"),
        (jnp.linalg.cholesky, "`cholesky` for a matrix larger than 8 x 8"),
        (lambda a: jsl.solve_triangular(a, a), "`triangular_solve` for a matrix larger than 8 x 8"),
        (jnp.sort, "`sort` on more than 8 numbers"),
    ],
)
def test_a_larger_array_is_refused_with_the_limit(function, message):
    with pytest.raises(Unsupported, match=message):
        compiled(function, np.eye(9))


def test_a_solve_swaps_the_right_hand_side_without_computing_a_permutation():
    def fn(earlier, later):
        return [jnp.linalg.solve(*earlier, *later)]

    jaxpr, _ = lowered(fn, [np.ones((1, 2, 2))])
    nodes = [jaxpr.graph.nodes[i] for i in reached(jaxpr.graph.nodes, *jaxpr.results)]
    assert {node.dtype.kind for node in nodes} == {"f", "b"}


def test_an_index_that_selects_a_negative_constant_still_wraps(on_cpu):
    def function(x):
        return x[jnp.where(x[0] > 0, -1, 1)], x[jnp.where(x[1] > 0, 7, 0)]

    x = random((8, 4), "float64")
    np.testing.assert_array_equal(mapped(function, x), jax.vmap(function)(x))


def test_a_constant_matrix_of_any_size_is_inverted_ahead_of_the_kernel():
    def combine(x, y):
        return x * y + jnp.linalg.inv(np.eye(9) + math.pi)[0]

    assert [entry.route for entry in scan_entries(combine, np.ones((100, 9)))] == ["cuda"]


def test_a_combine_that_solves_runs_in_a_kernel(every_platform):
    def combine(earlier, later):
        return [jnp.linalg.solve(*earlier, jnp.linalg.cholesky(positive(*later)))]

    a, b = (general((1, 5, 3, 3), "float32", seed) for seed in (0, 1))
    expected = np.linalg.solve(wide(a), np.linalg.cholesky(positive(wide(b))))
    assert_close(scanned_once(combine, [a], [b])[0], expected, tolerance("float32"))

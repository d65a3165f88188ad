"""These tests run the Brent-Kung kernels, forwards and backwards, against `lax.associative_scan`.

The combines are not associative, so any pair that JAX's tree does not combine shows in the results.
"""

from functools import partial

import jax
import jax.numpy as jnp
import pytest
from jax import lax

from jaxgpu._associative import dispatch
from jaxgpu._scan.algorithms import Schedule
from jaxgpu._scan.cuda.tuning import Tuning
from jaxgpu._scan.params import ScanParams
from tests.associative.checks import assert_has_kernels, assert_same, data, quickly
from tests.checks import platform, programs_of, run_kernels
from tests.sweeps import sweep

# These give tiles of 4 or 8 rows, tiles that do a single round, and the default tiles.
SMALL_TILES = Tuning(tree_tile_slots=32, tree_column_bits=3, tree_few_tiles=2)
ONE_ROUND = Tuning(tree_recomputed_cost=0)
TUNINGS = {"small tiles": SMALL_TILES, "one round": ONE_ROUND, "default": Tuning()}
# The lengths lie on both sides of whole tiles. The shapes of one test share their kernels.
SHAPES = [
    (2, 2, 1),
    (3, 3, 2),
    (2, 8, 3),
    (1, 31, 1),
    (5, 32, 1),
    (1, 33, 37),
    (2, 131, 5),
]


def lopsided(earlier, later):
    (a, u), (b, v) = earlier, later
    return jnp.sin(a + 2 * b), 0.5 * b[..., None] * jnp.roll(u, 1, -1) + a[..., None] * 0.25 + v


def exact(combine, leaves, reverse=False, axis=1):
    """Scans as `accelerate` does, whatever the size."""
    flat = lambda earlier, later: list(combine(tuple(earlier), tuple(later)))  # noqa: E731
    leaves = list(map(jnp.asarray, leaves))
    return tuple(dispatch.kernel_scan(flat, leaves, ScanParams(axis, reverse, "auto")).run(*leaves))


def in_float64(function, *arguments):
    """Runs a function with its floating-point arguments in double precision."""
    with jax.enable_x64(True):
        wide = jax.tree.map(lambda x: x if x.dtype == bool else x.astype("float64"), arguments)
        return jax.device_get(quickly(function, *wide))


def with_vjp(scan, leaves, cotangents):
    results, pullback = jax.vjp(scan, leaves)
    return results, pullback(cotangents)


def assert_near(got, expected, tolerance=1e-5):
    rounded = jax.tree.map(lambda x, y: y.astype(x.dtype), got, expected)
    assert_same(got, rounded, tolerance)


@pytest.mark.parametrize("tuning", sweep(["small tiles"], ["one round", "default"]))
def test_every_length_and_layout_in_both_directions(kernels, tune, tuning):
    tune(TUNINGS[tuning])
    for index, shape in enumerate(SHAPES):
        options = {"reverse": bool(index % 2), "axis": 1}
        a, u, *cotangents = data(*[shape, (*shape, 3)] * 2)
        arguments = (a, u), tuple(cotangents)
        ours = partial(with_vjp, partial(exact, lopsided, **options))
        theirs = partial(with_vjp, partial(lax.associative_scan, lopsided, **options))
        schedules = [each.algorithm for each in programs_of(ours, *arguments, target=platform())]
        assert schedules == [Schedule.BRENT_KUNG, Schedule.BRENT_KUNG_BACKWARD]
        assert_near(run_kernels(ours, *arguments), in_float64(theirs, *arguments))


def check_against_jax(function, *arguments, tolerance=1e-5):
    """Checks a function whose first argument is a scan along axis 1, which must get kernels."""
    ours = partial(function, exact)
    assert_has_kernels(ours, *arguments)
    expected = in_float64(partial(function, partial(lax.associative_scan, axis=1)), *arguments)
    assert_near(run_kernels(ours, *arguments), expected, tolerance)


@pytest.mark.parametrize(
    ("dtype", "tolerance"), sweep([("bfloat16", 2**-8), ("float64", 1e-13)], [("float16", 2**-11)])
)
def test_each_precision_rounds_only_its_results(kernels, tune, x64, dtype, tolerance):
    def function(s, a, u):
        return with_vjp(partial(s, lopsided), (a, u), (a, u))

    tune(SMALL_TILES)
    check_against_jax(function, *data((2, 45, 3), (2, 45, 3, 3), dtype=dtype), tolerance=tolerance)


def test_a_captured_array_a_flag_and_a_leaf_that_is_broadcast(kernels, tune):
    def function(s, flags, weights, a, x):
        def scanned(arrays):
            weights, a, x = arrays

            def fn(p, q):
                kept = jnp.sin(p[2]) * weights + q[1] * q[2]
                return p[0] ^ q[0], p[1] / 2 + q[1], jnp.where(q[0], p[1] * q[2], kept)

            return s(fn, (flags, a, x))[2]

        arrays = weights, a, x
        return with_vjp(scanned, arrays, x), jax.jvp(scanned, (arrays,), (arrays,))

    tune(SMALL_TILES)
    (flags,) = data((2, 37, 1), dtype="bool")
    check_against_jax(function, flags, *data((5,), (1, 37, 5), (2, 37, 5)))


def test_a_combine_that_has_only_a_pullback(kernels, tune):
    fn = jax.custom_vjp(lambda p, q: jnp.tanh(p) + q)
    fn.defvjp(lambda p, q: (fn(p, q), q), lambda q, dy: (dy * jnp.cos(q), dy / 2))
    tune(SMALL_TILES)
    check_against_jax(
        lambda s, x: with_vjp(partial(s, lambda p, q: (fn(*p, *q),)), (x,), (x,)),
        *data((3, 21, 2)),
    )

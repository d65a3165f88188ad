"""These tests compare what `associative_scan` takes and returns with JAX's and with a loop."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from benchmarks import combines
from benchmarks.combines import affine, matrix_affine, matrix_product
from tests.associative.checks import assert_same, check, data, in_turn, routes, scaled, scan
from tests.checks import random
from tests.sweeps import sweep

TREE = lax.associative_scan
COMMON = {
    "affine": (affine, combines.affine_data),
    "resets": (combines.resetting_affine, combines.resetting_data),
    "segments": (combines.segmented_sum, combines.segmented_data),
    "argmax": (combines.argmax, combines.argmax_data),
    "logarithms": (combines.log_affine, combines.log_affine_data),
    "matrices": (matrix_product, partial(combines.orthogonal_matrices, n=4)),
    "matrix_affine": (matrix_affine, partial(combines.matrix_affine_data, n=4)),
    "hmm": (combines.log_matrix_product, partial(combines.log_transitions, n=3)),
    "maps": (combines.compose_maps, partial(combines.permutations, n=8)),
}


@pytest.mark.parametrize("name", COMMON)
def test_common_combines_and_their_gradients_get_kernels(name):
    fn, make = COMMON[name]
    elems = jax.eval_shape(lambda: make((100, 6)))

    def pullback(elems):
        results, back = jax.vjp(partial(scan, fn), elems)
        return results, back(jax.tree.map(_as_cotangent, results))

    assert routes(partial(scan, fn), elems) == {"cuda"}
    assert routes(pullback, elems) == {"cuda"}


def _as_cotangent(x):
    return x if x.dtype.kind == "f" else np.zeros(x.shape, jax.dtypes.float0)


@pytest.mark.gpu
@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("name", COMMON)
def test_common_combines(name, reverse):
    fn, make = COMMON[name]
    check(lambda s, x: s(fn, x, reverse), make((131, 6)), gradient=name != "maps")


def test_a_pytree_of_several_ranks_and_types(every_platform):
    def fn(earlier, later):
        starts, (gate, state) = later["starts"], later["map"]
        joined = gate @ earlier["map"][0], (gate @ earlier["map"][1][..., None])[..., 0] + state
        kept = [jnp.where(starts[..., None, None], gate, joined[0])]
        kept += [jnp.where(starts[..., None], state, joined[1])]
        return {"map": kept, "n": earlier["n"] + later["n"], "starts": earlier["starts"] | starts}

    elems = {
        "map": data((3, 31, 2, 2), (3, 31, 2)),
        "n": random((2, 31), "int8"),
        "starts": np.arange(31)[None] % 7 == 3,
    }
    check(lambda s, x: s(fn, x, True, 1), elems)


@pytest.mark.parametrize("length", sweep([2, 3, 31], [1025]))
def test_lengths(on_cpu, length):
    maps = np.random.default_rng(0).permuted(np.tile(np.int32(range(3)), (length, 1)), axis=1)
    check(lambda s, x: s(combines.compose_maps, x, length == 3), maps)


@pytest.mark.parametrize("length", sweep([2, 3, 8, 23], [5, 64, 1100]))
def test_the_loops_of_the_cpu_group_steps_as_jax_does(on_cpu, length):
    def fn(earlier, later):
        return 3 * earlier + 5 * later + earlier * later  # This is far from associative.

    check(lambda s, x: s(fn, x, length > 9, 1), random((2, length), "int32"), oracle=TREE)


@pytest.mark.parametrize("shape", [(0, 2, 2), (1, 2, 2), (3, 0, 2, 2)])
def test_nothing_to_combine(shape):
    (x,) = data(shape)
    np.testing.assert_array_equal(scan(matrix_product, x), x, strict=True)


def test_a_negative_axis_counts_in_the_first_leaf(on_cpu):
    def fn(earlier, later):
        return later[0] * earlier[0], later[0][..., None] * earlier[1] + later[1]

    check(lambda s, x: s(fn, x, reverse=True, axis=-1), data((3, 5), (3, 5, 2)))


@pytest.mark.parametrize("fn", [jnp.add, scaled(2)])
@pytest.mark.parametrize("length", [1, 3])
def test_weak_types(fn, length):
    ours, theirs = (
        jax.eval_shape(lambda s=s: s(fn, jnp.full(length, 2.0)))
        for s in (scan, lax.associative_scan)
    )
    assert (ours.dtype, ours.weak_type) == (theirs.dtype, theirs.weak_type)


def test_types_that_kernels_lack(on_cpu):
    check(lambda s, x: s(lax.add, x.astype("int4")).astype("int8"), np.arange(5))
    keys = jax.random.split(jax.random.key(0), 3)
    assert (scan(lambda earlier, _: earlier, keys) == keys[0]).all()


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_halves_are_rounded_once(on_cpu, dtype):
    x = jnp.asarray(np.random.default_rng(0).integers(0, 100, 500), dtype)
    exact = np.cumsum(np.asarray(x, float)).astype(x.dtype)
    for fn in (jnp.add, lambda a, b: jnp.abs(a) + b):
        np.testing.assert_array_equal(jax.jit(partial(scan, fn))(x), exact, strict=True)


def test_a_closure_that_changes_between_eager_calls(on_cpu):
    (x,), box = data((5,)), {}

    def fn(earlier, later):
        return scaled(box["c"])(earlier, later)

    for box["c"] in (0.5, 2.0, jnp.float32(0.5), jnp.float32(2)):
        assert_same(scan(fn, x), jax.jit(lambda c: in_turn(scaled(c), x))(float(box["c"])))


def test_a_combine_of_single_steps_under_vmap(on_cpu):
    check(lambda s, x: s(jax.vmap(matrix_affine), x), data((5, 2, 2), (5, 2)))


X = np.ones((4, 3), "float32")


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((None, X), TypeError, "must be callable"),
        ((jnp.add, [1, 2]), ValueError, "jnp.asarray"),
        ((jnp.add, ()), ValueError, "an axis to scan"),
        ((jnp.add, "text"), TypeError, "not str"),
        ((jnp.add, X, False, 2), ValueError, "out of bounds"),
        ((jnp.add, X, False, 1.0), TypeError, "must be an integer"),
        ((affine, (X, X[:3])), ValueError, "one length"),
        ((affine, (X, X[:, 0]), False, 1), ValueError, "one length"),
        ((affine, (X, X[:, :1])), TypeError, "shapes"),
        ((affine, (X, X.astype("int32"))), TypeError, "dtypes"),
        ((lambda a, b: a[0], (X, X)), ValueError, "leaves"),
        ((lambda a, b: {}["missing"], X), KeyError, "missing"),
    ],
)
def test_bad_arguments(arguments, error, message):
    with pytest.raises(error, match=message):
        jax.eval_shape(lambda: scan(*arguments))


def test_a_bad_method():
    with pytest.raises(ValueError, match="method"):
        scan(jnp.add, X, method="fastest")


def test_a_running_maximum_of_subnormals_never_falls(every_platform):
    x = np.array([3e-40, 1e-40, 2e-40, 0, 5e-40, 0] * 9, "float32")
    peaks, _ = scan(combines.argmax, (x, np.arange(len(x), dtype="int32")))
    assert (np.diff(np.asarray(peaks)) >= 0).all()

"""These tests check the proof of independent axes, and the rules for operations that mix axes."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jaxgpu._scalar.lowering import driver
from tests.checks import assert_close, random
from tests.scalar.checks import interpreted, lowered, run_once, scan_entries, scanned_once
from tests.scalar.random_functions import RandomFunction
from tests.sweeps import sweep


def assert_equal(got, expected):
    for ours, theirs in zip(got, expected, strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


@pytest.mark.parametrize("seed", sweep(range(18), range(18, 36)))
def test_a_random_function_is_lowered_to_what_it_computes(seed, on_cpu):
    case = RandomFunction(seed)
    got = interpreted(*lowered(case, case.earlier, case.axis), case.earlier, case.later)
    assert_equal(got, run_once(case, case.earlier, case.later))


@pytest.mark.parametrize("seed", sweep([100], [101]))
def test_a_random_function_that_closes_over_tracers_is_compiled(seed, every_platform):
    case = RandomFunction(seed, steps=1)
    got = scanned_once(case, case.earlier, case.later, case.axis, [np.int32(0)])
    assert_equal(got, run_once(case, case.earlier, case.later))


# Each function takes two 3 x 3 matrices of integers, and the flags say which axes stay independent.
SQUARES = {
    "elementwise": (lambda x, y: x * y + jnp.arange(3) + jnp.eye(3, dtype=int), (True, True)),
    "transposed twice": (lambda x, y: (x.T - y.T).T, (True, True)),
    "rolled by nothing": (lambda x, y: jnp.roll(x, 3, 1).at[:].add(y), (True, True)),
    "plus its transpose": (lambda x, y: x + y.T, (False, False)),
    "transposed": (lambda x, y: x.T, (False, False)),
    "one vector both ways": (
        lambda x, y: x * (w := jnp.arange(3)) + y * w[:, None],
        (False, False),
    ),
    "diagonal": (lambda x, y: x[jnp.arange(3), jnp.arange(3)] + y, (False, False)),
    "row sums": (lambda x, y: x.sum(1, keepdims=True) + y, (True, False)),
    "row sums as a row": (lambda x, y: x.sum(1) + y, (False, False)),
    "within rows": (lambda x, y: x[jnp.arange(3)[:, None], y], (True, False)),
    "rows in reverse": (lambda x, y: x[jnp.arange(3)[::-1, None], y], (False, False)),
    "rows as columns": (lambda x, y: x[jnp.arange(3), y], (False, False)),
    "along an axis": (lambda x, y: jnp.take_along_axis(x, y, 0), (False, True)),
    "edges": (lambda x, y: jnp.pad(x, ((0, 0), (1, 0)), "edge")[:, :3], (True, False)),
    "dropped": (lambda x, y: x.at[np.arange(3)[:, None], y].add(x), (False, False)),
    "added within rows": (lambda x, y: x.at[jnp.arange(3)[:, None], y].add(x), (True, False)),
    "added to rows as columns": (lambda x, y: x.at[jnp.arange(3), y].add(x), (False, False)),
    "added to the diagonal": (lambda x, y: x.at[(i := jnp.arange(3)), i].add(y[0]), (False, False)),
    "clipped": (lambda x, y: x.at[y[0], y[1]].add(y[2], mode="clip"), (False, False)),
}


@pytest.mark.parametrize(("function", "independent"), SQUARES.values(), ids=SQUARES)
def test_axes_of_equal_sizes_are_not_confused(function, independent, on_cpu):
    def fn(earlier, later):
        return [jax.vmap(function)(*earlier, *later)]

    earlier, later = np.random.default_rng(0).integers(-5, 6, (2, 1, 3, 3, 3), np.int32)
    jaxpr, constants = lowered(fn, list(earlier))
    assert tuple(label is not None for label in jaxpr.inputs[0].labels[1:]) == independent
    got = interpreted(jaxpr, constants, earlier, later)
    assert_equal(got, run_once(fn, list(earlier), list(later)))


def affine(earlier, later):
    (a, u), (b, v) = earlier, later
    return [b @ a, jnp.einsum("...ij,...j->...i", b, u) + v]


def log_product(earlier, later):
    return [jax.nn.logsumexp(earlier[0][..., None] + later[0][..., None, :, :], axis=-2)]


def max_product(earlier, later):
    sums = earlier[0][..., None] + later[0][..., None, :, :]
    return [sums.max(-2), jnp.take_along_axis(earlier[1], sums.argmax(-2), -1)]


@pytest.mark.parametrize(
    ("fn", "dtypes", "shapes"),
    [
        *((affine, [dtype] * 2, [(8, 8), (8,)]) for dtype in ("bool", "bfloat16", "complex128")),
        (log_product, ["float64"], [(8, 8)]),
        (log_product, ["complex64"], [(8, 8)]),
        (max_product, ["float32", "int64"], [(8, 8)] * 2),
    ],
)
@pytest.mark.parametrize("mapped", [False, True])
def test_matrices_of_eight_rows_get_kernels(fn, dtypes, shapes, mapped, x64):
    elems = [jax.ShapeDtypeStruct((64, 500, *s), d) for s, d in zip(shapes, dtypes, strict=True)]
    (entry,) = scan_entries(jax.vmap(jax.vmap(fn)) if mapped else fn, elems)
    assert entry.route == "cuda"


@pytest.mark.parametrize("n", sweep([3], [8]))
def test_complex_affine_maps_up_to_the_largest_are_computed(n, x64, every_platform):
    earlier, later = (
        [random((1, 3, *shape), "complex128", seed) for shape in [(n, n), (n,)]] for seed in (0, 1)
    )
    got = scanned_once(affine, earlier, later)
    for ours, theirs in zip(got, run_once(affine, earlier, later), strict=True):
        assert_close(ours, theirs, 1e-14)


def test_a_narrow_index_reaches_only_its_own_places(on_cpu):
    numbers = lax.ScatterDimensionNumbers((), (0,), (0,))

    def fn(earlier, later):
        def change(x, index):
            return lax.scatter_add(x, index[None], np.int8(1), numbers)

        return [jax.vmap(change)(earlier[0], later[1]), later[1]]

    leaves = [np.zeros((3, 140), np.int8), np.array([-128, 127, 3], np.int8)]
    expected = np.arange(140) == leaves[1][:, None]
    np.testing.assert_array_equal(interpreted(*lowered(fn, leaves), leaves, leaves)[0], expected)


def test_the_attempts_at_lowering_do_not_grow_with_the_arguments(monkeypatch):
    attempts, run = [], driver._PinnedAttempt.whole
    monkeypatch.setattr(
        driver._PinnedAttempt, "whole", lambda *args: attempts.append(0) or run(*args)
    )
    arrays = [np.zeros((2, 5, 2, 2), np.float32)] * 100
    jaxpr, _ = lowered(lambda xs, ys: list(map(jnp.matmul, xs, ys)), arrays)
    assert [len(result) for result in jaxpr.results] == [4] * 100
    assert len(attempts) <= 3

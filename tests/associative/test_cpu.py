"""These tests run the CPU's kernel for compiled combines, forwards and backwards.

The combines are not associative, so any pair that JAX's tree does not combine shows in the results.
"""

import functools
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jaxgpu
from benchmarks import combines
from jaxgpu._associative import reference
from jaxgpu._associative.cpu.tuning import Tuning
from jaxgpu._scan.algorithms import Schedule
from tests.associative.checks import assert_same, data, quickly, scan
from tests.checks import programs_of, random
from tests.sweeps import sweep

DEFAULT = Tuning()
# With this, a few dozen steps take several levels of chunks, several tiles and several tasks.
SMALL = Tuning(
    most_lanes=32, least_lanes=16, chunk_steps=4, least_chunk_steps=2, whole_steps=3, task_work=64
)
CHUNKED = replace(SMALL, chunks_speed_up=0)
TUNINGS = {"default": DEFAULT, "small": SMALL, "chunked": CHUNKED}


def numpy_tree(fn, leaves, reverse=False, axis=0):
    """Scans a tuple of NumPy arrays by the recursion of `lax.associative_scan`."""

    def recursion(x):
        if len(x[0]) < 2:
            return x
        odd = recursion(fn([a[:-1:2] for a in x], [a[1::2] for a in x]))
        even = fn([a[: (len(x[0]) - 1) // 2] for a in odd], [a[2::2] for a in x])
        results = [a.copy() for a in x]
        for y, at_odd, at_even in zip(results, odd, even, strict=True):
            y[1::2], y[2::2] = at_odd, at_even
        return results

    order = slice(None, None, -1 if reverse else 1)
    results = recursion([np.moveaxis(x, axis, 0)[order] for x in leaves])
    return tuple(np.moveaxis(y[order], 0, axis) for y in results)


def hashing(earlier, later):
    """Mixes a number and a pack of integers, so that every operand changes every result."""
    (a, u), (b, v) = earlier, later
    mixed = (a ^ (a >> 3)) * 31 + b * 7 + u[..., 0].astype(a.dtype)
    return mixed, u[..., ::-1] * 3 + v * 5 + b[..., None].astype(u.dtype)


def integers(shape, pack, dtypes=("uint32", "uint32")):
    rng = np.random.default_rng(0)
    shapes = shape, (*shape, pack)
    return tuple(rng.integers(0, 2**62, s).astype(t) for s, t in zip(shapes, dtypes, strict=True))


def on_kernels(function, *arguments):
    assert {e.route for e in jaxgpu.explain(function, *arguments, target="cpu").operations} == {
        "cpu"
    }
    return quickly(function, *arguments)


def check_exactly(leaves, **options):
    got = on_kernels(partial(scan, hashing, **options), leaves)
    assert_same(got, numpy_tree(hashing, leaves, **options))


# Each of these is an outer size, a length and an inner size. They give tiles of one lane, of a few
# and of several vectors, and lengths with and without a tail.
SHAPES = [(1, 2, 1), (1, 37, 1), (1, 1024, 1), (3, 75, 2), (40, 4, 1), (21, 70, 1), (2, 67, 35)]


@pytest.mark.parametrize("tuning", TUNINGS)
def test_the_results_are_those_of_the_tree(instruction_set, tune, tuning):
    tune(TUNINGS[tuning])
    for index, shape in enumerate(SHAPES):
        check_exactly(integers(shape, 3), axis=1, reverse=bool(index % 2))


@pytest.mark.exhaustive
@pytest.mark.parametrize("tuning", TUNINGS)
@pytest.mark.parametrize("lines", [(1, 1), (3, 1), (1, 7), (2, 9), (70, 1)], ids=str)
def test_every_short_length(on_cpu, tune, tuning, lines):
    tune(TUNINGS[tuning])
    for length in range(2, 100):
        check_exactly(integers((lines[0], length, lines[1]), 2), axis=1, reverse=length % 3 == 0)


@pytest.mark.parametrize(
    ("pack", "dtypes"),
    [
        (2, ("int8", "uint64")),
        (4, ("int64", "int32")),
        (9, ("uint16", "int64")),
        (19, ("int16", "uint32")),
        (2, ("uint8", "int32")),
    ],
)
def test_every_way_of_moving_numbers(instruction_set, x64, pack, dtypes):
    for shape, axis in ((70, 37), 0), ((37, 2), 1), ((2100,), 0):
        check_exactly(integers(shape, pack, dtypes), axis=axis)


def lopsided(earlier, later):
    (a, u, flag), (b, v, other) = earlier, later
    mixed = jnp.where(other, jnp.tanh(a + 2 * b), 0.5 * a - b * jnp.abs(u[..., 0]) / 4)
    return (
        mixed,
        0.25 * b[..., None] * jnp.roll(u, 1, -1) + v / (2 + a[..., None] ** 2),
        flag ^ other,
    )


def with_vjp(scan, leaves, cotangents, **options):
    *numbers, flags = leaves
    results, pullback = jax.vjp(lambda *x: scan(lopsided, (*x, flags), **options)[:2], *numbers)
    return results, pullback(cotangents)


@functools.cache
def differentiated(shape, reverse):
    """Returns the arguments of `with_vjp`, and what it gives with JAX's scan."""
    a, da = data(shape, shape, dtype="float64")
    u, du = data((*shape, 2), (*shape, 2), dtype="complex64")
    arguments = (a.astype("float32"), u, random(shape, "bool")), (da.astype("float32"), du)
    theirs = partial(with_vjp, lax.associative_scan, axis=1, reverse=reverse)
    return arguments, quickly(theirs, *arguments)


@pytest.mark.parametrize("tuning", ["default", "small"])
@pytest.mark.parametrize(
    ("shape", "reverse"),
    sweep(
        [((1, 2, 1), False), ((1, 72, 1), True), ((3, 23, 7), False)],
        [(shape, reverse) for shape in SHAPES[1:] for reverse in (False, True)],
    ),
    ids=str,
)
def test_the_backward_pass_is_that_of_the_tree(instruction_set, tune, tuning, shape, reverse):
    tune(TUNINGS[tuning])
    arguments, expected = differentiated(shape, reverse)
    ours = partial(with_vjp, scan, axis=1, reverse=reverse)
    assert_same(on_kernels(ours, *arguments), expected, 1e-5)


def _weighted(s, weights, x):
    """Has a captured array, a leaf that is broadcast, and a result whose cotangent is zero."""

    def fn(earlier, later):
        return [
            jnp.sin(earlier[0]) * weights + later[0] * later[1],
            earlier[1] / 2 + earlier[0] / 4,
        ]

    return s(fn, [x, jnp.broadcast_to(x[:, :1], x.shape)])[0]


def _linear(s, weights, x):
    """Has a backward pass that reads no state."""
    return s(lambda a, b: 0.5 * a[..., ::-1] - b, x) * weights


@pytest.mark.parametrize("function", [_weighted, _linear])
def test_gradients_of_broadcast_and_absent_operands(on_cpu, tune, function):
    tune(SMALL)
    arguments = data((3,), (21, 3))

    def gradient(s):
        return jax.grad(lambda *x: jnp.sin(function(s, *x)).sum(), (0, 1))

    expected = quickly(gradient(lax.associative_scan), *arguments)
    assert_same(on_kernels(gradient(scan), *arguments), expected, 1e-5)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision_is_rounded_once_however_many_levels_there_are(instruction_set, tune, dtype):
    tune(CHUNKED)
    x = (random((50, 40), "float32") / 8).astype(dtype)

    def fn(earlier, later):
        return [a / 2 + b - a * b for a, b in zip(earlier, later, strict=True)]

    (got,) = on_kernels(partial(scan, fn), [x])
    (expected,) = numpy_tree(fn, [x.astype("float64")])
    assert got.dtype == x.dtype
    np.testing.assert_allclose(got.astype("float32"), expected, 0.51 * jnp.finfo(dtype).eps, 1e-6)


ELEMENTARY = {
    "exp": np.exp,
    "expm1": np.expm1,
    "log": np.log,
    "log1p": np.log1p,
    "tanh": np.tanh,
    "logistic": lambda x: 1 / (1 + np.exp(-x)),
    "sin": np.sin,
    "cos": np.cos,
    "floor": np.floor,
    "ceil": np.ceil,
}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_vector_functions_are_accurate_over_the_whole_range(instruction_set, x64, dtype):
    info, rng = np.finfo(dtype), np.random.default_rng(0)
    edges = np.log([info.max, info.tiny])[:, None] + np.linspace(-2, 2, 500)
    sizes = np.exp2(rng.uniform(info.minexp, info.maxexp - 1e-3, 2000))
    near = np.exp2(rng.uniform(-25, 0, 1000))
    right_angles = np.pi / 2 * np.exp2(rng.uniform(0, 21, 1000)).round()
    parts = *edges, sizes, -sizes, near - 1, near + 1, right_angles, rng.normal(0, 3, 3000)
    x = np.concatenate(parts).astype(dtype)

    def fn(earlier, later):
        return jnp.stack([getattr(lax, name)(earlier[..., 0]) for name in ELEMENTARY], -1)

    elements = np.broadcast_to(x[:, None], (2, len(x), len(ELEMENTARY)))
    got = np.asarray(on_kernels(partial(scan, fn), elements))[1]
    for ours, (name, exact) in zip(got.T, ELEMENTARY.items(), strict=True):
        with np.errstate(all="ignore"):
            expected = exact(x.astype(np.longdouble)).astype(dtype)
        np.testing.assert_allclose(ours, expected, 3 * info.eps, 1.01 * info.tiny, err_msg=name)


def combined(fn, earlier, later):
    """Returns what the kernel gives for a combine of two arrays."""
    return np.asarray(on_kernels(partial(scan, fn), np.stack([earlier, later])))[1]


@pytest.mark.parametrize("dtype", ["int32", "uint32"])
def test_integer_division_is_exact(instruction_set, dtype):
    edges = np.array([0, 1, -1, 2, -3, 7, 2**24 + 1, 2**31 - 1, -(2**31), 1 - 2**31]).astype(dtype)
    a, b = np.meshgrid(*2 * [np.concatenate([edges, integers((20,), 1, [dtype] * 2)[0]])])

    def fn(earlier, later):
        return jnp.stack([f(earlier[..., 0], later[..., 0]) for f in (lax.div, lax.rem)], -1)

    a, b = np.stack([a, a], -1), np.stack([b, b], -1)
    np.testing.assert_array_equal(combined(fn, a, b), fn(a, b))


def test_powers_and_complex_exponentials_keep_their_corner_cases(instruction_set):
    edges = [0, -0.0, 1, -1, -3, 0.5, 88.9, -104, 720, 1e7, 1e-30, np.inf, -np.inf, np.nan]
    a, b = np.meshgrid(*2 * [np.float32([*edges, *4 * random(20, "float32")])])
    is_finite = np.isfinite(a) & np.isfinite(b) & (a < 700)
    z = (a[is_finite] + 1j * b[is_finite]).astype("complex64")
    with np.errstate(all="ignore"):
        pairs = [
            (combined(lax.pow, a, b), np.float32(np.float64(a) ** b)),
            (combined(lambda x, _: lax.exp(x), z, z), np.complex64(np.exp(np.complex128(z)))),
        ]
    for got, expected in pairs:
        np.testing.assert_allclose(got.view("float32"), expected.view("float32"), 4e-7, 2e-38)


@pytest.mark.parametrize(
    ("size", "dtype", "shape"),
    sweep(
        [(5, "float64", (40, 3))],
        [(n, "float32", s) for n in (2, 3, 4, 7, 9, 12) for s in ((3,), (61, 2), (9, 70), (700,))],
    ),
    ids=str,
)
def test_matrix_products_that_read_one_another(instruction_set, x64, size, dtype, shape):
    def fn(earlier, later):
        (a,), (b,) = earlier, later
        return [(b @ a @ b.mT + a.mT @ a) / (8 * size) + b / 2]

    leaves = [random((*shape, size, size), dtype) / 4]
    (got,) = on_kernels(partial(scan, fn), leaves)
    assert_same(got, numpy_tree(fn, leaves)[0], 100 * np.finfo(dtype).eps)


@pytest.mark.parametrize(
    ("index_dtype", "dtype"),
    sweep([("int64", "int64")], [("int32", "int32"), ("uint32", "int8"), ("uint64", "uint64")]),
)
def test_an_index_of_any_type_is_clamped(instruction_set, x64, index_dtype, dtype):
    edges = np.array([*range(-2, 8), 2**31 - 1, 2**31, 2**32 + 1, -(2**32) + 2, -(2**63)])
    indices = np.resize(edges.astype(index_dtype), 90)
    _, options = integers((90,), 5, [dtype] * 2)

    def fn(earlier, later):
        def pick(x, i):
            return lax.dynamic_slice(x, [i], [2], allow_negative_indices=False)

        picked = jax.vmap(jax.vmap(pick))(earlier[1], later[0])
        return later[0], jnp.concatenate([picked, later[1][..., 2:]], -1)

    _, got = on_kernels(partial(scan, fn), tuple(np.stack([x, x]) for x in (indices, options)))
    places = indices.clip(0, 3).astype(int)[:, None] + np.arange(2)
    np.testing.assert_array_equal(got[1, :, :2], np.take_along_axis(options, places, 1))


def planned(shape, fn=combines.argmax, gradient=False):
    """Returns the last Program of a scan of two leaves along their first axis."""

    def function(*leaves):
        return jax.vjp(partial(scan, fn), leaves)[1](leaves) if gradient else scan(fn, leaves)

    leaves = [jax.ShapeDtypeStruct(shape, "float32")] * 2
    return programs_of(function, *leaves, target="cpu")[-1]


@pytest.mark.parametrize("gradient", [False, True])
def test_long_lines_are_cut_into_chunks(gradient):
    steps = DEFAULT.whole_steps
    assert planned((steps,), gradient=gradient).algorithm is Schedule.TREE
    assert planned((steps + 1,), gradient=gradient).algorithm is Schedule.BLOCKED_TREE


def test_a_line_that_would_overflow_a_tile_is_cut_into_chunks(tune):
    needed = 64 * 2 * 4
    for room, schedule in (needed, Schedule.TREE), (needed - 1, Schedule.BLOCKED_TREE):
        tune(Tuning(whole_bytes=room))
        assert planned((64,)).algorithm is schedule


def test_many_lines_stay_whole_unless_chunks_give_far_more_tasks():
    assert planned((1000, 16)).algorithm is Schedule.BLOCKED_TREE
    assert planned((1000, 17)).algorithm is Schedule.TREE
    assert planned((10**6, 17)).algorithm is Schedule.BLOCKED_TREE
    assert planned((10**6, 1024)).algorithm is Schedule.TREE


def test_only_large_scans_take_threads():
    assert {launch.grid for launch in planned((4096,)).launches} == {1}
    assert planned((2**24,)).launches[-1].grid == DEFAULT.most_tasks


def test_a_long_backward_pass_has_little_workspace():
    operand_bytes = 2 * 4 * 2**24
    assert planned((2**24,), gradient=True).statistics.workspace_bytes < operand_bytes / 4


@pytest.mark.parametrize(("length", "lines"), [(256, 1), (269, 15), (269, 16), (587, 16)])
def test_the_loops_for_other_combines_follow_the_tree_too(on_cpu, length, lines):
    leaves = integers((length, lines), 1)
    function = partial(reference.cpu_scan, hashing, axis=0, reverse=length > 500)
    assert_same(tuple(quickly(function, leaves)), numpy_tree(hashing, leaves, length > 500))


@pytest.mark.parametrize(("length", "has_loops"), [(255, False), (256, True)])
def test_only_long_scans_run_in_loops(length, has_loops):
    function = partial(reference.cpu_scan, lambda earlier, _: earlier, axis=0, reverse=False)
    assert ("scan[" in str(jax.make_jaxpr(function)([np.zeros(length, "int32")]))) == has_loops

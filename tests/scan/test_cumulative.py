"""These tests check the values of the cumulative functions."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxgpu
from tests.checks import assert_close, planned_program, random, run_kernels, run_route
from tests.scan import oracles
from tests.sweeps import each_combination, sweep

pytestmark = pytest.mark.usefixtures("x64")

FUNCTIONS = list(oracles.COMBINE)


def sample(function, shape, dtype):
    x = random(shape, dtype)
    if function != "cumprod" or x.dtype == bool:
        return x
    return x | 1 if x.dtype.kind in "iu" else np.exp(x / 200).astype(dtype)


def check(function, x, axis, **options):
    y = run_route(functools.partial(getattr(jaxgpu, function), axis=axis, **options), x)
    options.pop("method", None)
    expected = oracles.cumulative(function, x.astype(y.dtype), axis, **options)
    if not jnp.issubdtype(y.dtype, jnp.inexact) or function in ("cummax", "cummin"):
        np.testing.assert_array_equal(np.asarray(y, expected.dtype), expected)
        return
    np.testing.assert_array_equal(np.isfinite(y), finite := np.isfinite(expected))
    # Half precision is rounded once. A product rounds at every step, in any order.
    roundings = 0.5 if y.dtype.itemsize == 2 else 8 + (function == "cumprod") * x.shape[axis] ** 0.5
    assert_close(np.asarray(y)[finite], expected[finite], roundings * float(jnp.finfo(y.dtype).eps))


@pytest.mark.parametrize(
    ("function", "dtypes"),
    sweep(
        [
            ("cumsum", "bool int8 bfloat16 complex128"),
            ("cumprod", "int32 float32"),
            ("cummax", "float16 int64"),
            ("cummin", "uint64"),
            ("cumlogsumexp", "float32"),
        ],
        [
            ("cumsum", "uint16 int32 uint32 int64 uint64"),
            ("cumsum", "float16 float32 float64 complex64"),
            ("cumprod", "bool int8 uint16 int64 bfloat16 complex64"),
            ("cummax", "bool int8 uint32 float32"),
            ("cummin", "bool uint8 int16 bfloat16 float64"),
            ("cumlogsumexp", "bool int8 float16 float64"),
        ],
    ),
)
def test_dtypes(every_kernel, function, dtypes):
    for dtype in dtypes.split():
        # An exclusive scan also shows each type's identity.
        check(function, sample(function, (2, 30_001, 3), dtype), 1, exclusive=True)


# Each case has a shape, an axis and options, in which the resets are given by their shape.
CASES = {
    "short rows": ((70, 31), -1, {"exclusive": True, "resets": (70, 31)}),
    "rows": ((200, 131), -1, {}),
    "one long line": ((70_000,), 0, {"reverse": True, "resets": (70_000,)}),
    "columns": ((700, 131), 0, {"exclusive": True, "resets": (700, 1)}),
    "three passes": ((2, 40_000), 1, {"method": "three_pass"}),
}


@each_combination(
    case=CASES,
    function=FUNCTIONS,
    quick=[
        ("short rows", "cumsum"),
        ("short rows", "cumprod"),
        ("rows", "cummin"),
        ("one long line", "cumsum"),
        ("one long line", "cumlogsumexp"),
        ("columns", "cummax"),
        ("three passes", "cumprod"),
    ],
)
def test_options(every_route, case, function):
    shape, axis, options = CASES[case]
    options = dict(options)
    if "resets" in options:
        options["resets"] = np.random.default_rng(1).random(options["resets"]) < 8 / shape[axis]
    x = sample(function, shape, "float32")
    check(function, x, axis, **options)


@pytest.mark.parametrize("function", FUNCTIONS)
def test_the_method_sets_the_number_of_trips(kernels, function):
    def trips(method):
        x = jax.ShapeDtypeStruct((2**24,), "float32")
        scan = functools.partial(getattr(jaxgpu, function), method=method)
        return planned_program(scan, x).statistics.trips

    methods = ["auto", "single_pass", "three_pass"]
    assert list(map(trips, methods)) == pytest.approx([1, 1, 1.5], abs=0.01)


def test_the_documented_shifts_and_resets(every_route):
    x = jnp.array([1, 2, 3, 4])
    assert jaxgpu.cumsum(x, exclusive=True).tolist() == [0, 1, 3, 6]
    assert jaxgpu.cumsum(x, resets=x == 3).tolist() == [1, 3, 3, 7]
    assert jaxgpu.cumsum(x, resets=x == 3, exclusive=True).tolist() == [0, 1, 0, 3]
    assert jaxgpu.cumsum(x, resets=x == 3, reverse=True).tolist() == [6, 5, 3, 4]
    assert jaxgpu.cumsum(x, resets=True).tolist() == [1, 2, 3, 4]
    flattened = jaxgpu.cumsum(x.reshape(2, 2), resets=jnp.array([False, True]))
    assert flattened.tolist() == [1, 2, 5, 4]


def test_half_precision_rounds_the_exact_sums(every_route):
    x = jnp.array([256] + [1] * 7, jnp.bfloat16)
    expected = np.arange(256, 264).astype(jnp.bfloat16)
    np.testing.assert_array_equal(jaxgpu.cumsum(x), expected, strict=True)


@pytest.mark.parametrize("dtype", [np.float16, jnp.bfloat16])
def test_every_half_is_read_and_rounded_as_numpy_does(every_kernel, dtype):
    every = np.arange(2**16, dtype="uint16").view(dtype)
    pairs = np.stack([every, np.roll(every, 777)], 1)
    with np.errstate(all="ignore"):
        expected = pairs.astype("float32").cumprod(1).astype(dtype).astype("float32")
        sizes = np.abs(
            np.concatenate([pairs.astype("float64"), pairs.astype("float64").cumprod(1)], 1)
        )
    normal = ~((sizes > 0) & (sizes < 2**-126)).any(1)  # XLA's CPU threads flush subnormals.
    y = run_kernels(lambda x: jaxgpu.cumprod(x, 1), pairs)
    np.testing.assert_array_equal(np.asarray(y, "float32")[normal], expected[normal])


def test_a_wider_result_is_read_with_no_converted_copy(every_kernel):
    x = random((3, 9000), "bfloat16")
    function = functools.partial(jaxgpu.cumsum, axis=1, dtype="float32")
    assert planned_program(function, x).buffers[0].dtype == jnp.bfloat16
    assert_close(run_kernels(function, x), oracles.cumulative("cumsum", x, 1), 1e-6)


@each_combination(
    function=FUNCTIONS,
    shape=[(9, 5), (2, 50_000)],
    quick=[
        ("cumsum", (2, 50_000)),
        ("cumprod", (2, 50_000)),
        ("cummax", (2, 50_000)),
        ("cummin", (9, 5)),
        ("cumlogsumexp", (9, 5)),
    ],
)
def test_special_values_reach_later_results_as_far_as_a_reset(every_kernel, function, shape):
    resets = np.zeros(shape, bool)
    resets[:, -1] = True
    for value in (np.nan, np.inf, -np.inf):
        x = np.ones(shape, "float32")
        x[1, 1:3] = value
        y = run_kernels(lambda x: getattr(jaxgpu, function)(x, 1, resets=resets), x)
        np.testing.assert_allclose(y, oracles.cumulative(function, x, 1, resets=resets), 1e-6)


def test_log_sums_keep_small_terms_and_take_infinities(every_kernel):
    x = np.array([[0, -20, -20], [-np.inf, -np.inf, 2], [1e30, -1e30, 1e30]], "float32")
    y = run_kernels(lambda x: jaxgpu.cumlogsumexp(x, 1), x)
    np.testing.assert_allclose(y, np.logaddexp.accumulate(x.astype("float64"), 1), 1e-6)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_extremes_order_the_zeros(every_kernel, dtype):
    x = np.array([[0.0, -0.0], [-0.0, 0.0]], dtype)
    assert np.signbit(jaxgpu.cummax(x, 1)[:, 1]).tolist() == [False, False]
    assert np.signbit(jaxgpu.cummin(x, 1)[:, 1]).tolist() == [True, True]

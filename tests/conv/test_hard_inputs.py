"""These tests give convolutions the sizes and values that other implementations get wrong."""

from functools import partial

import jax
import numpy as np
import pytest

import jaxgpu
from jaxgpu._fft.lengths import is_smooth
from jaxgpu._measure import precise
from tests.checks import assert_close, program_of, random, run_route
from tests.conv.checks import check, with_vjp
from tests.conv.oracles import convolved, in_doubles, pair
from tests.sweeps import sweep


def test_two_signals_whose_full_length_is_prime(any_platform):
    (layout,) = check("full", 0, (4096,), (4096,)).algorithm.layouts
    assert is_smooth(layout.size)


def test_more_rows_than_a_grid_dimension_of_16_bits(any_platform):
    assert check("causal", 1, (70001, 4), (70001, 3)).launches


@pytest.mark.parametrize(
    ("mode", "a", "b"),
    [
        ("causal", (2**21 + 1, 1024), (1, 1024)),
        ("same", (2**31 + 1,), (100,)),
        ("full", (2**28 + 1,), (2**28 + 1,)),
        ("filter", (2**28 + 1,), (2**27 + 1,)),
    ],
)
def test_a_huge_array_has_a_valid_plan(mode, a, b):
    operands = (jax.ShapeDtypeStruct(shape, "float32") for shape in (a, b))
    assert program_of(pair(mode, -1)[0], *operands).launches


@pytest.mark.parametrize("mode", ["full", "same", "valid", "causal", "circular"])
def test_an_operand_of_one_value_spreads_nothing(any_route, mode):
    x, two = np.float32([1, np.inf, 2]), np.float32([2])
    np.testing.assert_array_equal(jaxgpu.fftconvolve(x, two, mode), [2, np.inf, 4])
    swapped = {"same": [np.inf], "causal": [2], "circular": [np.inf]}.get(mode, [2, np.inf, 4])
    np.testing.assert_array_equal(jaxgpu.fftconvolve(two, x, mode), swapped)


def test_nothing_spreads_along_any_axis_of_one_value(any_route):
    x, k = random((3, 6, 1), "float32"), random((1, 4, 2), "float32", seed=1)
    expected = convolved(precise(x), precise(k))
    x[1, 2] = np.inf
    y = np.asarray(run_route(jaxgpu.fftconvolve, x, k))
    assert_close(y[::2], expected[::2], 8e-7)
    outer = jaxgpu.fftconvolve(np.float32([[1], [np.inf]]), np.float32([[2, -3]]))
    np.testing.assert_array_equal(outer, [[2, -3], [np.inf, -np.inf]])


def test_a_single_factor_spreads_nothing_under_transformations(any_platform):
    x, two = np.float32([1, np.inf, 2]), np.float32([2])
    y, pull_back = jax.vjp(jaxgpu.fftconvolve, x, two)
    np.testing.assert_array_equal(y, [2, np.inf, 4])
    dx, dk = pull_back(np.float32([np.inf, 1, 3]))
    np.testing.assert_array_equal([*dx, *dk], [np.inf, 2, 6, np.inf])
    mapped = jax.vmap(jaxgpu.fftconvolve, (None, 0))(x, np.float32([[2], [-1]]))
    np.testing.assert_array_equal(mapped, [2 * x, -x])


def test_a_filter_of_one_point_only_scales_it(any_route):
    y = run_route(jaxgpu.fourier_filter, np.float32([[np.inf], [3]]), np.float32([2]))
    np.testing.assert_array_equal(y, [[np.inf], [6]])


def test_a_single_factor_rounds_once(any_platform):
    y = jaxgpu.fftconvolve(np.float16([1e-3, 1]), np.int32([100000]))
    np.testing.assert_array_equal(y, np.float16([100.0625, np.inf]))


@pytest.mark.parametrize(
    ("mode", "shapes", "magnitudes"),
    sweep(
        [
            ("filter", [(2, 512), (1, 257)], (1e17, 1e10, 1e18)),
            ("full", [(2, 500), (1, 500)], (1e16, 1e16, 1e18)),
            ("full", [(2, 500), (1, 500)], (1e20, 1e-33, 1)),
            ("full", [(2, 500), (1, 500)], (1, 1, 1e-35)),
        ],
        [
            ("filter", [(1, 4), (1, 3)], (5e37, 0.25, 1e-3)),
            ("full", [(2, 500), (2, 500)], (1e-33, 1e20, 1)),
        ],
    ),
)
def test_values_and_gradients_keep_jax_s_range(every_platform, mode, shapes, magnitudes):
    """The operands and the cotangent are constant arrays, since those make the largest sums."""
    ours, oracle = pair(mode, -1)
    result = jax.eval_shape(ours, *(np.zeros(shape, "float32") for shape in shapes))
    args = list(map(partial(np.full, dtype="float32"), [*shapes, result.shape], magnitudes))
    expected = in_doubles(with_vjp, oracle, *args)
    for got, right in zip(run_route(with_vjp(ours), *args), expected, strict=True):
        assert_close(got, right, 8e-7)


@pytest.mark.parametrize(
    ("mode", "shapes"),
    sweep([("filter", [(2, 16, 32), (1, 16, 32)])], [("full", [(2, 20, 30), (2, 20, 30)])]),
)
def test_a_huge_complex_cotangent_of_several_axes(every_platform, mode, shapes):
    ours, oracle = pair(mode, (1, 2))
    operands = [random(shape, seed=i) * np.float32(1e-10) for i, shape in enumerate(shapes)]
    args = *operands, np.full(jax.eval_shape(ours, *operands).shape, 3e36, "complex64")
    expected = in_doubles(with_vjp, oracle, *args)
    for got, right in zip(run_route(with_vjp(ours), *args), expected, strict=True):
        assert_close(got, right, 8e-7)

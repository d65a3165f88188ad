"""These tests run each kind of convolution plan, and check its values and its launches."""

import itertools
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxgpu
from jaxgpu._conv.cuda.tuning import Tuning
from jaxgpu._fft.cuda.tuning import Tuning as TransformTuning
from jaxgpu._measure import precise
from tests.checks import program_of, random, run_kernels, runs_cuda
from tests.conv.checks import assert_accurate, check, check_vjp, operands
from tests.conv.oracles import convolved, pair
from tests.emulator import emulating
from tests.fft.checks import assert_cuda_kernels, kernels_of
from tests.fft.cuda_plans import (
    ADD_PARTIAL_SUMS,
    CONVOLVE,
    CONVOLVE_PAIRS,
    CONVOLVE_REAL,
    CROSS_SPECTRUM,
    PIPELINE,
    PLANE,
    RADER,
    SMALL_CACHE,
    TRANSFORM,
    calls,
    has_segments,
)
from tests.sweeps import sweep

# A shared filter is transformed once, and then one kernel convolves the batch with it.
SHARED = [TRANSFORM, CONVOLVE]
# A shared filter's gradient sums products of spectra, and inverts only their total.
SUMMED = [CROSS_SPECTRUM, ADD_PARTIAL_SUMS, TRANSFORM]


@pytest.mark.parametrize(
    ("mode", "axes", "a", "b", "dtypes", "kinds"),
    sweep(
        [
            ("causal", -1, (5, 3, 784), (1, 3, 784), "float32", SHARED),
            ("causal", 1, (3, 100, 70), (1, 100, 70), "bfloat16", SHARED),
            ("same", 1, (1, 90), (4, 201), "complex64 float32", SHARED),
            ("full", 1, (70, 5), (1, 4), "int8 bool", SHARED),
            ("full", 1, (3, 300), (3, 212), "float32", [CONVOLVE_PAIRS]),
            ("circular", 1, (3, 256), (1, 200), "float32", [TRANSFORM, CONVOLVE_REAL]),
            ("circular", 1, (3, 251), (1, 600), "float32", SHARED),
            (
                "causal",
                1,
                (2, 32768),
                (1, 32768),
                "float32",
                [TRANSFORM, TRANSFORM, *SHARED, TRANSFORM],
            ),
            ("same", (1, 2), (3, 28, 28), (1, 5, 5), "float32", [PLANE, PLANE]),
            ("filter", -1, (5, 400), (201,), "float32 complex64", [CONVOLVE_REAL]),
            ("filter", 0, (96, 1), (96, 5), "complex64 float32", [CONVOLVE]),
            ("filter", -1, (3, 127), (127,), "complex64", [PLANE]),
            ("filter", -1, (2, 60000), (30001,), "float32 complex64", [TRANSFORM] * 4),
            ("filter", (2, 1), (2, 12, 10, 3), (7, 10, 1), "float32 complex64", [PLANE]),
            ("filter", (0, 1), (150, 260), (150, 1), "float32 complex64", [*SHARED, TRANSFORM]),
        ],
        [
            ("full", 1, (4, 61, 3), (1, 20, 1), "float16 float32", SHARED),
            ("valid", 2, (3, 1, 30), (1, 4, 77), "float64", SHARED),
            ("causal", 0, (50, 2), (50, 2), "complex128", [CONVOLVE_PAIRS]),
            ("circular", 1, (3, 60), (1, 60), "complex64", SHARED),
            (
                "full",
                (0, 2, 3),
                (5, 2, 6, 7),
                (3, 2, 4, 2),
                "complex64",
                [PLANE, PLANE, CONVOLVE_PAIRS, PLANE],
            ),
            ("filter", 1, (2, 64, 40), (33, 40), "bfloat16", [CONVOLVE_REAL]),
            ("filter", -1, (70, 10), (6,), "float64 complex128", [CONVOLVE_REAL]),
            ("filter", -1, (5, 75), (5, 38), "float32 complex64", [CONVOLVE]),
            ("filter", (0, 1), (150, 260), (150, 131), "float32 complex64", [*SHARED, TRANSFORM]),
            ("filter", (0, 1), (150, 260), (131,), "float32 complex64", [*SHARED, TRANSFORM]),
        ],
    ),
)
def test_values(every_kernel, mode, axes, a, b, dtypes, kinds):
    assert_cuda_kernels(check(mode, axes, a, b, dtypes=dtypes), kinds)


@pytest.mark.parametrize(
    ("mode", "axes", "a", "b", "dtypes"),
    sweep(
        [
            ("same", 0, (20001,), (33,), "float32"),
            ("circular", 1, (2, 5003), (1, 20), "float32"),
        ],
        [
            ("full", 0, (9, 3), (5000, 3), "complex64"),
            ("valid", (0, 1), (1500, 40), (7, 5), "float32"),
        ],
    ),
)
def test_overlap_save_and_its_gradients(every_kernel, mode, axes, a, b, dtypes):
    program = check(mode, axes, a, b, dtypes=dtypes)
    with_gradients = check_vjp(mode, axes, a, b, dtypes=dtypes)
    if runs_cuda():
        assert has_segments(program)
        neighbours = (itertools.pairwise(kernels_of(each)) for each in with_gradients)
        assert (CROSS_SPECTRUM, ADD_PARTIAL_SUMS) in itertools.chain(*neighbours)


@pytest.mark.parametrize(
    ("checker", "axes", "a", "b"),
    sweep(
        [
            (check, (2, 1), (2, 256, 1), (2, 129, 1)),
            (check_vjp, (1, 2), (1, 53, 256), (3, 53, 129)),
        ],
        [(check_vjp, (0, 2), (16, 1, 256), (16, 600, 129))],
    ),
)
def test_a_response_is_not_read_as_if_its_rows_were_padded(every_kernel, checker, axes, a, b):
    checker("filter", axes, a, b, dtypes="float32 complex64")


def test_two_long_signals_with_a_short_result(every_kernel):
    programs = check_vjp("valid", 0, (6000,), (5950,))
    assert not runs_cuda() or SUMMED in map(kernels_of, programs)


@pytest.mark.parametrize(
    ("mode", "axes", "a", "b", "dtypes", "kinds"),
    sweep(
        [
            ("causal", -1, (5, 3, 784), (1, 3, 784), "float32", SUMMED),
            (
                "filter",
                -1,
                (5, 400),
                (201,),
                "float32 complex64",
                [CROSS_SPECTRUM, ADD_PARTIAL_SUMS],
            ),
            (
                "filter",
                -1,
                (3, 127),
                (1, 64),
                "float32",
                [RADER, RADER, CROSS_SPECTRUM, ADD_PARTIAL_SUMS],
            ),
        ],
        [
            ("same", 1, (4, 50), (1, 31), "float32 complex64", SUMMED),
            ("circular", 1, (4, 96), (1, 96), "float32", SUMMED),
            ("filter", -1, (1, 45), (6, 45), "complex64", SUMMED),
            (
                "filter",
                (2, 1),
                (2, 12, 10),
                (2, 7, 1),
                "float32",
                [TRANSFORM, TRANSFORM, CROSS_SPECTRUM],
            ),
        ],
    ),
)
def test_gradients(every_kernel, mode, axes, a, b, dtypes, kinds):
    programs = check_vjp(mode, axes, a, b, dtypes=dtypes)
    assert not runs_cuda() or kinds in map(kernels_of, programs)


@pytest.mark.parametrize(
    ("axis", "a", "b"),
    sweep(
        [
            (2, (101, 3, 40), (1, 3, 40)),  # Only some partial sums have a last term.
            (1, (3, 40, 70), (1, 40, 1)),  # This sum runs over columns.
        ],
        [
            (3, (7, 2, 45, 40), (1, 2, 1, 40)),
            (2, (5, 200, 40), (1, 200, 40)),  # So many lines need no partial sums.
        ],
    ),
)
def test_lines_that_sum_several_terms(kernels, tune, axis, a, b):
    tune(Tuning(TransformTuning(multiprocessors=1)))
    ours, _ = pair("causal", axis)
    u, k = operands((a, b), "float32")
    program = program_of(lambda u, g: jax.linear_transpose(lambda k: ours(u, k), k)(g), u, u)
    assert program.launches[0].sums
    check_vjp("causal", axis, a, b)


@pytest.mark.parametrize(
    ("mode", "axes", "a", "b", "dtypes", "lengths"),
    sweep(
        [
            ("causal", 1, (3, 32768), (1, 32768), "float32", "256_128_256"),
            ("filter", (1, 2), (5, 256, 256), (256, 129), "float32 complex64", "128_256_128"),
        ],
        [
            ("filter", (1, 2), (5, 128, 256), (128, 256), "complex64", "256_128_256"),
        ],
    ),
)
def test_three_passes_in_a_pipeline(kernels, tune, mode, axes, a, b, dtypes, lengths):
    tune(Tuning(SMALL_CACHE))
    program = check(mode, axes, a, b, dtypes=dtypes)
    assert program.launches[-1].kernel.entry == f"jaxgpu_pipeline_{lengths}"


@pytest.mark.parametrize(
    ("a", "b", "in_strips"),
    sweep(
        [((2, 4096, 16), (1, 4000, 16), True)],
        [
            ((2, 2, 4096, 16), (1, 2, 4096, 16), True),
            ((4096, 2, 16), (4096, 1, 16), True),
            ((2, 4096, 18), (1, 4096, 18), False),
            ((2, 1024, 16), (1, 1024, 16), False),
        ],
    ),
)
def test_long_columns_keep_their_filter_s_spectrum_in_strips(kernels, tune, a, b, in_strips):
    tune(Tuning(TransformTuning(least_share_bytes=2**62)))  # The tiles are those of a large array.
    program = check("causal", a.index(max(a)), a, b)
    assert [calls(launch, "InStrips") for launch in program.launches] == [in_strips] * 2


@pytest.mark.parametrize(("a", "b"), sweep([((37, 250), (1, 250))], [((2, 30001), (1, 100))]))
def test_a_multiply_pass_fetches_only_its_own_source_ahead(kernels, tune, a, b):
    # The emulator reads both ends of whatever is fetched, and unmapped pages follow the source.
    tune(Tuning(TransformTuning(fetch_ahead_bytes=4096)))
    launches = check("causal", 1, a, b).launches
    assert [calls(launch, "fetch_ahead") for launch in launches] == [False, True]


def test_a_pipeline_of_strips(kernels, tune):
    tune(Tuning(replace(SMALL_CACHE, group_bytes=2**16, max_group_bytes=2**17)))
    program = check("filter", (1, 2), (2, 16, 32, 128), (16, 17, 128), dtypes="float32 complex64")
    assert kernels_of(program) == [PIPELINE]
    assert program.launches[0].in_strips


@pytest.mark.parametrize(
    ("axes", "a", "b", "kind"),
    sweep(
        [
            (2, (3, 35, 784), (1, 35, 784), CONVOLVE),  # Tiles straddle the batch's members.
            (2, (3, 5, 32768), (1, 5, 32768), PIPELINE),
        ],
        [
            (1, (3, 100, 170), (1, 100, 170), CONVOLVE),
        ],
    ),
)
def test_a_batch_that_interleaves_over_a_large_filter(kernels, tune, axes, a, b, kind):
    tune(Tuning(replace(SMALL_CACHE, cached_spectrum_bytes=2**16, stretch_bytes=a[2] * 32 + 2**15)))
    last = check("causal", axes, a, b).launches[-1]
    assert (last.kind, last.interleaved) == (kind, True)


def test_an_unordered_four_step_of_three_factors(kernels, tune):
    tune(Tuning(TransformTuning(max_pass_points=16)))
    assert len(check("causal", 1, (2, 1000), (1, 1000)).launches) == 8


def test_the_gradients_of_an_unordered_four_step(kernels, tune):
    tune(Tuning(TransformTuning(max_pass_points=32)))
    programs = check_vjp("full", 1, (3, 250), (1, 250), dtypes="complex64")
    assert [TRANSFORM, TRANSFORM, *SUMMED, TRANSFORM] in map(kernels_of, programs)


def test_a_card_with_less_shared_memory():
    args = operands([(2, 8192), (1, 8192)], "float32")
    with emulating("sm_75"):
        y = run_kernels(pair("causal", 1)[0], *args)
    assert_accurate(y, convolved(*map(precise, args), "causal", 1))


@pytest.mark.parametrize(("mode", "taps"), [("causal", 784), ("filter", 393)])
def test_a_nan_stays_in_its_own_row(every_route, mode, taps):
    x, k = operands([(5, 3, 784), (1, 3, taps)], "float32")
    clean = pair(mode, -1)[0](x, k)
    x[2, 1, 700] = np.nan
    y = pair(mode, -1)[0](x, k)
    assert jnp.isnan(y[2, 1]).any()
    np.testing.assert_array_equal(y.at[2, 1].set(0), clean.at[2, 1].set(0))


def test_the_real_ends_of_a_response_drop_even_a_nan(every_kernel):
    x, response = operands([(5, 400), (201,)], "float32 complex64")
    response.imag[[0, -1]] = 0
    expected = jaxgpu.fourier_filter(x, response)
    response.imag[[0, -1]] = np.nan
    np.testing.assert_array_equal(jaxgpu.fourier_filter(x, response), expected)


def test_half_precision_has_the_range_of_float32_inside(every_route):
    u, k = jnp.full((2, 512), 60000, "float16"), jnp.full((1, 512), 2**-10, "float16")
    y = jaxgpu.fftconvolve(u, k, "causal", axes=1)
    assert y.dtype == "float16"
    np.testing.assert_allclose(precise(y[0]), 60000 * np.arange(1, 513) / 1024, rtol=1e-3)


def test_an_array_with_itself_is_left_unchanged(every_kernel):
    x = jnp.asarray(random((3, 300), "float32"))
    y = run_kernels(lambda x: jaxgpu.fftconvolve(x, x[:, :212], axes=1), x)
    np.testing.assert_array_equal(x, random((3, 300), "float32"))
    assert_accurate(y, convolved(precise(x), precise(x[:, :212]), axes=1))

"""Each algorithm against NumPy in higher precision."""

import functools

import jax
import numpy as np
import pytest

import jaxgpu
from jaxgpu._fft.factors import is_smooth
from jaxgpu._measure import precise
from tests.checks import assert_close, planned, random, run_kernels

pytestmark = pytest.mark.usefixtures("kernels")

DTYPES = ["complex64", "complex128"]


def check(shape, dtype="complex64", name="fft", launches=None, **options):
    x = random(shape, dtype, seed=sum(shape))
    n = options.get("n", shape[options.get("axis", -1)])
    function = functools.partial(getattr(jaxgpu, name), **options)
    with jax.enable_x64(dtype == "complex128"):
        entry = planned(function, x)
        y = run_kernels(function, x)
    assert entry.reason.startswith("Stockham" if is_smooth(n) else "Bluestein")
    assert launches in (None, len(entry.launches))
    assert y.dtype == dtype
    tolerance = {"complex64": 4e-7, "complex128": 1e-15}[dtype] * (1 if is_smooth(n) else 2)
    assert_close(y, getattr(np.fft, name)(precise(x), **options), tolerance)


@pytest.mark.parametrize("n", range(1, 34))
def test_every_short_length(n):
    check((131, n), launches=1)


@pytest.mark.parametrize("n", [49, 64, 100, 169, 243, 256, 275, 625, 1000, 1001, 1024, 1920, 4096])
@pytest.mark.parametrize("dtype", DTYPES)
def test_one_kernel(n, dtype):
    check((7, n), dtype, launches=1)


@pytest.mark.parametrize("n", [6561, 8192, 9009, 10000, 14641, 15625, 16250])
def test_long_rows(n):
    check((2, n))


@pytest.mark.parametrize("seed", range(12))
def test_a_seeded_sample_of_lengths(seed):
    n = int(2 ** np.random.default_rng(seed).uniform(5, 15))
    check((3, n))
    check((3, next(filter(is_smooth, range(n, 2 * n)))), name="ifft")


@pytest.mark.parametrize(
    ("n", "dtype"),
    [
        *((n, "complex64") for n in (16384, 16464, 44100, 2**16, 13**5)),
        *((n, "complex128") for n in (8192, 8232, 48000)),
        *((n, "complex64") for n in (127, 1009, 4099, 8193, 8194, 65537)),
        *((n, "complex128") for n in (127, 4097, 4098, 20011)),
    ],
)
def test_both_sides_of_what_a_block_holds(n, dtype):
    check((2, n), dtype)


@pytest.mark.parametrize("n", [16, 1000, 20000, 37, 10007])
@pytest.mark.parametrize("name", ["fft", "ifft"])
@pytest.mark.parametrize("norm", ["backward", "ortho", "forward"])
def test_direction_and_scale(n, name, norm):
    check((2, n), name=name, norm=norm)


@pytest.mark.parametrize("n", [16, 1000, 20000, 37, 10007])
def test_padding_and_cropping(n):
    for length in (1, n - 1, n + 1, 2 * n + 3):
        check((3, length), n=n)


@pytest.mark.parametrize(
    ("shape", "axis"),
    [
        *(((3, n, inner), 1) for n, inner in [(1, 5), (16, 3), (100, 17), (1024, 3), (37, 513)]),
        *(((n, 3), 0) for n in (4096, 4116, 20000, 1009, 4099)),
        ((2, 3, 16, 4, 5), -3),
    ],
)
def test_other_axes(shape, axis):
    check(shape, axis=axis)
    check(shape, name="ifft", axis=axis, n=shape[axis] * 2)


@pytest.mark.parametrize("n", [16, 1000, 20000, 37, 10007])
def test_transposes_crop_in_the_store(n):
    x, cotangent = random((3, n - 5)), random((3, n), seed=1)
    (got,) = run_kernels(jax.linear_transpose(lambda x: jaxgpu.fft(x, n), x), cotangent)
    assert_close(got, np.fft.fft(precise(cotangent))[:, : n - 5], 8e-7)


def test_more_rows_than_a_grid_dimension_of_16_bits():
    check((70001, 4))


@pytest.mark.parametrize("n", [16, 1024, 20000, 37])
def test_a_nan_stays_in_its_row(n):
    x = random((5, n))
    clean = run_kernels(jaxgpu.fft, x)
    x[2, 3] = np.nan
    y = np.asarray(run_kernels(jaxgpu.fft, x))
    assert np.isnan(y[2]).all()
    np.testing.assert_array_equal(np.delete(y, 2, 0), np.delete(np.asarray(clean), 2, 0))


def test_a_double_round_trip_has_a_double_scale(x64):
    x = random(100, "float64")
    assert_close(run_kernels(lambda x: jaxgpu.ifft(jaxgpu.fft(x)), x), x, 5e-16)


def test_an_input_that_xla_holds_transposed():
    x = random((16, 24))
    assert_close(run_kernels(lambda x: jaxgpu.fft(x.T).T, x), np.fft.fft(precise(x), axis=0), 4e-7)

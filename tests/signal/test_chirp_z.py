"""These tests check the values of `czt` and `zoom_fft`."""

import numpy as np
import pytest

import jaxgpu
from jaxgpu._signal.chirps import Polar, Spiral
from tests.accelerate.checks import compilations
from tests.checks import assert_close, random
from tests.signal.checks import check_against_scipy
from tests.sweeps import sweep

pytestmark = pytest.mark.usefixtures("any_platform")


@pytest.mark.parametrize(
    ("shape", "dtype", "options"),
    sweep(
        [
            ((2, 20), "float32", {"m": 31}),
            ((20, 3), "int8", {"m": 7, "axis": 0}),
            ((2, 20), "complex64", {"w": np.exp(0.001 - 0.1j), "a": 0.9 + 0.3j}),
        ],
        [
            *(((2, n), "float32", {"m": m, "a": 1j}) for n in (1, 2, 33) for m in (1, 2, 32, 100)),
            ((0, 5), "float32", {"m": 3}),
            ((5,), "float16", {"w": -1.0 + 0j, "a": -2.0}),
        ],
    ),
)
def test_czt(shape, dtype, options):
    assert check_against_scipy("czt", random(shape, dtype), **options).dtype == np.complex64


@pytest.mark.parametrize(
    ("band", "options"),
    [([10, 20.5], {"m": 20, "fs": 100, "endpoint": True}), (0.3, {}), (np.array([1, -0.5]), {})],
)
def test_zoom_fft(band, options):
    check_against_scipy("zoom_fft", random((2, 20)), band, **options)


def test_zoom_fft_at_one_frequency_with_an_endpoint():
    x = random(9)
    assert_close(jaxgpu.zoom_fft(x, [0, 1], 1, endpoint=True), x.sum(keepdims=True), 1e-6)


@pytest.mark.parametrize(
    ("dtype", "tolerance"), sweep([("complex64", 1e-6)], [("complex128", 3e-15)])
)
def test_100_000_points_keep_their_precision(x64, dtype, tolerance):
    n = 100_000
    x = random(n, dtype)
    spectrum = np.fft.fft(x.astype(np.complex128), 4 * n)
    assert_close(jaxgpu.zoom_fft(x, [1, 2], fs=4), spectrum[n : 2 * n], tolerance)
    # These arguments are themselves rounded, which moves the last point by 1e-11 of a bin.
    y = jaxgpu.czt(x, w=np.exp(-2j * np.pi / (4 * n)), a=1j)
    assert_close(y, spectrum[n : 2 * n], max(tolerance, 1e-10))


@pytest.mark.parametrize(
    ("n", "m", "modulus", "a"),
    sweep(
        [(200, 150, 0.995, 1), (100, 101, 1.003, 1.1j)],
        [(3, 20, 2, 1), (500, 2, 0.1, 1), (1000, 1000, 0.9, 0.95), (2000, 900, 1 + 2e-5, 1)],
    ),
)
def test_each_point_of_a_spiral_off_the_unit_circle_is_accurate(n, m, modulus, a):
    x, w = random((n, 2)), modulus * np.exp(-0.02j)
    weights = np.exp(np.outer(np.arange(m) * np.log(w) - np.log(a), np.arange(n)))
    errors = abs(jaxgpu.czt(x, m, w, a, axis=0) - weights @ x)
    assert (errors < 5e-6 * np.sqrt(abs(weights) ** 2 @ abs(x) ** 2)).all()


def test_only_a_spiral_whose_chirp_grows_is_cut_into_blocks():
    def counts(w):
        return Spiral(1001, 1001, Polar.of(w), Polar.of(1)).block_counts

    assert counts(np.exp(0.3j)) == counts(np.exp(2.9e-6)) == (1, 1)
    assert counts(np.exp(3.1e-6)) == counts(np.exp(-3.1e-6)) == (2, 2)


def test_another_band_compiles_nothing():
    x = random(24)
    jaxgpu.zoom_fft(x, [0.1, 0.2])
    with compilations(afresh=False) as texts:
        check_against_scipy("zoom_fft", x, [0.3, 0.5])
    assert texts == []

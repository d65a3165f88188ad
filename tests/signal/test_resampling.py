"""These tests check the values of `hilbert` and `resample` against SciPy."""

import itertools

import jax.numpy as jnp
import numpy as np
import pytest

import jaxgpu
from tests.checks import assert_close, random
from tests.signal.checks import check_against_scipy
from tests.sweeps import each_combination, sweep

pytestmark = pytest.mark.usefixtures("any_route")


@pytest.mark.parametrize(
    ("shape", "dtype", "options"),
    sweep(
        [((3, 16), "float32", {}), ((10, 3), "int16", {"N": 15, "axis": 0})],
        [
            *(((2, n), "float32", {}) for n in (1, 2, 3, 97, 4096, 100_003, 2**18)),
            *(((9, 3), dtype, {"N": 6, "axis": 0}) for dtype in ("bool", jnp.bfloat16, "float16")),
            ((0, 8), "float32", {}),
            ((2, 0), "float32", {"N": 4}),
        ],
    ),
)
def test_hilbert(shape, dtype, options):
    y = check_against_scipy("hilbert", random(shape, "float32").astype(dtype) + False, **options)
    assert y.dtype == np.complex64


@each_combination(
    n=[1, 2, 7, 8],
    num=[1, 2, 4, 5, 7, 8, 12, 13],
    dtype=["float32", "complex64"],
    quick=list(itertools.product([8], [4, 13], ["float32", "complex64"])),
)
def test_resample_treats_the_nyquist_bin_as_scipy_does(n, num, dtype):
    assert check_against_scipy("resample", random((n, 3), dtype), num).dtype == dtype


WINDOWS = {
    "name": "hann",
    "tuple": ("kaiser", 4.0),
    "number": 3.0,
    "function": lambda f: np.exp(f - 9 * f**2),
    "array": random(10, "float32"),
}


@each_combination(
    window=list(WINDOWS),
    num=[6, 10, 15],
    kind=["real", "complex", "spectrum"],
    quick=[("function", 6, "real"), ("tuple", 15, "spectrum")],
)
def test_resample_with_a_window(window, num, kind):
    x = random((2, 10), "float32" if kind == "real" else "complex64")
    domain = "freq" if kind == "spectrum" else "time"
    check_against_scipy("resample", x, num, axis=-1, window=WINDOWS[window], domain=domain)


@pytest.mark.parametrize("convert", [np.asarray, jnp.asarray])
def test_resample_gives_the_new_times(convert):
    t = 5 + np.arange(8) / 4
    _, times = jaxgpu.resample(random((8, 3), "float32"), 4, convert(t))
    assert_close(times, t[::2], 1e-7)


def test_numpy_times_keep_a_step_that_float32_would_lose():
    t = 1000 + np.arange(10_000) / 1000
    assert_close(jaxgpu.resample(np.ones(10_000, np.float32), 5000, t)[1], t[::2], 1e-7)


@pytest.mark.exhaustive
def test_long_signals_and_double_precision(x64):
    for dtype, tolerance in [("float32", 1e-6), ("float64", 2e-15)]:
        x = random(441_000, dtype)
        check_against_scipy("resample", x, 160_000, window="hann", tolerance=tolerance)
        check_against_scipy("hilbert", x, tolerance=tolerance)

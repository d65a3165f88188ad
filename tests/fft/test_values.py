"""These tests check complex transforms along one axis, by each algorithm."""

from collections import Counter

import jax
import numpy as np
import pytest

import jaxgpu
from jaxgpu._fft.lengths import is_smooth
from jaxgpu._measure import precise
from tests.checks import assert_close, random, run_kernels, runs_cuda
from tests.fft.checks import assert_cuda_kernels, check, kernels_of
from tests.fft.cuda_plans import (
    CONVOLVE,
    RADER,
    TRANSFORM,
)
from tests.sweeps import sweep

pytestmark = pytest.mark.usefixtures("every_kernel")

# These lengths take a short row, two passes, Bluestein's algorithm in passes, and then a long row,
# Rader's algorithm and Bluestein's in one block.
REGIMES = sweep([16, 30000, 10007], [1000, 127, 107])


@pytest.mark.parametrize("n", sweep([1, 2, 7, 30, 32, 47], [3, 5, 11, 13, 17, 23, 24, 25, 27]))
def test_short_lengths(n):
    assert_cuda_kernels(check("fft", (131, n)), [TRANSFORM])


@pytest.mark.parametrize(
    ("n", "double"),
    sweep(
        [(1001, False), (1024, False), (25000, False), (23 * 19, True)],
        [
            *((n, False) for n in (49, 243, 1920, 19 * 64, 43 * 47, 15625, 16384)),
            *((n, True) for n in (100, 169, 4096, 10000)),
        ],
    ),
)
def test_one_kernel(n, double):
    assert_cuda_kernels(check("fft", (3, n), double=double), [TRANSFORM])


@pytest.mark.parametrize(
    ("n", "double", "kinds"),
    sweep(
        [
            (1009, False, [RADER]),
            (4099, False, [CONVOLVE]),
            (44100, False, [TRANSFORM, TRANSFORM]),
            (107 * 256, False, [CONVOLVE, TRANSFORM]),
        ],
        [
            (257, True, [RADER]),
            (2 * 107, True, [CONVOLVE]),
            (2**14, True, [TRANSFORM, TRANSFORM]),
            (127 * 211, False, [RADER, RADER]),
            (20011, True, [TRANSFORM, TRANSFORM, TRANSFORM, CONVOLVE, TRANSFORM]),
        ],
    ),
)
def test_large_primes_and_long_rows(n, double, kinds):
    program = check("fft", (2, n), double=double)
    assert not runs_cuda() or Counter(kernels_of(program)) == Counter(kinds)


@pytest.mark.parametrize("seed", sweep([0], range(1, 6)))
def test_a_seeded_sample_of_lengths(seed):
    n = int(2 ** np.random.default_rng(seed).uniform(5, 15))
    check("fft", (3, n))
    check("ifft", (3, next(filter(is_smooth, range(n, 2 * n)))))


@pytest.mark.parametrize("n", REGIMES)
def test_direction_scale_padding_and_cropping(n):
    for length, norm in [(1, "ortho"), (n - 1, "backward")]:
        check("ifft", (3, length), n=n, norm=norm)
    check("fft", (3, 2 * n + 3), n=n, norm="forward")


@pytest.mark.parametrize(
    ("shape", "axis"),
    sweep(
        [((3, 16, 3), 1), ((3, 100, 17), 1), ((3, 53, 513), 1), ((20000, 3), 0)],
        [
            *(((3, n, inner), 1) for n, inner in [(1, 5), (1024, 3)]),
            *(((n, 3), 0) for n in (1009, 10007)),
            ((2, 3, 107, 8, 16), -3),
        ],
    ),
)
def test_other_axes(shape, axis):
    check("ifft", shape, axis=axis, n=shape[axis] + (shape[axis] == 16))


@pytest.mark.parametrize("n", sweep([1000, 30000], [127, 10007]))
def test_transposes_crop_in_the_store(n):
    x, cotangent = random((3, n - 5)), random((3, n), seed=1)
    (got,) = run_kernels(jax.linear_transpose(lambda x: jaxgpu.fft(x, n), x), cotangent)
    assert_close(got, np.fft.fft(precise(cotangent))[:, : n - 5], 8e-7)


def test_more_rows_than_a_grid_dimension_of_16_bits():
    check("fft", (70001, 3))


@pytest.mark.parametrize("n", sweep([24, 1009], [1024, 44100]))
def test_a_nan_stays_in_its_row(n):
    x = random((5, n))
    clean = run_kernels(jaxgpu.fft, x)
    x[2, 3] = np.nan
    y = np.asarray(run_kernels(jaxgpu.fft, x))
    assert np.isnan(y[2]).all()
    np.testing.assert_array_equal(np.delete(y, 2, 0), np.delete(np.asarray(clean), 2, 0))


def test_an_input_that_xla_holds_transposed():
    x = random((24, 32))
    assert_close(run_kernels(lambda x: jaxgpu.fft(x.T).T, x), np.fft.fft(precise(x), axis=0), 4e-7)

"""`cumsum` against NumPy. Wrapping integers make every comparison of a schedule exact."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxgpu
from jaxgpu._measure import precise
from tests.checks import assert_close, planned, random, run_kernels

pytestmark = pytest.mark.usefixtures("kernels")


def check(shape, axis, dtype="int32", launches=None):
    x = random(shape, dtype)
    exact = x.dtype.kind in "iu"
    for reverse in (False, True):
        function = functools.partial(jaxgpu.cumsum, axis=axis, reverse=reverse, method="three_pass")
        with jax.enable_x64(True):
            assert launches in (None, len(planned(function, x).launches))
            y = run_kernels(function, x)
        assert y.dtype == dtype
        flip = functools.partial(np.flip, axis=axis if reverse else ())
        if exact:
            np.testing.assert_array_equal(y, flip(np.cumsum(flip(x), axis, dtype)))
        else:
            tolerance = 1e-6 if np.finfo(dtype).bits == 32 else 2e-15
            assert_close(y, flip(np.cumsum(flip(precise(x)), axis)), tolerance)


@pytest.mark.parametrize("length", [1, 2, 16, 17, 31, 512, 513, 1025, 2048, 2049, 4096])
def test_rows_within_a_tile(length):
    check((2 * 4096 // max(16, length) + 1, length), -1, launches=1)


@pytest.mark.parametrize("length", [4097, 8192, 8193, 16000, 65537])
def test_rows_of_several_tiles(length):
    check((3, length), 1, launches=3)


@pytest.mark.parametrize(("extra", "launches"), [(0, 3), (1, 5)])
def test_totals_of_totals_in_rows(extra, launches):
    tile = 1024
    check((tile * (tile + 1) + extra,), 0, "complex128", launches)


@pytest.mark.parametrize(
    ("length", "launches"),
    [(1, 1), (15, 1), (17, 1), (256, 1), (257, 3), (1025, 3), (256 * 257, 3), (256 * 257 + 1, 5)],
)
def test_columns(length, launches):
    check((2, length, 3), -2, launches=launches)


def test_more_lines_than_a_grid_dimension_of_16_bits():
    check((70001, 3), 1)
    check((3, 70001), 0)


@pytest.mark.parametrize(
    "dtype", ["int8", "uint16", "uint32", "int64", "uint64", "float32", "float64", "complex64"]
)
def test_dtypes(dtype):
    check((3, 9001), 1, dtype)
    check((600, 33), 0, dtype)


def test_half_precision_rounds_the_exact_sums():
    x = jnp.array([256] + [1] * 7, jnp.bfloat16)
    expected = np.arange(256, 264).astype(jnp.bfloat16)
    np.testing.assert_array_equal(run_kernels(jaxgpu.cumsum, x), expected, strict=True)


@pytest.mark.parametrize("shape", [(9, 5), (9, 5000)])
@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_special_value_reaches_only_later_sums(shape, axis, value):
    x = np.ones(shape, "float32")
    x[4, 3] = value
    np.testing.assert_array_equal(run_kernels(lambda x: jaxgpu.cumsum(x, axis), x), x.cumsum(axis))


def test_results_repeat_bit_for_bit():
    x = random(50_000, "float32")
    first, *later = (np.asarray(run_kernels(jaxgpu.cumsum, x)).tobytes() for _ in range(4))
    assert later == [first] * 3

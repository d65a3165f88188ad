"""These tests run, at small sizes, the plans that only large arrays or other cards get."""

from dataclasses import replace

import numpy as np
import pytest

import jaxgpu
from jaxgpu._fft.cuda.tuning import Tuning
from jaxgpu._measure import precise
from tests.checks import assert_close, program_of, random, run_kernels
from tests.emulator import emulating
from tests.fft.checks import check, kernels_of
from tests.fft.cuda_plans import PIPELINE, SMALL_CACHE, TRANSFORM
from tests.sweeps import sweep


@pytest.mark.parametrize(
    ("name", "n", "inner", "launches"),
    sweep(
        [("rfft", 2 * 7 * 11 * 13, 1, 3), ("rfft", 2 * 631, 1, 8)], [("ifft", 7 * 11 * 13, 3, 3)]
    ),
)
def test_three_passes(kernels, tune, name, n, inner, launches):
    tune(Tuning(max_pass_points=16))
    assert len(check(name, (2, n - 4, inner), n=n, axis=1).launches) == launches


@pytest.mark.parametrize(
    ("name", "shape"),
    sweep(
        [
            ("ifft", (7, 30000)),  # The last group has one row, and the others have two.
            ("rfft", (7, 60000)),
        ],
        [
            ("fft2", (5, 200, 150)),
            ("irfft2", (5, 200, 151)),
        ],
    ),
)
def test_pipelines(kernels, tune, name, shape):
    tune(SMALL_CACHE)
    assert kernels_of(check(name, shape)) == [PIPELINE]


@pytest.mark.parametrize(
    ("name", "shape", "options", "kinds"),
    sweep(
        [
            ("fft", (2, 80 * 30 * 32), {}, [TRANSFORM, PIPELINE]),
            # A tile has a multiple of 128 lines, but they are not slabs.
            ("rfft2", (2, 75, 6, 128), {"axes": (1, 2)}, [PIPELINE]),
        ],
        [
            ("fft", (2, 1000, 96), {"axis": 1}, [PIPELINE]),
            ("rfft2", (3, 40, 30, 96), {"axes": (1, 2)}, [PIPELINE]),
        ],
    ),
)
def test_pipelines_of_strips(kernels, tune, name, shape, options, kinds):
    tune(replace(SMALL_CACHE, group_bytes=2**17, max_group_bytes=2**18, max_pass_points=80))
    program = check(name, shape, **options)
    assert kernels_of(program) == kinds
    assert program.launches[-1].in_strips


def test_a_pipeline_of_pieces_larger_than_a_group(kernels, tune):
    tune(replace(SMALL_CACHE, max_group_bytes=2**17))
    assert kernels_of(check("irfft2", (3, 200, 151))) == [PIPELINE]


@pytest.mark.parametrize(
    ("name", "shape", "dtype", "options"),
    sweep(
        [
            ("rfft2", (3600, 530), "int16", {"s": (3600, 540)}),
        ],
        [
            ("ifft2", (2, 4096, 270), "complex64", {}),
        ],
    ),
)
def test_the_radix_2_prepass(kernels, tune, name, shape, dtype, options):
    # These small planes get no pipeline, and get the widest tiles, as if they were large.
    tune(Tuning(least_pipeline_bytes=2**62, least_share_bytes=2**62, max_piece_bytes=2**20))
    columns = check(name, shape, dtype, **options).algorithm.axes[1]
    assert [factor.length for factor in columns.factors] == [2, shape[-2] // 2]


def test_a_batch_that_interleaves_over_a_long_filter(kernels, tune):
    tune(Tuning(cached_spectrum_bytes=2**16, stretch_bytes=2**16))
    assert check("fft", (3, 10007)).launches[-2].interleaved


@pytest.mark.parametrize(
    ("card", "n", "launches"),
    [("sm_75", 4096, 1), ("sm_75", 8192, 2), ("sm_86", 12288, 1), ("sm_86", 16384, 2)],
)
def test_cards_with_less_shared_memory(card, n, launches):
    x = random((2, n))
    with emulating(card):
        assert len(program_of(jaxgpu.fft, x, target="cpu").launches) == launches
        assert_close(run_kernels(jaxgpu.fft, x), np.fft.fft(precise(x)), 4e-7)

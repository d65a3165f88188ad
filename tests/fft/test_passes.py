"""These tests run, at small sizes, the plans that only large arrays or other cards get."""

import math
from dataclasses import replace

import jax
import numpy as np
import pytest

import jaxgpu
from jaxgpu._fft.cuda.tuning import Tuning
from jaxgpu._measure import precise
from tests.checks import assert_close, program_of, random, run_kernels
from tests.emulator import emulating
from tests.fft.checks import check, kernels_of
from tests.fft.cuda_plans import PIPELINE, SMALL_CACHE, TRANSFORM, calls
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
    ("name", "shape", "discards"),
    sweep(
        [("irfft2", (5, 64, 257), True)],
        [("fft2", (5, 64, 256), False), ("irfft2", (5, 64, 101), True)],  # These rows are odd.
    ),
)
def test_a_pipeline_discards_only_what_it_has_spent(kernels, tune, name, shape, discards):
    # The emulator fills a discarded cache line with NaNs.
    tune(replace(SMALL_CACHE, group_bytes=2**17, lag_bytes=2**17))
    assert [calls(launch, "discard") for launch in check(name, shape).launches] == [discards]


@pytest.mark.parametrize("name", sweep(["idctn"], ["idstn"]))
def test_a_pass_that_loads_another_tile_s_points_discards_none(kernels, tune, name):
    # The first axis is cropped from the very length of its convolution, and its load of position p
    # also reads n - p.
    tune(replace(SMALL_CACHE, max_pass_points=64))
    program = check(name, (3, 1024, 16), s=(683, 16), axes=(1, 2))
    first, *_ = (launch for launch in program.launches if launch.kind is PIPELINE)
    assert calls(first, "Chirp")
    assert not calls(first, "discard")


@pytest.mark.parametrize(
    ("name", "shape", "options", "double"),
    sweep(
        [("rfft", (3, 10007), {}, False), ("irfft", (3, 5004), {"n": 10007}, False)],
        [
            ("irfft", (2, 5004), {"n": 10007}, True),
            ("irfft", (5004, 3), {"n": 10007, "axis": 0, "norm": "ortho"}, False),
            ("hfft", (2, 3000), {"n": 10007}, False),
            ("ihfft", (2, 10007), {}, True),
            ("dct", (2, 10007), {}, False),
            ("dst", (2, 10007), {"type": 3}, False),
        ],
    ),
)
def test_an_odd_real_length_convolves_half_a_spectrum(kernels, name, shape, options, double):
    (axis,) = check(name, shape, double=double, **options).algorithm.axes
    assert math.prod(factor.length for factor in axis.factors) == 2**14


@pytest.mark.parametrize("name", sweep(["irfft"], ["rfft"]))
@pytest.mark.parametrize("n", sweep([683], [685]))
def test_half_a_spectrum_may_fill_its_convolution(kernels, tune, name, n):
    # With 683 points, the filter has 1024 taps and none to spare.
    tune(Tuning(max_pass_points=64))
    (axis,) = check(name, (2, n), n=n).algorithm.axes
    assert math.prod(factor.length for factor in axis.factors) == (1024 if n == 683 else 1152)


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


@pytest.mark.parametrize(("length", "fetches"), [(4099, True), (10**6, False)])
def test_a_cropped_source_is_not_fetched_ahead(length, fetches):
    x = jax.ShapeDtypeStruct((64, length), "complex64")
    (launch,) = program_of(lambda x: jaxgpu.fft(x, 4099), x).launches
    assert calls(launch, "fetch_ahead") == fetches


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

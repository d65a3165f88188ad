"""Plans that only large arrays or other cards get, at sizes that the emulator can run."""

import jax
import numpy as np
import pytest

import jaxgpu
from jaxgpu._fft.cuda import orders, passes, pipelines, splits
from jaxgpu._measure import precise
from tests.checks import assert_close, program_of, random, run_kernels
from tests.emulator import emulating
from tests.fft.checks import check, kernels_of
from tests.fft.oracles import ours


@pytest.mark.parametrize(
    ("name", "n", "inner", "launches"),
    [("ifft", 7 * 11 * 13, 3, 3), ("rfft", 2 * 7 * 11 * 13, 1, 3), ("rfft", 2 * 631, 1, 8)],
)
def test_three_passes(kernels, limits, name, n, inner, launches):
    limits(splits, MAX_POINTS=16)
    assert len(check(name, (2, n - 4, inner), n=n, axis=1).launches) == launches


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("ifft", (7, 30000)),  # groups of two, and a last one of one
        ("rfft", (7, 60000)),
        ("fft2", (5, 200, 150)),
        ("irfft2", (5, 200, 151)),
    ],
)
def test_pipelines(kernels, small_cache, name, shape):
    assert kernels_of(check(name, shape)) == ["pipeline"]


@pytest.mark.parametrize(
    ("name", "shape", "options", "kinds"),
    [
        ("fft", (2, 80 * 30 * 32), {}, ["transform", "pipeline"]),
        ("fft", (2, 1000, 96), {"axis": 1}, ["pipeline"]),
        ("rfft2", (3, 40, 30, 96), {"axes": (1, 2)}, ["pipeline"]),
        # A tile has a multiple of 128 lines, but they are not slabs.
        ("rfft2", (2, 75, 6, 128), {"axes": (1, 2)}, ["pipeline"]),
    ],
)
def test_pipelines_of_strips(kernels, small_cache, limits, name, shape, options, kinds):
    limits(pipelines, GROUP_BYTES=2**17, MAX_GROUP_BYTES=2**18)
    limits(splits, MAX_POINTS=80)
    assert kernels_of(check(name, shape, **options)) == kinds
    program = program_of(ours(name, **options), jax.ShapeDtypeStruct(shape, "float32"))
    assert "Strips" in program.kernels[-1].source


def test_a_pipeline_of_pieces_larger_than_a_group(kernels, small_cache, limits):
    limits(pipelines, MAX_GROUP_BYTES=2**17)
    assert kernels_of(check("irfft2", (3, 200, 151))) == ["pipeline"]


@pytest.mark.parametrize(
    ("name", "shape", "dtype", "options"),
    [
        ("ifft2", (2, 4096, 270), "complex64", {}),
        ("rfft2", (3600, 530), "int16", {"s": (3600, 540)}),
    ],
)
def test_rows_that_halve_the_columns(kernels, limits, monkeypatch, name, shape, dtype, options):
    monkeypatch.setattr(pipelines, "pays", lambda nbytes, target: False)
    monkeypatch.setattr(passes, "share_of", lambda nbytes: None)
    limits(pipelines, MAX_PIECE_BYTES=2**20)
    assert f"2 x {shape[-2] // 2}" in check(name, shape, dtype, **options).reason


def test_a_batch_that_takes_turns_at_a_long_filter(kernels, limits):
    limits(orders, CACHED_BYTES=2**16, STRETCH_BYTES=2**16)
    check("fft", (3, 10007))
    program = program_of(jaxgpu.fft, jax.ShapeDtypeStruct((3, 10007), "complex64"))
    assert "Interleaved" in program.launches[-2].kernel.source


@pytest.mark.parametrize(
    ("card", "n", "launches"),
    [("sm_75", 4096, 1), ("sm_75", 8192, 2), ("sm_86", 12288, 1), ("sm_86", 16384, 2)],
)
def test_cards_with_less_shared_memory(card, n, launches):
    x = random((2, n))
    with emulating(card):
        (entry,) = jaxgpu.explain(jaxgpu.fft, x, target="cpu").operations
        assert len(entry.launches) == launches
        assert_close(run_kernels(jaxgpu.fft, x), np.fft.fft(precise(x)), 4e-7)

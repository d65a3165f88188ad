"""These tests check what the GPU's planner chooses for arrays of real sizes, and run nothing."""

from dataclasses import replace

import jax
import numpy as np
import pytest

import jaxgpu
from jaxgpu._fft.algorithms import Dft
from jaxgpu._fft.cuda.tuning import Tuning
from tests.checks import program_of
from tests.fft.checks import kernels_of
from tests.fft.cuda_plans import (
    PIPELINE,
    PLANE,
    TRANSFORM,
    dfts_of,
    has_radix2_prepass,
)
from tests.fft.oracles import ours
from tests.sweeps import sweep

pytestmark = pytest.mark.usefixtures("x64")


def plan_for(shape, dtype="complex64", target="sm_90", name="ifft", **options):
    return program_of(ours(name, **options), jax.ShapeDtypeStruct(shape, dtype), target=target)


@pytest.mark.parametrize(
    ("n", "dtype", "dft", "launches"),
    [
        (20480, "complex64", Dft.STOCKHAM, 1),
        (25000, "complex64", Dft.STOCKHAM, 1),
        (25600, "complex64", Dft.STOCKHAM, 2),
        (8192, "complex128", Dft.STOCKHAM, 1),
        (8008, "complex128", Dft.STOCKHAM, 2),
        (47 * 16, "complex64", Dft.STOCKHAM, 1),
        (53 * 16, "complex64", Dft.BLUESTEIN, 1),
        (23 * 32, "complex128", Dft.STOCKHAM, 1),
        (29 * 32, "complex128", Dft.BLUESTEIN, 1),
        (127, "complex64", Dft.RADER, 1),
        (107, "complex64", Dft.BLUESTEIN, 1),
        (9209, "complex64", Dft.BLUESTEIN, 1),
        (107 * 1024, "complex64", Dft.BLUESTEIN, 2),
        (10007, "complex64", Dft.BLUESTEIN, 5),
        (2**29 - 3, "complex64", Dft.BLUESTEIN, 8),
    ],
)
def test_thresholds(n, dtype, dft, launches):
    program = plan_for((4, n), dtype)
    assert dft in dfts_of(program)
    assert len(program.launches) == launches
    if launches < 5:
        assert (program.statistics.trips, program.statistics.workspace_bytes) == (launches, 0)


@pytest.mark.parametrize(
    ("name", "shape", "card", "kinds"),
    [
        ("fft", (63, 2**16), "sm_90", [TRANSFORM] * 2),  # The cache holds the whole array.
        ("fft", (64, 2**16), "sm_90", [PIPELINE]),
        ("fft", (64, 2**16), "sm_86", [TRANSFORM] * 2),  # This card has a small cache.
        ("fft", (64, 2**20), "sm_90", [PIPELINE]),
        ("fft", (64, 2**21), "sm_90", [PIPELINE]),
        ("fft", (64, 5 * 2**19), "sm_90", [TRANSFORM] * 2),  # One row overflows the cache.
        ("fft", (4, 2**24), "sm_90", [TRANSFORM, PIPELINE]),
        ("fft2", (4096, 128, 128), "sm_90", [PLANE]),
        ("fft2", (63, 128, 128), "sm_90", [TRANSFORM] * 2),  # Few planes would idle the card.
        ("fft2", (4096, 128, 256), "sm_90", [PIPELINE]),
        ("fft2", (4096, 128, 128), "sm_75", [TRANSFORM] * 2),
        ("fftn", (512, 512, 512), "sm_90", [PIPELINE, TRANSFORM]),
        ("irfftn", (512, 512, 257), "sm_90", [TRANSFORM, PIPELINE]),
    ],
)
def test_which_passes_share_a_launch(name, shape, card, kinds):
    assert kernels_of(plan_for(shape, target=card, name=name)) == kinds


@pytest.mark.parametrize(
    ("shape", "options", "prepass"),
    [
        ((4, 4096, 4096), {}, True),
        ((4, 2160, 3840), {}, True),
        ((4, 2048, 4096), {}, False),  # A block holds enough of these columns.
        ((4, 4095, 4096), {}, False),
        ((4, 4096, 512), {}, False),  # These planes share a pipeline.
        ((4, 4000, 4096), {"s": (4096, 4096)}, False),
        ((4096, 2, 4096), {"axes": (0, 2)}, False),
    ],
)
def test_which_columns_get_a_radix_2_prepass(shape, options, prepass):
    program = plan_for(shape, name="fft2", **options)
    assert has_radix2_prepass(program) == prepass
    assert not prepass or (program.statistics.trips, program.statistics.workspace_bytes) == (2, 0)


@pytest.mark.parametrize(
    ("name", "dtype", "shape", "arrays"),
    [
        ("fft", "complex64", (64, 2**20), 0),
        ("rfft", "float32", (64, 2**20), 0),
        ("irfft", "complex64", (64, 2**19 + 1), 0),
        ("dct", "float32", (64, 2**20), 1),
        ("fftn", "complex64", (256, 256, 256), 0),
        ("rfftn", "float32", (256, 256, 256), 0),
        ("irfftn", "complex64", (256, 256, 257), 1.06),  # The rows are padded to 272 bins.
        ("dctn", "float32", (256, 256, 256), 0),
        ("fft2", "complex64", (4, 2**15, 2**15), 1),
    ],
)
def test_workspace(name, dtype, shape, arrays):
    workspace = plan_for(shape, dtype, name=name).statistics.workspace_bytes
    assert workspace / (np.prod(shape) * np.dtype(dtype).itemsize) == pytest.approx(
        arrays, abs=0.005
    )


@pytest.mark.parametrize("length", [1000, 1024, 2000])
def test_scaling_padding_and_cropping_are_fused(length):
    statistics = plan_for((64, length), n=1024, norm="ortho").statistics
    assert (statistics.launches, statistics.workspace_bytes) == (1, 0)


@pytest.mark.parametrize("name", ["fft", "idct"])
@pytest.mark.parametrize("n", [9209, 2 * 9209, 2**24, 1000003, 2**28 + 1, 2**31 - 1])
def test_tables_stay_small(name, n):
    program = program_of(ours(name), jax.ShapeDtypeStruct((n,), "float32"))
    assert program.statistics.table_bytes < 2**19


@pytest.mark.parametrize("card", sweep(["sm_75", "sm_90"], ["sm_80", "sm_86", "sm_120"]))
def test_every_shape_has_a_valid_plan(card):
    rng = np.random.default_rng(int(card[3:]))
    lengths = [2**31, 13**8, 3**19, 2, 2**31 - 1, *map(int, np.exp2(rng.uniform(1, 31, 8)))]
    for n in lengths:
        name = rng.choice(["fft", "rfft", "irfft", "dct", "idst"])
        shape = 2, n, int(rng.choice([1, 1, 3, 513 if n < 2**24 else 2]))
        program = plan_for(shape, rng.choice(["float32", "float64"]), card, name, axis=1, n=n)
        assert program.launches
    for name in ["fftn", "rfftn", "irfftn", "dctn"]:
        shape = tuple(map(int, np.exp2(rng.uniform(1, 10, 3))))
        assert plan_for(shape, "float32", card, name).launches


def test_a_plan_follows_its_tuning_and_leaves_no_trace_on_the_next(tune):
    default = plan_for((4, 1000))
    tune(Tuning(max_pass_points=40, max_radix=8))
    assert len(plan_for((4, 1000)).algorithm.axes[0].factors) == 2
    tune(Tuning())
    assert plan_for((4, 1000)) == default


def test_tunings_compare_by_value():
    changed = replace(Tuning(), lag_bytes=1)
    assert len({Tuning(), Tuning(), changed, Tuning(lag_bytes=1)}) == 2


def test_the_longest_transform():
    with pytest.raises(jaxgpu.AllocationError, match="Fix: ") as caught:
        plan_for((1,), n=2**31 + 1)
    assert (caught.value.requested, caught.value.limit) == (2**31 + 1, 2**31)

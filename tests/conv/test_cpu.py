"""These tests cover each way in which the CPU plans a convolution."""

import jax
import numpy as np
import pytest

import jaxgpu
from jaxgpu._conv.cpu.tuning import Tuning
from jaxgpu._fft.cpu.tuning import Tuning as TransformTuning
from tests.checks import program_of
from tests.conv.checks import check, check_vjp, operands
from tests.conv.oracles import pair
from tests.sweeps import sweep

CASES = sweep(
    [
        ("causal", -1, (3, 20, 150), (1, 20, 150), "float32"),
        ("full", -1, (20, 1, 90), (1, 3, 41), "complex64 float32"),
        ("same", (0, 1), (300, 290), (7, 9), "float32"),
        ("filter", -1, (20, 150), (76,), "float32 complex64"),
        ("filter", (0, 1), (30, 22, 2), (1, 22, 1), "complex128"),
    ],
    [
        ("valid", 0, (200, 18), (31, 1), "float64"),
        ("circular", -1, (20, 151), (1, 40), "float32"),
        ("filter", (2, 0), (20, 3, 45), (11, 1, 1), "float32"),
    ],
)


@pytest.mark.parametrize(("mode", "axes", "a", "b", "dtypes"), CASES)
def test_in_a_tile(instruction_set, mode, axes, a, b, dtypes):
    check_vjp(mode, axes, a, b, dtypes=dtypes)


@pytest.mark.parametrize(("mode", "axes", "a", "b", "dtypes"), CASES)
def test_in_memory_with_computed_roots(on_cpu, tune, mode, axes, a, b, dtypes):
    tune(Tuning(TransformTuning(max_tile_points=13, max_table_entries=4)))
    check_vjp(mode, axes, a, b, dtypes=dtypes)


def test_unshared_rows_need_no_workspace(on_cpu):
    assert check("causal", -1, (64, 512), (64, 512)).statistics.workspace_bytes == 0


def test_a_long_signal_goes_in_segments_that_share_one_spectrum(instruction_set):
    program = check("same", -1, (300_000,), (129,))
    assert program.algorithm.layouts[0].segments > 1
    assert program.statistics.workspace_bytes <= 2**16


def test_a_sum_of_many_equal_terms_does_not_drift(instruction_set):
    x, taps = np.full((2**15, 16, 8), 0.1, "float32"), np.ones((1, 16, 8), "float32")
    ours, _ = pair("causal", -1)
    gradient = jax.jit(jax.grad(lambda taps: ours(x, taps).sum()))(taps)
    expected = np.broadcast_to(2**15 * float(x[0, 0, 0]) * np.arange(8, 0, -1), taps.shape)
    np.testing.assert_allclose(gradient, expected, rtol=2e-6)


@pytest.mark.parametrize("n", [400, 401])
def test_one_row_also_drops_a_nan_from_the_real_ends_of_a_response(on_cpu, n):
    x, response = operands([(n,), (201,)], "float32 complex64")
    expected = jaxgpu.fourier_filter(x, response)
    response.imag[[0] if n % 2 else [0, -1]] = np.nan
    np.testing.assert_array_equal(jaxgpu.fourier_filter(x, response), expected)


@pytest.mark.parametrize(("a", "b"), [((2**32,), (65,)), ((2**29,), (2**29,))])
def test_huge_signals_have_plans(on_cpu, a, b):
    shapes = (jax.ShapeDtypeStruct(shape, "float32") for shape in (a, b))
    program = program_of(jaxgpu.fftconvolve, *shapes, target="cpu")
    assert {kernel.entry for kernel in program.kernels} == {"fft_passes"}

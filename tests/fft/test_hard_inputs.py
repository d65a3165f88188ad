"""These tests give the transforms inputs that other implementations are known to get wrong."""

import gc
import resource
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxgpu
from tests.checks import assert_close, program_of, random, run_kernels
from tests.fft.oracles import from_scipy, ours
from tests.sweeps import sweep


def test_irfft2_leaves_an_input_that_is_not_hermitian_unchanged(every_route, x64):
    values = np.array([[1, 2], [3, 4]]) * (1 + 1j)
    x = jnp.array(values)
    for _ in range(2):
        assert_close(jaxgpu.irfft2(x), [[2.5, -0.5], [-1, 0]], 1e-15)
    np.testing.assert_array_equal(x, values)


@pytest.mark.parametrize(
    ("n", "expected"),
    [(4, [0.25, 0.5j, -0.25]), (5, [0.2, 0.4, 0.4] * np.exp(0.4j * np.pi * np.arange(3)))],
)
def test_the_transpose_of_irfft_counts_paired_bins_twice(every_route, n, expected):
    transpose = jax.linear_transpose(ours("irfft", n=n), np.zeros(3, "complex64"))
    assert_close(transpose(np.eye(n, dtype="float32")[1])[0], expected, 4e-7)


def test_a_jvp_transforms_only_the_axis_given(any_route):
    x, tangent = random((4, 5)), random((4, 5), seed=1)
    _, got = jax.jvp(ours("fft", axis=0), (x,), (tangent,))
    assert_close(got, from_scipy("fft", axis=0)(tangent), 4e-7)


def test_a_real_round_trip_is_scaled_in_double_precision(every_route, x64):
    x = random(100, "float64")
    assert_close(jaxgpu.irfft(jaxgpu.rfft(x)), x, 5e-16)


def test_a_complex_round_trip_is_scaled_in_double_precision(any_route, x64):
    x = random(100, "float64")
    assert_close(jaxgpu.ifft(jaxgpu.fft(x)), x, 5e-16)


def test_rfft_of_bfloat16(every_route):
    y = jaxgpu.rfft(jnp.ones(50, jnp.bfloat16))
    assert y.dtype == "complex64"
    assert_close(y, 50 * np.eye(26)[0], 4e-7)


def test_dst(every_route):
    assert_close(jaxgpu.dst(jnp.array([1.0, 2, 3, 4])), [13.0656, -5.6569, 5.4120, -4], 1e-5)


def test_idctn_pads_every_axis(every_route):
    x = random((5, 2), "float32")
    assert_close(jaxgpu.idctn(x, s=(12, 7)), from_scipy("idctn", s=(12, 7))(x), 4e-7)


@pytest.mark.parametrize(("name", "n"), [("irfft", 4), ("hfft", 5)])
def test_the_imaginary_parts_of_unpaired_bins_are_ignored(every_route, name, n):
    clean = random((2, 3))
    x = clean.copy()
    x.imag[:, [0, 2] if n == 4 else [0]] = np.nan
    assert_close(ours(name, n=n)(x), from_scipy(name, n=n)(clean), 4e-7)


@pytest.mark.parametrize(
    ("name", "n"), sweep([("rfft", 4), ("ihfft", 5)], [("irfft", 4), ("dst", 4)])
)
def test_a_nan_stays_in_its_row(every_route, name, n):
    x = random((5, n), "float32")
    clean = np.asarray(ours(name, norm="ortho")(x))
    x[2, 1] = np.nan
    y = np.asarray(ours(name, norm="ortho")(x))
    assert np.isnan(y[2]).any()
    np.testing.assert_array_equal(np.delete(y, 2, 0), np.delete(clean, 2, 0))
    if np.iscomplexobj(y):
        np.testing.assert_array_equal(y.imag[:, [0, 2] if n == 4 else [0]], 0)


def test_more_rows_than_a_grid_dimension_of_16_bits(every_route):
    x = random((70001, 4), "float32")
    assert_close(jaxgpu.rfft(x), from_scipy("rfft")(x), 4e-7)


@pytest.mark.parametrize("name", ["rfft", "irfft", "dct", "fft2"])
@pytest.mark.parametrize("shape", [(2**21 + 1, 1024), (1, 2**28 + 1)])
def test_a_huge_array_has_a_valid_plan(name, shape):
    assert program_of(ours(name), jax.ShapeDtypeStruct(shape, "float32")).launches


@pytest.mark.parametrize("route", ["emulator", "on_cpu"])
def test_the_same_transform_on_two_devices(request, route):
    request.getfixturevalue(route)
    first, second = jax.devices("cpu")[:2]
    function = jax.jit(ours("fft", axis=0))
    for seed, device in enumerate([first, second, first, second]):
        x = random(16, seed=seed)
        y = jaxgpu.wait(function(jax.device_put(x, device)))
        assert y.devices() == {device}
        assert_close(y, from_scipy("fft")(x), 4e-7)


def resident_bytes():
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


def test_many_lengths_are_right_and_take_little_memory(on_cpu):
    """One function holds all the lengths, since XLA's memory for each function would hide ours."""
    lengths, x = range(1001, 2001, 13), random(2000)
    run_kernels(ours("fft", n=1000), x)
    before = resident_bytes()
    spectra = run_kernels(lambda x: [jaxgpu.fft(x, n) for n in lengths], x)
    for n, y in zip(lengths, spectra, strict=True):
        assert_close(y, from_scipy("fft", n=n)(x), 8e-7)
    assert resident_bytes() - before < len(lengths) * 2**20

"""These tests compare the convolutions' shapes, types and errors with JAX's and SciPy's."""

import itertools

import jax
import jax.numpy as jnp
import jax.scipy.signal
import numpy as np
import pytest
import scipy.signal

import jaxgpu
from jaxgpu._measure import precise
from tests.checks import assert_close, random
from tests.conv.checks import operands
from tests.conv.oracles import convolved, filtered
from tests.sweeps import sweep

pytestmark = pytest.mark.usefixtures("on_cpu")
MODES = ("full", "same", "valid", "causal", "circular")


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(("n", "m"), [(1, 1), (1, 6), (6, 1), (5, 5), (7, 4), (4, 7), (3, 20)])
def test_modes_by_direct_sums(cpu_route, mode, n, m):
    a, b = operands([(n,), (m,)], "float32")
    full = np.convolve(precise(a), precise(b))
    if mode == "circular":
        expected = np.bincount(np.arange(len(full)) % n, full)
    else:
        expected = full[:n] if mode == "causal" else scipy.signal.convolve(a, b, mode, "direct")
    assert_close(jaxgpu.fftconvolve(a, b, mode), expected, 1e-6)
    assert_close(convolved(precise(a), precise(b), mode), expected, 1e-6)


@pytest.mark.parametrize("mode", sweep(["same"], ["full", "valid"]))
@pytest.mark.parametrize(
    ("a", "b", "axes"),
    [
        ((6, 7), (3, 4), None),
        ((2, 3, 4), (5, 3, 9), (-1, 0)),
        ((3, 8), (3, 2), 1),
        ((3, 8), (1, 5), None),
        ((1, 3), (4, 8), None),
        ((4, 3), (2, 3), [0, 0]),
        ((3,), (3,), ()),
        ((), (), None),
        ((0, 3), (0, 2), np.int64(1)),
    ],
)
def test_values_and_types_are_the_same_as_jax_s(mode, a, b, axes):
    a, b = operands([a, b], "complex64 float32")
    expected = jax.scipy.signal.fftconvolve(a, b, mode, axes)
    got = jaxgpu.fftconvolve(a, b, mode, axes)
    assert got.dtype == expected.dtype
    assert_close(got, expected, 2e-6)


@pytest.mark.parametrize("x64", [False, True])
def test_jax_s_types(x64):
    names = ["bool", "int8", "uint32", "int64", "float32", "float64", "complex64", "complex128"]
    with jax.enable_x64(x64):
        for pair in itertools.product(names, repeat=2):
            a, b = (np.ones(3, name) for name in pair)
            expected = jax.eval_shape(jax.scipy.signal.fftconvolve, a, b)
            assert jax.eval_shape(jaxgpu.fftconvolve, a, b).dtype == expected.dtype, pair


@pytest.mark.parametrize(
    ("a", "b", "convolution", "filtering"),
    [
        ("bfloat16", "bfloat16", "bfloat16", "bfloat16"),
        ("float16", "bfloat16", "float32", "float32"),
        ("float16", "bool", "float16", "float16"),
        ("bfloat16", "complex64", "complex64", "float32"),
        ("int32", "float32", "float32", "float32"),
        ("float32", "complex128", "complex128", "float64"),
        ("complex64", "float64", "complex128", "complex128"),
        ("float8_e5m2", "float8_e5m2", "float8_e5m2", "float8_e5m2"),
    ],
)
def test_types_beyond_jax(x64, a, b, convolution, filtering):
    x, k = jnp.ones(2, a), jnp.ones(2, b)
    assert jaxgpu.fftconvolve(x, k).dtype == convolution
    assert jaxgpu.fourier_filter(x, k).dtype == filtering


def test_weak_types_do_not_widen(x64):
    x = jnp.ones(4, "bfloat16")
    with jax.numpy_dtype_promotion("strict"):
        assert jaxgpu.fftconvolve(x, jnp.full(2, 0.5)).dtype == "bfloat16"
        assert jaxgpu.fourier_filter(x, 0.5j).dtype == "bfloat16"
        assert jaxgpu.fourier_filter(jnp.full(6, 0.5), x).dtype == "bfloat16"
        assert (
            jaxgpu.fourier_filter(x.astype("float32"), jnp.ones(3, "complex64")).dtype == "float32"
        )


def test_valid_with_both_operands_broadcast(any_route):
    y = jaxgpu.fftconvolve(jnp.ones((1, 5)), jnp.ones((2, 3)), "valid", axes=1)
    np.testing.assert_allclose(y, np.full((2, 3), 3), rtol=1e-6)


def test_an_empty_signal_gives_zeros():
    np.testing.assert_array_equal(jaxgpu.fftconvolve(jnp.ones(0), jnp.ones(3)), [0, 0])
    np.testing.assert_array_equal(jaxgpu.fftconvolve(jnp.ones(3), jnp.ones(0), "causal"), [0] * 3)
    for mode in ("same", "causal", "circular"):
        assert jaxgpu.fftconvolve(jnp.ones(0), jnp.ones(3), mode).shape == (0,)
    assert jaxgpu.fftconvolve(jnp.ones(1), jnp.ones(0)).shape == (0,)
    for mode in MODES:
        _, pull_back = jax.vjp(
            lambda a, b, mode=mode: jaxgpu.fftconvolve(a, b, mode).sum(), jnp.ones(3), jnp.ones(0)
        )
        np.testing.assert_array_equal(np.concatenate(pull_back(1.0)), [0] * 3)


@pytest.mark.parametrize(
    ("x", "response", "axes"),
    [
        ((3, 8), (), -1),
        ((7, 6, 2), (4, 6, 1), (1, 0)),
        ((5, 4), (2, 5, 3), [0, 1]),
        ((1,), (1,), 0),
    ],
)
def test_filtering_is_numpy_s_with_any_response(cpu_route, x, response, axes):
    x, response = operands([x, response], "float32 complex64")
    along = [axis % x.ndim - x.ndim for axis in np.atleast_1d(axes)]
    half = np.fft.rfftn(precise(x), axes=along) * response
    expected = np.fft.irfftn(half, [x.shape[axis] for axis in along], along)
    assert_close(jaxgpu.fourier_filter(x, response, axes), expected, 1e-6)
    assert_close(filtered(precise(x), response, axes), expected, 1e-12)


def test_a_spectral_derivative(any_route):
    t = np.linspace(0, 2 * np.pi, 400, endpoint=False)
    x = np.tile(np.sin(3 * t), (5, 1)).astype("float32")
    slope = jaxgpu.fourier_filter(x, 1j * jaxgpu.rfftfreq(400, 1 / 400))
    assert_close(slope[4], 3 * np.cos(3 * t), 2e-5)


@pytest.mark.parametrize(
    ("a", "b", "options", "error", "message"),
    [
        ((3, 4), (4,), {}, ValueError, "same number of dimensions"),
        ((3,), (3,), {"mode": "wrap"}, ValueError, "mode must be one of"),
        ((3, 4), (3, 4), {"axes": 2}, ValueError, "out of bounds"),
        ((3, 4), (3, 4), {"axes": 1.0}, TypeError, "axes must be"),
        ((3, 4), (2, 4), {"axes": 1}, ValueError, "do not broadcast along axis 0"),
        ((3, 4), (4, 3), {"mode": "valid"}, ValueError, "at least as long"),
        ((0,), (0,), {}, ValueError, "both empty"),
    ],
)
def test_errors_have_jax_s_types(a, b, options, error, message):
    with pytest.raises(error, match=f"jaxgpu.fftconvolve.*{message}"):
        jaxgpu.fftconvolve(jnp.ones(a), jnp.ones(b), **options)
    with pytest.raises(error):
        jax.scipy.signal.fftconvolve(jnp.ones(a), jnp.ones(b), **options)


@pytest.mark.parametrize(
    ("x", "response", "axes", "message"),
    [
        ((8,), (8,), -1, r"spectrum of shape \(5,\).*rfftn"),
        ((1, 8), (4, 5), (0, 1), "does not broadcast"),
        ((3, 8), (2, 5), -1, "does not broadcast"),
        ((3, 8), (5,), (1, -1), "repeat an axis"),
        ((3, 8), (5,), (), "axes is empty"),
        ((3, 0), (1,), -1, "is empty"),
        ((), (), -1, "out of bounds"),
    ],
)
def test_the_errors_of_filtering(x, response, axes, message):
    with pytest.raises(ValueError, match=f"jaxgpu.fourier_filter.*{message}"):
        jaxgpu.fourier_filter(jnp.ones(x), jnp.ones(response), axes)


@pytest.mark.parametrize("function", [jaxgpu.fftconvolve, jaxgpu.fourier_filter])
def test_lists_are_refused(function):
    with pytest.raises(TypeError, match="takes an array"):
        function(jnp.ones(2), [1, 2])


def test_symbolic_shapes():
    def export(shape):
        u = jax.ShapeDtypeStruct(jax.export.symbolic_shape(shape), "float32")
        gradient = jax.grad(lambda u, k: jaxgpu.fftconvolve(u, k, "causal", 1).sum(), 1)
        return jax.export.export(jax.jit(gradient), platforms=["cpu"])(u, k)

    u, k = random((3, 8), "float32"), random((1, 8), "float32")
    assert_close(export("b, 8").call(u, k)[0], np.cumsum(u.sum(0))[::-1], 1e-6)
    with pytest.raises(NotImplementedError, match="symbolic length n"):
        export("3, n")

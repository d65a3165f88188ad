"""These tests check the values of `stft`, `istft` and `welch` against SciPy and JAX."""

import itertools
from functools import partial

import jax
import jax.numpy as jnp
import jax.scipy.signal
import numpy as np
import pytest
import scipy.signal

import jaxgpu
from jaxgpu._fft import frames
from jaxgpu._signal import medians
from tests.accelerate.checks import assert_same
from tests.checks import assert_close, random
from tests.signal.checks import check_against_scipy, last, with_vjp
from tests.sweeps import sweep

pytestmark = pytest.mark.usefixtures("any_platform")

TAPER = np.kaiser(24, 5).astype(np.float32)
BOUNDARIES = ["zeros", "even", "odd", "constant", None]
# Each case is nperseg, noverlap and nfft. An overlap-add changes its form past 16 overlaps.
LENGTHS = [(16, 0, 16), (15, 4, 32), (12, -5, 13), (1, 0, 1), (32, 30, 32), (34, 32, 34)]
LENGTHS += [(50, 47, 50), (100, 99, 100), (101, 50, 101)]


def lengths(nperseg, noverlap, nfft):
    return {"nperseg": nperseg, "noverlap": noverlap, "nfft": nfft}


@pytest.mark.parametrize(
    "options",
    sweep(
        [
            lengths(15, 4, 32) | {"boundary": "odd", "detrend": "linear", "fs": 48000},
            lengths(50, 48, 50) | {"boundary": "even", "window": ("tukey", 0.3), "padded": False},
            {"window": TAPER, "nperseg": 24, "boundary": "constant", "scaling": "psd", "fs": 0.3},
            {"nperseg": 3, "axis": 0, "boundary": None, "return_onesided": False},
        ],
        [
            lengths(*each) | {"boundary": boundary, "padded": padded, "detrend": trend}
            for each, boundary, (padded, trend) in itertools.product(
                LENGTHS, BOUNDARIES, [(True, False), (False, "constant")]
            )
        ],
    ),
)
def test_stft(options):
    check_against_scipy("stft", random((5, 101), "float32"), **options)


@pytest.mark.parametrize(
    "options",
    sweep(
        [
            lengths(15, 4, 33) | {"average": "median", "detrend": "linear", "fs": 100},
            {"window": TAPER, "scaling": "spectrum", "return_onesided": False, "detrend": False},
            {"nperseg": 4, "axis": -2, "window": "hamming"},
        ],
        [
            lengths(*each) | {"average": average, "scaling": scaling}
            for each in LENGTHS
            for average, scaling in [("mean", "spectrum"), ("median", "density")]
            if each[1] >= 0
        ],
    ),
)
def test_welch(options):
    check_against_scipy("welch", random((5, 101), "float32"), **options)


def test_welch_of_a_long_signal_with_a_large_mean_has_scipy_s_default_segments():
    _, power = check_against_scipy("welch", 10 + random(500_000, "float32"))
    assert power.shape == (129,)


@pytest.mark.parametrize("count", sweep([6], [1, 2, 3, 7, 100]))
@pytest.mark.parametrize("method", ["_middle_by_bisection", "_middle_by_sorting"])
def test_medians_of_ties_infinities_and_nans(monkeypatch, method, count):
    monkeypatch.setattr(medians, "_middle_by_bisection", getattr(medians, method))
    powers = random((count, 8), "float32") ** 2
    powers[:, 0], powers[1:, 1], powers[: count // 2, 2] = 0, 1, 3
    powers[-1, 3], powers[0, 4], powers[1:, 5] = np.nan, np.inf, np.inf
    got = jax.jit(lambda x: medians.median(x))(powers)
    np.testing.assert_allclose(got, np.median(powers, 0), rtol=1e-6)


@pytest.mark.filterwarnings("ignore:NOLA")
@pytest.mark.parametrize(
    ("shape", "options"),
    sweep(
        [
            ((9, 2, 7), {"time_axis": 0, "freq_axis": 2, "input_onesided": False, "fs": 5}),
            ((13, 6), {"window": TAPER, "scaling": "psd", "fs": 7, "boundary": False}),
            ((33, 3), {"window": "hamming", "noverlap": 56, "boundary": False}),
        ],
        [
            ((each[2] // 2 + 1, count), lengths(*each) | {"window": "hamming", "boundary": False})
            for each in LENGTHS
            for count in (1, 3, 120)
        ],
    ),
)
def test_istft_of_spectra_that_no_signal_has(shape, options):
    check_against_scipy("istft", random(shape), **options)


@pytest.mark.parametrize(
    ("nperseg", "noverlap", "window"),
    sweep(
        [(15, None, "hann"), (16, 0, "boxcar"), (20, 13, "hann"), (40, 38, "hann")],
        [(1, 0, "hann"), (15, 0, "hamming"), (255, 254, "hann"), (256, 156, "blackman")],
    ),
)
def test_istft_undoes_stft(nperseg, noverlap, window):
    x = random((2, 300), "float32")
    options = {"fs": 4, "window": window, "nperseg": nperseg, "noverlap": noverlap}
    t, y = jaxgpu.istft(jaxgpu.stft(x, **options)[2], **options)
    assert_close(y[:, :300], x, 1e-6)
    np.testing.assert_array_equal(t, np.arange(y.shape[1]) / 4)


@pytest.mark.parametrize("noverlap", sweep([-3], [1]))
def test_istft_with_gaps_between_the_windows_does_what_jax_does(noverlap):
    z = random((9, 5))
    ours, theirs = (partial(each.istft, noverlap=noverlap) for each in (jaxgpu, jax.scipy.signal))
    assert_same(ours(z), jax.jit(theirs)(z))


@pytest.mark.parametrize("name", ["stft", "welch"])
def test_a_complex_signal_has_two_sides(name):
    x, options = random(90), {"window": random(16), "nperseg": 16}
    expected = check_against_scipy(name, x, return_onesided=False, **options)
    with pytest.warns(UserWarning, match="two-sided"):
        assert_same(getattr(jaxgpu, name)(x, **options), expected, 0)


@pytest.mark.parametrize(("name", "axis"), sweep([("stft", 0)], [("stft", -1), ("welch", -1)]))
def test_a_detrending_function_finds_the_samples_where_scipy_puts_them(name, axis):
    def detrend(segments):
        return segments - segments.max(axis, keepdims=True)

    check_against_scipy(name, random((20, 30), "float32"), nperseg=8, detrend=detrend, axis=axis)


def test_a_signal_too_long_for_32_bit_indices_is_framed_in_pieces(monkeypatch):
    monkeypatch.setattr(frames, "_MOST_SAMPLES", 40)
    check_against_scipy("stft", random((2, 127), "float32"), nperseg=14, noverlap=9)


def test_the_gradient_of_a_long_overlap_add_is_framed_in_pieces(monkeypatch):
    monkeypatch.setattr(frames, "_MOST_SAMPLES", 12)
    function = jax.linear_transpose(partial(frames.overlap_add, hop=3), np.zeros((7, 5), "float32"))
    x = np.arange(23, dtype="float32")
    gathers = [e for e in jax.make_jaxpr(function)(x).eqns if e.primitive.name == "gather"]
    assert [each.invars[0].aval.size for each in gathers] == [12, 12, 5]
    np.testing.assert_array_equal(jax.jit(function)(x)[0], x[:21:3, None] + x[:5])


def test_a_short_signal_shortens_the_segments():
    with pytest.warns(UserWarning, match="nperseg") as caught:
        check_against_scipy("stft", random(20, "float32"))
    assert caught[0].filename.endswith("checks.py")


@pytest.mark.parametrize(
    ("name", "dtype"),
    sweep(
        [("stft", "int16"), ("welch", "float64")],
        [
            *itertools.product(["stft", "istft", "welch"], ["bool", "int64", "float32"]),
            *[("stft", "float64"), ("istft", "complex128"), ("istft", "complex64")],
        ],
    ),
)
def test_types_are_jax_s(x64, name, dtype):
    x, is_double = random((9, 40), dtype), dtype in ("int64", "float64", "complex128")
    got = check_against_scipy(name, x[:, :9] if name == "istft" else x, nperseg=16)[-1]
    ours, theirs = (
        jax.eval_shape(last(getattr(each, name), nperseg=16), x)
        for each in (jaxgpu, jax.scipy.signal)
    )
    assert ours == theirs
    if is_double:
        x = (x[:, :9] if name == "istft" else x) * 1.0
        assert_close(got, getattr(scipy.signal, name)(x, nperseg=16)[-1], 1e-14)


@pytest.mark.parametrize("dtype", sweep([jnp.bfloat16], [jnp.float16]))
def test_half_precision_is_computed_in_float32(dtype):
    check_against_scipy("stft", random(64, "float32").astype(dtype), nperseg=16)


@pytest.mark.parametrize("name", ["stft", "welch"])
def test_an_empty_signal_gives_what_jax_gives(name):
    x = np.zeros((0, 300), np.float32)
    ours, theirs = (partial(getattr(each, name), nperseg=8) for each in (jaxgpu, jax.scipy.signal))
    assert jax.eval_shape(ours, x) == jax.eval_shape(theirs, x)


@pytest.mark.parametrize(
    ("name", "options"),
    sweep(
        [("stft", {"noverlap": 23}), ("istft", {"noverlap": 17}), ("welch", {"average": "median"})],
        [
            *(("stft", {"boundary": each, "detrend": "linear"}) for each in BOUNDARIES),
            *[("istft", {"noverlap": 23}), ("welch", {}), ("welch", {"noverlap": 23})],
        ],
    ),
)
def test_gradients_in_the_signal_the_window_and_the_rate_are_jax_s(name, options):
    x = random((2, 13, 30)) if name == "istft" else random((2, 90), "float32")
    ours, theirs = (
        jax.jit(with_vjp(last(getattr(each, name), nperseg=24, **options)))(x, 3.0, TAPER)
        for each in (jaxgpu, jax.scipy.signal)
    )
    assert_same(ours, theirs)

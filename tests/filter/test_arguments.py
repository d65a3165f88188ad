"""These tests check the filters' types, odd inputs and errors, against SciPy where it has them."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import signal

import jaxgpu
from tests.checks import assert_close, planned, random
from tests.sweeps import sweep

pytestmark = pytest.mark.usefixtures("any_platform")

SOS, X = signal.butter(3, 0.2, output="sos"), random((2, 50), "float32")


@pytest.mark.parametrize(
    ("b", "a", "x"),
    [
        ([1.0, 2.0], [2], X),
        (3.0, 2.0, X),
        ([1.0, 2, 3, 4], [2, 1], X),
        ([1], [1, -0.5, 0.25], np.arange(9)),
        ([1, 1], [1, -0.5], [True, False, True]),
        (np.array([1, 2], "int8"), (2.0, 1), [[1, 2], [3, 4]]),
        ([1j, 2], [1, 0.5], X),
    ],
)
def test_lfilter_takes_what_scipy_takes(b, a, x):
    assert_close(jaxgpu.lfilter(b, a, x), signal.lfilter(b, a, x), 1e-6)


def test_integers_alone_give_floats():
    y = jaxgpu.lfilter([1], [1, -1], np.arange(4))
    assert y.dtype == np.float32
    np.testing.assert_array_equal(y, [0, 1, 3, 6])


@pytest.mark.parametrize(
    ("coefficients", "samples", "result"),
    [
        ("float32", "float32", "float32"),
        ("float64", "float32", "float64"),
        ("float32", "complex128", "complex128"),
        ("float32", "int16", "float32"),
        ("bfloat16", "bfloat16", "float32"),
    ],
)
def test_types_are_promoted(coefficients, samples, result, x64):
    sos, x = SOS.astype(coefficients), (10 * X).astype(samples)
    expected = signal.sosfilt(sos.astype(float), x.astype(np.promote_types(result, "d")))
    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        for y in jaxgpu.sosfilt(sos, x), jax.jit(jaxgpu.sosfilt)(sos, x):
            assert y.dtype == result
            assert_close(y, expected, 1e-7)
        assert jax.jit(jaxgpu.sosfiltfilt)(sos, x).dtype == result


@pytest.mark.parametrize("method", sweep(["pad"], ["gust"]))
def test_traced_integers_pass_strict_promotion(method):
    b, a = np.array([1, 2]), np.array([2, 1])
    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        y = jax.jit(lambda b, a: jaxgpu.filtfilt(b, a, X, method=method))(b, a)
    assert_close(y, signal.filtfilt(b / 2, a / 2, X.astype(float), method=method), 1e-6)


@pytest.mark.parametrize("a", [[1, 0.5], [2.0], np.r_[1, np.zeros(39), 0.5]])
def test_an_empty_signal_leaves_the_state_as_it_is(a):
    zi = random((3, max(2, len(a)) - 1), "float32")
    y, zf = jaxgpu.lfilter([1, 2], a, np.zeros((3, 0), "float32"), zi=zi)
    assert y.shape == (3, 0)
    np.testing.assert_array_equal(zf, zi)
    assert jaxgpu.lfilter([1, 2], a, np.zeros((0, 5))).shape == (0, 5)


def test_a_stream_in_pieces_is_the_whole_stream():
    x, state, pieces = random((300, 2), "float32"), np.zeros((2, 2, 2)), []
    for piece in np.split(x, [1, 150]):
        y, state = jaxgpu.sosfilt(SOS, piece, 0, state)
        pieces.append(y)
    y, zf = signal.sosfilt(SOS, x.astype(float), 0, np.zeros((2, 2, 2)))
    assert_close(np.concatenate(pieces), y, 1e-6)
    assert_close(state, zf, 1e-6)


def test_a_first_state_in_float64_keeps_its_precision():
    b, a = signal.butter(5, 0.01)
    y, _ = jaxgpu.lfilter(b, a, np.ones((2, 500), "float32"), zi=signal.lfilter_zi(b, a)[None])
    assert_close(y, np.ones((2, 500)), 1e-6)


def test_a_changed_array_of_coefficients_is_read_again():
    sos = SOS.copy()

    def twice(x):
        first = jaxgpu.sosfilt(sos, x)
        sos[0, :3] *= 2
        return first, jaxgpu.sosfilt(sos, x)

    first, second = jax.jit(twice)(X)
    np.testing.assert_array_equal(2 * first, second)


def test_explain_names_the_function():
    assert planned(lambda x: jaxgpu.sosfilt(SOS, x), X).name == "sosfilt"


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: jaxgpu.lfilter([1], [0, 1], X), ValueError, r"a\[0\] is 0"),
        (lambda: jaxgpu.lfilter([1], jnp.zeros(1), X), ValueError, r"a\[0\] is 0"),
        (lambda: jaxgpu.lfilter([], [1], X), ValueError, "b must be a vector"),
        (lambda: jaxgpu.lfilter([1], [[1, 2]], X), ValueError, "a must be a vector.*vmap"),
        (lambda: jaxgpu.lfilter("b", [1], X), TypeError, "b must hold numbers"),
        (lambda: jaxgpu.lfilter([1], [1], 2.0), ValueError, "scalar"),
        (lambda: jaxgpu.lfilter([1], [1], X, 2), ValueError, "axis 2"),
        (lambda: jaxgpu.lfilter([1], [1, 2], X, zi=[1.0]), ValueError, r"zi.*\(2, 1\)"),
        (lambda: jaxgpu.lfilter([1], [1, 2, 3], X, zi=[[1.0]]), ValueError, r"zi.*\(2, 2\)"),
        (lambda: jaxgpu.sosfilt(SOS, X, zi=np.ones((2, 2))), ValueError, r"zi.*\(2, 2, 2\)"),
        (lambda: jaxgpu.sosfilt(SOS.T, X), ValueError, r"\(sections, 6\)"),
        (lambda: jaxgpu.sosfilt(signal.butter(3, 0.2), X), ValueError, r"\(sections, 6\)"),
        (lambda: jaxgpu.sosfilt([1, 0, 0, 0, 1, 0], X), ValueError, r"sos\[:, 3\] is 0"),
        (
            lambda: jaxgpu.sosfiltfilt(SOS, X[:, :12]),
            ValueError,
            "greater than padlen, which is 12",
        ),
        (lambda: jaxgpu.filtfilt([1], [2, 1], X, padlen=50), ValueError, "greater than padlen"),
        (lambda: jaxgpu.filtfilt([1], [2, 1], X, padlen=-1), ValueError, "padlen must be"),
        (lambda: jaxgpu.filtfilt([1], [2, 1], X, padtype="edge"), ValueError, "padtype must be"),
        (lambda: jaxgpu.filtfilt([1], [2, 1], X, method="fft"), ValueError, "method must be"),
        (lambda: jaxgpu.filtfilt([1], [1, -1], X), ValueError, "no steady state"),
        (lambda: jaxgpu.lfilter_zi([1], [1, -1]), ValueError, "no steady state"),
    ],
)
def test_errors_name_their_cause(call, error, words):
    with pytest.raises(error, match=words):
        call()

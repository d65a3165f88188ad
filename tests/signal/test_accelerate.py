"""These tests check JAX's own `stft`, `istft` and `welch` under `accelerate`."""

import warnings
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy import signal

import jaxgpu
from tests.accelerate.checks import (
    XLA,
    check,
    check_eagerly,
    check_function,
    compilations,
    lowered,
    plain,
    routes,
)
from tests.accelerate.conftest import always  # noqa: F401
from tests.checks import random
from tests.signal.checks import last, with_vjp
from tests.sweeps import sweep

pytestmark = pytest.mark.usefixtures("any_platform", "always")

X, Z = random((2, 300), "float32"), random((2, 17, 9))
TAPER = np.kaiser(32, 5).astype(np.float32)


def replaced(function, *args):
    report = jaxgpu.explain(jaxgpu.accelerate(function), *args, target="sm_90")
    return [entry.replaces for entry in report.operations]


@pytest.mark.parametrize(
    ("name", "x", "options"),
    sweep(
        [
            ("stft", X, {"nperseg": 33, "fs": 7, "boundary": "odd"}),
            ("istft", Z, {"noverlap": 0}),
            ("welch", X, {"window": ("tukey", 0.5), "nfft": 512}),
        ],
        [
            ("stft", X.T, {"nperseg": None, "axis": 0, "detrend": "linear", "padded": False}),
            ("stft", X * 1j, {"window": TAPER, "nperseg": 32, "return_onesided": False}),
            (
                "stft",
                random((2, 200), "int16"),
                {"nperseg": np.int64(32), "noverlap": -4, "nfft": 50},
            ),
            ("istft", Z, {"nperseg": 20, "nfft": 33, "window": "hamming", "boundary": False}),
            ("istft", Z, {"nperseg": 0, "time_axis": 0, "freq_axis": 2, "input_onesided": False}),
            ("welch", X, {"window": TAPER, "average": "median", "fs": np.float32(3)}),
            ("welch", X, {"nperseg": 32, "scaling": "spectrum", "detrend": False}),
        ],
    ),
)
def test_a_call_is_taken_whole_and_keeps_jax_s_results(name, x, options):
    function = partial(getattr(signal, name), **options)
    check_function(function, x)
    assert replaced(function, x) == [name]


@pytest.mark.parametrize(
    ("name", "x", "options"),
    sweep(
        [("istft", Z[..., :2], {"noverlap": 28, "boundary": False, "window": "hamming"})],
        [
            ("istft", Z[:, :2], {"nperseg": 1, "nfft": 2, "window": jnp.ones(1, int)}),
            ("stft", X, {"nperseg": 32, "detrend": lambda d: d - d[..., :1]}),
            ("stft", X.astype(np.float16), {"nperseg": 32, "return_onesided": False}),
            ("welch", X[:0], {"nperseg": 32}),
        ],
    ),
)
def test_a_call_that_ours_would_answer_differently_stays_jax_s(name, x, options):
    function = partial(getattr(signal, name), **options)
    check_function(function, x, route=None)
    assert name not in replaced(function, x)


@pytest.mark.parametrize("name", sweep(["welch"], ["stft", "istft"]))
def test_gradients_under_vmap_with_a_traced_window_and_rate(name):
    function = last(getattr(signal, name), nperseg=32)
    args = Z if name == "istft" else X, np.float32([2, 3]), np.stack([TAPER, TAPER + 1])
    check(lambda a: with_vjp(jax.vmap(a(function))), *args)


def test_an_eager_call_compiles_only_once():
    function = partial(signal.stft, nperseg=32, window="hamming")
    check_eagerly(lambda a: a(function), X)
    jaxgpu.accelerate(function)(X)
    with compilations(afresh=False) as texts:
        jaxgpu.accelerate(function)(X)
    assert texts == []


@pytest.mark.parametrize("is_eager", sweep([False], [True]))
@pytest.mark.parametrize(("x", "nperseg"), [(X, 512), (X * 1j, 32)])
def test_warnings_are_jax_s_at_every_call(x, nperseg, is_eager):
    def messages(wrap):
        function = wrap(partial(signal.stft, nperseg=nperseg))
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            function(x) if is_eager else jax.eval_shape(function, x)
        return [str(each.message) for each in caught]

    assert messages(jaxgpu.accelerate) == messages(jaxgpu.accelerate) == messages(plain) != []


@pytest.mark.parametrize(
    ("name", "x", "options"),
    [
        ("stft", X, {"nperseg": 32, "noverlap": 32}),
        ("stft", X, {"nperseg": 32, "boundary": "wrap"}),
        ("stft", X, {"nperseg": 32, "fs": 0}),
        ("welch", X, {"nperseg": 32, "detrend": True}),
        ("welch", X, {"length": 32}),
        ("istft", Z[0, 0], {}),
    ],
)
def test_errors_are_jax_s(name, x, options):
    def error(wrap):
        with pytest.raises((ValueError, TypeError, ZeroDivisionError)) as caught:
            jax.eval_shape(wrap(partial(getattr(signal, name), **options)), x)
        return caught.type, str(caught.value)

    assert error(jaxgpu.accelerate) == error(plain)


def test_outside_accelerate_a_call_is_only_a_candidate():
    function = partial(signal.stft, nperseg=32)
    report = jaxgpu.explain(function, X, target="sm_90")
    assert (report.operations, [each.replaces for each in report.candidates]) == ((), ["stft"])
    assert routes(lowered(function, X)) == XLA

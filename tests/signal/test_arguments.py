"""These tests check the signatures of the functions on signals, and their errors."""

import inspect
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.signal

import jaxgpu

X, Z = np.ones(300, np.float32), np.ones((9, 4), np.complex64)
NAMES = ["stft", "istft", "welch", "hilbert", "resample", "czt", "zoom_fft"]


@pytest.mark.parametrize("name", NAMES)
def test_signatures_are_scipy_s(name):
    def parameters(module):
        found = inspect.signature(getattr(module, name)).parameters.values()
        return [(p.name, p.kind, str(p.default).removesuffix("_periodic")) for p in found]

    assert parameters(jaxgpu) == parameters(scipy.signal)


@pytest.mark.parametrize(
    ("name", "x", "options", "message"),
    [
        ("stft", X, {"nperseg": 0}, "nperseg must be positive"),
        ("stft", X, {"noverlap": 256}, "noverlap must be less than nperseg"),
        ("stft", X, {"nfft": 255}, "nfft must be at least nperseg"),
        ("stft", X, {"window": np.ones(8)}, "pass nperseg=8"),
        ("stft", X, {"window": np.ones((16, 16))}, "one dimension"),
        ("stft", X, {"window": np.ones(256, complex)}, "complex window"),
        ("stft", X, {"window": "nameless"}, "window"),
        ("stft", X, {"boundary": "wrap"}, "boundary must be one of"),
        ("stft", X, {"scaling": "density"}, "scaling must be one of"),
        ("stft", X, {"detrend": True}, "detrend must be"),
        ("stft", X, {"detrend": jnp.mean}, "must keep the shape"),
        ("stft", X, {"axis": 1}, "out of bounds"),
        ("stft", X, {"fs": 0}, "fs must be positive"),
        ("stft", X, {"fs": np.ones(2)}, "one real number"),
        ("welch", X, {"window": np.ones(301)}, "signal has only 300"),
        ("welch", X, {"average": "mode"}, "average must be one of"),
        ("welch", X, {"detrend": "cubic"}, "detrend must be"),
        ("istft", Z[0], {}, "axis of frequencies"),
        ("istft", Z[:, :0], {}, "is empty"),
        ("istft", Z, {"time_axis": 0}, "must differ"),
        ("istft", Z, {"nperseg": 18}, "nfft must be at least nperseg"),
        ("istft", Z, {"window": np.ones(12)}, "pass nperseg=12"),
        ("hilbert", Z, {}, "takes real numbers"),
        ("hilbert", X, {"N": 0}, "N must be positive"),
        ("hilbert", X[:0], {}, "is empty"),
        ("resample", X, {"num": 0}, "num must be positive"),
        ("resample", X[:0], {"num": 4}, "is empty"),
        ("resample", X, {"num": 4, "domain": "space"}, "domain must be one of"),
        ("resample", X, {"num": 4, "window": np.ones(4)}, "300 frequencies"),
        ("resample", X, {"num": 4, "t": -1}, "meant as the axis"),
        ("czt", X, {"m": 0}, "m must be positive"),
        ("czt", X, {"m": 2.5}, "m must be an integer"),
        ("czt", X, {"w": 0}, "other than zero"),
        ("czt", X, {"a": np.nan}, "finite"),
        ("czt", X, {"w": 1.01}, "weight would reach 1e386"),
        ("czt", X, {"a": 0.5}, "weight would reach 1e90"),
        ("czt", X, {"m": 10**6, "w": 0.9}, "intermediate values"),
        ("zoom_fft", X, {"fn": [1, 2, 3]}, "one or two finite numbers"),
        ("zoom_fft", X, {"fn": 1, "fs": 0}, "fs must be one positive"),
    ],
)
def test_bad_values(name, x, options, message):
    with pytest.raises(ValueError, match=message):
        jax.eval_shape(lambda x: getattr(jaxgpu, name)(x, **options), x)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda _: jaxgpu.stft([1.0, 2.0]), "jnp.asarray"),
        (lambda n: jaxgpu.stft(X, nperseg=n), "static_argnames"),
        (lambda n: jaxgpu.resample(X, n), "static_argnames"),
        (lambda _: jaxgpu.resample(X, 2.5), "must be an integer"),
        (lambda w: jaxgpu.czt(X, w=w), "cannot be traced"),
        (lambda f: jaxgpu.zoom_fft(X, [0, f]), "cannot be traced"),
        (lambda _: jaxgpu.zoom_fft(X, 1j), "must be real"),
    ],
)
def test_bad_types(call, message):
    with pytest.raises(TypeError, match=message):
        jax.eval_shape(call, 2)


def test_a_symbolic_length_is_refused():
    x = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n"), np.float32)
    with pytest.raises(NotImplementedError, match="symbolic length"):
        jax.eval_shape(jaxgpu.stft, x)


def test_only_the_default_window_works_without_scipy(monkeypatch):
    monkeypatch.setitem(sys.modules, "scipy.signal", None)
    jax.eval_shape(lambda: jaxgpu.welch(X, nperseg=22))
    with pytest.raises(ImportError, match="pip install scipy"):
        jax.eval_shape(lambda: jaxgpu.welch(X, nperseg=22, window="hamming"))

"""These tests put jaxgpu's transforms and convolutions in the place of JAX's own."""

from functools import partial

import jax
import jax.numpy as jnp
import jax.scipy.fft
import jax.scipy.signal
import numpy as np
import pytest

import jaxgpu
from tests.checks import assert_close, random
from tests.conv.oracles import convolved
from tests.fft.oracles import IN_JAX, from_scipy, ours
from tests.sweeps import sweep


@pytest.fixture
def patched_into_jax(monkeypatch):
    for name in IN_JAX:
        monkeypatch.setattr(jax.scipy.fft if "dct" in name else jnp.fft, name, ours(name))
    monkeypatch.setattr(jax.scipy.signal, "fftconvolve", jaxgpu.fftconvolve)


def everything(x):
    return [*(ours(name)(x) for name in IN_JAX), jaxgpu.fftconvolve(x, x, axes=1)]


def test_the_references_do_not_call_the_patched_functions(on_reference, patched_into_jax):
    x = random((3, 6), "float32")
    expected = [*(from_scipy(name)(x) for name in IN_JAX), convolved(x, x, axes=1)]
    for got, right in zip(jax.jit(everything)(x), expected, strict=True):
        assert_close(got, right, 8e-7)


@pytest.mark.parametrize(("platform", "batch"), [("tpu", "2"), ("cpu", "b")])
def test_an_export_does_not_call_the_patched_functions(patched_into_jax, platform, batch):
    x = jax.ShapeDtypeStruct(jax.export.symbolic_shape(f"{batch}, 5"), "float32")
    exported = jax.export.export(
        jax.jit(jax.vmap(lambda x: everything(x[None]))), platforms=[platform]
    )
    assert "stablehlo.fft" in exported(x).mlir_module()


@pytest.mark.parametrize(
    "function",
    sweep(
        [partial(jaxgpu.irfft2, s=(3, 3)), lambda x: jaxgpu.fftconvolve(x, np.ones((2, 2)))],
        [partial(jaxgpu.dst, type=4), lambda x: jaxgpu.fourier_filter(x, x[0, :3])],
    ),
)
def test_a_repeated_eager_call_compiles_nothing(cpu_route, function, caplog):
    both = jax.value_and_grad(lambda x: function(x).sum())

    def compiles(seed):
        caplog.clear()
        x = random((2, 4), "float32", seed)
        with jax.log_compiles():
            function(x), both(x)
        return any("Compiling" in each for each in caplog.messages)

    assert [compiles(0), compiles(1)] == [True, False]

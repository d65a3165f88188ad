"""These tests need a real CUDA driver, or sizes that would take the emulator too long."""

import jax
import numpy as np
import pytest

import jaxgpu
from jaxgpu._measure import precise
from tests.checks import assert_close, planned, random, run_kernels

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("n", [1024, 30000, 10007, 2**20])
def test_a_loop_that_xla_replays_as_a_graph(n):
    def body(_, x):
        sums = jaxgpu.cumsum(jaxgpu.ifft(jaxgpu.fft(x) * 1j), axis=-1)
        return x * 1j + sums / n

    loop = jax.jit(lambda x: jax.lax.fori_loop(0, 20, body, x, unroll=10))
    for seed in range(3):
        x = random((4, n), seed=seed)
        expected = precise(x)
        for _ in range(20):
            expected = 1j * (expected + np.cumsum(expected, -1) / n)
        assert_close(loop(x), expected, 1e-5)


@pytest.mark.parametrize("n", [2**22, 3**13, 1000003, 2**25])
def test_long_transforms(n):
    x = random(n)
    assert_close(run_kernels(jaxgpu.fft, x), np.fft.fft(precise(x)), 8e-7 if n == 1000003 else 4e-7)


def test_code_for_another_card(monkeypatch):
    other = "sm_75" if jax.devices()[0].compute_capability != "7.5" else "sm_80"
    monkeypatch.setenv("JAXGPU_TARGET", other)
    with pytest.raises(jaxgpu.MissingEntryPointError, match=other):
        jaxgpu.wait(jax.jit(lambda x: jaxgpu.fft(x))(random((3, 26))))


def test_a_plan_larger_than_the_device():
    with pytest.raises(jaxgpu.AllocationError, match="device memory") as caught:
        planned(jaxgpu.fft, jax.ShapeDtypeStruct((2**30, 1024), "complex64"))
    assert caught.value.requested > 2**44 > caught.value.limit

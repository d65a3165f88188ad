"""Plans that only large arrays or other cards get, at sizes that the emulator can run."""

import functools

import jax
import numpy as np
import pytest

import jaxgpu
from jaxgpu._fft import plans, splits
from jaxgpu._measure import precise
from tests.checks import assert_close, planned, random, run_kernels
from tests.emulator import emulating


@pytest.fixture
def short_passes(monkeypatch):
    """No pass may take more than 16 points."""
    real = splits.factorisations
    monkeypatch.setattr(splits, "factorisations", lambda n, count, _: real(n, count, 16))
    plans.plan.cache_clear()
    jax.clear_caches()
    yield
    plans.plan.cache_clear()
    jax.clear_caches()


@pytest.mark.parametrize(("n", "launches"), [(7 * 11 * 13, 3), (631, 8)])
@pytest.mark.parametrize("inner", [1, 3])
def test_three_passes(kernels, short_passes, n, launches, inner):
    x = random((2, n - 4, inner))
    function = functools.partial(jaxgpu.ifft, n=n, axis=1)
    assert len(planned(function, x).launches) == launches
    y = run_kernels(function, x)
    assert_close(y, np.fft.ifft(precise(x), n, axis=1), 8e-7)
    (back,) = run_kernels(jax.linear_transpose(function, x), y)
    assert_close(back, np.fft.ifft(precise(y), axis=1)[:, : n - 4], 8e-7)


@pytest.mark.parametrize(
    ("card", "n", "launches"),
    [("sm_75", 4096, 1), ("sm_75", 8192, 2), ("sm_86", 12288, 1), ("sm_86", 16384, 2)],
)
def test_cards_with_less_shared_memory(card, n, launches):
    x = random((2, n))
    with emulating(card):
        (entry,) = jaxgpu.explain(jaxgpu.fft, x, target="cpu").operations
        assert len(entry.launches) == launches
        assert_close(run_kernels(jaxgpu.fft, x), np.fft.fft(precise(x)), 4e-7)

"""These helpers let the tests of the benchmarks run tiny cases without timing them."""

import jax
import numpy as np

from benchmarks import convolutions, oracles, throughput


def make_up_timings(monkeypatch):
    """Makes oracles see only a part of a tiny result, and gives jaxgpu a third of JAX's time."""
    times = {"jaxgpu": 1.0, "jax": 3.0, "probe": 2.0**30}
    monkeypatch.setattr(oracles, "CHECKED_ELEMENTS", 36)
    monkeypatch.setattr(throughput, "probe", lambda: None)
    monkeypatch.setattr(throughput, "seconds_per_call", lambda *_, **__: dict(times))
    rng = np.random.default_rng(0)

    def random_array(shape, dtype, seed=0):  # JAX's generator is slow to compile.
        a, b = rng.standard_normal((2, *shape))
        return jax.device_put((a + 1j * b if "complex" in str(dtype) else a).astype(dtype))

    for module in (convolutions, throughput):
        monkeypatch.setattr(module, "random_array", random_array)


def name_of(case):
    return case.name

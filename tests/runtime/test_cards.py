"""jaxgpu adapts to the card that JAX reports: its age, its size and its memory."""

import re
import warnings
from functools import partial
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

import jaxgpu
from jaxgpu._compile import nvrtc
from jaxgpu._demo import tables as demo
from jaxgpu._runtime import devices, routes
from jaxgpu._runtime.backends import Settings
from tests.cards import cluster_blocks
from tests.checks import assert_close, program_of, random
from tests.emulator import emulating
from tests.meshes.checks import check, each_kind, make_mesh, with_vjp

X = jax.ShapeDtypeStruct((8, 64), "float32")


@pytest.fixture
def plug_in(monkeypatch):
    """Makes JAX report a GPU with these properties."""

    def plug(capability, multiprocessors=132, limit=2**40):
        gpu = SimpleNamespace(
            compute_capability=capability,
            core_count=multiprocessors,
            memory_stats=lambda: {"bytes_limit": limit},
        )
        mock = SimpleNamespace(**vars(jax) | {"local_devices": lambda backend: [gpu]})
        monkeypatch.setattr(devices, "jax", mock)

    return plug


@pytest.fixture
def without_nvrtc(monkeypatch):
    monkeypatch.setattr(nvrtc, "load", lambda: pytest.fail("it asked for NVRTC"))
    monkeypatch.setattr(routes, "_warned", set())
    jax.clear_caches()


@pytest.fixture
def on_a_v100(without_nvrtc, monkeypatch):
    """The CPU runs what jaxgpu would lower for that card."""
    monkeypatch.setenv("JAXGPU_FALLBACK", "allow")
    with emulating("sm_70"):
        yield


def everything(x):
    y = jaxgpu.irfft(jaxgpu.rfft(jaxgpu.dct(x, norm="ortho")))
    y = jaxgpu.linear_recurrence(0.5, jaxgpu.fftconvolve(y, x, "causal", axes=1), axis=1)
    return jaxgpu.associative_scan(jnp.hypot, jaxgpu.cumsum(y, 0), axis=1)


def lowered(function, x):
    return jax.jit(function).trace(x).lower(lowering_platforms=("cuda",)).as_text()


@pytest.mark.parametrize("kind", [None, "auto", "explicit"])
def test_an_old_card_gets_jax_s_operations_and_a_warning(without_nvrtc, plug_in, kind):
    plug_in("7.0")
    x = X.update(sharding=NamedSharding(make_mesh(kind), P("x"))) if kind else X
    with pytest.warns(RuntimeWarning, match="the GPU is sm_70.*need sm_75"):
        text = lowered(everything, x)
    assert "custom_call @jaxgpu" not in text
    for target in ("cuda", "sm_70"):
        report = jaxgpu.explain(everything, x, target=target)
        assert report.target == "sm_70"
        assert {(each.route, "sm_70" in each.reason) for each in report.operations} == {
            ("jax", True)
        }


def test_an_old_card_is_a_fallback(without_nvrtc, monkeypatch):
    monkeypatch.setenv("JAXGPU_TARGET", "sm_60")
    monkeypatch.setenv("JAXGPU_FALLBACK", "error")
    with pytest.raises(jaxgpu.JaxGpuError, match=r"sm_60.*Fix: use a newer card"):
        lowered(jaxgpu.rfft, X)


def test_an_old_card_gives_the_right_values_eagerly(on_a_v100):
    x = random((3, 20), "float32")
    assert_close(jaxgpu.rfft(x), np.fft.rfft(x.astype(float)), 4e-7)
    assert_close(jax.grad(lambda x: jaxgpu.cumsum(x).sum())(x[0]), np.arange(20, 0, -1), 0)


@each_kind
def test_an_old_card_gives_the_right_gradients_in_a_mesh(on_a_v100, x64, kind):
    def function(x):
        return jaxgpu.cumsum(jaxgpu.rfft(x).real, 0)

    check(kind, with_vjp(function), [random((8, 16), "float64")], [P("x")], kernels=False)


def test_the_demo_on_an_old_card(on_a_v100, monkeypatch, capsys):
    monkeypatch.delenv("JAXGPU_FALLBACK")
    monkeypatch.setattr(demo, "default_platform", lambda: "cpu")
    monkeypatch.setattr(demo, "_CPU_ELEMENTS", 2**12)
    monkeypatch.setattr(demo, "OPERATIONS", [demo.OPERATIONS[0], demo.OPERATIONS[-1]])
    monkeypatch.setattr(demo, "EXAMPLES", demo.EXAMPLES[2:3])
    with warnings.catch_warnings(action="error"):
        assert demo.main() == 0
    assert len(re.findall(r" ok .* jax: the GPU is sm_70", capsys.readouterr().out)) == 3


@pytest.mark.parametrize(
    ("capability", "multiprocessors", "blocks"),
    [("9.0", 132, 8), ("9.0", 16, 2), ("12.0", 170, 8), ("12.0", 20, 2), ("8.9", 128, 1)],
)
def test_clusters_suit_the_size_of_the_card(plug_in, capability, multiprocessors, blocks):
    plug_in(capability, multiprocessors)
    x = jax.ShapeDtypeStruct((64, 256, 1001), "complex64")
    (launch,) = program_of(partial(jaxgpu.fft, axis=1), x, target=devices.cuda_target()).launches
    assert cluster_blocks(launch) == blocks


def test_the_persistent_cache_tells_a_slice_from_a_whole_card(plug_in):
    identities = set()
    for multiprocessors, limit in [(132, 2**36), (132, 2**35), (16, 2**35)]:
        plug_in("9.0", multiprocessors, limit)
        identities.add(Settings.now("cuda").identity)
    assert len(identities) == 2


@pytest.mark.parametrize("allocator", ["default", "bfc", "cuda_async", "CUDA_ASYNC"])
def test_only_a_pool_that_keeps_to_its_limit_refuses_work(plug_in, monkeypatch, allocator):
    plug_in("9.0", limit=1024)
    monkeypatch.setenv("XLA_PYTHON_CLIENT_ALLOCATOR", allocator)
    if allocator in ("default", "bfc"):
        with pytest.raises(jaxgpu.AllocationError, match="device memory"):
            jaxgpu.explain(jaxgpu.rfft, X, target="cuda")
    else:
        assert jaxgpu.explain(jaxgpu.rfft, X, target="cuda").operations[0].route == "cuda"

"""These tests donate inputs, look for leaks and run out of memory."""

import gc
import os
import resource
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxgpu
from jaxgpu._measure import precise
from tests.checks import assert_close, random, run_kernels, run_python
from tests.gpu.families import FAMILIES, each_family

pytestmark = pytest.mark.gpu
MIB = 2**20


@each_family
@pytest.mark.filterwarnings("ignore:Some donated buffers")
def test_inputs_are_left_alone_and_may_be_donated(family):
    args, originals = family.arguments(), family.arguments()
    expected = jax.jit(family.function)(*args)
    assert all(map(jnp.array_equal, args, originals))
    got = jax.jit(family.function, donate_argnums=range(len(args)))(*args)
    assert jnp.array_equal(got, expected)
    assert any(x.is_deleted() for x in args) or jax.typeof(got) not in map(jax.typeof, args)


def test_a_length_past_the_limit():
    with pytest.raises(jaxgpu.AllocationError) as caught:
        jaxgpu.fft(jnp.ones(4), n=2**31 + 1)
    assert (caught.value.requested, caught.value.limit) == (2**31 + 1, 2**31)
    assert_close(jaxgpu.fft(jnp.ones(4)), [4, 0, 0, 0], 0)


def run_out_of_memory():
    limit = jax.devices()[0].memory_stats()["bytes_limit"]
    x = jnp.ones(1024, "complex64")

    @jax.jit(static_argnums=1)
    def spectra(x, share):
        return jaxgpu.fft(jnp.broadcast_to(x, (int(share * limit) // x.nbytes, x.size)))

    with pytest.raises(jaxgpu.AllocationError, match="device memory") as caught:
        spectra(x, 0.6)  # The input and the output each take that share of the memory.
    assert caught.value.requested > caught.value.limit == limit

    assert jaxgpu.wait(spectra(x, 0.2))[-1, 0] == 1024
    ballast = jaxgpu.wait(jnp.ones(int(0.85 * limit), "uint8"))
    with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match="RESOURCE_EXHAUSTED"):
        jaxgpu.wait(spectra(x, 0.2))
    ballast.delete()
    assert jaxgpu.wait(spectra(x, 0.2))[-1, 0] == 1024


def test_a_process_survives_running_out_of_memory():
    code = f"from {__name__} import run_out_of_memory as run; run()"
    pool = {"XLA_PYTHON_CLIENT_PREALLOCATE": "true", "XLA_CLIENT_MEM_FRACTION": "0.02"}
    assert run_python("-c", code, **pool).returncode == 0


def query_nvidia_smi(query):
    command = ["nvidia-smi", query, "--format=csv,noheader,nounits"]
    return subprocess.check_output(command, text=True).splitlines()


def held_bytes():
    """Returns the bytes held by arrays, on the device outside JAX's pool, and on the host."""
    used = dict(row.split(", ") for row in query_nvidia_smi("--query-compute-apps=pid,used_memory"))
    # In a container the driver reports other process ids, so the whole card's use stands in.
    mebibytes = used.get(str(os.getpid())) or query_nvidia_smi("--query-gpu=memory.used")[0]
    gc.collect()
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    pool = jax.devices()[0].memory_stats()
    device = int(mebibytes) * MIB - pool["pool_bytes"]
    return np.array([pool["bytes_in_use"], device, pages * resource.getpagesize()])


@pytest.mark.large
@pytest.mark.parametrize("name", ["rows", "long rows", "filter's gradient", "sum", "combine"])
@pytest.mark.parametrize("graph_size", [1, 1000], ids=["graph", "launches"])
def test_ten_thousand_calls_leak_nothing(name, graph_size):
    family, options = FAMILIES[name], {"xla_gpu_graph_min_graph_size": graph_size}
    function, args = jax.jit(family.function, compiler_options=options), family.arguments()
    control = jax.jit(lambda *args: 2 * args[0], compiler_options=options)

    def held_after_a_round(function):
        for call in range(1, 2501):
            y = function(*args)
            if call % 20 == 0:
                y.block_until_ready()
        return held_bytes()

    # Allocators grow now and then as they settle, and a leak would grow in every round.
    # The host's memory can grow by 100 bytes a call with no jaxgpu in it, so a control
    # function takes turns with ours.
    held = [held_after_a_round(f) for f in (function, control) * 5]
    growth = np.diff(held[1:], axis=0)
    pool, device, host = growth.T
    assert pool.sum() == 0 >= device.sum(), growth
    # A leak would take at least 32 bytes a call, which is the least that malloc gives out.
    assert (host[::2] - host[1::2]).min() < 2500 * 32, growth
    assert host.sum() < 16 * MIB, growth


@pytest.mark.large
def test_a_thousand_lengths(record_property):
    def check(n):
        x = random((2, n), seed=n)
        assert_close(run_kernels(jaxgpu.fft, x), np.fft.fft(precise(x)), 8e-7)

    check(1)
    before = held_bytes()
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(check, range(2, 1002)))
    jax.clear_caches()
    pool, device, host = (held_bytes() - before) / MIB
    record_property("MiB in the pool, the driver and the host", (pool, device, host))
    assert pool < 1
    assert device < 128
    assert host < 2048

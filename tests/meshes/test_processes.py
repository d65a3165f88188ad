"""These tests run whole programs: distributed jobs, a cached one, an example and a benchmark."""

import re
import socket
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

import jaxgpu
from benchmarks import sharded
from tests.checks import run_python
from tests.meshes.checks import make_mesh
from tests.meshes.job import CASES

ON_THE_CPU = {"JAX_PLATFORMS": "cpu", "JAX_DISABLE_MOST_OPTIMIZATIONS": "1"}


def run_job(count, environment):
    """Runs a job of `count` processes, and returns the summary line that each one prints."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"

    def run(index):
        done = run_python("-m", "tests.meshes.job", address, count, index, **environment(index))
        return re.search(r"^[cg]pu \d.*", done.stdout, re.MULTILINE)[0]

    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(run, range(count)))


def test_two_processes():
    lines = run_job(2, lambda _: ON_THE_CPU | {"JAX_NUM_CPU_DEVICES": "2"})
    assert lines == [f"cpu 2 4 {4 * len(CASES)}"] * 2


@pytest.mark.gpu
def test_four_processes_that_share_a_gpu():
    """NCCL refuses two ranks on one GPU, unless it takes them for different hosts."""
    shared = {"JAX_LOCAL_DEVICE_IDS": "0", "NCCL_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": "1"}
    lines = run_job(4, lambda index: shared | {"NCCL_HOSTID": str(index)})
    assert lines == [f"gpu 4 4 {2 * len(CASES)}"] * 4


CACHED_SCRIPT = """
import sys
import jax, jaxgpu, numpy as np
from jax.sharding import AxisType, NamedSharding, PartitionSpec as P

events = []
jax.monitoring.register_event_listener(lambda name, **_: events.append(name.split("/")[-1]))
x = np.random.default_rng(0).standard_normal((8, 8)).astype("complex64")
meshes = [jax.make_mesh((4,), ("x",), (kind,)) for kind in (AxisType.Auto, AxisType.Explicit)]
for sharding in [None, *(NamedSharding(mesh, P("x")) for mesh in meshes)]:
    for name in sys.argv[1:]:
        y = jax.jit(lambda x: getattr(jaxgpu, name)(x))(jax.device_put(x, sharding))
        np.testing.assert_allclose(y, getattr(np.fft, name)(x), atol=1e-4)
print(events.count("cache_hits"), events.count("cache_misses"))
"""


def test_the_persistent_cache_hits_and_tells_calls_apart(tmp_path):
    settings = ON_THE_CPU | {
        "JAX_COMPILATION_CACHE_DIR": str(tmp_path),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        "JAX_REMOVE_CUSTOM_PARTITIONING_PTR_FROM_CACHE_KEY": "1",
    }

    def hits_and_misses(*names):
        return run_python("-c", CACHED_SCRIPT, *names, **settings).stdout.split()

    assert hits_and_misses("fft2") == ["0", "3"]
    assert hits_and_misses("ifft2", "fft2") == ["3", "3"]


def test_the_poisson_solver():
    output = run_python("examples/poisson.py", "--size=64", **ON_THE_CPU).stdout
    assert "each holds     (16, 32, 64)" in output
    assert re.findall(r"^all-\S+ +(\d+)", output, re.MULTILINE) == ["3", "0"]
    assert float(re.search(r"^error +(\S+)", output, re.MULTILINE)[1]) < 2e-6


def test_the_benchmark_checks_and_counts(on_cpu):
    case = next(case for case in sharded.cases(16) if case.name == "fftn, pencils")
    cells = sharded.measure(case, make_mesh("auto"), is_mock=False)
    assert cells[1] == f"2, {2 * 16**3 / 2**20:.5g}"
    with pytest.raises(SystemExit, match="differs from JAX"):
        sharded.measure(replace(case, ours=jaxgpu.ifftn), make_mesh("auto"), is_mock=False)

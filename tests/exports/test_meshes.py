"""Exports must run on a mesh and in a fresh process. The stored file is never regenerated."""

from pathlib import Path

import jax
import numpy as np
import pytest
from jax.sharding import AbstractMesh, AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import jaxgpu
from jaxgpu._measure import precise, recurrence_in_numpy
from tests.checks import assert_close, random, run_python
from tests.exports.test_exports import programs
from tests.meshes.checks import Run, each_kind

pytestmark = pytest.mark.usefixtures("on_cpu")

# These files hold `exported("explicit")`, made with JAX 0.10.2 by jaxgpu 0.1.0 and 0.2.0. The
# second has the kernel `scan_gains`.
STORED = ["version_1_cpu_mesh.bin", "version_1_cpu_mesh_gains.bin"]
X = random((8, 12), "float32")
EXPECTED = recurrence_in_numpy(0.5, np.fft.rfft2(precise(X)))
KINDS = {"auto": AxisType.Auto, "explicit": AxisType.Explicit}


def function(x):
    return jaxgpu.linear_recurrence(0.5, jaxgpu.rfft2(x))


def exported(kind, platform="cpu", shape=X.shape, function=function):
    """Exports `function` for an abstract mesh, which needs no devices."""
    sharding = kind and NamedSharding(AbstractMesh((4,), ("x",), (KINDS[kind],)), P("x"))
    allowed = [jax.export.DisabledSafetyCheck.custom_call(f"jaxgpu_{platform}_v1")]
    export = jax.export.export(jax.jit(function), platforms=[platform], disabled_checks=allowed)
    return export(jax.ShapeDtypeStruct(shape, X.dtype, sharding=sharding)).serialize()


def run(serialised, kind):
    with jax.set_mesh(jax.make_mesh((4,), ("x",), (KINDS[kind],), devices=jax.devices("cpu")[:4])):
        x = jax.device_put(X, P("x"))
        compiled = jax.jit(jax.export.deserialize(bytearray(serialised)).call).lower(x).compile()
        return Run(compiled(x), compiled)


@pytest.mark.parametrize("name", STORED)
def test_a_stored_export_runs_on_shards(name):
    stored = run(Path(__file__).with_name(name).read_bytes(), "explicit")
    assert_close(stored.results, EXPECTED, 1e-6)
    assert stored.counts["all-to-all"] == 2


def test_an_export_for_an_automatic_mesh_gathers():
    gathering = run(exported("auto"), "auto")
    assert_close(gathering.results, EXPECTED, 1e-6)
    assert gathering.traffic == [("all-gather", X.nbytes)]


@each_kind
def test_symbolic_shapes_take_jax_s_route(kind):
    serialised = exported(
        kind, "cpu", jax.export.symbolic_shape("4 * n, 12"), lambda x: jaxgpu.cumsum(x, 0)
    )
    assert not programs(serialised)
    assert_close(run(serialised, kind).results, precise(X).cumsum(0), 1e-6)


LOADING = """
import jax, jaxgpu, numpy as np
from jax.sharding import PartitionSpec as P

def load(name):
    return jax.jit(jax.export.deserialize(bytearray(open(name, "rb").read())).call)

x = np.load("x.npy")
np.save("alone.npy", load("alone")(x))
with jax.set_mesh(jax.make_mesh((4,), ("x",))):
    x = jax.device_put(x, P("x"))
    np.save("cpu.npy", load("cpu")(x))
    text = load("cuda").trace(x).lower(lowering_platforms=("cuda",)).as_text()
print(text.count("@jaxgpu_cuda_v1("), text.count("JAXGPUPG"), jaxgpu.cache_info().memory_entries)
"""


def test_a_fresh_process(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("JAXGPU_TARGET", "sm_90")
        for_cuda = exported("explicit", "cuda")
    files = {"alone": exported(None), "cpu": exported("explicit"), "cuda": for_cuda}
    for name, contents in files.items():
        (tmp_path / name).write_bytes(contents)
    np.save(tmp_path / "x.npy", X)
    done = run_python("-c", LOADING, cwd=tmp_path, JAX_PLATFORMS="cpu", JAX_NUM_CPU_DEVICES="4")
    assert done.stdout.split() == ["5", "5", "0"]
    for name in ("alone.npy", "cpu.npy"):
        assert_close(np.load(tmp_path / name), EXPECTED, 1e-6)

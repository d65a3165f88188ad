"""Exports that users have stored must keep running. The files here are never regenerated."""

import re
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.interpreters import mlir
from jaxlib.mlir import ir

import jaxgpu
from jaxgpu._measure import precise
from tests.checks import assert_close, random, run_python
from tests.programs import call

# This file is an export of `function` below for complex64[3, 20] on sm_90, made with JAX 0.10.2 and
# NVRTC 12.1.
VERSION_1 = Path(__file__).with_name("version_1_sm_90.bin")
X = random((3, 20))
EXPECTED = np.cumsum(np.fft.ifft(precise(X)), axis=1)


def function(x):
    return jaxgpu.cumsum(jaxgpu.ifft(x), axis=1)


# This file is an export of `accelerate(generated)` for the same type and card, made with JAX 0.10.2
# and NVRTC 12.9. It has a fused transform that overwrites its operand, and a compiled loop.
VERSION_1_GENERATED = Path(__file__).with_name("version_1_sm_90_generated.bin")


def generated(x):
    x = lax.fori_loop(0, 3, lambda _, z: jnp.fft.fft(z * jnp.arange(20) / 20, norm="ortho"), 2 * x)
    return jaxgpu.scan(
        lambda h, x: (jnp.tanh(h / 2 + x),) * 2, jnp.zeros_like(x[:, 0].real), x.real.T
    )[1]


def exported():
    allowed = [jax.export.DisabledSafetyCheck.custom_call("jaxgpu_cuda_v1")]
    export = jax.export.export(jax.jit(function), platforms=["cuda"], disabled_checks=allowed)
    return export(jax.ShapeDtypeStruct(X.shape, X.dtype)).serialize()


def programs(serialised):
    """Returns the bytes of each Program in a serialised export."""
    with mlir.make_ir_context():
        module = jax.export.deserialize(bytearray(serialised)).mlir_module()
        strings = re.findall(r'program = ("JAXGPUPG[^"]*")', module)
        return [ir.StringAttr(ir.Attribute.parse(string)).value_bytes for string in strings]


def test_an_export_needs_no_gpu_and_repeats(monkeypatch):
    monkeypatch.setenv("JAXGPU_TARGET", "sm_90")
    jax.clear_caches()
    first = programs(exported())
    jax.clear_caches()
    assert programs(exported()) == first
    assert len(first) == 2


@pytest.mark.parametrize(
    ("path", "names"),
    [
        (VERSION_1, ["jaxgpu_transform_20", "jaxgpu_row_scan"]),
        (VERSION_1_GENERATED, ["jaxgpu_loop_direct", "jaxgpu_transform_20"]),
    ],
)
def test_the_reader_takes_stored_programs_as_far_as_the_driver(emulator, path, names):
    for data, name in zip(programs(path.read_bytes()), names, strict=True):
        with pytest.raises(jaxgpu.MissingEntryPointError, match="compiled for sm_90") as caught:
            jaxgpu.wait(call(data))
        assert caught.value.name == name


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("path", "source"), [(VERSION_1, function), (VERSION_1_GENERATED, generated)]
)
def test_a_stored_export_runs(path, source):
    if jax.devices()[0].compute_capability != "9.0":
        pytest.skip("the export holds code for sm_90")
    with jax.default_device(jax.devices("cpu")[0]), jax.enable_x64(True):
        expected = source(precise(X))
    assert_close(jax.export.deserialize(bytearray(path.read_bytes())).call(X), expected, 1e-6)


@pytest.mark.gpu
def test_an_export_runs_in_a_fresh_process_without_compiling(tmp_path):
    (tmp_path / "export").write_bytes(exported())
    np.save(tmp_path / "x.npy", X)
    code = (
        "import jax, jaxgpu, numpy as np\n"
        "loaded = jax.export.deserialize(bytearray(open('export', 'rb').read()))\n"
        "np.save('y.npy', loaded.call(np.load('x.npy')))\n"
        "print(jaxgpu.cache_info().memory_entries)"
    )
    assert run_python("-c", code, cwd=tmp_path).stdout.strip() == "0"
    assert_close(np.load(tmp_path / "y.npy"), EXPECTED, 1e-6)

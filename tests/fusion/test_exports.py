"""An export of a fused program opens and runs."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import AbstractMesh, AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import jaxgpu
from jaxgpu._runtime.backends import BACKENDS
from tests.accelerate.checks import assert_same, operations, plain
from tests.checks import platform
from tests.exports.test_exports import programs
from tests.fusion.checks import unfused
from tests.fusion.lowerings import GATED, WINDOW, X, direct, gated, lowered_lines

pytestmark = pytest.mark.usefixtures("always")


def export(function, x, *platforms):
    allowed = [
        jax.export.DisabledSafetyCheck.custom_call(each.call_target) for each in BACKENDS.values()
    ]
    jitted = jax.jit(jaxgpu.accelerate(function))
    return jax.export.export(jitted, platforms=platforms, disabled_checks=allowed)(x)


def reopened(exported):
    return jax.export.deserialize(bytearray(exported.serialize()))


def test_an_export_opens_and_runs(kernels):
    exported = export(gated, X, platform())
    assert "multiply" not in operations(exported.mlir_module())
    assert_same(reopened(exported).call(X), unfused(gated, X))


def test_an_export_that_works_in_place_opens_and_runs(kernels):
    def steps(x):
        return lax.fori_loop(0, 3, lambda _, z: jnp.fft.fft(z * WINDOW, norm="ortho"), x * 1j)

    exported = export(steps, X, platform())
    assert "output_operand_alias<" in exported.mlir_module()
    assert_same(reopened(exported).call(X), unfused(steps, X))


def test_each_platform_of_an_export_has_its_own_fusion(on_cpu, monkeypatch):
    monkeypatch.setenv("JAXGPU_TARGET", "sm_90")
    with lowered_lines() as lines:
        exported = export(jax.jit(plain(gated)), X, "cpu", "cuda", "tpu")
    assert lines == GATED
    assert len(programs(exported.serialize())) == 2
    assert operations(exported.mlir_module())["multiply"] == 2
    assert_same(reopened(exported).call(X), unfused(gated, X))


@pytest.mark.parametrize(("kind", "fused"), [(AxisType.Explicit, GATED), (AxisType.Auto, [])])
def test_an_export_is_fused_where_it_knows_the_shards(emulator, kind, fused):
    sharding = NamedSharding(AbstractMesh((4,), ("x",), (kind,)), P("x"))
    with lowered_lines() as lines:
        exported = export(direct, jax.ShapeDtypeStruct(X.shape, X.dtype, sharding=sharding), "cpu")
    assert lines == fused
    with jax.set_mesh(jax.make_mesh((4,), ("x",), (kind,), devices=jax.devices("cpu")[:4])):
        got = jax.jit(reopened(exported).call)(jax.device_put(X, P("x")))
    assert_same(jnp.asarray(np.asarray(got)), unfused(gated, X))


@pytest.mark.parametrize("shape", ["n, 16", "4, 16"])
def test_symbolic_shapes_stay_unfused_in_an_export(evaluator, shape):
    def function(args):
        x, y = args
        return direct(x * y.shape[0] + y.sum()), jnp.tile(direct(x)[:1], (y.shape[0], 1))

    types = jax.export.symbolic_args_specs((X, X), (shape, "n, 16"))
    assert_same(export(function, types, "cpu").call((X, X)), unfused(function, (X, X)))

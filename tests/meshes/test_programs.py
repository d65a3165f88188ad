"""These tests cover the kinds of JAX program in which an operation can meet a mesh."""

from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import AbstractMesh, AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import jaxgpu
from jaxgpu._runtime.backends import BACKENDS
from jaxgpu._runtime.fingerprints import described
from tests.meshes.checks import (
    check,
    compile_on,
    counts_of,
    doubles,
    each_kind,
    is_split_as,
    make_mesh,
    on_host_devices,
    traffic_of,
    with_vjp,
)
from tests.routes import route_key

pytestmark = on_host_devices
SPLIT = P("x", "y")
(X,) = doubles((8, 8, 16))
EXPECTED = np.fft.fft2(X, axes=(1, 2)).cumsum(1)


def function(x):
    return jaxgpu.cumsum(jaxgpu.fft2(x), -2)


def test_a_mesh_with_both_types_of_axis():
    run = check("mixed", with_vjp(function), [X], [SPLIT])
    assert run.counts == {"all-to-all": 4, "all-gather": 2}
    assert is_split_as(run.results[0], SPLIT)


@each_kind
def test_eager_calls_outside_any_mesh_context(kind):
    y = function(jax.device_put(X, NamedSharding(make_mesh(kind), SPLIT)))
    np.testing.assert_allclose(y, EXPECTED, atol=1e-11)
    assert is_split_as(y, SPLIT)


def test_evaluation_while_tracing():
    x = jax.device_put(X, NamedSharding(make_mesh("explicit"), SPLIT))
    with jax.ensure_compile_time_eval():
        np.testing.assert_allclose(function(x), EXPECTED, atol=1e-11)


def test_shardings_that_only_jit_knows():
    sharding = NamedSharding(make_mesh("auto"), SPLIT)
    compiled = jax.jit(function, in_shardings=sharding).lower(X).compile()
    np.testing.assert_allclose(compiled(X), EXPECTED, atol=1e-11)
    assert counts_of(compiled) == {"all-to-all": 2, "all-gather": 1}


def test_two_meshes_in_one_function():
    meshes = make_mesh("auto", (4, 2)), make_mesh("auto", (2, 4))
    args = [jax.device_put(X, NamedSharding(mesh, SPLIT)) for mesh in meshes]
    total = jax.jit(lambda x, y: function(x).sum() + 2 * function(y).sum())(*args)
    np.testing.assert_allclose(total, 3 * EXPECTED.sum())


def test_one_call_lowered_for_two_numbers_of_devices():
    meshes = [make_mesh("auto", (count,)) for count in (4, 8)]
    args = [jax.device_put(X, NamedSharding(mesh, P(None, "x"))) for mesh in meshes]
    for lowered, x in zip([jax.jit(function).lower(x) for x in args], args, strict=True):
        np.testing.assert_allclose(lowered.compile()(x), EXPECTED, atol=1e-11)


@each_kind
def test_loops_and_vmap(kind):
    def looping(x):
        return lax.fori_loop(0, 2, lambda _, x: jax.vmap(function)(x).real / 64, x)

    check(kind, with_vjp(looping), [X], [SPLIT])


@each_kind
def test_a_shard_map_over_some_of_the_axes(kind):
    def inner(x):
        return function(jaxgpu.fftconvolve(x, x.sum(1, keepdims=True), "same", 2))

    def outer(x):
        if jax.sharding.get_abstract_mesh().empty:
            return inner(x)
        return jax.shard_map(inner, in_specs=P("x"), out_specs=P("x"), axis_names={"x"})(x)

    check(kind, with_vjp(outer), [X], [SPLIT])


@each_kind
def test_the_references_run_on_shards_too(on_reference, kind):
    assert check(kind, function, [X], [SPLIT], kernels=False).counts["all-to-all"] == 2


def test_a_pending_sum_is_done_first():
    def running_peak(a, b):
        mesh = jax.sharding.get_abstract_mesh()
        pending = None if mesh.empty else P(unreduced={"x"})
        return jaxgpu.cummax(jnp.dot(a, b, out_sharding=pending))

    check("explicit", running_peak, doubles((6, 8), (8, 3)), [P(None, "x"), P("x")])


@each_kind
def test_empty_arrays(kind):
    compiled, placed = compile_on(kind, function, doubles((0, 8, 16)), [P(None, "x")])
    assert compiled(*placed).shape == (0, 8, 16)


def test_settings_are_those_of_the_lowering(monkeypatch):
    x = jax.device_put(X[:, :2], NamedSharding(make_mesh("auto"), P("x")))
    monkeypatch.setenv("JAXGPU_CPU_ISA", "baseline")
    lowered = jax.jit(lambda x: function(x)).lower(x)
    monkeypatch.delenv("JAXGPU_CPU_ISA")
    with jax.enable_x64(False):
        compiled = lowered.compile()
    assert "baseline" in compiled.as_text()
    np.testing.assert_allclose(compiled(x), np.fft.fft2(X[:, :2]).cumsum(1), atol=1e-11)


def test_a_plan_s_error_while_xla_compiles_keeps_its_class():
    x = jax.ShapeDtypeStruct(
        (8, 2**32), "complex64", sharding=NamedSharding(make_mesh("auto"), P("x"))
    )
    lowered = jax.jit(jaxgpu.fft).lower(x)
    for _ in range(2):
        with pytest.raises(jaxgpu.AllocationError, match="Fix: transform") as caught:
            lowered.compile()
        assert caught.value.requested > caught.value.limit


@pytest.mark.parametrize(
    "function",
    [jaxgpu.rfft, jax.jit(partial(jaxgpu.cumsum, axis=0)), jax.grad(lambda x: jaxgpu.dct(x).sum())],
    ids=["eager", "jit", "grad"],
)
def test_a_compiler_s_error_while_xla_compiles_keeps_its_class(monkeypatch, function):
    def refuse(kernels, target):
        raise jaxgpu.KernelCompilationError("it was refused", "none", log="the log")

    backend = replace(BACKENDS["cpu"], compile=refuse, compiler=lambda: "refusing")
    x = jax.device_put(np.ones((8, 22)), NamedSharding(make_mesh("auto"), P("x")))
    with monkeypatch.context() as patch, route_key("refusing"):
        patch.setitem(BACKENDS, "cpu", backend)
        with pytest.raises(jaxgpu.KernelCompilationError) as caught:
            function(x)
    assert caught.value.log == "the log"
    assert np.isfinite(function(x)).all()


@each_kind
def test_an_axis_of_more_steps_than_32_bits_count(kind):
    mesh = make_mesh(kind, (8,))
    x = jax.ShapeDtypeStruct((2**33,), "float32", sharding=NamedSharding(mesh, P("x")))
    with jax.enable_x64(False), jax.set_mesh(mesh):
        compiled = jax.jit(partial(jaxgpu.linear_recurrence, reverse=True)).lower(x, x).compile()
    assert traffic_of(compiled) == [("all-gather", 32)] * 4
    # The reversed scan starts at this step.
    assert f"constant({2**33 - 1})" in compiled.as_text()


def test_explain_plans_for_a_device_of_an_explicit_mesh():
    mesh = AbstractMesh((8, 8), ("x", "y"), (AxisType.Explicit,) * 2)
    x = jax.ShapeDtypeStruct((2048,) * 3, "complex64", sharding=NamedSharding(mesh, SPLIT))
    first, second = jaxgpu.explain(jaxgpu.fftn, x, target="sm_90").operations
    assert first.signature.startswith("complex64[256,256,2048]")
    assert second.signature.startswith("complex64[2048,2048,32]")


def test_a_parameter_that_cannot_be_fingerprinted_is_refused():
    assert described([(1, "1"), 1.0]) != described([1, ("1", 1.0)])
    with pytest.raises(TypeError, match="ndarray"):
        described((np.zeros(2000),))

"""These tests check which route a call takes, and what `explain` and the settings say of it."""

import functools
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxgpu
from jaxgpu._runtime import routes
from tests.checks import assert_close, has_gpu, random

X = jax.ShapeDtypeStruct((8, 1024), "complex64")


@pytest.fixture(autouse=True)
def _nothing_lowered_yet(monkeypatch):
    monkeypatch.setattr(routes, "_warned", set())
    jax.clear_caches()


def lowered(function, x, platform):
    return jax.jit(function).trace(x).lower(lowering_platforms=(platform,)).as_text()


def export_symbolic(function, platform):
    x = jax.ShapeDtypeStruct(jax.export.symbolic_shape("b, 10"), "complex64")
    return jax.export.export(jax.jit(function), platforms=[platform])(x)


def test_the_report_describes_each_operation_that_runs(empty_cache):
    def function(x):
        jaxgpu.ifft(x, n=77)  # No result depends on this call.
        spectrum = jax.jit(jaxgpu.fft)(x)
        return jax.lax.fori_loop(0, 2, lambda _, y: jaxgpu.cumsum(y, axis=0), spectrum)

    report = jaxgpu.explain(function, X, target="sm_90")
    transform, scan = report.operations
    assert (transform.name, transform.route, transform.reason) == ("fft", "cuda", "Stockham 1024")
    assert (len(transform.launches), transform.trips, transform.workspace_bytes) == (1, 1, 0)
    assert (scan.name, scan.route) == ("cumsum", "cuda")
    assert [entry.name for entry in report.candidates] == ["scan"]
    for part in ("sm_90", "complex64[8,1024]", "memory trips 1.00", transform.fingerprint):
        assert part in str(report)
    assert jaxgpu.cache_info().compilations == 0


def test_a_function_without_our_operations():
    assert "no jaxgpu operations" in str(jaxgpu.explain(jnp.fft.fft, X))


@pytest.mark.parametrize("platform", ["tpu", "rocm"])
@pytest.mark.parametrize("function", [jaxgpu.ifft, jaxgpu.cumsum])
def test_other_platforms_run_jax_and_say_so(monkeypatch, function, platform):
    monkeypatch.setenv("JAXGPU_FALLBACK", "error")
    (entry,) = jaxgpu.explain(function, X, target=platform).operations
    assert (entry.route, entry.launches) == ("jax", ())
    assert platform in entry.reason
    assert "custom_call @jaxgpu_" not in lowered(function, X, platform)


def test_a_named_target_needs_no_gpu(monkeypatch):
    monkeypatch.setenv("JAXGPU_TARGET", "sm_80")
    assert jaxgpu.explain(jaxgpu.fft, X).target == "sm_80"
    assert "custom_call @jaxgpu_cuda_v1" in lowered(jaxgpu.fft, X, "cuda")


def test_a_gpu_plan_without_a_gpu():
    if has_gpu():
        pytest.skip("this machine has one")
    with pytest.raises(jaxgpu.NoDeviceError, match="Fix: set JAXGPU_TARGET"):
        jaxgpu.explain(jaxgpu.fft, X, target="cuda")
    with pytest.raises(jaxgpu.NoDeviceError):
        lowered(jaxgpu.fft, X, "cuda")


def test_bad_targets(monkeypatch):
    with pytest.raises(ValueError, match="unknown target 'h100'"):
        jaxgpu.explain(jaxgpu.fft, X, target="h100")
    with pytest.raises(TypeError, match="must be a string"):
        jaxgpu.explain(jaxgpu.fft, X, target=90)
    monkeypatch.setenv("JAXGPU_TARGET", "90")
    with pytest.raises(ValueError, match="JAXGPU_TARGET"):
        lowered(jaxgpu.fft, X, "cuda")


def test_a_symbolic_shape_warns_once_for_each_cause():
    with pytest.warns(RuntimeWarning, match="symbolic") as caught:  # noqa: PT031
        export_symbolic(jaxgpu.fft, "cuda")
        export_symbolic(functools.partial(jaxgpu.fft, n=4), "cuda")
    assert len(caught) == 1


def test_fallback_settings(monkeypatch):
    monkeypatch.setenv("JAXGPU_FALLBACK", "error")
    with pytest.raises(jaxgpu.JaxGpuError, match=r"symbolic.*Fix: "):
        export_symbolic(jaxgpu.fft, "cuda")
    monkeypatch.setenv("JAXGPU_FALLBACK", "never")
    with pytest.raises(ValueError, match="allow, warn, error"):
        lowered(jaxgpu.fft, X, "cpu")
    monkeypatch.setenv("JAXGPU_FALLBACK", "allow")
    with warnings.catch_warnings(action="error"):
        assert "stablehlo.fft" in export_symbolic(jaxgpu.fft, "cuda").mlir_module()


def test_a_symbolic_export_gives_the_right_values(on_cpu):
    exported = export_symbolic(lambda x: jaxgpu.cumsum(jaxgpu.fft(x, norm="ortho"), 0), "cpu")
    x = random((3, 10))
    assert_close(exported.call(x), np.cumsum(np.fft.fft(x.astype(complex), norm="ortho"), 0), 1e-6)


def test_the_longest_transform_lowers_on_the_route_of_other_platforms():
    x = jax.ShapeDtypeStruct((2**31,), "complex64")
    assert "stablehlo.fft" in lowered(functools.partial(jaxgpu.fft, norm="ortho"), x, "tpu")

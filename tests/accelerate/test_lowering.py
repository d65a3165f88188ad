"""`accelerate` respects other compilers, other platforms and exports."""

import gc
import re
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import export, lax
from jax.experimental import pallas as pl
from jax.extend.core import Primitive, jaxpr_as_fun
from jax.interpreters import mlir

import jaxgpu
from jaxgpu._rewrite import patches
from jaxgpu._runtime.backends import BACKENDS
from tests.accelerate.checks import (
    OURS,
    XLA,
    assert_same,
    check,
    check_function,
    compilations,
    kernel_calls,
    loss_of,
    lowered,
    mixture,
    plain,
    product,
    recurrence,
    routes,
    signal,
    spectral,
    total,
)

pytestmark = pytest.mark.usefixtures("always", "on_cpu")

X = signal((3, 4))
OUR_CALLS = [export.DisabledSafetyCheck.custom_call(b.call_target) for b in BACKENDS.values()]


def pallas_program(body, **options):
    def kernel(x, y):
        y[...] = body(x[...])

    return lambda x: pl.pallas_call(kernel, jax.ShapeDtypeStruct(x.shape, x.dtype), **options)(x)


def test_a_pallas_kernel_is_left_alone():
    check_function(pallas_program(mixture, interpret=True), X, route=XLA)


def test_a_pallas_kernel_that_calls_a_function_traced_earlier():
    def function(x):
        shared = jax.jit(plain(mixture))
        return shared(x), pallas_program(shared, interpret=True)(x)

    text = check_function(function, X, route=OURS | XLA)
    assert kernel_calls(text) == kernel_calls(lowered(jaxgpu.accelerate(mixture), X))


def lowered_for(platform, function, *args):
    return jax.jit(function).trace(*args).lower(lowering_platforms=(platform,)).as_text()


def test_a_pallas_kernel_lowers_for_a_tpu():
    def function(x):
        short_scan = lambda x: lax.associative_scan(lax.add, x[:1]) + x  # noqa: E731
        return pallas_program(short_scan)(jnp.fft.fft(x).real)

    assert "tpu_custom_call" in lowered_for("tpu", jaxgpu.accelerate(function), signal((8, 128)))


@pytest.mark.parametrize("platform", ["tpu", "rocm"])
def test_a_platform_without_kernels_gets_jax_s_program(platform):
    got = lowered_for(platform, jaxgpu.accelerate(mixture), X)
    assert got == lowered_for(platform, mixture, X)


def test_a_machine_with_a_tpu_gets_jax_s_gradient(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "tpu")
    monkeypatch.setattr(patches, "verify", patches.verify.__wrapped__)
    with compilations():
        texts = [
            lowered_for("tpu", jax.grad(loss_of(a(mixture))), X) for a in (jaxgpu.accelerate, plain)
        ]
    assert texts[0] == texts[1]


def users_primitive(function_of):
    """Returns a primitive that keeps its operand's type, and is lowered by tracing a function."""
    primitive = Primitive("users")
    primitive.def_abstract_eval(lambda x, body: x)
    rule = mlir.lower_fun(lambda x, body: function_of(body)(x), multiple_results=False)
    mlir.register_lowering(primitive, rule)
    return primitive


@pytest.mark.parametrize("under_install", [False, True])
def test_a_user_s_primitive(under_install, request):
    holds_function = users_primitive(lambda body: body)
    holds_jaxpr = users_primitive(lambda body: lambda x: jaxpr_as_fun(body)(x)[0])
    hides_jaxpr = users_primitive(lambda body: lambda x: body(x)[0])

    def function(x):
        x = holds_function.bind(x, body=spectral)
        x = holds_jaxpr.bind(x, body=jax.make_jaxpr(recurrence)(x))
        return hides_jaxpr.bind(x, body=jaxpr_as_fun(jax.make_jaxpr(product)(x)))

    expected = jax.jit(function)(X)
    if under_install:
        request.getfixturevalue("installed")
    assert_same(jax.jit(function if under_install else jaxgpu.accelerate(function))(X), expected)


def test_accelerate_within_a_lowering_rule():
    primitive = users_primitive(lambda body: body)
    check(lambda a: a(lambda x: primitive.bind(total(x), body=a(spectral))), X)


def test_an_export_needs_our_call_allowed():
    jitted = jax.jit(jaxgpu.accelerate(mixture))
    with pytest.raises(ValueError, match="jaxgpu_cpu_v1"):
        export.export(jitted, platforms=["cpu"])(X)
    exported = export.export(jitted, platforms=["cpu"], disabled_checks=OUR_CALLS)(X)
    assert routes(exported.mlir_module()) == routes(exported.vjp().mlir_module()) == OURS
    assert_same(exported.call(X), jax.jit(mixture)(X))


def test_an_export_under_install_keeps_jax_s_operations(installed):
    jitted = jax.jit(plain(mixture))
    expected, exported = jitted(X), export.export(jitted, platforms=["cpu"])(X)
    assert routes(exported.mlir_module()) == routes(exported.vjp().mlir_module()) == XLA
    assert_same(exported.call(X), expected)
    assert routes(jitted.lower(X).as_text()) == OURS


def test_an_export_of_accelerate_under_install(installed):
    jitted = jax.jit(jaxgpu.accelerate(mixture))
    exported = export.export(jitted, platforms=["cpu"], disabled_checks=OUR_CALLS)(X)
    assert routes(exported.mlir_module()) == OURS


def test_an_export_for_several_platforms():
    def function(x):
        return lax.map(jax.jit(mixture), x), jax.jit(jaxgpu.dst)(x)

    jitted = jax.jit(jaxgpu.accelerate(function))
    exported = export.export(jitted, platforms=["tpu", "cpu"], disabled_checks=OUR_CALLS)(X)
    assert_same(exported.call(X), jax.jit(function)(X))
    # Each platform has a function of its own for `dst`, and only the CPU's holds a kernel.
    assert len(re.findall(r"func\.func private @dst", exported.mlir_module())) == 2
    assert kernel_calls(exported.mlir_module()) == kernel_calls(jitted.lower(X).as_text())


@pytest.mark.parametrize(("shape", "function"), [("b, 4", mixture), ("b, 2 * n", spectral)])
def test_symbolic_shapes_stay_with_xla(shape, function, monkeypatch):
    monkeypatch.setenv("JAXGPU_FALLBACK", "error")
    symbolic = jax.ShapeDtypeStruct(export.symbolic_shape(shape), X.dtype)

    def exported(a):
        try:
            return export.export(jax.jit(a(function)), platforms=["cpu"])(symbolic).call(X)
        except (TypeError, NotImplementedError) as error:
            return np.array(len(str(error)))

    assert_same(exported(jaxgpu.accelerate), exported(plain))


def test_the_pass_keeps_no_array_of_a_program_alive():
    def weights_of_a_finished_program():
        weights = jnp.ones(4)
        inner = jax.jit(lambda x: jaxgpu.fft(jnp.fft.fft(x * weights)))
        assert kernel_calls(lowered(jaxgpu.accelerate(lambda x: inner(x) + 1), X)) == 2
        return weakref.ref(weights)

    weights = weights_of_a_finished_program()
    jax.clear_caches()
    gc.collect()
    assert weights() is None

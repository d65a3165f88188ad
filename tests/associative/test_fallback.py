"""These tests check the combines and derivatives that get no kernel, and the route on the CPU."""

import re
import warnings
from collections import Counter
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jaxgpu
from benchmarks.combines import affine, kalman, matrix_product
from jaxgpu._associative import fallback
from jaxgpu._runtime import routes
from tests.associative.checks import (
    assert_same,
    check,
    data,
    operations,
    quickly,
    scan,
    solving,
    with_gradient,
)
from tests.checks import has_gpu

(X,) = data((7, 2, 2))
LONG = jax.ShapeDtypeStruct((10**5, 2, 2), "float32")


@pytest.fixture(autouse=True)
def _nothing_reported_yet(monkeypatch):
    monkeypatch.setattr(routes, "_warned", set())


def lowered(function, x, platform):
    """Counts the StableHLO operations of each kind that a function lowers to, except constants."""
    traced = jax.jit(lambda x: function(x)).trace(x)  # JAX has not cached this new function.
    text = traced.lower(lowering_platforms=(platform,)).as_text()
    return Counter(re.findall(r"stablehlo\.(?!constant)\w+", text))


def _mixing(earlier, later):
    return earlier + later[::-1]


def _printing(earlier, later):
    jax.debug.print("combining")
    return later @ earlier


@pytest.mark.parametrize(
    ("fn", "elems", "cause"),
    [
        (kalman, tuple(data(*[(3, 9, 9)] * 3)), "`lu`"),
        (lambda a, b: jnp.linalg.qr(b @ a)[0], X, "`qr`"),
        (matrix_product, data((3, 24, 24))[0], "`dot_general`"),
        (_printing, X, "side effects"),
        (_mixing, X, "`rev`"),
    ],
)
def test_explain_names_the_cause(fn, elems, cause):
    (entry,) = operations(partial(scan, fn), elems)
    assert entry.route == "jax"
    assert cause in entry.reason


def test_values_and_gradients(on_cpu):
    def function(s, x):
        return jax.vmap(partial(s, solving, reverse=True), 1)(x)

    check(function, *data((7, 3, 2, 2)), gradient=True)


def test_a_function_that_mixes_steps_is_grouped_as_in_jax(on_cpu):
    check(lambda s, x: s(_mixing, x), X, oracle=lax.associative_scan)


def test_a_second_derivative_of_a_compiled_combine_is_no_fallback(monkeypatch):
    monkeypatch.setenv("JAXGPU_FALLBACK", "error")
    function = jax.hessian(lambda x: scan(matrix_product, x).sum())
    assert {(each.route, each.reason) for each in operations(function, X)} == {
        ("jax", fallback.DERIVATIVE.reason)
    }
    text = jax.jit(function).trace(X).lower(lowering_platforms=("cuda",)).as_text()
    products = [line for line in text.splitlines() if "dot_general" in line]
    assert products
    assert all("HIGHEST" in line for line in products)
    assert "custom_call" not in text  # The results are not computed twice.


@pytest.mark.parametrize(
    ("fn", "elems"),
    [(solving, X), (matrix_product, X), (jnp.add, X), (affine, (X, X)), (_mixing, X)],
)
def test_it_can_take_the_place_of_the_scan_of_jax(on_reference, monkeypatch, fn, elems):
    elems = jax.tree.map(lambda x: x[:3], elems)
    expected = quickly(with_gradient(partial(lax.associative_scan, fn)), elems)
    monkeypatch.setattr(lax, "associative_scan", scan)
    monkeypatch.setattr(lax, "cumsum", jaxgpu.cumsum)
    monkeypatch.setattr(jnp, "cumsum", jaxgpu.cumsum)
    assert_same(quickly(with_gradient(partial(scan, fn)), elems), expected)
    assert lowered(partial(scan, fn), elems, "tpu")


def test_a_combine_that_cannot_be_mapped(on_cpu):
    def fn(earlier, later):
        return jax.pure_callback(np.add, later, earlier, later)

    np.testing.assert_allclose(scan(fn, X[:3]), np.cumsum(X[:3], 0), rtol=1e-6)


@pytest.mark.parametrize("wrap", [lambda function: function, with_gradient])
def test_on_cuda_it_is_just_the_scan_of_jax(monkeypatch, wrap):
    monkeypatch.setenv("JAXGPU_TARGET", "sm_90")
    monkeypatch.setenv("JAXGPU_FALLBACK", "allow")
    ours, theirs = (wrap(partial(s, solving)) for s in (scan, lax.associative_scan))
    if not has_gpu():  # The scan is traced for both platforms, and lowered for one.
        assert "while" not in str(lowered(wrap(partial(scan, solving)), X, "cuda"))
        assert "while" in str(lowered(partial(scan, solving), LONG, "cpu"))
        monkeypatch.setattr("jaxgpu._associative.dispatch.expected_platform", lambda: "cuda")
    assert lowered(ours, X, "cuda") == lowered(theirs, X, "cuda")


def test_on_the_cpu_its_size_does_not_grow(on_cpu):
    shapes = [LONG, LONG.update(shape=(10**7, 2, 2))]
    short, long = (lowered(partial(scan, solving), x, "cpu").total() for x in shapes)
    assert long <= 1.2 * short


@pytest.mark.parametrize(
    ("policy", "platform", "count"), [("warn", "cuda", 1), ("allow", "cuda", 0), ("warn", "cpu", 0)]
)
def test_warnings(monkeypatch, policy, platform, count):
    monkeypatch.setenv("JAXGPU_FALLBACK", policy)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for length in (2, 3):
            lowered(partial(scan, solving), X[:length], platform)
    assert sum("`triangular_solve`" in str(warning.message) for warning in caught) == count


def test_a_fallback_can_be_an_error_that_says_where_the_limits_are_listed(monkeypatch):
    monkeypatch.setenv("JAXGPU_FALLBACK", "error")
    gradient = jax.grad(lambda x: scan(solving, x).sum())
    lowered(gradient, X[:2], "cpu")
    with pytest.raises(jaxgpu.JaxGpuError, match="triangular_solve") as caught:
        lowered(gradient, X[:2], "cuda")
    assert "help(jaxgpu.associative_scan)" in str(caught.value)

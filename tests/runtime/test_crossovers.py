"""These tests check which small direct calls go to XLA, and that those keep their promises."""

import re
import warnings
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import AxisType, NamedSharding, PartitionSpec

import jaxgpu
from jaxgpu._rewrite.tuning import ALWAYS
from jaxgpu._runtime.backends import BACKENDS
from jaxgpu._runtime.crossovers import Crossovers
from tests.checks import assert_close, planned, platform, random, run_kernels

pytestmark = pytest.mark.usefixtures("as_shipped")

LIMITS = Crossovers()


def routes(function, shape, target="sm_90", dtype="float32"):
    x = jax.ShapeDtypeStruct(shape, dtype)
    return [entry.route for entry in jaxgpu.explain(function, x, target=target).operations]


def run_in_xla(function, *args):
    """Returns `jit(function)(*args)`, having checked that no kernel runs, as `explain` says."""
    assert planned(function, *args).reason.startswith("XLA is faster")
    lowered = jax.jit(function).lower(*args)
    assert "custom_call" not in lowered.as_text()
    return lowered.compile()(*args)


def larger(a, b):
    return jnp.where(abs(b) > abs(a), b, a)


def compiled(x, axis=0, scan=jaxgpu.associative_scan, **options):
    return scan(larger, x, axis=axis, **options)


@pytest.mark.parametrize(
    ("target", "scan", "axis", "limits"),
    [
        ("sm_90", jaxgpu.cumsum, 1, LIMITS.gpu_windows.last),
        ("sm_90", jaxgpu.cummin, 0, LIMITS.gpu_windows.earlier),
        ("sm_90", jaxgpu.cumlogsumexp, 1, LIMITS.gpu_log_windows),
        ("sm_90", compiled, 1, LIMITS.gpu_trees.last),
        ("sm_90", compiled, 0, LIMITS.gpu_trees.earlier),
        ("cpu", jaxgpu.cummax, 0, LIMITS.cpu_windows),
        ("cpu", compiled, 1, LIMITS.cpu_compiled_trees.last),
        ("cpu", compiled, 0, LIMITS.cpu_compiled_trees.earlier),
    ],
)
def test_a_direct_scan_gets_kernels_from_its_limits_on(target, scan, axis, limits):
    def has_kernels(steps, lines):
        shape = (lines, steps) if axis else (steps, lines)
        return routes(partial(scan, axis=axis), shape, target) != ["jax"]

    steps = limits.steps[2]
    lines = max(2, -(-limits.elements[2] // steps))
    assert has_kernels(steps, lines)
    assert not has_kernels(steps - 1, 4 * lines)
    assert lines == 2 or not has_kernels(steps, lines - 1)


def test_the_size_is_that_after_vmap():
    assert routes(jaxgpu.cumsum, (1024,)) == ["jax"]
    assert routes(jax.vmap(jaxgpu.cumsum), (4096, 1024)) == ["cuda"]


@pytest.mark.parametrize("target", ["sm_90", "cpu"])
@pytest.mark.parametrize(
    "function",
    [
        partial(jaxgpu.cumsum, method="single_pass"),
        partial(jaxgpu.cummax, method="three_pass"),
        partial(compiled, method="single_pass"),
        lambda x: jaxgpu.cumsum(x, resets=x > 0),
        jaxgpu.cumprod,
        lambda x: jaxgpu.linear_recurrence(x, x),
        lambda x: jaxgpu.associative_scan(jnp.matmul, x),
    ],
)
def test_a_call_that_xla_cannot_match_keeps_its_kernel(function, target):
    assert routes(function, (4, 2, 2), target) == ["cpu" if target == "cpu" else "cuda"]


def test_kernels_can_be_forced(any_platform, tune):
    tune(ALWAYS)
    x = random((6,), "int32")
    np.testing.assert_array_equal(run_kernels(jaxgpu.cumsum, x), np.cumsum(x, dtype=x.dtype))


@pytest.mark.parametrize(
    ("ours", "theirs", "dtype"),
    [
        (jaxgpu.cumsum, lax.cumsum, "float32"),
        (jaxgpu.cumprod, lax.cumprod, "int32"),
        (partial(jaxgpu.cummax, reverse=True), partial(lax.cummax, reverse=True), "int8"),
        (compiled, partial(compiled, scan=lax.associative_scan), "float32"),
    ],
)
def test_xla_gets_as_few_kernels_as_from_jax_and_no_warning(
    any_platform, monkeypatch, ours, theirs, dtype
):
    def kernels(scan):
        text = jax.jit(lambda x: x + 3 * scan(x, axis=0)).lower(x).compile().as_text()
        return re.findall(r" (fusion|reduce-window|while|custom-call)\(", text)

    x = random((12, 3), dtype)
    monkeypatch.setenv("JAXGPU_FALLBACK", "error")
    with warnings.catch_warnings(action="error"):
        assert_close(run_in_xla(partial(ours, axis=0), x), theirs(x, axis=0), 2e-7)
    assert kernels(ours) == kernels(theirs)


def test_half_precision_is_still_summed_in_float32(any_platform):
    x = jnp.array([256, *[1] * 16], jnp.bfloat16)
    y = run_in_xla(partial(jaxgpu.cumsum, exclusive=True), x)
    np.testing.assert_array_equal(y, np.array([0, *range(256, 272)]).astype(x.dtype), strict=True)


def test_a_maximum_still_orders_zeros_subnormals_and_nans(any_platform):
    x = np.array([-0.0, 0.0, -0.0, 1e-45, 3e-45, np.nan, 1], np.float32)
    y = np.asarray(run_in_xla(jaxgpu.cummax, x))
    assert y[:5].tobytes() == x[[0, 1, 1, 3, 4]].tobytes()
    assert np.isnan(y[5:]).all()


def test_the_size_is_that_of_a_device_s_shard(on_cpu):
    mesh = jax.make_mesh((4,), ("x",), (AxisType.Auto,), devices=jax.devices("cpu")[:4])
    function = jax.jit(partial(jaxgpu.cumsum, axis=1))
    for lines in (LIMITS.cpu_windows.elements[2] // 16, LIMITS.cpu_windows.elements[2] // 4):
        x = random((lines, 16), "int32")
        split = jax.device_put(x, NamedSharding(mesh, PartitionSpec("x")))
        executable = function.lower(split).compile()
        has_kernels = BACKENDS[platform()].call_target in executable.as_text()
        assert has_kernels == (x.size // 4 >= LIMITS.cpu_windows.elements[2])
        assert "all-gather" not in executable.as_text()
        np.testing.assert_array_equal(executable(split), np.cumsum(x, 1, x.dtype))


def test_accelerate_fuses_nothing_into_a_direct_call_that_goes_to_xla():
    function = jaxgpu.accelerate(lambda x: jnp.sin(jaxgpu.cumsum(2 * x, 1)))
    assert routes(function, (128, 64)) == ["jax"]
    assert routes(function, (2**15, 64)) == ["cuda"]


@pytest.mark.parametrize("function", ["cumsum", "cumlogsumexp"])
def test_what_accelerate_takes_is_not_handed_back(function):
    limits = LIMITS.of_windows(function, (2, 64), 1, on_cpu=False)
    shape = limits.elements[0] // 64, 64
    assert routes(lambda x: getattr(jaxgpu, function)(x, axis=1), shape) == ["jax"]
    assert routes(jaxgpu.accelerate(lambda x: getattr(lax, function)(x, axis=1)), shape) == ["cuda"]

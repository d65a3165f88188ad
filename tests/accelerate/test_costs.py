"""These tests check the cost model on both sides of its thresholds, for a GPU and for the CPU."""

import warnings

import jax
import jax.numpy as jnp
import jax.scipy.fft
import pytest
from jax import lax

import jaxgpu
from jaxgpu._rewrite.tuning import Tuning
from tests.accelerate.checks import (
    OURS,
    XLA,
    affine,
    check,
    check_eagerly,
    check_function,
    loss_of,
    signal,
)

TUNING = Tuning()


def taken(function, shape, target="sm_90", dtype="float32"):
    """Returns whether each operation, other than a loop, gets kernels."""
    x = jax.ShapeDtypeStruct(shape, dtype)
    report = jaxgpu.explain(jaxgpu.accelerate(function), x, target=target)
    return [entry.route != "jax" for entry in report.operations if entry.name != "scan"]


def amid(neighbours, scan):
    """Returns a scan with that many fusible neighbours."""
    before, after = (jnp.sin if neighbours > side else (lambda x: x) for side in (1, 0))
    return lambda x: after(scan(before(x)))


def tree(x, axis=-1):
    return lax.associative_scan(jnp.add, x, axis=axis % x.ndim)


def compiled_tree(x, axis):
    return lax.associative_scan(lambda a, b: a / 2 + b * b, x, axis=axis)


@pytest.mark.parametrize("neighbours", range(3))
@pytest.mark.parametrize(
    ("target", "scan", "axis", "limits"),
    [
        ("sm_90", jnp.cumsum, 1, TUNING.gpu_windows.last),
        ("sm_90", jnp.cumprod, 0, TUNING.gpu_windows.earlier),
        ("sm_90", lax.cumlogsumexp, 1, TUNING.gpu_log_windows),
        ("sm_90", tree, 1, TUNING.gpu_trees.last),
        ("sm_90", tree, 0, TUNING.gpu_trees.earlier),
        ("cpu", lax.cummax, 0, TUNING.cpu_windows),
        ("cpu", tree, 1, TUNING.cpu_trees.last),
        ("cpu", tree, 0, TUNING.cpu_trees.earlier),
        ("cpu", compiled_tree, 1, TUNING.cpu_compiled_trees.last),
        ("cpu", compiled_tree, 0, TUNING.cpu_compiled_trees.earlier),
    ],
)
def test_a_scan_is_taken_from_its_limits_on(target, scan, axis, limits, neighbours):
    def is_taken(steps, lines):
        shape = (lines, steps) if axis else (steps, lines)
        return taken(amid(neighbours, lambda x: scan(x, axis)), shape, target) == [True]

    steps = limits.steps[neighbours]
    lines = max(2, -(-limits.elements[neighbours] // steps))
    assert is_taken(steps, lines)
    assert not is_taken(steps - 1, 4 * lines)
    assert lines == 2 or not is_taken(steps, lines - 1)


def rows(x):
    return jnp.cumsum(x, 1)


def twice(x):
    y = jnp.sin(x)
    return rows(y), y


def in_a_loop(x):
    return jnp.sin(lax.fori_loop(0, 2, lambda _, h: rows(h), jnp.sin(x)))


@pytest.mark.parametrize(
    ("function", "neighbours"),
    [
        (rows, 0),
        (lambda x: rows(x @ x) @ x, 0),
        (lambda x: rows(jnp.einsum("ij,jk->ik", x, x).reshape(x.shape[0] // 2, -1)), 0),
        (twice, 0),
        (in_a_loop, 0),
        (lambda x: rows(jax.nn.sigmoid(x)) @ x, 1),
        (lambda x: rows(x).ravel().sum(), 1),
        (lambda x: rows(x) @ x[0], 1),
        (lambda x: jax.jit(jax.checkpoint(rows))(jnp.where(x > 0, x, 0)) + 1, 2),
    ],
)
def test_neighbours_are_found_through_calls(tune, function, neighbours):
    def is_taken(most):
        limits = type(TUNING.cpu_windows)(tuple(0 if n <= most else 10**6 for n in range(3)))
        tune(Tuning(cpu_windows=limits))
        return taken(function, (32, 32), "cpu") == [True]

    assert is_taken(neighbours)
    assert not is_taken(neighbours - 1)


def test_a_shared_function_is_decided_at_each_call():
    steps = TUNING.gpu_windows.last.steps[0]
    shape = TUNING.gpu_windows.last.elements[0] // steps + 1, steps
    assert taken(lambda x: (rows(x), jnp.sin(rows(jnp.sin(x)))), shape) == [True, False]


@pytest.mark.parametrize("scan", [jnp.cumsum, jnp.cumprod])
def test_the_size_is_that_after_vmap(scan):
    assert taken(scan, (1024,)) == [False]
    assert taken(jax.vmap(scan), (4096, 1024)) == [True]


def selective(x):
    """Scans outer products, and sums over their states."""
    rates = jnp.arange(16.0)
    elems = jnp.exp(x[..., None] * rates), x[..., None] * (rates + 1)
    return jnp.einsum("tcs,s->tc", lax.associative_scan(affine, elems)[1], rates)


def test_a_large_tree_of_outer_products_is_taken_with_its_neighbours():
    x = jax.ShapeDtypeStruct((1024, 2**14), "float32")
    (entry,) = jaxgpu.explain(jaxgpu.accelerate(selective), x, target="sm_90").operations
    assert entry.route == "cuda"
    assert [line.partition(":")[0] for line in entry.fused] == ["before", "after"]
    assert taken(selective, x.shape, "cpu") == [True]


def test_a_short_tree_of_matrix_products_is_taken():
    steps = TUNING.tree_steps

    def products(x):
        return jnp.sin(lax.associative_scan(jnp.matmul, jnp.sin(x)))

    assert taken(products, (steps, 8, 2, 2)) == [True]
    assert taken(products, (steps - 1, 8, 2, 2)) == [False]


@pytest.mark.parametrize(
    ("function", "axis", "points"),
    [
        (jnp.fft.fft, 1, TUNING.cpu_complex_row_points),
        (jnp.fft.rfft, 1, TUNING.cpu_real_row_points),
        (jnp.fft.rfft, 0, TUNING.cpu_points),
        (jax.scipy.fft.dct, 1, TUNING.cpu_points),
    ],
)
def test_many_short_lines_stay_with_xla_on_the_cpu(function, axis, points):
    def is_taken(n, lines, target="cpu"):
        shape = (lines, n) if axis else (n, lines)
        return taken(lambda x: function(x, axis=axis), shape, target) == [True]

    many = TUNING.cpu_short_lines_elements
    assert not is_taken(points - 1, many)
    assert is_taken(points, many)
    assert is_taken(points - 1, many // points)
    assert is_taken(points - 1, many, "sm_90")


def test_one_tiny_axis_makes_a_small_plane_short():
    assert taken(jnp.fft.rfft2, (4000, 32, 2), "cpu") == [False]
    assert taken(jnp.fft.rfftn, (256, 256, 3), "cpu") == [True]


def test_transforms_are_taken_at_any_size_on_a_gpu():
    assert taken(amid(2, jnp.fft.fft), (1, 4)) == [True]


@pytest.mark.parametrize(("fewer", "route"), [(0, OURS), (1, XLA)])
def test_a_derivative_is_taken_whole_or_left_whole(on_cpu, fewer, route):
    def states(x):
        return lax.associative_scan(affine, (x, jnp.sin(x)), axis=1)[1]

    x = signal((64, TUNING.derivative_steps - fewer))
    check(lambda a: jax.grad(a(loss_of(states))), x, route=route)


@pytest.mark.parametrize(("fewer", "route"), [(0, OURS), (1, XLA)])
def test_an_eager_tree_needs_more_steps(on_cpu, fewer, route):
    x = signal((4, TUNING.eager_tree_steps - fewer))
    check_eagerly(lambda a: a(tree), x, route=route)


def test_what_stays_with_xla_gives_no_warning_or_error(any_platform, monkeypatch):
    def left(x):
        return jnp.cumsum(x[0, :3]), lax.associative_scan(lambda a, b: lax.top_k(a + b, 4)[0], x)

    monkeypatch.setenv("JAXGPU_FALLBACK", "error")
    with warnings.catch_warnings(action="error"):
        check_function(left, signal((64, 4)), route=XLA)


@pytest.mark.parametrize("target", ["tpu", "rocm", "sm_70"])
def test_a_platform_without_kernels_keeps_everything(target):
    def everything(x):
        return jnp.fft.fft(x), rows(x), tree(x)

    assert taken(everything, (4096, 1024), target) == [False] * 3


def test_a_call_too_large_for_the_kernels_stays_with_xla():
    assert taken(jnp.fft.fft, (1, 2**40), dtype="complex64") == [False]


@pytest.mark.parametrize("wrap", [lambda f: f, lambda f: jax.grad(loss_of(f))])
@pytest.mark.parametrize(
    ("steps", "size", "is_taken"), [(255, 8, False), (256, 8, True), (99, 7, True)]
)
def test_the_cpu_needs_enough_of_a_large_state(wrap, steps, size, is_taken):
    function = wrap(lambda x: lax.associative_scan(jnp.matmul, x))
    assert set(taken(function, (steps, 2, size, size), "cpu")) == {is_taken}

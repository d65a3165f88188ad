"""These tests compare the scans' derivatives with JAX's derivatives of a plain loop."""

import contextlib
import functools
import io
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.ad_checkpoint import print_saved_residuals
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import jaxgpu
from jaxgpu import linear_recurrence
from tests.checks import assert_close, random, run_kernels, run_route
from tests.routes import on_meshes
from tests.scan import oracles
from tests.sweeps import each_combination, sweep

SHAPE = (7, 3)
RESETS = np.zeros(SHAPE, bool)
RESETS[[0, 2, 3, 6], [0, 1, 1, 2]] = True


def loss(function):
    def total(*args):
        leaves = [jnp.where(abs(y) < 1e20, y, 0) for y in jax.tree.leaves(function(*args))]
        return sum(jnp.sum(jnp.sin(y.real + 1) + y.imag**2) for y in leaves)

    return total


def derivatives(function, *args):
    """Returns first and second derivatives of a loss, each in forward and in reverse mode."""
    tangents = tuple(jnp.cos(3 * x) for x in args)
    gradient = jax.grad(loss(function), range(len(args)))
    return (
        jax.jvp(loss(function), args, tangents),
        jax.jvp(gradient, args, tangents),
        jax.grad(loss(gradient), range(len(args)))(*args),
    )


def agree(ours, theirs, *args):
    got = run_route(functools.partial(derivatives, ours), *args)
    expected = jax.jit(functools.partial(derivatives, theirs))(*args)
    for x, y in zip(jax.tree.leaves(got), jax.tree.leaves(expected), strict=True):
        assert x.dtype == y.dtype
        assert_close(x, y, 1e-12)


OPTIONS = {
    "plain": {},
    "reverse with resets": {"reverse": True, "resets": RESETS},
    "exclusive with resets": {"exclusive": True, "resets": RESETS},
    "exclusive in reverse": {"exclusive": True, "reverse": True},
}


@each_combination(
    function=oracles.COMBINE,
    case=OPTIONS,
    quick=[
        ("cumsum", "exclusive with resets"),
        ("cumprod", "reverse with resets"),
        ("cumprod", "exclusive in reverse"),
        ("cummax", "exclusive with resets"),
        ("cummin", "plain"),
        ("cumlogsumexp", "reverse with resets"),
        ("cumlogsumexp", "exclusive in reverse"),
    ],
)
def test_cumulative_functions(any_platform, x64, function, case):
    options = OPTIONS[case]
    ours = functools.partial(getattr(jaxgpu, function), axis=0, **options)
    theirs = functools.partial(oracles.cumulative_loop, function, axis=0, **options)
    agree(ours, theirs, random(SHAPE, "float64"))


def test_complex_products(any_platform, x64):
    x = random(SHAPE, "complex128") / 2
    agree(lambda x: jaxgpu.cumprod(x, 0), lambda x: jnp.cumprod(x, 0), x)


@pytest.mark.parametrize(
    ("gate", "dtypes", "options"),
    sweep(
        [
            (SHAPE, "DD", {"reverse": True, "resets": RESETS}),
            ((3,), "dD", {"resets": RESETS}),
            ((7, 1), "dd", {"reverse": True}),
        ],
        [(SHAPE, "dd", {}), ((), "Dd", {})],
    ),
)
def test_the_recurrence(any_route, x64, gate, dtypes, options):
    a, b = random(gate, dtypes[0], seed=1) / 2, random(SHAPE, dtypes[1]) / 2
    ours = functools.partial(linear_recurrence, return_state=True, **options)
    theirs = functools.partial(oracles.recurrence_loop, **options)
    agree(ours, theirs, a, b, random(3, dtypes[1], seed=2))


@pytest.mark.parametrize("varied", range(3))
@pytest.mark.parametrize("kept", range(2))
def test_one_argument_and_one_result_at_a_time(any_platform, x64, varied, kept):
    args = [random(shape, "float64", seed) for seed, shape in enumerate([SHAPE, SHAPE, ()])]

    def of_one(function):
        return lambda x: function(*args[:varied], x, *args[varied + 1 :])[kept]

    ours = functools.partial(linear_recurrence, return_state=True)
    agree(of_one(ours), of_one(oracles.recurrence_loop), args[varied])


@pytest.mark.parametrize("method", sweep(["single_pass"], ["three_pass"]))
def test_a_gradient_across_tiles(every_kernel, x64, method):
    a, b = np.exp(random((20_000, 2), "float64", seed=1) / 99), random((20_000, 2), "float64") / 99
    resets = random((20_000, 1), "float32") > 3.5
    ours = functools.partial(linear_recurrence, resets=resets, return_state=True, method=method)
    theirs = functools.partial(oracles.recurrence_loop, resets=resets)
    got = run_kernels(jax.grad(loss(ours), range(3)), a, b, b[0])
    for x, y in zip(got, jax.jit(jax.grad(loss(theirs), range(3)))(a, b, b[0]), strict=True):
        assert_close(x, y, 1e-12)


def test_jacobians_by_vmap(any_platform):
    a, b = random(3, "float32"), random(SHAPE, "float32", seed=1)
    expected = jax.jit(jax.jacfwd(lambda a, b: oracles.recurrence_loop(a, b)[0], (0, 1)))(a, b)
    for jacobian in (jax.jacfwd, jax.jacrev):
        got = run_kernels(jacobian(linear_recurrence, (0, 1)), a, b)
        for x, y in zip(got, expected, strict=True):
            assert_close(x, y, 1e-6)


@pytest.mark.parametrize(
    ("function", "x", "expected"),
    [
        (lambda x: jaxgpu.cumprod(x).sum(), [2, 0, 3, 4], [1, 32, 0, 0]),
        (lambda x: jaxgpu.cumprod(x).sum(), [2, 0, 0, 4], [1, 2, 0, 0]),
        (lambda x: jaxgpu.cumlogsumexp(x)[-1], [-np.inf, -np.inf, 2], [0, 0, 1]),
        (lambda x: jaxgpu.cumlogsumexp(x)[-1], [2, -np.inf, 2], [0.5, 0, 0.5]),
        (lambda x: jaxgpu.cumlogsumexp(x)[-1], [1e8] * 4, [0.25] * 4),
        (lambda x: jaxgpu.cumprod(x, exclusive=True).sum(), [2, 3, -np.inf], [4, 2, 0]),
        (lambda x: jaxgpu.cumlogsumexp(x, exclusive=True)[-1], [2, 2, np.nan], [0.5, 0.5, 0]),
        (lambda x: jaxgpu.cummax(x).sum(), [1, 3, 3, 2], [1, 1, 2, 0]),
        (lambda x: jaxgpu.cummin(x).sum(), [np.inf, 1, 2], [1, 2, 0]),
    ],
)
def test_hard_points(any_platform, function, x, expected):
    x = jnp.array(x, "float32")
    assert jax.grad(function)(x).tolist() == expected
    others = jax.jacfwd(function), jax.hessian(function), jax.jacrev(jax.grad(function))
    forward, *hessians = jax.jit(lambda x: [other(x) for other in others])(x)
    assert forward.tolist() == expected
    assert np.isfinite(hessians).all()


def test_a_reset_stops_a_nan_in_both_directions(any_route):
    a, b = jnp.array([1, 1, np.nan, 2]), jnp.array([1, np.nan, 3, 4])
    da, db = jax.grad(lambda *x: linear_recurrence(*x, resets=np.isnan(a))[-1], (0, 1))(a, b)
    assert (da.tolist(), db.tolist()) == ([0, 0, 0, 3], [0, 0, 2, 1])


def test_log_sums_make_no_nan_on_the_way(on_cpu):
    with jax.debug_nans(True), jax.disable_jit():
        dx = jax.grad(lambda x: jaxgpu.cumlogsumexp(x)[-1])(jnp.array([-np.inf, -np.inf, 2]))
    assert dx.tolist() == [0, 0, 1]


def test_the_tangent_of_the_unused_first_gate_may_be_anything(any_route):
    ones = jnp.ones(3)
    _, dh = jax.jvp(lambda a: linear_recurrence(a, ones), [ones], [ones.at[0].set(np.inf)])
    assert dh.tolist() == [0, 1, 3]


def test_a_float32_gate_has_its_own_range_beside_float16(any_route):
    def total(a, b):
        return 128 * linear_recurrence(a, b).sum(dtype="float32")

    b = jnp.full(1000, 2**-10, "float16")
    np.testing.assert_allclose(jax.grad(total)(1.0, b), jax.grad(total)(1.0, b.astype("f4")), 1e-3)


def test_half_precision_gradients_are_summed_in_float32(every_kernel):
    a, b = jnp.full(2, 0.5, jnp.bfloat16), jnp.ones((3000, 2), jnp.bfloat16)
    da = run_kernels(jax.grad(lambda a, b: linear_recurrence(a, b).sum(dtype="float32")), a, b)
    assert da.dtype == a.dtype
    np.testing.assert_allclose(np.asarray(da, float), 4 * 3000, 2**-7)

    x = jnp.full(512, 50, jnp.bfloat16)
    dx = run_kernels(jax.grad(lambda x: jaxgpu.cumlogsumexp(x)[-1]), x)
    np.testing.assert_array_equal(dx, np.full_like(x, 1 / 512), strict=True)

    total = jax.grad(lambda x: (jaxgpu.cumsum(x, dtype="float32") * 1.001).sum())
    expected = (1.001 * np.arange(512, 0, -1)).astype(x.dtype)
    np.testing.assert_array_equal(run_kernels(total, x), expected, strict=True)


@pytest.mark.parametrize("gate", [(64,), (8, 500, 64)])
def test_the_gradient_is_one_more_scan_and_keeps_the_gate_and_the_output(gate):
    a, b = (jnp.ones(shape, "bfloat16") for shape in (gate, (8, 500, 64)))
    resets = jnp.ones((8, 500, 1), bool)

    def function(a, b):
        return linear_recurrence(a, b, b[:, 0], axis=1, resets=resets)

    report = jaxgpu.explain(lambda a, b: jax.vjp(function, a, b)[1](b), a, b, target="sm_90")
    assert [entry.name for entry in report.operations] == ["linear_recurrence"] * 2

    with contextlib.redirect_stdout(io.StringIO()) as listing:
        print_saved_residuals(function, a, b)
    large = re.findall(r"^(\w+)\[8,\d\d\d,64\]", listing.getvalue(), re.MULTILINE)
    assert large == ["bf16"] * (2 if gate == b.shape else 1)


def test_linear_transposes(any_platform):
    a, b = random(SHAPE, "float32", seed=1), random(SHAPE, "float32")
    for function in (
        lambda b: linear_recurrence(a, b, resets=RESETS),
        lambda b: jaxgpu.cumsum(b, 0, exclusive=True, resets=RESETS[:1]),
    ):
        (transposed,) = run_kernels(jax.linear_transpose(function, b), a)
        np.testing.assert_allclose(np.vdot(transposed, b), np.vdot(a, function(b)), 1e-5)
    ones = np.ones(3, "int32")
    assert jax.linear_transpose(jaxgpu.cumsum, ones)(ones)[0].tolist() == [3, 2, 1]
    for function in (lambda a: linear_recurrence(a, b), jaxgpu.cummax):
        with pytest.raises(NotImplementedError, match="not linear"):
            jax.linear_transpose(function, a)(b)


@on_meshes("emulator", "on_cpu", "on_reference")
def test_a_replicated_gate_with_a_sharded_batch(request, route, kind):
    request.getfixturevalue(route)
    axis_type = AxisType.Explicit if kind == "explicit" else AxisType.Auto
    mesh = jax.make_mesh((4,), ("batch",), (axis_type,), devices=jax.devices("cpu")[:4])
    a, h0, b = random(3, "float32") / 2, random(3, "float32", 1), random((8, *SHAPE), "float32", 2)

    def function(scan, a, h0, b):
        h, last = scan(a, b, h0, axis=1, resets=RESETS)
        return h, last, jax.vmap(lambda a: scan(a, jnp.ones(SHAPE), h0)[0])(b / 2)

    ours = functools.partial(function, functools.partial(linear_recurrence, return_state=True))
    theirs = functools.partial(function, oracles.recurrence_loop)
    expected = jax.jit(jax.grad(loss(theirs), range(3)))(a, h0, b)
    if kind == "manual":
        ours = jax.shard_map(ours, mesh=mesh, in_specs=(P(), P(), P("batch")), out_specs=P("batch"))
    with jax.set_mesh(mesh):
        b = jax.device_put(b, NamedSharding(mesh, P("batch")))
        got = jax.jit(jax.grad(loss(ours), range(3)))(a, h0, b)
    for x, y in zip(got, expected, strict=True):
        assert_close(x, y, 1e-5)


@pytest.mark.parametrize("sharded", range(3))
def test_a_sharded_argument_beside_replicated_terms(on_cpu, sharded):
    mesh = jax.make_mesh((4,), ("x",), (AxisType.Explicit,), devices=jax.devices("cpu")[:4])
    args = [random(8, dtype, seed) for seed, dtype in enumerate(["float32", "float32", "bool"])]
    b = random((5, 8), "float32", seed=3)

    def function(a, h0, resets, b):
        return jaxgpu.cumprod(linear_recurrence(a, b, h0, resets=resets) / 4, 0, resets=resets)

    gradient = jax.grad(loss(function), (0, 1, 3))
    expected = jax.jit(gradient)(*args, b)
    with jax.set_mesh(mesh):
        args[sharded] = jax.device_put(args[sharded], P("x"))
        got = jax.jit(gradient)(*args, b)
    for x, y in zip(got, expected, strict=True):
        assert_close(x, y, 1e-5)

"""These tests apply JAX's transformations to a convolution and to its oracle, and compare them."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import jaxgpu
from tests.checks import (
    assert_close,
    planned_program,
    platform,
    programs_of,
    random,
    run_kernels,
    run_route,
    runs_cuda,
)
from tests.conv.checks import operands, with_vjp
from tests.conv.oracles import in_doubles, pair
from tests.fft.checks import kernels_of
from tests.fft.cuda_plans import (
    ADD_PARTIAL_SUMS,
    CROSS_SPECTRUM,
    TRANSFORM,
)
from tests.routes import on_meshes
from tests.sweeps import sweep

# Each case is a mode, the convolved axes, the operands' shapes and their types.
CASES = {
    "full": ("full", 1, [(3, 6), (1, 4)], "float32"),
    "same": ("same", (0, 2), [(5, 2, 4), (4, 1, 9)], "complex64"),
    "valid": ("valid", 1, [(1, 3), (2, 7)], "float32 complex64"),
    "causal": ("causal", 0, [(5, 2), (8, 1)], "complex64 float32"),
    "circular": ("circular", 1, [(2, 6), (1, 9)], "float32"),
    "complex circular": ("circular", (0, 1), [(4, 5), (3, 5)], "complex64"),
    "real filter": ("filter", 1, [(3, 6), (4,)], "float32 complex64"),
    "odd filter": ("filter", (2, 1), [(1, 5, 4), (2, 3, 1)], "float32"),
    "complex filter": ("filter", 0, [(6, 2), (6, 1)], "complex64"),
}


def assert_agrees_with_oracle(transformation, case, *args):
    mode, axes, shapes, dtypes = CASES[case]
    ours, oracle = pair(mode, axes)
    args = args or operands(shapes, dtypes)
    got = run_route(transformation(ours), *args)
    expected = in_doubles(transformation, oracle, *args)
    for a, b in zip(*map(jax.tree.leaves, (got, expected)), strict=True):
        assert_close(a, b, 3e-6)


def loss(f):
    def total(a, b):
        y = f(a, b)
        weights = np.cos(np.arange(y.size)).reshape(y.shape).astype("float32")
        return (weights * (y.real**2 + y.real * y.imag + y.real)).sum()

    return total


def second_order(f):
    gradient = jax.grad(loss(f), (0, 1))

    def both(a, b):
        forward = jax.jvp(gradient, (a, b), (a * a, b * b))
        return forward, jax.vjp(gradient, a, b)[1]((a, b))

    return both


@pytest.mark.parametrize(
    "case",
    sweep(
        ["same", "circular", "real filter", "complex filter"],
        ["full", "valid", "causal", "complex circular", "odd filter"],
    ),
)
def test_first_and_second_derivatives(cpu_route, case):
    assert_agrees_with_oracle(second_order, case)


@pytest.mark.parametrize("case", sweep(["real filter"], ["full", "complex filter"]))
def test_first_and_second_derivatives_through_the_cuda_kernels(kernels, case):
    assert_agrees_with_oracle(second_order, case)


@pytest.mark.parametrize("case", ["full", "odd filter"])
def test_whole_hessians(on_cpu, case):
    def hessians(f):
        reverse = jax.jacrev(jax.grad(loss(f), (0, 1)), (0, 1))
        return lambda a, b: (jax.hessian(loss(f), (0, 1))(a, b), reverse(a, b))

    assert_agrees_with_oracle(hessians, case)


@pytest.mark.parametrize("case", ["valid", "real filter"])
@pytest.mark.parametrize(
    ("outer", "inner"), [((0, None), (None, 0)), ((None, -1), (1, None)), ((1, 0), (-1, 0))]
)
def test_nested_vmap_of_gradients(on_cpu, case, outer, inner):
    def stacked(shape, *axes):
        for size, axis in zip((2, 3), axes, strict=True):
            shape = shape if axis is None else np.insert(shape, axis % (len(shape) + 1), size)
        return tuple(shape)

    *_, shapes, dtypes = CASES[case]
    args = operands([*map(stacked, shapes, inner, outer)], dtypes)
    assert_agrees_with_oracle(
        lambda f: jax.vmap(jax.vmap(jax.value_and_grad(loss(f), (0, 1)), inner), outer), case, *args
    )


def test_under_vmap_a_shared_filter_is_transformed_once(any_platform):
    u, k = operands([(5, 3, 784), (3, 784)], "float32")
    ours, oracle = pair("causal", -1)
    mapped = jax.vmap(ours, (0, None))
    assert planned_program(mapped, u, k).statistics.workspace_bytes < 2.1 * k.nbytes
    if runs_cuda():
        programs = programs_of(with_vjp(mapped), u, k, u, target=platform())
        assert [CROSS_SPECTRUM, ADD_PARTIAL_SUMS, TRANSFORM] in map(kernels_of, programs)
    assert_close(run_kernels(mapped, u, k), oracle(u, k[None].astype("float64")), 8e-7)


@pytest.mark.parametrize(("mode", "taps"), [("causal", 64), ("filter", 33)])
def test_a_gradient_keeps_the_inputs_and_nothing_else(mode, taps):
    u, k = (jnp.ones(shape, "bfloat16") for shape in [(5, 64), (1, taps)])
    ours, _ = pair(mode, 1)

    def kept(function, *args):
        leaves = jax.tree.leaves(jax.eval_shape(lambda *x: jax.vjp(function, *x)[1], *args))
        return sorted((leaf.shape, leaf.dtype) for leaf in leaves)

    assert kept(ours, u, k) == [(k.shape, k.dtype), (u.shape, u.dtype)]
    assert kept(lambda u: ours(u, k + 0), u) == [(k.shape, k.dtype)]


@pytest.mark.parametrize("case", ["same", "real filter"])
def test_linear_transposes(on_cpu, case):
    def transposes(f):
        def both(a, b):
            y = f(a, b)
            first = jax.linear_transpose(lambda a: f(a, b), a)(y)
            return first, jax.linear_transpose(lambda b: f(a, b), b)(y)

        return both

    assert_agrees_with_oracle(transposes, case)


def test_there_is_no_transpose_in_both_at_once(on_cpu):
    x = jnp.ones(3)
    with pytest.raises(NotImplementedError, match="not in both at once"):
        jax.linear_transpose(jaxgpu.fftconvolve, x, x)(jnp.ones(5))


def test_an_integer_operand_has_no_tangent(on_cpu):
    gradient = jax.grad(lambda a, b: jaxgpu.fftconvolve(a, b).sum(), (0, 1), allow_int=True)
    da, db = gradient(jnp.arange(4), jnp.ones(2))
    assert da.dtype == jax.dtypes.float0
    np.testing.assert_allclose(db, [6, 6], rtol=1e-6)


@on_meshes("emulator", "on_cpu", "on_reference")
@pytest.mark.parametrize("case", sweep(["full"], ["real filter"]))
def test_a_replicated_filter_s_gradient_is_summed_over_the_shards(request, route, kind, case):
    request.getfixturevalue(route)
    mode, axes, (a, b), dtypes = CASES[case]
    ours, oracle = pair(mode, axes)
    u, k = operands([(12, *a[1:]), b], dtypes)
    g = random(jax.eval_shape(ours, u, k).shape, "float32")
    axis_type = AxisType.Explicit if kind == "explicit" else AxisType.Auto
    mesh = jax.make_mesh((4,), ("batch",), (axis_type,), devices=jax.devices("cpu")[:4])
    if kind == "manual":
        ours = jax.shard_map(ours, mesh=mesh, in_specs=(P("batch"), P()), out_specs=P("batch"))
    expected = in_doubles(with_vjp, oracle, u, k, g)
    with jax.set_mesh(mesh):
        shardings = [NamedSharding(mesh, spec) for spec in (P("batch"), P(), P("batch"))]
        got = jax.jit(with_vjp(ours))(*jax.device_put([u, k, g], shardings))
    for x, y in zip(got, expected, strict=True):
        assert_close(x, y, 2e-6)


def test_an_explicit_mesh_keeps_a_convolved_axis_split(on_cpu):
    mesh = jax.make_mesh((4,), ("x",), (AxisType.Explicit,), devices=jax.devices("cpu")[:4])
    (ours, oracle), (u, k) = pair("same", 1), operands([(2, 16), (1, 5)], "float32")
    expected = in_doubles(with_vjp, oracle, u, k, u)
    with jax.set_mesh(mesh):
        split = jax.device_put(u, P(None, "x"))
        got = jax.jit(with_vjp(ours))(split, k, split)
        rows = jax.device_put(np.repeat(k, 4, 0), P("x"))
        assert jax.typeof(ours(split[:1], rows)).sharding.spec == P("x", None)
    assert got[0].sharding.spec == got[1].sharding.spec == P(None, "x")
    for x, y in zip(got, expected, strict=True):
        assert_close(x, y, 2e-6)


def test_batches_that_are_split_differently():
    mesh = jax.make_mesh(
        (2, 2), ("x", "y"), (AxisType.Explicit,) * 2, devices=jax.devices("cpu")[:4]
    )
    a, b = (jax.device_put(np.ones((4, 8)), NamedSharding(mesh, P(name))) for name in "xy")
    with jax.set_mesh(mesh), pytest.raises(ValueError, match="split a batch axis differently"):
        jaxgpu.fftconvolve(a, b, axes=1)

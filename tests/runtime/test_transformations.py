"""These tests compare the rules that our primitives share with JAX's own, on each operation."""

import functools

import jax
import jax.numpy as jnp
import jax.scipy.fft
import numpy as np
import pytest
from jax import lax
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import jaxgpu
from tests.checks import assert_close, random, run_kernels
from tests.routes import on_meshes


def pair(ours, theirs, **options):
    functions = functools.partial(ours, **options), functools.partial(theirs, **options)
    return pytest.param(*functions, id=f"{ours.__name__}{list(options.values())}")


def of_real_part(function):
    return functools.wraps(function)(lambda x, **options: function(x.real, **options))


pytestmark = pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        pair(jaxgpu.fft, jnp.fft.fft),
        pair(jaxgpu.fft, jnp.fft.fft, axis=0),
        pair(jaxgpu.ifft, jnp.fft.ifft, n=8, norm="ortho"),
        pair(jaxgpu.ifft, jnp.fft.ifft, n=4),
        pair(of_real_part(jaxgpu.rfft), of_real_part(jnp.fft.rfft)),
        pair(jaxgpu.irfft2, jnp.fft.irfft2, s=(4, 4)),
        pair(jaxgpu.dct, jax.scipy.fft.dct, norm="ortho"),
        pair(jaxgpu.cumsum, jnp.cumsum),
        pair(jaxgpu.cumsum, lax.cumsum, axis=1, reverse=True),
    ],
)

SHAPE = (4, 5)


def agree(transformation, ours, theirs, *args):
    got, expected = run_kernels(transformation(ours), *args), jax.jit(transformation(theirs))(*args)
    for a, b in zip(jax.tree.leaves(got), jax.tree.leaves(expected), strict=True):
        assert a.dtype == b.dtype
        assert_close(a, b, 2e-6)


def loss(function):
    return lambda x: jnp.sum(jnp.sin(function(x).real / 4) + function(x).imag ** 2)


def test_eager(any_platform, ours, theirs):
    x = jnp.asarray(random(SHAPE))
    assert_close(ours(x), theirs(x), 1e-6)
    with jax.disable_jit():
        assert_close(ours(x), theirs(x), 1e-6)
    np.testing.assert_array_equal(x, random(SHAPE))


@pytest.mark.parametrize(("outer", "inner"), [(0, 0), (3, 1), (1, 2)])
def test_nested_vmap(any_platform, ours, theirs, outer, inner):
    agree(lambda f: jax.vmap(jax.vmap(f, inner), outer), ours, theirs, random((4, 4, 4, 4)))


def test_jvp(any_platform, ours, theirs):
    x, tangent = random(SHAPE), random(SHAPE, seed=1)
    agree(lambda f: lambda x, t: jax.jvp(f, (x,), (t,)), ours, theirs, x, tangent)


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
def test_gradient(any_platform, ours, theirs, dtype):
    agree(lambda f: jax.grad(loss(f)), ours, theirs, random(SHAPE, dtype))


def test_second_derivatives(any_platform, ours, theirs):
    def both(f):
        return lambda x: (jax.hessian(loss(f))(x), jax.jacrev(jax.grad(loss(f)))(x))

    agree(both, ours, theirs, random(SHAPE, "float32"))


def test_linear_transpose(any_platform, ours, theirs):
    x = random(SHAPE)
    result = jax.eval_shape(theirs, x)
    cotangent = random(result.shape, result.dtype, seed=1)
    agree(lambda f: jax.linear_transpose(f, x), ours, theirs, cotangent)


def test_gradient_through_checkpoint_and_scan(any_platform, ours, theirs):
    def gradient(f):
        return jax.grad(lambda xs: lax.map(jax.checkpoint(loss(f)), xs).sum())

    agree(gradient, ours, theirs, random((3, *SHAPE), "float32"))


def test_gradient_on_the_route_of_other_platforms(on_reference, ours, theirs):
    x = random(SHAPE)
    assert_close(*(jax.jit(jax.grad(loss(f)))(x) for f in (ours, theirs)), 2e-6)


def test_donated_input(any_platform, ours, theirs):
    x = random(SHAPE)
    donating = jax.jit(lambda x: (ours(x), x + 1), donate_argnums=0)
    assert_close(donating(jnp.array(x))[0], theirs(x), 1e-6)


@on_meshes("on_cpu")
def test_a_sharded_batch(request, route, ours, theirs, kind):
    request.getfixturevalue(route)
    axis_type = AxisType.Explicit if kind == "explicit" else AxisType.Auto
    mesh = jax.make_mesh((4,), ("batch",), (axis_type,), devices=jax.devices("cpu")[:4])
    x = random((8, *SHAPE))
    expected = jax.jit(jax.vmap(jax.value_and_grad(loss(theirs))))(x)
    function = jax.vmap(jax.value_and_grad(loss(ours)))
    if kind == "manual":
        function = jax.shard_map(function, mesh=mesh, in_specs=P("batch"), out_specs=P("batch"))
    with jax.set_mesh(mesh):
        got = run_kernels(function, jax.device_put(x, NamedSharding(mesh, P("batch"))))
    for a, b in zip(got, expected, strict=True):
        assert_close(a, b, 2e-6)


def test_double_precision_for_part_of_a_function(any_route, ours, theirs):
    def function(x):
        with jax.enable_x64(True):
            large = x.astype("float64") + 1e8
            return (ours(large) - ours(jnp.full_like(large, 1e8))).astype("complex64")

    x = random(SHAPE, "float32")
    assert_close(jax.jit(function)(x), theirs(x), 2e-6)

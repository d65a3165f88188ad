"""These tests split the batch axes before and after the axis that an operation works along."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import PartitionSpec as P

import jaxgpu
from benchmarks.combines import affine, matrix_affine
from tests.meshes.checks import (
    bytes_on_a_device,
    check,
    compile_on,
    doubles,
    each_kind,
    is_split_as,
    make_mesh,
    on_host_devices,
    with_vjp,
)
from tests.sweeps import sweep

pytestmark = on_host_devices
SHAPE, SPLIT = (8, 6, 4), P("x", None, "y")


def affine_scan(a, b):
    gates = jnp.broadcast_to(a, b.shape, out_sharding=jax.typeof(b).sharding)
    return jaxgpu.associative_scan(affine, (gates, b), axis=1)[1]


def matrix_scan(a, b):
    pair = jnp.stack([jnp.stack([a, a / 2], -1), jnp.stack([a * a, -a], -1)], -1)
    a = jnp.broadcast_to(
        pair, (len(a), 6, a.shape[2], 2, 2), out_sharding=jax.typeof(pair).sharding
    )
    return jaxgpu.associative_scan(matrix_affine, (a, jnp.stack([b, b * b], -1)), axis=1)[1][..., 0]


ONE_OPERAND = {
    "ifft": partial(jaxgpu.ifft, axis=1, n=5),
    "rfft": partial(jaxgpu.rfft, axis=1),
    "dct": partial(jaxgpu.dct, axis=1),
    "cumsum": lambda x: jaxgpu.cumsum(x, 1, resets=x > 0.5),
    "cumprod": partial(jaxgpu.cumprod, axis=1),
    "cummax": partial(jaxgpu.cummax, axis=1),
    "cumlogsumexp": partial(jaxgpu.cumlogsumexp, axis=1),
}
# Each entry is the length of the first operand along axis 1, and the function.
TWO_OPERANDS = {
    "recurrence": (6, partial(jaxgpu.linear_recurrence, axis=1)),
    "fftconvolve": (3, lambda k, u: jaxgpu.fftconvolve(u, k, "same", 1)),
    "fourier_filter": (4, lambda response, x: jaxgpu.fourier_filter(x, response, 1)),
    "affine": (1, affine_scan),
    "matrices": (1, matrix_scan),
}


@each_kind
@pytest.mark.parametrize("name", ONE_OPERAND)
def test_no_communication(name, kind):
    run = check(kind, with_vjp(ONE_OPERAND[name]), doubles(SHAPE), [SPLIT])
    assert not run.counts
    assert all(is_split_as(y, SPLIT) for y in jax.tree.leaves(run.results))


@pytest.mark.parametrize("kind", sweep(["auto", "explicit"], ["manual"]))
@pytest.mark.parametrize("name", TWO_OPERANDS)
def test_only_a_shared_operand_s_gradient_is_summed(name, kind):
    length, function = TWO_OPERANDS[name]
    specs, args = (P(None, None, "y"), SPLIT), doubles((1, length, 4), SHAPE)

    def on_any_mesh(*args):
        if kind == "manual" and not jax.sharding.get_abstract_mesh().empty:
            return jax.shard_map(function, in_specs=specs, out_specs=SPLIT)(*args)
        return function(*args)

    run = check(kind, with_vjp(on_any_mesh), args, specs)
    assert set(run.counts) == {"all-reduce"}
    assert sum(each.nbytes for each in run.traffic) <= 6 * 4 * args[0].nbytes // length


@each_kind
@pytest.mark.parametrize("name", ["recurrence", "fftconvolve", "fourier_filter"])
def test_operands_for_each_line_need_no_sum(name, kind):
    length, function = TWO_OPERANDS[name]
    args = doubles((8, length, 4), SHAPE)
    assert not check(kind, with_vjp(function), args, [SPLIT] * 2, (2, 2)).counts


@each_kind
def test_operands_that_split_different_axes(kind):
    function = with_vjp(partial(jaxgpu.fftconvolve, axes=1))
    run = check(kind, function, doubles((8, 6, 1), (1, 3, 4)), [P("x"), P(None, None, "y")])
    assert set(run.counts) == {"all-reduce"}


@pytest.mark.parametrize("name", ["recurrence", "fftconvolve", "fourier_filter"])
def test_padding_reaches_no_sum(name):
    length, function = TWO_OPERANDS[name]

    def padded_with_nan(shared, x):
        return function(shared, x * x / x)

    args = doubles((1, length, 3), (5, 6, 3))
    check("uneven", with_vjp(padded_with_nan), args, [P(), SPLIT])


def test_half_precision_parts_of_a_sum_are_rounded_once():
    u = np.zeros((8, 4), jnp.bfloat16)
    # The first device's part of the sum is 257, which bfloat16 cannot hold.
    u[:4, 0] = 256, 1, -256, 0

    def gradient(k, u):
        return jax.vjp(lambda k: jaxgpu.fftconvolve(u, k, "causal", 1), k)[1](jnp.ones_like(u))[0]

    run = check("auto", gradient, [u[:1], u], [P(), P("x")], (4,), tolerance=1e-3)
    np.testing.assert_allclose(np.asarray(run.results, float), [[1] * 4], atol=1e-3)


@each_kind
@pytest.mark.parametrize("count", [4, 8])
def test_a_device_holds_only_its_share(kind, count):
    (x,) = doubles((64, 512))

    def function(x):
        return jaxgpu.cumsum(jaxgpu.dct(x), 1)

    compiled, _ = compile_on(kind, function, [x], [P("x")], (count,))
    assert bytes_on_a_device(compiled) <= 3.1 * x.nbytes / count


def test_each_cuda_context_loads_its_own_modules(emulator):
    (x,) = doubles((2, 16))
    before = emulator.calls("cuModuleLoadData")
    with jax.set_mesh(make_mesh("auto", (2,))):
        for _ in range(2):
            y = jaxgpu.fft(jax.device_put(x, P("x")))
            np.testing.assert_allclose(y, np.fft.fft(x), 1e-12)
    assert emulator.calls("cuModuleLoadData") - before == 2

"""Flax's linen modules return their state, and its nnx modules update theirs in place."""

import jax
import jax.numpy as jnp
import pytest
from flax import linen, nnx

import jaxgpu
from tests.accelerate.checks import (
    OURS,
    assert_same,
    check,
    compilations,
    plain,
    recurrence,
    routes,
    signal,
    spectral,
)
from tests.checks import platform
from tests.libraries.checks import explained

pytestmark = pytest.mark.usefixtures("always")
X = signal((4, 64))


class LinenBlock(linen.Module):
    @linen.compact
    def __call__(self, x, _=None):
        x = recurrence(spectral(linen.Dense(64)(x)))
        self.variable("batch_stats", "power", jnp.zeros, 64).value += jnp.mean(x**2, 0)
        return x, None


class NnxBlock(nnx.Module):
    def __init__(self):
        rngs = nnx.Rngs(0)
        self.dense, self.dropout = nnx.Linear(64, 64, rngs=rngs), nnx.Dropout(0.25, rngs=rngs)
        self.mean, self.calls = nnx.BatchStat(jnp.zeros(64)), nnx.Variable(jnp.int32(0))

    def __call__(self, x):
        y = recurrence(spectral(self.dropout(self.dense(x))))
        self.mean[...] += y.mean(0)
        self.calls[...] += 1
        return y


def nnx_loss(block, x):
    return jnp.mean(block(x) ** 2)


def state_of(block):
    return nnx.to_pure_dict(nnx.state(block, nnx.Not(nnx.RngKey)))


@pytest.mark.parametrize(
    "module",
    [
        LinenBlock,
        linen.remat(LinenBlock),
        linen.scan(
            LinenBlock,
            variable_axes={"params": 0, "batch_stats": 0},
            split_rngs={"params": True},
            length=2,
        ),
    ],
    ids=["plain", "remat", "scan"],
)
def test_a_linen_module_gives_its_gradient_and_its_state(module):
    def placement(a):
        def loss(params, x):
            apply = a(module().apply)
            (y, _), state = apply(variables | {"params": params}, x, None, mutable="batch_stats")
            return jnp.mean(y**2), state

        return jax.value_and_grad(loss, has_aux=True)

    variables = module().init(jax.random.key(0), X, None)
    check(placement, variables["params"], X)


def test_a_linen_method_may_be_accelerated():
    def placement(a):
        class Block(linen.Module):
            @linen.compact
            @a
            def __call__(self, x):
                return spectral(linen.Dense(64)(x))

        return lambda x: Block().init_with_output(jax.random.key(0), x)

    check(placement, X)


@pytest.mark.parametrize(
    "placement",
    [
        lambda a: lambda block, x: a(block)(x),
        lambda a: a(nnx_loss),
        lambda a: nnx.jit(a(nnx_loss)),
        lambda a: a(nnx.jit(nnx.value_and_grad(nnx_loss))),
        lambda a: nnx.jit(nnx.grad(a(nnx.remat(nnx_loss)))),
    ],
)
def test_an_nnx_module_keeps_its_updates(placement):
    def twice(a):
        block, step = NnxBlock(), placement(a)
        return [step(block, X), step(block, X)], state_of(block)

    expected = twice(plain)
    with compilations() as texts:
        got = twice(jaxgpu.accelerate)
    assert routes("".join(texts)) == OURS
    assert_same(got, expected)
    assert got[1]["calls"] == 2


@pytest.mark.parametrize("is_argument", [True, False])
def test_explain_takes_an_nnx_module_and_leaves_its_state_alone(is_argument):
    block = NnxBlock()
    before = state_of(block)
    entries = explained(nnx_loss, block, X) if is_argument else explained(block, X)
    assert [entry.replaces for entry in entries] == ["rfft", "irfft", "associative_scan"]
    assert {entry.route for entry in entries} == {platform()}
    assert_same(state_of(block), before, tolerance=0)

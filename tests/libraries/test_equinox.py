"""Equinox's modules are callable pytrees, some of whose leaves are not arrays."""

import sys
from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
import pytest

import jaxgpu
from tests.accelerate.checks import (
    assert_same,
    check,
    check_eagerly,
    loss_of,
    plain,
    recurrence,
    signal,
    spectral,
)
from tests.checks import platform, random
from tests.libraries.checks import assert_sources, explained

pytestmark = pytest.mark.usefixtures("always")
X = signal((4, 64))


class Model(eqx.Module):
    gains: jax.Array
    mixer: eqx.nn.Linear
    activation: Callable = jax.nn.tanh
    norm: str = "ortho"
    length: int = 64

    def __call__(self, x):
        spectrum = jnp.fft.rfft(self.mixer(x), norm=self.norm)
        filtered = jnp.fft.irfft(self.gains * spectrum, self.length, norm=self.norm)
        return jnp.cumsum(self.activation(filtered))


def model(seed=0):
    gains = jnp.asarray(random(33, "float32", seed))
    return Model(gains, eqx.nn.Linear(64, 64, key=jax.random.key(seed)))


def loss(model, x):
    return jnp.mean(jax.vmap(model)(x) ** 2)


@pytest.mark.parametrize("checked", [check, check_eagerly])
def test_a_module_as_the_function(checked):
    checked(lambda a: jax.vmap(a(model())), X)


def test_an_accelerated_module_may_be_filtered():
    check_eagerly(lambda a: eqx.filter_jit(eqx.filter_vmap(a(model()))), X)


def test_an_accelerated_module_still_shows_its_weights():
    got = eqx.filter_grad(loss)(jaxgpu.accelerate(model()), X)
    expected = eqx.filter_grad(loss)(model(), X)
    assert_same(jax.tree.leaves(got), jax.tree.leaves(expected))


@pytest.mark.parametrize(
    "placement",
    [
        lambda a: eqx.filter_jit(eqx.filter_value_and_grad(a(loss))),
        lambda a: eqx.filter_jit(a(eqx.filter_grad(loss))),
        lambda a: a(eqx.filter_jit(eqx.filter_grad(loss))),
        lambda a: eqx.filter_grad(a(eqx.filter_jit(loss))),
        lambda a: eqx.filter_grad(a(eqx.filter_checkpoint(loss))),
    ],
)
def test_a_module_as_an_argument(placement):
    check_eagerly(lambda a: lambda x: placement(a)(model(), x), X)


def test_an_ensemble_of_modules():
    arrays, rest = eqx.partition([model(0), model(1)], eqx.is_array)
    ensemble = eqx.combine(jax.tree.map(lambda *leaves: jnp.stack(leaves), *arrays), rest[0])
    axes = eqx.if_array(0), None
    check(lambda a: lambda x: eqx.filter_vmap(a(loss), in_axes=axes)(ensemble, x), X)


def test_an_accelerated_method_binds_its_module():
    def placement(a):
        class Wrapped(Model):
            __call__ = a(Model.__call__)

        wrapped = Wrapped(model().gains, model().mixer)
        return lambda x: jax.tree.leaves(eqx.filter_grad(loss)(wrapped, x))

    check(placement, X)


def test_a_module_comes_back_with_its_other_leaves():
    def trained(model, x):
        return eqx.apply_updates(model, eqx.filter_grad(loss)(model, x))

    got, expected = (eqx.filter_jit(a(trained))(model(), X) for a in (jaxgpu.accelerate, plain))
    assert eqx.tree_equal(got, expected, rtol=1e-4, atol=1e-4)


def test_a_custom_backward_pass_is_used_and_accelerated():
    @eqx.filter_custom_vjp
    def layer(x, name):
        return spectral(x)

    layer.def_fwd(lambda perturbed, x, name: (spectral(x), None))
    layer.def_bwd(lambda residuals, cotangent, perturbed, x, name: recurrence(spectral(cotangent)))
    check(lambda a: jax.grad(loss_of(a(lambda x: layer(x, "first")))), X)


def test_a_checkpointed_loop_and_a_runtime_check():
    def loop(x):
        x = eqx.error_if(x, jnp.isnan(x).any(), "The signal holds a NaN.")
        return eqx.internal.while_loop(
            lambda state: state[0] < 3,
            lambda state: (state[0] + 1, spectral(state[1])),
            (0, x),
            max_steps=4,
            kind="checkpointed",
        )[1]

    check(lambda a: jax.grad(loss_of(a(loop))), X)


def test_explain_takes_a_module_as_an_argument():
    entries = explained(loss, model(), X)
    assert [entry.replaces for entry in entries] == ["rfft", "irfft", "cumsum"]
    assert {entry.route for entry in entries} == {platform()}
    assert_sources(entries, sys.modules[__name__])


def test_explain_takes_a_module_as_the_function():
    report = jaxgpu.explain(model(), X[0])
    assert [entry.replaces for entry in report.candidates] == ["rfft", "irfft", "cumsum"]

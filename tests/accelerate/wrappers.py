"""Each function here puts a function of one array within a transformation or control flow."""

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_batching import custom_vmap

from tests.accelerate.checks import loss_of


def gradient(f):
    return jax.grad(loss_of(f))


def tangent(f):
    return lambda x: jax.jvp(f, (x,), (jnp.cos(x),))


def linearized(f):
    return lambda x: jax.linearize(f, x)[1](jnp.cos(x))


def transposed(f):
    return lambda x: jax.linear_transpose(jax.linearize(f, x)[1], x)(jnp.cos(x))[0]


def layers(f):
    return lambda x: lax.scan(lambda carry, w: (jnp.tanh(f(carry * w)), None), x, x)[0]


def loop(f):
    return lambda x: lax.while_loop(lambda s: s[0] < 2, lambda s: (s[0] + 1, f(s[1])), (0, x))[1]


def branch(f):
    return lambda x: lax.cond(x.sum() > 0, f, jnp.sin, x)


def with_jvp_rule(f):
    wrapped = jax.custom_jvp(lambda x: f(x))
    wrapped.defjvp(lambda xs, dxs: (wrapped(*xs), 2 * jax.jvp(f, xs, dxs)[1]))
    return wrapped


def with_jvp_rules(f):
    wrapped = jax.custom_jvp(lambda x: jnp.sin(x))
    wrapped.defjvps(lambda dx, y, x: dx * f(x))
    return wrapped


def with_vjp_rule(f, **options):
    wrapped = jax.custom_vjp(lambda x: f(x))
    wrapped.defvjp(lambda x: (f(x), x), lambda x, dy: (f(x * dy),), **options)
    return wrapped


def with_custom_gradient(f):
    return jax.custom_gradient(lambda x: (f(x), lambda dy: f(x * dy)))


def with_vmap_rule(f):
    wrapped = custom_vmap(lambda x: f(x))
    wrapped.def_vmap(lambda size, mapped, x: (2 * f(x), True))
    return wrapped

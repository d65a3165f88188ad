"""A random program gives the same results with `accelerate`, at any depth, as without it.

A program is a chain of operations within a nest of wrappers, and each part of it keeps its
argument's type. `tests/properties/conftest.py` says how to run more examples.
"""

from functools import partial, reduce

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import assume
from hypothesis import strategies as st
from jax import lax
from jax.scipy.fft import dct, dctn, idct
from jax.scipy.signal import fftconvolve

from jaxgpu._rewrite import costs
from tests.accelerate import wrappers
from tests.accelerate.checks import (
    OURS,
    affine,
    check,
    check_eagerly,
    plain,
    routes,
    signal,
)
from tests.properties.conftest import _isolated_hypothesis, for_all  # noqa: F401
from tests.sweeps import sweep

pytestmark = pytest.mark.usefixtures("always", "x64")


def segmented(p, q):
    return p[0] | q[0], jnp.where(q[0], q[1], p[1] + q[1])


def real_round_trip(x, axis, flag):
    n = x.shape[axis]
    spectrum = jnp.fft.rfft(x, n + 3 if flag else n - 1, axis, "forward")
    return jnp.fft.irfft(spectrum * (1 + 2j), n, axis, "ortho")


def fixed(x):
    """Returns an array like `x` that no transformation maps or differentiates."""
    return signal(x.shape, 1, x.dtype.name) / 2


def scan(combine, elems, axis, reverse):
    return lax.associative_scan(combine, elems, reverse, axis)


# An operation takes an array, an axis and a flag.
TAKEN = {
    "fft": lambda x, axis, flag: jnp.fft.fft(x, axis=axis, norm="ortho" if flag else None).imag,
    "ifft2": lambda x, axis, _: jnp.fft.ifft2(x + 1j * x**2, axes=(axis, 1 - axis)).real,
    "rfft": real_round_trip,
    "hfft": lambda x, axis, _: jnp.fft.hfft(x * (1 + 1j), x.shape[axis], axis),
    "lax.fft": lambda x, _, flag: lax.fft(x + 0j, "IFFT", x.shape[flag:]).real,
    "dct": lambda x, axis, flag: (idct if flag else dct)(x, axis=axis, norm="ortho"),
    "dctn": lambda x, *_: dctn(x) / 8,
    "fftconvolve": lambda x, axis, flag: fftconvolve(x, jnp.sin(x), "same", axis if flag else None),
    "cumsum": lax.cumsum,
    "a count": lambda x, axis, _: x * jnp.cumsum(x > 0.123, axis),
    "cumprod": lambda x, axis, _: jnp.cumprod(x, axis),
    "cumlogsumexp": lax.cumlogsumexp,
    "a sum": partial(scan, jnp.add),
    "a recurrence": lambda x, *options: scan(affine, (jnp.cos(x), x), *options)[1],
    "fixed terms": lambda x, *options: sum(scan(affine, (x, fixed(x)), *options)),
    "fixed gates": lambda x, *options: sum(scan(affine, (fixed(x), x), *options)),
    "a fixed filter": lambda x, *_: fftconvolve(x, fixed(x)[:2, :2], "same"),
    "a segmented sum": lambda x, *options: scan(segmented, (x > 0.123, x), *options)[1],
}
# XLA runs these on some platforms, or runs their derivatives.
SOMETIMES_LEFT = {
    "cummax": lambda x, *options: lax.cummax(x + jnp.rint(x), *options),
    "a maximum": partial(scan, jnp.maximum),
    "logaddexp": partial(scan, jnp.logaddexp),
    "a leaky sum": partial(scan, lambda p, q: p / 2 + q),
    "a closure": lambda x, *options: scan(lambda p, q: p + q + x[0, 0] * p * q / 8, x, *options),
}
OPERATIONS = TAKEN | SOMETIMES_LEFT


def mapped(axis, f):
    return lambda x: jax.vmap(f, axis, -1)(jnp.stack([x, jnp.cos(x)], axis)).mean(-1)


DERIVATIVES = {
    "grad": wrappers.gradient,
    "jvp": lambda f: lambda x: sum(wrappers.tangent(f)(x)),
    "linearize": wrappers.linearized,
    "linear_transpose": wrappers.transposed,
}
OTHERS = {
    "jit": jax.jit,
    "checkpoint": jax.checkpoint,
    "checkpoint of dots": partial(jax.checkpoint, policy=jax.checkpoint_policies.dots_saveable),
    **{f"vmap along {axis}": partial(mapped, axis) for axis in range(3)},
    "scan": wrappers.layers,
    "while_loop": wrappers.loop,
    "cond": wrappers.branch,
    "custom_jvp": wrappers.with_jvp_rule,
    "custom_vjp": wrappers.with_vjp_rule,
    "two calls": lambda f: lambda x: f(x) * jnp.sin(f(x[::-1])),
}


def bounded(derivative, f):
    """Keeps a derivative small, since a loop would soon make a large one chaotic."""
    return lambda x: jnp.arctan(derivative(f)(x))


WRAPPERS = OTHERS | {name: partial(bounded, each) for name, each in DERIVATIVES.items()}


@st.composite
def programs(draw, order=2):
    """Draws a chain, the names of its wrappers from the innermost out, and a shape."""
    names = st.sampled_from(3 * list(TAKEN) + list(SOMETIMES_LEFT))
    chain = draw(
        st.lists(st.tuples(names, st.integers(0, 1), st.booleans()), min_size=1, max_size=3)
    )
    nest = draw(st.lists(st.sampled_from(list(DERIVATIVES)), max_size=order))
    nest += draw(st.lists(st.sampled_from(list(OTHERS)), min_size=1, max_size=3))
    shape = draw(st.tuples(st.integers(2, 3), st.integers(2, 7)))
    return chain, draw(st.permutations([*nest, "accelerate"])), shape


def built(chain, nest, accelerate):
    def function(x):
        for name, axis, flag in chain:
            x = jnp.sin(x + OPERATIONS[name](x, axis, flag) / 2)
        return x

    wrappers = WRAPPERS | {"accelerate": accelerate}
    return reduce(lambda f, name: wrappers[name](f), nest, function)


def runs_in_jax(function, x):
    """JAX cannot transpose a `while_loop`, nor take the JVP of a `custom_vjp`."""
    try:
        jax.jit(function).lower(x)
    except (TypeError, ValueError, NotImplementedError, AssertionError):
        return False
    return True


def check_program(program, seed, checker=check):
    chain, nest, shape = program
    placement, x = partial(built, chain, nest), signal(shape, seed, "float64")
    assume(runs_in_jax(placement(plain), x))
    return checker(placement, jnp.asarray(x), route=None, tolerance=1e-9)


def check_with_route(program, seed):
    text = check_program(program, seed)
    if all(name in TAKEN for name, *_ in program[0]):
        assert routes(text) <= OURS


def test_under_jit(on_cpu, for_all):  # noqa: F811
    for_all(programs(), check_with_route, 8)


@pytest.mark.parametrize("order", sweep([2], [3]))
def test_each_choice_may_be_decided_by_itself(on_cpu, for_all, monkeypatch, order):  # noqa: F811
    def check_with_random_decisions(program, seed):
        coin = np.random.default_rng(seed)
        monkeypatch.setattr(costs, "objection", lambda *_: [None, "of a coin"][coin.integers(2)])
        check_program(program, seed)

    for_all(programs(order), check_with_random_decisions, 5)


@pytest.mark.exhaustive
def test_on_the_default_device(for_all):  # noqa: F811
    for_all(programs(), check_with_route, 12)


@pytest.mark.exhaustive
def test_eagerly(on_cpu, for_all):  # noqa: F811
    for_all(programs(), partial(check_program, checker=check_eagerly), 3)

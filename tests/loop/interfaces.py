"""This module compares a program that has loops with the same program in plain JAX.

A *program* is a function whose first argument stands for `lax.scan`.
"""

import re
from functools import partial

import jax
import jax.numpy as jnp
import pytest
from jax import lax

import jaxgpu
from jaxgpu._loop.tuning import Tuning
from tests.accelerate.checks import assert_same, on_the_cpu, plain
from tests.checks import platform, random

# No other way looks faster with these costs, and the one schedule is quick to compile.
EVERY_LOOP = Tuning(
    fused_steps=0, launch_seconds=1.0, parallel_seconds=1e9, schedules=("direct",), batches=(1,)
)
XS = random((9, 8), "float32")


@pytest.fixture
def every_loop(kernels, tune):
    """`accelerate` compiles every loop that it can, however small it is."""
    tune(EVERY_LOOP)


@pytest.fixture
def fallbacks_allowed(monkeypatch):
    monkeypatch.setenv("JAXGPU_FALLBACK", "allow")


def loop_kernels(text):
    """Counts the calls of loop kernels in a lowered or compiled program."""
    return len(re.findall(r"custom.call.*jaxgpu_loop_", text))


def xla_loops(text):
    return len(re.findall(r"stablehlo\.while| while\(", text))


def check_placement(placement, *args, kernels=1, loops=0, tolerance=2e-5):
    """Checks a placement's results, and how many kernels and loops of XLA's it has."""
    with on_the_cpu():
        expected = jax.jit(placement(plain))(*args)
    lowered = jax.jit(placement(jaxgpu.accelerate)).lower(*args)
    return _checked(lowered, args, expected, kernels, loops, tolerance)


def check_function(function, *args, **options):
    return check_placement(lambda a: a(function), *args, **options)


def check(program, *args, kernels=1, loops=0, tolerance=2e-5):
    """Does what `check_placement` does, for a program that gets `jaxgpu.scan`."""
    with on_the_cpu():
        expected = jax.jit(partial(program, lax.scan))(*args)
    lowered = jax.jit(partial(program, jaxgpu.scan)).lower(*args)
    return _checked(lowered, args, expected, kernels, loops, tolerance)


def _checked(lowered, args, expected, kernels, loops, tolerance):
    text = lowered.as_text()
    got = jaxgpu.wait(lowered.compile()(*args))
    assert_same(*jax.tree.map(_data, (got, expected)), tolerance)
    assert_counts(text, kernels, loops)
    return got


def assert_counts(text, kernels, loops):
    """Asserts how many kernels and loops of XLA's a program has. None allows any number."""
    found = loop_kernels(text), xla_loops(text)
    assert kernels in (None, found[0]), found
    assert loops in (None, found[1]), found


def _data(x):
    return jax.random.key_data(x) if jnp.issubdtype(x.dtype, jax.dtypes.prng_key) else x


def reasons(function, *args):
    """Returns why each of a function's loops stays with XLA."""
    entries = jaxgpu.explain(function, *args, target=platform()).operations
    return [each.reason for each in entries if (each.name, each.route) == ("scan", "jax")]


def step(state, x):
    state = jnp.sin(state) + x
    return state, state


def mixing_step(state, x):
    state = jnp.roll(state, 1, -1) / 2 + x
    return state, state


def walk(scan, xs, body=step, **options):
    """Returns the states of a loop, which have the type of `xs`."""
    return scan(body, xs[0], xs, **options)[1]


def states(xs):
    return walk(lax.scan, xs)

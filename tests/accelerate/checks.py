"""This module compares a program under `accelerate` with the same program in plain JAX.

A *placement* is a function such as `lambda a: jax.grad(a(loss))`. It builds a program, and wraps a
part of it in its argument, which is either `accelerate` or `plain`.
"""

import contextlib
import re
from collections import Counter

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax._src import compiler

import jaxgpu
from jaxgpu._dtypes import is_inexact
from jaxgpu._measure import precise
from tests.checks import random

OURS, XLA = frozenset(["ours"]), frozenset(["xla"])
_OUR_CALL = re.compile(r"custom_call @jaxgpu_")
# JAX's tree takes every second step, and its transpose pads between the steps.
_XLA_CALL = re.compile(
    r"stablehlo\.(fft|reduce_window)|chlo\.scan|stablehlo\.slice .*\d:\d+:2\b|interior = \[[0, ]*1"
)
# This is part of the keys of JAX's caches.
_era = jax.make_user_context()


def plain(function):
    """Stands in for `accelerate`. The wrapper is new, so JAX reuses no trace of `function`."""
    return lambda *args, **kwargs: function(*args, **kwargs)


def lowered(function, *args):
    return jax.jit(function).lower(*args).as_text()


def routes(text):
    """Returns who runs the transforms and scans in a lowered program: OURS, XLA, both or none."""
    found = {"ours": _OUR_CALL.search(text), "xla": _XLA_CALL.search(text)}
    return {route for route, match in found.items() if match}


def kernel_calls(text):
    return len(_OUR_CALL.findall(text))


def operations(text):
    """Counts the operations of each kind in a lowered program, other than its constants."""
    return Counter(re.findall(r"stablehlo\.(?!constant)(\w+)", text))


def assert_same(got, expected, tolerance=2e-5):
    """Asserts that two pytrees have the same types, and values that differ only by rounding."""
    assert jax.tree.structure(got) == jax.tree.structure(expected)
    for y, wanted in zip(jax.tree.leaves(got), jax.tree.leaves(expected), strict=True):
        assert jax.typeof(y) == jax.typeof(wanted)
        if is_inexact(jax.typeof(y)):
            y, wanted = precise(np.asarray(y)), precise(np.asarray(wanted))
            largest = abs(wanted[np.isfinite(wanted)]).max(initial=0)
            np.testing.assert_allclose(y, wanted, rtol=0, atol=tolerance * largest)
        else:
            np.testing.assert_array_equal(y, wanted)


def on_the_cpu():
    """Returns the context of the expected values, since cuFFT's `irfft` differs from NumPy's."""
    return jax.default_device(jax.devices("cpu")[0])


def check(placement, *args, route=OURS, tolerance=2e-5):
    """Checks a placement's route and results under `jit`, and returns its lowered text."""
    with on_the_cpu():
        expected = jax.jit(placement(plain))(*args)
    program = jax.jit(placement(jaxgpu.accelerate)).lower(*args)
    text = program.as_text()
    assert route is None or routes(text) == route
    assert_same(program.compile()(*args), expected, tolerance)
    return text


def check_function(function, *args, **options):
    """Does what `check` does, with `accelerate` around a whole function."""
    return check(lambda a: a(function), *args, **options)


def check_eagerly(placement, *args, route=OURS, tolerance=2e-5):
    """Checks a placement's results outside `jit`, and the route of all that it compiles."""
    with on_the_cpu():
        expected = jax.jit(placement(plain))(*args)
    with compilations() as texts:
        got = placement(jaxgpu.accelerate)(*args)
    assert route is None or routes("".join(texts)) == route
    assert_same(got, expected, tolerance)


@contextlib.contextmanager
def compilations(*, afresh=True):
    """Yields a list that receives the text of each program that JAX sends to be compiled.

    With `afresh`, JAX reuses no program that it compiled before.
    """
    texts, compile_module = [], compiler.compile_or_get_cached

    def recording(backend, module, *args, **kwargs):
        texts.append(str(module))
        return compile_module(backend, module, *args, **kwargs)

    with pytest.MonkeyPatch.context() as patch, _era(object() if afresh else _era.value):
        patch.setattr(compiler, "compile_or_get_cached", recording)
        yield texts


def signal(shape=(3, 8), seed=0, dtype="float32"):
    """Returns values near 1, whose long products stay in range."""
    return (1 + random(shape, dtype, seed) / 4).astype(dtype)


def loss_of(function):
    """Returns a real function of the same arguments, which has derivatives of every order."""

    def loss(*args):
        results = [y.ravel() for y in jax.tree.leaves(function(*args)) if is_inexact(y)]
        weights = [np.cos(np.arange(y.size, dtype="float32")) for y in results]
        terms = zip(results, weights, strict=True)
        return sum((y.real * (w + y.real / 8) + y.imag * w[::-1]).sum() for y, w in terms)

    return loss


def affine(earlier, later):
    return earlier[0] * later[0], later[0] * earlier[1] + later[1]


# Each of these functions keeps its argument's type, and reaches our kernels in a different way.
def spectral(x):
    return jnp.fft.irfft(jnp.fft.rfft(jnp.sin(x)) * (1 + 1j), x.shape[-1])


def recurrence(x):
    return lax.associative_scan(affine, (jnp.cos(x), x), axis=x.ndim - 1)[1]


def product(x):
    return jnp.cumprod(x, -1)


def total(x):
    return jnp.cumsum(jnp.sin(x), -1)


def mixture(x):
    return total(spectral(recurrence(product(x))) / 8)

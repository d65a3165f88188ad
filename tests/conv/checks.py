"""Runs a convolution through the kernels, and compares it with the oracle in higher precision."""

import jax
import jax.numpy as jnp

from jaxgpu._measure import precise
from tests.checks import assert_close, planned_program, platform, programs_of, random, run_kernels
from tests.conv.oracles import in_doubles, pair
from tests.fft.checks import kernels_of

LIMITS = {16: None, 32: 8e-7, 64: 2e-15}


def assert_accurate(got, expected):
    """To the documented limit. Half precision is one rounding away."""
    info = jnp.finfo(got.dtype)
    assert_close(got, expected, LIMITS[info.bits] or float(info.eps) / 2)


def with_vjp(function):
    def both(a, b, cotangent):
        y, pull_back = jax.vjp(function, a, b)
        return y, *pull_back(cotangent)

    return both


def operands(shapes, dtypes):
    """`dtypes` names one type, or one for each."""
    names = dtypes.split()
    return random(shapes[0], names[0], seed=1), random(shapes[1], names[-1], seed=2)


def kinds(function, *args):
    """Returns the kinds of each operation's kernels as one string, such as "transform filter"."""
    programs = programs_of(function, *args, target=platform())
    return [" ".join(kernels_of(program)) for program in programs]


def check(mode, axes, *shapes, dtypes="float32"):
    """Checks that a convolution has the documented accuracy, and returns its Program."""
    (ours, oracle), args = pair(mode, axes), operands(shapes, dtypes)
    with jax.enable_x64("float64" in dtypes or "complex128" in dtypes):
        assert_accurate(run_kernels(ours, *args), oracle(*map(precise, args)))
        return planned_program(ours, *args)


def check_vjp(mode, axes, *shapes, dtypes="float32"):
    """The value and both cotangents. Returns the `kinds` of the three."""
    (ours, oracle), args = pair(mode, axes), operands(shapes, dtypes)
    with jax.enable_x64("float64" in dtypes or "complex128" in dtypes):
        y = jax.eval_shape(ours, *args)
        args = *args, random(y.shape, y.dtype, seed=3)
        results = run_kernels(with_vjp(ours), *args)
        assert [x.dtype for x in results[1:]] == [x.dtype for x in args[:2]]
        for got, expected in zip(results, in_doubles(with_vjp, oracle, *args), strict=True):
            assert_accurate(got, expected)
        return kinds(with_vjp(ours), *args)

"""These checks run a convolution through the kernels, and compare it with a more precise oracle."""

import jax
import jax.numpy as jnp

from jaxgpu._measure import precise
from tests.checks import assert_close, planned_program, platform, programs_of, random, run_kernels
from tests.conv.oracles import in_doubles, pair

# These are the documented limits on the relative error, by the number of bits in the result's type.
LIMITS = {16: None, 32: 8e-7, 64: 2e-15}


def assert_accurate(got, expected):
    """Checks the documented limit, or in half precision that the error is one rounding."""
    info = jnp.finfo(got.dtype)
    assert_close(got, expected, LIMITS[info.bits] or float(info.eps) / 2)


def with_vjp(function):
    """Returns a function of a, b and a cotangent, which gives the result and both cotangents."""

    def both(a, b, cotangent):
        y, pull_back = jax.vjp(function, a, b)
        return y, *pull_back(cotangent)

    return both


def operands(shapes, dtypes):
    """Returns two random operands. `dtypes` names one type for both, or a type for each."""
    names = dtypes.split()
    return random(shapes[0], names[0], seed=1), random(shapes[1], names[-1], seed=2)


def check(mode, axes, *shapes, dtypes="float32"):
    """Checks that a convolution has the documented accuracy, and returns its Program."""
    (ours, oracle), args = pair(mode, axes), operands(shapes, dtypes)
    with jax.enable_x64("float64" in dtypes or "complex128" in dtypes):
        assert_accurate(run_kernels(ours, *args), oracle(*map(precise, args)))
        return planned_program(ours, *args)


def check_vjp(mode, axes, *shapes, dtypes="float32"):
    """Checks the result and both cotangents, and returns their three Programs."""
    (ours, oracle), args = pair(mode, axes), operands(shapes, dtypes)
    with jax.enable_x64("float64" in dtypes or "complex128" in dtypes):
        y = jax.eval_shape(ours, *args)
        args = *args, random(y.shape, y.dtype, seed=3)
        results = run_kernels(with_vjp(ours), *args)
        assert [x.dtype for x in results[1:]] == [x.dtype for x in args[:2]]
        for got, expected in zip(results, in_doubles(with_vjp, oracle, *args), strict=True):
            assert_accurate(got, expected)
        return programs_of(with_vjp(ours), *args, target=platform())

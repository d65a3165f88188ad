"""These tests try the lengths, axes and values that scans are known to get wrong."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxgpu
from tests.checks import program_of, random, run_kernels, run_route


@pytest.mark.parametrize("length", [1, 31, 1025, 16000, 65537])
def test_lengths_in_reverse_along_a_negative_axis(any_platform, length):
    def scans(x):
        return (
            jaxgpu.cumsum(x, -1, reverse=True),
            jaxgpu.linear_recurrence(1, x, axis=-1, reverse=True),
            jaxgpu.associative_scan(lambda a, b: a + b, x, axis=-1, reverse=True),
        )

    x = random((2, length), "int32")
    for y in run_kernels(scans, x):
        np.testing.assert_array_equal(y, np.cumsum(x[:, ::-1], 1, "int32")[:, ::-1], strict=True)


@pytest.mark.parametrize("shape", [(1, 2**31 + 1), (2**31 + 1, 2), (1, 2**28 + 1), (2, 2, 2**31)])
def test_a_huge_array_has_a_valid_plan(shape):
    x = jax.ShapeDtypeStruct(shape, "float32")
    assert program_of(partial(jaxgpu.cumsum, axis=1), x).launches
    assert program_of(partial(jaxgpu.linear_recurrence, axis=1), x, x).launches


@pytest.mark.parametrize(("function", "sign"), [("cummax", 1), ("cummin", -1)])
@pytest.mark.parametrize(("dtype", "bits"), [("float32", "int32"), (jnp.bfloat16, "int16")])
def test_an_extremum_of_subnormals_never_turns_back(every_route, function, sign, dtype, bits):
    sizes = np.random.default_rng(0).integers(-60, 30, (3000, 1)) + np.arange(3000)[:, None] // 40
    unit = float(jnp.finfo(dtype).smallest_subnormal)
    x, expected = ((sign * unit * n).astype(dtype) for n in (sizes, np.maximum.accumulate(sizes)))
    y = np.asarray(run_route(getattr(jaxgpu, function), x))
    np.testing.assert_array_equal(y.view(bits), expected.view(bits))


def test_the_gradient_of_a_maximum_tells_subnormals_apart(any_platform):
    x = np.array([1e-40, 3e-40, 2e-40, 0], "float32")
    assert jax.grad(lambda x: jaxgpu.cummax(x).sum())(x).tolist() == [1, 3, 0, 0]


@pytest.mark.parametrize("function", [jaxgpu.cumprod, jaxgpu.cummax, jaxgpu.cumlogsumexp])
def test_an_axis_of_no_steps(any_platform, function):
    x = np.zeros(0, "float32")
    assert jax.grad(lambda x: function(x, exclusive=True).sum())(x).shape == (0,)
    assert jaxgpu.cumlogsumexp(x.astype("complex64")).shape == (0,)

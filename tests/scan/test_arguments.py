"""Shapes, dtypes and exceptions, against jax.numpy.cumsum."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxgpu

pytestmark = pytest.mark.usefixtures("any_route")

DTYPES = ["bool", "int8", "uint8", "int32", "int64", "float16", "float32", "float64", "complex64"]


def assert_as_jax(x, **options):
    got, expected = jaxgpu.cumsum(x, **options), jnp.cumsum(x, **options)
    assert jax.typeof(got) == jax.typeof(expected)
    np.testing.assert_array_equal(got, expected)


@pytest.mark.parametrize("wide", [False, True])
def test_dtypes(wide):
    with jax.enable_x64(wide):
        for dtype in DTYPES:
            assert_as_jax(np.array([100, 0, 100, 100]).astype(dtype))


@pytest.mark.parametrize("dtype", ["bool", "int8", "int32", "bfloat16", float, "complex64"])
def test_the_dtype_argument_converts_first(dtype):
    assert_as_jax(np.array([0, 1.5, -1.5, 2.5], "float32"), dtype=dtype)


@pytest.mark.parametrize(
    ("x", "axis"),
    [
        *((np.arange(24).reshape(2, 3, 4), axis) for axis in (None, 0, -2, np.int64(2))),
        *((np.ones((0, 3)), axis) for axis in (None, 0, 1)),
        *((3.0, axis) for axis in (None, 0)),
        (True, None),
    ],
)
def test_shapes(x, axis):
    assert_as_jax(x, axis=axis)


@pytest.mark.parametrize(
    ("a", "options", "cause"),
    [
        ([1, 2], {}, "jnp.asarray"),
        (np.ones(4), {"axis": 1}, "axis 1 is out of bounds"),
        (np.ones(4), {"axis": 0.0}, "axis must be an integer"),
        (np.ones(4), {"dtype": "text"}, "text"),
        (np.ones(4), {"dtype": object}, "object"),
    ],
)
def test_bad_arguments(a, options, cause):
    with pytest.raises((TypeError, ValueError), match=cause) as caught:
        jaxgpu.cumsum(a, **options)
    with pytest.raises(caught.type):
        jnp.cumsum(a, **options)


def test_an_unknown_method():
    with pytest.raises(ValueError, match="three_pass"):
        jaxgpu.cumsum(np.ones(4), method="fastest")


def test_a_dtype_that_has_to_be_narrowed_warns():
    with pytest.warns(UserWarning, match="float64"):
        assert jaxgpu.cumsum(jnp.ones(4), dtype="float64").dtype == "float32"

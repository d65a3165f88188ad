"""These tests compare the cumulative functions' shapes, dtypes and exceptions with JAX's."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jaxgpu

pytestmark = pytest.mark.usefixtures("any_route")

DTYPES = ["bool", "int8", "uint8", "int32", "int64", "float16", "float32", "float64", "complex64"]


def assert_as_jax(x, theirs=jnp.cumsum, **options):
    got, expected = getattr(jaxgpu, theirs.__name__)(x, **options), theirs(x, **options)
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


@pytest.mark.parametrize("dtype", [None, "bool", "int8", "float32"])
def test_products(dtype):
    assert_as_jax(np.array([100, 3, 0, 5], "int8"), jnp.cumprod, dtype=dtype)
    assert_as_jax(np.array([[True, True], [False, True]]), jnp.cumprod, dtype=dtype)


@pytest.mark.parametrize("theirs", [lax.cummax, lax.cummin])
def test_extremes(theirs):
    assert_as_jax(np.array([[3, 1], [2, 4]], "int8"), theirs)
    assert_as_jax(np.array([[3, np.nan, 1], [2, 4, 0]], "float32"), theirs, axis=1, reverse=True)
    assert_as_jax(np.ones((0, 3), "float32"), theirs)


@pytest.mark.parametrize("dtype", ["int4", "uint4", "float8_e4m3fn"])
def test_types_that_the_kernels_lack(dtype):
    x = np.array([3, 1, 2], dtype)
    np.testing.assert_array_equal(jaxgpu.cumsum(x), np.array([3, 4, 6], dtype), strict=True)
    limits = jnp.iinfo(dtype) if "int" in dtype else jnp.finfo(dtype)
    assert float(jaxgpu.cummin(x, exclusive=True)[0]) == float(limits.max)
    assert float(jaxgpu.cummax(x, exclusive=True)[0]) == float(limits.min)


@pytest.mark.parametrize("function", [jaxgpu.cummax, jaxgpu.cummin, jaxgpu.cumlogsumexp])
@pytest.mark.parametrize(
    ("operand", "options", "error", "cause"),
    [
        (1.0, {}, ValueError, "out of bounds"),
        (np.ones(4), {"axis": None}, TypeError, "axis must be an integer"),
        (np.ones(4), {"resets": np.ones(4)}, TypeError, "resets must be boolean"),
        (np.ones(4), {"resets": np.ones((2, 4), bool)}, ValueError, "does not broadcast"),
    ],
)
def test_bad_arguments_of_the_other_functions(function, operand, options, error, cause):
    with pytest.raises(error, match=cause):
        function(operand, **options)


@pytest.mark.parametrize("function", [jaxgpu.cummax, jaxgpu.cummin])
def test_complex_numbers_have_no_extremum(function):
    with pytest.raises(TypeError, match="real numbers"):
        function(np.ones(4, "complex64"))


def test_weak_types_last_as_in_jax():
    x = jnp.full(3, 2.0)
    for theirs in (jnp.cumsum, jnp.cumprod, lax.cummax, lax.cumlogsumexp):
        assert jax.typeof(getattr(jaxgpu, theirs.__name__)(x)) == jax.typeof(theirs(x))


def test_a_wide_result_within_part_of_a_function():
    def function(x):
        with jax.enable_x64(True):
            return jaxgpu.cumsum(x, dtype="int64").astype("float32")

    assert jax.jit(function)(np.full(3, 2**30, "int32")).tolist() == [2**30, 2**31, 3 * 2**30]

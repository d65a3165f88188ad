"""Shapes, dtypes and exceptions, against jax.numpy.fft."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxgpu
from tests.checks import assert_close, random

pytestmark = [
    pytest.mark.usefixtures("any_route"),
    pytest.mark.parametrize(
        ("ours", "theirs"), [(jaxgpu.fft, jnp.fft.fft), (jaxgpu.ifft, jnp.fft.ifft)]
    ),
]

DTYPES = ["bool", "int8", "uint32", "int64", "float16", "bfloat16", "float32", "float64"]


@pytest.mark.parametrize("wide", [False, True])
def test_dtypes(ours, theirs, wide):
    with jax.enable_x64(wide):
        for dtype in [*DTYPES, "complex64", "complex128"]:
            x = jnp.asarray(np.arange(16).astype(dtype))
            with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
                y = ours(x, norm="ortho")
            assert jax.typeof(y) == jax.typeof(theirs(x))
            assert_close(y, theirs(x, norm="ortho"), 1e-6)


@pytest.mark.parametrize(
    ("shape", "options"),
    [((0, 4), {}), ((3, 0), {}), ((3, 0), {"n": 4}), ((4, 0), {"axis": 0, "norm": "ortho"})],
)
def test_empty_arrays(ours, theirs, shape, options):
    x = random(shape)
    np.testing.assert_array_equal(ours(x, **options), theirs(x, **options), strict=True)


@pytest.mark.parametrize(
    ("a", "options", "cause"),
    [
        ([1.0, 2.0], {}, "jnp.asarray"),
        ("text", {}, "not str"),
        (np.float32(1), {}, "out of bounds"),
        (np.ones(4), {"axis": 1}, "axis 1 is out of bounds"),
        (np.ones(4), {"axis": -2}, "axis -2 is out of bounds"),
        (np.ones(4), {"axis": (0,)}, "one axis"),
        (np.ones(4), {"axis": 0.0}, "axis must be an integer"),
        (np.ones(4), {"n": -1}, "n must be positive"),
        (np.ones(4), {"n": 2.5}, "n must be an integer"),
        (np.ones(4), {"norm": "unit"}, "norm must be"),
    ],
)
def test_bad_arguments(ours, theirs, a, options, cause):
    with pytest.raises((TypeError, ValueError), match=cause) as caught:
        ours(a, **options)
    with pytest.raises((caught.type, IndexError)):
        theirs(a, **options)


def test_a_traced_length(ours, theirs):
    with pytest.raises(jax.errors.TracerIntegerConversionError, match="static_argnames"):
        jax.jit(ours)(np.ones(4), 4)
    y = jax.jit(ours, static_argnames="n")(np.ones(4), n=np.int64(16))
    assert_close(y, theirs(np.ones(4), 16), 1e-6)

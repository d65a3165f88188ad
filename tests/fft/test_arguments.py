"""These tests compare the transforms' shapes, types and errors with JAX's."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxgpu
from tests.checks import assert_close, random
from tests.fft.oracles import (
    FOURIER_1D,
    FOURIER_2D,
    FOURIER_ND,
    IN_JAX,
    from_jax,
    from_scipy,
    ours,
    takes_complex,
    widest_input,
)

pytestmark = pytest.mark.usefixtures("on_cpu")

NARROW_FLOATS = ["float8_e4m3fn", "float16", "bfloat16"]
INTEGERS = ["bool", "int4", "int8", "uint32", "int64"]
DTYPES = [*INTEGERS, *NARROW_FLOATS, "float32", "float64", "complex64", "complex128"]
ONE_AXIS = [*FOURIER_1D, "dct", "idct"]
ANY_AXES = [*FOURIER_ND, "dctn", "idctn"]


def result_type(function, x):
    return jax.make_jaxpr(function)(x).out_avals[0]


def assert_like_jax(name, x, **options):
    """Compares the type with JAX's, and the values with SciPy's, which need no compilation."""
    got = ours(name, **options)(x)
    assert jax.typeof(got) == result_type(from_jax(name, **options), x)
    assert_close(got, from_scipy(name, **options)(x), 1e-6)


@pytest.mark.parametrize("wide", [False, True])
@pytest.mark.parametrize("name", [*ONE_AXIS, "rfft2", "irfftn", "dctn"])
def test_result_types(name, wide):
    with jax.enable_x64(wide):
        arrays = [jnp.asarray(np.ones((2, 4), dtype)) for dtype in DTYPES]
        for x in [*arrays, *(jnp.full((2, 4), weak) for weak in (1, 1.0, 1j))]:
            if jnp.iscomplexobj(x) and not takes_complex(name):
                continue
            # JAX's real transforms refuse the narrow floats.
            theirs = x.astype("float32") if x.dtype.name in NARROW_FLOATS else x
            assert result_type(ours(name), x) == result_type(from_jax(name), theirs), x.dtype


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_under_strict_promotion(x64, dtype):
    names = [n for n in ("ifft", "rfft", "hfft", "dct") if takes_complex(n) or "comp" not in dtype]
    x = np.array([[3, 0, 1, 7, 2, 5]]).astype(dtype)
    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        results = jax.jit(lambda x: [ours(name, norm="ortho")(x) for name in names])(x)
    exact = x.astype(complex if "comp" in dtype else float)
    for name, y in zip(names, results, strict=True):
        tolerance = 1e-15 if np.finfo(y.dtype).bits == 64 else 4e-7
        assert_close(y, from_scipy(name, norm="ortho")(exact), tolerance)


@pytest.mark.parametrize("name", ONE_AXIS)
@pytest.mark.parametrize(
    "options", [{}, {"n": 3, "axis": 0, "norm": "ortho"}, {"n": np.int64(12), "axis": -2}]
)
def test_one_axis(name, options):
    assert_like_jax(name, random((4, 3, 5), widest_input(name)), **options)


@pytest.mark.parametrize("name", FOURIER_2D)
@pytest.mark.parametrize("options", [{}, {"s": (7, 2), "axes": (2, 0), "norm": "forward"}])
def test_two_axes(name, options):
    assert_like_jax(name, random((4, 3, 5), widest_input(name)), **options)


@pytest.mark.parametrize("name", ANY_AXES)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"s": [5, 2]},
        {"axes": range(1, 2)},
        {"s": (4, 1, 3, 5), "axes": (-1, 0, 3, 1), "norm": "ortho"},
    ],
)
def test_any_axes(name, options):
    assert_like_jax(name, random((2, 3, 2, 4, 3), widest_input(name)), **options)


@pytest.mark.parametrize(
    ("name", "shape", "options"),
    [
        *((name, (3, 4), {"axis": None}) for name in ("fft", "irfft")),
        *((name, (3, 4), {"axis": None, "n": 6}) for name in ("rfft", "hfft")),
        *((name, (3, 4), {"axes": ()}) for name in ANY_AXES),
        *((name, (), {}) for name in ANY_AXES),
        ("rfftn", (3, 4), {"s": np.array([2, 5]), "axes": np.array([1, 0])}),
        ("dctn", (3, 4), {"s": 5, "axes": 0}),
        ("dctn", (3, 4), {"s": (5,), "axes": (0, 1)}),
        ("idctn", (3, 4), {"s": (5, 2), "axes": (0,)}),
        ("idctn", (3, 4), {"s": (None,)}),
    ],
)
def test_calls_that_only_jax_takes(name, shape, options):
    for x in (random(shape, "int8"), random(shape, "float32")):
        assert result_type(ours(name, **options), x) == result_type(from_jax(name, **options), x)
    assert_close(ours(name, **options)(x), jax.jit(from_jax(name, **options))(x), 1e-6)


def test_ihfft_takes_a_list_as_jax_s_does():
    assert_close(jaxgpu.ihfft([1.0, 2.0, 4.0]), jnp.fft.ihfft([1.0, 2.0, 4.0]), 1e-6)


@pytest.mark.parametrize("name", ["dctn", "idstn"])
def test_a_length_of_minus_one_keeps_the_axis_as_in_scipy(name):
    x = random((3, 4), "float32")
    assert_close(ours(name, s=(-1, 6))(x), from_scipy(name, s=(-1, 6))(x), 1e-6)


@pytest.mark.parametrize(
    ("name", "shape", "options"),
    [
        *((name, (0, 4), {}) for name in ("fft", "rfft", "irfft", "dct", "rfft2")),
        *((name, (3, 0), {"n": 4}) for name in ("ifft", "rfft", "irfft", "idct")),
        *((name, (3, 0), {}) for name in ("fft", "irfft", "fft2")),
        ("ifft", (4, 0), {"axis": 0, "norm": "ortho"}),
        ("irfft", (3, 1), {}),
    ],
)
def test_empty_arrays(name, shape, options):
    x, function = random(shape, "float32"), ours(name, **options)
    expected = result_type(from_jax(name, **options), x)
    y, pull_back = jax.vjp(function, x)
    np.testing.assert_array_equal(y, np.zeros(expected.shape, expected.dtype), strict=True)
    np.testing.assert_array_equal(pull_back(y + 1)[0], np.zeros_like(x), strict=True)
    assert jaxgpu.explain(function, x, target="sm_90").operations[0].route == "jax"


X = np.ones((3, 4), "float32")


@pytest.mark.parametrize(
    ("names", "a", "options", "cause"),
    [
        (set(IN_JAX) - {"ihfft"}, [[1.0, 2.0]], {}, "jnp.asarray"),
        (IN_JAX, "text", {}, "not str"),
        (IN_JAX, X, {"norm": "unit"}, "norm must be .* got 'unit'"),
        ([*ONE_AXIS, *FOURIER_2D], np.float32(1), {}, "out of bounds"),
        (ONE_AXIS, X, {"axis": 2}, "axis 2 is out of bounds"),
        (ONE_AXIS, X, {"axis": -3}, "axis -3 is out of bounds"),
        (FOURIER_1D, X, {"axis": (0,)}, "one axis"),
        (ONE_AXIS, X, {"axis": 0.0}, "axis must be an integer"),
        (["hfft", "ihfft", "dct"], X, {"axis": None}, "axis must be an integer"),
        (ONE_AXIS, X, {"n": -1}, "n must be positive, got -1"),
        (FOURIER_1D, X, {"n": 0}, "n must be positive, got 0"),
        (ONE_AXIS, X, {"n": 2.5}, "n must be an integer"),
        (["rfft", "ihfft", "rfft2", "rfftn"], X + 0j, {}, "real numbers, got complex64"),
        (FOURIER_2D, X, {"axes": (0,)}, "two axes"),
        (FOURIER_2D, X, {"axes": None}, "axes must be a sequence"),
        (FOURIER_2D, X, {"s": (3,)}, "one length for each axis"),
        (FOURIER_ND, X, {"s": (3, 4), "axes": (0,)}, "one length for each axis"),
        (FOURIER_ND, X, {"s": 3}, "s must be a sequence"),
        (FOURIER_ND, X, {"axes": 0}, "axes must be a sequence"),
        (FOURIER_ND, X, {"s": (None, 4)}, "must be an integer, got None"),
        (FOURIER_ND, X, {"s": (-1, 4)}, "must be positive, got -1"),
        (ANY_AXES, X, {"s": (-2, 4)}, "must be positive, got -2"),
        (ANY_AXES, X, {"s": (2, 2, 2)}, "too long"),
        (ANY_AXES, X, {"axes": (0, 2)}, "axis 2 is out of bounds"),
        (ANY_AXES, X, {"axes": (1, 1)}, "repeat an axis"),
    ],
)
def test_bad_arguments(names, a, options, cause):
    for name in names:
        with pytest.raises((TypeError, ValueError), match=rf"^jaxgpu\.{name}\b.*{cause}") as caught:
            ours(name, **options)(a)
        with pytest.raises((caught.type, IndexError)):
            jax.eval_shape(lambda name=name: from_jax(name, **options)(a))


@pytest.mark.parametrize(
    ("name", "shape", "options", "cause"),
    [
        *((name, (3, 0), {}, "axis 1 .* is empty") for name in ("rfft", "ihfft", "rfftn", "dst")),
        ("dctn", (0, 3), {}, "axis 0 .* is empty"),
        ("dct", (3,), {"n": 0}, "n must be positive"),
        ("dct", (3,), {"type": 5}, "type must be 1, 2, 3 or 4, got 5"),
        ("idctn", (1, 3), {"type": 1}, "at least 2 points along axis 0"),
        ("dstn", (3, 4), {"s": (3,), "axes": (0, 1)}, "one length for each axis"),
        ("fftn", (3, 4), {"axes": (0, -2)}, "repeat an axis"),
    ],
)
def test_value_errors_where_jax_has_none(name, shape, options, cause):
    with pytest.raises(ValueError, match=rf"^jaxgpu\.{name}\b.*{cause}"):
        ours(name, **options)(np.ones(shape, "float32"))


@pytest.mark.parametrize("name", ["fft", "irfft", "dct"])
def test_a_traced_length(name):
    function = getattr(jaxgpu, name)
    with pytest.raises(jax.errors.TracerIntegerConversionError, match="static_argnames"):
        jax.jit(function)(X, n=4)
    y = jax.jit(function, static_argnames="n")(X, n=np.int64(16))
    assert_close(y, from_scipy(name, n=16)(X), 1e-6)


@pytest.mark.parametrize(
    ("name", "options", "signature"),
    [
        ("ifft", {}, "float32[3,4] -> complex64[3,4], axis 1"),
        ("irfft", {"axis": 0}, "float32[3,4] -> float32[4,4], axis 0"),
        ("rfft2", {}, "float32[3,4] -> complex64[3,3], axes (0, 1)"),
        ("idstn", {}, "float32[3,4] -> float32[3,4], axes (0, 1)"),
    ],
)
def test_explain_names_the_call(name, options, signature):
    (entry,) = jaxgpu.explain(ours(name, **options), X, target="cpu").operations
    assert (entry.name, entry.signature) == (name, signature)

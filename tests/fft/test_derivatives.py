"""These tests compare derivatives, transposes and batching with JAX's and with SciPy's matrices."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxgpu
from jaxgpu._scalar.lowering.equations import every_equation
from tests.checks import assert_close, random, run_route
from tests.fft.oracles import (
    IN_JAX,
    NORMS,
    from_jax,
    from_scipy,
    ours,
    transposed,
    widest_input,
)
from tests.sweeps import sweep


def check_transposes(name, x, calls, tolerance=1e-6):
    """Checks each call's transpose, and the transpose of that. One compilation serves them all."""
    functions = [ours(name, **options) for options in calls]
    types = [jax.eval_shape(function, x) for function in functions]
    cotangents = [random(y.shape, y.dtype, seed=1) for y in types]

    def both(function, x, cotangent):
        once = jax.linear_transpose(function, x)
        return once(cotangent)[0], jax.linear_transpose(once, cotangent)((x,))[0]

    results = run_route(
        lambda x, cs: [both(f, x, c) for f, c in zip(functions, cs, strict=True)], x, cotangents
    )
    for options, cotangent, (once, twice) in zip(calls, cotangents, results, strict=True):
        oracle = from_scipy(name, **options)
        assert (once.dtype, twice.dtype) == (x.dtype, cotangent.dtype)
        assert_close(once, transposed(oracle, x, cotangent), tolerance)
        assert_close(twice, oracle(x), tolerance)


@pytest.mark.parametrize(
    ("name", "dtype"),
    sweep(
        [("fft", "float32"), ("rfft", "float32"), ("irfft", "complex64")],
        [
            *((name, "float32") for name in ("ifft", "irfft", "hfft", "ihfft")),
            *((name, "complex64") for name in ("fft", "ifft", "hfft")),
        ],
    ),
)
def test_transposes_along_one_axis(cpu_route, name, dtype):
    # These odd and even lengths crop, fit and pad both a whole axis and a half spectrum.
    lengths = [1, 2, 4, 7, 10, 11]
    calls = [{"n": n, "norm": NORMS[i % 3]} for i, n in enumerate(lengths)]
    check_transposes(name, random((2, 4), dtype), calls)


@pytest.mark.parametrize("name", ["dct", "dst"])
@pytest.mark.parametrize("type", sweep([1, 2], [3, 4]))
def test_transposes_of_cosine_transforms(cpu_route, name, type):
    shortest = 2 if (name, type) == ("dct", 1) else 1
    calls = [(shortest, "ortho"), (3, "forward"), (4, None), (7, "ortho")]
    calls = [{"type": type, "n": n, "norm": norm} for n, norm in calls]
    check_transposes(name, random((2, 4), "float32"), calls)


@pytest.mark.parametrize(
    ("name", "dtype"),
    sweep(
        [("rfftn", "float32"), ("irfftn", "complex64"), ("idctn", "complex64")],
        [
            *((name, "complex64") for name in ("fftn", "ifftn", "dstn")),
            *((name, "float32") for name in ("fftn", "irfftn")),
        ],
    ),
)
def test_transposes_along_several_axes(cpu_route, name, dtype):
    calls = [{}, {"s": (6, 3), "axes": (2, 0), "norm": "ortho"}]
    check_transposes(name, random((4, 2, 3), dtype), calls)


@pytest.mark.parametrize(
    ("name", "dtype", "options"),
    sweep(
        [
            ("ihfft", "float32", {"n": 7}),
            ("dct", "float32", {"type": 1, "n": 7, "norm": "ortho"}),
        ],
        [
            ("fft", "float32", {"n": 8}),
            ("hfft", "float32", {"n": 12}),
            ("dst", "float32", {"type": 3, "n": 1, "norm": "ortho"}),
            ("idst", "complex64", {"type": 2, "n": 8, "norm": "ortho"}),
        ],
    ),
)
def test_transposes_through_the_kernels(every_kernel, name, dtype, options):
    check_transposes(name, random((2, 6), dtype), [options])


def test_a_cotangent_is_rounded_once_to_half_precision(every_route):
    x, cotangent = random((2, 50), "bfloat16"), random((2, 26), seed=1)
    (got,) = jax.linear_transpose(jaxgpu.rfft, x)(cotangent)
    expected = transposed(from_scipy("rfft"), x, cotangent)
    assert got.dtype == x.dtype
    np.testing.assert_allclose(np.asarray(got, float), expected, rtol=2**-8, atol=1e-5)


def primitives(jaxpr):
    names = (equation.primitive.name for equation in every_equation(jaxpr))
    return [name for name in names if name != "jit"]


@pytest.mark.parametrize("name", [*IN_JAX, "dst", "idstn"])
@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_a_transform_and_its_cotangent_are_each_one_operation(name, dtype):
    x, function = jax.ShapeDtypeStruct((4, 6), dtype), ours(name, norm="ortho")
    y = jax.eval_shape(function, x)
    for f, argument in [(function, x), (jax.linear_transpose(function, x), y)]:
        assert primitives(jax.make_jaxpr(f)(argument).jaxpr) == ["jaxgpu_fft"]
        assert [e.name for e in jaxgpu.explain(f, argument, target="cpu").operations] == [name]


def loss(function):
    return lambda x: jnp.sum(jnp.sin(function(x).real / 4) + function(x).imag ** 2)


def assert_agrees_with_jax(transformation, name, *args, **options):
    got, expected = (jax.jit(transformation(f(name, **options)))(*args) for f in (ours, from_jax))
    for a, b in zip(jax.tree.leaves(got), jax.tree.leaves(expected), strict=True):
        assert a.dtype == b.dtype
        assert_close(a, b, 2e-6)


@pytest.mark.parametrize(
    "name",
    sweep(
        ["ifft", "rfft", "irfftn", "dct"],
        ["fft", "irfft", "hfft", "ihfft", "fftn", "ifftn", "rfftn", "idctn"],
    ),
)
def test_first_derivatives(on_cpu, name):
    x, tangent = (random((4, 5), widest_input(name), seed) for seed in (0, 1))
    assert_agrees_with_jax(
        lambda f: lambda x, t: (jax.jvp(f, (x,), (t,)), jax.grad(loss(f))(x)), name, x, tangent
    )


@pytest.mark.parametrize("name", sweep(["rfft", "idct"], ["hfft", "irfft2"]))
def test_second_derivatives(on_cpu, name):
    def both(f):
        return lambda x: (jax.hessian(loss(f))(x), jax.jacrev(jax.grad(loss(f)))(x))

    assert_agrees_with_jax(both, name, random((2, 3), "float32"), norm="ortho")


@pytest.mark.parametrize("name", ["rfftn", "irfftn", "dctn"])
@pytest.mark.parametrize(("outer", "inner"), [(0, 3), (2, 1)])
def test_mapped_axes_before_between_and_after_those_transformed(on_cpu, name, outer, inner):
    x = random((2, 3, 4, 5, 3), "float32")
    assert_agrees_with_jax(lambda f: jax.vmap(jax.vmap(f, inner), outer), name, x, axes=(2, 0))


@pytest.mark.parametrize("dtype", ["bool", "int32"])
def test_an_integer_operand_has_no_derivative(on_cpu, dtype):
    x = np.arange(6).astype(dtype)
    y, tangent = jax.jvp(jaxgpu.rfft, (x,), (np.zeros(6, jax.dtypes.float0),))
    np.testing.assert_array_equal(tangent, np.zeros_like(y), strict=True)
    assert jax.grad(loss(jaxgpu.dct), allow_int=True)(x).dtype == jax.dtypes.float0


def test_a_gradient_has_a_type_that_the_kernels_lack(on_cpu):
    x = np.arange(4).astype("float8_e4m3fn")
    gradient = jax.grad(lambda x: jaxgpu.rfft(x)[0].real)(x)
    np.testing.assert_array_equal(gradient, np.ones_like(x), strict=True)


@pytest.mark.parametrize("name", ["fft", "rfft", "idct"])
def test_the_gradient_of_a_python_number_is_weakly_typed(on_cpu, name):
    gradient = jax.grad(lambda s: ours(name)(jnp.full(4, s)).real.sum())(1.0)
    assert jax.typeof(gradient).weak_type

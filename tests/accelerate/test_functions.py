"""Each function that `accelerate` takes over gives JAX's results, gradients and errors."""

from functools import partial

import jax
import jax.numpy as jnp
import jax.scipy.fft
import jax.scipy.signal
import numpy as np
import pytest
from jax import lax
from jax.numpy.fft import rfft2 as imported_early

import jaxgpu
from tests.accelerate.checks import (
    OURS,
    XLA,
    check,
    check_eagerly,
    check_function,
    loss_of,
    lowered,
    operations,
    plain,
    signal,
)
from tests.checks import random
from tests.sweeps import each_combination, sweep

pytestmark = pytest.mark.usefixtures("always", "any_platform")

ONE_AXIS = ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"]
SEVERAL_AXES = [name + suffix for name in ONE_AXIS[:4] for suffix in "2n"]
COSINE = ["dct", "idct", "dctn", "idctn"]


def jax_function(name):
    return getattr(jax.scipy.fft if name in COSINE else jnp.fft, name)


def operand(name, shape=(3, 4, 6)):
    is_real = name.startswith(("rfft", "ihfft")) or name in COSINE
    return random(shape, "float32" if is_real else "complex64")


def resizing(name):
    """Returns options with which a transform pads, crops, scales and skips an axis."""
    sizes = {"s": (9, 2), "axes": (2, 0)} if name[-1] in "2n" else {"n": 7, "axis": 1}
    return sizes | {"norm": "ortho"}


def with_gradient(function):
    return lambda *xs: (function(*xs), jax.grad(loss_of(function), range(len(xs)))(*xs))


def check_with_gradient(function, *args, **options):
    check(lambda a: with_gradient(a(function)), *args, **options)


@pytest.mark.parametrize("name", ONE_AXIS + SEVERAL_AXES + COSINE)
def test_a_transform_and_its_gradient(name):
    check_with_gradient(partial(jax_function(name), **resizing(name)), operand(name))


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", ONE_AXIS + SEVERAL_AXES + COSINE)
def test_the_options_of_a_transform(name):
    if name[-1] in "2n":
        options = [{}, {"s": [3, 8]}, {"axes": [-1, 0]}, {"s": (5, 5), "axes": (1, 2)}]
    else:
        options = [{}, {"n": 3}, {"n": 2, "axis": -3}, {"axis": 0}]
    norms = [None, "backward", "ortho", None if name in COSINE else "forward"]
    calls = [partial(jax_function(name), norm=n, **o) for n, o in zip(norms, options, strict=True)]
    check_function(lambda x: [call(x) for call in calls], operand(name))


@each_combination(
    name=["fft", "rfft", "irfft", "hfft", "dct", "idctn"],
    dtype=["bool", "int8", "int32", "float32", "float64", "complex128"],
    quick=[("fft", "float32"), ("rfft", "int32"), ("irfft", "complex128"), ("dct", "float64")],
)
def test_the_types_of_a_transform(x64, name, dtype):
    if (name, dtype) != ("rfft", "complex128"):
        x = random((4, 6), dtype)
        text = check_function(jax_function(name), x, route=None)
        assert "stablehlo.fft" not in text


ODD_SPELLINGS = {
    "keywords": lambda x: jnp.fft.fft(norm="forward", a=x, axis=0),
    "positions": lambda x: jnp.fft.irfftn(x, (4, 5), (0, 1), "ortho"),
    "an early import": imported_early,
    "NumPy's integers": lambda x: jnp.fft.fft(x, np.int64(5), np.int32(0)),
    "an array of lengths": lambda x: jnp.fft.fftn(x, np.array([2, 3])),
    "an iterator of lengths": lambda x: jnp.fft.fftn(x, iter([2, 3])),
    "a range of axes": lambda x: jnp.fft.fftn(x, axes=range(1, 3)),
    "no axis": lambda x: jnp.fft.fft(x, axis=None),
    "four axes": lambda x: jnp.fft.rfftn(x.reshape(3, 2, 2, 6)),
    "a weak type": lambda x: jnp.fft.fft(lax.full(x.shape, 2.0)) + x,
    "a constant": lambda x: jnp.fft.fft(np.arange(6.0)) + x,
    "one length": lambda x: jax.scipy.fft.dctn(x, s=(5,), norm="ortho"),
    "a complex DCT": lambda x: jax.scipy.fft.idct(x * (1 + 2j), 2, 4, 0),
    "lax.fft": lambda x: lax.fft(x + 0j, lax.FftType.FFT, (4, 6)),
    "lax.fft, inverse": lambda x: lax.fft(x + 1j, "IFFT", (6,)),
    "lax.fft, to a half": lambda x: lax.fft(x, "RFFT", (3, 4, 6)),
    "lax.fft, from a half": lambda x: lax.fft(x * (1 + 2j), "IRFFT", (4, 11)),
}


@pytest.mark.parametrize("name", ODD_SPELLINGS)
def test_an_odd_spelling(name):
    check_function(ODD_SPELLINGS[name], random((3, 4, 6), "float32"))


@pytest.mark.parametrize("name", sweep([], [name for name in ODD_SPELLINGS if "lax" in name]))
def test_the_gradient_of_a_bare_fft(name):
    check_with_gradient(ODD_SPELLINGS[name], random((3, 4, 6), "float32"))


@pytest.mark.parametrize(
    "function",
    [
        partial(jnp.fft.fftn, axes=()),
        lambda x: jnp.fft.fft(x[:0]),
        lambda x: jnp.fft.fftn(x[0, 0]),
        lambda x: jnp.fft.irfft(x[:, :2], 1),
        lambda x: lax.fft(x, "FFT", ()),
        lambda x: lax.cumprod(x[:0]),
        lambda x: jnp.cumsum(x[:1], 0),
        lambda x: lax.associative_scan(jnp.add, x[:0], axis=1),
        lambda x: lax.associative_scan(jnp.add, x[:1]),
        lambda x: jax.scipy.signal.fftconvolve(x[0, 0], x[1, 1]),
    ],
)
def test_a_call_with_nothing_to_compute(function):
    check_function(function, signal(), route=None)


@pytest.mark.parametrize("name", ONE_AXIS + SEVERAL_AXES + COSINE)
def test_a_transform_lowers_to_the_operations_of_the_direct_function(name):
    functions = jaxgpu.accelerate(jax_function(name)), getattr(jaxgpu, name)
    losses = (loss_of(partial(function, **resizing(name))) for function in functions)
    programs = map(jax.value_and_grad, losses)
    accelerated, direct = (operations(lowered(each, operand(name))) for each in programs)
    assert accelerated == direct


@each_combination(
    mode=["full", "same", "valid"],
    axes=[None, 1, (0, -2)],
    dtype=["float32", "complex64"],
    quick=[("full", None, "float32"), ("same", 1, "complex64"), ("valid", (0, -2), "float32")],
)
def test_fftconvolve_and_its_gradient(mode, axes, dtype):
    x, y = random((3, 9, 4), dtype), random((3, 4, 4), "float32", 1)
    check_with_gradient(partial(jax.scipy.signal.fftconvolve, mode=mode, axes=axes), x, y)


@pytest.mark.parametrize("mode", ["same", "valid"])
def test_fftconvolve_with_a_longer_second_operand(mode):
    x, y = np.arange(4, dtype="int32"), random(9, "float32")
    check_function(lambda x, y: jax.scipy.signal.fftconvolve(in2=y, in1=x, mode=mode), x, y)


def test_functions_that_jax_builds_on_its_transforms():
    def function(x):
        spectrum = jax.scipy.signal.welch(x, nperseg=8, noverlap=0)[1]
        return spectrum, jax.scipy.signal.convolve(x, x[:2, :3], method="fft")

    assert "stablehlo.fft" not in check_function(function, signal((2, 32)), route=None)


CUMULATIVE = {
    "jnp.cumsum": jnp.cumsum,
    "jnp.cumprod": partial(jnp.cumprod, axis=0),
    "lax.cumsum": partial(lax.cumsum, axis=1, reverse=True),
    "lax.cumprod": lambda x: lax.cumprod(operand=x, reverse=True, axis=1),
    "lax.cumlogsumexp": lambda x: lax.cumlogsumexp(x, 1, True),
    "methods": lambda x: jnp.asarray(x).cumsum(0).cumprod(-1),
    "nancumsum": lambda x: jnp.nancumsum(jnp.where(x > 1.2, jnp.nan, x), 1),
    "nancumprod": lambda x: jnp.nancumprod(jnp.where(x > 1.2, jnp.nan, x), 1),
    "cumulative_sum": partial(jnp.cumulative_sum, axis=1, include_initial=True),
    "cumulative_prod": partial(jnp.cumulative_prod, axis=1, include_initial=True),
    "add.accumulate": jnp.add.accumulate,
    "multiply.accumulate": partial(jnp.multiply.accumulate, axis=1),
    "zeros in a product": lambda x: lax.cumprod(jnp.where(x < 0.9, x - x * 1, x), 1),
    "a widening sum": lambda x: jnp.cumsum((64 * x).astype("int8"), 1, dtype="int32") * x,
    "a complex product": lambda x: jnp.cumprod(x * (1 + 0.5j), 1),
    "a weak type": lambda x: lax.cumprod(lax.full(x.shape, 1.5), 1) * lax.cumsum(x),
}


@pytest.mark.parametrize("name", sweep(list(CUMULATIVE)[:6], list(CUMULATIVE)[6:]))
def test_a_cumulative_function_and_its_gradient(name):
    check_with_gradient(CUMULATIVE[name], signal((3, 5)))


def test_the_weak_types_of_a_derivative():
    def function(x):
        return lax.cumprod(lax.broadcast(x, [4])), lax.cumsum(lax.broadcast(x, [4]))

    check(lambda a: lambda x: (a(function)(x), jax.jvp(a(function), [x], [x])), 1.5)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint32", "float16", "bfloat16"])
def test_the_types_of_the_cumulative_functions(dtype):
    def function(x):
        extrema = () if dtype == "bool" else (lax.cummax(x, 1), lax.cummin(x, 0, reverse=True))
        return jnp.cumsum(x, 1), jnp.cumprod(x, 1), jnp.cumsum(x, dtype="float32"), *extrema

    check_function(function, random((3, 5), dtype), tolerance=2e-2)


def test_a_narrowing_cast_before_a_sum_rounds():
    x = np.full(8, 1.7, "float32")
    check_function(lambda x: (jnp.cumsum(x, dtype="int32"), jnp.cumsum(x * 99, dtype=bool)), x)


@pytest.mark.parametrize("dtype", ["float8_e4m3fn", "float8_e5m2"])
def test_a_type_without_kernels_stays_with_xla(dtype):
    x = np.ones(4, jnp.dtype(dtype))
    check_function(lambda x: (lax.cumsum(x), lax.cumprod(x)), x, route=XLA)


@pytest.mark.parametrize("name", ["cumsum", "cumprod", "cummax", "cummin", "cumlogsumexp"])
def test_infinities_and_nans(name):
    inf, nan = np.inf, np.nan
    x = np.array([[-inf, -inf, 1, 2], [1, inf, inf, 2], [1, nan, 3, 2], [1, inf, -inf, 0]], "f4")
    check_function(partial(getattr(lax, name), axis=1), x)


def test_the_gradient_of_cumlogsumexp_with_masked_elements():
    x = np.array([[0, -np.inf, 1, -np.inf, 2], [-np.inf, 1, 1, 2, -np.inf]], "float32")
    function = lambda x: jnp.exp(lax.cumlogsumexp(x, 1)).sum()  # noqa: E731
    check(lambda a: jax.grad(a(function)), x)


@each_combination(
    function=[
        partial(lax.cummax, axis=1),
        partial(lax.cummin, axis=1, reverse=True),
        partial(lax.associative_scan, jnp.maximum, axis=1),
    ],
    inside=[False, True],
    quick=[],
)
def test_an_extremum_keeps_jax_s_gradient_at_ties_in_any_place(function, inside):
    x, loss = np.round(signal((3, 7))), loss_of(function)
    placement = (lambda a: a(jax.grad(loss))) if inside else (lambda a: jax.grad(a(loss)))
    check(placement, x, route=None)


def test_an_extremum_keeps_jax_s_gradient_at_ties():
    def loss(x):
        return (lax.cummax(x) + 2 * lax.associative_scan(jnp.minimum, x)).sum()

    check(lambda a: a(jax.grad(loss)), np.ones(4, "float32"), route=None)
    check_eagerly(lambda a: a(jax.grad(loss)), np.ones(4, "float32"), route=None)
    check_function(loss, np.ones(4, "float32"), route=OURS)


BAD_CALLS = [
    lambda x: jnp.fft.fft(x, axis=2),
    lambda x: jnp.fft.fft(x, n=-1),
    lambda x: jnp.fft.fft(x, n=2.5),
    lambda x: jnp.fft.fft(x, n=x[0, 0].astype(int)[None]),
    lambda x: jnp.fft.fft(x, axis=[0]),
    lambda x: jnp.fft.fft(x, norm="unitary"),
    lambda x: jnp.fft.fft(x, out=x),
    lambda x: jnp.fft.fft(),
    lambda x: jnp.fft.fft([1.0, 2.0]),
    lambda x: jnp.fft.fft(np.array(["a"])),
    lambda x: jnp.fft.rfft(x + 1j),
    lambda x: jnp.fft.fft2(x, axes=[0]),
    lambda x: jnp.fft.fftn(x, axes=[0, 0]),
    lambda x: jnp.fft.fftn(x, s=iter([2]), axes=(0, 1)),
    lambda x: jax.scipy.fft.dct(x, type=3),
    lambda x: jax.scipy.fft.dct(x, norm="forward"),
    lambda x: jax.scipy.signal.fftconvolve(x, x[0]),
    lambda x: jax.scipy.signal.fftconvolve(x, x[:1], axes=1),
    lambda x: jax.scipy.signal.fftconvolve(x, x.T, "valid"),
    lambda x: jax.scipy.signal.fftconvolve(x, x, "causal"),
    lambda x: lax.cumprod(x, axis=-1),
    lambda x: lax.cumprod(x, axis=2),
    lambda x: lax.cumprod(x > 0),
    lambda x: lax.associative_scan(None, x),
    lambda x: lax.associative_scan(jnp.add, x, axis=2),
    lambda x: lax.associative_scan(jnp.add, x, axis=None),
    lambda x: lax.associative_scan(jnp.add, x, reverse=True, axis=-1),
    lambda x: lax.associative_scan(jnp.add, x, method="auto"),
    lambda x: lax.associative_scan(jnp.add),
    lambda x: lax.associative_scan(jnp.add, ()),
    lambda x: lax.associative_scan(jnp.add, [1.0, 2.0]),
    lambda x: lax.associative_scan(lambda a, b: a, (x, x[1:])),
    lambda x: lax.associative_scan(lambda a, b: a.missing, x),
    lambda x: lax.associative_scan(lambda a, b: (a + b).astype(int), x),
]


@pytest.mark.parametrize("call", BAD_CALLS)
@pytest.mark.parametrize("run", [jax.eval_shape, lambda f, x: f(x)], ids=["traced", "eager"])
def test_a_bad_call_raises_jax_s_own_error(call, run):
    def error(function):
        with pytest.raises(Exception) as caught:  # noqa: PT011
            run(function, jnp.asarray(signal()))
        return caught.type, str(caught.value).partition("\n")[0]

    assert error(jaxgpu.accelerate(call)) == error(plain(call))


_RFFTS = pytest.mark.parametrize(
    "rfft",
    [jaxgpu.rfft, jaxgpu.accelerate(lambda x: jnp.fft.rfft(x))],
    ids=["direct", "accelerated"],
)


@_RFFTS
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_numpy_buffer_may_change_between_calls(rfft, dtype):
    def bank():
        buffer, sums = np.zeros(64, dtype), []
        for width in (1, 2, 3):
            buffer[:width] = 1
            sums.append(rfft(buffer)[0].real)
        return jnp.stack(sums)

    assert jax.jit(bank)().tolist() == [1, 2, 3]


@_RFFTS
def test_a_numpy_constant_follows_the_64_bit_mode(rfft):
    window = np.hanning(64)
    function = jax.jit(lambda: rfft(window))
    assert function().dtype == "complex64"
    with jax.enable_x64(True):
        np.testing.assert_allclose(function(), np.fft.rfft(window), atol=1e-13)

"""These tests compare with SciPy the functions that are built from filters and convolutions."""

import jax
import numpy as np
import pytest
from scipy import signal

import jaxgpu
from tests.checks import assert_close, platform, programs_of, random
from tests.filter.oracles import stable
from tests.sweeps import each_combination, sweep

pytestmark = pytest.mark.usefixtures("any_platform")


def run_filters(function, *args):
    """Checks each call's route. `run_kernels` would refuse XLA's tiny sum of a steady state."""
    assert len(programs_of(function, *args, target=platform())) >= 2
    return jax.jit(function)(*args)


@each_combination(
    padtype=["odd", "even", "constant", None],
    padlen=[None, 0, 70],
    axis=[0, -1],
    quick=[("odd", None, -1), ("even", 70, 0), ("constant", None, 0), (None, None, -1)],
)
def test_zero_phase_filters_have_scipys_ends_under_a_large_mean(padtype, padlen, axis):
    x, options = 1000 + random((90, 80), "float32"), {"padtype": padtype, "padlen": padlen}
    sos, (b, a) = (signal.butter(3, 0.02, "high", output=form) for form in ("sos", "ba"))
    expected = signal.sosfiltfilt(sos, x.astype(float), axis, **options)
    assert_close(
        run_filters(lambda x: jaxgpu.sosfiltfilt(sos, x, axis, **options), x), expected, 1e-6
    )
    expected = signal.filtfilt(b, a, x.astype(float), axis, **options)
    assert_close(
        run_filters(lambda x: jaxgpu.filtfilt(b, a, x, axis, **options), x), expected, 1e-6
    )


@pytest.mark.parametrize("padtype", sweep(["odd"], ["even", "constant"]))
def test_traced_first_order_sections_shorten_the_padding_as_known_ones_do(padtype):
    sos, x = signal.butter(5, 0.05, output="sos").astype("float32"), random((2, 60), "float32")
    got = run_filters(lambda sos, x: jaxgpu.sosfiltfilt(sos, x, padtype=padtype), sos, x)
    assert_close(got, signal.sosfiltfilt(sos.astype(float), x.astype(float), padtype=padtype), 1e-6)


def test_a_zero_phase_filter_whose_first_gain_is_too_small_for_float32():
    sos, x = signal.butter(16, 2e-4, output="sos"), 3 + random(40000, "float32")
    assert not sos[0, :3].astype("float32").any()
    assert_close(jaxgpu.sosfiltfilt(sos, x), signal.sosfiltfilt(sos, x.astype(float)), 1e-6)


@pytest.mark.parametrize(
    ("design", "irlen", "axis"),
    sweep(
        [(signal.butter(4, 0.02), None, 0), (signal.ellip(3, 1, 40, 0.3), 60, 1)],
        [
            (([1.0, 2, 3], [2.0]), None, 1),
            (([3.0], [2.0]), None, 0),
            (signal.butter(1, 0.1), 150, 0),
        ],
    ),
)
def test_gustafssons_method(design, irlen, axis):
    x = 2 + random((300, 200), "float32")
    expected = signal.filtfilt(*design, x.astype(float), axis, method="gust", irlen=irlen)
    assert_close(jaxgpu.filtfilt(*design, x, axis, method="gust", irlen=irlen), expected, 2e-6)


@pytest.mark.exhaustive
def test_gustafssons_method_maps_over_filters_without_64_bit_mode():
    b, a = np.float32([signal.butter(3, cut_off) for cut_off in (0.02, 0.3)]).swapaxes(0, 1)
    x = random(300, "float32")
    got = jax.vmap(lambda b, a: jaxgpu.filtfilt(b, a, x, method="gust"))(b, a)
    for y, *design in zip(got, b.astype(float), a.astype(float), strict=True):
        assert_close(y, signal.filtfilt(*design, x.astype(float), method="gust"), 2e-6)


def exported(function, shape):
    given = jax.ShapeDtypeStruct(jax.export.symbolic_shape(shape), "float32")
    return jax.export.export(jax.jit(function), platforms=["cpu"])(given)


@pytest.mark.parametrize("shape", sweep(["lines, 40"], ["2, n + 20"]))
def test_a_zero_phase_filter_takes_symbolic_shapes_without_64_bit_mode(shape, on_cpu):
    sos, x = signal.butter(2, 0.1, output="sos"), random((2, 40), "float32")
    got = exported(lambda x: jaxgpu.sosfiltfilt(sos, x), shape).call(x)
    assert_close(got, signal.sosfiltfilt(sos, x.astype(float)), 1e-6)


def test_gustafssons_method_says_what_a_symbolic_length_needs():
    with pytest.raises(NotImplementedError, match="64-bit mode for the symbolic length"):
        exported(lambda x: jaxgpu.filtfilt([1], [2, 1], x, method="gust"), "n + 20")


def test_a_finite_zero_phase_filter():
    taps, x = signal.firwin(41, 0.3), 5 + random((400, 3), "float32")
    assert_close(jaxgpu.filtfilt(taps, 2, x, 0), signal.filtfilt(taps, 2, x.astype(float), 0), 2e-6)


@pytest.mark.parametrize("is_traced", [False, True])
def test_steady_states(is_traced):
    sos = signal.cheby1(6, 1, 0.01, output="sos").astype("float32")
    b, a = np.split(stable(1, 5, "complex64")[0], 2)
    run = jax.jit if is_traced else lambda f: f
    assert_close(run(jaxgpu.sosfilt_zi)(sos), signal.sosfilt_zi(sos.astype(float)), 2e-7)
    expected = signal.lfilter_zi(b[:3].astype(complex), a.astype(complex))
    assert_close(run(jaxgpu.lfilter_zi)(b[:3], a), expected, 2e-7)


def test_the_steady_state_drops_leading_zeros():
    assert_close(jaxgpu.lfilter_zi([1, 2], [0, 2, 1]), signal.lfilter_zi([1, 2], [2.0, 1]), 1e-7)


LONG = {
    "a gain": ([3.0], [2.0]),
    "finite": (signal.firwin(50, 0.2), [2.0]),
    "comb": signal.iircomb(50, 30, fs=2000),
    "a long numerator": (signal.firwin(45, 0.2), [2.0, -1.0, 0.5]),
    "a long denominator": np.split(stable(1, 36)[0], 2),
    "two echoes": ([1.0], np.r_[1, np.zeros(39), 0.4, np.zeros(19), -0.3]),
}


@each_combination(
    name=list(LONG),
    cut=[7, 133],
    quick=[("a gain", 7), ("finite", 7), ("comb", 133), ("a long numerator", 133)],
)
def test_a_stream_in_pieces_through_a_filter_with_a_long_state(name, cut):
    (b, a), x = LONG[name], random((2, 301, 3), "float32")
    zi = random((1, max(len(b), len(a)) - 1, 3), "float32", 1)
    first, middle = jaxgpu.lfilter(b, a, x[:, :cut], 1, zi)
    second, last = jaxgpu.lfilter(b, a, x[:, cut:], 1, middle)
    y, zf = signal.lfilter(b, a, x.astype(float), 1, zi.astype(float))
    assert_close(np.concatenate([first, second], 1), y, 2e-6)
    assert_close(last, zf, 2e-6)


def test_a_zero_phase_comb():
    design, x = LONG["comb"], random(1013, "float32")
    assert_close(jaxgpu.filtfilt(*design, x), signal.filtfilt(*design, x.astype(float)), 1e-6)


def test_a_finite_filter_goes_to_the_convolution():
    x, taps = jax.ShapeDtypeStruct((4, 5000), "float32"), signal.firwin(50, 0.2)
    convolution = programs_of(lambda x: jaxgpu.fftconvolve(x, taps[None], "causal", 1), x)
    assert programs_of(lambda x: jaxgpu.lfilter(taps, 1, x), x) == convolution

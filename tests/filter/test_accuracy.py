"""These tests hold the filters to SciPy's accuracy, over its designers and on hard filters."""

import itertools

import jax
import numpy as np
import pytest
from scipy import signal

import jaxgpu
from tests.checks import assert_close, random, run_kernels
from tests.filter.oracles import DESIGNERS, error
from tests.sweeps import each_combination, sweep

pytestmark = pytest.mark.filterwarnings("ignore::scipy.signal.BadCoefficients")
on_every_platform = pytest.mark.usefixtures("every_platform")

CUT_OFFS = (1e-4, 1e-3, 0.02, 0.25, 0.49)  # These are fractions of the sampling rate.
SIGNAL = 0.5 + random(20011, "float32")


def for_orders(orders, quick):
    """Repeats a test for each order. The emulator takes seconds for one, so it is never quick."""
    routes = each_combination(
        route=["kernels", "on_cpu"], order=orders, quick=[("on_cpu", n) for n in quick]
    )
    return lambda test: routes(pytest.mark.usefixtures("on_route")(test))


@pytest.fixture
def on_route(route, request):
    request.getfixturevalue(route)


def designs(order, output):
    for designer, cut_off, kind in itertools.product(DESIGNERS.values(), CUT_OFFS, ("low", "high")):
        yield designer(order, cut_off, kind, fs=1, output=output)
    for designer, cut_off in itertools.product(DESIGNERS.values(), CUT_OFFS * (order % 2 == 0)):
        yield designer(order // 2, [0.9 * cut_off, cut_off], "bandstop", fs=1, output=output)


def assert_as_good_as_the_loop(got, function, *coefficients):
    """Applies the rule for float32, wherever the rounded filter has a finite result."""
    with np.errstate(all="ignore"):
        exact = function(*(c.astype(float) for c in coefficients), SIGNAL.astype(float))
        if not 1e-30 < abs(exact).max() < 1e30:
            return 0
        loop = error(function(*coefficients, SIGNAL), exact)
    assert error(got, exact) <= max(2e-6, np.nan_to_num(loop, nan=np.inf))
    return 1


@for_orders(range(1, 17), quick=[3, 12])
def test_sections_in_float32(order):
    every = np.array(list(designs(order, "sos")), "float32")
    got = run_kernels(jax.vmap(jaxgpu.sosfilt, (0, None)), every, SIGNAL)
    pairs = zip(np.asarray(got), every, strict=True)
    assert sum(assert_as_good_as_the_loop(y, signal.sosfilt, sos) for y, sos in pairs) >= 40


@for_orders(range(1, 17), quick=[4])
def test_transfer_functions_in_float32(order):
    b, a = np.array(list(designs(order, "ba")), "float32").swapaxes(0, 1)
    got = np.asarray(run_kernels(jax.vmap(jaxgpu.lfilter, (0, 0, None)), b, a, SIGNAL))
    checked = (
        assert_as_good_as_the_loop(y, signal.lfilter, *ba) for y, *ba in zip(got, b, a, strict=True)
    )
    assert sum(checked) >= 8


@for_orders([1, 2, 3, 5, 8, 12, 16], quick=[16])
def test_sections_in_float64_keep_their_precision_without_64_bit_mode(order):
    for sos in designs(order, "sos"):
        expected = signal.sosfilt(sos, SIGNAL.astype(float))
        assert_close(jaxgpu.sosfilt(sos, SIGNAL), expected, 1e-7)


@for_orders([2, 3, 4, 6, 8, 12, 16], quick=[])
def test_float64_is_about_as_accurate_as_scipys_loop(order, x64):
    x = SIGNAL.astype(float)
    for b, a in designs(order, "ba"):
        with np.errstate(all="ignore"):
            exact = signal.lfilter(b.astype(np.longdouble), a, x)
            loop = error(signal.lfilter(b, a, x), exact)
        if loop < 1e-3 and abs(exact).max() < 1e30:
            assert error(jaxgpu.lfilter(b, a, x), exact) < max(2e-15, 10 * loop)


HARD = {
    "a 20 Hz low-pass": signal.butter(2, 20, fs=48000),
    "a notch": signal.iirnotch(50, 30, fs=48000),
    "a peak": signal.iirpeak(5, 100, fs=48000),
    "a double pole": ([1e-6, 0, 0], np.poly([0.999, 0.999])),
    "a double pole at minus one": ([1, 0, 0], [1, 2, 1]),
    "two real poles": ([1, 0.5, 0], np.poly([0.9999, -0.3])),
    "an oscillator": ([1, 0, 0], [1, -2 * np.cos(0.001), 1]),
    "an integrator": ([0, 0, 1], [1, -1, 0]),
    "two integrators": ([1, 0, 0], [1, -2, 1]),
    "a growing oscillator": ([1, 0, 0], [1, -1.9, 1.0002]),
    "reciprocal poles": ([1, 0, 0], np.poly([1.0001, 1 / 1.0001])),
    "no poles": ([1, 2, 3], [2, 0, 0]),
}


@on_every_platform
def test_hard_biquads():
    for name, (b, a) in HARD.items():
        expected = signal.lfilter(b, a, SIGNAL.astype(float))
        assert error(jaxgpu.sosfilt(np.r_[b, a], SIGNAL), expected) < 1e-7, name


@on_every_platform
def test_a_transfer_function_whose_states_cancel_to_ten_digits():
    b, a = signal.butter(8, 0.012)
    exact = signal.lfilter(b.astype(np.longdouble), a, SIGNAL)
    loop = error(signal.lfilter(b, a, SIGNAL), exact)
    assert error(jaxgpu.lfilter(b, a, SIGNAL), exact) < 3 * loop < 1e-3


@pytest.mark.parametrize("dtype", sweep(["float32"], ["complex64"]))
def test_a_subnormal_gain_is_kept(any_platform, dtype):
    sos, x = signal.butter(12, 4e-4, output="sos").astype("float32"), 1 + SIGNAL
    assert 0 < sos[0, 0] < np.finfo("float32").tiny
    expected = signal.sosfiltfilt(sos.astype(float), x.astype(float), padlen=5000)
    got = jax.jit(lambda sos: jaxgpu.sosfiltfilt(sos, x, padlen=5000))(sos.astype(dtype))
    assert_close(got, expected, 1e-6)


@pytest.mark.exhaustive
def test_a_subnormal_gain_is_kept_in_a_tangent_and_for_a_wider_signal(any_platform):
    sos = np.array([[1e-40, 0, 0, 1, -0.5, 0], [1e30, 0, 0, 1, 0.5, 0]], "float32")
    x, change = SIGNAL[:50], sos * np.float32([[0], [1]]) * (np.arange(6) < 3)
    expected = signal.sosfilt(sos.astype(float), x.astype(float))
    assert error(jax.jvp(lambda sos: jaxgpu.sosfilt(sos, x), [sos], [change])[1], expected) < 1e-7
    with jax.enable_x64(True):
        assert error(jax.jit(jaxgpu.sosfilt)(sos, x.astype(float)), expected) < 1e-14


@for_orders([3, 5, 8, 16], quick=[8])
def test_combs(order):
    for kind in ("notch", "peak"):
        b, a = signal.iircomb(1, 3000, kind, fs=order)
        assert_close(jaxgpu.lfilter(b, a, SIGNAL), signal.lfilter(b, a, SIGNAL.astype(float)), 1e-7)


@on_every_platform
@pytest.mark.parametrize("length", sweep([70_001], [2_200_000]))
def test_a_long_memory_reaches_across_a_long_line(length):
    b, a = HARD["an oscillator"]
    x = random(length, "float32")
    assert_close(jaxgpu.sosfilt(np.r_[b, a], x), signal.lfilter(b, a, x.astype(float)), 1e-7)


@on_every_platform
def test_an_unstable_filter_leaves_zeros_alone():
    x = np.zeros_like(SIGNAL)
    x[-20] = 1
    expected = signal.lfilter([1], [1, -1, -1], x.astype(float))
    np.testing.assert_array_equal(jaxgpu.sosfilt([1, 0, 0, 1, -1, -1], x), expected)


@on_every_platform
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_value_that_is_not_finite_reaches_only_later_steps(value):
    sos, x = signal.butter(2, 0.1, output="sos"), SIGNAL.copy()
    x[4100] = value
    y = np.asarray(jaxgpu.sosfilt(sos, x))
    np.testing.assert_array_equal(y[:4100], np.asarray(jaxgpu.sosfilt(sos, SIGNAL))[:4100])
    assert not np.isfinite(y[4100:]).any()

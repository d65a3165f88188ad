"""These tests check that products and recurrences keep the range and accuracy of a plain loop."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.signal
from jax import lax

import jaxgpu
from jaxgpu._measure import precise, relative_error
from jaxgpu._scan.cpu.tuning import Tuning as CpuTuning
from jaxgpu._scan.cuda.tuning import Tuning as CudaTuning
from jaxgpu._scan.distributed import shard_total
from jaxgpu._scan.params import ScanParams
from jaxgpu._scan.primitive.recurrence import LAST_STATE
from tests.checks import assert_close, random, run_kernels, run_route
from tests.scan import oracles
from tests.sweeps import sweep


@pytest.fixture
def short_chunks(tune):
    """Makes the planners cut small arrays into many tiles on a GPU, and many chunks on the CPU."""
    on_cpu = CpuTuning(task_bytes=1024, three_pass_speed_up=0, least_chunk_steps=160)
    tune(CudaTuning(tile_bytes=8192), on_cpu)


def assert_each_close(got, expected, dtype, roundings):
    """Compares every element on its own scale, since a norm would see only the largest ones."""
    error = abs(precise(got) - expected)
    assert (error <= roundings * np.finfo(dtype).eps * abs(expected)).all()


def test_the_range_of_short_products(every_route):
    rows = np.array([[1e-20, 1e20, 1e20], [1e20, 1e-20, 1e-20]], "float32")
    y = run_route(partial(jaxgpu.cumprod, axis=1), rows)
    np.testing.assert_allclose(y, [[1e-20, 1, 1e20], [1e20, 1, 1e-20]], 1e-6)


@pytest.mark.parametrize("gate", [3, np.finfo("float32").max])
@pytest.mark.parametrize("length", [1000, 100_000])
def test_a_zero_stays_zero(every_route, gate, length):
    x = np.array([0, *[gate] * (length - 1)], "float32")
    np.testing.assert_array_equal(run_route(jaxgpu.cumprod, x), np.zeros(length))


def test_a_zero_state_waits_under_growing_gates(every_route):
    b = np.array([0] * 4190 + [1] * 10, "float32")
    h = run_route(partial(jaxgpu.linear_recurrence, 1.05), b)
    np.testing.assert_allclose(h, scipy.signal.lfilter([1], [1, -1.05], b), 1e-6)


@pytest.mark.parametrize("gate", [1.5, float(jnp.finfo("bfloat16").max)])
def test_a_zero_state_waits_in_half_precision(every_kernel, gate):
    b = np.zeros((30_000, 2), jnp.bfloat16)
    b[-1] = 1
    np.testing.assert_array_equal(run_kernels(partial(jaxgpu.linear_recurrence, gate), b), b)


def test_a_zero_cotangent_waits_under_growing_gates(any_route):
    def loss(b):
        return jaxgpu.linear_recurrence(1.05, b)[:10].sum()

    gradient = run_route(jax.grad(loss), random(8400, "float32"))
    expected = np.pad(np.cumsum(1.05 ** np.arange(10))[::-1], (0, 8390))
    np.testing.assert_allclose(gradient, expected, 1e-6)


def swinging(shape, dtype, seed=0):
    """Returns gates whose running product along axis 1 sweeps the normal numbers.

    It moves both slowly and in leaps. The product of some consecutive gates reaches the square of
    the largest number, and that of others reaches the square of the smallest.
    """
    rng, most = np.random.default_rng(seed), np.finfo(dtype).maxexp - 30
    speeds = np.repeat(rng.choice([0.02, 0.3, 1], shape)[:, ::50], 50, 1)[:, : shape[1]]
    path = np.rint(most * np.sin(np.cumsum(speeds * rng.uniform(0, 0.9, shape), 1)))
    sizes = np.exp2(np.diff(path + rng.uniform(-1, 1, shape), axis=1, prepend=0))
    phases = random(shape, dtype, seed)
    return (sizes * phases / abs(phases)).astype(dtype)


def loop(a, b):
    """Returns the states of a recurrence along axis 1, from a loop in higher precision."""
    a, h = np.broadcast_to(precise(a), b.shape), precise(b).copy()
    for t in range(1, b.shape[1]):
        h[:, t] += a[:, t] * h[:, t - 1]
    return h


@pytest.mark.usefixtures("x64", "short_chunks")
@pytest.mark.parametrize(
    ("dtype", "shape", "method", "reverse"),
    sweep(
        [
            ("float32", (2, 3001, 1), "auto", False),
            ("float32", (90, 70, 1), "auto", True),
            ("complex128", (2, 900, 2), "three_pass", False),
        ],
        [
            ("float32", (1, 1500, 3), "three_pass", True),
            ("complex64", (1, 700, 70), "auto", False),
            ("float64", (1, 3001, 1), "single_pass", True),
        ],
    ),
)
def test_states_that_sweep_the_range(every_kernel, dtype, shape, method, reverse):
    a, b = swinging(shape, dtype), np.zeros(shape, dtype)
    b[:, 0] = a[:, 0]
    order = np.s_[:, :: -1 if reverse else 1]
    options = {"axis": 1, "reverse": reverse, "method": method}

    def both(a, b):
        return jaxgpu.cumprod(a, **options), jaxgpu.linear_recurrence(a, b, **options)

    for y in run_kernels(both, a[order], b[order]):
        assert_each_close(np.asarray(y)[order], loop(a, b), dtype, 2 * shape[1] ** 0.5)


@pytest.mark.usefixtures("x64", "on_reference")
@pytest.mark.parametrize("dtype", ["complex64", "float64"])
def test_the_references_sweep_the_range(dtype):
    a, b = swinging((3, 60, 1), dtype), np.zeros((3, 60, 1), dtype)
    b[:, 0] = a[:, 0]
    for y in jaxgpu.cumprod(a, 1), jaxgpu.linear_recurrence(a, b, axis=1):
        assert_each_close(y, loop(a, b), dtype, 16)


@pytest.mark.usefixtures("short_chunks")
@pytest.mark.parametrize("width", [1, 20])
def test_resets_and_exclusive_products_keep_the_range(every_kernel, width):
    a = swinging((1, 2000, width), "float32")
    a, resets = np.concatenate([a[:, :777], a], 1), np.arange(2777)[:, None] == 777
    y = run_kernels(partial(jaxgpu.cumprod, axis=1, exclusive=True, resets=resets), a)
    expected = oracles.cumulative("cumprod", a[:, 777:], 1, exclusive=True)
    assert_each_close(y, np.concatenate([expected[:, :777], expected], 1), "float32", 100)


def test_a_product_keeps_its_infinities_and_the_sign_of_its_zeros(every_kernel):
    x = -np.ones((3, 5000), "float32")
    x[:, 100] = 0, np.inf, np.nan
    y, expected = np.asarray(run_kernels(partial(jaxgpu.cumprod, axis=1), x)), np.cumprod(x, 1)
    np.testing.assert_array_equal(y, expected)
    np.testing.assert_array_equal(np.signbit(y[:2]), np.signbit(expected[:2]))


def test_a_tone_matches_the_power_of_its_rounded_gate(every_route):
    gate, b = np.complex64(np.exp(2j * np.pi * 440 / 44100)), np.zeros(441000, "complex64")
    b[0] = 1
    h = run_route(jaxgpu.linear_recurrence, gate, b)
    assert abs(h - complex(gate) ** np.arange(441000)).max() < 1e-4


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize(
    ("gate", "dtype", "width"),
    sweep(
        [(0.9999 * np.exp(0.3j), "complex64", 1), (0.999, "float32", 17)],
        [(0.9999 * np.exp(0.3j), "complex128", 1), (0.9999, "float32", 1), (-0.99, "float32", 2)],
    ),
)
def test_a_long_memory_drifts_no_more_than_a_loop(every_route, gate, dtype, width):
    b = random((65536 // width, width), dtype)
    a = np.full(b.shape, gate, dtype)
    exact = scipy.signal.lfilter([1], [1, -precise(a)[0, 0]], precise(b), axis=0)
    _, looped = lax.scan(lambda h, x: (x[0] * h + x[1],) * 2, b[0] * 0, (a, b))
    h = run_route(jaxgpu.linear_recurrence, a, b)
    assert_close(h, exact, 1.5 * relative_error(looped, exact))


@pytest.mark.parametrize("gate", sweep([np.float32(0.99999)], [np.complex64(np.exp(0.3j))]))
def test_a_long_product_of_one_gate_does_not_drift(every_kernel, gate):
    x, exact = np.full(3 * 2**20, gate), precise(gate) ** np.arange(1, 3 * 2**20 + 1)
    assert_close(run_kernels(jaxgpu.cumprod, x), exact, 1.5 * relative_error(np.cumprod(x), exact))


@pytest.mark.parametrize("shape", [(2**20,), (2**15, 16), (2**12, 80)])
def test_a_large_state_does_not_swallow_small_terms(every_kernel, shape):
    b = np.full(shape, 0.1, "float32")
    h = run_kernels(partial(jaxgpu.linear_recurrence, 1.0), b)
    assert_close(h, np.cumsum(precise(b), 0), 3e-7)


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize(
    ("dtype", "shape", "own"),
    [
        ("float32", (2, 9001, 1), (2, 9001, 1)),
        ("complex64", (40, 7, 3), (40, 7, 1)),
        ("float64", (2, 300, 1100), (1, 1, 1100)),
        ("complex128", (1, 100, 1), (1, 100, 1)),
    ],
)
def test_the_gain_that_a_device_passes_on(every_kernel, dtype, shape, own):
    a, b = 4 * random(own, dtype), np.zeros(shape, dtype)
    scan = ScanParams(axis=1, reverse=True, method="auto")
    total = partial(shard_total, LAST_STATE, scan=scan, transposed=True)
    _, (mantissa, exponent) = run_kernels(total, a, b, None, None)
    product = np.broadcast_to(a, shape).prod(1, np.clongdouble, keepdims=True)
    assert_each_close(mantissa, product * np.ldexp(np.longdouble(1), -exponent), dtype, 1)


@pytest.mark.parametrize("gate", [0.999, jnp.float16(0.999)])
def test_a_gradient_does_not_rest_on_results_that_overflow_float16(any_route, gate):
    def last(a, b):
        return jaxgpu.linear_recurrence(a, b, return_state=True)[1] / 1024

    a, b = float(jnp.asarray(gate)), jnp.full(500, 200, "float16")
    da, db = run_route(jax.grad(last, (0, 1)), gate, b)
    steps = np.arange(500)[::-1]
    assert_close(da, 200 * np.sum(steps * a ** (steps - 1.0)) / 1024, 1e-3)
    assert_close(db, a**steps / 1024, 1e-3)

"""These tests run scans on a GPU, where blocks run side by side and wait for one another."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jaxgpu
from jaxgpu._measure import precise, random_array, random_gates
from jaxgpu._scan.algorithms import Schedule
from tests.checks import assert_close, planned_program, random, run_kernels
from tests.scan import oracles

pytestmark = pytest.mark.gpu

waiting_schedules = pytest.mark.parametrize(
    ("shape", "schedule"),
    [
        ((1, 2**22 + 1, 1), Schedule.LOOK_BACK),
        ((2, 30_001, 67), Schedule.LOOK_BACK),
        ((300, 30_001, 1), Schedule.CHAINED),
        ((4, 1500, 1024), Schedule.CHAINED),
    ],
)


@waiting_schedules
@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_exact_recurrences(x64, shape, schedule, dtype):
    a, b = random(shape, dtype, seed=1) | 1, random(shape, dtype)
    function = functools.partial(jaxgpu.linear_recurrence, axis=1)
    assert planned_program(function, a, b).algorithm is schedule
    h = np.asarray(run_kernels(function, a, b))
    np.testing.assert_array_equal(h[:, 0], b[:, 0])
    np.testing.assert_array_equal(h[:, 1:], a[:, 1:] * h[:, :-1] + b[:, 1:])


@waiting_schedules
def test_bits_repeat(shape, schedule):
    a, b = random_gates(shape, "complex64"), random_array(shape, "complex64")
    function = jax.jit(functools.partial(jaxgpu.linear_recurrence, axis=1))
    assert planned_program(function, a, b).algorithm is schedule
    first = function(a, b)
    assert all(jax.device_get([jnp.array_equal(function(a, b), first) for _ in range(200)]))


@waiting_schedules
def test_flags_are_cleared_when_a_graph_is_replayed(shape, schedule):
    def step(_, x):
        return jaxgpu.linear_recurrence(x | 1, x, axis=1)

    def repeated(x):
        return lax.fori_loop(0, 12, step, x, unroll=4)

    assert planned_program(repeated, jax.ShapeDtypeStruct(shape, "int32")).algorithm is schedule
    options = {"xla_gpu_graph_min_graph_size": 1}
    loop = jax.jit(repeated, compiler_options=options)
    once = jax.jit(lambda x: jaxgpu.linear_recurrence(x | 1, x, axis=1, method="three_pass"))
    for seed in range(4):
        expected = x = jnp.asarray(random(shape, "int32", seed))
        for _ in range(12):
            expected = once(expected)
        assert jnp.array_equal(loop(x), expected)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-6), ("float64", 2e-15)])
@pytest.mark.parametrize("shape", [(2**24,), (2**23, 2)])
@pytest.mark.parametrize(("spread", "mean"), [(1, 0), (1, 1), (0, 0.1)])
@pytest.mark.parametrize("method", ["single_pass", "three_pass"])
def test_the_accuracy_of_long_sums(x64, dtype, tolerance, shape, spread, mean, method):
    x = spread * random(shape, dtype) + mean
    y = run_kernels(lambda x: jaxgpu.cumsum(x, 0, method=method), x)
    # NumPy's own errors would add up over a constant input, so that case is a multiplication.
    expected = np.cumsum(precise(x), 0) if spread else precise(x) * np.cumsum(x != 0, 0)
    assert_close(y, expected, tolerance)


def test_the_accuracy_of_the_longest_chained_scan():
    x = jnp.full((2**16, 96 * 64), 0.1)
    function = functools.partial(jaxgpu.cumsum, axis=0)
    assert planned_program(function, x).algorithm is Schedule.CHAINED
    expected = oracles.cumulative("cumsum", np.asarray(x[:, 0]), 0)
    assert_close(run_kernels(function, x)[:, -1], expected, 2e-6)


@pytest.mark.parametrize("dtype", ["bfloat16", "complex64"])
def test_the_cotangent_of_a_shared_gate_is_never_stored_expanded(dtype):
    def both(a, b, cotangent):
        h, pull_back = jax.vjp(functools.partial(jaxgpu.linear_recurrence, axis=1), a, b)
        return h, pull_back(cotangent)

    a, b = jax.ShapeDtypeStruct((256,), dtype), jax.ShapeDtypeStruct((16, 16384, 256), dtype)
    memory = jax.jit(both).lower(a, b, b).compile().memory_analysis()
    assert memory.temp_size_in_bytes < b.size * b.dtype.itemsize / 30

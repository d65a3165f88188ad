"""These tests run the CPU's scan kernels in each instruction set.

Layouts are tried on a recurrence in wrapping integers. Its operator does not commute and odd gates
forget nothing, so any step out of place shows in an exact comparison.
"""

import functools
import hashlib
import itertools
import os

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxgpu
from jaxgpu._scan.algorithms import Schedule
from jaxgpu._scan.cpu.tuning import Tuning
from jaxgpu._scan.params import ScanParams
from jaxgpu._scan.primitive.cumulative import accumulate
from jaxgpu._scan.primitive.recurrence import recur
from tests.checks import assert_close, program_of, random, run_kernels, run_python
from tests.scan import oracles

pytestmark = pytest.mark.usefixtures("x64", "on_cpu")
in_each_set = pytest.mark.usefixtures("instruction_set")


@pytest.fixture
def small_tasks(tune):
    tune(Tuning(task_bytes=512, least_chunk_steps=16))


def run_all(calls):
    """Returns the results of (function, arguments) pairs, which share one compilation."""
    functions, arguments = zip(*calls, strict=True)
    return run_kernels(lambda xs: [f(*x) for f, x in zip(functions, xs, strict=True)], arguments)


def cpu_program(function, shape, dtype="float32"):
    return program_of(function, jax.ShapeDtypeStruct(shape, dtype), target="cpu")


def tasks(program):
    return [launch.grid for launch in program.launches]


def transposed_recurrence(a, b, h0, resets, reverse):
    h, y = h0, np.empty_like(b)
    a, resets = np.broadcast_to(a, b.shape), np.broadcast_to(resets, b.shape)
    for t in range(b.shape[1])[:: -1 if reverse else 1]:
        y[:, t] = h + b[:, t]
        h = np.where(resets[:, t], 0, a[:, t] * y[:, t])
    return y, h


def check_layouts(shapes, dtype="int32"):
    """Scans axis 1 of each shape, or of each triple of the terms', gates' and resets' shapes.

    The options take turns, in cycles whose lengths have no common factor.
    """
    calls, expected = [], []
    for i, given in enumerate(shapes):
        shape, gate, flags = given if isinstance(given[0], tuple) else (given, given, None)
        reverse, transposed, resets, has_h0 = i % 2 == 1, i % 3 == 1, i % 5 < 2, i % 7 < 5
        a, b = random(gate, dtype, seed=1) | 1, random(shape, dtype)
        h0 = random(b[:, :1].shape, dtype, seed=2) * has_h0
        marks = random(flags or shape, "uint16", seed=3) < 2**16 * min(0.2, 2 / shape[1])
        marks &= resets or bool(flags)
        scan = ScanParams(axis=1, reverse=reverse, method="auto")
        arguments = a, b, h0 if has_h0 else None, marks if resets or flags else None
        function = functools.partial(recur, scan=scan, transposed=transposed, returns_last=True)
        calls.append((function, arguments))
        if transposed:
            expected.append(transposed_recurrence(a, b, h0[:, 0], marks, reverse))
        else:
            expected.append(oracles.recurrence(a, b, h0[:, 0], 1, reverse, marks))
    for given, (y, last), (right, right_last) in zip(shapes, run_all(calls), expected, strict=True):
        np.testing.assert_array_equal(y, right, str(given), strict=True)
        np.testing.assert_array_equal(np.asarray(last)[:, 0], right_last, str(given))


@in_each_set
def test_every_narrow_width_and_some_wide_ones():
    widths = [*range(1, 18), 31, 48, 49, 130]
    check_layouts([(2, length, width) for length in (5, 333) for width in widths])


@in_each_set
def test_lines_on_both_sides_of_a_vector_a_group_of_vectors_and_a_tile():
    lengths = 1, 2, 15, 16, 17, 127, 128, 129, 256, 257, 511, 512, 513, 1025, 5000
    check_layouts([(5000 // length + 1, length) for length in lengths])
    check_layouts([(70, 3), (3, 700), (2, 70, 3), (9, 4, 9), (1, 40, 700)], "int64")
    check_layouts([(70, 3), (3, 700), (2, 70, 3), (1, 40, 100)], "int8")


@in_each_set
def test_chunks_and_strips(small_tasks):
    chunked = [(1, 4001), (2, 1500), (1, 1111, 3), (2, 300, 9), (1, 257, 16), (1, 300, 70)]
    in_strips = [(1, 35, 1031), (3, 2, 512), (40, 3, 2100), (1, 1, 600), (9, 70, 128)]
    for shape in chunked + in_strips:
        program = cpu_program(lambda b: jaxgpu.linear_recurrence(b, b, axis=1), shape, "int32")
        assert (program.algorithm is Schedule.THREE_PASS) == (shape in chunked)
    check_layouts(2 * (chunked + in_strips))


@in_each_set
def test_broadcast_gates_and_resets(small_tasks):
    cases = []
    for shape in [(9, 4, 2), (2, 400, 3), (2, 40, 600)]:
        owns = list(itertools.product(*((1, size) for size in shape)))
        cases += [(shape, *pair) for pair in zip(owns, owns[::-1], strict=True)]
    cases += [((3, 9, 2, 3, n), (3, 9, 1, 3, 1), (1, 1, 2, 1, n)) for n in (2, 100)]
    check_layouts(cases)


@in_each_set
@pytest.mark.parametrize("function", oracles.COMBINE)
def test_every_operator_in_every_type_that_it_computes_in(small_tasks, function):
    dtypes = ["float32", "float64"]
    if function != "cumlogsumexp":
        dtypes += ["bool", "int16", "uint32", "int64", "uint64"]
    if function in ("cumsum", "cumprod"):
        dtypes += ["complex64", "complex128"]
    shapes = itertools.cycle([(1, 1500), (30, 7, 3), (1, 70, 150), (2, 300, 20), (1, 500, 2)])
    cases, calls = [], []
    for i, dtype in enumerate(dtype for dtype in dtypes for _ in range(12 // len(dtypes) + 1)):
        x = random(next(shapes), dtype)
        if function == "cumprod" and dtype != "bool":
            x = x | 1 if x.dtype.kind in "iu" else np.exp(x / 200)
        resets = random(x.shape, "uint8") < 2 if i % 4 == 3 else None
        reverse, exclusive = i % 3 == 1, i % 2 == 0 or i % 8 == 3
        scan = ScanParams(axis=1, reverse=reverse, method="auto")
        call = functools.partial(accumulate, function, scan=scan, exclusive=exclusive)
        calls.append((call, (x, resets)))
        cases.append(oracles.cumulative(function, x, 1, reverse, exclusive, resets))
    for y, expected in zip(map(np.asarray, run_all(calls)), cases, strict=True):
        exact = ~np.isfinite(expected) | (y.dtype.kind in "biu" or function in ("cummax", "cummin"))
        np.testing.assert_array_equal(y[exact], expected[exact])
        if not exact.all():
            roundings = 40 if function == "cumprod" else 4
            assert_close(y[~exact], expected[~exact], roundings * np.finfo(y.dtype).eps)


@in_each_set
def test_recurrences_in_floats_with_narrower_gates(small_tasks):
    pairs = [("bfloat16", "float32"), ("float32", "float64"), ("float16", "complex64")]
    pairs += [("complex64", "complex64"), ("complex64", "complex128")]
    cases = [
        ((random(shape, gate, seed=1) / 2).astype(gate), random(shape, dtype))
        for gate, dtype in pairs
        for shape in [(1500,), (70, 150)]
    ]
    results = run_all((jaxgpu.linear_recurrence, case) for case in cases)
    for y, case in zip(results, cases, strict=True):
        assert_close(y, oracles.recurrence(*case)[0], 2 * np.finfo(y.dtype).eps)


@in_each_set
@pytest.mark.parametrize("dtype", [np.float16, jnp.bfloat16])
def test_every_half_is_read_and_rounded_as_numpy_does(dtype):
    every = np.arange(2**16, dtype="uint16").view(dtype)
    pairs = np.stack([every, np.roll(every, 777)])
    with np.errstate(all="ignore"):
        expected = pairs.astype("float32").cumprod(0).astype(dtype).astype("float32")
        sizes = np.abs(np.concatenate([pairs.astype(float), pairs.astype(float).cumprod(0)]))
    normal = ~((sizes > 0) & (sizes < 2**-126)).any(0)  # XLA's threads flush subnormals.
    y = np.asarray(run_kernels(lambda x: jaxgpu.cumprod(x, 0), pairs), "float32")
    np.testing.assert_array_equal(y[:, normal], expected[:, normal])


@in_each_set
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_special_values_and_signed_zeros(dtype):
    values = np.array([0.0, -0.0, 2, -2, np.inf, -np.inf, np.nan], dtype)
    rows = np.array(list(itertools.product(values, repeat=2)))
    functions = [getattr(jaxgpu, function) for function in oracles.COMBINE]
    along = run_all((functools.partial(f, axis=1), [rows]) for f in functions)
    down = run_all((functools.partial(f, axis=0), [rows.T]) for f in functions)
    for combine, y, z in zip(oracles.COMBINE.values(), along, down, strict=True):
        expected = np.asarray(getattr(jnp, combine)(*rows.T))
        for got in np.asarray(y)[:, 1], np.asarray(z)[1]:
            np.testing.assert_allclose(got, expected, 1e-6)
            assert (np.signbit(got) == np.signbit(expected))[expected == 0].all()


@in_each_set
def test_nothing_passes_a_reset_or_the_start_of_a_line(small_tasks):
    cases = []
    for shape in [(9, 5), (2, 3000), (2, 70, 70)]:
        a, b, resets = np.ones(shape), np.ones(shape), np.zeros(shape, bool)
        a[:, 0], b[:, 1], a[:, 3], b[:, -1], resets[:, 3] = np.nan, np.inf, np.nan, np.nan, True
        cases.append((a, b, resets))

    def function(a, b, resets):
        return jaxgpu.linear_recurrence(a, b, axis=1, resets=resets)

    for y, (a, b, resets) in zip(run_all((function, c) for c in cases), cases, strict=True):
        np.testing.assert_array_equal(y, oracles.recurrence(a, b, axis=1, resets=resets)[0])


@in_each_set
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_log_sums_are_accurate_at_every_gap(dtype):
    gaps = np.linspace(0.999 * np.log(np.finfo(dtype).tiny), 0, 20_000, dtype=dtype)
    y = run_kernels(jaxgpu.cumlogsumexp, np.stack([np.zeros_like(gaps), gaps]))
    expected = np.log1p(np.exp(gaps.astype(np.longdouble)))
    assert np.abs(np.asarray(y)[1] / expected - 1).max() < 2.5 * np.finfo(dtype).eps


@in_each_set
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-6), ("float64", 2e-15)])
def test_long_sums_of_one_value_do_not_drift(tune, dtype, tolerance):
    tune(Tuning(task_bytes=2**16))
    x = np.full(2**20, 0.1, dtype)
    cases = [(x, "auto"), (x, "single_pass"), (x.reshape(-1, 16), "single_pass")]
    results = run_all((functools.partial(jaxgpu.cumsum, axis=0, method=m), [x]) for x, m in cases)
    for y in map(np.asarray, results):
        assert_close(y.reshape(len(y), -1)[:, 0], np.arange(1, len(y) + 1) * float(x[0]), tolerance)


def test_alternating_steps_do_not_overflow(small_tasks):
    for function, pair, results in [
        (jaxgpu.cumsum, [2.0**127, -(2.0**127)], [2.0**127, 0]),
        (jaxgpu.cumprod, [2.0**100, 2.0**-100], [2.0**100, 1]),
    ]:
        y = run_kernels(function, np.tile(np.float32(pair), 2048))
        np.testing.assert_array_equal(y, np.tile(results, 2048))


def test_a_large_state_does_not_swallow_small_terms():
    h = run_kernels(lambda b: jaxgpu.linear_recurrence(1.0, b, 2.0**25), np.ones(8192, "float32"))
    assert np.abs(np.asarray(h) - (2**25 + np.arange(1, 8193))).max() <= 2


def digest_of_a_long_sum():
    return hashlib.sha256(np.asarray(jaxgpu.cumsum(random(2**22, "float32")))).hexdigest()


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs to choose its cores")
def test_one_thread_gives_the_same_bits():
    code = (
        "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])\n"
        "from tests.scan.test_cpu import digest_of_a_long_sum; print(digest_of_a_long_sum())"
    )
    alone = run_python("-c", code, JAX_PLATFORMS="cpu", JAX_NUM_CPU_DEVICES="1")
    assert alone.stdout.strip() == digest_of_a_long_sum()


def test_small_calls_are_one_task_and_large_ones_are_many():
    for shape, axis in [((1,), 0), ((128, 64), 0), ((1024, 16), 0), ((2**16,), 0)]:
        assert tasks(cpu_program(functools.partial(jaxgpu.cumsum, axis=axis), shape)) == [1]
    large = [(2**22,), (2**21, 3), (2**17, 100), (2**15, 400), (4096, 1024), (2, 2**22), (2**33,)]
    for shape, axis in itertools.product(large, (0, -1)):
        program = cpu_program(functools.partial(jaxgpu.cumsum, axis=axis), shape)
        assert tasks(program)[-1] >= 16
        assert program.statistics.workspace_bytes < 0.01 * 4 * np.prod(shape)


def test_the_method_sets_the_number_of_trips():
    methods = ["auto", "single_pass", "three_pass"]
    programs = [cpu_program(functools.partial(jaxgpu.cumsum, method=m), (2**24,)) for m in methods]
    trips = [program.statistics.trips for program in programs]
    assert trips == pytest.approx([1.5, 1, 1.5], abs=0.01)


def test_derivatives_and_recognised_combines_use_the_kernels():
    def affine(x):
        return jaxgpu.associative_scan(lambda e, s: (e[0] * s[0], s[0] * e[1] + s[1]), (x, x))[1]

    scans = [affine, functools.partial(jaxgpu.associative_scan, jnp.maximum)]
    scans += [getattr(jaxgpu, function) for function in oracles.COMBINE]
    for scan in scans:
        gradient = jax.value_and_grad(lambda x, scan=scan: scan(x).sum())
        report = jaxgpu.explain(gradient, jnp.ones(9, jnp.bfloat16), target="cpu")
        assert {entry.route for entry in report.operations} == {"cpu"}

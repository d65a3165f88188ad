"""These tests run the benchmarks' checks and tables, on tiny shapes and with made-up timings."""

import functools
import gc
import re

import jax
import numpy as np
import pytest

import jaxgpu
from benchmarks import __main__ as benchmarks
from benchmarks import (
    associative,
    cases,
    crossovers,
    fusion,
    latency,
    length_sweeps,
    loops,
    selective,
    sweeps,
    throughput,
    whole_programs,
)
from benchmarks.convolutions import conv, filtered, same
from benchmarks.programs import LOOPS, PROGRAMS
from benchmarks.throughput import Milliseconds, SpeedUp
from jaxgpu._rewrite.tuning import ALWAYS
from tests.accelerate.checks import OURS, routes
from tests.checks import has_gpu, run_python
from tests.made_up import make_up_timings, name_of
from tests.sweeps import sweep


def test_benchmarks_are_chosen_by_group_or_by_name():
    listed = run_python("-m", "benchmarks", "--list", "ortho", "loops").stdout.splitlines()
    assert {line.split(":")[0] for line in listed} == {"headline", "loops"}


def test_a_group_s_name_chooses_no_case_of_another_group(monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["benchmarks", "--list", "selective"])
    benchmarks.main()
    assert {line.split(":")[0] for line in capsys.readouterr().out.splitlines()} == {"selective"}


def test_an_unknown_benchmark_is_refused(monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["benchmarks", "absent"])
    with pytest.raises(SystemExit):
        benchmarks.main()
    assert "no case matches 'absent'" in capsys.readouterr().err


def test_a_benchmark_checks_values_and_makes_its_table(kernels, monkeypatch):
    monkeypatch.setattr(throughput, "probe", lambda: None)
    times = {"jaxgpu": 2.0, "jax": 3.0, "cufft": 1.0, "probe": 2.0**20}
    monkeypatch.setattr(throughput, "seconds_per_call", lambda calls: times)
    case = cases.Case("headline", "fft", "complex64", (4, 16), {}, 1.1)
    table = benchmarks.markdown({}, [{"group": "headline", **throughput.measure(case)}])
    assert "| fft complex64 4x16 | 2000.000 | 2.00 | 3.00 |" in table
    assert "| 1.50 |" in table
    assert "1.1, missed" in table

    ours, *others = cases.FUNCTIONS["fft"]
    monkeypatch.setitem(cases.FUNCTIONS, "fft", (lambda x: ours(x) * 1.001, *others))
    with pytest.raises(SystemExit, match="is wrong"):
        throughput.measure(case)


@pytest.mark.parametrize(
    ("function", "dtype", "options", "vjp"),
    sweep(
        [("irfftn", "complex64", {}, False), ("dct", "float32", {"type": 4}, False)],
        [("irfft", "complex64", {"n": 9}, True), ("rfft2", "float32", {"axes": (0, 1)}, False)],
    ),
)
def test_the_benchmarks_of_other_transforms(on_cpu, monkeypatch, function, dtype, options, vjp):
    monkeypatch.setattr(throughput, "probe", lambda: None)
    monkeypatch.setattr(throughput.peers, "find", lambda case, x: None)
    monkeypatch.setattr(throughput, "seconds_per_call", lambda calls: dict.fromkeys(calls, 1.0))
    case = cases.Case("family", function, dtype, (4, 6, 5), options, 1.1, vjp=vjp)
    row = {"group": "family", **throughput.measure(case)}
    assert 0 < row["error"] < 1e-6
    assert (row["speed_up"] is None) == (function == "dct")
    assert case.name in benchmarks.table_line(row)


def test_a_sweep_of_lengths_survives_failures(on_cpu, monkeypatch):
    ours, theirs, oracle = cases.FUNCTIONS["irfft"]

    def wrong_at_6(x, n):
        return ours(x, n=n) * (1.001 if n == 6 else 1)

    def failing_at_5(x, n):
        if n == 5:
            raise jax.errors.JaxRuntimeError("out of memory")
        return theirs(x, n=n)

    monkeypatch.setitem(cases.FUNCTIONS, "irfft", (wrong_at_6, failing_at_5, oracle))
    monkeypatch.setattr(length_sweeps, "ELEMENTS", 64)
    monkeypatch.setattr(length_sweeps, "probe", lambda: None)
    monkeypatch.setattr(length_sweeps, "_timed", lambda calls: dict.fromkeys(calls, 1.0))
    row = {"group": "length-sweeps", "case": "sweep", **length_sweeps.sweep("irfft", [4, 5, 6])}
    assert "| 2, 1 without JAX, 1 more failed | 1.00 | 1.00 at 4 |" in benchmarks.table_line(row)
    assert row["failures"][0].startswith("length 6 is wrong")


def test_the_sweeps_take_every_kind_of_length():
    lengths = length_sweeps.sampled_lengths(100)
    kinds = [length_sweeps.kind_of(n) for n in lengths]
    assert [kinds.count(kind) >= 10 for kind in set(kinds)] == [True] * 5


def test_the_benchmarks_of_scans_check_values(kernels, monkeypatch):
    for module in (throughput, sweeps):
        monkeypatch.setattr(module, "probe", lambda: None)
        monkeypatch.setattr(
            module, "seconds_per_call", lambda calls, **_: dict.fromkeys(calls, 1.0)
        )
    case = cases.Case("scans", "recurrence", "float32", (2, 9, 4), {"axis": 1}, 1.7, True, True)
    row = {"group": "scans", **throughput.measure(case)}
    assert "2x9x4 axis=1 shared gate with vjp" in benchmarks.table_line(row)
    assert 0 < row["error"] < 1e-6
    assert sweeps._violation(np.ones((1, 3, 1)), np.ones((1, 3, 1))) == 1


@pytest.fixture
def tiny(on_cpu, monkeypatch):
    """Runs tiny cases on the CPU's kernels."""
    make_up_timings(monkeypatch)


CONVOLUTIONS = [
    conv("causal float32 3x5x9", 2),
    same("float32 200 6", 2),
    same("float32 20x23 3x4", 2),
    filtered("float32 5x4x6", 2, axes=(0, 1, 2), real_response=True),
]


@pytest.mark.parametrize(
    "case",
    sweep(
        CONVOLUTIONS,
        [
            conv("causal bfloat16 3x5x9", 2),
            conv("causal float64 3x9x5", 2, axis=1, vjp=True),
            conv("circular complex64 3x5x9", 2, shared=False),
            same("float32 3x6x7 3x3", 2),
            filtered("complex64 3x4x5", 2),
            filtered("float32 3x4x5x2", 2, axes=(1, 2)),
        ],
    ),
    ids=name_of,
)
def test_the_benchmarks_of_convolutions(tiny, case):
    row = {"group": case.group, **case.measure()}
    assert 0 < row["error"] < {"bfloat16": 4e-3, "float64": 1e-15}.get(case.dtype, 1e-6)
    assert benchmarks.table_line(row).startswith(f"| {case.name} | 1000.000 |")


@pytest.mark.parametrize("case", CONVOLUTIONS, ids=name_of)
def test_a_convolution_s_oracle_sees_the_last_value(tiny, case):
    args = case.arguments()
    y = jax.jit(case.in_jax)(*args)
    assert case.error(args, y.at[(-1,) * y.ndim].add(1)) > 1e-3


@pytest.mark.parametrize(("index", "judge"), [((0, 0, 0), "the oracle"), ((1, 2, 3), "JAX")])
def test_a_wrong_convolution_is_not_timed(tiny, monkeypatch, index, judge):
    right = jaxgpu.fftconvolve
    monkeypatch.setattr(jaxgpu, "fftconvolve", lambda *a, **k: right(*a, **k).at[index].add(1))
    with pytest.raises(SystemExit, match=f"is wrong: .* from {judge}"):
        conv("causal float32 3x5x9", 2).measure()


@pytest.mark.parametrize(
    ("target", "cell"),
    [(SpeedUp(2.5), "2.5x JAX"), (SpeedUp(3.5), "3.5x JAX, missed"), (1e-4, "0.0001, missed")],
)
def test_a_target_is_a_speed_up_or_a_multiple_of_the_floor(tiny, target, cell):
    row = {"group": "convolutions", **conv("causal float32 3x5x9", target).measure()}
    assert row["jaxgpu_floors"] == pytest.approx(1 / (4 * (3 + 1 + 3) * 5 * 9))
    assert benchmarks.markdown({}, [row]).endswith(f"% | {cell} |\n")


@pytest.fixture
def tiny_combines(tiny, monkeypatch):
    monkeypatch.setattr(associative.combines, "random_array", throughput.random_array)
    monkeypatch.setattr(associative.combines, "random_gates", lambda s, t: np.full(s, 0.9, t))
    monkeypatch.setattr(associative.combines, "_flags", lambda s, *_: np.indices(s).sum(0) % 3 == 1)


@pytest.mark.parametrize(
    "case",
    [associative.shared((2, 3, 4), 2, vjp=True), associative.products(2, (4,), 2)],
    ids=name_of,
)
def test_the_benchmarks_of_combines(tiny_combines, case):
    row = {"group": case.group, **case.measure()}
    assert 0 < row["error"] < 1e-6
    assert benchmarks.table_line(row).startswith(f"| {case.name} | 1000.000 |")


@pytest.mark.parametrize(
    "case",
    [associative.matrix_affine(2, (3, 2), 2, vjp=True), associative.argmax((4,), 2)],
    ids=name_of,
)
def test_a_combine_s_oracle_sees_the_end_of_every_result(tiny_combines, case):
    _, in_jax, args = throughput.prepare(case)
    results = jax.tree.map(np.array, jax.jit(in_jax)(*args))
    assert case.error(args, results) < 1e-6
    for leaf in jax.tree.leaves(results):
        leaf.flat[-1] += 1
        assert case.error(args, results) > 1e-3
        leaf.flat[-1] -= 1


@pytest.fixture
def tiny_selective(tiny, monkeypatch):
    """Makes the last of JAX's forms the fastest, and gives jaxgpu a third of its time."""
    monkeypatch.setattr(selective, "seconds_per_call", throughput.seconds_per_call)
    monkeypatch.setattr(selective, "RESET_RATE", 0.3)
    monkeypatch.setattr(
        selective,
        "seconds_per_call_within",
        lambda forms, *_, **__: {form: 1 / rank for rank, form in enumerate(forms, 1)},
    )


SELECTIVE = selective.Case(
    (2, 3, 10), Milliseconds(999), states=3, groups=2, carries=True, resets=True, vjp=True
)


@pytest.mark.parametrize(
    "case",
    sweep(
        [SELECTIVE],
        [
            selective.Case((2, 9, 5), dtype="bfloat16", vjp=True),
            selective.Case((2, 9, 5), dtype="float16", jvp=True),
            selective.Case((2, 9, 3), dtype="float64", carries=True, reverse=True, vjp=True),
            selective.Case((1, 1, 5), carries=True),
        ],
    ),
    ids=name_of,
)
def test_the_benchmarks_of_selective_scans(tiny_selective, case):
    row = {"group": case.group, "case": case.name, **selective.measure(case)}
    assert 0 < row["error"] < selective.TOLERANCES[case.dtype]
    line = benchmarks.table_line(row)
    assert line.startswith(f"| {case.name} | 1000.000 |")
    assert "| 3000.000 | associative_scan | 3.00 |" in line
    assert line.endswith("| 999 ms, missed |" if case is SELECTIVE else "| 1x JAX |")


def test_a_selective_scan_with_any_wrong_result_is_not_timed(tiny_selective, monkeypatch):
    arrays, compiled = selective.arguments(SELECTIVE), selective._compiled
    right = jax.device_get(compiled(SELECTIVE, "jaxgpu")(arrays))
    assert len(right) == 11
    for name in right:
        wrong = right | {name: right[name].copy()}
        wrong[name].flat[-1] += 1

        def with_a_fault(case, part, wrong=wrong):
            return (lambda _: wrong) if part == "jaxgpu" else compiled(case, part)

        monkeypatch.setattr(selective, "_compiled", with_a_fault)
        judge = "JAX's scan" if name in ("d_B", "d_C") else "the oracle"
        with pytest.raises(SystemExit, match=f"is wrong: .* from {judge}"):
            selective.checked(SELECTIVE, arrays)


def test_a_form_that_would_not_fit_is_not_compiled(monkeypatch):
    parts = []
    monkeypatch.setattr(selective, "_compiled", lambda case, part: parts.append(part))
    selective.compile_ahead([selective.Case((n, 2048, 1536), vjp=True) for n in (4, 64)])
    assert [parts.count(p) for p in ("jaxgpu", "scan unroll=8", "associative_scan")] == [2, 2, 1]


_QUICK_PROGRAMS = ["matched_filter", "lru_grad"]


@pytest.mark.parametrize(
    "name", sweep(_QUICK_PROGRAMS, [name for name in PROGRAMS if name not in _QUICK_PROGRAMS])
)
def test_a_whole_program_gives_jax_s_results_under_accelerate(on_cpu, tune, name):
    tune(ALWAYS)
    fn, args = PROGRAMS[name](True)
    plain, accelerated = (jax.jit(f).lower(*args) for f in (fn, jaxgpu.accelerate(fn)))
    if name in LOOPS:
        assert accelerated.as_text() == plain.as_text()
    else:
        assert routes(accelerated.as_text()) == OURS
        results = (f.compile()(*args) for f in (accelerated, plain))
        assert whole_programs.checked(name, *results, args) < 1e-3


def test_the_benchmark_of_a_whole_program_makes_its_row(on_cpu, monkeypatch):
    times = {"jax": 3.0, "jaxgpu": 2.0, "swapped": 1.5}
    monkeypatch.setattr(whole_programs, "seconds_per_call", lambda *_, **__: times)
    row = {"group": "programs", "case": "a", **whole_programs.measure("matched_filter", small=True)}
    assert "| 3000.00 | 2000.00 | 1.50 | 2.00 | 1 |" in benchmarks.table_line(row)
    assert not row["met"]
    with pytest.raises(SystemExit, match="is wrong"):
        whole_programs.checked("a", jax.numpy.ones(4) * 1.01, jax.numpy.ones(4), ())


def test_swapping_names_reaches_the_kernels_and_is_undone(on_cpu):
    fn, args = PROGRAMS["mingru"](True)
    (entry,) = jaxgpu.explain(whole_programs.with_names_swapped(fn), *args).operations
    assert (entry.name, entry.route) == ("linear_recurrence", "cpu")
    assert jaxgpu.explain(fn, *args).operations == ()


def test_a_sweep_of_crossovers_credits_the_side_that_is_picked(on_cpu, monkeypatch):
    monkeypatch.setattr(crossovers, "STEPS", (4, 100))
    monkeypatch.setattr(crossovers, "default_platform", lambda: "cpu")
    monkeypatch.setattr(crossovers, "seconds_per_call", lambda *_, **__: {"jax": 2, "kernels": 1})
    row = {"group": "crossovers", "case": "a", **crossovers.sweep("cumsum", 1, 1, [1000])}
    assert benchmarks.table_line(row) == "| a | 2 | 1 | 1.00 at 250x4 | 0.50 at 250x4 |"


@pytest.mark.parametrize(
    "form", ["weighted", "crowded", "gathered", "shifted", "gated", "filtered"]
)
def test_a_sweep_of_fusion_compares_both_sides(on_cpu, monkeypatch, form):
    function, _, dtype = next(case for name, case in fusion.CASES.items() if name.startswith(form))
    monkeypatch.setattr(fusion, "CASES", {form: (function, (4, 16), dtype)})
    monkeypatch.setattr(fusion, "seconds_per_call", lambda *_, **__: {"fused": 1, "unfused": 2})
    row = {"group": "fusion", "case": "a", **fusion.sweep(form)}
    assert benchmarks.table_line(row) == f"| a | 1 | 2.00 at {form} |"


@pytest.fixture
def measure_loop(on_cpu, monkeypatch):
    """Gives a function that measures one point, whose sides take the given seconds in turn."""
    monkeypatch.setattr(loops, "_compiled", loops._compiled.__wrapped__)
    monkeypatch.setattr(loops, "_probe_seconds", lambda: 2.0**30)  # A byte takes a second.
    monkeypatch.setattr(loops, "SLOW_SECONDS", np.inf)
    monkeypatch.setattr(loops, "normal", lambda seed, shape: jax.numpy.full(shape, 0.5 + seed))

    def measure(point, *seconds):
        times = iter(seconds)
        monkeypatch.setattr(loops, "POINTS", [point])
        monkeypatch.setattr(loops, "seconds_per_call_within", lambda *_: {"call": next(times)})
        return {"group": "compiled-loops", "case": point.name, **loops.measure(point)}

    return measure


@pytest.mark.parametrize(
    ("form", "floor"),
    sweep(
        [(loops.time_last, 84)],
        [(loops.time_first, 84), (loops.final_carry, 24), (loops.gradient, 84)],
    ),
)
def test_a_loop_is_timed_against_jax_s_best_unroll(measure_loop, form, floor):
    row = measure_loop(loops.Point(form, 3, 3), 8, 2, 9, 6, 4)
    assert "| 2000000.0 | 6000000.0 | True | 3.00 | 1.50 |" in benchmarks.table_line(row)
    assert row["jaxgpu_floors"] == pytest.approx(2 / floor)
    assert has_gpu() or row["route"] == row["unrolled_route"] == "jax"


def test_a_long_loop_has_one_rival_and_a_slow_call_is_not_repeated(measure_loop, monkeypatch):
    for name, value in {"SHORT": 1, "LONG": 2, "SLOW_SECONDS": 0}.items():
        monkeypatch.setattr(loops, name, value)
    row = measure_loop(loops.Point(loops.final_carry, 3, 2))
    assert re.search(r"\| 8 \| \S+ \|  \|  \|", benchmarks.table_line(row))


def test_a_wrong_loop_is_not_timed(measure_loop, monkeypatch):
    monkeypatch.setattr(jaxgpu, "accelerate", lambda f: lambda *args: 1.01 * f(*args))
    with pytest.raises(SystemExit, match="is wrong"):
        measure_loop(loops.Point(loops.final_carry, 3, 2))


def test_every_benchmark_has_its_own_name_and_a_table():
    groups, names, _ = zip(*benchmarks.BENCHMARKS, strict=True)
    assert len(set(zip(groups, names, strict=True))) == len(names)
    assert set(groups) == set(benchmarks.COLUMNS)


def planners_caches():
    """Finds the planners' caches among all objects, and so in another way than the benchmark."""
    planners = ("jaxgpu._fft.", "jaxgpu._conv.", "jaxgpu._scan.")
    kind = type(functools.cache(len))
    gc.unfreeze()  # The collector does not list the objects that conftest.py has frozen.
    gc.collect()  # A cache that was local to a finished call may linger in a cycle.
    found = [x for x in gc.get_objects() if type(x) is kind and x.__module__.startswith(planners)]
    gc.freeze()
    return found


def test_a_timing_with_planning_starts_with_no_plan_cached():
    caches = planners_caches()
    x = jax.ShapeDtypeStruct((2, 60), "float32")
    for target in ("sm_90", "cpu"):
        jaxgpu.explain(
            lambda x: jaxgpu.fft(jaxgpu.cumsum(latency.causal_conv(x))), x, target=target
        )
    assert any(cache.cache_info().currsize for cache in caches)
    latency._forget_plans()
    assert [cache.__qualname__ for cache in caches if cache.cache_info().currsize] == []


def test_the_benchmark_of_a_program_s_compilation_makes_its_row(on_cpu):
    row = {"group": "whole-compilation", "case": "hilbert", **latency._compile_program("hilbert")}
    assert benchmarks.table_line(row).startswith("| hilbert")
    assert min(row["jaxgpu_seconds"], row["disk_seconds"], row["jax_seconds"]) > 0


def test_the_benchmark_of_compilation_makes_its_row(on_cpu):
    row = latency._compile(jaxgpu.fft, "complex64", (2, 8))
    assert benchmarks.table_line({"group": "compilation", "case": "fft", **row}).startswith("| fft")
    assert min(row["cold_seconds"], row["disk_seconds"], row["disk_and_plan_seconds"]) > 0

"""These tests run the CPU's benchmarks, on tiny shapes and with made-up timings."""

import importlib.util
import sys

import pytest

from benchmarks import __main__ as benchmarks
from benchmarks import cases, cpu, cpu_peers, cpu_timing, publish, selective, signal_cases
from benchmarks.convolutions import conv
from benchmarks.cpu_timing import Timing
from benchmarks.throughput import SpeedUp
from tests.routes import INSTRUCTION_SETS

SECONDS = {"jaxgpu": 1.0, "jax": 4.0, "fftw": 2.0, "scipy": 8.0, "scipy.signal": 3.0, "scan": 0.5}


@pytest.fixture(autouse=True)
def _made_up_timings(monkeypatch):
    monkeypatch.setattr(cpu, "take_turns", lambda calls: {n: Timing(SECONDS[n], 0) for n in calls})
    monkeypatch.setattr(cpu, "STEPS", 4)


def measured(description, target, **options):
    case = cases.described("cpu", description, target, **options)
    return {"group": "cpu", "case": case.name, **cpu.measure(case)}


def test_the_table_has_ratios_targets_and_means(monkeypatch):
    monkeypatch.setattr(cpu_peers, "_has_fftw", lambda: False)
    rows = [measured("fft complex64 4x16", 5), measured("recurrence float32 9x4", 3, axis=0)]
    table = benchmarks.markdown(benchmarks.describe_machine({"cpu"}), rows)
    assert f"instruction set {INSTRUCTION_SETS[-1]}" in table
    assert "| fft complex64 4x16 | 1000.00 | 4.00 |  | 8.00 |  |" in table
    assert "| 5x JAX, missed |" in table
    assert "| 3x JAX and 1x lax.scan, missed |" in table
    assert "4.00x JAX (2), 8.00x scipy.fft (1), 0.50x lax.scan (1)." in table


@pytest.mark.skipif(not importlib.util.find_spec("pyfftw"), reason="needs the extra `test`")
@pytest.mark.parametrize("case", ["ifft complex64", "irfft2 complex64", "idct float32"])
def test_fftw_computes_the_same(case):
    assert measured(f"{case} 4x9", 1)["speed_ups"]["fftw"] == 2


def test_a_result_is_published_with_its_times(monkeypatch):
    row = measured("cumsum float32 9x4", 1, axis=0)
    monkeypatch.setattr(publish, "BENCHMARKS", [("cpu", row["case"], None)])
    machine = benchmarks.describe_machine({"cpu"})
    assert "instruction set" in machine
    report = {"machine": machine | {"instruction set": "avx2"}, "results": [row]}
    figures = publish.measurements_in([report])["CPU with AVX2"]["cases"][row["case"]]
    assert figures == {"jaxgpu_seconds": 1, "jax_seconds": 4, "speed_up": 4}


def test_a_loop_is_timed_by_the_step():
    row = cpu.measure_in_loop(conv("causal float32 16", 1))
    assert (row["seconds"], row["met"]) == ({"jaxgpu": 0.25, "jax": 1.0}, True)


def test_a_selective_scan_is_timed_beside_jax_s_fastest_form(monkeypatch):
    race = dict.fromkeys(selective.FORMS, 2.0) | {"scan unroll=8": 1.0}
    monkeypatch.setattr(
        selective, "seconds_per_call_within", lambda forms, *_, **__: {f: race[f] for f in forms}
    )
    case = selective.Case((1, 2, 3), SpeedUp(5), group="cpu-selective")
    row = {"group": case.group, "case": case.name, **cpu.measure_selective(case)}
    assert row["form_seconds"] == race
    assert "| 1000.000 | 4.00 | scan unroll=8 |" in benchmarks.table_line(row)
    assert benchmarks.table_line(row).endswith("| 5x JAX, missed |")


def test_a_signal_s_target_counts_in_scipy_s_speed():
    case = signal_cases.Case("hilbert", (2, 16), "", SpeedUp(3.5), group="cpu-signals")
    row = {"group": case.group, "case": case.name, **cpu.measure_signal(case)}
    table = benchmarks.markdown({}, [row])
    assert "| hilbert float32 2x16 | 1000.00 | 3.00 | 4.00 |" in table
    assert "| 3.5x SciPy, missed |" in table
    assert "4.00x JAX (1), 3.00x SciPy (1)." in table
    assert 0 < row["scipy_error"] < 1e-6


def test_a_wrong_result_is_not_timed(monkeypatch):
    ours, *others = cases.FUNCTIONS["fft"]
    monkeypatch.setitem(cases.FUNCTIONS, "fft", (lambda x: ours(x) * 1.001, *others))
    with pytest.raises(SystemExit, match="is wrong"):
        measured("fft complex64 4x16", 1)


def test_jax_s_route_is_not_timed(on_reference):
    with pytest.raises(SystemExit, match="does not run the CPU's kernels"):
        measured("fft complex64 4x16", 1)


def test_each_library_leads_in_turn(monkeypatch):
    monkeypatch.setattr(cpu_timing, "ROUNDS", 3)
    order = []
    monkeypatch.setattr(
        cpu_timing, "_turn", lambda call: order.append(call) or Timing(len(order), 0)
    )
    timings = cpu_timing.take_turns({name: name for name in "abc"})
    assert "".join(order) == "abcbcacab"
    assert [timings[name].seconds for name in "abc"] == [6, 4, 5]


def test_a_part_of_a_group_is_chosen(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["benchmarks", "--list", "cpu", "-k", "rfft", "-k", "conv"])
    benchmarks.main()
    assert capsys.readouterr().out.splitlines() == [
        "cpu: rfft float32 4096x1024",
        "cpu: causal conv float32 16x256x1024",
    ]

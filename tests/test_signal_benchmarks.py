"""These tests run the benchmarks of filters and short-time transforms on tiny cases."""

import dataclasses

import jax
import numpy as np
import pytest
import scipy.signal

from benchmarks import __main__ as benchmarks
from benchmarks import (
    peers,
    signal_cases,
    signals,
    throughput,
)
from tests.made_up import make_up_timings, name_of
from tests.sweeps import sweep


@pytest.fixture
def tiny_signals(on_reference, monkeypatch):
    """Leaves out the peers, and accepts JAX's route, which takes every filter."""
    make_up_timings(monkeypatch)
    monkeypatch.setattr(signals, "seconds_per_call", throughput.seconds_per_call)
    monkeypatch.setattr(signals, "PEERS", {})
    monkeypatch.setattr(throughput, "route", lambda *_: "cpu: any")


def shrunk(case):
    """Returns a case of signal processing with four short lines, of which three are checked."""
    shape = (2560, 4) if case.options.get("axis") == 0 else (4, 2560)
    options = case.options | ({"num": 100} if "num" in case.options else {})
    coefficients = tuple(each[:4] if case.mapped else each for each in case.coefficients)
    return dataclasses.replace(case, shape=shape, options=options, coefficients=coefficients)


FILTER = signal_cases.low_pass("sosfilt", (4, 50), 2, 1.25)
FILTER_WITH_VJP = signal_cases.low_pass("sosfilt", (4, 50), 4, 3.0, vjp=True)


@pytest.mark.parametrize(
    "case",
    sweep(
        [FILTER_WITH_VJP, signal_cases.short_time("istft", (4, 32), 8, 4, 1.5, accelerated=True)],
        [shrunk(case) for case in signal_cases.CASES],
    ),
    ids=name_of,
)
def test_the_benchmarks_of_signals(tiny_signals, case):
    row = {"group": case.group, "case": case.name, **signals.measure(case)}
    assert row["error"] < 2e-6
    assert benchmarks.table_line(row).startswith(f"| {case.name} | 1000.000 |")


def test_a_filter_with_any_wrong_result_is_not_timed(tiny_signals, monkeypatch):
    arrays, right = signals.arguments(FILTER_WITH_VJP), signals._compiled(FILTER_WITH_VJP, "jaxgpu")
    for name in ("y", "d_x", "d_sos"):

        def wrong(arrays, name=name):
            results = jax.tree.map(np.array, right(arrays))
            results[name][-1] *= 1.01
            return results

        monkeypatch.setattr(signals, "_compiled", lambda *_, wrong=wrong: wrong)
        with pytest.raises(SystemExit, match=r"is wrong: .* from the oracle"):
            signals.checked(FILTER_WITH_VJP, arrays)


def test_a_filter_on_jax_s_route_is_not_timed(on_reference, monkeypatch):
    monkeypatch.setattr(throughput, "probe", lambda: None)
    with pytest.raises(SystemExit, match="does not run jaxgpu's kernels"):
        signals.measure(FILTER)


def test_a_peer_s_error_or_failure_is_shown(tiny_signals, monkeypatch):
    def inexact(case, _, x):
        return lambda: 1.01 * case.call(scipy.signal, case.narrow_coefficients, np.array(x))

    def failing(*_):
        raise TypeError("a | b\nc")

    library = peers.Library("any", scipy, jax.numpy.array, lambda: None, ())
    found = {"CuPy": (lambda: library, inexact), "PyTorch": (lambda: library, failing)}
    monkeypatch.setattr(signals, "PEERS", found)
    monkeypatch.setattr(signals, "seconds_per_call_within", lambda *_, **__: {"CuPy": 3200.0})
    row = {"group": FILTER.group, "case": FILTER.name, **signals.measure(FILTER)}
    assert "| 2.00 | TypeError: a b c |" in benchmarks.table_line(row)
    assert "| 1.0e-02 |  |" in benchmarks.table_line(row)

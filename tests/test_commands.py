"""The demo, the examples and the benchmarks, as a user runs them."""

import json
import re

import jax
import numpy as np
import pytest
from scipy.io import wavfile

from benchmarks import __main__ as benchmarks
from benchmarks import cases, length_sweeps, plot, sweeps, throughput
from tests.checks import has_gpu, run_python
from tests.scan import oracles


def test_the_demo():
    output = run_python("-m", "jaxgpu").stdout
    route = "cuda" if has_gpu() else "jax"
    assert "device: " in output
    for name in ("fft", "ifft", "rfft", "irfft", "fft2", *oracles.COMBINE, "linear_recurrence"):
        assert re.search(rf"^{name} .* ok .*x +{route}: ", output, re.MULTILINE)


def test_the_spectrum_of_the_default_recording(tmp_path):
    output = run_python("examples/spectrum.py", "--out", tmp_path / "eeg.png").stdout
    assert len(re.findall(r"channel \d: peak", output)) == 4
    assert (tmp_path / "eeg.png").read_bytes().startswith(b"\x89PNG")


def test_the_spectrum_of_a_wav_file(tmp_path):
    tones = np.sin(2 * np.pi * np.outer(np.arange(8000) / 8000, [440, 1250]))
    wavfile.write(tmp_path / "tones.wav", 8000, (20000 * tones).astype("int16"))
    done = run_python("examples/spectrum.py", tmp_path / "tones.wav", "--out", tmp_path / "out.png")
    assert re.findall(r"peak at (\S+) Hz", done.stdout) == ["440.0", "1250.0"]


def test_a_file_that_is_no_wav():
    done = run_python("examples/spectrum.py", "README.md", check=False)
    assert done.returncode == 2
    assert "cannot use README.md" in done.stderr


def test_the_recurrent_unit_learns_the_same_either_way():
    options = "--steps 3 --batch 2 --length 64 --states 8"
    output = run_python("examples/lru.py", *options.split()).stdout
    losses = np.array(re.findall(r"^loss \d+ +(\S+) +(\S+)$", output, re.MULTILINE), float)
    assert losses.shape == (3, 2)
    np.testing.assert_allclose(losses[:, 0], losses[:, 1], 1e-4)
    assert losses[-1, 1] < losses[0, 1]
    assert "compile s" in output
    assert "step ms" in output


def test_turbulence_decays_the_same_either_way(tmp_path):
    options = ["--size", 32, "--steps", 40, "--out", tmp_path / "flow.png"]
    output = run_python("examples/turbulence.py", *options).stdout
    assert re.search(r"^steps a second +\S+ +\S+$", output, re.MULTILINE)
    assert float(re.search(r"differ by (\S+)", output)[1]) < 1e-5
    assert (tmp_path / "flow.png").read_bytes().startswith(b"\x89PNG")


def test_benchmarks_are_chosen_by_name():
    listed = run_python("-m", "benchmarks", "--list", "ortho", "loops").stdout.splitlines()
    assert {line.split(":")[0] for line in listed} == {"headline", "loops"}
    assert "no case matches" in run_python("-m", "benchmarks", "absent", check=False).stderr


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
    [
        ("irfftn", "complex64", {}, False),
        ("irfft", "complex64", {"n": 9}, True),
        ("rfft2", "float32", {"axes": (0, 1)}, False),
        ("dct", "float32", {"type": 4}, False),
    ],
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


def test_a_sweep_of_lengths_survives_failures_and_is_drawn(on_cpu, monkeypatch, tmp_path):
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
    plot.draw("H100", json.loads(json.dumps([row]))).savefig(tmp_path / "lengths.png", dpi=20)


def test_the_sweeps_take_every_kind_of_length():
    lengths = length_sweeps.sampled_lengths(100)
    assert (lengths[0], lengths[-1]) == (2, 2**20)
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

"""The demo and the examples, as a user runs them."""

import re
import sys

import numpy as np
import pytest
from scipy.io import wavfile

from examples import deblur, hmm
from jaxgpu import __main__ as demo
from tests.checks import has_gpu, run_python
from tests.routes import INSTRUCTION_SETS
from tests.scan import oracles


def test_the_demo():
    output = run_python("-m", "jaxgpu").stdout
    ours, compiled = ("cuda", "cuda") if has_gpu() else ("cpu", "jax")
    assert re.search(rf"^device: .*{'cuda' if has_gpu() else INSTRUCTION_SETS[-1]}", output, re.M)
    transforms = ("fft", "ifft", "rfft", "irfft", "fft2", "fftconvolve", "fourier_filter")
    for name in (*transforms, *oracles.COMBINE, "linear_recurrence", "associative_scan"):
        route = compiled if name == "associative_scan" else ours
        assert re.search(rf"^{name} .* ok .*x +{route}: ", output, re.MULTILINE)


def test_the_demo_names_a_bad_setting(monkeypatch, capsys):
    monkeypatch.setattr(demo, "default_platform", lambda: "cpu")
    monkeypatch.setattr(sys, "argv", ["jaxgpu"])
    monkeypatch.setenv("JAXGPU_CPU_ISA", "sse")
    assert demo.main() == 1
    assert "JAXGPU_CPU_ISA is 'sse'" in capsys.readouterr().err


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


def test_the_forward_algorithm_is_the_same_either_way(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["hmm.py", "--states=3", "--batch=2", "--length=5"])
    hmm.main()
    output = capsys.readouterr().out
    assert float(re.search(r"differ by (\S+)", output)[1]) < 1e-5
    for row in ("error from float64", "run ms", "compile s"):
        assert re.search(rf"^{row} +\S+ +\S+$", output, re.MULTILINE)
    assert re.search(rf"route +{'cuda' if has_gpu() else 'jax'}: ", output)


def test_the_forward_algorithm_refuses_an_empty_sequence(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["hmm.py", "--length=0"])
    with pytest.raises(SystemExit, match="2"):
        hmm.main()
    assert "must be positive" in capsys.readouterr().err


def test_turbulence_decays_the_same_either_way(tmp_path):
    options = ["--size", 32, "--steps", 40, "--out", tmp_path / "flow.png"]
    output = run_python("examples/turbulence.py", *options).stdout
    assert re.search(r"^steps a second +\S+ +\S+$", output, re.MULTILINE)
    assert float(re.search(r"differ by (\S+)", output)[1]) < 1e-5
    assert (tmp_path / "flow.png").read_bytes().startswith(b"\x89PNG")


def test_the_photograph_sharpens_the_same_either_way(tmp_path):
    output = run_python("examples/deblur.py", "--steps", 8, "--out", tmp_path / "sharp.png").stdout
    before, after = np.array(re.findall(r"^PSNR .* dB +(\S+) +(\S+)$", output, re.MULTILINE), float)
    assert (after > before + 2).all()
    assert re.search(r"^step ms +\S+ +\S+$", output, re.MULTILINE)
    assert float(re.search(r"differ by (\S+)", output)[1]) < 1e-5
    assert (tmp_path / "sharp.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--steps 0", "must be positive"),
        ("--out absent/sharp.png", "an existing folder"),
        ("--out sharp.txt", "a PNG"),
        ("", "pip install matplotlib"),
    ],
)
def test_deblurring_refuses_to_start(monkeypatch, capsys, options, message):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    monkeypatch.setattr(sys, "argv", ["deblur.py", *options.split()])
    with pytest.raises(SystemExit, match="2"):
        deblur.main()
    assert message in capsys.readouterr().err


def test_deblurring_fails_if_the_libraries_disagree(on_cpu, monkeypatch, tmp_path):
    monkeypatch.setattr(deblur, "photograph", lambda: np.ones((3, 32, 32)))
    monkeypatch.setattr(deblur, "blur_in_jaxgpu", lambda *args: 1.01 * deblur.blur_in_jax(*args))
    monkeypatch.setattr(sys, "argv", ["deblur.py", "--out", str(tmp_path / "sharp.png")])
    with pytest.raises(SystemExit, match="disagree"):
        deblur.main()

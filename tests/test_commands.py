"""These tests run the demo and the examples, and check what they print and save."""

import os
import re
import sys
from functools import partial

import jax
import numpy as np
import pytest
import recordings
import scipy.signal
from scipy.io import wavfile

import jaxgpu
from examples import deblur, equaliser, hmm, lru, mamba, spectrum, spiking, tracking, turbulence
from jaxgpu import __main__ as command_line
from jaxgpu._demo import tables as demo
from jaxgpu._demo.programs import Example
from tests.accelerate.checks import OURS, XLA, compilations, routes
from tests.checks import has_gpu, run_python
from tests.routes import INSTRUCTION_SETS
from tests.scan import oracles
from tests.sweeps import sweep


@pytest.fixture(params=sweep(["in this process"], ["as a user runs it"]))
def run_command(request, monkeypatch, capsys):
    """Gives a function that runs a module's `main` with some arguments, and returns its output.

    A user's way is a fresh interpreter, which takes seconds longer to start and to compile. In this
    process, a command that runs `both_ways` must compile one program for XLA and then one for the
    kernels.
    """

    def run(module, *arguments, both_ways=False):
        if request.param == "as a user runs it":
            command = ["-m", "jaxgpu"] if module is command_line else [module.__file__]
            return run_python(*command, *arguments).stdout
        monkeypatch.setattr(sys, "argv", [module.__file__, *map(str, arguments)])
        with compilations(afresh=both_ways) as texts:
            assert not module.main()
        assert not both_ways or list(filter(None, map(routes, texts))) == [XLA, OURS]
        return capsys.readouterr().out

    return run


def test_the_demo(run_command, monkeypatch):
    # In this process, the arrays hold only one of the demo's longest rows.
    monkeypatch.setattr(demo, "_CPU_ELEMENTS", 2**16)
    output = run_command(command_line)
    route = "cuda" if has_gpu() else "cpu"
    assert re.search(rf"^device: .*{'cuda' if has_gpu() else INSTRUCTION_SETS[-1]}", output, re.M)
    transforms = ("fft", "ifft", "rfft", "irfft", "fft2", "fftconvolve", "fourier_filter")
    for name in (*transforms, *oracles.COMBINE, "linear_recurrence", "associative_scan"):
        assert re.search(rf"^{name} .* ok .*x +{route}: ", output, re.MULTILINE)
    programs = re.findall(r" ok .*x +(\w+): ", output.partition("under accelerate")[2])
    assert programs == [route] * 5 + ["cuda" if has_gpu() else "jax"]  # The last is a loop.


def test_the_demo_s_programs_have_only_kernels_on_a_gpu(as_shipped):
    for example in demo.EXAMPLES:
        args = jax.eval_shape(partial(example.arguments, demo._GPU_ELEMENTS))
        report = jaxgpu.explain(jaxgpu.accelerate(example.function), *args, target="sm_90")
        assert {entry.route for entry in report.operations} == {"cuda"}


def test_the_demo_fails_if_a_program_s_results_differ(monkeypatch, capsys):
    monkeypatch.setattr(demo, "OPERATIONS", [])
    monkeypatch.setattr(demo, "EXAMPLES", [Example("doubling", lambda x: 2 * x, (8,))])
    monkeypatch.setattr(jaxgpu, "accelerate", lambda function: lambda x: function(x) * 1.0001)
    assert demo.main() == 1
    assert re.search("^doubling .* WRONG ", capsys.readouterr().out, re.MULTILINE)


def test_the_demo_names_a_bad_setting(monkeypatch, capsys):
    monkeypatch.setattr(demo, "default_platform", lambda: "cpu")
    monkeypatch.setenv("JAXGPU_CPU_ISA", "sse")
    assert demo.main() == 1
    assert "JAXGPU_CPU_ISA is 'sse'" in capsys.readouterr().err


def test_the_spectrum_of_the_default_recording(run_command, tmp_path):
    output = run_command(spectrum, "--out", tmp_path / "eeg.png")
    assert len(re.findall(r"channel \d: peak", output)) == 4
    assert (tmp_path / "eeg.png").read_bytes().startswith(b"\x89PNG")


TONES = np.sin(2 * np.pi * np.outer(np.arange(800) / 8000, [440, 1250]))


@pytest.fixture
def soundfile():
    return pytest.importorskip("soundfile", reason="needs the extra `test`")


@pytest.fixture
def run_here(soundfile, monkeypatch, capsys, tmp_path):
    """Gives a function that runs an example in an empty folder, and returns its output."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))

    def run(module, *arguments):
        monkeypatch.setattr(sys, "argv", [module.__file__, *arguments])
        module.main()
        return capsys.readouterr().out

    return run


@pytest.mark.parametrize(
    ("container", "encoding", "channels", "tolerance"),
    [
        ("WAV", "PCM_U8", 1, 1e-2),
        ("WAV", "PCM_16", 2, 1e-4),
        ("WAV", "PCM_24", 2, 1e-6),
        ("WAV", "PCM_32", 2, 1e-8),
        ("WAV", "FLOAT", 2, 1e-7),
        ("WAV", "DOUBLE", 1, 1e-15),
        ("WAV", "ULAW", 1, 2e-2),
        ("WAV", "ALAW", 2, 2e-2),
        ("WAV", "IMA_ADPCM", 2, 5e-2),
        ("WAV", "MS_ADPCM", 1, 5e-2),
        ("WAVEX", "PCM_24", 6, 1e-6),
        ("WAVEX", "FLOAT", 3, 1e-7),
        ("RF64", "PCM_16", 2, 1e-4),
    ],
)
def test_a_wav_file_of_any_encoding_is_centred_and_scaled(
    soundfile, tmp_path, container, encoding, channels, tolerance
):
    tones = np.tile(TONES, 3)[:, :channels] / 2
    soundfile.write(tmp_path / "in.wav", tones, 8000, encoding, format=container)
    recording = recordings.read_wav(tmp_path / "in.wav", 4)
    assert recording.rate == 8000
    # ADPCM fills its last block, and takes a few samples to adapt.
    assert np.sqrt(np.mean((recording.samples[:, :800] - tones.T) ** 2)) < tolerance


@pytest.mark.parametrize("change", ["odd chunk", "trailing chunk", "unknown length"])
def test_a_wav_file_with_unusual_chunks(soundfile, tmp_path, change):
    path, chunk = tmp_path / "in.wav", b"note\3\0\0\0abc\0"
    wavfile.write(path, 8000, (TONES * 2**14).astype("int16"))
    expected, plain = recordings.read_wav(path, 4).samples, path.read_bytes()
    body = {
        "odd chunk": plain[8:36] + chunk + plain[36:],
        "trailing chunk": plain[8:] + chunk,
        "unknown length": plain[8:40] + b"\xff" * 4 + plain[44:],
    }[change]
    path.write_bytes(b"RIFF" + len(body).to_bytes(4, "little") + body)
    np.testing.assert_array_equal(recordings.read_wav(path, 4).samples, expected)


@pytest.mark.parametrize(
    ("name", "out", "saved"),
    [
        ("a $x^$ b.wav", "plain", "plain.png"),
        (os.fsdecode(b"caf\xe9.wav"), "~/$1.SVG", "$1.SVG"),
    ],
    ids=["dollars", "latin-1"],
)
def test_the_spectrum_of_a_wav_file(run_here, tmp_path, name, out, saved):
    channels = np.c_[TONES * [1e30, 1e-30], np.full(800, 0.3)].astype("float32")
    wavfile.write(name, 8000, channels)
    output = run_here(spectrum, name, f"--out={out}")
    assert re.findall(r"channel \d: (?:peak at )?(\S+)", output) == ["440.0", "1250.0", "silent"]
    assert (tmp_path / saved).samefile(re.search(r"^saved (.*)", output, re.MULTILINE)[1])


@pytest.mark.parametrize("module", [spectrum, equaliser], ids=["spectrum", "equaliser"])
@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (None, "No such file"),
        (b"", "the file is empty"),
        (b"RIFF", "it is not a readable WAV file"),
        (b"time,volts\n0,1\n", "it is not a readable WAV file"),
        ([], "it has 0 samples"),
        ([0, 1, 0], "it has 3 samples"),
        ([0] * 3000, "it is silent"),
        ([[0.5, 0]] * 3000, "it is silent"),
        ([0, 1, 0, np.nan] * 750, "channel 1 has a sample of nan at 0.3 s"),
        ([[0, -np.inf]] * 3000, "channel 2 has a sample of -inf at 0 s"),
    ],
)
def test_one_line_says_why_a_file_is_of_no_use(run_here, tmp_path, module, contents, cause):
    if isinstance(contents, bytes):
        (tmp_path / "in.wav").write_bytes(contents)
    elif contents is not None:
        wavfile.write("in.wav", 10, np.array(contents, "float32"))
    with pytest.raises(SystemExit, match=rf"^cannot use in.wav: {cause}.*\Z"):
        run_here(module, "in.wav")


def test_reading_a_file_names_the_package_that_it_needs(monkeypatch):
    monkeypatch.setitem(sys.modules, "soundfile", None)
    with pytest.raises(SystemExit, match="pip install soundfile"):
        recordings.read_wav("in.wav", 4)


@pytest.mark.parametrize(
    ("module", "options", "message"),
    [
        (spectrum, "--out in.wav", "cannot save in.wav"),
        (spectrum, "--out .", "cannot save ."),
        (equaliser, "--out absent/out.png", "an existing folder"),
        (equaliser, "--steps 0", "must be positive"),
        (equaliser, "--seconds nan", "0.1 or more"),
        (equaliser, "--peaks -1", "0 or more"),
    ],
)
def test_a_recording_s_example_refuses_to_start(run_here, capsys, module, options, message):
    with pytest.raises(SystemExit, match="2"):
        run_here(module, *options.split())
    assert message in capsys.readouterr().err


def assert_the_hidden_equaliser_is_found(output, tolerance):
    rows = re.findall(r"^(?:\w+ shelf|peak) +(\S+) +(\S+) +(\S+)$", output, re.MULTILINE)
    frequency, gain, q, level = equaliser.HIDDEN
    np.testing.assert_allclose(np.array(rows[:5], float).T, [48000 * frequency, gain, q], tolerance)
    assert float(re.search(r"^level +(\S+)", output, re.M)[1]) == pytest.approx(level, tolerance)


def test_the_equaliser_recovers_a_hidden_one(run_command, tmp_path):
    output = run_command(equaliser, "--seconds=0.25", "--out", tmp_path / "bands.png")
    assert_the_hidden_equaliser_is_found(output, 0.03)
    assert (tmp_path / "bands.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.exhaustive
def test_the_equaliser_matches_a_later_file_at_another_rate(run_here, soundfile):
    source = equaliser.made_up().samples[0] / 20
    target = np.r_[np.full(5000, 1e-4), equaliser.equalise(equaliser.HIDDEN, source)]
    soundfile.write("source.wav", np.c_[source, source], 48000, "PCM_24", format="WAVEX")
    soundfile.write("target.wav", scipy.signal.resample(target, 2 * len(target)), 96000, "FLOAT")
    output = run_here(equaliser, "source.wav", "target.wav")
    assert_the_hidden_equaliser_is_found(output, 0.1)
    assert "poor" not in output


@pytest.mark.parametrize("delay", [-100, 0, 100])
def test_the_equaliser_aligns_its_excerpts(delay):
    noise = np.random.default_rng(0).standard_normal(4000)
    source, target = equaliser.aligned(noise[200:3200], -noise[200 - delay :][:3000])
    assert len(source) == 3000 - abs(delay)
    np.testing.assert_array_equal(source, -target)


def test_the_equaliser_s_bands_have_their_gains():
    sos = np.asarray(jax.jit(equaliser.sections)(equaliser.HIDDEN), float)
    frequency, gain, *_ = equaliser.HIDDEN
    # These are the shares of a band's gain at zero, at its own frequency and at Nyquist.
    shares = [(1, 0.5, 0), *[(0, 1, 0)] * 3, (0, 0.5, 1)]
    for row, f, decibels, share in zip(sos, frequency, gain, shares, strict=True):
        response = scipy.signal.freqz(row[:3], row[3:], [0, f, 0.5], fs=1)[1]
        np.testing.assert_allclose(20 * np.log10(abs(response)), decibels * np.r_[share], atol=0.01)


@pytest.mark.parametrize(
    ("channels", "cause"),
    [
        (np.tile(TONES[:, :1], (4, 2)) * [1, -1], "silent once its channels are mixed"),
        (np.pad(TONES, [(3000, 0), (0, 0)]), "it gives 0.100 s of sound, and the fit needs 0.256"),
    ],
)
def test_the_equaliser_needs_enough_sound(run_here, channels, cause):
    wavfile.write("in.wav", 8000, channels)
    with pytest.raises(SystemExit, match=cause):
        run_here(equaliser, "in.wav")


def test_the_recurrent_unit_learns_the_same_under_accelerate(run_command):
    options = "--steps 3 --batch 2 --length 128 --states 8"
    output = run_command(lru, *options.split(), both_ways=True)
    losses = np.array(re.findall(r"^loss \d+ +(\S+) +(\S+)$", output, re.MULTILINE), float)
    assert losses.shape == (3, 2)
    np.testing.assert_allclose(losses[:, 0], losses[:, 1], 1e-4)
    assert losses[-1, 1] < losses[0, 1]
    assert "compile s" in output
    assert "step ms" in output


@pytest.mark.parametrize("plain", sweep(["scan"], ["associative_scan"]))
def test_mamba_learns_to_copy_and_agrees_with_plain_jax(run_command, plain):
    options = "--steps 150 --batch 16 --length 8 --tokens 2 --width 8 --layers 1"
    output = run_command(mamba, *options.split(), "--plain", plain)
    rows = np.array(re.findall(r"^\d+ to \d+ +(\S+) +(\S+)$", output, re.MULTILINE), float)
    (first_loss, _), (final_loss, accuracy) = rows[[0, -1]]
    assert final_loss < 0.75 * first_loss
    assert accuracy > 0.4
    theirs, ours = map(float, re.search(r"^loss 10 +(\S+) +(\S+)$", output, re.MULTILINE).groups())
    assert ours == pytest.approx(theirs, abs=2e-3)
    for row in ("step ms", "peak MiB"):
        assert re.search(rf"^{row} +\S+ +\S+$", output, re.MULTILINE)


def test_mamba_s_tokens_spread_out_and_are_the_answers_in_order():
    first, *_, (inputs, answers) = mamba.random_batches(4, 50, 20, 3)
    assert (first.inputs[:, :11] == mamba.BLANK).all()
    assert (inputs[:, :-3] < mamba.SYMBOLS).any(0).all()
    np.testing.assert_array_equal(inputs[inputs < mamba.SYMBOLS], answers.ravel())
    assert (inputs[:, -3:] == mamba.MARKER).all()


@pytest.mark.parametrize("options", ["--steps 0", "--length 7 --tokens 4"])
def test_mamba_refuses_to_start(monkeypatch, capsys, options):
    monkeypatch.setattr(sys, "argv", ["mamba.py", *options.split()])
    with pytest.raises(SystemExit, match="2"):
        mamba.main()
    assert "must be positive, and the length at least twice" in capsys.readouterr().err


def test_the_forward_algorithm_is_the_same_with_jax_and_jaxgpu(run_command):
    output = run_command(hmm, "--states=3", "--batch=2", "--length=5")
    assert float(re.search(r"differ by (\S+)", output)[1]) < 1e-5
    for row in ("error from float64", "run ms", "compile s"):
        assert re.search(rf"^{row} +\S+ +\S+$", output, re.MULTILINE)
    assert re.search(rf"route +{'cuda' if has_gpu() else 'cpu'}: ", output)


def test_the_forward_algorithm_refuses_an_empty_sequence(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["hmm.py", "--length=0"])
    with pytest.raises(SystemExit, match="2"):
        hmm.main()
    assert "must be positive" in capsys.readouterr().err


def test_the_tracker_fits_its_noise_levels_and_smooths_the_track(run_command, tmp_path):
    output = run_command(tracking, "--steps=40", "--length=63", "--out", tmp_path / "track.png")
    levels = re.findall(r"^\w+ noise +(\S+) +(\S+) +(\S+)$", output, re.MULTILINE)
    true, initial, fitted = np.log(np.array(levels, float)).T
    assert (abs(fitted - true) < abs(initial - true) / 3).all()
    errors = re.findall(r"^\w+ error +(\S+)$", output, re.MULTILINE)
    measured, smoothed, expected = map(float, errors)
    assert smoothed < measured / 2
    assert smoothed == pytest.approx(expected, rel=0.3)
    assert re.search(r"^step ms +\S+$", output, re.MULTILINE)
    assert (tmp_path / "track.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("options", "message"),
    [("--steps 0", "must be positive"), ("--length 1", "at least 2"), ("--out a.txt", "a PNG")],
)
def test_the_tracker_refuses_to_start(monkeypatch, capsys, options, message):
    monkeypatch.setattr(sys, "argv", ["tracking.py", *options.split()])
    with pytest.raises(SystemExit, match="2"):
        tracking.main()
    assert message in capsys.readouterr().err


def test_the_spiking_network_learns_with_and_without_accelerate(run_command, tmp_path):
    options = "--steps 80 --batch 32 --length 50 --neurons 32"
    output = run_command(spiking, *options.split(), "--out", tmp_path / "loss.png")
    rows = re.findall(r"^(?:first|final) \w+ +(\S+) +(\S+)$", output, re.MULTILINE)
    first_loss, final_loss, accuracy = np.array(rows, float)
    assert (final_loss < first_loss / 2).all()
    assert (accuracy > 0.6).all()
    assert re.search(r"^step ms +\S+ +\S+$", output, re.MULTILINE)
    assert (tmp_path / "loss.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("options", "message"),
    [("--steps 0", "must be positive"), ("--length 49", "at least 50"), ("--out a.txt", "a PNG")],
)
def test_the_spiking_network_refuses_to_start(monkeypatch, capsys, options, message):
    monkeypatch.setattr(sys, "argv", ["spiking.py", *options.split()])
    with pytest.raises(SystemExit, match="2"):
        spiking.main()
    assert message in capsys.readouterr().err


def test_turbulence_decays_the_same_under_accelerate(run_command, tmp_path):
    options = "--size", 32, "--steps", 40, "--out", tmp_path / "flow.png"
    output = run_command(turbulence, *options, both_ways=True)
    assert re.search(r"^steps a second +\S+ +\S+$", output, re.MULTILINE)
    assert float(re.search(r"differ by (\S+)", output)[1]) < 1e-5
    assert (tmp_path / "flow.png").read_bytes().startswith(b"\x89PNG")


def test_the_photograph_sharpens_the_same_under_accelerate(run_command, tmp_path):
    output = run_command(deblur, "--steps", 8, "--out", tmp_path / "sharp.png", both_ways=True)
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


def test_deblurring_fails_if_the_runs_disagree(on_cpu, monkeypatch, tmp_path):
    monkeypatch.setattr(deblur, "photograph", lambda: np.ones((3, 32, 32)))
    monkeypatch.setattr(
        jaxgpu, "accelerate", lambda step: lambda *args: step(*step(*args), *args[2:])
    )
    monkeypatch.setattr(sys, "argv", ["deblur.py", "--out", str(tmp_path / "sharp.png")])
    with pytest.raises(SystemExit, match="disagree"):
        deblur.main()

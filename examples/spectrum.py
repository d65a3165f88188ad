"""This example plots a recording's spectrum and cumulative power, computed in one jitted function.

    python examples/spectrum.py [recording.wav] [--out spectrum.png]

Without a WAV file, the example uses the four-channel EEG that Matplotlib ships.
"""

import argparse
import os
from dataclasses import dataclass
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from matplotlib import cbook, rc_context
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure
from scipy.io import wavfile

import jaxgpu


@dataclass(frozen=True)
class Recording:
    name: str
    # The samples have the shape (channels, time).
    samples: np.ndarray
    # The rate counts samples per second.
    rate: float

    @property
    def ranges(self) -> np.ndarray:
        """Returns how far each channel's highest sample is above its lowest, as a column."""
        return np.ptp(self.samples, axis=-1, keepdims=True)

    def normalised(self) -> np.ndarray:
        """Gives each channel a mean of 0 and a range of 1, so that its powers fit in float32."""
        centred = self.samples - self.samples.mean(axis=-1, keepdims=True)
        return (centred / np.where(self.ranges > 0, self.ranges, np.inf)).astype(np.float32)


def readable(name: str | Path) -> str:
    """Replaces the bytes of a file's name that are not text, which cannot be drawn or printed."""
    return os.fsencode(name).decode(errors="replace")


def sample_eeg() -> Recording:
    """Reads the EEG as 800 samples over ten seconds, as Matplotlib's own example does."""
    samples = np.fromfile(cbook.get_sample_data("eeg.dat", asfileobj=False)).reshape(800, 4)
    return Recording("Matplotlib's sample EEG", samples.T, 80.0)


def read_wav(path: Path) -> Recording:
    try:
        rate, data = wavfile.read(path)
    except OSError:
        raise
    except Exception as error:  # SciPy's reader raises many kinds of error for a damaged file.
        raise ValueError(f"it is not a whole, uncompressed WAV file ({error})") from error
    if len(data) < 4 or rate == 0:
        raise ValueError(f"it has {len(data)} samples at {rate} a second; give one with 4 or more")
    samples = data.reshape(len(data), -1).T.astype(np.float64)
    if data.dtype.kind != "f":
        # Samples of 8 bits are unsigned, with silence in the middle of their range.
        samples = samples / 2.0 ** (8 * data.dtype.itemsize - 1) - (data.dtype.kind == "u")
    if not np.isfinite(samples).all():
        step, channel = np.argwhere(~np.isfinite(samples.T))[0]
        raise ValueError(
            f"channel {channel + 1} has a sample of {samples[channel, step]} at "
            f"{step / rate:g} s; cut out or replace every NaN and infinity"
        )
    return Recording(readable(path.name), samples, rate)


def picture_path(text: str) -> Path:
    """Returns the path to save to. As in Matplotlib, a name with no extension gets ".png"."""
    path = Path(os.path.expanduser(text))
    if not os.path.isdir(path) and path.suffix in ("", "."):
        path = path.with_name(f"{path.name.rstrip('.')}.png")
    is_picture = path.suffix[1:].lower() in FigureCanvasBase.get_supported_filetypes()
    if os.path.isdir(path) or not os.path.isdir(path.parent) or not is_picture:
        raise argparse.ArgumentTypeError(f"cannot save {text}. Name a PNG in an existing folder.")
    return path


@jax.jit
def analyse(samples: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Returns each channel's power in every bin up to Nyquist, and the cumulative share of it."""
    n = samples.shape[-1]
    window = jnp.hanning(n)
    spectrum = jaxgpu.rfft(samples * window, norm="forward")
    # Every bin but 0 and Nyquist also stands for its negative frequency.
    sides = jnp.where(2 * jnp.arange(n // 2 + 1) % n == 0, 1, 2)
    power = sides * jnp.abs(spectrum) ** 2 / jnp.mean(window**2)
    running = jaxgpu.cumsum(power, axis=-1)
    total = running[:, -1:]
    return power, running / jnp.where(total > 0, total, 1)


def plot(recording: Recording, hertz: np.ndarray, power: np.ndarray, share: np.ndarray) -> Figure:
    figure = Figure(figsize=(9, 8), layout="constrained")
    signal, spectrum, cumulative = figure.subplots(3)
    seconds = np.arange(recording.samples.shape[-1]) / recording.rate
    gains = 20 * np.log10(np.where(recording.ranges > 0, recording.ranges, 1))
    decibels = gains + 10 * np.log10(np.maximum(power / hertz[1], 1e-20))
    for channel, samples in enumerate(recording.samples):
        signal.plot(seconds, samples, linewidth=0.5)
        spectrum.plot(hertz, decibels[channel], linewidth=0.5)
        cumulative.plot(hertz, 100 * share[channel], label=f"channel {channel + 1}")
    # With parse_math on, a $ in the file's name would start a formula.
    signal.set_title(recording.name, parse_math=False)
    signal.set(xlabel="time (s)", ylabel="amplitude")
    spectrum.set(xlabel="frequency (Hz)", ylabel="power density (dB/Hz)")
    cumulative.set(xlabel="frequency (Hz)", ylabel="cumulative power (%)")
    cumulative.legend(loc="lower right")
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "wav", nargs="?", type=Path, help="the recording (default: Matplotlib's sample EEG)"
    )
    parser.add_argument(
        "--out",
        type=picture_path,
        default="spectrum.png",
        help="the picture to save (default: spectrum.png)",
    )
    args = parser.parse_args()
    try:
        recording = read_wav(args.wav.expanduser()) if args.wav else sample_eeg()
    except (OSError, RuntimeError, ValueError) as error:
        parser.error(f"cannot use {args.wav}: {error}")

    samples = recording.normalised()
    print(jaxgpu.explain(analyse, samples))
    power, share = map(np.asarray, jaxgpu.wait(analyse(samples)))
    hertz = np.fft.rfftfreq(samples.shape[-1], 1 / recording.rate)
    for channel, (bins, running) in enumerate(zip(power, share, strict=True), start=1):
        peak, edge = hertz[bins.argmax()], hertz[np.argmax(running >= 0.95)]
        found = f"peak at {peak:.1f} Hz, 95% of the power below {edge:.1f} Hz"
        print(f"channel {channel}: {found if bins.any() else 'silent'}")
    try:
        # Matplotlib cannot draw a very long line in one piece.
        with rc_context({"agg.path.chunksize": 10_000}):
            plot(recording, hertz, power, share).savefig(args.out, dpi=110)
    except (OSError, RuntimeError, ValueError) as error:
        parser.error(f"cannot save {args.out}: {error}. Give --out a PNG in a folder of yours.")
    print(f"saved {readable(args.out)}")


if __name__ == "__main__":
    main()

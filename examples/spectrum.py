"""This example plots a recording's spectrum and cumulative power, computed in one jitted function.

    python examples/spectrum.py [recording.wav] [--out spectrum.png]

Without a WAV file, the example uses the four-channel EEG that Matplotlib ships. Reading a file
needs the package soundfile.
"""

import argparse

import jax
import jax.numpy as jnp
import numpy as np
from matplotlib import cbook
from matplotlib.figure import Figure
from recordings import Recording, picture_path, read_wav, save

import jaxgpu


def sample_eeg() -> Recording:
    """Reads the EEG as 800 samples over ten seconds, as Matplotlib's own example does."""
    samples = np.fromfile(cbook.get_sample_data("eeg.dat", asfileobj=False)).reshape(800, 4)
    return Recording("Matplotlib's sample EEG", samples.T, 80.0)


def normalised(samples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Gives each channel a mean of 0 and a range of 1, so that its powers fit in float32.

    The second result is a column of the decibels that this takes from each channel.
    """
    ranges = np.ptp(samples, axis=-1, keepdims=True)
    scales = np.where(ranges > 0, ranges, 1)
    centred = (samples - samples.mean(axis=-1, keepdims=True)) * (ranges > 0)
    return (centred / scales).astype(np.float32), 20 * np.log10(scales)


@jax.jit
def analyse(samples: jax.Array, rate: float) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Returns the frequencies, each channel's power density, and the cumulative share of it."""
    # One segment of the whole length gives the finest resolution.
    hertz, density = jaxgpu.welch(samples, rate, nperseg=samples.shape[-1], detrend=False)
    running = jaxgpu.cumsum(density, axis=-1)
    total = running[:, -1:]
    return hertz, density, running / jnp.where(total > 0, total, 1)


def plot(
    recording: Recording, hertz: np.ndarray, decibels: np.ndarray, share: np.ndarray
) -> Figure:
    figure = Figure(figsize=(9, 8), layout="constrained")
    signal, spectrum, cumulative = figure.subplots(3)
    seconds = np.arange(recording.samples.shape[-1]) / recording.rate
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
    parser.add_argument("wav", nargs="?", help="the recording (default: Matplotlib's sample EEG)")
    parser.add_argument(
        "--out",
        type=picture_path,
        default="spectrum.png",
        help="the picture to save (default: spectrum.png)",
    )
    args = parser.parse_args()
    recording = sample_eeg() if args.wav is None else read_wav(args.wav, least_samples=4)

    samples, gains = normalised(recording.samples)
    print(jaxgpu.explain(analyse, samples, recording.rate))
    hertz, density, share = map(np.asarray, jaxgpu.wait(analyse(samples, recording.rate)))
    for channel, (bins, running) in enumerate(zip(density, share, strict=True), start=1):
        peak, edge = hertz[bins.argmax()], hertz[np.argmax(running >= 0.95)]
        found = f"peak at {peak:.1f} Hz, 95% of the power below {edge:.1f} Hz"
        print(f"channel {channel}: {found if bins.any() else 'silent'}")
    decibels = gains + 10 * np.log10(np.maximum(density, 1e-20))
    save(plot(recording, hertz, decibels, share), args.out)


if __name__ == "__main__":
    main()

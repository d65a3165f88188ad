"""This example fits a parametric equaliser to a recording by gradient descent through `sosfilt`.

    python examples/equaliser.py [source.wav [target.wav]] [--peaks 3] [--out equaliser.png]

With two files, the example finds the equaliser that makes the source sound like the target, which
should be the same performance. Their rates may differ, and one may start a little later. With one
file, it makes the target with a hidden equaliser, and recovers that. With none, it makes the source
too. Reading a file needs the package soundfile.

The equaliser is a low shelf, some peaks and a high shelf, in the form of Robert Bristow-Johnson's
Audio EQ Cookbook. Adam moves each band's frequency, gain and Q, and the overall level, to bring the
spectrogram of the filtered source near to the target's.
"""

import argparse
import time
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.ndimage
import scipy.signal
import scipy.special
from matplotlib.figure import Figure
from recordings import Recording, picture_path, read_wav, refusal, save

import jaxgpu

# The made-up source has this rate in Hz, and a file with a higher rate is resampled to it.
RATE = 48000
# A segment of the spectrogram has this many samples.
SEGMENT = 2048
# The loss ignores what is weaker than this share of a recording's power.
FLOOR = 1e-10
# A band's frequency stays between these shares of the rate.
LOWEST, HIGHEST = 0.001, 0.45
LEARNING_RATE = 0.07
# A fit that leaves an RMS error of this many decibels gets a warning.
POOR_FIT = 6


class Equaliser(NamedTuple):
    """The first band is a low shelf, the last is a high shelf, and the others are peaks."""

    # The frequencies are shares of the rate.
    frequency: jax.Array
    # The bands' gains and the overall level are in decibels.
    gain: jax.Array
    q: jax.Array
    level: jax.Array


HIDDEN = Equaliser(
    frequency=np.array([120, 450, 1400, 4200, 11000]) / RATE,
    gain=np.array([5.0, -7.0, 6.0, -4.0, 3.0]),
    q=np.array([0.7, 1.5, 2.5, 1.2, 0.8]),
    level=np.array(-2.0),
)


def sections(equaliser: Equaliser) -> jax.Array:
    """Returns a row of `sosfilt`'s coefficients for each band."""
    a, width = 10 ** (equaliser.gain / 40), 1 / equaliser.q
    one, slope = jnp.ones_like(a), jnp.sqrt(a) * width
    # Each analogue prototype has a numerator and a denominator, in the powers s^2, s and 1.
    low = jnp.array([[a, a * slope, a * a], [a, slope, one]])
    peak = jnp.array([[one, a * width, one], [one, width / a, one]])
    high = low[:, ::-1]
    analogue = jnp.concatenate([low[..., :1], peak[..., 1:-1], high[..., -1:]], axis=-1)
    # The bilinear transform puts (1 - 1/z) / (k (1 + 1/z)) in place of s.
    k = jnp.tan(jnp.pi * equaliser.frequency)
    s2, s1, s0 = analogue[:, 0], analogue[:, 1] * k, analogue[:, 2] * k**2
    sos = jnp.hstack(jnp.stack([s2 + s1 + s0, 2 * (s0 - s2), s2 - s1 + s0], axis=-1))
    return sos / sos[:, 3:4]


@jax.jit
def equalise(equaliser: Equaliser, samples: jax.Array) -> jax.Array:
    return 10 ** (equaliser.level / 20) * jaxgpu.sosfilt(sections(equaliser), samples)


def spectrogram(samples: jax.Array) -> jax.Array:
    """Returns each segment's decibels, without the two bins into which a constant offset falls."""
    spectra = jaxgpu.stft(samples, nperseg=SEGMENT)[-1][2:]
    return 10 * jnp.log10(spectra.real**2 + spectra.imag**2 + FLOOR)


def constrained(free: jax.Array) -> Equaliser:
    """Maps any numbers to a stable equaliser, on scales that suit one learning rate."""
    place, gain, q = free[:-1].reshape(3, -1)
    frequency = LOWEST * (HIGHEST / LOWEST) ** jax.nn.sigmoid(place / 2)
    return Equaliser(frequency, 24 * jnp.tanh(gain / 4), 10 ** jnp.tanh(q / 3), 6 * free[-1])


def loss(free: jax.Array, source: jax.Array, wanted: jax.Array) -> jax.Array:
    """Returns the mean square of the spectrograms' difference, in which all octaves weigh alike."""
    squares = (spectrogram(equalise(constrained(free), source)) - wanted) ** 2
    return jnp.average(squares.mean(axis=-1), weights=1 / (2 + jnp.arange(len(squares))))


def measured_gain(source: np.ndarray, target: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns frequencies as shares of the rate, and the decibels that the target has gained."""
    frequency, powers = map(np.asarray, jaxgpu.welch(np.stack([source, target]), nperseg=SEGMENT))
    before, after = 10 * np.log10(powers[:, 2:] + FLOOR)
    return frequency[2:], after - before


def first_guess(frequency: np.ndarray, gain: np.ndarray, peaks: int) -> np.ndarray:
    """Puts the peaks on the sharpest bumps of the gain, since descent cannot move them far."""
    places, octaves = np.linspace(0.05, 0.95, 100), np.log2(HIGHEST / LOWEST)
    curve = np.interp(LOWEST * (HIGHEST / LOWEST) ** places, frequency, gain)
    bumps = curve - scipy.ndimage.gaussian_filter1d(curve, 4, mode="nearest")
    bands = []
    for _ in range(peaks):
        i = abs(bumps).argmax()
        bands.append((places[i], bumps[i] / 6, 1))
        bumps[octaves * abs(places - places[i]) < 0.8] *= 0.1
    place, gain, q = np.transpose([(0.1, 0, 0), *bands, (0.9, 0, 0)])
    return np.r_[2 * scipy.special.logit(place), gain, q, 0]


@jax.jit(static_argnames="steps")
def fit(
    free: jax.Array, source: jax.Array, target: jax.Array, steps: int
) -> tuple[Equaliser, jax.Array]:
    """Runs Adam. Returns the last equaliser, and each step's RMS error in decibels."""
    wanted = spectrogram(target)

    def step(state: tuple[jax.Array, ...], t: jax.Array) -> tuple[tuple[jax.Array, ...], jax.Array]:
        free, mean, square = state
        value, gradient = jax.value_and_grad(loss)(free, source, wanted)
        mean, square = 0.9 * mean + 0.1 * gradient, 0.9 * square + 0.1 * gradient**2
        direction = mean / (1 - 0.9**t) / (jnp.sqrt(square / (1 - 0.9**t)) + 1e-3)
        free -= LEARNING_RATE * (1 - (t - 1) / steps) * direction
        return (free, mean, square), jnp.sqrt(value)

    start = free, jnp.zeros_like(free), jnp.zeros_like(free)
    (free, *_), errors = jax.lax.scan(step, start, jnp.arange(1.0, steps + 1))
    return constrained(free), errors


def made_up() -> Recording:
    """Returns a second of drum-like bursts of noise, whose treble falls off as music's does."""
    noise = scipy.signal.lfilter([1], [1, -0.9], np.random.default_rng(0).standard_normal(RATE))
    since_beat = np.arange(RATE) / RATE % 0.25
    return Recording("made-up drums", noise[None] * np.exp(-16 * since_beat), RATE)


def excerpt(recording: Recording, rate: float, seconds: float) -> np.ndarray:
    """Returns the start of the sound as one channel at the given rate."""
    mixed = np.trim_zeros(recording.samples.mean(axis=0))
    mixed = mixed[: round(min(len(mixed), seconds * recording.rate))]
    length = round(len(mixed) * rate / recording.rate)
    if not np.diff(mixed).any():
        raise refusal(recording.name, "it is silent once its channels are mixed")
    if length < SEGMENT:
        needed = f"the fit needs {SEGMENT / rate:.3f} s"
        raise refusal(recording.name, f"it gives {length / rate:.3f} s of sound, and {needed}")
    return mixed if rate == recording.rate else np.asarray(jaxgpu.resample(mixed, length))


def aligned(source: np.ndarray, target: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the parts that two excerpts share, at the delay where they correlate best."""
    # Differences weaken the bass, which would blur the correlation's peak.
    slopes = [np.diff(each) / np.ptp(each) for each in (target, source[::-1])]
    delays = np.arange(2 - len(source), len(target) - 1)
    overlaps = np.minimum(len(source), len(target) - delays) - np.maximum(0, -delays)
    best = np.argmax(np.where(overlaps >= SEGMENT, abs(jaxgpu.fftconvolve(*slopes)), -1))
    starts = max(0, -delays[best]), max(0, delays[best])
    return source[starts[0] :][: overlaps[best]], target[starts[1] :][: overlaps[best]]


def describe(title: str, equaliser: Equaliser, rate: float) -> None:
    print(f"\n{title:12} {'Hz':>8} {'dB':>7} {'Q':>6}")
    frequency, gain, q, level = equaliser
    peaks = [("peak", band) for band in 1 + np.argsort(frequency[1:-1])]
    for kind, band in [("low shelf", 0), *peaks, ("high shelf", -1)]:
        print(f"{kind:12} {rate * frequency[band]:8.1f} {gain[band]:7.2f} {q[band]:6.2f}")
    print(f"{'level':12} {'':8} {level:7.2f}")


def plot(
    equalisers: dict[str, Equaliser], hertz: np.ndarray, gain: np.ndarray, rate: float
) -> Figure:
    figure = Figure(figsize=(9, 5), layout="constrained")
    axes = figure.subplots()
    axes.semilogx(hertz, gain, color="0.8", lw=5, label="target over source")
    for (title, equaliser), style in zip(equalisers.items(), ["-", "k:"], strict=False):
        sos = np.asarray(jax.jit(sections)(equaliser), float)
        responses = [scipy.signal.freqz(row[:3], row[3:], hertz, fs=rate)[1] for row in sos]
        bands = 20 * np.log10(np.abs(responses))
        axes.plot(hertz, sum(bands) + equaliser.level, style, lw=2, label=title)
        for band in bands if title == "fitted" else []:
            axes.fill_between(hertz, equaliser.level, equaliser.level + band, alpha=0.2)
    axes.set(xlabel="frequency (Hz)", ylabel="gain (dB)")
    axes.legend()
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("source", nargs="?", help="the WAV file to equalise (default: made-up drums)")
    add("target", nargs="?", help="the WAV file to match (default: a hidden equaliser's output)")
    add("--peaks", type=int, default=3, help="bands between the shelves (default: 3)")
    add("--seconds", type=float, default=4, help="how much of each file to use (default: 4)")
    add("--steps", type=int, default=300, help="steps of descent (default: 300)")
    picture = "the picture to save (default: equaliser.png)"
    add("--out", type=picture_path, default="equaliser.png", help=picture)
    args = parser.parse_args()
    if args.steps < 1 or not args.seconds >= 0.1 or args.peaks < 0:
        parser.error("the steps must be positive, the seconds 0.1 or more, and the peaks 0 or more")

    paths = [path for path in (args.source, args.target) if path is not None]
    recordings = [read_wav(path, SEGMENT) for path in paths] or [made_up()]
    rate = min(RATE, *(recording.rate for recording in recordings))
    source, *given = (excerpt(recording, rate, args.seconds) for recording in recordings)
    pair = aligned(source, *given) if given else (source, np.asarray(equalise(HIDDEN, source)))
    # The fit sees both at a power of 1, so it starts near the right level.
    scales = [np.std(each, dtype=float) for each in pair]
    source, target = pair[0] / scales[0], pair[1] / scales[1]
    offset = 20 * np.log10(scales[1] / scales[0])

    began = time.perf_counter()
    frequency, gain = measured_gain(source, target)
    found = fit(first_guess(frequency, gain, args.peaks), source, target, args.steps)
    fitted, errors = jax.device_get(jaxgpu.wait(found))
    fitted = fitted._replace(level=fitted.level + offset)
    print(f"{jax.devices()[0].device_kind}, {len(source) / rate:.2f} s at {rate:g} Hz")
    print(f"{args.steps} steps took {time.perf_counter() - began:.1f} s, with compiling")
    print(f"the spectrograms' RMS difference fell from {errors[0]:.2f} to {errors[-1]:.2f} dB")
    if given and not errors[-1] < POOR_FIT:
        print("the fit is poor: the files may differ in their performance, noise or bandwidth")
    equalisers = {"fitted": fitted} | ({} if given else {"hidden": HIDDEN})
    for title, equaliser in equalisers.items():
        describe(title, equaliser, rate)
    print()
    save(plot(equalisers, rate * frequency, gain + offset, rate), args.out)


if __name__ == "__main__":
    main()

"""This module holds the arithmetic of `stft`, `istft` and `welch`, on arguments already checked.

Each function takes its static options first. `window` is None if the Segments name the window.
Constant factors go into a named window while it is in float64, so that it is rounded only once.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxgpu._fft.api.complex import fft, ifft
from jaxgpu._fft.api.real import irfft, rfft
from jaxgpu._fft.frames import frame_count, overlap_add, padded, whole_frames
from jaxgpu._mesh.types import whole_along
from jaxgpu._program.sizes import ceil_div
from jaxgpu._signal.arguments import along, in_precision, real_dtype
from jaxgpu._signal.medians import unbiased_median
from jaxgpu._signal.segments import Segments
from jaxgpu._signal.windows import named_window

# As in SciPy and JAX, `istft` does not divide where the squared windows sum to no more than this.
_LEAST_COVER = 1e-10


class Analysis(NamedTuple):
    """An Analysis holds the options of `stft` or `welch`."""

    segments: Segments
    axis: int
    trend: str | None
    """This trend is removed from each frame: "constant", "linear" or none."""
    is_density: bool
    """If this is set, the window is scaled to unit energy per unit of time, and not to unit sum."""
    boundary: str | None = None
    pads_end: bool = False
    takes_median: bool = False

    def edges(self, samples: int) -> tuple[int, int]:
        """Returns how many samples extend each end of a signal, and how many zeros then follow."""
        length, hop = self.segments.length, self.segments.hop
        edge = length // 2 if self.boundary else 0
        return edge, (length - samples - 2 * edge) % hop % length if self.pads_end else 0


class Synthesis(NamedTuple):
    """A Synthesis holds the options of `istft`."""

    segments: Segments
    time_axis: int
    freq_axis: int
    is_density: bool
    crops: bool

    @property
    def axis(self) -> int:
        """The result has its samples along this axis."""
        return self.time_axis - (self.freq_axis < self.time_axis)


def frames_of(analysis: Analysis, x: jax.Array) -> jax.Array:
    """Returns the frames of a signal, without their trends."""
    length, hop = analysis.segments.length, analysis.segments.hop
    x = jnp.moveaxis(whole_along(x, [analysis.axis]), analysis.axis, -1)
    x = _extended(in_precision(x, x.dtype), analysis.boundary, *analysis.edges(x.shape[-1]))
    frames = whole_frames(x, length, hop)
    if analysis.trend:
        frames -= _frame_means(x, length, hop)
    if analysis.trend == "linear" and length > 1:
        ramp = np.arange(length) - (length - 1) / 2
        unit = _on_last_axis(ramp / np.linalg.norm(ramp), frames)
        frames -= jnp.sum(frames * unit, axis=-1, keepdims=True) * unit
    return frames


def _extended(x: jax.Array, boundary: str | None, edge: int, zeros: int) -> jax.Array:
    if boundary == "zeros" or not edge:
        return padded(x, -1, edge, edge + zeros)

    def part(start: int, count: int) -> jax.Array:
        return lax.slice_in_dim(x, start, start + count, axis=-1)

    last = x.shape[-1] - 1
    ends = [part(0, 1), part(last, 1)]
    if boundary == "constant":
        head, tail = (lax.broadcast_like(end, part(0, edge)) for end in ends)
    else:
        head, tail = (jnp.flip(part(start, edge), -1) for start in (1, last - edge))
    if boundary == "odd":
        head, tail = 2 * ends[0] - head, 2 * ends[1] - tail
    return padded(lax.concatenate([head, x, tail], x.ndim - 1), -1, 0, zeros)


def _frame_means(x: jax.Array, length: int, hop: int) -> jax.Array:
    """Returns each frame's mean. It sums the blocks that frames share, to read the signal once."""
    block = math.gcd(length, hop)
    blocks = ((frame_count(x.shape[-1], length, hop) - 1) * hop + length) // block
    x = lax.slice_in_dim(x, 0, blocks * block, axis=-1)
    sums = x.reshape(*x.shape[:-1], blocks, block).sum(-1)
    return whole_frames(sums, length // block, hop // block).sum(-1, keepdims=True) / length


def stft_of_frames(
    analysis: Analysis, frames: jax.Array, window: jax.Array | None, fs: Any
) -> jax.Array:
    weights = _weights(analysis.segments, window, frames.dtype)
    weights = weights / (_gain(weights, analysis.is_density) ** 2) ** 0.5
    if analysis.is_density:
        weights = _on_last_axis(weights, frames) / _rate(fs, frames.dtype) ** 0.5
    return jnp.moveaxis(_spectra(analysis.segments, frames, weights), -1, analysis.axis)


def welch_of_frames(
    analysis: Analysis, frames: jax.Array, window: jax.Array | None, fs: Any
) -> jax.Array:
    segments, weights = analysis.segments, _weights(analysis.segments, window, frames.dtype)
    gain = _gain(abs(weights), True) if analysis.is_density else abs(weights.sum())
    spectra = _spectra(segments, frames, weights.conj() / gain)
    powers = spectra.real**2 + spectra.imag**2
    power = unbiased_median(powers) if analysis.takes_median else jnp.mean(powers, axis=-2)
    if segments.is_onesided:
        k = lax.iota(np.int32, power.shape[-1])
        has_mirror = (k > 0) & (k < (segments.nfft + 1) // 2)
        power *= _on_last_axis(jnp.where(has_mirror, 2, 1), power)
    if analysis.is_density:
        power /= _rate(fs, power.dtype)
    return jnp.moveaxis(power, -1, analysis.axis)


def istft(synthesis: Synthesis, z: jax.Array, window: jax.Array | None, fs: Any) -> jax.Array:
    segments, axes = synthesis.segments, (synthesis.time_axis, synthesis.freq_axis)
    z = jnp.moveaxis(whole_along(z, axes), axes, (-2, -1))
    if window is not None and jnp.issubdtype(window.dtype, jnp.inexact):
        z = in_precision(z, np.promote_types(real_dtype(z.dtype), real_dtype(window.dtype)))
    frames = (irfft if segments.is_onesided else ifft)(z, segments.nfft)
    frames = lax.slice_in_dim(frames, 0, segments.length, axis=-1)
    weights = _weights(segments, window, frames.dtype)
    gains = _on_last_axis(weights * _gain(weights, synthesis.is_density), frames)
    if synthesis.is_density:
        gains *= _rate(fs, frames.dtype).astype(gains.dtype) ** 0.5
    x = overlap_add(frames.astype(gains.dtype) * gains, segments.hop)
    norms = _norms(weights, frames.shape[-2], segments.hop, x.dtype)
    edge, size = segments.length // 2 if synthesis.crops else 0, x.shape[-1]
    x, norms = (lax.slice_in_dim(y, edge, size - edge, axis=-1) for y in (x, norms))
    return jnp.moveaxis(x * _on_last_axis(norms, x), -1, synthesis.axis)


def _norms(weights: Any, count: int, hop: int, like: np.dtype[Any]) -> jax.Array:
    """Returns one over the sum of the squared windows of `count` frames, at each sample.

    That is periodic but for its ends, so it is made from the fewest frames that show one period.
    """
    few = min(count, ceil_div(len(weights), hop))
    if isinstance(weights, np.ndarray):
        xp: Any = np
        cover: Any = np.zeros((few - 1) * hop + len(weights))
        for start in range(0, few * hop, hop):
            cover[start : start + len(weights)] += weights**2
    else:
        xp, cover = jnp, overlap_add(jnp.broadcast_to(weights**2, (few, len(weights))), hop)
    norms = in_precision(1 / xp.where(cover.real > _LEAST_COVER, cover, 1), like)
    norms = padded(norms, 0, 0, max(0, hop - len(weights)))  # The frames may have gaps.
    head, period, tail = jnp.split(norms, [(few - 1) * hop, few * hop])
    return jnp.concatenate([head, jnp.tile(period, count - few + 1), tail])


def frequencies(segments: Segments, fs: Any, dtype: np.dtype[Any]) -> jax.Array:
    n = segments.nfft
    k = lax.iota(np.int32, n // 2 + 1 if segments.is_onesided else n)
    if not segments.is_onesided:
        k = jnp.where(k < (n + 1) // 2, k, k - n)
    return in_precision(k, dtype) * (_rate(fs, dtype) / n)


def times(count: int, first: float, step: int, fs: Any, dtype: np.dtype[Any]) -> jax.Array:
    """Returns evenly spaced times. `first` and `step` are in samples."""
    return (lax.iota(real_dtype(dtype), count) * float(step) + first) / _rate(fs, dtype)


def _spectra(segments: Segments, frames: jax.Array, weights: Any) -> jax.Array:
    weights = _on_last_axis(weights, frames)
    windowed = frames.astype(weights.dtype) * weights
    return (rfft if segments.is_onesided else fft)(windowed, segments.nfft)


def _weights(segments: Segments, window: jax.Array | None, like: np.dtype[Any]) -> Any:
    """Returns the window, as a NumPy array in float64 if it has a name."""
    if window is not None:
        return in_precision(whole_along(window, [0]), like)
    assert segments.window is not None
    return named_window(segments.window, segments.length)


def _gain(weights: Any, is_density: bool) -> Any:
    return (weights**2).sum() ** 0.5 if is_density else weights.sum()


def _rate(fs: Any, like: np.dtype[Any]) -> jax.Array:
    return jnp.asarray(fs, real_dtype(like))


def _on_last_axis(factors: Any, x: jax.Array) -> jax.Array:
    """Gives factors the rank and the precision of `x`, and makes them complex if `x` is."""
    factors = in_precision(factors, x.dtype)
    factors = factors.astype(x.dtype) if jnp.iscomplexobj(x) else factors
    return along(factors, x.ndim - factors.ndim, x.ndim)

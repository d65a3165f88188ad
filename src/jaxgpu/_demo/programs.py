"""This module has the demo's whole programs. They are plain JAX, and never call jaxgpu."""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import lax

from jaxgpu._measure import random_array, recurrence_in_jax

_STEPS, _STATES = 1024, 16


@dataclass(frozen=True)
class Example:
    """An Example is a program that takes a batch of sequences, and any weights after it."""

    name: str
    function: Callable[..., jax.Array]
    sequence: tuple[int, ...]
    """One sequence of the batch has this shape."""
    weights: tuple[tuple[int, ...], ...] = ()
    """The other arguments have these shapes."""
    elements: int = _STEPS
    """The program's largest arrays have about this many elements for each sequence."""

    def arguments(self, elements: int) -> list[jax.Array]:
        shapes = (elements // self.elements, *self.sequence), *self.weights
        return [random_array(shape, "float32", seed) for seed, shape in enumerate(shapes)]


def _convolution_gradient(signals: jax.Array, kernel: jax.Array) -> jax.Array:
    def loss(kernel: jax.Array) -> jax.Array:
        spectrum = jnp.fft.rfft(signals, 2 * _STEPS) * jnp.fft.rfft(kernel, 2 * _STEPS)
        return jnp.mean(jnp.fft.irfft(spectrum)[:, :_STEPS] ** 2)

    gradient: jax.Array = jax.grad(loss)(kernel)
    return gradient


def _spectrogram(audio: jax.Array) -> jax.Array:
    """Returns the log-power of frames of 25 ms, every 10 ms, in audio at 16 kHz."""
    starts = jnp.arange(0, audio.shape[1] - 400, 160)
    frames = audio[:, starts[:, None] + jnp.arange(400)]
    return jnp.log1p(abs(jnp.fft.rfft(frames * jnp.hanning(400))) ** 2)


def _schroedinger(wave: jax.Array, potential: jax.Array) -> jax.Array:
    """Returns a wave's density after two steps of the split-step Fourier method."""
    drift, kick = jnp.exp(-1j * jnp.fft.fftfreq(_STEPS) ** 2), jnp.exp(-1j * potential)
    for _ in range(2):
        wave = jnp.fft.ifft(jnp.fft.fft(wave * kick) * drift)
    return abs(wave) ** 2


def _minimal_gru(x: jax.Array) -> jax.Array:
    update = jax.nn.sigmoid(x)
    return recurrence_in_jax(1 - update, update * jnp.tanh(x), axis=1)


def _mamba(u: jax.Array, log_rates: jax.Array, b: jax.Array, c: jax.Array) -> jax.Array:
    step = jax.nn.softplus(u)[..., None]
    gates, terms = jnp.exp(step * -jnp.exp(log_rates)), step * u[..., None] * b[:, None]
    return jnp.sum(recurrence_in_jax(gates, terms, axis=1) * c[:, None], axis=-1)


def _envelope(audio: jax.Array) -> jax.Array:
    """Follows the level of each signal, which rises quickly and falls slowly."""

    def step(level: jax.Array, sample: jax.Array) -> tuple[jax.Array, jax.Array]:
        gap = abs(sample) - level
        level += jnp.where(gap > 0, 0.5, 0.02) * gap
        return level, level

    return lax.scan(step, jnp.zeros_like(audio[:, 0]), audio.T)[1].T


EXAMPLES = (
    Example("long convolution's gradient", _convolution_gradient, (_STEPS,), ((_STEPS,),)),
    Example("spectrogram", _spectrogram, (16000,), elements=40000),
    Example("Schroedinger equation", _schroedinger, (_STEPS,), ((_STEPS,),)),
    Example("minGRU layer", _minimal_gru, (_STEPS, 64), elements=_STEPS * 64),
    Example(
        "Mamba layer",
        _mamba,
        (128, 32),
        ((32, _STATES), (128, _STATES), (128, _STATES)),
        elements=128 * 32 * _STATES,
    ),
    Example("envelope follower", _envelope, (_STEPS,)),
)

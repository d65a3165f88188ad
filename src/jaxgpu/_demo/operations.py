"""This module lists the single operations that the demo runs."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import jaxgpu
from jaxgpu._measure import random_array, random_gates, recurrence_in_jax, recurrence_in_numpy


@dataclass(frozen=True)
class Operation:
    """An Operation is a function of jaxgpu's, with its equivalents in JAX and in NumPy."""

    ours: Callable[..., Any]
    theirs: Callable[..., Any]
    oracle: Callable[..., Any]
    dtype: str
    length: int | None
    """Each row has this length. With None the argument is one flat array."""
    tolerance: float
    makers: tuple[Callable[[tuple[int, ...], str], jax.Array], ...] = (random_array,)
    """Each of these makes one argument from a shape and a dtype."""

    def arguments(self, elements: int) -> list[jax.Array]:
        shape = (elements // self.length, self.length) if self.length else (elements,)
        return [make(shape, self.dtype) for make in self.makers]


def _along_rows(ours: Any, theirs: Any, oracle: Any, *makers: Any) -> Operation:
    ours, theirs, oracle = (functools.partial(f, axis=1) for f in (ours, theirs, oracle))
    return Operation(ours, theirs, oracle, "float32", 1024, 1e-6, makers)


def _causal(rfft: Any, irfft: Any, u: Any, k: Any) -> Any:
    n = u.shape[-1]
    return irfft(rfft(u, 2 * n) * rfft(k, 2 * n))[:, :n]


def _filtered(fft: Any, ifft: Any, x: Any, response: Any) -> Any:
    return ifft(fft(x) * response)


def _one_row(shape: tuple[int, ...], dtype: str) -> jax.Array:
    return random_array((1, shape[-1]), dtype, seed=1)


def _largest_in_size(scan: Any, x: Any, axis: int) -> Any:
    return scan(lambda a, b: jnp.where(abs(b) > abs(a), b, a), x, axis=axis)


def _largest_in_size_in_numpy(x: Any, axis: int) -> Any:
    high, low = np.maximum.accumulate(x, axis), np.minimum.accumulate(x, axis)
    return np.where(high > -low, high, low)


OPERATIONS = (
    Operation(jaxgpu.fft, jnp.fft.fft, np.fft.fft, "complex64", 1024, 4e-7),
    Operation(jaxgpu.ifft, jnp.fft.ifft, np.fft.ifft, "complex64", 1024, 4e-7),
    Operation(jaxgpu.fft, jnp.fft.fft, np.fft.fft, "complex64", 65536, 4e-7),
    Operation(jaxgpu.fft, jnp.fft.fft, np.fft.fft, "complex64", 127, 8e-7),
    Operation(jaxgpu.rfft, jnp.fft.rfft, np.fft.rfft, "float32", 400, 4e-7),
    Operation(jaxgpu.irfft, jnp.fft.irfft, np.fft.irfft, "complex64", 513, 4e-7),
    Operation(jaxgpu.fft2, jnp.fft.fft2, np.fft.fft2, "complex64", 1024, 4e-7),
    Operation(
        functools.partial(jaxgpu.fftconvolve, mode="causal", axes=-1),
        functools.partial(_causal, jnp.fft.rfft, jnp.fft.irfft),
        functools.partial(_causal, np.fft.rfft, np.fft.irfft),
        "float32",
        1024,
        8e-7,
        (random_array, _one_row),
    ),
    Operation(
        jaxgpu.fourier_filter,
        functools.partial(_filtered, jnp.fft.fft, jnp.fft.ifft),
        functools.partial(_filtered, np.fft.fft, np.fft.ifft),
        "complex64",
        1024,
        8e-7,
        (random_array, _one_row),
    ),
    Operation(jaxgpu.cumsum, jnp.cumsum, np.cumsum, "float32", None, 1e-6),
    Operation(jaxgpu.cummax, lax.cummax, np.maximum.accumulate, "float32", None, 0),
    _along_rows(jaxgpu.cumprod, jnp.cumprod, np.cumprod, random_gates),
    _along_rows(jaxgpu.cummin, lax.cummin, np.minimum.accumulate, random_array),
    _along_rows(jaxgpu.cumlogsumexp, lax.cumlogsumexp, np.logaddexp.accumulate, random_array),
    _along_rows(
        jaxgpu.linear_recurrence, recurrence_in_jax, recurrence_in_numpy, random_gates, random_array
    ),
    _along_rows(
        functools.partial(_largest_in_size, jaxgpu.associative_scan),
        functools.partial(_largest_in_size, lax.associative_scan),
        _largest_in_size_in_numpy,
        random_array,
    ),
)

"""This module holds the cases of `fftconvolve` and `fourier_filter`, and their oracles."""

import abc
import dataclasses
import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy.signal
import numpy as np
import scipy.fft
import scipy.signal

import jaxgpu
from benchmarks import oracles, throughput
from benchmarks.throughput import SpeedUp
from jaxgpu._measure import precise, random_array, relative_error

Shape = tuple[int, ...]


@dataclass(frozen=True, kw_only=True)
class Case(abc.ABC):
    """A Case convolves a signal with a filter of the same rank."""

    dtype: str
    shape: Shape
    """The signal and the result both have this shape."""
    axes: tuple[int, ...]
    """These axes are convolved, and the others are the batch. They ascend and are not negative."""
    target: float | SpeedUp
    vjp: bool = False
    """If this is set, the call also takes a cotangent, and returns both arguments' cotangents."""
    group: str = "convolutions"

    @property
    def name(self) -> str:
        return " ".join(self._words() + ["with vjp"] * self.vjp)

    def arguments(self) -> list[jax.Array]:
        return [random_array(self.shape, self.dtype), self._filter()]

    def measure(self) -> dict[str, Any]:
        return throughput.compare(self, type(self).error)

    def error(self, args: Sequence[jax.Array], y: jax.Array) -> float:
        """Returns the relative L2 error of as much of `y` as the host can compute in a second."""
        with scipy.fft.set_workers(-1):
            errors = [relative_error(*pair) for pair in self._samples(*args, y)]
        return float(np.max(errors))  # Unlike Python's `max`, NumPy's keeps a NaN.

    def _samples(self, x: jax.Array, k: jax.Array, y: jax.Array) -> Iterator[tuple[Any, Any]]:
        """Yields parts of the result with their expected values, by default the batch's ends."""
        counts = {}
        room = oracles.CHECKED_ELEMENTS // math.prod(self.shape[axis] for axis in self.axes)
        for axis in reversed(self._batch_axes):
            counts[axis] = max(1, min(room, self.shape[axis]))
            room //= counts[axis]
        first = tuple(slice(counts.get(axis)) for axis in range(x.ndim))
        last = tuple(slice(-counts.get(axis, 0), None) for axis in range(x.ndim))
        for end in (first, last):  # Both slices keep a shared filter's axis of length 1.
            yield y[end], self.oracle(precise(x[end]), precise(k[end]))

    @property
    def _batch_axes(self) -> list[int]:
        return [axis for axis in range(len(self.shape)) if axis not in self.axes]

    @abc.abstractmethod
    def ours(self, x: jax.Array, k: jax.Array) -> jax.Array: ...

    @abc.abstractmethod
    def in_jax(self, x: jax.Array, k: jax.Array) -> jax.Array:
        """Computes the case as a user of JAX would write it."""

    @abc.abstractmethod
    def oracle(self, x: np.ndarray, k: np.ndarray) -> np.ndarray: ...

    @abc.abstractmethod
    def _filter(self) -> jax.Array: ...

    @abc.abstractmethod
    def _words(self) -> list[str]: ...


@dataclass(frozen=True, kw_only=True)
class LongFilter(Case):
    """This case is a causal or circular convolution along one axis, with a full-length filter."""

    mode: str = "causal"
    shared: bool = True
    """If this is set, one filter serves all of the first axis, if that is a batch axis."""

    def ours(self, x: jax.Array, k: jax.Array) -> jax.Array:
        return jaxgpu.fftconvolve(x, k, self.mode, axes=self.axes)

    def in_jax(self, x: jax.Array, k: jax.Array) -> jax.Array:
        wide = jnp.promote_types(x.dtype, "float32")  # JAX refuses half precision.
        return self._through(jnp.fft, x.astype(wide), k.astype(wide)).astype(x.dtype)

    def oracle(self, x: np.ndarray, k: np.ndarray) -> np.ndarray:
        return self._through(scipy.fft, x, k)

    def _through(self, fft: Any, x: Any, k: Any) -> Any:
        (axis,) = self.axes
        n = x.shape[axis]
        padded = 2 * n if self.mode == "causal" else n
        forward, inverse = (fft.fft, fft.ifft) if _is_complex(x) else (fft.rfft, fft.irfft)
        y = inverse(forward(x, padded, axis) * forward(k, padded, axis), padded, axis)
        return y[(slice(None),) * axis + (slice(n),)]

    def _filter(self) -> jax.Array:
        shared = self.shared and 0 not in self.axes
        return random_array((1, *self.shape[1:]) if shared else self.shape, self.dtype, seed=1)

    def _words(self) -> list[str]:
        axis = [f"axis={self.axes[0]}"] * (self.axes[0] != len(self.shape) - 1)
        kind = ["filter per row"] * (not self.shared)
        return [self.mode, "conv", self.dtype, _text(self.shape), *axis, *kind]


@dataclass(frozen=True, kw_only=True)
class ShortFilter(Case):
    """This case convolves the last axes in mode "same", with one filter for the whole batch."""

    taps: Shape

    def ours(self, x: jax.Array, k: jax.Array) -> jax.Array:
        return jaxgpu.fftconvolve(x, k, "same", axes=self.axes)

    def in_jax(self, x: jax.Array, k: jax.Array) -> jax.Array:
        convolve = functools.partial(jax.scipy.signal.fftconvolve, mode="same")
        for _ in self._batch_axes:  # Unlike a broadcast, `vmap` transforms the filter once.
            convolve = jax.vmap(convolve, (0, None))
        return convolve(x, k.reshape(self.taps))

    def oracle(self, x: np.ndarray, k: np.ndarray) -> np.ndarray:
        return scipy.signal.fftconvolve(x, k, "same", self.axes)

    def _samples(self, x: jax.Array, k: jax.Array, y: jax.Array) -> Iterator[tuple[Any, Any]]:
        """Yields regions at the start, middle and end of a signal or image that has no batch."""
        if self._batch_axes:
            yield from super()._samples(x, k, y)
            return
        side = round(oracles.CHECKED_ELEMENTS ** (1 / x.ndim))
        for position in (0, 0.5, 1):
            region, read, kept = [], [], []
            for n, taps in zip(self.shape, self.taps, strict=True):
                start = int(position * max(n - side, 0))
                margin = min(start, taps)
                region.append(slice(start, start + side))
                read.append(slice(start - margin, start + side + taps))
                kept.append(slice(margin, margin + side))
            yield y[*region], self.oracle(precise(x[*read]), precise(k))[*kept]

    def _filter(self) -> jax.Array:
        return random_array((1,) * len(self._batch_axes) + self.taps, self.dtype, seed=1)

    def _words(self) -> list[str]:
        dtype = [self.dtype] * (self.dtype != "float32")
        return ["fftconvolve same", *dtype, str(self.shape), str(self.taps)]


@dataclass(frozen=True, kw_only=True)
class Response(Case):
    """This case calls `fourier_filter`. The first axis shares a response if it is a batch axis."""

    real_response: bool = False

    def ours(self, x: jax.Array, k: jax.Array) -> jax.Array:
        return jaxgpu.fourier_filter(x, k, axes=self.axes)

    def in_jax(self, x: jax.Array, k: jax.Array) -> jax.Array:
        return self._through(jnp.fft, x, k)

    def oracle(self, x: np.ndarray, k: np.ndarray) -> np.ndarray:
        return self._through(scipy.fft, x, k)

    def _through(self, fft: Any, x: Any, k: Any) -> Any:
        forward, inverse = (fft.fftn, fft.ifftn) if _is_complex(x) else (fft.rfftn, fft.irfftn)
        lengths = [x.shape[axis] for axis in self.axes]
        return inverse(forward(x, axes=self.axes) * k, lengths, self.axes)

    def _samples(self, x: jax.Array, k: jax.Array, y: jax.Array) -> Iterator[tuple[Any, Any]]:
        """Yields a few planes of the spectrum of a volume that has no batch.

        No part of such a result can be computed from a part of the input.
        """
        if self._batch_axes or x.ndim == 1:
            yield from super()._samples(x, k, y)
            return
        picked, before = oracles.transformed_planes(scipy.fft.fft, x)
        _, after = oracles.transformed_planes(scipy.fft.fft, y)
        spectra = scipy.fft.fftn([before, after], axes=range(2, x.ndim + 1))[..., : k.shape[-1]]
        yield spectra[1], spectra[0] * precise(k[picked])

    def _filter(self) -> jax.Array:
        """Returns the spectrum of a filter of the signal's type, or that spectrum's real part.

        cuFFT's real inverse is undefined unless it is given the spectrum of a real array.
        """
        shape = self.shape if 0 in self.axes else (1, *self.shape[1:])
        taps = random_array(shape, self.dtype, seed=1)
        forward = jnp.fft.fftn if _is_complex(taps) else jnp.fft.rfftn
        response = jax.jit(functools.partial(forward, axes=self.axes, norm="ortho"))(taps)
        return response.real if self.real_response else response

    def _words(self) -> list[str]:
        axes = [f"axes={self.axes}"] * (self._batch_axes != [0])
        kind = ["real response"] * self.real_response
        return ["fourier_filter", self.dtype, _text(self.shape), *axes, *kind]


def _is_complex(x: Any) -> bool:
    return x.dtype.kind == "c"


def _text(shape: Shape) -> str:
    return "x".join(map(str, shape))


def _shape(text: str) -> Shape:
    return tuple(map(int, text.split("x")))


def conv(description: str, target: float | SpeedUp, axis: int = -1, **options: Any) -> Case:
    mode, dtype, text = description.split()
    shape = _shape(text)
    axes = (axis % len(shape),)
    return LongFilter(mode=mode, dtype=dtype, shape=shape, axes=axes, target=target, **options)


def same(description: str, target: float | SpeedUp, **options: Any) -> Case:
    dtype, *shapes = description.split()
    shape, taps = map(_shape, shapes)
    axes = tuple(range(len(shape) - len(taps), len(shape)))
    return ShortFilter(dtype=dtype, shape=shape, taps=taps, axes=axes, target=target, **options)


def filtered(description: str, target: float | SpeedUp, axes: Shape = (), **options: Any) -> Case:
    """Builds a case of `fourier_filter`, by default over all the axes but the first."""
    dtype, text = description.split()
    shape = _shape(text)
    axes = axes or tuple(range(1, len(shape)))
    return Response(dtype=dtype, shape=shape, axes=axes, target=target, **options)


def _neighbour(case: Case) -> Case:
    nearest = case.target
    target = SpeedUp(nearest.factor / 1.25) if isinstance(nearest, SpeedUp) else 1.25 * nearest
    return dataclasses.replace(case, group="convolution-neighbours", target=target)


_MAIN = [
    conv("causal float32 4096x64x256", 1.6),
    conv("causal float32 1024x64x1024", 1.9),
    conv("causal float32 256x64x4096", 2.6),
    conv("causal float32 128x64x8192", 3.1),
    conv("causal float32 16x64x65536", 3.5),
    conv("causal bfloat16 1024x64x1024", 2.5),
    conv("causal float32 1024x64x1024", SpeedUp(3.5), vjp=True),
    same("float32 67108864 1025", 3.5),
    same("float32 4096x4096 65x65", 3.2),
    filtered("complex64 64x1024x1024", 3.4),
]
# A neighbour is listed with the target of the most similar case above, and may be a quarter slower.
_NEIGHBOURS = [
    conv("causal float32 10485x64x100", 1.6),
    conv("causal float32 1337x64x784", 1.9),
    conv("causal float32 1047x64x1001", 1.9),
    conv("causal float32 512x64x2048", 1.9),
    conv("causal float32 163x64x6400", 3.1),
    conv("causal float32 65x64x16000", 3.1),
    conv("causal float32 64x64x16384", 3.1),
    conv("causal float32 21x64x48000", 9.0),
    conv("causal float32 4x16x1048576", 9.0),
    conv("causal complex64 512x64x1024", 1.9),
    conv("causal float64 512x64x1024", 1.9),
    conv("causal float32 256x256x1024", 1.6, axis=1),
    conv("causal float32 64x1024x1024", 1.9, axis=1),
    conv("causal float32 32x4096x512", 2.4, axis=1),
    conv("causal float32 32x8192x256", 3.1, axis=1),
    conv("causal float32 512x64x1024", 1.9, shared=False),
    conv("causal float32 256x64x4096", SpeedUp(3.5), vjp=True),
    conv("causal float32 163x64x6400", SpeedUp(3.5), vjp=True),
    conv("causal float32 65x64x16000", SpeedUp(3.5), vjp=True),
    conv("causal float32 16x64x65536", SpeedUp(3.5), vjp=True),
    conv("causal float32 64x1024x1024", SpeedUp(3.5), axis=1, vjp=True),
    conv("circular float32 1024x64x1024", 1.9),
    same("float32 67108864 33", 3.5),
    same("float32 67108864 16385", 3.5),
    same("float32 67108864 1025", SpeedUp(3.5), vjp=True),
    same("float32 32x1080x1920 31x31", SpeedUp(3.0)),
    same("float32 16384x64x64 7x7", SpeedUp(3.0)),
    filtered("float32 131072x1024", 1.9),
    filtered("complex64 65536x1024", 1.9),
    filtered("complex64 66510x1009", 3.4),
    filtered("complex64 1024x65536", 3.4),
    filtered("complex64 1024x256x256", 3.4),
    filtered("float32 128x1024x1024", 3.4),
    filtered("float32 512x512x512", 3.4, axes=(0, 1, 2), real_response=True),
    filtered("float32 128x128x128x64", 3.4, axes=(1, 2)),
    filtered("complex64 16384x64x64", 3.4),
    filtered("complex64 32x1080x1920", 3.4),
]
CASES = [*_MAIN, *map(_neighbour, _NEIGHBOURS)]

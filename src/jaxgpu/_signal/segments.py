"""This module turns the arguments that describe a short-time transform into Segments."""

import warnings
from typing import Any, NamedTuple

import jax

from jaxgpu._signal.arguments import as_count
from jaxgpu._signal.windows import Name, as_window

_DEFAULT_LENGTH = 256


class Segments(NamedTuple):
    """Segments say how a signal is cut into frames, and how each is transformed."""

    length: int
    hop: int
    nfft: int
    window: Name | None
    """This is None if the window is an operand."""
    is_onesided: bool


def for_analysis(
    function: str,
    samples: int,
    window: Any,
    nperseg: Any,
    noverlap: Any,
    nfft: Any,
    *,
    is_onesided: bool,
) -> tuple[Segments, jax.Array | None]:
    """Returns the Segments for a signal of that many samples, and the window if it is an array."""
    name, values = as_window(function, window)
    default = _DEFAULT_LENGTH if values is None else len(values)
    length = _length(function, nperseg, default, values)
    if length > samples:
        if values is not None:
            raise ValueError(
                f"jaxgpu.{function}: the window has {length} values, but the signal has only "
                f"{samples}; shorten the window, pad the signal, or check axis."
            )
        warnings.warn(
            f"jaxgpu.{function}: nperseg is {length}, but the signal has only {samples} samples, "
            f"so segments of {samples} are used.",
            stacklevel=4,
        )
        length = samples
    points, hop = _points(function, nfft, length, length), _hop(function, noverlap, length)
    return Segments(length, hop, points, name, is_onesided), values


def for_synthesis(
    function: str, bins: int, window: Any, nperseg: Any, noverlap: Any, nfft: Any, is_onesided: bool
) -> tuple[Segments, jax.Array | None]:
    """Returns the Segments for spectra of that many bins, and the window if it is an array."""
    name, values = as_window(function, window)
    points = 2 * (bins - 1) if is_onesided else bins
    length = _length(function, nperseg, points, values)
    is_odd = is_onesided and length == points + 1
    points, hop = _points(function, nfft, points + is_odd, length), _hop(function, noverlap, length)
    return Segments(length, hop, points, name, is_onesided), values


def _length(function: str, nperseg: Any, default: int, window: jax.Array | None) -> int:
    length = default if nperseg is None else as_count(function, "nperseg", nperseg)
    if length < 1:
        raise ValueError(f"jaxgpu.{function}: nperseg must be positive, got {length}.")
    if window is not None and len(window) != length:
        raise ValueError(
            f"jaxgpu.{function}: nperseg is {length}, but the window has {len(window)} values; "
            f"pass nperseg={len(window)}."
        )
    return length


def _points(function: str, nfft: Any, default: int, length: int) -> int:
    points = default if nfft is None else as_count(function, "nfft", nfft)
    if points < length:
        raise ValueError(
            f"jaxgpu.{function}: nfft must be at least nperseg, got {points} and {length}."
        )
    return points


def _hop(function: str, noverlap: Any, length: int) -> int:
    overlap = length // 2 if noverlap is None else as_count(function, "noverlap", noverlap)
    if overlap >= length:
        raise ValueError(
            f"jaxgpu.{function}: noverlap must be less than nperseg, got {overlap} and {length}."
        )
    return length - overlap

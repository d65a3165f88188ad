"""This module checks the transforms' lengths, axes and norms, and raises what JAX would raise."""

from collections.abc import Sequence
from typing import Any

import jax

from jaxgpu._runtime.arguments import as_axis, as_index

# The forward transform divides by its period to this power, and the inverse to 1 minus it.
_FORWARD_POWER = {None: 0.0, "backward": 0.0, "ortho": 0.5, "forward": 1.0}


def as_power(function: str, norm: Any, inverse: bool) -> float:
    """Returns the `power` of an AxisTransform that has this norm."""
    if not isinstance(norm, str | None) or norm not in _FORWARD_POWER:
        raise ValueError(
            f'jaxgpu.{function}: norm must be "backward", "ortho" or "forward", got {norm!r}.'
        )
    return 1 - _FORWARD_POWER[norm] if inverse else _FORWARD_POWER[norm]


def as_length(function: str, name: str, value: Any) -> Any:
    """Returns `value` as a positive integer, or as it is if it is a symbolic size."""
    if jax.export.is_symbolic_dim(value):
        return value
    if (length := as_index(function, name, value)) < 1:
        raise ValueError(f"jaxgpu.{function}: {name} must be positive, got {length}.")
    return length


def as_tuple(function: str, name: str, value: Any) -> tuple[Any, ...]:
    try:
        return tuple(value)
    except TypeError:
        raise TypeError(
            f"jaxgpu.{function}: {name} must be a sequence of integers, got {value!r}; "
            "pass a tuple."
        ) from None


def as_axes(
    function: str, axes: Sequence[Any] | None, s: Sequence[Any] | None, ndim: int
) -> tuple[int, ...]:
    """Returns distinct axes, counted from the front. The default is the last `len(s)`, or all."""
    if axes is not None:
        indices = tuple(as_axis(function, axis, ndim) for axis in axes)
        if len(set(indices)) < len(indices):
            raise ValueError(f"jaxgpu.{function}: axes {axes} repeat an axis; list each once.")
        return indices
    if s is not None and len(s) > ndim:
        raise ValueError(
            f"jaxgpu.{function}: s={s} is too long for an array of dimension {ndim}; "
            "give at most one length for each axis."
        )
    return tuple(range(0 if s is None else ndim - len(s), ndim))


def check_one_length_per_axis(function: str, axes: Sequence[int], s: Sequence[Any] | None) -> None:
    if s is not None and len(s) != len(axes):
        raise ValueError(
            f"jaxgpu.{function}: s={s} does not match axes {axes}; give one length for each axis."
        )

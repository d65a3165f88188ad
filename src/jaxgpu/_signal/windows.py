"""This module reads the `window` arguments, and makes named windows in float64 on the host."""

from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from jaxgpu._runtime.arguments import as_array

Name: TypeAlias = str | float | tuple[Any, ...]
"""A Name is what `scipy.signal.get_window` takes, in a form that can be hashed."""


def as_window(function: str, window: Any) -> tuple[Name, None] | tuple[None, jax.Array]:
    """Returns a window's name or else its values, with None for the other."""
    if isinstance(window, str | tuple):
        return _frozen(window), None
    values = as_array(function, jnp.asarray(window) if isinstance(window, list) else window)
    if values.ndim != 1:
        raise ValueError(
            f"jaxgpu.{function}: window must be a name, a tuple or an array of one dimension, got "
            f"an array of shape {values.shape}."
        )
    return None, values


def _frozen(value: Any) -> Any:
    if isinstance(value, np.ndarray | jax.Array):
        value = value.tolist()
    return tuple(map(_frozen, value)) if isinstance(value, list | tuple) else value


def named_window(name: Name, length: int) -> NDArray[np.float64]:
    """Returns the periodic form of a window, unless its name asks for the symmetric one."""
    if name in ("hann", "hann_periodic"):
        return np.sin(np.pi / length * np.arange(length)) ** 2 if length > 1 else np.ones(length)
    try:
        from scipy.signal import get_window  # type: ignore[import-untyped]
    except ImportError as error:
        raise ImportError(
            f'jaxgpu needs SciPy for the window {name!r}, since "hann" is the only one built in; '
            "run `pip install scipy`, or pass the window as an array."
        ) from error
    return np.asarray(get_window(name, length), np.float64)

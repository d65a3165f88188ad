"""What a transform is asked to do, apart from how."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxgpu._fft.steps import Step


def precision_of(*dtypes: np.dtype[Any]) -> np.dtype[Any]:
    """The complex type of the arithmetic between arrays of those types."""
    double = {dtype.name for dtype in dtypes} & {"float64", "complex128"}
    return np.dtype(np.complex128 if double else np.complex64)


@dataclass(frozen=True)
class Problem:
    """Apply each of `steps` along its axis. A real result of a complex step is the real part."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    result_dtype: np.dtype[Any]
    axes: tuple[int, ...]
    steps: tuple[Step, ...]

    @property
    def precision(self) -> np.dtype[Any]:
        return precision_of(self.dtype, self.result_dtype)

    @property
    def result_shape(self) -> tuple[int, ...]:
        kept = {axis: step.keep for axis, step in zip(self.axes, self.steps, strict=True)}
        return tuple(kept.get(axis, size) for axis, size in enumerate(self.shape))

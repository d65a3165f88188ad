"""This module defines the parameters of the transforms' primitive."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from jaxgpu._fft.axis_transforms import AxisTransform


@dataclass(frozen=True)
class TransformParams:
    """A transform applies each of `transforms` along its own one of `axes`, in order.

    TO_HALF comes only first and FROM_HALF only last, and the Fourier kinds are never mixed with the
    others.
    """

    axes: tuple[int, ...]
    transforms: tuple[AxisTransform, ...]
    dtype: np.dtype[Any]
    """The result has this type. A real result of a complex transform is the real part."""
    function: str
    """`explain` and warnings call the operation and its derivatives by this public name."""

    @classmethod
    def of(
        cls, transforms: Mapping[int, AxisTransform], dtype: np.dtype[Any], function: str
    ) -> Self:
        return cls(tuple(transforms), tuple(transforms.values()), np.dtype(dtype), function)

    @property
    def transforms_by_axis(self) -> dict[int, AxisTransform]:
        return dict(zip(self.axes, self.transforms, strict=True))

    def renumbered(self, new_axis: Callable[[int], int]) -> Self:
        return replace(self, axes=tuple(map(new_axis, self.axes)))

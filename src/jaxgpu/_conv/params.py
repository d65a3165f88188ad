"""This module defines the parameters of the convolutions' primitive."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from jaxgpu._conv.problem import Form, Span


@dataclass(frozen=True)
class ConvolveParams:
    """The fields `form`, `axes`, `spans` and `correlates` mean what they do in a Problem."""

    form: Form
    axes: tuple[int, ...]
    spans: tuple[Span, ...]
    dtype: np.dtype[Any]
    """The result has this type."""
    correlates: bool = False
    summed: tuple[int, ...] = ()
    """The result is summed over these batch axes, along which both operands have full size."""

    @property
    def spans_by_axis(self) -> dict[int, Span]:
        return dict(zip(self.axes, self.spans, strict=True))

    def renumbered(self, new_axis: Callable[[int], int]) -> Self:
        axes, summed = (tuple(map(new_axis, each)) for each in (self.axes, self.summed))
        return replace(self, axes=axes, summed=summed)

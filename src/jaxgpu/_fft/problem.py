"""This module states the problem that the transforms' planners solve, for the GPU and the CPU."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxgpu._errors import AllocationError
from jaxgpu._fft.axis_transforms import AxisTransform, Kind
from jaxgpu._program.model import Buffer, Role
from jaxgpu._program.sizes import checked_product

# Up to this length, Bluestein's convolution has at most 2^32 points, so that the squares of its
# positions are exact in 64 bits.
MAX_LENGTH = 2**31


def check_length(n: int, limit: int = MAX_LENGTH) -> None:
    if n > limit:
        raise AllocationError(
            f"a transform of {n:,} points is over jaxgpu's limit of {limit:,}",
            "transform shorter pieces",
            requested=n,
            limit=limit,
        )


def number_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Returns the type of a complex type's real part. Any other type is returned as it is."""
    return np.finfo(dtype).dtype if dtype.kind == "c" else dtype


def precision_of(*dtypes: np.dtype[Any]) -> np.dtype[Any]:
    """Returns the complex type in which the kernels compute, for arrays of these types."""
    double = {dtype.name for dtype in dtypes} & {"float64", "complex128"}
    return np.dtype(np.complex128 if double else np.complex64)


@dataclass(frozen=True)
class Problem:
    """A Problem asks for each of `transforms` to be applied along its own one of `axes`.

    If `result_dtype` is real and the transforms give complex numbers, the result is the real part.
    """

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    result_dtype: np.dtype[Any]
    axes: tuple[int, ...]
    transforms: tuple[AxisTransform, ...]

    @property
    def precision(self) -> np.dtype[Any]:
        return precision_of(self.dtype, self.result_dtype)

    @property
    def result_shape(self) -> tuple[int, ...]:
        kept = {axis: each.keep for axis, each in zip(self.axes, self.transforms, strict=True)}
        return tuple(kept.get(axis, size) for axis, size in enumerate(self.shape))

    @property
    def buffers(self) -> tuple[Buffer, Buffer]:
        return (
            Buffer("input", Role.INPUT, self.dtype, checked_product(*self.shape)),
            Buffer("output", Role.OUTPUT, self.result_dtype, checked_product(*self.result_shape)),
        )

    def check_lengths(self) -> None:
        for transform in self.transforms:
            # A sine transform of type 1 and length n needs a DFT of n + 1 points.
            check_length(transform.n, MAX_LENGTH - (transform.kind is Kind.DST1))

    def ordered_transforms(self) -> list[tuple[int, AxisTransform]]:
        """Returns each axis with its transform, in the order in which the kernels run them.

        TO_HALF comes first and FROM_HALF last. The others go from the last axis to the first, or
        the other way if FROM_HALF follows, because neighbouring axes can share a kernel.
        """
        ordered = sorted(zip(self.axes, self.transforms, strict=True), key=lambda pair: -pair[0])
        if self.transforms[-1].kind is Kind.FROM_HALF:
            ordered.reverse()
        return sorted(ordered, key=lambda pair: pair[1].kind.sort_key)

"""This module has views of numbers that lie in memory or in a tile.

Slicing, padding, scaling and reordering only change a view, so they cost no pass. A RealView has a
real number at each position of each line, and Points pairs two of them into complex numbers. An
ArrayView is a whole array, which gives Points along any of its dimensions.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from jaxgpu._fft.cpu.affine import POSITION, Affine, Dim, Limit, P, squeezed, volume
from jaxgpu._fft.cpu.tuning import Tuning
from jaxgpu._fft.problem import number_type
from jaxgpu._program.model import Buffer
from jaxgpu._program.sizes import checked_product, round_up

_CACHE_LINE_BYTES = 64


@dataclass(frozen=True, eq=False)
class Temporary:
    """A Temporary is an array between two passes. schedule.py decides where it lies."""

    dtype: np.dtype[Any]
    size: int
    """The array has this many elements, including its padding."""
    dims: tuple[Dim, ...]
    """The layout is row-major in these dimensions. Only the rows along the last one are padded."""

    @property
    def nbytes(self) -> int:
        return checked_product(self.size, self.dtype.itemsize)


@dataclass(frozen=True, eq=False)
class Slots:
    """Slots are `size` consecutive vectors of a tile. encoding.py decides where they lie."""

    size: int


Storage = Buffer | Temporary
"""A Storage is an array in memory, as opposed to a tile."""


@dataclass(frozen=True)
class RealView:
    """A RealView has one real number for each position of each line.

    Outside its limits, it reads as zero and is not written. Reading or writing it multiplies by
    `scale`. A view of Slots has neither limits nor a scale.
    """

    location: Storage | Slots
    address: Affine
    """The address counts real numbers from the start of the location."""
    limits: tuple[Limit, ...] = ()
    scale: float = 1.0

    @property
    def is_in_tile(self) -> bool:
        return isinstance(self.location, Slots)

    def substituted(self, dim: Dim, value: Affine) -> "RealView":
        """Returns this view with `value` in place of the index `dim`."""
        limits = (Limit(limit.value.substituted(dim, value), limit.size) for limit in self.limits)
        return replace(self, address=self.address.substituted(dim, value), limits=tuple(limits))

    def is_lossless(self, count: int, precision: np.dtype[Any]) -> bool:
        """Returns whether all `count` positions exist, and hold numbers of just that precision."""
        is_exact = isinstance(self.location, Slots) or (
            number_type(self.location.dtype) == number_type(precision)
        )
        return is_exact and all(limit.simplified(count) is True for limit in self.limits)


@dataclass(frozen=True)
class Points:
    """Points are `count` complex numbers on each line, which slice like a Python sequence.

    A real or imaginary part that is None reads as zero, and is not written.
    """

    re: RealView | None
    im: RealView | None
    count: int

    @classmethod
    def of(
        cls, location: Storage | Slots, address: Affine, count: int, is_complex: bool
    ) -> "Points":
        """Views real or interleaved complex elements. `address` counts those elements."""
        if not is_complex:
            return cls(RealView(location, address), None, count)
        return cls(RealView(location, address * 2), RealView(location, address * 2 + 1), count)

    @classmethod
    def of_table(cls, table: Buffer) -> "Points":
        """Views a table of complex numbers, which every line shares."""
        return cls.of(table, P, table.size, is_complex=True)

    @classmethod
    def paired(cls, re: "Points", im: "Points") -> "Points":
        """Returns `re + i im`, using only the real part of each argument."""
        assert re.count == im.count
        return cls(re.re, im.re, re.count)

    @property
    def parts(self) -> tuple[RealView | None, RealView | None]:
        return self.re, self.im

    @property
    def is_in_tile(self) -> bool:
        return all(part.is_in_tile for part in self.parts if part)

    @property
    def real(self) -> "Points":
        return Points(self.re, None, self.count)

    @property
    def imag(self) -> "Points":
        return Points(self.im, None, self.count)

    @property
    def zeros(self) -> "Points":
        """This view has as many points, but reads as zero and discards what is written to it."""
        return Points(None, None, self.count)

    @property
    def swapped(self) -> "Points":
        """This view exchanges the real and imaginary parts."""
        return Points(self.im, self.re, self.count)

    def for_sign(self, sign: int) -> "Points":
        """Returns the view on which a forward DFT acts as the DFT with that sign in its exponent.

        Swapping the parts of both the input and the result turns a forward DFT into an inverse one.
        """
        return self.swapped if sign > 0 else self

    def map_parts(self, change: Callable[[RealView], RealView]) -> "Points":
        return Points(self.re and change(self.re), self.im and change(self.im), self.count)

    def scaled(self, factor: float) -> "Points":
        return self.map_parts(lambda part: replace(part, scale=part.scale * factor))

    def substituted(self, dim: Dim, value: Affine, size: int) -> "Points":
        """Puts `value` in place of the index `dim`, and limits the view to `0 <= value < size`."""

        def change(part: RealView) -> RealView:
            moved = part.substituted(dim, value)
            return replace(moved, limits=(*moved.limits, Limit(value, size)))

        return self.map_parts(change)

    def reindexed(self, position: Affine, count: int) -> "Points":
        """Returns lines of `count` points, each of which is the point at `position` of this view.

        If `position` depends on new dimensions, that cuts each line into several. A position that
        is out of range reads as zero and is not written.
        """
        return replace(self.substituted(POSITION, position, self.count), count=count)

    def __getitem__(self, which: slice) -> "Points":
        chosen = range(self.count)[which]
        position = P * chosen.step + chosen.start
        moved = self.map_parts(lambda part: part.substituted(POSITION, position))
        return replace(moved, count=len(chosen))


class ComputedRoots(NamedTuple):
    """The kernel computes exp(-2 pi i u v / order) for each of `size` positions, when needed."""

    order: int
    u: Affine
    v: Affine
    size: int

    def reindexed(self, position: Affine, count: int) -> "ComputedRoots":
        """Returns lines of `count` roots, each of which is the root at `position` of this line."""
        u, v = (each.substituted(POSITION, position) for each in (self.u, self.v))
        return ComputedRoots(self.order, u, v, count)


Multiplier = Points | ComputedRoots
"""A Multiplier is what a statement multiplies each position by."""


@dataclass(frozen=True)
class ArrayView:
    """An ArrayView addresses its elements by `dims`, any one of which can become the position."""

    element: Points
    dims: tuple[Dim, ...]

    @classmethod
    def of(cls, buffer: Buffer, dims: Sequence[Dim]) -> "ArrayView":
        """Views a buffer as a row-major array."""
        return cls(Points.of(buffer, Affine.of(*dims), 1, buffer.dtype.kind == "c"), tuple(dims))

    @classmethod
    def temporary(cls, dims: Sequence[Dim], dtype: np.dtype[Any], tuning: Tuning) -> "ArrayView":
        """Views a new Temporary.

        Long rows start an odd number of cache lines apart, so that a column uses every cache set.
        """
        *others, last = squeezed(dims) or [Dim("none", 1)]
        pitch, cache_line = last.size, _CACHE_LINE_BYTES // dtype.itemsize
        if others and pitch * dtype.itemsize >= tuning.padded_row_bytes:
            pitch = round_up(pitch, cache_line) | cache_line
        storage = Temporary(dtype, checked_product(volume(others), pitch), squeezed(dims))
        address = Affine.of(*others) * pitch + Affine.of(last)
        return cls(Points.of(storage, address, 1, dtype.kind == "c"), tuple(dims))

    def along(self, dim: Dim, count: int | None = None, first: int = 0) -> Points:
        """Returns the lines along `dim`, padded or cropped to `count` positions.

        Index 0 of the dimension is at position `first` of each line.
        """
        points = self.element.substituted(dim, P + -first, dim.size)
        return replace(points, count=dim.size if count is None else count)

    def around(self, dim: Dim) -> tuple[tuple[Dim, ...], tuple[Dim, ...]]:
        """Returns the dimensions before `dim`, and the dimensions after it."""
        index = self.dims.index(dim)
        return self.dims[:index], self.dims[index + 1 :]

    def replaced(self, dim: Dim, index: Affine, *dims: Dim) -> "ArrayView":
        """Replaces `dim` with `dims`. `index` maps those to an index along `dim`, or beyond it."""
        outer, inner = self.around(dim)
        return ArrayView(self.element.substituted(dim, index, dim.size), (*outer, *dims, *inner))


def axis_dims(shape: Sequence[int]) -> list[Dim]:
    return [Dim(f"axis {axis}", size) for axis, size in enumerate(shape)]

"""Views of numbers in memory or in a tile. Slicing, padding and reordering only change the view."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from jaxgpu._fft.cpu.affine import POSITION, Affine, Dim, Limit, P, proper, volume
from jaxgpu._fft.problem import number_type
from jaxgpu._program.model import Buffer
from jaxgpu._program.sizes import checked_product, round_up

_CACHE_LINE, _LONG_ROW = 64, 1024  # bytes


@dataclass(frozen=True, eq=False)
class Temporary:
    """An array between passes. The schedule finds it a place."""

    dtype: np.dtype[Any]
    size: int
    dims: tuple[Dim, ...]
    """Only the rows along the last are padded."""

    @property
    def nbytes(self) -> int:
        return checked_product(self.size, self.dtype.itemsize)


@dataclass(frozen=True, eq=False)
class Slots:
    """Part of a tile. The encoding finds it a place."""

    size: int


Storage = Buffer | Temporary


@dataclass(frozen=True)
class Part:
    """A real number for each position of each line. It is zero, and is not written, outside the
    limits. Reading or writing it multiplies by `scale`. Slots have neither limits nor a scale."""

    place: Storage | Slots
    address: Affine
    limits: tuple[Limit, ...] = ()
    scale: float = 1.0

    @property
    def is_held(self) -> bool:
        return isinstance(self.place, Slots)

    def substituted(self, dim: Dim, value: Affine) -> "Part":
        limits = (Limit(each.value.substituted(dim, value), each.size) for each in self.limits)
        return replace(self, address=self.address.substituted(dim, value), limits=tuple(limits))

    def is_plain(self, count: int, precision: np.dtype[Any]) -> bool:
        """Whether every position exists, and keeps a number of that precision exactly."""
        exact = isinstance(self.place, Slots) or (
            number_type(self.place.dtype) == number_type(precision)
        )
        return exact and all(limit.simplified(count) is True for limit in self.limits)


@dataclass(frozen=True)
class Points:
    """`count` complex numbers on each line. A part that is None is zero, and is not written."""

    re: Part | None
    im: Part | None
    count: int

    @classmethod
    def of(cls, place: Storage | Slots, address: Affine, count: int, is_complex: bool) -> "Points":
        if not is_complex:
            return cls(Part(place, address), None, count)
        return cls(Part(place, address * 2), Part(place, address * 2 + 1), count)

    @classmethod
    def of_table(cls, table: Buffer) -> "Points":
        return cls.of(table, P, table.size, is_complex=True)

    @classmethod
    def paired(cls, re: "Points", im: "Points") -> "Points":
        """The real parts of both."""
        assert re.count == im.count
        return cls(re.re, im.re, re.count)

    @property
    def parts(self) -> tuple[Part | None, Part | None]:
        return self.re, self.im

    @property
    def is_held(self) -> bool:
        return all(part.is_held for part in self.parts if part)

    @property
    def real(self) -> "Points":
        return Points(self.re, None, self.count)

    @property
    def imag(self) -> "Points":
        return Points(self.im, None, self.count)

    @property
    def swapped(self) -> "Points":
        return Points(self.im, self.re, self.count)

    @property
    def nothing(self) -> "Points":
        return Points(None, None, self.count)

    def changed(self, change: Callable[[Part], Part]) -> "Points":
        return Points(self.re and change(self.re), self.im and change(self.im), self.count)

    def scaled(self, factor: float) -> "Points":
        return self.changed(lambda part: replace(part, scale=part.scale * factor))

    def substituted(self, dim: Dim, value: Affine, size: int) -> "Points":
        """With `value` for that index, where it is from 0 up to `size`."""

        def change(part: Part) -> Part:
            moved = part.substituted(dim, value)
            return replace(moved, limits=(*moved.limits, Limit(value, size)))

        return self.changed(change)

    def spread(self, position: Affine, count: int) -> "Points":
        """Each line as several, whose positions are at `position` of this one."""
        return replace(self.substituted(POSITION, position, self.count), count=count)

    def __getitem__(self, which: slice) -> "Points":
        chosen = range(self.count)[which]
        position = P * chosen.step + chosen.start
        moved = self.changed(lambda part: part.substituted(POSITION, position))
        return replace(moved, count=len(chosen))


class Roots(NamedTuple):
    """exp(-2 pi i u v / order) for each position, computed when it is needed."""

    order: int
    u: Affine
    v: Affine
    size: int

    def spread(self, position: Affine, count: int) -> "Roots":
        u, v = (each.substituted(POSITION, position) for each in (self.u, self.v))
        return Roots(self.order, u, v, count)


Factor = Points | Roots


@dataclass(frozen=True)
class Array:
    """Points whose addresses are in terms of `dims`, any of which can become the position."""

    points: Points
    dims: tuple[Dim, ...]

    @classmethod
    def of(cls, buffer: Buffer, dims: Sequence[Dim]) -> "Array":
        return cls(Points.of(buffer, Affine.of(*dims), 1, buffer.dtype.kind == "c"), tuple(dims))

    @classmethod
    def temporary(cls, dims: Sequence[Dim], dtype: np.dtype[Any]) -> "Array":
        """Long rows start on cache lines, an odd number apart, so that columns fill the caches."""
        *others, last = proper(dims) or [Dim("none", 1)]
        pitch, line = last.size, _CACHE_LINE // dtype.itemsize
        if others and pitch * dtype.itemsize >= _LONG_ROW:
            pitch = round_up(pitch, line) | line
        storage = Temporary(dtype, checked_product(volume(others), pitch), proper(dims))
        address = Affine.of(*others) * pitch + Affine.of(last)
        return cls(Points.of(storage, address, 1, dtype.kind == "c"), tuple(dims))

    def along(self, dim: Dim, count: int | None = None, first: int = 0) -> Points:
        """That dimension as lines of `count` positions, on which it starts at `first`."""
        points = self.points.substituted(dim, P + -first, dim.size)
        return replace(points, count=dim.size if count is None else count)

    def around(self, dim: Dim) -> tuple[tuple[Dim, ...], tuple[Dim, ...]]:
        index = self.dims.index(dim)
        return self.dims[:index], self.dims[index + 1 :]

    def replaced(self, dim: Dim, value: Affine, *dims: Dim) -> "Array":
        """With those in its place. `value` gives the index along it, which may be out of range."""
        outer, inner = self.around(dim)
        return Array(self.points.substituted(dim, value, dim.size), (*outer, *dims, *inner))

    def scaled(self, factor: float) -> "Array":
        return Array(self.points.scaled(factor), self.dims)


def axis_dims(shape: Sequence[int]) -> list[Dim]:
    return [Dim(f"axis {axis}", size) for axis, size in enumerate(shape)]

"""The Methods that multiply spectra, which are the tasks of csrc/cuda/fft/products.cuh."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jaxgpu._conv.cuda.views import through
from jaxgpu._fft.cuda.adapters import HOLE, roots
from jaxgpu._fft.cuda.arrays import Array, End
from jaxgpu._fft.cuda.demands import Demand
from jaxgpu._fft.cuda.methods import Method
from jaxgpu._fft.cuda.passes import Pass
from jaxgpu._fft.cuda.tile import Tile
from jaxgpu._program.expression import Argument, Expression
from jaxgpu._program.model import Scalar
from jaxgpu._program.sizes import View


@dataclass(frozen=True)
class Filter(Method):
    """Forward, times a response, and back."""

    response: Expression = HOLE
    conjugates: bool = False

    function, round_trip, turns = "filter", True, True

    @property
    def shifts(self) -> tuple[int, ...]:
        return self.shift, 0

    @property
    def flags(self) -> tuple[bool, ...]:
        return (self.conjugates,)

    def arguments(
        self, load: Expression, store: Expression, dtype: np.dtype[Any]
    ) -> Sequence[Argument]:
        return [load, self.response, store]


@dataclass(frozen=True)
class Mirror(Filter):
    """The same for a packed real axis."""

    function, heavy = "mirror", True

    def shared_bytes(self, tile: Tile) -> int:
        return tile.lines * tile.pitch * tile.itemsize

    def arguments(
        self, load: Expression, store: Expression, dtype: np.dtype[Any]
    ) -> Sequence[Argument]:
        return [load, self.response, roots(2 * self.points, range(self.points), dtype), store]


@dataclass(frozen=True)
class Cross(Method):
    """The product of the lines' spectra and those of `second`, perhaps summed over some terms.
    Each forward transform has the whole shift."""

    second: Expression = HOLE
    terms: Expression = HOLE
    scale: float = 1.0
    conjugates: bool = False
    transforms: bool = True
    """Whether `second` has yet to be transformed."""
    sums: bool = False

    function = "cross"

    @property
    def shifts(self) -> tuple[int, ...]:
        return (self.shift, 0) if self.round_trip else (self.shift,)

    @property
    def flags(self) -> tuple[bool, ...]:
        return self.conjugates, self.transforms, self.sums

    def shared_bytes(self, tile: Tile) -> int:
        return tile.shared_bytes_with_totals if self.sums else 0

    def arguments(
        self, load: Expression, store: Expression, dtype: np.dtype[Any]
    ) -> Sequence[Argument]:
        return [self.terms, Scalar(self.scale), load, self.second, store]


@dataclass(frozen=True)
class Product(Cross):
    """The same, and back."""

    function, round_trip, heavy = "product", True, True


@dataclass(frozen=True)
class CrossPass(Pass):
    """It has two sources, so it is always a launch of its own and never stages its lines."""

    method: Cross

    def demand(self, whole_slabs: bool = False) -> Demand:
        plain = super().demand(whole_slabs)
        load, store = (replace(side, orders=side.orders[:1]) for side in (plain.load, plain.store))
        second, totals = self.method.transforms, self.method.sums
        return replace(plain, load=load, store=store, second_operand=second, totals=totals)


def stand_in(
    view: View, element: np.dtype[Any], precision: np.dtype[Any], sums: bool, packed: bool = False
) -> Pass:
    """A middle pass that is good only for its Demand."""
    end = End(through(Array(view, element, False, view.length, precision), HOLE))
    if sums:
        return CrossPass(Cross(view.length, sums=True), end, end)
    return Pass((Mirror if packed else Filter)(view.length), end, end)

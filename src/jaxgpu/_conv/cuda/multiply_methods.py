"""This module has the Methods that multiply spectra, for the tasks of csrc/cuda/fft/products.cuh.

The plainest of all, Convolution, is in _fft/cuda/dft_methods.py, because transforms use it too.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jaxgpu._conv.cuda.views import through
from jaxgpu._fft.cuda.adapters import HOLE, AdapterTree
from jaxgpu._fft.cuda.arrays import Endpoint, PassArray
from jaxgpu._fft.cuda.dft_methods import Convolution, Method
from jaxgpu._fft.cuda.kernels import KernelKind
from jaxgpu._fft.cuda.passes import Pass
from jaxgpu._fft.cuda.tile import Tile, TileRequest
from jaxgpu._fft.cuda.tuning import Tuning
from jaxgpu._program.expression import Argument
from jaxgpu._program.model import Scalar
from jaxgpu._program.sizes import View


@dataclass(frozen=True)
class RealConvolution(Convolution):
    """This method convolves a packed real axis, with a response for its half spectrum."""

    twiddles: AdapterTree = HOLE
    """This adapter loads the roots that pair bin k with bin `points` - k."""

    task, heavy = KernelKind.CONVOLVE_REAL, True

    @property
    def flags(self) -> tuple[bool, ...]:
        return (self.conjugates,)

    def shared_bytes(self, tile: Tile) -> int:
        return tile.lines * tile.pitch * tile.itemsize

    def arguments(
        self, load: AdapterTree, store: AdapterTree, dtype: np.dtype[Any]
    ) -> Sequence[Argument]:
        return [load, self.response, self.twiddles, store]


@dataclass(frozen=True)
class CrossSpectrum(Method):
    """This method multiplies a line's spectrum by that of `second`, and may sum such products.

    Each of its forward transforms has the whole shift.
    """

    second: AdapterTree = HOLE
    term_counts: AdapterTree = HOLE
    """This is the TermCounts of csrc/cuda/fft/batches.cuh."""
    scale: float = 1.0
    conjugates: bool = False
    """This is set if the line's own spectrum is conjugated before the product."""
    transforms_second: bool = True
    """This is set unless `second` loads a spectrum."""
    sums: bool = False
    """This is set if each line adds up several products."""

    task = KernelKind.CROSS_SPECTRUM

    @property
    def shifts(self) -> tuple[int, ...]:
        return (self.shift, 0) if self.convolves else (self.shift,)

    @property
    def flags(self) -> tuple[bool, ...]:
        return self.conjugates, self.transforms_second, self.sums

    def shared_bytes(self, tile: Tile) -> int:
        return tile.shared_bytes_with_totals if self.sums else 0

    def arguments(
        self, load: AdapterTree, store: AdapterTree, dtype: np.dtype[Any]
    ) -> Sequence[Argument]:
        return [self.term_counts, Scalar(self.scale), load, self.second, store]


@dataclass(frozen=True)
class PairConvolution(CrossSpectrum):
    """This method also inverts the cross spectrum, and so convolves pairs of lines."""

    task, convolves, heavy = KernelKind.CONVOLVE_PAIRS, True, True


@dataclass(frozen=True)
class TwoSourcePass(Pass):
    """A pass with two sources always has a launch of its own, and never copies its lines."""

    method: CrossSpectrum

    def request(self, tuning: Tuning, whole_slabs: bool = False) -> TileRequest:
        plain = super().request(tuning, whole_slabs)
        load, store = (replace(side, orders=side.orders[:1]) for side in (plain.load, plain.store))
        second, totals = self.method.transforms_second, self.method.sums
        return replace(plain, load=load, store=store, second_operand=second, totals=totals)


def trial_pass(
    view: View, element: np.dtype[Any], precision: np.dtype[Any], sums: bool, packed: bool = False
) -> Pass:
    """Returns a multiply pass that has no adapters, and so is good only for its TileRequest."""
    endpoint = Endpoint(through(PassArray(view, element, False, view.length, precision), HOLE))
    if sums:
        return TwoSourcePass(CrossSpectrum(view.length, sums=True), endpoint, endpoint)
    return Pass((RealConvolution if packed else Convolution)(view.length), endpoint, endpoint)

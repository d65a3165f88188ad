"""This module has the methods by which a block computes a line's DFT, with their rough costs.

Each Method stands for a task in csrc/cuda/fft/tasks.cuh, and supplies that task's arguments.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from jaxgpu._fft import tables
from jaxgpu._fft.algorithms import Dft
from jaxgpu._fft.cuda import adapters
from jaxgpu._fft.cuda.adapters import HOLE, AdapterTree, changed, times, truncated
from jaxgpu._fft.cuda.kernels import KernelKind
from jaxgpu._fft.cuda.tile import Tile
from jaxgpu._fft.cuda.tile_costs import butterfly_work
from jaxgpu._fft.cuda.tile_search import fewest_stages, largest_prime_radix
from jaxgpu._fft.cuda.tuning import Tuning
from jaxgpu._fft.lengths import convolution_lengths, is_smooth, prime_factors
from jaxgpu._fft.scaling import distribute_shift, response_shift, shift_for
from jaxgpu._program.expression import Argument, aggregate
from jaxgpu._program.model import read


@dataclass(frozen=True)
class Method:
    """A Method says what a block does to a line. This one runs Stockham stages over its points."""

    points: int
    shift: int = field(default=0, kw_only=True)
    """The stages divide by 2^shift as their sums grow, as _fft/scaling.py explains."""

    dft = Dft.STOCKHAM
    task = KernelKind.TRANSFORM
    convolves = False
    """This is set if the stages run forward and then in reverse, with a product between."""
    inverts = False
    """This is set if the method ends with an inverse DFT, and later passes undo earlier ones."""
    permutes = False
    """This is set if the method loads and stores its points in an order that a table gives."""
    heavy = False
    """This is set if the method has much more code for each point than a plain convolution."""

    @property
    def length(self) -> int:
        """Returns the number of points that the stages span."""
        return self.points

    def instructions(self, tuning: Tuning) -> float:
        """Estimates the instructions for each point."""
        return _stage_instructions(self.length, tuning)

    @property
    def shifts(self) -> tuple[int, ...]:
        """Returns the shift of each run of the stages."""
        reverse = response_shift(self.shift, self.points)
        return (self.shift, reverse) if self.convolves else (self.shift,)

    @property
    def flags(self) -> tuple[bool, ...]:
        """Returns the task's template arguments that follow its stages."""
        return ()

    def shared_bytes(self, tile: Tile) -> int:
        """Returns the shared memory that the task needs, if that can exceed the stages' own."""
        return 0

    def arguments(
        self, load: AdapterTree, store: AdapterTree, dtype: np.dtype[Any]
    ) -> Sequence[Argument]:
        """Returns the task's arguments that follow its twiddles."""
        return [load, store]


@dataclass(frozen=True)
class AdaptedStockham(Method):
    """These stages send their results through one more adapter, even into shared memory."""

    adapter: AdapterTree

    def arguments(
        self, load: AdapterTree, store: AdapterTree, dtype: np.dtype[Any]
    ) -> Sequence[Argument]:
        return [load, adapters.filled(self.adapter, store)]


@dataclass(frozen=True)
class Convolution(Method):
    """This method transforms a line, multiplies it by a response, and transforms it again.

    Unless it `inverts`, it leaves the real and imaginary parts of its results swapped, as the later
    passes of Bluestein's algorithm want them.
    """

    response: AdapterTree = HOLE
    conjugates: bool = False
    """This is set if the line's spectrum is conjugated before the product."""
    inverts: bool = True
    reverse_shift: int = 0
    """The second run of the stages divides by 2^reverse_shift."""

    task, convolves = KernelKind.CONVOLVE, True

    @property
    def shifts(self) -> tuple[int, ...]:
        return self.shift, self.reverse_shift

    @property
    def flags(self) -> tuple[bool, ...]:
        return self.conjugates, self.inverts

    def arguments(
        self, load: AdapterTree, store: AdapterTree, dtype: np.dtype[Any]
    ) -> Sequence[Argument]:
        return [load, self.response, store]


@dataclass(frozen=True)
class Bluestein(Method):
    """This method transforms any number of points, as a convolution of `padded` points.

    bluestein.py has the formula. Here the chirp and the filter's spectrum are tables.
    """

    padded: int

    dft, task, convolves = Dft.BLUESTEIN, KernelKind.CONVOLVE, True

    @property
    def length(self) -> int:
        return self.padded

    def instructions(self, tuning: Tuning) -> float:
        each_bin = 2 * _stage_instructions(self.length, tuning) + tuning.response_instructions
        return each_bin * self.length / self.points + tuning.chirp_instructions

    @property
    def flags(self) -> tuple[bool, ...]:
        return False, self.inverts

    def arguments(
        self, load: AdapterTree, store: AdapterTree, dtype: np.dtype[Any]
    ) -> Sequence[Argument]:
        both = tables.chirp_tables(self.points, self.length, self.shifts[1], dtype)
        chirp, response = map(adapters.table, both)
        load = truncated(times(load, chirp), self.points)
        store = truncated(changed(times(store, chirp), "SwapParts"), self.points)
        return [load, response, store]


@dataclass(frozen=True)
class Rader(Method):
    """This method transforms a prime number of points, as a convolution of one fewer."""

    dft, task, convolves, permutes = Dft.RADER, KernelKind.RADER, True, True

    @property
    def length(self) -> int:
        return self.points - 1

    def instructions(self, tuning: Tuning) -> float:
        return 2 * _stage_instructions(self.length, tuning) + tuning.permutation_instructions

    def arguments(
        self, load: AdapterTree, store: AdapterTree, dtype: np.dtype[Any]
    ) -> Sequence[Argument]:
        powers, response = tables.rader_tables(self.points, self.shifts[1], dtype)
        return [aggregate("Listed", read(powers)), load, adapters.table(response), store]


def shifted(split: Sequence[Method], shift: int) -> list[Method]:
    """Returns the same methods, with `shift` shared out among them.

    Noise grows by the square root of each length, so an orthonormal transform's shift is shared out
    by those square roots. The power 0.75 lies halfway between such a shift and one that divides by
    the whole length.
    """
    whole = math.prod(method.points for method in split)
    power = 1 if shift > shift_for(whole, 1, 0.75) else 0.5
    own = distribute_shift(shift, [method.points**power for method in split])
    return [replace(method, shift=bits) for method, bits in zip(split, own, strict=True)]


@functools.lru_cache(maxsize=4096)
def methods_for(points: int, itemsize: int, tuning: Tuning) -> tuple[Method, ...]:
    """Returns the methods that are worth considering for a DFT of that many points."""
    if is_smooth(points):
        return (Method(points),)
    padded = [Bluestein(points, length) for length in convolution_lengths(2 * points - 2)]
    cheapest = min(padded, key=lambda each: each.instructions(tuning))
    # The shortest convolution may be the only one that a block can hold.
    found: list[Method] = [*dict.fromkeys([cheapest, padded[0]])]
    largest = largest_prime_radix(itemsize, tuning)
    if is_smooth(points, largest):
        found.append(Method(points))
    if len(prime_factors(points)) == 1 and is_smooth(points - 1, largest):
        found.append(Rader(points))
    return tuple(found)


@functools.lru_cache(maxsize=4096)
def _stage_instructions(length: int, tuning: Tuning) -> float:
    """Estimates a point's instructions for the butterflies, twiddles and exchanges of a length."""
    stages = fewest_stages(length, tuning)
    butterflies = tuning.butterfly_instructions * butterfly_work(length, tuning.prime_butterfly)
    exchanges = tuning.exchange_instructions * (stages - 1)
    uneven = stages > 2 and length.bit_count() > 1
    return (butterflies + exchanges) * (tuning.uneven_factor if uneven else 1)

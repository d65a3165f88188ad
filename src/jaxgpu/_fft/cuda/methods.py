"""The ways in which a block can transform a line, and roughly what each costs."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from jaxgpu._fft import tables
from jaxgpu._fft.cuda import adapters
from jaxgpu._fft.cuda.adapters import HOLE
from jaxgpu._fft.cuda.costs import butterfly_work
from jaxgpu._fft.cuda.tile import Tile
from jaxgpu._fft.cuda.tile_search import fewest_stages, largest_prime_radix
from jaxgpu._fft.lengths import convolution_lengths, is_smooth, prime_factors
from jaxgpu._fft.scaling import distribute_shift, response_shift, shift_for
from jaxgpu._program.expression import Argument, Expression, aggregate
from jaxgpu._program.model import read


@dataclass(frozen=True)
class Method:
    """Stockham stages over the line's own points. The other methods convolve."""

    points: int
    shift: int = field(default=0, kw_only=True)
    """As in scaling.py."""

    name = "Stockham"
    function = "transform"
    """In csrc/cuda/fft/tasks.cuh."""
    round_trip = False
    permutes = False
    heavy = False
    turns = False
    """Whether the passes after it undo those before it."""

    @property
    def length(self) -> int:
        """Of the stages."""
        return self.points

    @property
    def work(self) -> float:
        """Instructions for each point."""
        return _work(self.length)

    @property
    def shifts(self) -> tuple[int, ...]:
        """The shift of each run of its stages."""
        back = response_shift(self.shift, self.points)
        return (self.shift, back) if self.round_trip else (self.shift,)

    @property
    def flags(self) -> tuple[bool, ...]:
        """The function's template parameters, after its stages."""
        return ()

    def shared_bytes(self, tile: Tile) -> int:
        """What it needs, if that can be more than the stages do."""
        return 0

    def arguments(
        self, load: Expression, store: Expression, dtype: np.dtype[Any]
    ) -> Sequence[Argument]:
        return [load, store]


@dataclass(frozen=True)
class Bluestein(Method):
    """Any number of points: bluestein.py has the formula. The chirp and the filter are tables."""

    padded: int

    name, function, round_trip = "Bluestein", "convolve", True

    @property
    def length(self) -> int:
        return self.padded

    @property
    def work(self) -> float:
        return (2 * _work(self.length) + 6) * self.length / self.points + 12

    def arguments(
        self, load: Expression, store: Expression, dtype: np.dtype[Any]
    ) -> list[Expression]:
        both = tables.chirp_tables(self.points, self.length, self.shifts[1], dtype)
        chirp, response = map(adapters.table, both)
        load = adapters.head(adapters.times(load, chirp), self.points)
        store = adapters.head(adapters.changed(adapters.times(store, chirp), "Swap"), self.points)
        return [load, response, store]


@dataclass(frozen=True)
class Rader(Method):
    """A prime number of points, as a convolution of one fewer."""

    name, function, round_trip, permutes = "Rader", "rader", True, True

    @property
    def length(self) -> int:
        return self.points - 1

    @property
    def work(self) -> float:
        return 2 * _work(self.length) + _PERMUTATION_WORK

    def arguments(
        self, load: Expression, store: Expression, dtype: np.dtype[Any]
    ) -> list[Expression]:
        powers, response = tables.rader_tables(self.points, self.shifts[1], dtype)
        return [aggregate("Listed", read(powers)), load, adapters.table(response), store]


@dataclass(frozen=True)
class Finished(Method):
    """Stockham stages whose results go through one more adapter, even on their way to shared
    memory."""

    finish: Expression = HOLE

    def arguments(
        self, load: Expression, store: Expression, dtype: np.dtype[Any]
    ) -> list[Expression]:
        return [load, adapters.filled(self.finish, store)]


@dataclass(frozen=True)
class Convolution(Method):
    """Not a transform: the middle of a long convolution, whose results have their parts swapped."""

    response: Expression = HOLE
    shift_back: int = 0

    function, round_trip = "convolve", True

    @property
    def shifts(self) -> tuple[int, ...]:
        return self.shift, self.shift_back

    def arguments(
        self, load: Expression, store: Expression, dtype: np.dtype[Any]
    ) -> list[Expression]:
        return [load, self.response, store]


# Two trips through shared memory in an order that collides in its banks, as instructions.
_PERMUTATION_WORK = 55


def shifted(split: Sequence[Method], shift: int) -> list[Method]:
    """The same methods, with that shift between them. Noise grows by the square root of each
    length, so a shift that is short of the whole length is still dealt out by those."""
    whole = math.prod(method.points for method in split)
    power = 1 if shift > shift_for(whole, 1, 0.75) else 0.5
    own = distribute_shift(shift, [method.points**power for method in split])
    return [replace(method, shift=bits) for method, bits in zip(split, own, strict=True)]


@functools.lru_cache(maxsize=4096)
def methods(points: int, itemsize: int) -> tuple[Method, ...]:
    """Those worth considering."""
    if is_smooth(points):
        return (Method(points),)
    padded = [Bluestein(points, length) for length in convolution_lengths(2 * points - 2)]
    # The shortest may be the only one that a block can hold.
    found: list[Method] = [*dict.fromkeys([min(padded, key=lambda each: each.work), padded[0]])]
    largest = largest_prime_radix(itemsize)
    if is_smooth(points, largest):
        found.append(Method(points))
    if len(prime_factors(points)) == 1 and is_smooth(points - 1, largest):
        found.append(Rader(points))
    return tuple(found)


@functools.lru_cache(maxsize=4096)
def _work(length: int) -> float:
    """Butterflies, and a twiddle and an exchange between stages. Unless the length is a power of
    two, more than two stages seldom keep all their threads busy."""
    stages = fewest_stages(length)
    uneven = stages > 2 and length.bit_count() > 1
    return (3.3 * butterfly_work(length) + 9 * (stages - 1)) * (1.15 if uneven else 1)

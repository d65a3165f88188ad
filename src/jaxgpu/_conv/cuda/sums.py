"""This module plans sums of products over batch axes, such as a shared filter's gradient.

Each line of a launch adds up some terms in turn. If the result has too few lines to fill the GPU,
the terms are dealt out to more lines, and a second launch adds up their *partial sums*. The shapes
alone decide the order of every addition, so results repeat bit for bit.
"""

import math
from dataclasses import dataclass

from jaxgpu._conv.cuda.tuning import Tuning
from jaxgpu._conv.cuda.views import Shape, broadcast, through
from jaxgpu._fft.cuda.adapters import HOLE
from jaxgpu._fft.cuda.arrays import PassArray
from jaxgpu._fft.cuda.partial_sums import digits
from jaxgpu._fft.cuda.tile import Tile
from jaxgpu._program.expression import Expression, aggregate
from jaxgpu._program.model import Scalar
from jaxgpu._program.sizes import ceil_div, strides


@dataclass(frozen=True)
class BatchSum:
    """A BatchSum holds the shapes of the products, of their partial sums and of the result.

    The three shapes agree along `axis`, which is transformed, and wherever nothing is summed.
    """

    terms: Shape
    partials: Shape
    result: Shape
    axis: int

    @classmethod
    def of(cls, terms: Shape, result: Shape, axis: int, tile: Tile, tuning: Tuning) -> "BatchSum":
        """Chooses partial sums that fill the GPU with blocks of `tile`.

        The partial sums keep the last summed axes at full size, and perhaps a part of one more
        axis. Each line loops over whatever remains.
        """
        lines = math.prod(result) // result[axis]
        wave = tuning.transforms.multiprocessors * tile.resident_blocks * tile.lines
        count = math.prod(terms) // math.prod(result)
        wanted = min(tuning.waves * wave // lines, count // tuning.least_terms)
        wanted = max(wave // lines, wanted, 1)
        partials = list(result)
        for i in reversed(range(len(terms))):
            if terms[i] != result[i]:
                columns = math.prod(partials[i + 1 :]) if i > axis else tuning.summed_columns
                partials[i] = min(terms[i], max(wanted, ceil_div(tuning.summed_columns, columns)))
                if partials[i] < terms[i]:
                    break
                wanted = max(1, wanted // partials[i])
        return cls(terms, tuple(partials), result, axis)

    @property
    def loops(self) -> bool:
        """Says whether a line has more than one term."""
        return self.terms != self.partials

    @property
    def _looped(self) -> list[int]:
        """Lists the axes that a line moves along. Only the first listed can divide unevenly."""
        return [i for i in reversed(range(len(self.terms))) if self.terms[i] != self.partials[i]]

    @property
    def _counts(self) -> list[int]:
        """Lists the most terms that a line has along each looped axis."""
        return [ceil_div(self.terms[i], self.partials[i]) for i in self._looped]

    @property
    def _sides(self) -> tuple[slice, slice]:
        """Returns the slices of a shape that make a line's `outer` and its `column`."""
        return slice(self.axis), slice(self.axis + 1, None)

    def term_counts(self) -> Expression:
        """Returns the TermCounts of csrc/cuda/fft/batches.cuh."""
        most, least, rest = math.prod(self._counts), 1, 0
        # These strides pick out a line's index along the uneven axis.
        picking = [0] * len(self.terms)
        if self.loops:
            uneven = self._looped[0]
            rounds, rest = divmod(self.terms[uneven], self.partials[uneven])
            least, picking[uneven] = rounds * math.prod(self._counts[1:]), 1
        sides = (digits(self.partials[side], picking[side]) for side in self._sides)
        counts = map(Scalar, (most, least, rest)) if self.loops else (1, 1, 0)
        return aggregate("TermCounts", *counts, *sides)

    def operand(self, array: PassArray, shape: Shape) -> PassArray:
        """Returns an array of that shape as the lines of the partial sums see it."""
        if self.loops:
            outer, column = (strides(shape[side]) for side in self._sides)
            sides = [*outer, 0, *[0] * len(column)], [*[0] * len(outer), 0, *column]
            moves = ([side[i] * self.partials[i] for i in self._looped] for side in sides)
            offsets = (digits(self._counts, each) for each in moves)
            array = through(array, aggregate("AtTerm", HOLE, *offsets))
        return broadcast(array, shape, self.partials, self.axis)

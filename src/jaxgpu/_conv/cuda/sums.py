"""Sums of products over batch axes, such as a shared filter's gradient.

Each line of a launch adds up some terms in turn. If the result has too few lines to fill the GPU,
the terms are dealt out to more, and a second launch adds up their *parts*. The shapes alone decide
the order of every addition, so results repeat bit for bit.
"""

import math
from dataclasses import dataclass

from jaxgpu._conv.cuda.views import Shape, broadcast, digits, strides, through
from jaxgpu._fft.cuda.adapters import HOLE
from jaxgpu._fft.cuda.arrays import Array
from jaxgpu._fft.cuda.tile import Tile
from jaxgpu._fft.cuda.tile_search import MULTIPROCESSORS
from jaxgpu._fft.lengths import floor_power_of_two
from jaxgpu._program import stub
from jaxgpu._program.expression import Expression, aggregate
from jaxgpu._program.model import Buffer, Launch, Scalar, read, write
from jaxgpu._program.sizes import ceil_div
from jaxgpu._program.stub import template

WAVES = 2  # of blocks, to aim for. The parts of each take about 8 MiB.
_LEAST_TERMS = 8  # for each part, once there is one wave
_COLUMNS = 32  # of a summed last axis that stay apart, so that loads coalesce
_TOTAL_BLOCK, _TOTAL_ROWS, _TOTAL_THREADS = 256, 32, 2**18


@dataclass(frozen=True)
class Sum:
    """Three shapes, which agree along `axis` and wherever nothing is summed."""

    terms: Shape
    parts: Shape
    result: Shape
    axis: int

    @classmethod
    def of(cls, terms: Shape, result: Shape, axis: int, tile: Tile) -> "Sum":
        """The parts keep the last summed axes, and perhaps some of one more."""
        lines = math.prod(result) // result[axis]
        wave = MULTIPROCESSORS * tile.resident_blocks * tile.lines
        count = math.prod(terms) // math.prod(result)
        wanted = max(wave // lines, min(WAVES * wave // lines, count // _LEAST_TERMS), 1)
        parts = list(result)
        for i in reversed(range(len(terms))):
            if terms[i] != result[i]:
                columns = math.prod(parts[i + 1 :]) if i > axis else _COLUMNS
                parts[i] = min(terms[i], max(wanted, ceil_div(_COLUMNS, columns)))
                if parts[i] < terms[i]:
                    break
                wanted = max(1, wanted // parts[i])
        return cls(terms, tuple(parts), result, axis)

    @property
    def loops(self) -> bool:
        return self.terms != self.parts

    @property
    def _looped(self) -> list[int]:
        """The axes that a line steps along. Only the first can be ragged."""
        return [i for i in reversed(range(len(self.terms))) if self.terms[i] != self.parts[i]]

    @property
    def _counts(self) -> list[int]:
        return [ceil_div(self.terms[i], self.parts[i]) for i in self._looped]

    def bounds(self) -> Expression:
        """The Terms of csrc/cuda/fft/batches.cuh."""
        most, least, rest = math.prod(self._counts), 1, 0
        steps = [0] * len(self.terms)
        if self.loops:
            ragged = self._looped[0]
            rounds, rest = divmod(self.terms[ragged], self.parts[ragged])
            least, steps[ragged] = rounds * math.prod(self._counts[1:]), 1
        sides = (digits(self.parts[side], steps[side]) for side in self._sides)
        counts = map(Scalar, (most, least, rest)) if self.loops else (1, 1, 0)
        return aggregate("Terms", *counts, *sides)

    def operand(self, array: Array, shape: Shape) -> Array:
        """An array of that shape, as the lines of the parts see it."""
        if self.loops:
            outer, column = (strides(shape[side]) for side in self._sides)
            sides = [*outer, 0, *[0] * len(column)], [*[0] * len(outer), 0, *column]
            moves = ([side[i] * self.parts[i] for i in self._looped] for side in sides)
            array = through(
                array, aggregate("Term", HOLE, *(digits(self._counts, m) for m in moves))
            )
        return broadcast(array, shape, self.parts, self.axis)

    @property
    def _sides(self) -> tuple[slice, slice]:
        return slice(self.axis), slice(self.axis + 1, None)

    def total(self, parts: Buffer, sums: Buffer) -> Launch:
        count, steps = math.prod(self.result), strides(self.parts)
        summed = [n // m for n, m in zip(self.parts, self.result, strict=True)]
        terms = math.prod(summed)
        rows = floor_power_of_two(min(_TOTAL_ROWS, terms, _TOTAL_THREADS // count))
        return stub.launch(
            "jaxgpu_total",
            header="cuda/fft/batches.cuh",
            function=template("total", _TOTAL_BLOCK),
            arguments=[
                read(parts),
                write(sums),
                *map(Scalar, (count, terms, rows)),
                *(digits(sizes, steps) for sizes in (self.result, summed)),
            ],
            grid=ceil_div(count, _TOTAL_BLOCK // rows),
            block=_TOTAL_BLOCK,
            shared_bytes=_TOTAL_BLOCK * parts.dtype.itemsize,
        )

"""Transforms of any length, as a convolution at a smooth one.

With the chirp c[j] = exp(-pi i j^2 / n), X[k] = c[k] * sum_j (x[j] c[j]) conj(c[k - j]). The filter
conj(c) is even, so a circular convolution of 2n - 2 points or more gives that sum.

A convolution that fits a block is one kernel, with the chirp and the filter's spectrum in tables.
A longer one goes down through its factors and back up, in place and with no reordering. It computes
the chirp as it goes, and the spectrum by the same passes, so its tables stay near sqrt(n) entries.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from jaxgpu._fft import adapters, tables
from jaxgpu._fft.adapters import strided
from jaxgpu._fft.factors import convolution_length
from jaxgpu._fft.passes import Pass
from jaxgpu._fft.problem import Problem
from jaxgpu._fft.splits import split
from jaxgpu._fft.tile import Tile
from jaxgpu._fft.tuning import Layout, best_tile
from jaxgpu._program.model import Binding, Buffer, Launch, Role, read, write
from jaxgpu._program.sizes import View
from jaxgpu._program.stub import Make
from jaxgpu._program.target import Target


def tiles(problem: Problem, target: Target) -> Sequence[Tile] | None:
    def tile_of(factor: int, index: int, count: int) -> Tile | None:
        innermost = index == count - 1
        layout = Layout.ROWS if innermost and problem.view.inner == 1 else Layout.COLUMNS
        return best_tile(factor, problem.dtype.itemsize, layout, target, round_trip=innermost)

    return split(convolution_length(2 * problem.n - 2), tile_of)


def launches(problem: Problem, tiles: Sequence[Tile]) -> list[Launch]:
    n, dtype = problem.n, problem.dtype
    length = math.prod(tile.length for tile in tiles)
    passes = [Pass(problem.resized(length), dtype, tile) for tile in tiles]
    outermost = strided(tiles[0].length, length // tiles[0].length)
    innermost = strided(tiles[-1].length, 1)

    if len(tiles) == 1:
        chirp_table, spectrum = tables.chirp_tables(n, length, dtype)
        chirp = adapters.broadcast(chirp_table, outermost, length)
    else:
        spectrum = Buffer("chirp_spectrum", Role.WORKSPACE, dtype, length)
        chirp = adapters.chirp(n, outermost, dtype)
    load = adapters.times(problem.load(outermost, length), chirp)
    response = adapters.broadcast(spectrum, innermost, length)
    store = adapters.swapped(adapters.times(problem.store(outermost, length), chirp))
    if len(tiles) == 1:
        return [passes[0].convolve(load, response, store)]

    one_row = [replace(each, view=View(1, length, 1)) for each in passes]
    taps = _Ladder(one_row, spectrum)
    rows = _Ladder(passes, problem.workspace(length))
    return [
        *taps.down(adapters.chirp_filter(n, length, outermost, dtype)),
        one_row[-1].transform(taps.load(-1), adapters.scaled(taps.store(-1), 1 / length)),
        *rows.down(load),
        passes[-1].convolve(rows.load(-1), response, rows.store(-1)),
        *rows.up(store),
    ]


@dataclass(frozen=True)
class _Ladder:
    """The passes of a long transform, all but the innermost, working in place on `buffer`."""

    passes: Sequence[Pass]
    buffer: Buffer

    def load(self, index: int) -> Make:
        return self._adapter(read(self.buffer), index)

    def store(self, index: int) -> Make:
        return self._adapter(write(self.buffer), index)

    def down(self, first_load: Make) -> list[Launch]:
        """Decimation in frequency: each pass transforms, then twiddles."""
        return [
            each.transform(self.load(i) if i else first_load, self._twiddled(self.store(i), i))
            for i, each in enumerate(self.passes[:-1])
        ]

    def up(self, last_store: Make) -> list[Launch]:
        """Decimation in time: the same steps backwards, which undoes their order."""
        return [
            each.transform(self._twiddled(self.load(i), i), self.store(i) if i else last_store)
            for i, each in reversed(list(enumerate(self.passes[:-1])))
        ]

    def _stride(self, index: int) -> int:
        return math.prod(each.tile.length for each in self.passes[index:][1:])

    def _adapter(self, binding: Binding, index: int) -> Make:
        each = self.passes[index]
        place = strided(each.tile.length, self._stride(index))
        return adapters.memory(binding, each.view.length, place, each.view.length)

    def _twiddled(self, adapter: Make, index: int) -> Make:
        each = self.passes[index]
        return adapters.twiddled(adapter, each.tile.length, self._stride(index), each.dtype)

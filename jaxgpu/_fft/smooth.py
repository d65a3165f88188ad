"""Transforms whose length has only small prime factors: one kernel, or up to three passes.

With n = n1 n2 n3, the first pass transforms the input's columns of n1 points and writes them as
rows, in digit-reversed order. Each later pass then twiddles and transforms its columns where they
lie, so the output itself is the only intermediate.
"""

import math
from collections.abc import Sequence

from jaxgpu._fft import adapters
from jaxgpu._fft.adapters import strided
from jaxgpu._fft.passes import Pass
from jaxgpu._fft.problem import Problem
from jaxgpu._fft.splits import split
from jaxgpu._fft.tile import Tile
from jaxgpu._fft.tuning import Layout, best_tile
from jaxgpu._program.model import Launch, read, write
from jaxgpu._program.target import Target


def tiles(problem: Problem, target: Target) -> Sequence[Tile] | None:
    def tile_of(factor: int, index: int, count: int) -> Tile | None:
        if problem.view.inner > 1 or index > 0:
            layout = Layout.COLUMNS
        else:
            layout = Layout.ROWS if count == 1 else Layout.COLUMNS_TO_ROWS
        return best_tile(factor, problem.dtype.itemsize, layout, target)

    return split(problem.n, tile_of)


def launches(problem: Problem, tiles: Sequence[Tile]) -> list[Launch]:
    n = problem.n
    factors = [tile.length for tile in tiles]
    between = problem.output if problem.keep == n else problem.workspace(n)
    result = []
    for index, tile in enumerate(tiles):
        if index == 0:
            load = problem.load(strided(tile.length, n // tile.length), n)
            place = strided(tile.length, 1)
            if len(tiles) == 3:
                place = adapters.transposed(*factors)
        else:
            stride = math.prod(factors[:index])
            place = strided(tile.length, stride)
            load = adapters.memory(read(between), n, place, n)
            load = adapters.twiddled(load, tile.length, stride, problem.dtype)
        if index == len(tiles) - 1:
            store = problem.store(place, n)
        else:
            store = adapters.memory(write(between), n, place, n)
        result.append(Pass(problem.resized(n), problem.dtype, tile).transform(load, store))
    return result

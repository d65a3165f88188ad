"""Chooses how to do a DFT: within one tile, in several passes, or as a convolution."""

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

from jaxgpu._fft.cpu import costs
from jaxgpu._fft.lengths import convolution_lengths, divisors, is_smooth, next_smooth, prime_factors
from jaxgpu._fft.scaling import shift_for

LARGEST_RADIX = 127  # kLargestRadix in csrc/cpu/fft/stages.h
# A shift leaves this many points of a DFT for the store to divide by, since a stage divides only
# for those before it, and no stage follows the last.
SPARED = 16
_LONGEST = 4096  # points in a tile
_NEAR_LENGTHS = 4  # smooth ones to try, besides those that are nearly powers of two
_CACHED = 1024  # points, beyond which a tile and its buffers outgrow a second-level cache


class Method(NamedTuple):
    """Within a tile."""

    cost: float
    name: str
    length: int
    """Of the stages. Those of Rader's and Bluestein's methods run twice."""


class Split(NamedTuple):
    """A pass for each factor. Their product is the length, or that of Bluestein's convolution."""

    cost: float
    factors: tuple[int, ...]


@functools.lru_cache(maxsize=4096)
def stages(n: int) -> tuple[float, tuple[int, ...]]:
    """The cost of each point, and the radices. No prime factor of `n` is over LARGEST_RADIX."""
    options: list[tuple[float, tuple[int, ...]]] = [(0.0, ())] if n == 1 else []
    for radix in {*costs.BUTTERFLIES, *prime_factors(n)}:
        if n % radix == 0:
            cost, rest = stages(n // radix)
            options.append((round(cost + costs.stage(radix), 6), tuple(sorted((radix, *rest)))))
    return min(options)


def shift(n: int, power: float = 1) -> int:
    """The part of a division by `n ** power` that a DFT's stages do. A lone stage does none."""
    return 0 if n <= LARGEST_RADIX and len(prime_factors(n)) == 1 else shift_for(n, SPARED, power)


def padded_lengths(least: int) -> list[int]:
    """From `least` up, some that are quick to transform."""
    near = [next_smooth(least)]
    while len(near) < _NEAR_LENGTHS:
        near.append(next_smooth(near[-1] + 1))
    return sorted({*near, *convolution_lengths(least)})


@functools.lru_cache(maxsize=4096)
def method(n: int) -> Method | None:
    """The cheapest that a tile holds."""

    def costed(name: str, length: int, runs: int, products: int) -> Method:
        each = runs * stages(length)[0] + products * costs.PRODUCT
        crowding = 1 + 0.3 * max(0.0, math.log2(length / _CACHED))
        return Method(length * each * crowding, name, length)

    options = []
    if n <= _LONGEST and is_smooth(n, LARGEST_RADIX):
        options.append(costed("Cooley-Tukey", n, 1, 0))
    if n <= _LONGEST and not is_smooth(n):
        if len(prime_factors(n)) == 1 and is_smooth(n - 1, LARGEST_RADIX):
            options.append(costed("Rader", n - 1, 2, 3))
        lengths = (length for length in padded_lengths(2 * n - 1) if length <= _LONGEST)
        options += (costed("Bluestein", length, 2, 3) for length in lengths)
    return min(options, default=None)


@functools.lru_cache(maxsize=1024)
def split(n: int, lines: int) -> Split:
    """The cheapest passes for that many DFTs of `n` points."""
    options = list(_splits(n, lines))
    if not is_smooth(n):
        for length in padded_lengths(2 * n - 1):
            cost, factors = min(_splits(length, lines))
            products = 2 * (costs.PRODUCT + 2 * costs.MOVED) * length * lines / costs.LANES
            options.append(Split(2 * cost + products, factors))
    return min(options)


def fits_tile(n: int, lines: int) -> bool:
    return split(n, lines).factors == (n,)


def _splits(n: int, lines: int) -> Iterator[Split]:
    @functools.cache
    def cheapest(rest: int) -> Split | None:
        return min(options(rest), default=None)

    def options(rest: int) -> Iterator[Split]:
        for factor in divisors(rest):
            if factor > _LONGEST or (factor == 1 and n > 1) or not (how := method(factor)):
                continue
            cost = how.cost + 2 * (costs.TRANSFER + 2 * costs.MOVED * factor)
            tiles = costs.tiles(lines * n // factor)
            if factor == rest:
                yield Split(tiles * cost, (factor,))
            elif later := cheapest(rest // factor):
                cost += 2 * (costs.TRANSFER + costs.PRODUCT * factor)
                cost += 4 * costs.MOVED * math.sqrt(factor)
                # Lanes run along the later factors in the first pass, and along the first after it.
                runs = (factor, rest // factor) if rest == n else ()
                cost += 2 * costs.MOVED * factor * sum(map(_ragged_share, runs))
                yield Split(tiles * cost + later.cost, (factor, *later.factors))

    return options(n)


def _ragged_share(run: int) -> float:
    """Of the tiles along runs of that many lines, those that straddle two."""
    return min(1, costs.LANES / run) if run % costs.LANES else 0

"""This module chooses how to compute a complex DFT, by the cost model of tuning.py.

There are three levels of choice. `pass_lengths` factors a length into passes, `tile_dft` picks the
algorithm of one pass, and `stages` picks that algorithm's radices.
"""

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

from jaxgpu._fft.algorithms import AxisAlgorithm, Dft, DftFactor
from jaxgpu._fft.cpu.passes import LARGEST_RADIX, ROW_LANES, ROW_RADICES, UNROLLED_RADICES
from jaxgpu._fft.cpu.tuning import Tuning
from jaxgpu._fft.lengths import (
    convolution_lengths,
    divisors,
    is_smooth,
    prime_factors,
    smooth_lengths_near,
)
from jaxgpu._fft.scaling import shift_for


class TileDft(NamedTuple):
    """A TileDft says how one tile computes a DFT, and estimates the nanoseconds that it takes."""

    cost: float
    dft: Dft
    length: int
    """The stages span this many points. Rader's and Bluestein's algorithms run them twice."""


class PassLengths(NamedTuple):
    """PassLengths has the DFT length of each pass, and estimates the nanoseconds of all passes."""

    cost: float
    lengths: tuple[int, ...]
    """Their product is the DFT's length, or else the length of Bluestein's convolution."""


@functools.lru_cache(maxsize=4096)
def stages(n: int, tuning: Tuning) -> tuple[float, tuple[int, ...]]:
    """Returns the cost for each point and the radices of the cheapest Cooley-Tukey FFT of n points.

    No prime factor of `n` may be over LARGEST_RADIX.
    """
    options: list[tuple[float, tuple[int, ...]]] = [(0.0, ())] if n == 1 else []
    for radix in {*UNROLLED_RADICES, *prime_factors(n)}:
        if n % radix == 0:
            cost, others = stages(n // radix, tuning)
            radices = tuple(sorted((radix, *others)))
            options.append((round(cost + tuning.stage_cost(radix), 6), radices))
    return min(options)


@functools.lru_cache(maxsize=4096)
def tile_dft(n: int, tuning: Tuning) -> TileDft | None:
    """Returns the cheapest way for one tile to compute a DFT of n points, or None if none fits."""
    longest = tuning.max_tile_points
    if n > longest:
        return None

    def option(dft: Dft, length: int) -> TileDft:
        ffts, multiplications = (1, 0) if dft is Dft.COOLEY_TUKEY else (2, 3)
        point_cost = ffts * stages(length, tuning)[0] + multiplications * tuning.multiply_cost
        doublings = max(0.0, math.log2(length / tuning.cached_points))
        slowdown = 1 + tuning.cache_miss_penalty * doublings
        return TileDft(length * point_cost * slowdown, dft, length)

    options = []
    if is_smooth(n, LARGEST_RADIX):
        options.append(option(Dft.COOLEY_TUKEY, n))
    if not is_smooth(n):
        if len(prime_factors(n)) == 1 and is_smooth(n - 1, LARGEST_RADIX):
            options.append(option(Dft.RADER, n - 1))
        lengths = padded_lengths(2 * n - 1, tuning)
        options += (option(Dft.BLUESTEIN, length) for length in lengths if length <= longest)
    return min(options, key=lambda each: (each.cost, each.dft.value, each.length), default=None)


@functools.lru_cache(maxsize=1024)
def pass_lengths(n: int, lines: int, tuning: Tuning) -> PassLengths:
    """Returns the cheapest passes for a DFT of n points on each of that many lines."""
    options = list(_four_step_options(n, lines, tuning))
    if not is_smooth(n):
        # Bluestein's algorithm takes two DFTs of a padded length, and two multiplications.
        point_cost = tuning.multiply_cost + 2 * tuning.move_cost
        for length in padded_lengths(2 * n - 1, tuning):
            cost, lengths = min(_four_step_options(length, lines, tuning))
            multiplications = 2 * point_cost * length * lines / tuning.lanes
            options.append(PassLengths(2 * cost + multiplications, lengths))
    return min(options)


def takes_one_pass(n: int, lines: int, tuning: Tuning) -> bool:
    """Returns whether that many DFTs of n points are cheapest with each whole line in a tile."""
    return pass_lengths(n, lines, tuning).lengths == (n,)


def row_radix(n: int, lines: int, point_bytes: int, tuning: Tuning) -> int | None:
    """Returns the first radix of a row DFT of n points, or None if another way is quicker."""
    radix = max((each for each in ROW_RADICES if n % each == 0), default=None)
    if not radix or n < radix * ROW_LANES or n > tuning.max_row_points:
        return None
    inner = tile_dft(n // radix, tuning)
    if not inner or inner.dft is not Dft.COOLEY_TUKEY:
        return None
    if lines < tuning.min_long_rows and n > tuning.max_lone_row_points:
        return None
    # With empty lanes, a row DFT beats only the four-step algorithm.
    beats_one_pass = radix == ROW_LANES and n * point_bytes >= tuning.min_row_bytes
    return radix if beats_one_pass or not takes_one_pass(n, lines, tuning) else None


def algorithm(n: int, lines: int, tuning: Tuning) -> AxisAlgorithm:
    """Describes what this module chooses for that many DFTs of n points."""
    lengths = pass_lengths(n, lines, tuning).lengths
    if math.prod(lengths) != n:
        return AxisAlgorithm(tuple(DftFactor(Dft.BLUESTEIN, length) for length in lengths))
    chosen = (tile_dft(length, tuning) for length in lengths)
    return AxisAlgorithm(tuple(DftFactor(each.dft, each.length) for each in chosen if each))


def padded_lengths(least: int, tuning: Tuning) -> list[int]:
    """Returns a few lengths from `least` on that are quick to transform, in ascending order."""
    smooth = smooth_lengths_near(least, tuning.smooth_length_count)
    return sorted({*smooth, *convolution_lengths(least)})


def stage_shift(n: int, tuning: Tuning, power: float = 1) -> int:
    """Returns how many bits of a division by `n ** power` the stages of a DFT can do.

    A DFT of one stage has no twiddles, and so can do none.
    """
    if n <= LARGEST_RADIX and len(prime_factors(n)) == 1:
        return 0
    return shift_for(n, tuning.unshifted_points, power)


def _four_step_options(n: int, lines: int, tuning: Tuning) -> Iterator[PassLengths]:
    """Yields the cheapest factorisation of n into passes, for each length of the first pass."""
    lengths = [d for d in divisors(n) if d <= tuning.max_tile_points and (d > 1 or n == 1)]
    dfts = {length: tile_dft(length, tuning) for length in lengths}

    @functools.cache
    def cheapest(remaining: int) -> PassLengths | None:
        return min(options(remaining), default=None)

    def options(remaining: int) -> Iterator[PassLengths]:
        for length in divisors(remaining):
            if not (dft := dfts.get(length)):
                continue
            # Every pass loads and stores both parts of each point.
            cost = dft.cost + 2 * (tuning.transfer_cost + 2 * tuning.move_cost * length)
            tiles = tuning.tile_count(lines * n // length)
            if length == remaining:
                yield PassLengths(tiles * cost, (length,))
            elif later := cheapest(remaining // length):
                # Every pass but the last also loads fine and coarse twiddles, and applies both.
                cost += 2 * (tuning.transfer_cost + tuning.multiply_cost * length)
                cost += 4 * tuning.move_cost * math.sqrt(length)
                # Lanes run along the later factors in the first pass, and along the first factor
                # after it. A tile that straddles two such runs is slower to move.
                runs = (length, remaining // length) if remaining == n else ()
                straddling = sum(_straddling_share(run, tuning.lanes) for run in runs)
                cost += 2 * tuning.move_cost * length * straddling
                yield PassLengths(tiles * cost + later.cost, (length, *later.lengths))

    return options(n)


def _straddling_share(run: int, lanes: int) -> float:
    """Returns the share of tiles that straddle two runs, where lines lie in runs of that many."""
    return min(1, lanes / run) if run % lanes else 0

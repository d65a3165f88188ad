"""This module makes the tables of the chirp z-transform, in float64 on the host.

Bluestein's algorithm writes `w**(j k)` as `c[j] c[k] / c[k - j]` with the chirp
`c[j] = w**(j**2 / 2)`, which makes the transform a convolution. Two things would spoil it:

- The chirp's phase grows as `j**2`, so whole turns are dropped from it in integer arithmetic.
- Off the unit circle its modulus grows or shrinks as fast, and rounding errors with it. The samples
  and the points are then cut into blocks over which it changes little, and each pair of blocks gets
  a convolution of its own, all with the same filter.
"""

import math
import sys
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxgpu._fft.lengths import convolution_lengths
from jaxgpu._program.sizes import ceil_div

# Within a block, the logarithm of the chirp's modulus changes by at most this much. Rounding errors
# grow by at most its exponential.
_MOST_LOG_GROWTH = 1.5
# The blocks of one signal may hold this many numbers, which take 256 MiB in a table on the host,
_MOST_BLOCKED_POINTS = 2**24
# or else this many times the numbers of a single convolution.
_MOST_BLOCKED_FACTOR = 4


class Polar(NamedTuple):
    """A Polar is the complex number `exp(log_modulus + 2 pi i turns)`."""

    log_modulus: float
    turns: Fraction

    @classmethod
    def of(cls, z: complex) -> "Polar":
        """Converts a number, which lies on the unit circle if only rounding keeps it off."""
        log_modulus = math.log(abs(z))
        if abs(log_modulus) < 0.5:
            log_modulus = math.log1p(Fraction(z.real) ** 2 + Fraction(z.imag) ** 2 - 1) / 2
        is_unit = abs(log_modulus) <= 2 * sys.float_info.epsilon
        return cls(0.0 if is_unit else log_modulus, Fraction(math.atan2(z.imag, z.real) / math.tau))

    def raised(self, exponent: Fraction) -> "Polar":
        return Polar(self.log_modulus * exponent, self.turns * exponent)

    def logarithms(self, exponents: NDArray[np.int64]) -> NDArray[np.complex128]:
        """Returns the logarithms of powers, whose phases are as accurate for any exponent."""
        # The turns become a fraction of 64 bits, whose products wrap round at each whole turn.
        bits, rest = divmod(self.turns % 1 * 2**64, 1)
        wrapped = (exponents.astype(np.uint64) * np.uint64(bits)).view(np.int64)
        turns = (wrapped + exponents * float(rest)) / 2**64
        return self.log_modulus * exponents + 1j * math.tau * turns


class Spiral(NamedTuple):
    """A Spiral holds the `m` points `a * w**-k` at which `n` samples are transformed."""

    n: int
    m: int
    w: Polar
    a: Polar

    @property
    def block_lengths(self) -> tuple[int, int]:
        """A block has this many samples, and this many points."""
        if not self.w.log_modulus:
            return self.n, self.m
        most = 1 + int(math.sqrt(2 * _MOST_LOG_GROWTH / abs(self.w.log_modulus)))
        samples, points = (ceil_div(size, ceil_div(size, most)) for size in (self.n, self.m))
        return samples, points

    @property
    def block_counts(self) -> tuple[int, int]:
        samples, points = self.block_lengths
        return ceil_div(self.n, samples), ceil_div(self.m, points)

    @property
    def period(self) -> int:
        """Each circular convolution has this length."""
        return min(convolution_lengths(sum(self.block_lengths) - 1))

    def objection(self, dtype: np.dtype[Any]) -> str | None:
        """Returns the reason why the transform cannot be computed in that type, if there is one."""
        growth = max(0, self.w.log_modulus * (self.m - 1)) - self.a.log_modulus
        if (largest := growth * (self.n - 1)) + _MOST_LOG_GROWTH > math.log(np.finfo(dtype).max):
            return f"a sample's weight would reach 1e{largest / math.log(10):.0f}, beyond {dtype}"
        points = math.prod(self.block_counts) * self.period
        if points > max(_MOST_BLOCKED_POINTS, _MOST_BLOCKED_FACTOR * (self.n + self.m)):
            return f"an accurate result would take {points:,} intermediate values for each signal"
        return None


class Tables(NamedTuple):
    """Tables hold the factors before, within and after the convolutions."""

    before: Any
    """This has an axis for the blocks of points, and one for a block's samples."""
    response: Any
    after: Any
    """This has axes for the blocks of samples, for the blocks of points, and for their points."""


def tables(spiral: Spiral, dtype: np.dtype[Any]) -> Tables:
    """Returns NumPy arrays of that type.

    For sample `J + j` and point `K + k`, where the capitals are the starts of blocks, the weight is
    `(w**K / a)**j * w**(j k) * (w**(K + k) / a)**J`.
    """
    (samples, points), period = spiral.block_lengths, spiral.period
    w, inverse_a = spiral.w, spiral.a.raised(Fraction(-1))
    j, k = np.arange(samples, dtype=np.int64), np.arange(points, dtype=np.int64)
    first_samples = np.arange(0, spiral.n, samples, dtype=np.int64)[:, None, None]
    first_points = np.arange(0, spiral.m, points, dtype=np.int64)[:, None]
    chirp = w.raised(Fraction(1, 2)).logarithms(max(j, k, key=len) ** 2)

    before = np.exp(w.logarithms(first_points * j) + inverse_a.logarithms(j) + chirp[:samples])
    # The points that only fill the last block repeat the last real one, so that none overflows.
    point = np.minimum(first_points + k, spiral.m - 1)
    after = w.logarithms(first_samples * point) + inverse_a.logarithms(first_samples)
    taps, reciprocals = np.zeros(period, np.complex128), np.exp(-chirp)
    taps[:points], taps[period - samples + 1 :] = reciprocals[:points], reciprocals[1:samples][::-1]
    arrays = before, np.fft.fft(taps), np.exp(after + chirp[:points])
    return Tables(*(array.astype(dtype) for array in arrays))

"""This module spreads a normalisation over a DFT, so that it neither overflows nor underflows.

Dividing last lets a sum overflow although its mean is finite, and dividing first sends small inputs
to zero. So a DFT takes a *shift*: it divides by 2^shift as its sums grow, with a few bits in the
twiddles of each stage. Powers of two change no rounding. The small factor that remains is applied
as the data is loaded or stored.
"""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from jaxgpu._fft.axis_transforms import AxisTransform


class Scaling(NamedTuple):
    """The load multiplies by `before`, the DFT divides by 2^`shift`, and the store multiplies by
    `after`."""

    before: float = 1
    shift: int = 0
    after: float = 1


UNSCALED = Scaling()


def shift_for(points: float, spared: int, power: float = 1) -> int:
    """Returns the shift of a DFT whose result is to be divided by `points ** power`.

    The shift is the largest with 2^shift <= (points / spared) ** power, or else 0. A factor of
    about `spared ** power` is then left for the load or the store to divide by.
    """
    return max(0, math.floor(power * math.log2(points / spared)))


def response_shift(shift: int, points: int) -> int:
    """Returns the number of bits by which Rader's or Bluestein's algorithm enlarges its response.

    Both algorithms convolve: they take a DFT, multiply by a response and take a second DFT. The
    first DFT has the whole shift, and the plain response would make its results smaller again by a
    factor of sqrt(points). The second DFT takes the added bits off, as its own shift.
    """
    return min(shift, shift_for(points, 1, 0.5))


def headroom(transforms: Sequence[AxisTransform], index: int, summed: float) -> int:
    """Returns the power of two that divides the input of `transforms[index]` to keep sums finite.

    The stages of that transform may add up `summed` points before their shift divides the sum.
    SciPy applies the scale of all the axes once it has transformed one axis, which may be the
    shortest. With this divisor, no sum comes nearer to overflow than it does in SciPy.
    """
    transform = transforms[index]
    if len(transforms) == 1 or not transform.power:
        return 1
    summed = min(summed, transform.period)
    bits = shift_for(summed, min(each.period for each in transforms), transform.power)
    if transform.power < 1:
        # An orthonormal transform of a constant grows by this much from here to its result.
        growth = math.sqrt(math.prod(each.period for each in transforms[index:]))
        bits = max(bits, math.ceil(math.log2(summed / growth)))
    return 1 << bits


def distribute_shift(shift: int, lengths: Sequence[float]) -> list[int]:
    """Returns the part of `shift` for each of the stages or passes that have these lengths.

    From the last back, each one divides by about its length. The first takes whatever is left.
    """
    later = (round(math.log2(math.prod(lengths[i:]))) for i in range(1, len(lengths)))
    done = [max(0, shift - bits) for bits in later]
    return [after - before for before, after in itertools.pairwise([0, *done, shift])]

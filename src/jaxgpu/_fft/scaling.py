"""Spreads a normalisation over the stages of a DFT, so that it neither overflows nor underflows.

Dividing last lets sums overflow whose mean is finite, and dividing first sends small inputs to
zero. So a DFT takes a *shift*: it divides by 2^shift as its sums grow, a few bits in each stage's
twiddles. Powers of two change no rounding. A small factor is left for a load or a store.
"""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from jaxgpu._fft.axis_transforms import AxisTransform


class Scaling(NamedTuple):
    """A load multiplies by `before`, the DFT has the `shift`, and a store multiplies by `after`."""

    before: float = 1
    shift: int = 0
    after: float = 1


UNSCALED = Scaling()


def shift_for(points: float, spared: int, power: float = 1) -> int:
    """The most whole bits of `(points / spared) ** power`, or 0."""
    return max(0, math.floor(power * math.log2(points / spared)))


def response_shift(shift: int, points: int) -> int:
    """The bits by which the response of Rader's or Bluestein's convolution is enlarged.

    The first DFT has the whole shift, and the response would take its results a further
    sqrt(points) towards zero. The second DFT has these bits as its shift.
    """
    return min(shift, shift_for(points, 1, 0.5))


def headroom(transforms: Sequence[AxisTransform], index: int, summed: float) -> int:
    """What to divide the input by, if its stages sum that many points ahead of their shift.

    SciPy applies the scale of all the axes after one of them, which may be the shortest. No sum
    here has less room than it has there.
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
    """Deals out a shift to stages or passes of those lengths, from the last back. Each divides by
    about its length, and the first takes whatever is left."""
    later = (round(math.log2(math.prod(lengths[i:]))) for i in range(1, len(lengths)))
    done = [max(0, shift - bits) for bits in later]
    return [after - before for before, after in itertools.pairwise([0, *done, shift])]

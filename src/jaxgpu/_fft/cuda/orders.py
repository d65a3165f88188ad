"""The order in which a launch takes its tiles, or a pipeline its groups.

A batch may share a spectrum that is too large to stay in the L2 cache from one member to the next.
The whole batch then passes each stretch of it before any goes on, so it is read from memory once.
"""

from collections.abc import Sequence

from jaxgpu._fft.cuda.passes import Pass
from jaxgpu._program.expression import Expression, aggregate
from jaxgpu._program.model import Scalar

CACHED_BYTES = 9 * 2**20  # a spectrum of up to this size stays, whatever streams past it
STRETCH_BYTES = 2 * 2**20


def order(passes: Sequence[Pass], count: int) -> Expression:
    """Of `count` equal shares of the passes' lines: see csrc/cuda/fft/kernels.cuh."""
    for members, nbytes in (each.sharing for each in passes):
        per_member = count // members
        if members > 1 and nbytes > CACHED_BYTES and per_member > 1 and count < 2**31:
            stretch = max(1, per_member * STRETCH_BYTES // nbytes)
            return aggregate("Interleaved", *map(Scalar, (members, per_member, stretch)))
    return aggregate("InOrder")

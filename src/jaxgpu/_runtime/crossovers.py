"""This module holds the sizes from which our kernels scan faster than XLA does.

They serve both `accelerate` and the direct calls. They are for an H100 and for two cores of an
EPYC, as `python -m benchmarks crossovers` measures them.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

ByNeighbours: TypeAlias = tuple[int, int, int]
"""This has a threshold each for an operation with 0, 1 and 2 fusible neighbours."""


@dataclass(frozen=True)
class ScanLimits:
    """A scan stays with XLA if it has fewer steps, or fewer elements in all, than these."""

    steps: ByNeighbours = (0, 0, 0)
    elements: ByNeighbours = (0, 0, 0)

    def objection(self, steps: int, size: int, neighbours: int | None = None) -> str | None:
        """Says why XLA should run a scan of `size` elements on a device, or returns None.

        A direct call cannot see its neighbours. It takes the limits for two, so as never to lose.
        """
        what = "a scan" + " that it can fuse with nearby code," * bool(neighbours)
        index = 2 if neighbours is None else neighbours
        if found := too_short(what, steps, self.steps[index]):
            return found
        if size < (least := self.elements[index]):
            return f"XLA is faster at {what} below {least:,} elements on a device"
        return None


@dataclass(frozen=True)
class ByAxis:
    """XLA does better along an earlier axis than along the last, as its slices are then dense."""

    last: ScanLimits = ScanLimits()
    earlier: ScanLimits = ScanLimits()

    def along(self, shape: Sequence[int], axis: int) -> ScanLimits:
        return self.last if math.prod(shape[axis + 1 :]) == 1 else self.earlier


@dataclass(frozen=True)
class Crossovers:
    # XLA scans up to 32 steps in one kernel, neighbours and all. It makes two trips through memory
    # for more steps. We make one, and one more for each neighbour that we cannot fuse, such as a
    # sum. Below about 2^18 elements only the launches count, and XLA's are the shorter.
    gpu_windows: ByAxis = ByAxis(
        last=ScanLimits(steps=(12, 16, 16), elements=(2**18, 2**19, 2**19)),
        earlier=ScanLimits(steps=(12, 16, 16), elements=(2**19, 2**20, 2**20)),
    )
    # XLA's windows repeat the exponentials of `cumlogsumexp` many times over.
    gpu_log_windows: ScanLimits = ScanLimits(steps=(12, 12, 16), elements=(2**12, 2**13, 2**14))
    # XLA fuses the levels of a short tree with each other and with the neighbours.
    gpu_trees: ByAxis = ByAxis(
        last=ScanLimits(steps=(8, 16, 16)), earlier=ScanLimits(steps=(12, 32, 48))
    )

    # A call costs about 0.3 µs on the CPU, in which XLA scans a few dozen elements. The work of
    # XLA's windows grows with the square of their steps.
    cpu_windows: ScanLimits = ScanLimits(steps=(5, 5, 5), elements=(64, 64, 128))
    cpu_trees: ByAxis = ByAxis(
        last=ScanLimits(steps=(8, 8, 12), elements=(64, 64, 256)),
        earlier=ScanLimits(steps=(8, 12, 24), elements=(64, 64, 256)),
    )
    # The CPU interprets a compiled combine, which takes a microsecond or two to get going. The
    # lightest combines, on one number, set these limits.
    cpu_compiled_trees: ByAxis = ByAxis(
        last=ScanLimits(steps=(16, 16, 16), elements=(2**10, 2**10, 2**10)),
        earlier=ScanLimits(steps=(16, 16, 16), elements=(2**14, 2**14, 2**14)),
    )

    def of_windows(
        self, function: str, shape: Sequence[int], axis: int, on_cpu: bool
    ) -> ScanLimits:
        """Returns the limits of the named cumulative function."""
        if function == "cumlogsumexp":
            return ScanLimits() if on_cpu else self.gpu_log_windows
        return self.cpu_windows if on_cpu else self.gpu_windows.along(shape, axis)

    def of_tree(
        self, shape: Sequence[int], axis: int, on_cpu: bool, compiled_fields: Sequence[int] = ()
    ) -> ScanLimits:
        """Returns an associative scan's limits. A compiled combine gives its fields' sizes."""
        if any(size > 1 for size in compiled_fields):  # XLA does not fuse a tree of matrices.
            return ScanLimits()
        on_the_cpu = self.cpu_compiled_trees if compiled_fields else self.cpu_trees
        return (on_the_cpu if on_cpu else self.gpu_trees).along(shape, axis)


KERNELS_ALWAYS = Crossovers(
    gpu_windows=ByAxis(),
    gpu_log_windows=ScanLimits(),
    gpu_trees=ByAxis(),
    cpu_windows=ScanLimits(),
    cpu_trees=ByAxis(),
    cpu_compiled_trees=ByAxis(),
)
"""With this tuning, every direct call that has kernels gets them, however small it is."""


def too_short(what: str, steps: object, least: int) -> str | None:
    """Objects to fewer than `least` steps. It has no objection to a symbolic length."""
    if isinstance(steps, int) and steps < least:
        return f"XLA is faster at {what} below {least} steps"
    return None

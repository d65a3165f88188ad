"""This module holds the thresholds of the cost model.

They are the sizes from which our kernels beat XLA on an H100 and on two cores of an EPYC, as
`python -m benchmarks crossovers` measures them.
"""

from dataclasses import dataclass
from typing import TypeAlias

ByNeighbours: TypeAlias = tuple[int, int, int]
"""This has a threshold each for an operation with 0, 1 and 2 fusible neighbours."""


@dataclass(frozen=True)
class ScanLimits:
    """A scan stays with XLA if it has fewer steps, or fewer elements in all, than these."""

    steps: ByNeighbours = (0, 0, 0)
    elements: ByNeighbours = (0, 0, 0)


@dataclass(frozen=True)
class ByAxis:
    """XLA does better along an earlier axis than along the last, as its slices are then dense."""

    last: ScanLimits = ScanLimits()
    earlier: ScanLimits = ScanLimits()


@dataclass(frozen=True)
class Tuning:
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

    # A call costs about 0.3 µs on the CPU, in which XLA scans a few dozen elements.
    cpu_windows: ScanLimits = ScanLimits(steps=(8, 8, 8), elements=(64, 64, 128))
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
    # XLA vectorises within a state of this many numbers, and the interpreter only across states. So
    # it needs this many states in all its lines, unless XLA would call LAPACK for a solve.
    cpu_large_state_numbers: int = 64
    cpu_large_states: int = 512
    # On the CPU, XLA's FFT is faster at very short lines once there are this many elements in all.
    # Lines are that short below the first number of points. Along the last axis, where XLA needs no
    # transpose, they are so below the second for a complex FFT, and the third for a real one.
    # Over several axes, the geometric mean of their lengths counts.
    cpu_short_lines_elements: int = 2**14
    cpu_points: int = 5
    cpu_complex_row_points: int = 12
    cpu_real_row_points: int = 24
    # A tree with fewer steps than this is one or two elementwise operations.
    tree_steps: int = 4
    # Our derivative of a scan has elementwise passes of its own, and gains from this many steps.
    derivative_steps: int = 16
    # An eager scan analyses its combine on each call, in about a millisecond. JAX's tree takes
    # longer than that from this many steps on the CPU, from this many on a GPU, where each of its
    # operations is slower to start, and on either from this many elements.
    eager_tree_steps: int = 64
    gpu_eager_tree_steps: int = 16
    eager_tree_elements: int = 2**22


ALWAYS = Tuning(
    gpu_windows=ByAxis(),
    gpu_log_windows=ScanLimits(),
    gpu_trees=ByAxis(),
    cpu_windows=ScanLimits(),
    cpu_trees=ByAxis(),
    cpu_compiled_trees=ByAxis(),
    cpu_large_states=0,
    cpu_short_lines_elements=2**63,
    tree_steps=2,
    derivative_steps=0,
    eager_tree_steps=0,
    gpu_eager_tree_steps=0,
)
"""With this tuning, every operation that has kernels gets them, however small it is."""

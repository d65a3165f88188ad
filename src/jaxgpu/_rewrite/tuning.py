"""This module holds the thresholds of the cost model.

They are the sizes from which our kernels beat XLA on an H100 and on two cores of an EPYC, as
`python -m benchmarks crossovers` measures them.
"""

from dataclasses import dataclass

from jaxgpu._runtime.crossovers import KERNELS_ALWAYS, Crossovers


@dataclass(frozen=True)
class Tuning(Crossovers):
    """A Tuning adds the thresholds of `accelerate` alone to those that direct calls share."""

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
    **vars(KERNELS_ALWAYS),
    cpu_large_states=0,
    cpu_short_lines_elements=2**63,
    tree_steps=2,
    derivative_steps=0,
    eager_tree_steps=0,
    gpu_eager_tree_steps=0,
)
"""With this tuning, every operation that has kernels gets them, however small it is."""

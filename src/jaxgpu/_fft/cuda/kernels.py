"""These values say which kernel of csrc/cuda/fft/ a launch runs, and how."""

import enum
from dataclasses import dataclass

from jaxgpu._program.model import Launch


class KernelKind(enum.Enum):
    """Each value is the middle of a kernel's entry name, as in `jaxgpu_transform_1024`."""

    # A pass in a launch of its own is named after its task, which is a C++ function.
    TRANSFORM = "transform"
    RADER = "rader"
    CONVOLVE = "convolve"
    CONVOLVE_REAL = "convolve_real"
    CONVOLVE_PAIRS = "convolve_pairs"
    CROSS_SPECTRUM = "cross_spectrum"
    # Several passes share a launch in one of these two ways.
    PLANE = "plane"
    PIPELINE = "pipeline"
    # This kernel transforms nothing. It finishes a convolution's sum over a batch.
    ADD_PARTIAL_SUMS = "add_partial_sums"


@dataclass(frozen=True)
class FftLaunch(Launch):
    """An FftLaunch also records the planner's choices that otherwise show only in its source."""

    kind: KernelKind
    cluster: int = 1
    """This many neighbouring blocks start together."""
    interleaved: bool = False
    """This is set if the whole batch passes each stretch of a shared spectrum in turn."""
    in_strips: bool = False
    """This is set if a pipeline's pieces are strips of columns."""
    repeats_stores: bool = False
    """This is set if two threads may store one element, as a line that mirrors itself has them
    do."""
    sums: bool = False
    """This is set if each line adds up several products."""

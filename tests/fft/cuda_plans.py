"""This module helps tests to reach the GPU's plans for transforms, and to recognise them."""

import re

from jaxgpu._fft.algorithms import Dft, DftFactor
from jaxgpu._fft.cuda.kernels import KernelKind
from jaxgpu._fft.cuda.tuning import Tuning

TRANSFORM = KernelKind.TRANSFORM
RADER = KernelKind.RADER
CONVOLVE = KernelKind.CONVOLVE
CONVOLVE_REAL = KernelKind.CONVOLVE_REAL
CONVOLVE_PAIRS = KernelKind.CONVOLVE_PAIRS
CROSS_SPECTRUM = KernelKind.CROSS_SPECTRUM
PLANE = KernelKind.PLANE
PIPELINE = KernelKind.PIPELINE
ADD_PARTIAL_SUMS = KernelKind.ADD_PARTIAL_SUMS

# With this tuning, small arrays run as pipelines of several groups on any GPU.
SMALL_CACHE = Tuning(
    least_pipeline_bytes=0, pipelines_need_large_cache=False, group_bytes=2**19, lag_bytes=2**19
)


def calls(launch, name):
    """Says whether a launch's stub uses the C++ function or template of that name."""
    return bool(re.search(rf"\b{name}[<(]", launch.kernel.source))


def has_entry(entry):
    """Returns a function that says whether a Program has a kernel of exactly that name."""
    return lambda program: entry in [kernel.entry for kernel in program.kernels]


def has_launch(kind, **fields):
    """Returns a function that says whether a Program has an FftLaunch with those values."""
    wanted = {"kind": kind, **fields}.items()
    return lambda program: any(wanted <= vars(launch).items() for launch in program.launches)


def dfts_of(program):
    """Returns the set of the DFT algorithms that a transform's Program uses."""
    return {factor.dft for axis in program.algorithm.axes for factor in axis.factors}


def has_radix2_prepass(program):
    """Says whether the pass over a transform's first axis does butterflies of its second."""
    first, *rest = program.algorithm.axes[1].factors
    return first == DftFactor(Dft.STOCKHAM, 2) and len(rest) == 1


def has_segments(program):
    """Says whether a convolution's Program cuts any axis into the segments of overlap-save."""
    return any(layout.segments > 1 for layout in program.algorithm.layouts)

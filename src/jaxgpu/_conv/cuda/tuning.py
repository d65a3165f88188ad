"""This module holds every constant of the GPU's convolution planner.

Costs are in trips, as in _fft/cuda/tuning.py. The two `busy_factor` fields are fitted to timings on
an H100.
"""

from dataclasses import dataclass, field

from jaxgpu._conv.windows import SegmentTuning
from jaxgpu._fft.cuda import tuning as fft_tuning


@dataclass(frozen=True)
class Tuning:
    """A Tuning holds the thresholds and cost weights that shape a convolution's plan."""

    transforms: fft_tuning.Tuning = field(default_factory=fft_tuning.Tuning)
    """A convolution is built from the transforms' passes, which this tuning shapes."""
    segments: SegmentTuning = field(default_factory=SegmentTuning)

    # These fields bound the search for each axis's length.

    near_lengths: int = 8
    """The planner tries this many smooth lengths, besides those that are nearly powers of two."""
    near_ratio: float = 1.25
    """The planner tries no smooth length after the first that is this many times the least."""
    refined_arrangements: int = 16
    """At most this many arrangements are costed by their tiles, because that is slow."""
    rough_error: float = 1.1
    """An arrangement is costed by its tiles only if its rough cost is within this factor of the
    best such cost so far."""

    # These fields weigh the choices. A convolution in one kernel is usually limited by its
    # arithmetic, so bfloat16 takes as long as float32. Long columns are limited by the L2 cache
    # instead. A block holds only four columns of 4096 points, and so uses half of each sector.
    # Nsight Compute then shows the L2 cache 78% busy, and the multiprocessors 39%.

    bluestein_trips: float = 8.0
    """A long transform that has no split costs this much, by Bluestein's algorithm."""
    half_spectrum_instructions: int = 30
    """A multiply pass takes this many more instructions for each point to pair bins k and m - k."""
    convolution_busy_factor: float = 0.64
    """A convolution's arithmetic takes this multiple of the time that the tile model gives it."""
    sum_busy_factor: float = 1.4
    """Two transforms and a sum take this multiple of the tile model's time for one transform."""
    shared_launch_fraction: float = 0.85
    """Passes take this fraction of their time in an order that suits planes and pipelines."""

    # These fields spread a sum over the GPU.

    waves: int = 2
    """A sum aims for this many waves of resident blocks. A wave's sums take about 8 MiB."""
    least_terms: int = 8
    """Beyond the first wave, each partial sum has at least this many terms."""
    summed_columns: int = 32
    """This many columns of a summed last axis stay apart, so that a warp's loads coalesce."""

"""This module holds every constant by which the CPU's convolution planner chooses among plans."""

from dataclasses import dataclass, field

from jaxgpu._conv.windows import SegmentTuning
from jaxgpu._fft.cpu.tuning import Tuning as TransformTuning


@dataclass(frozen=True)
class Tuning:
    """A Tuning has the planner's own constants, and those of the transforms that it is built on."""

    transforms: TransformTuning = field(default_factory=TransformTuning)
    segments: SegmentTuning = field(default_factory=SegmentTuning)
    other_axis_cost: float = 12.0
    """A longer spectrum along one axis gives the other axes more lines to transform. The planner
    chooses each axis's layout by itself, so it charges this many nanoseconds for each point of a
    tile and for each other axis."""

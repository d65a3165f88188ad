"""This module transforms several short, adjacent axes in one pass.

A pass over a short axis is nearly all loads and stores. A group of such axes is therefore loaded as
one line, which then takes one stage of butterflies for each axis.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from jaxgpu._fft.algorithms import AxisAlgorithm, Dft, DftFactor
from jaxgpu._fft.axis_transforms import UNWEIGHTED, AxisTransform, Kind
from jaxgpu._fft.cpu.affine import Affine, Dim, P, volume
from jaxgpu._fft.cpu.builder import Draft
from jaxgpu._fft.cpu.passes import UNROLLED_RADICES
from jaxgpu._fft.cpu.tile_builder import TileBuilder
from jaxgpu._fft.cpu.tuning import Tuning
from jaxgpu._fft.cpu.views import ArrayView, Points
from jaxgpu._fft.scaling import Scaling


class AxisStep(NamedTuple):
    """An AxisStep is the transform of one axis, with its share of the whole problem's scale."""

    axis: int
    transform: AxisTransform
    scaling: Scaling


def leading_group(steps: Sequence[AxisStep], x: ArrayView, tuning: Tuning) -> Sequence[AxisStep]:
    """Returns as many of the first steps as can share a pass over `x`, and at least one."""
    most_points = min(tuning.max_group_points, volume(x.dims) // tuning.lanes)

    def can_share(group: Sequence[AxisStep]) -> bool:
        axes = sorted(step.axis for step in group)
        dims = x.dims[axes[0] : axes[-1] + 1]
        return (
            len(dims) == len(group)
            and volume(dims) <= most_points
            and all(_is_one_butterfly(step, x.dims[step.axis]) for step in group)
            and _is_one_line(x, dims)
        )

    count = 1
    while count < len(steps) and can_share(steps[: count + 1]):
        count += 1
    return steps[:count]


def add_pass(
    draft: Draft, group: Sequence[AxisStep], y: ArrayView, x: ArrayView
) -> list[AxisAlgorithm]:
    """Adds the pass that transforms a group of axes of `x` into `y`."""
    dims = tuple(x.dims[axis] for axis in sorted(step.axis for step in group))
    goes_backwards = group[0].axis > group[-1].axis
    with TileBuilder.over(draft, [dim for dim in x.dims if dim not in dims]) as tile:
        values = tile.allocate(volume(dims))
        tile.copy(values, _as_line(x, dims).scaled(group[0].scaling.before))
        for index, (_, transform, scaling) in enumerate(group):
            # Each axis is scaled as it would be in a pass of its own.
            if index:
                tile.copy(values, values, (group[index - 1].scaling.after * scaling.before,) * 2)
            values = tile.butterflies(values, transform.n, transform.sign, goes_backwards)
        tile.copy(_as_line(y, dims).scaled(group[-1].scaling.after), values)
    return [AxisAlgorithm((DftFactor(Dft.COOLEY_TUKEY, step.transform.n),)) for step in group]


def _is_one_butterfly(step: AxisStep, dim: Dim) -> bool:
    transform = step.transform
    return (
        transform.kind is Kind.COMPLEX
        and transform.n == transform.keep == dim.size
        and transform.n in UNROLLED_RADICES
        and transform.input_end_weights == transform.output_end_weights == UNWEIGHTED
        and not step.scaling.shift
    )


def _is_one_line(array: ArrayView, dims: Sequence[Dim]) -> bool:
    """Returns whether the elements are evenly spaced in the row-major order of those dimensions."""
    part = array.element.re
    assert part
    strides = [part.address.coefficient(dim) for dim in dims]
    return all(
        stride == strides[-1] * volume(dims[i + 1 :]) for i, stride in enumerate(strides)
    ) and all(limit.value.dims.isdisjoint(dims) for limit in part.limits)


def _as_line(array: ArrayView, dims: Sequence[Dim]) -> Points:
    assert _is_one_line(array, dims)
    element = array.element
    for dim in dims[:-1]:
        element = element.substituted(dim, Affine(), dim.size)
    return replace(element.substituted(dims[-1], P, volume(dims)), count=volume(dims))

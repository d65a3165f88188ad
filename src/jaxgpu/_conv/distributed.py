"""This module convolves where a convolved or a summed axis is split over devices."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxgpu._conv.params import ConvolveParams
from jaxgpu._conv.problem import Form, normalised_role
from jaxgpu._conv.segments import Segment
from jaxgpu._conv.windows import RESULT, A, B
from jaxgpu._fft.axis_transforms import Kind, fourier_transforms
from jaxgpu._fft.params import TransformParams
from jaxgpu._fft.primitive import TRANSFORM
from jaxgpu._fft.problem import precision_of
from jaxgpu._mesh.exchanges import Exchange
from jaxgpu._mesh.shards import DeviceGroup, Shard, aligned, split_of
from jaxgpu._runtime.operation import Operation


def convolve(
    operation: Operation[ConvolveParams], operands: Sequence[Shard], params: ConvolveParams
) -> Shard:
    """Returns this device's shard of the result."""
    axes = params.axes
    batch = set(range(len(operands[0].shape))).difference(axes)
    operands = aligned(operands, batch)
    for axis in params.summed:
        operands = [x.padded_with(0, axis) for x in operands]
    exchange = Exchange.best(operands, axes)
    if segments := _segments(exchange, operands, params):
        return _convolve_segments(operation, segments, operands, params)
    if params.form is Form.SIGNALS or len(axes) == 1 or exchange.is_frugal(operands):
        return _convolve_between_exchanges(operation, exchange, operands, params)
    return _transform_some_axes_first(operation, operands[0], operands[1], params)


def _segments(
    exchange: Exchange, operands: Sequence[Shard], params: ConvolveParams
) -> list[Segment]:
    """Returns a Segment for each split axis, or none if the exchange is needed or moves less."""
    if params.form is not Form.SIGNALS:
        return []
    segments = [each for axis in exchange.sources if (each := Segment.of(operands, params, axis))]
    traffic = math.prod(each.halo.growth for each in segments) - 1
    serves = len(segments) == len(exchange.sources) and traffic <= exchange.traffic(operands)
    return segments if serves else []


def _convolve_segments(
    operation: Operation[ConvolveParams],
    segments: Sequence[Segment],
    operands: Sequence[Shard],
    params: ConvolveParams,
) -> Shard:
    """Exchanges halos one axis after another, so that a later halo brings the corners too."""
    spans = params.spans_by_axis
    for segment in segments:
        operands, spans[segment.halo.axis] = segment.operands(*operands), segment.span
    params = replace(params, spans=tuple(spans.values()))
    splits = [segment.halo.split for segment in segments if segment.is_summed]
    y = _convolve_and_sum(operation, operands, params, splits)
    for segment in segments:
        y = segment.result(y)
    return y


def _convolve_between_exchanges(
    operation: Operation[ConvolveParams],
    exchange: Exchange,
    operands: Sequence[Shard],
    params: ConvolveParams,
) -> Shard:
    """Makes the convolved axes whole, and convolves in one call of the primitive on each device."""
    moved = list(map(exchange.forward, operands))
    if exchange.scatter_axis in params.summed:
        return _convolve_and_sum(operation, moved, params, exchange.sources.values())
    return exchange.reverse(_convolve_and_sum(operation, moved, params, []))


def _convolve_and_sum(
    operation: Operation[ConvolveParams],
    operands: Sequence[Shard],
    params: ConvolveParams,
    splits: Iterable[DeviceGroup],
) -> Shard:
    """Convolves on this device, and adds up the results of `splits` and of any split summed axes.

    The parts of a sum keep at least single precision until they are added.
    """
    splits = [*(split for axis in params.summed if (split := split_of(operands, axis))), *splits]
    dtype = params.dtype
    if splits and dtype.itemsize < 4:
        params = replace(params, dtype=np.dtype(np.float32))
    (y,) = operation.locally(operands, params)
    if splits:
        y = y._replace(data=DeviceGroup.joint(splits).sum(y.data).astype(dtype))
    return y


def _transform_some_axes_first(
    operation: Operation[ConvolveParams], a: Shard, b: Shard, params: ConvolveParams
) -> Shard:
    """Computes a filter or a cross spectrum that has no batch axis long enough to scatter.

    It transforms some of the axes beforehand. Those axes are then a batch for the convolution along
    the other axes, so an exchange can scatter them.
    """
    spans = params.spans_by_axis
    is_filter, dtype = params.form is Form.RESPONSE, params.dtype
    is_real = not any(jnp.iscomplexobj(x.data) for x in ([a] if is_filter else [a, b]))
    precision = precision_of(a.data.dtype, b.data.dtype, dtype)
    last = params.axes[-1]
    early_axes = [axis for axis in spans if not split_of([a, b], axis)]
    if not early_axes or (is_real and last not in early_axes):
        early_axes = [last]

    def transformed(
        x: Shard, sign: int, role: int, real_kind: Kind, result_dtype: np.dtype[Any]
    ) -> Shard:
        sizes = {axis: spans[axis].period for axis in early_axes}
        power = role == normalised_role(params.form, params.correlates)
        transforms = fourier_transforms(sizes, last if is_real else None, real_kind, sign, power)
        transform_params = TransformParams.of(transforms, result_dtype, operation.label(params))
        return TRANSFORM.on_shards([x], transform_params)[0]

    sign = 1 if is_filter and params.correlates else -1
    a = transformed(a, sign, A, Kind.TO_HALF, precision)
    b = b if is_filter else transformed(b, 1, B, Kind.TO_HALF, precision)
    remaining = {axis: span for axis, span in spans.items() if axis not in early_axes}
    rest = replace(params, axes=tuple(remaining), spans=tuple(remaining.values()), dtype=precision)
    y = convolve(operation, [a, b], rest)
    return transformed(y, -sign, RESULT, Kind.FROM_HALF, dtype) if is_filter else y

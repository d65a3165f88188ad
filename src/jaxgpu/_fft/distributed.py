"""A transform along axes that are split over devices: slabs, pencils and anything else."""

from collections.abc import Mapping

import jax.numpy as jnp
import numpy as np

from jaxgpu._fft.axis_transforms import AxisTransform
from jaxgpu._fft.params import TransformParams
from jaxgpu._fft.problem import precision_of
from jaxgpu._mesh.exchanges import Exchange
from jaxgpu._mesh.shards import Shard
from jaxgpu._runtime.operation import Operation


def transform_shard(
    operation: Operation[TransformParams], x: Shard, params: TransformParams
) -> Shard:
    """A device's part of the result, which is split as `x` is unless it had to gather."""
    precision = precision_of(x.data.dtype, params.dtype)
    is_complex = jnp.iscomplexobj(x.data) or any(
        transform.kind.is_fourier for transform in params.transforms
    )
    between = precision if is_complex else np.finfo(precision).dtype
    left = params.transforms_by_axis
    while left:
        axes = _next_axes(x, left)
        own = {axis: left.pop(axis) for axis in axes}
        exchange = Exchange.best([x], axes)
        local = TransformParams.of(own, between if left else params.dtype, params.function)
        (y,) = operation.locally([exchange.forward(x)], local)
        x = exchange.reverse(y)
    return x


def _next_axes(x: Shard, transforms: Mapping[int, AxisTransform]) -> tuple[int, ...]:
    """Those to transform together. The split ones share an exchange if another axis is long enough
    to be dealt out among all their devices, and else take turns."""
    split = tuple(axis for axis in transforms if x.layout[axis])
    groups = [tuple(axis for axis in transforms if axis not in split)]
    groups += [split] if Exchange.best([x], split).is_frugal([x]) else [(axis,) for axis in split]
    return min(
        filter(None, groups), key=lambda axes: sum(transforms[i].kind.sort_key for i in axes)
    )

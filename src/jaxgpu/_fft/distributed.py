"""This module transforms along axes that are split over devices.

It takes the axes a few at a time. An exchange makes them whole on each device, the kernels
transform them, and the reverse exchange splits them again. The slab and pencil decompositions of a
distributed FFT are two cases of this.
"""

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
    """Returns this device's shard of the result.

    The result is split as `x` is, except along an axis that had to be gathered.
    """
    precision = precision_of(x.data.dtype, params.dtype)
    is_complex = jnp.iscomplexobj(x.data) or any(
        transform.kind.is_fourier for transform in params.transforms
    )
    intermediate_dtype = precision if is_complex else np.finfo(precision).dtype
    remaining = params.transforms_by_axis
    while remaining:
        axes = _next_axes(x, remaining)
        chosen = {axis: remaining.pop(axis) for axis in axes}
        exchange = Exchange.best([x], axes)
        local = TransformParams.of(
            chosen, intermediate_dtype if remaining else params.dtype, params.function
        )
        (y,) = operation.locally([exchange.forward(x)], local)
        x = exchange.reverse(y)
    return x


def _next_axes(x: Shard, transforms: Mapping[int, AxisTransform]) -> tuple[int, ...]:
    """Returns the axes to transform next, in one call of the primitive.

    The whole axes form one group. The split axes share one exchange if some other axis is long
    enough to be scattered over all their devices, and otherwise each is a group by itself.
    """
    split = tuple(axis for axis in transforms if x.layout[axis])
    groups = [tuple(axis for axis in transforms if axis not in split)]
    groups += [split] if Exchange.best([x], split).is_frugal([x]) else [(axis,) for axis in split]
    return min(
        filter(None, groups), key=lambda axes: sum(transforms[i].kind.sort_key for i in axes)
    )

"""This module makes an overlap-add of the scatter in the gradient of evenly spaced frames."""

import math
from typing import Any

from jax.extend.core import JaxprEqn, primitives
from jax.sharding import PartitionSpec as P

from jaxgpu._fft.frames import MOST_SLICES, OVERLAP_ADD
from jaxgpu._jaxprs import scalar_literal
from jaxgpu._rewrite.fusion.code import Code, is_filled, size_of
from jaxgpu._scalar.arrays.pull import Puller, dtype_of, shape_of
from jaxgpu._scalar.arrays.push import places
from jaxgpu._scalar.ir import Unsupported


def overlap_add(code: Code, equation: JaxprEqn) -> Any:
    """Replaces a scatter-add whose updates have the two axes of frames in place of one axis."""
    (x, indices, frames), numbers = list[Any](equation.invars), equation.params["dimension_numbers"]
    shape, axes = shape_of(x), tuple(numbers.scatter_dims_to_operand_dims)
    if len(axes) != 1 or len(shape_of(indices)) != 3 or not size_of(frames):
        return None
    (axis,), (count, length, _) = axes, shape_of(indices)
    others = tuple(i for i in range(len(shape) + 1) if i not in (axis, axis + 1))
    if (
        shape_of(frames) != (*shape[:axis], count, length, *shape[axis + 1 :])
        or (tuple(numbers.update_window_dims), tuple(numbers.inserted_window_dims))
        != (others, axes)
        or x.aval.sharding.mesh.size > 1
    ):
        return None
    puller = Puller(code.pullable_producer, {})
    (place,) = places(puller, shape_of(indices), 2)
    try:
        index = puller.index(indices, place, place.coordinates)
    except Unsupported:
        return None
    (start, weights), (frame, sample, _) = puller.graph.as_sum(index), place.coordinates
    hop = weights.get(frame, 0)
    is_framing = weights == {frame: hop, sample: 1} and 0 < length <= MOST_SLICES * hop
    if not is_framing or start < 0 or puller.graph.bounds(index)[1] >= shape[axis]:
        return None

    def reshaped(y: Any, *tail: int) -> Any:
        aval = y.aval.update(
            shape=(*shape[:axis], *tail), sharding=x.aval.sharding.update(spec=P())
        )
        params = {"new_sizes": aval.shape, "dimensions": None, "sharding": None}
        return (
            y if aval == y.aval else code.add(equation, primitives.reshape_p, [y], aval, **params)
        )

    # A few more zeros cost the sum little, and often spare it a pad. Any later axes count as part
    # of each sample.
    size, width = min(shape[axis] - start, count * hop + length), math.prod(shape[axis + 1 :])
    frames, params = (
        reshaped(frames, count, length * width),
        {"hop": hop * width, "size": size * width},
    )
    aval, _ = OVERLAP_ADD.abstract_eval(frames.aval, **params)
    total = reshaped(
        code.add(equation, OVERLAP_ADD, [frames], aval, **params), size, *shape[axis + 1 :]
    )
    if size < shape[axis]:
        edges = [(0, 0, 0)] * len(shape)
        edges[axis] = start, shape[axis] - start - size, 0
        operands = total, scalar_literal(0, dtype_of(x))
        total = code.add(equation, primitives.pad_p, operands, x.aval, padding_config=tuple(edges))
    if is_filled(code, x, 0):
        return [total]
    return [code.add(equation, primitives.add_p, [x, total], x.aval)]

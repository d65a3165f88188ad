"""This module replaces the scatter that is the transpose of cutting a signal into frames.

XLA transposes the frames and then adds them one number at a time, atomically, which takes several
times as long as the transform that made them. Where the frames start at even steps, the same sum is
a few shifted slices, which XLA adds in one pass.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import JaxprEqn, Primitive
from jax.interpreters import mlir

from jaxgpu._program.sizes import ceil_div
from jaxgpu._rewrite.fusion.code import Code, size_of
from jaxgpu._scalar.arrays.pull import Puller, shape_of
from jaxgpu._scalar.arrays.push import places
from jaxgpu._scalar.ir import Unsupported

OVERLAP_ADD = Primitive("jaxgpu_overlap_add")
_MOST_OVERLAPS = 16  # Each frame that covers a sample adds a slice to the program.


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
    is_framing = weights == {frame: hop, sample: 1} and 0 < length <= _MOST_OVERLAPS * hop
    if not is_framing or start < 0 or puller.graph.bounds(index)[1] >= shape[axis]:
        return None
    return [code.add(equation, OVERLAP_ADD, [x, frames], x.aval, axis=axis, start=start, hop=hop)]


def _added(x: jax.Array, frames: jax.Array, *, axis: int, start: int, hop: int) -> jax.Array:
    def padded(y: jax.Array, edges: dict[int, tuple[int, int]]) -> jax.Array:
        return jnp.pad(y, [edges.get(i, (0, 0)) for i in range(y.ndim)])

    length = frames.shape[axis + 1]
    parts, terms = ceil_div(length, hop), []
    for part in range(parts):
        own = lax.slice_in_dim(frames, part * hop, min(length, (part + 1) * hop), axis=axis + 1)
        edges = {axis: (part, parts - 1 - part), axis + 1: (0, hop - own.shape[axis + 1])}
        terms.append(padded(own, edges))
    total = lax.collapse(sum(terms[1:], terms[0]), axis, axis + 2)
    kept = min(total.shape[axis], x.shape[axis] - start)
    total = lax.slice_in_dim(total, 0, kept, axis=axis)
    total = x + padded(total, {axis: (start, x.shape[axis] - start - kept)})
    # XLA would otherwise join this sum to those of other frames, and keep them all until the last.
    result: jax.Array = lax.optimization_barrier(total)
    return result


OVERLAP_ADD.def_impl(_added)
OVERLAP_ADD.def_abstract_eval(lambda x, frames, **_: x)
mlir.register_lowering(OVERLAP_ADD, mlir.lower_fun(_added, multiple_results=False))

"""This module cuts signals into frames and overlap-adds them, each the transpose of the other.

A signal has the shape (batch..., samples), and its frames have (batch..., frames, samples). Frame f
starts at sample `f * hop`.

The frames are a gather, which the pass can fuse. JAX's own transpose of that is a scatter, which
XLA adds one number at a time, atomically, in several times as long as a transform of the frames
takes. The pass can replace a scatter only if it sees the indices being made. So the frames of a
tangent are a linear primitive, whose transpose is the primitive for overlap-add. That one is
lowered to a few shifted slices, which XLA adds in one pass. As one equation, it can also be fused
into a transform.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental import jet
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir, xla

from jaxgpu import _compat
from jaxgpu._mesh.types import tracing_late
from jaxgpu._program.sizes import ceil_div

OVERLAP_ADD = Primitive("jaxgpu_overlap_add")
"""This primitive's result has `size` samples, which may be more or fewer than the frames cover."""
MOST_SLICES = 16
"""Each term of an overlap-add is a slice in the program, up to this many."""
_FRAMES = Primitive("jaxgpu_frames")
_MOST_SAMPLES = 2**31 - 1  # One gather reads this many samples at most, by 32-bit indices.


def frame_count(samples: int, length: int, hop: int) -> int:
    return (samples - length) // hop + 1


def whole_frames(x: jax.Array, length: int, hop: int) -> jax.Array:
    """Returns all the whole frames of a signal."""
    # `jet` fails on a function with a custom derivative.
    return _framed(x, length, hop) if _compat.is_under_jet() else _with_rule(x, length, hop)


def _framed(x: jax.Array, length: int, hop: int) -> jax.Array:
    samples, step = x.shape[-1], frame_count(_MOST_SAMPLES, length, hop) * hop
    starts = range(0, samples - length + 1, step)
    pieces = (lax.slice_in_dim(x, i, min(i + _MOST_SAMPLES, samples), axis=-1) for i in starts)
    return lax.concatenate([_gathered(piece, length, hop) for piece in pieces], x.ndim - 1)


def _gathered(x: jax.Array, length: int, hop: int) -> jax.Array:
    axis, shape = x.ndim - 1, (frame_count(x.shape[-1], length, hop), length, 1)
    frame, sample = (lax.broadcasted_iota(np.int32, shape, i) for i in (0, 1))
    numbers = lax.GatherDimensionNumbers(tuple(range(axis)), (axis,), (axis,))
    sizes = (*x.shape[:-1], 1)
    return lax.gather(x, frame * hop + sample, numbers, sizes, mode="promise_in_bounds")


_with_rule = jax.custom_jvp(_framed, nondiff_argnums=(1, 2))


@_with_rule.defjvp
def _jvp(length: int, hop: int, primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    (x,), (dx,) = primals, tangents
    return whole_frames(x, length, hop), _FRAMES.bind(dx, length=length, hop=hop)


def overlap_add(frames: jax.Array, hop: int) -> jax.Array:
    """Returns the sum of the frames, each at its own place. No mesh may split their two axes."""
    *_, count, length = frames.shape
    signal: jax.Array = OVERLAP_ADD.bind(frames, hop=hop, size=(count - 1) * hop + length)
    return signal


def padded(x: jax.Array, axis: int, before: int, after: int) -> jax.Array:
    """Returns `x` with zeros at the ends of one axis. A negative number crops it instead."""
    edges = [(0, 0, 0)] * x.ndim
    edges[axis] = (before, after, 0)
    return lax.pad(x, np.zeros((), x.dtype), edges) if before or after else x


def _added(frames: jax.Array, *, hop: int, size: int) -> jax.Array:
    *batch, count, length = frames.shape
    parts = ceil_div(length, hop)
    blocks = padded(frames, -1, 0, parts * hop - length).reshape(*batch, count, parts, hop)
    # Part p of frame f goes to block f + p of the signal, so the two axes may change places.
    blocks = _diagonal_sums(blocks.swapaxes(-3, -2) if parts <= count else blocks)
    signal = lax.collapse(blocks, len(batch))
    # XLA would otherwise join this sum to those of other frames, and keep them all until the last.
    result: jax.Array = lax.optimization_barrier(padded(signal, -1, 0, size - signal.shape[-1]))
    return result


def _diagonal_sums(x: jax.Array) -> jax.Array:
    """Returns `y[..., k, :]`, which is the sum of `x[..., i, j, :]` over `i + j = k`."""
    *batch, rows, columns, width = x.shape
    if rows <= MOST_SLICES:
        terms = [
            padded(lax.index_in_dim(x, i, -3, keepdims=False), -2, i, rows - 1 - i)
            for i in range(rows)
        ]
        return sum(terms[1:], terms[0])
    # If padded rows are read as rows that are one shorter, each lies one place further right.
    total = rows + columns - 1
    flat = padded(x, -2, 0, rows).reshape(*batch, rows * (total + 1), width)
    skewed = lax.slice_in_dim(flat, 0, rows * total, axis=-2)
    return skewed.reshape(*batch, rows, total, width).sum(-3)


def _signal_type(frames: Any, *, hop: int, size: int) -> Any:
    spec = frames.sharding.spec
    sharding = frames.sharding.update(spec=spec.update(partitions=(*tuple(spec)[:-2], None)))
    return frames.update(shape=(*frames.shape[:-2], size), sharding=sharding)


def _frames_type(x: Any, *, length: int, hop: int) -> Any:
    shape, spec = (*x.shape[:-1], frame_count(x.shape[-1], length, hop), length), x.sharding.spec
    sharding = x.sharding.update(spec=spec.update(partitions=(*spec, None)))
    return x.update(shape=shape, sharding=sharding)


def _transposed_sum(cotangent: jax.Array, frames: Any, *, hop: int, size: int) -> list[jax.Array]:
    *_, count, length = frames.aval.shape
    return [_framed(padded(cotangent, -1, 0, (count - 1) * hop + length - size), length, hop)]


def _transposed_framing(cotangent: jax.Array, x: Any, *, length: int, hop: int) -> list[jax.Array]:
    return [OVERLAP_ADD.bind(cotangent, hop=hop, size=x.aval.shape[-1])]


def _define_linear(
    primitive: Primitive,
    function: Callable[..., jax.Array],
    result_type: Callable[..., Any],
    transpose: Callable[..., list[jax.Array]],
) -> None:
    """Gives its rules to a primitive for a linear function of the last axes of one array."""

    def batch(operands: Sequence[jax.Array], dims: Sequence[int], **params: int) -> tuple[Any, int]:
        return primitive.bind(jnp.moveaxis(operands[0], dims[0], 0), **params), 0

    def lower(ctx: Any, x: Any, **params: int) -> Any:
        with tracing_late([*ctx.avals_in, *ctx.avals_out]):
            return mlir.lower_fun(function, multiple_results=False)(ctx, x, **params)

    primitive.def_impl(partial(xla.apply_primitive, primitive))
    primitive.def_abstract_eval(result_type)
    ad.deflinear2(primitive, transpose)
    batching.primitive_batchers[primitive] = batch
    jet.deflinear(primitive)
    mlir.register_lowering(primitive, lower)


_define_linear(OVERLAP_ADD, _added, _signal_type, _transposed_sum)
_define_linear(_FRAMES, _framed, _frames_type, _transposed_framing)

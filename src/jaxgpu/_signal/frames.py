"""This module cuts signals into frames, and holds the two sums over frames.

A signal has the shape (batch..., samples), and its frames have (batch..., frames, samples). Frame f
starts at sample `f * hop`. The pass recognises these forms, so a change here can undo a fusion.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxgpu._program.sizes import ceil_div

_MOST_SLICES = 16  # Each term of an overlap-add is a slice in the program, up to this many.


def frame_count(samples: int, length: int, hop: int) -> int:
    return (samples - length) // hop + 1


def framed(x: jax.Array, length: int, hop: int) -> jax.Array:
    """Returns all the whole frames of a signal."""
    axis, shape = x.ndim - 1, (frame_count(x.shape[-1], length, hop), length, 1)
    frame, sample = (lax.broadcasted_iota(np.int32, shape, i) for i in (0, 1))
    numbers = lax.GatherDimensionNumbers(tuple(range(axis)), (axis,), (axis,))
    sizes = (*x.shape[:-1], 1)
    return lax.gather(x, frame * hop + sample, numbers, sizes, mode="promise_in_bounds")


def overlap_add(frames: jax.Array, hop: int) -> jax.Array:
    """Returns the sum of the frames, each at its own place in the signal."""
    *batch, count, length = frames.shape
    parts = ceil_div(length, hop)
    blocks = padded(frames, -1, 0, parts * hop - length).reshape(*batch, count, parts, hop)
    # Part p of frame f goes to block f + p of the signal, so the two axes may change places.
    blocks = _diagonal_sums(blocks.swapaxes(-3, -2) if parts <= count else blocks)
    signal = lax.collapse(blocks, len(batch))
    return lax.slice_in_dim(signal, 0, (count - 1) * hop + length, axis=-1)


def _diagonal_sums(x: jax.Array) -> jax.Array:
    """Returns `y[..., k, :]`, which is the sum of `x[..., i, j, :]` over `i + j = k`."""
    *batch, rows, columns, width = x.shape
    if rows <= _MOST_SLICES:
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


def mean_over_frames(x: jax.Array) -> jax.Array:
    return jnp.mean(x, axis=-2)


def padded(x: jax.Array, axis: int, before: int, after: int) -> jax.Array:
    """Returns `x` with zeros at the ends of one axis."""
    edges = [(0, 0, 0)] * x.ndim
    edges[axis] = (before, after, 0)
    return lax.pad(x, np.zeros((), x.dtype), edges) if before or after else x

"""This module cuts a signal into frames, so that the gradient is an overlap-add.

The frames are a gather, which the pass can fuse. JAX would transpose that into a scatter, which is
slow and adds in any order, and the pass can replace a scatter only if it sees the indices being
made. So the frames of a tangent are a linear primitive, whose transpose needs no indices.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.experimental import jet
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir, xla

from jaxgpu import _compat
from jaxgpu._fft.frames import OVERLAP_ADD, frame_count, framed
from jaxgpu._mesh.types import tracing_late

_MOST_SAMPLES = 2**31 - 1  # One gather reads this many samples at most, by 32-bit indices.
_FRAMES = Primitive("jaxgpu_frames")


def _gathered(x: jax.Array, length: int, hop: int) -> jax.Array:
    samples, step = x.shape[-1], frame_count(_MOST_SAMPLES, length, hop) * hop
    starts = range(0, samples - length + 1, step)
    pieces = (lax.slice_in_dim(x, i, min(i + _MOST_SAMPLES, samples), axis=-1) for i in starts)
    return lax.concatenate([framed(piece, length, hop) for piece in pieces], x.ndim - 1)


_with_rule = jax.custom_jvp(_gathered, nondiff_argnums=(1, 2))


def whole_frames(x: jax.Array, length: int, hop: int) -> jax.Array:
    """Returns (batch..., frames, length) for a signal of (batch..., samples)."""
    # `jet` fails on a function with a custom derivative.
    return _gathered(x, length, hop) if _compat.is_under_jet() else _with_rule(x, length, hop)


@_with_rule.defjvp
def _jvp(length: int, hop: int, primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    (x,), (dx,) = primals, tangents
    return whole_frames(x, length, hop), _FRAMES.bind(dx, length=length, hop=hop)


def _result_type(x: Any, *, length: int, hop: int) -> Any:
    shape, spec = (*x.shape[:-1], frame_count(x.shape[-1], length, hop), length), x.sharding.spec
    sharding = x.sharding.update(spec=spec.update(partitions=(*spec, None)))
    return x.update(shape=shape, sharding=sharding)


def _transpose(cotangent: jax.Array, x: Any, *, length: int, hop: int) -> list[jax.Array]:
    return [OVERLAP_ADD.bind(cotangent, hop=hop, size=x.aval.shape[-1])]


def _batch(operands: Sequence[jax.Array], dims: Sequence[int], **params: int) -> tuple[Any, int]:
    return _FRAMES.bind(jnp.moveaxis(operands[0], dims[0], 0), **params), 0


def _lower(ctx: Any, x: Any, **params: int) -> Any:
    with tracing_late(ctx.avals_in):
        return mlir.lower_fun(_gathered, multiple_results=False)(ctx, x, **params)


_FRAMES.def_impl(partial(xla.apply_primitive, _FRAMES))
_FRAMES.def_abstract_eval(_result_type)
ad.deflinear2(_FRAMES, _transpose)
batching.primitive_batchers[_FRAMES] = _batch
jet.deflinear(_FRAMES)
mlir.register_lowering(_FRAMES, _lower)

"""These helpers select, shift and mask the steps of a scanned axis, in JAX's operations.

"First", "last" and "previous" follow the direction of travel, so a reverse scan's first step has
the highest index.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from jaxgpu._mesh.types import resized, with_any_lengths


def last_step(x: jax.Array, axis: int, reverse: bool) -> jax.Array:
    """Returns the last step of `x`, and keeps the axis with size 1."""
    return lax.index_in_dim(x, 0 if reverse else x.shape[axis] - 1, axis)


def without_last_step(x: jax.Array, axis: int, reverse: bool) -> jax.Array:
    start, stop = (1, None) if reverse else (0, -1)
    return lax.slice_in_dim(x, start, stop, axis=axis)


def at_first_step(x: jax.Array, axis: int, reverse: bool) -> jax.Array:
    """Returns a mask that broadcasts to `x` and is true only at the first step."""
    line, length = jax.typeof(x), x.shape[axis]
    for other in set(range(x.ndim)) - {axis}:
        line = resized(line, other, 1)
    sharding = line.sharding if line.sharding.spec[axis] else None
    if isinstance(length, int) and length < 2**31:  # XLA splits an iota with no communication.
        steps = lax.broadcasted_iota(np.int32, line.shape, axis, out_sharding=sharding)
        return steps == (length - 1 if reverse else 0)
    return delayed(jnp.zeros(line.shape, bool, out_sharding=sharding), True, axis, reverse)


def delayed(x: jax.Array, first: ArrayLike, axis: int, reverse: bool) -> jax.Array:
    """Returns `x` one step later. Its first step is `first`: a scalar, or an array of one step.

    Where the axis is split, XLA should pass just one step to the next device. It does so for a
    slice and then a pad. It moves the whole array for a concatenation, and it miscompiles a pad
    that also crops.
    """
    if x.shape[axis] == 0:
        return x
    if np.ndim(first) > 0:
        return jnp.where(at_first_step(x, axis, reverse), first, delayed(x, 0, axis, reverse))

    def shifted(x: jax.Array) -> jax.Array:
        return padded_at_start(without_last_step(x, axis, reverse), first, axis, reverse)

    return with_any_lengths(shifted, x) if jax.typeof(x).sharding.spec[axis] else shifted(x)


def padded_at_start(
    x: jax.Array, value: ArrayLike, axis: int, reverse: bool, steps: int = 1
) -> jax.Array:
    """Returns `x` after `steps` steps of a scalar `value`. It is linear in `x` if that is zero."""
    edges = (0, steps, 0) if reverse else (steps, 0, 0)
    widths = [edges if i == axis else (0, 0, 0) for i in range(x.ndim)]
    return lax.pad(x, np.asarray(value, x.dtype), widths)


def previous(
    x: jax.Array, first: int | float, resets: jax.Array | None, axis: int, reverse: bool
) -> jax.Array:
    """Returns `x` one step later, with the scalar `first` at the first step and at each reset."""
    shifted = delayed(x, first, axis, reverse)
    return shifted if resets is None else jnp.where(resets, np.asarray(first, x.dtype), shifted)


def gated(gate: jax.Array, state: jax.Array, resets: jax.Array | None) -> jax.Array:
    """Returns `gate * state`, which is zero at a reset even if a factor is not finite.

    Masking the gate itself would widen it to the resets' shape, and its cotangent with it.
    """
    if resets is None:
        return gate * state
    zero = np.zeros((), state.dtype)
    return jnp.where(resets, zero, gate * jnp.where(resets, zero, state))

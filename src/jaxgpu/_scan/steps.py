"""Helpers in JAX's operations that the scans' rules and references share."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.lax import associative_scan  # bound now, since users may put ours in its place

from jaxgpu._dtypes import accumulator
from jaxgpu._mesh.types import broadcast, resized, with_any_lengths

_State = TypeVar("_State")


def is_narrow(x: jax.Array) -> bool:
    return bool(accumulator(x.dtype) != x.dtype)


def ordered(x: jax.Array, nan_is_highest: bool) -> jax.Array:
    """Integers in the order of some floats. XLA's CPU takes subnormal floats for zero."""
    info = jnp.iinfo(f"int{jnp.finfo(x.dtype).bits}")
    nan = np.array(info.max if nan_is_highest else info.min, info.dtype)
    return jnp.where(jnp.isnan(x), nan, _mirrored(lax.bitcast_convert_type(x, info.dtype)))


def unordered(keys: jax.Array) -> jax.Array:
    """The floats that `ordered` was given."""
    return lax.bitcast_convert_type(_mirrored(keys), f"float{jnp.iinfo(keys.dtype).bits}")


def _mirrored(bits: jax.Array) -> jax.Array:
    return jnp.where(bits < 0, bits ^ np.array(jnp.iinfo(bits.dtype).max, bits.dtype), bits)


def end(x: jax.Array, axis: int, reverse: bool) -> jax.Array:
    """The last step in the direction of travel, keeping the axis."""
    return lax.index_in_dim(x, 0 if reverse else x.shape[axis] - 1, axis)


def all_but_end(x: jax.Array, axis: int, reverse: bool) -> jax.Array:
    start, stop = (1, None) if reverse else (0, -1)
    return lax.slice_in_dim(x, start, stop, axis=axis)


def at_first_step(x: jax.Array, axis: int, reverse: bool) -> jax.Array:
    """A mask that broadcasts to `x`."""
    line, length = jax.typeof(x), x.shape[axis]
    for other in set(range(x.ndim)) - {axis}:
        line = resized(line, other, 1)
    sharding = line.sharding if line.sharding.spec[axis] else None
    if isinstance(length, int) and length < 2**31:  # XLA splits this with no communication
        steps = lax.broadcasted_iota(np.int32, line.shape, axis, out_sharding=sharding)
        return steps == (length - 1 if reverse else 0)
    return delayed(jnp.zeros(line.shape, bool, out_sharding=sharding), True, axis, reverse)


def delayed(x: jax.Array, first: Any, axis: int, reverse: bool) -> jax.Array:
    """Each step's predecessor. The first step gets `first`: a scalar, or an array of one step.

    Where the axis is split, XLA passes one step to the next device. That takes a slice and then a
    pad: it moves the whole array for a concatenation, and gets a pad that crops wrong.
    """
    if x.shape[axis] == 0:
        return x
    if np.ndim(first) > 0:
        return jnp.where(at_first_step(x, axis, reverse), first, delayed(x, 0, axis, reverse))

    def shifted(x: jax.Array) -> jax.Array:
        return preceded(all_but_end(x, axis, reverse), first, axis, reverse)

    return with_any_lengths(shifted, x) if jax.typeof(x).sharding.spec[axis] else shifted(x)


def preceded(x: jax.Array, first: Any, axis: int, reverse: bool, steps: int = 1) -> jax.Array:
    """With more steps at the start, of the scalar `first`. It is linear where that is zero."""
    edges = (0, steps, 0) if reverse else (steps, 0, 0)
    widths = [edges if i == axis else (0, 0, 0) for i in range(x.ndim)]
    return lax.pad(x, np.asarray(first, x.dtype), widths)


def previous(
    x: jax.Array, first: Any, resets: jax.Array | None, axis: int, reverse: bool
) -> jax.Array:
    """`delayed`, with the scalar `first` at the resets too."""
    shifted = delayed(x, first, axis, reverse)
    return shifted if resets is None else jnp.where(resets, np.asarray(first, x.dtype), shifted)


def scan_with_jax(
    combine: Callable[[_State, _State], _State],
    states: _State,
    resets: jax.Array | None,
    axis: int,
    reverse: bool,
) -> _State:
    """The scan of a pytree of arrays of one shape."""
    leaf = jax.tree.leaves(states)[0]
    if resets is not None:

        def segmented(earlier: Any, later: Any) -> Any:
            both = combine(earlier[0], later[0])
            kept = jax.tree.map(lambda alone, x: jnp.where(later[1], alone, x), later[0], both)
            return kept, earlier[1] | later[1]

        flags = broadcast(resets, jax.typeof(leaf))
        return scan_with_jax(segmented, (states, flags), None, axis, reverse)[0]
    if not jax.export.is_symbolic_dim(leaf.shape[axis]):
        scanned: _State = associative_scan(combine, states, reverse, axis)
        return scanned

    # JAX can only loop over a symbolic length.
    def step(carry: Any, later: _State) -> tuple[Any, _State]:
        earlier, started = carry
        both = jax.tree.map(lambda x, y: jnp.where(started, x, y), combine(earlier, later), later)
        return (both, True), both

    steps = jax.tree.map(lambda x: jnp.moveaxis(x, axis, 0), states)
    start = jax.tree.map(lambda x: x[0], steps), False
    _, scanned = lax.scan(step, start, steps, reverse=reverse)
    return jax.tree.map(lambda x: jnp.moveaxis(x, 0, axis), scanned)  # type: ignore[no-any-return]

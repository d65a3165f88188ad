"""This module scans products and recurrences in JAX's operations, with a loop's range and accuracy.

It cuts a line into chunks, finds the state that enters each chunk from the chunks' totals, and then
runs an ordinary loop over all the chunks side by side. A tree would multiply gains at every level,
which is several times as slow to compile and to run.

The flag `adds_terms` is true for a recurrence, and false for a product.
"""

from functools import partial
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from jax import lax

from jaxgpu._dtypes import is_inexact
from jaxgpu._mesh.types import broadcast
from jaxgpu._scan.gains import Gain, RoundedGain
from jaxgpu._scan.steps import at_first_step, delayed, padded_at_start

_CHUNK_STEPS = 16

_GateProduct: TypeAlias = Gain | RoundedGain | jax.Array


class ChunkTotal(NamedTuple):
    """A ChunkTotal says what a chunk does to a state. Its arrays may hold many chunks."""

    gain: _GateProduct
    """This is the product of the gates. A plain array holds integers, or single gates."""
    value: jax.Array
    """This is the chunk's last state, if no state enters the chunk."""
    restarts: jax.Array
    """This is true if the chunk has a reset or starts a line, and so ignores what enters it."""

    def after(self, state: jax.Array, *, adds_terms: bool) -> jax.Array:
        """Returns the chunk's last state, given the state that enters it."""
        gain = self.gain.rounded() if isinstance(self.gain, Gain) else self.gain
        carried = gain.applied(state) if isinstance(gain, RoundedGain) else gain * state
        return jnp.where(self.restarts, self.value, carried + self.value if adds_terms else carried)


def loop_states(
    gates: jax.Array, terms: jax.Array | None, resets: jax.Array | None, axis: int, reverse: bool
) -> jax.Array:
    """Returns every state of a recurrence, or without `terms` the running product of `gates`.

    The gates must have the terms' shape.
    """
    if 0 in gates.shape:
        return gates
    first = at_first_step(gates, axis, reverse)
    restarts = broadcast(first if resets is None else first | resets, jax.typeof(gates))
    steps = ChunkTotal(gates, gates if terms is None else terms, restarts)
    steps = jax.tree.map(
        lambda x: jnp.moveaxis(jnp.flip(x, axis) if reverse else x, axis, 0), steps
    )
    states = jnp.moveaxis(_scan_in_chunks(steps, terms is not None), 0, axis)
    return jnp.flip(states, axis) if reverse else states


def states_after(
    chunks: ChunkTotal, start: jax.Array, adds_terms: bool, reverse: bool = False, unroll: int = 1
) -> jax.Array:
    """Takes the state `start` through the chunks along axis 0, and returns the state after each."""

    def step(state: jax.Array, chunk: ChunkTotal) -> tuple[jax.Array, jax.Array]:
        state = chunk.after(state, adds_terms=adds_terms)
        return state, state

    return lax.scan(step, start, chunks, reverse=reverse, unroll=unroll)[1]


def joined(chunks: ChunkTotal, adds_terms: bool) -> ChunkTotal:
    """Returns the total of all the chunks along axis 0."""

    def as_gain(gain: _GateProduct) -> Any:
        return Gain.of(gain) if isinstance(gain, jax.Array) and is_inexact(gain) else gain

    def extended(earlier: ChunkTotal, later: ChunkTotal) -> tuple[ChunkTotal, None]:
        before, gain = as_gain(earlier.gain), as_gain(later.gain)
        gain = before.times(gain) if isinstance(gain, Gain) else before * gain
        value = later.after(earlier.value, adds_terms=adds_terms)
        return ChunkTotal(gain, value, earlier.restarts | later.restarts), None

    first, rest = (jax.tree.map(lambda x, i=i: x[i], chunks) for i in (0, slice(1, None)))
    whole: ChunkTotal = lax.scan(extended, first._replace(gain=as_gain(first.gain)), rest)[0]
    return whole


def _scan_in_chunks(steps: ChunkTotal, adds_terms: bool) -> jax.Array:
    """Returns the state after each of the steps along axis 0. It recurses on the chunks' totals."""
    length = steps.value.shape[0]
    if jax.export.is_symbolic_dim(length) or length <= _CHUNK_STEPS:
        return states_after(steps, steps.value[0], adds_terms)
    chunks = jax.tree.map(partial(_side_by_side, padding=-length % _CHUNK_STEPS), steps)
    entering = delayed(_scan_in_chunks(joined(chunks, adds_terms), adds_terms), 0, 0, False)
    states = states_after(chunks, entering, adds_terms).swapaxes(0, 1)
    return states.reshape(-1, *states.shape[2:])[:length]


def _side_by_side(x: jax.Array, padding: int) -> jax.Array:
    """Pads the end of axis 0, and splits that axis into (step within a chunk, chunk)."""
    padded = padded_at_start(x, 0, axis=0, reverse=True, steps=padding)
    return padded.reshape(-1, _CHUNK_STEPS, *x.shape[1:]).swapaxes(0, 1)

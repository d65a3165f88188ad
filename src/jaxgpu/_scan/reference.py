"""This module computes the scans in JAX's own operations, for every route that has no kernels."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.lax import associative_scan  # Users may later replace JAX's function with ours.

from jaxgpu._dtypes import accumulator, is_inexact
from jaxgpu._mesh.types import broadcast
from jaxgpu._scan.chunks import ChunkTotal, joined, loop_states
from jaxgpu._scan.functions import FUNCTIONS, compute_dtype
from jaxgpu._scan.gains import Gain, RoundedGain
from jaxgpu._scan.params import CumulativeParams, RecurrenceParams
from jaxgpu._scan.steps import at_first_step, delayed, gated, last_step, previous

_State = TypeVar("_State")
_Flagged = tuple[jax.Array, jax.Array]


def needs_loops(params: CumulativeParams) -> bool:
    """Returns whether a cumulative function promises a loop's range, which JAX's own lacks."""
    is_product = params.function == "cumprod"
    return is_product and (is_inexact(params) or params.dtype == np.bool_)


def cumulative(operands: Sequence[jax.Array], params: CumulativeParams) -> jax.Array:
    x, resets = params.unpack(operands)
    function, dtype = FUNCTIONS[params.function], compute_dtype(x.dtype, params.dtype)
    axis, reverse = params.axis, params.reverse
    # Booleans are scanned as floats, whose sums never wrap round to false.
    x = x.astype(np.float32 if dtype == np.bool_ else dtype)
    if needs_loops(params):
        y = loop_states(x, None, resets, axis, reverse)
    elif resets is None:
        y = function.exactly(partial(function.in_jax, axis=axis, reverse=reverse), x)
    else:
        y = function.exactly(partial(_segmented_scan, function.combine, resets, axis, reverse), x)
    if params.exclusive:
        y = previous(y, function.identity(dtype), resets, axis, reverse)
    return y.astype(params.dtype)


def recurrence(operands: Sequence[jax.Array], params: RecurrenceParams) -> list[jax.Array]:
    """Returns every state, and then the last one if `params` asks for it."""
    a, b, initial, resets = params.unpack(operands)
    axis, reverse, dtype = params.axis, params.reverse, accumulator(b.dtype)
    if b.shape[axis] == 0 and not params.returns_last:
        return [b]
    terms = b.astype(dtype)
    gates = broadcast(a.astype(dtype), jax.typeof(b))
    if resets is not None:
        resets = broadcast(resets, jax.typeof(b))
    if params.transposed:
        # The transposed form is the plain form with each gate and reset one step later.
        last_gate = last_step(gates, axis, reverse)
        last_reset = None if resets is None else last_step(resets, axis, reverse)
        gates = delayed(gates, 1, axis, reverse)
        resets = None if resets is None else delayed(resets, False, axis, reverse)
    if initial is not None:
        first_step = partial(last_step, axis=axis, reverse=not reverse)
        first_reset = None if resets is None else first_step(resets)
        first_state = first_step(terms) + gated(first_step(gates), initial, first_reset)
        terms = jnp.where(at_first_step(b, axis, reverse), first_state, terms)
    y = loop_states(gates, terms, resets, axis, reverse)
    last = last_step(y, axis, reverse)
    if params.transposed:
        last = gated(last_gate, last, last_reset)
    return [y.astype(b.dtype), last] if params.returns_last else [y.astype(b.dtype)]


def gain(gates: jax.Array, axis: int) -> RoundedGain:
    """Returns the product of inexact `gates` along an axis, which it keeps with size 1."""
    gates = jnp.moveaxis(gates, axis, 0)
    product = joined(ChunkTotal(gates, gates, jnp.zeros(len(gates), bool)), adds_terms=False).gain
    assert isinstance(product, Gain)
    return RoundedGain(*(jnp.expand_dims(x, axis) for x in product.rounded()))


def _segmented_scan(
    combine: Callable[[jax.Array, jax.Array], jax.Array],
    resets: jax.Array,
    axis: int,
    reverse: bool,
    x: jax.Array,
) -> jax.Array:
    """Scans `x` afresh from each reset, as an ordinary scan of (value, has a reset) pairs."""

    def combine_flagged(earlier: _Flagged, later: _Flagged) -> _Flagged:
        both = combine(earlier[0], later[0])
        return jnp.where(later[1], later[0], both), earlier[1] | later[1]

    return _scan(combine_flagged, (x, broadcast(resets, jax.typeof(x))), axis, reverse)[0]


def _scan(
    combine: Callable[[_State, _State], _State], states: _State, axis: int, reverse: bool
) -> _State:
    """Scans a pytree of arrays of one shape, whose length may be symbolic."""
    if not jax.export.is_symbolic_dim(jax.tree.leaves(states)[0].shape[axis]):
        scanned: _State = associative_scan(combine, states, reverse, axis)
        return scanned

    # JAX cannot build a tree over a symbolic length, but it can loop over one.
    def step(carry: tuple[_State, bool], later: _State) -> tuple[tuple[_State, bool], _State]:
        earlier, started = carry
        both = jax.tree.map(lambda x, y: jnp.where(started, x, y), combine(earlier, later), later)
        return (both, True), both

    steps = jax.tree.map(lambda x: jnp.moveaxis(x, axis, 0), states)
    start = jax.tree.map(lambda x: x[0], steps), False
    _, scanned = lax.scan(step, start, steps, reverse=reverse)
    scanned = jax.tree.map(lambda x: jnp.moveaxis(x, 0, axis), scanned)
    return scanned

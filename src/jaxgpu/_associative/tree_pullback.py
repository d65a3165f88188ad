"""This module runs the backward pass of JAX's tree in JAX's operations, where no kernel does."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import jax
import jax.numpy as jnp
from jax import lax

from jaxgpu._associative.combine import Pullback
from jaxgpu._scalar.evaluate import evaluate
from jaxgpu._scalar.ir import ScalarFunction

_Fields: TypeAlias = Sequence[jax.Array]


def tree_pullback(
    pullback: Pullback, steps: _Fields, cotangents: _Fields, axis: int, reverse: bool
) -> _Fields:
    """Returns the cotangents of the steps. All the arrays have the layout of `as_field`."""

    def flipped(fields: _Fields) -> _Fields:
        return [jnp.flip(x, axis) for x in fields] if reverse else fields

    def take(fields: _Fields, start: int, count: int, stride: int = 2) -> _Fields:
        stop = start + (count - 1) * stride + 1 if count else start
        return [lax.slice_in_dim(x, start, stop, stride, axis) for x in fields]

    def put(fields: _Fields, start: int, new: _Fields, adds: bool = False) -> _Fields:
        """Replaces every second step from `start` on, or adds to them."""

        def one(x: jax.Array, y: jax.Array) -> jax.Array:
            place = x.at[(*[slice(None)] * axis, slice(start, start + 2 * y.shape[axis], 2))]
            return place.add(y) if adds else place.set(y)

        return list(map(one, fields, new))

    def undo(function: ScalarFunction, *operands: _Fields) -> tuple[_Fields, _Fields]:
        both = evaluate(function, [x for fields in operands for x in fields])
        return both[: len(cotangents)], both[len(cotangents) :]

    def combine(earlier: _Fields, later: _Fields) -> _Fields:
        return pullback.combine(earlier, later) if later else []

    def level(x: _Fields, length: int) -> tuple[_Fields, Callable[[_Fields], _Fields]]:
        """Returns the results of a level, and the function that undoes it and those above it."""
        if length < 2:
            return x, lambda g: g
        pairs, rest = length // 2, (length - 1) // 2
        first, second = take(x, 0, pairs), take(x, 1, pairs)
        upper, undo_upper = level(combine(first, second), pairs)
        earlier, later = take(upper, 0, rest, 1), take(x, 2, rest)
        y = put(x, 1, upper)

        def undo_level(g: _Fields) -> _Fields:
            if rest:
                to_earlier, to_later = undo(pullback.down, earlier, later, take(g, 2, rest))
                g = put(put(g, 2, to_later), 1, to_earlier, adds=True)
            to_first, to_second = undo(pullback.up, first, second, undo_upper(take(g, 1, pairs)))
            return put(put(g, 1, to_second), 0, to_first, adds=True)

        return put(y, 2, combine(earlier, later)) if rest else y, undo_level

    _, undo_all = level(flipped(steps), cotangents[0].shape[axis])
    return flipped(undo_all(flipped(cotangents)))

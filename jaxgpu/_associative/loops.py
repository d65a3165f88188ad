"""A scan in three passes of JAX's operations, whose size does not depend on the length."""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
from jax import lax

Combiner: TypeAlias = Callable[[Sequence[Any], Sequence[Any]], list[Any]]


def blocked_scan(
    combine: Combiner, leaves: Sequence[jax.Array], axis: int, reverse: bool
) -> list[jax.Array]:
    """Scans about sqrt(n) blocks side by side, then their totals, and joins the two.

    The steps that fill no block come first, and are scanned along with the totals. So every block
    has a prefix, and nothing is padded: made-up elements could give a gradient NaNs.
    """
    if reverse:
        flipped = blocked_scan(combine, [jnp.flip(x, axis) for x in leaves], axis, False)
        return [jnp.flip(y, axis) for y in flipped]
    length = leaves[0].shape[axis]
    size = math.isqrt(length)
    blocks = (length - 1) // size
    head = length - blocks * size

    def cut(x: jax.Array, start: int, stop: int | None) -> jax.Array:
        return lax.slice_in_dim(x, start, stop, axis=axis)

    def in_blocks(leaves: Sequence[jax.Array], count: int) -> list[jax.Array]:
        sizes = count, leaves[0].shape[axis] // count
        split = [x.reshape(*x.shape[:axis], *sizes, *x.shape[axis + 1 :]) for x in leaves]
        scanned = _in_turn(combine, [jnp.moveaxis(x, axis + 1, 0) for x in split])
        return [
            jnp.moveaxis(y, 0, axis + 1).reshape(x.shape)
            for x, y in zip(leaves, scanned, strict=True)
        ]

    local = in_blocks([cut(x, head, None) for x in leaves], blocks)
    totals = [
        jnp.concatenate(
            [cut(x, 0, head), lax.slice_in_dim(y, size - 1, y.shape[axis] - 1, size, axis)], axis
        )
        for x, y in zip(leaves, local, strict=True)
    ]
    totals = in_blocks(totals, 1)
    rest = combine([jnp.repeat(cut(y, head - 1, None), size, axis) for y in totals], local)
    return [jnp.concatenate([cut(y, 0, head), z], axis) for y, z in zip(totals, rest, strict=True)]


def _in_turn(combine: Combiner, steps: Sequence[jax.Array]) -> list[jax.Array]:
    """The scan along a new first axis."""

    def step(earlier: list[jax.Array], later: list[jax.Array]) -> tuple[Any, Any]:
        both = combine(earlier, later)
        return both, both

    _, scanned = lax.scan(step, [x[0] for x in steps], [x[1:] for x in steps])
    return [jnp.concatenate([x[:1], y]) for x, y in zip(steps, scanned, strict=True)]

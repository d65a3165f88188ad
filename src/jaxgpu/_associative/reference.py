"""The tree of `lax.associative_scan` as three loops, whose size does not depend on the length.

The tree is a Brent-Kung scan. Its up-sweep leaves in step t the total of the steps that the lowest
set bit of t + 1 spans, and its down-sweep joins that to the result just before them. These loops
combine the same pairs, so their results round as JAX's do.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxgpu._mesh.shards import replaced
from jaxgpu._program.sizes import ceil_div

Combiner: TypeAlias = Callable[[Sequence[Any], Sequence[Any]], list[Any]]


def rolled_scan(
    combine: Combiner, leaves: Sequence[jax.Array], axis: int, reverse: bool
) -> list[jax.Array]:
    """Sweeps up about sqrt(n) blocks side by side, scans their totals, and sweeps down the blocks.

    It suits no derivative, as each round of one would write whole arrays.
    """
    if reverse:
        flipped = rolled_scan(combine, [jnp.flip(x, axis) for x in leaves], axis, False)
        return [jnp.flip(y, axis) for y in flipped]
    length = leaves[0].shape[axis]
    size = 2 ** max(1, length.bit_length() // 2)
    blocks = ceil_div(length, size)

    def as_rows(x: jax.Array, count: int) -> jax.Array:
        """Gives each step of `count` blocks an index of a new first axis."""
        shape = *x.shape[:axis], count, x.shape[axis] // count, *x.shape[axis + 1 :]
        return jnp.moveaxis(x.reshape(shape), axis + 1, 0)

    def from_rows(x: jax.Array) -> jax.Array:
        return lax.collapse(jnp.moveaxis(x, 0, axis + 1), axis, axis + 2)

    def padded(x: jax.Array) -> jax.Array:
        """Repeats the last step, which is an operand that the combine is known to take."""
        last = lax.slice_in_dim(x, length - 1, None, axis=axis)
        return lax.concatenate([x, jnp.repeat(last, blocks * size - length, axis)], axis)

    def with_carries(earlier: Sequence[Any], later: Sequence[Any], source: Any) -> list[Any]:
        """The last row stands for the block before, and the first block has none."""
        alone = (source == size - 1) & (np.arange(blocks) == 0)
        return [
            jnp.where(alone.reshape(replaced([1] * x.ndim, axis, blocks)), x, y)
            for x, y in zip(later, combine(earlier, later), strict=True)
        ]

    def plain(earlier: Sequence[Any], later: Sequence[Any], source: Any) -> list[Any]:
        return combine(earlier, later)

    rows = _in_place(plain, [as_rows(padded(x), blocks) for x in leaves], _up_sweep(size))
    pairs = [*_up_sweep(blocks), *(pair for pair in _down_sweep(blocks) if pair[0] >= 0)]
    totals = list(map(from_rows, _in_place(plain, [as_rows(x[-1], 1) for x in rows], pairs)))
    rows = _with_row(rows, [jnp.roll(y, 1, axis) for y in totals], size - 1)
    pairs = [(source % size, step) for source, step in _down_sweep(size - 1)]
    rows = _with_row(_in_place(with_carries, rows, pairs), totals, size - 1)
    return [_flushed(lax.slice_in_dim(from_rows(y), 0, length, axis=axis)) for y in rows]


def _flushed(y: jax.Array) -> jax.Array:
    """XLA's CPU takes subnormal numbers for zero, and JAX's tree leaves none. One that was only
    copied would make a running maximum fall."""
    if y.dtype not in (jnp.bfloat16, np.float32, np.float64):
        return y
    return jnp.where(abs(y) < jnp.finfo(y.dtype).tiny, y * 0, y)


def _up_sweep(length: int) -> list[tuple[int, int]]:
    gaps = [2**level for level in range(length.bit_length())]
    return [(step - gap, step) for gap in gaps for step in range(2 * gap - 1, length, 2 * gap)]


def _down_sweep(length: int) -> list[tuple[int, int]]:
    """Each step follows the one that it is joined to. That is -1 where its total starts at 0."""
    return [((step & (step + 1)) - 1, step) for step in range(length)]


def _in_place(
    combine: Callable[..., list[Any]], rows: list[jax.Array], pairs: Sequence[tuple[int, int]]
) -> list[jax.Array]:
    """Combines each pair of rows in turn, into the later one.

    A round reads the operands of the next. XLA would otherwise fuse the reads of one leaf with the
    update of another, and copy the whole of the first in each round.
    """

    def operands(rows: list[jax.Array], pair: Any) -> list[list[jax.Array]]:
        return [[lax.dynamic_index_in_dim(x, i, keepdims=False) for x in rows] for i in pair]

    def step(carry: Any, both: Any) -> tuple[Any, None]:
        (rows, read), (pair, following) = carry, both
        rows = _with_row(rows, combine(*read, pair[0]), pair[1])
        return (rows, operands(rows, following)), None

    if not pairs:
        return rows
    order = np.array(pairs, np.int32)
    (rows, _), _ = lax.scan(step, (rows, operands(rows, order[0])), (order, np.roll(order, -1, 0)))
    return rows


def _with_row(rows: Sequence[jax.Array], new: Sequence[jax.Array], index: Any) -> list[jax.Array]:
    return [lax.dynamic_update_index_in_dim(x, y, index, 0) for x, y in zip(rows, new, strict=True)]

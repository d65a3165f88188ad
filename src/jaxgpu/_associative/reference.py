"""This module scans with a combine in JAX's operations, either as JAX's tree or as three loops.

*JAX's tree* is `lax.associative_scan`, which is a Brent-Kung scan. Its up-sweep leaves in step t
the total of the steps that the lowest set bit of t + 1 spans, and its down-sweep joins that total
to the result just before those steps. The tree's jaxpr grows with the length, and the loops' does
not. The loops combine the same pairs as the tree, so their results round as JAX's do.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.lax import associative_scan  # Users may later replace JAX's function with ours.

from jaxgpu import _config, _switch
from jaxgpu._associative.combine import CombineFunction
from jaxgpu._mesh.shards import replaced
from jaxgpu._mesh.types import whole_along
from jaxgpu._program.sizes import ceil_div

ScanAlgorithm: TypeAlias = Callable[
    [CombineFunction, Sequence[jax.Array], int, bool], list[jax.Array]
]
"""A scan algorithm takes a combine, the leaves, the axis and whether to run in reverse."""

# Below this many steps, JAX's tree can run a quarter faster than the loops, and it compiles in
# about a second at most.
_LEAST_LOOP_STEPS = 256
# The loops copy their operands more often than the tree does, which shows once a step has this many
# bytes. The tree's lowest levels then stay outside the loops, and leave them 1/16 of the work.
_WIDE_STEP_BYTES = 128
_UNROLLED_LEVELS = 4


def tree_scan(
    combine: CombineFunction, leaves: Sequence[jax.Array], axis: int, reverse: bool
) -> list[jax.Array]:
    leaves = [whole_along(x, [axis]) for x in leaves]
    with _switch.blocked():
        return list(associative_scan(combine, leaves, reverse, axis))


def cpu_scan(
    combine: CombineFunction, leaves: Sequence[jax.Array], axis: int, reverse: bool
) -> list[jax.Array]:
    """Runs the loops, for a function that the CPU is likely to run and that JAX will not transform.

    If JAXGPU_TARGET is set, the function may be lowered for a GPU, which then gets the tree. The
    tree is not traced otherwise, because that takes longer as the length grows.
    """
    leaves = [whole_along(x, [axis]) for x in leaves]
    rolled, tree = (
        partial(f, combine, axis=axis, reverse=reverse) for f in (rolled_scan, tree_scan)
    )
    # The tree cannot interleave random keys, because it pads them with zeros.
    has_keys = any(jnp.issubdtype(x.dtype, jax.dtypes.extended) for x in leaves)
    if leaves[0].shape[axis] < _LEAST_LOOP_STEPS and not has_keys:
        return tree(leaves)
    if _config.target_name():
        return list(lax.platform_dependent(leaves, cpu=rolled, default=tree))
    return rolled(leaves)


def rolled_scan(
    combine: CombineFunction, leaves: Sequence[jax.Array], axis: int, reverse: bool
) -> list[jax.Array]:
    """Scans in loops, which are not for differentiating.

    Each iteration of their derivative would write whole arrays.
    """
    if reverse:
        flipped = rolled_scan(combine, [jnp.flip(x, axis) for x in leaves], axis, False)
        return [jnp.flip(y, axis) for y in flipped]
    length = leaves[0].shape[axis]
    step_bytes = sum(x.size * x.dtype.itemsize for x in leaves) // length
    is_large = step_bytes >= _WIDE_STEP_BYTES and length >= _LEAST_LOOP_STEPS
    levels = _UNROLLED_LEVELS if is_large else 0
    return list(map(_flushed, _unrolled(combine, leaves, axis, levels)))


def _unrolled(
    combine: CombineFunction, leaves: Sequence[jax.Array], axis: int, levels: int
) -> list[jax.Array]:
    """Runs the lowest `levels` of the tree as whole operations, and the others in the loops."""
    length = leaves[0].shape[axis]
    if levels == 0:
        return _in_loops(combine, leaves, axis)

    def steps(arrays: Sequence[jax.Array], start: int, stop: int, stride: int = 1) -> list[Any]:
        return [lax.slice_in_dim(x, start, stop, stride, axis) for x in arrays]

    def interleaved(first: jax.Array, even: jax.Array, odd: jax.Array) -> jax.Array:
        even = lax.concatenate([first, even], axis)
        (paired,), (last,) = (
            steps([even], 0, length // 2),
            steps([even], length // 2, even.shape[axis]),
        )
        pairs = lax.collapse(jnp.stack([paired, odd], axis + 1), axis, axis + 2)
        return lax.concatenate([pairs, last], axis)

    totals = combine(steps(leaves, 0, length - 1, 2), steps(leaves, 1, length, 2))
    odd = _unrolled(combine, totals, axis, levels - 1)
    even = combine(steps(odd, 0, (length - 1) // 2), steps(leaves, 2, length, 2))
    return list(map(interleaved, steps(leaves, 0, 1), even, odd))


def _in_loops(combine: CombineFunction, leaves: Sequence[jax.Array], axis: int) -> list[jax.Array]:
    """Sweeps up about sqrt(n) chunks side by side, scans their totals, and sweeps down the chunks.

    A *row* holds the same step of every chunk.
    """
    length = leaves[0].shape[axis]
    size = 2 ** max(1, length.bit_length() // 2)
    chunks = ceil_div(length, size)

    def as_rows(x: jax.Array, count: int) -> jax.Array:
        """Cuts the scan axis into `count` chunks, and moves their steps to a new first axis."""
        shape = *x.shape[:axis], count, x.shape[axis] // count, *x.shape[axis + 1 :]
        return jnp.moveaxis(x.reshape(shape), axis + 1, 0)

    def from_rows(x: jax.Array) -> jax.Array:
        return lax.collapse(jnp.moveaxis(x, 0, axis + 1), axis, axis + 2)

    def padded(x: jax.Array) -> jax.Array:
        """Repeats the last step, which is an operand that the combine is known to take."""
        last = lax.slice_in_dim(x, length - 1, None, axis=axis)
        return lax.concatenate([x, jnp.repeat(last, chunks * size - length, axis)], axis)

    def with_carries(earlier: Sequence[Any], later: Sequence[Any], source: jax.Array) -> list[Any]:
        """Combines two rows. The last row holds the carries, of which the first chunk has none."""
        alone = (source == size - 1) & (np.arange(chunks) == 0)
        return [
            jnp.where(alone.reshape(replaced([1] * x.ndim, axis, chunks)), x, y)
            for x, y in zip(later, combine(earlier, later), strict=True)
        ]

    def plain(earlier: Sequence[Any], later: Sequence[Any], source: jax.Array) -> list[Any]:
        return combine(earlier, later)

    # The up-sweep within each chunk leaves the chunk's total in the last row.
    rows = _in_place(plain, [as_rows(padded(x), chunks) for x in leaves], _up_sweep(size))
    # Both sweeps over those totals give the result at the end of each chunk.
    pairs = [*_up_sweep(chunks), *(pair for pair in _down_sweep(chunks) if pair[0] >= 0)]
    totals = list(map(from_rows, _in_place(plain, [as_rows(x[-1], 1) for x in rows], pairs)))
    # During the down-sweep, the last row holds the result at the end of the previous chunk.
    rows = _with_row(rows, [jnp.roll(y, 1, axis) for y in totals], size - 1)
    pairs = [(source % size, step) for source, step in _down_sweep(size - 1)]
    rows = _with_row(_in_place(with_carries, rows, pairs), totals, size - 1)
    return [lax.slice_in_dim(from_rows(y), 0, length, axis=axis) for y in rows]


def _flushed(y: jax.Array) -> jax.Array:
    """Flushes subnormal numbers to zero, as JAX's tree does on the CPU.

    XLA's CPU takes a subnormal operand for zero, so a subnormal that the loops only copied would
    make a running maximum fall.
    """
    if y.dtype not in (jnp.bfloat16, np.float32, np.float64):
        return y
    return jnp.where(abs(y) < jnp.finfo(y.dtype).tiny, y * 0, y)


def _up_sweep(length: int) -> list[tuple[int, int]]:
    """Returns the (earlier, later) pairs of steps that the up-sweep combines, in their order."""
    gaps = [2**level for level in range(length.bit_length())]
    return [(step - gap, step) for gap in gaps for step in range(2 * gap - 1, length, 2 * gap)]


def _down_sweep(length: int) -> list[tuple[int, int]]:
    """Returns the down-sweep's pairs. The earlier step is -1 where a total starts at step 0."""
    return [((step & (step + 1)) - 1, step) for step in range(length)]


def _in_place(
    combine: Callable[..., list[Any]], rows: list[jax.Array], pairs: Sequence[tuple[int, int]]
) -> list[jax.Array]:
    """Combines each pair of rows into the later row. `combine` also gets the earlier row's index.

    Each iteration reads the operands of the next one. XLA would otherwise fuse the reads of one
    leaf with the update of another, and copy the whole of the first leaf in each iteration.
    """

    def operands(rows: list[jax.Array], pair: Any) -> list[list[jax.Array]]:
        return [[lax.dynamic_index_in_dim(x, i, keepdims=False) for x in rows] for i in pair]

    def iteration(carry: Any, both: Any) -> tuple[Any, None]:
        (rows, read), (pair, following) = carry, both
        rows = _with_row(rows, combine(*read, pair[0]), pair[1])
        return (rows, operands(rows, following)), None

    if not pairs:
        return rows
    order = np.array(pairs, np.int32)
    (rows, _), _ = lax.scan(
        iteration, (rows, operands(rows, order[0])), (order, np.roll(order, -1, 0))
    )
    return rows


def _with_row(rows: Sequence[jax.Array], new: Sequence[jax.Array], index: Any) -> list[jax.Array]:
    return [lax.dynamic_update_index_in_dim(x, y, index, 0) for x, y in zip(rows, new, strict=True)]

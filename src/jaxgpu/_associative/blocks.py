"""JAX's tree along an axis that an explicit mesh splits, which JAX itself would have to gather.

Each device scans its block for the total, and again with the carry in its first step. So only a
step or two of each block crosses the mesh, and no pair of operands is made up.
"""

import math
from collections.abc import Sequence
from functools import partial

import jax
import jax.numpy as jnp
from jax import lax

from jaxgpu._associative.fallback import lax_scan
from jaxgpu._associative.reference import Combiner
from jaxgpu._mesh.shards import replaced
from jaxgpu._mesh.types import mesh_axes, whole_along, with_partitions
from jaxgpu._scan.steps import at_first_step, last_step, without_last_step

_Arrays = Sequence[jax.Array]


def blockwise_scan(combine: Combiner, leaves: _Arrays, axis: int, reverse: bool) -> list[jax.Array]:
    """Where the axis is whole, it is just JAX's tree."""
    scan = partial(lax_scan, combine, axis=axis, reverse=reverse)
    shardings = (jax.typeof(x).sharding for x in leaves)
    if (split := next((each for each in shardings if each.spec[axis]), None)) is None:
        return scan(leaves)

    partition, scan_each = split.spec[axis], jax.vmap(scan, axis, axis)
    count = math.prod(split.mesh.shape[name] for name in mesh_axes(partition))

    def dealt(x: jax.Array) -> jax.Array:
        return with_partitions(x, replaced(jax.typeof(x).sharding.spec, axis, partition))

    def gathered(x: jax.Array, first: bool) -> jax.Array:
        return whole_along(last_step(x, axis + 1, reverse != first).squeeze(axis + 1), [axis])

    def started(x: jax.Array, firsts: jax.Array, joined: jax.Array) -> jax.Array:
        pieces = [last_step(firsts, axis, not reverse), joined][:: -1 if reverse else 1]
        starts = jnp.expand_dims(dealt(lax.concatenate(pieces, axis)), axis + 1)
        return jnp.where(at_first_step(x, axis + 1, reverse), starts, x)

    leaves = list(map(dealt, leaves))
    blocks = [_in_blocks(x, axis, count) for x in leaves]
    results = scan_each(blocks)
    if count > 1:
        firsts = [gathered(x, first=True) for x in blocks]
        totals = [without_last_step(gathered(y, first=False), axis, reverse) for y in results]
        joined = combine(scan(totals), [without_last_step(x, axis, not reverse) for x in firsts])
        results = scan_each(list(map(started, blocks, firsts, joined)))
    return [
        y.reshape(x.shape, out_sharding=jax.typeof(x).sharding)
        for x, y in zip(leaves, results, strict=True)
    ]


def _in_blocks(x: jax.Array, axis: int, count: int) -> jax.Array:
    """Gives `axis` to the blocks of `count` devices, and a new axis after it to their steps."""
    sharding, shape = jax.typeof(x).sharding, x.shape
    spec = jax.P(*sharding.spec[: axis + 1], None, *sharding.spec[axis + 1 :])
    sizes = (*shape[:axis], count, shape[axis] // count, *shape[axis + 1 :])
    return x.reshape(sizes, out_sharding=sharding.update(spec=spec))

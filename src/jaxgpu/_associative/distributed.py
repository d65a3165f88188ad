"""This module scans with a combine along an axis that is split over the devices of a mesh.

Each device scans its own shard, and only the totals of the shards cross between devices.
`scan_shards` does this with the kernels, and `sharded_tree_scan` with JAX's tree for a derivative.
Where the grouping of the steps has to stay as it is, `on_whole_lines` moves the arrays instead.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxgpu._associative.combine import CombineFunction, from_field
from jaxgpu._associative.params import CombineParams, PackedParams
from jaxgpu._associative.reference import tree_scan
from jaxgpu._mesh.exchanges import Exchange
from jaxgpu._mesh.shards import Shard, aligned, replaced, split_of
from jaxgpu._mesh.types import shard_count, whole_along, with_partitions
from jaxgpu._runtime.operation import Operation
from jaxgpu._scan.distributed import Carries
from jaxgpu._scan.steps import at_first_step, last_step, without_last_step


def scan_shards(
    operation: Operation[CombineParams], operands: Sequence[Shard], params: CombineParams
) -> list[Shard]:
    """Scans this device's shard alone, and then joins its carry to every step of the result."""
    combine, axis, reverse, rank = params.combine, params.axis, params.reverse, params.rank
    carries, operands = Carries.of(operands, axis, reverse), aligned(operands, [axis])
    shards = [x.data.astype(f.dtype) for x, f in zip(operands, combine.fields, strict=True)]
    # A combine has no identity to pad with, so any padding is moved to where the scan ends.
    if (padding := carries.leading_padding()) is not None:
        shards = [jnp.roll(x, padding, axis) for x in shards]
    local = _scan_every_field(operation, shards, params)
    if padding is not None:
        local = [jnp.roll(y, -padding, axis) for y in local]
    totals = [carries.gathered(last_step(y, axis, reverse)) for y in local]
    carry = list(map(carries.entering, _scan_every_field(operation, totals, params)))

    local_shape = lax.broadcast_shapes(*(x.shape[:rank] for x in shards))
    carry, local = (
        [jnp.broadcast_to(x, local_shape + x.shape[rank:]) for x in xs] for xs in (carry, local)
    )
    joined = combine(combine.as_fields(carry, rank), combine.as_fields(local, rank))
    shape = lax.broadcast_shapes(*(x.shape[:rank] for x in operands))
    layout = tuple(split_of(operands, each) for each in range(rank))
    results = []
    for i in params.wanted:
        x, y = operands[i], jnp.where(carries.is_first(), local[i], from_field(joined[i], local[i]))
        results.append(
            Shard(y.astype(x.data.dtype), shape + x.shape[rank:], layout + x.layout[rank:])
        )
    return results


def on_whole_lines(
    operation: Operation[Any], operands: Sequence[Shard], params: PackedParams
) -> list[Shard]:
    """Gives each device whole lines to work on, which keeps the grouping of JAX's tree."""
    rank, operands = params.rank, aligned(operands, [params.axis])
    first_numbers = [
        Shard(lax.collapse(x.data[..., None], rank)[..., 0], x.shape[:rank], x.layout[:rank])
        for x in operands
    ]
    exchange = Exchange.best(first_numbers, [params.axis])
    results = operation.locally(list(map(exchange.forward, operands)), params)
    return list(map(exchange.reverse, results))


def _scan_every_field(
    operation: Operation[CombineParams], arrays: Sequence[jax.Array], params: CombineParams
) -> list[jax.Array]:
    """Returns a result for every field, each broadcast only as far as the fields that it needs.

    A matrix that many lines share is therefore not written out for each line.
    """
    combine, axis, rank = params.combine, params.axis, params.rank
    steps = max(x.shape[axis] for x in arrays)
    fields_by_shape = defaultdict(list)
    for field, needs in enumerate(combine.needs):
        if steps > 1 and not combine.passes_on(field):
            shape = lax.broadcast_shapes(*(arrays[i].shape[:rank] for i in needs))
            fields_by_shape[replaced(shape, axis, steps)].append(field)
    results = dict(enumerate(arrays))
    for shape, wanted in fields_by_shape.items():
        cut = [x[tuple(map(slice, shape))] for x in arrays]
        scanned = operation.bind(cut, replace(params, wanted=tuple(wanted)))
        results |= dict(zip(wanted, scanned, strict=True))
    return list(results.values())


def sharded_tree_scan(
    combine: CombineFunction, leaves: Sequence[jax.Array], axis: int, reverse: bool
) -> list[jax.Array]:
    """Runs JAX's tree without gathering an axis that an explicit mesh splits, as JAX itself would.

    Each device scans its shard once for the total, and again with the carry joined to its first
    step. Only a step or two of each shard crosses the mesh, and the combine sees no operand that is
    made up. Where the axis is whole, this is just JAX's tree.
    """
    scan = partial(tree_scan, combine, axis=axis, reverse=reverse)
    shardings = (jax.typeof(x).sharding for x in leaves)
    if (split := next((each for each in shardings if each.spec[axis]), None)) is None:
        return scan(leaves)

    partition, scan_each = split.spec[axis], jax.vmap(scan, axis, axis)
    count = shard_count(split.mesh, partition)

    def sharded(x: jax.Array) -> jax.Array:
        return with_partitions(x, replaced(jax.typeof(x).sharding.spec, axis, partition))

    def gathered(x: jax.Array, first: bool) -> jax.Array:
        """Returns the first or the last step of every shard, on every device."""
        return whole_along(last_step(x, axis + 1, reverse != first).squeeze(axis + 1), [axis])

    def with_carry(x: jax.Array, firsts: jax.Array, joined: jax.Array) -> jax.Array:
        """Puts `joined` in the first step of each shard but the first, which has no carry."""
        pieces = [last_step(firsts, axis, not reverse), joined][:: -1 if reverse else 1]
        starts = jnp.expand_dims(sharded(lax.concatenate(pieces, axis)), axis + 1)
        return jnp.where(at_first_step(x, axis + 1, reverse), starts, x)

    leaves = list(map(sharded, leaves))
    shards = [_as_shards(x, axis, count) for x in leaves]
    results = scan_each(shards)
    if count > 1:
        firsts = [gathered(x, first=True) for x in shards]
        totals = [without_last_step(gathered(y, first=False), axis, reverse) for y in results]
        joined = combine(scan(totals), [without_last_step(x, axis, not reverse) for x in firsts])
        results = scan_each(list(map(with_carry, shards, firsts, joined)))
    return [
        y.reshape(x.shape, out_sharding=jax.typeof(x).sharding)
        for x, y in zip(leaves, results, strict=True)
    ]


def _as_shards(x: jax.Array, axis: int, count: int) -> jax.Array:
    """Reshapes `axis` into an axis of `count` shards, followed by an axis of each shard's steps."""
    sharding, shape = jax.typeof(x).sharding, x.shape
    spec = jax.P(*sharding.spec[: axis + 1], None, *sharding.spec[axis + 1 :])
    sizes = (*shape[:axis], count, shape[axis] // count, *shape[axis + 1 :])
    return x.reshape(sizes, out_sharding=sharding.update(spec=spec))

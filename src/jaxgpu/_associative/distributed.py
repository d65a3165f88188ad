"""A compiled scan along a split axis. Each block is scanned alone, and then joined to its carry."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import jax
import jax.numpy as jnp
from jax import lax

from jaxgpu._associative.params import CombineParams
from jaxgpu._mesh.shards import Shard, aligned, replaced, split_of
from jaxgpu._runtime.operation import Operation
from jaxgpu._scalar.evaluate import as_fields, evaluate, from_field
from jaxgpu._scalar.ir import Combine
from jaxgpu._scan.distributed import Carries
from jaxgpu._scan.steps import last_step


def scan(
    operation: Operation[CombineParams],
    combine: Combine,
    operands: Sequence[Shard],
    params: CombineParams,
) -> list[Shard]:
    axis, reverse, rank = params.axis, params.reverse, params.rank
    carries, operands = Carries.of(operands, axis, reverse), aligned(operands, [axis])
    blocks = [x.data.astype(f.dtype) for x, f in zip(operands, combine.fields, strict=True)]
    # A combine has no identity to pad with, so any padding is moved to where the scan ends.
    if (lead := carries.leading_padding()) is not None:
        blocks = [jnp.roll(x, lead, axis) for x in blocks]
    local = _scan_every_field(operation, combine, blocks, params)
    if lead is not None:
        local = [jnp.roll(y, -lead, axis) for y in local]
    totals = [carries.gathered(last_step(y, axis, reverse)) for y in local]
    carry = list(map(carries.entering, _scan_every_field(operation, combine, totals, params)))

    lanes = lax.broadcast_shapes(*(x.shape[:rank] for x in blocks))
    carry, local = (
        [jnp.broadcast_to(x, lanes + x.shape[rank:]) for x in xs] for xs in (carry, local)
    )
    joined = evaluate(combine, as_fields(combine, carry, rank), as_fields(combine, local, rank))
    shape = lax.broadcast_shapes(*(x.shape[:rank] for x in operands))
    layout = tuple(split_of(operands, lane) for lane in range(rank))
    results = []
    for i in params.wanted:
        x, y = operands[i], jnp.where(carries.is_first(), local[i], from_field(joined[i], local[i]))
        results.append(
            Shard(y.astype(x.data.dtype), shape + x.shape[rank:], layout + x.layout[rank:])
        )
    return results


def _scan_every_field(
    operation: Operation[CombineParams],
    combine: Combine,
    arrays: Sequence[jax.Array],
    params: CombineParams,
) -> list[jax.Array]:
    """Each result has only the lanes of the fields that it depends on. A matrix that many lines
    share is thus not written out for each of them."""
    axis, rank = params.axis, params.rank
    steps = max(x.shape[axis] for x in arrays)
    calls = defaultdict(list)
    for field, needs in enumerate(combine.needs):
        if steps > 1 and not combine.passes_on(field):
            lanes = lax.broadcast_shapes(*(arrays[i].shape[:rank] for i in needs))
            calls[replaced(lanes, axis, steps)].append(field)
    results = dict(enumerate(arrays))
    for lanes, wanted in calls.items():
        cut = [x[tuple(map(slice, lanes))] for x in arrays]
        scanned = operation.bind(cut, replace(params, wanted=tuple(wanted)))
        results |= dict(zip(wanted, scanned, strict=True))
    return list(results.values())

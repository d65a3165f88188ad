"""Runs a Combine in JAX's operations, where there is no kernel.

Nodes of one depth and kind are stacked and computed together, so the number of operations for XLA
to compile follows the depth of the IR and not its size.
"""

import functools
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxgpu._scalar.ir import CONSTANT, EARLIER, LATER, Combine
from jaxgpu._scalar.ops import OPS


@functools.lru_cache(maxsize=64)
def _batches(combine: Combine) -> list[list[int]]:
    depths: list[int] = []
    batches: dict[Any, list[int]] = defaultdict(list)
    for number, node in enumerate(combine.nodes):
        depths.append(1 + max((depths[operand] for operand in node.operands), default=0))
        if node.op not in (EARLIER, LATER):
            types = tuple(combine.nodes[operand].dtype for operand in node.operands)
            batches[depths[-1], node.op, node.dtype, types].append(number)
    return [batches[key] for key in sorted(batches, key=lambda key: key[0])]


def as_fields(combine: Combine, arrays: Sequence[jax.Array], rank: int) -> list[jax.Array]:
    """From arrays that have `rank` axes of lanes, and then their numbers."""
    return [
        jnp.moveaxis(lax.collapse(x[..., None], rank), -1, 0).astype(field.dtype)
        for x, field in zip(arrays, combine.fields, strict=True)
    ]


def from_field(field: jax.Array, like: Any) -> jax.Array:
    return jnp.moveaxis(field, 0, -1).reshape(like.shape).astype(like.dtype)


def evaluate(
    combine: Combine, earlier: Sequence[jax.Array], later: Sequence[jax.Array]
) -> list[jax.Array]:
    """Each field is an array whose first axis has its numbers. The others are alike in all."""
    stacks = [*earlier, *later]
    rows = [(i, j) for i, field in enumerate(combine.fields) for j in range(field.size)]
    places: dict[int, tuple[int, int]] = {}
    for number, node in enumerate(combine.nodes):
        if node.op in (EARLIER, LATER):
            field, row = rows[node.value]
            places[number] = field + len(earlier) * (node.op == LATER), row

    def stacked(numbers: Sequence[int]) -> jax.Array:
        wanted = [places[number] for number in numbers]
        sources = list(dict.fromkeys(stack for stack, _ in wanted))
        starts = np.cumsum([0, *(len(stacks[source]) for source in sources)])
        indices = [int(starts[sources.index(stack)]) + row for stack, row in wanted]
        return _rows(jnp.concatenate([stacks[source] for source in sources]), indices)

    for batch in _batches(combine):
        nodes = [combine.nodes[number] for number in batch]
        op, dtype = nodes[0].op, nodes[0].dtype
        if op == CONSTANT:
            values = np.array([node.number for node in nodes])
            like = jnp.zeros_like(earlier[0][0], dtype)
            stack = jax.vmap(lambda value, like=like: jnp.full_like(like, value))(values)
        else:
            operands = map(stacked, zip(*(node.operands for node in nodes), strict=True))
            stack = OPS[op].in_jax(*operands, *[dtype] * (OPS[op].result == "given"))
        places |= {number: (len(stacks), row) for row, number in enumerate(batch)}
        stacks.append(stack)
    return [stacked(combine.results[own.start : own.stop]) for own in combine.places]


def _rows(x: jax.Array, indices: list[int]) -> jax.Array:
    first, stride = indices[0], indices[1] - indices[0] if len(indices) > 1 else 1
    if stride > 0 and indices == list(range(first, indices[-1] + 1, stride)):
        return lax.slice_in_dim(x, first, indices[-1] + 1, stride)
    return x.at[np.array(indices, np.uint32)].get(mode="promise_in_bounds")

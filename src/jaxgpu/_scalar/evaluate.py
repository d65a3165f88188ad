"""This module runs a ScalarFunction in JAX's operations, for places where no kernel does.

Nodes that have the same depth, operation and types are stacked and computed together. The number of
operations that XLA compiles therefore grows with the depth of the function, and not with its size.
A function of single numbers is not stacked, because XLA fuses plain elementwise code far better.
"""

import functools
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxgpu._scalar.ir import CONSTANT, INPUT, ScalarFunction
from jaxgpu._scalar.ops import OPS


def evaluate(function: ScalarFunction, inputs: Sequence[jax.Array]) -> list[jax.Array]:
    """Applies the function to many sets of inputs at once, and returns an array for each result.

    The first axis of each array runs over the numbers of its pack. The other axes are a batch, and
    have the same shape in all the arrays.
    """
    stacks = list(inputs)
    # Each node that has been computed is one row of one stack.
    places: dict[int, tuple[int, int]] = {
        index: node.value for index, node in enumerate(function.nodes) if node.op == INPUT
    }

    def stacked(nodes: Sequence[int]) -> jax.Array:
        wanted = [places[node] for node in nodes]
        sources = list(dict.fromkeys(stack for stack, _ in wanted))
        starts = np.cumsum([0, *(len(stacks[source]) for source in sources)])
        indices = [int(starts[sources.index(stack)]) + row for stack, row in wanted]
        return _rows(jnp.concatenate([stacks[source] for source in sources]), indices)

    for group in _groups(function):
        nodes = [function.nodes[index] for index in group]
        op, dtype = nodes[0].op, nodes[0].dtype
        if op == CONSTANT:
            values = np.array([node.number for node in nodes])
            like = jnp.zeros_like(inputs[0][0], dtype)
            stack = jax.vmap(lambda value, like=like: jnp.full_like(like, value))(values)
        else:
            operands = map(stacked, zip(*(node.operands for node in nodes), strict=True))
            stack = OPS[op].in_jax(*operands, *[dtype] * (OPS[op].result == "given"))
        places |= {index: (len(stacks), row) for row, index in enumerate(group)}
        stacks.append(stack)
    return list(map(stacked, function.results))


@functools.lru_cache(maxsize=64)
def _groups(function: ScalarFunction) -> list[list[int]]:
    """Returns the groups of nodes that one JAX operation can compute, from the shallowest up."""
    if all(pack.size == 1 for pack in (*function.inputs, *function.result_types)):
        return [[index] for index, node in enumerate(function.nodes) if node.op != INPUT]
    depths: list[int] = []
    groups: dict[Any, list[int]] = defaultdict(list)
    for index, node in enumerate(function.nodes):
        depths.append(1 + max((depths[operand] for operand in node.operands), default=0))
        if node.op != INPUT:
            types = tuple(function.nodes[operand].dtype for operand in node.operands)
            groups[depths[-1], node.op, node.dtype, types].append(index)
    return [groups[key] for key in sorted(groups, key=lambda key: key[0])]


def _rows(x: jax.Array, indices: list[int]) -> jax.Array:
    """Takes rows of `x`, with a slice if they are evenly spaced and with a gather otherwise."""
    first, stride = indices[0], indices[1] - indices[0] if len(indices) > 1 else 1
    if stride > 0 and indices == list(range(first, indices[-1] + 1, stride)):
        return lax.slice_in_dim(x, first, indices[-1] + 1, stride)
    return x.at[np.array(indices, np.uint32)].get(mode="promise_in_bounds")

"""This module runs FusedCode in JAX's operations, on whole arrays."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxgpu._scalar.arrays.function import ARGUMENT, LOAD, STORE, FusedCode
from jaxgpu._scalar.arrays.indices import AFFINE, ALL, COORDINATE, QUOTIENT, REMAINDER
from jaxgpu._scalar.ir import CONSTANT, INPUT, Node
from jaxgpu._scalar.ops import OPS


def run_prologue(
    code: FusedCode, loaded: Sequence[jax.Array], taken: Sequence[jax.Array] = ()
) -> list[jax.Array]:
    """Returns the arrays that some code computes, given any that it takes."""
    values = _values(code, loaded, [y.reshape(*code.domain, -1) for y in taken])
    numbers, arrays = iter(code.function.results), []
    for shape, dtype in code.arrays[code.takes :]:
        size = math.prod(shape[code.function.rank :])
        pack = [jnp.broadcast_to(values[next(numbers)], code.domain) for _ in range(size)]
        arrays.append(jnp.stack(pack, -1).reshape(shape).astype(dtype))
    return arrays


def run_epilogue(
    code: FusedCode, loaded: Sequence[jax.Array], results: Sequence[jax.Array]
) -> list[jax.Array]:
    """Returns the arrays that an epilogue stores, given the operation's results."""
    values = _values(code, loaded, [y.reshape(*code.domain, -1) for y in results])
    stored = [jnp.zeros(*array) for array in code.stored]
    for node, coordinates in code.function.accesses():
        if node.op == STORE:
            y, (guard, x, *at) = stored[node.value], (values[each] for each in node.operands)
            x = jnp.broadcast_to(x, code.domain).astype(y.dtype)
            if y.shape == code.domain and _is_in_place(code, node, coordinates, y.shape):
                stored[node.value] = x
            else:
                # An element whose guard is false goes past the end of one more axis.
                at = jnp.broadcast_arrays(jnp.where(guard, 0, 1), *at, x)[:-1]
                stored[node.value] = y[None].at[tuple(at)].set(x, mode="drop")[0]
    return stored


def _is_in_place(code: FusedCode, node: Node, at: Sequence[int], shape: Sequence[int]) -> bool:
    """Returns whether an access to an array of that shape is a plain broadcast over the domain."""
    function = code.function
    return function.nodes[node.operands[0]].op == CONSTANT and all(
        function.is_coordinate(x, axis) and size == code.domain[axis] and len(at) == function.rank
        for axis, (x, size) in enumerate(zip(at, shape, strict=False))
        if size > 1
    )


def _values(code: FusedCode, loaded: Sequence[jax.Array], packs: Sequence[jax.Array]) -> list[Any]:
    """Returns an array for each node, which broadcasts to the domain."""
    values: list[Any] = []
    for node in code.function.nodes:
        operands, dtype = [values[each] for each in node.operands], node.dtype
        if node.op in OPS:
            given = [dtype] * (OPS[node.op].result == "given")
            value = OPS[node.op].in_jax(*jnp.broadcast_arrays(*operands), *given)
        elif node.op == LOAD:
            x, (guard, *at) = loaded[node.value], operands
            if _is_in_place(code, node, node.operands[1:], x.shape):
                value = x if x.size > 1 else x.reshape(())
            else:
                value = jnp.where(guard, x.at[tuple(at)].get(mode="clip"), np.zeros((), x.dtype))
        elif node.op == COORDINATE:
            shape = [n if axis == node.value else 1 for axis, n in enumerate(code.domain)]
            value = lax.broadcasted_iota(dtype, shape, node.value)
        elif node.op == AFFINE:
            terms = zip(operands, node.value[1:], strict=True)
            value = sum((x.astype(dtype) * weight for x, weight in terms), node.value[0])
        elif node.op in (QUOTIENT, REMAINDER):
            value = jnp.divmod(operands[0].astype(dtype), node.value)[node.op == REMAINDER]
        elif node.op == ALL:
            value = functools.reduce(jnp.logical_and, operands)
        elif node.op == INPUT:
            value = packs[node.value[0]][..., node.value[1]]
        elif node.op == ARGUMENT:
            value = np.frombuffer(node.value[0], dtype)[0]
        else:
            value = node.number if node.op == CONSTANT else operands[1]
        values.append(jnp.asarray(value, dtype))
    return values

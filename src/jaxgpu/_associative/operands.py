"""This module computes the gates, resets and terms of a recognised leaf, in JAX's operations."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxgpu._scalar.ir import CONSTANT, INPUT, ScalarFunction
from jaxgpu._scalar.ops import OPS


class Formula(NamedTuple):
    """A Formula computes an operand of a built-in scan from the later element of the combine."""

    function: ScalarFunction
    arrays: tuple[int, ...]
    """The function has an input for each of these indices into `Analysis.arrays`."""

    @property
    def is_an_array(self) -> bool:
        """This holds if the operand is one of the arrays, as it is."""
        return self.function.nodes[-1].op == INPUT


def computed(formula: Formula, arrays: Mapping[int, jax.Array]) -> jax.Array:
    """Applies a formula to its arrays, which have one rank and broadcast together."""
    inputs = [arrays[i] for i in formula.arrays]
    return inputs[0] if formula.is_an_array else _computed(formula.function, inputs)


# Under jit, an eager call computes the whole formula in one dispatch.
@partial(jax.jit, static_argnums=0, inline=True)
def _computed(function: ScalarFunction, arrays: Sequence[jax.Array]) -> jax.Array:
    values: list[jax.Array] = []
    for node in function.nodes:
        if node.op == INPUT:
            values.append(arrays[node.value[0]].astype(node.dtype))
        elif node.op == CONSTANT:
            values.append(jnp.asarray(node.number))
        else:
            row = OPS[node.op]
            operands = jnp.broadcast_arrays(*(values[operand] for operand in node.operands))
            values.append(row.in_jax(*operands, *[node.dtype] * (row.result == "given")))
    return values[-1]

"""This module computes the gates, resets and terms of a recognised leaf, in JAX's operations.

A gate such as exp(-1e-6) or 1 - 1e-6 keeps few digits of its distance from 1. A recurrence would
repeat that rounding error a million times, whereas JAX's tree adds up the distances first. So such
gates are rounded by *error diffusion*: each is rounded up or down so that the errors of any run of
steps add up to less than one unit in the last place.
"""

import itertools
import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxgpu._dtypes import accumulator
from jaxgpu._scalar.ir import CONSTANT, INPUT, ScalarFunction
from jaxgpu._scalar.ops import OPS
from jaxgpu._scan.params import ScanParams
from jaxgpu._scan.primitive.cumulative import accumulate

# A gate that is farther than about this from 1 forgets its own rounding error within a few steps.
_NEAR_ONE = 0.25


class Formula(NamedTuple):
    """A Formula computes an operand of a built-in scan from the later element of the combine."""

    function: ScalarFunction
    arrays: tuple[int, ...]
    """The function has an input for each of these indices into `Analysis.arrays`."""
    is_gate: bool = False
    flags: frozenset[int] = frozenset()
    """These inputs of the function are 0 or 1, so subtracting them from 1 is exact."""

    @property
    def is_an_array(self) -> bool:
        """This holds if the operand is one of the arrays, as it is."""
        return self.function.nodes[-1].op == INPUT

    @property
    def diffused(self) -> frozenset[int]:
        """These nodes, which are exp(x) or 1 - x, are rounded by error diffusion."""
        nodes, inexact, found = self.function.nodes, set(), set()
        for index, node in enumerate(nodes if self.is_gate else ()):
            if node.op == INPUT and node.value[0] not in self.flags:
                inexact.add(index)
            elif inexact.intersection(node.operands):
                inexact.add(index)
                first = nodes[node.operands[0]]
                is_complement = node.op == "sub" and first.op == CONSTANT and first.number == 1
                if node.dtype.kind == "f" and (is_complement or node.op == "exp"):
                    found.add(index)
        return frozenset(found)


def computed(
    formula: Formula, arrays: Mapping[int, jax.Array], shape: tuple[int, ...], scan: ScanParams
) -> jax.Array:
    """Applies a formula to its arrays, which broadcast to `shape`, as the result does."""
    inputs = [arrays[i] for i in formula.arrays]
    return inputs[0] if formula.is_an_array else _computed(formula, inputs, shape, scan)


# Under jit, an eager call computes the whole formula in one dispatch.
@partial(jax.jit, static_argnums=(0, 2, 3), inline=True)
def _computed(
    formula: Formula, arrays: Sequence[jax.Array], shape: tuple[int, ...], scan: ScanParams
) -> jax.Array:
    diffused = formula.diffused
    values: list[jax.Array] = []
    for index, node in enumerate(formula.function.nodes):
        if node.op == INPUT:
            x = arrays[node.value[0]]
            values.append(x.astype(accumulator(x.dtype)))
        elif node.op == CONSTANT:
            values.append(jnp.full((1,) * len(shape), node.number, node.dtype))
        else:
            operands = jnp.broadcast_arrays(*(values[operand] for operand in node.operands))
            y = OPS[node.op].in_jax(*operands, *[node.dtype] * (OPS[node.op].result == "given"))
            if index in diffused:
                y = _diffused(y, node.op, lax.stop_gradient(operands[-1]), shape[scan.axis], scan)
            values.append(y)
    return values[-1]


def _expm1(x: jax.Array) -> jax.Array:
    """Sums the Taylor series, which for a small `x` is faster and more accurate than XLA's."""
    eps = np.finfo(x.dtype).eps
    degree = next(n for n in itertools.count(2) if _NEAR_ONE**n / math.factorial(n + 1) < eps / 16)
    total = jnp.zeros_like(x)
    for n in range(degree, 1, -1):
        total = total * x + 1 / math.factorial(n)
    return x + x * x * total


def _diffused(gates: jax.Array, op: str, x: jax.Array, steps: int, scan: ScanParams) -> jax.Array:
    """Rounds `gates` afresh, which are exp(x) if `op` is "exp", and 1 - x otherwise.

    A gate is below 1 by some whole units of the last place and a fraction of one. The fractions are
    summed in 32-bit fixed point, and a step takes one more unit whenever that sum wraps round.
    """
    unit, is_near = np.finfo(gates.dtype).eps, abs(x) < _NEAR_ONE
    x = jnp.where(is_near, x, 0)
    units = (-_expm1(x) if op == "exp" else x) / unit
    whole = jnp.floor(units)
    fraction = (jnp.minimum(units - whole, 1 - unit) * 2.0**32).astype(np.uint32)
    if fraction.shape[scan.axis] != steps:
        fraction = jnp.repeat(fraction, steps, scan.axis)
    carries = accumulate("cumsum", fraction, None, scan) < fraction
    rounded = 1 - (whole + carries.astype(gates.dtype)) * unit
    return gates + jnp.where(is_near, rounded - lax.stop_gradient(gates), 0)

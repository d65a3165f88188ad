"""This module takes a gradient a few states at a time.

A selective scan is a sum of scans over any division of its states. A loop over *slabs* of states
therefore needs only one slab's checkpoints at a time, so its memory does not grow with the states.
"""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from jax import lax

from jaxgpu._mesh.types import resize, zeros
from jaxgpu._program.sizes import ceil_div
from jaxgpu._runtime.named import Arrays, primal
from jaxgpu._selective.params import PER_STATE, SLAB_STATES
from jaxgpu._selective.types import compute_dtype, result_type


def in_slabs(backward: Callable[[Arrays], Arrays], arrays: Arrays, wanted: Sequence[str]) -> Arrays:
    """Returns the `wanted` cotangents, which `backward` computes for the arrays of one slab."""
    states, dtype = arrays["A"].shape[-1], compute_dtype(arrays.values())
    count = ceil_div(states, SLAB_STATES)
    if count == 1:
        return backward(arrays)
    size = ceil_div(states, count)

    def divided(x: jax.Array) -> jax.Array:
        x = resize(x, {x.ndim - 1: count * size})
        return jnp.moveaxis(x.reshape(*x.shape[:-1], count, size), -2, 0)

    def joined(x: jax.Array) -> jax.Array:
        return jnp.moveaxis(x, 0, -2).reshape(*x.shape[1:-1], count * size)[..., :states]

    slabs = {name: divided(x) for name, x in arrays.items() if primal(name) in PER_STATE}
    if "D" in arrays:  # Only the first slab has the skip connection.
        slabs["D"] = resize(arrays["D"][None], {0: count})
    # A cotangent has its input's type, and partial sums must not be rounded to half precision.
    arrays = arrays | {
        n: arrays[n].astype(dtype) for n in ("u", "delta", "z", "d_y") if n in arrays
    }

    def add_slab(totals: Arrays, slab: Arrays) -> tuple[Arrays, Arrays]:
        found = backward(arrays | slab)
        return {name: total + found.pop(name) for name, total in totals.items()}, found

    types = {name: jax.typeof(x) for name, x in arrays.items()}
    totals = {name: zeros(result_type(name, types)) for name in wanted if primal(name) not in slabs}
    totals, stacks = lax.scan(add_slab, totals, slabs)
    return totals | {name: x[0] if name == "d_D" else joined(x) for name, x in stacks.items()}

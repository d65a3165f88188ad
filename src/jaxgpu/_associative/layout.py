"""Puts a combine's arrays in the order of axes that the primitives take, and back."""

from collections.abc import Sequence

import jax
import numpy as np
from jax import lax

from jaxgpu._mesh.types import whole_along
from jaxgpu._scalar.lowering.independence import Lane


def _permutation(own: Sequence[Lane], order: Sequence[int]) -> list[int]:
    lanes = [own.index(lane) for lane in order if lane in own]
    return [*lanes, *(axis for axis, lane in enumerate(own) if lane is None)]


def arranged(x: jax.Array, own: Sequence[Lane], order: Sequence[int]) -> jax.Array:
    """With the lanes of `order` first, at size 1 where `own` lacks them, and then the rest."""
    x = whole_along(x, [axis for axis, lane in enumerate(own) if lane is None])
    missing = [axis for axis, lane in enumerate(order) if lane not in own]
    return lax.expand_dims(lax.transpose(x, _permutation(own, order)), missing)


def restored(x: jax.Array, own: Sequence[Lane], order: Sequence[int]) -> jax.Array:
    """The inverse, for an array that has every lane of `order`."""
    return lax.transpose(x, np.argsort(_permutation(own, order)).tolist())

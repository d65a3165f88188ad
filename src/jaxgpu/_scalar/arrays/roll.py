"""This module defines a primitive for `jnp.roll`, which JAX writes as slices and a concatenation.

As one equation, a roll is one modular index, and can be pushed into a store. Only the pass makes
such equations, once no transformation can follow, so the primitive needs no other rules.
"""

import jax
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import mlir

ROLL = Primitive("jaxgpu_roll")


def _rolled(x: jax.Array, *, axis: int, shift: int) -> jax.Array:
    head, tail = lax.split(x, (x.shape[axis] - shift, shift), axis)
    return lax.concatenate([tail, head], axis)


ROLL.def_impl(_rolled)
ROLL.def_abstract_eval(lambda x, **_: x)
mlir.register_lowering(ROLL, mlir.lower_fun(_rolled, multiple_results=False))

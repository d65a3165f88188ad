"""This module makes the programs' data, and turns a program into a training step."""

from collections.abc import Callable
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array

F32, BF16, C64 = jnp.float32, jnp.bfloat16, jnp.complex64

Program: TypeAlias = tuple[Callable[..., Any], tuple[Any, ...]]
"""A program is a function that is not jitted, and its arguments."""
Maker: TypeAlias = Callable[[bool], Program]
"""A maker returns a program at a size for a test if it gets True, and otherwise for an H100."""


def normal(seed: int, shape: tuple[int, ...], dtype: Any = F32) -> Array:
    return jax.random.normal(jax.random.key(seed), shape, dtype)


def uniform(seed: int, shape: tuple[int, ...], low: float = 0.0, high: float = 1.0) -> Array:
    return jax.random.uniform(jax.random.key(seed), shape, F32, low, high)


def trained(make: Maker, count: int) -> Maker:
    """Differentiates a weighted sum of a program's result in its first `count` arguments."""

    def make_trained(small: bool) -> Program:
        fn, args = make(small)
        out = jax.eval_shape(fn, *args)
        weights = normal(99, out.shape, out.dtype) if out.ndim > 1 else jnp.ones(out.shape, F32)

        def loss(*args: Any) -> Array:
            return jnp.sum(fn(*args[:-1]).astype(F32) * args[-1].astype(F32))

        return jax.value_and_grad(loss, tuple(range(count))), (*args, weights)

    return make_trained

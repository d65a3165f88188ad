"""This module makes data, measures errors and takes timings, for the demo and the benchmarks."""

import functools
import statistics
import time
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpy.typing as npt
from jax.lax import associative_scan


def random_array(shape: tuple[int, ...], dtype: Any, seed: int = 0) -> jax.Array:
    """Returns standard normal values or small integers. A 64-bit type needs `jax.enable_x64`."""
    if jnp.issubdtype(dtype, jnp.integer):
        return jax.random.randint(jax.random.key(seed), shape, -9, 10, dtype)
    return jax.random.normal(jax.random.key(seed), shape, dtype)


def random_gates(shape: tuple[int, ...], dtype: Any, seed: int = 1) -> jax.Array:
    """Returns gates whose magnitudes lie from 0.9 to 1. Complex ones have any phase."""
    sizes = jax.random.uniform(jax.random.key(seed), shape, minval=0.9)
    if jnp.issubdtype(dtype, jnp.complexfloating):
        sizes = sizes * jnp.exp(3j * random_array(shape, sizes.dtype, seed + 1))
    return sizes.astype(dtype)


def recurrence_in_jax(a: jax.Array, b: jax.Array, axis: int = 0) -> jax.Array:
    """Computes `linear_recurrence` as a user of plain JAX would."""

    def compose(earlier: Any, later: Any) -> Any:
        return later[0] * earlier[0], later[0] * earlier[1] + later[1]

    h: jax.Array = associative_scan(compose, (jnp.broadcast_to(a, b.shape), b), axis=axis)[1]
    return h


def recurrence_in_numpy(a: npt.NDArray[Any], b: npt.NDArray[Any], axis: int = 0) -> Any:
    gates, h = np.moveaxis(np.broadcast_to(a, b.shape), axis, 0), np.moveaxis(b, axis, 0).copy()
    for t in range(1, len(h)):
        h[t] += gates[t] * h[t - 1]
    return np.moveaxis(h, 0, axis)


def precise(x: Any) -> npt.NDArray[Any]:
    """Returns `x` as a NumPy array of higher precision, for an oracle."""
    double = x.dtype in (np.float64, np.complex128)
    return np.asarray(x, np.promote_types(x.dtype, np.longdouble if double else np.float64))


def relative_error(got: Any, expected: Any) -> float:
    """Returns the relative error in the L2 norm."""
    return float(np.linalg.norm(precise(got) - expected) / np.linalg.norm(expected))


def seconds_per_call(
    functions: Mapping[str, Callable[[], Any]], calls: int = 20, rounds: int = 9
) -> dict[str, float]:
    """Returns each function's seconds per call, as the median over `rounds`.

    In a round, each function in turn makes `calls` calls and waits once. Taking turns exposes all
    the functions to the same drift in clocks and temperature.
    """
    samples: dict[str, list[float]] = {name: [] for name in functions}
    for function in functions.values():
        jax.block_until_ready(function())
    for _ in range(rounds):
        for name, function in functions.items():
            start = time.perf_counter()
            for _ in range(calls - 1):
                function()
            jax.block_until_ready(function())
            samples[name].append((time.perf_counter() - start) / calls)
    return {name: statistics.median(times) for name, times in samples.items()}


def jitted(function: Callable[..., Any], *args: Any) -> Callable[[], Any]:
    return functools.partial(jax.jit(function), *args)

"""Test data, errors and timings, for the demo and the benchmarks."""

import functools
import statistics
import time
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
import numpy.typing as npt


def random_array(shape: tuple[int, ...], dtype: Any, seed: int = 0) -> jax.Array:
    """Standard normal values, made on the device. 64-bit types need `jax.enable_x64`."""
    return jax.random.normal(jax.random.key(seed), shape, dtype)


def precise(x: Any) -> npt.NDArray[Any]:
    """`x` on the host with more precision than it has, for an oracle."""
    double = x.dtype in (np.float64, np.complex128)
    return np.asarray(x, np.promote_types(x.dtype, np.longdouble if double else np.float64))


def relative_error(got: Any, expected: Any) -> float:
    """In the L2 norm, on the host."""
    return float(np.linalg.norm(np.asarray(got) - expected) / np.linalg.norm(expected))


def seconds_per_call(
    functions: Mapping[str, Callable[[], Any]], calls: int = 20, rounds: int = 9
) -> dict[str, float]:
    """The median over `rounds`, in each of which every function makes `calls` calls and waits once.

    Taking turns exposes all the functions to the same drift in clocks and temperature.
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

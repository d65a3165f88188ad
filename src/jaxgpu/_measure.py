"""This module makes data and measures errors and times, for `compare`, the demo and benchmarks."""

import functools
import math
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpy.typing as npt
from jax.lax import associative_scan

_CHUNK = 2**20  # This many values are widened at once, which bounds the memory of a comparison.
_ROUNDS = 9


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
    double = x.dtype in (np.float64, np.complex128, np.int64, np.uint64)
    return np.asarray(x, np.promote_types(x.dtype, np.longdouble if double else np.float64))


def relative_error(got: Any, expected: Any) -> float:
    """Returns the relative error in the L2 norm."""
    return float(np.linalg.norm(precise(got) - expected) / np.linalg.norm(expected))


class Difference(NamedTuple):
    """A Difference says how far apart two lists of arrays are."""

    absolute: float
    """This is the largest difference of finite values. It is infinite if the shapes differ."""
    relative: float
    """This is the largest difference as a share of the largest finite magnitude in its array."""
    mismatches: int
    """In this many places, one side has a NaN or an infinity that the other has not."""
    values: int
    """This many values were compared."""


def largest_difference(got: Sequence[Any], expected: Sequence[Any]) -> Difference:
    """Compares arrays of any type, PRNG keys and numbers, pair by pair."""
    if list(map(np.shape, got)) != list(map(np.shape, expected)):
        return Difference(math.inf, math.inf, 0, 0)
    absolute, relative, mismatches, values = 0.0, 0.0, 0, 0
    for xs, ys in zip(map(_flat, got), map(_flat, expected), strict=True):
        gap, magnitude = 0.0, 0.0
        for start in range(0, xs.size, _CHUNK):
            x, y = precise(xs[start : start + _CHUNK]), precise(ys[start : start + _CHUNK])
            finite = np.isfinite(x) & np.isfinite(y)
            mismatches += int(np.sum(~finite & (x != y) & ~(np.isnan(x) & np.isnan(y))))
            x, y = x[finite], y[finite]
            gap = float(abs(x - y).max(initial=gap))
            magnitude = float(np.maximum(abs(x), abs(y)).max(initial=magnitude))
        absolute, relative = max(absolute, gap), max(relative, gap and gap / magnitude)
        values += xs.size
    return Difference(absolute, relative, mismatches, values)


def _flat(x: Any) -> npt.NDArray[Any]:
    is_key = isinstance(x, jax.Array) and jnp.issubdtype(x.dtype, jax.dtypes.prng_key)
    return np.asarray(jax.random.key_data(x) if is_key else x).ravel()


def seconds_per_call(
    functions: Mapping[str, Callable[[], Any]],
    calls: int | Mapping[str, int] = 20,
    rounds: int = _ROUNDS,
) -> dict[str, float]:
    """Returns each function's seconds per call, as the median over `rounds`.

    In a round, each function in turn makes `calls` calls and waits once. The number may be given
    for each function. Taking turns exposes all the functions to the same drift in clocks and
    temperature.
    """
    for function in functions.values():
        jax.block_until_ready(function())
    return _medians([_round(functions, calls) for _ in range(rounds)])


def seconds_per_call_within(
    functions: Mapping[str, Callable[[], Any]], seconds: float, queues: bool
) -> dict[str, float]:
    """Times functions that have run before, in turns, for about `seconds` and at least once each.

    With `queues`, a function makes many calls in its turn and waits once, which keeps a GPU busy.
    Otherwise a turn is one call.
    """
    deadline = time.perf_counter() + seconds
    rounds = [_round(functions, 1)]
    calls = max(1, int(seconds / _ROUNDS / sum(rounds[0].values()))) if queues else 1
    while time.perf_counter() < deadline:
        rounds.append(_round(functions, calls))
    return _medians(rounds)


def _round(
    functions: Mapping[str, Callable[[], Any]], calls: int | Mapping[str, int]
) -> dict[str, float]:
    seconds = {}
    for name, function in functions.items():
        count, start = calls if isinstance(calls, int) else calls[name], time.perf_counter()
        for _ in range(count - 1):
            function()
        jax.block_until_ready(function())
        seconds[name] = (time.perf_counter() - start) / count
    return seconds


def _medians(rounds: Sequence[Mapping[str, float]]) -> dict[str, float]:
    return {name: statistics.median(each[name] for each in rounds) for name in rounds[0]}


def jitted(function: Callable[..., Any], *args: Any) -> Callable[[], Any]:
    return functools.partial(jax.jit(function), *args)

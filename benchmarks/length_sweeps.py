"""This module times transforms of 2 to 2^20 points, to look for lengths at which JAX wins.

There are hundreds of lengths, so a figure is the median of 5 turns of 8 calls instead of 9 of 20.
Single points therefore vary by up to a tenth.
"""

import functools
import gc
import itertools
import os
import random
import statistics
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxgpu
from benchmarks.cases import FUNCTIONS
from benchmarks.throughput import distance, floor_seconds, probe, route
from jaxgpu._fft.lengths import is_smooth, prime_factors
from jaxgpu._measure import precise, random_array, relative_error, seconds_per_call

# The complex side of each transform has about this many elements.
ELEMENTS = 2**26
LONGEST = 2**20
# This limits the relative L2 distance from JAX's result, which has errors of its own.
TOLERANCE = 1e-5
_timed = functools.partial(seconds_per_call, calls=8, rounds=5)


def kind_of(n: int) -> str:
    """Returns "power of two", "7-smooth", "13-smooth", "prime" or "other", whichever fits first."""
    for kind, largest in [("power of two", 2), ("7-smooth", 7), ("13-smooth", 13)]:
        if is_smooth(n, largest):
            return kind
    return "prime" if len(prime_factors(n)) == 1 else "other"


def sampled_lengths(count: int) -> list[int]:
    """Returns every power of two, and seeded lengths that are spread evenly on a log scale.

    The seeded lengths are in turn 7-smooth, 13-smooth, prime and arbitrary. Each is the first
    unused length of its kind from a random start on. Any that passes `LONGEST` is dropped.
    """
    lengths = {2**k for k in range(1, LONGEST.bit_length())}
    others, generator = count - len(lengths), random.Random(0)
    for i, kind in zip(range(others), itertools.cycle(["7-smooth", "13-smooth", "prime", None])):
        start = round(2 * (LONGEST / 2) ** ((i + generator.random()) / others))
        unused = (n for n in itertools.count(start) if n not in lengths)
        lengths.add(next(n for n in unused if kind in (None, kind_of(n))))
    return sorted(n for n in lengths if n <= LONGEST)


@dataclass
class _Trial:
    """A trial holds the executables of one length."""

    length: int
    route: str
    make: Callable[[jax.Array], jax.Array]
    distance: Callable[[jax.Array, jax.Array], jax.Array]
    oracle: Callable[..., Any]
    transforms: dict[str, Any]
    jax_failure: str | None = None

    def drop_jax(self, error: Exception) -> None:
        self.transforms.pop("jax", None)
        self.jax_failure = str(error).partition("\n")[0]


def _rows(function: str, n: int, pool: jax.Array) -> jax.Array:
    bins = n if function == "fft" else n // 2 + 1
    rows, width = ELEMENTS // bins, n if function == "rfft" else bins
    x = pool[: rows * width].reshape(rows, width)
    if function != "irfft":
        return x
    # cuFFT's result is undefined unless bins 0 and n / 2 are real.
    return jnp.where(2 * jnp.arange(bins) % n == 0, x.real, x)


def _compile(function: str, pool: jax.Array, n: int) -> _Trial:
    def helper(f: Callable[..., Any], *args: Any) -> Any:
        # A helper is never timed, and autotuning it would take longer than timing its length.
        return jax.jit(f).lower(*args).compile({"xla_gpu_autotune_level": 0})

    ours, theirs, oracle = (functools.partial(f, n=n) for f in FUNCTIONS[function])
    make = helper(functools.partial(_rows, function, n), pool)
    x = jax.ShapeDtypeStruct(make.out_info.shape, make.out_info.dtype)
    taken, compiled = route(ours, x), jax.jit(ours).lower(x).compile()
    y = jax.ShapeDtypeStruct(compiled.out_info.shape, compiled.out_info.dtype)
    trial = _Trial(n, taken, make, helper(distance, y, y), oracle, {"jaxgpu": compiled})
    try:
        trial.transforms["jax"] = jax.jit(theirs).lower(x).compile()
    except jax.errors.JaxRuntimeError as error:
        trial.drop_jax(error)
    return trial


def _error(trial: _Trial, pool: jax.Array) -> float:
    """Returns the result's distance from JAX's. If JAX fails, the oracle checks the end rows."""
    x = trial.make(pool)
    y = jaxgpu.wait(trial.transforms["jaxgpu"](x))
    if "jax" in trial.transforms:
        try:
            return float(trial.distance(y, trial.transforms["jax"](x)))
        except jax.errors.JaxRuntimeError as error:
            trial.drop_jax(error)
    ends = np.array([0, len(x) - 1])
    return relative_error(y[ends], trial.oracle(precise(x[ends])))


def _point(trial: _Trial, pool: jax.Array) -> dict[str, Any]:
    x = trial.make(pool)
    calls = {name: functools.partial(f, x) for name, f in trial.transforms.items()}
    try:
        seconds = _timed(calls | {"probe": probe()})
    except jax.errors.JaxRuntimeError as error:
        trial.drop_jax(error)  # If jaxgpu was the one that failed, it fails again below.
        seconds = _timed({"jaxgpu": calls["jaxgpu"], "probe": probe()})
    floor = floor_seconds([x, calls["jaxgpu"]()], seconds["probe"])
    return {
        "length": trial.length,
        "kind": kind_of(trial.length),
        "route": trial.route,
        "jaxgpu_floors": seconds["jaxgpu"] / floor,
        "jax_floors": seconds["jax"] / floor if "jax" in seconds else None,
        "speed_up": seconds["jax"] / seconds["jaxgpu"] if "jax" in seconds else None,
        "jax_failure": trial.jax_failure,
    }


def sweep(function: str, lengths: Sequence[int]) -> dict[str, Any]:
    """Times a function at each length, and lists as failures those where it is wrong or raises."""
    real = function == "rfft"
    pool = random_array((ELEMENTS * (2 if real else 1),), "float32" if real else "complex64")
    checked, failures = [], []
    # Checks overlap the compilations, as a first call spends long in cuFFT's planner. Timings wait
    # until the processors are quiet.
    with ThreadPoolExecutor(os.cpu_count()) as threads:
        futures = [threads.submit(_compile, function, pool, n) for n in lengths]
        for n, future in zip(lengths, futures, strict=True):
            try:
                error = _error(future.result(), pool)
            except (jaxgpu.JaxGpuError, jax.errors.JaxRuntimeError) as failure:
                failures.append(f"length {n} raises {type(failure).__name__}: {failure}")
                continue
            if error <= TOLERANCE:
                checked.append(future.result())
            else:
                failures.append(f"length {n} is wrong by {error:.1e} ({future.result().route})")
    gc.collect()
    gc.freeze()  # A collection among so many executables would pause some timings.
    points = [_point(trial, pool) for trial in checked]
    gc.unfreeze()
    jax.clear_caches()  # The caches hold the executables, with their tables and cuFFT plans.
    return {
        "function": function,
        **_summary(points, "speed_up", "median_speed_up", "least_speed_up", min),
        **_summary(points, "jaxgpu_floors", "median_floors", "worst_floors", max),
        "failures": failures,
        "points": points,
    }


def _summary(
    points: list[dict[str, Any]], key: str, median: str, worst: str, pick: Callable[..., Any]
) -> dict[str, Any]:
    figures = {point["length"]: point[key] for point in points if point[key] is not None}
    length = pick(figures, key=figures.get, default=None)
    return {
        median: statistics.median(figures.values()) if figures else None,
        worst: figures.get(length),
        f"{worst}_length": length,
    }


def _sweep_sample(function: str, count: int) -> dict[str, Any]:
    return sweep(function, sampled_lengths(count))


SWEEPS = {
    f"sweep {function} of 2 to 2^20 points": functools.partial(_sweep_sample, function, count)
    for function, count in [("fft", 300), ("rfft", 100), ("irfft", 100)]
}

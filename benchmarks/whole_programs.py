"""This module times whole programs in plain JAX, under `accelerate`, and with names swapped.

A program has its *names swapped* when each of JAX's functions in it is replaced by jaxgpu's, as a
user could do by hand in their own code. `accelerate` should be as fast as the better of the others.
"""

import contextlib
import functools
import warnings
from collections.abc import Callable
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp
import jax.scipy.fft
from jax import lax

import jaxgpu
from benchmarks.programs import PROGRAMS
from benchmarks.tables import Row
from benchmarks.throughput import distance
from jaxgpu._measure import seconds_per_call

# Two timings of one program differ by up to this share.
NOISE = 0.03
# Each turn of a program lasts about this long, or one call if that is longer.
TURN_SECONDS = 0.05
# These limit the relative L2 distance from JAX's results. They are loose, because matrix products
# in TF32 and the steps of a solver both magnify rounding errors. A program that computes in half
# precision passes such errors on to all its results.
TOLERANCE, HALF_TOLERANCE = 1e-3, 1e-2
_SWAPPED = {
    jnp.fft: set(jaxgpu.__all__).intersection(dir(jnp.fft)),
    jax.scipy.fft: {"dctn", "idctn"},
    jnp: {"cumsum"},
    lax: {"associative_scan", "cumlogsumexp", "scan"},
}


def with_names_swapped(fn: Callable[..., Any]) -> Callable[..., Any]:
    """Returns `fn` with the names swapped that the programs use."""

    def swapped(*args: Any) -> Any:
        with contextlib.ExitStack() as stack:
            for module, names in _SWAPPED.items():
                for name in names:
                    stack.enter_context(mock.patch.object(module, name, getattr(jaxgpu, name)))
            return fn(*args)

    return swapped


def measure(name: str, small: bool = False) -> Row:
    fn, args = PROGRAMS[name](small)
    versions = {"jax": fn, "jaxgpu": jaxgpu.accelerate(fn), "swapped": with_names_swapped(fn)}
    lowered = {}
    for version, function in versions.items():
        jax.clear_caches()  # A loop's body would otherwise keep the names of its first trace.
        with warnings.catch_warnings(action="ignore" if version == "swapped" else None):
            lowered[version] = jax.jit(function).lower(*args)
    compiled = {version: each.compile() for version, each in lowered.items()}
    # Versions that lower to the same text are equally fast, however their timings differ.
    peers = [v for v in ("jax", "swapped") if lowered[v].as_text() != lowered["jaxgpu"].as_text()]
    calls = {version: functools.partial(each, *args) for version, each in compiled.items()}
    error = checked(name, jaxgpu.wait(calls["jaxgpu"]()), calls["jax"](), args)
    once = seconds_per_call(calls, calls=1, rounds=1)
    counts = {version: max(1, round(TURN_SECONDS / each)) for version, each in once.items()}
    seconds = seconds_per_call(calls, calls=counts, rounds=5)
    entries = jaxgpu.explain(versions["jaxgpu"], *args).operations
    return {
        **{f"{version}_seconds": each for version, each in seconds.items()},
        "speed_up": seconds["jax"] / seconds["jaxgpu"],
        "swapped_speed_up": seconds["jax"] / seconds["swapped"],
        "error": error,
        "kernel_calls": sum(entry.route != "jax" for entry in entries),
        **{
            f"{version}_temporary_bytes": each.memory_analysis().temp_size_in_bytes
            for version, each in compiled.items()
        },
        "met": all(seconds["jaxgpu"] <= (1 + NOISE) * seconds[peer] for peer in peers),
    }


def checked(name: str, results: Any, expected: Any, args: Any) -> float:
    """Returns the greatest distance of any result from JAX's, if none is too great."""
    errors = []
    has_halves = any(x.dtype.itemsize == 2 for x in jax.tree.leaves((args, results)))
    for got, wanted in zip(jax.tree.leaves(results), jax.tree.leaves(expected), strict=True):
        errors.append(float(distance(got, wanted)))
        if not errors[-1] <= (HALF_TOLERANCE if has_halves else TOLERANCE):
            raise SystemExit(f"{name} is wrong: {errors[-1]:.1e} from JAX")
    return max(errors)

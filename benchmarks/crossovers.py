"""This module checks the cost model of `accelerate`, by timing both sides of each of its choices.

A sweep times one operation at many shapes, in JAX and on our kernels, and notes which of the two
`accelerate` picks. Its thresholds are right if the side that it picks is never much the slower.
"""

import functools
import itertools
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import jaxgpu
from benchmarks.tables import Row
from benchmarks.throughput import distance
from jaxgpu._measure import recurrence_in_jax, seconds_per_call
from jaxgpu._rewrite.tuning import ALWAYS
from jaxgpu._runtime.devices import default_platform
from jaxgpu._runtime.tuning import tuned


def _larger_in_size(a: jax.Array, b: jax.Array) -> jax.Array:
    return jnp.where(abs(b) > abs(a), b, a)


OPERATIONS: dict[str, Callable[[jax.Array, jax.Array, int], jax.Array]] = {
    "cumsum": lambda x, gates, axis: jnp.cumsum(x, axis),
    "cumlogsumexp": lambda x, gates, axis: lax.cumlogsumexp(x, axis),
    "recurrence": lambda x, gates, axis: recurrence_in_jax(gates, x, axis),
    "compiled combine": lambda x, gates, axis: lax.associative_scan(_larger_in_size, x, axis=axis),
    "rfft and irfft": lambda x, gates, axis: jnp.fft.irfft(jnp.fft.rfft(x, axis=axis), axis=axis),
}
STEPS = (4, 12, 24, 48, 100, 400, 3000)
# A sweep takes arrays of about these many elements.
SIZES = {"cuda": (10_000, 400_000, 1_500_000, 12_000_000), "cpu": (100, 1000, 20_000, 1_000_000)}
# A timed call repeats the operation in a loop until it has covered this many elements, within
# these limits on the repeats.
COVERED = {"cuda": 10**8, "cpu": 10**6}
REPEATS = (4, 200)


def _repeats(size: int) -> int:
    return int(np.clip(COVERED[default_platform()] // size, *REPEATS))


def _looped(name: str, axis: int, neighbours: int, x: jax.Array, gates: jax.Array) -> jax.Array:
    """Repeats an operation, with elementwise code after it, or before and after it."""

    def step(_: int, h: jax.Array) -> jax.Array:
        y = OPERATIONS[name](h * 0.1 + x if neighbours > 1 else h, gates, axis)
        y = x + y * (0.1 / x.shape[axis]) if neighbours else y
        return lax.optimization_barrier(y)

    return lax.fori_loop(0, _repeats(x.size), step, x, unroll=4)


def _compile(function: Callable[..., Any], shape: tuple[int, int]) -> tuple[bool, dict[str, Any]]:
    """Returns whether `accelerate` takes the operation, and the executables of both sides."""
    args = [jax.ShapeDtypeStruct(shape, "float32")] * 2
    entries = jaxgpu.explain(jaxgpu.accelerate(function), *args).operations
    with tuned(ALWAYS):
        sides = {"jax": function, "kernels": jaxgpu.accelerate(function)}
        compiled = {side: jax.jit(f).lower(*args).compile() for side, f in sides.items()}
    return any(entry.route != "jax" for entry in entries), compiled


def sweep(name: str, axis: int, neighbours: int, sizes: Sequence[int] = ()) -> Row:
    function = functools.partial(_looped, name, axis, neighbours)
    shapes = [
        (size // steps, steps) if axis else (steps, size // steps)
        for steps, size in itertools.product(STEPS, sizes or SIZES[default_platform()])
        if size >= 2 * steps
    ]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        trials = list(pool.map(functools.partial(_compile, function), shapes))
    points = []
    for shape, (taken, compiled) in zip(shapes, trials, strict=True):
        gates = np.random.default_rng(0).uniform(0.5, 1, shape).astype("float32")
        args = jax.device_put([gates - 0.75, gates])
        calls = {side: functools.partial(each, *args) for side, each in compiled.items()}
        # Without the code after it, a repeated scan overflows.
        if neighbours and not (apart := distance(calls["kernels"](), calls["jax"]())) < 1e-4:
            raise SystemExit(f"shape {shape} is wrong: {apart:.1e} from JAX")
        seconds = seconds_per_call(calls, calls=1, rounds=7)
        chosen = seconds["kernels" if taken else "jax"]
        points.append(
            {
                "shape": "x".join(map(str, shape)),
                "taken": taken,
                **{f"{side}_seconds": t / _repeats(gates.size) for side, t in seconds.items()},
                "speed_up": seconds["jax"] / chosen,
                "against_kernels": seconds["kernels"] / chosen,
            }
        )
    return {"points": points}


SWEEPS = {
    f"crossover of {name} axis={axis} neighbours={neighbours}": functools.partial(
        sweep, name, axis, neighbours
    )
    for name, axis, neighbours in itertools.product(OPERATIONS, (1, 0), range(3))
}

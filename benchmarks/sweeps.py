"""This module times the scans over families of shapes, and reports the slowest shape of each."""

import functools
import statistics
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp

import jaxgpu
from benchmarks.throughput import floor_seconds, probe
from jaxgpu._measure import random_array, random_gates, seconds_per_call

Shape = tuple[int, ...]


def _violation(h: jax.Array, *args: jax.Array) -> jax.Array:
    """Returns how far `h` is from obeying each step of its scan, relative to its largest value."""
    before = jnp.pad(h[:, :-1], [(0, 0), (1, 0), (0, 0)])
    expected = (args[0] * before if len(args) == 2 else before) + args[-1]
    return jnp.abs(h - expected).max() / jnp.abs(h).max()


def _sweep(function: str, size: int, shapes: Sequence[Shape]) -> dict[str, Any]:
    """Scans axis 1 of float32 arrays. JAX's recurrences are left out as slow to compile."""
    pools = [random_array((size,), "float32")]
    scans = {"jaxgpu": jaxgpu.cumsum, "jax": jnp.cumsum}
    if function == "recurrence":
        pools, scans = (
            [random_gates((size,), "float32"), *pools],
            {"jaxgpu": jaxgpu.linear_recurrence},
        )

    def compiled(shape: Shape) -> dict[str, Any]:
        def make(*flat: jax.Array) -> list[jax.Array]:
            return [x[: shape[0] * shape[1] * shape[2]].reshape(shape) for x in flat]

        types = jax.eval_shape(make, *pools)
        parts = {name: (functools.partial(scan, axis=1), types) for name, scan in scans.items()}
        parts |= {"make": (make, pools), "check": (_violation, [types[0], *types])}
        return {name: jax.jit(f).lower(*args).compile() for name, (f, args) in parts.items()}

    with ThreadPoolExecutor() as pool:
        programs = list(pool.map(compiled, shapes))
    points = []
    for shape, program in zip(shapes, programs, strict=True):
        args = program["make"](*pools)
        h = jaxgpu.wait(program["jaxgpu"](*args))
        if not (violation := float(program["check"](h, *args))) < 2e-6:
            raise SystemExit(f"{function} of {shape} is wrong: a step is off by {violation:.1e}")
        calls = {name: functools.partial(program[name], *args) for name in scans}
        seconds = seconds_per_call(calls | {"probe": probe()}, rounds=3)
        floor = floor_seconds([args, h], seconds["probe"])
        speed_up = seconds["jax"] / seconds["jaxgpu"] if "jax" in scans else None
        points.append({"shape": shape, "floors": seconds["jaxgpu"] / floor, "speed_up": speed_up})
    worst = max(points, key=lambda point: point["floors"])
    return {
        "points": points,
        "median_floors": statistics.median(point["floors"] for point in points),
        "worst_floors": worst["floors"],
        "worst_shape": "x".join(map(str, worst["shape"])),
        "least_speed_up": min(point["speed_up"] for point in points) if "jax" in scans else None,
    }


_WIDTHS = range(1, 65)
_ODD = (101, 257, 1001, 1025, 4097, 8191, 16001, 16385, 48001, 65537, 1000003)
_BATCHES = (1, 2, 3, 5, 8, 9, 16, 33, 64, 95, 96, 128, 255, 256, 500, 1000)
# Each family maps a number of elements to shapes of the form (outer, length, inner).
_FAMILIES: dict[str, Callable[[int], list[Shape]]] = {
    "widths 1 to 64": lambda size: [(1, size // n, n) for n in _WIDTHS],
    "rows of 1 to 64": lambda size: [(size // n, n, 1) for n in _WIDTHS],
    "rows of odd lengths": lambda size: [(size // n, n, 1) for n in _ODD],
    "odd widths from 65": lambda size: [(1, size // n, n) for n in (65, 129, 513, *_ODD)],
    "batches of rows": lambda size: [(n, size // n - 1, 1) for n in _BATCHES],
    "batches of 64 columns": lambda size: [(n, size // n // 64 - 1, 64) for n in _BATCHES],
}

SWEEPS = {
    f"sweep {function}, {name}": functools.partial(_sweep, function, size, family(size))
    for function, size in (("cumsum", 2**27), ("recurrence", 2**26))
    for name, family in _FAMILIES.items()
}

"""This module times `lax.scan` loops under `accelerate`, over numbers of lanes and of steps.

The rival at each point is the same loop in JAX, with whichever `unroll` is fastest. The accelerated
loop has the default `unroll`. A short loop is also accelerated with `unroll=True`, which XLA can
fuse into one kernel by itself.
"""

import functools
import itertools
import os
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

import jaxgpu
from benchmarks.programs.common import normal
from benchmarks.tables import Row
from benchmarks.throughput import distance, floor_seconds, probe
from benchmarks.whole_programs import checked
from jaxgpu._measure import seconds_per_call, seconds_per_call_within

LANES = (1, 32, 1000, 32768, 10**6)
STEPS = (10, 100, 10**4, 10**6)
# A point's input and output together take at most this many bytes.
MOST_BYTES = 4 * 10**9
# A loop of up to `SHORT` steps is also unrolled whole. From `LONG` steps, a call takes JAX seconds,
# so only `unroll=8` is tried.
SHORT, LONG = 100, 10**6
# A call that lasts `SLOW_SECONDS` is timed only once, and any other repeats for `TURN_SECONDS`.
SLOW_SECONDS, TURN_SECONDS = 0.25, 0.03


def time_first(steps: int, unroll: int, start: Array, xs: Array) -> Array:
    # The step is a contraction, so the two sides' rounding errors do not grow apart.
    return lax.scan(lambda h, x: (jnp.tanh(0.9 * h + x),) * 2, start, xs, steps, unroll=unroll)[1]


def time_last(steps: int, unroll: int, start: Array, xs: Array) -> Array:
    return time_first(steps, unroll, start, xs.T).T


def final_carry(steps: int, unroll: int, start: Array) -> Array:
    return lax.scan(
        lambda h, _: (h + jnp.tanh(h) / steps, None), start, length=steps, unroll=unroll
    )[0]


def gradient(steps: int, unroll: int, start: Array, xs: Array) -> Array:
    return jax.grad(lambda xs: jnp.sum(time_first(steps, unroll, start, xs) ** 2))(xs)


class Point(NamedTuple):
    form: Callable[..., Array]
    lanes: int
    steps: int

    @property
    def name(self) -> str:
        return f"scan {self.form.__name__} lanes={self.lanes} steps={self.steps}"

    def arguments(self) -> list[Array]:
        start = normal(0, (self.lanes,))
        if self.form is final_carry:
            return [start]
        xs = normal(1, (self.steps, self.lanes))
        return [start, xs.T if self.form is time_last else xs]


class Side(NamedTuple):
    """A Side is one way to run a point's loop. An `unroll` of None unrolls the whole loop."""

    accelerated: bool
    unroll: int | None


OURS, OURS_UNROLLED = Side(True, 1), Side(True, None)


def _sides(steps: int) -> list[Side]:
    sides = [Side(False, 8), OURS]
    if steps < LONG:
        sides.append(Side(False, 1))
    return [*sides, Side(False, None), OURS_UNROLLED] if steps <= SHORT else sides


def _compile_side(point: Point, side: Side) -> tuple[Callable[..., Array], str]:
    """Returns a side's executable, and the routes of its loops."""
    function = functools.partial(point.form, point.steps, side.unroll or True)
    args, routes = jax.eval_shape(point.arguments), set()
    if side.accelerated:
        function = jaxgpu.accelerate(function)
        routes = {entry.route for entry in jaxgpu.explain(function, *args).operations}
    return jax.jit(function).lower(*args).compile(), " and ".join(sorted(routes)) or "jax"


def _compile_data(point: Point) -> Callable[[], list[Array]]:
    """Returns an executable that makes the arguments, and leaves the check in JAX's cache."""
    make = jax.jit(point.arguments).lower().compile()
    like_result = make()[-1]
    distance(like_result, like_result).block_until_ready()
    return make


@functools.cache
def _compiled(form: Callable[..., Array]) -> dict[Point, tuple[Future, dict[Side, Future]]]:
    """Compiles all the points of a form at once. A future keeps a failure to its own point."""
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return {
            point: (
                pool.submit(_compile_data, point),
                {side: pool.submit(_compile_side, point, side) for side in _sides(point.steps)},
            )
            for point in POINTS
            if point.form is form
        }


@functools.cache
def _probe_seconds() -> float:
    return seconds_per_call({"probe": probe()})["probe"]


def measure(point: Point) -> Row:
    make, sides = _compiled(point.form)[point]
    args = make.result()()
    calls = {side: functools.partial(each.result()[0], *args) for side, each in sides.items()}
    jax.block_until_ready(args)
    seconds, errors, expected = {}, [], None
    for side, call in calls.items():
        start = time.perf_counter()
        result = jaxgpu.wait(call())
        seconds[side] = time.perf_counter() - start
        expected = result if expected is None else expected  # The first side is JAX's.
        errors.append(checked(point.name, result, expected, args))
    for side, call in calls.items():
        if seconds[side] < SLOW_SECONDS:
            seconds[side] = seconds_per_call_within({"call": call}, TURN_SECONDS, True)["call"]
    rival = min((side for side in seconds if not side.accelerated), key=seconds.get)
    floor = floor_seconds([args, expected], _probe_seconds())
    unrolled = seconds.get(OURS_UNROLLED)
    return {
        "route": sides[OURS].result()[1],
        "error": max(errors),
        "jaxgpu_seconds": seconds[OURS],
        "jax_seconds": seconds[rival],
        "jax_unroll": rival.unroll or True,
        "speed_up": seconds[rival] / seconds[OURS],
        "unrolled_route": unrolled and sides[OURS_UNROLLED].result()[1],
        "unrolled_speed_up": unrolled and seconds[rival] / unrolled,
        "jaxgpu_floors": seconds[OURS] / floor,
        "jax_floors": seconds[rival] / floor,
    }


_GRID = [each for each in itertools.product(LANES, STEPS) if 8 * each[0] * each[1] <= MOST_BYTES]
POINTS = [
    *(Point(time_first, *each) for each in _GRID),
    # One lane is the same array either way, so its slowest point is not repeated.
    *(Point(time_last, *each) for each in _GRID if each != (1, LONG)),
    *(Point(final_carry, *each) for each in [(1, 10**4), (32768, 10**4), (10**6, 100)]),
    *(Point(gradient, *each) for each in [(32, 10**4), (32768, 1000), (10**6, 10)]),
]

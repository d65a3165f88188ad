"""This module times calls on the CPU, where one library's threads and memory can slow the next."""

import functools
import resource
import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import jax
import numpy as np

ROUNDS = 9
TURN_SECONDS = 0.015
# A sleep lasts a whole tick of the scheduler, since some systems count CPU time only at each tick.
SLEEP_SECONDS = 0.004
MOST_SLEEPS = 50


@dataclass(frozen=True)
class Timing:
    """A Timing holds the cost of one call."""

    seconds: float
    page_faults: float
    """Fresh memory can cost more than the arithmetic, above all in a virtual machine."""


def take_turns(calls: Mapping[str, Callable[[], object]]) -> dict[str, Timing]:
    """Returns each call's median timing over some rounds, in each of which it has one turn."""
    _settle_allocator()
    names = list(calls)
    turns: dict[str, list[Timing]] = {name: [] for name in names}
    for first in range(ROUNDS):
        for index in range(first, first + len(names)):
            name = names[index % len(names)]
            turns[name].append(_turn(calls[name]))
    return {
        name: Timing(
            statistics.median(turn.seconds for turn in own),
            statistics.median(turn.page_faults for turn in own),
        )
        for name, own in turns.items()
    }


def _turn(call: Callable[[], object]) -> Timing:
    """Repeats a call for `TURN_SECONDS`, and returns its median timing.

    Each result is awaited and dropped before the next call, which can then reuse its memory.
    """

    def complete() -> None:
        result = call()
        if isinstance(result, jax.Array):  # `jax.block_until_ready` is as slow as a small call.
            result.block_until_ready()
        elif isinstance(result, tuple | dict):
            jax.block_until_ready(result)

    _wait_for_idle_threads()
    complete()  # An untimed call wakes the library's threads, and warms the caches and the heap.
    faults, times = _page_faults(), [time.perf_counter()]
    while times[-1] - times[0] < TURN_SECONDS:
        complete()
        times.append(time.perf_counter())
    return Timing(float(np.median(np.diff(times))), (_page_faults() - faults) / (len(times) - 1))


def _wait_for_idle_threads() -> None:
    """Waits until thread pools stop spinning, which OpenMP's does milliseconds after its work."""
    for _ in range(MOST_SLEEPS):
        before = time.process_time()
        time.sleep(SLEEP_SECONDS)
        if time.process_time() - before < SLEEP_SECONDS / 10:
            return


@functools.cache
def _settle_allocator() -> None:
    """Puts the allocator in the state that it has in a long-running program, whatever ran before.

    glibc maps fresh pages for any allocation larger than all that it has freed, up to 32 MiB, so
    this frees one of that size.
    """
    np.empty(2**25 - 2**16, np.uint8)


def _page_faults() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt

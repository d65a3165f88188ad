"""Times calls on the CPU, where one contender's threads and memory can slow the next."""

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
NAP_SECONDS = 0.004  # some systems charge a running thread's time only at each tick
MOST_NAPS = 50


@dataclass(frozen=True)
class Timing:
    seconds: float
    page_faults: float
    """Of a call. Fresh memory can cost more than the arithmetic, above all in a virtual machine."""


def take_turns(calls: Mapping[str, Callable[[], object]]) -> dict[str, Timing]:
    """The medians over some rounds, in each of which every contender has a turn."""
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
    """Each result is awaited and dropped before the next call, which can then reuse its memory."""

    def complete() -> None:
        result = call()
        if isinstance(result, jax.Array):  # the general way takes as long as a small call
            result.block_until_ready()
        elif isinstance(result, tuple):
            jax.block_until_ready(result)

    _wait_for_idle_threads()
    complete()  # wakes its own threads, and takes over the caches and the heap
    faults, times = _page_faults(), [time.perf_counter()]
    while times[-1] - times[0] < TURN_SECONDS:
        complete()
        times.append(time.perf_counter())
    return Timing(float(np.median(np.diff(times))), (_page_faults() - faults) / (len(times) - 1))


def _wait_for_idle_threads() -> None:
    """Pools spin for a while after their work, OpenMP's for milliseconds."""
    for _ in range(MOST_NAPS):
        before = time.process_time()
        time.sleep(NAP_SECONDS)
        if time.process_time() - before < NAP_SECONDS / 10:
            return


@functools.cache
def _settle_allocator() -> None:
    """glibc maps fresh pages for any block larger than all it has freed, up to 32 MiB. Freeing one
    of that size gives every case the allocator of a long-running program, whatever ran before."""
    np.empty(2**25 - 2**16, np.uint8)


def _page_faults() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt

"""This module checks a case on the CPU, and measures its speed-up over JAX and other peers."""

import contextlib
import functools
import math
import platform
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
import scipy.fft
import scipy.signal
from jax import lax

import jaxgpu
from benchmarks import associative, cases, cpu_peers, oracles, selective, signals, throughput
from benchmarks.cpu_cases import Case
from benchmarks.cpu_timing import take_turns
from jaxgpu._measure import jitted
from jaxgpu._runtime.devices import cpu_target

# A timed loop has this many steps.
STEPS = 200


def describe_machine() -> dict[str, str]:
    return {
        "CPU": _processor(),
        "threads": str(cpu_peers.threads()),
        "instruction set": cpu_target().instruction_set,
        **cpu_peers.versions(),
    }


def measure(case: Case) -> dict[str, Any]:
    """Times whole jitted calls."""
    with _on_cpu(case):
        args = throughput.timed_arguments(case)
        row = {"route": _route(case, throughput.timed_functions(case)[0], args)}
        calls, results, row["error"] = _checked(case, args)
        # On a small case, a peer outside JAX would show only what a call of `jit` costs.
        if case.group != "cpu-small":
            for name, peer in cpu_peers.find(case, args, jax.tree.leaves(results)[0]).items():
                throughput.require_near(case, name, results, peer.result())
                calls[name] = peer.call
        del results
        return row | _timed(calls, case.target)


def measure_selective(case: selective.Case) -> dict[str, Any]:
    """Times a selective scan beside the fastest of JAX's forms."""
    with _on_cpu(case):
        arrays = selective.arguments(case)
        route = _route(case, case.ours, [arrays])
        calls, _, row = selective.checked(case, arrays)
        return {"route": route, **row, **_timed(calls, case.target.factor)}


def measure_signal(case: signals.Case) -> dict[str, Any]:
    """Times a function beside SciPy's, which gets its coefficients in the signal's precision."""
    with _on_cpu(case), scipy.fft.set_workers(cpu_peers.threads()):
        arrays = signals.arguments(case)
        route = _route(case, case.ours, [arrays])
        calls, _, expected, row = signals.checked(case, arrays)
        given = case.narrow_coefficients, np.array(arrays["x"])
        calls["scipy.signal"] = functools.partial(case.call, scipy.signal, *given)
        row["scipy_error"] = signals.peer_error(case, calls["scipy.signal"](), expected)
        row |= _timed(calls, case.target.factor, rival=("SciPy", "scipy.signal"))
        return {"route": route, **row}


def measure_in_loop(case: Case) -> dict[str, Any]:
    """Times one step `h = x + c * f(h)` of a `fori_loop`, which leaves out Python's overhead."""
    with _on_cpu(case):
        args = case.arguments()
        row = {"route": _route(case, case.ours, args), "error": _checked(case, args)[2]}
        calls = {"jaxgpu": _looped(case, case.ours, args), "jax": _looped(case, case.in_jax, args)}
        throughput.require_near(case, "JAX's loop", calls["jaxgpu"](), calls["jax"]())
        return row | _timed(calls, case.target, STEPS)


def _looped(case: Case, function: Callable[..., Any], args: list[Any]) -> Callable[[], Any]:
    # The result of each step becomes the argument at this position in the next step.
    fed = int(isinstance(case, cases.Case) and case.function == "recurrence")
    # This factor makes the step a contraction, so values stay finite and rounding errors fade.
    c = 0.5 / math.prod(case.shape[axis] for axis in case.axes)

    def loop(*args: jax.Array) -> jax.Array:
        def step(_: jax.Array, h: jax.Array) -> jax.Array:
            return args[fed] + c * function(*args[:fed], h, *args[fed + 1 :])

        return lax.fori_loop(0, STEPS, step, args[fed])

    return jitted(loop, *args)


@contextlib.contextmanager
def _on_cpu(case: throughput.Timed) -> Iterator[None]:
    with jax.default_device(jax.devices("cpu")[0]), throughput.precision(case):
        yield


def _route(case: throughput.Timed, function: Callable[..., Any], args: list[Any]) -> str:
    entries = jaxgpu.explain(function, *args, target="cpu").operations
    taken = "; ".join(f"{entry.route}: {entry.reason}" for entry in entries)
    # A call that the cost model hands to XLA is timed as a user would get it.
    weighed = (each.route == "cpu" or each.reason.startswith("XLA is faster") for each in entries)
    if not entries or not all(weighed):
        raise SystemExit(f"{case.name} does not run the CPU's kernels ({taken})")
    return taken


def _checked(case: Case, args: list[Any]) -> tuple[dict[str, Callable[[], Any]], Any, float]:
    error_of = oracles.error if isinstance(case, cases.Case) else type(case).error
    tolerance = case.allowed_error if isinstance(case, associative.Case) else None
    return throughput.checked(case, args, error_of, tolerance=tolerance)


def _timed(
    calls: dict[str, Callable[[], Any]],
    target: float,
    steps: int = 1,
    rival: tuple[str, str] = ("JAX", "jax"),
) -> dict[str, Any]:
    """Times the calls. The target is a speed-up over `rival`, which is a label and a call's key."""
    timings = take_turns(calls)
    seconds = {name: timing.seconds / steps for name, timing in timings.items()}
    speed_ups = {name: seconds[name] / seconds["jaxgpu"] for name in calls if name != "jaxgpu"}
    return {
        "seconds": seconds,
        "page_faults": {name: timing.page_faults for name, timing in timings.items()},
        "speed_ups": speed_ups,
        "target": target,
        "target_unit": f"x {rival[0]}" + " and 1x lax.scan" * ("scan" in calls),
        "met": speed_ups[rival[1]] >= target and speed_ups.get("scan", 1) >= 1,
    }


def _processor() -> str:
    with contextlib.suppress(OSError):
        if named := re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text()):
            return named[1]
    return platform.processor() or platform.machine()

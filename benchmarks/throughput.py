"""Times a case as a multiple of its memory floor.

The floor is the time that the case's input and output bytes would take at the bandwidth of a jitted
`x + 1` on 512 MiB.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxgpu
from benchmarks.cases import Case
from jaxgpu._measure import jitted, precise, random_array, relative_error, seconds_per_call

PROBE_BYTES = 2**29
CHECKED_ELEMENTS = 2**19  # at each end of the batch, against the oracle


@functools.cache
def probe() -> Callable[[], Any]:
    return jitted(lambda x: x + 1, random_array((PROBE_BYTES // 4,), "float32"))


def bandwidth(probe_seconds: float) -> float:
    return 2 * PROBE_BYTES / probe_seconds


@jax.jit
def distance(got: jax.Array, expected: jax.Array) -> jax.Array:
    """The relative L2 error, on the device."""
    return jnp.linalg.norm(got - expected) / jnp.linalg.norm(expected)


def measure(case: Case) -> dict[str, Any]:
    ours, theirs, oracle = case.callables()
    add_one = probe()
    with jax.enable_x64(np.finfo(case.dtype).bits == 64):
        x = random_array(case.shape, case.dtype)
        calls = {"jaxgpu": jitted(ours, x), "jax": jitted(theirs, x), "probe": add_one}
        y = jaxgpu.wait(calls["jaxgpu"]())
        error = _check(case, x, y, calls["jax"](), oracle)
        (entry,) = jaxgpu.explain(ours, x).operations
        seconds = seconds_per_call(calls)
    floor = (x.nbytes + y.nbytes) / bandwidth(seconds["probe"])
    multiple, speed_up = seconds["jaxgpu"] / floor, seconds["jax"] / seconds["jaxgpu"]
    return {
        "case": case.name,
        "route": f"{entry.route}: {entry.reason}",
        "error": error,
        "jaxgpu_seconds": seconds["jaxgpu"],
        "jax_seconds": seconds["jax"],
        "bytes_per_second": bandwidth(seconds["probe"]),
        "jaxgpu_floors": multiple,
        "jax_floors": seconds["jax"] / floor,
        "speed_up": speed_up,
        "target": case.target,
        "met": None if case.target is None else multiple <= case.target and speed_up >= 0.95,
    }


def _check(case: Case, x: Any, y: Any, from_jax: Any, oracle: Callable[[Any], Any]) -> float:
    """Checks the ends of the batch against the oracle, and all of it against JAX."""
    batch_axes = [i for i in range(x.ndim) if i != case.options.get("axis", -1) % x.ndim]
    samples = [(x, y)]
    if batch_axes:
        axis = max(batch_axes, key=lambda i: x.shape[i])
        count = max(1, CHECKED_ELEMENTS * x.shape[axis] // x.size)
        ends = [(slice(None),) * axis + (end,) for end in (slice(count), slice(-count, None))]
        samples = [(x[end], y[end]) for end in ends]
    error = max(relative_error(b, oracle(precise(a))) for a, b in samples)
    apart = float(distance(y, from_jax))
    # JAX's own long sums are the less accurate side of this comparison.
    if not (error <= case.tolerance and apart <= 100 * case.tolerance):
        raise SystemExit(f"{case.name} is wrong: {error:.1e} from the oracle, {apart:.1e} from JAX")
    return error

"""Times a case as a multiple of its memory floor.

The floor is the time that the case's input and output bytes would take at the bandwidth of a jitted
`x + 1` on 512 MiB.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

import jaxgpu
from benchmarks import peers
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
    got, expected = (x.astype(jnp.promote_types(x.dtype, "float32")) for x in (got, expected))
    return jnp.linalg.norm(got - expected) / jnp.linalg.norm(expected)


def nbytes(tree: Any) -> int:
    return sum(leaf.nbytes for leaf in jax.tree.leaves(tree))


def with_vjp(function: Callable[..., Any]) -> Callable[..., Any]:
    def both(*args: jax.Array) -> Any:
        value, pull_back = jax.vjp(function, *args[:-1])
        return value, pull_back(args[-1])

    return both


def measure(case: Case) -> dict[str, Any]:
    ours, theirs, oracle = case.callables()
    add_one = probe()
    with jax.enable_x64(case.dtype in ("float64", "complex128")):
        args = operands = case.arguments()
        (entry,) = jaxgpu.explain(ours, *args).operations
        if case.vjp:
            ours, theirs = with_vjp(ours), with_vjp(theirs)
            args = [*args, random_array(case.shape, case.dtype, seed=3)]
        calls = {"jaxgpu": jitted(ours, *args), "jax": jitted(theirs, *args), "probe": add_one}
        results = jaxgpu.wait(calls["jaxgpu"]())
        error = _check(case, operands, results, calls["jax"](), oracle)
        if (cub := peers.cub(case, args[0])) is not None:
            _require_near(case, "CUB", results, jnp.from_dlpack(cub().array))
            calls["cub"] = cub
        temporary = jax.jit(ours).lower(*args).compile().memory_analysis().temp_size_in_bytes
        seconds = seconds_per_call(calls)
    floor = nbytes([args, results]) / bandwidth(seconds["probe"])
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
        "cub_floors": seconds["cub"] / floor if cub else None,
        "speed_up": speed_up,
        "temporary_share": temporary / nbytes(args),
        "target": case.target,
        "met": None if case.target is None else multiple <= case.target and speed_up >= 0.95,
    }


def _check(case: Case, args: Any, results: Any, from_jax: Any, oracle: Callable[..., Any]) -> float:
    """Checks the ends of the batch against the oracle, and every result against JAX's."""
    y = jax.tree.leaves(results)[0]
    batch_axes = [i for i in range(y.ndim) if i != case.axis]
    # The oracle of a recurrence is a Python loop, so it takes only the start of a lone one.
    ends = [(slice(CHECKED_ELEMENTS if case.function == "recurrence" else None),)]
    if batch_axes:
        axis = max(batch_axes, key=lambda i: y.shape[i])
        count = max(1, CHECKED_ELEMENTS * y.shape[axis] // y.size)
        ends = [(slice(None),) * axis + (end,) for end in (slice(count), slice(-count, None))]

    def part(x: jax.Array, end: tuple[slice, ...]) -> Any:
        return precise((jnp.broadcast_to(x, y.shape) if case.shared_gate else x)[end])

    error = max(relative_error(y[end], oracle(*(part(x, end) for x in args))) for end in ends)
    if not error <= case.tolerance:
        raise SystemExit(f"{case.name} is wrong: {error:.1e} from the oracle")
    _require_near(case, "JAX", results, from_jax)
    return error


def _require_near(case: Case, peer: str, results: Any, theirs: Any) -> None:
    # Their long sums, and their sums in half precision, are the less accurate side.
    limit = min(100 * case.tolerance, 0.05)
    for apart in map(float, jax.tree.leaves(jax.tree.map(distance, results, theirs))):
        if not apart <= limit:
            raise SystemExit(f"{case.name} is wrong: {apart:.1e} from {peer}")

"""This module checks a case, and times it on the GPU as a multiple of its memory floor.

The floor is the time that the case's input and output bytes would take at the bandwidth of a jitted
`x + 1` on 512 MiB. That call is named the probe.
"""

import functools
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Protocol

import jax
import jax.numpy as jnp

import jaxgpu
from benchmarks import oracles, peers
from benchmarks.cases import Case
from jaxgpu._measure import jitted, random_array, seconds_per_call

PROBE_BYTES = 2**29


@dataclass(frozen=True)
class SpeedUp:
    """A SpeedUp is a target that counts in JAX's speed, whereas a plain number counts in floors."""

    factor: float


@dataclass(frozen=True)
class Milliseconds:
    """A Milliseconds is a target that gives the longest time of a call on an H100."""

    limit: float


Target = float | SpeedUp | Milliseconds


class Timed(Protocol):
    """This protocol lists what `compare` needs of a case."""

    name: str
    dtype: str
    vjp: bool
    target: Target
    ours: Callable[..., Any]
    in_jax: Callable[..., Any] | None

    def arguments(self) -> list[jax.Array]: ...


@functools.cache
def probe() -> Callable[[], Any]:
    return jitted(lambda x: x + 1, random_array((PROBE_BYTES // 4,), "float32"))


def bandwidth(probe_seconds: float) -> float:
    return 2 * PROBE_BYTES / probe_seconds


def floor_seconds(arrays: Any, probe_seconds: float) -> float:
    return nbytes(arrays) / bandwidth(probe_seconds)


@jax.jit
def distance(got: jax.Array, expected: jax.Array) -> jax.Array:
    """Computes the relative L2 error on the device, or the share of integers that differ."""
    if not jnp.issubdtype(got.dtype, jnp.inexact):
        return jnp.mean(got != expected)
    got, expected = (x.astype(jnp.promote_types(x.dtype, "float32")) for x in (got, expected))
    return jnp.linalg.norm(got - expected) / jnp.linalg.norm(expected)


def nbytes(tree: Any) -> int:
    return sum(leaf.nbytes for leaf in jax.tree.leaves(tree))


def with_vjp(function: Callable[..., Any]) -> Callable[..., Any]:
    def both(*args: jax.Array) -> Any:
        value, pull_back = jax.vjp(function, *args[:-1])
        return value, pull_back(args[-1])

    return both


def route(function: Callable[..., Any], *args: Any) -> str:
    entries = jaxgpu.explain(function, *args).operations
    return "; ".join(f"{entry.route}: {entry.reason}" for entry in entries)


def precision(case: Timed) -> AbstractContextManager[Any]:
    """Returns the context in which to make a case's arguments and call its functions."""
    return jax.enable_x64(case.dtype in ("float64", "complex128"))


def timed_functions(case: Timed) -> tuple[Callable[..., Any], Callable[..., Any] | None]:
    """Returns jaxgpu's function and JAX's, each with its vjp if the case asks for that."""
    ours, theirs = case.ours, case.in_jax
    return (with_vjp(ours), theirs and with_vjp(theirs)) if case.vjp else (ours, theirs)


def timed_arguments(case: Timed) -> list[Any]:
    """Returns the case's arguments, followed by a cotangent if the case has a vjp."""
    args = case.arguments()
    if not case.vjp:
        return args
    values, tree = jax.tree.flatten(jax.eval_shape(case.ours, *args))
    cotangents = [random_array(y.shape, y.dtype, seed) for seed, y in enumerate(values, 3)]
    return [*args, tree.unflatten(cotangents)]


def operands(case: Timed, args: list[Any]) -> list[Any]:
    """Returns the timed arguments without the cotangent."""
    return args[:-1] if case.vjp else args


def prepare(case: Timed) -> tuple[Callable[..., Any], Callable[..., Any] | None, list[Any]]:
    """Returns jaxgpu's function, JAX's and their arguments, as they are timed."""
    return *timed_functions(case), timed_arguments(case)


def measure(case: Case) -> dict[str, Any]:
    try:
        return compare(case, oracles.error, peers.find)
    finally:
        peers.release()


def checked(
    case: Timed,
    args: list[Any],
    error_of: Callable[..., float],
    *,
    tolerance: float | None = None,
    jax_matmuls: bool = False,
) -> tuple[dict[str, Callable[[], Any]], Any, float]:
    """Checks a case, and returns the calls to time, jaxgpu's results and their error.

    The error is `error_of(case, operands, value)`. If a `tolerance` is given, `error_of` gets all
    the timed arguments and results instead, cotangents included. `jax_matmuls` says that JAX chains
    products of small matrices, which in TF32 are too inexact to compare jaxgpu's results with.
    """
    ours, theirs = timed_functions(case)
    calls = {"jaxgpu": jitted(ours, *args)}
    results = jaxgpu.wait(calls["jaxgpu"]())
    y = jax.tree.leaves(results)[0]
    error = error_of(case, args, results) if tolerance else error_of(case, operands(case, args), y)
    require_right(case, error, tolerance or _tolerance(y.dtype))
    if theirs:
        calls["jax"] = jitted(theirs, *args)
    if theirs and not jax_matmuls:
        require_near(case, "JAX", results, calls["jax"](), tolerance)
    return calls, results, error


def compare(
    case: Timed,
    error_of: Callable[..., float],
    find_peer: Callable[..., peers.Peer | None] = lambda case, x: None,
    **checks: Any,
) -> dict[str, Any]:
    """Times a case, once `checked` has passed it and its peer agrees."""
    add_one = probe()
    with precision(case):
        ours, _, args = prepare(case)
        taken = route(case.ours, *operands(case, args))
        calls, results, error = checked(case, args, error_of, **checks)
        if peer := find_peer(case, args[0]):
            require_near(case, peer.name, jax.tree.leaves(results)[0], peer.result())
            calls[peer.name.lower()] = peer
        temporary = jax.jit(ours).lower(*args).compile().memory_analysis().temp_size_in_bytes
        seconds = seconds_per_call(calls | {"probe": add_one})
    return {
        "case": case.name,
        "route": taken,
        "error": error,
        "peer_library": peer.library.name if peer else None,
        "temporary_share": temporary / nbytes(args),
        **figures(case, {name: seconds[name] for name in [*calls, "probe"]}, [args, results]),
    }


def figures(case: Timed, seconds: dict[str, float], arrays: Any) -> dict[str, Any]:
    """Returns what follows from the times of a case and the probe. The floor counts `arrays`."""
    floor = floor_seconds(arrays, seconds["probe"])
    floors = {name: each / floor for name, each in seconds.items()}
    speed_up = seconds["jax"] / seconds["jaxgpu"] if "jax" in seconds else None
    return {
        "jaxgpu_seconds": seconds["jaxgpu"],
        "jax_seconds": seconds.get("jax"),
        "bytes_per_second": bandwidth(seconds["probe"]),
        **{f"{name}_floors": floors.get(name) for name in ("jaxgpu", "jax", "cufft", "cub")},
        "speed_up": speed_up,
        **_verdict(case.target, seconds["jaxgpu"], floors["jaxgpu"], speed_up),
    }


def _verdict(
    target: Target, seconds: float, floors: float, speed_up: float | None
) -> dict[str, Any]:
    if isinstance(target, Milliseconds):
        return {"target": target.limit, "target_unit": " ms", "met": 1e3 * seconds <= target.limit}
    if isinstance(target, SpeedUp):
        return {"target": target.factor, "target_unit": "x JAX", "met": speed_up >= target.factor}
    return {"target": target, "met": floors <= target and (speed_up is None or speed_up >= 0.95)}


def _tolerance(dtype: Any) -> float:
    """Returns a loose limit on a result's relative L2 error. The tests hold the exact limits."""
    if not jnp.issubdtype(dtype, jnp.inexact):
        return 0
    info = jnp.finfo(dtype)
    return float(info.eps) * (0.5 if info.bits == 16 else 16)


def require_right(case: Timed, error: float, tolerance: float) -> None:
    if not error <= tolerance:
        raise SystemExit(f"{case.name} is wrong: {error:.1e} from the oracle")


def require_near(
    case: Timed, peer: str, results: Any, theirs: Any, tolerance: float | None = None
) -> None:
    for got, expected in zip(jax.tree.leaves(results), jax.tree.leaves(theirs), strict=True):
        # The limit is wide because a peer's long or half-precision sums are the less accurate.
        limit = min(100 * _tolerance(got.dtype), 0.05)
        if limit and tolerance:  # Integers must still be exact.
            limit = max(limit, 2 * tolerance)
        if not (apart := float(distance(got, expected))) <= limit:
            raise SystemExit(f"{case.name} is wrong: {apart:.1e} from {peer}")

"""This module times costs that do not grow with memory traffic: small calls and compilation."""

import contextlib
import functools
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp
from jax import lax

import jaxgpu
from benchmarks.programs import PROGRAMS, at_full_size
from benchmarks.throughput import with_vjp
from jaxgpu._compile import cache, nvrtc
from jaxgpu._measure import (
    jitted,
    random_array,
    random_gates,
    recurrence_in_jax,
    relative_error,
    seconds_per_call,
)

# A timed loop has this many steps.
STEPS = 1000


def _filter_step(library: Any) -> tuple[Callable[[Any], Any], Any]:
    # Pure phases keep the values the same size from step to step.
    response = jnp.exp(1j * random_array((1024,), "float32", seed=1))
    x = random_array((64, 1024), "complex64")
    fft = jnp.fft if library is jnp else library
    return lambda x: fft.ifft(fft.fft(x) * response), x


def _scan_step(shape: tuple[int, int], library: Any) -> tuple[Callable[[Any], Any], Any]:
    # The step is a contraction, so the two libraries' rounding errors do not grow apart.
    x = random_array(shape, "float32")
    return lambda h: x + library.cumsum(h, axis=1) * (0.5 / shape[1]), x


def _bare_scan_step(shape: tuple[int, int], library: Any) -> tuple[Callable[[Any], Any], Any]:
    # Integers wrap around, so the step needs no other arithmetic.
    return lambda h: library.cumsum(h, axis=1), random_array(shape, "int32")


def _recurrence_step(shape: tuple[int, int], library: Any) -> tuple[Callable[[Any], Any], Any]:
    a, x = random_gates(shape, "float32"), random_array(shape, "float32")
    scan = recurrence_in_jax if library is jnp else library.linear_recurrence
    return lambda h: x + scan(a, h, axis=1) * (0.5 / shape[1]), x


def _loop(make_step: Callable[[Any], tuple[Any, Any]], target: float) -> dict[str, Any]:
    def looped(library: Any) -> Callable[[], Any]:
        step, start = make_step(library)
        return jitted(lambda x: lax.fori_loop(0, STEPS, lambda _, x: step(x), x, unroll=10), start)

    calls = {"jaxgpu": looped(jaxgpu), "jax": looped(jnp)}
    if not (apart := relative_error(calls["jaxgpu"](), calls["jax"]())) < 1e-3:
        raise SystemExit(f"the loop's result is {apart:.1e} away from JAX's")
    seconds = seconds_per_call(calls, calls=2)
    speed_up = seconds["jax"] / seconds["jaxgpu"]
    return {
        "jaxgpu_seconds": seconds["jaxgpu"] / STEPS,
        "jax_seconds": seconds["jax"] / STEPS,
        "speed_up": speed_up,
        "target": target,
        "met": speed_up >= target,
    }


@contextlib.contextmanager
def _empty_cache() -> Iterator[None]:
    with (
        tempfile.TemporaryDirectory() as directory,
        mock.patch.dict(os.environ, JAXGPU_CACHE_DIR=directory),
    ):
        jaxgpu.clear_cache()
        yield


def _forget_plans() -> None:
    """Empties every cache of the planners, so that they start as they do in a new process."""
    for name, module in list(sys.modules.items()):
        if name.startswith(("jaxgpu._fft.", "jaxgpu._conv.", "jaxgpu._scan.", "jaxgpu._loop.")):
            for value in vars(module).values():
                if hasattr(value, "cache_clear") and value.__module__ == name:
                    value.cache_clear()


def causal_conv(u: jax.Array) -> jax.Array:
    return jaxgpu.fftconvolve(u, u[:1], "causal", axes=-1)


def _compile(function: Callable[..., Any], dtype: str, shape: tuple[int, ...]) -> dict[str, Any]:
    """Times tracing and lowering, which includes NVRTC and the cache, but not XLA."""

    def lower(plan_again: bool) -> float:
        jax.clear_caches()
        cache._memory.clear()
        if plan_again:
            _forget_plans()
        start = time.perf_counter()
        jax.jit(function).lower(jax.ShapeDtypeStruct(shape, dtype))
        return time.perf_counter() - start

    nvrtc.load()
    with _empty_cache(), jax.enable_x64(dtype == "complex128"):
        cold = lower(plan_again=True)
        kernels = jaxgpu.cache_info().compilations
        from_disk = statistics.median(lower(plan_again=False) for _ in range(5))
        with_planning = statistics.median(lower(plan_again=True) for _ in range(5))
    return {
        "kernels": kernels,
        "cold_seconds": cold,
        "disk_seconds": from_disk,
        "disk_and_plan_seconds": with_planning,
        "met": cold <= 1.5 and from_disk <= 0.02 * kernels,
    }


def _seconds_to_compile(function: Callable[..., Any], args: Sequence[Any]) -> float:
    jax.clear_caches()
    cache._memory.clear()
    _forget_plans()
    start = time.perf_counter()
    jax.jit(function).lower(*args).compile()
    return time.perf_counter() - start


def compile_both(
    ours: Callable[..., Any], theirs: Callable[..., Any], args: Sequence[Any]
) -> dict[str, Any]:
    """Times everything up to an executable, XLA included, with an empty cache of kernels."""
    nvrtc.load()
    with _empty_cache():
        mine, jaxs = (_seconds_to_compile(function, args) for function in (ours, theirs))
    return {"jaxgpu_seconds": mine, "jax_seconds": jaxs, "target": 1.0, "met": mine <= 1.0}


def _compile_program(name: str) -> dict[str, Any]:
    """Times a whole program with an empty cache of kernels, and then with a full one on disk."""
    function, args = at_full_size(name)
    _seconds_to_compile(function, args)  # XLA times its own kernels once in each process.
    nvrtc.load()
    with _empty_cache():
        cold, warm = (_seconds_to_compile(jaxgpu.accelerate(function), args) for _ in range(2))
    jaxs = _seconds_to_compile(function, args)
    met = cold <= jaxs + 3 and warm <= jaxs + 0.3
    return {"jaxgpu_seconds": cold, "disk_seconds": warm, "jax_seconds": jaxs, "met": met}


def _compile_gradient(shape: tuple[int, ...]) -> dict[str, Any]:
    scans = jaxgpu.linear_recurrence, recurrence_in_jax
    ours, theirs = (with_vjp(functools.partial(scan, axis=1)) for scan in scans)
    return compile_both(ours, theirs, [jax.ShapeDtypeStruct(shape, "float32")] * 3)


LOOPS = {
    "loop ifft(fft(x) * c) complex64 64x1024": functools.partial(_loop, _filter_step, 2.0),
    **{
        f"loop {name} {rows}x{length}": functools.partial(
            _loop, functools.partial(step, (rows, length)), 1.0
        )
        for name, step in [
            ("cumsum(h) int32", _bare_scan_step),
            ("x + c * cumsum(h) float32", _scan_step),
            ("x + c * recurrence(a, h) float32", _recurrence_step),
        ]
        for rows, length in [(128, 64), (1024, 16)]
    },
}

COMPILATIONS = {
    f"compile {function.__name__} {dtype} {length}": functools.partial(
        _compile, function, dtype, (8, length)
    )
    for function, dtype, length in [
        *((jaxgpu.fft, "complex64", n) for n in (16, 1000, 1024, 16384, 1009, 2**20, 1000003)),
        (jaxgpu.fft, "complex128", 8192),
        *((causal_conv, "float32", n) for n in (1024, 8192)),
        (jaxgpu.cumsum, "float32", 2**24),
    ]
}

PROGRAM_COMPILATIONS = {
    f"compile {name}": functools.partial(_compile_program, name) for name in PROGRAMS
}

GRADIENTS = {
    f"compile recurrence float32 {'x'.join(map(str, shape))} with vjp": functools.partial(
        _compile_gradient, shape
    )
    for shape in [(8, 64, 2048), (8, 4096, 2048), (1, 2**26, 1)]
}

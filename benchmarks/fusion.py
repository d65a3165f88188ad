"""This benchmark asks whether fusion pays, on single operations of many shapes.

Each case is one of jaxgpu's functions with a little code before and after it. It is timed under
`accelerate`, which fuses that code, and without, where XLA runs it. A ratio below 1 is a fault in
the cost model of jaxgpu/_rewrite/fusion.
"""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxgpu
from benchmarks.programs.common import normal
from benchmarks.tables import Row
from benchmarks.throughput import distance
from jaxgpu._measure import seconds_per_call

_OPERANDS = 6
_DOUBLES = ("float64", "complex128")
Case = tuple[Callable[..., Any], tuple[int, ...], str]


def weighted(operation: Callable[..., Any], x: jax.Array, w: jax.Array, *_: jax.Array) -> jax.Array:
    return jnp.abs(operation(x * w)) ** 2


def shifted(operation: Callable[..., Any], x: jax.Array, w: jax.Array, *_: jax.Array) -> jax.Array:
    return jnp.fft.fftshift(operation(jnp.fft.ifftshift(x, -1)), -1)


def gated(operation: Callable[..., Any], x: jax.Array, w: jax.Array, *_: jax.Array) -> jax.Array:
    return operation(jnp.tanh(x) * w) * jax.nn.sigmoid(w) + x


def crowded(operation: Callable[..., Any], *arrays: jax.Array) -> jax.Array:
    return operation(sum(x * w for x, w in zip(arrays[::2], arrays[1::2], strict=True)))


def transposed(operation: Callable[..., Any], x: jax.Array, *_: jax.Array) -> jax.Array:
    return operation(x.mT).mT * 2


def gathered(operation: Callable[..., Any], x: jax.Array, *_: jax.Array) -> jax.Array:
    order = np.random.default_rng(0).permutation(x.shape[-1])
    return operation(x[..., order])


def smoothed(x: jax.Array) -> jax.Array:
    size = 2 * x.shape[-1]
    spectrum = jaxgpu.rfft(x, size) * jaxgpu.rfft(1 / (1 + jnp.arange(x.shape[-1])), size)
    return jaxgpu.irfft(spectrum)[..., : x.shape[-1]]


def filtered(axes: tuple[int, ...], x: jax.Array, w: jax.Array, *_: jax.Array) -> jax.Array:
    response = w[:1] if x.ndim > len(axes) and 0 not in axes else w
    if jnp.iscomplexobj(x):
        return jaxgpu.ifftn(jaxgpu.fftn(x, axes=axes) * response, axes=axes)
    spectrum = jaxgpu.rfftn(x, axes=axes) * jaxgpu.rfftn(response, axes=axes)
    return jaxgpu.irfftn(spectrum, [x.shape[axis] for axis in axes], axes)


def _cases() -> dict[str, Case]:
    rows = [
        (2**21, 8),
        (2**18, 60),
        (2**16, 256),
        (16000, 1009),
        (1024, 16384),
        (64, 100003),
        (2, 2**23),
    ]
    first, both = {"axis": 0}, (-2, -1)
    table: list[tuple[Callable[..., Any], str, Any, str, list[tuple[int, ...]]]] = [
        (weighted, "fft", jaxgpu.fft, "complex64", [*rows, (4, 64), (256, 1024)]),
        (weighted, "fft", jaxgpu.fft, "complex128", [(8192, 1024)]),
        (weighted, "fft axis 0", partial(jaxgpu.fft, **first), "complex64", [(4096, 4099)]),
        (weighted, "rfft", jaxgpu.rfft, "float32", [(2**20, 32), (2**15, 1001), (32, 2**20)]),
        (
            weighted,
            "irfft",
            jaxgpu.irfft,
            "complex64",
            [(2**19, 33), (2**13, 2049), (8, 2**21 + 1)],
        ),
        (weighted, "dct", jaxgpu.dct, "float32", [(2**21, 8), (2**15, 1024)]),
        (weighted, "fft2", jaxgpu.fft2, "complex64", [(16384, 32, 32), (4096, 4096), (8192, 8192)]),
        (crowded, "fft", jaxgpu.fft, "complex64", [(2**18, 47), (2**14, 1024), (512, 24000)]),
        (
            transposed,
            "fft",
            jaxgpu.fft,
            "complex64",
            [(64, 256, 1024), (4096, 4099), (8192, 1000, 2)],
        ),
        (transposed, "rfft", jaxgpu.rfft, "float32", [(64, 512, 1024), (16, 2048, 1000)]),
        (transposed, "irfft", jaxgpu.irfft, "complex64", [(64, 513, 512)]),
        (transposed, "dct", jaxgpu.dct, "float32", [(64, 512, 1024)]),
        (transposed, "convolution", smoothed, "float32", [(64, 512, 1024), (16, 2048, 1024)]),
        (gathered, "fft", jaxgpu.fft, "complex64", [(2**14, 1024), (16, 2**20)]),
        (gathered, "cumsum", partial(jaxgpu.cumsum, axis=-1), "float32", [(2**15, 1024), (2**25,)]),
        (shifted, "fft", jaxgpu.fft, "complex64", [(2**19, 33), (2**14, 1000)]),
        (shifted, "fft2", jaxgpu.fft2, "complex64", [(64, 511, 511), (512, 512)]),
        (
            gated,
            "cumsum",
            partial(jaxgpu.cumsum, axis=-1),
            "float32",
            [(2**25,), (2**20, 33), (64, 100), (2**15, 1001)],
        ),
        (gated, "cumsum", partial(jaxgpu.cumsum, axis=-1), "bfloat16", [(2**13, 4096)]),
        (gated, "cumsum", partial(jaxgpu.cumsum, axis=-1), "float64", [(2**12, 4096)]),
        (
            gated,
            "cumsum axis 0",
            partial(jaxgpu.cumsum, **first),
            "float32",
            [(2**15, 1001), (2**23, 3), (16, 2**21)],
        ),
        (filtered, "rows", (-1,), "complex64", [(2**18, 64), (16000, 1009), (16, 2**20)]),
        (filtered, "rows", (-1,), "float32", [(2**15, 1001), (2**13, 4096), (32, 2**20)]),
        (filtered, "columns", (0,), "complex64", [(4096, 4096)]),
        (filtered, "planes", both, "float32", [(8192, 64, 64), (128, 512, 512), (4096, 4096)]),
        (filtered, "cubes", (0, 1, 2), "complex64", [(256, 256, 256)]),
    ]
    return {
        f"{form.__name__} {name} {dtype} {'x'.join(map(str, shape))}": (
            partial(form, operation),
            shape,
            dtype,
        )
        for form, name, operation, dtype, shapes in table
        for shape in shapes
    }


CASES = _cases()


def _compiled(case: Case) -> dict[str, Any]:
    function, shape, dtype = case
    with jax.enable_x64(dtype in _DOUBLES):
        args = [jax.ShapeDtypeStruct(shape, dtype)] * _OPERANDS
        sides = {"fused": jaxgpu.accelerate(function), "unfused": function}
        return {side: jax.jit(each).lower(*args).compile() for side, each in sides.items()}


def sweep(form: str) -> Row:
    """Times both sides of each case whose name starts with `form`."""
    cases = {name: case for name, case in CASES.items() if name.startswith(form)}
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        trials = list(pool.map(_compiled, cases.values()))
    points = []
    for (name, (_, shape, dtype)), compiled in zip(cases.items(), trials, strict=True):
        with jax.enable_x64(dtype in _DOUBLES):
            args = [normal(seed, shape, dtype) for seed in range(_OPERANDS)]
            calls = {side: partial(each, *args) for side, each in compiled.items()}
            apart = distance(calls["fused"](), calls["unfused"]())
            if not apart < (2e-2 if dtype == "bfloat16" else 1e-5):
                raise SystemExit(f"{name} is wrong: {apart:.1e} from the unfused result")
            seconds = seconds_per_call(calls, calls=20, rounds=3)
        times = {f"{side}_seconds": each for side, each in seconds.items()}
        points.append({"shape": name, **times, "speed_up": seconds["unfused"] / seconds["fused"]})
    return {"points": points}


SWEEPS = {
    f"fusion {form.__name__}": partial(sweep, form.__name__)
    for form in (weighted, crowded, transposed, gathered, shifted, gated, filtered)
}

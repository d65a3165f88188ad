"""Measures jaxgpu and JAX on arrays that are split over all the devices, in an automatic mesh.

With no GPU, the processor stands in for eight devices.
"""

import argparse
import math
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy.signal
import numpy as np
from jax import lax
from jax.sharding import AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

import jaxgpu
from benchmarks.combines import matrix_product
from benchmarks.traffic import collectives
from jaxgpu._measure import random_array, recurrence_in_jax, seconds_per_call

ALL = ("x", "y")
MIB = 2**20


@dataclass(frozen=True)
class Case:
    name: str
    ours: Callable[..., Any]
    theirs: Callable[..., Any]
    shape: tuple[int, ...]
    dtype: str
    spec: P
    make: Callable[[jax.Array], tuple[jax.Array, ...]] = lambda x: (x,)
    """This function makes the arguments from standard normal values."""


def _filter_in_jax(x: jax.Array, response: jax.Array) -> jax.Array:
    return jnp.fft.ifftn(jnp.fft.fftn(x) * response)


def _rotations(angles: jax.Array) -> tuple[jax.Array]:
    cos, sin = jnp.cos(angles), jnp.sin(angles)
    return (jnp.stack([jnp.stack([cos, -sin], -1), jnp.stack([sin, cos], -1)], -1),)


def cases(side: int) -> list[Case]:
    cube, steps = (side,) * 3, (side**3 // 4096, 4096)
    filtered = partial(jaxgpu.fourier_filter, axes=(0, 1, 2))
    taps = np.random.default_rng(0).standard_normal((9, 9, 9), np.float32)
    blurs = (partial(m.fftconvolve, in2=taps, mode="same") for m in (jaxgpu, jax.scipy.signal))
    products = (partial(f, matrix_product) for f in (jaxgpu.associative_scan, lax.associative_scan))
    return [
        Case("ifft, batch", jaxgpu.ifft, jnp.fft.ifft, steps, "complex64", P(ALL)),
        Case("fftn, slabs", jaxgpu.fftn, jnp.fft.fftn, cube, "complex64", P(ALL)),
        Case("fftn, pencils", jaxgpu.fftn, jnp.fft.fftn, cube, "complex64", P(*ALL)),
        Case("rfftn, pencils", jaxgpu.rfftn, jnp.fft.rfftn, cube, "float32", P(*ALL)),
        Case(
            "fourier_filter, slabs",
            filtered,
            _filter_in_jax,
            cube,
            "complex64",
            P(ALL),
            lambda x: (x, x.real),
        ),
        Case("fftconvolve, slabs", *blurs, cube, "float32", P(ALL)),
        Case("cumsum, steps", partial(jaxgpu.cumsum, axis=0), lax.cumsum, steps, "float32", P(ALL)),
        Case(
            "recurrence, steps",
            jaxgpu.linear_recurrence,
            recurrence_in_jax,
            steps,
            "float32",
            P(ALL),
            lambda x: (jnp.cos(x), x),
        ),
        Case("2x2 products, steps", *products, (steps[0], 1024), "float32", P(ALL), _rotations),
    ]


def measure(case: Case, mesh: Any, is_mock: bool) -> list[str]:
    def arguments(shape: tuple[int, ...]) -> tuple[jax.Array, ...]:
        return case.make(random_array(shape, case.dtype))

    sharding = NamedSharding(mesh, case.spec)
    args = jax.jit(partial(arguments, case.shape), out_shardings=sharding)()
    compiled = {
        name: jax.jit(function, out_shardings=sharding).lower(*args).compile()
        for name, function in [("jaxgpu", case.ours), ("JAX", case.theirs)]
    }
    calls = {name: partial(function, *args) for name, function in compiled.items()}
    if not is_mock:
        got, expected = (call() for call in calls.values())
        if not (error := jnp.linalg.norm(got - expected) / jnp.linalg.norm(expected)) < 1e-3:
            raise SystemExit(f"{case.name} differs from JAX by {error:.1e}")
    calls["shard"] = partial(jax.jit(case.ours), *arguments(sharding.shard_shape(case.shape)))
    seconds = seconds_per_call(calls, calls=1 if jax.default_backend() == "cpu" else 10, rounds=3)
    found = [collectives(function) for function in compiled.values()]
    temporary = [function.memory_analysis().temp_size_in_bytes for function in compiled.values()]
    return [
        f"{case.name}, {case.dtype} {'x'.join(map(str, case.shape))}",
        *(f"{len(each)}, {sum(c.nbytes for c in each) / MIB:.5g}" for each in found),
        *(f"{nbytes / MIB:.0f}" for nbytes in temporary),
        *(f"{1e3 * each:.2f}" for each in seconds.values()),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sharded", description=__doc__)
    parser.add_argument("--side", type=int, default=256, help="each array has SIDE^3 elements")
    parser.add_argument(
        "--mock",
        type=int,
        metavar="COUNT",
        help="time one GPU's share of the work of COUNT; nothing is sent, so results go unchecked",
    )
    args = parser.parse_args()
    if args.mock:
        jax.config.update("jax_mock_gpu_topology", f"{args.mock}x1x1")
        # XLA would otherwise wait for the absent GPUs to do their share of its autotuning.
        os.environ["XLA_FLAGS"] = (
            f"{os.environ.get('XLA_FLAGS', '')} --xla_gpu_shard_autotuning=false"
        )
    elif jax.config.jax_num_cpu_devices < 0:
        jax.config.update("jax_num_cpu_devices", 8)
    count = jax.device_count()
    if args.side < 64 or args.side % 16 or args.side % count:
        parser.error(f"the side must be at least 64, and a multiple of 16 and of {count}")
    mesh = Mesh(np.reshape(jax.devices(), (-1, math.gcd(count, 2))), ALL, (AxisType.Auto,) * 2)
    print(f"{count} devices ({jax.devices()[0].device_kind}), JAX {jax.__version__}\n")
    both = (
        f"{who}: {what}"
        for what in ("collectives, MiB", "temporary MiB", "ms")
        for who in ("jaxgpu", "JAX")
    )
    head = ["Case", *both, "A shard alone: ms"]
    print(f"| {' | '.join(head)} |\n|---|{'--:|' * (len(head) - 1)}")
    for case in cases(args.side):
        print(f"| {' | '.join(measure(case, mesh, bool(args.mock)))} |", flush=True)


if __name__ == "__main__":
    main()

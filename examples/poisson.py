"""This example solves Poisson's equation in a periodic cube that is split over all the devices.

    python examples/poisson.py [--size 128] [--slabs]

The source is the Laplacian of u = exp(sin x + cos 2y + sin 3z), so the solution is known. Each
device makes, transforms and checks only its own pencil or slab. With no GPU, the CPU stands in for
eight devices.
"""

import argparse
import math
import re
import time

import jax
import jax.numpy as jnp
from jax.sharding import PartitionSpec as P

import jaxgpu

TOLERANCE = 1e-4
# A grid needs this many points along each side to resolve the source to that tolerance.
SMALLEST = 48


def spread(line: jax.Array) -> list[jax.Array]:
    """Lays `line` along each of the cube's three axes, sharded as that axis is."""
    x, y = jax.reshard(line, P("x")), jax.reshard(line, P("y"))
    return [x[:, None, None], y[None, :, None], line[None, None, :]]


def problem(size: int) -> tuple[jax.Array, jax.Array]:
    """Returns the source and the solution whose mean is zero.

    For u = exp(g), the source is u (laplacian g + |grad g|^2).
    """
    x, y, z = spread(jnp.arange(size) * (2 * math.pi / size))
    u = jnp.exp(jnp.sin(x) + jnp.cos(2 * y) + jnp.sin(3 * z))
    curvature = -jnp.sin(x) - 4 * jnp.cos(2 * y) - 9 * jnp.sin(3 * z)
    slope = jnp.cos(x) ** 2 + 4 * jnp.sin(2 * y) ** 2 + 9 * jnp.cos(3 * z) ** 2
    return u * (curvature + slope), u - u.mean()


def solve(source: jax.Array) -> jax.Array:
    size = len(source)
    kx, ky, kz = spread(jaxgpu.fftfreq(size, 1 / size))
    squared = kx**2 + ky**2 + kz[..., : size // 2 + 1] ** 2
    return jaxgpu.fourier_filter(source, jnp.where(squared > 0, -1 / squared, 0), axes=(0, 1, 2))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "--size", type=int, default=128, help="points along each side (default: 128)"
    )
    parser.add_argument("--slabs", action="store_true", help="shard one axis instead of two")
    args = parser.parse_args()

    if jax.config.jax_num_cpu_devices < 0:
        jax.config.update("jax_num_cpu_devices", 8)
    count = jax.device_count()
    columns = 1 if args.slabs else max(n for n in range(1, math.isqrt(count) + 1) if count % n == 0)
    rows = count // columns
    if args.size < SMALLEST or args.size % rows or args.size % columns:
        parser.error(f"the size must be at least {SMALLEST}, and divide into {rows} x {columns}")

    with jax.set_mesh(jax.make_mesh((rows, columns), ("x", "y"))):
        source, expected = jax.jit(problem, static_argnums=0)(args.size)
        solver = jax.jit(solve).lower(source).compile()
        jax.block_until_ready(solver(source))
        began = time.perf_counter()
        solution = jax.block_until_ready(solver(source))
        seconds = time.perf_counter() - began
        error = float(jnp.sqrt(jnp.sum((solution - expected) ** 2) / jnp.sum(expected**2)))

    collectives = re.findall(r" (all-to-all|all-gather)(?:-start)?\(", solver.as_text())
    print(f"{args.size}^3 points on {rows} x {columns} devices ({jax.devices()[0].device_kind})")
    print(f"each holds     {solution.sharding.shard_shape(solution.shape)}")
    print(f"all-to-alls    {collectives.count('all-to-all')}")
    print(f"all-gathers    {collectives.count('all-gather')}")
    print(f"solve ms       {1e3 * seconds:.2f}")
    print(f"error          {error:.1e}")
    if not error <= TOLERANCE:
        raise SystemExit(f"the solution is wrong: the limit is {TOLERANCE:.0e}")


if __name__ == "__main__":
    main()

"""This example simulates decaying 2-D turbulence in plain JAX, with and without `accelerate`.

    python examples/turbulence.py [--size 1024] [--steps 4000] [--out turbulence.png]

The vorticity w obeys dw/dt + u . grad w = viscosity * laplacian w in a periodic square. Derivatives
are taken in Fourier space and products on the grid, with the top third of the wavenumbers dropped
to prevent aliasing. Time steps use fourth-order Runge-Kutta, and apply the viscous decay exactly.
"""

import argparse
import importlib.util
import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import jaxgpu

# One jitted call takes this many time steps. The runs are compared after the first call, because
# the flow is chaotic: rounding errors grow until, much later, they have different vortices.
STEPS_PER_CALL = 20
TOLERANCE = 1e-4


class Grid(NamedTuple):
    """A Grid holds the time step, and arrays that broadcast against a half spectrum."""

    kx: jax.Array
    ky: jax.Array
    kept: jax.Array
    # Viscosity multiplies each mode by this factor over half a time step.
    decay: jax.Array
    dt: float


def step(grid: Grid, w: jax.Array) -> jax.Array:
    """Advances the vorticity's spectrum by one time step."""
    kx, ky, kept, decay, dt = grid

    def advected(w: jax.Array) -> jax.Array:
        """Returns the change that advection would make over one step."""
        stream = w / jnp.maximum(kx**2 + ky**2, 1)
        u, v = jnp.fft.irfft2(1j * ky * stream), jnp.fft.irfft2(-1j * kx * stream)
        w_x, w_y = jnp.fft.irfft2(1j * kx * w), jnp.fft.irfft2(1j * ky * w)
        return -dt * kept * jnp.fft.rfft2(u * w_x + v * w_y)

    a = advected(w)
    b = advected(decay * (w + a / 2))
    c = advected(decay * w + b / 2)
    d = advected(decay * (decay * w + c))
    return decay * (decay * (w + a / 6) + (b + c) / 3) + d / 6


def advance(grid: Grid, w: jax.Array) -> jax.Array:
    return lax.fori_loop(0, STEPS_PER_CALL, lambda _, w: step(grid, w), w)


def set_up(size: int) -> tuple[Grid, jax.Array]:
    """Returns the grid, and random eddies of similar size whose root-mean-square speed is 1."""
    kx, ky = np.fft.rfftfreq(size, 1 / size), np.fft.fftfreq(size, 1 / size)[:, None]
    k, cutoff = np.hypot(kx, ky), (size - 1) // 3
    kept = (abs(kx) <= cutoff) & (abs(ky) <= cutoff)
    # A finer grid gets more eddies, and resolves each of them better.
    peak = 0.7 * size**0.5
    noise = np.random.default_rng(0).standard_normal((size, size))
    w = np.fft.rfft2(noise) * kept * k**2 * np.exp(-((k / peak) ** 2))
    u, v = np.fft.irfft2(1j * np.stack([ky * w, -kx * w]) / np.maximum(k**2, 1))
    w /= np.sqrt(np.mean(u**2 + v**2))

    # Runge-Kutta is stable while dt * cutoff * (|u| + |v|) < 2.8, and speeds stay under about 6.
    dt = 0.4 / cutoff
    # Eddies turn at about the rate `peak`. This viscosity damps the finest scales about as fast as
    # they are fed.
    viscosity = 0.5 * peak / cutoff**2
    decay = np.exp(-viscosity * k**2 * dt / 2)
    arrays = (jnp.asarray(array, "float32") for array in (kx, ky, kept, decay))
    return Grid(*arrays, dt), jnp.asarray(w, "complex64")


@dataclass(frozen=True)
class Run:
    # `early` is the vorticity after the first STEPS_PER_CALL steps.
    early: np.ndarray
    final: np.ndarray
    steps_per_second: float


def simulate(advance: Callable, grid: Grid, start: jax.Array, calls: int) -> Run:
    # The first call also compiles, so it is not timed.
    early = jaxgpu.wait(advance(grid, start))
    w, began = start, time.perf_counter()
    for _ in range(calls):
        w = advance(grid, w)
    jaxgpu.wait(w)
    rate = calls * STEPS_PER_CALL / (time.perf_counter() - began)
    return Run(np.fft.irfft2(np.asarray(early)), np.fft.irfft2(np.asarray(w)), rate)


def save_picture(vorticity: np.ndarray, path: Path) -> None:
    from matplotlib.image import imsave

    # The colour scale ignores the strongest cores, which would wash out the filaments.
    limit = np.quantile(abs(vorticity), 0.998)
    imsave(path, vorticity, vmin=-limit, vmax=limit, cmap="RdBu_r", origin="lower")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    size, steps = (192, 600) if jax.default_backend() == "cpu" else (1024, 4000)
    parser.add_argument(
        "--size", type=int, default=size, help=f"points along each side (default: {size})"
    )
    parser.add_argument(
        "--steps",
        type=int,
        default=steps,
        help=f"time steps, rounded up to a multiple of {STEPS_PER_CALL} (default: {steps})",
    )
    parser.add_argument(
        "--out",
        type=Path,
        default=Path("turbulence.png"),
        help="the picture to save (default: turbulence.png)",
    )
    args = parser.parse_args()
    if args.size < 16 or args.size % 2 or args.steps < 1:
        parser.error("the size must be even and at least 16, and the steps positive")
    args.out = Path(os.path.expanduser(args.out))
    if not args.out.parent.is_dir():
        parser.error(f"cannot save {args.out}. Give --out a PNG in an existing folder.")

    grid, start = set_up(args.size)
    calls = -(-args.steps // STEPS_PER_CALL)
    theirs = simulate(jax.jit(advance), grid, start, calls)
    ours = simulate(jax.jit(jaxgpu.accelerate(advance)), grid, start, calls)
    apart = np.linalg.norm(ours.early - theirs.early) / np.linalg.norm(theirs.early)

    device = jax.devices()[0].device_kind
    print(f"{device}, {args.size} x {args.size}, {calls * STEPS_PER_CALL} steps\n")
    print(f"{'':16} {'JAX':>14} {'accelerate':>14}")
    print(f"steps a second   {theirs.steps_per_second:14.1f} {ours.steps_per_second:14.1f}")
    print(f"rms vorticity    {theirs.final.std():14.4f} {ours.final.std():14.4f}")
    print(f"\nafter {STEPS_PER_CALL} steps the vorticities differ by {apart:.1e}")
    if not apart <= TOLERANCE:
        raise SystemExit(f"the runs disagree: the limit is {TOLERANCE:.0e}")
    if not np.isfinite([theirs.final, ours.final]).all():
        raise SystemExit("the simulation blew up")
    if importlib.util.find_spec("matplotlib") is None:
        print("saved no picture, because Matplotlib is not installed")
        return
    try:
        save_picture(ours.final, args.out)
    except (OSError, ValueError, KeyError) as error:
        parser.error(f"cannot save {args.out}: {error}. Give --out a PNG in an existing folder.")
    print(f"saved {args.out}")


if __name__ == "__main__":
    main()

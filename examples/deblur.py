"""This example undoes a camera shake in plain JAX, with and without `accelerate`.

    python examples/deblur.py [--steps 200] [--out deblur.png]

The photograph is `grace_hopper.jpg` from Matplotlib's sample data, whose own comment gives its
source as http://commons.wikimedia.org/wiki/File:Grace_Hopper.jpg. The example blurs it along a
known path and adds noise. Gradient descent with Nesterov's momentum then seeks the picture whose
blur is nearest to the noisy one, with a penalty on total variation to keep the noise from growing.
The saved file shows the original, blurred and recovered pictures side by side.
"""

import argparse
import importlib.util
import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import jax
import jax.numpy as jnp
import jax.scipy.signal
import numpy as np
import scipy.signal

import jaxgpu

# The camera moves up to this many pixels from the centre.
RADIUS = 12
# The noise is about one level in 255.
NOISE = 0.004
PENALTY = 2e-4
# Differences between neighbouring pixels that are smaller than this are penalised by their squares.
SOFTNESS = 0.01
MOMENTUM = 0.9
# The blur amplifies no frequency, so this rate is the inverse of a bound on the loss's curvature.
RATE = 1 / (1 + 8 * PENALTY / SOFTNESS)
TOLERANCE = 1e-4


def blur(picture: jax.Array, shake: jax.Array) -> jax.Array:
    """Blurs each colour of a picture, and returns the pixels that need no padding."""
    return jax.vmap(lambda colour: jax.scipy.signal.fftconvolve(colour, shake, "valid"))(picture)


def photograph() -> np.ndarray:
    from matplotlib import cbook, image

    pixels = image.imread(cbook.get_sample_data("grace_hopper.jpg", asfileobj=False))
    return np.moveaxis(pixels, -1, 0) / 255


def camera_shake() -> np.ndarray:
    """Returns the share of the exposure that a curved path spends on each pixel."""
    t = np.linspace(-1, 1, 1000)
    edges = np.arange(-RADIUS, RADIUS + 2) - 0.5
    visits, *_ = np.histogram2d(0.6 * RADIUS * np.sin(2.5 * t), RADIUS * t, [edges, edges])
    return visits / visits.sum()


def loss(picture: jax.Array, shake: jax.Array, seen: jax.Array) -> jax.Array:
    variation = sum(jnp.sqrt(jnp.diff(picture, axis=i) ** 2 + SOFTNESS**2).sum() for i in (1, 2))
    return jnp.sum((blur(picture, shake) - seen) ** 2) / 2 + PENALTY * variation


def step(
    picture: jax.Array, velocity: jax.Array, shake: jax.Array, seen: jax.Array
) -> tuple[jax.Array, jax.Array]:
    gradient = jax.grad(loss)(picture + MOMENTUM * velocity, shake, seen)
    velocity = MOMENTUM * velocity - RATE * gradient
    return picture + velocity, velocity


def in_frame(picture: np.ndarray) -> np.ndarray:
    """Crops away the margin, which the camera saw only as it shook."""
    return picture[:, RADIUS:-RADIUS, RADIUS:-RADIUS]


@dataclass(frozen=True)
class Run:
    picture: np.ndarray
    step_seconds: float


def recover(step: Callable, shake: jax.Array, seen: jax.Array, steps: int) -> Run:
    picture = jnp.pad(seen, [(0, 0), (RADIUS, RADIUS), (RADIUS, RADIUS)], "edge")
    velocity = jnp.zeros_like(picture)
    # The first call also compiles, so it is not timed.
    jaxgpu.wait(step(picture, velocity, shake, seen))
    began = time.perf_counter()
    for _ in range(steps):
        picture, velocity = step(picture, velocity, shake, seen)
    jaxgpu.wait(picture)
    seconds = (time.perf_counter() - began) / steps
    return Run(in_frame(np.asarray(picture)), seconds)


def psnr(picture: np.ndarray, original: np.ndarray) -> float:
    return -10 * np.log10(np.mean((picture.clip(0, 1) - original) ** 2))


def save_pictures(pictures: list[np.ndarray], path: Path) -> None:
    from matplotlib.image import imsave

    imsave(path, np.moveaxis(np.concatenate(pictures, axis=-1), 0, -1).clip(0, 1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=200, help="steps of descent (default: 200)")
    parser.add_argument(
        "--out", type=Path, default=Path("deblur.png"), help="the PNG to save (default: deblur.png)"
    )
    args = parser.parse_args()
    args.out = Path(os.path.expanduser(args.out))
    if args.steps < 1:
        parser.error("the steps must be positive")
    if args.out.suffix.lower() != ".png" or not args.out.parent.is_dir():
        parser.error(f"cannot save {args.out}. Give --out a PNG in an existing folder.")
    if importlib.util.find_spec("matplotlib") is None:
        parser.error("the photograph comes with Matplotlib: pip install matplotlib")

    scene, shake = photograph(), camera_shake()
    seen = scipy.signal.fftconvolve(scene, shake[None], "valid", axes=(1, 2))
    seen += NOISE * np.random.default_rng(0).standard_normal(seen.shape)
    data = [jnp.asarray(array, "float32") for array in (shake, seen)]
    theirs = recover(jax.jit(step), *data, args.steps)
    ours = recover(jax.jit(jaxgpu.accelerate(step)), *data, args.steps)
    apart = np.linalg.norm(ours.picture - theirs.picture) / np.linalg.norm(theirs.picture)

    original = in_frame(scene)
    before, *after = (psnr(picture, original) for picture in (seen, theirs.picture, ours.picture))
    _, height, width = original.shape
    print(f"{jax.devices()[0].device_kind}, {width} x {height}, {args.steps} steps\n")
    print(f"{'':16} {'JAX':>10} {'accelerate':>10}")
    print(f"PSNR before, dB  {before:10.2f} {before:10.2f}")
    print(f"PSNR after, dB   {after[0]:10.2f} {after[1]:10.2f}")
    print(f"step ms          {1e3 * theirs.step_seconds:10.3f} {1e3 * ours.step_seconds:10.3f}")
    print(f"\nthe recovered pictures differ by {apart:.1e}")
    if not apart <= TOLERANCE:
        raise SystemExit(f"the runs disagree: the limit is {TOLERANCE:.0e}")
    try:
        save_pictures([original, seen, ours.picture], args.out)
    except OSError as error:
        parser.error(f"cannot save {args.out}: {error}")
    print(f"saved {args.out}")


if __name__ == "__main__":
    main()

"""This example fits a Kalman smoother's noise levels to a long track by gradient descent.

    python examples/tracking.py [--steps 60] [--length 65536] [--out tracking.png]

A target moves in the plane at a velocity that drifts at random, and its position is measured with
noise once in each unit of time. The filter and the Rauch-Tung-Striebel smoother are associative
scans, after Särkkä and García-Fernández, "Temporal Parallelization of Bayesian Smoothers" (2021).
The fit follows the gradient of the negative log-likelihood through the filter's scan.

A long track strays so far that float32 would round its positions by a good part of the noise. The
state is therefore the position minus that step's measurement, followed by the velocity. The scans
see only the moves from one measurement to the next, which stay small.
"""

import argparse
import importlib.util
import os
import statistics
import time
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.stats import norm

import jaxgpu

# A level is a standard deviation: of the velocity's change in one step, or of a measurement.
LEVEL_NAMES = ("process noise", "measurement noise")
TRUE_LEVELS = (0.2, 2.0)
# The fit starts from levels that are too high, because the gradient is bounded on that side.
INITIAL_LEVELS = (2.0, 5.0)
# Each component of the first velocity has this standard deviation.
INITIAL_SPEED = 1.0
LEARNING_RATE = 0.3
# The plot's close-up shows this many time steps.
CLOSE_UP = 80

TRANSITION = np.kron([[1, 1], [0, 1]], np.eye(2))
OBSERVATION = np.eye(2, 4)
# An acceleration that is white noise of level 1 adds this covariance to the state in one step.
DRIFT = np.kron([[1 / 3, 1 / 2], [1 / 2, 1]], np.eye(2))


class FilterElement(NamedTuple):
    """A FilterElement sums up a span of time steps, given the state x just before the span.

    The span's last state is normal, with the mean `weights @ x + mean`. The likelihood of the
    span's measurements is proportional to exp(information @ x - x @ precision @ x / 2).
    """

    weights: jax.Array
    mean: jax.Array
    covariance: jax.Array
    information: jax.Array
    precision: jax.Array


class SmootherElement(NamedTuple):
    """A SmootherElement sums up a span of time steps, given the state x just after the span.

    The span's first state is normal, with the mean `weights @ x + mean`.
    """

    weights: jax.Array
    mean: jax.Array
    covariance: jax.Array


class Gaussians(NamedTuple):
    """The first axis of each array is time."""

    mean: jax.Array
    covariance: jax.Array


def combine_filters(earlier: FilterElement, later: FilterElement) -> FilterElement:
    a1, b1, c1, eta1, j1 = earlier
    a2, b2, c2, eta2, j2 = later
    # One solve conditions the earlier span's last state on the later span's measurements.
    solved = jnp.linalg.solve(jnp.eye(4) + c1 @ j2, jnp.column_stack([a1, b1 + c1 @ eta2, c1]))
    a, b, c = solved[:, :4], solved[:, 4], solved[:, 5:]
    return FilterElement(
        weights=a2 @ a,
        mean=a2 @ b + b2,
        covariance=a2 @ c @ a2.T + c2,
        information=a.T @ (eta2 - j2 @ b1) + eta1,
        precision=a.T @ j2 @ a1 + j1,
    )


def combine_smoothers(later: SmootherElement, earlier: SmootherElement) -> SmootherElement:
    gain = earlier.weights
    return SmootherElement(
        weights=gain @ later.weights,
        mean=gain @ later.mean + earlier.mean,
        covariance=gain @ later.covariance @ gain.T + earlier.covariance,
    )


def noise_covariances(log_levels: jax.Array) -> tuple[jax.Array, jax.Array]:
    process, measurement = jnp.exp(2 * log_levels)
    return process * DRIFT, measurement * jnp.eye(2)


def kalman_filter(log_levels: jax.Array, moves: jax.Array) -> Gaussians:
    """Maps moves of shape (length - 1, 2) to each state, given the measurements up to its own."""
    process, measurement = noise_covariances(log_levels)
    inverse = jnp.linalg.inv(OBSERVATION @ process @ OBSERVATION.T + measurement)
    gain = process @ OBSERVATION.T @ inverse
    kept = jnp.eye(4) - gain @ OBSERVATION
    seen = OBSERVATION @ TRANSITION

    def element(move: jax.Array) -> FilterElement:
        return FilterElement(
            weights=kept @ TRANSITION,
            mean=(gain - OBSERVATION.T) @ move,
            covariance=kept @ process,
            information=seen.T @ inverse @ move,
            precision=seen.T @ inverse @ seen,
        )

    # Only the first measurement tells of the first position.
    prior = jax.scipy.linalg.block_diag(measurement, INITIAL_SPEED**2 * jnp.eye(2))
    first = FilterElement(jnp.zeros((4, 4)), jnp.zeros(4), prior, jnp.zeros(4), jnp.zeros((4, 4)))
    rest = jax.vmap(element)(moves)
    elements = jax.tree.map(lambda x, xs: jnp.concatenate([x[None], xs]), first, rest)
    spans = jaxgpu.associative_scan(jax.vmap(combine_filters), elements)
    return Gaussians(spans.mean, spans.covariance)


def predict(filtered: Gaussians, process: jax.Array, moves: jax.Array) -> Gaussians:
    """Returns each state but the first, given the measurements before its own."""
    mean = filtered.mean[:-1] @ TRANSITION.T - moves @ OBSERVATION
    return Gaussians(mean, TRANSITION @ filtered.covariance[:-1] @ TRANSITION.T + process)


def loss(log_levels: jax.Array, moves: jax.Array) -> jax.Array:
    """Returns the negative log-likelihood of the moves, divided by their number."""
    process, measurement = noise_covariances(log_levels)
    mean, covariance = predict(kalman_filter(log_levels, moves), process, moves)
    # The two coordinates are independent, so the diagonal holds the whole covariance of a miss.
    variances = jnp.diagonal(covariance[:, :2, :2] + measurement, axis1=1, axis2=2)
    return -norm.logpdf(mean[:, :2], scale=jnp.sqrt(variances)).sum(1).mean()


@jax.jit
def step(log_levels: jax.Array, moves: jax.Array) -> jax.Array:
    return log_levels - LEARNING_RATE * jax.grad(loss)(log_levels, moves)


@jax.jit
def smooth(log_levels: jax.Array, moves: jax.Array) -> Gaussians:
    """Returns each state, given all the measurements."""

    def element(now: Gaussians, predicted: Gaussians) -> SmootherElement:
        cross = TRANSITION @ now.covariance
        gain = jnp.linalg.solve(predicted.covariance, cross).T
        return SmootherElement(
            gain, now.mean - gain @ predicted.mean, now.covariance - gain @ cross
        )

    filtered = kalman_filter(log_levels, moves)
    predicted = predict(filtered, noise_covariances(log_levels)[0], moves)
    rest = jax.vmap(element)(jax.tree.map(lambda x: x[:-1], filtered), predicted)
    last = SmootherElement(jnp.zeros((4, 4)), filtered.mean[-1], filtered.covariance[-1])
    elements = jax.tree.map(lambda xs, x: jnp.concatenate([xs, x[None]]), rest, last)
    spans = jaxgpu.associative_scan(jax.vmap(combine_smoothers), elements, reverse=True)
    return Gaussians(spans.mean, spans.covariance)


def simulate(length: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the true and the measured positions, each of shape (length, 2), in float64."""
    rng = np.random.default_rng(0)
    process, measurement = TRUE_LEVELS
    kicks = process * rng.standard_normal((length, 4)) @ np.linalg.cholesky(DRIFT).T
    kicks[0] = 0, 0, *rng.normal(0, INITIAL_SPEED, 2)
    velocities = kicks[:, 2:].cumsum(0)
    positions = (kicks[:, :2] + velocities - kicks[:, 2:]).cumsum(0)
    return positions, rng.normal(positions, measurement)


@dataclass(frozen=True)
class Fit:
    # `levels` has a row for the start, and one for each step of the descent.
    levels: np.ndarray
    compile_seconds: float
    step_seconds: float


def fit(moves: jax.Array, steps: int) -> Fit:
    history, times = [jnp.log(jnp.array(INITIAL_LEVELS, "float32"))], []
    start = time.perf_counter()
    compiled = step.lower(history[0], moves).compile()
    compile_seconds = time.perf_counter() - start
    for _ in range(steps):
        start = time.perf_counter()
        history.append(jaxgpu.wait(compiled(history[-1], moves)))
        times.append(time.perf_counter() - start)
    return Fit(np.exp(jax.device_get(history)), compile_seconds, statistics.median(times))


def distance(positions: np.ndarray, truth: np.ndarray) -> float:
    """Returns the root mean square error of a coordinate."""
    return float(np.sqrt(np.mean((positions - truth) ** 2)))


def save_plot(tracks: dict[str, np.ndarray], levels: np.ndarray, title: str, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(13, 4.5), layout="constrained")
    figure.suptitle(title)
    whole, close, descent = figure.subplots(1, 3)
    styles = {"measured": "C7.", "true": "k--", "smoothed": "C3-"}
    whole.plot(*tracks["smoothed"].T, styles["smoothed"])
    for name, style in styles.items():
        close.plot(*tracks[name][:CLOSE_UP].T, style, label=name)
    for axes, name in ((whole, "The smoothed track"), (close, "The start of the track")):
        axes.set(title=name, xlabel="x", ylabel="y", aspect="equal", adjustable="datalim")
        axes.locator_params(nbins=5)
    for name, fitted, true in zip(LEVEL_NAMES, levels.T, TRUE_LEVELS, strict=True):
        (line,) = descent.semilogy(fitted, label=name)
        descent.axhline(true, color=line.get_color(), linestyle="--")
    descent.set(title="Fitted and true (dashed) levels", xlabel="Step of the descent")
    close.legend()
    descent.legend()
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name, default in {"steps": 60, "length": 2**16}.items():
        parser.add_argument(f"--{name}", type=int, default=default, help=f"default: {default}")
    parser.add_argument(
        "--out",
        type=Path,
        default=Path("tracking.png"),
        help="the PNG to save (default: tracking.png)",
    )
    args = parser.parse_args()
    args.out = Path(os.path.expanduser(args.out))
    if args.steps < 1 or args.length < 2:
        parser.error("the steps must be positive, and the length at least 2")
    if args.out.suffix.lower() != ".png" or not args.out.parent.is_dir():
        parser.error(f"cannot save {args.out}. Give --out a PNG in an existing folder.")

    truth, measured = simulate(args.length)
    moves = jnp.asarray(np.diff(measured, axis=0), "float32")
    # A GPU would otherwise round the factors of a matrix product to TF32.
    with jax.default_matmul_precision("highest"):
        result = fit(moves, args.steps)
        states = smooth(np.log(result.levels[-1]), moves)
    smoothed = measured + np.asarray(states.mean)[:, :2]
    expected = np.sqrt(np.asarray(states.covariance)[:, [0, 1], [0, 1]].mean())

    title = f"{jax.devices()[0].device_kind}, a track of {args.length} time steps"
    print(f"{title}\n\n{'':18} {'true':>10} {'initial':>10} {'fitted':>10}")
    for name, true, levels in zip(LEVEL_NAMES, TRUE_LEVELS, result.levels.T, strict=True):
        print(f"{name:18} {true:10.3f} {levels[0]:10.3f} {levels[-1]:10.3f}")
    print()
    rows = {
        "measured error": distance(measured, truth),
        "smoothed error": distance(smoothed, truth),
        "expected error": expected,
        "step ms": 1e3 * result.step_seconds,
        "compile s": result.compile_seconds,
    }
    for name, figure in rows.items():
        print(f"{name:18} {figure:10.3f}")
    print("\nthe errors are root mean squares, and the expected one is the smoother's own estimate")
    if not np.isfinite(smoothed).all():
        raise SystemExit("the fit diverged")
    if importlib.util.find_spec("matplotlib") is None:
        print("saved no plot, because Matplotlib is not installed")
        return
    tracks = {"true": truth, "measured": measured, "smoothed": smoothed}
    try:
        save_plot(tracks, result.levels, title, args.out)
    except OSError as error:
        parser.error(f"cannot save {args.out}: {error}")
    print(f"saved {args.out}")


if __name__ == "__main__":
    main()

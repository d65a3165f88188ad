"""This example trains a spiking network in plain JAX, with and without `accelerate`.

    python examples/spiking.py [--steps 200] [--batch 128] [--length 500] [--neurons 256]
                               [--out spiking.png]

Each class is a pattern of spike times, and each sample is its class's pattern, shifted and
jittered. Every input fires equally often in every class, so only timing tells the classes apart.
Two layers of leaky integrate-and-fire neurons run in one `lax.scan`, and learn by Adam with a
surrogate gradient. Every batch is new, so the accuracy is on samples that the network has not seen.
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

CLASSES, INPUTS = 10, 64
# An input fires once in about this many time steps. A spike's jitter has this standard deviation.
INTERVAL, JITTER = 50, 2.0
LEAK = 0.9
LEARNING_RATE = 0.01
# The final loss and accuracy are means over this many batches.
LAST_BATCHES = 10
# The runs are compared at their first step. Later, rounding flips a few spikes and they part ways.
TOLERANCE = 1e-2

Weights = list[jax.Array]


class Batch(NamedTuple):
    # `times` has the shape (samples, inputs, spikes of an input).
    times: jax.Array
    labels: jax.Array


class State(NamedTuple):
    """A State holds the weights, and Adam's moments of their gradients after `count` steps."""

    weights: Weights
    mean: Weights
    square: Weights
    count: jax.Array


@jax.custom_jvp
def spike(v: jax.Array) -> jax.Array:
    return (v > 0).astype(v.dtype)


# The step function's derivative is zero, so a smooth bump stands in for it.
spike.defjvps(lambda tangent, _, v: tangent / (1 + 5 * abs(v)) ** 2)


def integrate_and_fire(v: jax.Array, current: jax.Array) -> tuple[jax.Array, jax.Array]:
    v = LEAK * v + current
    fired = spike(v - 1)
    return v - lax.stop_gradient(fired), fired


def logits(weights: Weights, spikes: jax.Array) -> jax.Array:
    """Maps spikes of shape (length, samples, inputs) to scores of shape (samples, classes)."""

    def tick(potentials: tuple, x: jax.Array) -> tuple:
        first, x = integrate_and_fire(potentials[0], x @ weights[0])
        second, x = integrate_and_fire(potentials[1], x @ weights[1])
        return (first, second), x

    rest = jnp.zeros((spikes.shape[1], len(weights[1])))
    rates = INTERVAL * lax.scan(tick, (rest, rest), spikes)[1].mean(0)
    return rates @ weights[2]


def loss(weights: Weights, spikes: jax.Array, labels: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Returns the cross-entropy and the accuracy."""
    scores = jax.nn.log_softmax(logits(weights, spikes))
    return -scores[jnp.arange(len(labels)), labels].mean(), jnp.mean(scores.argmax(1) == labels)


def adam(state: State, gradient: Weights) -> State:
    count = state.count + 1
    mean = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, state.mean, gradient)
    square = jax.tree.map(lambda s, g: 0.999 * s + 0.001 * g**2, state.square, gradient)
    rate = LEARNING_RATE * jnp.sqrt(1 - 0.999**count) / (1 - 0.9**count)
    weights = jax.tree.map(
        lambda w, m, s: w - rate * m / (jnp.sqrt(s) + 1e-8), state.weights, mean, square
    )
    return State(weights, mean, square, count)


def step(state: State, batch: Batch, length: int) -> tuple[State, tuple]:
    spikes = jax.nn.one_hot(batch.times, length, axis=0).sum(-1)
    figures, gradient = jax.value_and_grad(loss, has_aux=True)(state.weights, spikes, batch.labels)
    return adam(state, gradient), figures


def initial_state(neurons: int) -> State:
    rng = np.random.default_rng(0)
    layers = [(INPUTS, neurons, 3.0), (neurons, neurons, 2.0), (neurons, CLASSES, 0.1)]
    weights = [rng.normal(0, gain / m**0.5, (m, n)).astype("float32") for m, n, gain in layers]
    zeros = [np.zeros_like(w) for w in weights]
    return jax.device_put(State(weights, zeros, zeros, np.float32(0)))


def random_batches(count: int, samples: int, length: int) -> list[Batch]:
    rng = np.random.default_rng(1)
    patterns = rng.uniform(0, length, (CLASSES, INPUTS, length // INTERVAL))

    def batch() -> Batch:
        labels = rng.integers(CLASSES, size=samples, dtype="int32")
        times = rng.normal(patterns[labels], JITTER) + rng.uniform(0, length, (samples, 1, 1))
        return Batch(np.floor(times).astype("int32") % length, labels)

    return jax.device_put([batch() for _ in range(count)])


@dataclass(frozen=True)
class Run:
    # Each array has a value for each step of training.
    seconds: np.ndarray
    losses: np.ndarray
    accuracies: np.ndarray


def train(step: Callable, state: State, batches: list[Batch], length: int) -> Run:
    step = jax.jit(step, static_argnums=2)
    # The first call also compiles, so it is not timed.
    jaxgpu.wait(step(state, batches[0], length))
    seconds, history = [], []
    for batch in batches:
        start = time.perf_counter()
        state, figures = jaxgpu.wait(step(state, batch, length))
        seconds.append(time.perf_counter() - start)
        history.append(figures)
    return Run(np.array(seconds), *np.array(jax.device_get(history)).T)


def save_plot(runs: dict[str, Run], title: str, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    for name, run in runs.items():
        axes.semilogy(run.seconds.cumsum(), run.losses, label=name)
    axes.set(title=title, xlabel="Seconds of training, without compilation", ylabel="Loss")
    axes.legend()
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    on_cpu = jax.default_backend() == "cpu"
    batch, length, neurons = (32, 300, 64) if on_cpu else (128, 500, 256)
    sizes = {"steps": 200, "batch": batch, "length": length, "neurons": neurons}
    for name, default in sizes.items():
        parser.add_argument(f"--{name}", type=int, default=default, help=f"default: {default}")
    parser.add_argument(
        "--out",
        type=Path,
        default=Path("spiking.png"),
        help="the PNG to save (default: spiking.png)",
    )
    args = parser.parse_args()
    args.out = Path(os.path.expanduser(args.out))
    if min(args.steps, args.batch, args.neurons) < 1 or args.length < INTERVAL:
        parser.error(f"sizes must be positive, and the length at least {INTERVAL}")
    if args.out.suffix.lower() != ".png" or not args.out.parent.is_dir():
        parser.error(f"cannot save {args.out}. Give --out a PNG in an existing folder.")

    problem = initial_state(args.neurons), random_batches(args.steps, args.batch, args.length)
    theirs = train(step, *problem, args.length)
    ours = train(jaxgpu.accelerate(step), *problem, args.length)

    device = jax.devices()[0].device_kind
    title = f"{device}, {args.batch} samples x {args.length} time steps x {args.neurons} neurons"
    print(f"{title}\n\n{'':16} {'JAX':>10} {'accelerate':>10}")
    rows = {
        "first loss": lambda run: run.losses[0],
        "final loss": lambda run: run.losses[-LAST_BATCHES:].mean(),
        "final accuracy": lambda run: run.accuracies[-LAST_BATCHES:].mean(),
        "step ms": lambda run: 1e3 * np.median(run.seconds),
    }
    for name, figure in rows.items():
        print(f"{name:16} {figure(theirs):10.3f} {figure(ours):10.3f}")
    print(f"\nthe times leave out compilation, and guessing has an accuracy of {1 / CLASSES}")
    if not np.isclose(ours.losses[0], theirs.losses[0], rtol=TOLERANCE):
        raise SystemExit(f"the first losses disagree: the limit is {TOLERANCE:.0e}")
    if importlib.util.find_spec("matplotlib") is None:
        print("saved no plot, because Matplotlib is not installed")
        return
    try:
        save_plot({"JAX": theirs, "accelerate": ours}, title, args.out)
    except OSError as error:
        parser.error(f"cannot save {args.out}: {error}")
    print(f"saved {args.out}")


if __name__ == "__main__":
    main()

"""This example trains a small Mamba with `selective_scan`, and times it beside plain JAX.

    python examples/mamba.py [--steps 4000] [--batch 64] [--length 256] [--tokens 4] [--width 64]
                             [--layers 2] [--plain associative_scan]

The task is selective copying, from "Mamba: Linear-Time Sequence Modeling with Selective State
Spaces" by Gu and Dao. A few tokens lie at random places among blanks, and markers at the end ask
for them in order. The tokens start near the markers, which speeds up learning, and spread out.
Throughout the second half of the training they may lie anywhere. Every batch is new, so the
accuracy is on sequences that the model has not seen.

The same model in plain JAX takes only the first few steps, which show its speed and its memory.
"""

import argparse
import functools
import itertools
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

import jaxgpu

# The tokens to copy are the numbers below SYMBOLS.
SYMBOLS = 8
BLANK, MARKER = SYMBOLS, SYMBOLS + 1
# A block has EXPANSION channels for each unit of width, and each channel has STATES states. The
# convolution has TAPS taps, and the step sizes come from a projection of rank RANK.
EXPANSION, STATES, TAPS, RANK = 2, 16, 4, 4
LEARNING_RATE = 0.01
# The learning rate rises over this share of the steps, and then falls to zero.
WARM_UP = 0.05
# Plain JAX takes this many steps, and its losses must be this close to jaxgpu's.
PLAIN_STEPS, TOLERANCE = 10, 1e-2
REPORTS = 10

Weights = dict[str, Any]
Scan = Callable[..., Array]


def in_order(dt: Array, u: Array, A: Array, B: Array, C: Array) -> Array:
    """Runs the recurrence in `lax.scan`, with states of the shape (batch, states, channels)."""

    @functools.partial(jax.checkpoint, prevent_cse=False)
    def tick(h: Array, now: list[Array]) -> tuple[Array, Array]:
        dt, u, B, C = now
        h = jnp.exp(dt[:, None] * A.T) * h + (dt * u)[:, None] * B[..., None]
        return h, jnp.sum(h * C[..., None], 1)

    steps = [x.swapaxes(0, 1) for x in (dt, u, B, C)]
    unroll = 1 if jax.default_backend() == "cpu" else 8
    return lax.scan(tick, jnp.zeros((len(u), *A.T.shape)), steps, unroll=unroll)[1].swapaxes(0, 1)


def in_parallel(dt: Array, u: Array, A: Array, B: Array, C: Array) -> Array:
    """Runs the recurrence in `lax.associative_scan`, which holds the states of every step."""

    def compose(first: tuple, second: tuple) -> tuple:
        return second[0] * first[0], second[0] * first[1] + second[1]

    terms = jnp.exp(dt[..., None] * A), (dt * u)[..., None] * B[:, :, None]
    return jnp.sum(lax.associative_scan(compose, terms, axis=1)[1] * C[:, :, None], -1)


RECURRENCES = {"scan": in_order, "associative_scan": in_parallel}


def plain_scan(recurrence: Scan, *arrays: Array, delta_softplus: bool) -> Array:
    """Computes `jaxgpu.selective_scan` in JAX's own operations."""
    u, delta, A, B, C, D, z, delta_bias = arrays
    dt = jax.nn.softplus(delta + delta_bias) if delta_softplus else delta + delta_bias
    return (recurrence(dt, u, A, B, C) + D * u) * jax.nn.silu(z)


def rms_norm(x: Array, scale: Array) -> Array:
    return scale * x * lax.rsqrt(jnp.mean(x**2, -1, keepdims=True) + 1e-5)


def block(scan: Scan, w: Weights, x: Array) -> Array:
    """Applies Mamba's residual block to activations of the shape (batch, length, width)."""
    u, z = jnp.split(rms_norm(x, w["norm"]) @ w["into"], 2, -1)
    padded = jnp.pad(u, ((0, 0), (TAPS - 1, 0), (0, 0)))
    u = sum(w["taps"][k] * padded[:, k : k + x.shape[1]] for k in range(TAPS))
    u = jax.nn.silu(u + w["taps_bias"])
    # The input itself selects the step sizes, and what enters and leaves the states.
    low_rank, B, C = jnp.split(u @ w["select"], [RANK, RANK + STATES], -1)
    delta, A = low_rank @ w["delta"], -jnp.exp(w["log_rates"])
    y = scan(u, delta, A, B, C, w["D"], z, w["delta_bias"], delta_softplus=True)
    return x + y @ w["out_of"]


class Batch(NamedTuple):
    # `inputs` has the shape (batch, length), and `answers` has the shape (batch, tokens).
    inputs: np.ndarray
    answers: np.ndarray


def loss(scan: Scan, weights: Weights, batch: Batch) -> tuple[Array, Array]:
    """Returns the cross-entropy and the accuracy at the markers."""
    x = jax.nn.one_hot(batch.inputs, MARKER + 1) @ weights["embedding"]
    for w in weights["blocks"]:
        x = block(scan, w, x)
    x = rms_norm(x[:, -batch.answers.shape[1] :], weights["norm"])
    scores = jax.nn.log_softmax(x @ weights["head"])
    cross_entropy = -jnp.take_along_axis(scores, batch.answers[..., None], -1).mean()
    return cross_entropy, jnp.mean(scores.argmax(-1) == batch.answers)


class State(NamedTuple):
    """A State holds the weights, and Adam's moments of their gradients after `count` steps."""

    weights: Weights
    mean: Weights
    square: Weights
    count: Array


def adam(state: State, gradient: Weights, steps: int) -> State:
    """Takes one of `steps` steps of Adam, with the gradient's norm clipped to 1."""
    count = state.count + 1
    norm = jnp.sqrt(sum(jnp.sum(g**2) for g in jax.tree.leaves(gradient)))
    gradient = jax.tree.map(lambda g: g / jnp.maximum(norm, 1), gradient)
    mean = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, state.mean, gradient)
    square = jax.tree.map(lambda s, g: 0.99 * s + 0.01 * g**2, state.square, gradient)
    rate = LEARNING_RATE * jnp.minimum(count / (WARM_UP * steps), 1 - state.count / steps)
    rate *= jnp.sqrt(1 - 0.99**count) / (1 - 0.9**count)
    weights = jax.tree.map(
        lambda w, m, s: w - rate * m / (jnp.sqrt(s) + 1e-8), state.weights, mean, square
    )
    return State(weights, mean, square, count)


def step(scan: Scan, steps: int, state: State, batch: Batch) -> tuple[State, tuple]:
    figures, gradient = jax.value_and_grad(loss, 1, has_aux=True)(scan, state.weights, batch)
    return adam(state, gradient, steps), figures


def initial_state(width: int, layers: int) -> State:
    rng, channels = np.random.default_rng(0), EXPANSION * width

    def dense(inputs: int, outputs: int) -> np.ndarray:
        return rng.uniform(-1, 1, (inputs, outputs)) / inputs**0.5

    def one_block() -> Weights:
        return {
            "norm": np.ones(width),
            "into": dense(width, 2 * channels),
            "taps": dense(TAPS, channels),
            "taps_bias": np.zeros(channels),
            "select": dense(channels, RANK + 2 * STATES),
            "delta": dense(RANK, channels),
            # Softplus turns these into step sizes from 0.001 to 0.1.
            "delta_bias": np.log(np.expm1(np.geomspace(1e-3, 1e-1, channels))),
            "log_rates": np.tile(np.log(np.arange(1, STATES + 1)), (channels, 1)),
            "D": np.ones(channels),
            "out_of": dense(channels, width),
        }

    weights = {
        "embedding": rng.normal(0, 0.1, (MARKER + 1, width)),
        "blocks": [one_block() for _ in range(layers)],
        "norm": np.ones(width),
        "head": dense(width, SYMBOLS),
    }
    weights = jax.tree.map(np.float32, weights)
    zeros = jax.tree.map(np.zeros_like, weights)
    return jax.device_put(State(weights, zeros, zeros, np.float32(0)))


def random_batches(steps: int, samples: int, length: int, tokens: int) -> Iterator[Batch]:
    rng, room = np.random.default_rng(1), length - tokens
    # A step's tokens lie within its reach of the markers.
    reaches = np.geomspace(min(2 * tokens, room), room, steps // 2).round().astype(int)
    for reach in [*reaches, *[room] * (steps - len(reaches))]:
        answers = rng.integers(SYMBOLS, size=(samples, tokens), dtype="int32")
        places = room - 1 - rng.random((samples, reach)).argpartition(tokens - 1)[:, :tokens]
        inputs = np.full((samples, length), BLANK, "int32")
        np.put_along_axis(inputs, np.sort(places), answers, 1)
        inputs[:, -tokens:] = MARKER
        yield Batch(inputs, answers)


@dataclass(frozen=True)
class Run:
    # Each array has a value for each step of training.
    seconds: np.ndarray
    losses: np.ndarray
    accuracies: np.ndarray
    compile_seconds: float
    peak_bytes: int


def train(scan: Scan, args: argparse.Namespace, steps: int) -> Run:
    """Takes the first `steps` steps of the training that `args` describes."""
    state = initial_state(args.width, args.layers)
    batches = functools.partial(random_batches, args.steps, args.batch, args.length, args.tokens)
    start = time.perf_counter()
    jitted = jax.jit(functools.partial(step, scan, args.steps))
    compiled = jitted.lower(state, next(batches())).compile()
    compile_seconds = time.perf_counter() - start
    seconds, history = [], []
    for batch in map(jax.device_put, itertools.islice(batches(), steps)):
        start = time.perf_counter()
        state, figures = compiled(state, batch)
        jaxgpu.wait(figures)
        seconds.append(time.perf_counter() - start)
        history.append(figures)
    memory = compiled.memory_analysis()
    peak = memory.argument_size_in_bytes + memory.output_size_in_bytes + memory.temp_size_in_bytes
    return Run(np.array(seconds), *np.array(jax.device_get(history)).T, compile_seconds, peak)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    on_cpu = jax.default_backend() == "cpu"
    sizes = {"steps": 4000, "batch": 64, "length": 256, "tokens": 4, "width": 64, "layers": 2}
    if on_cpu:
        sizes |= {"steps": 600, "batch": 32, "length": 32, "width": 32}
    for name, default in sizes.items():
        parser.add_argument(f"--{name}", type=int, default=default, help=f"default: {default}")
    parser.add_argument(
        "--plain",
        choices=RECURRENCES,
        default="scan" if on_cpu else "associative_scan",
        help="the function of `lax` that the model in plain JAX uses (default: %(default)s)",
    )
    args = parser.parse_args()
    if min(getattr(args, name) for name in sizes) < 1 or args.length < 2 * args.tokens:
        parser.error("sizes must be positive, and the length at least twice the tokens")

    shape = f"{args.batch} x {args.length} x {EXPANSION * args.width} channels x {STATES} states"
    print(f"{jax.devices()[0].device_kind}, {shape}, {args.tokens} tokens to copy\n", flush=True)
    plain = functools.partial(plain_scan, RECURRENCES[args.plain])
    theirs = train(plain, args, min(args.steps, PLAIN_STEPS))
    ours = train(jaxgpu.selective_scan, args, args.steps)

    print(f"{'steps':14} {'loss':>8} {'accuracy':>9}")
    for part in np.array_split(np.arange(args.steps), min(args.steps, REPORTS)):
        span = f"{part[0] + 1} to {part[-1] + 1}"
        print(f"{span:14} {ours.losses[part].mean():8.4f} {ours.accuracies[part].mean():9.3f}")
    print(f"\n{'':14} {f'lax.{args.plain}':>20} {'selective_scan':>16}")
    last = len(theirs.losses)
    rows = {
        f"loss {last}": lambda run: run.losses[last - 1],
        "step ms": lambda run: 1e3 * np.median(run.seconds),
        "peak MiB": lambda run: run.peak_bytes / 2**20,
        "compile s": lambda run: run.compile_seconds,
    }
    for name, figure in rows.items():
        print(f"{name:14} {figure(theirs):20.3f} {figure(ours):16.3f}")
    print(f"\nthe memory is what XLA plans for a step, and guessing is right 1 time in {SYMBOLS}")
    if not np.allclose(ours.losses[:last], theirs.losses, rtol=TOLERANCE):
        raise SystemExit(f"the first losses disagree: the limit is {TOLERANCE:.0e}")


if __name__ == "__main__":
    main()

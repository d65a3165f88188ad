"""This example runs a hidden Markov model's forward algorithm as a scan, in JAX and in jaxgpu.

    python examples/hmm.py [--states 4] [--batch 512] [--length 4096]

Step t of the `associative_scan` is the matrix of log p(state j and symbol t | previous state i).
The running products of those matrices in the log semiring hold log p(state j at t and all the
symbols up to t).
"""

import argparse
import functools
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import jaxgpu

SYMBOLS = 16
CHECKED_SEQUENCES = 4
TOLERANCE = 1e-4

Scan = Callable[..., jax.Array]


class Model(NamedTuple):
    """A Model holds logarithms of probabilities. The first index of each array is the state."""

    initial: jax.Array
    transition: jax.Array
    emission: jax.Array


def log_matmul(earlier: jax.Array, later: jax.Array) -> jax.Array:
    return jax.nn.logsumexp(earlier[..., :, :, None] + later[..., None, :, :], axis=-2)


def forward(scan: Scan, model: Model, symbols: jax.Array) -> jax.Array:
    """Maps symbols of shape (length, batch) to log probabilities of (length, batch, states)."""
    first = (jnp.arange(len(symbols)) == 0)[:, None, None, None]
    steps = jnp.where(first, model.initial, model.transition) + model.emission.T[symbols, None]
    # The first step's rows are equal, so every product's rows are equal too, and one row is enough.
    return scan(log_matmul, steps)[:, :, 0]


def sequential_forward(model: Model, symbols: jax.Array) -> np.ndarray:
    initial, transition, emission = (np.asarray(x, "float64") for x in model)
    alpha = emission.T[np.asarray(symbols)]
    alpha[0] += initial
    for t in range(1, len(alpha)):
        alpha[t] += np.logaddexp.reduce(alpha[t - 1, :, :, None] + transition, axis=1)
    return alpha


def random_problem(states: int, batch: int, length: int) -> tuple[Model, jax.Array]:
    rng = np.random.default_rng(0)
    sizes = [(states, None), (states, states), (SYMBOLS, states)]
    model = Model(*(np.log(rng.dirichlet(np.ones(n), rows), dtype="float32") for n, rows in sizes))
    return jax.device_put((model, rng.integers(SYMBOLS, size=(length, batch), dtype="int32")))


@dataclass(frozen=True)
class Run:
    alpha: np.ndarray
    compile_seconds: float
    seconds: float


def run(scan: Scan, model: Model, symbols: jax.Array) -> Run:
    start = time.perf_counter()
    compiled = jax.jit(functools.partial(forward, scan)).lower(model, symbols).compile()
    compile_seconds = time.perf_counter() - start
    times = []
    for _ in range(9):
        start = time.perf_counter()
        alpha = jaxgpu.wait(compiled(model, symbols))
        times.append(time.perf_counter() - start)
    return Run(np.asarray(alpha), compile_seconds, statistics.median(times))


def distance(got: np.ndarray, expected: np.ndarray) -> float:
    return float(np.max(np.abs(got - expected)) / np.max(np.abs(expected)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    on_cpu = jax.default_backend() == "cpu"
    sizes = {"states": 4, "batch": 8 if on_cpu else 512, "length": 512 if on_cpu else 4096}
    for name, default in sizes.items():
        parser.add_argument(f"--{name}", type=int, default=default, help=f"default: {default}")
    args = parser.parse_args()
    if min(args.states, args.batch, args.length) < 1:
        parser.error("sizes must be positive")

    model, symbols = random_problem(args.states, args.batch, args.length)
    runs = [run(scan, model, symbols) for scan in (lax.associative_scan, jaxgpu.associative_scan)]
    theirs, ours = runs
    exact = sequential_forward(model, symbols[:, :CHECKED_SEQUENCES])
    errors = [distance(each.alpha[:, :CHECKED_SEQUENCES], exact) for each in runs]
    apart = distance(ours.alpha, theirs.alpha)
    report = jaxgpu.explain(functools.partial(forward, jaxgpu.associative_scan), model, symbols)

    device = jax.devices()[0].device_kind
    print(f"{device}, {args.batch} sequences of {args.length} symbols, {args.states} states\n")
    print(f"{'':18} {'lax':>10} {'jaxgpu':>10}")
    print(f"error from float64 {errors[0]:10.1e} {errors[1]:10.1e}")
    print(f"run ms             {1e3 * theirs.seconds:10.2f} {1e3 * ours.seconds:10.2f}")
    print(f"compile s          {theirs.compile_seconds:10.2f} {ours.compile_seconds:10.2f}")
    print(f"\nthe log probabilities differ by {apart:.1e} of the largest\n\n{report}")
    if not all(figure <= TOLERANCE for figure in (apart, *errors)):
        raise SystemExit("the results disagree")


if __name__ == "__main__":
    main()

"""This example trains a linear recurrent unit in plain JAX, with and without `accelerate`.

    python examples/lru.py [--steps 10] [--batch 16] [--length 4096] [--states 256]

The unit is h[t] = a h[t-1] + B x[t], y[t] = Re(C h[t]), with one complex gate `a` for each state.
It learns to echo its input a few steps late.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import lax

import jaxgpu

CHANNELS = 8
DELAY = 2
LEARNING_RATE = 3.0

Parameters = dict[str, jax.Array]


def scan(a: jax.Array, b: jax.Array) -> jax.Array:
    """Returns every state of h[t] = a h[t-1] + b[t], where time is the second axis."""

    def compose(first: tuple, second: tuple) -> tuple:
        return second[0] * first[0], second[0] * first[1] + second[1]

    return lax.associative_scan(compose, (jnp.broadcast_to(a, b.shape), b), axis=1)[1]


def initial_parameters(states: int) -> Parameters:
    keys = jax.random.split(jax.random.key(0), 4)
    radius = jax.random.uniform(keys[0], (states,), minval=0.3, maxval=0.95)
    return {
        # Any value of log_decay keeps the gate's modulus under 1.
        "log_decay": jnp.log(-jnp.log(radius)),
        "phase": jax.random.uniform(keys[1], (states,), maxval=jnp.pi),
        "into": jax.random.normal(keys[2], (2, CHANNELS, states)) / (2 * CHANNELS) ** 0.5,
        "out_of": jax.random.normal(keys[3], (2, states, CHANNELS)) / states,
    }


def loss(p: Parameters, x: jax.Array) -> jax.Array:
    decay = jnp.exp(p["log_decay"])
    # This scale makes the variances of the states sum to 1.
    gain = jnp.sqrt((1 - jnp.exp(-2 * decay)) / decay.size)
    real, imaginary = p["into"] * gain
    h = scan(jnp.exp(lax.complex(-decay, p["phase"])), lax.complex(x @ real, x @ imaginary))
    y = h.real @ p["out_of"][0] - h.imag @ p["out_of"][1]
    return jnp.mean(jnp.sum((y[:, DELAY:] - x[:, :-DELAY]) ** 2, axis=-1))


def step(p: Parameters, x: jax.Array) -> tuple[Parameters, jax.Array]:
    value, gradient = jax.value_and_grad(loss)(p, x)
    return jax.tree.map(lambda w, g: w - LEARNING_RATE * g, p, gradient), value


@dataclass(frozen=True)
class Run:
    losses: list[float]
    compile_seconds: float
    step_seconds: float


def train(step: Callable, parameters: Parameters, x: jax.Array, steps: int) -> Run:
    start = time.perf_counter()
    compiled = jax.jit(step).lower(parameters, x).compile()
    compile_seconds = time.perf_counter() - start
    losses, times = [], []
    for _ in range(steps):
        start = time.perf_counter()
        parameters, value = jaxgpu.wait(compiled(parameters, x))
        times.append(time.perf_counter() - start)
        losses.append(float(value))
    return Run(losses, compile_seconds, statistics.median(times))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    on_cpu = jax.default_backend() == "cpu"
    sizes = {"steps": 10, "batch": 2 if on_cpu else 16, "length": 4096, "states": 256}
    for name, default in sizes.items():
        parser.add_argument(f"--{name}", type=int, default=default, help=f"default: {default}")
    args = parser.parse_args()
    if min(args.steps, args.batch, args.states) < 1 or args.length <= DELAY:
        parser.error(f"sizes must be positive, and the length more than {DELAY}")

    x = jax.random.normal(jax.random.key(1), (args.batch, args.length, CHANNELS))
    parameters = initial_parameters(args.states)
    theirs = train(step, parameters, x, args.steps)
    ours = train(jaxgpu.accelerate(step), parameters, x, args.steps)

    print(f"{jax.devices()[0].device_kind}, {args.batch} x {args.length} x {args.states} states\n")
    print(f"{'':10} {'JAX':>18} {'accelerate':>18}")
    for number, losses in enumerate(zip(theirs.losses, ours.losses, strict=True), 1):
        print(f"loss {number:<5} {losses[0]:18.6f} {losses[1]:18.6f}")
    print(f"step ms    {1e3 * theirs.step_seconds:18.2f} {1e3 * ours.step_seconds:18.2f}")
    print(f"compile s  {theirs.compile_seconds:18.2f} {ours.compile_seconds:18.2f}")
    if not jnp.allclose(jnp.array(theirs.losses), jnp.array(ours.losses), rtol=1e-3):
        raise SystemExit("the losses differ")


if __name__ == "__main__":
    main()

"""These programs are sequential loops, and a Kalman filter in its parallel form."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from benchmarks.programs.common import F32, Program, normal, uniform


@jax.custom_jvp
def spike(v: Array) -> Array:
    return (v > 0).astype(v.dtype)


spike.defjvps(lambda t, _, v: t / (1 + 5 * abs(v)) ** 2)


def spiking(small: bool) -> Program:
    shape = (9, 3, 4) if small else (1000, 128, 512)

    def neurons(currents: Array, leak: Array) -> Array:
        def step(v: Array, current: Array) -> Any:
            v = leak * v + current
            fired = spike(v - 1)
            return v - fired, fired

        return lax.scan(step, jnp.zeros(shape[1:], F32), currents, unroll=8)[1]

    return neurons, (normal(0, shape), jnp.full(shape[-1], 0.9, F32))


def envelope(small: bool) -> Program:
    def follow(x: Array) -> Array:
        def step(level: Array, sample: Array) -> Any:
            level += jnp.where(abs(sample) > level, 0.1, 0.001) * (abs(sample) - level)
            return level, level

        return lax.scan(step, jnp.zeros_like(x[0]), x, unroll=8)[1]

    return follow, (normal(0, (9, 3) if small else (48000, 64)),)


def tridiagonal(small: bool) -> Program:
    shape = (9, 3) if small else (512, 65536)

    def solve(*diagonals_and_rhs: Array) -> Array:
        def down(last: Any, row: Any) -> Any:
            pivot = 1 / (row[1] - row[0] * last[0])
            return ((row[2] * pivot, (row[3] - row[0] * last[1]) * pivot),) * 2

        zero = jnp.zeros(shape[1:], F32)
        rows = lax.scan(down, (zero, zero), diagonals_and_rhs, unroll=8)[1]
        return lax.scan(
            lambda x, row: (row[1] - row[0] * x,) * 2, zero, rows, reverse=True, unroll=8
        )[1]

    return solve, (normal(0, shape), 9 + normal(1, shape), normal(2, shape), normal(3, shape))


def advantages(small: bool) -> Program:
    shape = (17, 5) if small else (2048, 8192)

    def estimate(reward: Array, value: Array, done: Array, bootstrap: Array) -> Any:
        def step(carry: Any, now: Any) -> Any:
            (advantage, later), (reward, value, done) = carry, now
            advantage = reward + 0.99 * (1.0 - done) * (later + 0.95 * advantage) - value
            return (advantage, value), advantage

        start = jnp.zeros_like(bootstrap), bootstrap
        advantage = lax.scan(step, start, (reward, value, done), reverse=True, unroll=16)[1]
        return (advantage - advantage.mean()) / (advantage.std() + 1e-8), advantage + value

    return estimate, (
        normal(0, shape),
        normal(1, shape),
        uniform(2, shape) < 0.02,
        normal(3, shape[1:]),
    )


def kalman_loop(small: bool) -> Program:
    batch, length = (2, 5) if small else (1024, 1000)
    eye = jnp.eye(4, dtype=F32)
    h = eye[:2]

    def one_series(move: Array, noise: Array, ys: Array) -> Any:
        def step(belief: Any, y: Array) -> Any:
            mean, cov = move @ belief[0], move @ belief[1] @ move.T + 0.1 * eye
            s = h @ cov @ h.T + jnp.exp(noise) * eye[:2, :2]
            gain = jnp.linalg.solve(s, h @ cov).T
            mean += gain @ (y - h @ mean)
            return (mean, cov - gain @ s @ gain.T), mean

        return lax.scan(step, (0 * eye[0], eye), ys)[1]

    moves = 0.95 * eye + 0.01 * normal(0, (batch, 4, 4))
    return jax.vmap(one_series), (moves, normal(1, (batch,)), normal(2, (batch, length, 2)))


def hmm_loop(small: bool) -> Program:
    states = 16

    def one_sequence(logits: Array, evidence: Array) -> Array:
        transition = jax.nn.softmax(logits)

        def step(belief: Any, now: Any) -> Any:
            belief = belief * jnp.exp(now - now.max())
            belief /= belief.sum()
            return belief @ transition, belief

        return lax.scan(step, jnp.full(states, 1 / states, F32), evidence)[1]

    logits = normal(0, (states, states)) + 3 * jnp.eye(states, dtype=F32)
    return jax.vmap(one_sequence, (None, 0)), (
        logits,
        normal(1, (2, 9, states) if small else (16, 16384, states)),
    )


def kalman_parallel(small: bool, likelihood: bool = False) -> Program:
    """Filters 4 states, of which 2 are observed, with Sarkka and Garcia-Fernandez's elements."""
    batch, length = (2, 9) if small else (16, 16384)
    eye = jnp.eye(4, dtype=F32)
    h = eye[:2]

    def combine(first: Any, second: Any) -> Any:
        (a1, b1, c1, j1, e1), (a2, b2, c2, j2, e2) = first, second
        forward = jnp.linalg.solve((eye + c1 @ j2).T, a2.T).T
        backward = jnp.linalg.solve((eye + j2 @ c1).T, a1).T
        return (
            forward @ a1,
            forward @ (b1 + c1 @ e2) + b2,
            forward @ c1 @ a2.T + c2,
            backward @ j2 @ a1 + j1,
            backward @ (e2 - j2 @ b1) + e1,
        )

    def one_series(p: dict[str, Array], ys: Array) -> Any:
        f, q, r = p["F"], jnp.diag(jnp.exp(p["log_q"])), jnp.diag(jnp.exp(p["log_r"]))

        def elements(f: Array, q: Array, ys: Array) -> Any:
            weight = h.T @ jnp.linalg.inv(h @ q @ h.T + r)
            keep = eye - q @ weight @ h
            a, c, j = (
                jnp.tile(m, (len(ys), 1, 1)) for m in (keep @ f, keep @ q, f.T @ weight @ h @ f)
            )
            return a, ys @ (q @ weight).T, c, j, ys @ (f.T @ weight).T

        parts = elements(0 * f, eye, ys[:1]), elements(f, q, ys[1:])  # The prior is N(0, I).
        elems = tuple(jnp.concatenate(pair) for pair in zip(*parts, strict=True))
        _, mean, cov, _, _ = lax.associative_scan(jax.vmap(combine), elems)
        if not likelihood:
            return mean, cov
        u, v = (ys[1:] - mean[:-1] @ (h @ f).T).T
        s = (h @ f) @ cov[:-1] @ (h @ f).T + h @ q @ h.T + r
        s00, s01, s11 = s[:, 0, 0], (s[:, 0, 1] + s[:, 1, 0]) / 2, s[:, 1, 1]
        det = s00 * s11 - s01**2
        return -0.5 * jnp.mean(jnp.log(det) + (s11 * u * u - 2 * s01 * u * v + s00 * v * v) / det)

    params = {
        "F": 0.98 * eye + 0.1 * jnp.eye(4, k=2, dtype=F32) + 0.002 * normal(0, (batch, 4, 4)),
        "log_q": jnp.full((batch, 4), -2.0, F32),
        "log_r": jnp.full((batch, 2), -1.0, F32),
    }
    return jax.vmap(one_series), (params, normal(1, (batch, length, 2)))

"""These programs are layers of sequence models."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from benchmarks.combines import affine
from benchmarks.programs.common import BF16, F32, Program, normal, uniform


def hyena(small: bool) -> Program:
    batch, width, length = (2, 4, 48) if small else (8, 768, 8192)

    def operator(projected: Array, taps: Array, kernel: Array, skip: Array) -> Array:
        padded = jnp.pad(projected, ((0, 0), (0, 0), (2, 0)))
        mixed = sum(taps[i] * padded[..., i : i + length] for i in range(3))
        after, before, value = jnp.split(mixed, 3, axis=1)
        v = before * value
        spectrum = jnp.fft.rfft(v, 2 * length) * jnp.fft.rfft(kernel, 2 * length)
        return (after * (jnp.fft.irfft(spectrum)[..., :length] + skip * v)).astype(BF16)

    decay = jnp.exp(-uniform(0, (width, 1), 3, 15) * jnp.linspace(0, 1, length)) / length**0.5
    projected, taps = normal(1, (batch, 3 * width, length), BF16), normal(2, (3, 3 * width, 1)) / 2
    return operator, (projected, taps, normal(3, (width, length)) * decay, normal(4, (width, 1)))


def lru(small: bool) -> Program:
    batch, length, width, states = (2, 33, 6, 4) if small else (16, 16384, 128, 256)

    def layer(p: dict[str, Array], u: Array) -> Array:
        pole = jnp.exp(lax.complex(-jnp.exp(p["nu"]), jnp.exp(p["theta"])))
        into, out = lax.complex(*p["B"]) * jnp.sqrt(1 - jnp.abs(pole) ** 2), lax.complex(*p["C"])

        def one(u: Array) -> Array:
            h = lax.associative_scan(affine, (pole * jnp.ones((length, 1)), u @ into))[1]
            return (h @ out).real + p["D"] * u

        return jax.vmap(one)(u)

    params = {
        "nu": jnp.log(-jnp.log(uniform(0, (states,), 0.9, 0.999))),
        "theta": jnp.log(uniform(1, (states,), 0.01, 3.1)),
        "B": normal(2, (2, width, states)) / width**0.5,
        "C": normal(3, (2, states, width)) / states**0.5,
        "D": normal(4, (width,)),
    }
    return layer, (params, normal(5, (batch, length, width)))


def rglru(small: bool, loop: bool = False) -> Program:
    shape = (2, 33, 8) if small else (8, 4096, 2560)

    def layer(x: Array, gate_x: Array, gate_a: Array, decay: Array, starts: Array) -> Array:
        log_a = -8 * jax.nn.sigmoid(gate_a.astype(F32)) * jax.nn.softplus(decay)
        scale = jnp.where(starts, 1, jnp.sqrt(-jnp.expm1(2 * log_a)))
        a, b = (
            jnp.where(starts, 0, jnp.exp(log_a)),
            (x * jax.nn.sigmoid(gate_x) * scale).astype(BF16),
        )
        if not loop:
            return lax.associative_scan(affine, (a, b.astype(F32)), axis=1)[1].astype(BF16)

        def step(h: Array, now: Any) -> Any:
            h = now[0] * h + now[1].astype(F32)
            return h, h.astype(BF16)

        steps = a.swapaxes(0, 1), b.swapaxes(0, 1)
        return lax.scan(step, jnp.zeros(a[:, 0].shape, F32), steps, unroll=8)[1].swapaxes(0, 1)

    decay = jnp.log(jnp.expm1(-jnp.log(uniform(3, shape[-1:], 0.9, 0.999)) / 8))
    starts = (uniform(4, (*shape[:2], 1)) < (0.1 if small else 0.002)).at[:, 0].set(True)
    return layer, (*(normal(i, shape, BF16) for i in range(3)), decay, starts)


def mingru(small: bool) -> Program:
    def cell(both: Array) -> Array:
        logit, candidate = jnp.split(both, 2, axis=-1)
        positive = jnp.where(candidate >= 0, candidate + 0.5, jax.nn.sigmoid(candidate))
        elems = jax.nn.sigmoid(-logit), jax.nn.sigmoid(logit) * positive
        return lax.associative_scan(affine, elems, axis=1)[1]

    return cell, (normal(0, (2, 33, 16) if small else (32, 4096, 1536)),)


def mamba(small: bool, loop: bool = False) -> Program:
    batch, length, width, states = (2, 17, 6, 4) if small else (4, 2048, 1536, 16)

    def layer(
        u: Array, dt: Array, z: Array, b: Array, c: Array, a_log: Array, skip: Array
    ) -> Array:
        dt, a = jax.nn.softplus(dt - 4), -jnp.exp(a_log)

        def step(h: Array, now: Any) -> Any:
            u, dt, b, c = now
            h = jnp.exp(dt[..., None] * a) * h + (dt * u)[..., None] * b[:, None]
            return h, jnp.sum(h * c[:, None], -1)

        if loop:
            steps, start = (
                [v.swapaxes(0, 1) for v in (u, dt, b, c)],
                jnp.zeros((batch, width, states), F32),
            )
            y = lax.scan(jax.checkpoint(step), start, steps, unroll=8)[1].swapaxes(0, 1)
        else:
            elems = jnp.exp(dt[..., None] * a), (dt * u)[..., None] * b[:, :, None]
            y = jnp.einsum("bldn,bln->bld", lax.associative_scan(affine, elems, axis=1)[1], c)
        return (y + skip * u) * jax.nn.silu(z)

    wide, narrow = (batch, length, width), (batch, length, states)
    a_log = jnp.log(jnp.tile(jnp.arange(1.0, states + 1, dtype=F32), (width, 1)))
    args = *(normal(i, wide) for i in range(3)), normal(3, narrow), normal(4, narrow)
    return layer, (*args, a_log, jnp.ones(width, F32))

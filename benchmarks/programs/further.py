"""These programs come from more fields, and most of their lengths are not powers of two."""

from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy.fft
import jax.scipy.signal
import numpy as np
from jax import Array, lax

from benchmarks.combines import affine
from benchmarks.programs.common import BF16, C64, F32, Program, normal, uniform


def kuramoto_sivashinsky(small: bool) -> Program:
    """Advances an ensemble of 1-D fields by one step of Cox and Matthews's ETDRK4."""
    members, n, dt = (3, 48, 0.25) if small else (32768, 768, 0.25)
    k = 2 * np.pi * np.fft.rfftfreq(n, 0.4)
    linear = dt * (k**2 - k**4)
    # A mean over a circle around each point avoids the cancellation near zero.
    z = linear[:, None] + np.exp(2j * np.pi * (np.arange(32) + 0.5) / 32)
    half, first, middle, last = (
        (dt * each.mean(1).real).astype("f4")
        for each in (
            np.expm1(z / 2) / z,
            (np.exp(z) * (4 - 3 * z + z**2) - 4 - z) / z**3,
            (np.exp(z) * (z - 2) + 2 + z) / z**3,
            (np.exp(z) * (4 - z) - 4 - 3 * z - z**2) / z**3,
        )
    )
    growth = np.exp(linear / 2).astype("f4")
    derivative = (1j * k * (k < 2 / 3 * k[-1])).astype("c8")

    def nonlinear(v: Array) -> Array:
        return -0.5 * derivative * jnp.fft.rfft(jnp.fft.irfft(v, n) ** 2)

    def step(u: Array) -> Array:
        v = jnp.fft.rfft(u)
        nv = nonlinear(v)
        a = growth * v + half * nv
        na = nonlinear(a)
        nb = nonlinear(growth * v + half * na)
        nc = nonlinear(growth * a + half * (2 * nb - nv))
        return jnp.fft.irfft(growth**2 * v + first * nv + 2 * middle * (na + nb) + last * nc, n)

    return jax.vmap(step), (normal(0, (members, n)),)


def cahn_hilliard(small: bool) -> Program:
    """Separates two phases for ten semi-implicit steps."""
    n = 24 if small else 3000

    def evolve(c: Array, dt: Array) -> Array:
        kx, ky = jnp.meshgrid(jnp.fft.fftfreq(n), jnp.fft.rfftfreq(n), indexing="ij")
        k2 = (2 * jnp.pi) ** 2 * (kx**2 + ky**2)

        def step(_: Array, state: Any) -> Any:
            c, c_hat = state
            c_hat = (c_hat - dt * k2 * jnp.fft.rfftn(c**3 - c)) / (1 + dt * k2**2)
            return jnp.fft.irfftn(c_hat, c.shape), c_hat

        return lax.fori_loop(0, 10, step, (c, jnp.fft.rfftn(c)))[0]

    return evolve, (uniform(0, (n, n), -0.5, 0.5), jnp.asarray(0.5, F32))


def mri_normal(small: bool) -> Program:
    """Applies the regularised normal operator of multi-coil MRI, as conjugate gradients would."""
    slices, coils, height, width = (2, 3, 20, 23) if small else (16, 15, 640, 368)

    def centred(transform: Any, x: Array) -> Array:
        x = jnp.fft.ifftshift(x, axes=(-2, -1))
        return jnp.fft.fftshift(transform(x, norm="ortho"), axes=(-2, -1))

    def apply(image: Array, maps: Array, sampled: Array) -> Array:
        k_space = jnp.where(sampled, centred(jnp.fft.fft2, maps * image[:, None]), 0)
        return jnp.sum(jnp.conj(maps) * centred(jnp.fft.ifft2, k_space), axis=1) + 0.01 * image

    maps = normal(1, (slices, coils, height, width), C64) / coils**0.5
    return apply, (normal(0, (slices, height, width), C64), maps, uniform(2, (width,)) < 0.3)


def gerchberg_saxton(small: bool) -> Program:
    """Seeks the phases of a hologram for each of three colours."""
    shape = (3, 18, 30) if small else (3, 1080, 1920)

    def retrieve(phase: Array, beam: Array, target: Array) -> Array:
        def project(_: Array, phase: Array) -> Array:
            far = jnp.fft.fft2(beam * jnp.exp(1j * phase))
            return jnp.angle(jnp.fft.ifft2(target * jnp.exp(1j * jnp.angle(far))))

        phase = lax.fori_loop(0, 5, project, phase)
        return jnp.abs(jnp.fft.fft2(beam * jnp.exp(1j * phase), norm="ortho"))

    phase = uniform(0, shape, -np.pi, np.pi)
    return retrieve, (phase, uniform(1, shape[1:], 0.5, 1), uniform(2, shape, 0.5, 1))


def richardson_lucy(small: bool) -> Program:
    """Deconvolves a stack of images, with zeros around them so that no light wraps around."""
    count, height, width, r = (2, 14, 21, 2) if small else (4, 1504, 1968, 16)
    padded = height + 2 * r, width + 2 * r

    def deconvolve(seen: Array, psf: Array) -> Array:
        def blur(x: Array, otf: Array) -> Array:
            full = jnp.fft.irfft2(jnp.fft.rfft2(x, padded) * otf, padded)
            return full[:, r : r + height, r : r + width]

        otf, mirrored = jnp.fft.rfft2(psf, padded), jnp.fft.rfft2(psf[::-1, ::-1], padded)

        def update(estimate: Array, _: None) -> Any:
            ratio = seen / jnp.maximum(blur(estimate, otf), 1e-6)
            return estimate * blur(ratio, mirrored), None

        return lax.scan(update, jnp.full_like(seen, 0.5), length=8)[0]

    psf = uniform(1, (2 * r + 1, 2 * r + 1))
    return deconvolve, (uniform(0, (count, height, width), 0.1, 1), psf / psf.sum())


def welch(small: bool) -> Program:
    """Estimates the power spectrum of each channel of a recording, in decibels."""
    shape, segment = ((2, 300), 40) if small else ((128, 600_000), 1000)

    def decibels(x: Array) -> Array:
        return 10 * jnp.log10(jax.scipy.signal.welch(x, fs=1000.0, nperseg=segment)[1])

    return decibels, (normal(0, shape),)


def hilbert(small: bool) -> Program:
    """Compresses the envelopes of ultrasound lines, which their analytic signals give."""
    lines, n = (3, 60) if small else (16384, 6000)

    def b_mode(echoes: Array) -> Array:
        gain = jnp.zeros(n, F32).at[1 : n // 2].set(2).at[:: n // 2].set(1)
        return jnp.log1p(jnp.abs(jnp.fft.ifft(jnp.fft.fft(echoes) * gain)))

    return b_mode, (normal(0, (lines, n)),)


def dct_poisson(small: bool) -> Program:
    """Solves for the pressure in a box with solid walls, on a staggered grid."""
    shape = (12, 10, 8) if small else (384, 320, 256)

    def pressure(u: Array, v: Array, w: Array) -> Array:
        divergence = sum(
            jnp.diff(each, axis=axis, prepend=0.0, append=0.0)
            for axis, each in enumerate((u, v, w))
        )
        x, y, z = jnp.ix_(*(-4 * jnp.sin(jnp.pi * jnp.arange(n) / (2 * n)) ** 2 for n in shape))
        modes = jax.scipy.fft.dctn(divergence, norm="ortho") / (x + y + z).at[0, 0, 0].set(1)
        return jax.scipy.fft.idctn(modes.at[0, 0, 0].set(0), norm="ortho")

    faces = np.array(shape) - np.eye(3, dtype=int)
    return pressure, tuple(normal(seed, tuple(each)) for seed, each in enumerate(faces))


def s4d(small: bool) -> Program:
    """Applies a diagonal state-space layer as a causal convolution, with the channels last."""
    batch, length, width, modes = (2, 30, 6, 2) if small else (16, 3000, 1024, 16)

    def layer(u: Array, log_dt: Array, poles: Array, residues: Array, skip: Array) -> Array:
        steps = jnp.exp(log_dt) * poles
        powers = jnp.exp(jnp.arange(length)[:, None, None] * steps)
        kernel = 2 * jnp.sum(residues * jnp.expm1(steps) / poles * powers, axis=-1).real
        u_f = jnp.fft.rfft(u, n=2 * length, axis=1)
        k_f = jnp.fft.rfft(kernel, n=2 * length, axis=0)
        y = jnp.fft.irfft(u_f * k_f, n=2 * length, axis=1)[:, :length]
        return jax.nn.gelu(y + skip * u)

    return layer, (
        normal(0, (batch, length, width)),
        uniform(1, (width, 1), np.log(0.001), np.log(0.1)),
        (-0.5 + 1j * jnp.pi * jnp.arange(modes)).astype(C64),
        normal(2, (width, modes), C64),
        normal(3, (width,)),
    )


def hgrn(small: bool) -> Program:
    """Runs a gated recurrence on bfloat16 activations, whose forget gate has a lower bound."""
    shape = (2, 30, 8) if small else (16, 3000, 2048)

    def layer(x: Array, forget: Array, gate: Array, bound: Array) -> Array:
        f = bound + (1 - bound) * jax.nn.sigmoid(forget.astype(F32))
        _, h = lax.associative_scan(affine, (f, (1 - f) * jax.nn.silu(x)), axis=1)
        return h.astype(BF16) * jax.nn.silu(gate)

    return layer, (*(normal(i, shape, BF16) for i in range(3)), uniform(3, shape[-1:], 0, 0.9))


def log_mingru(small: bool) -> Program:
    """Runs a minGRU in log space, where its recurrence is two cumulative functions."""
    shape = (2, 30, 8) if small else (64, 1000, 1024)

    def cell(gate: Array, hidden: Array) -> Array:
        log_g = jnp.where(
            hidden >= 0, jnp.log(jax.nn.relu(hidden) + 0.5), -jax.nn.softplus(-hidden)
        )
        log_kept = jnp.cumsum(-jax.nn.softplus(gate), axis=1)
        log_added = log_g - jax.nn.softplus(-gate)
        return jnp.exp(log_kept + lax.cumlogsumexp(log_added - log_kept, axis=1))

    return cell, (normal(0, shape) - 1, normal(1, shape))


def discounted_returns(small: bool) -> Program:
    """Sums the discounted rewards to the end of each episode, less a baseline. Time is first."""
    shape = (30, 5) if small else (2000, 32768)

    def returns(rewards: Array, done: Array, values: Array) -> Array:
        discounts = 0.99 * (1 - done.astype(F32))
        return lax.associative_scan(affine, (discounts, rewards), reverse=True)[1] - values

    return returns, (normal(0, shape), uniform(1, shape) < 0.02, normal(2, shape))


def volume_rendering(small: bool) -> Program:
    """Composites the samples along each ray of a radiance field, and skips the empty ones."""
    shape = (5, 24) if small else (640 * 480, 192)

    def render(density: Array, colour: Array, depth: Array, occupied: Array) -> Any:
        thickness = jnp.where(occupied, jax.nn.softplus(density), 0) * jnp.diff(depth)
        before = jnp.pad(jnp.cumsum(thickness[:, :-1], axis=-1), ((0, 0), (1, 0)))
        weights = -jnp.expm1(-thickness) * jnp.exp(-before)
        return jnp.sum(weights[..., None] * colour, axis=-2), weights.sum(-1)

    depth = jnp.linspace(2, 6, shape[1] + 1, dtype=F32)
    return render, (normal(0, shape), uniform(1, (*shape, 3)), depth, uniform(2, shape) < 0.7)

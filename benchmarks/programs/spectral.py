"""These programs are spectral solvers, and models of optics and audio."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from benchmarks.programs.common import C64, F32, Program, normal

XY = (-2, -1)


def power(z: Array) -> Array:
    return z.real**2 + z.imag**2


def rk4(rate: Callable[[Array], Array], y: Array, dt: float) -> Array:
    a = rate(y)
    b = rate(y + dt / 2 * a)
    c = rate(y + dt / 2 * b)
    d = rate(y + dt * c)
    return y + dt / 6 * (a + 2 * b + 2 * c + d)


def navier_stokes_2d(small: bool) -> Program:
    n = 32 if small else 2048

    def step(w_hat: Array) -> Any:
        kx, ky = jnp.fft.fftfreq(n, 1 / n)[:, None], jnp.fft.rfftfreq(n, 1 / n)[None, :]
        k2, keep = kx**2 + ky**2, (jnp.abs(kx) < n / 3) & (ky < n / 3)

        def rate(w: Array) -> Array:
            psi = w / jnp.where(k2 == 0, 1, k2)
            u, v = jnp.fft.irfft2(1j * ky * psi), jnp.fft.irfft2(-1j * kx * psi)
            wx, wy = jnp.fft.irfft2(1j * kx * w), jnp.fft.irfft2(1j * ky * w)
            return -jnp.fft.rfft2(u * wx + v * wy) * keep - 1e-4 * k2 * w

        return rk4(rate, w_hat, 0.05 if small else 1e-3)

    return step, (jnp.fft.rfft2(normal(0, (n, n))),)


def navier_stokes_3d(small: bool) -> Program:
    n, axes = 16 if small else 256, (1, 2, 3)

    def cross(a: Any, b: Any) -> Array:
        return jnp.stack([a[i] * b[j] - a[j] * b[i] for i, j in ((1, 2), (2, 0), (0, 1))])

    def step(u_hat: Array) -> Any:
        full, half = jnp.fft.fftfreq(n, 1 / n), jnp.fft.rfftfreq(n, 1 / n)
        k = full[:, None, None], full[None, :, None], half[None, None, :]
        k2 = k[0] ** 2 + k[1] ** 2 + k[2] ** 2
        keep = (jnp.abs(k[0]) < n / 3) & (jnp.abs(k[1]) < n / 3) & (k[2] < n / 3)

        def rate(v: Array) -> Array:
            u, curl = jnp.fft.irfftn(v, axes=axes), jnp.fft.irfftn(1j * cross(k, v), axes=axes)
            f = jnp.fft.rfftn(cross(u, curl), axes=axes) * keep
            p = (k[0] * f[0] + k[1] * f[1] + k[2] * f[2]) / jnp.where(k2 == 0, 1, k2)
            return f - jnp.stack([c * p for c in k]) - 1e-3 * k2 * v

        return rk4(rate, u_hat, 0.05 if small else 1e-3)

    return step, (jnp.fft.rfftn(normal(0, (3, n, n, n)), axes=axes),)


def split_step(small: bool) -> Program:
    n, dt = 32 if small else 4096, 1e-3
    k2 = jnp.fft.fftfreq(n, 8 / n) ** 2

    def evolve(psi: Array, potential: Array, kinetic: Array) -> Array:
        def step(psi: Array, _: None) -> Any:
            kicked = psi * jnp.exp(-1j * dt * (potential + power(psi)))
            return jnp.fft.ifft2(jnp.fft.fft2(kicked) * kinetic), None

        return lax.scan(step, psi, length=10)[0]

    return evolve, (
        normal(0, (n, n), C64),
        normal(1, (n, n)),
        jnp.exp(-0.5j * dt * (k2[:, None] + k2)),
    )


def angular_spectrum(small: bool) -> Program:
    n, depths = (16, 2) if small else (1024, 16)
    f = jnp.fft.fftshift(jnp.fft.fftfreq(2 * n, 0.5))
    kz = 2 * jnp.pi * jnp.sqrt(jnp.maximum(1 / 0.6**2 - f[:, None] ** 2 - f**2, 0))

    def propagate(amplitude: Array, phase: Array, transfer: Array) -> Array:
        u = jnp.pad(amplitude * jnp.exp(1j * phase), n // 2)
        spectrum = jnp.fft.fftshift(jnp.fft.fft2(jnp.fft.ifftshift(u)))
        u = jnp.fft.fftshift(jnp.fft.ifft2(jnp.fft.ifftshift(spectrum * transfer, XY)), XY)
        return jnp.abs(u[:, n // 2 : -n // 2, n // 2 : -n // 2]) ** 2

    transfer = jnp.exp(1j * jnp.linspace(1, 20, depths)[:, None, None] * kz)
    return propagate, (normal(0, (n, n)), normal(1, (n, n)), transfer)


def ptychography_grad(small: bool) -> Program:
    size, n, scans = (40, 16, 5) if small else (2048, 256, 512)

    def loss(obj: Array, probe: Array, corners: Array, measured: Array) -> Array:
        patches = jax.vmap(lambda c: lax.dynamic_slice(obj, c, (n, n)))(corners)[:, None]
        far = jnp.fft.fftshift(
            jnp.fft.fft2(jnp.fft.ifftshift(patches * probe, XY), norm="ortho"), XY
        )
        return jnp.mean((jnp.sqrt(power(far).sum(1) + 1e-6) - measured) ** 2)

    corners = jax.random.randint(jax.random.key(2), (scans, 2), 0, size - n)
    args = (
        normal(0, (size, size), C64),
        normal(1, (2, n, n), C64),
        corners,
        abs(normal(3, (scans, n, n))),
    )
    return jax.value_and_grad(loss, (0, 1)), args


def fno_grad(small: bool) -> Program:
    batch, width, n, m = (2, 3, 16, 4) if small else (32, 64, 256, 16)
    mix = partial(jnp.einsum, "bixy,ioxy->boxy")

    def loss(x: Array, w: Array, bypass: Array) -> Array:
        z = jnp.fft.rfft2(x)
        out = jnp.zeros_like(z).at[:, :, :m, :m].set(mix(z[:, :, :m, :m], w[:, :, :m]))
        out = out.at[:, :, -m:, :m].set(mix(z[:, :, -m:, :m], w[:, :, m:]))
        y = jnp.fft.irfft2(out, s=(n, n)) + jnp.einsum("bixy,io->boxy", x, bypass)
        return jnp.mean(jax.nn.gelu(y) ** 2)

    w, bypass = normal(1, (width, width, 2 * m, m), C64), normal(2, (width, width))
    args = normal(0, (batch, width, n, n)), w / width**0.5, bypass / width**0.5
    return jax.value_and_grad(loss, (0, 1, 2)), args


def windowed_frames(x: Array, n: int, hop: int) -> Array:
    x = jnp.pad(x, ((0, 0), (n // 2, n // 2)), "reflect")
    starts = hop * jnp.arange(1 + (x.shape[1] - n) // hop)
    return x[:, starts[:, None] + jnp.arange(n)] * np.hanning(n + 1)[:-1].astype("f4")


def log_mel(small: bool) -> Program:
    place = np.log1p(np.linspace(0, 8000, 201) / 700)[:, None] / np.log1p(8000 / 700) * 81

    def front_end(audio: Array, bank: Array) -> Array:
        spectra = jnp.fft.rfft(windowed_frames(audio, 400, 160))[:, :-1]
        logs = jnp.log10(jnp.maximum(jnp.abs(spectra) ** 2 @ bank, 1e-10))
        return (jnp.maximum(logs, logs.max((1, 2), keepdims=True) - 8) + 4) / 4

    bank = jnp.asarray(np.maximum(1 - np.abs(place - np.arange(1, 81)), 0), F32)
    return front_end, (normal(0, (2, 1600) if small else (128, 480_000)), bank)


def stft_loss_grad(small: bool) -> Program:
    shape, sizes = (
        ((2, 512), (64, 16)) if small else ((64, 64_000), (2048, 1024, 512, 256, 128, 64))
    )

    def magnitude(x: Array, n: int) -> Array:
        return jnp.sqrt(power(jnp.fft.rfft(windowed_frames(x, n, n // 4))) + 1e-4)

    def loss(audio: Array, target: Array) -> Array:
        pairs = [(magnitude(audio, n), magnitude(target, n)) for n in sizes]
        return sum(jnp.abs(a - b).mean() + jnp.abs(jnp.log(a / b)).mean() for a, b in pairs)

    return jax.value_and_grad(loss), (normal(0, shape), normal(1, shape))


def matched_filter(small: bool) -> Program:
    templates, n = (3, 256) if small else (256, 1 << 20)
    bins = n // 2 + 1

    def peaks(data: Array, bank: Array, psd: Array) -> Any:
        snr = jnp.abs(jnp.fft.ifft(jnp.pad(data * bank.conj() / psd, ((0, 0), (0, n - bins)))) * n)
        return snr.max(-1), snr.argmax(-1)

    return peaks, (
        normal(0, (bins,), C64),
        normal(1, (templates, bins), C64),
        1 + normal(2, (bins,)) ** 2,
    )

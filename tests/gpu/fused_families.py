"""This module has a call for each way in which fused code reaches memory."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import lax

import jaxgpu
from benchmarks import combines
from jaxgpu._scan.algorithms import Schedule
from tests.fft.cuda_plans import CONVOLVE, PIPELINE, TRANSFORM, has_launch
from tests.gpu.family import Family, has_schedule

# These indices lie before, within and after any array, as far as 32 bits allow.
WILD = -(2**31), -70000, -1, 0, 1, 999, 70000, 2**31 - 1


def wild_indices(w):
    return jnp.array(WILD, jnp.int32)[(abs(w) * 1000).astype(jnp.int32) % len(WILD)]


def gathered(operation, x, w):
    indices = lax.optimization_barrier(wild_indices(w))
    filled = x.at[:, indices[0]].get(mode="fill", fill_value=1)
    windows = jax.vmap(lambda start: lax.dynamic_slice(x[0], [start], [100]))(indices[:, 0])
    return operation(filled + jnp.take_along_axis(x, indices, 1, "clip") * windows[:, :1])


def framed(x, window):
    padded = jnp.pad(x, ((0, 0), (200, 200)), "reflect")
    frames = padded[:, 160 * jnp.arange(1 + x.shape[1] // 160)[:, None] + jnp.arange(400)]
    return abs(jaxgpu.rfft(frames * window)[:, :-1]) ** 2


def analysed(x):
    return jaxgpu.stft(x, nperseg=256, noverlap=192)[2]


def synthesised(z):
    return jaxgpu.istft(z, nperseg=256, noverlap=192)[1]


def power_spectrum(x):
    return jaxgpu.welch(x, nperseg=256)[1]


def centred(x, w):
    return abs(jnp.fft.fftshift(jaxgpu.fft2(jnp.fft.ifftshift(x * w, (1, 2))), (1, 2)))


def stepped(x, w):
    def step(_, x):
        return jaxgpu.ifft(jaxgpu.fft(x * jnp.exp(1j * w.real)) * jnp.exp(1j * w.imag))

    return lax.fori_loop(0, 3, step, x)


def read_out(a, b, c):
    gates, terms = jnp.exp(-abs(a))[..., None] * jnp.linspace(0.5, 1, 16), a[..., None] * b
    return (jaxgpu.linear_recurrence(gates, terms, axis=1) * c).sum(-1)


def gated(x):
    update = jax.nn.sigmoid(x)
    return x * jaxgpu.linear_recurrence(1 - update, update * jnp.tanh(x), axis=1)


def affine_maps(a, b):
    return jnp.tanh(jaxgpu.associative_scan(combines.matrix_affine, (a / 16, b + 1), axis=1)[1])


def fused(has_plan, function, dtype, shapes, **options):
    def has_fused_plan(program):
        return has_plan(program) and any("Fused" in kernel.source for kernel in program.kernels)

    return Family(has_fused_plan, jaxgpu.accelerate(function), dtype, shapes, **options)


def has_ring(program):
    return has_launch(PIPELINE)(program) and any("ring" in each.name for each in program.buffers)


FAMILIES = {
    "wild gathers into a transform": fused(
        has_launch(TRANSFORM), partial(gathered, jaxgpu.rfft), "float32", [(300, 1000)] * 2
    ),
    "wild gathers into a scan": fused(
        has_schedule(Schedule.ONE_TILE),
        partial(gathered, partial(jaxgpu.cumsum, axis=1)),
        "float32",
        [(300, 1001)] * 2,
    ),
    "fused frames": fused(has_launch(TRANSFORM), framed, "float32", [(8, 16000), (400,)]),
    "frames as columns": fused(
        lambda program: "WholeSectors" in program.kernels[0].source,
        analysed,
        "float32",
        [(100, 32000)],
    ),
    "overlap-add": fused(
        has_launch(TRANSFORM, sums=True), synthesised, "complex64", [(100, 129, 501)]
    ),
    "sum over frames": fused(
        has_launch(TRANSFORM, sums=True), power_spectrum, "float32", [(100, 64000)]
    ),
    "ring": fused(has_ring, centred, "complex64", [(80, 256, 256)] * 2, waits=True),
    "in place": fused(
        lambda program: program.update and has_launch(CONVOLVE)(program),
        stepped,
        "complex64",
        [(600, 1000)] * 2,
    ),
    "sum in an epilogue": fused(
        has_schedule(Schedule.CHAINED),
        read_out,
        "float32",
        [(4, 1000, 100), (4, 1000, 1, 16), (4, 1000, 1, 16)],
        waits=True,
    ),
    "fused look-back scan": fused(
        has_schedule(Schedule.LOOK_BACK), gated, "float32", [(1, 2**21 + 1)], waits=True
    ),
    "fused serial scan": fused(
        has_schedule(Schedule.THREE_PASS_SERIAL),
        affine_maps,
        "float32",
        [(3, 500, 6, 6), (3, 500, 6)],
    ),
}

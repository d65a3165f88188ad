"""This module has calls on more than 2^31 elements, whose arguments repeat along one axis.

The results then repeat too, except at their ends, so a call on three periods says what they must
be. No period is a power of two, so an offset that wraps round lands on another value.
"""

import math
from dataclasses import dataclass, replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

import jaxgpu
from jaxgpu._filter.cuda.schedules import Schedule as FilterSchedule
from jaxgpu._scan.algorithms import Schedule
from jaxgpu._selective.problem import Mode
from tests.fft.cuda_plans import CONVOLVE, TRANSFORM, has_entry, has_launch
from tests.gpu import filter_families, fused_families, loop_families, scan_families
from tests.gpu.family import Family, has_schedule
from tests.gpu.fused_families import fused
from tests.gpu.selective_families import layer

ELEMENTS = 2**31


@dataclass(frozen=True)
class Periodic:
    period: Family
    """Its shapes are those of one period, and its plan is that of the whole call."""
    axis: int = 0
    """The arguments and the result all repeat along this axis."""

    @property
    def repeats(self):
        """The first argument has this many periods, of which the last two lie past 2^31."""
        return ELEMENTS // math.prod(self.period.shapes[0]) + 3

    def tiled(self, repeats, *args):
        return [
            jnp.tile(x, [repeats if i == self.axis else 1 for i in range(x.ndim)]) for x in args
        ]

    def check(self, target=None):
        shapes = [list(shape) for shape in self.period.shapes]
        for shape in shapes:
            shape[self.axis] *= self.repeats
        replace(self.period, shapes=shapes).check(target)

    def error(self, whole, few):
        """Returns the largest error of the whole result, relative to the size of three periods'."""
        whole, few = (jnp.moveaxis(y, self.axis, 0) for y in (whole, few))
        step = (len(whole) - len(few)) // (self.repeats - 3)
        end = (self.repeats - 1) * step
        gaps = (
            whole[:step] - few[:step],
            whole[step:end].reshape(-1, step, *few.shape[1:]) - few[step : 2 * step],
            whole[end:] - few[2 * step :],
        )
        return jnp.stack([abs(gap).max() for gap in gaps]).max() / abs(few).max()


def gated_convolution(x):
    taps = jnp.cos(jnp.arange(x.shape[1]))
    spectrum = jnp.fft.rfft(x * jnp.tanh(x), 2048) * jnp.fft.rfft(taps, 2048)
    return jnp.fft.irfft(spectrum)[:, : x.shape[1]] * x


def held(x):
    """Holds the last large value of a line."""
    return jaxgpu.associative_scan(lambda a, b: jnp.where(abs(b) > 1, b, a), x)


def held_gradient(x):
    return jax.vjp(held, x)[1](x)[0]


def selective_tangent(u, b):
    rates = jnp.cos(jnp.arange(u.shape[-1] * b.shape[-1])).reshape(u.shape[-1], -1)
    return jax.jvp(lambda u: layer(u, u, rates, b, b), [u], [u])[1]


_C, _F = "complex64", "float32"
LARGE_FAMILIES = {
    "fused frames": Periodic(
        fused(
            has_launch(TRANSFORM),
            partial(fused_families.framed, window=np.hanning(400).astype(_F)),
            _F,
            [(7, 16000)],
        )
    ),
    "fused convolution": Periodic(fused(has_launch(CONVOLVE), gated_convolution, _F, [(7, 1000)])),
    "ring": Periodic(
        fused(
            fused_families.has_ring,
            lambda x: fused_families.centred(x, x),
            _C,
            [(7, 256, 256)],
            waits=True,
        )
    ),
    "in place": Periodic(
        fused(
            lambda program: program.update,
            lambda x: fused_families.stepped(x, x),
            _C,
            [(7, 1000)],
        )
    ),
    "fused scan of one line": Periodic(
        fused(has_schedule(Schedule.LOOK_BACK), fused_families.gated, _F, [(1, 7001)], waits=True),
        axis=1,
    ),
    "sum in an epilogue": Periodic(
        fused(
            has_entry("jaxgpu_scan_tile_loop"),
            fused_families.read_out,
            _F,
            [(7, 300, 100), (7, 300, 1, 16), (7, 300, 1, 16)],
        )
    ),
    "fused serial scan": Periodic(
        fused(
            has_schedule(Schedule.SERIAL),
            fused_families.affine_maps,
            _F,
            [(7, 50, 6, 6), (7, 50, 6)],
        )
    ),
    "stft": Periodic(
        fused(has_launch(TRANSFORM), lambda x: jaxgpu.stft(x, nperseg=256)[2], _F, [(7, 32000)])
    ),
    "istft": Periodic(
        fused(has_launch(TRANSFORM, sums=True), fused_families.synthesised, _C, [(7, 129, 501)])
    ),
    "welch": Periodic(
        fused(has_launch(TRANSFORM, sums=True), fused_families.power_spectrum, _F, [(7, 64000)])
    ),
    "stft of one line": Periodic(
        fused(
            has_launch(TRANSFORM),
            lambda x: jaxgpu.stft(x, nperseg=256, noverlap=64)[2].T,
            _F,
            [(7 * 192,)],
        )
    ),
    "istft of one line": Periodic(
        fused(
            has_launch(TRANSFORM, sums=True),
            lambda z: jaxgpu.istft(z, nperseg=256, noverlap=64, time_axis=0, freq_axis=1)[1],
            _C,
            [(7, 129)],
        )
    ),
    "fused loop": Periodic(
        Family(has_entry("jaxgpu_loop_staged"), loop_families.padded, _F, [(7, 301)] * 2)
    ),
    "loop's gradient": Periodic(
        Family(has_entry("jaxgpu_loop_staged"), loop_families.gradient, _F, [(7, 301)], calls=2)
    ),
    "JAX's tree": Periodic(
        Family(has_schedule(Schedule.BRENT_KUNG), scan_families.leaky_sum, _F, [(7, 3001, 5)])
    ),
    "combine's gradient": Periodic(
        Family(
            has_schedule(Schedule.BRENT_KUNG_BACKWARD),
            scan_families.affine_maps_gradient,
            _F,
            [(7, 301, 5, 2, 2), (7, 301, 5, 2)],
        )
    ),
    "combine's gradient along one line": Periodic(
        Family(has_schedule(Schedule.BRENT_KUNG_BACKWARD), held_gradient, _F, [(7001,)])
    ),
    "selective tangent": Periodic(
        Family(
            lambda program: program.algorithm.mode is Mode.TANGENT,
            selective_tangent,
            _F,
            [(7, 101, 250), (7, 101, 4)],
            calls=2,
        )
    ),
    "long filter": Periodic(
        Family(has_schedule(FilterSchedule.LONG), filter_families.long, _F, [(7, 4001)])
    ),
}

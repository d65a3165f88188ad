"""This module has a call for each family of transform and convolution kernels."""

from functools import partial

import jax

import jaxgpu
from jaxgpu._fft.algorithms import Dft
from tests.fft.cuda_plans import (
    ADD_PARTIAL_SUMS,
    CONVOLVE,
    CONVOLVE_PAIRS,
    CONVOLVE_REAL,
    PIPELINE,
    PLANE,
    RADER,
    calls,
    dfts_of,
    has_entry,
    has_launch,
    has_radix2_prepass,
    has_segments,
)
from tests.gpu.family import Family


def causal(u, k):
    return jaxgpu.fftconvolve(u, k, "causal", axes=-1)


def filter_gradient(u, cotangent):
    return jax.linear_transpose(partial(causal, u), u[:1])(cotangent)[0]


def _along(function, **options):
    return partial(function, axis=1, **options)


def _over(function):
    return partial(function, axes=(1, 2))


def _is_long_bluestein(program):
    return Dft.BLUESTEIN in dfts_of(program) and len(program.launches) > 1


_C, _F = "complex64", "float32"
FAMILIES = {
    "rows": Family(has_entry("jaxgpu_transform_1000"), jaxgpu.ifft, _C, [(301, 1000)]),
    "short rows": Family(has_entry("jaxgpu_transform_15"), jaxgpu.fft, _C, [(10001, 15)]),
    "clusters": Family(
        has_entry("jaxgpu_transform_1024"), _along(jaxgpu.fft), _C, [(5, 1024, 513)]
    ),
    "real": Family(has_entry("jaxgpu_transform_200"), jaxgpu.rfft, "bfloat16", [(301, 400)]),
    "real inverse": Family(has_entry("jaxgpu_transform_512"), jaxgpu.irfft, _C, [(301, 513)]),
    "cosine": Family(has_entry("jaxgpu_transform_512"), jaxgpu.dct, _F, [(301, 1024)]),
    "rader": Family(has_launch(RADER), jaxgpu.fft, _C, [(301, 1009)]),
    "bluestein": Family(has_launch(CONVOLVE), jaxgpu.fft, _C, [(31, 4099)]),
    "long bluestein": Family(_is_long_bluestein, jaxgpu.rfft, _F, [(3, 2 * 50021)]),
    "odd real bluestein": Family(
        _is_long_bluestein, _along(jaxgpu.irfft, n=50021), _C, [(3, 25011)]
    ),
    "plane": Family(has_launch(PLANE), jaxgpu.rfft2, _F, [(301, 64, 64)]),
    "long rows": Family(has_launch(PIPELINE), jaxgpu.fft, _C, [(101, 44100)], waits=True),
    "long real rows": Family(has_launch(PIPELINE), jaxgpu.rfft, _F, [(9, 2**20)], waits=True),
    "large planes": Family(has_launch(PIPELINE), jaxgpu.irfft2, _C, [(9, 1024, 513)], waits=True),
    "radix-2 pre-pass": Family(has_radix2_prepass, jaxgpu.ifft2, _C, [(2, 4096, 600)]),
    "strips": Family(
        has_launch(PIPELINE, in_strips=True), _along(jaxgpu.fft), _C, [(1, 16384, 320)], waits=True
    ),
    "convolution": Family(has_launch(CONVOLVE), causal, _F, [(1001, 1000), (1, 1000)]),
    "filter for each row": Family(
        has_launch(CONVOLVE_PAIRS), causal, _F, [(301, 1000), (301, 1000)]
    ),
    "long columns": Family(
        lambda program: calls(program.launches[-1], "InStrips"),
        partial(jaxgpu.fftconvolve, mode="causal", axes=1),
        _F,
        [(5, 4096, 128), (1, 4096, 128)],
    ),
    "overlap-save": Family(has_segments, causal, _F, [(2, 300_001), (1, 100)]),
    "convolution's gradient": Family(
        has_launch(ADD_PARTIAL_SUMS), filter_gradient, _F, [(2001, 256), (2001, 256)]
    ),
    "real response": Family(
        has_launch(CONVOLVE_REAL), jaxgpu.fourier_filter, _F, [(301, 1024), (513,)]
    ),
    "long convolution": Family(
        has_launch(PIPELINE), causal, _F, [(65, 65536), (1, 65536)], waits=True
    ),
    "many filters": Family(
        has_launch(CONVOLVE, interleaved=True), causal, _F, [(3, 1201, 1000), (1, 1201, 1000)]
    ),
    "many long filters": Family(
        has_launch(PIPELINE, interleaved=True),
        causal,
        _F,
        [(3, 23, 65536), (1, 23, 65536)],
        waits=True,
    ),
    "filtered planes": Family(
        has_launch(PIPELINE),
        _over(jaxgpu.fourier_filter),
        _C,
        [(70, 256, 256), (256, 256)],
        waits=True,
    ),
}

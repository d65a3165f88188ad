"""This module has a call for each family of transform and convolution kernels."""

from functools import partial

import jax

import jaxgpu
from tests.gpu.family import Family, words


def causal(u, k):
    return jaxgpu.fftconvolve(u, k, "causal", axes=-1)


def filter_gradient(u, cotangent):
    return jax.linear_transpose(partial(causal, u), u[:1])(cotangent)[0]


def _along(function, **options):
    return partial(function, axis=1, **options)


def _over(function):
    return partial(function, axes=(1, 2))


_C, _F = "complex64", "float32"
FAMILIES = {
    "rows": Family(words("transform_1000"), jaxgpu.ifft, _C, [(301, 1000)]),
    "short rows": Family(words("transform_15"), jaxgpu.fft, _C, [(10001, 15)]),
    "clusters": Family(words("transform_1024"), _along(jaxgpu.fft), _C, [(5, 1024, 513)]),
    "real": Family(words("transform_200"), jaxgpu.rfft, "bfloat16", [(301, 400)]),
    "real inverse": Family(words("transform_512"), jaxgpu.irfft, _C, [(301, 513)]),
    "cosine": Family(words("transform_512"), jaxgpu.dct, _F, [(301, 1024)]),
    "rader": Family(words("rader"), jaxgpu.fft, _C, [(301, 1009)]),
    "bluestein": Family(words("convolve"), jaxgpu.fft, _C, [(31, 4099)]),
    "long bluestein": Family(words("Bluestein"), jaxgpu.rfft, _F, [(3, 2 * 50021)]),
    "plane": Family(words("plane"), jaxgpu.rfft2, _F, [(301, 64, 64)]),
    "long rows": Family(words("pipeline"), jaxgpu.fft, _C, [(101, 44100)], waits=True),
    "long real rows": Family(words("pipeline"), jaxgpu.rfft, _F, [(9, 2**20)], waits=True),
    "large planes": Family(words("pipeline"), jaxgpu.irfft2, _C, [(9, 1024, 513)], waits=True),
    "halved columns": Family(words("Butterflied"), jaxgpu.ifft2, _C, [(2, 4096, 600)]),
    "strips": Family(words("pipeline"), _along(jaxgpu.fft), _C, [(1, 16384, 320)], waits=True),
    "convolution": Family(words("filter"), causal, _F, [(301, 1000), (1, 1000)]),
    "filter for each row": Family(words("product"), causal, _F, [(301, 1000), (301, 1000)]),
    "overlap-save": Family(words("segments"), causal, _F, [(2, 300_001), (1, 100)]),
    "filter's gradient": Family(words("total"), filter_gradient, _F, [(2001, 256), (2001, 256)]),
    "real response": Family(words("mirror"), jaxgpu.fourier_filter, _F, [(301, 1024), (513,)]),
    "ladder": Family(words("pipeline"), causal, _F, [(65, 65536), (1, 65536)], waits=True),
    "many filters": Family(words("Interleaved"), causal, _F, [(3, 1201, 1000), (1, 1201, 1000)]),
    "many ladders": Family(
        words("pipeline Interleaved"), causal, _F, [(3, 23, 65536), (1, 23, 65536)], waits=True
    ),
    "filtered planes": Family(
        words("pipeline"),
        _over(jaxgpu.fourier_filter),
        _C,
        [(70, 256, 256), (256, 256)],
        waits=True,
    ),
}

"""Both major versions of NVRTC compile every family of kernels, spread over the architectures."""

from functools import partial

import jax
import pytest

import jaxgpu
from benchmarks import combines
from jaxgpu._compile import headers
from jaxgpu._compile.compiler import options
from jaxgpu._program.target import target_named
from tests.checks import program_of
from tests.compile.versions import nvrtc_of, unavailable

causal = partial(jaxgpu.fftconvolve, mode="causal", axes=1)
many_filters = partial(jaxgpu.fftconvolve, mode="causal", axes=2)
windowed = partial(jaxgpu.fftconvolve, mode="same")
column_fft = partial(jaxgpu.fft, axis=1)
cumsum = partial(jaxgpu.cumsum, axis=1)
three_pass = partial(jaxgpu.cumsum, axis=1, method="three_pass")
recurrence = partial(jaxgpu.linear_recurrence, axis=1)
matrices = partial(jaxgpu.associative_scan, combines.matrix_product)


def filter_gradient(u, k):
    return jax.linear_transpose(partial(causal, u), k)(u)


def log_affine(a, b):
    return jaxgpu.associative_scan(combines.log_affine, (a, b))


# The card, a function with its operands' type and shapes, and words that show in its stubs if the
# planner has chosen that family. Before sm_80 the headers have other code for copies, minima and
# half precision.
SAMPLE = {
    "one pass, sm_75": (75, jaxgpu.ifft, "complex64", [(8, 4096)], "transform_4096"),
    "one pass, sm_86": (86, jaxgpu.ifft, "complex64", [(8, 4096)], "transform_4096"),
    "real": (75, jaxgpu.rfft, "bfloat16", [(8, 64)], "ToHalf"),
    "real inverse": (100, jaxgpu.irfft, "complex128", [(8, 33)], "FromHalf"),
    "cosine": (89, jaxgpu.dct, "float16", [(8, 64)], "Cosine"),
    "cosine inverse": (120, jaxgpu.idct, "float32", [(8, 64)], "Cosine"),
    "plane": (86, jaxgpu.rfft2, "float32", [(8, 32, 32)], "plane"),
    "pipeline": (80, jaxgpu.fft2, "complex64", [(512, 256, 256)], "pipeline"),
    "cluster, sm_90": (90, column_fft, "complex64", [(64, 256, 1001)], "__cluster_dims__"),
    "cluster, sm_120": (120, column_fft, "complex64", [(64, 256, 1001)], "__cluster_dims__"),
    "halved columns": (120, jaxgpu.fft2, "complex64", [(2, 2160, 2048)], "Butterflied"),
    "interleaved": (89, many_filters, "float32", [(4, 8192, 256), (1, 8192, 256)], "Interleaved"),
    "Rader": (89, jaxgpu.fft, "complex64", [(8, 127)], "rader"),
    "Bluestein": (100, jaxgpu.fft, "complex64", [(8, 107)], "convolve_224"),
    "convolution": (80, windowed, "float32", [(2**22,), (33,)], "filter Windowed"),
    "filter's sum": (120, filter_gradient, "float32", [(16384, 128), (1, 128)], "cross total"),
    "small scan": (90, cumsum, "int8", [(10**5, 3)], "scan_small"),
    "tile loop": (120, cumsum, "float32", [(1000, 12000)], "scan_tile_loop"),
    "chained scan": (89, recurrence, "complex64", [(8, 4096, 2048)] * 2, "scan_chained"),
    "three passes": (80, three_pass, "float64", [(1, 10**8)], "totals level from_totals"),
    "float16, sm_75": (75, jaxgpu.cummin, "float16", [(10**6,)], "look_back"),
    "bfloat16, sm_75": (75, jaxgpu.cummin, "bfloat16", [(10**6,)], "look_back"),
    "float16, sm_86": (86, jaxgpu.cummin, "float16", [(10**6,)], "look_back"),
    "bfloat16, sm_86": (86, jaxgpu.cummin, "bfloat16", [(10**6,)], "look_back"),
    "combine": (100, log_affine, "float32", [(16384, 64)] * 2, "CompiledAdapter look_back"),
    "large state": (75, matrices, "float32", [(16384, 64, 7, 7)], "chunk_level scan_chunks"),
}
LOCAL_BYTES = {"convolution": 32, "filter's sum": 32, "combine": 32, "large state": 512}


@pytest.mark.parametrize("major", [12, 13])
@pytest.mark.parametrize("family", SAMPLE)
def test_a_family_compiles_cleanly(x64, family, major):
    capability, function, dtype, shapes, words = SAMPLE[family]
    compiler, target = nvrtc_of(major), target_named(f"sm_{capability}")
    if capability not in compiler.capabilities:
        unavailable(f"NVRTC {compiler.version} is older than {target.name}")
    args = [jax.ShapeDtypeStruct(shape, dtype) for shape in shapes]
    kernels = program_of(function, *args, target=target).kernels
    for word in words.split():
        assert any(word in kernel.source for kernel in kernels), word
    for kernel in kernels:
        included = headers.included_by(kernel.source)
        compiled = compiler.compile(kernel.entry, kernel.source, included, options(target))
        assert "warning" not in compiled.log
        assert compiled.local_bytes <= LOCAL_BYTES.get(family, 0), compiled.log

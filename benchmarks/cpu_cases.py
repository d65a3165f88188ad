"""This module lists the CPU's cases. A case's target is the speed-up over JAX to reach."""

import dataclasses

from benchmarks import associative, cases, convolutions
from benchmarks.associative import affine, argmax, hmm, kalman, maps, matrix_affine, products
from benchmarks.convolutions import conv, filtered, same

Case = cases.Case | convolutions.Case | associative.Case


def _plain(description: str, target: float, **options: object) -> Case:
    return cases.described("cpu", description, target, **options)


def _in_group(group: str, members: list[Case], slack: float = 1) -> list[Case]:
    return [dataclasses.replace(case, group=group, target=case.target / slack) for case in members]


_MAIN = [
    _plain("fft complex64 32768x64", 1.5),
    _plain("fft complex64 2097x1000", 1.5),
    _plain("fft complex64 2078x1009", 1.5),
    _plain("fft complex64 2048x1024", 1.5),
    _plain("fft complex64 32x65536", 1.5),
    _plain("fft complex64 1x2097152", 3.0),
    _plain("fft complex64 1024x2048", 4.0, axis=0),
    _plain("fft2 complex64 2x1024x1024", 1.5),
    _plain("rfft float32 4096x1024", 1.5),
    _plain("cumsum float32 4194304", 2.0, axis=0),
    _plain("cumsum float32 1024x4096", 6.0, axis=0),
    _plain("cumsum float32 1024x4096", 2.0, axis=1),
    _plain("recurrence float32 4096x1024", 5.0, axis=0),
    conv("causal float32 16x256x1024", 3.0),
]
# A neighbour is listed with the target of the most similar case above, and may be a quarter slower.
_NEIGHBOURS = [
    _plain("fft complex64 139810x15", 1.5),
    _plain("fft complex64 16513x127", 1.5),
    _plain("fft complex64 2095x1001", 1.5),
    _plain("fft complex64 511x4099", 1.5),
    _plain("fft complex64 43x48000", 1.5),
    _plain("fft complex64 1x100003", 1.5),
    _plain("fft complex64 682x1024x3", 4.0, axis=1),
    _plain("fft complex128 1024x1024", 1.5),
    _plain("ifft complex64 2048x1024", 1.5),
    _plain("fft2 complex64 1080x1920", 1.5),
    _plain("fft2 complex64 2048x32x32", 1.5),
    _plain("fftn complex64 128x128x128", 1.5),
    _plain("fftn complex128 96x96x96", 1.5),
    _plain(f"fftn complex64 {'x'.join('2' * 20)}", 1.5),
    _plain("rfft float32 4194304", 3.0),
    _plain("rfft float32 96x44100", 1.5),
    _plain("rfft float64 2048x1024", 1.5),
    _plain("rfft float32 4190x1001", 1.5),
    _plain("rfft bfloat16 4096x1024", 1.5),
    _plain("rfft2 float32 2x1080x1920", 1.5),
    _plain("irfft complex64 4096x513", 1.5),
    _plain("irfft complex64 2048x513", 1.5, vjp=True),
    _plain("irfft2 complex64 4x1024x513", 1.5),
    _plain("dct float32 4096x1024", 1.5),
    _plain("idct float32 4096x1024", 1.5),
    _plain("dctn float32 4x1024x1024", 1.5, axes=(1, 2)),
    conv("causal float32 8x256x1001", 3.0),
    conv("causal float32 8x256x1024", 3.0, vjp=True),
    conv("causal float32 4x1024x512", 3.0, axis=1),
    conv("causal float32 2x16x65536", 3.0),
    same("float32 2097152 129", 3.0),
    same("float32 1080x1920 31x31", 3.0),
    filtered("complex64 2x1024x1024", 1.5),
    _plain("cumsum float32 262x16001", 2.0, axis=1),
    _plain("cumsum float32 1398101x3", 2.0, axis=0),
    _plain("cumsum float32 2x1080x1920", 6.0, axis=1),
    _plain("cumsum int32 4194304", 2.0, axis=0),
    _plain("cumsum float64 2097152", 2.0, axis=0),
    _plain("cumsum bfloat16 1024x4096", 6.0, axis=0),
    _plain("cummax float32 4194304", 2.0, axis=0),
    _plain("cumlogsumexp float32 256x4096", 2.0, axis=1),
    _plain("recurrence float32 1024x4096", 5.0, axis=1),
    _plain("recurrence float32 4194304", 5.0, axis=0),
    _plain("recurrence complex64 2x4096x256", 5.0, axis=1),
    _plain("recurrence complex64 16x512x256", 5.0, axis=1, shared_gate=True),
    _plain("recurrence float32 2048x1024", 5.0, axis=0, vjp=True),
    affine((2, 2048, 1024), 5.0),
]
# These combines are compiled. JAX's batched solves can hang on larger Kalman filters.
_COMBINES = [
    argmax((2**22,), 2.0),
    argmax((1024, 4096), 2.0, axis=1),
    argmax((1024, 4096), 1.5),
    products(2, (2**20,), 3.0),
    products(2, (4096, 128), 3.0, vjp=True),
    products(8, (256, 64), 2.0),
    products(16, (4096,), 1.2),
    matrix_affine(4, (1024, 64), 10.0),
    matrix_affine(4, (1024, 64), 10.0, vjp=True),
    hmm(4, (2**16,), 2.0),
    hmm(8, (256, 32), 2.0),
    hmm(4, (1024, 32), 2.0, vjp=True),
    maps(8, (2**17,), 1.0),
    kalman(4, (512, 2), 3.0),
]
# A loop feeds each result to the next step, so these cases keep their argument's type and shape.
_STEPS = [
    *(_plain(f"fft complex64 {shape}", 1) for shape in (8, 64, 127, 256, 1000, 1024, 4096, 16384)),
    _plain("fft complex64 8x64", 1),
    _plain("fft2 complex64 32x32", 1),
    _plain("dct float32 256", 1),
    conv("causal float32 256", 1),
    same("float32 1000 17", 1),
    filtered("float32 4x256", 1),
    _plain("cumsum float32 16", 1, axis=0),
    _plain("cumsum float32 1024", 1, axis=0),
    _plain("cumsum float32 128x64", 1, axis=0),
    _plain("cumsum float32 128x64", 1, axis=1),
    _plain("cumsum float32 1024x16", 1, axis=1),
    _plain("cummax float32 1024", 1, axis=0),
    _plain("recurrence float32 16", 1, axis=0),
    _plain("recurrence float32 128x64", 1, axis=1),
    _plain("recurrence float32 1024x16", 1, axis=0),
]
_OTHER_SMALL = [
    _plain("rfft float32 64", 1),
    _plain("rfft float32 1024", 1),
    _plain("rfft float32 16384", 1),
    _plain("irfft complex64 513", 1),
    _plain("rfft2 float32 32x32", 1),
]

CPU_CASES = [
    *_in_group("cpu", _MAIN),
    *_in_group("cpu-neighbours", _NEIGHBOURS, slack=1.25),
    *_in_group("cpu-combines", _COMBINES),
    *_in_group("cpu-small", _STEPS + _OTHER_SMALL),
]
CPU_LOOPS = _in_group("cpu-small", _STEPS)

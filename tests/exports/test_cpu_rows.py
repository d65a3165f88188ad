"""A stored export holds the CPU's row DFTs and groups of short axes. It is never regenerated."""

from pathlib import Path

import jax
import numpy as np

import jaxgpu
from jaxgpu._measure import precise
from tests.checks import assert_close, random

# This file is an export of `transforms` below with jaxgpu's functions, made with JAX 0.10.2. It has
# each kind of row DFT, the opcode for butterflies, and stages of radix 14, 15, 20 and 25.
VERSION_1 = Path(__file__).with_name("version_1_cpu_rows.bin")
X = random((3, 480), "float32")


def transforms(library, x):
    return [
        library.ifft(x, n=200),
        library.rfft(x[0], n=224),
        library.irfft(x[0], n=210),
        library.fft(x[0], n=160),
        library.ifftn(x.reshape(3, 4, 2, 60), axes=(0, 1, 2)),
    ]


def test_a_stored_export_runs(on_cpu):
    stored = jax.export.deserialize(bytearray(VERSION_1.read_bytes()))
    for results in stored.call(X), transforms(jaxgpu, X):
        for got, want in zip(results, transforms(np.fft, precise(X)), strict=True):
            assert_close(got, want, 1e-6)

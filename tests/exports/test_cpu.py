"""A stored export holds the bytecode that the CPU's kernels read. The file is never regenerated."""

import re
from pathlib import Path

import jax
import numpy as np
import scipy.fft
import scipy.signal

import jaxgpu
from jaxgpu._measure import precise
from tests.checks import ROOT, assert_close, random

# This file is an export of `function` below, made with JAX 0.10.2 and tables of at most 1024
# entries. It has every Code of `fft_passes` and the three kernels of reduce-then-scan. Some of its
# calls run on the calling thread, and others on the thread pool.
VERSION_1 = Path(__file__).with_name("version_1_cpu.bin")
X = random(2**18, "float32")


def function(x):
    rows = x.reshape(-1, 64)
    causal = jax.linear_transpose(lambda k: jaxgpu.fftconvolve(rows, k, "causal", 1), rows[:1])
    return [
        jaxgpu.rfft(x),
        jaxgpu.ifft(x[: 16 * 257].reshape(16, 257)),
        jaxgpu.dct(rows[:3], axis=1),
        *causal(rows[::-1]),
        jaxgpu.cumlogsumexp(x, reverse=True),
        jaxgpu.cumsum(rows, 0, exclusive=True),
        jaxgpu.linear_recurrence(0.5, rows, 1.0, axis=1),
    ]


def expected(x):
    rows = x.reshape(-1, 64)
    lags = [np.sum(rows[::-1, lag:] * rows[:, : 64 - lag]) for lag in range(64)]
    return [
        np.fft.rfft(x),
        np.fft.ifft(x[: 16 * 257].reshape(16, 257)),
        scipy.fft.dct(rows[:3], axis=1),
        np.array([lags]),
        np.logaddexp.accumulate(x[::-1])[::-1],
        np.cumsum(rows, 0) - rows,
        scipy.signal.lfilter([1], [1, -0.5], rows, axis=1) + 0.5 ** np.arange(1, 65),
    ]


def test_a_stored_export_runs(on_cpu):
    stored = jax.export.deserialize(bytearray(VERSION_1.read_bytes()))
    for results in stored.call(X), function(X):
        for got, want in zip(results, expected(precise(X)), strict=True):
            assert_close(got, want, 1e-6)


def test_every_kernel_of_the_cpu_is_in_a_stored_export():
    source = "".join(path.read_text() for path in ROOT.glob("csrc/cpu/**/*.cc"))
    kernels = re.findall(r"^JAXGPU_KERNEL\((\w+)\)", source, re.MULTILINE)
    stored = b"".join(path.read_bytes() for path in VERSION_1.parent.glob("*_cpu*.bin"))
    assert "fft_passes" in kernels
    assert [name for name in kernels if name.encode() not in stored] == []

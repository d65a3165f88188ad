"""These tests try more shapes and larger arrays than the emulator can, and race real blocks."""

import jax
import numpy as np
import pytest

import jaxgpu
from tests.checks import random
from tests.conv.checks import check, check_vjp, operands, with_vjp
from tests.conv.oracles import pair

pytestmark = pytest.mark.gpu
MODES = ("full", "same", "valid", "causal", "circular", "filter")
DTYPES = (
    "float32",
    "complex64",
    "float32",
    "float64",
    "bfloat16",
    "float32 complex64",
    "complex128",
)


@pytest.mark.parametrize("seed", range(126))
def test_a_seeded_sample_of_shapes(seed):
    rng, mode, dtypes = np.random.default_rng(seed), MODES[seed % 6], DTYPES[seed % 7]
    count = rng.choice([1, 1, 1, 2, 2, 3])
    axes = tuple(map(int, rng.permutation(count + 2)[:count]))
    a, b = [0] * (count + 2), [0] * (count + 2)
    for axis in axes:
        n = int(2 ** rng.uniform(2, 17 / count))
        a[axis] = jaxgpu.next_fast_len(n) if rng.random() < 0.5 else n
        # A filter of length 1 would need no kernel.
        b[axis] = max(2, int(a[axis] ** rng.choice([1, rng.uniform(0.2, 1)])))
    if mode == "filter":
        b = list(a)
        b[axes[-1]] = a[axes[-1]] if dtypes.startswith("complex") else a[axes[-1]] // 2 + 1
    room = (2**19 / np.prod([a[axis] for axis in axes])) ** 0.5
    for axis in set(range(count + 2)) - set(axes):
        n = int(room ** rng.uniform(0.3, 1)) + 1
        a[axis], b[axis] = [(n, n), (n, 1), (n, 1), (1, n)][rng.integers(4)]
    # A sum of a few random terms may cancel, so only large cotangents meet a relative limit.
    (check_vjp if min(np.prod(a), np.prod(b)) > 200 else check)(mode, axes, a, b, dtypes=dtypes)


LARGE = [
    ("causal", 2, (301, 32, 1024), (1, 32, 1024), "float32"),
    ("causal", 2, (9, 16, 65536), (1, 16, 65536), "float32"),
    ("causal", 1, (3, 8192, 256), (1, 8192, 256), "float32"),
    ("same", 0, (2**23 + 5,), (1025,), "float32"),
    ("same", (0, 1), (2048, 3000), (65, 65), "float32"),
    ("filter", (1, 2), (70, 256, 256), (256, 256), "complex64"),
    ("filter", (1, 2), (11, 1024, 1024), (1024, 513), "float32 complex64"),
    ("filter", (0, 1, 2), (256, 256, 256), (256, 256, 129), "float32"),
]


@pytest.mark.parametrize(("mode", "axes", "a", "b", "dtypes"), LARGE)
def test_large_arrays(mode, axes, a, b, dtypes):
    check_vjp(mode, axes, a, b, dtypes=dtypes)


@pytest.mark.parametrize(("mode", "axes", "a", "b", "dtypes"), LARGE)
def test_results_and_gradients_repeat_bit_for_bit(mode, axes, a, b, dtypes):
    x, k = operands([a, b], dtypes)
    args = jax.device_put([x, k, random(a, x.dtype, seed=3)])
    function = jax.jit(with_vjp(pair(mode, axes)[0]))
    first = function(*args)
    for _ in range(20):
        assert all((p == q).all() for p, q in zip(function(*args), first, strict=True))

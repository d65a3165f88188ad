"""These tests try more lengths and larger arrays than the emulator can, and race real blocks."""

import jax
import numpy as np
import pytest

import jaxgpu
from jaxgpu._program.model import Role
from tests.checks import random
from tests.fft.checks import check, kernels_of
from tests.fft.cuda_plans import (
    PIPELINE,
    PLANE,
    TRANSFORM,
)
from tests.fft.oracles import ours

pytestmark = pytest.mark.gpu


def check_length(n, index, rows):
    """Checks a length, with the direction, the precision and the type that `index` selects."""
    double, inverse = index % 5 == 0, "i" * (index % 3 == 0)
    check(f"{inverse}fft", (rows, n), double=double)
    check("rfft", (rows, n), double=double)
    check("irfft", (rows, n // 2 + 1), double=double, n=n)
    name, type = ["dct", "dst"][index // 8 % 2], index // 2 % 4 + 1
    check(name, (rows, n), double=double, type=type if n > 1 else 2)


@pytest.mark.parametrize("n", range(1, 513))
def test_every_length_up_to_512(n):
    check_length(n, index=n, rows=67)


@pytest.mark.parametrize("seed", range(48))
def test_a_seeded_sample_of_longer_lengths(seed):
    n = int(2 ** np.random.default_rng(seed).uniform(9, 22))
    n = jaxgpu.next_fast_len(n) if seed % 7 < 3 else n
    check_length(n, index=seed, rows=max(1, 2**18 // n))


def test_the_end_of_that_range():
    check_length(2**22, index=2, rows=1)


@pytest.mark.parametrize(
    ("name", "shape", "options", "kind"),
    [
        ("fft", (301, 44100), {}, PIPELINE),
        ("ifft", (9, 2**20), {}, PIPELINE),
        ("fft", (2**24,), {}, PIPELINE),
        ("rfft", (403, 48000), {}, PIPELINE),
        ("irfft", (17, 2**19 + 1), {}, PIPELINE),
        ("dct", (19, 2**20), {}, PIPELINE),
        ("fft2", (201, 256, 256), {}, PIPELINE),
        ("ifft2", (33, 500, 300), {"double": True}, PIPELINE),
        ("rfft2", (9, 1080, 1920), {}, PIPELINE),
        ("irfft2", (17, 1024, 513), {}, PIPELINE),
        ("rfft2", (17, 128, 128, 64), {"axes": (1, 2)}, PIPELINE),
        ("rfft2", (3, 1001, 32, 128), {"axes": (1, 2)}, PIPELINE),
        ("dctn", (17, 1024, 1024), {"axes": (1, 2)}, PIPELINE),
        ("irfftn", (256, 256, 129), {}, PIPELINE),
        ("fft", (16384, 640), {"axis": 0}, PIPELINE),
        ("fft2", (3, 1080, 1920), {}, PIPELINE),
        ("ifft2", (3, 1024, 1024), {"double": True}, PIPELINE),
        ("rfft2", (2, 2160, 3840), {}, TRANSFORM),  # This case has a radix-2 pre-pass.
        ("fftn", (2, 4096, 1024), {"double": True}, TRANSFORM),
        ("rfft2", (2001, 64, 64), {}, PLANE),
        ("fft", (9, 1024, 513), {"axis": 1}, TRANSFORM),  # This case's blocks run in clusters.
    ],
)
def test_large_arrays_are_right_and_repeat(name, shape, options, kind):
    program = check(name, shape, **options)
    assert kind in kernels_of(program)
    (operand,) = program.with_role(Role.INPUT)
    options = dict(options)
    with jax.enable_x64(options.pop("double", False)):
        x = jax.device_put(random(shape, operand.dtype))
        function = jax.jit(ours(name, **options))
        first, same = function(x), jax.jit(lambda a, b: (a == b).all())
        assert all(same(function(x), first) for _ in range(50))

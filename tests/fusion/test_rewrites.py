"""These tests cover the patterns that fusion recognises, code that only resembles one, and whole
programs."""

from functools import partial

import jax
import jax.numpy as jnp
import pytest

import jaxgpu
from benchmarks.programs import PROGRAMS
from jaxgpu._fft.cuda.tuning import Tuning as FftTuning
from jaxgpu._rewrite.fusion.tuning import Tuning
from jaxgpu._rewrite.tuning import ALWAYS
from tests.accelerate.checks import assert_same, lowered, operations
from tests.checks import program_of, random
from tests.fusion.checks import check_fused
from tests.sweeps import sweep


def frames(count, length, hop, start=0, stride=1):
    return start + hop * jnp.arange(count)[:, None] + stride * jnp.arange(length)


@pytest.mark.parametrize(
    ("indices", "is_overlap_add"),
    [
        ((7, 16, 4), True),
        ((5, 10, 4, 3), True),  # The hop does not divide the length.
        ((4, 6, 11, 1), True),  # There are gaps between the frames.
        ((3, 34, 2), False),  # Too many frames cover a sample.
        ((8, 16, 4), False),  # The last frame runs past the end.
        ((7, 16, 4, -2), False),  # The first frame wraps round.
        ((3, 8, 4, 0, 2), False),
    ],
)
@pytest.mark.parametrize("axis", [0, 1])
def test_the_gradient_of_framing(always, evaluator, indices, is_overlap_add, axis):
    def loss(x):
        cut = x[frames(*indices)] if axis == 0 else x[:, frames(*indices)]
        return jnp.sum(abs(jnp.fft.rfft(cut, axis=axis + 1)) ** 3)

    x = random((40, 3) if axis == 0 else (3, 40), "float32")
    check_fused(jax.grad(loss), x)
    text = lowered(jaxgpu.accelerate(jax.grad(loss)), x)
    assert bool(operations(text)["optimization_barrier"]) == is_overlap_add


def test_a_long_sum_is_added_up_early_to_free_its_terms(always, evaluator, tune):
    def total(x):
        return sum(jnp.fft.fft(x * k).real.sum(0) for k in (1, 2, 3, 4))

    x, counts = random((3, 64), "float32"), []
    for freed_bytes in (256, 257):
        tune(Tuning(freed_bytes=freed_bytes))
        check_fused(total, x)
        counts.append(operations(lowered(jaxgpu.accelerate(total), x))["optimization_barrier"])
    assert counts == [2, 0]


@pytest.mark.parametrize(("forward", "inverse"), [("fft", "ifft"), ("rfft", "irfft")])
def test_a_negated_spectrum_is_still_a_convolution(always, evaluator, forward, inverse):
    def solved(x):
        spectrum = getattr(jnp.fft, forward)(x)
        squares = (1 + jnp.arange(spectrum.shape[1])) ** 2
        return getattr(jnp.fft, inverse)(jnp.fft.ifftshift(-jnp.fft.fftshift(spectrum)) / squares)

    lines = check_fused(solved, random((3, 18), "float32"))
    assert f"between: {forward}, mul, {inverse}" in lines


SIZES = {"b": 2, "l": 16, "d": 16, "n": 4, "u": 1}


@pytest.mark.parametrize(
    ("formula", "is_transposed"),
    [
        ("bld,dn->bldn", False),
        ("bld,bln,bld->bldn", False),
        ("bld,ld->bld", False),
        ("l,b,d,n->bldn", False),
        (",bl->bl", False),
        ("ulb,ld->bldu", True),
        ("bdl,nl,lb->bldn", True),
        ("bld,bdl->bld", True),
    ],
)
@pytest.mark.parametrize("dtypes", sweep(["float32 float32"], ["int8 complex64"]))
def test_an_einsum_with_no_sum_is_fused(always, evaluator, formula, is_transposed, dtypes):
    terms = formula.split("->")[0].split(",")
    args = [
        (3 * random([SIZES[c] for c in term], "float32", i)).astype(dtypes.split()[i % 2])
        for i, term in enumerate(terms)
    ]
    (line,) = check_fused(lambda *xs: jnp.fft.fft(jnp.einsum(formula, *xs), axis=1), *args)
    assert "mul" in line
    assert ("transpose" in line) == is_transposed


def test_an_einsum_keeps_the_precision_of_its_result(always, evaluator):
    def function(x, dtype):
        product = jnp.einsum("bl,bl->bl", x, x, preferred_element_type=dtype)
        return jnp.fft.rfft(product.astype("float32"))

    x = random((3, 16), "float32").astype("bfloat16")
    exact = x.astype("float32") ** 2
    for dtype in ("float32", "bfloat16"):
        got = jax.jit(jaxgpu.accelerate(partial(function, dtype=dtype)))(x)
        assert_same(got, jnp.fft.rfft(exact.astype(dtype).astype("float32")))


def test_an_einsum_of_spectra_is_a_convolution(always, evaluator):
    def convolved(u, k):
        return jnp.fft.irfft(jnp.einsum("bhl,hl->bhl", jnp.fft.rfft(u, 32), jnp.fft.rfft(k, 32)))

    args = random((3, 3, 16), "float32"), random((3, 16), "float32", 1)
    assert check_fused(convolved, *args) == ["between: rfft, rfft, mul, irfft"]
    check_fused(jax.grad(lambda *xs: (convolved(*xs) ** 2).sum(), (0, 1)), *args)


def before(value, y):
    return jnp.concatenate([jnp.full((3, 1), value, y.dtype), y], 1)


SHIFTS = {
    "pad": (lambda x: jnp.pad(jnp.cumsum(x[:, :-1], 1), ((0, 0), (1, 0))), True),
    "longer result": (lambda x: before(0, jnp.cumsum(x, 1)), True),
    "cropped result": (lambda x: before(1, jnp.cumprod(x, 1)[:, :-1]), True),
    "no identity": (lambda x: before(1, jnp.cumsum(x, 1)), False),
    "other end": (lambda x: jnp.pad(jnp.cumsum(x, 1), ((0, 0), (0, 1))), False),
    "other axis": (lambda x: jnp.pad(jnp.cumsum(x, 1), ((1, 0), (0, 0))), False),
    "first step cropped": (lambda x: before(0, jnp.cumsum(x, 1)[:, 1:]), False),
    "reverse": (lambda x: before(0, jax.lax.cumsum(x, 1, reverse=True)), False),
}


@pytest.mark.parametrize("name", SHIFTS)
def test_shifted_scans(always, evaluator, name):
    shifted, is_exclusive = SHIFTS[name]
    x = random((3, 20), "float32")
    x[0, -1] = jnp.nan
    fused = check_fused(lambda x: jnp.sin(shifted(x)), x)
    assert any("sin" in line for line in fused) == is_exclusive


@pytest.mark.parametrize(
    ("function", "dtype", "length"),
    sweep(
        [(jaxgpu.rfft, "float32", 96)],
        [
            (jaxgpu.fft, "complex64", 101),
            (jaxgpu.irfft, "complex64", 33),
            (jaxgpu.dct, "float32", 60),
            (lambda x: jaxgpu.fftconvolve(x, x[:1, :1, :9] ** 2, axes=-1), "float32", 50),
        ],
    ),
)
def test_a_block_moves_transposed_rows_as_columns(kernels, function, dtype, length):
    def swapped(x):
        return function(x.mT * 2).mT

    x = random((3, length, 70), dtype)
    assert sum("transpose" in line for line in check_fused(swapped, x)) >= 2
    source = program_of(jaxgpu.accelerate(swapped), x).kernels[-1].source
    assert "kAlong" not in source


@pytest.mark.parametrize(
    ("function", "shape"),
    sweep(
        [(jaxgpu.rfft, (3, 71, 256))],
        [
            (jaxgpu.rfft, (3, 135, 62)),
            (jaxgpu.rfft, (2, 35, 400)),
            (jaxgpu.rfft, (2, 35, 1024)),
            (jaxgpu.rfft, (201, 63)),
            (jaxgpu.fft, (2, 70, 32)),
            (jaxgpu.dct, (3, 171, 32)),
            (lambda x: abs(jaxgpu.rfft(x)), (3, 171, 64)),
        ],
    ),
)
def test_overlapping_tiles_store_whole_sectors_of_columns(kernels, tune, function, shape):
    def swapped(x):
        return function(jnp.pad(x[..., 3:], [(0, 0)] * (x.ndim - 1) + [(2, 1)])).mT

    tune(FftTuning(least_share_bytes=2**20))
    x = random(shape, "float32")
    check_fused(swapped, x)
    source = program_of(jaxgpu.accelerate(swapped), x).kernels[-1].source
    assert "WholeSectors" in source
    assert "transform_to_half" in source or shape[-1] != 256


@pytest.mark.parametrize(
    "name",
    sweep(
        ["log_mel", "hyena", "mamba"],
        [
            *("navier_stokes_2d", "navier_stokes_3d", "split_step", "angular_spectrum"),
            *("ptychography_grad", "fno_grad", "stft_loss_grad", "matched_filter", "hyena_grad"),
            *("mingru_grad", "cahn_hilliard", "richardson_lucy", "s4d", "volume_rendering"),
        ],
    ),
)
def test_whole_programs_agree_with_jax(kernels, tune, name):
    tune(ALWAYS)
    function, args = PROGRAMS[name](True)
    assert check_fused(function, *args, tolerance=1e-2 if "hyena" in name else 2e-3)

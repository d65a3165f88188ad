"""These tests check what the GPU's planner chooses for arrays of real sizes, and run nothing."""

import itertools

import jax
import numpy as np
import pytest

import jaxgpu
from jaxgpu._conv.problem import Form
from jaxgpu._conv.windows import ConvolvedAxis, Packing, SegmentTuning
from tests.checks import program_of, programs_of
from tests.conv.checks import with_vjp
from tests.conv.oracles import pair
from tests.fft.checks import kernels_of
from tests.fft.cuda_plans import (
    CONVOLVE,
    CONVOLVE_PAIRS,
    TRANSFORM,
    has_segments,
)
from tests.sweeps import sweep


def plans_for(mode, axes, *shapes, dtype="float32", vjp=False, target="sm_90"):
    """Returns the convolution's Program, and with `vjp` those of its two cotangents too."""
    function, _ = pair(mode, axes)
    args = [jax.ShapeDtypeStruct(shape, dtype) for shape in shapes]
    if vjp:
        function, args = with_vjp(function), [*args, jax.eval_shape(function, *args)]
    return programs_of(function, *args, target=target)


def unsegmented_length(program):
    """Returns the circular length of a convolution that has one axis, in one segment."""
    (layout,) = program.algorithm.layouts
    assert (program.algorithm.form, layout.segments) == (Form.SIGNALS, 1)
    return layout.size


@pytest.mark.parametrize("n", [256, 784, 1024, 4096, 6400, 8192, 16000])
def test_a_row_that_fits_a_block_needs_only_the_filter_s_spectrum(n):
    (program,) = plans_for("causal", -1, (128, 64, n), (1, 64, n))
    assert kernels_of(program) == [TRANSFORM, CONVOLVE]
    assert program.statistics.workspace_bytes <= 1.1 * 64 * n * 8
    assert program.statistics.trips < 1.05


def test_columns_need_only_the_filter_s_spectrum():
    (program,) = plans_for("causal", 1, (64, 1024, 512), (1, 1024, 512))
    assert kernels_of(program) == [TRANSFORM, CONVOLVE]
    assert program.statistics.workspace_bytes == 1024 * 512 * 8


def test_two_signals_run_at_a_fast_length():
    (program,) = plans_for("full", 0, (4096,), (4096,))
    assert (unsegmented_length(program), kernels_of(program)) == (8192, [CONVOLVE_PAIRS])
    assert program.statistics.workspace_bytes == 0


def test_only_what_reaches_the_result_sets_the_length():
    (same,), (valid,) = (plans_for(mode, 1, (64, 1365), (1, 1365)) for mode in ("same", "valid"))
    (causal,) = plans_for("causal", 1, (64, 256), (1, 10**6))
    assert unsegmented_length(same) == 2048
    assert valid.algorithm.layouts[0].size <= 1536
    assert unsegmented_length(causal) == 512


@pytest.mark.parametrize(("a", "b"), [((2**26,), (1025,)), ((33,), (2**26,)), ((2**33,), (100,))])
def test_a_short_filter_takes_one_trip(a, b):
    (program,) = plans_for("full", 0, a, b)
    assert has_segments(program)
    assert program.statistics.trips < 1.01


def test_a_large_image_is_cut_into_segments():
    (program,) = plans_for("same", None, (4096, 4096), (65, 65))
    assert has_segments(program)
    assert program.statistics.trips < 3.5


def test_a_long_row_takes_three_passes_in_one_launch():
    (program,) = plans_for("causal", -1, (16, 64, 65536), (1, 64, 65536))
    assert program.launches[-1].kernel.entry == "jaxgpu_pipeline_256_256_256"
    assert len(program.launches) == 2


def test_a_complex_filter_of_planes_needs_no_array_of_workspace():
    (program,) = plans_for("filter", (1, 2), (64, 1024, 1024), (1024, 1024), dtype="complex64")
    assert program.statistics.workspace_bytes < 4096


def test_a_shared_filter_s_gradient_holds_no_batch_of_spectra():
    programs = plans_for("causal", -1, (1024, 64, 1024), (1, 64, 1024), vjp=True)
    assert [program.algorithm.form for program in programs] == [Form.SIGNALS] * 3
    assert max(program.statistics.workspace_bytes for program in programs) < 24 * 2**20


def test_an_axis_that_only_broadcasts_is_not_transformed():
    (program,) = plans_for("same", None, (64, 1000), (1, 25))
    assert [program] == plans_for("same", 1, (64, 1000), (1, 25))
    assert len(program.algorithm.layouts) == 1


def test_batches_and_long_signals_share_their_kernels():
    def kernels(mode, a, b):
        args = (jax.ShapeDtypeStruct(shape, "float32") for shape in (a, b))
        return program_of(pair(mode, -1)[0], *args).kernels

    assert kernels("causal", (8, 64, 784), (1, 64, 784)) == kernels(
        "causal", (50, 96, 784), (1, 96, 784)
    )
    assert kernels("same", (10**7,), (1025,)) == kernels("same", (2 * 10**7 + 1,), (1025,))


def test_a_length_over_the_limit():
    with pytest.raises(jaxgpu.AllocationError, match="over jaxgpu's limit"):
        plans_for("full", 0, (2**31,), (2**31,))


@pytest.mark.parametrize("seed", sweep([0, 5, 7, 10], [1, 2, 3, 4, 6, 8, 9, 11]))
def test_a_seeded_sample_of_shapes_can_be_planned(seed):
    rng = np.random.default_rng(seed)
    rank = rng.integers(1, 8)
    axes = tuple(map(int, rng.permutation(rank)[: rng.integers(1, 3)]))
    a, b = ([int(n) for n in rng.choice([1, 3], rank)] for _ in range(2))
    for axis in axes:
        a[axis], b[axis] = (int(2 ** rng.uniform(1, 22 / len(axes))) for _ in range(2))
    mode = ["full", "same", "causal", "circular"][seed % 4]
    dtype, card = ["float32", "complex64"][seed // 6], ["sm_75", "sm_86", "sm_90"][seed % 3]
    assert len(plans_for(mode, axes, a, b, dtype=dtype, vjp=True, target=card)) == 3


def positions(window, length, segment):
    """Yields each position of the transform with its index along the axis, as Windowed does."""
    for p in range(window.first, window.first + window.positions):
        index = window.start + segment % window.segments * window.hop + p
        index += window.period * ((index < 0) - (index >= window.period))
        if 0 <= index < length:
            yield p, index


@pytest.mark.parametrize("correlates", [False, True])
@pytest.mark.parametrize("period", [None, 7])
def test_windows_hold_each_term_once_and_none_that_wraps(correlates, period):
    sign = -1 if correlates else 1
    offsets = [0] if period else range(-4, 5)
    for *lengths, offset in itertools.product([1, 2, 5, 7], [1, 3, 7], [1, 4, 7], offsets):
        axis = ConvolvedAxis(tuple(lengths), offset, period, correlates)
        every = itertools.product(*map(range, lengths))
        wanted = [
            (i, j, t) for i, j, t in every if (i + sign * j - t - offset) % (period or 99) == 0
        ]
        for size in range(axis.overlap + 1, axis.least_size + 2):
            layout, found = axis.padded(size, Packing.COMPLEX, SegmentTuning()), []
            for segment in range(layout.segments):
                held = [
                    [*positions(*each, segment)]
                    for each in zip(layout.windows, lengths, strict=True)
                ]
                assert all(0 <= p < size for pairs in held for p, _ in pairs)
                for (p, i), (q, j), (r, t) in itertools.product(*held):
                    if (p + sign * q - r) % size == 0:
                        assert p + sign * q == r
                        found.append((i, j, t))
            assert sorted(found) == wanted, (axis, size)

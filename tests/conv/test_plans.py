"""What the planner chooses for arrays of real sizes, without running anything."""

import itertools

import jax
import numpy as np
import pytest

import jaxgpu
from jaxgpu._conv.windows import ConvolvedAxis, Packing
from tests.checks import program_of
from tests.conv.checks import with_vjp
from tests.conv.oracles import pair
from tests.fft.checks import kernels_of


def entries(mode, axes, *shapes, dtype="float32", vjp=False, target="sm_90"):
    function, _ = pair(mode, axes)
    args = [jax.ShapeDtypeStruct(shape, dtype) for shape in shapes]
    if vjp:
        function, args = with_vjp(function), [*args, jax.eval_shape(function, *args)]
    return jaxgpu.explain(function, *args, target=target).operations


@pytest.mark.parametrize("n", [256, 784, 1024, 4096, 6400, 8192, 16000])
def test_a_row_that_fits_a_block_needs_only_the_filter_s_spectrum(n):
    (entry,) = entries("causal", -1, (128, 64, n), (1, 64, n))
    assert kernels_of(entry) == ["transform", "filter"]
    assert entry.workspace_bytes <= 1.1 * 64 * n * 8
    assert entry.trips < 1.05


def test_columns_need_no_more():
    (entry,) = entries("causal", 1, (64, 1024, 512), (1, 1024, 512))
    assert (kernels_of(entry), entry.workspace_bytes) == (["transform", "filter"], 1024 * 512 * 8)


def test_two_signals_run_at_a_fast_length():
    (entry,) = entries("full", 0, (4096,), (4096,))
    assert (entry.reason, kernels_of(entry)) == ("Convolution 8192", ["product"])
    assert entry.workspace_bytes == 0


def test_only_what_reaches_the_result_sets_the_length():
    (same,), (valid,) = (entries(mode, 1, (64, 1365), (1, 1365)) for mode in ("same", "valid"))
    assert same.reason == "Convolution 2048"
    assert int(valid.reason.split()[1]) <= 1536
    assert entries("causal", 1, (64, 256), (1, 10**6))[0].reason == "Convolution 512"


@pytest.mark.parametrize(("a", "b"), [((2**26,), (1025,)), ((33,), (2**26,)), ((2**33,), (100,))])
def test_a_short_filter_takes_one_trip(a, b):
    (entry,) = entries("full", 0, a, b)
    assert "segments" in entry.reason
    assert entry.trips < 1.01


def test_a_large_image_is_cut_into_blocks():
    (entry,) = entries("same", None, (4096, 4096), (65, 65))
    assert "segments" in entry.reason
    assert entry.trips < 3.5


def test_a_long_row_takes_three_passes_in_one_launch():
    (entry,) = entries("causal", -1, (16, 64, 65536), (1, 64, 65536))
    assert entry.launches[-1].startswith("jaxgpu_pipeline_256_256_256,")
    assert len(entry.launches) == 2


def test_a_complex_filter_of_planes_needs_no_array_of_workspace():
    (entry,) = entries("filter", (1, 2), (64, 1024, 1024), (1024, 1024), dtype="complex64")
    assert entry.workspace_bytes < 4096


def test_a_shared_filter_s_gradient_holds_no_batch_of_spectra():
    found = entries("causal", -1, (1024, 64, 1024), (1, 64, 1024), vjp=True)
    assert [entry.name for entry in found] == ["fftconvolve"] * 3
    assert max(entry.workspace_bytes for entry in found) < 24 * 2**20


def test_an_axis_that_only_broadcasts_is_not_transformed():
    assert entries("same", None, (64, 1000), (1, 25))[0].signature.endswith("axis 1")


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
        entries("full", 0, (2**31,), (2**31,))


@pytest.mark.parametrize("seed", range(12))
def test_a_seeded_sample_of_shapes_can_be_planned(seed):
    rng = np.random.default_rng(seed)
    rank = rng.integers(1, 8)
    axes = tuple(map(int, rng.permutation(rank)[: rng.integers(1, 3)]))
    a, b = ([int(n) for n in rng.choice([1, 3], rank)] for _ in range(2))
    for axis in axes:
        a[axis], b[axis] = (int(2 ** rng.uniform(1, 22 / len(axes))) for _ in range(2))
    mode, dtype = (
        ["full", "same", "causal", "circular"][seed % 4],
        ["float32", "complex64"][seed // 6],
    )
    found = entries(
        mode, axes, a, b, dtype=dtype, vjp=True, target=["sm_75", "sm_86", "sm_90"][seed % 3]
    )
    assert [entry.route for entry in found] == ["cuda"] * 3


def positions(window, length, block):
    """What the kernels' adapter does: pairs of a position of the transform and one of the axis."""
    for p in range(window.first, window.first + window.positions):
        index = window.start + block % window.segments * window.hop + p
        index += window.period * ((index < 0) - (index >= window.period))
        if 0 <= index < length:
            yield p, index


@pytest.mark.parametrize("correlates", [False, True])
@pytest.mark.parametrize("period", [None, 7])
def test_windows_hold_each_term_once_and_none_that_wraps(correlates, period):
    sign = -1 if correlates else 1
    offsets = [0] if period else range(-4, 5)
    for *lengths, offset in itertools.product([1, 2, 5, 7], [1, 3, 7], [1, 4, 7], offsets):
        extent = ConvolvedAxis(tuple(lengths), offset, period, correlates)
        every = itertools.product(*map(range, lengths))
        wanted = [
            (i, j, t) for i, j, t in every if (i + sign * j - t - offset) % (period or 99) == 0
        ]
        for size in range(extent.overlap + 1, extent.least_size + 2):
            layout, found = extent.padded(size, Packing.COMPLEX), []
            for block in range(layout.segments):
                held = [
                    [*positions(*each, block)] for each in zip(layout.windows, lengths, strict=True)
                ]
                assert all(0 <= p < size for pairs in held for p, _ in pairs)
                for (p, i), (q, j), (r, t) in itertools.product(*held):
                    if (p + sign * q - r) % size == 0:
                        assert p + sign * q == r
                        found.append((i, j, t))
            assert sorted(found) == wanted, (extent, size)

"""Every schedule and layout, on a recurrence in wrapping integers.

Its operator does not commute, its state is wider than a word, and odd gates forget nothing, so any
step out of place shows in an exact comparison.
"""

import functools

import jax
import numpy as np
import pytest

import jaxgpu
from jaxgpu._scan.cuda import tuning
from jaxgpu._scan.primitive.recurrence import block_total
from tests.checks import planned, random, run_kernels, runs_cuda
from tests.emulator import is_emulating
from tests.scan import oracles

pytestmark = pytest.mark.usefixtures("x64")


@pytest.fixture
def tune(kernels, limits):
    """Moves CUDA's thresholds, so that small arrays take the schedules of large ones."""
    limits(tuning, SMALL_LENGTH=0)
    return functools.partial(limits, tuning)


@pytest.fixture
def layouts(every_kernel, request):
    """The CPU's kernels run the test, and CUDA's tiled ones."""
    if runs_cuda():
        request.getfixturevalue("tune")


def check(
    shape,
    schedule="",
    dtype="int32",
    gate=None,
    resets=None,
    reverse=False,
    method="auto",
    alone=False,
):
    """Scans axis 1. `gate` and `resets` are shapes. `alone` asks for just the last state too."""
    a, b = random(gate or shape, dtype, seed=1) | 1, random(shape, dtype)
    h0 = random(shape[:1] + shape[2:], dtype, seed=2)
    if resets is not None:
        resets = np.random.default_rng(3).random(resets) < min(0.2, 3 / shape[1])
    options = {"axis": 1, "reverse": reverse}

    def function(a, b, h0, resets):
        scan = functools.partial(jaxgpu.linear_recurrence, return_state=True, method=method)
        return scan(a, b, h0, resets=resets, **options)

    assert not runs_cuda() or schedule in planned(function, a, b, h0, resets).reason
    got = run_kernels(function, a, b, h0, resets)
    for x, y in zip(got, oracles.recurrence(a, b, h0, resets=resets, **options), strict=True):
        np.testing.assert_array_equal(x, y, strict=True)
    if alone:
        total = functools.partial(block_total, transposed=False, method=method, **options)
        last, _ = run_kernels(total, a, b, h0[:, None], resets)
        np.testing.assert_array_equal(last[:, 0], got[1], strict=True)


both_ways = pytest.mark.parametrize("reverse", [False, True])


@both_ways
@pytest.mark.parametrize("inner", [1, 3])
def test_small_arrays(tune, inner, reverse):
    tune(SMALL_LENGTH=128)
    for length in (1, 4, 5, 31, 33, 64, 127, 128):
        shape = (37, length, inner)
        shared = {"gate": (37, 1, inner), "resets": shape} if reverse else {}
        check(shape, "small", reverse=reverse, **shared)


@both_ways
def test_rows_that_share_a_tile(layouts, reverse):
    for length in (1, 2, 3, 16, 31, 64, 100):
        check((40_000 // length + 1, length), "one-tile", reverse=reverse)


@both_ways
@pytest.mark.parametrize(
    ("length", "schedule"),
    [(1, "one-tile"), (1025, "one-tile"), (4097, "one-tile"), (16000, "look"), (65537, "look")],
)
def test_one_row(layouts, length, schedule, reverse):
    check((1, length), schedule, reverse=reverse)


@pytest.mark.parametrize("length", [3, 301, 9001])
def test_widths_to_64(layouts, length):
    widths = range(1, 65, 9 if length > 1000 else 3 if is_emulating() else 1)
    for width in widths if runs_cuda() else (1, 2, 3, 5, 8, 15, 16, 17, 33, 64):
        check((max(1, 600 // length), length, width))


@both_ways
@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "int64"])
def test_strips_that_split_vectors(layouts, dtype, reverse):
    check((2, 300, 1031), dtype=dtype, reverse=reverse)


@pytest.mark.parametrize("shape", [(1, 2, 200_001), (1, 3, 2**17), (50, 5, 1000), (3, 200, 256)])
def test_short_wide_arrays(layouts, shape):
    check(shape)


@both_ways
@pytest.mark.parametrize("shape", [(3, 9001), (2, 1500, 5), (2, 200, 131), (1, 300, 256)])
@pytest.mark.parametrize("schedule", ["walking", "relay", "look-back", "three-pass"])
def test_lines_of_several_tiles(tune, schedule, shape, reverse):
    enough = 1 if schedule == "relay" else 10**9
    tune(
        TILE_BYTES=16384,
        WALK_TILES=10**9 if schedule == "walking" else 1,
        RELAY_SEQUENCES=enough,
        NARROW_RELAY_SEQUENCES=enough,
        WORKSPACE_SHARE=1,
        PREFETCH_BYTES=32768,
    )
    method = "three_pass" if schedule == "three-pass" else "single_pass"
    resets, alone = (
        shape if reverse else None,
        not is_emulating() or (reverse and shape[2:] == (5,)),
    )
    check(shape, schedule, resets=resets, reverse=reverse, method=method, alone=alone)


@pytest.mark.parametrize(("method", "schedule"), [("auto", "look"), ("three_pass", "three")])
@pytest.mark.parametrize("width", [1, 64])
def test_trees_of_several_levels(tune, method, schedule, width):
    tune(TILE_BYTES=8192, RADIX_BITS=(2, 2), WORKSPACE_SHARE=1)
    for tiles in (3, 4, 5, 16, 17, 64, 65, 70):
        check((2, tiles * 1024 // width, width), schedule, method=method)


@pytest.mark.parametrize("shape", [(6, 7, 4), (2, 5000, 4), (2, 70, 300)])
@pytest.mark.parametrize("varies", ["000", "001", "010", "011", "100", "101", "110"])
def test_broadcast_gates_and_resets(layouts, shape, varies):
    own = tuple(size if flag == "1" else 1 for size, flag in zip(shape, varies, strict=True))
    check(shape, gate=own, resets=own, reverse=varies[0] == "1")


@pytest.mark.parametrize("steps", [1, 9])
def test_gates_that_vary_along_alternate_axes(layouts, steps):
    b = random((2, 3, 4, 9, 2, 3, 5), "int32")
    a = random((2, 1, 4, steps, 1, 3, 1), "int32", seed=1)
    y = run_kernels(lambda a, b: jaxgpu.linear_recurrence(a, b, axis=3), a, b)
    np.testing.assert_array_equal(y, oracles.recurrence(a, b, axis=3)[0])


def test_more_lines_than_a_grid_dimension_of_16_bits(layouts):
    check((70001, 3))
    check((1, 3, 70001))


@pytest.mark.parametrize("shape", [(1, 200_000), (1, 3000, 64)])
def test_results_repeat_bit_for_bit(layouts, shape):
    x = random(shape, "float32")
    function = jax.jit(lambda x: jaxgpu.cumsum(x, 1))
    assert not runs_cuda() or "look-back" in planned(function, x).reason
    first, *later = (np.asarray(function(x)).tobytes() for _ in range(6))
    assert later == [first] * 5

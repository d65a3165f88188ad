"""These tests run every schedule and layout on a recurrence in wrapping integers.

Its operator does not commute, its state is wider than a word, and odd gates forget nothing, so any
step out of place shows in an exact comparison.
"""

import functools

import jax
import numpy as np
import pytest

import jaxgpu
from jaxgpu._scan.algorithms import Schedule
from jaxgpu._scan.cuda.tuning import Tuning
from jaxgpu._scan.distributed import shard_total
from jaxgpu._scan.params import ScanParams
from jaxgpu._scan.primitive.recurrence import LAST_STATE
from tests.checks import planned_program, random, run_kernels, runs_cuda
from tests.emulator import is_emulating
from tests.scan import oracles
from tests.sweeps import each_combination, sweep

pytestmark = pytest.mark.usefixtures("x64")


def tiled(**changes):
    """Returns a Tuning with which even a small array takes the GPU's tiled schedules."""
    return Tuning(small_line_threads=0, **changes)


@pytest.fixture
def layouts(every_kernel, tune):
    """Repeats a test on the GPU's tiled kernels and on each of the CPU's instruction sets."""
    tune(tiled())


def check(
    shape,
    schedule=None,
    dtype="int32",
    gate=None,
    resets=None,
    reverse=False,
    method="auto",
    total_too=False,
):
    """Scans axis 1 and compares with the oracle. On a GPU, the plan must have any given `schedule`.

    `gate` and `resets` are shapes. `total_too` also checks the kernel that totals a device's shard.
    """
    a, b = random(gate or shape, dtype, seed=1) | 1, random(shape, dtype)
    h0 = random(shape[:1] + shape[2:], dtype, seed=2)
    if resets is not None:
        resets = np.random.default_rng(3).random(resets) < min(0.2, 3 / shape[1])
    options = {"axis": 1, "reverse": reverse}

    def function(a, b, h0, resets):
        scan = functools.partial(jaxgpu.linear_recurrence, return_state=True, method=method)
        return scan(a, b, h0, resets=resets, **options)

    if schedule and runs_cuda():
        assert planned_program(function, a, b, h0, resets).algorithm is schedule
    got = run_kernels(function, a, b, h0, resets)
    for x, y in zip(got, oracles.recurrence(a, b, h0, resets=resets, **options), strict=True):
        np.testing.assert_array_equal(x, y, strict=True)
    if total_too:
        total = functools.partial(shard_total, LAST_STATE, scan=ScanParams(1, reverse, method))
        last, _ = run_kernels(total, a, b, h0[:, None], resets)
        np.testing.assert_array_equal(last[:, 0], got[1], strict=True)


BOTH_WAYS = [False, True]


@each_combination(inner=[1, 3], reverse=BOTH_WAYS, quick=[(1, False), (3, True)])
def test_small_arrays(kernels, inner, reverse):
    for length in (1, 4, 5, 31, 33, 64, 127, 128):
        shape = (37, length, inner)
        shared = {"gate": (37, 1, inner), "resets": shape} if reverse else {}
        check(shape, Schedule.SMALL, reverse=reverse, **shared)


@pytest.mark.parametrize("reverse", sweep([True], [False]))
def test_rows_that_share_a_tile(layouts, reverse):
    for length in (1, 2, 3, 16, 31, 64, 100):
        check((40_000 // length + 1, length), Schedule.ONE_TILE, reverse=reverse)


@each_combination(
    length=[1, 1025, 4097, 16000, 65537],
    reverse=BOTH_WAYS,
    quick=[(1, False), (4097, False), (16000, True), (65537, False)],
)
def test_one_row(layouts, length, reverse):
    check((1, length), Schedule.ONE_TILE if length <= 4097 else Schedule.LOOK_BACK, reverse=reverse)


@pytest.mark.parametrize("length", sweep([301], [3, 9001]))
def test_widths_to_64(layouts, length):
    widths = range(1, 65, 9 if length > 1000 else 3 if is_emulating() else 1)
    for width in widths if runs_cuda() else (1, 2, 3, 5, 8, 15, 16, 17, 33, 64):
        check((max(1, 600 // length), length, width))


@each_combination(
    dtype=["int8", "uint16", "int32", "int64"],
    reverse=BOTH_WAYS,
    quick=[("int8", True), ("int32", False)],
)
def test_strips_that_split_vectors(layouts, dtype, reverse):
    check((2, 300, 1031), dtype=dtype, reverse=reverse)


@pytest.mark.parametrize("shape", [(1, 2, 200_001), (1, 3, 2**17), (50, 5, 1000), (3, 200, 256)])
def test_short_wide_arrays(layouts, shape):
    check(shape)


@each_combination(
    schedule=[Schedule.TILE_LOOP, Schedule.CHAINED, Schedule.LOOK_BACK, Schedule.THREE_PASS],
    shape=[(3, 9001), (2, 1500, 5), (2, 200, 131), (1, 300, 256)],
    reverse=BOTH_WAYS,
    quick=[
        (Schedule.TILE_LOOP, (3, 9001), False),
        (Schedule.TILE_LOOP, (2, 200, 131), True),
        (Schedule.CHAINED, (2, 1500, 5), True),
        (Schedule.CHAINED, (1, 300, 256), False),
        (Schedule.LOOK_BACK, (3, 9001), True),
        (Schedule.LOOK_BACK, (2, 200, 131), False),
        (Schedule.THREE_PASS, (2, 1500, 5), True),
        (Schedule.THREE_PASS, (1, 300, 256), False),
    ],
)
def test_lines_of_several_tiles(kernels, tune, schedule, shape, reverse):
    enough = 1 if schedule is Schedule.CHAINED else 10**9
    tuning = tiled(
        tile_bytes=16384,
        tile_loop_tiles=10**9 if schedule is Schedule.TILE_LOOP else 1,
        chained_sequences=enough,
        narrow_chained_sequences=enough,
        workspace_share=1,
        prefetch_bytes=32768,
    )
    tune(tuning)
    method = "three_pass" if schedule is Schedule.THREE_PASS else "single_pass"
    resets = shape if reverse else None
    total_too = not is_emulating() or (reverse and shape[2:] == (5,))
    check(shape, schedule, resets=resets, reverse=reverse, method=method, total_too=total_too)


@each_combination(
    method=["auto", "three_pass"], width=[1, 64], quick=[("auto", 64), ("three_pass", 1)]
)
def test_trees_of_several_levels(kernels, tune, method, width):
    tune(tiled(tile_bytes=8192, radix_bits=(2, 2), workspace_share=1))
    schedule = Schedule.THREE_PASS if method == "three_pass" else Schedule.LOOK_BACK
    for tiles in (3, 4, 5, 16, 17, 64, 65, 70):
        check((2, tiles * 1024 // width, width), schedule, method=method)


@each_combination(
    varies=["000", "001", "010", "011", "100", "101", "110"],
    shape=[(6, 7, 4), (2, 5000, 4), (2, 70, 300)],
    quick=[
        ("000", (2, 70, 300)),
        ("001", (2, 5000, 4)),
        ("010", (2, 5000, 4)),
        ("011", (6, 7, 4)),
        ("101", (6, 7, 4)),
        ("110", (2, 70, 300)),
    ],
)
def test_broadcast_gates_and_resets(layouts, varies, shape):
    """`varies` has a digit for each axis, which is 0 where the gates and resets are broadcast."""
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
    assert not runs_cuda() or planned_program(function, x).algorithm is Schedule.LOOK_BACK
    first, *later = (np.asarray(function(x)).tobytes() for _ in range(6))
    assert later == [first] * 5

"""These tests run every schedule and layout with states of several numbers, in wrapping integers.

Matrices with odd diagonals and even entries below them do not commute and never lose rank, so any
step out of place shows in an exact comparison. The layouts that share a kernel are tried together.
"""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxgpu
from benchmarks.combines import matrix_affine
from jaxgpu._program.target import target_named
from jaxgpu._scan.algorithms import Schedule
from jaxgpu._scan.cuda.tuning import Tuning
from tests.checks import planned_program, program_of, random, run_kernels
from tests.sweeps import sweep


def matrices(shape, n, dtype):
    x = random((*shape, n, n), dtype)
    return np.where(np.tri(n, k=-1, dtype=bool), x * 2, x | np.eye(n, dtype=dtype))


def product(earlier, later):
    return (later[0] @ earlier[0],)


def affine_with_resets(earlier, later):
    (a, u, flag), (b, v, reset) = earlier, later
    where = a.__array_namespace__().where
    w = (b @ u[..., None])[..., 0] + v
    return where(reset[..., None, None], b, b @ a), where(reset[..., None], v, w), flag | reset


def affine_leaves(shape, n, dtype, flags=None):
    resets = np.random.default_rng(3).random(flags or shape) < 2 / shape[1]
    return matrices(shape, n, dtype), random((*shape, n), dtype, seed=1), resets


def check(combine, leaves, schedule, reverse=False, method="auto", results=slice(None)):
    """Scans axis 1, and checks that each result combines the result before it with its own step.

    One call of a kernel must give the `results`, in `schedule` unless that is None.
    """

    def function(*leaves):
        return jaxgpu.associative_scan(combine, leaves, reverse, 1, method=method)

    program = planned_program(lambda *xs: function(*xs)[results], *leaves)
    assert schedule in (None, program.algorithm)
    forwards = slice(None, None, -1 if reverse else 1)
    x = [leaf[:, forwards] for leaf in leaves]
    y = [np.asarray(leaf)[:, forwards] for leaf in run_kernels(function, *leaves)]
    expected = combine([leaf[:, :-1] for leaf in y], [leaf[:, 1:] for leaf in x])
    for got, first, rest in zip(y, x, expected, strict=True):
        np.testing.assert_array_equal(got, np.concatenate([first[:, :1], rest], 1), strict=True)


def everywhere_or_on_gpus(everywhere, on_gpus):
    """Leaves some cases to real GPUs, because the emulator takes a second to build each kernel."""
    return [*everywhere, *(pytest.param(*case, marks=pytest.mark.gpu) for case in on_gpus)]


@pytest.mark.parametrize(
    ("n", "dtype"),
    everywhere_or_on_gpus(
        sweep([(3, "int8")], [(4, "int32")]),
        [(2, "int32"), (3, "int32"), (5, "int16"), (6, "int32"), (3, "int64"), (4, "uint8")],
    ),
)
def test_packs_of_every_alignment_in_tiles(kernels, x64, tune, n, dtype):
    tune(Tuning(small_line_threads=0, tile_bytes=16384, tile_loop_tiles=1, workspace_share=1))
    for shape in [(2, 2500, 3), (1, 1501, 5), (2, 330, 71), (1, 400, 135)]:
        check(product, [matrices(shape, n, dtype)], Schedule.LOOK_BACK)
    check(product, [matrices((300, 7, 3), n, dtype)], Schedule.ONE_TILE, reverse=True)


@pytest.mark.parametrize(
    ("schedule", "reverse"),
    everywhere_or_on_gpus(
        [(Schedule.CHAINED, True), (Schedule.THREE_PASS, False)],
        [(Schedule.TILE_LOOP, False), (Schedule.LOOK_BACK, True)],
    ),
)
def test_a_flag_beside_a_matrix_in_each_schedule(kernels, tune, schedule, reverse):
    enough = 1 if schedule is Schedule.CHAINED else 10**9
    tune(
        Tuning(
            tile_loop_tiles=10**9 if schedule is Schedule.TILE_LOOP else 1,
            radix_bits=(2, 2),
            workspace_share=1,
            chained_sequences=enough,
            narrow_chained_sequences=enough,
        )
    )
    method = "three_pass" if schedule is Schedule.THREE_PASS else "auto"
    for shape in [(2, 700, 11), (1, 900, 17)]:
        check(affine_with_resets, affine_leaves(shape, 4, "int32"), schedule, reverse, method)


def test_small_arrays(kernels):
    for shape in [(37, 20, 3), (5, 31, 2)]:
        check(product, [matrices(shape, 2, "int32")], Schedule.SMALL)


@pytest.mark.parametrize(
    ("n", "dtype"), everywhere_or_on_gpus([(7, "int32")], [(8, "int32"), (8, "int64")])
)
def test_large_states_in_chunks(kernels, x64, tune, n, dtype):
    for shape in [(1, 5, 1), (1, 9, 1), (1, 1025, 1), (3, 70, 5), (2, 13, 67)]:
        leaves = affine_leaves(shape, n, dtype)
        check(affine_with_resets, leaves, Schedule.THREE_PASS_SERIAL, reverse=shape[1] % 5 == 0)
    tune(Tuning(serial_multiprocessors=1))
    check(affine_with_resets, affine_leaves((2, 1001, 3), n, dtype), Schedule.THREE_PASS_SERIAL)
    check(affine_with_resets, affine_leaves((2, 9, 130), n, dtype), Schedule.SERIAL, reverse=True)


@pytest.mark.parametrize(
    ("n", "schedule"), [(2, Schedule.ONE_TILE), (6, Schedule.THREE_PASS_SERIAL)]
)
def test_arrays_that_lines_share(kernels, n, schedule):
    """The lines share a flag for each step, and a closed-over number for each column."""
    shape, scale = (3, 300, 5), random((5,), "int32") * 2

    def combine(earlier, later):
        """The last leaf stands for the factor 1 + scale * x, which multiplies the vector."""
        (a, u, flag, x), (b, v, reset, y) = earlier, later
        both = affine_with_resets((a, u * (1 + scale * y)[..., None], flag), (b, v, reset))
        return *both, a.__array_namespace__().where(reset, y, x + y + scale * x * y)

    leaves = *affine_leaves(shape, n, "int32", (3, 300, 1)), random(shape, "int32")
    check(combine, leaves, schedule, reverse=True, results=slice(2))


@pytest.mark.parametrize(
    ("lines", "schedule"), [(64, Schedule.THREE_PASS_SERIAL), (4096, Schedule.CHAINED)]
)
def test_a_matrix_that_lines_share_takes_little_workspace(lines, schedule):
    def function(a, u):
        return jaxgpu.associative_scan(matrix_affine, (a, u))[1]

    a, u = (jax.ShapeDtypeStruct((2**24 // lines, *s), "float32") for s in [(1, 5, 5), (lines, 5)])
    program = program_of(lambda a, u: function(jnp.broadcast_to(a, (*u.shape, 5)), u), a, u)
    assert program.algorithm is schedule
    assert program.statistics.workspace_bytes < 0.04 * 4 * u.size


@pytest.mark.gpu
@pytest.mark.parametrize("n", [2, 3, 4, 8])
@pytest.mark.parametrize("shape", [(1, 300_001, 1), (2, 9001, 19), (4, 300, 256)])
def test_blocks_that_run_side_by_side(n, shape):
    check(affine_with_resets, affine_leaves(shape, n, "int32"), None)


@pytest.mark.parametrize(
    ("n", "dtype"),
    [(2, "bfloat16"), (5, "float32"), (7, "int8"), (5, "float16"), (8, "complex128")],
)
def test_every_state_fits_the_smallest_card(x64, n, dtype):
    def function(*leaves):
        return jaxgpu.associative_scan(affine_with_resets, leaves, axis=1)

    for shape in [(1, 10**6, 1), (3, 5000, 35), (1, 3, 100_001), (10**5, 2, 1)]:
        types = [((*shape, n, n), dtype), ((*shape, n), dtype), (shape, "bool")]
        args = [jax.ShapeDtypeStruct(*each) for each in types]
        program = program_of(function, *args, target=target_named("sm_75"))
        assert max(launch.shared_bytes for launch in program.launches) <= 64 * 1024

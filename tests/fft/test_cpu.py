"""These tests cover each way in which the CPU plans a transform, or loads and stores its tiles."""

import itertools
from functools import partial

import jax
import numpy as np
import pytest

import jaxgpu
from jaxgpu._fft.algorithms import Dft, DftFactor
from jaxgpu._fft.cpu import methods
from jaxgpu._fft.cpu.affine import POSITION, Affine, Dim, Limit
from jaxgpu._fft.cpu.allocation import Allocation, assign_offsets
from jaxgpu._fft.cpu.passes import UNROLLED_RADICES
from jaxgpu._fft.cpu.tuning import Tuning
from tests.checks import program_of
from tests.fft.checks import check
from tests.sweeps import sweep

FOURIER_KINDS = [("fft", {}), ("rfft", {}), ("irfft", {})]
OPPOSITE_SIGN_KINDS = [("ifft", {}), ("hfft", {}), ("ihfft", {})]
COSINE_KINDS, SINE_KINDS = (
    [(name, {"type": type, "norm": "ortho"}) for type in (1, 2, 3, 4)] for name in ("dct", "dst")
)


def tasks(program):
    return [launch.grid for launch in program.launches]


def factors(program):
    """Returns the DftFactor of each pass of a transform along one axis."""
    (axis,) = program.algorithm.axes
    return axis.factors


def test_the_cost_model_knows_every_unrolled_radix():
    assert set(dict(Tuning().butterfly_costs)) == UNROLLED_RADICES


@pytest.mark.parametrize("double", sweep([False], [True]))
def test_every_radix_with_and_without_twiddles(instruction_set, double):
    lengths = [2, 3, 4, 14, 15, 20, 12, 12 * 13, *(radix**2 for radix in [*range(5, 14), 16, 17])]
    for stage in 0, -1:
        assert {methods.stages(n, Tuning())[1][stage] for n in lengths} > UNROLLED_RADICES
    for n in lengths:
        assert factors(check("fft", (32, n), double=double)) == (DftFactor(Dft.COOLEY_TUKEY, n),)


@pytest.mark.parametrize(
    ("n", "expected"),
    [
        (1024, DftFactor(Dft.COOLEY_TUKEY, 1024)),
        (1009, DftFactor(Dft.RADER, 1008)),
        (1019 * 2, DftFactor(Dft.BLUESTEIN, 4096)),
    ],
)
def test_each_algorithm_in_one_pass(instruction_set, n, expected):
    assert factors(check("ifft", (40, n))) == (expected,)


@pytest.mark.parametrize(
    ("shape", "dft"),
    [((1024,), Dft.COOLEY_TUKEY), ((3, 30000), Dft.COOLEY_TUKEY), ((2, 10007), Dft.BLUESTEIN)],
)
def test_lines_that_are_few_or_long_take_two_passes(instruction_set, shape, dft):
    assert [factor.dft for factor in factors(check("ifft", shape))] == [dft, dft]


def test_one_of_several_passes_can_use_raders_algorithm(instruction_set):
    assert DftFactor(Dft.RADER, 256) in factors(check("ifft", (2, 257 * 64)))


@pytest.mark.parametrize("columns", sweep([3, 33], [2, 8, 15, 16]))
def test_columns_that_fill_their_lanes_or_not(instruction_set, columns):
    for name, double in itertools.product(["fft", "rfft"], [False, True]):
        check(name, (5, 24, columns), double=double, axis=1)


@pytest.mark.parametrize("rows", sweep([17], [1]))
def test_rows_of_less_than_a_vector(instruction_set, rows):
    for n in 3, 5, 9:
        check("ifft", (rows + 16, n))
        check("irfft", (rows, n))


def test_rows_that_are_prefetched_and_streamed_at_any_alignment(instruction_set, tune):
    tune(Tuning(prefetch_bytes=0, streaming_bytes=0))
    for name, n in ("fft", 64), ("fft", 65), ("rfft", 1024), ("dct", 135), ("dct", 385):
        check(name, (35, n), double=n == 385)
    check("fft2", (3, 70, 40))


@pytest.mark.parametrize(
    ("name", "options"), sweep(FOURIER_KINDS + COSINE_KINDS + SINE_KINDS, OPPOSITE_SIGN_KINDS)
)
@pytest.mark.parametrize("n", [150, 151])
def test_every_kind_in_three_passes_with_computed_roots(on_cpu, tune, name, options, n):
    tune(Tuning(max_tile_points=13, max_table_entries=4))
    program = check(name, (2, n - 20, 3), n=n, axis=1, double=n % 2 == 1, **options)
    assert len(factors(program)) >= 3


def test_computed_roots_in_each_instruction_set(instruction_set, tune):
    tune(Tuning(max_table_entries=4))
    assert factors(check("fft", (10007,)))[0].dft is Dft.BLUESTEIN
    check("dct", (2**14,), double=True)


def test_a_batch_goes_through_all_its_passes_in_the_cache(instruction_set):
    for name, shape in ("dct", (8, 2**14)), ("irfft2", (9, 96, 65)), ("fft", (8, 4099)):
        program = check(name, shape)
        assert len(program.launches) == 1
        assert tasks(program)[0] > 1
        assert program.statistics.workspace_bytes == 0


def test_one_long_line_has_many_tasks_and_no_workspace(instruction_set):
    program = check("fft", (2**19,))
    assert min(tasks(program)) >= 16
    assert program.statistics.workspace_bytes == 0


def test_a_small_call_is_one_task(on_cpu):
    for function, shape in (jaxgpu.fft, (1009,)), (jaxgpu.rfft2, (64, 64)), (jaxgpu.dct, (8, 256)):
        x = jax.ShapeDtypeStruct(shape, "float32")
        assert tasks(program_of(function, x, target="cpu")) == [1]


@pytest.mark.parametrize("shape", [(2**21 + 1, 1024), (2**31,), (2**28 + 1,), (2,) * 32])
def test_huge_arrays_have_plans_with_small_tables(on_cpu, shape):
    axes = None if len(shape) > 2 else [-1]
    for function in jaxgpu.fftn, jaxgpu.rfftn, jaxgpu.dctn:
        x = jax.ShapeDtypeStruct(shape, "float32")
        program = program_of(partial(function, axes=axes), x, target="cpu")
        assert program.statistics.table_bytes < 2**24


def test_a_simplified_limit_holds_where_the_limit_does():
    rng, line = np.random.default_rng(0), Dim("line", 4)

    def holds(limit, row, position):
        if isinstance(limit, bool):
            return limit
        value = limit.value.substituted(line, Affine(row)).substituted(POSITION, Affine(position))
        return 0 <= value.start < limit.size

    for start, a, b, size in rng.integers([-20, -6, -6, 1], [20, 7, 7, 30], (500, 4)).tolist():
        limit = Limit(Affine.of(line) * a + Affine.of(POSITION) * b + start, size)
        simplified = limit.simplified(5)
        for coordinates in itertools.product(range(4), range(5)):
            assert holds(simplified, *coordinates) == holds(limit, *coordinates)


def test_allocations_that_live_together_never_overlap():
    rng = np.random.default_rng(0)
    for _ in range(100):
        drawn = rng.integers([1, 0, 0], [9, 6, 4], (8, 3)).tolist()
        allocations = {
            i: Allocation(size, first, first + life) for i, (size, first, life) in enumerate(drawn)
        }
        offsets, total = assign_offsets(allocations)
        for time in range(10):
            alive = [i for i, each in allocations.items() if each.first <= time <= each.last]
            taken = [offsets[i] + at for i in alive for at in range(allocations[i].size)]
            assert len(set(taken)) == len(taken)
            assert max(taken, default=0) < total

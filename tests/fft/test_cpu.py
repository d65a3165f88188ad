"""These tests cover each way in which the CPU plans a transform, or loads and stores its tiles."""

import itertools
from functools import partial

import jax
import numpy as np
import pytest

import jaxgpu
from jaxgpu._fft.algorithms import Dft, DftFactor
from jaxgpu._fft.cpu import methods, plans
from jaxgpu._fft.cpu.affine import POSITION, Affine, Dim, Limit
from jaxgpu._fft.cpu.allocation import Allocation, assign_offsets
from jaxgpu._fft.cpu.passes import UNROLLED_RADICES
from jaxgpu._fft.cpu.tuning import Tuning
from tests.checks import assert_close, program_of, random, run_kernels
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
    lengths = [2, 3, 4, 5, 8, 18, 22, 24, 35, 80, *(r**2 for r in [6, 7, *range(9, 18), 20, 25])]
    radices = [methods.stages(n, Tuning())[1] for n in lengths]
    assert {each[-1] for each in radices} > UNROLLED_RADICES
    assert {radix for each in radices for radix in each[:-1]} > UNROLLED_RADICES
    for n in lengths:
        program = check("fft", (n, 32), double=double, axis=0)
        assert factors(program) == (DftFactor(Dft.COOLEY_TUKEY, n),)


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
    [((4096,), Dft.COOLEY_TUKEY), ((3, 30000), Dft.COOLEY_TUKEY), ((2, 10007), Dft.BLUESTEIN)],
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
    for name, n in (
        ("fft", 3),
        ("fft", 65),
        ("fft", 264),
        ("rfft", 1024),
        ("irfft", 257),
        ("dct", 135),
    ):
        check(name, (35, n), double=n == 257)
    check("fft2", (3, 70, 41))


@pytest.fixture
def row_dfts(monkeypatch):
    """Gives a list that receives the first radix of each row DFT that is planned."""
    radices, choose = [], methods.row_radix

    def record(*args):
        radices.extend(filter(None, [radix := choose(*args)]))
        return radix

    plans.plan.cache_clear()
    monkeypatch.setattr(methods, "row_radix", record)
    return radices


@pytest.mark.parametrize(
    ("shape", "point_bytes", "radix"),
    [
        ((16, 256), 8, 8),
        ((16, 248), 8, None),
        ((16, 128), 16, 8),
        ((16, 1001), 8, None),
        ((16, 22050), 8, 7),
        ((4, 2**15), 8, 8),
        ((4, 2**15 + 32), 8, None),
        ((3, 2048), 8, 8),
        ((3, 2080), 8, None),
        ((1, 162), 8, 6),
        ((1, 32), 8, None),
        ((16, 8 * 257), 8, None),
    ],
)
def test_which_rows_take_a_row_dft(shape, point_bytes, radix):
    assert methods.row_radix(shape[1], shape[0], point_bytes, Tuning()) == radix


@pytest.mark.parametrize(
    ("name", "n", "double", "radix"),
    sweep(
        [("ifft", 1000, False, 8), ("rfft", 2 * 125, False, 5), ("irfft", 134, True, 7)],
        [
            (name, {"rfft": 2 * n, "ihfft": 2 * n, "irfft": n + 1, "hfft": n + 1}.get(name, n), *of)
            for name, _ in FOURIER_KINDS + OPPOSITE_SIGN_KINDS
            for n, first in [(64, 8), (136, 8), (63, 7), (162, 6), (275, 5)]
            for of in [(False, first), (True, first)]
        ],
    ),
)
def test_a_row_dft_of_each_kind_and_radix(instruction_set, row_dfts, name, n, double, radix):
    check(name, (3 if n > 200 else 1, n), double=double)
    assert set(row_dfts) == {radix}


@pytest.mark.parametrize(
    ("name", "dtype", "shape", "options"),
    sweep(
        [("fft", "float32", (3, 100), {"n": 264}), ("rfft", "bfloat16", (17, 601), {"n": 528})],
        [
            ("irfft", "complex64", (5, 100), {"n": 512}),
            ("irfft", "float32", (5, 257), {}),
            ("rfft", "int16", (2, 3, 511), {"n": 512}),
            ("fft2", "complex64", (9, 20, 300), {"s": (17, 256)}),
        ],
    ),
)
def test_a_row_dft_converts_pads_and_crops(instruction_set, row_dfts, name, dtype, shape, options):
    check(name, shape, dtype, **options)
    assert set(row_dfts) == {8}


def test_a_row_dft_keeps_its_sums_as_small_as_a_short_axis_does(on_cpu, row_dfts):
    y = run_kernels(jaxgpu.ifft2, np.full((2, 2016), 1.69e38, "complex64"))
    assert_close(y / 1.69e38, np.eye(1, y.size).reshape(y.shape), 4e-7)
    assert set(row_dfts) == {8}


def test_a_row_dft_ignores_the_imaginary_ends_of_a_half_spectrum(instruction_set, row_dfts):
    x = random((3, 257), "complex64")
    expected = np.fft.irfft(x.astype("complex128"))
    x.imag[:, ::256] = np.nan
    assert_close(run_kernels(jaxgpu.irfft, x), expected, 4e-7)
    assert set(row_dfts) == {8}


@pytest.mark.parametrize(
    ("name", "shape", "options", "passes"),
    sweep(
        [("ifftn", (2,) * 13, {}, 2), ("irfftn", (3, 4, 5, 17), {}, 2)],
        [
            ("fftn", (17, 16, 16), {"axes": (1, 2)}, 1),
            ("fftn", (17, 16, 20), {"axes": (1, 2)}, 2),
            ("fftn", (3, 5, 7, 2, 19), {"axes": (0, 1, 3), "norm": "ortho"}, 2),
            ("fftn", (17, 4, 5, 6), {"axes": (1, 2, 3), "s": (4, 5, 5)}, 2),
            ("rfftn", (2, 3, 4, 33), {"double": True}, 2),
        ],
    ),
)
def test_short_adjacent_axes_share_a_pass(instruction_set, name, shape, options, passes):
    (launch,) = check(name, shape, **options).launches
    # The sixth word of the bytecode counts its passes.
    assert int(launch.kernel.source.split()[5]) == passes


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

"""Each way in which the CPU plans a transform, and each way in which its tiles move."""

import itertools
import re
from functools import partial

import jax
import numpy as np
import pytest

import jaxgpu
from jaxgpu._fft.cpu import costs, methods, schedule, twiddles
from jaxgpu._fft.cpu.affine import POSITION, Affine, Dim, Limit
from jaxgpu._fft.cpu.placement import Need, placed
from tests.checks import planned, program_of
from tests.fft.checks import check

KINDS = [("fft", {}), ("ifft", {}), ("rfft", {}), ("irfft", {}), ("hfft", {}), ("ihfft", {})]
KINDS += [
    (name, {"type": type, "norm": "ortho"}) for name in ("dct", "dst") for type in (1, 2, 3, 4)
]


def tasks(entry):
    return [int(re.search(r"(\d+) task", launch).group(1)) for launch in entry.launches]


@pytest.mark.parametrize("double", [False, True])
def test_every_radix_with_and_without_twiddles(instruction_set, double):
    lengths = [2, 3, 4, 14, 15, 20, 12, 12 * 13, *(radix**2 for radix in [*range(5, 14), 16, 17])]
    for stage in 0, -1:
        assert {methods.stages(n)[1][stage] for n in lengths} > set(costs.BUTTERFLIES)
    for n in lengths:
        assert check("fft", (32, n), double=double).reason == f"Cooley-Tukey {n}"


@pytest.mark.parametrize(
    ("shape", "algorithm"),
    [
        ((40, 1024), r"Cooley-Tukey 1024"),
        ((40, 1009), r"Rader 1008"),
        ((40, 1019 * 2), r"Bluestein 4096"),
        ((1024,), r"Cooley-Tukey \d+ x \d+"),
        ((3, 30000), r"Cooley-Tukey \d+ x \d+"),
        ((2, 257 * 64), r".*Rader 256.*"),
        ((2, 10007), r"Bluestein \d+ x \d+"),
    ],
)
def test_methods(instruction_set, shape, algorithm):
    assert re.fullmatch(algorithm, check("ifft", shape).reason)


@pytest.mark.parametrize("columns", [2, 3, 8, 15, 16, 33])
def test_columns_that_fill_their_lanes_or_not(instruction_set, columns):
    for name, double in itertools.product(["fft", "rfft"], [False, True]):
        check(name, (5, 24, columns), double=double, axis=1)


@pytest.mark.parametrize("rows", [1, 17])
def test_rows_of_less_than_a_vector(instruction_set, rows):
    for n in 3, 5, 9:
        check("ifft", (rows + 16, n))
        check("irfft", (rows, n))


def test_rows_that_are_fetched_ahead_and_streamed_at_any_alignment(instruction_set, limits):
    limits(schedule, _FETCHED_BYTES=0, _STREAMED_BYTES=0)
    for name, n in ("fft", 64), ("fft", 65), ("rfft", 1024), ("dct", 135), ("dct", 385):
        check(name, (35, n), double=n == 385)
    check("fft2", (3, 70, 40))


@pytest.mark.parametrize(("name", "options"), KINDS)
@pytest.mark.parametrize("n", [150, 151])
def test_every_kind_in_three_passes_with_computed_roots(on_cpu, limits, name, options, n):
    limits(methods, _LONGEST=13)
    limits(twiddles, MOST_ENTRIES=4)
    entry = check(name, (2, n - 20, 3), n=n, axis=1, double=n % 2 == 1, **options)
    assert entry.reason.count(" x ") >= 2


def test_computed_roots_in_each_set(instruction_set, limits):
    limits(twiddles, MOST_ENTRIES=4)
    assert check("fft", (10007,)).reason.startswith("Bluestein")
    check("dct", (2**14,), double=True)


def test_a_batch_goes_through_all_its_passes_in_the_cache(instruction_set):
    for name, shape in ("dct", (8, 2**14)), ("irfft2", (9, 96, 65)), ("fft", (8, 4099)):
        entry = check(name, shape)
        assert len(entry.launches) == 1
        assert tasks(entry)[0] > 1
        assert entry.workspace_bytes == 0


def test_one_long_line_has_many_tasks_and_no_workspace(instruction_set):
    entry = check("fft", (2**19,))
    assert min(tasks(entry)) >= 16
    assert entry.workspace_bytes == 0


def test_a_small_call_is_one_task(on_cpu):
    for function, shape in (jaxgpu.fft, (1009,)), (jaxgpu.rfft2, (64, 64)), (jaxgpu.dct, (8, 256)):
        assert tasks(planned(function, jax.ShapeDtypeStruct(shape, "float32"))) == [1]


@pytest.mark.parametrize("shape", [(2**21 + 1, 1024), (2**31,), (2**28 + 1,), (2,) * 32])
def test_huge_arrays_have_plans_with_small_tables(on_cpu, shape):
    axes = None if len(shape) > 2 else [-1]
    for function in jaxgpu.fftn, jaxgpu.rfftn, jaxgpu.dctn:
        x = jax.ShapeDtypeStruct(shape, "float32")
        program = program_of(partial(function, axes=axes), x, target="cpu")
        assert program.statistics.table_bytes < 2**24


def test_a_simplified_limit_holds_where_the_limit_does():
    rng, line = np.random.default_rng(0), Dim("line", 4)

    def holds(limit, row, p):
        if isinstance(limit, bool):
            return limit
        value = limit.value.substituted(line, Affine(row)).substituted(POSITION, Affine(p))
        return 0 <= value.start < limit.size

    for start, a, b, size in rng.integers([-20, -6, -6, 1], [20, 7, 7, 30], (500, 4)).tolist():
        limit = Limit(Affine.of(line) * a + Affine.of(POSITION) * b + start, size)
        simple = limit.simplified(5)
        for at in itertools.product(range(4), range(5)):
            assert holds(simple, *at) == holds(limit, *at)


def test_things_that_live_together_never_overlap():
    rng = np.random.default_rng(0)
    for _ in range(100):
        drawn = rng.integers([1, 0, 0], [9, 6, 4], (8, 3)).tolist()
        needs = {i: Need(size, first, first + life) for i, (size, first, life) in enumerate(drawn)}
        offsets, whole = placed(needs)
        for time in range(10):
            alive = [i for i, need in needs.items() if need.first <= time <= need.last]
            taken = [offsets[i] + at for i in alive for at in range(needs[i].size)]
            assert len(set(taken)) == len(taken)
            assert max(taken, default=0) < whole

import functools

import jax
import numpy as np
import pytest

import jaxgpu
from jaxgpu._fft.plans import plan
from jaxgpu._fft.problem import Problem
from jaxgpu._program.sizes import View
from jaxgpu._program.target import target_named

pytestmark = pytest.mark.usefixtures("x64")


def explained(shape, dtype="complex64", target="sm_90", **options):
    x = jax.ShapeDtypeStruct(shape, dtype)
    (entry,) = jaxgpu.explain(
        functools.partial(jaxgpu.ifft, **options), x, target=target
    ).operations
    return entry


@pytest.mark.parametrize(
    ("n", "dtype", "algorithm", "launches"),
    [
        (16384, "complex64", "Stockham", 1),
        (16250, "complex64", "Stockham", 1),
        (16464, "complex64", "Stockham", 2),
        (8192, "complex128", "Stockham", 1),
        (8190, "complex128", "Stockham", 2),
        (8232, "complex128", "Stockham", 2),
        (2**24, "complex64", "Stockham", 2),
        (2**25, "complex64", "Stockham", 3),
        (13, "complex64", "Stockham", 1),
        (17, "complex64", "Bluestein", 1),
        (8193, "complex64", "Bluestein", 1),
        (8194, "complex64", "Bluestein", 5),
        (2**28 + 1, "complex64", "Bluestein", 8),
    ],
)
def test_thresholds(n, dtype, algorithm, launches):
    entry = explained((4, n), dtype)
    assert (entry.reason.split()[0], len(entry.launches)) == (algorithm, launches)
    if algorithm == "Stockham" or launches == 1:
        assert (entry.trips, entry.workspace_bytes) == (launches, 0)


@pytest.mark.parametrize("length", [1000, 1024, 2000])
def test_scaling_padding_and_cropping_are_fused(length):
    entry = explained((64, length), n=1024, norm="ortho")
    assert (len(entry.launches), entry.workspace_bytes) == (1, 0)


@pytest.mark.parametrize("n", [8191, 2**24, 1000003, 2**28 + 1])
def test_tables_stay_small(n):
    problem = Problem(View(1, n, 1), np.dtype("complex64"), n, n, False, 1.0)
    assert plan(problem, target_named("sm_90")).statistics.table_bytes < 2**21


@pytest.mark.parametrize("card", ["sm_75", "sm_80", "sm_86", "sm_90", "sm_120"])
def test_every_shape_has_a_valid_plan(card):
    rng = np.random.default_rng(int(card[3:]))
    smooth = [2**31, 13**8, 11**4 * 13**4, 3**19, 1]
    for n in [*smooth, 2**31 - 1, *map(int, np.exp2(rng.uniform(0, 31, 12)))]:
        for inner, dtype in [(1, "complex64"), (3, "complex128")]:
            assert explained((2, n, inner), dtype, card, axis=1).route == "cuda"


def test_the_longest_transform():
    with pytest.raises(jaxgpu.AllocationError, match="Fix: ") as caught:
        explained((1,), n=2**31 + 1)
    assert (caught.value.requested, caught.value.limit) == (2**31 + 1, 2**31)

"""Each card holds as many blocks of each family's kernels as those are tuned and compiled for."""

from functools import partial

import jax
import pytest

import jaxgpu
from benchmarks import combines
from jaxgpu._program.target import _LIMITS, target_named
from tests.cards import CARDS, assert_fits, launch_bounds
from tests.checks import programs_of
from tests.gpu.families import each_family
from tests.sweeps import sweep

# These cards have the least and the most of each resource.
EXTREMES = ["sm_75", "sm_86", "sm_90", "sm_107", "sm_120"]


def launches(function, dtype, shapes, names=CARDS):
    function, args = jax.jit(function), [jax.ShapeDtypeStruct(shape, dtype) for shape in shapes]
    for name in names:
        for program in programs_of(function, *args, target=target_named(name)):
            yield from ((launch, CARDS[name]) for launch in program.launches)


def test_every_card_in_the_table_is_checked():
    assert list(CARDS) == [f"sm_{capability}" for capability in _LIMITS]


@each_family
@pytest.mark.parametrize("names", sweep([EXTREMES], [list(CARDS)]), ids=["extremes", "all"])
def test_a_family_s_blocks_are_all_resident(family, names):
    for launch, card in launches(family.function, family.dtype, family.shapes, names):
        assert_fits(launch, card)


def test_the_blocks_of_the_widest_states_are_all_resident():
    scan = partial(jaxgpu.associative_scan, combines.matrix_product)
    for side in (3, 4, 6, 8):
        for launch, card in launches(scan, "float32", [(4096, 256, side, side)]):
            assert_fits(launch, card)


@pytest.mark.parametrize("dtype", ["bfloat16", "float32", "complex128"])
@pytest.mark.parametrize(
    "shape", [(1, 2**26), (8, 4096, 2047), (2**16, 1000), (4096, 2700), (2**12, 40, 999)], ids=str
)
@pytest.mark.parametrize(("scan", "arrays"), [(jaxgpu.cumsum, 1), (jaxgpu.linear_recurrence, 2)])
def test_three_whole_tiles_of_a_scan_share_a_multiprocessor(x64, scan, arrays, shape, dtype):
    for launch, card in launches(partial(scan, axis=1), dtype, [shape] * arrays):
        assert_fits(launch, card)
        assert launch_bounds(launch) in [(256, 3), (128, 6), (128, 3), (64, 6)]

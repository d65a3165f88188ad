"""These tests check what the GPU's planner chooses, without running the plans."""

import functools

import jax
import numpy as np
import pytest

import jaxgpu
from jaxgpu._program.model import Role
from jaxgpu._program.target import target_named
from jaxgpu._scan.algorithms import Schedule
from tests.checks import program_of


def cumsum(shape, dtype="float32", target=None, **options):
    function = functools.partial(jaxgpu.cumsum, axis=1, **options)
    return program_of(function, jax.ShapeDtypeStruct(shape, dtype), target=target)


def recurrence(shape, dtype="float32", gate=None, resets=None, target=None, **options):
    def function(a, b, flags):
        return jaxgpu.linear_recurrence(a, b, axis=1, resets=flags, **options)

    flags = None if resets is None else jax.ShapeDtypeStruct(resets, bool)
    a, b = (jax.ShapeDtypeStruct(own, dtype) for own in (gate or shape, shape))
    return program_of(function, a, b, flags, target=target)


@pytest.mark.parametrize(
    ("shape", "schedule"),
    [
        ((8192, 128), Schedule.SMALL),
        ((8193, 128), Schedule.ONE_TILE),
        ((1, 129), Schedule.ONE_TILE),
        ((1, 128, 512), Schedule.SMALL),
        ((1, 128, 513), Schedule.ONE_TILE),
        ((8192, 16384), Schedule.ONE_TILE),
        ((8192, 16385), Schedule.TILE_LOOP),
        ((8192, 32768), Schedule.TILE_LOOP),
        ((8192, 32769), Schedule.CHAINED),
        ((256, 2**20), Schedule.CHAINED),
        ((255, 2**20), Schedule.LOOK_BACK),
        ((256, 2**22), Schedule.CHAINED),
        ((256, 2**22 + 1), Schedule.LOOK_BACK),
        ((1, 4096, 96 * 32), Schedule.CHAINED),
        ((1, 4096, 95 * 32), Schedule.LOOK_BACK),
    ],
)
def test_both_sides_of_each_threshold(shape, schedule):
    program = cumsum(shape)
    assert program.algorithm is schedule
    assert len(program.launches) == 1


def test_only_a_single_pass_has_flags_to_clear():
    assert cumsum((1, 2**27)).with_role(Role.FLAGS)
    program = cumsum((1, 2**27), method="three_pass")
    assert (len(program.launches), program.with_role(Role.FLAGS)) == (3, ())


@pytest.mark.parametrize(
    "program",
    [
        lambda: cumsum((1, 2**27)),
        lambda: cumsum((1, 2**27), method="three_pass"),
        lambda: cumsum((1, 2**24, 8)),
        lambda: cumsum((1, 2**18, 513)),
        lambda: cumsum((16, 4096, 4096), "bfloat16"),
        lambda: recurrence((8, 4096, 2048)),
        lambda: recurrence((8, 4096, 4096), "bfloat16"),
        lambda: recurrence((16, 16384, 256), "complex64", gate=(256,)),
        lambda: recurrence((1, 2**26)),
    ],
)
def test_workspace_is_under_a_hundredth_of_the_input(program):
    inputs = sum(buffer.nbytes for buffer in program().with_role(Role.INPUT))
    assert program().statistics.workspace_bytes <= inputs / 100


@pytest.mark.parametrize("name", ["sm_75", "sm_86", "sm_90"])
def test_any_shape_has_a_valid_plan(x64, name):
    rng, target = np.random.default_rng(0), target_named(name)
    for _ in range(150):
        shape = tuple(int(2 ** rng.uniform(0, bits)) for bits in (8, 20, 12))
        dtype = rng.choice(["int8", "bfloat16", "float32", "complex64", "complex128"])
        gate, resets = (tuple(np.where(rng.random(3) < 0.7, shape, 1)) for _ in range(2))
        method = str(rng.choice(["auto", "three_pass"]))
        program = recurrence(shape, dtype, gate, resets, target, method=method)
        assert method == "three_pass" or len(program.launches) == 1

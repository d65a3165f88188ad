"""A call may write its result over an operand, but only once nothing can read what is there."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import pytest
from jax import lax

import jaxgpu
from jaxgpu._fft.cuda.tuning import Tuning
from tests.checks import program_of, random
from tests.fft.cuda_plans import SMALL_CACHE
from tests.fusion.checks import check_fused, loops_left_to_xla
from tests.gpu.fused_families import centred, has_ring
from tests.sweeps import sweep

pytestmark = pytest.mark.usefixtures("kernels")

SHORT_PASSES = Tuning(max_pass_points=16)


@pytest.fixture(autouse=True)
def _loops_left_to_xla():
    """A transform that does not need the carry would otherwise leave its loop."""
    with loops_left_to_xla():
        yield


def fft(x):
    return jaxgpu.fft(x, norm="ortho")


def looped(step):
    return lambda x, w: lax.fori_loop(0, 3, lambda _, x: step(x, w), x)


def works_in_place(function, *args):
    return "output_operand_alias<" in jax.jit(jaxgpu.accelerate(function)).lower(*args).as_text()


STEPS = {
    "plain": (lambda x, w: fft(x), Tuning(), True),
    "rolled within lines": (
        lambda x, w: jnp.roll(fft(jnp.roll(x, 5, 1) * w), 3, 1),
        Tuning(),
        True,
    ),
    "read by the epilogue": (lambda x, w: x + fft(w) * x, Tuning(), True),
    "read from another line": (lambda x, w: fft(jnp.roll(x, 1, 0) * w), Tuning(), False),
    "written to another line": (lambda x, w: fft(x * w)[::-1], Tuning(), False),
    "read late from elsewhere": (lambda x, w: fft(w) * jnp.roll(x, 1, 1), Tuning(), False),
    "read in an earlier launch": (lambda x, w: fft(x[::-1] * w), SHORT_PASSES, True),
    "stored twice": (
        lambda x, w: x * jaxgpu.rfft(w.real, 2 * x.shape[1] - 2, norm="ortho"),
        Tuning(max_pass_points=32),
        False,
    ),
}


@pytest.mark.parametrize("name", sweep(list(STEPS)[1:4], [next(iter(STEPS)), *list(STEPS)[4:]]))
def test_a_loop_updates_its_carry_where_that_is_safe(tune, name):
    step, tuning, is_safe = STEPS[name]
    tune(tuning)
    args = random((70, 65)), random((70, 65), seed=1)
    assert works_in_place(looped(step), *args) == is_safe
    check_fused(looped(step), *args)


def test_a_carry_that_is_read_afterwards_is_kept():
    def steps(x, w):
        def step(carry, _):
            y = fft(carry * w)
            return y, (y * carry.conj()).sum()

        return lax.scan(step, x, length=3)

    args = random((5, 32)), random((5, 32), seed=1)
    assert not works_in_place(steps, *args)
    check_fused(steps, *args)


def test_constants_and_slices_of_a_loop_are_not_overwritten():
    def steps(x, w):
        return lax.scan(lambda _, row: (None, fft(row * w)), None, x)[1]

    args = random((3, 5, 32)), random((5, 32), seed=1)
    assert not works_in_place(steps, *args)
    check_fused(steps, *args)


def test_a_temporary_array_is_reused_and_an_argument_is_not():
    def twice(x, w):
        shifted = jnp.fft.fftshift(fft(fft(x).conj()), 1)
        return jnp.dot(shifted, w, precision="highest").sum()

    args = random((5, 32)) / 4, random((32, 2), seed=1)
    assert works_in_place(twice, *args)
    assert not works_in_place(lambda x, w: jnp.fft.fftshift(fft(x), 1) @ w, *args)
    check_fused(twice, *args)


@pytest.mark.parametrize("planes", sweep([19], [10, 16]))
def test_a_pipeline_with_an_epilogue_keeps_its_intermediate_in_a_ring(tune, planes):
    tune(replace(SMALL_CACHE, group_bytes=2**17, lag_bytes=2**17))
    args = random((planes, 200, 150)), random((planes, 200, 150), seed=1)
    program = program_of(jaxgpu.accelerate(centred), *args)
    assert has_ring(program)
    assert program.statistics.workspace_bytes < 5 * args[0][0].nbytes
    check_fused(centred, *args)

"""The planner picks the right kernel for a loop, and its plans compile and fit on every card."""

import jax
import jax.numpy as jnp
import pytest
from jax import lax

import jaxgpu
from benchmarks import loops
from benchmarks.programs import at_full_size
from jaxgpu._compile.compiler import compile_kernel
from jaxgpu._program.target import target_named
from tests.checks import program_of, programs_of
from tests.sweeps import each_combination


def floats(*shapes):
    return [jax.ShapeDtypeStruct(shape, jnp.float32) for shape in shapes]


@pytest.mark.parametrize(
    ("form", "shape", "by_step"),
    [
        (loops.time_first, (1000, 2**17), None),
        (loops.time_first, (10, 2**32), None),
        (loops.time_first, (10000, 1000), (False, False)),
        (loops.time_first, (2**32, 1), (False, False)),
        (loops.time_last, (2**17, 1000), (True, True)),
        (loops.time_last, (10**6, 10), (True, True)),
    ],
)
def test_few_lanes_and_rows_of_steps_are_staged(form, shape, by_step):
    steps, lanes = shape if form is loops.time_first else shape[::-1]
    function = jaxgpu.accelerate(lambda *args: form(steps, 1, *args))
    program = program_of(function, *floats((lanes,), shape))
    assert (program.algorithm.tile and program.algorithm.tile.by_step) == by_step
    assert program.statistics.trips == 1


def test_a_backward_loop_computes_its_cheap_residuals_again():
    function = jaxgpu.accelerate(lambda *args: loops.gradient(100, 1, *args))
    forward, backward = programs_of(function, *floats((2**20,), (100, 2**20)))
    moved = forward.statistics.bytes_moved + backward.statistics.bytes_moved
    assert moved < 4.1 * 100 * 2**20 * 4


def test_a_short_loop_that_is_unrolled_whole_stays_with_xla():
    def routes(steps):
        function = jaxgpu.accelerate(lambda *args: loops.time_first(steps, True, *args))
        report = jaxgpu.explain(function, *floats((64,), (steps, 64)), target="sm_90")
        return [entry.route for entry in report.operations]

    assert (routes(7), routes(8)) == (["jax"], ["cuda"])


def test_the_largest_state_gets_a_kernel():
    def routes(size):
        def function(h):
            return lax.scan(lambda h, _: (jnp.roll(h, 1, 1) * h, None), h, length=100)[0]

        report = jaxgpu.explain(jaxgpu.accelerate(function), *floats((64, size)), target="sm_90")
        return [entry.route for entry in report.operations]

    assert (routes(160), routes(161)) == (["cuda"], ["jax"])


@each_combination(
    name=["spiking_grad", "envelope", "rglru_loop", "mamba_loop", "kalman_loop_grad", "biquads"],
    card=["sm_75", "sm_86", "sm_90"],
    quick=[("mamba_loop", "sm_90"), ("envelope", "sm_75")],
)
def test_a_loop_compiles_without_spills(name, card):
    function, args = at_full_size(name)
    programs = programs_of(jaxgpu.accelerate(function), *args, target=card)
    assert programs
    for program in programs:
        assert compile_kernel(*program.kernels, target_named(card)).local_bytes == 0

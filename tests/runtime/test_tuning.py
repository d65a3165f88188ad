"""A Tuning that is in force reaches the planner, however the function is lowered."""

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import jaxgpu
from jaxgpu._runtime.tuning import in_force, tuned
from jaxgpu._scan.cpu.tuning import Tuning
from jaxgpu._scan.cuda.tuning import Tuning as CudaTuning

SMALL = Tuning(task_bytes=256, least_chunk_steps=16)
X = np.ones((2, 4096), "float32")


def cumsum(x):
    return jaxgpu.cumsum(x, axis=1)


def calls(lowered):
    """Counts our custom calls. A scan in three passes takes two, and one in a single pass one."""
    return lowered.compile().as_text().count('custom_call_target="jaxgpu_cpu_v1"')


def test_the_innermost_tuning_of_each_class_is_in_force():
    with tuned(Tuning(task_bytes=1)), tuned(SMALL):
        assert (in_force(Tuning), in_force(CudaTuning)) == (SMALL, CudaTuning())
    assert in_force(Tuning) == Tuning()


def test_a_jitted_function_keeps_no_plan_of_another_tuning(on_cpu):
    function = jax.jit(cumsum)
    assert calls(function.lower(X)) == 1
    with tuned(SMALL):
        assert calls(function.lower(X)) == 2
    assert calls(function.lower(X)) == 1


def test_xla_s_partitioner_plans_with_the_tuning_of_the_lowering(on_cpu):
    rows = NamedSharding(Mesh(jax.devices("cpu")[:2], ("rows",)), PartitionSpec("rows"))
    function = jax.jit(cumsum, in_shardings=rows)
    with tuned(SMALL):
        lowered = function.lower(X)
    assert (calls(lowered), calls(function.lower(X))) == (2, 1)

"""A call is right when its operand is a slice, or its result updates an array.

From JAX 0.11, XLA's GPU compiler fuses both into a custom call unless a barrier stops it. The
handler would then get addresses that are misaligned, or that overlap.
"""

from functools import partial

import jax
import numpy as np
import pytest
from jax import lax

import jaxgpu
from jaxgpu._program import wire
from jaxgpu._runtime.backends import BACKENDS
from jaxgpu._runtime.devices import cpu_target
from tests.checks import program_of, random

LENGTH = 2**22  # This takes more blocks than run at once, so an overlap would show.


def test_a_result_over_its_operand_is_refused(on_cpu):
    x, cpu, target = np.arange(4, dtype="int32"), BACKENDS["cpu"], cpu_target()
    program = program_of(jaxgpu.cumsum, x, target="cpu")
    data = wire.encode(program, target, cpu.compile(program.kernels, target))
    call = jax.ffi.ffi_call(cpu.call_target, jax.typeof(x), input_output_aliases={0: 0})
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"BINDING_MISMATCH.*memory that overlaps"):
        jax.jit(partial(call, program=data))(x).block_until_ready()


@pytest.mark.gpu
@pytest.mark.parametrize(("source", "destination"), [(1, 0), (0, 1), (0, 0), (0, LENGTH // 2)])
def test_a_slice_that_updates_its_own_array(source, destination):
    @partial(jax.jit, donate_argnums=0)
    def update(x):
        sums = jaxgpu.cumsum(x[source : source + LENGTH])
        return lax.dynamic_update_slice(x, sums, (destination,))

    x = random(2 * LENGTH, "int32")
    got = np.asarray(update(jax.numpy.array(x)))
    x[destination : destination + LENGTH] = np.cumsum(x[source : source + LENGTH], dtype="int32")
    np.testing.assert_array_equal(got, x)


@pytest.mark.gpu
def test_rows_that_a_loop_replaces():
    def step(row, x):
        return x.at[row].set(jaxgpu.fft(x[row]))

    x = random((3, 2**20))
    got = jax.jit(lambda x: lax.fori_loop(0, 3, step, x))(x)
    np.testing.assert_array_equal(got, [jaxgpu.fft(row) for row in x])

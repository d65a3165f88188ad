"""This module has small Programs for testing the runtime, and calls any bytes as a Program."""

import pickle

import jax
import numpy as np
import pytest

import jaxgpu
from jaxgpu._program import wire
from jaxgpu._program.model import Buffer, Kernel, Launch, Program, Role, Scalar, read, write
from jaxgpu._runtime.backends import BACKENDS
from tests.emulator import is_emulating

INT32 = np.dtype("int32")
INPUT = Buffer("input", Role.INPUT, INT32, 4)
OUTPUT = Buffer("output", Role.OUTPUT, INT32, 4)

ADD = Kernel(
    "add",
    'extern "C" __global__ void add(const int* in, long long term, int* out) {\n'
    "  out[threadIdx.x] = in[threadIdx.x] + int(term);\n"
    "}\n",
)


def adding(term=1, kernel=ADD, grid=1, block=4, shared_bytes=0):
    launch = Launch(kernel, grid, block, shared_bytes, (read(INPUT), Scalar(term), write(OUTPUT)))
    return Program.of("adding", [INPUT, OUTPUT], [launch])


def backend():
    """Returns the emulator's backend while it is running, and otherwise the GPU's."""
    return BACKENDS["cpu" if is_emulating() else "cuda"]


def encoded(program):
    target = backend().target()
    return wire.encode(program, target, backend().compile(program.kernels, target))


def call(data, *operands, results=(OUTPUT,), target=None, **attributes):
    """Starts the custom call that carries `data`."""
    types = [jax.ShapeDtypeStruct((buffer.size,), buffer.dtype) for buffer in results]
    operands = operands or [np.arange(4, dtype=INT32)]
    function = jax.ffi.ffi_call(target or backend().call_target, types)

    # The CPU runs a cheap computation at once. With some work to do it runs in the background, and
    # reports its errors later, as a GPU does.
    def with_work(square, *arrays):
        return function(*arrays, program=data, **attributes), square @ square

    return jax.jit(with_work)(np.eye(64, dtype="float32"), *operands)[0]


def failure(kind, data, *operands, **options):
    """Returns the error of a call, having checked that it names a fix and survives pickling."""
    with pytest.raises(kind, match=r"\. Fix: .+\.$") as caught:
        jaxgpu.wait(call(data, *operands, **options))
    assert isinstance(caught.value, jaxgpu.JaxGpuError)
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (type(copy), str(copy), vars(copy)) == (kind, str(caught.value), vars(caught.value))
    return caught.value

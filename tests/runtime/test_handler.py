"""These tests cover the GPU's launcher, its cache, and each error that they raise."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import jax
import numpy as np
import pytest

import jaxgpu
from jaxgpu._program import wire
from jaxgpu._program.model import Buffer, Kernel, Launch, Program, Role, write
from tests.checks import assert_close, random, run_kernels
from tests.programs import ADD, INPUT, INT32, OUTPUT, adding, backend, call, encoded, failure

FLAGS = Buffer("flags", Role.FLAGS, INT32, 1)
OUT_OF_MEMORY, INVALID_CLUSTER_SIZE, UNKNOWN = 2, 912, 999


def with_code(program, **changes):
    target = backend().target()
    code = replace(backend().compile([ADD], target), **changes)
    return wire.encode(program, target, code)


def assert_still_works():
    np.testing.assert_array_equal(call(encoded(adding()))[0], [1, 2, 3, 4])


def test_flags_are_cleared_for_every_call(kernels):
    source = (
        'extern "C" __global__ void ticket(int* flag, int* out) {\n'
        "  out[threadIdx.x] = atomicAdd(flag, 1);\n"
        "}\n"
    )
    launch = Launch(Kernel("ticket", source), 1, 4, 0, (write(FLAGS), write(OUTPUT)))
    data = encoded(Program.of("tickets", [INPUT, OUTPUT], [launch]))

    def step(_, x):
        return x + jax.numpy.sort(call(data, x, results=(OUTPUT, FLAGS))[0])

    total = jax.lax.fori_loop(0, 20, step, np.zeros(4, INT32), unroll=10)
    np.testing.assert_array_equal(total, [0, 20, 40, 60])


def test_modules_load_once_for_each_context(emulator):
    before = emulator.calls("cuModuleLoadData")
    for context, term, loads in [(1, 1, 1), (1, 1, 1), (1, 2, 1), (2, 1, 2), (1, 3, 2)]:
        emulator.use_context(context)
        np.testing.assert_array_equal(call(encoded(adding(term)))[0], np.arange(4) + term)
        assert emulator.calls("cuModuleLoadData") - before == loads


def test_programs_that_share_a_kernel_keep_their_shared_memory(kernels):
    for shared_bytes in (60_000, 50_000, 60_000):
        result = call(encoded(adding(shared_bytes=shared_bytes)))[0]
        np.testing.assert_array_equal(result, [1, 2, 3, 4])


def test_calls_from_several_threads(kernels):
    inputs = [random((3, n), seed=n) for n in (16, 64, 16, 64)]
    device = jax.config.jax_default_device

    def transform(x):
        with jax.default_device(device):
            # This drops any function that was lowered for another route.
            return run_kernels(lambda x: jaxgpu.fft(x), x)

    with ThreadPoolExecutor(4) as pool:
        for x, y in zip(inputs, pool.map(transform, inputs), strict=True):
            assert_close(y, np.fft.fft(x.astype(complex)), 4e-7)


@pytest.mark.parametrize(
    ("operands", "results", "expected", "got"),
    [
        ([np.zeros(5, INT32)], [OUTPUT], "operand int32[4]", "operand int32[5]"),
        ([np.zeros(4, "float32")], [OUTPUT], "operand int32[4]", "operand float32[4]"),
        ([np.zeros(4, INT32)], [replace(OUTPUT, size=3)], "result int32[4]", "result int32[3]"),
        ([np.zeros(4, INT32)] * 2, [OUTPUT], "2 buffers", "3 buffers"),
    ],
)
def test_binding_mismatch(kernels, operands, results, expected, got):
    error = failure(jaxgpu.BindingMismatchError, encoded(adding()), *operands, results=results)
    assert (error.expected, error.got) == (expected, got)
    assert_still_works()


def test_code_without_the_kernel(kernels):
    absent = replace(ADD, entry="absent")
    code = backend().compile([ADD], backend().target()).code[ADD]
    data = with_code(adding(kernel=absent), code={absent: code})
    assert failure(jaxgpu.MissingEntryPointError, data).name == "absent"
    assert_still_works()


def test_code_for_another_card(emulator):
    error = failure(jaxgpu.MissingEntryPointError, with_code(adding(), code={ADD: b"\x7fELF"}))
    assert "compiled for sm_90" in str(error)


def test_a_plan_for_a_card_with_more_shared_memory(kernels):
    error = failure(jaxgpu.MissingEntryPointError, encoded(adding(shared_bytes=300_000)))
    assert "needs 300000 bytes of shared memory" in str(error)
    assert "Fix: compile or export the function again on this GPU" in str(error)
    assert_still_works()


def test_a_plan_for_a_card_with_larger_clusters(emulator):
    emulator.fail_next("cuLaunchKernel", INVALID_CLUSTER_SIZE)
    assert "MIG slice" in str(failure(jaxgpu.MissingEntryPointError, encoded(adding())))


@pytest.mark.parametrize("result", [OUT_OF_MEMORY, UNKNOWN])
def test_only_a_lack_of_memory_blames_the_memory_fraction(emulator, result):
    emulator.fail_next("cuModuleLoadData", result)
    message = str(failure(jaxgpu.BackendError, encoded(adding())))
    assert ("lowering XLA_CLIENT_MEM_FRACTION" in message) == (result == OUT_OF_MEMORY)


def test_a_refused_launch(kernels):
    assert "2000 threads" in str(failure(jaxgpu.DispatchError, encoded(adding(block=2000))))
    assert_still_works()


def test_a_driver_older_than_the_compiler(kernels):
    error = failure(jaxgpu.BackendUnavailableError, with_code(adding(), driver_version=99000))
    assert "NVRTC 99" in str(error)


@pytest.mark.parametrize(
    ("library", "cause"), [("libabsent.so", "cannot be opened"), ("libm.so.6", "has no cuDriver")]
)
def test_a_missing_driver(emulator, library, cause):
    emulator.reset(driver=library)
    assert cause in str(failure(jaxgpu.BackendUnavailableError, encoded(adding())))


@pytest.mark.parametrize(
    ("function", "op"),
    [
        ("cuDriverGetVersion", jaxgpu.BackendError.Op.GET_VERSION),
        ("cuStreamGetCtx", jaxgpu.BackendError.Op.GET_CONTEXT),
        ("cuModuleLoadData", jaxgpu.BackendError.Op.LOAD_MODULE),
        ("cuModuleGetFunction", jaxgpu.BackendError.Op.GET_FUNCTION),
        ("cuFuncSetAttribute", jaxgpu.BackendError.Op.SET_ATTRIBUTE),
        ("cuMemsetD8Async", jaxgpu.BackendError.Op.CLEAR_FLAGS),
    ],
)
def test_a_failed_driver_call_is_named_and_can_be_retried(emulator, function, op):
    data = encoded(replace(adding(shared_bytes=64), buffers=(INPUT, OUTPUT, FLAGS)))
    emulator.fail_next(function, OUT_OF_MEMORY)
    error = failure(jaxgpu.BackendError, data, results=(OUTPUT, FLAGS))
    assert error.op is op
    assert "CUDA_ERROR_OUT_OF_MEMORY" in error.detail
    np.testing.assert_array_equal(call(data, results=(OUTPUT, FLAGS))[0], [1, 2, 3, 4])

"""This module runs a rival: a workload that competes with the kernels under test.

It calls the CUDA driver itself, because JAX has only one stream to run on.
"""

import contextlib
import ctypes
import functools
import threading
from concurrent.futures import ThreadPoolExecutor

from jaxgpu._compile.compiler import compile_kernel
from jaxgpu._program.model import Kernel
from jaxgpu._runtime.devices import cuda_target

# A stream with this flag does not wait for the default stream.
_NON_BLOCKING = 1
_RIVAL_BLOCKS, _RIVAL_THREADS, _RIVAL_SHARED_BYTES, _RIVAL_BYTES = 200, 512, 48 * 1024, 2**26

# The rival's blocks run for very different times, which keeps changing how many of ours can run.
_RIVAL = Kernel(
    "rival",
    f"""
extern "C" __global__ void rival(unsigned* data) {{
  const unsigned first = blockIdx.x * blockDim.x + threadIdx.x, stride = gridDim.x * blockDim.x;
  for (unsigned i = 0; i < blockIdx.x % 16 * 40; ++i) {{
    data[(first + i * stride) % {_RIVAL_BYTES // 4}] += i;
  }}
}}
""",
)

_library = functools.cache(lambda: ctypes.CDLL("libcuda.so.1"))


def _call(name, *args):
    assert getattr(_library(), name)(*args) == 0, name


def _call_for_handle(name, *args):
    """Calls a function of the driver, and returns what it writes through its first parameter."""
    handle = ctypes.c_void_p()
    _call(name, ctypes.byref(handle), *args)
    return handle


@contextlib.contextmanager
def _in_jax_s_context():
    _call("cuCtxPushCurrent_v2", _call_for_handle("cuDevicePrimaryCtxRetain", 0))
    try:
        yield
    finally:
        _call_for_handle("cuCtxPopCurrent_v2")
        _call("cuDevicePrimaryCtxRelease_v2", 0)


def _compete(started, done):
    cubin, launches = compile_kernel(_RIVAL, cuda_target()).cubin, 0
    with _in_jax_s_context():
        module = _call_for_handle("cuModuleLoadData", cubin)
        function = _call_for_handle("cuModuleGetFunction", module, _RIVAL.entry.encode())
        stream = _call_for_handle("cuStreamCreate", _NON_BLOCKING)
        data = _call_for_handle("cuMemAlloc_v2", ctypes.c_size_t(_RIVAL_BYTES))
        shape = _RIVAL_BLOCKS, 1, 1, _RIVAL_THREADS, 1, 1, _RIVAL_SHARED_BYTES
        arguments = (ctypes.c_void_p * 1)(ctypes.addressof(data))
        started.set()
        while not done.is_set():
            for _ in range(50):
                _call("cuLaunchKernel", function, *shape, stream, arguments, None)
                launches += 1
            _call("cuStreamSynchronize", stream)
        _call("cuMemFree_v2", data)
        _call("cuStreamDestroy_v2", stream)
        _call("cuModuleUnload", module)
    return launches


@contextlib.contextmanager
def beside_a_rival():
    """Keeps kernels on another stream competing for the multiprocessors and the L2 cache."""
    started, done = threading.Event(), threading.Event()
    with ThreadPoolExecutor(1) as pool:
        rival = pool.submit(_compete, started, done)
        rival.add_done_callback(lambda _: started.set())
        started.wait()
        try:
            yield
        finally:
            done.set()
    assert rival.result() > 0

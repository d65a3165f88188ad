"""The emulator runs the real CUDA Programs, launcher and kernel source on JAX's CPU backend."""

import contextlib
import ctypes
import functools
import os
from concurrent.futures import ThreadPoolExecutor

import jax

from jaxgpu._program.target import target_named
from jaxgpu._program.wire import KernelCode
from jaxgpu._runtime.backends import BACKENDS, Backend
from tests.emulator import build
from tests.routes import route_key

CALL_TARGET = "jaxgpu_emulator"


def compile_kernels(kernels, target):
    build.driver()
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        paths = map(os.fsencode, pool.map(build.kernel, kernels))
        return KernelCode(dict(zip(kernels, paths, strict=True)), driver_version=12000)


class Emulator:
    def __init__(self):
        self._driver = ctypes.CDLL(build.driver())
        self._handler = ctypes.CDLL(build.handler())
        jax.ffi.register_ffi_target(CALL_TARGET, jax.ffi.pycapsule(self._handler.emulator_execute))

    def reset(self, driver=None):
        """Starts again from an empty module cache, the first context and the first thread order."""
        self._handler.emulator_use_driver(os.fsencode(driver or build.driver()))
        self.use_context(1)
        self._driver.emulator_seed(0)

    def use_context(self, number):
        self._handler.emulator_use_context(ctypes.c_size_t(number))

    def fail_next(self, function, result):
        self._driver.emulator_fail_next(function.encode(), result)

    def calls(self, function):
        return self._driver.emulator_calls(function.encode())


_instance = functools.cache(Emulator)


def is_emulating():
    return BACKENDS["cpu"].call_target == CALL_TARGET


@contextlib.contextmanager
def emulating(architecture="sm_90"):
    """Makes calls on the CPU plan for the GPU `architecture`, and run in the emulator."""
    emulator = _instance()
    emulator.reset()
    native = BACKENDS["cpu"]
    BACKENDS["cpu"] = Backend(CALL_TARGET, lambda: target_named(architecture), compile_kernels)
    try:
        with jax.default_device(jax.devices("cpu")[0]), route_key(architecture):
            yield emulator
    finally:
        BACKENDS["cpu"] = native

"""This module compiles a Program's kernels, in parallel and through the cache."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace

from jaxgpu._compile import cache, headers, nvrtc
from jaxgpu._program.model import Kernel
from jaxgpu._program.target import Target
from jaxgpu._program.wire import KernelCode
from jaxgpu._threads import map_in_threads


def options(target: Target) -> tuple[str, ...]:
    return (
        f"--gpu-architecture={target.name}",
        "--std=c++17",
        "--device-as-default-execution-space",  # The constexpr helpers have no __device__ mark.
        "--ptxas-options=--verbose",  # The log then reports registers and spills.
    )


def kernel_key(kernel: Kernel, target: Target, compiler: str) -> str:
    """Returns a hash of everything that shapes the kernel's machine code."""
    inputs = (kernel.source, headers.included_by(kernel.source), options(target), compiler)
    return hashlib.sha256(repr(inputs).encode()).hexdigest()


def compile_kernel(kernel: Kernel, target: Target) -> nvrtc.Compilation:
    """Runs NVRTC, whatever the cache holds."""
    included = headers.included_by(kernel.source)
    return nvrtc.load().compile(kernel.entry, kernel.source, included, options(target))


def compile_kernels(kernels: Sequence[Kernel], target: Target) -> KernelCode:
    compiler = nvrtc.load()
    target = replace(target, capability=compiler.architecture_for(target.capability))

    def cubin(kernel: Kernel) -> bytes:
        key = kernel_key(kernel, target, compiler.identity)
        return cache.get_or_build(key, lambda: compile_kernel(kernel, target).cubin)

    code = dict(zip(kernels, map_in_threads(cubin, kernels), strict=True))
    # A driver loads the output of any NVRTC of its own major version, or an earlier one.
    return KernelCode(code, driver_version=1000 * compiler.major)

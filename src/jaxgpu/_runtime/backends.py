"""This module lists the platforms that run jaxgpu's kernels, and registers their handlers."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import jax

from jaxgpu import _native
from jaxgpu._compile import nvrtc
from jaxgpu._compile.compiler import compile_kernels
from jaxgpu._program import bytecode
from jaxgpu._program.model import Kernel
from jaxgpu._program.target import CpuTarget, Target
from jaxgpu._program.wire import KernelCode
from jaxgpu._runtime import tuning
from jaxgpu._runtime.devices import cpu_target, cuda_target
from jaxgpu._runtime.fingerprints import SOURCE


@dataclass(frozen=True)
class Backend:
    """A Backend says how one platform finds its target, compiles kernels and runs them."""

    call_target: str
    """XLA knows the handler by this name. Exports hold the name, so it must stay registered."""
    target: Callable[[], Target | CpuTarget]
    compile: Callable[[Sequence[Kernel], Any], KernelCode]
    reports_fallbacks: bool = True
    compiler: Callable[[], str] = lambda: ""
    """This returns a text that differs between versions of the compiler that `compile` uses."""


@dataclass(frozen=True)
class Settings:
    """Settings hold all that the environment decides about a plan when a function is lowered."""

    platform: str
    backend: Backend
    target: Target | CpuTarget
    tunings: tuple[object, ...] = ()

    @classmethod
    def now(cls, platform: str) -> "Settings":
        backend = BACKENDS[platform]
        return _kept.get() or cls(platform, backend, backend.target(), tuning.overrides())

    @property
    def identity(self) -> tuple[Any, ...]:
        clusters = self.target.cluster_blocks if isinstance(self.target, Target) else None
        compiler = self.backend.compiler()
        return self.backend.call_target, compiler, self.target.name, clusters, self.tunings, SOURCE


_kept: ContextVar[Settings | None] = ContextVar("settings", default=None)


@contextlib.contextmanager
def using(settings: Settings) -> Iterator[None]:
    """Puts back the settings under which a function was lowered.

    XLA's partitioner lowers a device's code later, by when the environment may have changed.
    """
    token = _kept.set(settings)
    try:
        with tuning.tuned(*settings.tunings):
            yield
    finally:
        _kept.reset(token)


def _assemble(kernels: Sequence[Kernel], _: CpuTarget) -> KernelCode:
    return KernelCode({kernel: bytecode.assembled(kernel) for kernel in kernels})


BACKENDS = {
    "cuda": Backend(
        "jaxgpu_cuda_v1", cuda_target, compile_kernels, compiler=lambda: nvrtc.load().identity
    ),
    "cpu": Backend("jaxgpu_cpu_v1", cpu_target, _assemble, reports_fallbacks=False),
}

# The handlers are registered on import, because a deserialised export runs none of our Python. JAX
# only queues a handler until its platform starts, so this starts no backend.
jax.ffi.register_ffi_target(BACKENDS["cuda"].call_target, _native.cuda_handler(), platform="CUDA")
jax.ffi.register_ffi_target(BACKENDS["cpu"].call_target, _native.cpu_handler(), platform="cpu")

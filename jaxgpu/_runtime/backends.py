"""The platforms that run jaxgpu's kernels, and the registration of their handlers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import jax

from jaxgpu._compile.compiler import compile_kernels
from jaxgpu._program.model import Kernel
from jaxgpu._program.target import Target
from jaxgpu._program.wire import Images
from jaxgpu._runtime.devices import cuda_target

try:
    from jaxgpu._native import cuda_handler
except ModuleNotFoundError as error:
    raise ImportError(
        "jaxgpu's compiled module is missing, so this is a checkout that has not been installed. "
        "Fix: run `make install` and activate .venv, or run `pip install .`."
    ) from error


@dataclass(frozen=True)
class Backend:
    call_target: str
    """The FFI target that runs its Programs. Exports hold this name, so it stays registered."""
    target: Callable[[], Target]
    compile: Callable[[Sequence[Kernel], Target], Images]


BACKENDS = {"cuda": Backend("jaxgpu_cuda_v1", cuda_target, compile_kernels)}

# On import, because a deserialised export runs none of our Python. JAX only queues the handler
# until its CUDA plugin starts, so this starts no backend.
jax.ffi.register_ffi_target(BACKENDS["cuda"].call_target, cuda_handler(), platform="CUDA")

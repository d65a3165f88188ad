"""FFTs and prefix scans for JAX that run at memory speed."""

import pkgutil as _pkgutil

# Inside a checkout this folder shadows the installed package, which has the compiled module.
__path__ = _pkgutil.extend_path(__path__, __name__)

from jaxgpu._compile.cache import cache_info, clear_cache
from jaxgpu._errors import (
    AllocationError,
    BackendError,
    BackendUnavailableError,
    BindingMismatchError,
    DispatchError,
    JaxGpuError,
    KernelCompilationError,
    MissingEntryPointError,
    NoDeviceError,
    ReadbackTimeoutError,
)
from jaxgpu._explain import explain
from jaxgpu._fft.transforms import fft, ifft
from jaxgpu._runtime.waiting import wait
from jaxgpu._scan.cumulative import cumlogsumexp, cummax, cummin, cumprod, cumsum
from jaxgpu._scan.recurrence import linear_recurrence

__all__ = [
    "AllocationError",
    "BackendError",
    "BackendUnavailableError",
    "BindingMismatchError",
    "DispatchError",
    "JaxGpuError",
    "KernelCompilationError",
    "MissingEntryPointError",
    "NoDeviceError",
    "ReadbackTimeoutError",
    "cache_info",
    "clear_cache",
    "cumlogsumexp",
    "cummax",
    "cummin",
    "cumprod",
    "cumsum",
    "explain",
    "fft",
    "ifft",
    "linear_recurrence",
    "wait",
]

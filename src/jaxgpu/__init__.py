"""jaxgpu gives JAX FFTs, convolutions and prefix scans that run at memory speed."""

from jax.numpy.fft import fftfreq, fftshift, ifftshift, rfftfreq

from jaxgpu._associative.api import associative_scan
from jaxgpu._compare import compare
from jaxgpu._compile.cache import cache_info, clear_cache
from jaxgpu._conv.api import fftconvolve, fourier_filter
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
from jaxgpu._fft.api.complex import fft, fft2, fftn, ifft, ifft2, ifftn
from jaxgpu._fft.api.cosine import dct, dctn, dst, dstn, idct, idctn, idst, idstn
from jaxgpu._fft.api.fast_lengths import next_fast_len
from jaxgpu._fft.api.real import hfft, ihfft, irfft, irfft2, irfftn, rfft, rfft2, rfftn
from jaxgpu._filter.api.causal import lfilter, lfilter_zi, sosfilt, sosfilt_zi
from jaxgpu._filter.api.zero_phase import filtfilt, sosfiltfilt
from jaxgpu._rewrite.api import accelerate, install, scan, uninstall
from jaxgpu._runtime.waiting import wait
from jaxgpu._scan.api.cumulative import cumlogsumexp, cummax, cummin, cumprod, cumsum
from jaxgpu._scan.api.recurrence import linear_recurrence
from jaxgpu._selective.api import selective_scan
from jaxgpu._signal.api.chirp_z import czt, zoom_fft
from jaxgpu._signal.api.resampling import hilbert, resample
from jaxgpu._signal.api.short_time import istft, stft, welch

__version__ = "0.2.0"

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
    "accelerate",
    "associative_scan",
    "cache_info",
    "clear_cache",
    "compare",
    "cumlogsumexp",
    "cummax",
    "cummin",
    "cumprod",
    "cumsum",
    "czt",
    "dct",
    "dctn",
    "dst",
    "dstn",
    "explain",
    "fft",
    "fft2",
    "fftconvolve",
    "fftfreq",
    "fftn",
    "fftshift",
    "filtfilt",
    "fourier_filter",
    "hfft",
    "hilbert",
    "idct",
    "idctn",
    "idst",
    "idstn",
    "ifft",
    "ifft2",
    "ifftn",
    "ifftshift",
    "ihfft",
    "install",
    "irfft",
    "irfft2",
    "irfftn",
    "istft",
    "lfilter",
    "lfilter_zi",
    "linear_recurrence",
    "next_fast_len",
    "resample",
    "rfft",
    "rfft2",
    "rfftfreq",
    "rfftn",
    "scan",
    "selective_scan",
    "sosfilt",
    "sosfilt_zi",
    "sosfiltfilt",
    "stft",
    "uninstall",
    "wait",
    "welch",
    "zoom_fft",
]

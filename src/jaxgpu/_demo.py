"""The demo checks each operation on this machine and times it beside JAX's."""

import functools
import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import jaxgpu
from jaxgpu._compare import describe_device
from jaxgpu._measure import (
    jitted,
    precise,
    random_array,
    random_gates,
    recurrence_in_jax,
    recurrence_in_numpy,
    relative_error,
    seconds_per_call,
)
from jaxgpu._runtime.devices import default_platform

_GPU_ELEMENTS = 2**24  # This is well past any L2 cache, and small enough for a laptop's card.
_CPU_ELEMENTS = 2**20


@dataclass(frozen=True)
class _Check:
    ours: Callable[..., Any]
    theirs: Callable[..., Any]
    oracle: Callable[..., Any]
    dtype: str
    length: int | None
    """Each row has this length. With None the argument is one flat array."""
    tolerance: float
    makers: tuple[Callable[[tuple[int, ...], str], jax.Array], ...] = (random_array,)
    """Each of these makes one argument from a shape and a dtype."""


def _along_rows(ours: Any, theirs: Any, oracle: Any, *makers: Any) -> _Check:
    ours, theirs, oracle = (functools.partial(f, axis=1) for f in (ours, theirs, oracle))
    return _Check(ours, theirs, oracle, "float32", 1024, 1e-6, makers)


def _causal(rfft: Any, irfft: Any, u: Any, k: Any) -> Any:
    n = u.shape[-1]
    return irfft(rfft(u, 2 * n) * rfft(k, 2 * n))[:, :n]


def _filtered(fft: Any, ifft: Any, x: Any, response: Any) -> Any:
    return ifft(fft(x) * response)


def _one_row(shape: tuple[int, ...], dtype: str) -> jax.Array:
    return random_array((1, shape[-1]), dtype, seed=1)


def _largest_in_size(scan: Any, x: Any, axis: int) -> Any:
    return scan(lambda a, b: jnp.where(abs(b) > abs(a), b, a), x, axis=axis)


def _largest_in_size_in_numpy(x: Any, axis: int) -> Any:
    high, low = np.maximum.accumulate(x, axis), np.minimum.accumulate(x, axis)
    return np.where(high > -low, high, low)


_CHECKS = (
    _Check(jaxgpu.fft, jnp.fft.fft, np.fft.fft, "complex64", 1024, 4e-7),
    _Check(jaxgpu.ifft, jnp.fft.ifft, np.fft.ifft, "complex64", 1024, 4e-7),
    _Check(jaxgpu.fft, jnp.fft.fft, np.fft.fft, "complex64", 65536, 4e-7),
    _Check(jaxgpu.fft, jnp.fft.fft, np.fft.fft, "complex64", 127, 8e-7),
    _Check(jaxgpu.rfft, jnp.fft.rfft, np.fft.rfft, "float32", 400, 4e-7),
    _Check(jaxgpu.irfft, jnp.fft.irfft, np.fft.irfft, "complex64", 513, 4e-7),
    _Check(jaxgpu.fft2, jnp.fft.fft2, np.fft.fft2, "complex64", 1024, 4e-7),
    _Check(
        functools.partial(jaxgpu.fftconvolve, mode="causal", axes=-1),
        functools.partial(_causal, jnp.fft.rfft, jnp.fft.irfft),
        functools.partial(_causal, np.fft.rfft, np.fft.irfft),
        "float32",
        1024,
        8e-7,
        (random_array, _one_row),
    ),
    _Check(
        jaxgpu.fourier_filter,
        functools.partial(_filtered, jnp.fft.fft, jnp.fft.ifft),
        functools.partial(_filtered, np.fft.fft, np.fft.ifft),
        "complex64",
        1024,
        8e-7,
        (random_array, _one_row),
    ),
    _Check(jaxgpu.cumsum, jnp.cumsum, np.cumsum, "float32", None, 1e-6),
    _Check(jaxgpu.cummax, lax.cummax, np.maximum.accumulate, "float32", None, 0),
    _along_rows(jaxgpu.cumprod, jnp.cumprod, np.cumprod, random_gates),
    _along_rows(jaxgpu.cummin, lax.cummin, np.minimum.accumulate, random_array),
    _along_rows(jaxgpu.cumlogsumexp, lax.cumlogsumexp, np.logaddexp.accumulate, random_array),
    _along_rows(
        jaxgpu.linear_recurrence, recurrence_in_jax, recurrence_in_numpy, random_gates, random_array
    ),
    _along_rows(
        functools.partial(_largest_in_size, jaxgpu.associative_scan),
        functools.partial(_largest_in_size, lax.associative_scan),
        _largest_in_size_in_numpy,
        random_array,
    ),
)


def _run(check: _Check, platform: str) -> bool:
    elements = _CPU_ELEMENTS if platform == "cpu" else _GPU_ELEMENTS
    shape = (elements // check.length, check.length) if check.length else (elements,)
    args = [make(shape, check.dtype) for make in check.makers]
    (entry,) = jaxgpu.explain(check.ours, *args, target=platform).operations
    calls = {"ours": jitted(check.ours, *args), "theirs": jitted(check.theirs, *args)}
    expected = check.oracle(*map(precise, args))
    error = relative_error(jaxgpu.wait(calls["ours"]()), expected)
    passed = error <= check.tolerance
    time = seconds_per_call(calls, calls=2 if platform == "cpu" else 20, rounds=5)
    case = f"{entry.name} {check.dtype} {'x'.join(map(str, shape))}"
    print(
        f"{case:36} {'ok' if passed else 'WRONG':5} {error:7.1e} {1e3 * time['ours']:9.3f} "
        f"{1e3 * time['theirs']:8.3f} {time['theirs'] / time['ours']:7.2f}x  "
        f"{entry.route}: {entry.reason}"
    )
    return passed


def main() -> int:
    platform = default_platform()
    # The last column already reports a fallback.
    warnings.filterwarnings("ignore", "jaxgpu.* runs JAX's operations")
    print(f"jaxgpu {jaxgpu.__version__} with JAX {jax.__version__}")
    try:
        print(f"device: {describe_device(platform)}\n")
        print(f"{'case':36} check {'error':>7} jaxgpu ms {'JAX ms':>8} {'speed-up':>8}  route")
        passed = [_run(check, platform) for check in _CHECKS]
    except (jaxgpu.JaxGpuError, ValueError) as error:  # A bad setting raises ValueError.
        print(f"{type(error).__name__}: {error}", file=sys.stderr)
        return 1
    return 0 if all(passed) else 1

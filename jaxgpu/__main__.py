"""`python -m jaxgpu`: checks each operation on this machine and times it beside JAX's."""

import argparse
import importlib.metadata
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxgpu
from jaxgpu._measure import jitted, precise, random_array, relative_error, seconds_per_call
from jaxgpu._runtime.devices import default_platform

_GPU_ELEMENTS = 2**24  # well past any L2 cache, and small enough for a laptop's card
_CPU_ELEMENTS = 2**20


@dataclass(frozen=True)
class _Check:
    ours: Callable[[Any], Any]
    theirs: Callable[[Any], Any]
    oracle: Callable[[Any], Any]
    dtype: str
    length: int | None
    """Of a row, or None for one flat array."""
    tolerance: float


_CHECKS = (
    _Check(jaxgpu.fft, jnp.fft.fft, np.fft.fft, "complex64", 1024, 4e-7),
    _Check(jaxgpu.ifft, jnp.fft.ifft, np.fft.ifft, "complex64", 1024, 4e-7),
    _Check(jaxgpu.fft, jnp.fft.fft, np.fft.fft, "complex64", 65536, 4e-7),
    _Check(jaxgpu.fft, jnp.fft.fft, np.fft.fft, "complex64", 127, 8e-7),
    _Check(jaxgpu.cumsum, jnp.cumsum, np.cumsum, "float32", None, 1e-6),
)


def _run(check: _Check, platform: str) -> bool:
    elements = _CPU_ELEMENTS if platform == "cpu" else _GPU_ELEMENTS
    shape = (elements // check.length, check.length) if check.length else (elements,)
    x = random_array(shape, check.dtype)
    (entry,) = jaxgpu.explain(check.ours, x, target=platform).operations
    calls = {"ours": jitted(check.ours, x), "theirs": jitted(check.theirs, x)}
    expected = check.oracle(precise(x))
    error = relative_error(jaxgpu.wait(calls["ours"]()), expected)
    passed = error <= check.tolerance
    time = seconds_per_call(calls, calls=2 if platform == "cpu" else 20, rounds=5)
    case = f"{entry.name} {check.dtype} {'x'.join(map(str, shape))}"
    print(
        f"{case:27} {'ok' if passed else 'WRONG':5} {error:7.1e} {1e3 * time['ours']:9.3f} "
        f"{1e3 * time['theirs']:8.3f} {time['theirs'] / time['ours']:7.2f}x  "
        f"{entry.route}: {entry.reason}"
    )
    return passed


def main() -> int:
    argparse.ArgumentParser(prog="python -m jaxgpu", description=__doc__).parse_args()
    platform = default_platform()
    print(f"jaxgpu {importlib.metadata.version('jaxgpu')} with JAX {jax.__version__}")
    print(f"device: {jax.devices()[0].device_kind} ({platform})\n")
    print(f"{'case':27} check {'error':>7} jaxgpu ms {'JAX ms':>8} {'speed-up':>8}  route")
    try:
        passed = [_run(check, platform) for check in _CHECKS]
    except jaxgpu.JaxGpuError as error:
        print(f"{type(error).__name__}: {error}", file=sys.stderr)
        return 1
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())

"""This module finds a case's peers, which are the other ways to compute it on the CPU.

The peers are SciPy, FFTW if pyFFTW is installed, and `lax.scan` for a recurrence.
"""

import functools
import importlib.metadata
import importlib.util
import math
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from benchmarks import cases, throughput
from benchmarks.cpu_cases import Case
from jaxgpu._measure import jitted

_FFTW_KINDS = {"dct": "FFTW_REDFT10", "idct": "FFTW_REDFT01", "dst": "FFTW_RODFT10"}


@dataclass(frozen=True)
class Peer:
    call: Callable[[], Any]
    scale: float = 1
    """The peer's result equals the case's once it is multiplied by this factor."""

    def result(self) -> Any:
        return jax.tree.map(lambda y: y * self.scale, self.call())


def threads() -> int:
    """Returns the number of threads in XLA's pool."""
    if chosen := os.environ.get("PJRT_NPROC") or os.environ.get("NPROC"):
        return int(chosen)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def versions() -> dict[str, str]:
    names = ["SciPy", *["pyFFTW"] * _has_fftw()]
    return {name: importlib.metadata.version(name) for name in names}


def find(case: Case, args: Sequence[jax.Array], y: jax.Array) -> dict[str, Peer]:
    """Returns the peers that compute `y` from `args`."""
    if not isinstance(case, cases.Case):
        return {}
    if case.function == "recurrence":
        scan = functools.partial(_sequential_recurrence, axis=case.axes[0])
        return {"scan": Peer(jitted(throughput.with_vjp(scan) if case.vjp else scan, *args))}
    if case.function not in cases.FOURIER + cases.TRIGONOMETRIC:
        return {}
    if case.vjp or args[0].dtype.itemsize < 4:
        return {}  # No peer has a single call that gives gradients, or one that takes bfloat16.
    x = np.array(args[0])
    peers = {"scipy": Peer(functools.partial(case.oracle, x, workers=threads()))}
    return peers | {"fftw": _fftw(case, x, y)} if _has_fftw() else peers


def _sequential_recurrence(a: jax.Array, b: jax.Array, axis: int) -> jax.Array:
    def step(h: jax.Array, element: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        h = element[0] * h + element[1]
        return h, h

    a, b = (jnp.moveaxis(x, axis, 0) for x in jnp.broadcast_arrays(a, b))
    return jnp.moveaxis(lax.scan(step, jnp.zeros_like(b[0]), (a, b))[1], 0, axis)


def _has_fftw() -> bool:
    return importlib.util.find_spec("pyfftw") is not None


def _fftw(case: cases.Case, x: np.ndarray, y: jax.Array) -> Peer:
    """Returns a peer that runs a measured FFTW plan between aligned arrays.

    Unlike the other peers' times, its time leaves out allocating the result and scaling an inverse.
    """
    import pyfftw

    inverse = case.function.startswith("i")
    direction: Any = "FFTW_BACKWARD" if inverse else "FFTW_FORWARD"
    periods = [n * (1 + (case.function in cases.TRIGONOMETRIC)) for n in case.lengths]
    if case.function in cases.TRIGONOMETRIC:
        direction = [_FFTW_KINDS[case.function.removesuffix("n")]] * len(case.axes)
    source, result = (pyfftw.empty_aligned(array.shape, array.dtype, n=64) for array in (x, y))
    plan = pyfftw.FFTW(source, result, case.axes, direction, ["FFTW_MEASURE"], threads())
    source[...] = x  # Planning overwrites the source.
    # FFTW's real inverse over several axes destroys its input, so the timed call restores it.
    destroys = case.function.startswith("irfft") and len(case.axes) > 1

    def call() -> np.ndarray:
        if destroys:
            source[...] = x
        plan.execute()
        return result

    return Peer(call, 1 / math.prod(periods) if inverse else 1)

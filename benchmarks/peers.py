"""This module finds a case's peer on the GPU, which is NVIDIA's own kernel for the same work.

The peers are cuFFT and CUB. They run through PyTorch or else CuPy, if one of those is installed.
"""

import functools
import importlib.util
import math
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp

from benchmarks.cases import FOURIER, Case
from jaxgpu._fft.arguments import as_power


@dataclass(frozen=True)
class Library:
    """A Library wraps what differs between PyTorch and CuPy."""

    name: str
    module: Any
    contiguous: Callable[[Any], Any]
    synchronize: Callable[[], None]
    releases: tuple[Callable[[], None], ...]
    """These functions free the library's cuFFT plans, and then its cached memory."""


@dataclass(frozen=True)
class Pending:
    """A Pending wraps another library's result, so that `jax.block_until_ready` can wait for it."""

    result: Any
    synchronize: Callable[[], None]

    def block_until_ready(self) -> "Pending":
        self.synchronize()
        return self


@dataclass(frozen=True)
class Peer:
    name: str
    library: Library
    launch: Callable[[], Any]
    scale: float = 1
    """The peer's result equals the case's once it is multiplied by this factor."""

    def __call__(self) -> Pending:
        return Pending(self.launch(), self.library.synchronize)

    def result(self) -> jax.Array:
        """Returns the peer's result in the case's scale and JAX's layout, for checking."""
        result = self.launch()
        result = self.library.contiguous(result if self.scale == 1 else result * self.scale)
        self.library.synchronize()
        return jnp.from_dlpack(result)


@functools.cache
def torch_library() -> Library | None:
    if not importlib.util.find_spec("torch"):
        return None
    import torch

    if not torch.cuda.is_available():
        return None
    releases = (torch.backends.cuda.cufft_plan_cache.clear, torch.cuda.empty_cache)
    return Library("PyTorch", torch, torch.Tensor.contiguous, torch.cuda.synchronize, releases)


@functools.cache
def cupy_library() -> Library | None:
    if not importlib.util.find_spec("cupy"):
        return None
    import cupy

    plans, pool = cupy.fft.config.get_plan_cache(), cupy.get_default_memory_pool()
    releases = (plans.clear, pool.free_all_blocks)
    return Library("CuPy", cupy, cupy.ascontiguousarray, cupy.cuda.Device().synchronize, releases)


def find(case: Case, x: jax.Array) -> Peer | None:
    """Returns the peer that computes `case` from `x`, or None if there is none or it fails."""
    if case.vjp or x.dtype.itemsize < 4:
        return None  # No single call of a peer gives gradients, or widens half precision.
    # PyTorch and CuPy use CUB's DeviceScan only for the sum of a flat array.
    flat_sum = case.function == "cumsum" and x.ndim == 1
    if not (flat_sum or case.function in FOURIER):
        return None
    if (library := torch_library() or cupy_library()) is None:
        return None
    peer = (_cub if flat_sum else _cufft)(case, library, library.module.from_dlpack(x))
    try:
        peer().block_until_ready()
    except (RuntimeError, MemoryError) as error:
        print(f"{peer.name} through {library.name} failed on {case.name}: {error}", file=sys.stderr)
        return None
    return peer


def release() -> None:
    """Frees what the peers needed for earlier cases, since JAX holds three quarters of the card."""
    for found in (torch_library, cupy_library):
        if found.cache_info().currsize and (library := found()):
            for free in library.releases:
                free()


def _cub(case: Case, library: Library, x: Any) -> Peer:
    return Peer("CUB", library, lambda: x.cumsum(0, dtype=x.dtype))


def _cufft(case: Case, library: Library, x: Any) -> Peer:
    """Returns a peer that is as near to bare cuFFT as the library allows, so it never scales.

    PyTorch and CuPy still add passes of their own. They copy the input of a real inverse, which
    cuFFT would overwrite. They pad in a copy, and widen or mirror for the complex transform of real
    input. They transpose where the other axes do not make one evenly spaced batch. On the other
    hand, they may leave a result's axes permuted in memory, and putting those back is not timed.
    """
    inverse = case.function.startswith("i")
    scale = math.prod(case.lengths) ** -as_power(case.function, case.options.get("norm"), inverse)
    # The arguments go by position, since the libraries name them differently.
    axes = case.axes if case.function[-1] in "2n" else case.axes[0]
    arguments = x, case.options.get("n"), axes, "forward" if inverse else "backward"
    transform = getattr(library.module.fft, case.function)
    return Peer("cuFFT", library, functools.partial(transform, *arguments), scale)

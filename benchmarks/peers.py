"""NVIDIA's own kernels, through PyTorch or else CuPy, where one of those is installed."""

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
from jaxgpu._fft.api.arguments import as_power


@dataclass(frozen=True)
class Library:
    name: str
    module: Any
    contiguous: Callable[[Any], Any]
    synchronize: Callable[[], None]
    releases: tuple[Callable[[], None], ...]
    """These free its cuFFT plans, and then its cached memory."""


@dataclass(frozen=True)
class Pending:
    """Another library's result, which `jax.block_until_ready` can wait for."""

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
    """The factor by which its result falls short of the case's."""

    def __call__(self) -> Pending:
        return Pending(self.launch(), self.library.synchronize)

    def result(self) -> jax.Array:
        """In the case's scale and JAX's layout, to be checked."""
        result = self.launch()
        result = self.library.contiguous(result if self.scale == 1 else result * self.scale)
        self.library.synchronize()
        return jnp.from_dlpack(result)


@functools.cache
def _library() -> Library | None:
    if importlib.util.find_spec("torch"):
        import torch

        if torch.cuda.is_available():
            releases = (torch.backends.cuda.cufft_plan_cache.clear, torch.cuda.empty_cache)
            return Library(
                "PyTorch", torch, torch.Tensor.contiguous, torch.cuda.synchronize, releases
            )
    if importlib.util.find_spec("cupy"):
        import cupy

        plans, pool = cupy.fft.config.get_plan_cache(), cupy.get_default_memory_pool()
        releases = (plans.clear, pool.free_all_blocks)
        return Library(
            "CuPy", cupy, cupy.ascontiguousarray, cupy.cuda.Device().synchronize, releases
        )
    return None


def find(case: Case, x: jax.Array) -> Peer | None:
    """The peer that does to `x` what `case` does, if there is one and it runs."""
    if case.vjp or x.dtype.itemsize < 4:
        return None  # no one call of theirs gives gradients, or widens half precision
    # PyTorch and CuPy use CUB's DeviceScan only for the sum of a flat array.
    flat_sum = case.function == "cumsum" and x.ndim == 1
    if not (flat_sum or case.function in FOURIER) or (library := _library()) is None:
        return None
    peer = (_cub if flat_sum else _cufft)(case, library, library.module.from_dlpack(x))
    try:
        peer().block_until_ready()
    except (RuntimeError, MemoryError) as error:
        print(f"{peer.name} through {library.name} failed on {case.name}: {error}", file=sys.stderr)
        return None
    return peer


def release() -> None:
    """JAX holds three quarters of the card, so a peer cannot keep what earlier cases needed."""
    if _library.cache_info().currsize and (library := _library()):
        for free in library.releases:
            free()


def _cub(case: Case, library: Library, x: Any) -> Peer:
    return Peer("CUB", library, lambda: x.cumsum(0, dtype=x.dtype))


def _cufft(case: Case, library: Library, x: Any) -> Peer:
    """As near to bare cuFFT as these libraries come, so it is never asked to scale its result.

    They still add passes of their own. They copy the input of a real inverse, which cuFFT would
    overwrite; pad in a copy; widen or mirror for the complex transform of real input; and transpose
    where the other axes do not make one evenly spaced batch. On the other hand they may leave a
    result with its axes permuted in memory, and are not charged for putting them back.
    """
    inverse = case.function.startswith("i")
    scale = math.prod(case.lengths) ** -as_power(case.function, case.options.get("norm"), inverse)
    # By position, since the libraries name these differently.
    axes = case.axes if case.function[-1] in "2n" else case.axes[0]
    arguments = x, case.options.get("n"), axes, "forward" if inverse else "backward"
    transform = getattr(library.module.fft, case.function)
    return Peer("cuFFT", library, functools.partial(transform, *arguments), scale)

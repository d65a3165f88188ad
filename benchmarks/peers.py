"""Other libraries' kernels, where those libraries are installed."""

import importlib.util
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax

from benchmarks.cases import Case


@dataclass(frozen=True)
class Pending:
    """Another library's result, which `jax.block_until_ready` can wait for."""

    result: Any
    synchronize: Callable[[], None]

    def block_until_ready(self) -> "Pending":
        self.synchronize()
        return self

    @property
    def array(self) -> Any:
        return self.block_until_ready().result


def cub(case: Case, x: jax.Array) -> Callable[[], Pending] | None:
    """CUB's DeviceScan of `x`. PyTorch and CuPy use it only for the sum of a flat array."""
    if case.function != "cumsum" or x.ndim != 1:
        return None
    if importlib.util.find_spec("torch"):
        import torch

        if torch.cuda.is_available():
            tensor = torch.from_dlpack(x)
            return lambda: Pending(tensor.cumsum(0, dtype=tensor.dtype), torch.cuda.synchronize)
    if importlib.util.find_spec("cupy"):
        import cupy

        array = cupy.from_dlpack(x)
        return lambda: Pending(array.cumsum(dtype=array.dtype), cupy.cuda.Device().synchronize)
    return None

"""The throughput cases. A target is a multiple of the memory floor."""

import functools
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.fft
from jax import lax

import jaxgpu
from jaxgpu._fft.factors import is_smooth
from jaxgpu._measure import random_array, random_gates, recurrence_in_jax, recurrence_in_numpy

# Ours, JAX's, and an oracle that is given more precision than the case has.
FUNCTIONS: dict[str, tuple[Callable[..., Any], ...]] = {
    "fft": (jaxgpu.fft, jnp.fft.fft, scipy.fft.fft),
    "ifft": (jaxgpu.ifft, jnp.fft.ifft, scipy.fft.ifft),
    "cumsum": (jaxgpu.cumsum, jnp.cumsum, np.cumsum),
    "cummax": (jaxgpu.cummax, lax.cummax, np.maximum.accumulate),
    "cumlogsumexp": (jaxgpu.cumlogsumexp, lax.cumlogsumexp, np.logaddexp.accumulate),
    "recurrence": (jaxgpu.linear_recurrence, recurrence_in_jax, recurrence_in_numpy),
}
OUR_OPTIONS = {"method"}  # which JAX and the oracle do not take


@dataclass(frozen=True)
class Case:
    group: str
    function: str
    dtype: str
    shape: tuple[int, ...]
    options: dict[str, Any]
    target: float | None
    shared_gate: bool = False
    """Whether a recurrence has one gate for each index of the last axis."""
    vjp: bool = False
    """Whether the call also takes a cotangent, and gives those of all the arguments."""

    @property
    def name(self) -> str:
        options = (f"{name}={value}" for name, value in self.options.items())
        kinds = ["shared gate"] * self.shared_gate + ["with vjp"] * self.vjp
        shape = "x".join(map(str, self.shape))
        return " ".join([self.function, self.dtype, shape, *options, *kinds])

    @property
    def axis(self) -> int:
        return self.options.get("axis", -1) % len(self.shape)

    @property
    def tolerance(self) -> float:
        """Of the relative L2 error. This is a guard; the tests hold the exact accuracy limits."""
        if jnp.issubdtype(self.dtype, jnp.integer):
            return 0
        info = jnp.finfo(self.dtype)
        return float(info.eps) * (0.5 if info.bits == 16 else 16)

    def arguments(self) -> list[jax.Array]:
        x = random_array(self.shape, self.dtype)
        if self.function != "recurrence":
            return [x]
        return [random_gates(self.shape[-1:] if self.shared_gate else self.shape, self.dtype), x]

    def callables(self) -> tuple[Callable[..., Any], ...]:
        ours, *others = FUNCTIONS[self.function]
        common = {name: value for name, value in self.options.items() if name not in OUR_OPTIONS}
        return (
            functools.partial(ours, **self.options),
            *(functools.partial(other, **common) for other in others),
        )


def _case(group: str, description: str, target: float | None = None, **options: Any) -> Case:
    function, dtype, shape = description.split()
    kinds = {kind: options.pop(kind, False) for kind in ("shared_gate", "vjp")}
    return Case(group, function, dtype, tuple(map(int, shape.split("x"))), options, target, **kinds)


_headline = functools.partial(_case, "headline")
# Shapes near the headline ones, which should come within a quarter of their targets.
_neighbour = functools.partial(_case, "neighbours")
# Regimes whose kernels are right but have not been tuned.
_untuned = functools.partial(_case, "untuned")
_scan = functools.partial(_case, "scans")
_scan_neighbour = functools.partial(_case, "scan-neighbours")


def _sampled_lengths(count: int) -> list[int]:
    """Smooth lengths that fit one kernel, spread evenly on a log scale and picked by no one."""
    starts = np.geomspace(5, 16000, count).astype(int).tolist()
    return [next(filter(is_smooth, itertools.count(start))) for start in starts]


CASES = [
    _headline("fft complex64 4194304x16", 1.1),
    _headline("fft complex64 262144x256", 1.1),
    _headline("fft complex64 67108x1000", 1.1),
    _headline("fft complex64 65536x1024", 1.1),
    _headline("fft complex64 16384x4096", 1.1),
    _headline("fft complex64 8192x8192", 1.1),
    _headline("fft complex64 4096x16384", 1.15),
    _headline("fft complex128 32768x1024", 1.1),
    _headline("ifft complex64 65536x1024", 1.1),
    _headline("fft complex64 65536x1024", 1.1, norm="ortho"),
    *(
        _neighbour(f"fft complex64 {2**26 // n}x{n}", 1.375)
        for n in (3, 15, 49, 100, 243, 400, 1001, 1920, 2197, 3125, 6400, 10000, 15625, 16000)
    ),
    *(_neighbour(f"fft complex128 {2**25 // n}x{n}", 1.375) for n in (16, 1000, 4096, 8192)),
    _neighbour("fft complex64 65536x1000", 1.375, n=1024),
    *(_case("lengths", f"fft complex64 {2**26 // n}x{n}", 1.375) for n in _sampled_lengths(32)),
    _untuned("fft complex64 1024x65536"),
    _untuned("fft complex64 1398x48000"),
    _untuned("fft complex64 64x1048576"),
    _untuned("fft complex64 4x16777216"),
    _untuned("fft complex64 528416x127"),
    _untuned("fft complex64 66510x1009"),
    _untuned("fft complex64 16372x4099"),
    _untuned("fft complex64 67x1000003"),
    _untuned("fft complex64 1024x65536", axis=0),
    _untuned("fft complex64 21845x1024x3", axis=1),
    _scan("cumsum float32 134217728", 1.2, axis=0),
    _scan("cumsum int32 134217728", 1.2, axis=0),
    _scan("cumsum float32 134217728", 1.6, axis=0, method="three_pass"),
    _scan("cumsum float32 8192x16384", 1.1, axis=1),
    _scan("cumsum float32 131072x1000", 1.15, axis=1),
    _scan("cumsum float32 8388608x16", 1.1, axis=1),
    _scan("cumsum float32 4096x32768", 1.15, axis=0),
    _scan("cumsum float32 16777216x8", 1.3, axis=0),
    _scan("cumsum bfloat16 16x4096x4096", 1.2, axis=1),
    _scan("cummax float32 134217728", 1.2, axis=0),
    _scan("cumlogsumexp float32 8192x16384", 2.0, axis=1),
    _scan("recurrence float32 8x4096x2048", 1.12, axis=1),
    _scan("recurrence float32 8x4096x2048", 1.7, axis=1, vjp=True),
    _scan("recurrence float32 8x2048x4096", 1.12, axis=2),
    _scan("recurrence bfloat16 8x4096x4096", 1.2, axis=1),
    _scan("recurrence complex64 16x16384x256", 1.25, axis=1, shared_gate=True),
    _scan("recurrence float32 67108864", 1.3, axis=0),
    _scan_neighbour("cumsum float32 134217727", 1.5, axis=0),
    _scan_neighbour("cumsum float64 67108864", 1.5, axis=0),
    _scan_neighbour("cumsum float32 8388x16001", 1.375, axis=1),
    _scan_neighbour("cumsum float32 44739242x3", 1.375, axis=1),
    _scan_neighbour("cumsum float32 44739242x3", 1.625, axis=0),
    _scan_neighbour("cumsum float32 4096x32767", 1.4375, axis=0),
    _scan_neighbour("cumsum float32 64x1080x1920", 1.4375, axis=1),
    _scan_neighbour("recurrence float32 4x16001x1000", 1.4, axis=1),
    _scan_neighbour("recurrence float32 8x4096x2047", 1.4, axis=1),
    _scan_neighbour("recurrence complex64 16x16384x256", 2.125, axis=1, shared_gate=True, vjp=True),
]

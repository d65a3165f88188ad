"""This module lists the GPU's throughput cases for transforms and built-in scans.

A case's target is the time that it should stay within, as a multiple of its memory floor. The
groups of *neighbours* hold awkward shapes near those of the main groups, such as odd lengths or
three columns, and allow a quarter more time. They show whether the speed holds beyond round sizes.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy.fft
import numpy as np
import scipy.fft
from jax import lax

import jaxgpu
from jaxgpu._measure import random_array, random_gates, recurrence_in_jax, recurrence_in_numpy

FOURIER = ("fft", "ifft", "rfft", "irfft", "fft2", "rfft2", "irfft2", "fftn", "rfftn", "irfftn")
TRIGONOMETRIC = ("dct", "idct", "dst", "dctn")

# Each name maps to jaxgpu's function, to JAX's or None, and to an oracle on the host. The oracle is
# given its arguments in higher precision than the case has.
FUNCTIONS: dict[str, tuple[Any, ...]] = {
    **{
        name: (getattr(jaxgpu, name), getattr(in_jax, name, None), getattr(scipy.fft, name))
        for names, in_jax in [(FOURIER, jnp.fft), (TRIGONOMETRIC, jax.scipy.fft)]
        for name in names
    },
    "cumsum": (jaxgpu.cumsum, jnp.cumsum, np.cumsum),
    "cummax": (jaxgpu.cummax, lax.cummax, np.maximum.accumulate),
    "cumlogsumexp": (jaxgpu.cumlogsumexp, lax.cumlogsumexp, np.logaddexp.accumulate),
    "recurrence": (jaxgpu.linear_recurrence, recurrence_in_jax, recurrence_in_numpy),
}
OUR_OPTIONS = {"method"}  # JAX and the oracle do not take these options.


@dataclass(frozen=True)
class Case:
    """A Case is one call of a function in `FUNCTIONS`, on an input of one type and shape."""

    group: str
    function: str
    dtype: str
    shape: tuple[int, ...]
    options: dict[str, Any]
    target: float
    shared_gate: bool = False
    """If this is set, a recurrence has one gate for each index of the last axis."""
    vjp: bool = False
    """If this is set, the call also takes a cotangent, and returns the arguments' cotangents."""

    @property
    def name(self) -> str:
        options = (f"{name}={value}" for name, value in self.options.items())
        kinds = ["shared gate"] * self.shared_gate + ["with vjp"] * self.vjp
        shape = "x".join(map(str, self.shape))
        return " ".join([self.function, self.dtype, shape, *options, *kinds])

    @property
    def axes(self) -> tuple[int, ...]:
        """Returns the axes that are transformed or scanned."""
        rank = len(self.shape)
        default = {"2": (-2, -1), "n": range(rank)}.get(self.function[-1], (-1,))
        axes = [self.options["axis"]] if "axis" in self.options else self.options.get("axes")
        return tuple(axis % rank for axis in axes or default)

    @property
    def lengths(self) -> tuple[int, ...]:
        """Returns the transform's length along each of `axes`, on the real side if it has one."""
        if "n" in self.options:
            return (self.options["n"],)
        *others, last = (self.shape[axis] for axis in self.axes)
        return (*others, 2 * (last - 1) if self.function.startswith("irfft") else last)

    def arguments(self) -> list[jax.Array]:
        if self.function.startswith("irfft"):
            return [self._half_spectrum()]
        x = random_array(self.shape, self.dtype)
        if self.function != "recurrence":
            return [x]
        return [random_gates(self.shape[-1:] if self.shared_gate else self.shape, self.dtype), x]

    def _half_spectrum(self) -> jax.Array:
        """Returns a real array's spectrum, as cuFFT's real inverse of any other is undefined."""
        shape = list(self.shape)
        shape[self.axes[-1]] = self.lengths[-1]
        signal = random_array(tuple(shape), jnp.finfo(self.dtype).dtype)
        return jax.jit(functools.partial(jnp.fft.rfftn, axes=self.axes))(signal)

    @property
    def ours(self) -> Callable[..., Any]:
        return functools.partial(FUNCTIONS[self.function][0], **self.options)

    @property
    def in_jax(self) -> Callable[..., Any] | None:
        """Returns what a user of JAX would write, or None where JAX lacks the transform."""
        function = FUNCTIONS[self.function][1]
        if function is None or self.options.get("type", 2) != 2:
            return None
        function = functools.partial(function, **self._common_options)
        if self.function.startswith("rfft") and jnp.finfo(self.dtype).bits == 16:
            return lambda x: function(x.astype("float32"))  # JAX refuses half precision.
        return function

    @property
    def oracle(self) -> Callable[..., Any]:
        return functools.partial(FUNCTIONS[self.function][2], **self._common_options)

    @property
    def _common_options(self) -> dict[str, Any]:
        return {name: value for name, value in self.options.items() if name not in OUR_OPTIONS}


def described(group: str, description: str, target: float, **options: Any) -> Case:
    """Builds a case from a function, a type and a shape, as in "fft complex64 8x1024"."""
    function, dtype, shape = description.split()
    kinds = {kind: options.pop(kind, False) for kind in ("shared_gate", "vjp")}
    return Case(group, function, dtype, tuple(map(int, shape.split("x"))), options, target, **kinds)


_headline = functools.partial(described, "headline")
_neighbour = functools.partial(described, "neighbours")
_family = functools.partial(described, "family")
_scan = functools.partial(described, "scans")
_scan_neighbour = functools.partial(described, "scan-neighbours")


def _family_neighbour(description: str, nearest: float, **options: Any) -> Case:
    """Builds a neighbour from `nearest`, the target of the most similar case in a main group."""
    return described("family-neighbours", description, 1.25 * nearest, **options)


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
    _family("fft complex64 2048x32768", 1.7),
    _family("fft complex64 1024x65536", 1.6),
    _family("fft complex64 64x1048576", 2.0),
    _family("fft complex64 4x16777216", 2.2),
    _family("fft complex64 1521x44100", 2.2),
    _family("fft complex64 67x1000000", 2.5),
    _family("fft complex64 528416x127", 1.25),
    _family("fft complex64 66510x1009", 2.0),
    _family("fft complex64 16372x4099", 5.0),
    _family("fft complex64 67x1000003", 5.5),
    _family("fft float32 65536x1024", 1.15),
    _family("rfft float32 335544x400", 1.1),
    _family("irfft complex64 335544x201", 1.1),
    _family("rfft float32 131072x1024", 1.1),
    _family("irfft complex64 131072x513", 1.1),
    _family("rfft float32 8192x16384", 1.15),
    _family("irfft complex64 8192x8193", 1.15),
    _family("rfft float32 128x1048576", 2.4),
    _family("irfft complex64 128x524289", 2.4),
    _family("fft complex64 1024x65536", 1.15, axis=0),
    _family("fft2 complex64 16384x64x64", 1.15),
    _family("fft2 complex64 1024x256x256", 1.5),
    _family("fft2 complex64 64x1024x1024", 1.8),
    _family("fft2 complex64 4x4096x4096", 2.3),
    _family("irfft2 complex64 128x1024x513", 2.2),
    _family("rfft2 float32 128x128x128x64", 2.2, axes=(1, 2)),
    _family("fftn complex64 512x512x512", 2.2),
    _family("irfftn complex64 512x512x257", 2.4),
    _family("dct float32 131072x1024", 1.2),
    _family("dctn float32 128x1024x1024", 2.3, axes=(1, 2)),
    described("family-neighbours", "rfft float32 134x1000003", 8.0),
    described("family-neighbours", "irfft complex64 134x500002", 8.0, n=1000003),
    described("family-neighbours", "rfftn float32 384x384x384", 2.4),
    described("family-neighbours", "irfftn complex64 384x384x193", 2.4),
    _family_neighbour("rfft float32 1341x100003", 8.0),
    _family_neighbour("fft complex64 1398x48000", 2.2),
    _family_neighbour("fft complex64 65793x1020", 2.0),
    _family_neighbour("fft complex64 1771x37888", 2.2),  # The length is 37 x 1024.
    _family_neighbour("fft complex64 21845x1024x3", 1.15, axis=1),
    _family_neighbour("fft complex64 128x1024x513", 1.15, axis=1),
    _family_neighbour("rfft float32 134083x1001", 1.1),
    _family_neighbour("irfft complex64 134083x501", 1.1, n=1001),
    _family_neighbour("rfft float32 2796x48000", 2.4),
    _family_neighbour("irfft complex64 2796x24001", 2.4),
    _family_neighbour("rfft bfloat16 131072x1024", 1.1),
    _family_neighbour("rfft float64 65536x1024", 1.1),
    _family_neighbour("rfft float32 512x1024x256", 1.15, axis=1),
    _family_neighbour("irfft complex64 65536x513", 1.1, vjp=True),
    _family_neighbour("fft2 complex64 65536x32x32", 1.15),
    _family_neighbour("fft2 complex64 32x1080x1920", 1.8),
    _family_neighbour("fft2 complex128 32x1024x1024", 1.8),
    _family_neighbour("rfft2 float32 32768x64x64", 1.15),
    _family_neighbour("rfft2 float32 128x1024x1024", 2.2),
    _family_neighbour("rfft2 float32 64x1080x1920", 2.2),
    _family_neighbour("irfft2 complex64 64x1080x961", 2.2),
    _family_neighbour("idct float32 131072x1024", 1.2),
    _family_neighbour("dst float32 131072x1024", 1.2),
    _family_neighbour("dct float32 130944x1025", 1.2, type=1),
    _family_neighbour("dct float32 131072x1024", 1.2, type=4),
    _family_neighbour("dctn float32 2097152x8x8", 1.15, axes=(1, 2)),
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

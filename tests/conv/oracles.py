"""This module computes convolutions and filters from their definitions.

The argument `xp` is NumPy, or `jax.numpy` where a test differentiates the oracle.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np

import jaxgpu


def convolved(a, b, mode="full", axes=None, xp=np):
    axes = [int(i) % a.ndim for i in np.atleast_1d(range(a.ndim) if axes is None else axes)]
    full = [a.shape[i] + b.shape[i] - 1 for i in axes]
    sizes = [1 << (n - 1).bit_length() for n in full]
    y = xp.fft.ifftn(xp.fft.fftn(a, sizes, axes) * xp.fft.fftn(b, sizes, axes), axes=axes)
    for axis, length in zip(axes, full, strict=True):
        n, m = a.shape[axis], b.shape[axis]
        y = xp.moveaxis(y, axis, 0)[:length]
        if mode == "circular":
            y = xp.concatenate([y, xp.zeros((-length % n, *y.shape[1:]))])
            y = y.reshape(-1, n, *y.shape[1:]).sum(0)
        elif mode != "full":
            start = {"same": (m - 1) // 2, "valid": min(n, m) - 1, "causal": 0}[mode]
            y = y[start:][: abs(n - m) + 1 if mode == "valid" else n]
        y = xp.moveaxis(y, 0, axis)
    return y if xp.iscomplexobj(a) or xp.iscomplexobj(b) else y.real


def filtered(x, response, axes=(-1,), xp=np):
    axes = [int(i) % x.ndim - x.ndim for i in np.atleast_1d(axes)]
    if xp.iscomplexobj(x):
        return xp.fft.ifftn(xp.fft.fftn(x, axes=axes) * response, axes=axes)
    # The result is the real part of a complex inverse, in which a bin counts twice if it also
    # stands for its conjugate.
    n = x.shape[axes[-1]]
    bins = np.arange(n // 2 + 1).reshape(-1, *[1] * (-1 - axes[-1]))
    half = xp.fft.rfftn(x, axes=axes) * response * np.where((bins == 0) | (2 * bins == n), 1, 2)
    return xp.fft.ifftn(half, [x.shape[i] for i in axes], axes).real


def pair(mode, axes):
    """Returns our function and its oracle. The mode "filter" stands for `fourier_filter`."""
    if mode == "filter":
        return tuple(functools.partial(f, axes=axes) for f in (jaxgpu.fourier_filter, filtered))
    return tuple(
        functools.partial(f, mode=mode, axes=axes) for f in (jaxgpu.fftconvolve, convolved)
    )


def in_doubles(transformation, oracle, *args):
    """Applies a JAX transformation to an oracle, and runs it on the CPU in double precision."""
    wide = [np.asarray(x).astype("complex128" if np.iscomplexobj(x) else "float64") for x in args]
    with jax.enable_x64(True), jax.default_device(jax.devices("cpu")[0]):
        function = jax.jit(transformation(functools.partial(oracle, xp=jnp)))
        return jax.tree.map(np.asarray, function(*wide))

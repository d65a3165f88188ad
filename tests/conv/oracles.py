"""Convolution and filtering by their definitions, in higher precision."""

import numpy as np
import scipy.fft
import scipy.signal

from jaxgpu._measure import precise


def convolved(a, b, mode="full", axes=None):
    a, b = precise(np.asarray(a)), precise(np.asarray(b))
    axes = [int(axis) % a.ndim for axis in np.atleast_1d(range(a.ndim) if axes is None else axes)]
    y = scipy.signal.fftconvolve(a, b, axes=axes)
    for axis in axes:
        n, m = a.shape[axis], b.shape[axis]
        y = np.moveaxis(y, axis, 0)
        if mode == "circular":
            full, y = y, np.zeros_like(y[:n])
            np.add.at(y, np.arange(len(full)) % n, full)
        elif mode != "full":
            start = {"same": (m - 1) // 2, "valid": min(n, m) - 1, "causal": 0}[mode]
            y = y[start:][: abs(n - m) + 1 if mode == "valid" else n]
        y = np.moveaxis(y, 0, axis)
    return y


def filtered(x, response, axes=(-1,)):
    x, response = precise(np.asarray(x)), precise(np.asarray(response))
    axes = [int(axis) % x.ndim - x.ndim for axis in np.atleast_1d(axes)]
    if np.iscomplexobj(x):
        return scipy.fft.ifftn(scipy.fft.fftn(x, axes=axes) * response, axes=axes)
    sizes = [x.shape[axis] for axis in axes]
    return scipy.fft.irfftn(scipy.fft.rfftn(x, axes=axes) * response, sizes, axes=axes)

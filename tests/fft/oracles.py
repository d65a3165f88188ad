"""This module gives the functions that jaxgpu's transforms are compared with."""

import functools

import jax.numpy as jnp
import jax.scipy.fft
import numpy as np
import scipy.fft

import jaxgpu
from jaxgpu._measure import precise

FOURIER_1D = ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"]
FOURIER_2D = ["fft2", "ifft2", "rfft2", "irfft2"]
FOURIER_ND = ["fftn", "ifftn", "rfftn", "irfftn"]
IN_JAX = [*FOURIER_1D, *FOURIER_2D, *FOURIER_ND, "dct", "idct", "dctn", "idctn"]
NORMS = ["backward", "ortho", "forward"]


def ours(name, **options):
    """Returns jaxgpu's transform of that name, as a function of the array alone."""
    return functools.partial(getattr(jaxgpu, name), **options)


def from_jax(name, **options):
    """Returns JAX's transform of that name, as a function of the array alone."""
    return functools.partial(getattr(jax.scipy.fft if "dct" in name else jnp.fft, name), **options)


def from_scipy(name, **options):
    """Returns SciPy's transform of that name, which computes in more precision than its input."""
    return lambda x: getattr(scipy.fft, name)(precise(x), **options)


def takes_complex(name):
    return not name.startswith(("rfft", "ihfft"))


def widest_input(name):
    return "complex64" if takes_complex(name) else "float32"


def transposed(function, x, cotangent):
    """Applies the transpose of a real-linear map to `cotangent`, one basis vector at a time.

    As in JAX, the transpose preserves the pairing Re(sum(a * b)), which has no conjugate.
    """

    def paired(unit):
        basis = unit * np.eye(x.size).reshape(-1, *x.shape)
        return np.reshape([np.sum(function(e) * cotangent).real for e in basis], x.shape)

    return paired(1) - 1j * paired(1j) if np.iscomplexobj(x) else paired(1)

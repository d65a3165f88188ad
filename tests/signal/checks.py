"""These checks compare the functions on signals with SciPy's, in double precision."""

import jax
import numpy as np
import scipy.signal

import jaxgpu
from jaxgpu._measure import precise
from tests.checks import assert_close


def check_against_scipy(name, x, *args, tolerance=1e-6, **options):
    """Checks every result of an eager call, and returns the results as they came."""
    got = getattr(jaxgpu, name)(x, *args, **options)
    expected = getattr(scipy.signal, name)(precise(np.asarray(x)), *args, **options)
    for y, wanted in zip(jax.tree.leaves(got), jax.tree.leaves(expected), strict=True):
        assert np.iscomplexobj(y) == np.iscomplexobj(wanted)
        assert_close(y, wanted, tolerance)
    return got


def last(function, **options):
    """Returns a function that gives only the last result, such as the spectra of `stft`."""
    return lambda *args: jax.tree.leaves(function(*args, **options))[-1]


def with_vjp(function):
    """Returns a function that gives the result, and the arguments' cotangents for that result."""

    def both(*args):
        y, pull_back = jax.vjp(function, *args)
        return y, pull_back(y)

    return both

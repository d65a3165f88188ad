"""This module gives filters double precision, even without JAX's 64-bit mode.

Rounding a filter's coefficients to float32 can move its poles far, and can even make it unstable.
So constants travel as *exact* arrays, which `params` describes.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import numpy.typing as npt
from jax import lax

from jaxgpu._filter.params import EXACT, doubled
from jaxgpu._runtime.tangents import tangents_of

_T = TypeVar("_T")


def as_exact(values: npt.NDArray[Any], dtype: np.dtype[Any]) -> Any:
    """Returns the exact array that stands for an array of `dtype`."""
    return np.array(values, doubled(dtype), order="C").view(EXACT)


def values_of(x: jax.Array, dtype: np.dtype[Any]) -> jax.Array:
    """Converts an array to `dtype`. If it is exact, both are real or both are complex."""
    if x.dtype == np.complex64 and dtype == np.complex128:
        return lax.complex(*(values_of(part, np.dtype(np.float64)) for part in (x.real, x.imag)))
    if x.dtype == np.float32 and dtype == doubled(dtype):
        # XLA reads a subnormal number as zero on the CPU, and a narrow filter's gain can be one.
        bits, wide = lax.bitcast_convert_type(x, np.int32), x.astype(dtype)
        subnormal = jnp.where(bits < 0, -1, 1) * (bits & 0x7FFFFF).astype(dtype) * 2.0**-149
        return wide + jnp.where(wide == 0, subnormal, 0)
    if x.dtype != EXACT:
        return x.astype(dtype)
    with jax.enable_x64(True):
        reals = lax.bitcast_convert_type(x.reshape(*x.shape[:-1], x.shape[-1] // 2, 2), np.float64)
        values = lax.complex(reals[..., ::2], reals[..., 1::2]) if dtype.kind == "c" else reals
        return values.astype(dtype)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def precisely(function: Callable[..., _T], dtype: np.dtype[Any], *args: Any) -> _T:
    """Returns `function(dtype, *args)`, computed in double precision and rounded to `dtype`.

    Its derivatives are computed in `dtype`, because JAX takes them outside the 64-bit mode.
    """
    with jax.enable_x64(True):
        rounded: _T = jax.tree.map(lambda y: y.astype(dtype), function(doubled(dtype), *args))
        return rounded


@functools.partial(precisely.defjvp, symbolic_zeros=True)
def _precisely_jvp(
    function: Callable[..., _T], dtype: np.dtype[Any], args: Any, tangents: Any
) -> tuple[_T, _T]:
    found = tangents_of(functools.partial(function, dtype), args, tangents)
    return precisely(function, dtype, *args), found

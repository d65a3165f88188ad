"""The public transforms: NumPy's conventions, applied ahead of the primitive."""

import functools
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from jaxgpu._fft.primitive import fft_p
from jaxgpu._runtime.arguments import as_array, as_axis, as_index

# The forward transform divides by n to this power, and the inverse by the rest of n.
_FORWARD_POWER = {None: 0.0, "backward": 0.0, "ortho": 0.5, "forward": 1.0}


def fft(a: ArrayLike, n: int | None = None, axis: int = -1, norm: str | None = None) -> jax.Array:
    """The discrete Fourier transform along one axis, as `jax.numpy.fft.fft`.

        y[k] = sum_j a[j] exp(-2 pi i j k / n)

    Args:
        a: An array of numbers or booleans. 64-bit types give complex128, the rest complex64.
        n: The length of the transform. The axis is cropped or padded with zeros to reach it.
        axis: The axis to transform. Unlike JAX's, it cannot be None.
        norm: "backward" (the default) does not scale, "ortho" divides by sqrt(n), "forward" by n.

    >>> jaxgpu.fft(jnp.array([1.0, 2.0, 3.0, 4.0]))
    Array([10.+0.j, -2.+2.j, -2.+0.j, -2.-2.j], dtype=complex64)
    """
    return _transform("fft", a, n, axis, norm, inverse=False)


def ifft(a: ArrayLike, n: int | None = None, axis: int = -1, norm: str | None = None) -> jax.Array:
    """The inverse of `fft`, as `jax.numpy.fft.ifft`.

        y[j] = sum_k a[k] exp(2 pi i j k / n) / n

    The arguments are those of `fft`. With `norm="ortho"` it divides by sqrt(n) instead, and with
    `norm="forward"` not at all.

    >>> jaxgpu.ifft(jnp.array([10, -2 + 2j, -2, -2 - 2j])).real
    Array([1., 2., 3., 4.], dtype=float32)
    """
    return _transform("ifft", a, n, axis, norm, inverse=True)


def _transform(name: str, a: ArrayLike, n: Any, axis: Any, norm: Any, inverse: bool) -> jax.Array:
    x = as_array(name, a)
    if isinstance(axis, list | tuple):
        raise ValueError(f"jaxgpu.{name} transforms one axis, got {axis!r}; call it once for each.")
    axis = as_axis(name, axis, x.ndim)
    if n is None:
        n = x.shape[axis]
    elif not jax.export.is_symbolic_dim(n) and (n := as_index(name, "n", n)) < 1:
        raise ValueError(f"jaxgpu.{name}: n must be positive, got {n}.")
    if not isinstance(norm, str | None) or norm not in _FORWARD_POWER:
        raise ValueError(
            f'jaxgpu.{name}: norm must be "backward", "ortho" or "forward", got {norm!r}.'
        )
    power = 1 - _FORWARD_POWER[norm] if inverse else _FORWARD_POWER[norm]
    result: jax.Array = _bind(x, axis, n, inverse, power)
    return result


# Under jit, an eager call converts and transforms in one dispatch.
@functools.partial(jax.jit, static_argnums=(1, 2, 3, 4), inline=True)
def _bind(x: jax.Array, axis: int, n: int, inverse: bool, power: float) -> Any:
    double = x.dtype.itemsize == (16 if x.dtype.kind == "c" else 8)
    x = lax.convert_element_type(x, np.complex128 if double else np.complex64)
    return fft_p.bind(x, axis=axis, n=n, keep=n, inverse=inverse, power=power)[0]

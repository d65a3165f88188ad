"""This module computes *gains*, the products of many gates, in JAX's operations.

A product in a plain float would overflow, underflow and drift where a loop's states do not. A gain
therefore keeps its exponent apart and has extra digits, as in the kernels' csrc/core/gains.h. The
references use these gains, and the devices of a mesh pass them to one another.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

_MOST_EXPONENT = 2**29  # Exponents stop here, so that their sums cannot wrap round.


class RoundedGain(NamedTuple):
    """A RoundedGain is the number mantissa * 2^exponent, whose mantissa is near 1."""

    mantissa: jax.Array
    exponent: jax.Array

    def applied(self, x: jax.Array) -> jax.Array:
        """Returns this gain times `x`.

        The power of two is applied as three factors that all scale the same way, so no
        intermediate value leaves the range of floats unless the result does.
        """
        exponent = _clamped(self.exponent, 3 * (-jnp.finfo(self.mantissa.dtype).minexp - 2))
        first, second, third = ((exponent + i) // 3 for i in range(3))
        y = _times_power(self.mantissa, first) * x
        for k in (second, third):  # The select keeps XLA from multiplying the powers together.
            y = lax.select(y == 0, y, _times_power(y, k))
        return y


class Gain(NamedTuple):
    """A Gain is the number (head + tail) * 2^exponent.

    The head has so few digits that the product of two heads is exact.
    """

    head: jax.Array
    tail: jax.Array
    exponent: jax.Array

    @classmethod
    def of(cls, gates: jax.Array) -> "Gain":
        mantissa, exponent = _normalised(gates)
        head = _leading_bits(mantissa)
        return cls(head, mantissa - head, exponent)

    def times(self, other: "Gain") -> "Gain":
        exact = self.head * other.head
        rest = self.head * other.tail + self.tail * (other.head + other.tail)
        mantissa, k = _normalised(_corrected(exact, rest))
        head = _leading_bits(mantissa)
        tail = _times_power(exact, -k) - head + _times_power(rest, -k)
        return Gain(head, tail, _clamped(self.exponent + other.exponent + k, _MOST_EXPONENT))

    def rounded(self) -> RoundedGain:
        return RoundedGain(_corrected(self.head, self.tail), self.exponent)


def _normalised(x: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Returns a mantissa and an exponent. Zero, infinity and NaN are their own mantissas."""
    info = jnp.finfo(x.dtype)
    size = lax.max(abs(x.real), abs(x.imag)) if jnp.iscomplexobj(x) else abs(x)
    field = lax.bitcast_convert_type(size, f"int{info.bits}") >> info.nmant
    k = _clamped(field.astype(np.int32) - (info.maxexp - 1), -info.minexp)
    return _times_power(x, -k), k


def _clamped(k: jax.Array, most: int) -> jax.Array:
    return lax.clamp(np.array(-most, k.dtype), k, np.array(most, k.dtype))


def _times_power(x: jax.Array, k: jax.Array) -> jax.Array:
    """Returns x * 2^k, where 2^k is a normal number. `jnp.ldexp` calls `pow`, which is slow."""
    info = jnp.finfo(x.dtype)
    bits = (k.astype(f"int{info.bits}") + (info.maxexp - 1)) << info.nmant
    return _by_parts(lambda part: part * lax.bitcast_convert_type(bits, info.dtype), x)


def _leading_bits(mantissa: jax.Array) -> jax.Array:
    grid = 2.0 ** ((jnp.finfo(mantissa.dtype).nmant - 2) // 2)
    return _by_parts(lambda part: jnp.rint(part * grid) / grid, mantissa)


def _corrected(x: jax.Array, error: jax.Array) -> jax.Array:
    """Returns `x + error`, or just `x` where that sum is zero or NaN, as beside an infinity."""
    return _by_parts(lambda x, error: lax.select(abs(x + error) > 0, x + error, x), x, error)


def _by_parts(function: Callable[..., jax.Array], *arrays: jax.Array) -> jax.Array:
    """Applies a real function to the real and imaginary parts separately."""
    if not jnp.iscomplexobj(arrays[0]):
        return function(*arrays)
    return lax.complex(*(function(*map(part, arrays)) for part in (lax.real, lax.imag)))

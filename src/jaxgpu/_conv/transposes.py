"""This module transposes a convolution with respect to either of its operands.

Paired with a cotangent g, a convolution is a sum of products of three arrays: a, b and g. The sum
has the same shape whichever of the three is taken as the result. So each transpose is the same
primitive, with the roles of the arrays exchanged.
"""

from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
from jax import lax
from jax.core import ShapedArray

from jaxgpu._conv.params import ConvolveParams
from jaxgpu._conv.problem import Form, Span
from jaxgpu._conv.windows import A, B
from jaxgpu._fft.problem import precision_of
from jaxgpu._fft.reference import paired_bins
from jaxgpu._runtime.operation import Operation


@dataclass(frozen=True)
class ConvolveTranspose:
    """A ConvolveTranspose computes the cotangent of one operand of a convolution."""

    operation: Operation[ConvolveParams]
    params: ConvolveParams
    role: int
    """The cotangent belongs to this operand, A or B."""
    aval: ShapedArray
    """That operand has this type."""
    other: jax.Array
    """The other operand has this value."""

    def apply(self, g: jax.Array) -> jax.Array:
        """Returns the operand's cotangent, given the result's cotangent `g`."""
        if self.params.form is Form.SIGNALS:
            return self._of_signals(g)
        if self.params.form is Form.CROSS_SPECTRUM:
            return self._of_cross_spectrum(g)
        return self._of_filtered_signal(g) if self.role == A else self._of_response(g)

    def _of_signals(self, g: jax.Array) -> jax.Array:
        """Solves the equation of a Span for the operand's index.

        Let a, b and g have the indices i, j and t, and let the offset be o. A convolution has
        i + j = t + o. So t - j = i - o, and either cotangent is a correlation. A correlation has
        i - j = t + o. So t + j = i - o, which makes a's cotangent a convolution, and i - t = j + o,
        which makes b's cotangent a correlation.
        """
        params, aval = self.params, self.aval
        is_subtracted = params.correlates and self.role == B
        spans = tuple(
            Span(aval.shape[axis], span.offset if is_subtracted else -span.offset, span.period)
            for axis, span in params.spans_by_axis.items()
        )
        a, b = (self.other, g) if is_subtracted else (g, self.other)
        correlates = is_subtracted or not params.correlates
        new = ConvolveParams(Form.SIGNALS, params.axes, spans, aval.dtype, correlates)
        return self._bind(a, b, new)

    def _of_filtered_signal(self, g: jax.Array) -> jax.Array:
        """Filters `g` by the same response, read at the negative frequencies."""
        new = replace(self.params, dtype=self.aval.dtype, correlates=not self.params.correlates)
        return self._bind(g, self.other, new)

    def _of_response(self, g: jax.Array) -> jax.Array:
        """Takes the cross spectrum of the signal and `g`, and sums it to the response's shape."""
        axes, spans, aval = self.params.axes, self.params.spans, self.aval
        n, is_real = spans[-1].length, not jnp.iscomplexobj(g)
        if is_real:
            spans = (*spans[:-1], spans[-1]._replace(length=n // 2 + 1))
        a, b = (g, self.other) if self.params.correlates else (self.other, g)
        dtype = precision_of(g.dtype)
        cross = self._bind(
            a, b, ConvolveParams(Form.CROSS_SPECTRUM, axes, spans, dtype, correlates=True)
        )
        cross = _weight_paired_bins(cross, axes[-1], n, 2) if is_real else cross
        cross = jnp.sum(cross, [axis for axis in axes if aval.shape[axis] == 1], keepdims=True)
        return (cross if aval.dtype.kind == "c" else lax.real(cross)).astype(aval.dtype)

    def _of_cross_spectrum(self, g: jax.Array) -> jax.Array:
        """Filters the other signal, with `g` as the response."""
        axes, aval = self.params.axes, self.aval
        spans = tuple(Span(aval.shape[axis], period=aval.shape[axis]) for axis in axes)
        if not jnp.iscomplexobj(self.other):
            g = _weight_paired_bins(g, axes[-1], spans[-1].length, 0.5)
        new = ConvolveParams(Form.RESPONSE, axes, spans, aval.dtype, correlates=self.role == A)
        return self._bind(self.other, g, new)

    def _bind(self, a: jax.Array, b: jax.Array, params: ConvolveParams) -> jax.Array:
        """Binds the primitive, and sums over the batch axes along which the operand is shared."""
        summed = tuple(
            axis
            for axis, size in enumerate(self.aval.shape)
            if axis not in params.axes and size == 1 and a.shape[axis] != 1
        )
        return self.operation.bind([a, b], replace(params, summed=summed))[0]


def _weight_paired_bins(half: jax.Array, axis: int, n: int, weight: float) -> jax.Array:
    """Multiplies by `weight` the bins of a half spectrum that also stand for their conjugates."""
    paired = paired_bins(half, axis, n)
    return half * jnp.where(paired, half.dtype.type(weight), half.dtype.type(1))

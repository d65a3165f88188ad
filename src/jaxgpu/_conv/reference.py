"""This module convolves with JAX's own operations, wherever the kernels do not run."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxgpu._conv.problem import Form, Problem, Span
from jaxgpu._conv.windows import RESULT, A, B
from jaxgpu._fft.axis_transforms import Kind, fourier_transforms
from jaxgpu._fft.lengths import next_smooth
from jaxgpu._fft.reference import run_transforms
from jaxgpu._mesh.types import resize


def convolve(problem: Problem, a: jax.Array, b: jax.Array, summed: Sequence[int]) -> jax.Array:
    axes, form, dtype = problem.axes, problem.form, problem.result.dtype
    spans = dict(zip(axes, problem.spans, strict=True))
    if form is Form.SIGNALS and problem.correlates:
        b = jnp.flip(b, axes)
        spans = {i: s._replace(offset=s.offset + b.shape[i] - 1) for i, s in spans.items()}
    sizes = {i: _circular_size(span, a.shape[i], b.shape[i]) for i, span in spans.items()}
    real_axis = axes[-1] if problem.is_real else None

    def spectrum(x: jax.Array, sign: int, role: int) -> jax.Array:
        power = role == problem.normalised_role
        transforms = fourier_transforms(sizes, real_axis, Kind.TO_HALF, sign, power)
        wide = np.finfo(problem.precision).dtype if problem.is_real else problem.precision
        return run_transforms(x.astype(wide), transforms, problem.precision)

    sign = 1 if form is Form.RESPONSE and problem.correlates else -1
    if form is Form.RESPONSE:
        factor = b.astype(problem.precision)
    else:
        factor = spectrum(b, 1 if form is Form.CROSS_SPECTRUM else -1, B)
    product = jnp.sum(spectrum(a, sign, A) * factor, tuple(summed), keepdims=True)
    if form is Form.CROSS_SPECTRUM:
        return product
    power = problem.normalised_role == RESULT
    inverses = fourier_transforms(sizes, real_axis, Kind.FROM_HALF, -sign, power)
    y = run_transforms(product, inverses, dtype)
    for axis, span in spans.items():
        if span.period:
            y = resize(jnp.roll(y, -span.offset, axis), {axis: span.length})
        else:
            y = lax.slice_in_dim(y, span.offset, span.offset + span.length, axis=axis)
    return y


def _circular_size(span: Span, n: int, m: int) -> int:
    """Returns the size of a circular convolution that gives `span`, for operands of n and m values.

    Without a period, the size is large enough that every term that wraps round misses the result.
    """
    least = max(n, m, span.offset + span.length, n + m - 1 - span.offset)
    return span.period or next_smooth(least, even=True)

"""A convolution through JAX's own operations, for every route but the kernels'."""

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
    sizes = {i: _size(span, a.shape[i], b.shape[i]) for i, span in spans.items()}
    halved = axes[-1] if problem.is_real else None

    def spectrum(x: jax.Array, sign: int, role: int) -> jax.Array:
        along = fourier_transforms(
            sizes, halved, Kind.TO_HALF, sign, role == problem.normalised_role
        )
        wide = np.finfo(problem.precision).dtype if problem.is_real else problem.precision
        return run_transforms(x.astype(wide), list(along), list(along.values()), problem.precision)

    sign = 1 if form is Form.RESPONSE and problem.correlates else -1
    if form is Form.RESPONSE:
        factor = b.astype(problem.precision)
    else:
        factor = spectrum(b, 1 if form is Form.CROSS_SPECTRUM else -1, B)
    product = jnp.sum(spectrum(a, sign, A) * factor, tuple(summed), keepdims=True)
    if form is Form.CROSS_SPECTRUM:
        return product
    along = fourier_transforms(
        sizes, halved, Kind.FROM_HALF, -sign, problem.normalised_role == RESULT
    )
    y = run_transforms(product, list(along), list(along.values()), dtype)
    for axis, span in spans.items():
        if span.period:
            y = resize(jnp.roll(y, -span.offset, axis), {axis: span.length})
        else:
            y = lax.slice_in_dim(y, span.offset, span.offset + span.length, axis=axis)
    return y


def _size(span: Span, a: int, b: int) -> int:
    """Of a circular convolution whose wrapped terms all miss the result."""
    least = max(a, b, span.offset + span.length, a + b - 1 - span.offset)
    return span.period or next_smooth(least, even=True)

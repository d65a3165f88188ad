"""The primitive behind `fftconvolve`, `fourier_filter` and their derivatives.

Its two operands have one rank, and any types that the kernels read.

Paired with a cotangent, it is a sum of products of three arrays, which has the same shape whichever
of them is taken as the result. So each transpose is the same primitive with the roles exchanged.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.core import ShapedArray
from jax.interpreters import ad
from jax.sharding import PartitionSpec

from jaxgpu._conv import distributed, reference
from jaxgpu._conv.cpu import plans
from jaxgpu._conv.cuda.plans import plan
from jaxgpu._conv.params import ConvolveParams
from jaxgpu._conv.problem import Form, Problem, ShapeAndDtype, Span
from jaxgpu._fft.problem import precision_of
from jaxgpu._fft.reference import paired_bins
from jaxgpu._mesh.shards import Shard
from jaxgpu._mesh.types import adopting, with_partitions
from jaxgpu._program.model import Program
from jaxgpu._program.target import Target
from jaxgpu._runtime.operation import Operation
from jaxgpu._runtime.primitive import define_primitive


class Convolve(Operation[ConvolveParams]):
    name = "convolve"

    def label(self, params: ConvolveParams) -> str:
        return "fftconvolve" if params.form is Form.SIGNALS else "fourier_filter"

    def broadcasts(self, index: int, params: ConvolveParams) -> bool:
        return True

    def result_types(
        self, operands: Sequence[ShapedArray], params: ConvolveParams
    ) -> list[ShapedArray]:
        a, b = operands
        shape = [m if n == 1 else n for n, m in zip(a.shape, b.shape, strict=True)]
        sizes = dict.fromkeys(params.summed, 1)
        sizes |= {i: span.length for i, span in params.spans_by_axis.items()}
        spec = [p or q for p, q in zip(a.sharding.spec, b.sharding.spec, strict=True)]
        for axis, own in enumerate(b.sharding.spec):
            if axis not in params.axes and own and own != spec[axis]:
                raise ValueError(
                    f"jaxgpu.{self.label(params)}: the operands split a batch axis differently, "
                    f"as {a.sharding.spec} and {b.sharding.spec}; match them with jax.reshard."
                )
        for axis, size in sizes.items():
            shape[axis], spec[axis] = size, None
        spec = adopting(spec, shape, a, params.axes)
        model = b if a.sharding.mesh.empty else a
        sharding = model.sharding.update(spec=PartitionSpec(*spec))
        dtype = params.dtype
        return [a.update(shape=tuple(shape), dtype=dtype, weak_type=False, sharding=sharding)]

    def plan(
        self, operands: Sequence[ShapedArray], target: Target, params: ConvolveParams
    ) -> Program:
        return plan(self.problem(operands, params), target)

    def plan_on_cpu(self, operands: Sequence[ShapedArray], params: ConvolveParams) -> Program:
        return plans.plan(self.problem(operands, params))

    def reference(self, operands: Sequence[jax.Array], params: ConvolveParams) -> list[jax.Array]:
        a, b = operands
        problem = self.problem([jax.typeof(a), jax.typeof(b)], params)
        return [reference.convolve(problem, a, b, params.summed)]

    def coupled_axes(self, params: ConvolveParams) -> list[int]:
        return [*params.axes, *params.summed]

    def on_shards(self, operands: Sequence[Shard], params: ConvolveParams) -> list[Shard]:
        return [distributed.convolve(self, operands, params)]

    def problem(self, operands: Sequence[ShapedArray], params: ConvolveParams) -> Problem:
        arrays = [*operands, *self.result_types(operands, params)]
        a, b, result = (ShapeAndDtype(x.shape, np.dtype(x.dtype)) for x in arrays)
        how = params.axes, params.spans, params.correlates
        return Problem(params.form, a, b, result, *how)

    def jvp(
        self, operands: Sequence[jax.Array], tangents: Sequence[Any], params: ConvolveParams
    ) -> tuple[list[jax.Array], list[Any]]:
        (a, b), (da, db) = operands, tangents
        (y,) = self.bind(operands, params)
        terms = [
            self.bind(pair, params)[0]
            for tangent, pair in [(da, (da, b)), (db, (a, db))]
            if not isinstance(tangent, ad.Zero) and tangent.dtype != jax.dtypes.float0
        ]
        return [y], [sum(terms[1:], terms[0]) if terms else ad.Zero(jax.typeof(y))]

    def transpose(
        self, cotangents: Sequence[jax.Array], operands: Sequence[Any], params: ConvolveParams
    ) -> list[jax.Array | None]:
        linear = list(map(ad.is_undefined_primal, operands))
        if all(linear):
            raise NotImplementedError(
                f"jaxgpu.{self.label(params)} is linear in each operand but not in both at once, "
                "and has no transpose; use jax.vjp."
            )
        index = linear.index(True)
        aval, other = operands[index].aval, operands[1 - index]
        found = _TRANSPOSES[params.form](index, aval, other, cotangents[0], params)
        found = with_partitions(found, aval.sharding.spec)
        return [found if wanted else None for wanted in linear]


def _like(aval: ShapedArray, a: jax.Array, b: jax.Array, params: ConvolveParams) -> jax.Array:
    """Binds the primitive so that its result has the batch of `aval`."""
    summed = tuple(
        axis
        for axis, size in enumerate(aval.shape)
        if axis not in params.axes and size == 1 and a.shape[axis] != 1
    )
    return CONVOLVE.bind([a, b], replace(params, summed=summed))[0]


def _of_signals(
    index: int, aval: ShapedArray, other: jax.Array, g: jax.Array, params: ConvolveParams
) -> jax.Array:
    """From i + j = t + o, t - j = i - o. From i - j = t + o, t + j = i - o and i - t = j + o."""
    axes, correlated = params.axes, params.correlates
    subtracted = correlated and index == 1
    spans = tuple(
        Span(aval.shape[axis], span.offset if subtracted else -span.offset, span.period)
        for axis, span in zip(axes, params.spans, strict=True)
    )
    pair, correlates = (other, g) if subtracted else (g, other), subtracted or not correlated
    return _like(aval, *pair, ConvolveParams(Form.SIGNALS, axes, spans, aval.dtype, correlates))


def _of_filter(
    index: int, aval: ShapedArray, other: jax.Array, g: jax.Array, params: ConvolveParams
) -> jax.Array:
    axes, spans, correlated = params.axes, params.spans, params.correlates
    if index == 0:
        return _like(aval, g, other, replace(params, dtype=aval.dtype, correlates=not correlated))
    n, is_real = spans[-1].length, not jnp.iscomplexobj(g)
    if is_real:
        spans = (*spans[:-1], spans[-1]._replace(length=n // 2 + 1))
    crossed = ConvolveParams(Form.CROSS_SPECTRUM, axes, spans, precision_of(g.dtype), True)
    cross = _like(aval, *((g, other) if correlated else (other, g)), crossed)
    cross = _weighted(cross, axes[-1], n, 2) if is_real else cross
    cross = jnp.sum(cross, [axis for axis in axes if aval.shape[axis] == 1], keepdims=True)
    return (cross if aval.dtype.kind == "c" else lax.real(cross)).astype(aval.dtype)


def _of_cross_spectrum(
    index: int, aval: ShapedArray, other: jax.Array, g: jax.Array, params: ConvolveParams
) -> jax.Array:
    axes = params.axes
    spans = tuple(span._replace(length=span.period or 0) for span in params.spans)
    g = g if jnp.iscomplexobj(other) else _weighted(g, axes[-1], spans[-1].length, 0.5)
    return _like(aval, other, g, ConvolveParams(Form.RESPONSE, axes, spans, aval.dtype, index == 0))


def _weighted(half: jax.Array, axis: int, n: int, weight: float) -> jax.Array:
    paired = paired_bins(half, axis, n)
    return half * jnp.where(paired, half.dtype.type(weight), half.dtype.type(1))


_TRANSPOSES = {
    Form.SIGNALS: _of_signals,
    Form.RESPONSE: _of_filter,
    Form.CROSS_SPECTRUM: _of_cross_spectrum,
}
CONVOLVE = Convolve()
define_primitive(CONVOLVE)

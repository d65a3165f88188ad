"""This module defines the primitive behind `fftconvolve`, `fourier_filter` and their derivatives.

The primitive has two operands of one rank, and of any types that the kernels read. It is linear in
each of them, and transposes.py expresses each transpose as the same primitive.
"""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.core import ShapedArray
from jax.interpreters import ad
from jax.sharding import PartitionSpec

from jaxgpu._conv import distributed, reference
from jaxgpu._conv.cpu import plans
from jaxgpu._conv.cpu.tuning import Tuning as CpuTuning
from jaxgpu._conv.cuda.plans import plan
from jaxgpu._conv.cuda.tuning import Tuning
from jaxgpu._conv.params import ConvolveParams
from jaxgpu._conv.problem import Form, Problem, ShapeAndDtype
from jaxgpu._conv.transposes import ConvolveTranspose
from jaxgpu._mesh.shards import Shard
from jaxgpu._mesh.types import adopting, with_partitions
from jaxgpu._program.model import Program
from jaxgpu._program.target import Target
from jaxgpu._runtime.operation import FusibleOperation, FusionSites
from jaxgpu._runtime.primitive import define_primitive
from jaxgpu._runtime.tuning import in_force
from jaxgpu._scalar.arrays.function import Fusion


class Convolve(FusibleOperation[ConvolveParams]):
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
        on_mesh = b if a.sharding.mesh.empty else a
        sharding = on_mesh.sharding.update(spec=PartitionSpec(*spec))
        dtype = params.dtype
        return [a.update(shape=tuple(shape), dtype=dtype, weak_type=False, sharding=sharding)]

    def fusion_sites(self, operands: Sequence[ShapedArray], params: ConvolveParams) -> FusionSites:
        sites = FusionSites([(0,), (1,)], (0,), operands[0].ndim)
        if params.form is Form.CROSS_SPECTRUM:
            return sites._replace(results=(), objection="after: the result may be a sum of parts")
        return sites

    def plan_fused(
        self,
        operands: Sequence[ShapedArray],
        target: Target,
        params: ConvolveParams,
        fusion: Fusion,
    ) -> Program:
        return plan(self.problem(operands, params), target, in_force(Tuning), fusion)

    def plan_on_cpu(self, operands: Sequence[ShapedArray], params: ConvolveParams) -> Program:
        return plans.plan(self.problem(operands, params), in_force(CpuTuning))

    def reference(self, operands: Sequence[jax.Array], params: ConvolveParams) -> list[jax.Array]:
        a, b = operands
        problem = self.problem([jax.typeof(a), jax.typeof(b)], params)
        return [reference.convolve(problem, a, b, params.summed)]

    def coupled_axes(self, params: ConvolveParams) -> list[int]:
        return [*params.axes, *params.summed]

    def exchanges_halos(self, params: ConvolveParams) -> bool:
        return params.form is Form.SIGNALS

    def on_shards(self, operands: Sequence[Shard], params: ConvolveParams) -> list[Shard]:
        return [distributed.convolve(self, operands, params)]

    def problem(self, operands: Sequence[ShapedArray], params: ConvolveParams) -> Problem:
        arrays = [*operands, *self.result_types(operands, params)]
        a, b, result = (ShapeAndDtype(x.shape, np.dtype(x.dtype)) for x in arrays)
        return Problem(params.form, a, b, result, params.axes, params.spans, params.correlates)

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
        role = linear.index(True)
        aval, other = operands[role].aval, operands[1 - role]
        cotangent = ConvolveTranspose(self, params, role, aval, other).apply(cotangents[0])
        cotangent = with_partitions(cotangent, aval.sharding.spec)
        return [cotangent if wanted else None for wanted in linear]


CONVOLVE = Convolve()
define_primitive(CONVOLVE)

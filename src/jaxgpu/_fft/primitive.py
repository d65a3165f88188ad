"""This module defines the primitive behind every transform.

The primitive has one operand, of any type that the kernels read. It is linear, and its transpose is
the same primitive with the transposed AxisTransforms in reverse order.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import ShapedArray
from jax.interpreters import ad

from jaxgpu._fft import distributed
from jaxgpu._fft.axis_transforms import AxisTransform
from jaxgpu._fft.cpu import plans as cpu_plans
from jaxgpu._fft.cpu.tuning import Tuning as CpuTuning
from jaxgpu._fft.cuda import line_sums, plans
from jaxgpu._fft.cuda.tuning import Tuning
from jaxgpu._fft.params import TransformParams
from jaxgpu._fft.problem import Problem
from jaxgpu._fft.reference import run_transforms
from jaxgpu._mesh.shards import Shard
from jaxgpu._mesh.types import dividing, resize, with_partitions
from jaxgpu._program.model import Program
from jaxgpu._program.target import Target
from jaxgpu._runtime.operation import FusibleOperation, FusionSites
from jaxgpu._runtime.primitive import define_primitive
from jaxgpu._runtime.tuning import in_force
from jaxgpu._scalar.arrays.function import Fusion


class Transform(FusibleOperation[TransformParams]):
    name = "fft"

    def label(self, params: TransformParams) -> str:
        return params.function

    def result_types(
        self, operands: Sequence[ShapedArray], params: TransformParams
    ) -> list[ShapedArray]:
        (x,) = operands
        shape = list(x.shape)
        for axis, transform in params.transforms_by_axis.items():
            shape[axis] = transform.keep
        return [x.update(shape=tuple(shape), dtype=params.dtype, weak_type=False)]

    def fusion_sites(self, operands: Sequence[ShapedArray], params: TransformParams) -> FusionSites:
        (x,) = operands
        if x.dtype.kind == "c" and not params.transforms[0].kind.is_fourier:
            objection = "all: different threads transform the two parts of a complex number"
            return FusionSites([], (), x.ndim, objection=objection)
        return FusionSites([(0,)], (0,), x.ndim, may_add_lines=len(params.axes) == 1)

    def plan_fused(
        self,
        operands: Sequence[ShapedArray],
        target: Target,
        params: TransformParams,
        fusion: Fusion,
    ) -> Program:
        plan = line_sums.plan if fusion.line_sum else plans.plan
        return plan(self.problem(operands, params), target, in_force(Tuning), fusion)

    def plan_on_cpu(self, operands: Sequence[ShapedArray], params: TransformParams) -> Program:
        return cpu_plans.plan(self.problem(operands, params), in_force(CpuTuning))

    def problem(self, operands: Sequence[ShapedArray], params: TransformParams) -> Problem:
        (x,) = operands
        return Problem(
            shape=x.shape,
            dtype=x.dtype,
            result_dtype=params.dtype,
            axes=params.axes,
            transforms=params.transforms,
        )

    def reference(self, operands: Sequence[jax.Array], params: TransformParams) -> list[jax.Array]:
        (x,) = operands
        return [run_transforms(x, params.transforms_by_axis, params.dtype)]

    def on_shards(self, operands: Sequence[Shard], params: TransformParams) -> list[Shard]:
        return [distributed.transform_shard(self, operands[0], params)]

    def jvp(
        self, operands: Sequence[jax.Array], tangents: Sequence[Any], params: TransformParams
    ) -> tuple[list[jax.Array], list[Any]]:
        if jnp.issubdtype(operands[0].dtype, jnp.inexact):
            return super().jvp(operands, tangents, params)
        (y,) = self.bind(operands, params)
        return [y], [ad.Zero(jax.typeof(y).to_tangent_aval())]

    def transpose(
        self, cotangents: Sequence[jax.Array], operands: Sequence[Any], params: TransformParams
    ) -> list[jax.Array | None]:
        # The transpose of cropping is padding. The primitive can crop its result but cannot pad it,
        # so `apply_transforms` pads the cotangent where the operand was cropped.
        x, pairs = operands[0].aval, reversed(params.transforms_by_axis.items())
        transforms = {
            axis: transform.transposed(keep=jax.core.min_dim(x.shape[axis], transform.input_size))
            for axis, transform in pairs
        }
        result = apply_transforms(cotangents[0], transforms, x.dtype, params.function, x.shape)
        return [with_partitions(result, x.sharding.spec)]


def apply_transforms(
    x: jax.Array,
    transforms: Mapping[int, AxisTransform],
    dtype: np.dtype[Any],
    function: str,
    padded_shape: Sequence[Any] | None = None,
) -> jax.Array:
    """Binds the primitive, and pads its result with zeros to `padded_shape` if that is given.

    In an explicit mesh, a partition must divide its axis. So a partition that would not divide a
    length of the result first moves to another axis, by preference a transformed one.
    """
    sizes = {
        axis: padded_shape[axis] if padded_shape else transform.keep
        for axis, transform in transforms.items()
    }
    lengths = {axis: (transform.keep, sizes[axis]) for axis, transform in transforms.items()}
    scatter_axes = sorted(range(x.ndim), key=lambda axis: axis not in transforms)
    x = with_partitions(x, dividing(jax.typeof(x), lengths, scatter_axes))
    (y,) = TRANSFORM.bind([x], TransformParams.of(transforms, dtype, function))
    return resize(y, sizes)


TRANSFORM = Transform()
define_primitive(TRANSFORM)

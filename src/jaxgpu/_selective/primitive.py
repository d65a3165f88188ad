"""This module defines the primitives of the selective scan and of its first derivatives.

The scan's JVP is the scan, which then also returns its checkpoints, and `TANGENT`. That is linear
in the tangents, and its transpose is `BACKWARD`. The derivatives of those two are the reference's.
"""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.core import ShapedArray
from jax.interpreters import ad

from jaxgpu._mesh.shards import Shard
from jaxgpu._mesh.types import broadcast, type_like, with_partitions, zeros
from jaxgpu._program.model import Program
from jaxgpu._program.target import Target
from jaxgpu._runtime.named import (
    Arrays,
    NamedOperation,
    Types,
    derivative,
    moving,
    primal,
    without_tangents,
)
from jaxgpu._runtime.primitive import define_primitive
from jaxgpu._runtime.tuning import in_force
from jaxgpu._selective import distributed, reference
from jaxgpu._selective.cpu import plans as cpu_plans
from jaxgpu._selective.cpu.tuning import Tuning as CpuTuning
from jaxgpu._selective.cuda import plans as cuda_plans
from jaxgpu._selective.cuda.tuning import Tuning as CudaTuning
from jaxgpu._selective.params import INPUTS, SHARED, SLAB_STATES, SelectiveParams
from jaxgpu._selective.problem import Mode, Problem
from jaxgpu._selective.slabs import in_slabs
from jaxgpu._selective.types import result_type


class _Selective(NamedOperation[SelectiveParams]):
    mode: Mode

    def bind(self, operands: Sequence[jax.Array], params: SelectiveParams) -> list[jax.Array]:
        """Broadcasts any array that only a part of the batch shares, as `vmap` can leave one."""
        u, axis = jax.typeof(operands[0]), params.axis

        def whole(x: jax.Array) -> jax.Array:
            if x.shape[:axis] in (u.shape[:axis], (1,) * axis):
                return x
            return broadcast(x, type_like(u, u.shape[:axis] + x.shape[axis:], x.dtype))

        return super().bind(list(map(whole, operands)), params)

    def result_types(
        self, operands: Sequence[ShapedArray], params: SelectiveParams
    ) -> list[ShapedArray]:
        return [result_type(name, params.named(operands)) for name in params.results]

    def problem(self, operands: Sequence[ShapedArray], params: SelectiveParams) -> Problem:
        inputs = params.named(operands)
        *batch, length, groups, width = inputs["u"].shape
        return Problem(
            mode=self.mode,
            batch=math.prod(batch),
            length=length,
            groups=groups,
            width=width,
            states=inputs["A"].shape[-1],
            dtype=result_type("last", inputs).dtype,
            reverse=params.reverse,
            softplus=params.softplus,
            buffers=self.buffers(operands, params),
            shared=frozenset(n for n, x in inputs.items() if list(x.shape[: params.axis]) != batch),
        )

    def plan(
        self, operands: Sequence[ShapedArray], target: Target, params: SelectiveParams
    ) -> Program:
        return cuda_plans.plan(self.problem(operands, params), target, in_force(CudaTuning))

    def plan_on_cpu(self, operands: Sequence[ShapedArray], params: SelectiveParams) -> Program:
        return cpu_plans.plan(self.problem(operands, params), in_force(CpuTuning))

    def batch_axis(self, own: int, params: SelectiveParams) -> int:
        return 0

    def broadcasts(self, index: int, params: SelectiveParams) -> bool:
        return primal(params.operands[index]) in SHARED

    def shared_rank(self, shape: Sequence[int], params: SelectiveParams) -> int:
        return params.width_axis + 1

    def on_shards(self, operands: Sequence[Shard], params: SelectiveParams) -> list[Shard]:
        return distributed.on_shards(self, operands, params)

    def label(self, params: SelectiveParams) -> str:
        return Forward.name


class Forward(_Selective):
    name, mode, in_jax = "selective_scan", Mode.FORWARD, staticmethod(reference.forward)

    def jvp(
        self, operands: Sequence[jax.Array], tangents: Sequence[Any], params: SelectiveParams
    ) -> tuple[list[jax.Array], list[Any]]:
        inputs = params.named(operands)
        values = [name for name in params.results if name != "checkpoints"]
        saves = inputs["A"].shape[-1] <= SLAB_STATES
        results = self.call(inputs, [*values, "checkpoints"] if saves else values, params)
        saved = {"checkpoints": results["checkpoints"]} if saves else {}
        wanted = list(map(derivative, values))
        arrays = inputs | saved | moving(tangents, params)
        found = TANGENT.call(arrays, wanted, params) if wanted else {}
        # Whatever reads the checkpoints takes its own derivative from the inputs alone.
        return [results[name] for name in params.results], [
            found[derivative(name)]
            if name in values
            else ad.Zero(jax.typeof(results[name]).to_tangent_aval())
            for name in params.results
        ]

    def transposed(self, arrays: Arrays, linear: Types, params: SelectiveParams) -> Arrays:
        if not linear.keys() <= {"u", "h0"}:
            raise NotImplementedError(
                "jaxgpu.selective_scan has a transpose only with respect to `u` and `h0`; "
                "use jax.vjp."
            )
        inputs = {
            name: arrays[name] if name in arrays else zeros(linear[name])
            for name in params.operands
        }
        cotangents = {derivative(name): arrays[name] for name in params.results}
        wanted = {derivative(name): aval for name, aval in linear.items()}
        return {primal(n): x for n, x in _cotangents(inputs | cotangents, wanted, params).items()}


class Tangent(_Selective):
    """This operation takes the checkpoints only to hand them to its transpose."""

    name, mode, in_jax = "selective_tangent", Mode.TANGENT, staticmethod(reference.tangent)

    def transposed(self, arrays: Arrays, linear: Types, params: SelectiveParams) -> Arrays:
        return _cotangents(without_tangents(arrays, params), linear, params)


class Backward(_Selective):
    name, mode, in_jax = "selective_backward", Mode.BACKWARD, staticmethod(reference.backward)

    def coupled_axes(self, params: SelectiveParams) -> list[int]:
        return [params.axis, params.width_axis]

    def transposed(self, arrays: Arrays, linear: Types, params: SelectiveParams) -> Arrays:
        return TANGENT.call(without_tangents(arrays, params), list(linear), params)


def _cotangents(arrays: Arrays, wanted: Types, params: SelectiveParams) -> Arrays:
    """Returns cotangents of the `wanted` names and types, given those of the scan's results."""

    def backward(arrays: Arrays) -> Arrays:
        if "checkpoints" not in arrays:
            inputs = {name: arrays[name] for name in INPUTS if name in arrays}
            arrays = arrays | FORWARD.call(inputs, ["checkpoints"], params)
        return BACKWARD.call(arrays, list(wanted), params)

    def summed(x: jax.Array, aval: ShapedArray) -> jax.Array:
        shared = [axis for axis in range(params.axis) if x.shape[axis] != aval.shape[axis]]
        total = jnp.sum(x, shared, keepdims=True).astype(aval.dtype)
        return with_partitions(total, aval.sharding.spec)

    if "d_y" not in arrays:
        arrays = arrays | {"d_y": zeros(jax.typeof(arrays["u"]))}
    found = in_slabs(backward, arrays, list(wanted))
    return {name: summed(found[name], aval) for name, aval in wanted.items()}


FORWARD, TANGENT, BACKWARD = Forward(), Tangent(), Backward()
for _operation in (FORWARD, TANGENT, BACKWARD):
    define_primitive(_operation)

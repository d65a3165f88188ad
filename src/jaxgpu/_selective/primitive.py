"""This module defines the primitives of the selective scan and of its first derivatives.

The scan's JVP is the scan, which then also returns its checkpoints, and `TANGENT`. That is linear
in the tangents, and its transpose is `BACKWARD`. The derivatives of those two are the reference's.
"""

import abc
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import compress
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
from jax.core import ShapedArray
from jax.interpreters import ad

from jaxgpu._mesh.shards import Shard
from jaxgpu._mesh.types import broadcast, vary_alike, whole_along, with_partitions
from jaxgpu._program.model import Buffer, Program, Role
from jaxgpu._program.target import Target
from jaxgpu._runtime.operation import Operation
from jaxgpu._runtime.primitive import define_primitive
from jaxgpu._runtime.tuning import in_force
from jaxgpu._selective import distributed, reference
from jaxgpu._selective.cpu import plans as cpu_plans
from jaxgpu._selective.cpu.tuning import Tuning as CpuTuning
from jaxgpu._selective.cuda import plans as cuda_plans
from jaxgpu._selective.cuda.tuning import Tuning as CudaTuning
from jaxgpu._selective.params import (
    INPUTS,
    SHARED,
    SLAB_STATES,
    SelectiveParams,
    derivative,
    primal,
)
from jaxgpu._selective.problem import Mode, Problem
from jaxgpu._selective.reference import Arrays
from jaxgpu._selective.slabs import in_slabs
from jaxgpu._selective.types import result_type, type_like, zeros

_Types: TypeAlias = dict[str, ShapedArray]


class _Selective(Operation[SelectiveParams]):
    mode: Mode
    in_jax: Callable[[Arrays, SelectiveParams], Arrays]

    def call(self, arrays: Arrays, results: Sequence[str], like: SelectiveParams) -> Arrays:
        """Binds the primitive to arrays by name, and returns the results by name."""
        params = replace(like, operands=tuple(arrays), results=tuple(results))
        found = self.bind(vary_alike(list(arrays.values())), params)
        return dict(zip(results, found, strict=True))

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
        inputs, outputs = params.named(operands), self.result_types(operands, params)
        *batch, length, groups, width = inputs["u"].shape
        buffers = [Buffer(name, Role.INPUT, x.dtype, x.size) for name, x in inputs.items()]
        buffers += [
            Buffer(name, Role.OUTPUT, y.dtype, y.size)
            for name, y in zip(params.results, outputs, strict=True)
        ]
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
            buffers=tuple(buffers),
            shared=frozenset(n for n, x in inputs.items() if list(x.shape[: params.axis]) != batch),
        )

    def plan(
        self, operands: Sequence[ShapedArray], target: Target, params: SelectiveParams
    ) -> Program:
        return cuda_plans.plan(self.problem(operands, params), target, in_force(CudaTuning))

    def plan_on_cpu(self, operands: Sequence[ShapedArray], params: SelectiveParams) -> Program:
        return cpu_plans.plan(self.problem(operands, params), in_force(CpuTuning))

    def reference(self, operands: Sequence[jax.Array], params: SelectiveParams) -> list[jax.Array]:
        found = self.in_jax(params.named([whole_along(x, params.axes) for x in operands]), params)
        types = self.result_types(list(map(jax.typeof, operands)), params)
        pairs = zip(params.results, types, strict=True)
        return [with_partitions(found[name], aval.sharding.spec) for name, aval in pairs]

    def jvp(
        self, operands: Sequence[jax.Array], tangents: Sequence[Any], params: SelectiveParams
    ) -> tuple[list[jax.Array], list[Any]]:
        moving = {i: x for i, x in enumerate(tangents) if not isinstance(x, ad.Zero)}

        def in_jax(values: dict[int, jax.Array]) -> list[jax.Array]:
            return self.reference([values.get(i, x) for i, x in enumerate(operands)], params)

        _, found = jax.jvp(in_jax, [{i: operands[i] for i in moving}], [moving])
        return self.bind(operands, params), found

    def transpose(
        self, cotangents: Sequence[jax.Array], operands: Sequence[Any], params: SelectiveParams
    ) -> list[jax.Array | None]:
        given = params.named(operands)
        linear = {name: x.aval for name, x in given.items() if ad.is_undefined_primal(x)}
        arrays = {
            name: x for name, x in given.items() if name == primal(name) and name not in linear
        }
        arrays |= dict(zip(params.results, cotangents, strict=True))
        return list(map(self.transposed(arrays, linear, params).get, params.operands))

    @abc.abstractmethod
    def transposed(self, arrays: Arrays, linear: _Types, params: SelectiveParams) -> Arrays:
        """Returns the cotangents of the `linear` operands, each under its operand's name.

        `arrays` has the known inputs, and each result's cotangent under the result's name.
        """

    def pruned(
        self, used: Sequence[bool], params: SelectiveParams
    ) -> tuple[list[bool], SelectiveParams]:
        results = tuple(compress(params.results, used))
        return [True] * len(params.operands), replace(params, results=results)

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
        moving = {
            derivative(name): x
            for name, x in params.named(tangents).items()
            if not isinstance(x, ad.Zero)
        }
        saved = {"checkpoints": results["checkpoints"]} if saves else {}
        wanted = list(map(derivative, values))
        found = TANGENT.call(inputs | saved | moving, wanted, params) if wanted else {}
        # Whatever reads the checkpoints takes its own derivative from the inputs alone.
        return [results[name] for name in params.results], [
            found[derivative(name)]
            if name in values
            else ad.Zero(jax.typeof(results[name]).to_tangent_aval())
            for name in params.results
        ]

    def transposed(self, arrays: Arrays, linear: _Types, params: SelectiveParams) -> Arrays:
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

    def transposed(self, arrays: Arrays, linear: _Types, params: SelectiveParams) -> Arrays:
        return _cotangents(arrays, linear, params)


class Backward(_Selective):
    name, mode, in_jax = "selective_backward", Mode.BACKWARD, staticmethod(reference.backward)

    def coupled_axes(self, params: SelectiveParams) -> list[int]:
        return [params.axis, params.width_axis]

    def transposed(self, arrays: Arrays, linear: _Types, params: SelectiveParams) -> Arrays:
        return TANGENT.call(arrays, list(linear), params)


def _cotangents(arrays: Arrays, wanted: _Types, params: SelectiveParams) -> Arrays:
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

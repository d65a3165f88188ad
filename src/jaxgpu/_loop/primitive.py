"""This module defines the primitive of a compiled loop.

Only the pass of `accelerate` binds it, for a GPU, and once no transformation can follow.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax
from jax.core import ShapedArray
from jax.sharding import NamedSharding, PartitionSpec

from jaxgpu._loop.cuda.plans import plan
from jaxgpu._loop.params import TIME, LoopParams
from jaxgpu._loop.tuning import Tuning
from jaxgpu._mesh.shards import Shard, shard_shape, split_of
from jaxgpu._program.model import Program
from jaxgpu._program.target import Target
from jaxgpu._runtime.explicit_mesh import layout_of_array, mesh_of
from jaxgpu._runtime.operation import Operation
from jaxgpu._runtime.primitive import define_primitive
from jaxgpu._runtime.tuning import in_force
from jaxgpu._scalar.arrays.function import Array


class Loop(Operation[LoopParams]):
    name = "scan"

    def result_types(
        self, operands: Sequence[ShapedArray], params: LoopParams
    ) -> list[ShapedArray]:
        if not (params.specs and operands):
            return [ShapedArray(*array) for array in params.stored]
        shardings = (NamedSharding(mesh_of(operands), PartitionSpec(*s)) for s in params.specs)
        pairs = zip(params.stored, shardings, strict=True)
        return [ShapedArray(*array, sharding=sharding) for array, sharding in pairs]

    def plan(self, operands: Sequence[ShapedArray], target: Target, params: LoopParams) -> Program:
        loaded = tuple(Array(x.shape, x.dtype) for x in operands)
        return plan(params, loaded, target, in_force(Tuning))

    def reference(self, operands: Sequence[jax.Array], params: LoopParams) -> list[jax.Array]:
        raise NotImplementedError("A loop that gets no kernel stays a `lax.scan`.")

    def transpose(
        self, cotangents: Sequence[jax.Array], operands: Sequence[Any], params: LoopParams
    ) -> list[jax.Array | None]:
        raise NotImplementedError("Loops are compiled at lowering, after every derivative.")

    def shared_rank(self, shape: Sequence[int], params: LoopParams) -> int:
        return len(params.domain)

    def locally(self, operands: Sequence[Shard], params: LoopParams) -> list[Shard]:
        common = tuple(split_of(operands, axis) for axis in range(len(params.domain)))
        layouts = [tuple(layout_of_array(common, shape)) for shape, _ in params.stored]
        pairs = list(zip(params.stored, layouts, strict=True))
        stored = tuple(y._replace(shape=shard_shape(y.shape, layout)) for y, layout in pairs)
        own = replace(params, domain=shard_shape(params.domain, common), stored=stored, specs=())
        results = zip(self.bind([x.data for x in operands], own), pairs, strict=True)
        return [Shard(data, y.shape, layout) for data, (y, layout) in results]

    def on_shards(self, operands: Sequence[Shard], params: LoopParams) -> list[Shard]:
        """Gathers the steps, which an automatic mesh may have split."""
        return self.locally([x.with_split(TIME, None) for x in operands], params)


LOOP = Loop()
define_primitive(LOOP)

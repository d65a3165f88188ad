"""Runs an operation on each device's shards, where the types say how the arrays are split."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.core import ShapedArray
from jax.sharding import AbstractMesh, NamedSharding, PartitionSpec

from jaxgpu._mesh.shards import DeviceGroup, Shard, ShardLayout, aligned
from jaxgpu._mesh.types import mesh_axes
from jaxgpu._runtime.operation import Operation, P


def mesh_of(avals: Sequence[ShapedArray]) -> AbstractMesh:
    """The largest of their meshes, since an array that was made outside has an empty one."""
    mesh: AbstractMesh = max((aval.sharding.mesh for aval in avals), key=lambda mesh: mesh.size)
    return mesh


def is_explicit(mesh: AbstractMesh) -> bool:
    """Whether the types of its arrays say all that there is to say of their shardings."""
    return bool(mesh.explicit_axes) and all(mesh.shape[name] == 1 for name in mesh.auto_axes)


def on_this_device(
    operation: Operation[P], operands: Sequence[Shard], layouts: Sequence[ShardLayout], params: P
) -> list[jax.Array]:
    """This device's blocks of the results, which are to have those `layouts`."""
    operands = aligned(operands, operation.batch_axes(operands[0].shape, params))
    if any(x.layout[axis] for x in operands for axis in operation.joined_axes(params)):
        results = operation.on_shards(operands, params)
    else:
        results = operation.locally(operands, params)
    blocks = []
    for y, layout in zip(results, layouts, strict=True):
        for axis, split in enumerate(layout):
            y = y.with_split(axis, split)
        blocks.append(y.data)
    return blocks


def follows(layout: Sequence[Any], shape: Sequence[int], whole: Sequence[int] = ()) -> list[Any]:
    """The layout of one array, from that of an operation's shared axes. It is whole along any
    further axes, those of size 1, and those in `whole`."""
    layout = [*layout, *[None] * (len(shape) - len(layout))]
    return [None if shape[i] == 1 or i in whole else each for i, each in enumerate(layout)]


def by_types(operation: Operation[P], operands: Sequence[jax.Array], params: P) -> list[jax.Array]:
    """The operation in a `shard_map`. The arrays are whole along any automatic axes of the mesh."""
    avals = [jax.typeof(x) for x in operands]
    results = operation.result_types(avals, params)
    mesh = mesh_of(avals)
    names = tuple(name for name in mesh.axis_names if name not in mesh.manual_axes)
    grid = np.arange(math.prod(mesh.shape[name] for name in names))
    grid = grid.reshape([mesh.shape[name] for name in names])

    def layout(spec: Any) -> ShardLayout:
        splits = (
            DeviceGroup(names, grid, tuple(map(names.index, mesh_axes(each)))) for each in spec
        )
        return tuple(split if split.count > 1 else None for split in splits)

    def on_blocks(*blocks: jax.Array) -> list[jax.Array]:
        shards = [
            Shard(block, aval.shape, layout(spec))
            for block, aval, spec in zip(blocks, avals, specs, strict=True)
        ]
        return on_this_device(operation, shards, list(map(layout, result_specs)), params)

    specs = _operand_specs(operation, avals, results, params)
    result_specs = [aval.sharding.spec for aval in results]
    if mesh.explicit_axes:
        operands = jax.reshard(list(operands), [NamedSharding(mesh, spec) for spec in specs])
    how: dict[str, Any] = {"mesh": mesh, "axis_names": set(names), "check_vma": False}
    mapped = jax.shard_map(on_blocks, in_specs=tuple(specs), out_specs=result_specs, **how)
    return list(mapped(*operands))


def _operand_specs(
    operation: Operation[P],
    operands: Sequence[ShapedArray],
    results: Sequence[ShapedArray],
    params: P,
) -> list[PartitionSpec]:
    """Each axis is split in one way: as a result is, or else as the first operand that has room."""
    common: list[Any] = [None] * operation.shared_rank(operands[0].shape, params)
    for aval in (*results, *operands):
        for axis, own in enumerate(aval.sharding.spec[: len(common)]):
            if common[axis] is None and set(mesh_axes(*common)).isdisjoint(mesh_axes(own)):
                common[axis] = own
    sizes, working = mesh_of(operands).shape, params.axes
    counts = [math.prod(sizes[name] for name in mesh_axes(each)) for each in common]

    def spec(x: ShapedArray) -> PartitionSpec:
        is_whole = not any(x.sharding.spec[axis] for axis in working)
        whole = [axis for axis in working if is_whole or x.shape[axis] % counts[axis]]
        return PartitionSpec(*follows(common, x.shape, whole))

    return list(map(spec, operands))

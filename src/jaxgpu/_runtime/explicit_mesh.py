"""This module runs an operation on each device's shards, where types give the arrays' splits."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.core import ShapedArray
from jax.sharding import AbstractMesh, NamedSharding, PartitionSpec

from jaxgpu._mesh.shards import DeviceGroup, Shard, ShardLayout, aligned
from jaxgpu._mesh.types import mesh_axes, shard_count, with_partitions
from jaxgpu._runtime.operation import Operation, P


def mesh_of(avals: Sequence[ShapedArray]) -> AbstractMesh:
    """Returns the largest of the arrays' meshes. An array made outside a mesh has an empty one."""
    meshes = (aval.sharding.mesh for aval in avals)
    mesh: AbstractMesh = max(meshes, key=lambda mesh: mesh.size, default=AbstractMesh((), ()))
    return mesh


def is_explicit(mesh: AbstractMesh) -> bool:
    """Returns whether the type of an array on this mesh gives its whole sharding."""
    return bool(mesh.explicit_axes) and all(mesh.shape[name] == 1 for name in mesh.auto_axes)


def on_this_device(operation: Operation[P], operands: Sequence[Shard], params: P) -> list[Shard]:
    """Computes this device's shards of the results, in whatever layouts suit the operation."""
    operands = aligned(operands, operation.batch_axes(operands[0].shape, params))
    if any(x.layout[axis] for x in operands for axis in operation.coupled_axes(params)):
        return operation.on_shards(operands, params)
    return operation.locally(operands, params)


def layout_of_array(
    layout: Sequence[Any], shape: Sequence[int], whole: Sequence[int] = ()
) -> list[Any]:
    """Returns one array's layout, given the layout of the axes that an operation's arrays share.

    The array is whole along any further axes, along those of size 1, and along those in `whole`.
    """
    layout = [*layout, *[None] * (len(shape) - len(layout))]
    return [None if shape[i] == 1 or i in whole else each for i, each in enumerate(layout)]


def in_shard_map(
    operation: Operation[P], operands: Sequence[jax.Array], params: P
) -> list[jax.Array]:
    """Runs the operation in a `shard_map`. The arrays are whole along any automatic mesh axes."""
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

    def on_one_device(*local: jax.Array) -> list[jax.Array]:
        shards = [
            Shard(data, aval.shape, layout(spec))
            for data, aval, spec in zip(local, avals, specs, strict=True)
        ]
        pairs = zip(on_this_device(operation, shards, params), result_specs, strict=True)
        return [y.with_layout(layout(spec)).data for y, spec in pairs]

    common = common_partitions([*results, *avals], operation.shared_rank(avals[0].shape, params))
    specs = [_operand_spec(x, common, mesh, params.axes) for x in avals]
    result_specs = [_result_spec(y, common) for y in results]
    if mesh.explicit_axes:
        operands = jax.reshard(list(operands), [NamedSharding(mesh, spec) for spec in specs])
    mapped = jax.shard_map(
        on_one_device,
        mesh=mesh,
        in_specs=tuple(specs),
        out_specs=result_specs,
        axis_names=set(names),
        check_vma=False,
    )
    return list(map(with_partitions, mapped(*operands), (y.sharding.spec for y in results)))


def common_partitions(avals: Sequence[ShapedArray], rank: int) -> list[Any]:
    """Returns one partition for each of the `rank` axes that the arrays share.

    An axis takes the first partition among the arrays whose mesh axes no other axis has taken.
    """
    common: list[Any] = [None] * rank
    for aval in avals:
        for axis, own in enumerate(aval.sharding.spec[:rank]):
            if common[axis] is None and set(mesh_axes(*common)).isdisjoint(mesh_axes(own)):
                common[axis] = own
    return common


def _operand_spec(
    x: ShapedArray, common: Sequence[Any], mesh: AbstractMesh, working: Sequence[int]
) -> PartitionSpec:
    is_whole = not any(x.sharding.spec[axis] for axis in working)
    whole = [i for i in working if is_whole or x.shape[i] % shard_count(mesh, common[i])]
    return PartitionSpec(*layout_of_array(common, x.shape, whole))


def _result_spec(y: ShapedArray, common: Sequence[Any]) -> PartitionSpec:
    """Returns the partitions in which the devices give a result, whose own splits may differ."""
    spec = y.sharding.spec
    shared = [split if own else None for own, split in zip(spec, common, strict=False)]
    result: PartitionSpec = spec.update(partitions=(*shared, *spec[len(shared) :]))
    return result

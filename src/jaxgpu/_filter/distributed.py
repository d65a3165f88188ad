"""This module runs a filter on one device where time is split, by gathering that axis."""

from collections.abc import Sequence

from jaxgpu._filter.params import FilterParams
from jaxgpu._mesh.shards import Shard
from jaxgpu._runtime.operation import Operation


def on_shards(
    operation: Operation[FilterParams], operands: Sequence[Shard], params: FilterParams
) -> list[Shard]:
    return operation.locally([x.with_split(params.axis, None) for x in operands], params)

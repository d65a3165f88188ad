"""This module runs a selective scan on one device, where more than the batch is split.

A split of time is gathered. Where a group's channels are split, each device's cotangents of `B` and
`C` cover only its own channels, so the devices add them up.
"""

from collections.abc import Sequence

from jaxgpu._mesh.shards import Shard, aligned, split_of
from jaxgpu._runtime.named import primal
from jaxgpu._runtime.operation import Operation
from jaxgpu._selective.params import SelectiveParams, shape_of
from jaxgpu._selective.types import compute_dtype

_SUMMED = ("d_B", "d_C")


def on_shards(
    operation: Operation[SelectiveParams], operands: Sequence[Shard], params: SelectiveParams
) -> list[Shard]:
    operands = aligned([x.with_split(params.axis, None) for x in operands], [params.width_axis])
    layout = [split_of(operands, axis) for axis in range(params.width_axis + 1)]
    given, devices = params.named(operands), layout[params.width_axis]
    sums = devices is not None and any(name in _SUMMED for name in params.results)
    # Channels that only pad the last shard get zeros and resets, so that they add nothing.
    data = {
        name: (x.padded_with(name == "resets", params.width_axis) if sums else x).data
        for name, x in given.items()
    }
    # The devices' sums are rounded to a narrow type only once they have been added.
    dtype = compute_dtype(data.values())
    widened = {name: data[name].astype(dtype) for name in ("B", "C") if sums}
    found, results = operation.bind(list((data | widened).values()), params), []
    for name, y in zip(params.results, found, strict=True):
        shape = shape_of(name, given["u"].shape, given["A"].shape[-1])
        splits = [*layout, None][: y.ndim]
        if devices and name in _SUMMED:
            y, splits[params.width_axis] = devices.sum(y).astype(data[primal(name)].dtype), None
        results.append(Shard(y, shape, tuple(splits)))
    return results

"""This module runs an operation on each device's shards, where XLA decides how to split the arrays.

The operation is lowered to a custom call that stands for it. Once XLA has given every array its
sharding, its partitioner calls back here, and replaces the call with the code for one device.

`jax.experimental.custom_partitioning` works in the same way. But it names a call by an address,
which defeats JAX's persistent cache, and it refuses any program that has two meshes or no devices.
"""

import functools
import hashlib
import math
import re
import threading
import weakref
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
from jax.core import ShapedArray

from jaxgpu import _compat
from jaxgpu._mesh.shards import DeviceGroup, Shard, ShardLayout, shard_shape
from jaxgpu._mesh.types import tracing_late
from jaxgpu._runtime.backends import Settings, using
from jaxgpu._runtime.explicit_mesh import layout_of_array, on_this_device
from jaxgpu._runtime.fingerprints import described
from jaxgpu._runtime.operation import Operation, P, Params

CALL_TARGET = "jaxgpu_partitioned_v1"
_AXIS = "devices"


@dataclass(frozen=True)
class _PendingCall:
    """A pending call holds what the callbacks need, from its lowering until XLA partitions it."""

    operation: Operation[Any]
    params: Params
    operands: Sequence[ShapedArray]
    results: Sequence[ShapedArray]
    settings: Settings
    devices: int
    communicates: bool
    """This is false within a `shard_map` over only some of a mesh's axes. There XLA numbers the
    devices in a way of its own, so no collective can name them.
    """
    failures: list[Exception] = field(default_factory=list)
    """An error in making a device's code waits here, until JAX raises it in place of XLA's."""

    @property
    def key(self) -> str:
        """The key hashes all that shapes the code, since JAX's persistent cache sees no more."""
        everything = (
            *(self.operation.name, self.params),
            [(x.shape, x.dtype) for x in self.operands],
            *(self.settings.identity, self.devices, self.communicates),
        )
        return hashlib.sha256(described(everything).encode()).hexdigest()

    @property
    def rank(self) -> int:
        return self.operation.shared_rank(self.operands[0].shape, self.params)


# The lowered modules keep these calls alive.
_calls: weakref.WeakValueDictionary[bytes, _PendingCall] = weakref.WeakValueDictionary()
_calls_lock = threading.Lock()


def lower(
    operation: Operation[P], settings: Settings, ctx: Any, /, *operands: Any, params: P
) -> Sequence[Any]:
    types = [[ShapedArray(x.shape, x.dtype) for x in xs] for xs in (ctx.avals_in, ctx.avals_out)]
    devices, free = _compat.device_counts(ctx)
    call = _PendingCall(operation, params, types[0], types[1], settings, devices, free == devices)
    key = call.key
    with _calls_lock:
        _restore_failures()
        ctx.module_context.add_keepalive(_calls.setdefault(key.encode(), call))
    return _compat.partitioned_call(ctx, CALL_TARGET, key, operands, *_factors(call))


@functools.cache
def _restore_failures() -> None:
    """Makes JAX raise a callback's own error, which it finds by the key in XLA's message."""

    def restored(error: Exception) -> Exception | None:
        named = re.search(rf"{CALL_TARGET} ([0-9a-f]+) failed", str(error))
        call = _calls.get(named[1].encode()) if named else None
        return call.failures.pop() if call and call.failures else None

    _compat.register_compile_error_handler(restored)


def _factors(call: _PendingCall) -> tuple[list[list[int]], list[int]]:
    """Returns a Shardy factor for each axis of each array, and the size of each factor.

    Shardy splits alike the axes that have the same factor. An axis that the operation's arrays do
    not share gets a factor of its own. So do single lines whose length the operation changes:
    each device computes all of one, and a split that XLA must undo would cost a second gather.
    With a short filter, halos keep such lines split, and the filter gets factors of its own.
    """
    short = _short_arrays(call)
    numbers: dict[tuple[int, ...], int] = {}
    sizes: dict[int, int] = {}
    factors = []
    for index, x in enumerate([*call.operands, *call.results]):
        shared = layout_of_array([(axis,) for axis in range(call.rank)], x.shape)
        is_result = index >= len(call.operands)
        is_elementwise = not is_result and call.operation.is_elementwise(index, call.params)
        for axis in call.params.axes if is_result or is_elementwise else ():
            if is_elementwise and index and not call.communicates:  # XLA gathers any split here.
                shared[axis] = None
            elif not short and x.size == x.shape[axis] != call.operands[0].shape[axis]:
                shared[axis] = (axis, -x.size)
        for axis in call.params.axes if index in short else ():
            shared[axis] = None
        names = [name or (axis, index) for axis, name in enumerate(shared)]
        factors.append([numbers.setdefault(name, len(numbers)) for name in names])
        sizes |= dict(zip(factors[-1], x.shape, strict=True))
    return factors, list(sizes.values())


def _short_arrays(call: _PendingCall) -> list[int]:
    """Numbers the arrays that are short filters: whole, such an array is no larger than a shard."""
    if not (call.communicates and call.operation.exchanges_halos(call.params)):
        return []
    arrays = [*call.operands, *call.results]
    points = [math.prod(x.shape[axis] for axis in call.params.axes) for x in arrays]
    return [index for index, n in enumerate(points) if 1 < n <= max(points) / call.devices]


def _layout(sharding: Any, shape: Sequence[int]) -> ShardLayout:
    if not sharding.is_tiled():
        return (None,) * len(shape)
    grid = np.reshape(sharding.tile_assignment_devices(), sharding.tile_assignment_dimensions())
    return tuple(
        DeviceGroup((_AXIS,), grid, (axis,)) if min(size, grid.shape[axis]) > 1 else None
        for axis, size in enumerate(shape)
    )


def _sharding(layout: ShardLayout) -> Any:
    splits = [split for split in layout if split]
    if not splits:
        return _compat.HloSharding.replicate()
    devices = DeviceGroup.joint(splits).groups.T
    return _compat.tiled([split.count if split else 1 for split in layout], devices)


def _choose(
    call: _PendingCall, shardings: Sequence[Any]
) -> tuple[list[ShardLayout], list[ShardLayout]]:
    """Returns the operands' and results' layouts, which follow the most finely split array."""
    arrays = [*call.operands, *call.results]
    given = [_layout(sharding, x.shape) for sharding, x in zip(shardings, arrays, strict=False)]
    working = call.params.axes

    def merit(index: int) -> tuple[int, bool, int]:
        count = math.prod(split.count for split in given[index][: call.rank] if split)
        return count, index < len(call.operands), arrays[index].size

    common = list(given[max(range(len(given)), key=merit)][: call.rank])
    for axis in () if call.communicates else call.operation.coupled_axes(call.params):
        common[axis] = None

    def layout(index: int) -> ShardLayout:
        """Keeps an operand whole along the working axes if it is, unless that may cost a gather."""
        own, is_elementwise = given[index], call.operation.is_elementwise(index, call.params)
        is_split = any(own if is_elementwise else (own[axis] for axis in working))
        return tuple(layout_of_array(common, arrays[index].shape, () if is_split else working))

    operands = list(map(layout, range(len(call.operands))))
    return operands, [tuple(layout_of_array(common, y.shape)) for y in call.results]


def _packed(shape: Any, layouts: Sequence[ShardLayout]) -> Any:
    shardings = list(map(_sharding, layouts))
    return (
        _compat.HloSharding.tuple_sharding(shape, shardings) if shape.is_tuple() else shardings[0]
    )


def _partition(
    _: Any, shardings: Sequence[Any], shape: Any, wanted: Any, key: bytes
) -> tuple[bytes, list[Any], Any]:
    """Gives XLA the module for one device, and the shardings of its operands and results."""
    call = _calls[key]
    each_wanted = wanted.tuple_elements() if shape.is_tuple() else [wanted]
    layouts, result_layouts = _choose(call, [*shardings, *each_wanted])
    arrays = list(zip(call.operands, layouts, strict=True))

    def on_one_device(*local: jax.Array) -> list[jax.Array]:
        shards = [Shard(b, x.shape, layout) for b, (x, layout) in zip(local, arrays, strict=True)]
        results = on_this_device(call.operation, shards, call.params)
        for index, (y, asked) in enumerate(zip(results, each_wanted, strict=True)):
            # XLA would gather an axis again if we split what is whole and what it wants whole.
            options = zip(result_layouts[index], y.layout, _layout(asked, y.shape), strict=True)
            result_layouts[index] = tuple(
                split if own or other else None for split, own, other in options
            )
        return [y.with_layout(each).data for y, each in zip(results, result_layouts, strict=True)]

    local = [jax.ShapeDtypeStruct(shard_shape(x.shape, layout), x.dtype) for x, layout in arrays]
    try:
        with using(call.settings), tracing_late([*call.operands, *call.results]):
            module = _compat.module_for_each_device(
                on_one_device, local, _AXIS, call.devices, call.settings.platform
            )
    except Exception as error:
        call.failures.append(error)
        raise RuntimeError(f"{CALL_TARGET} {key.decode()} failed: {error}") from None
    return module, list(map(_sharding, layouts)), _packed(shape, result_layouts)


def _infer(_: Any, shardings: Sequence[Any], shape: Any, key: bytes) -> Any:
    """Gives the results' sharding to GSPMD, which JAX 0.10 and 0.11 can use in place of Shardy."""
    known = [sharding or _compat.HloSharding.replicate() for sharding in shardings]
    return _packed(shape, _choose(_calls[key], known)[1])


_compat.register_partitioner(CALL_TARGET, _partition, _infer)

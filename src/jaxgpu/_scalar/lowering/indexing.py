"""How gathers and scatters within a state become selections among its nodes."""

import itertools
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from jax import lax

from jaxgpu._dtypes import accumulator
from jaxgpu._scalar.ir import BOOL, Unsupported
from jaxgpu._scalar.lowering.arithmetic import Rule
from jaxgpu._scalar.lowering.equations import Equation
from jaxgpu._scalar.lowering.independence import Proof, Value, bounded, scalar

_DROPS = lax.GatherScatterMode.FILL_OR_DROP


def _components(indices: Value) -> list[Value]:
    """The arrays that the last axis of `indices` holds."""
    nodes = indices.spelled([-1]).nodes
    return [
        Value(nodes[..., i], indices.lanes[:-1], indices.shape[:-1]) for i in range(nodes.shape[-1])
    ]


def _at(x: Value, axis: int, index: int) -> Value:
    return x.holding(x.nodes.take([index], axis), [axis])


def _window(proof: Proof, x: Value, axis: int, start: Value, size: int) -> Value:
    """`size` indices of `x` from `start`, which is clamped, and has size 1 along `axis`."""
    if size == x.shape[axis]:
        return x
    nodes, count = x.spelled([axis]).nodes, x.shape[axis] - size + 1
    bounded([count, size])
    options = [x.holding(nodes.take(range(i, i + size), axis), [axis]) for i in range(count)]
    return proof.map(lambda index, *cases: proof.pick(index, cases), start, *options)


def _at_most(proof: Proof, last: int, index: int) -> int:
    """Whether 0 <= index <= last."""
    apply, highest = proof.graph.apply, np.iinfo(proof.graph.nodes[index].dtype).max
    below = apply("le", index, proof.like(index, min(last, highest)))
    return apply("bit_and", apply("ge", index, proof.like(index, 0)), below)


def _counted_axis(proof: Proof, start: Value, size: int) -> int | None:
    """The axis of `start`, if it is a lane of that size along which `start` is an `arange`."""
    first, *others = np.unique(start.nodes).tolist()
    if others or first not in proof.counters:
        return None
    root = proof.root(proof.counters[first])
    for axis, lane in enumerate(start.lanes):
        if lane is not None and proof.root(lane) == root and start.shape[axis] == size:
            return axis
    return None


def _gather(proof: Proof, equation: Equation, x: Value, indices: Value) -> Value:
    """It works in an array with the axes of the indices and then those of `x`."""
    numbers, sizes = equation.params["dimension_numbers"], equation.params["slice_sizes"]
    starts = dict(zip(numbers.start_index_map, _components(indices), strict=True))
    shared = dict(
        zip(numbers.start_indices_batching_dims, numbers.operand_batching_dims, strict=True)
    )
    for axis in set(starts) & set(numbers.collapsed_slice_dims):  # as in x[arange(n)[:, None], i]
        counted = _counted_axis(proof, starts[axis], x.shape[axis])
        if counted is not None and counted not in shared:
            shared[counted] = axis
            del starts[axis]
    batch, rank = len(indices.shape) - 1, len(x.shape)
    own = [None if axis in shared.values() else axis for axis in range(rank)]
    spread = [*range(batch), *[None] * rank]
    result = x.along([*map(shared.get, range(batch)), *own])
    zero = scalar(proof.graph.constant(0, np.dtype(np.int32)))
    for axis in own:
        if axis is not None:
            start = starts[axis].along(spread) if axis in starts else zero
            result = _window(proof, result, batch + axis, start, sizes[axis])
    if equation.params["mode"] == _DROPS:
        fill = proof.graph.constant(
            equation.params["fill_value"], accumulator(equation.outputs[0].aval.dtype)
        )
        choose = partial(proof.graph.apply, "select")
        for axis, start in starts.items():
            inside = proof.map(partial(_at_most, proof, x.shape[axis] - sizes[axis]), start)
            result = proof.map(choose, inside.along(spread), scalar(fill), result)
    dropped = (*numbers.collapsed_slice_dims, *numbers.operand_batching_dims)
    offsets = (batch + axis for axis in range(rank) if axis not in dropped)
    batches, shape = iter(range(batch)), equation.outputs[0].aval.shape
    order = [
        next(offsets if axis in numbers.offset_dims else batches) for axis in range(len(shape))
    ]
    result = result.along(order)
    return Value(result.nodes, result.lanes, shape)


def _dynamic_slice(proof: Proof, equation: Equation, x: Value, *starts: Value) -> Value:
    for axis, size in enumerate(equation.params["slice_sizes"]):
        x = _window(proof, x, axis, starts[axis], size)
    return x


def _places(proof: Proof, start: Value, last: int) -> Sequence[int]:
    """The indices from 0 to `last` that `start` may be clamped to."""
    known = list(map(proof.graph.known, np.unique(start.nodes).tolist()))
    if any(index is None for index in known):
        return range(last + 1)
    return sorted({min(max(int(index), 0), last) for index in known})


def _lands(proof: Proof, drops: bool, index: int, place: int, last: int) -> int:
    """Whether `index` is `place`, once it is clamped unless it `drops`."""
    reaches = place <= np.iinfo(proof.graph.nodes[index].dtype).max
    if not reaches or (last == 0 and not drops):
        return proof.graph.constant(reaches, BOOL)
    test = "eq" if drops else {0: "le", last: "ge"}.get(place, "eq")
    return proof.graph.apply(test, index, proof.like(index, place))


def _update(
    proof: Proof, op: str | None, x: Value, update: Value, starts: dict[int, Value], drops: bool
) -> Value:
    """`x` with one window changed. All have its rank, and the starts size 1 along those axes."""
    graph, axes = proof.graph, list(starts)
    x, update = x.spelled(axes), update.spelled(axes)
    lasts = [x.shape[axis] - update.shape[axis] for axis in axes]
    places = [_places(proof, starts[axis], last) for axis, last in zip(axes, lasts, strict=True)]
    bounded([update.nodes.size, *map(len, places)])
    for corner in itertools.product(*places):

        def changed(old: int, new: int, *indices: int, corner: Sequence[int] = corner) -> int:
            tests = list(map(partial(_lands, proof, drops), indices, corner, lasts))
            if any(graph.known(test) is np.False_ for test in tests):
                return old
            unknown = [test for test in tests if graph.known(test) is None]
            here = proof.fold("bit_and", unknown or [graph.constant(True, BOOL)])
            return graph.apply(
                "select", here, old, new if op is None else graph.apply(op, old, new)
            )

        box: list[Any] = [slice(None)] * len(x.shape)
        for axis, place in zip(axes, corner, strict=True):
            box[axis] = slice(place, place + update.shape[axis])
        new = proof.map(changed, x.holding(x.nodes[tuple(box)], axes), update, *starts.values())
        sizes = [(x if axis in axes else new).nodes.shape[axis] for axis in range(len(x.shape))]
        nodes = np.broadcast_to(x.nodes, bounded(sizes)).copy()
        nodes[tuple(box)] = new.nodes
        x = Value(nodes, new.lanes, x.shape)
    return x


def _dynamic_update(
    proof: Proof, equation: Equation, x: Value, new: Value, *starts: Value
) -> Value:
    partial_axes = {axis: s for axis, s in enumerate(starts) if new.shape[axis] < x.shape[axis]}
    return _update(proof, None, x, new, partial_axes, drops=False)


def _scatter(
    op: str | None, proof: Proof, equation: Equation, x: Value, indices: Value, updates: Value
) -> Value:
    """It applies the windows in turn, but those along batching axes together."""
    numbers, rank = equation.params["dimension_numbers"], len(x.shape)
    if op is None and equation.params["update_jaxpr"] is not None:
        raise Unsupported("the combine has a `scatter` that applies a function")
    if 0 in updates.shape:
        return x
    shared = dict(
        zip(numbers.operand_batching_dims, numbers.scatter_indices_batching_dims, strict=True)
    )
    scattered = [a for a in range(len(updates.shape)) if a not in numbers.update_window_dims]
    listed = [axis for axis in range(len(scattered)) if axis not in shared.values()]
    windowed = [a for a in range(rank) if a not in (*shared, *numbers.inserted_window_dims)]
    # For each axis of `x`, that of `updates` which runs along it.
    along = dict(zip(windowed, numbers.update_window_dims, strict=True))
    along |= {axis: scattered[batch] for axis, batch in shared.items()}
    order = [along.get(axis) for axis in range(rank)]
    indices, updates = indices.spelled(listed), updates.spelled(scattered[axis] for axis in listed)
    bounded([x.nodes.size, *(indices.shape[axis] for axis in listed)])
    zero = scalar(proof.graph.constant(0, np.dtype(np.int32)))
    for places in itertools.product(*(range(indices.shape[axis]) for axis in listed)):
        index, update = indices, updates
        for axis, place in zip(listed, places, strict=True):
            index, update = _at(index, axis, place), _at(update, scattered[axis], place)
        update = update.along(order)
        starts = {axis: zero for axis in range(rank) if update.shape[axis] < x.shape[axis]}
        for axis, start in zip(
            numbers.scatter_dims_to_operand_dims, _components(index), strict=True
        ):
            starts[axis] = start.along([*map(shared.get, range(rank))])
        drops = equation.params["mode"] != lax.GatherScatterMode.CLIP
        x = _update(proof, op, x, update, starts, drops)
    return x


RULES: dict[str, Rule] = {
    "gather": _gather,
    "dynamic_slice": _dynamic_slice,
    "dynamic_update_slice": _dynamic_update,
    "scatter": partial(_scatter, None),
    **{f"scatter-{op}": partial(_scatter, op) for op in ("add", "sub", "mul", "min", "max")},
}

"""This module has the rules for gathers, scatters, dynamic slices and sorts.

A thread keeps its numbers in registers, which cannot be indexed. An index that is computed
therefore becomes a chain of selects among all the places that it might point to.
"""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
from jax import lax
from jax.extend.core import Jaxpr

from jaxgpu._scalar.ir import BOOL, CONSTANT, Unsupported
from jaxgpu._scalar.lowering.equations import Equation
from jaxgpu._scalar.lowering.independence import NodeArray, Proof, Rule, bounded, scalar
from jaxgpu._scalar.lowering.movement import vectorized

_MAX_SORTED = 8  # The comparisons of a sort grow with the square of its length.
_MAX_REPLAYED_SELECTS = 256  # This bounds the depth of a recursion.


def _components(indices: NodeArray) -> list[NodeArray]:
    """Unstacks the last axis of `indices`, which has one entry for each indexed axis."""
    nodes = indices.unrolled([-1]).nodes
    return [
        NodeArray(nodes[..., i], indices.labels[:-1], indices.shape[:-1])
        for i in range(nodes.shape[-1])
    ]


def _at(x: NodeArray, axis: int, index: int) -> NodeArray:
    return x.with_nodes(x.nodes.take([index], axis), [axis])


def _window(proof: Proof, x: NodeArray, axis: int, start: NodeArray, size: int) -> NodeArray:
    """Returns `size` indices of `x` from `start`, which is clamped and has size 1 along `axis`."""
    if size == x.shape[axis]:
        return x
    nodes, count = x.unrolled([axis]).nodes, x.shape[axis] - size + 1
    bounded([count, size])
    options = [x.with_nodes(nodes.take(range(i, i + size), axis), [axis]) for i in range(count)]
    indices = {index: _unwrapped(proof, index) for index in np.unique(start.nodes).tolist()}
    limit = min(len(indices) * (count - 1), _MAX_REPLAYED_SELECTS)
    if not _selects_among_places(proof, indices.values(), limit):
        return proof.map(lambda index, *cases: proof.pick(index, cases), start, *options)

    # The selects that made the indices, such as the row swaps of `lu`, move the numbers instead.
    @cache
    def replayed(index: int, *cases: int) -> int:
        if not (operands := proof.graph.nodes[index].operands):
            return proof.pick(index, cases)
        return proof.graph.apply(
            "select", operands[0], *(replayed(i, *cases) for i in operands[1:])
        )

    return proof.map(lambda index, *cases: replayed(indices[index], *cases), start, *options)


def _unwrapped(proof: Proof, index: int) -> int:
    """Returns `i` for `where(i < 0, ..., i)`, which is how JAX wraps a negative index."""
    node = proof.graph.nodes[index]
    if node.op == "select":
        test, plain = proof.graph.nodes[node.operands[0]], node.operands[1]
        if test.op == "lt" and test.operands == (plain, proof.constant_like(plain, 0)):
            return plain
    return index


def _selects_among_places(proof: Proof, indices: Iterable[int], limit: int) -> bool:
    """Returns whether at most `limit` selects make the indices, from constants of 0 or more."""
    pending, selects = list(indices), set[int]()
    while pending and len(selects) <= limit:
        node = proof.graph.nodes[index := pending.pop()]
        if node.op == "select":
            pending += () if index in selects else node.operands[1:]
            selects.add(index)
        elif node.op != CONSTANT or node.number < 0:
            return False
    return len(selects) <= limit


def _in_bounds(proof: Proof, last: int, index: int) -> int:
    """Returns a node that is true where 0 <= index <= last."""
    apply, highest = proof.graph.apply, np.iinfo(proof.graph.nodes[index].dtype).max
    below = apply("le", index, proof.constant_like(index, min(last, highest)))
    return apply("bit_and", apply("ge", index, proof.constant_like(index, 0)), below)


def _iota_axis(proof: Proof, start: NodeArray, size: int) -> int | None:
    """Returns the independent axis of that size along which `start` is an iota, if there is one."""
    first, *others = np.unique(start.nodes).tolist()
    if others or first not in proof.iotas:
        return None
    root = proof.root(proof.iotas[first])
    for axis, label in enumerate(start.labels):
        if label is not None and proof.root(label) == root and start.shape[axis] == size:
            return axis
    return None


def _batch_by_iotas(
    proof: Proof,
    x: NodeArray,
    starts: Mapping[int, NodeArray],
    collapsed: Iterable[int],
    shared: Mapping[int, int],
) -> dict[int, int]:
    """Adds to `shared`, which maps each batching axis of `x` to an axis of the indices.

    An axis that an iota indexes, as in `x[arange(n)[:, None], i]`, is in effect a batching axis.
    """
    shared = dict(shared)
    for axis in starts.keys() & collapsed:
        iota_axis = _iota_axis(proof, starts[axis], x.shape[axis])
        if iota_axis is not None and iota_axis not in shared.values():
            shared[axis] = iota_axis
    return shared


def _gather(
    proof: Proof,
    equation: Equation,
    x: NodeArray,
    indices: NodeArray,
    *,
    dimension_numbers: lax.GatherDimensionNumbers,
    slice_sizes: Sequence[int],
    mode: lax.GatherScatterMode,
    fill_value: Any,
) -> NodeArray:
    """Lowers a gather, in an array that has the batch axes of `indices` and then those of `x`."""
    numbers, sizes = dimension_numbers, slice_sizes
    starts = dict(zip(numbers.start_index_map, _components(indices), strict=True))
    pairs = zip(numbers.operand_batching_dims, numbers.start_indices_batching_dims, strict=True)
    shared = _batch_by_iotas(proof, x, starts, numbers.collapsed_slice_dims, dict(pairs))
    starts = {axis: start for axis, start in starts.items() if axis not in shared}
    sources = {index_axis: axis for axis, index_axis in shared.items()}
    batch, rank = len(indices.shape) - 1, len(x.shape)
    own = [None if axis in shared else axis for axis in range(rank)]
    spread = [*range(batch), *[None] * rank]
    result = x.along([*map(sources.get, range(batch)), *own])
    zero = scalar(proof.graph.constant(0, np.dtype(np.int32)))
    for axis in range(rank):
        if own[axis] is not None:
            start = starts[axis].along(spread) if axis in starts else zero
            result = _window(proof, result, batch + axis, start, sizes[axis])
    if mode == lax.GatherScatterMode.FILL_OR_DROP:
        fill = proof.graph.constant(fill_value, equation.node_dtype)
        choose = partial(proof.graph.apply, "select")
        for axis, start in starts.items():
            inside = proof.map(partial(_in_bounds, proof, x.shape[axis] - sizes[axis]), start)
            result = proof.map(choose, inside.along(spread), scalar(fill), result)
    dropped = (*numbers.collapsed_slice_dims, *numbers.operand_batching_dims)
    offsets = (batch + axis for axis in range(rank) if axis not in dropped)
    batches, shape = iter(range(batch)), equation.outputs[0].aval.shape
    order = [
        next(offsets if axis in numbers.offset_dims else batches) for axis in range(len(shape))
    ]
    result = result.along(order)
    return NodeArray(result.nodes, result.labels, shape)


def _dynamic_slice(
    proof: Proof, equation: Equation, x: NodeArray, *starts: NodeArray, slice_sizes: Sequence[int]
) -> NodeArray:
    for axis, size in enumerate(slice_sizes):
        x = _window(proof, x, axis, starts[axis], size)
    return x


def _places(proof: Proof, start: NodeArray, last: int) -> Sequence[int]:
    """Returns the indices from 0 to `last` that `start` may equal once it is clamped."""
    known = list(map(proof.graph.known, np.unique(start.nodes).tolist()))
    if any(index is None for index in known):
        return range(last + 1)
    return sorted({min(max(int(index), 0), last) for index in known})


def _points_to(proof: Proof, drops: bool, index: int, place: int, last: int) -> int:
    """Returns a node that is true where `index` points to `place`.

    An index outside 0 to `last` points nowhere if `drops` is set, and is clamped otherwise.
    """
    reaches = place <= np.iinfo(proof.graph.nodes[index].dtype).max
    if not reaches or (last == 0 and not drops):
        return proof.graph.constant(reaches, BOOL)
    test = "eq" if drops else {0: "le", last: "ge"}.get(place, "eq")
    return proof.graph.apply(test, index, proof.constant_like(index, place))


def _update(
    proof: Proof,
    op: str | None,
    x: NodeArray,
    update: NodeArray,
    starts: dict[int, NodeArray],
    drops: bool,
) -> NodeArray:
    """Returns `x` with one window replaced by `update`, or merged with it by the operation `op`.

    `starts` gives the window's first index along some axes, and has size 1 along those axes. Each
    start is a scalar or has the rank of `x`, as `update` does.
    """
    graph, axes = proof.graph, list(starts)
    x, update = x.unrolled(axes), update.unrolled(axes)
    lasts = [x.shape[axis] - update.shape[axis] for axis in axes]
    places = [_places(proof, starts[axis], last) for axis, last in zip(axes, lasts, strict=True)]
    bounded([update.nodes.size, *map(len, places)])
    for corner in itertools.product(*places):

        def changed(old: int, new: int, *indices: int, corner: Sequence[int] = corner) -> int:
            tests = list(map(partial(_points_to, proof, drops), indices, corner, lasts))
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
        new = proof.map(changed, x.with_nodes(x.nodes[tuple(box)], axes), update, *starts.values())
        sizes = [(x if axis in axes else new).nodes.shape[axis] for axis in range(len(x.shape))]
        nodes = np.broadcast_to(x.nodes, bounded(sizes)).copy()
        nodes[tuple(box)] = new.nodes
        x = NodeArray(nodes, new.labels, x.shape)
    return x


def _dynamic_update(
    proof: Proof, equation: Equation, x: NodeArray, new: NodeArray, *starts: NodeArray
) -> NodeArray:
    partial_axes = {axis: s for axis, s in enumerate(starts) if new.shape[axis] < x.shape[axis]}
    return _update(proof, None, x, new, partial_axes, drops=False)


def _scatter(
    op: str | None,
    proof: Proof,
    equation: Equation,
    x: NodeArray,
    indices: NodeArray,
    updates: NodeArray,
    *,
    dimension_numbers: lax.ScatterDimensionNumbers,
    mode: lax.GatherScatterMode,
    update_jaxpr: Jaxpr | None,
) -> NodeArray:
    """Lowers a scatter one window at a time, except that windows along batching axes go at once."""
    numbers, rank = dimension_numbers, len(x.shape)
    if op is None and update_jaxpr is not None:
        raise Unsupported("the function has a `scatter` that applies a function")
    if 0 in updates.shape:
        return x
    indexed, collapsed = numbers.scatter_dims_to_operand_dims, numbers.inserted_window_dims
    starts = dict(zip(indexed, _components(indices), strict=True))
    pairs = zip(numbers.operand_batching_dims, numbers.scatter_indices_batching_dims, strict=True)
    shared = _batch_by_iotas(proof, x, starts, collapsed, dict(pairs))
    scattered = [a for a in range(len(updates.shape)) if a not in numbers.update_window_dims]
    listed = [axis for axis in range(len(scattered)) if axis not in shared.values()]
    windowed = [a for a in range(rank) if a not in (*shared, *collapsed)]
    # This maps an axis of `x` to the axis of `updates` that runs along it.
    along = dict(zip(windowed, numbers.update_window_dims, strict=True))
    along |= {axis: scattered[batch] for axis, batch in shared.items()}
    order = [along.get(axis) for axis in range(rank)]
    indices = indices.unrolled(listed)
    updates = updates.unrolled(scattered[axis] for axis in listed)
    bounded([x.nodes.size, *(indices.shape[axis] for axis in listed)])
    zero = scalar(proof.graph.constant(0, np.dtype(np.int32)))
    for places in itertools.product(*(range(indices.shape[axis]) for axis in listed)):
        index, update = indices, updates
        for axis, place in zip(listed, places, strict=True):
            index, update = _at(index, axis, place), _at(update, scattered[axis], place)
        update = update.along(order)
        starts = {axis: zero for axis in range(rank) if update.shape[axis] < x.shape[axis]}
        for axis, start in zip(indexed, _components(index), strict=True):
            if axis not in shared:
                starts[axis] = start.along([*map(shared.get, range(rank))])
        x = _update(proof, op, x, update, starts, drops=mode != lax.GatherScatterMode.CLIP)
    return x


def _precedes(proof: Proof, x: int, y: int) -> int:
    """Compares in JAX's order for sorts, in which zeros are equal and every NaN comes last."""
    apply, kind = proof.graph.apply, proof.graph.nodes[x].dtype.kind
    if kind == "c":
        return _keys_precede(proof, *([apply("real", z), apply("imag", z)] for z in (x, y)))
    if kind == "f":
        return apply("bit_and", apply("bit_not", apply("ge", x, y)), apply("eq", x, x))
    return apply("lt", x, y)


def _keys_precede(proof: Proof, xs: Sequence[int], ys: Sequence[int]) -> int:
    """Compares two lists of keys lexicographically."""
    apply, first = proof.graph.apply, _precedes(proof, xs[0], ys[0])
    if len(xs) == 1:
        return first
    may_tie = apply("bit_not", _precedes(proof, ys[0], xs[0]))
    return apply("bit_or", first, apply("bit_and", may_tie, _keys_precede(proof, xs[1:], ys[1:])))


def _sort(
    proof: Proof, equation: Equation, *operands: NodeArray, dimension: int, num_keys: int
) -> list[NodeArray]:
    """Lowers an odd-even transposition sort, which is stable because it swaps only neighbours."""
    length, rank = operands[0].shape[dimension], len(operands[0].shape)
    if length > _MAX_SORTED:
        raise Unsupported(f"the function calls `sort` on more than {_MAX_SORTED} numbers")

    def network(*lists: list[int]) -> list[tuple[int, ...]]:
        records = list(zip(*lists, strict=True))
        for phase in range(length):
            for i in range(phase % 2, length - 1, 2):
                x, y = records[i : i + 2]
                swaps = _keys_precede(proof, y[:num_keys], x[:num_keys])
                choose = partial(proof.graph.apply, "select", swaps)
                records[i : i + 2] = tuple(map(choose, x, y)), tuple(map(choose, y, x))
        return list(zip(*records, strict=True))

    axes = [*range(dimension), *range(dimension + 1, rank), dimension]
    results = vectorized(proof, network, [x.along(axes) for x in operands], [1] * len(operands))
    return [x.along(np.argsort(axes).tolist()) for x in results]


RULES: dict[str, Rule] = {
    "sort": _sort,
    "lt_to": lambda proof, _, x, y: proof.map(partial(_precedes, proof), x, y),
    "le_to": lambda proof, _, x, y: proof.map(
        lambda a, b: proof.graph.apply("bit_not", _precedes(proof, b, a)), x, y
    ),
    "gather": _gather,
    "dynamic_slice": _dynamic_slice,
    "dynamic_update_slice": _dynamic_update,
    "scatter": partial(_scatter, None),
    **{f"scatter-{op}": partial(_scatter, op) for op in ("add", "sub", "mul", "min", "max")},
}

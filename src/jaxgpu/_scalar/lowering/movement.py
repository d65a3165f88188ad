"""This module has the rules for operations that move numbers to fixed places, and add no nodes."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jaxgpu._scalar.lowering.equations import Equation
from jaxgpu._scalar.lowering.independence import Label, NodeArray, Proof, Rule, bounded

_IDENTITIES = (
    *("copy", "name", "optimization_barrier"),
    *("pvary", "reshard", "sharding_constraint"),
)


def _broadcast(
    proof: Proof,
    equation: Equation,
    x: NodeArray,
    *,
    shape: Sequence[int],
    broadcast_dimensions: Sequence[int],
) -> NodeArray:
    places = broadcast_dimensions
    axes = [places.index(axis) if axis in places else None for axis in range(len(shape))]
    return dataclasses.replace(x.along(axes), shape=tuple(shape))


def _without(x: NodeArray, axes: Sequence[int]) -> NodeArray:
    return x.along([axis for axis in range(len(x.shape)) if axis not in axes])


def surviving_axes(old: Sequence[int], new: Sequence[int]) -> list[int | None]:
    """Returns the old axis that each new axis of a reshape is, or None if it is not one of them.

    An axis survives if it keeps its size, and the axes before it keep the product of their sizes.
    """
    before, after = ([(math.prod(s[:axis]), n) for axis, n in enumerate(s)] for s in (old, new))
    return [before.index(key) if key in before else None for key in after]


def _reshape(
    proof: Proof, equation: Equation, x: NodeArray, *, dimensions: Sequence[int] | None
) -> NodeArray:
    if dimensions is not None:
        x = x.along(dimensions)
    shape = equation.outputs[0].aval.shape
    survivors = surviving_axes(x.shape, shape)
    x = x.unrolled(axis for axis in range(len(x.shape)) if axis not in survivors)
    sizes = [
        n if axis is None else x.nodes.shape[axis] for n, axis in zip(shape, survivors, strict=True)
    ]
    labels: list[Label] = [None if axis is None else x.labels[axis] for axis in survivors]
    return NodeArray(x.nodes.reshape(sizes), tuple(labels), shape)


def _cut(x: NodeArray, axis: int, start: int, stop: int, stride: int = 1) -> NodeArray:
    if (start, stop, stride) == (0, x.shape[axis], 1):
        return x
    return x.with_nodes(x.unrolled([axis]).nodes.take(range(start, stop, stride), axis), [axis])


def _slice(
    proof: Proof,
    equation: Equation,
    x: NodeArray,
    *,
    start_indices: Sequence[int],
    limit_indices: Sequence[int],
    strides: Sequence[int] | None,
) -> NodeArray:
    strides = strides or [1] * len(x.shape)
    for axis, bounds in enumerate(zip(start_indices, limit_indices, strides, strict=True)):
        x = _cut(x, axis, *bounds)
    return x


def _split(
    proof: Proof, equation: Equation, x: NodeArray, *, axis: int, sizes: Sequence[int]
) -> list[NodeArray]:
    ends = np.cumsum([0, *sizes]).tolist()
    return [_cut(x, axis, start, stop) for start, stop in itertools.pairwise(ends)]


def slices_of(x: NodeArray, axis: int) -> list[NodeArray]:
    """Returns the slices of size 1 along `axis`, and so mixes that axis."""
    x = x.unrolled([axis])
    return [_cut(x, axis, i, i + 1) for i in range(x.shape[axis])]


def _unstack(proof: Proof, equation: Equation, x: NodeArray, *, axis: int) -> list[NodeArray]:
    return [_without(piece, [axis]) for piece in slices_of(x, axis)]


def concatenated(proof: Proof, pieces: Sequence[NodeArray], axis: int) -> NodeArray:
    pieces = [piece for piece in pieces if piece.shape[axis]]
    if len(pieces) == 1:
        return pieces[0]
    pieces = [piece.unrolled([axis]) for piece in pieces]
    labels = proof.paired(pieces)
    sizes = np.max([piece.nodes.shape for piece in pieces], axis=0).tolist()
    nodes = [
        np.broadcast_to(piece.nodes, [*sizes[:axis], piece.shape[axis], *sizes[axis + 1 :]])
        for piece in pieces
    ]
    bounded([sum(each.size for each in nodes)])
    return dataclasses.replace(pieces[0], labels=labels).with_nodes(
        np.concatenate(nodes, axis), [axis]
    )


def vectorized(
    proof: Proof,
    function: Callable[..., Sequence[Any]],
    operands: Sequence[NodeArray],
    ranks: Sequence[int],
) -> list[NodeArray]:
    """Maps a function of nested lists of nodes over a batch, as `np.vectorize` with a signature.

    The function takes the last `ranks` axes of each operand, and so mixes them. The other axes
    broadcast together, and come first in each of the results.
    """
    cores, places, results = [], [], []
    for x, rank in zip(operands, ranks, strict=True):
        nodes = x.unrolled(range(-rank, 0)).nodes
        cores.append(nodes.reshape(-1, *x.shape[-rank:]))
        indices = np.arange(len(cores[-1])).reshape(nodes.shape[:-rank])
        places.append(NodeArray(indices, x.labels[:-rank], x.shape[:-rank]))

    def call(*indices: int) -> int:
        results.append(function(*(x[i].tolist() for x, i in zip(cores, indices, strict=True))))
        return len(results) - 1

    batch = proof.map(call, *places)
    return [
        NodeArray(x[batch.nodes], batch.labels + (None,) * (x.ndim - 1), batch.shape + x.shape[1:])
        for x in map(np.array, zip(*results, strict=True))
    ]


def _stack(proof: Proof, equation: Equation, *pieces: NodeArray, axis: int) -> NodeArray:
    rank = len(pieces[0].shape)
    return concatenated(
        proof, [x.along([*range(axis), None, *range(axis, rank)]) for x in pieces], axis
    )


def _tile(proof: Proof, equation: Equation, x: NodeArray, *, reps: Sequence[int]) -> NodeArray:
    for axis, count in enumerate(reps):
        if x.shape[axis] == 1:
            x = dataclasses.replace(x, shape=(*x.shape[:axis], count, *x.shape[axis + 1 :]))
        else:
            bounded([count])
            x = concatenated(proof, [x] * count, axis)
    return x


def _reverse(
    proof: Proof, equation: Equation, x: NodeArray, *, dimensions: tuple[int, ...]
) -> NodeArray:
    return x.with_nodes(np.flip(x.unrolled(dimensions).nodes, dimensions))


def _pad(
    proof: Proof,
    equation: Equation,
    x: NodeArray,
    filler: NodeArray,
    *,
    padding_config: Sequence[tuple[int, int, int]],
) -> NodeArray:
    shape = equation.outputs[0].aval.shape
    for axis, (low, high, between) in enumerate(padding_config):
        if low or high or between:
            nodes = np.moveaxis(x.unrolled([axis]).nodes, axis, 0)
            padded = np.full(bounded([shape[axis], *nodes.shape[1:]]), filler.nodes)
            places = low + (between + 1) * np.arange(len(nodes))
            inside = (places >= 0) & (places < len(padded))
            padded[places[inside]] = nodes[inside]
            x = x.with_nodes(np.moveaxis(padded, 0, axis), [axis])
    return x


RULES: dict[str, Rule] = {
    **dict.fromkeys(_IDENTITIES, lambda proof, equation, *inputs: list(inputs)),
    "broadcast_in_dim": _broadcast,
    "transpose": lambda proof, equation, x, *, permutation: x.along(permutation),
    "squeeze": lambda proof, equation, x, *, dimensions: _without(x, dimensions),
    "reshape": _reshape,
    "slice": _slice,
    "split": _split,
    "unstack": _unstack,
    "concatenate": lambda proof, equation, *xs, dimension: concatenated(proof, xs, dimension),
    "stack": _stack,
    "tile": _tile,
    "rev": _reverse,
    "pad": _pad,
}

"""How JAX's operations that only move numbers about, to fixed places, rearrange nodes."""

import dataclasses
import itertools
import math
from collections.abc import Sequence

import numpy as np

from jaxgpu._scalar.lowering.arithmetic import Rule
from jaxgpu._scalar.lowering.equations import Equation
from jaxgpu._scalar.lowering.independence import Lane, Proof, Value, bounded

_IDENTITIES = (
    *("copy", "name", "optimization_barrier"),
    *("pvary", "reshard", "sharding_constraint"),
)


def _broadcast(proof: Proof, equation: Equation, x: Value) -> Value:
    shape, places = tuple(equation.params["shape"]), equation.params["broadcast_dimensions"]
    axes = [places.index(axis) if axis in places else None for axis in range(len(shape))]
    return dataclasses.replace(x.along(axes), shape=shape)


def _without(x: Value, axes: Sequence[int]) -> Value:
    return x.along([axis for axis in range(len(x.shape)) if axis not in axes])


def surviving_axes(old: Sequence[int], new: Sequence[int]) -> list[int | None]:
    """For each axis after a reshape, the old one of its size with as many elements before it."""
    before, after = ([(math.prod(s[:axis]), n) for axis, n in enumerate(s)] for s in (old, new))
    return [before.index(key) if key in before else None for key in after]


def _reshape(proof: Proof, equation: Equation, x: Value) -> Value:
    if (order := equation.params["dimensions"]) is not None:
        x = x.along(order)
    shape = equation.outputs[0].aval.shape
    survivors = surviving_axes(x.shape, shape)
    x = x.spelled(axis for axis in range(len(x.shape)) if axis not in survivors)
    sizes = [
        n if axis is None else x.nodes.shape[axis] for n, axis in zip(shape, survivors, strict=True)
    ]
    lanes: list[Lane] = [None if axis is None else x.lanes[axis] for axis in survivors]
    return Value(x.nodes.reshape(sizes), tuple(lanes), shape)


def _cut(x: Value, axis: int, start: int, stop: int, stride: int = 1) -> Value:
    if (start, stop, stride) == (0, x.shape[axis], 1):
        return x
    return x.holding(x.spelled([axis]).nodes.take(range(start, stop, stride), axis), [axis])


def _slice(proof: Proof, equation: Equation, x: Value) -> Value:
    starts, stops = equation.params["start_indices"], equation.params["limit_indices"]
    strides = equation.params["strides"] or [1] * len(starts)
    for axis, bounds in enumerate(zip(starts, stops, strides, strict=True)):
        x = _cut(x, axis, *bounds)
    return x


def _split(proof: Proof, equation: Equation, x: Value) -> list[Value]:
    axis, ends = equation.params["axis"], np.cumsum([0, *equation.params["sizes"]]).tolist()
    return [_cut(x, axis, start, stop) for start, stop in itertools.pairwise(ends)]


def steps_of(x: Value, axis: int) -> list[Value]:
    """Its slices of size 1 along `axis`, which therefore cannot be a lane."""
    x = x.spelled([axis])
    return [_cut(x, axis, i, i + 1) for i in range(x.shape[axis])]


def _unstack(proof: Proof, equation: Equation, x: Value) -> list[Value]:
    axis = equation.params["axis"]
    return [_without(step, [axis]) for step in steps_of(x, axis)]


def joined(proof: Proof, pieces: Sequence[Value], axis: int) -> Value:
    pieces = [piece for piece in pieces if piece.shape[axis]]
    if len(pieces) == 1:
        return pieces[0]
    pieces = [piece.spelled([axis]) for piece in pieces]
    lanes = proof.paired(pieces)
    sizes = np.max([piece.nodes.shape for piece in pieces], axis=0).tolist()
    blocks = [
        np.broadcast_to(piece.nodes, [*sizes[:axis], piece.shape[axis], *sizes[axis + 1 :]])
        for piece in pieces
    ]
    bounded([sum(block.size for block in blocks)])
    return dataclasses.replace(pieces[0], lanes=lanes).holding(np.concatenate(blocks, axis), [axis])


def _stack(proof: Proof, equation: Equation, *pieces: Value) -> Value:
    axis, rank = equation.params["axis"], len(pieces[0].shape)
    return joined(proof, [x.along([*range(axis), None, *range(axis, rank)]) for x in pieces], axis)


def _tile(proof: Proof, equation: Equation, x: Value) -> Value:
    for axis, count in enumerate(equation.params["reps"]):
        if x.shape[axis] == 1:
            x = dataclasses.replace(x, shape=(*x.shape[:axis], count, *x.shape[axis + 1 :]))
        else:
            bounded([count])
            x = joined(proof, [x] * count, axis)
    return x


def _reverse(proof: Proof, equation: Equation, x: Value) -> Value:
    axes = equation.params["dimensions"]
    return x.holding(np.flip(x.spelled(axes).nodes, axes))


def _pad(proof: Proof, equation: Equation, x: Value, filler: Value) -> Value:
    shape = equation.outputs[0].aval.shape
    for axis, (low, high, between) in enumerate(equation.params["padding_config"]):
        if low or high or between:
            nodes = np.moveaxis(x.spelled([axis]).nodes, axis, 0)
            padded = np.full(bounded([shape[axis], *nodes.shape[1:]]), filler.nodes)
            places = low + (between + 1) * np.arange(len(nodes))
            inside = (places >= 0) & (places < len(padded))
            padded[places[inside]] = nodes[inside]
            x = x.holding(np.moveaxis(padded, 0, axis), [axis])
    return x


RULES: dict[str, Rule] = {
    **dict.fromkeys(_IDENTITIES, lambda proof, equation, *inputs: list(inputs)),
    "broadcast_in_dim": _broadcast,
    "transpose": lambda proof, equation, x: x.along(equation.params["permutation"]),
    "squeeze": lambda proof, equation, x: _without(x, equation.params["dimensions"]),
    "reshape": _reshape,
    "slice": _slice,
    "split": _split,
    "unstack": _unstack,
    "concatenate": lambda proof, equation, *xs: joined(proof, xs, equation.params["dimension"]),
    "stack": _stack,
    "tile": _tile,
    "rev": _reverse,
    "pad": _pad,
}

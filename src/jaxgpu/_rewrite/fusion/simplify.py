"""This module rewrites the ways in which JAX moves data into the few that fusion works with.

Splits become slices, and stacks become concatenations. A roll becomes one equation, both as
`jnp.roll` writes it and as JAX transposes that. A slice goes to the array that holds its elements.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from jax.extend.core import JaxprEqn, primitives

from jaxgpu._rewrite.fusion.code import Code, is_filled, size_of
from jaxgpu._rewrite.fusion.overlap_add import overlap_add
from jaxgpu._scalar.arrays import pull
from jaxgpu._scalar.arrays.pull import Place, Puller, shape_of
from jaxgpu._scalar.arrays.roll import ROLL
from jaxgpu._scalar.ir import Unsupported


class Box(NamedTuple):
    """A Box is the part of an array from `starts` up to `limits`."""

    starts: tuple[int, ...]
    limits: tuple[int, ...]

    @classmethod
    def of(cls, starts: Sequence[int], shape: Sequence[int]) -> "Box":
        limits = (start + size for start, size in zip(starts, shape, strict=True))
        return cls(tuple(map(int, starts)), tuple(map(int, limits)))

    @classmethod
    def along(cls, shape: Sequence[int], axis: int, start: int, limit: int) -> "Box":
        starts = [start * (i == axis) for i in range(len(shape))]
        return cls.of(starts, [*shape[:axis], limit - start, *shape[axis + 1 :]])

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(limit - start for start, limit in zip(*self, strict=True))

    def holds(self, other: "Box") -> bool:
        return all(a <= c and d <= b for a, b, c, d in zip(*self, *other, strict=True))

    def misses(self, other: "Box") -> bool:
        return any(b <= c or d <= a for a, b, c, d in zip(*self, *other, strict=True))

    def seen_from(self, other: "Box") -> "Box":
        return Box.of([a - b for a, b in zip(self.starts, other.starts, strict=True)], self.shape)


def simplified(code: Code) -> Code:
    return code.rewritten(
        lambda new, _, equation: _RULES.get(equation.primitive.name, _keep)(new, equation)
    )


def box_of(code: Code, equation: JaxprEqn) -> Box | None:
    """Returns the box that a slice takes, that a pad surrounds or that an update replaces.

    It returns None if that is no box, or is not known until the program runs.
    """
    name, params = equation.primitive.name, equation.params
    if name == "slice":
        is_dense = all(stride == 1 for _, stride in pull.slice_steps(equation))
        return Box.of(params["start_indices"], shape_of(equation.outvars[0])) if is_dense else None
    if name == "pad":
        edges = params["padding_config"]
        is_dense = all(min(low, high) >= 0 and not between for low, high, between in edges)
        return (
            Box.of([low for low, *_ in edges], shape_of(equation.invars[0])) if is_dense else None
        )
    if not pull.can_pull(equation):
        return None
    puller = Puller(code.pullable_producer, {})
    try:
        window = pull.window_of(puller, equation, Place((), puller.graph.true))
    except Unsupported:
        return None
    starts = list(map(puller.graph.known, window.starts))
    is_known = window.exists == puller.graph.true and None not in starts
    return Box.of(starts, window.shape) if is_known else None


def sliced(code: Code, like: JaxprEqn, x: Any, box: Box) -> Any:
    """Returns a box of an array, which it takes from an earlier array where that holds the box."""
    if box.shape == shape_of(x):
        return x
    source = code.producer(x, "slice", "pad", *pull.UPDATES)
    if source and not any(x.aval.sharding.spec) and (other := box_of(code, source)):
        name, earlier = source.primitive.name, source.invars[0]
        if name == "slice":
            starts = [a + b for a, b in zip(box.starts, other.starts, strict=True)]
            return sliced(code, like, earlier, Box.of(starts, box.shape))
        if name == "pad" and other.holds(box):
            return sliced(code, like, earlier, box.seen_from(other))
        if name != "pad" and other.misses(box):
            return sliced(code, like, earlier, box)
    params = {"start_indices": box.starts, "limit_indices": box.limits, "strides": None}
    return code.add(like, primitives.slice_p, [x], x.aval.update(shape=box.shape), **params)


def rolled(code: Code, like: JaxprEqn, x: Any, axis: int, shift: int) -> Any:
    size = shape_of(x)[axis] if size_of(x) > 1 else 1
    return code.add(like, ROLL, [x], x.aval, axis=axis, shift=shift % size) if shift % size else x


def _keep(code: Code, equation: JaxprEqn) -> None:
    return None


def _slice(code: Code, equation: JaxprEqn) -> Any:
    box = box_of(code, equation)
    return box and [sliced(code, equation, equation.invars[0], box)]


def _pad(code: Code, equation: JaxprEqn) -> Any:
    """Replaces a pad that only crops, as the transpose of a pad does."""
    (x, _), edges = list[Any](equation.invars), equation.params["padding_config"]
    if any(x.aval.sharding.spec) or any(max(each) > 0 for each in edges):
        return None
    box = Box.of([-low for low, *_ in edges], shape_of(equation.outvars[0]))
    return [sliced(code, equation, x, box)] if size_of(equation.outvars[0]) else None


def _window(code: Code, equation: JaxprEqn) -> Any:
    """Replaces a gather or a dynamic slice of one window, whose place is known."""
    (x, *_), (y,) = list[Any](equation.invars), equation.outvars
    if any(x.aval.sharding.spec) or not (pull.has_one_window(equation) and size_of(y)):
        return None
    box = box_of(code, equation)
    return box and [code.reshaped(equation, sliced(code, equation, x, box), shape_of(y))]


def _parts(code: Code, equation: JaxprEqn) -> Any:
    """Replaces a split, or an unstack."""
    (x,), axis = equation.invars, equation.params["axis"]
    sizes = equation.params.get("sizes", [1] * len(equation.outvars))
    edges = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    parts = (sliced(code, equation, x, Box.along(shape_of(x), axis, *ends)) for ends in edges)
    pairs = zip(parts, equation.outvars, strict=True)
    return [code.reshaped(equation, part, shape_of(y)) for part, y in pairs]


def _stack(code: Code, equation: JaxprEqn) -> Any:
    axis, (y,) = equation.params["axis"], equation.outvars
    shape = Box.along(shape_of(y), axis, 0, 1).shape
    return _joined(
        code, equation, [code.reshaped(equation, x, shape) for x in equation.invars], axis
    )


def _concatenate(code: Code, equation: JaxprEqn) -> Any:
    return _joined(code, equation, equation.invars, int(equation.params["dimension"]))


def _joined(code: Code, equation: JaxprEqn, parts: Sequence[Any], axis: int) -> Any:
    """Returns a concatenation, which is a roll if it swaps the two parts of one array."""
    (y,) = equation.outvars
    parts = [x for x in parts if size_of(x)] or parts
    if len(parts) == 1 and parts[0].aval == y.aval:
        return parts
    match [code.producer(x, "slice") for x in parts]:
        case [JaxprEqn() as tail, JaxprEqn() as head] if tail.invars[0] is head.invars[0]:
            x, shift = tail.invars[0], shape_of(parts[0])[axis]
            if (first := box_of(code, head)) and (second := box_of(code, tail)):
                # The two may be cut from a larger array, as a slice of a slice is.
                whole = Box.of(first.starts, shape_of(y))
                end = Box.along(whole.shape, axis, first.shape[axis], whole.shape[axis])
                if second.seen_from(whole) == end:
                    return [rolled(code, equation, sliced(code, equation, x, whole), axis, shift)]
    return [code.add(equation, primitives.concatenate_p, parts, y.aval, dimension=axis)]


def _add(code: Code, equation: JaxprEqn) -> Any:
    """Replaces the sum of two arrays that are padded with zeros so as to lie end to end."""
    shape, found = shape_of(equation.outvars[0]), []
    for x in equation.invars:
        pad = code.producer(x, "pad")
        if not (pad and is_filled(code, pad.invars[1], 0) and (box := box_of(code, pad))):
            return None
        found.append((box, pad.invars[0]))
    (first, head), (second, tail) = sorted(found, key=lambda each: each[0])
    for axis, size in enumerate(shape):
        middle = first.limits[axis]
        if [first, second] == [
            Box.along(shape, axis, *ends) for ends in [(0, middle), (middle, size)]
        ]:
            return _joined(code, equation, [head, tail], axis)
    return None


def _copy(code: Code, equation: JaxprEqn) -> Any:
    return code.producer(equation.invars[0]) and equation.invars


_RULES: dict[str, Callable[[Code, JaxprEqn], Any]] = {
    "slice": _slice,
    "pad": _pad,
    "gather": _window,
    "dynamic_slice": _window,
    "split": _parts,
    "unstack": _parts,
    "stack": _stack,
    "concatenate": _concatenate,
    "add_any": _add,
    "copy": _copy,
    "scatter-add": overlap_add,
}

REPLACED = frozenset({"split", "unstack", "stack", "scatter-add"})
"""Fused code cannot hold these primitives in general, but they may simplify into others."""

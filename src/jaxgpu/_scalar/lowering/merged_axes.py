"""This module says what an equation does to axes that a reshape has merged.

Flattening can then repeat the equation with those axes apart, so that they stay independent.
"""

import itertools
import math
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

_Factors: TypeAlias = list[tuple[int, ...]]
"""For each axis of an array, these are the sizes of the axes that were merged into it."""
_Unmerged: TypeAlias = tuple[Mapping[str, Any], _Factors] | None
"""These are an equation's parameters and its result's factors, if its axes can stay apart."""


def factors_of(shape: Sequence[int], unmerged: Sequence[int]) -> _Factors | None:
    """Returns how adjacent axes of `unmerged` merge into `shape`, or None if they do not."""
    sizes, factors = [n for n in unmerged if n > 1], []
    for size in shape:
        count = sum(product <= size for product in itertools.accumulate(sizes, operator.mul))
        factors.append(tuple(sizes[:count]) or (1,))
        sizes = sizes[count:]
    return factors if list(map(math.prod, factors)) == list(shape) else None


def joined(lists: Iterable[Iterable[int]]) -> tuple[int, ...]:
    return tuple(itertools.chain.from_iterable(lists))


def _unmerged_axes(factors: _Factors, axes: Iterable[int]) -> tuple[int, ...]:
    starts = [0, *itertools.accumulate(map(len, factors))]
    return joined(range(starts[axis], starts[axis + 1]) for axis in axes)


def _unmerged_transpose(params: Mapping[str, Any], x: _Factors) -> _Unmerged:
    order = params["permutation"]
    return {"permutation": _unmerged_axes(x, order)}, [x[axis] for axis in order]


def _unmerged_solve(params: Mapping[str, Any], a: _Factors, b: _Factors) -> _Unmerged:
    others = [*a, *b[:-2], b[-2 if params["left_side"] else -1]]
    return (params, b) if all(len(sizes) == 1 for sizes in others) else None


def _unmerged_dot(params: Mapping[str, Any], x: _Factors, y: _Factors) -> _Unmerged:
    (x_summed, y_summed), (x_batch, y_batch) = numbers = params["dimension_numbers"]
    x_paired, y_paired = (*x_batch, *x_summed), (*y_batch, *y_summed)
    if [x[axis] for axis in x_paired] != [y[axis] for axis in y_paired]:
        return None
    result = [x[axis] for axis in x_batch]
    for factors, paired in (x, x_paired), (y, y_paired):
        result += [sizes for axis, sizes in enumerate(factors) if axis not in paired]
    apart = [list(map(_unmerged_axes, (x, y), axes)) for axes in numbers]
    return {**params, "dimension_numbers": apart}, result


# These primitives lie between the reshapes of a mapped `triangular_solve` and of its derivatives.
RULES: dict[str, Callable[..., _Unmerged]] = {
    "transpose": _unmerged_transpose,
    "triangular_solve": _unmerged_solve,
    "dot_general": _unmerged_dot,
    "add_any": lambda params, x, y: (params, x) if x == y else None,
}

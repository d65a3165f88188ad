"""This module says what may be fused into an operation whose arrays are split over devices.

Code is *aligned* along an axis if it reads and writes each array only at its own coordinate there.
It can then run on each device's shards as it would on the whole arrays, with no communication.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from jax.extend.core import JaxprEqn, primitives

from jaxgpu._rewrite.costs import Situation, may_be_split
from jaxgpu._rewrite.fusion.code import Code, size_of
from jaxgpu._runtime.explicit_mesh import is_explicit, mesh_of
from jaxgpu._runtime.primitive import OPERATIONS, params_of
from jaxgpu._scalar.arrays.function import LOAD, STORE, ArrayFunction
from jaxgpu._scalar.arrays.pull import shape_of

MISALIGNED = "it is not aligned along an axis that devices may split"


def partitioned_axes(atoms: Sequence[Any]) -> frozenset[int]:
    """Returns the axes along which an explicit mesh splits any of some arrays."""
    return frozenset(i for x in atoms for i, names in enumerate(x.aval.sharding.spec) if names)


def split_axes(call: JaxprEqn, situation: Situation) -> frozenset[int] | None:
    """Returns the axes along which devices may split a call, or None if each runs all of it."""
    avals: list[Any] = [x.aval for x in call.invars]
    if not may_be_split(avals, situation):
        return None
    if is_explicit(mesh_of(avals)):
        return partitioned_axes([*call.invars, *call.outvars])
    return frozenset(range(OPERATIONS[call.primitive].shared_rank(avals[0].shape, params_of(call))))


def is_whole(call: JaxprEqn, situation: Situation) -> bool:
    """Returns whether each device is sure to have the whole of the axes that a call works along."""
    coupled = OPERATIONS[call.primitive].coupled_axes(params_of(call))
    return (split_axes(call, situation) or frozenset()).isdisjoint(coupled)


def is_aligned(
    function: ArrayFunction,
    domain: Sequence[int],
    shapes: Mapping[str, Sequence[Sequence[int]]],
    axes: Collection[int],
) -> bool:
    """Returns whether a function is aligned along all of `axes`.

    `shapes` has the shapes of the arrays that the function loads, and of those it stores.
    """
    if not all(axis < function.rank for axis in axes):
        return False
    for node, at in function.accesses():
        shape = shapes[node.op][node.value]
        if node.op == LOAD and all(size == 1 for size in shape):
            continue
        for axis in axes:
            if axis >= len(shape):
                return False
            is_own = shape[axis] == domain[axis] and function.is_coordinate(at[axis], axis)
            if not (is_own or (shape[axis] == 1 and (node.op == LOAD or domain[axis] == 1))):
                return False
    for node in function.nodes:
        skipped = {LOAD: 1, STORE: 2}.get(node.op)
        for position, x in enumerate(node.operands):
            own = None if skipped is None else position - skipped
            if any(function.is_coordinate(x, axis) and own != axis for axis in axes):
                return False
    return True


def is_aligned_sum(equation: JaxprEqn, axes: Collection[int]) -> bool:
    """Returns whether a sum or a dot product leaves those axes of all its arrays where they are."""
    leading = tuple(range(max(axes, default=-1) + 1))
    if equation.primitive.name == "reduce_sum":
        return set(leading).isdisjoint(equation.params["axes"])
    batches = equation.params["dimension_numbers"][1]
    return all(tuple(batch[: len(leading)]) == leading for batch in batches)


def may_group(call: JaxprEqn, rank: int, situation: Situation) -> bool:
    """Returns whether each device runs a call alone, and has all of the last of `rank` axes."""
    return is_whole(call, situation) and rank - 1 not in (split_axes(call, situation) or ())


def with_ranks_raised_first(code: Code) -> Code:
    """Splits each broadcast that both adds axes and repeats elements into those two steps.

    XLA then adds the axes, at no cost, and the repeating is aligned.
    """

    def rule(new: Code, _: JaxprEqn, equation: JaxprEqn) -> Any:
        if equation.primitive is not primitives.broadcast_in_dim_p:
            return None
        (x,), (y,), axes = (
            equation.invars,
            equation.outvars,
            equation.params["broadcast_dimensions"],
        )
        if size_of(x) in (1, size_of(y)):
            return None
        sizes, every = dict(zip(axes, shape_of(x), strict=True)), range(len(shape_of(y)))
        raised = new.reshaped(equation, x, [sizes.get(axis, 1) for axis in every])
        params = equation.params | {"broadcast_dimensions": tuple(every)}
        return new.append(equation.replace(invars=[raised], params=params))

    return code.rewritten(rule)

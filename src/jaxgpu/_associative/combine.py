"""This module defines a compiled combine, which is a scalar function from two states to a third.

A state consists of *fields*. Each field is the pack of numbers that one array has at one index of
its independent axes, such as the entries of one small matrix.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
from jax import lax
from jax.core import ShapedArray

from jaxgpu._scalar.evaluate import evaluate
from jaxgpu._scalar.ir import INPUT, Node, PackType, ScalarFunction

CombineFunction: TypeAlias = Callable[[Sequence[Any], Sequence[Any]], list[Any]]
"""A combine in Python maps a list of earlier arrays and a list of later arrays to a third list."""


@dataclass(frozen=True)
class Combine:
    """A Combine joins an earlier state and a later state into the state of both."""

    function: ScalarFunction
    """The function's inputs are the earlier state's fields and then the later state's."""

    def __post_init__(self) -> None:
        if self.function.inputs != 2 * self.function.result_types:
            raise ValueError("A combine is malformed: its results are not of its state's types.")

    @property
    def fields(self) -> tuple[PackType, ...]:
        return self.function.inputs[: len(self.function.results)]

    @cached_property
    def needs(self) -> list[frozenset[int]]:
        """Returns the `dependencies` of the fields."""
        return dependencies(self.function.nodes, self.function.results, len(self.fields))

    def passes_on(self, field: int) -> bool:
        """Returns whether a field of the result is that of the later state, as a constant is."""
        nodes = (self.function.nodes[index] for index in self.function.results[field])
        later = len(self.fields) + field
        return all((node.op, node.value) == (INPUT, (later, i)) for i, node in enumerate(nodes))

    def restricted(self, fields: Sequence[int]) -> "Combine":
        """Returns the combine of some fields, which must need no other field."""
        later = [len(self.fields) + field for field in fields]
        return Combine(self.function.selected([*fields, *later], fields))

    def __call__(self, earlier: Sequence[jax.Array], later: Sequence[jax.Array]) -> list[jax.Array]:
        """Combines two batches of states in JAX's operations, in the layout of `as_field`."""
        return evaluate(self.function, [*earlier, *later])

    def as_fields(self, arrays: Sequence[jax.Array], rank: int) -> list[jax.Array]:
        return [as_field(x, field, rank) for x, field in zip(arrays, self.fields, strict=True)]


@dataclass(frozen=True)
class Pullback:
    """A Pullback maps the cotangent of a combined state to the cotangents of its two operands.

    A cotangent has fields of its own, since some fields of a state have no derivative. The inputs
    of both functions are the fields of the earlier state, those of the later state, and those of
    the cotangent. They return the fields of the earlier cotangent, and then those of the later.
    """

    combine: Combine
    """This computes the states that the two functions read. It has no fields if they read none."""
    down: ScalarFunction
    """This undoes a combination of the tree's down-sweep. It leaves out any field whose cotangent
    is zero throughout that sweep, because the derivative of an unused result may be infinite."""
    up: ScalarFunction
    """This undoes a combination of the up-sweep."""

    @property
    def fields(self) -> tuple[PackType, ...]:
        """Returns the fields of a cotangent."""
        return self.up.inputs[2 * len(self.combine.fields) :]


def as_field(x: jax.Array, field: PackType, rank: int) -> jax.Array:
    """Flattens an array's axes after the first `rank` into one axis, which goes first."""
    return jnp.moveaxis(lax.collapse(x[..., None], rank), -1, 0).astype(field.dtype)


def from_field(field: jax.Array, like: jax.Array | ShapedArray) -> jax.Array:
    """Undoes `as_field`, and gives the array the shape and type of `like`."""
    return jnp.moveaxis(field, 0, -1).reshape(like.shape).astype(like.dtype)


def dependencies(
    nodes: Sequence[Node], results: Sequence[Sequence[int]], first_later: int
) -> list[frozenset[int]]:
    """Returns, for each field, the fields that a scan must carry to compute it, itself included.

    `results` has the nodes of each field of the result. Input i of the nodes is field i of the
    earlier state, and input `first_later + i` is field i of the later state.
    """
    read: list[frozenset[int]] = []
    for node in nodes:
        if node.op == INPUT:
            pack = node.value[0]
            read.append(frozenset([pack if pack < first_later else pack - first_later]))
        else:
            read.append(frozenset().union(*(read[operand] for operand in node.operands)))
    needs = [frozenset([i]).union(*(read[n] for n in own)) for i, own in enumerate(results)]
    # A result is an operand of the next combination, so the relation is closed transitively.
    while (wider := [own.union(*(needs[i] for i in own)) for own in needs]) != needs:
        needs = wider
    return needs

"""This module serves operations whose operands and results are optional, and so go by name.

The tangent or cotangent of an array has the array's name after "d_".
"""

import abc
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any, TypeAlias, TypeVar

import jax
from jax.core import ShapedArray
from jax.interpreters import ad

from jaxgpu._mesh.types import vary_alike, whole_along, with_partitions
from jaxgpu._program.model import Buffer, Role
from jaxgpu._runtime.operation import OneAxisParams, Operation
from jaxgpu._runtime.tangents import tangents_of

_T = TypeVar("_T")
Arrays: TypeAlias = dict[str, jax.Array]
Types: TypeAlias = dict[str, ShapedArray]


def derivative(name: str) -> str:
    return f"d_{name}"


def primal(name: str) -> str:
    return name.removeprefix("d_")


@dataclass(frozen=True)
class NamedParams(OneAxisParams):
    """The axis is that of time."""

    operands: tuple[str, ...] = field(default=(), kw_only=True)
    results: tuple[str, ...] = field(default=(), kw_only=True)

    def named(self, operands: Sequence[_T]) -> dict[str, _T]:
        return dict(zip(self.operands, operands, strict=True))


class NamedBuffers:
    """The Problem of such an operation finds its buffers by name."""

    buffers: tuple[Buffer, ...]

    def has(self, name: str) -> bool:
        return self.buffer(name) is not None

    def buffer(self, name: str) -> Buffer | None:
        return next((each for each in self.buffers if each.name == name), None)


N = TypeVar("N", bound=NamedParams)


class NamedOperation(Operation[N]):
    """Such an operation computes whichever of its results its parameters name."""

    in_jax: Callable[[Arrays, N], Arrays]
    """This is the reference, which may return more results than are wanted."""

    def call(self, arrays: Arrays, results: Sequence[str], like: N) -> Arrays:
        """Binds the primitive to arrays by name, and returns the results by name."""
        params = replace(like, operands=tuple(arrays), results=tuple(results))
        found = self.bind(vary_alike(list(arrays.values())), params)
        return dict(zip(results, found, strict=True))

    def buffers(self, operands: Sequence[ShapedArray], params: N) -> tuple[Buffer, ...]:
        """Returns a buffer for each operand and then for each result, under the array's name."""
        arrays = [*operands, *self.result_types(operands, params)]
        roles = [Role.INPUT] * len(operands) + [Role.OUTPUT] * len(params.results)
        every = zip(params.operands + params.results, roles, arrays, strict=True)
        return tuple(Buffer(name, role, x.dtype, x.size) for name, role, x in every)

    def reference(self, operands: Sequence[jax.Array], params: N) -> list[jax.Array]:
        return self.computed(self.in_jax, operands, params)

    def differentiable(self, operands: Sequence[jax.Array], params: N) -> list[jax.Array]:
        """Computes the results in the way whose derivatives `jvp` is to take."""
        return self.reference(operands, params)

    def computed(
        self, function: Callable[[Arrays, N], Arrays], operands: Sequence[jax.Array], params: N
    ) -> list[jax.Array]:
        """Returns this operation's results among those of a function of arrays by name."""
        found = function(params.named([whole_along(x, params.axes) for x in operands]), params)
        types = self.result_types(list(map(jax.typeof, operands)), params)
        pairs = zip(params.results, types, strict=True)
        return [with_partitions(found[name], aval.sharding.spec) for name, aval in pairs]

    def jvp(
        self, operands: Sequence[jax.Array], tangents: Sequence[Any], params: N
    ) -> tuple[list[jax.Array], list[Any]]:
        found = tangents_of(lambda *arrays: self.differentiable(arrays, params), operands, tangents)
        return self.bind(operands, params), found

    def transpose(
        self, cotangents: Sequence[jax.Array], operands: Sequence[Any], params: N
    ) -> list[jax.Array | None]:
        given = params.named(operands)
        linear = {name: x.aval for name, x in given.items() if ad.is_undefined_primal(x)}
        arrays = {name: x for name, x in given.items() if name not in linear}
        arrays |= dict(zip(params.results, cotangents, strict=True))
        return list(map(self.transposed(arrays, linear, params).get, params.operands))

    @abc.abstractmethod
    def transposed(self, arrays: Arrays, linear: Types, params: N) -> Arrays:
        """Returns the cotangents of the `linear` operands, each under its operand's name.

        `arrays` has the other operands, and each result's cotangent under the result's name.
        """

    def pruned(self, used: Sequence[bool], params: N) -> tuple[list[bool], N]:
        results = tuple(compress(params.results, used))
        return [True] * len(params.operands), replace(params, results=results)


def moving(tangents: Sequence[Any], params: NamedParams) -> Arrays:
    """Returns the operands' tangents that are not known to be zero, under the tangents' names."""
    given = params.named(tangents).items()
    return {derivative(name): x for name, x in given if not isinstance(x, ad.Zero)}


def without_tangents(arrays: Arrays, params: NamedParams) -> Arrays:
    """Drops the tangents among a transposed call's known operands, which can only be zeros."""
    return {n: x for n, x in arrays.items() if n == primal(n) or n not in params.operands}

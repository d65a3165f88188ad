"""What an operation must say about itself to become a primitive."""

import abc
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Protocol, Self, TypeVar

import jax
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.interpreters import ad

from jaxgpu._mesh.shards import Shard, split_of
from jaxgpu._program.model import Program
from jaxgpu._program.target import Target


@dataclass(frozen=True)
class JaxRoute:
    reason: str
    fix: str | None = None
    """Set where this is a fallback: the platform has kernels, and the call could have used them."""


class Params(Protocol):
    """An operation's parameters are one frozen dataclass, which its primitive binds as `params`."""

    @property
    def axes(self) -> tuple[int, ...]:
        """These are the axes that the operation works along. None is negative."""

    def renumbered(self, new_axis: Callable[[int], int]) -> Self:
        """Returns a copy with `new_axis` applied to every axis number, as `vmap` needs."""


P = TypeVar("P", bound=Params)


class Operation(abc.ABC, Generic[P]):
    """An operation along some axes of its operands, the other axes being a batch.

    Operands and results are sequences even where there is only one.
    """

    name: str
    primitive: Primitive
    """Once `define_primitive` has made it."""

    def bind(self, operands: Sequence[jax.Array], params: P) -> list[jax.Array]:
        results: list[jax.Array] = self.primitive.bind(*operands, params=params)
        return results

    @abc.abstractmethod
    def result_types(self, operands: Sequence[ShapedArray], params: P) -> list[ShapedArray]:
        """Derive them with `aval.update`, which keeps shardings and varying axes."""

    @abc.abstractmethod
    def plan(self, operands: Sequence[ShapedArray], target: Target, params: P) -> Program:
        """The CUDA kernels' route. Shapes are static and not empty."""

    def plan_on_cpu(self, operands: Sequence[ShapedArray], params: P) -> Program | JaxRoute:
        """The CPU kernels' route, likewise."""
        return JaxRoute(f"jaxgpu.{self.label(params)} has no kernels for the CPU")

    @abc.abstractmethod
    def reference(self, operands: Sequence[jax.Array], params: P) -> list[jax.Array]:
        """The same results through JAX's own operations, for every other route."""

    @abc.abstractmethod
    def transpose(
        self, cotangents: Sequence[jax.Array], operands: Sequence[Any], params: P
    ) -> list[jax.Array | None]:
        """A cotangent for each operand that is an `ad.UndefinedPrimal`, and None for the rest."""

    def jvp(
        self, operands: Sequence[jax.Array], tangents: Sequence[Any], params: P
    ) -> tuple[list[jax.Array], list[Any]]:
        """The results and their tangents. This default is right only for a linear operation."""
        dense = [ad.instantiate_zeros(tangent) for tangent in tangents]
        return self.bind(operands, params), self.bind(dense, params)

    def reference_on_cpu(self, operands: Sequence[jax.Array], params: P) -> list[jax.Array]:
        return self.reference(operands, params)

    def refusal(self, params: P) -> JaxRoute | None:
        """Why no platform's kernels can run it, if that is so."""
        return None

    def pruned(self, used: Sequence[bool], params: P) -> tuple[list[bool], P] | None:
        """The operands and parameters that give only the `used` results, if it can omit some."""
        return None

    def batch_axis(self, own: int, params: P) -> int:
        """Where to put a mapped axis that an operand has at `own`."""
        return own

    def broadcasts(self, index: int, params: P) -> bool:
        """Whether that operand may have size 1 along a batch axis where the others do not."""
        return False

    def shared_rank(self, shape: Sequence[int], params: P) -> int:
        """How many leading axes all its arrays have in common, given the first one's shape."""
        return len(shape)

    def joined_axes(self, params: P) -> list[int]:
        """The axes along which a device needs more than its own block."""
        return list(params.axes)

    def batch_axes(self, shape: Sequence[int], params: P) -> set[int]:
        """The axes that all its arrays have in common, other than the joined ones."""
        return set(range(self.shared_rank(shape, params))).difference(self.joined_axes(params))

    def on_shards(self, operands: Sequence[Shard], params: P) -> list[Shard]:
        """A device's results, where a joined axis is split. They may be split or whole along any
        axis that an operand splits. The operands are split alike along the batch."""
        raise NotImplementedError

    def locally(self, operands: Sequence[Shard], params: P) -> list[Shard]:
        """Its results for this device's blocks alone."""
        batch = self.batch_axes(operands[0].shape, params)
        results = []
        for y in self.bind([x.data for x in operands], params):
            layout = [split_of(operands, i) if i in batch else None for i in range(y.ndim)]
            shape = [
                max(x.shape[i] for x in operands) if split else y.shape[i]
                for i, split in enumerate(layout)
            ]
            results.append(Shard(y, tuple(shape), tuple(layout)))
        return results

    def label(self, params: P) -> str:
        """What `explain` and warnings call it."""
        return self.name

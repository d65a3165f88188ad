"""An Operation says all that `define_primitive` needs to know to make a JAX primitive of it."""

import abc
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, NamedTuple, Protocol, Self, TypeVar

import jax
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.interpreters import ad

from jaxgpu._mesh.shards import Shard, split_of
from jaxgpu._program.model import Program
from jaxgpu._program.target import Target
from jaxgpu._scalar.arrays.function import UNFUSED, Fusion


@dataclass(frozen=True)
class JaxRoute:
    """A JaxRoute says that JAX's own operations run a call, and why."""

    reason: str
    fix: str | None = None
    """Only a *fallback* has a fix, which tells the user what to change so that the platform's
    kernels can run the call.
    """


class Params(Protocol):
    """An operation's parameters are one frozen dataclass, which its primitive binds as `params`."""

    @property
    def axes(self) -> tuple[int, ...]:
        """These are the axes that the operation works along. None is negative."""

    def renumbered(self, new_axis: Callable[[int], int]) -> Self:
        """Returns a copy with `new_axis` applied to every axis number, as `vmap` needs."""


@dataclass(frozen=True)
class OneAxisParams:
    """The parameters of an operation that works along one axis can extend this class."""

    axis: int

    @property
    def axes(self) -> tuple[int, ...]:
        return (self.axis,)

    def renumbered(self, new_axis: Callable[[int], int]) -> Self:
        return replace(self, axis=new_axis(self.axis))


P = TypeVar("P", bound=Params)


class Operation(abc.ABC, Generic[P]):
    """An operation works along some axes of its operands, and the other axes are a batch.

    Operands and results are sequences even where there is only one.
    """

    name: str
    primitive: Primitive
    """`define_primitive` sets this."""

    def bind(self, operands: Sequence[jax.Array], params: P) -> list[jax.Array]:
        results: list[jax.Array] = self.primitive.bind(*operands, params=params)
        return results

    @abc.abstractmethod
    def result_types(self, operands: Sequence[ShapedArray], params: P) -> list[ShapedArray]:
        """Returns the results' types, made with `aval.update` so that they keep their shardings."""

    @abc.abstractmethod
    def plan(self, operands: Sequence[ShapedArray], target: Target, params: P) -> Program:
        """Returns the Program for a GPU. The operands' shapes are static and not empty."""

    def plan_on_cpu(self, operands: Sequence[ShapedArray], params: P) -> Program | JaxRoute:
        """Returns the Program for the CPU, or else the reason why JAX's operations run there."""
        return JaxRoute(f"jaxgpu.{self.label(params)} has no kernels for the CPU")

    @abc.abstractmethod
    def reference(self, operands: Sequence[jax.Array], params: P) -> list[jax.Array]:
        """Computes the results in JAX's own operations, for the calls that get no kernels."""

    @abc.abstractmethod
    def transpose(
        self, cotangents: Sequence[jax.Array], operands: Sequence[Any], params: P
    ) -> list[jax.Array | None]:
        """Returns a cotangent for each `ad.UndefinedPrimal` operand, and None for the others."""

    def jvp(
        self, operands: Sequence[jax.Array], tangents: Sequence[Any], params: P
    ) -> tuple[list[jax.Array], list[Any]]:
        """Returns the results and their tangents. This default suits only a linear operation."""
        dense = [ad.instantiate_zeros(tangent) for tangent in tangents]
        return self.bind(operands, params), self.bind(dense, params)

    def refusal(self, params: P) -> JaxRoute | None:
        """Returns the reason why no platform's kernels can run this call, if there is one."""
        return None

    def objection(self, operands: Sequence[ShapedArray], params: P, on_cpu: bool) -> str | None:
        """Says why `reference` is faster than the kernels for one device's operands, if it is.

        Only a call whose reference keeps all the promises of the kernels may have an objection.
        """
        return None

    def pruned(self, used: Sequence[bool], params: P) -> tuple[list[bool], P] | None:
        """Returns which operands, and what parameters, compute only the `used` results.

        An operation that cannot leave results out returns None.
        """
        return None

    def batch_axis(self, own: int, params: P) -> int:
        """Returns the position for an axis that `vmap` maps, which an operand has at `own`."""
        return own

    def broadcasts(self, index: int, params: P) -> bool:
        """Returns whether operand `index` may be broadcast along the axes of the batch."""
        return False

    def is_elementwise(self, index: int, params: P) -> bool:
        """Returns whether a device never needs more of operand `index` than its own shard."""
        return False

    def shared_rank(self, shape: Sequence[int], params: P) -> int:
        """Returns how many leading axes all the arrays have in common, given the first's shape."""
        return len(shape)

    def coupled_axes(self, params: P) -> list[int]:
        """Returns the axes along which a device needs more than its own shard."""
        return list(params.axes)

    def exchanges_halos(self, params: P) -> bool:
        """Returns whether a working axis can stay split if one of the arrays is short along it."""
        return False

    def batch_axes(self, shape: Sequence[int], params: P) -> set[int]:
        """Returns the axes that all the arrays have in common, other than the coupled ones."""
        return set(range(self.shared_rank(shape, params))).difference(self.coupled_axes(params))

    def on_shards(self, operands: Sequence[Shard], params: P) -> list[Shard]:
        """Computes one device's results when a coupled axis is split over devices.

        The operands are split alike along the batch. A result may be split or whole along any axis
        that an operand splits.
        """
        raise NotImplementedError

    def locally(self, operands: Sequence[Shard], params: P) -> list[Shard]:
        """Runs the operation on this device's shards alone, with no communication."""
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
        """Returns the name that `explain` and warnings give to this call."""
        return self.name


class FusionSites(NamedTuple):
    """FusionSites say where the kernels of one call can take fused code."""

    prologues: Sequence[tuple[int, ...]]
    """Each of these groups of operands can be computed by one prologue."""
    results: tuple[int, ...]
    """One epilogue can take these results."""
    rank: int
    """Those arrays have this many leading axes in common, and any later axes make a pack."""
    may_group: bool = False
    """This is set if an epilogue may also take the whole of the last axis as a pack."""
    may_add_lines: bool = False
    """This is set if the planner may accept a LineSum. It raises Unsupported if it does not."""
    is_staged: bool = False
    """This is set if the code runs in a loop of its own, and not among the kernel's registers."""
    objection: str | None = None
    """If an operand or a result can take no code, `explain` shows this line."""


class FusibleOperation(Operation[P]):
    """The GPU's kernels for such an operation can run other code as they load and store."""

    @abc.abstractmethod
    def fusion_sites(self, operands: Sequence[ShapedArray], params: P) -> FusionSites: ...

    @abc.abstractmethod
    def plan_fused(
        self, operands: Sequence[ShapedArray], target: Target, params: P, fusion: Fusion
    ) -> Program:
        """Does what `plan` does, with fused code in place of some operands and results.

        The Program still declares those arrays first, but no launch binds them.
        """

    def plan(self, operands: Sequence[ShapedArray], target: Target, params: P) -> Program:
        return self.plan_fused(operands, target, params, UNFUSED)

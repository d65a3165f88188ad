"""What an operation must say about itself to become a primitive."""

import abc
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.interpreters import ad

from jaxgpu._program.model import Program
from jaxgpu._program.target import Target


@dataclass(frozen=True)
class JaxRoute:
    reason: str
    fix: str | None = None
    """Set where this is a fallback: the platform has kernels, and the call could have used them."""


class Operation(abc.ABC):
    """An operation along some axes of its operands, the other axes being a batch.

    Every method takes the primitive's parameters as keywords. One of them is `axis`, an int or a
    tuple of them, never negative. Operands and results are sequences even where there is only one.
    """

    name: str
    axis_parameters: tuple[str, ...] = ("axis",)
    """Those that hold axis numbers, which `vmap` has to shift."""

    @abc.abstractmethod
    def result_types(self, operands: Sequence[ShapedArray], **params: Any) -> list[ShapedArray]:
        """Derive them with `aval.update`, which keeps shardings and varying axes."""

    @abc.abstractmethod
    def plan(self, operands: Sequence[ShapedArray], target: Target, **params: Any) -> Program:
        """The CUDA kernels' route. Shapes are static and not empty."""

    def plan_on_cpu(self, operands: Sequence[ShapedArray], **params: Any) -> Program | JaxRoute:
        """The CPU kernels' route, likewise."""
        return JaxRoute(f"jaxgpu.{self.label(**params)} has no kernels for the CPU")

    @abc.abstractmethod
    def reference(self, operands: Sequence[jax.Array], **params: Any) -> list[jax.Array]:
        """The same results through JAX's own operations, for every other route."""

    @abc.abstractmethod
    def transpose(
        self, cotangents: Sequence[jax.Array], operands: Sequence[Any], **params: Any
    ) -> list[jax.Array | None]:
        """A cotangent for each operand that is an `ad.UndefinedPrimal`, and None for the rest."""

    def jvp(
        self,
        primitive: Primitive,
        operands: Sequence[jax.Array],
        tangents: Sequence[Any],
        **params: Any,
    ) -> tuple[list[jax.Array], list[Any]]:
        """The results and their tangents. As it stands, this is for a linear operation."""
        dense = [ad.instantiate_zeros(tangent) for tangent in tangents]
        return primitive.bind(*operands, **params), primitive.bind(*dense, **params)

    def reference_on_cpu(self, operands: Sequence[jax.Array], **params: Any) -> list[jax.Array]:
        return self.reference(operands, **params)

    def refusal(self, **params: Any) -> JaxRoute | None:
        """Why no platform's kernels can run it, if that is so."""
        return None

    def pruned(
        self, used: Sequence[bool], **params: Any
    ) -> tuple[list[bool], dict[str, Any]] | None:
        """The operands and parameters that give only the `used` results, if it can omit some."""
        return None

    def batch_axis(self, own: int, **params: Any) -> int:
        """Where to put a mapped axis that an operand has at `own`."""
        return own

    def broadcasts(self, index: int, **params: Any) -> bool:
        """Whether that operand may have size 1 along a batch axis where the others do not."""
        return False

    def label(self, **params: Any) -> str:
        """What `explain` and warnings call it."""
        return self.name

"""This module defines the parameters of the primitives that scan with a compiled combine."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from jaxgpu._associative.combine import Combine, Pullback
from jaxgpu._associative.linearisation import Linearisation
from jaxgpu._scan.params import ScanParams


@dataclass(frozen=True)
class PackedParams(ScanParams):
    """The operands of a packed scan have a pack of numbers for each step."""

    rank: int
    """This many leading axes of the operands are independent, and the scan axis is among them. They
    broadcast together, and the other axes of an operand hold the numbers of its field."""

    def renumbered(self, new_axis: Callable[[int], int]) -> Self:
        return replace(self, axis=new_axis(self.axis), rank=new_axis(self.rank))


@dataclass(frozen=True)
class CombineParams(PackedParams):
    """A compiled scan has one operand for each field of its combine."""

    combine: Combine
    wanted: tuple[int, ...]
    """The primitive has a result for each of these fields of the combine."""
    keeps_grouping: bool = False
    """If this is set, the results must be those of JAX's tree, whether or not the combine is
    associative."""


@dataclass(frozen=True)
class TangentParams(PackedParams):
    """The derivative of JAX's tree maps the tangents of its elements to those of its results.

    The operands are the fields of the linearisation's combine, and then its tangent fields.
    """

    linearisation: Linearisation
    wanted: tuple[int, ...]
    """The primitive has a result for each of these tangent fields."""


@dataclass(frozen=True)
class PullbackParams(PackedParams):
    """The backward pass of JAX's tree maps the cotangents of its results to those of its elements.

    The operands are the fields of the pullback's combine, and then the `given` cotangents.
    """

    pullback: Pullback
    given: tuple[int, ...]
    """These of the pullback's cotangent fields have an operand, and the others start from zero."""
    wanted: tuple[int, ...]
    """The primitive has a result for each of these cotangent fields."""
    result_packs: tuple[tuple[tuple[int, ...], np.dtype[Any]], ...]
    """Each result has this shape after its independent axes, and this type."""

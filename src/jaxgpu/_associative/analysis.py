"""This module traces a combine, and has the scalar compiler find its states and their nodes.

The scan axis is the compiler's pinned axis, so a combine that lowers is proved to treat its steps
independently. The axes that the compiler has to unroll hold the state.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import jax
import numpy as np
from jax.core import ShapedArray
from jax.extend.core import ClosedJaxpr

from jaxgpu._associative import inner_scans
from jaxgpu._associative.combine import Combine, CombineFunction, dependencies
from jaxgpu._associative.flags import is_traced_identity
from jaxgpu._mesh.types import resized
from jaxgpu._scalar.ir import MAX_NODES, Unsupported, reached
from jaxgpu._scalar.lowering import driver
from jaxgpu._scalar.lowering.attempts import InputArray, PackTooLarge
from jaxgpu._scalar.lowering.driver import LoweredJaxpr
from jaxgpu._scalar.lowering.equations import distinct_size
from jaxgpu._scalar.lowering.independence import TooManyNodes

# The element of a parallel Kalman filter with 8 states has 209 numbers, and fits in float64.
MAX_STATE_NUMBERS = 256
MAX_STATE_BYTES = 2048
MAX_STATE_ARRAYS = 32  # The addresses of this many arrays fit in the arguments of a launch.

_RULES = driver.RULES | inner_scans.RULES


class MixesSteps(Unsupported):
    """The function's result for one step depends on other steps, or on where that step lies."""


@dataclass(frozen=True)
class Analysis:
    """An Analysis describes a whole combine, before its leaves are divided among kernels.

    The *arrays* of a combine are its leaves, followed by the constants that a kernel would read. A
    constant is a field of the state like any other, which the combine passes on unchanged.
    """

    lowered: LoweredJaxpr
    """The lowered inputs are the earlier leaves, and then all the arrays of the later state."""

    @property
    def leaf_count(self) -> int:
        return len(self.lowered.results)

    def later_input(self, array: int) -> int:
        """Returns an array's input in the later state. A leaf's earlier input is its own index."""
        return self.leaf_count + array

    @cached_property
    def arrays(self) -> tuple[InputArray, ...]:
        inputs = self.lowered.inputs
        return (*inputs[: self.leaf_count], *inputs[2 * self.leaf_count :])

    @cached_property
    def results(self) -> tuple[tuple[int, ...], ...]:
        """Returns, for each array, the nodes of its field in the combined state."""
        return (*self.lowered.results, *(x.nodes for x in self.arrays[self.leaf_count :]))

    @cached_property
    def needs(self) -> list[frozenset[int]]:
        """Returns the `dependencies` of the arrays."""
        return dependencies(self.lowered.graph.nodes, self.results, self.leaf_count)

    def combine(self, arrays: Sequence[int]) -> Combine:
        """Returns the combine for a state of some arrays, or raises Unsupported if it is too large.

        The arrays must need no other array.
        """
        if len(arrays) > MAX_STATE_ARRAYS:
            raise Unsupported(
                f"the combine ties {len(arrays)} arrays into one state, and a kernel takes "
                f"{MAX_STATE_ARRAYS}"
            )
        fields = [self.arrays[i].pack_type for i in arrays]
        cause = next(filter(None, (self.arrays[i].mixed_by for i in arrays)), None)
        numbers = sum(field.size for field in fields)
        if numbers > MAX_STATE_NUMBERS or sum(field.nbytes for field in fields) > MAX_STATE_BYTES:
            raise _state_too_large(numbers, cause)
        roots = (node for i in arrays for node in self.results[i])
        if len(reached(self.lowered.graph.nodes, roots)) > MAX_NODES:
            raise TooManyNodes(cause)
        return self.unbounded_combine(arrays)

    def unbounded_combine(self, arrays: Sequence[int]) -> Combine:
        """Does what `combine` does for a state of any size, such as one that has tangents too."""
        fields = [self.arrays[i].pack_type for i in arrays]
        graph, results = self.lowered.graph, [self.results[i] for i in arrays]
        earlier = {i: field for field, i in enumerate(arrays) if i < self.leaf_count}
        later = {self.later_input(i): len(arrays) + field for field, i in enumerate(arrays)}
        return Combine(graph.function(2 * fields, earlier | later, results))


def trace(
    combine: CombineFunction, leaves: Sequence[ShapedArray], axis: int, steps: int | None = None
) -> ClosedJaxpr:
    """Traces a combine with that many steps, or by default with the number that `analyse` needs."""
    steps = steps or distinct_size(leaf.shape for leaf in leaves)
    avals = [resized(leaf, axis, steps) for leaf in leaves]
    # The lambda is new each time, or else JAX would reuse a trace whose closure has since changed.
    closed: ClosedJaxpr = jax.make_jaxpr(lambda earlier, later: combine(earlier, later))(
        avals, avals
    )
    # An identity that stayed a tracer would be a field of the state, and could double its size.
    constants = [
        np.eye(*x.shape, dtype=x.dtype)
        if is_traced_identity(x) and x.size <= MAX_STATE_NUMBERS
        else x
        for x in closed.consts
    ]
    return ClosedJaxpr(closed.jaxpr, constants)


def analyse(closed: ClosedJaxpr, axis: int, captures_coefficients: bool = False) -> Analysis:
    """Lowers the `trace` of a combine, or raises Unsupported if no kernel can compute it."""
    # A result becomes an operand in its turn, so it must have the independent axes of its leaf.
    leaves = range(len(closed.out_avals))
    contract = driver.AxisContract(axis, [*leaves, *leaves], leaves, MAX_STATE_NUMBERS)
    try:
        analysis = Analysis(driver.lower(closed, contract, _RULES, captures_coefficients))
    except PackTooLarge as error:
        raise _state_too_large(error.size, error.cause) from None
    except driver.PinnedAxisMixed as error:
        # A reshape may only have hidden the steps from the proof, without mixing them.
        kind = Unsupported if error.cause == "reshape" else MixesSteps
        raise kind(f"`{error.cause}` in the combine works across the scan axis") from None
    constants = frozenset().union(*(analysis.needs[leaf] for leaf in leaves)).difference(leaves)
    if any(driver.PINNED in analysis.arrays[i].labels for i in constants):
        raise MixesSteps("the combine uses an `iota` or a constant that varies along the scan axis")
    return analysis


def _state_too_large(numbers: int, cause: str | None) -> Unsupported:
    return Unsupported(
        f"{f'`{cause}` in ' if cause else ''}the combine ties {numbers:,} numbers into one state, "
        f"and a kernel holds {MAX_STATE_NUMBERS} in at most {MAX_STATE_BYTES:,} bytes"
    )

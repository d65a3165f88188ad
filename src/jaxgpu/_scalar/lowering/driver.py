"""This module lowers a whole jaxpr, in repeated attempts that find its independent axes.

The caller names one axis that every argument has and that must prove independent. That *pinned*
axis may have any size when the function runs, and must be traced at a `distinct_size`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from jax.extend.core import ClosedJaxpr

from jaxgpu._scalar.ir import Graph, Unsupported
from jaxgpu._scalar.lowering import arithmetic, cumulative, indexing, linalg, movement
from jaxgpu._scalar.lowering.attempts import Attempt, InputArray, MixedAxes, Mixing, flat_nodes
from jaxgpu._scalar.lowering.equations import FlatJaxpr, Variable
from jaxgpu._scalar.lowering.independence import Label, Proof, Rule

RULES = arithmetic.RULES | movement.RULES | indexing.RULES | cumulative.RULES | linalg.RULES
PINNED = 0  # The pinned axis has the lowest label, so it keeps that label through any merge.


class PinnedAxisMixed(Unsupported):
    """The primitive `cause` mixes the axis that has to be independent."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"`{cause}` in the function works across the pinned axis")
        self.cause = cause


@dataclass(frozen=True)
class AxisContract:
    """An AxisContract says what the caller requires of the axes of the arguments and results."""

    pinned_axis: int
    arguments_like: Sequence[int]
    """Argument i has the same independent axes as this argument, which is i or one before it."""
    results_like: Sequence[int]
    """Result i has the same independent axes as this argument."""
    max_pack_size: int
    """The unrolled axes of one input may hold this many numbers."""


@dataclass(frozen=True)
class LoweredJaxpr:
    """A LoweredJaxpr has the nodes that compute one pack of each result from one of each input."""

    graph: Graph
    inputs: tuple[InputArray, ...]
    """The arguments come first, and then the constants that are not written into the nodes."""
    results: tuple[tuple[int, ...], ...]
    has_custom_derivatives: bool
    """This is true if the function's derivative may differ from that of its nodes."""
    has_coefficients: bool


def lower(
    closed: ClosedJaxpr,
    contract: AxisContract,
    rules: Mapping[str, Rule] = RULES,
    captures_coefficients: bool = False,
) -> LoweredJaxpr:
    """Lowers a jaxpr with as many independent axes as can be proved, or raises Unsupported.

    `rules` has a rule for each primitive's name. With `captures_coefficients`, the small constants
    that may change between calls become inputs, and otherwise they are written into the nodes.
    No argument may be empty.
    """
    pinned_size = closed.in_avals[0].shape[contract.pinned_axis]
    flat = FlatJaxpr(closed, pinned_size, rules, captures_coefficients)
    equations, mixed = flat.needed(), MixedAxes()
    while True:
        proof = Proof([result.aval.dtype for result in flat.results])
        attempt = _PinnedAttempt(proof, equations, rules, mixed, contract.max_pack_size)
        if lowered := attempt.whole(flat, contract):
            return lowered
        for mixing in attempt.mixings:  # A label may have merged with the pinned one since.
            attempt.check(mixing)
        mixed |= attempt.axes_mixed_by(attempt.mixings)


class _PinnedAttempt(Attempt):
    def whole(self, flat: FlatJaxpr, contract: AxisContract) -> LoweredJaxpr | None:
        """Returns the lowered jaxpr, or None if more axes turn out to be mixed."""
        arguments, self._pinned_axis = flat.arguments, contract.pinned_axis
        for argument, like in zip(arguments, contract.arguments_like, strict=True):
            model = self.read(arguments[like])
            if argument is not arguments[like]:
                nodes = self.input_nodes(argument, model.nodes.shape)
                self.arrays[argument] = replace(model, nodes=nodes)
        for equation in self.equations:
            self.run(equation)
        models = (arguments[like] for like in contract.results_like)
        results = list(filter(None, map(self.like, flat.results, models)))
        self.finish()
        if self.mixings:
            return None
        return LoweredJaxpr(
            self.proof.graph,
            tuple(map(self.described, self.inputs)),
            tuple(map(flat_nodes, results)),
            flat.has_custom_derivatives,
            flat.has_coefficients,
        )

    def check(self, mixing: Mixing) -> None:
        if self.proof.root(mixing.label) == PINNED:
            raise PinnedAxisMixed(mixing.cause) from None

    def note(self, mixing: Mixing) -> None:
        self.check(mixing)
        super().note(mixing)

    def new_label(self, variable: Variable, axis: int) -> Label:
        if variable.varies and axis == self._pinned_axis:
            return PINNED
        return super().new_label(variable, axis)

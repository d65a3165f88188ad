"""This module lowers a whole jaxpr, in repeated attempts that find its independent axes.

The caller names one axis that every argument has and that must prove independent. That *pinned*
axis may have any size when the function runs, and must be traced at a `distinct_size`.
"""

import functools
import inspect
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
import numpy.typing as npt
from jax.core import ShapedArray
from jax.extend.core import ClosedJaxpr

from jaxgpu._dtypes import accumulator
from jaxgpu._program.stub import has_c_type
from jaxgpu._scalar.ir import INPUT, MAX_NODES, Graph, Node, PackType, Unsupported
from jaxgpu._scalar.lowering import arithmetic, cumulative, indexing, movement
from jaxgpu._scalar.lowering.equations import Equation, FlatJaxpr, Variable
from jaxgpu._scalar.lowering.independence import (
    AxisMixed,
    Label,
    NodeArray,
    Proof,
    Rule,
    TooManyNodes,
)

RULES = arithmetic.RULES | movement.RULES | indexing.RULES | cumulative.RULES
PINNED = 0  # The pinned axis has the lowest label, so it keeps that label through any merge.
_TAKE_EMPTY_ARRAYS = ("concatenate", "pad", *indexing.RULES)

_MixedAxes: TypeAlias = dict[tuple[Variable, int], str]
"""This maps each axis of an input that must be unrolled to the primitive that mixed it."""


class PinnedAxisMixed(Unsupported):
    """The primitive `cause` mixes the axis that has to be independent."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"`{cause}` in the function works across the pinned axis")
        self.cause = cause


class PackTooLarge(Unsupported):
    """The unrolled axes of an input hold `size` numbers, which is more than the caller allows."""

    def __init__(self, size: int, cause: str | None) -> None:
        super().__init__(f"the function needs {size:,} numbers of one input at once")
        self.size, self.cause = size, cause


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
class InputArray:
    """An InputArray is an argument or a constant, of which a kernel's thread reads one pack."""

    variable: Variable
    labels: tuple[Label, ...]
    """The axes that have no label are unrolled, and hold the pack's numbers in row-major order."""
    nodes: tuple[int, ...]
    mixed_by: str | None
    """This is the primitive to blame for the unrolled axes, if any axis was mixed."""

    @property
    def pack_type(self) -> PackType:
        return PackType(accumulator(self.variable.aval.dtype), len(self.nodes))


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
    equations = flat.needed()
    mixed: _MixedAxes = {}
    while True:
        attempt = _Attempt(flat, contract, rules, mixed)
        try:
            if lowered := attempt.run(equations):
                return lowered
        except TooManyNodes:
            raise TooManyNodes(attempt.primitive) from None
        mixed |= attempt.newly_mixed()


class _Attempt:
    """An attempt runs the equations once, assuming that all but the `mixed` axes are independent.

    When an equation mixes an axis, the attempt goes on with whatever does not depend on that
    equation, so that a few attempts find all the mixed axes.
    """

    def __init__(
        self, flat: FlatJaxpr, contract: AxisContract, rules: Mapping[str, Rule], mixed: _MixedAxes
    ) -> None:
        self.flat, self.contract, self.rules, self.mixed = flat, contract, rules, mixed
        self.proof = Proof([result.aval.dtype for result in flat.results])
        self.labelled_axes: dict[int, tuple[Variable, int]] = {}
        self.inputs: list[Variable] = []
        self.arrays: dict[Variable, NodeArray] = {}
        self.primitive: str | None = None
        """This names the primitive that is being lowered, for messages."""
        self.mixings: list[tuple[int, str]] = []

    def run(self, equations: Sequence[Equation]) -> LoweredJaxpr | None:
        """Returns the lowered jaxpr, or None if more axes turn out to be mixed."""
        proof, arguments = self.proof, self.flat.arguments
        for argument, like in zip(arguments, self.contract.arguments_like, strict=True):
            model = self._read(arguments[like])
            if argument is not arguments[like]:
                self.arrays[argument] = replace(
                    model, nodes=self._input(argument, model.nodes.shape)
                )
        made: list[tuple[str, NodeArray]] = []
        for equation in equations:
            if equation.name not in self.rules:
                raise Unsupported(f"the function calls `{equation.name}`, which the kernels lack")
            if all(map(self._is_ready, equation.inputs)):
                with self._noting_mixes(equation.name):
                    made += [(equation.name, array) for array in self._lower(equation)]
        results = []
        for result, like in zip(self.flat.results, self.contract.results_like, strict=True):
            if self._is_ready(result):
                name = result.producer.name if result.producer else "the result"
                with self._noting_mixes(name):
                    # Pairing the result with the argument gives it that argument's labels.
                    pair = self._read(result), self.arrays[arguments[like]]
                    results.append(proof.map(lambda node, _: node, *pair))
                    made.append((name, results[-1]))
        for name, array in made:
            with self._noting_mixes(name):
                proof.require_distinct(array.labels)
        if self.mixings:
            return None
        return LoweredJaxpr(
            proof.graph,
            tuple(map(self._described, self.inputs)),
            tuple(map(_flat_nodes, results)),
            self.flat.has_custom_derivatives,
            self.flat.has_coefficients,
        )

    def newly_mixed(self) -> _MixedAxes:
        """Returns the axes of the inputs whose labels have merged with one that was mixed."""
        causes = {self.proof.root(label): name for label, name in reversed(self.mixings)}
        if PINNED in causes:
            raise PinnedAxisMixed(causes[PINNED])
        roots = {place: self.proof.root(label) for label, place in self.labelled_axes.items()}
        return {place: causes[root] for place, root in roots.items() if root in causes}

    @contextmanager
    def _noting_mixes(self, primitive: str) -> Iterator[None]:
        self.primitive = primitive
        try:
            yield
        except AxisMixed as found:
            if self.proof.root(found.label) == PINNED:
                raise PinnedAxisMixed(primitive) from None
            self.mixings.append((found.label, primitive))

    def _is_ready(self, variable: Variable) -> bool:
        return variable in self.arrays or variable.captured or variable.producer is None

    def _lower(self, equation: Equation) -> list[NodeArray]:
        for variable in equation.outputs:
            _check_dtype(variable.aval, equation.name)
        operands = list(map(self._read, equation.inputs))
        if equation.name not in _TAKE_EMPTY_ARRAYS and any(0 in x.shape for x in operands):
            raise Unsupported(f"`{equation.name}` in the function takes an empty array")
        outputs = applied(self.rules[equation.name], self.proof, equation, operands)
        self.arrays.update(zip(equation.outputs, outputs, strict=True))
        return outputs

    def _read(self, variable: Variable) -> NodeArray:
        if variable not in self.arrays:
            self.arrays[variable] = self._introduce(variable)
        return self.arrays[variable]

    def _introduce(self, variable: Variable) -> NodeArray:
        """Labels the axes of an argument or a constant, and makes its nodes.

        A known constant is written into the nodes unless it has an independent axis, along which
        one node could not hold its values. Everything else becomes an input.
        """
        aval = variable.aval
        _check_dtype(aval, None)
        if 0 in aval.shape:
            empty = np.zeros(np.minimum(aval.shape, 1), int)
            return NodeArray(empty, (None,) * aval.ndim, aval.shape)
        labels = tuple(self._new_label(variable, axis) for axis in range(aval.ndim))
        sizes = [n if label is None else 1 for n, label in zip(aval.shape, labels, strict=True)]
        count, is_unrolled = math.prod(sizes), all(label is None for label in labels)
        if variable.known is not None and is_unrolled and count <= MAX_NODES:
            numbers = np.asarray(variable.known, aval.dtype).ravel()
            constants = [self.proof.graph.constant(x, accumulator(aval.dtype)) for x in numbers]
            return NodeArray(np.reshape(constants, sizes), labels, aval.shape)
        if count > self.contract.max_pack_size:
            raise PackTooLarge(count, self._cause(variable))
        nodes = self._input(variable, sizes)
        if (
            variable.is_iota
            and labels[0] is not None
            and np.array_equal(variable.known, np.arange(*aval.shape))  # A narrow type may wrap.
        ):
            self.proof.iotas[int(nodes[0])] = labels[0]
        return NodeArray(nodes, labels, aval.shape)

    def _new_label(self, variable: Variable, axis: int) -> Label:
        if variable.varies and axis == self.contract.pinned_axis:
            return PINNED
        if variable.aval.shape[axis] == 1 or (variable, axis) in self.mixed:
            return None
        label = len(self.labelled_axes) + 1
        self.labelled_axes[label] = variable, axis
        return label

    def _input(self, variable: Variable, sizes: Sequence[int]) -> npt.NDArray[np.int64]:
        """Makes `variable` the next input, and returns its INPUT nodes in an array of `sizes`."""
        pack, dtype = len(self.inputs), accumulator(variable.aval.dtype)
        self.inputs.append(variable)
        nodes = [Node(INPUT, dtype, (), (pack, position)) for position in range(math.prod(sizes))]
        return np.reshape(list(map(self.proof.graph.add, nodes)), sizes)

    def _described(self, variable: Variable) -> InputArray:
        array = self.arrays[variable]
        labels = tuple(None if each is None else self.proof.root(each) for each in array.labels)
        return InputArray(variable, labels, _flat_nodes(array), self._cause(variable))

    def _cause(self, variable: Variable) -> str | None:
        """Returns the primitive to blame for the mixed axes of `variable`, if it has any.

        An elementwise primitive is the last choice, because it only passes on another's mixing.
        """
        own = [name for (owner, _), name in self.mixed.items() if owner is variable]
        if not own:
            return None
        names = [*own, *self.mixed.values()]
        return next((name for name in names if name not in arithmetic.ELEMENTWISE), own[0])


def applied(
    rule: Rule, proof: Proof, equation: Equation, operands: Sequence[NodeArray]
) -> list[NodeArray]:
    """Calls a rule with the parameters that it names, and returns an array for each result."""
    params = {name: equation.params[name] for name in _keyword_arguments(rule)}
    found = rule(proof, equation, *operands, **params)
    return found if isinstance(found, list) else [found]


@functools.cache
def _keyword_arguments(rule: Rule) -> list[str]:
    """Returns the names of the parameters that a rule takes. JAX's versions differ in the rest."""
    arguments = inspect.signature(rule).parameters.values()
    return [each.name for each in arguments if each.kind is each.KEYWORD_ONLY]


def _flat_nodes(array: NodeArray) -> tuple[int, ...]:
    return tuple(array.nodes.ravel().tolist())


def _check_dtype(aval: ShapedArray, primitive: str | None) -> None:
    if not isinstance(aval.dtype, np.dtype) or not has_c_type(aval.dtype):
        subject = f"`{primitive}` in the function gives" if primitive else "the function takes"
        raise Unsupported(f"{subject} {aval.dtype}, which the kernels lack")

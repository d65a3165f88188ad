"""This module runs equations on arrays of nodes, under one guess at which axes are independent."""

import functools
import inspect
import math
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np
import numpy.typing as npt
from jax.core import ShapedArray

from jaxgpu._dtypes import accumulator
from jaxgpu._program.stub import has_c_type
from jaxgpu._scalar.ir import INPUT, MAX_NODES, Node, PackType, Unsupported
from jaxgpu._scalar.lowering import arithmetic, indexing
from jaxgpu._scalar.lowering.equations import Equation, Variable
from jaxgpu._scalar.lowering.independence import (
    AxisMixed,
    Label,
    NodeArray,
    Proof,
    Rule,
    TooManyNodes,
)

_TAKE_EMPTY_ARRAYS = ("concatenate", "pad", *indexing.RULES)

MixedAxes: TypeAlias = dict[tuple[Variable, int], str]
"""This maps each axis of an input that must be unrolled to the primitive that mixed it."""


class PackTooLarge(Unsupported):
    """The unrolled axes of an input hold `size` numbers, which is more than the caller allows."""

    def __init__(self, size: int, cause: str | None) -> None:
        super().__init__(f"the function needs {size:,} numbers of one input at once")
        self.size, self.cause = size, cause


class Mixing(NamedTuple):
    """A Mixing records that an equation mixed the axes with some label."""

    label: int
    equation: Equation | None
    """This is None if a result is an input that has been passed on unchanged."""

    @property
    def cause(self) -> str:
        return self.equation.name if self.equation else "the result"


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


class Attempt:
    """An Attempt runs equations once, assuming that all but the `mixed` axes are independent.

    Whatever the equations read and do not compute is an input. When an equation mixes an axis, the
    attempt goes on with all that does not depend on it, so that a few attempts find all the mixed
    axes. The unrolled axes of one input may hold `max_pack_size` numbers.
    """

    def __init__(
        self,
        proof: Proof,
        equations: Sequence[Equation],
        rules: Mapping[str, Rule],
        mixed: MixedAxes,
        max_pack_size: int,
    ) -> None:
        self.proof, self.equations, self.rules, self.mixed = proof, equations, rules, mixed
        self.max_pack_size = max_pack_size
        self.labelled_axes: dict[int, tuple[Variable, int]] = {}
        self.inputs: list[Variable] = []
        self.arrays: dict[Variable, NodeArray] = {}
        self.mixings: list[Mixing] = []
        self._computed: Container[Variable] = {y for each in equations for y in each.outputs}
        self._made: list[tuple[Equation | None, NodeArray]] = []

    def run(self, equation: Equation) -> None:
        """Lowers an equation, unless it depends on one that has failed."""
        if equation.name not in self.rules:
            raise Unsupported(f"the function calls `{equation.name}`, which the kernels lack")
        if all(map(self.is_ready, equation.inputs)):
            with self.noting_mixes(equation):
                outputs = self.lowered(equation)
                self.arrays.update(zip(equation.outputs, outputs, strict=True))
                self._made += [(equation, array) for array in outputs]

    def like(self, result: Variable, model: Variable) -> NodeArray | None:
        """Returns a result with the labels of an input, or None if this attempt cannot give it."""
        if self.is_ready(result):
            with self.noting_mixes(result.producer):
                array = self.proof.map(lambda node, _: node, self.read(result), self.read(model))
                self._made.append((result.producer, array))
                return array
        return None

    def finish(self) -> None:
        """Mixes the labels that two axes of an array share, now that no more labels will merge."""
        for equation, array in self._made:
            with self.noting_mixes(equation):
                self.proof.require_distinct(array.labels)

    def axes_mixed_by(self, mixings: Sequence[Mixing]) -> MixedAxes:
        """Returns the axes of the inputs whose labels have merged with one that was mixed."""
        causes = {self.proof.root(each.label): each.cause for each in reversed(mixings)}
        roots = {place: self.proof.root(label) for label, place in self.labelled_axes.items()}
        return {place: causes[root] for place, root in roots.items() if root in causes}

    @contextmanager
    def noting_mixes(self, equation: Equation | None) -> Iterator[None]:
        try:
            yield
        except AxisMixed as found:
            self.note(Mixing(found.label, equation))
        except TooManyNodes:
            raise TooManyNodes(equation.name if equation else None) from None

    def note(self, mixing: Mixing) -> None:
        self.mixings.append(mixing)

    def is_ready(self, variable: Variable) -> bool:
        return variable in self.arrays or variable not in self._computed

    def lowered(self, equation: Equation) -> list[NodeArray]:
        for variable in equation.outputs:
            _check_dtype(variable.aval, equation.name)
        operands = list(map(self.read, equation.inputs))
        if equation.name not in _TAKE_EMPTY_ARRAYS and any(0 in x.shape for x in operands):
            raise Unsupported(f"`{equation.name}` in the function takes an empty array")
        return applied(self.rules[equation.name], self.proof, equation, operands)

    def read(self, variable: Variable) -> NodeArray:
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
        labels = tuple(self.new_label(variable, axis) for axis in range(aval.ndim))
        sizes = [n if label is None else 1 for n, label in zip(aval.shape, labels, strict=True)]
        count, is_unrolled = math.prod(sizes), all(label is None for label in labels)
        if variable.known is not None and is_unrolled and count <= MAX_NODES:
            numbers = np.asarray(variable.known, aval.dtype).ravel()
            constants = [self.proof.graph.constant(x, accumulator(aval.dtype)) for x in numbers]
            return NodeArray(np.reshape(constants, sizes), labels, aval.shape)
        if count > self.max_pack_size:
            raise PackTooLarge(count, self._cause(variable))
        nodes = self.input_nodes(variable, sizes)
        if (
            variable.is_iota
            and labels[0] is not None
            and np.array_equal(variable.known, np.arange(*aval.shape))  # A narrow type may wrap.
        ):
            self.proof.iotas[int(nodes[0])] = labels[0]
        return NodeArray(nodes, labels, aval.shape)

    def new_label(self, variable: Variable, axis: int) -> Label:
        """Returns a label, from 1 up, for an axis of an input that may be independent."""
        if variable.aval.shape[axis] == 1 or (variable, axis) in self.mixed:
            return None
        label = len(self.labelled_axes) + 1
        self.labelled_axes[label] = variable, axis
        return label

    def input_nodes(self, variable: Variable, sizes: Sequence[int]) -> npt.NDArray[np.int64]:
        """Makes `variable` the next input, and returns its INPUT nodes in an array of `sizes`."""
        pack, dtype = len(self.inputs), accumulator(variable.aval.dtype)
        self.inputs.append(variable)
        nodes = [Node(INPUT, dtype, (), (pack, position)) for position in range(math.prod(sizes))]
        return np.reshape(list(map(self.proof.graph.add, nodes)), sizes)

    def roots(self, array: NodeArray) -> tuple[Label, ...]:
        """Returns an array's labels, each as the lowest of those that have merged with it."""
        return tuple(None if each is None else self.proof.root(each) for each in array.labels)

    def described(self, variable: Variable) -> InputArray:
        array = self.arrays[variable]
        return InputArray(variable, self.roots(array), flat_nodes(array), self._cause(variable))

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


def flat_nodes(array: NodeArray) -> tuple[int, ...]:
    return tuple(array.nodes.ravel().tolist())


def _check_dtype(aval: ShapedArray, primitive: str | None) -> None:
    if not isinstance(aval.dtype, np.dtype) or not has_c_type(aval.dtype):
        subject = f"`{primitive}` in the function gives" if primitive else "the function takes"
        raise Unsupported(f"{subject} {aval.dtype}, which the kernels lack")

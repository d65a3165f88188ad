"""Lowers a traced combine to IR, and finds which axes of its arrays are lanes."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import numpy as np
from jax.core import ShapedArray

from jaxgpu._associative import inner_scans
from jaxgpu._dtypes import accumulator
from jaxgpu._mesh.types import resized
from jaxgpu._program.stub import has_c_type
from jaxgpu._scalar.ir import (
    EARLIER,
    LATER,
    MAX_NODES,
    MAX_STATE_BYTES,
    MAX_STATE_NUMBERS,
    Combine,
    Field,
    Graph,
    Node,
    Unsupported,
    closure,
    fits,
    reached,
)
from jaxgpu._scalar.lowering import arithmetic, indexing, movement
from jaxgpu._scalar.lowering.equations import Equation, Flattened, Variable
from jaxgpu._scalar.lowering.independence import Lane, Mixed, Proof, TooLarge, Value

RULES = arithmetic.RULES | movement.RULES | indexing.RULES | inner_scans.RULES
_TAKE_EMPTY = ("concatenate", "pad", *indexing.RULES)
STEPS = 0  # the lane of the scan axis


class MixesSteps(Unsupported):
    """The function is no combine: what it gives for one step depends on the others."""


@dataclass(frozen=True)
class Part:
    """An array that a combine reads: a leaf, or a constant, which is passed on as it is."""

    variable: Variable
    lanes: tuple[Lane, ...]
    """The axes that have none hold its share of the state."""
    results: tuple[int, ...]
    mixed_by: str | None
    """The primitive that first put one of its axes in the state."""

    @property
    def order(self) -> tuple[int, ...]:
        return tuple(lane for lane in self.lanes if lane is not None)

    @property
    def field(self) -> Field:
        return Field(accumulator(self.variable.aval.dtype), len(self.results))


@dataclass(frozen=True)
class Analysis:
    graph: Graph
    """The `value` of an input node is the index of its part, and its place in that."""
    parts: tuple[Part, ...]
    """The leaves come first."""
    leaves: int
    has_own_derivatives: bool
    has_parameters: bool

    @cached_property
    def needs(self) -> list[frozenset[int]]:
        """For each part, those that a scan must carry in order to give it, itself included."""
        sources: list[frozenset[int]] = []
        for node in self.graph.nodes:
            own = [node.value[0]] if node.op in (EARLIER, LATER) else []
            sources.append(frozenset(own).union(*(sources[each] for each in node.operands)))
        return closure([frozenset().union(*(sources[i] for i in p.results)) for p in self.parts])

    def combine(self, indices: Sequence[int]) -> Combine:
        """For a state of these parts, which need no others."""
        parts = [self.parts[index] for index in indices]
        fields = [part.field for part in parts]
        cause = next((part.mixed_by for part in parts if part.mixed_by), None)
        if not fits(fields):
            raise _too_wide(sum(field.size for field in fields), cause)
        results = [result for part in parts for result in part.results]
        if len(reached(self.graph.nodes, results)) > MAX_NODES:
            raise _too_long(cause)
        inputs = [(i, place) for i in indices for place in range(len(self.parts[i].results))]
        return self.graph.combine(fields, inputs, results)


def _too_wide(numbers: int, cause: str | None) -> Unsupported:
    return Unsupported(
        f"{f'`{cause}` in ' if cause else ''}the combine ties {numbers:,} numbers into one state, "
        f"and a kernel holds {MAX_STATE_NUMBERS} in at most {MAX_STATE_BYTES:,} bytes"
    )


def _too_long(cause: str | None) -> Unsupported:
    return Unsupported(
        f"{f'with `{cause}` ' if cause else ''}the combine takes more than {MAX_NODES:,} "
        "operations for one element"
    )


def _across_steps(cause: str) -> Unsupported:
    # A reshape may only have hidden the steps from the analysis, without mixing them.
    kind = Unsupported if cause == "reshape" else MixesSteps
    return kind(f"`{cause}` in the combine works across the scan axis")


def steps_for(shapes: Sequence[Sequence[int]]) -> int:
    """A length at which to trace a combine, which none of its other axes is likely to have."""
    sizes = {size for shape in shapes for size in shape}
    return next(n for n in range(1021, 10**6, 2) if all(size % n for size in sizes))


def trace(combine: Callable[..., Any], leaves: Sequence[ShapedArray], axis: int, steps: int) -> Any:
    """The closed jaxpr of a function of two lists of leaves, with that many steps."""
    avals = [resized(aval, axis, steps) for aval in leaves]
    # A new function each time, since JAX would reuse the trace of an old one whose closure changed.
    return jax.make_jaxpr(lambda earlier, later: combine(earlier, later))(avals, avals)


def analyse(closed: Any, axis: int, takes_parameters: bool = False) -> Analysis:
    """`closed` is a jaxpr from the earlier leaves and the later ones to those of the result."""
    flat = Flattened(closed, closed.in_avals[0].shape[axis], RULES, takes_parameters)
    equations = flat.needed()
    mixed: dict[tuple[Variable, int], str] = {}
    while True:
        attempt = _Attempt(flat, axis, mixed)
        try:
            if analysis := attempt.run(equations):
                return analysis
        except TooLarge:
            raise _too_long(attempt.running) from None
        mixed |= attempt.newly_mixed()


class _Attempt:
    """One run through the equations, in which all axes but the `mixed` ones are lanes.

    It goes on past a mixing with whatever does not depend on that, so that few runs find them all.
    """

    def __init__(self, flat: Flattened, axis: int, mixed: dict[tuple[Variable, int], str]) -> None:
        self.flat, self.axis, self.mixed = flat, axis, mixed
        self.leaves = flat.inputs[: len(flat.outputs)]
        self.proof = Proof([leaf.aval.dtype for leaf in self.leaves])
        self.axes: dict[int, tuple[Variable, int]] = {}
        self.parts: list[tuple[Variable, Value]] = []
        self.values: dict[Variable, Value] = {}
        self.running = "add"
        """The primitive in hand, for messages."""
        self.mixings: list[tuple[int, str]] = []

    def run(self, equations: Sequence[Equation]) -> Analysis | None:
        """None if it finds more axes to be mixed."""
        proof = self.proof
        for leaf, twin in zip(self.leaves, self.flat.inputs[len(self.leaves) :], strict=True):
            later = self.values[twin] = self._part(leaf)
            self.values[leaf] = proof.map(self._earlier, later)
        made: list[tuple[str, Value]] = []
        for equation in equations:
            if equation.name not in RULES:
                raise Unsupported(f"the combine calls `{equation.name}`, which the kernels lack")
            if all(map(self._is_ready, equation.inputs)):
                with self._noting(equation.name):
                    made += [(equation.name, value) for value in self._lower(equation)]
        results = []
        # A result becomes an operand in its turn, so it has the lanes of its leaf.
        for output, leaf in zip(self.flat.outputs, self.leaves, strict=True):
            if self._is_ready(output):
                with self._noting(output.maker.name if output.maker else "the result"):
                    pair = self._read(output), self.values[leaf]
                    results.append(proof.map(lambda node, _: node, *pair))
                    made.append((self.running, results[-1]))
        for name, value in made:
            with self._noting(name):
                proof.require_distinct(value.lanes)
        if self.mixings:
            return None
        results += [value for _, value in self.parts[len(results) :]]
        parts = [
            Part(
                variable,
                tuple(None if lane is None else proof.root(lane) for lane in own.lanes),
                tuple(result.nodes.ravel().tolist()),
                self._cause(variable),
            )
            for (variable, own), result in zip(self.parts, results, strict=True)
        ]
        analysis = Analysis(
            proof.graph,
            tuple(parts),
            len(self.leaves),
            self.flat.has_own_derivatives,
            self.flat.has_parameters,
        )
        used = frozenset().union(*analysis.needs[: analysis.leaves])
        if any(index >= analysis.leaves and STEPS in parts[index].lanes for index in used):
            raise MixesSteps(
                "the combine uses an `iota` or a constant that varies along the scan axis"
            )
        return analysis

    def newly_mixed(self) -> dict[tuple[Variable, int], str]:
        causes = {self.proof.root(lane): name for lane, name in reversed(self.mixings)}
        if STEPS in causes:
            raise _across_steps(causes[STEPS])
        roots = {place: self.proof.root(lane) for lane, place in self.axes.items()}
        return {place: causes[root] for place, root in roots.items() if root in causes}

    @contextmanager
    def _noting(self, name: str) -> Iterator[None]:
        self.running = name
        try:
            yield
        except Mixed as found:
            if self.proof.root(found.lane) == STEPS:
                raise _across_steps(name) from None
            self.mixings.append((found.lane, name))

    def _is_ready(self, variable: Variable) -> bool:
        return variable in self.values or variable.captured or variable.maker is None

    def _lower(self, equation: Equation) -> list[Value]:
        for variable in equation.outputs:
            _check(variable.aval, equation.name)
        inputs = list(map(self._read, equation.inputs))
        if equation.name not in _TAKE_EMPTY and any(0 in x.shape for x in inputs):
            raise Unsupported(f"`{equation.name}` in the combine takes an empty array")
        found = RULES[equation.name](self.proof, equation, *inputs)
        outputs = found if isinstance(found, list) else [found]
        self.values.update(zip(equation.outputs, outputs, strict=True))
        return outputs

    def _earlier(self, later: int) -> int:
        return self.proof.graph.add(self.proof.graph.nodes[later]._replace(op=EARLIER))

    def _cause(self, variable: Variable) -> str | None:
        """The primitive to blame for its mixed axes. Elementwise ones only pass a mixing on."""
        own = [name for (owner, _), name in self.mixed.items() if owner is variable]
        if not own:
            return None
        names = [*own, *self.mixed.values()]
        return next((name for name in names if name not in arithmetic.ELEMENTWISE), own[0])

    def _read(self, variable: Variable) -> Value:
        if variable not in self.values:
            self.values[variable] = self._part(variable)
        return self.values[variable]

    def _part(self, variable: Variable) -> Value:
        """The nodes of an input, as the later operand has it."""
        aval, graph = variable.aval, self.proof.graph
        _check(aval, None)
        if 0 in aval.shape:
            return Value(np.zeros(np.minimum(aval.shape, 1), int), (None,) * aval.ndim, aval.shape)
        lanes = tuple(self._lane(variable, axis) for axis in range(aval.ndim))
        sizes = [size if lane is None else 1 for size, lane in zip(aval.shape, lanes, strict=True)]
        count, dtype = math.prod(sizes), accumulator(aval.dtype)
        if (
            variable.known is not None
            and all(lane is None for lane in lanes)
            and count <= MAX_NODES
        ):
            numbers = np.asarray(variable.known, aval.dtype).ravel()
            nodes = [graph.constant(number, dtype) for number in numbers]
            return Value(np.reshape(nodes, sizes), lanes, aval.shape)
        if count > MAX_STATE_NUMBERS:
            raise _too_wide(count, self._cause(variable))
        nodes = [graph.add(Node(LATER, dtype, (), (len(self.parts), i))) for i in range(count)]
        if (
            variable.counts
            and lanes[0] is not None
            and np.array_equal(variable.known, np.arange(*aval.shape))
        ):
            self.proof.counters[nodes[0]] = lanes[0]
        self.parts.append((variable, Value(np.reshape(nodes, sizes), lanes, aval.shape)))
        return self.parts[-1][1]

    def _lane(self, variable: Variable, axis: int) -> Lane:
        if variable.varies and axis == self.axis:
            return STEPS
        if variable.aval.shape[axis] == 1 or (variable, axis) in self.mixed:
            return None
        self.axes[len(self.axes) + 1] = variable, axis
        return len(self.axes)


def _check(aval: ShapedArray, name: str | None) -> None:
    subject = f"`{name}` in the combine gives" if name else "the combine takes"
    if not isinstance(aval.dtype, np.dtype) or not has_c_type(aval.dtype):
        raise Unsupported(f"{subject} {aval.dtype}, which the kernels lack")

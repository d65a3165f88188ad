"""This module lowers one stage of a loop to scalar code, and so finds its lanes.

A *lane* is one index along the axes that the scalar compiler proves independent. The other axes of
the carries hold a lane's state.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from jaxgpu._loop.body import Body
from jaxgpu._loop.rounding import ContractingGraph, rounded_product
from jaxgpu._loop.stages import Stage, may_evict
from jaxgpu._loop.tuning import Tuning
from jaxgpu._scalar.ir import (
    HALF_PRECISION,
    Graph,
    Unsupported,
)
from jaxgpu._scalar.lowering.attempts import (
    Attempt,
    InputArray,
    MixedAxes,
    Mixing,
    PackTooLarge,
    flat_nodes,
)
from jaxgpu._scalar.lowering.equations import Equation, Variable
from jaxgpu._scalar.lowering.independence import Label, NodeArray, Proof, Rule
from jaxgpu._scalar.ops import ON_BRANCH_CUT, has_branch_cut

# A thread can hold a state of this size, with spills. An 8 x 8 matrix beside a vector and some
# flags fits in any type.
MAX_STATE_NUMBERS = 160
MAX_STATE_BYTES = 1280
_STATE_LIMIT = f"a state holds {MAX_STATE_NUMBERS}, or fewer if they pass {MAX_STATE_BYTES:,} bytes"
# Given numbers of half precision, these primitives give such numbers.
_EXACT = frozenset(
    {
        *("neg", "abs", "max", "min", "clamp", "select_n", "stop_gradient", "sort", "pad"),
        *("reduce_max", "reduce_min", "cummax", "cummin"),
        *("gather", "scatter", "dynamic_slice", "dynamic_update_slice"),
    }
)


class Evict(Exception):
    """A stage can be compiled only without some equations, each of which has its reason here."""

    def __init__(self, reasons: Mapping[Equation, str], could_unroll: bool = False) -> None:
        self.reasons = reasons
        self.could_unroll = could_unroll
        """This is set if one of them mixes so few lanes that a thread might take them all."""


@dataclass(frozen=True)
class LoweredStage:
    """A LoweredStage has the nodes of one step, for one lane."""

    stage: Stage
    graph: Graph
    inputs: Sequence[InputArray]
    arrays: Mapping[Variable, NodeArray]
    """These are the stage's results. The array of a carry's final is that of its next value."""


def lowered(
    body: Body, stage: Stage, rules: Mapping[str, Rule], unrolls_lanes: bool, tuning: Tuning
) -> LoweredStage:
    """Lowers a stage, or raises Evict or Unsupported.

    An equation that may leave is evicted if it mixes a long axis, or any lanes at all unless
    `unrolls_lanes` is set.
    """
    may_leave = partial(may_evict, body, supported=rules)
    reasons = {each: reason for each in stage.equations if (reason := _obstacle(each, rules))}
    if stuck := next((each for each in reasons if not may_leave(each)), None):
        raise Unsupported(f"the body calls `{stuck.name}`, and {reasons[stuck]}")
    if reasons:
        raise Evict(reasons)
    mixed = MixedAxes()
    while True:
        attempt = _LoopAttempt(body, stage, rules, mixed, tuning)
        try:
            if found := attempt.whole(stage, may_leave, tuning):
                return found
        except PackTooLarge as error:
            limit = f"a lane reads at most {tuning.input_numbers:,} of an array, and {_STATE_LIMIT}"
            raise _too_large(error.size, error.cause, limit) from None
        mixed |= attempt.to_unroll(stage, may_leave, unrolls_lanes, tuning)


def _obstacle(equation: Equation, rules: Mapping[str, Rule]) -> str | None:
    if equation.name not in rules:
        return "the kernels lack it"
    return ON_BRANCH_CUT if has_branch_cut(equation.name, equation.outputs[0].aval.dtype) else None


def _too_large(numbers: int, cause: str | None, limit: str = _STATE_LIMIT) -> Unsupported:
    subject = f"`{cause}` in the body" if cause else "the body"
    return Unsupported(f"{subject} ties {numbers:,} numbers into one lane, but {limit}")


class _LoopAttempt(Attempt):
    def __init__(
        self, body: Body, stage: Stage, rules: Mapping[str, Rule], mixed: MixedAxes, tuning: Tuning
    ) -> None:
        super().__init__(Proof(()), stage.equations, rules, mixed, tuning.input_numbers)
        self.proof.graph, self._readers = ContractingGraph(), body.readers

    def whole(
        self, stage: Stage, may_leave: Callable[[Equation], bool], tuning: Tuning
    ) -> LoweredStage | None:
        """Returns the lowered stage, or None if more axes turn out to be mixed."""
        for carry in stage.carries:
            self.read(carry.before)
        self._check_state([self.described(c.before) for c in stage.carries if not c.is_total])
        long_axes = set[tuple[int, ...]]()
        for equation in self.equations:
            try:
                self.run(equation)
            except Unsupported as error:
                if may_leave(equation):
                    raise Evict({equation: error.about("it")}) from None
                raise
            long_axes = self._kept_apart(long_axes, equation, may_leave, tuning)
        arrays = {carry.final: self.like(carry.after, carry.before) for carry in stage.carries}
        arrays |= {y: self.read(y) for y in stage.results if y not in arrays and self.is_ready(y)}
        self.finish()
        if self.mixings:
            return None
        found = {y: replace(x, labels=self.roots(x)) for y, x in arrays.items() if x}
        return LoweredStage(stage, self.proof.graph, list(map(self.described, self.inputs)), found)

    def _kept_apart(
        self,
        known: Iterable[Sequence[Label]],
        equation: Equation,
        may_leave: Callable[[Equation], bool],
        tuning: Tuning,
    ) -> set[tuple[int, ...]]:
        """Returns the distinct labels of the long axes of each array so far, or raises Evict.

        `x + x.T` gives two axes one label, and does so in the recurrent arrays too. That equation
        must leave, or else those that lead to it, whose results then get labels of their own.
        """
        own = (self.arrays[x] for x in (*equation.inputs, *equation.outputs) if x in self.arrays)
        sized = (zip(x.labels, x.shape, strict=True) for x in own)
        new = ([label for label, size in axes if size > tuning.small_axis] for axes in sized)
        found = {tuple(self.proof.root(x) for x in labels if x) for labels in (*known, *new)}
        distinct = {labels for labels in found if len(set(labels)) == len(labels)}
        if distinct != found:
            makers = [x.producer for x in equation.inputs if x.producer in self.equations]
            blamed = [equation] if may_leave(equation) else filter(None, makers)
            if reasons := dict.fromkeys(filter(may_leave, blamed), "it pairs two axes of lanes"):
                raise Evict(reasons)
        return distinct

    def _check_state(self, state: Sequence[InputArray]) -> None:
        numbers = sum(len(x.nodes) for x in state)
        if numbers > MAX_STATE_NUMBERS or sum(x.pack_type.nbytes for x in state) > MAX_STATE_BYTES:
            raise _too_large(numbers, max(state, key=lambda x: len(x.nodes)).mixed_by)

    def lowered(self, equation: Equation) -> list[NodeArray]:
        """Rounds half precision, which the nodes compute in float32, and shared products."""
        found = []
        for x, y in zip(super().lowered(equation), equation.outputs, strict=True):
            if x.nodes.size and len(self._readers[y]) > 1:
                x = self.proof.map(partial(rounded_product, self.proof.graph), x)
            found.append(self._rounded(x, y.aval.dtype.name, equation))
        return found

    def _rounded(self, array: NodeArray, dtype: str, equation: Equation) -> NodeArray:
        if dtype not in HALF_PRECISION or equation.name in _EXACT or not array.nodes.size:
            return array
        graph, op = self.proof.graph, f"to_{dtype}"
        alike = (self.arrays[x] for x in equation.inputs if x.aval.dtype.name == dtype)
        moved = {node for x in alike for node in flat_nodes(x)}
        return self.proof.map(
            lambda x: x if x in moved or graph.nodes[x].op == op else graph.apply(op, x), array
        )

    def to_unroll(
        self,
        stage: Stage,
        may_leave: Callable[[Equation], bool],
        unrolls_lanes: bool,
        tuning: Tuning,
    ) -> MixedAxes:
        """Returns the axes for the next attempt to unroll, or raises Evict if there are none."""
        lanes = {x for carry in stage.carries for x in self.roots(self.arrays[carry.before])}
        places = self.labelled_axes.items()
        split = {self.proof.root(label) for label, (x, i) in places if x.aval.sharding.spec[i]}

        def size(mixing: Mixing) -> int:
            x, axis = self.labelled_axes[mixing.label]
            return int(x.aval.shape[axis])

        unrolled, reasons, could_unroll = [], {}, False
        for mixing in self.mixings:
            root, equation = self.proof.root(mixing.label), mixing.equation
            is_small = size(mixing) <= tuning.small_axis and root not in split
            if is_small and (unrolls_lanes or root not in lanes):
                unrolled.append(mixing)
            elif equation and may_leave(equation):
                reasons[equation] = f"it works across an axis of {size(mixing):,} elements"
                could_unroll |= is_small
            elif root in split:
                raise Unsupported(f"`{mixing.cause}` in the body mixes an axis that devices split")
            else:
                unrolled.append(mixing)
        if not unrolled:
            raise Evict(reasons, could_unroll)
        return self.axes_mixed_by(unrolled)

"""The convolution planner: strings the Legs and the middle pass together.

There are two shapes of plan. If one operand is shared, or is a response, its spectrum is in memory
and the other streams past it. Otherwise one launch transforms both, and perhaps sums the products.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from jaxgpu._conv import choices, middles
from jaxgpu._conv.choices import Arrangement
from jaxgpu._conv.legs import Data, LadderLeg, Leg, position
from jaxgpu._conv.methods import Cross, CrossPass
from jaxgpu._conv.middles import Response
from jaxgpu._conv.problem import Form, Problem
from jaxgpu._conv.sums import Sum
from jaxgpu._conv.windows import RESULT, A, B, Packing
from jaxgpu._fft import launches, splits, tuning
from jaxgpu._fft.arrays import Array, End
from jaxgpu._fft.methods import Convolution, Method
from jaxgpu._fft.passes import Pass
from jaxgpu._fft.plans import Algorithm, padded_bins
from jaxgpu._fft.schedule import schedule
from jaxgpu._program.model import Buffer, Launch, Program, Role
from jaxgpu._program.sizes import View, checked_product
from jaxgpu._program.target import Target

_NAMES = {
    Form.SIGNALS: "Convolution",
    Form.RESPONSE: "Filter",
    Form.CROSS_SPECTRUM: "Cross spectrum",
}


class _TooLargeError(Exception):
    """No block can hold the middle pass."""


@functools.lru_cache(maxsize=128)
def plan(problem: Problem, target: Target) -> Program:
    for arrangement in choices.arrangements(problem, target):
        try:
            return _Planner(problem, arrangement, target).program()
        except _TooLargeError:
            continue
    raise AssertionError("a plan without a middle always fits")


class _Planner:
    def __init__(self, problem: Problem, arrangement: Arrangement, target: Target) -> None:
        self.problem, self.arrangement, self.target = problem, arrangement, target
        arrays = problem.a, problem.b, problem.result
        self.buffers = [
            Buffer(name, role, array.dtype, checked_product(*array.shape))
            for name, role, array in zip(
                ("a", "b", "output"), (Role.INPUT, Role.INPUT, Role.OUTPUT), arrays, strict=True
            )
        ]
        # The spectrum of b reversed is the conjugate of that of its conjugate. A response is
        # reversed by conjugating all three arrays.
        flipped = (A, B, RESULT) if problem.form is Form.RESPONSE else (B,)
        self.data = [
            Data.of(array.shape, array.dtype, role, problem.correlates and role in flipped)
            for role, array in enumerate(arrays)
        ]
        self.sums = choices.sums(problem, [each.layout for each in arrangement.axes.values()])
        self.legs = self._legs()
        self.scale = 1 / math.prod(leg.gain for leg in self.legs)
        self.preparation: dict[Launch, None] = {}
        self.launches: list[Launch] = []

    def program(self) -> Program:
        (self._crossed if self.sums or self._is_unshared() else self._streamed)()
        sizes = []
        for _, choice in sorted(self.arrangement.axes.items()):
            blocks = choice.layout.blocks
            sizes.append(f"{choice.layout.size}{f' in {blocks} blocks' * (blocks > 1)}")
        name = f"{_NAMES[self.problem.form]} {' x '.join(sizes)}"
        return Program.of(name, self.buffers, [*self.preparation, *self.launches])

    def _legs(self) -> list[Leg]:
        problem, legs = self.problem, []
        for axis, choice in self.arrangement.axes.items():
            layout, bins = choice.layout, choice.layout.points
            rows = layout.packing is Packing.HALVED and math.prod(problem.a.shape[axis + 1 :]) == 1
            if rows and len(problem.axes) > 1 and problem.form is not Form.CROSS_SPECTRUM:
                bins = padded_bins(bins)
            legs.append(Leg(position(axis), layout, problem.precision, bins))
            if choice.ladder:
                legs[-1:] = self._ladder(legs[-1])
        if self.sums and not self.arrangement.has_middle:
            legs.append(Leg.plain(position(len(problem.a.shape)), 1, problem.precision))
        return legs

    def _ladder(self, leg: Leg) -> list[Leg]:
        signal = max(self.data[:RESULT], key=lambda data: math.prod(leg.after(data).shape))
        view = View.of(leg.after(signal).shape, leg.axis)

        def with_split(split: Sequence[Method]) -> LadderLeg:
            return LadderLeg(leg.axis, leg.layout, leg.precision, leg.bins, split)

        def passes(split: Sequence[Method]) -> list[Pass]:
            points = split[-1].points
            rows = View(view.outer * view.length // points, points, view.inner)
            end = End(Array.of(rows, leg.precision, points, leg.precision))
            middle = Pass(Convolution(points), end, end)
            middle = CrossPass(Cross(points, sums=True), end, end) if self.sums else middle
            return [*with_split(split).forward(signal, 1, self.target).passes, middle]

        itemsize = leg.precision.itemsize
        axis = splits.Axis(view.outer, leg.points, view.inner, itemsize, convolves=True)
        if not (best := splits.cheapest(axis, passes, self.target)):
            raise _TooLargeError
        return [
            with_split(best.methods),
            Leg.plain(leg.axis, best.methods[-1].points, leg.precision),
        ]

    def _streamed(self) -> None:
        role = A
        if self.problem.form is Form.RESPONSE:
            response = Response(self.data[B], self.buffers[B], self.scale)
        else:
            role = max((A, B), key=lambda role: math.prod(self._spectrum(role).shape))
            data, buffer = self._prepared(A + B - role, self.legs, self.scale)
            conjugated = self.problem.correlates and role == A
            response = Response(replace(data, conjugated=conjugated), buffer)
        conjugates = self.problem.correlates and role == B

        *outer, last = self.legs
        result = _after(self.data[RESULT], outer)
        if self.arrangement.has_middle:
            signal = _after(self.data[role], outer)
            turn = self._fitting(middles.filtering(last, signal, response, result, conjugates))
            passes = [*self._forward(role, outer), turn]
        else:
            lines = self._spectrum(RESULT).shape
            product = functools.partial(
                middles.filtered_spectrum, last, self._spectrum(role), response, lines, conjugates
            )
            turned = self._passes(last.inverse(result, self.target, product))
            passes = [*self._forward(role, self.legs), *turned]
        self._run([*passes, *self._inverse(outer)], self.buffers[role], self.buffers[RESULT], "")

    def _is_unshared(self) -> bool:
        """Whether each line has a filter of its own, and a block can hold both."""
        if self.problem.form is Form.RESPONSE or not self.arrangement.has_middle:
            return False
        if self.legs[-1].is_halved or self._spectrum(A).shape != self._spectrum(B).shape:
            return False
        shape, (*outer, last) = self._spectrum(A).shape, self.legs
        crossing = self._crossing(self.buffers[A])
        each = crossing(Sum(shape, shape, shape, last.axis), _after(self.data[RESULT], outer))
        return bool(tuning.ranked(each.demand(), self.target))

    def _crossed(self) -> None:
        form, (*outer, last) = self.problem.form, self.legs
        first = A if form is Form.RESPONSE else B
        source = self._prepared(first, outer)[1]
        crossing = self._crossing(self._prepared(A, outer)[1] if first == B else self.buffers[B])

        terms = tuple(
            map(max, *(self._spectrum(role).shape for role in (A, RESULT if first == A else B)))
        )
        shape = (
            self.data[RESULT].shape if form is Form.CROSS_SPECTRUM else self._spectrum(RESULT).shape
        )
        how = Sum(terms, shape, shape, last.axis)
        if self.sums:
            (tile, *_) = tuning.ranked(self._fitting(crossing(how, None)).demand(), self.target)
            how = Sum.of(terms, shape, last.axis, tile)

        each, remaining = crossing(how, None), self.legs
        if form is Form.CROSS_SPECTRUM:
            remaining = []
        elif how.parts == how.result:
            inverting = crossing(how, _after(self.data[RESULT], outer))
            if tuning.ranked(inverting.demand(), self.target):
                each, remaining = inverting, outer
        output = sums = self.buffers[RESULT]
        if remaining:
            sums = self._workspace("sums", _after(self.data[RESULT], remaining).shape)
        parts = sums if how.parts == how.result else self._workspace("parts", how.parts)
        self.launches.append(launches.alone(self._fitting(each), source, parts, self.target))
        if parts != sums:
            self.launches.append(how.total(parts, sums))
        self._run(self._inverse(remaining), sums, output, "")

    def _crossing(self, second: Buffer) -> Callable[[Sum, Data | None], CrossPass]:
        *outer, last = self.legs
        a, b = (_after(self.data[role], outer) for role in (A, B))
        is_filter = self.problem.form is Form.RESPONSE
        operands = (a, Response(self.data[B], second)) if is_filter else (b, (a, second))
        conjugates = self.problem.correlates and not is_filter
        return functools.partial(
            middles.crossing, last, *operands, scale=self.scale, conjugates=conjugates
        )

    def _fitting(self, middle: Pass) -> Pass:
        if not tuning.ranked(middle.demand(), self.target):
            raise _TooLargeError
        return middle

    def _spectrum(self, role: int) -> Data:
        return _after(self.data[role], self.legs)

    def _prepared(self, role: int, legs: Sequence[Leg], scale: float = 1) -> tuple[Data, Buffer]:
        """Launches the transform of an operand along `legs`, into workspace."""
        data, source = _after(self.data[role], legs), self.buffers[role]
        if not legs:
            return data, source
        buffer = self._workspace(f"{source.name}_spectrum", data.shape)
        self._run(self._forward(role, legs, scale), source, buffer, f"{source.name}_")
        return data, buffer

    def _forward(self, role: int, legs: Sequence[Leg], scale: float = 1) -> list[Pass]:
        passes = []
        for i, leg in enumerate(legs):
            signal, own = _after(self.data[role], legs[:i]), scale if i == len(legs) - 1 else 1
            passes += self._passes(leg.forward(signal, own, self.target))
        return passes

    def _inverse(self, legs: Sequence[Leg]) -> list[Pass]:
        passes = []
        for i, leg in reversed(list(enumerate(legs))):
            passes += self._passes(leg.inverse(_after(self.data[RESULT], legs[:i]), self.target))
        return passes

    def _passes(self, algorithm: Algorithm) -> list[Pass]:
        self.preparation |= dict.fromkeys(algorithm.preparation)
        return list(algorithm.passes)

    def _run(self, passes: Sequence[Pass], first: Buffer, last: Buffer, prefix: str) -> None:
        self.launches += schedule(passes, first, last, self.target, prefix) if passes else []

    def _workspace(self, name: str, shape: Sequence[int]) -> Buffer:
        return Buffer(name, Role.WORKSPACE, self.problem.precision, checked_product(*shape))


def _after(signal: Data, legs: Sequence[Leg]) -> Data:
    return functools.reduce(lambda data, leg: leg.after(data), legs, signal)

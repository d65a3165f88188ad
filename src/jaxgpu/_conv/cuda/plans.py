"""The convolution planner: strings the Legs and the middle pass together.

There are two shapes of plan. If one operand is shared, or is a response, its spectrum lies in
memory and the other *streams* past it. If neither is, or the products are summed, one launch
*crosses* the two: it transforms both for each product.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import replace

from jaxgpu._conv.cuda import choices, estimates, middles
from jaxgpu._conv.cuda.choices import Arrangement
from jaxgpu._conv.cuda.legs import Data, LadderLeg, Leg, legs_of
from jaxgpu._conv.cuda.middles import Response
from jaxgpu._conv.cuda.sums import Sum
from jaxgpu._conv.problem import Form, Problem
from jaxgpu._conv.windows import RESULT, A, B
from jaxgpu._fft.cuda import launches, tile_search
from jaxgpu._fft.cuda.passes import Pass
from jaxgpu._fft.cuda.plans import Algorithm
from jaxgpu._fft.cuda.schedule import schedule
from jaxgpu._fft.cuda.tile import Tile
from jaxgpu._fft.scaling import Scaling, shift_for
from jaxgpu._program.model import Buffer, Launch, Program, Role
from jaxgpu._program.sizes import checked_product
from jaxgpu._program.target import Target


@functools.lru_cache(maxsize=128)
def plan(problem: Problem, target: Target) -> Program:
    programs = (program(problem, each, target) for each in choices.arrangements(problem, target))
    return next(filter(None, programs))


def program(problem: Problem, arrangement: Arrangement, target: Target) -> Program | None:
    """None if blocks cannot hold its middle pass."""
    # The spectrum of b reversed is the conjugate of that of its conjugate. A response is reversed
    # by conjugating all three arrays.
    flipped = (A, B, RESULT) if problem.form is Form.RESPONSE else (B,)
    data = [
        Data.of(*array, role, problem.correlates and role in flipped)
        for role, array in enumerate(problem.arrays)
    ]
    if not (legs := legs_of(problem, arrangement, data[:RESULT], target)):
        return None
    builder = functools.partial(_Builder, problem, data, legs, target)
    if estimates.sums(problem, *arrangement.layouts):
        built = builder().crossed(sums=True)
    else:
        # A halved axis would cross with twice the arithmetic.
        may_cross = (
            problem.form is Form.SIGNALS and arrangement.has_middle and not legs[-1].is_halved
        )
        is_unshared = may_cross and data[A].after(legs).shape == data[B].after(legs).shape
        built = builder().crossed(sums=False) if is_unshared else None
        built = built or builder().streamed(arrangement.has_middle)
    name = problem.algorithm({axis: each.layout for axis, each in arrangement.axes.items()})
    return Program.of(name, built.buffers, built.launches) if built else None


def _early_shifts(problem: Problem, legs: Sequence[Leg]) -> list[int]:
    """The shift of a cotangent's transform along each Leg. JAX divides a complex one as soon as it
    has transformed an axis, so here its sums do not wait for the middle either."""
    divides = problem.normalised_role != RESULT and not problem.is_real
    early = (divides and not isinstance(leg, LadderLeg) and leg is not legs[-1] for leg in legs)
    return [shift_for(leg.gain, 1) * each for leg, each in zip(legs, early, strict=True)]


class _Builder:
    """Gathers the launches of one plan. Both shapes give None if their middle cannot fit."""

    def __init__(
        self, problem: Problem, data: Sequence[Data], legs: Sequence[Leg], target: Target
    ) -> None:
        self.problem, self.data, self.legs, self.target = problem, data, legs, target
        self.buffers = problem.buffers
        self.launches: list[Launch] = []
        self.shifts = _early_shifts(problem, legs)
        self.scale = 2 ** sum(self.shifts) / math.prod(leg.gain for leg in legs)
        """What those shifts leave to multiply by."""

    def streamed(self, has_middle: bool) -> "_Builder | None":
        data, legs, correlates = self.data, self.legs, self.problem.correlates
        # The two spectra share the scale, since all of it could send a small one to zero.
        shift = shift_for(1 / self.scale, 1, 0.5) if has_middle else 0
        scale = self.scale * 2**shift
        if self.problem.form is Form.RESPONSE:
            role, response = A, Response(data[B], self.buffers[B], scale)
        else:
            role, shared = sorted((A, B), key=lambda i: -math.prod(data[i].after(legs).shape))
            spectrum = replace(data[shared].after(legs), conjugated=correlates and shared == B)
            response = Response(spectrum, self._prepared(shared, legs, scale))
        conjugates = correlates and role == B

        *outer, last = legs
        result = data[RESULT].after(outer)
        if has_middle:
            signal = data[role].after(outer)
            turn = middles.filtering(last, signal, response, result, conjugates, shift)
            if not self._tile(turn):
                return None
            passes = [*self._forward(role, outer), turn]
        else:
            shapes = data[role].after(legs).shape, last.after(result).shape
            product = middles.filtered_spectrum(last, *shapes, response, conjugates)
            passes = self._forward(role, legs)
            passes += self._passes(last.inverse(result, self.target, product))
        self._run(passes + self._inverse(outer), self.buffers[role], self.buffers[RESULT])
        return self

    def crossed(self, sums: bool) -> "_Builder | None":
        data, legs, form = self.data, self.legs, self.problem.form
        *outer, last = legs
        # A correlation conjugates the spectrum of the first operand, so that is b if it has one.
        first = A if form is Form.RESPONSE else B
        source = self._prepared(first, outer)
        crossing = functools.partial(
            middles.crossing,
            last,
            data[first].after(outer),
            Response(data[B], self.buffers[B])
            if form is Form.RESPONSE
            else (data[A].after(outer), self._prepared(A, outer)),
            self.scale,
            self.problem.correlates and first == B,
        )

        # The Legs that are left to invert after the launch, and the shape of the spectrum.
        left = [] if form is Form.CROSS_SPECTRUM else legs
        shape = data[RESULT].after(left).shape
        other = data[RESULT].after(legs) if form is Form.RESPONSE else data[B].after(legs)
        terms = tuple(map(max, data[A].after(legs).shape, other.shape))
        how = Sum(terms, shape, shape, last.axis)
        if not (tile := self._tile(crossing(how))):
            return None
        how = Sum.of(terms, shape, last.axis, tile)
        # The parts may have other columns, and so other tiles.
        if not self._tile(each := crossing(how)):
            return None
        if left and how.parts == shape:
            if self._tile(inverting := crossing(how, data[RESULT].after(outer))):
                each, left = inverting, outer
            elif not sums:
                return None

        output = self.buffers[RESULT]
        total = self._workspace("sums", data[RESULT].after(left).shape) if left else output
        parts = total if how.parts == shape else self._workspace("parts", how.parts)
        self.launches.append(launches.alone(each, source, parts, self.target))
        if parts != total:
            self.launches.append(how.total(parts, total))
        self._run(self._inverse(left), total, output)
        return self

    def _tile(self, middle: Pass) -> Tile | None:
        return next(iter(tile_search.ranked(middle.demand(), self.target)), None)

    def _prepared(self, role: int, legs: Sequence[Leg], scale: float = 1) -> Buffer:
        """Launches the transform of an operand along `legs`, and gives where it then lies."""
        source = self.buffers[role]
        if not legs:
            return source
        spectrum = self._workspace(f"{source.name}_spectrum", self.data[role].after(legs).shape)
        self._run(self._forward(role, legs, scale), source, spectrum, f"{source.name}_")
        return spectrum

    def _forward(self, role: int, legs: Sequence[Leg], scale: float = 1) -> list[Pass]:
        passes: list[Pass] = []
        for i, leg in enumerate(legs):
            signal, own = self.data[role].after(legs[:i]), scale if i == len(legs) - 1 else 1
            shift = self.shifts[i] if role == self.problem.normalised_role else 0
            passes += self._passes(leg.forward(signal, Scaling(1, shift, own), self.target))
        return passes

    def _inverse(self, legs: Sequence[Leg]) -> list[Pass]:
        passes: list[Pass] = []
        for i, leg in reversed(list(enumerate(legs))):
            passes += self._passes(leg.inverse(self.data[RESULT].after(legs[:i]), self.target))
        return passes

    def _passes(self, algorithm: Algorithm) -> Sequence[Pass]:
        # Every Leg of one length shares a Bluestein filter.
        self.launches += [each for each in algorithm.preparation if each not in self.launches]
        return algorithm.passes

    def _run(self, passes: Sequence[Pass], first: Buffer, last: Buffer, prefix: str = "") -> None:
        self.launches += schedule(passes, first, last, self.target, prefix) if passes else []

    def _workspace(self, name: str, shape: Sequence[int]) -> Buffer:
        return Buffer(name, Role.WORKSPACE, self.problem.precision, checked_product(*shape))

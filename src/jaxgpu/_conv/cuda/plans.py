"""This module plans a convolution for the GPU, from each axis's passes and the multiply pass.

There are two shapes of plan. If one operand is shared or is a response, its spectrum lies in
memory, and the other operand is multiplied by that on its way through. If neither operand is, or if
the products are summed, one launch has two sources and transforms both for each product.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import replace

from jaxgpu._conv.cuda import choices, estimates, multiply_pass
from jaxgpu._conv.cuda.axis_passes import AxisPasses, StoredArray, UnorderedPasses, passes_of_axes
from jaxgpu._conv.cuda.choices import Arrangement
from jaxgpu._conv.cuda.multiply_methods import trial_pass
from jaxgpu._conv.cuda.multiply_pass import Response
from jaxgpu._conv.cuda.sums import BatchSum
from jaxgpu._conv.cuda.tuning import Tuning
from jaxgpu._conv.problem import Form, Problem
from jaxgpu._conv.windows import RESULT, A, B
from jaxgpu._fft.cuda import launches, tile_search
from jaxgpu._fft.cuda.kernels import FftLaunch
from jaxgpu._fft.cuda.partial_sums import adding_launch
from jaxgpu._fft.cuda.passes import Pass
from jaxgpu._fft.cuda.plans import PassChain
from jaxgpu._fft.cuda.schedule import schedule
from jaxgpu._fft.cuda.tile import Tile
from jaxgpu._fft.scaling import Scaling, shift_for
from jaxgpu._program.model import Buffer, Program, Role
from jaxgpu._program.sizes import SECTOR_BYTES, View, checked_product
from jaxgpu._program.target import Target
from jaxgpu._scalar.arrays.function import UNFUSED, Fusion


@functools.lru_cache(maxsize=128)
def plan(problem: Problem, target: Target, tuning: Tuning, fusion: Fusion = UNFUSED) -> Program:
    """Returns the Program that computes `problem` on `target`."""
    arrangements = choices.arrangements(problem, target, tuning)
    programs = (_program(problem, fusion, each, target, tuning) for each in arrangements)
    return next(filter(None, programs))


def _program(
    problem: Problem, fusion: Fusion, arrangement: Arrangement, target: Target, tuning: Tuning
) -> Program | None:
    """Returns the arrangement's Program, or None if a block cannot hold its multiply pass."""
    # The spectrum of b reversed is the conjugate of the spectrum of b's conjugate. A response is
    # reversed by conjugating all three arrays.
    flipped = (A, B, RESULT) if problem.form is Form.RESPONSE else (B,)
    codes = fusion.prologue(A), fusion.prologue(B), fusion.epilogue
    arrays = [
        StoredArray.of(*array, role, problem.correlates and role in flipped, codes[role])
        for role, array in enumerate(problem.arrays)
    ]
    axes = passes_of_axes(problem, arrangement, arrays[:RESULT], target, tuning.transforms)
    if not axes:
        return None
    buffers = [*problem.buffers[:RESULT], fusion.scratch(problem.buffers[RESULT])]
    builder = functools.partial(_ConvolutionBuilder, problem, arrays, buffers, axes, target, tuning)
    multiplies = arrangement.has_multiply_axis
    if estimates.sums_products(problem, *arrangement.layouts):
        built = builder().with_two_sources(sums=True)
    else:
        # With two sources, an axis that has a half spectrum would take twice the arithmetic.
        may_pair = problem.form is Form.SIGNALS and multiplies and not axes[-1].has_half_spectrum
        is_unshared = may_pair and arrays[A].after(axes).shape == arrays[B].after(axes).shape
        built = builder().with_two_sources(sums=False) if is_unshared else None
        built = built or builder().with_response(multiplies)
    algorithm = problem.algorithm({axis: each.layout for axis, each in arrangement.axes.items()})
    return Program.of(algorithm, problem.buffers, built) if built else None


def _early_shifts(problem: Problem, axes: Sequence[AxisPasses]) -> list[int]:
    """Returns the shift of a cotangent's transform along each axis.

    JAX divides a complex cotangent as soon as it has transformed an axis. To have the same range,
    the division here does not wait for the multiply pass either.
    """
    divides = problem.normalised_role != RESULT and not problem.is_real
    return [
        shift_for(along.growth, 1)
        if divides and not isinstance(along, UnorderedPasses) and along is not axes[-1]
        else 0
        for along in axes
    ]


class _ConvolutionBuilder:
    """A builder gathers the launches of one plan, and is used once.

    Each of its two public methods returns the launches, or None if the multiply pass has no tile.
    """

    def __init__(
        self,
        problem: Problem,
        arrays: Sequence[StoredArray],
        buffers: Sequence[Buffer],
        axes: Sequence[AxisPasses],
        target: Target,
        tuning: Tuning,
    ) -> None:
        self.problem, self.arrays, self.axes = problem, arrays, axes
        self.target, self.tuning = target, tuning
        self.buffers = buffers
        self.launches: list[FftLaunch] = []
        self.shifts = _early_shifts(problem, axes)
        self.scale = 2 ** sum(self.shifts) / math.prod(along.growth for along in axes)
        """The early shifts leave this factor to multiply by."""

    def with_response(self, has_multiply_axis: bool) -> list[FftLaunch] | None:
        """Plans to keep the smaller operand's spectrum in memory, and to filter the other by it."""
        arrays, axes, correlates = self.arrays, self.axes, self.problem.correlates
        # The two spectra share the scale, since all of it could send a small spectrum to zero.
        shift = shift_for(1 / self.scale, 1, 0.5) if has_multiply_axis else 0
        scale = self.scale * 2**shift
        if self.problem.form is Form.RESPONSE:
            role, response = A, Response(arrays[B], self.buffers[B], scale)
        else:
            role, shared = sorted((A, B), key=lambda i: -math.prod(arrays[i].after(axes).shape))
            spectrum = replace(arrays[shared].after(axes), conjugated=correlates and shared == B)
            columns = self._strip_columns(role, spectrum) if has_multiply_axis else None
            in_strips = [*axes[:-1], replace(axes[-1], strip_columns=columns)]
            response = Response(spectrum, self._transformed(shared, in_strips, scale), 1.0, columns)
        conjugates = correlates and role == B

        *other_axes, last = axes
        result = arrays[RESULT].after(other_axes)
        if has_multiply_axis:
            signal = arrays[role].after(other_axes)
            multiply = multiply_pass.with_response(
                last, signal, response, result, conjugates, shift
            )
            if not self._tile(multiply):
                return None
            passes = [*self._forward(role, other_axes), multiply]
        else:
            shapes = arrays[role].after(axes).shape, last.after(result).shape
            product = multiply_pass.product_on_load(last, *shapes, response, conjugates)
            passes = self._forward(role, axes)
            passes += self._prepared(last.inverse(result, self.target, product))
        self._schedule(passes + self._inverse(other_axes), self.buffers[role], self.buffers[RESULT])
        return self.launches

    def with_two_sources(self, sums: bool) -> list[FftLaunch] | None:
        """Plans one launch that reads both operands for each product, and may sum the products."""
        arrays, axes, form = self.arrays, self.axes, self.problem.form
        *other_axes, last = axes
        # The launch can conjugate only its first source's spectrum, and a correlation needs b's.
        first = A if form is Form.RESPONSE else B
        source = self._transformed(first, other_axes)
        multiply_for = functools.partial(
            multiply_pass.with_two_sources,
            last,
            arrays[first].after(other_axes),
            Response(arrays[B], self.buffers[B])
            if form is Form.RESPONSE
            else (arrays[A].after(other_axes), self._transformed(A, other_axes)),
            self.scale,
            self.problem.correlates and first == B,
        )

        to_invert = [] if form is Form.CROSS_SPECTRUM else axes
        shape = arrays[RESULT].after(to_invert).shape
        other = arrays[RESULT if form is Form.RESPONSE else B].after(axes)
        terms = tuple(map(max, arrays[A].after(axes).shape, other.shape))
        if not (tile := self._tile(multiply_for(BatchSum(terms, shape, shape, last.axis)))):
            return None
        batch_sum = BatchSum.of(terms, shape, last.axis, tile, self.tuning)
        # The partial sums may have other columns than the result, and so other tiles.
        if not self._tile(multiply := multiply_for(batch_sum)):
            return None
        is_complete = batch_sum.partials == shape
        if to_invert and is_complete:
            if self._tile(inverting := multiply_for(batch_sum, arrays[RESULT].after(other_axes))):
                multiply, to_invert = inverting, other_axes
            elif not sums:
                return None

        total = output = self.buffers[RESULT]
        if to_invert:
            total = self._workspace("sums", arrays[RESULT].after(to_invert).shape)
        partials = total if is_complete else self._workspace("partial_sums", batch_sum.partials)
        transforms = self.tuning.transforms
        self.launches.append(launches.alone(multiply, source, partials, self.target, transforms))
        if not is_complete:
            adding = adding_launch(
                partials, batch_sum.partials, total, batch_sum.result, transforms
            )
            self.launches.append(adding)
        self._schedule(self._inverse(to_invert), total, output)
        return self.launches

    def _strip_columns(self, role: int, spectrum: StoredArray) -> int | None:
        """Returns the width of the strips in which to keep a shared spectrum, if any would pay.

        A block that holds long columns has only a sector of each row, and the L2 cache is slow to
        serve single sectors. A block's part of the spectrum is therefore better contiguous.
        """
        (along, *others), precision = self.axes, self.problem.precision
        if others or along.has_half_spectrum:
            return None
        lines = View.of(self.arrays[role].after(self.axes).shape, along.axis)
        tile = self._tile(trial_pass(lines, self.arrays[role].dtype, precision, sums=False))
        if not tile or tile.lines * precision.itemsize > SECTOR_BYTES:
            return None
        inner = View.of(spectrum.shape, along.axis).inner
        return tile.lines if inner > tile.lines > 1 and inner % tile.lines == 0 else None

    def _tile(self, multiply: Pass) -> Tile | None:
        tuning = self.tuning.transforms
        return next(iter(tile_search.ranked(multiply.request(tuning), self.target, tuning)), None)

    def _transformed(self, role: int, axes: Sequence[AxisPasses], scale: float = 1) -> Buffer:
        """Launches the transform of an operand along `axes`, and returns the buffer it lies in."""
        source = self.buffers[role]
        if not axes:
            return source
        spectrum = self._workspace(f"{source.name}_spectrum", self.arrays[role].after(axes).shape)
        self._schedule(self._forward(role, axes, scale), source, spectrum, f"{source.name}_")
        return spectrum

    def _forward(self, role: int, axes: Sequence[AxisPasses], scale: float = 1) -> list[Pass]:
        passes: list[Pass] = []
        for i, along in enumerate(axes):
            signal = self.arrays[role].after(axes[:i])
            shift = self.shifts[i] if role == self.problem.normalised_role else 0
            scaling = Scaling(1, shift, scale if i == len(axes) - 1 else 1)
            passes += self._prepared(along.forward(signal, scaling, self.target))
        return passes

    def _inverse(self, axes: Sequence[AxisPasses]) -> list[Pass]:
        passes: list[Pass] = []
        for i, along in reversed(list(enumerate(axes))):
            signal = self.arrays[RESULT].after(axes[:i])
            passes += self._prepared(along.inverse(signal, self.target))
        return passes

    def _prepared(self, chain: PassChain) -> Sequence[Pass]:
        """Launches a chain's preparation, unless an equal length has had it. Returns its passes."""
        self.launches += [each for each in chain.preparation if each not in self.launches]
        return chain.passes

    def _schedule(
        self, passes: Sequence[Pass], first: Buffer, last: Buffer, prefix: str = ""
    ) -> None:
        if passes:
            tuning = self.tuning.transforms
            self.launches += schedule(passes, first, last, self.target, tuning, prefix)

    def _workspace(self, name: str, shape: Sequence[int]) -> Buffer:
        return Buffer(name, Role.WORKSPACE, self.problem.precision, checked_product(*shape))

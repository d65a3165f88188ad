"""This module plans a transform for the GPU: it chooses each axis's passes, and schedules them."""

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from jaxgpu._fft.algorithms import AxisAlgorithm, Dft, DftFactor, TransformAlgorithm
from jaxgpu._fft.axis_transforms import AxisTransform, Kind
from jaxgpu._fft.cuda import bluestein, four_step, launches, radix2_prepass, splits
from jaxgpu._fft.cuda.arrays import PassArray
from jaxgpu._fft.cuda.as_complex import AsComplexDft, as_complex_dft
from jaxgpu._fft.cuda.dft_methods import Method
from jaxgpu._fft.cuda.kernels import FftLaunch
from jaxgpu._fft.cuda.passes import Pass
from jaxgpu._fft.cuda.schedule import schedule
from jaxgpu._fft.cuda.tuning import Tuning
from jaxgpu._fft.problem import Problem, number_type
from jaxgpu._fft.scaling import Scaling, headroom
from jaxgpu._program.model import Program
from jaxgpu._program.sizes import View, round_up
from jaxgpu._program.target import Target
from jaxgpu._scalar.arrays.function import UNFUSED, Fusion

_LEAST_BLUESTEIN_PASSES = 3  # A convolution that no block can hold takes at least this many passes.


@dataclass(frozen=True)
class PassChain:
    """A PassChain holds the passes along one axis."""

    passes: Sequence[Pass]
    preparation: Sequence[FftLaunch] = ()
    """These launches have to run first. They transform the filter of Bluestein's algorithm."""


@dataclass(frozen=True, kw_only=True)
class DftChain(PassChain):
    """A DftChain computes a whole DFT, and knows the algorithm that `explain` reports for it."""

    algorithm: AxisAlgorithm


@functools.lru_cache(maxsize=128)
def plan(problem: Problem, target: Target, tuning: Tuning, fusion: Fusion = UNFUSED) -> Program:
    """Returns the Program that computes `problem` on `target`."""
    first, last = problem.buffers
    chains = axis_chains(problem, target, tuning, fusion)
    passes = [each for chain in chains for each in chain.passes]
    # Axes that are split alike share a Bluestein filter.
    preparation = dict.fromkeys(each for chain in chains for each in chain.preparation)
    scheduled = schedule(passes, first, fusion.scratch(last), target, tuning)
    algorithm = TransformAlgorithm(tuple(chain.algorithm for chain in chains))
    return Program.of(algorithm, [first, last], [*preparation, *scheduled])


def padded_bins(bins: int, tuning: Tuning) -> int:
    """Returns the length in workspace of a half spectrum's rows.

    Their own length is usually odd, and columns that straddle sectors or cache lines are slow.
    """
    lengths = (round_up(bins, multiple) for least, multiple in tuning.padded_bins if bins >= least)
    return max(lengths, default=bins)


def axis_chains(
    problem: Problem, target: Target, tuning: Tuning, fusion: Fusion = UNFUSED
) -> list[DftChain]:
    """Returns the passes of each axis transform, in the order in which they run."""
    problem.check_lengths()
    chains = [dft_chain(dft, target, tuning) for dft in _complex_dfts(problem, tuning, fusion)]
    match chains, [transform.kind for _, transform in problem.ordered_transforms()]:
        case [DftChain([rows]), DftChain([columns]), *_], [_, Kind.COMPLEX, *_]:
            if pair := radix2_prepass.with_prepass(rows, columns, target, tuning):
                chains[0] = replace(chains[0], passes=pair[:1])
                chains[1] = DftChain(pair[1:], algorithm=_algorithm([Method(2), pair[1].method]))
    return chains


def _complex_dfts(problem: Problem, tuning: Tuning, fusion: Fusion) -> Iterator[AsComplexDft]:
    """Yields each axis transform as a complex DFT, between the arrays that it reads and writes."""
    ordered = problem.ordered_transforms()
    precision, shape = problem.precision, list(problem.shape)
    dtypes = [problem.dtype, *[precision] * (len(ordered) - 1), problem.result_dtype]
    if not problem.transforms[0].kind.is_fourier:
        if problem.dtype.kind == "c":
            shape.append(2)  # The real and imaginary parts count as two columns.
        dtypes = list(map(number_type, dtypes))
    widened = None
    last_axis, last = ordered[-1]
    rows_are_bins = last.kind is Kind.FROM_HALF and last_axis == len(shape) - 1
    pads = shape[-1] >= last.input_size and padded_bins(shape[-1], tuning) > shape[-1]
    if rows_are_bins and pads and len(ordered) > 1:
        # The first transform pads the rows, and the last one crops them.
        widened = shape[-1], padded_bins(shape[-1], tuning)
        shape[-1] = widened[1]
    scalings = _scalings([transform for _, transform in ordered], tuning)
    for index, (axis, transform) in enumerate(ordered):
        view = View.of(tuple(shape), axis)
        source = PassArray.of(view, dtypes[index], transform.input_size, precision)
        if index == 0:
            source = replace(source, widened=widened, fused=fusion.prologue(0))
        kept = replace(view, length=transform.keep)
        if fusion.line_sum:  # The lines stay in shared memory, as rows.
            kept = View(view.outer * view.inner, transform.keep, 1)
        result = PassArray.of(kept, dtypes[index + 1], transform.output_size, precision)
        if index == len(ordered) - 1 and not fusion.line_sum:
            result = replace(result, fused=fusion.epilogue)
        yield as_complex_dft(transform, source, result, tuning, scalings[index])
        shape[axis] = transform.keep


def _scalings(transforms: Sequence[AxisTransform], tuning: Tuning) -> list[Scaling]:
    """Spreads the transforms' factors over their loads, shifts and stores.

    Shifts do all the dividing. A load may divide besides, to leave room for the first stage of
    every pass, which sums about `max_radix` points before any shift. The last store undoes that
    division, and multiplies by as much as the shifts have divided too much.
    """
    scalings: list[Scaling] = []
    owed = room = 1.0
    for index, transform in enumerate(transforms):
        more = max(1, headroom(transforms, index, tuning.max_radix) / room)
        room *= more
        owed *= transform.dft_scale / transform.prescale
        shift = max(0, math.ceil(-math.log2(owed)))
        owed *= 2**shift
        scalings.append(Scaling(transform.prescale / more, shift))
    return [*scalings[:-1], scalings[-1]._replace(after=owed * room)]


def dft_chain(dft: AsComplexDft, target: Target, tuning: Tuning) -> DftChain:
    """Returns the cheaper of a DFT's four-step passes and those of Bluestein's algorithm."""
    batch, itemsize = dft.source.array.batch, dft.source.array.precision.itemsize
    axis = splits.SplitRequest(batch.outer, dft.points, batch.inner, itemsize, dft.post_processes)
    build = functools.partial(four_step.passes, dft, tuning=tuning)
    direct = splits.cheapest(axis, build, target, tuning)

    padded = bluestein.split_request(dft, axis)
    convolved, growth = None, padded.points / dft.points
    if not direct or direct.cost > _LEAST_BLUESTEIN_PASSES * growth:
        build = functools.partial(bluestein.passes, dft, tuning=tuning)
        convolved = splits.cheapest(padded, build, target, tuning)
    if convolved and not (direct and direct.cost <= convolved.cost * growth):
        spectrum = bluestein.spectrum(dft, convolved.methods)
        preparation = [
            launches.alone(each, spectrum, spectrum, target, tuning)
            for each in bluestein.filter_passes(dft, convolved.methods, tuning)
        ]
        factors = tuple(DftFactor(Dft.BLUESTEIN, each.points) for each in convolved.methods)
        return DftChain(convolved.passes, preparation, algorithm=AxisAlgorithm(factors))
    assert direct, "three factors hold any convolution up to the longest length"
    return DftChain(direct.passes, algorithm=_algorithm(direct.methods))


def _algorithm(split: Sequence[Method]) -> AxisAlgorithm:
    return AxisAlgorithm(tuple(DftFactor(method.dft, method.length) for method in split))

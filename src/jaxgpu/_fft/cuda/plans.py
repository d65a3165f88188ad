"""The FFT planner: orders a Problem's transforms, and picks the algorithm for each."""

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from jaxgpu._fft.algorithms import AxisAlgorithm, Dft, DftFactor, TransformAlgorithm
from jaxgpu._fft.axis_transforms import AxisTransform, Kind
from jaxgpu._fft.cuda import as_complex, bluestein, four_step, halving, launches, splits
from jaxgpu._fft.cuda.arrays import Array
from jaxgpu._fft.cuda.as_complex import Reduction
from jaxgpu._fft.cuda.methods import Method
from jaxgpu._fft.cuda.passes import Pass
from jaxgpu._fft.cuda.schedule import schedule
from jaxgpu._fft.problem import Problem, number_type
from jaxgpu._fft.scaling import Scaling, headroom
from jaxgpu._program.model import Launch, Program
from jaxgpu._program.sizes import View, round_up
from jaxgpu._program.target import Target

_PADDED_BINS = 128  # from which rounding a row up to 64 bytes wastes little
_FIRST_RADIX = 32  # about the most points that a stage sums before any shift
_CONVOLUTION_PASSES = 3  # the fewest that a long one takes


@dataclass(frozen=True)
class Algorithm:
    name: AxisAlgorithm
    passes: Sequence[Pass]
    preparation: Sequence[Launch] = ()


@functools.lru_cache(maxsize=128)
def plan(problem: Problem, target: Target) -> Program:
    first, last = problem.buffers
    chosen = algorithms(problem, target)
    passes = [each for one in chosen for each in one.passes]
    # Axes that are split alike share a filter.
    preparation = dict.fromkeys(each for one in chosen for each in one.preparation)
    name = TransformAlgorithm(tuple(each.name for each in chosen))
    return Program.of(name, [first, last], [*preparation, *schedule(passes, first, last, target)])


def padded_bins(bins: int) -> int:
    """For the rows of a half spectrum in workspace. Their own lengths are odd, and stores to parts
    of sectors are slow."""
    return round_up(bins, 8) if bins >= _PADDED_BINS else bins


def algorithms(problem: Problem, target: Target) -> list[Algorithm]:
    problem.check_lengths()
    chosen = [algorithm(reduction, target) for reduction in _reductions(problem)]
    match chosen, [transform.kind for _, transform in problem.ordered_transforms()]:
        case [Algorithm(name, [rows]), Algorithm(_, [columns]), *_], [_, Kind.COMPLEX, *_]:
            if pair := halving.halved(rows, columns, target):
                split = _name([Method(2), pair[1].method])
                chosen[:2] = Algorithm(name, pair[:1]), Algorithm(split, pair[1:])
    return chosen


def _reductions(problem: Problem) -> Iterator[Reduction]:
    ordered = problem.ordered_transforms()
    precision, shape = problem.precision, list(problem.shape)
    dtypes = [problem.dtype, *[precision] * (len(ordered) - 1), problem.result_dtype]
    if not problem.transforms[0].kind.is_fourier:
        if problem.dtype.kind == "c":
            shape.append(2)  # the parts are two more columns
        dtypes = list(map(number_type, dtypes))
    widened = None
    last_axis, last = ordered[-1]
    halved = last.kind is Kind.FROM_HALF and last_axis == len(shape) - 1
    if halved and len(ordered) > 1 and shape[-1] >= max(_PADDED_BINS, last.input_size):
        widened = shape[-1], padded_bins(shape[-1])  # the last transform crops them
        shape[-1] = widened[1]
    scalings = _scalings([transform for _, transform in ordered])
    for index, (axis, transform) in enumerate(ordered):
        view = View.of(tuple(shape), axis)
        source = Array.of(view, dtypes[index], transform.input_size, precision)
        source = replace(source, widened=None if index else widened)
        kept = replace(view, length=transform.keep)
        result = Array.of(kept, dtypes[index + 1], transform.output_size, precision)
        yield as_complex.reduced(transform, source, result, scalings[index])
        shape[axis] = transform.keep


def _scalings(transforms: Sequence[AxisTransform]) -> list[Scaling]:
    """Shifts do all the dividing. A load may divide besides, to leave the first stage of every pass
    some room. The last store undoes that, and multiplies by what the shifts have overdone."""
    scalings: list[Scaling] = []
    owed = room = 1.0
    for index, transform in enumerate(transforms):
        more = max(1, headroom(transforms, index, _FIRST_RADIX) / room)
        room *= more
        owed *= transform.dft_scale / transform.prescale
        shift = max(0, math.ceil(-math.log2(owed)))
        owed *= 2**shift
        scalings.append(Scaling(transform.prescale / more, shift))
    return [*scalings[:-1], scalings[-1]._replace(after=owed * room)]


def algorithm(reduction: Reduction, target: Target) -> Algorithm:
    array, size = reduction.source.array, bluestein.length(reduction)
    outer, inner, itemsize = array.batch.outer, array.batch.inner, array.precision.itemsize
    axis = splits.Axis(outer, reduction.points, inner, itemsize, reduction.untangles)
    direct = splits.cheapest(axis, functools.partial(four_step.passes, reduction), target)
    convolved, growth = None, size / reduction.points
    if not direct or direct.cost > _CONVOLUTION_PASSES * growth:
        axis = replace(axis, points=size, convolves=True)
        convolved = splits.cheapest(axis, functools.partial(bluestein.passes, reduction), target)
    if convolved and not (direct and direct.cost <= convolved.cost * growth):
        taps = bluestein.spectrum(reduction, convolved.methods)
        passes = bluestein.filter_passes(reduction, convolved.methods)
        name = AxisAlgorithm(
            tuple(DftFactor(Dft.BLUESTEIN, each.points) for each in convolved.methods)
        )
        preparation = [launches.alone(each, taps, taps, target) for each in passes]
        return Algorithm(name, convolved.passes, preparation)
    assert direct, "three passes hold any convolution up to the limit"
    return Algorithm(_name(direct.methods), direct.passes)


def _name(split: Sequence[Method]) -> AxisAlgorithm:
    return AxisAlgorithm(tuple(DftFactor(Dft(method.name), method.length) for method in split))

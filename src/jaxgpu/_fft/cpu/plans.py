"""The CPU's FFT planner: takes a Problem's transforms in turn, each in a tile if that suits."""

import contextlib
import functools
import math
from collections.abc import Iterator, Sequence

from jaxgpu._fft.algorithms import AxisAlgorithm, Dft, DftFactor, TransformAlgorithm
from jaxgpu._fft.axis_transforms import AxisTransform
from jaxgpu._fft.cpu import as_complex, methods, schedule
from jaxgpu._fft.cpu.affine import Affine, Dim, volume
from jaxgpu._fft.cpu.builder import Builder, Plan
from jaxgpu._fft.cpu.in_memory import InMemory
from jaxgpu._fft.cpu.in_tile import InTile
from jaxgpu._fft.cpu.views import Array, Points, axis_dims
from jaxgpu._fft.lengths import prime_factors
from jaxgpu._fft.problem import Problem, number_type
from jaxgpu._fft.scaling import Scaling, headroom
from jaxgpu._program.model import Buffer, Program

_PARTS = Dim("parts", 2)
# A value on the way can be a little larger than any result, so all are this many times smaller.
# That costs nothing, since every load and store multiplies.
_MARGIN = 2


@functools.lru_cache(maxsize=128)
def plan(problem: Problem) -> Program:
    problem.check_lengths()
    first, last = problem.buffers
    made, is_fourier = Plan(problem.precision), problem.transforms[0].kind.is_fourier
    x = _array(first, problem.shape, is_fourier)
    output = _array(last, problem.result_shape, is_fourier)
    for axis, transform in zip(problem.axes, problem.transforms, strict=True):
        if (dim := x.dims[axis]).size > transform.input_size:
            cropped = dim._replace(size=transform.input_size)
            x = x.replaced(dim, Affine.of(cropped), cropped)

    dtype = problem.precision if is_fourier else number_type(problem.precision)
    # Fresh memory is slow to touch, so values wait in the output, or else stay where they are.
    places = {output.dims: output} if last.dtype in (dtype, problem.precision) else {}
    ordered, names = problem.ordered_transforms(), []
    for index, (axis, transform) in enumerate(ordered):
        outer, inner = x.around(x.dims[axis])
        dims = (*outer, output.dims[axis], *inner)
        points = as_complex.points(transform)
        before, shift, after = _scaling([each for _, each in ordered], index)
        if index == len(ordered) - 1:
            y = output
        else:
            y = places.setdefault(dims, Array.temporary(dims, dtype))
        with building(made, points, outer, inner) as builder:
            source = x.along(x.dims[axis], transform.input_size).scaled(before)
            result = y.along(dims[axis], transform.output_size).scaled(after)
            as_complex.apply(builder, transform, result, source, shift)
        names.append(_name(points, volume(outer + inner)))
        x = y
    return schedule.program(TransformAlgorithm(tuple(names)), [first, last], made)


def _scaling(transforms: Sequence[AxisTransform], index: int) -> Scaling:
    """The store does what the load and the shift leave. The margin lasts from the first load to
    the last store."""
    transform = transforms[index]
    shift = methods.shift(as_complex.points(transform), transform.power)
    radix = min(methods.LARGEST_RADIX, max(prime_factors(transform.period), default=1))
    before = transform.prescale / headroom(
        transforms, index, max(radix, transform.period / 2**shift)
    )
    after = transform.dft_scale * 2**shift / before
    first, last = (_MARGIN if index == end else 1 for end in (0, len(transforms) - 1))
    return Scaling(before / first, shift, after * last)


@contextlib.contextmanager
def building(
    made: Plan, points: int, outer: Sequence[Dim], inner: Sequence[Dim]
) -> Iterator[Builder]:
    """The Builder that suits DFTs of that many points along those lines."""
    if methods.fits_tile(points, volume([*outer, *inner])):
        with InTile.over(made, [*outer, *inner]) as tile:
            yield tile
    else:
        yield InMemory(made, outer, inner)


def _array(buffer: Buffer, shape: Sequence[int], is_fourier: bool) -> Array:
    """To a cosine or sine transform, the parts of a complex array are two more columns."""
    if is_fourier or buffer.dtype.kind != "c":
        return Array.of(buffer, axis_dims(shape))
    dims = (*axis_dims(shape), _PARTS)
    return Array(Points.of(buffer, Affine.of(*dims), 1, is_complex=False), dims)


def _name(points: int, lines: int) -> AxisAlgorithm:
    lengths = methods.split(points, lines).factors
    if math.prod(lengths) != points:
        return AxisAlgorithm(tuple(DftFactor(Dft.BLUESTEIN, n) for n in lengths))
    return AxisAlgorithm(
        tuple(DftFactor(Dft(how.name), how.length) for how in map(methods.method, lengths) if how)
    )

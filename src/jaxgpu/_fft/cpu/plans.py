"""This module is the CPU's FFT planner. It transforms a Problem's axes one after another."""

import functools
from collections.abc import Sequence

from jaxgpu._fft.algorithms import AxisAlgorithm, Dft, DftFactor, TransformAlgorithm
from jaxgpu._fft.axis_transforms import AxisTransform
from jaxgpu._fft.cpu import as_complex, methods, schedule, short_axes
from jaxgpu._fft.cpu.affine import Affine, Dim, volume
from jaxgpu._fft.cpu.builder import Draft
from jaxgpu._fft.cpu.memory_builder import builder_for
from jaxgpu._fft.cpu.passes import LARGEST_RADIX, UNROLLED_RADICES
from jaxgpu._fft.cpu.row_dfts import row_pass
from jaxgpu._fft.cpu.short_axes import AxisStep
from jaxgpu._fft.cpu.tuning import Tuning
from jaxgpu._fft.cpu.views import ArrayView, Points, axis_dims
from jaxgpu._fft.lengths import prime_factors
from jaxgpu._fft.problem import Problem, number_type
from jaxgpu._fft.scaling import Scaling, headroom
from jaxgpu._program.model import Buffer, Program

_COMPLEX_PARTS = Dim("parts", 2)


@functools.lru_cache(maxsize=128)
def plan(problem: Problem, tuning: Tuning) -> Program:
    """Returns the Program that computes the transform on any CPU."""
    problem.check_lengths()
    input_buffer, output_buffer = problem.buffers
    draft, is_fourier = Draft(problem.precision, tuning), problem.transforms[0].kind.is_fourier
    x = _array_view(input_buffer, problem.shape, is_fourier)
    output = _array_view(output_buffer, problem.result_shape, is_fourier)
    for axis, transform in zip(problem.axes, problem.transforms, strict=True):
        if (dim := x.dims[axis]).size > transform.input_size:
            cropped = dim._replace(size=transform.input_size)
            x = x.replaced(dim, Affine.of(cropped), cropped)

    dtype = problem.precision if is_fourier else number_type(problem.precision)
    # Fresh memory is slow to touch, so an intermediate result reuses the output or an earlier
    # intermediate array, if one has the same dimensions.
    reusable = {output.dims: output} if output_buffer.dtype in (dtype, problem.precision) else {}
    ordered = problem.ordered_transforms()
    transforms = [transform for _, transform in ordered]
    steps = [
        AxisStep(axis, transform, _scaling(transforms, index, tuning))
        for index, (axis, transform) in enumerate(ordered)
    ]
    algorithms: list[AxisAlgorithm] = []
    while steps:
        group = short_axes.leading_group(steps, x, tuning)
        steps, axes = steps[len(group) :], {step.axis for step in group}
        dims = tuple((output if axis in axes else x).dims[axis] for axis in range(len(x.dims)))
        y = reusable.setdefault(dims, ArrayView.temporary(dims, dtype, tuning)) if steps else output
        if len(group) > 1:
            algorithms += short_axes.add_pass(draft, group, y, x)
        else:
            algorithms.append(_add_axis(draft, group[0], y, x))
        x = y
    algorithm = TransformAlgorithm(tuple(algorithms))
    return schedule.program(algorithm, [input_buffer, output_buffer], draft)


def _add_axis(draft: Draft, step: AxisStep, y: ArrayView, x: ArrayView) -> AxisAlgorithm:
    """Adds the passes that transform one axis of `x` into `y`."""
    axis, transform, (before, shift, after) = step
    n, (outer, inner) = as_complex.dft_length(transform), x.around(x.dims[axis])
    source = x.along(x.dims[axis], transform.input_size).scaled(before)
    destination = y.along(y.dims[axis], transform.output_size).scaled(after)
    if rows := row_pass(draft, outer + inner, transform, destination, source, shift):
        draft.passes.append(rows)
        return AxisAlgorithm((DftFactor(Dft.COOLEY_TUKEY, n),))
    with builder_for(draft, n, outer, inner) as builder:
        as_complex.apply(builder, transform, destination, source, shift)
    return methods.algorithm(n, volume(outer + inner), draft.tuning)


def _scaling(transforms: Sequence[AxisTransform], index: int, tuning: Tuning) -> Scaling:
    """Divides the scale of `transforms[index]` among its load, its DFT's stages and its store.

    The store applies whatever the other two leave. The overflow margin lasts from the load of the
    first axis to the store of the last.
    """
    transform = transforms[index]
    shift = methods.stage_shift(as_complex.dft_length(transform), tuning, transform.power)
    unrolled = (radix for radix in UNROLLED_RADICES if transform.period % radix == 0)
    radix = min(LARGEST_RADIX, max((*prime_factors(transform.period), *unrolled), default=1))
    # The stages share the shift in whole bits, so a sum between two of them can be a bit behind.
    summed_ahead_of_shift = max(radix, transform.period / 2 ** max(0, shift - 1))
    before = transform.prescale / headroom(transforms, index, summed_ahead_of_shift)
    after = transform.dft_scale * 2**shift / before
    if index == 0:
        before /= tuning.overflow_margin
    if index == len(transforms) - 1:
        after *= tuning.overflow_margin
    return Scaling(before, shift, after)


def _array_view(buffer: Buffer, shape: Sequence[int], is_fourier: bool) -> ArrayView:
    """Views an input or an output.

    A cosine or sine transform acts on the real and imaginary parts separately, so it sees a
    complex array as a real one with a last dimension of size 2.
    """
    if is_fourier or buffer.dtype.kind != "c":
        return ArrayView.of(buffer, axis_dims(shape))
    dims = (*axis_dims(shape), _COMPLEX_PARTS)
    return ArrayView(Points.of(buffer, Affine.of(*dims), 1, is_complex=False), dims)

"""This module builds the passes of Bluestein's algorithm, for lengths that no block can hold.

With the chirp c[j] = exp(-pi i j^2 / n), X[k] = c[k] * sum_j (x[j] c[j]) conj(c[k - j]). The filter
conj(c) is even, so a circular convolution of 2n - 2 points or more gives that sum. A real axis of
odd length needs only half of the bins, or has only half, and then 1.5 n points are enough.

The convolution is an unordered four-step FFT, in place. It takes three or five passes at its own
length, which makes long primes the slowest lengths. The passes compute the chirp and the filter's
spectrum on each call, so neither needs a table. dft_methods.py has the version that fits a block.
"""

from collections.abc import Sequence
from dataclasses import replace

from jaxgpu._fft.cuda import adapters
from jaxgpu._fft.cuda.adapters import HOLE, changed, times, truncated
from jaxgpu._fft.cuda.arrays import Endpoint, PassArray
from jaxgpu._fft.cuda.as_complex import AsComplexDft
from jaxgpu._fft.cuda.dft_methods import AdaptedStockham, Convolution, Method, shifted
from jaxgpu._fft.cuda.four_step import UnorderedFourStep
from jaxgpu._fft.cuda.passes import Pass, SharedSpectrum
from jaxgpu._fft.cuda.splits import SplitRequest
from jaxgpu._fft.cuda.tuning import Tuning
from jaxgpu._fft.lengths import convolution_lengths
from jaxgpu._fft.scaling import response_shift, shift_for
from jaxgpu._program.expression import aggregate
from jaxgpu._program.model import Buffer, Role, Scalar
from jaxgpu._program.sizes import View


def split_request(dft: AsComplexDft, direct: SplitRequest) -> SplitRequest:
    """Returns the request for the convolution's split, given that for the DFT's own."""
    narrowest = min(dft.source.array.itemsize, dft.destination.array.itemsize, direct.itemsize)
    return replace(
        direct, points=length(dft), convolves=True, chirps=True, stored_itemsize=narrowest
    )


def length(dft: AsComplexDft) -> int:
    """Returns the number of points of the convolution."""
    return convolution_lengths(min(sum(_extents(dft)) - 1, 2 * dft.points - 2))[0]


def _extents(dft: AsComplexDft) -> tuple[int, int]:
    """Returns the numbers of points that the convolution takes and gives."""
    n, half = dft.points, dft.points // 2 + 1
    return half if dft.from_half else n, half if dft.to_half else n


def spectrum(dft: AsComplexDft, split: Sequence[Method]) -> Buffer:
    """Returns the workspace for the filter's spectrum, whose order depends on `split`."""
    lengths = "x".join(str(method.points) for method in split)
    inputs, outputs = _extents(dft)
    name = f"filter_{inputs}_to_{outputs}_{lengths}_{_response_shift(dft)}"
    return Buffer(name, Role.WORKSPACE, dft.source.array.precision, length(dft))


def filter_passes(dft: AsComplexDft, split: Sequence[Method], tuning: Tuning) -> list[Pass]:
    """Returns the passes that fill `spectrum`. They work in place, and read no other array."""
    size, dtype = length(dft), dft.source.array.precision
    fft = UnorderedFourStep(PassArray.of(View(1, size, 1), dtype, size, dtype), split, tuning)
    chirp = changed(adapters.chirp(dft.points, dtype), "Conjugate")
    taps = Endpoint(fft.array, aggregate("TwoSided", chirp, size, *_extents(dft)))
    rows = fft.endpoint(-1)
    normalised = rows.through(adapters.scaled(rows.adapter, 2 ** _response_shift(dft) / size))
    return [*fft.forward(taps), fft.factor_pass(split[-1], -1, rows, normalised)]


def passes(dft: AsComplexDft, split: Sequence[Method], tuning: Tuning) -> list[Pass]:
    """Returns the passes that convolve, once `filter_passes` have run."""
    n, source, destination = dft.points, dft.source, dft.destination
    forward_split = shifted(split, dft.shift)
    fft = UnorderedFourStep(source.array.intermediate(length(dft)), forward_split, tuning)
    (inputs, outputs), dtype = _extents(dft), source.array.precision
    if dft.from_half:  # Each bin but the first stands for two, so the last chirp doubles them all.
        source = Endpoint(source.array, changed(source.adapter, "Weight", 0, Scalar(0.5)))
    chirped = truncated(times(source.adapter, adapters.chirp(n, dtype)), inputs)
    first, *forward = fft.forward(source.through(chirped))

    # The last pass has no registers to spare for a shift, so its chirp divides instead, by the
    # factor by which that pass makes noise grow. Dividing so late needs room above the result,
    # which only a transform that divides by its whole length has.
    reverse_shift = _response_shift(dft)
    late = min(reverse_shift, dft.shift - reverse_shift, shift_for(split[0].points, 1, 0.5))
    reverse_split = [split[0], *reversed(shifted(split[:0:-1], reverse_shift - late))]

    filter_ = spectrum(dft, split)
    convolution = Convolution(
        split[-1].points,
        fft.placed(adapters.table(filter_), -1),
        inverts=False,
        shift=forward_split[-1].shift,
        reverse_shift=reverse_split[-1].shift,
    )
    multiply = fft.factor_pass(convolution, -1, fft.endpoint(-1), fft.endpoint(-1))
    multiply = replace(multiply, shared_spectrum=SharedSpectrum(multiply.outer, filter_.nbytes))

    *reverse, last = replace(fft, split=reverse_split).reverse()
    last_chirp = fft.placed(
        truncated(adapters.chirp(n, dtype, 2.0 ** (dft.from_half - late)), outputs), 0
    )
    bins = truncated(destination.adapter, outputs + dft.post_processes)
    last = replace(
        last,
        method=AdaptedStockham(split[0].points, changed(times(HOLE, last_chirp), "SwapParts")),
        destination=destination.through(fft.placed(bins, 0)),
        in_place=False,
        packed_points=n if dft.post_processes else None,
    )
    return [replace(first, in_place=False), *forward, multiply, *reverse, last]


def _response_shift(dft: AsComplexDft) -> int:
    return response_shift(dft.shift, dft.points)

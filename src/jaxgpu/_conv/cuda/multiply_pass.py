"""This module builds the multiply pass, which multiplies two spectra while one is in registers."""

import functools
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from jaxgpu._conv.cuda.axis_passes import AxisPasses, StoredArray
from jaxgpu._conv.cuda.multiply_methods import (
    CrossSpectrum,
    PairConvolution,
    RealConvolution,
    TwoSourcePass,
)
from jaxgpu._conv.cuda.sums import BatchSum
from jaxgpu._conv.cuda.views import Shape, broadcast, through
from jaxgpu._fft.axis_transforms import AxisTransform, Kind
from jaxgpu._fft.cuda import adapters
from jaxgpu._fft.cuda.adapters import HOLE, AdapterTree, changed
from jaxgpu._fft.cuda.arrays import Endpoint, PassArray
from jaxgpu._fft.cuda.as_complex import as_complex_dft
from jaxgpu._fft.cuda.dft_methods import Convolution
from jaxgpu._fft.cuda.passes import Pass, SharedSpectrum, may_overwrite
from jaxgpu._program.expression import aggregate
from jaxgpu._program.model import Buffer, read


@dataclass(frozen=True)
class Response:
    """A Response is a spectrum in memory, which is scaled and perhaps conjugated as it loads."""

    array: StoredArray
    buffer: Buffer
    scale: float = 1.0
    strip_columns: int | None = None
    """If this is given, the spectrum lies as contiguous strips of so many columns."""

    def adapter(
        self, along: AxisPasses, spread: Callable[[PassArray, Shape], PassArray]
    ) -> AdapterTree:
        """Loads the bins along an axis. `spread` gives an array the lines of the pass."""
        shape = self.array.shape
        array = along.array(shape, self.array.dtype, self.array.fused)
        array = spread(replace(array, strip_columns=self.strip_columns), shape)
        adapter = array.in_memory(read(self.buffer))
        adapter = adapters.at(adapter, "FirstPosition") if array.size == 1 else adapter
        adapter = adapters.scaled(adapter, self.scale)
        adapter = adapter if array.is_complex else changed(adapter, "ToComplex")
        return changed(adapter, "Conjugate") if self.array.conjugated else adapter


def with_response(
    along: AxisPasses,
    signal: StoredArray,
    response: Response,
    result: StoredArray,
    conjugates: bool,
    shift: int,
) -> Pass:
    """Returns the pass that transforms `signal`, multiplies by `response` and inverts to `result`.

    The signal's spectrum is divided by 2^shift, and is conjugated if `conjugates` is set.
    """
    n, lines, tuning = along.points, along.after(result).shape, along.tuning
    spread = functools.partial(broadcast, seen=lines, axis=along.axis)
    source = spread(along.signal_array(signal), along.after(signal).shape)
    destination, bins = along.signal_array(result), response.adapter(along, spread)
    method: Convolution
    if along.has_half_spectrum and n % 2 == 0:
        method = RealConvolution(
            n // 2,
            changed(bins, "RealEnds", n),
            conjugates,
            twiddles=adapters.arc_roots(n, n // 2, along.precision, tuning),
            shift=shift + 1,  # The real-FFT post-processing doubles the bins.
        )
        half = along.spectrum_array(lines)
        forward = AxisTransform(Kind.TO_HALF, n, n)
        inverse = AxisTransform(Kind.FROM_HALF, n, n, sign=1)
        endpoints = (
            as_complex_dft(forward, source, half, tuning).source,
            as_complex_dft(inverse, half, destination, tuning).destination,
        )
    else:
        method = Convolution(n, _every_bin(along, bins), conjugates, shift=shift)
        endpoints = along.endpoints(source, destination)
    leading = itertools.takewhile(lambda i: response.array.shape[i] == 1, range(along.axis))
    shared = SharedSpectrum(math.prod(lines[i] for i in leading), response.buffer.nbytes)
    return Pass(method, *endpoints, in_place=may_overwrite(*endpoints), shared_spectrum=shared)


def product_on_load(
    along: AxisPasses, shape: Shape, lines: Shape, response: Response, conjugates: bool
) -> PassArray:
    """Returns a spectrum times `response`, as an array for the first inverse pass to load.

    This serves a plan that has no multiply axis. The spectrum has `shape`, and broadcasts to
    `lines`.
    """
    spread = functools.partial(broadcast, seen=lines, axis=along.axis)
    own = changed(HOLE, "Conjugate") if conjugates else HOLE
    product = adapters.times(own, response.adapter(along, spread))
    return through(spread(along.spectrum_array(shape), shape), product)


def with_two_sources(
    along: AxisPasses,
    first: StoredArray,
    second: tuple[StoredArray, Buffer] | Response,
    scale: float,
    conjugates: bool,
    batch_sum: BatchSum,
    result: StoredArray | None = None,
) -> TwoSourcePass:
    """Returns the pass that makes the partial sums of the products of two operands' spectra.

    If `result` is given, the pass also inverts the sums, and stores them there.
    """

    def load(signal: StoredArray) -> Endpoint:
        array = batch_sum.operand(along.signal_array(signal), along.after(signal).shape)
        return along.endpoints(array, array)[0]

    if isinstance(second, Response):
        spectra, second_load = 1, _every_bin(along, second.adapter(along, batch_sum.operand))
    else:
        endpoint, binding = load(second[0]), read(second[1])
        spectra = 2
        second_load = adapters.filled(endpoint.adapter, endpoint.array.in_memory(binding))
    if result:
        array = along.signal_array(result)
    else:
        array = replace(along.spectrum_array(batch_sum.partials), size=along.points)
    # The transforms divide by at least `1 / scale` between them, before any product can overflow.
    shift = math.ceil(-math.log2(scale) / spectra)
    method = (PairConvolution if result else CrossSpectrum)(
        along.points,
        second_load,
        batch_sum.term_counts(),
        scale * 2 ** (shift * spectra),
        conjugates,
        transforms_second=spectra == 2,
        sums=batch_sum.loops,
        shift=shift,
    )
    return TwoSourcePass(method, load(first), along.endpoints(array, array)[1])


def _every_bin(along: AxisPasses, response: AdapterTree) -> AdapterTree:
    """Extends a response for a half spectrum to the whole spectrum."""
    if not along.has_half_spectrum:
        return response
    return aggregate("Hermitian", changed(response, "RealEnds", along.points), along.points)

"""The pass that multiplies two spectra, along the middle axis."""

import functools
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from jaxgpu._conv.cuda.legs import Data, Leg
from jaxgpu._conv.cuda.methods import Cross, CrossPass, Filter, Mirror, Product
from jaxgpu._conv.cuda.sums import Sum
from jaxgpu._conv.cuda.views import Shape, broadcast, through
from jaxgpu._fft.axis_transforms import AxisTransform, Kind
from jaxgpu._fft.cuda import adapters
from jaxgpu._fft.cuda.adapters import HOLE, changed
from jaxgpu._fft.cuda.arrays import Array, End
from jaxgpu._fft.cuda.as_complex import reduced
from jaxgpu._fft.cuda.four_step import overwrites
from jaxgpu._fft.cuda.passes import Pass
from jaxgpu._program.expression import Expression, aggregate
from jaxgpu._program.model import Buffer, read


@dataclass(frozen=True)
class Response:
    """A spectrum in memory, to be conjugated if its Data says so, and scaled."""

    data: Data
    buffer: Buffer
    scale: float = 1.0

    def adapter(self, leg: Leg, spread: Callable[[Array, Shape], Array]) -> Expression:
        """Loads its bins along `leg`. `spread` gives it the pass's lines."""
        data = self.data
        array = spread(leg.array(data.shape, data.dtype), data.shape)
        adapter = array.in_memory(read(self.buffer))
        adapter = adapters.at(adapter, "Constant") if array.size == 1 else adapter
        adapter = adapters.scaled(adapter, self.scale)
        adapter = adapter if array.is_complex else changed(adapter, "ToComplex")
        return changed(adapter, "Conjugate") if data.conjugated else adapter


def filtering(
    leg: Leg, signal: Data, response: Response, result: Data, conjugates: bool, shift: int
) -> Pass:
    """From `signal` to `result`. The signal's spectrum has that `shift`, and with `conjugates` it
    is conjugated."""
    lines = leg.after(result).shape
    spread = functools.partial(broadcast, seen=lines, axis=leg.axis)
    source = spread(leg.signal_array(signal), leg.after(signal).shape)
    target = leg.signal_array(result)
    n = leg.points
    if leg.is_halved and n % 2 == 0:
        factors = changed(response.adapter(leg, spread), "RealEnds", n)
        half = leg.spectrum_array(lines)
        method: Filter = Mirror(n // 2, factors, conjugates, shift=shift + 1)  # untangling doubles
        ends = (
            reduced(AxisTransform(Kind.TO_HALF, n, n), source, half).source,
            reduced(AxisTransform(Kind.FROM_HALF, n, n, sign=1), half, target).target,
        )
    else:
        method = Filter(n, _every_bin(leg, response.adapter(leg, spread)), conjugates, shift=shift)
        ends = leg.ends(source, target)
    leading = itertools.takewhile(lambda i: response.data.shape[i] == 1, range(leg.axis))
    sharing = math.prod(lines[i] for i in leading), response.buffer.nbytes
    return Pass(method, *ends, in_place=overwrites(*ends), sharing=sharing)


def filtered_spectrum(
    leg: Leg, shape: Shape, lines: Shape, response: Response, conjugates: bool
) -> Array:
    """The same product for a plan without a middle, as an array for the first inverse to load. The
    spectrum has `shape`, and broadcasts to `lines`."""
    spread = functools.partial(broadcast, seen=lines, axis=leg.axis)
    own = changed(HOLE, "Conjugate") if conjugates else HOLE
    product = adapters.times(own, response.adapter(leg, spread))
    return through(spread(leg.spectrum_array(shape), shape), product)


def crossing(
    leg: Leg,
    first: Data,
    second: tuple[Data, Buffer] | Response,
    scale: float,
    conjugates: bool,
    how: Sum,
    result: Data | None = None,
) -> CrossPass:
    """The parts of a Sum of products of spectra, or with a `result`, their inverse."""

    def load(signal: Data) -> End:
        array = how.operand(leg.signal_array(signal), leg.after(signal).shape)
        return leg.ends(array, array)[0]

    if isinstance(second, Response):
        factors = _every_bin(leg, second.adapter(leg, how.operand))
    else:
        end = load(second[0])
        factors = adapters.filled(end.adapter, end.array.in_memory(read(second[1])))
    array = leg.signal_array(result) if result else leg.spectrum_array(how.parts)
    array = array if result else replace(array, size=leg.points)
    # The transforms divide by at least `1 / scale` between them, before any product can overflow.
    spectra = 1 if isinstance(second, Response) else 2
    shift = math.ceil(-math.log2(scale) / spectra)
    arguments = how.bounds(), scale * 2 ** (shift * spectra), conjugates, spectra == 2, how.loops
    method = (Product if result else Cross)(leg.points, factors, *arguments, shift=shift)
    return CrossPass(method, load(first), leg.ends(array, array)[1])


def _every_bin(leg: Leg, response: Expression) -> Expression:
    n = leg.points
    return (
        aggregate("Hermitian", changed(response, "RealEnds", n), n) if leg.is_halved else response
    )

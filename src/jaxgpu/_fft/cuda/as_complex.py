"""This module writes each kind of AxisTransform as one forward complex DFT between two adapters.

Let w(q) = exp(-2 pi i q), and let v be the axis in Makhoul's order: its even positions going up,
and then its odd positions coming down.

    inverse   The real and imaginary parts are swapped before and after.
    real      csrc/cuda/fft/real.cuh describes the packing and the post-processing.
    DCT-I     y is the real spectrum of the even sequence of period 2 n - 2.
    DST-I     y comes likewise from the odd sequence of period 2 n + 2.
    DCT-II    y[k] - i y[n - k] = 2 w(k / 4 n) rfft(v)[k].
    DCT-III   The identity of DCT-II runs backwards.
    DCT-IV    For even n, with z[j] = x[2 j] + i x[n - 1 - 2 j] and t[j] = w((8 j + 1) / 16 n),
              y[2 k] - i y[n - 1 - 2 k] = 2 t[k] fft(t z)[k].
              For odd n, with x's odd positions negated first,
              y[k] = 2 Re(w((2 k + 1) / 8 n) fft(w(j / 2 n) v[j])[k]).
    DST       Types II to IV are the DCT with one side reversed and the other's signs alternated.
"""

from dataclasses import dataclass, replace

from jaxgpu._fft.axis_transforms import AxisTransform, EndWeights, Kind
from jaxgpu._fft.cuda.adapters import (
    HOLE,
    AdapterTree,
    at,
    changed,
    roots,
    scaled,
    times,
    truncated,
)
from jaxgpu._fft.cuda.arrays import Endpoint, PassArray
from jaxgpu._fft.cuda.tuning import Tuning
from jaxgpu._fft.scaling import UNSCALED, Scaling
from jaxgpu._program.expression import aggregate
from jaxgpu._program.model import Scalar


@dataclass(frozen=True)
class AsComplexDft:
    """An AsComplexDft computes an axis transform as a forward DFT of `points` complex points."""

    points: int
    source: Endpoint
    destination: Endpoint
    post_processes: bool = False
    """This is set if the points are a packed real axis, of which `destination` takes bins 0 to
    `points`. The last pass then does the real-FFT post-processing."""
    to_half: bool = False
    """This is set if the points are real, and `destination` takes only bins 0 to `points // 2`."""
    from_half: bool = False
    """This is set if the points are a Hermitian spectrum, and `destination` takes real parts."""
    shift: int = 0
    """The DFT divides by 2^shift as its sums grow, as _fft/scaling.py explains."""


def as_complex_dft(
    transform: AxisTransform,
    source: PassArray,
    destination: PassArray,
    tuning: Tuning,
    scaling: Scaling = UNSCALED,
) -> AsComplexDft:
    """Returns the DFT that computes `transform`, with `scaling` in place of its own factor."""
    kind, n = transform.kind, transform.n
    load: AdapterTree = HOLE
    store = scaled(HOLE, scaling.after)
    if kind in (Kind.COMPLEX, Kind.FROM_HALF) and source.value.kind != "c":
        load = changed(load, "ToComplex")
    if kind in (Kind.COMPLEX, Kind.TO_HALF) and destination.value.kind != "c":
        store = changed(store, "RealPart")
    if kind is Kind.FROM_HALF:
        load = changed(load, "RealEnds", n)
    if kind not in (Kind.DCT3, Kind.DST3):  # Type 3 has this factor in its roots.
        load = scaled(load, scaling.before)
    load = _weighted(load, transform.input_ends)
    store = _weighted(store, transform.output_ends)
    if kind is Kind.DST2:
        load, store = changed(load, "Alternate"), at(store, "Reversed", n)
    elif kind in (Kind.DST3, Kind.DST4):
        load, store = at(load, "Reversed", n), changed(store, "Alternate")

    endpoints = Endpoint(source, load), Endpoint(destination, store)
    if kind.is_fourier:
        dft = _fourier(transform, *endpoints, tuning)
    else:
        dft = _trigonometric(kind, n, *endpoints, scaling.before, tuning)
    # The post-processing doubles the bins, and one more bit of shift undoes that.
    return replace(dft, shift=scaling.shift + dft.post_processes)


def _weighted(adapter: AdapterTree, ends: list[tuple[int, float]]) -> AdapterTree:
    """Multiplies each of some positions by its weight."""
    for position, weight in ends:
        if weight != 1:
            adapter = changed(adapter, "Weight", position, Scalar(float(weight)))
    return adapter


def _fourier(
    transform: AxisTransform, source: Endpoint, destination: Endpoint, tuning: Tuning
) -> AsComplexDft:
    def signed(adapter: AdapterTree, change: str) -> AdapterTree:
        return changed(adapter, change) if transform.sign > 0 else adapter

    n = transform.n
    if transform.kind is Kind.COMPLEX:
        load, store = signed(source.adapter, "SwapParts"), signed(destination.adapter, "SwapParts")
        return AsComplexDft(n, source.through(load), destination.through(store))
    if transform.kind is Kind.TO_HALF:
        store = signed(changed(destination.adapter, "RealEnds", n), "Conjugate")
        pairs = _paired(source, n, transform.input_end_weights)
        return _to_half(n, source, destination.through(store), pairs)
    load = signed(source.adapter, "Conjugate")
    pairs = _paired(destination, n, transform.output_end_weights)
    return _from_half(n, source.through(load), destination, tuning, pairs)


def _trigonometric(
    kind: Kind, n: int, source: Endpoint, destination: Endpoint, before: float, tuning: Tuning
) -> AsComplexDft:
    load, store, dtype = source.adapter, destination.adapter, source.array.precision

    def cosine_pairs(endpoint: Endpoint, scale: float = 1) -> Endpoint:
        twiddles = roots(4 * n, range(n // 2 + 1), dtype, tuning, scale)
        return endpoint.through(aggregate("CosinePairs", endpoint.adapter, twiddles, n))

    if kind is Kind.DCT1:
        load, store = at(load, "Reflected", 2 * n - 2), changed(store, "RealPart")
        return _to_half(2 * n - 2, source.scattering(load), destination.through(store))
    if kind is Kind.DST1:
        load, store = aggregate("OddExtension", load, n), aggregate("OddExtension", store, n)
        return _to_half(2 * n + 2, source.scattering(load), destination.through(store))
    if kind in (Kind.DCT2, Kind.DST2):
        reordered = source.scattering(at(load, "MakhoulOrder", n))
        return _to_half(n, reordered, cosine_pairs(destination))
    if kind in (Kind.DCT3, Kind.DST3):
        reordered = destination.scattering(at(store, "MakhoulOrder", n))
        return _from_half(n, cosine_pairs(source, before), reordered, tuning)
    if n % 2:
        load = changed(at(changed(load, "Alternate"), "MakhoulOrder", n), "ToComplex")
        load = times(load, roots(2 * n, range(n), dtype, tuning))
        store = times(changed(store, "RealPart"), roots(8 * n, range(1, 2 * n, 2), dtype, tuning))
        return AsComplexDft(n, source.scattering(load), destination.through(store))
    twiddles = roots(16 * n, range(1, 4 * n, 8), dtype, tuning)
    load = times(aggregate("Packed", at(load, "Folded", n)), twiddles)
    store = times(changed(aggregate("Packed", at(store, "Folded", n)), "Conjugate"), twiddles)
    return AsComplexDft(n // 2, source.scattering(load), destination.scattering(store))


def _paired(real: Endpoint, n: int, ends: EndWeights) -> Endpoint | None:
    """Returns `real` with one instruction moving each pair of values, if that is possible."""
    array = real.array.paired() if n % 2 == 0 and ends == (1, 1) else None
    return replace(real, array=array) if array else None


def _packed(real: Endpoint) -> Endpoint:
    adapter = aggregate("Packed", real.adapter)
    return real.scattering(adapter) if real.array.view.inner == 1 else real.through(adapter)


def _to_half(n: int, real: Endpoint, half: Endpoint, pairs: Endpoint | None = None) -> AsComplexDft:
    """Returns the DFT that takes n real values to their half spectrum."""
    if n % 2:
        load, store = changed(real.adapter, "ToComplex"), truncated(half.adapter, n // 2 + 1)
        return AsComplexDft(n, real.through(load), half.through(store), to_half=True)
    return AsComplexDft(n // 2, pairs or _packed(real), half, post_processes=True)


def _from_half(
    n: int, half: Endpoint, real: Endpoint, tuning: Tuning, pairs: Endpoint | None = None
) -> AsComplexDft:
    """Returns the DFT that takes a half spectrum to n real values.

    Its exponent is negative, so `half` has to be the conjugate of what `irfft` takes.
    """
    half = replace(half, loads_twice=True)
    if n % 2:
        load, store = aggregate("Hermitian", half.adapter, n), changed(real.adapter, "RealPart")
        return AsComplexDft(n, half.scattering(load), real.through(store), from_half=True)
    m, packed = n // 2, pairs or _packed(real)
    twiddles = roots(n, range(m), half.array.precision, tuning)
    load = aggregate("RealPreProcessed", half.adapter, twiddles, m)
    store = changed(packed.adapter, "Conjugate")
    return AsComplexDft(m, half.scattering(load), packed.through(store))

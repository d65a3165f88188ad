"""Reduces each kind of AxisTransform to one forward complex transform between two adapters.

With w(q) = exp(-2 pi i q), and v the axis reordered as its even positions going up and then its odd
ones coming down:

    inverse   swap the parts before and after
    real      see csrc/cuda/fft/real.cuh
    DCT-I     the real spectrum of the even sequence of period 2 n - 2; DST-I likewise, odd
    DCT-II    y[k] - i y[n - k] = 2 w(k / 4 n) rfft(v)[k]
    DCT-III   the same backwards
    DCT-IV    for even n, with z[j] = x[2 j] + i x[n - 1 - 2 j] and t[j] = w((8 j + 1) / 16 n),
              y[2 k] - i y[n - 1 - 2 k] = 2 t[k] fft(t z)[k];
              for odd n, with x's odd positions negated first,
              y[k] = 2 Re(w((2 k + 1) / 8 n) fft(w(j / 2 n) v[j])[k])
    DST       types II to IV are the DCT with one side reversed and the other's signs alternated
"""

from dataclasses import dataclass, replace

from jaxgpu._fft.axis_transforms import AxisTransform, EndWeights, Kind
from jaxgpu._fft.cuda.adapters import HOLE, at, changed, head, roots, scaled, times
from jaxgpu._fft.cuda.arrays import Array, End
from jaxgpu._fft.scaling import UNSCALED, Scaling
from jaxgpu._program.expression import Expression, aggregate
from jaxgpu._program.model import Scalar


@dataclass(frozen=True)
class Reduction:
    points: int
    source: End
    target: End
    untangles: bool = False
    """Whether the points are a packed real axis, and `target` wants bins 0 to `points` of that."""
    shift: int = 0
    """That of the complex transform, as in scaling.py."""


def reduced(
    transform: AxisTransform, source: Array, target: Array, scaling: Scaling = UNSCALED
) -> Reduction:
    """`scaling` takes the place of the transform's own factor."""
    reduction = _scaled(transform, source, scaling.before, target, scaling.after)
    # Untangling doubles.
    return replace(reduction, shift=scaling.shift + reduction.untangles)


def _scaled(
    transform: AxisTransform, source: Array, before: float, target: Array, after: float
) -> Reduction:
    kind, n = transform.kind, transform.n
    load, store = HOLE, scaled(HOLE, after)
    if kind in (Kind.COMPLEX, Kind.FROM_HALF) and source.value.kind != "c":
        load = changed(load, "ToComplex")
    if kind in (Kind.COMPLEX, Kind.TO_HALF) and target.value.kind != "c":
        store = changed(store, "RealPart")
    if kind is Kind.FROM_HALF:
        load = changed(load, "RealEnds", n)
    if kind not in (Kind.DCT3, Kind.DST3):  # which have it in their roots
        load = scaled(load, before)
    load = _weighted(load, transform.input_end_weights, n, halved=kind is Kind.FROM_HALF)
    store = _weighted(store, transform.output_end_weights, n, halved=kind is Kind.TO_HALF)
    if kind.is_fourier:
        return _fourier(transform, End(source, load), End(target, store))

    if kind is Kind.DST2:
        load, store = changed(load, "Alternate"), at(store, "Reversed", n)
    elif kind in (Kind.DST3, Kind.DST4):
        load, store = at(load, "Reversed", n), changed(store, "Alternate")
    return _trigonometric(kind, n, End(source, load), End(target, store), before)


def _weighted(adapter: Expression, ends: EndWeights, n: int, halved: bool) -> Expression:
    positions = (0, n - 1) if not halved else (0,) if n % 2 else (0, n // 2)
    for position, weight in zip(positions, ends, strict=False):
        if weight != 1:
            adapter = changed(adapter, "Weight", position, Scalar(float(weight)))
    return adapter


def _fourier(transform: AxisTransform, source: End, target: End) -> Reduction:
    def signed(adapter: Expression, change: str) -> Expression:
        return changed(adapter, change) if transform.sign > 0 else adapter

    if transform.kind is Kind.COMPLEX:
        load, store = signed(source.adapter, "Swap"), signed(target.adapter, "Swap")
        return Reduction(transform.n, source.through(load), target.through(store))
    if transform.kind is Kind.TO_HALF:
        store = signed(changed(target.adapter, "RealEnds", transform.n), "Conjugate")
        pairs = _paired(source, transform.n, transform.input_end_weights)
        return _to_half(transform.n, source, target.through(store), pairs)
    load = signed(source.adapter, "Conjugate")
    pairs = _paired(target, transform.n, transform.output_end_weights)
    return _from_half(transform.n, source.through(load), target, pairs)


def _trigonometric(kind: Kind, n: int, source: End, target: End, before: float) -> Reduction:
    load, store, dtype = source.adapter, target.adapter, source.array.precision

    def cosine_pairs(end: End, scale: float = 1) -> End:
        turns = roots(4 * n, range(n // 2 + 1), dtype, scale)
        return end.through(aggregate("CosinePairs", end.adapter, turns, n))

    if kind is Kind.DCT1:
        load, store = at(load, "Reflected", 2 * n - 2), changed(store, "RealPart")
        return _to_half(2 * n - 2, source.scattering(load), target.through(store))
    if kind is Kind.DST1:
        load, store = aggregate("Odd", load, n), aggregate("Odd", store, n)
        return _to_half(2 * n + 2, source.scattering(load), target.through(store))
    if kind in (Kind.DCT2, Kind.DST2):
        return _to_half(n, source.scattering(at(load, "UpAndDown", n)), cosine_pairs(target))
    if kind in (Kind.DCT3, Kind.DST3):
        pairs = cosine_pairs(source, before)
        return _from_half(n, pairs, target.scattering(at(store, "UpAndDown", n)))
    if n % 2:
        load = changed(at(changed(load, "Alternate"), "UpAndDown", n), "ToComplex")
        load = times(load, roots(2 * n, range(n), dtype))
        store = times(changed(store, "RealPart"), roots(8 * n, range(1, 2 * n, 2), dtype))
        return Reduction(n, source.scattering(load), target.through(store))
    turns = roots(16 * n, range(1, 4 * n, 8), dtype)
    load = times(aggregate("Packed", at(load, "Folded", n)), turns)
    store = times(changed(aggregate("Packed", at(store, "Folded", n)), "Conjugate"), turns)
    return Reduction(n // 2, source.scattering(load), target.scattering(store))


def _paired(real: End, n: int, ends: EndWeights) -> End | None:
    """The same with each pair of values moved by one instruction, if that can be."""
    array = real.array.paired() if n % 2 == 0 and ends == (1, 1) else None
    return replace(real, array=array) if array else None


def _packed(real: End) -> End:
    adapter = aggregate("Packed", real.adapter)
    return real.scattering(adapter) if real.array.view.inner == 1 else real.through(adapter)


def _to_half(n: int, real: End, half: End, pairs: End | None = None) -> Reduction:
    if n % 2:
        load, store = changed(real.adapter, "ToComplex"), head(half.adapter, n // 2 + 1)
        return Reduction(n, real.through(load), half.through(store))
    return Reduction(n // 2, pairs or _packed(real), half, untangles=True)


def _from_half(n: int, half: End, real: End, pairs: End | None = None) -> Reduction:
    """With a negative exponent, so `half` is the conjugate of what `irfft` takes."""
    if n % 2:
        load, store = aggregate("Hermitian", half.adapter, n), changed(real.adapter, "RealPart")
        return Reduction(n, half.scattering(load), real.through(store))
    m, packed = n // 2, pairs or _packed(real)
    load = aggregate("FromHalf", half.adapter, roots(n, range(m), half.array.precision), m)
    return Reduction(m, half.scattering(load), packed.through(changed(packed.adapter, "Conjugate")))

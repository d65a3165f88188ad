"""This module reduces each kind of AxisTransform to a complex DFT.

jaxgpu/_fft/cuda/as_complex.py gives the identities.
"""

from jaxgpu._fft.axis_transforms import UNWEIGHTED, AxisTransform, EndWeights, Kind
from jaxgpu._fft.cpu import twiddles
from jaxgpu._fft.cpu.builder import Builder
from jaxgpu._fft.cpu.views import Factor, Points


def points(transform: AxisTransform) -> int:
    """The length of its DFT."""
    if transform.kind in (Kind.DCT1, Kind.DST1):
        return int(transform.period // 2)
    return int(
        transform.n if transform.kind is Kind.COMPLEX or transform.n % 2 else transform.n // 2
    )


def apply(b: Builder, transform: AxisTransform, y: Points, x: Points, shift: int) -> None:
    """Does the transform with a shift in place of its scale. `x` and `y` have its input and output
    sizes."""
    if transform.input_end_weights != UNWEIGHTED:
        x = b.duplicate(x)
        _weight(
            b, x, transform.input_end_weights, transform.kind is Kind.FROM_HALF and transform.n % 2
        )
    if transform.output_end_weights == UNWEIGHTED:
        _unweighted(b, transform, y, x, shift)
    else:
        with b.filling(y, rereads=True) as own:
            _unweighted(b, transform, own, x, shift)
            _weight(
                b,
                own,
                transform.output_end_weights,
                transform.kind is Kind.TO_HALF and transform.n % 2,
            )


def _weight(b: Builder, line: Points, ends: EndWeights, only_first: bool) -> None:
    for end, weight in zip([line[:1]] if only_first else [line[:1], line[-1:]], ends, strict=False):
        if weight != 1:
            b.copy(end, end, (weight, weight))


def _unweighted(
    b: Builder, transform: AxisTransform, target: Points, source: Points, shift: int
) -> None:
    if transform.kind is Kind.COMPLEX:
        b.dft(target, source, transform.sign, shift=shift)
        return
    x = b.near(source)
    with b.filling(target) as y:
        match transform.kind:
            case Kind.TO_HALF:
                _to_half(b, y, x, transform.sign, shift)
            case Kind.FROM_HALF:
                _from_half(b, y, x, transform.sign, shift)
            case Kind.DCT1:
                _cosine_1(b, y, x, shift)
            case Kind.DCT2:
                _type_2(b, y, x, odd_sign=1, shift=shift)
            case Kind.DCT3:
                _type_3(b, y, x, odd_sign=1, shift=shift)
            case Kind.DCT4:
                _type_4(b, y, x, odd_sign=1, shift=shift)
            case Kind.DST1:
                _sine_1(b, y, x, shift)
            case Kind.DST2:
                _type_2(b, y[::-1], x, odd_sign=-1, shift=shift)
            case Kind.DST3:
                _type_3(b, y, x[::-1], odd_sign=-1, shift=shift)
            case Kind.DST4:
                _type_4(b, y, x[::-1], odd_sign=-1, shift=shift)


def _roots(b: Builder, order: int, first: int, stride: int, count: int) -> Factor:
    return twiddles.roots(order, range(first, first + stride * count, stride), b.plan.precision)


def _packed(x: Points) -> Points:
    return Points.paired(x[:-1:2], x[1::2])


def _mirrored(bins: Points, m: int) -> tuple[Points, Points]:
    """Bins k and m - k, for k from 1 to m / 2."""
    return bins[1 : m // 2 + 1], bins[m - 1 : (m - 1) // 2 : -1]


def _to_half(b: Builder, y: Points, x: Points, sign: int, shift: int) -> None:
    n, m = x.count, x.count // 2
    ends = (y[:1] if n % 2 else y[::m]).imag
    if n % 2:
        b.dft(y, x, sign, shift=shift)
        b.copy(ends, ends.nothing)
        return
    z = b.room(y)
    b.dft(z[:m], _packed(x), sign, shift=shift)
    if m > 1:
        b.untangle(_mirrored(y, m), _mirrored(z, m), _roots(b, n, -sign % n, -sign, m // 2), 0.5)
    with b.together() as tile:
        first = tile.near(z[:1])
        tile.untangle((y[:1].real, y[m:].real), (first, first), _roots(b, 1, 0, 1, 1), 0.5)
        tile.copy(ends, ends.nothing)


def _from_half(b: Builder, y: Points, x: Points, sign: int, shift: int) -> None:
    n, m = y.count, y.count // 2
    if n % 2:
        z = b.new(n)
        b.copy(z[:1], x[:1].real)
        b.copy(z[1 : m + 1], x[1:])
        b.copy(z[:m:-1], x[1:], (1, -1))
        b.dft(y, z, sign, shift=shift)
        return
    z = b.new(m)
    b.untangle((z[:1], z[:1].nothing), (x[:1].real, x[m:].real), _roots(b, 2, 1, 1, 1), 1)
    if m > 1:
        b.untangle(_mirrored(z, m), _mirrored(x, m), _roots(b, n, m - sign, -sign, m // 2), 1)
    b.dft(_packed(y), z, sign, shift=shift)


def _cosine_1(b: Builder, y: Points, x: Points, shift: int) -> None:
    even = b.new(2 * x.count - 2, is_complex=False)
    b.copy(even[: x.count], x)
    b.copy(even[x.count :], x[-2:0:-1])
    _to_half(b, y, even, -1, shift)


def _sine_1(b: Builder, y: Points, x: Points, shift: int) -> None:
    n = x.count
    odd, half = b.new(2 * n + 2, is_complex=False), b.new(n + 2)
    b.copy(odd[:: n + 1], x[:2].nothing)
    b.copy(Points.paired(odd[1 : n + 1], odd[: n + 1 : -1]), Points.paired(x, x), (1, -1))
    _to_half(b, half, odd, 1, shift)
    b.copy(y.swapped, half[1:-1])


def _up_and_down(v: Points, x: Points) -> list[tuple[Points, Points]]:
    """Matching stretches of `v` and `x`. The imaginary parts are x's odd positions."""
    m = x.count // 2
    pairs = Points.paired(v[:m], v[::-1][:m]), _packed(x)
    return [pairs, (v[m : m + 1], x[-1:])] if x.count % 2 else [pairs]


def _reordered(b: Builder, x: Points, odd_sign: int) -> Points:
    v = b.new(x.count, is_complex=False)
    for to, source in _up_and_down(v, x):
        b.copy(to, source, (1, odd_sign))
    return v


def _cosine_pairs(y: Points) -> Points:
    """y[n - k] + i y[k], for k from 1 to n / 2."""
    return Points.paired(*_mirrored(y, y.count)[::-1])


def _type_2(b: Builder, y: Points, x: Points, odd_sign: int, shift: int) -> None:
    n, half = x.count, b.new(x.count // 2 + 1)
    _to_half(b, half, _reordered(b, x, odd_sign), -1, shift)
    b.copy(y[:1], half[:1].real)
    if n > 1:
        b.product(_cosine_pairs(y), half[1:], _roots(b, 4 * n, 3 * n + 1, 1, n // 2))


def _type_3(b: Builder, y: Points, x: Points, odd_sign: int, shift: int) -> None:
    n, half, v = x.count, b.new(x.count // 2 + 1), b.new(x.count, is_complex=False)
    b.copy(half[:1], x[:1])
    if n > 1:
        b.product(half[1:], _cosine_pairs(x), _roots(b, 4 * n, n - 1, -1, n // 2))
    _from_half(b, v, half, 1, shift)
    for source, to in _up_and_down(v, y):
        b.copy(to, source, (1, odd_sign))


def _type_4(b: Builder, y: Points, x: Points, odd_sign: int, shift: int) -> None:
    n, m = x.count, x.count // 2
    if n % 2:
        z = b.new(n)
        b.dft(z, _reordered(b, x, -1), before=_roots(b, 2 * n, 0, 1, n), shift=shift)
        b.product(y[::2], z[::2], _roots(b, 8 * n, 1, 4, m + 1))
        if m:
            b.product(y[1::2], z[1::2], _roots(b, 8 * n, 3 + 2 * n * (1 - odd_sign), 4, m))
        return
    # Swapping the parts and multiplying by i conjugates.
    folded, turns = Points.paired(y[::2], y[::-2]), _roots(b, 16 * n, 1, 8, m)
    to, after = (
        (folded.swapped, _roots(b, 16 * n, 12 * n + 1, 8, m)) if odd_sign > 0 else (folded, turns)
    )
    b.dft(to, Points.paired(x[::2], x[::-2]), before=turns, after=after, shift=shift)

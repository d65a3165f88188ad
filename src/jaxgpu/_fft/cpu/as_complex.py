"""This module computes each kind of AxisTransform as a complex DFT with a few statements around it.

A real FFT of even length is a complex FFT of the pairs of its values. Cosine and sine transforms of
type 1 are real FFTs of a symmetric extension, and types 2 and 3 follow Makhoul's algorithm.
jaxgpu/_fft/cuda/as_complex.py gives the identities. Below, `x` is an input and `y` a result.
"""

from jaxgpu._fft.axis_transforms import UNWEIGHTED, AxisTransform, Kind
from jaxgpu._fft.cpu.builder import Builder
from jaxgpu._fft.cpu.views import Points


def dft_length(transform: AxisTransform) -> int:
    """Returns the length of the complex DFT that computes the transform."""
    if transform.kind in (Kind.DCT1, Kind.DST1):
        return int(transform.period // 2)
    return int(
        transform.n if transform.kind is Kind.COMPLEX or transform.n % 2 else transform.n // 2
    )


def apply(builder: Builder, transform: AxisTransform, y: Points, x: Points, shift: int) -> None:
    """Transforms `x` into `y`, and divides by 2^shift in place of applying the transform's scale.

    `x` has the transform's input size, and `y` has its output size.
    """
    if transform.input_end_weights != UNWEIGHTED:
        x = builder.duplicate(x)
        _weight_ends(builder, x, transform.input_ends)
    if transform.output_end_weights == UNWEIGHTED:
        _apply_unweighted(builder, transform, y, x, shift)
    else:
        with builder.writing_to(y, reads_back=True) as result:
            _apply_unweighted(builder, transform, result, x, shift)
            _weight_ends(builder, result, transform.output_ends)


def _weight_ends(builder: Builder, line: Points, ends: list[tuple[int, float]]) -> None:
    for position, weight in ends:
        if weight != 1:
            end = line[position : position + 1]
            builder.copy(end, end, (weight, weight))


def _apply_unweighted(
    builder: Builder, transform: AxisTransform, destination: Points, source: Points, shift: int
) -> None:
    if transform.kind is Kind.COMPLEX:
        builder.dft(destination, source, transform.sign, shift=shift)
        return
    if transform.kind is Kind.TO_HALF and transform.n % 2 and not builder.is_local(destination):
        # A tile computes the whole spectrum anyway, so the half is stored straight from that.
        spectrum = builder.allocate(transform.n)
        _to_half_spectrum(builder, spectrum, source, transform.sign, shift)
        builder.copy(destination, spectrum[: destination.count])
        return
    x = builder.local(source)
    # A sine transform of type 2, 3 or 4 is the cosine transform with one side reversed, and with
    # the odd positions of the other side negated. `odd_sign` multiplies those positions.
    with builder.writing_to(destination) as y:
        match transform.kind:
            case Kind.TO_HALF:
                _to_half_spectrum(builder, y, x, transform.sign, shift)
            case Kind.FROM_HALF:
                _from_half_spectrum(builder, y, x, transform.sign, shift)
            case Kind.DCT1:
                _dct1(builder, y, x, shift)
            case Kind.DCT2:
                _dct2(builder, y, x, odd_sign=1, shift=shift)
            case Kind.DCT3:
                _dct3(builder, y, x, odd_sign=1, shift=shift)
            case Kind.DCT4:
                _dct4(builder, y, x, odd_sign=1, shift=shift)
            case Kind.DST1:
                _dst1(builder, y, x, shift)
            case Kind.DST2:
                _dct2(builder, y[::-1], x, odd_sign=-1, shift=shift)
            case Kind.DST3:
                _dct3(builder, y, x[::-1], odd_sign=-1, shift=shift)
            case Kind.DST4:
                _dct4(builder, y, x[::-1], odd_sign=-1, shift=shift)


def _packed(x: Points) -> Points:
    """Views real values as the complex points x[2 j] + i x[2 j + 1]."""
    return Points.paired(x[:-1:2], x[1::2])


def _mirrored(bins: Points, m: int) -> tuple[Points, Points]:
    """Returns the bins k and the bins m - k, for k from 1 to m / 2."""
    return bins[1 : m // 2 + 1], bins[m - 1 : (m - 1) // 2 : -1]


def _to_half_spectrum(builder: Builder, y: Points, x: Points, sign: int, shift: int) -> None:
    n, m = x.count, x.count // 2
    # Bins 0 and n / 2 are real, so their imaginary parts are set to exactly zero.
    imaginary_ends = (y[:1] if n % 2 else y[::m]).imag
    if n % 2:
        builder.dft(y, x, sign, shift=shift)
        builder.copy(imaginary_ends, imaginary_ends.zeros)
        return
    z = builder.intermediate_for(y)
    builder.dft(z[:m], _packed(x), sign, shift=shift)
    if m > 1:
        roots = builder.roots(n, -sign % n, -sign, m // 2)
        builder.real_fft_process(_mirrored(y, m), _mirrored(z, m), roots, 0.5)
    # Bin 0 of the pairs' spectrum is its own mirror image, and gives both ends of the result.
    with builder.in_one_pass() as tile:
        first, one = tile.local(z[:1]), builder.roots(1, 0, 1, 1)
        tile.real_fft_process((y[:1].real, y[m:].real), (first, first), one, 0.5)
        tile.copy(imaginary_ends, imaginary_ends.zeros)


def _from_half_spectrum(builder: Builder, y: Points, x: Points, sign: int, shift: int) -> None:
    n, m = y.count, y.count // 2
    if n % 2:
        # An odd length cannot be packed into pairs, so it takes the whole Hermitian spectrum.
        z = builder.allocate(n)
        builder.copy(z[:1], x[:1].real)
        builder.copy(z[1 : m + 1], x[1:])
        builder.copy(z[:m:-1], x[1:], (1, -1))
        builder.dft(y, z, sign, shift=shift)
        return
    z, minus_one = builder.allocate(m), builder.roots(2, 1, 1, 1)
    builder.real_fft_process((z[:1], z[:1].zeros), (x[:1].real, x[m:].real), minus_one, 1)
    if m > 1:
        roots = builder.roots(n, m - sign, -sign, m // 2)
        builder.real_fft_process(_mirrored(z, m), _mirrored(x, m), roots, 1)
    builder.dft(_packed(y), z, sign, shift=shift)


def _dct1(builder: Builder, y: Points, x: Points, shift: int) -> None:
    even_extension = builder.allocate(2 * x.count - 2, is_complex=False)
    builder.copy(even_extension[: x.count], x)
    builder.copy(even_extension[x.count :], x[-2:0:-1])
    _to_half_spectrum(builder, y, even_extension, -1, shift)


def _dst1(builder: Builder, y: Points, x: Points, shift: int) -> None:
    n = x.count
    odd_extension, spectrum = builder.allocate(2 * n + 2, is_complex=False), builder.allocate(n + 2)
    builder.copy(odd_extension[:: n + 1], x[:2].zeros)
    both_halves = Points.paired(odd_extension[1 : n + 1], odd_extension[: n + 1 : -1])
    builder.copy(both_halves, Points.paired(x, x), (1, -1))
    _to_half_spectrum(builder, spectrum, odd_extension, 1, shift)
    builder.copy(y.swapped, spectrum[1:-1])


def _makhoul_slices(v: Points, x: Points) -> list[tuple[Points, Points]]:
    """Pairs each slice of `x` with its place in `v`, which has the values in Makhoul's order.

    That order has the even positions going up, and then the odd positions coming down. The slices
    hold the odd positions as their imaginary parts.
    """
    m = x.count // 2
    pairs = Points.paired(v[:m], v[::-1][:m]), _packed(x)
    return [pairs, (v[m : m + 1], x[-1:])] if x.count % 2 else [pairs]


def _in_makhoul_order(builder: Builder, x: Points, odd_sign: int) -> Points:
    v = builder.allocate(x.count, is_complex=False)
    for destination, source in _makhoul_slices(v, x):
        builder.copy(destination, source, (1, odd_sign))
    return v


def _cosine_pairs(y: Points) -> Points:
    """Views real values as the complex points y[n - k] + i y[k], for k from 1 to n / 2."""
    return Points.paired(*_mirrored(y, y.count)[::-1])


def _dct2(builder: Builder, y: Points, x: Points, odd_sign: int, shift: int) -> None:
    n, spectrum = x.count, builder.allocate(x.count // 2 + 1)
    _to_half_spectrum(builder, spectrum, _in_makhoul_order(builder, x, odd_sign), -1, shift)
    builder.copy(y[:1], spectrum[:1].real)
    if n > 1:
        builder.multiply(_cosine_pairs(y), spectrum[1:], builder.roots(4 * n, 3 * n + 1, 1, n // 2))


def _dct3(builder: Builder, y: Points, x: Points, odd_sign: int, shift: int) -> None:
    n = x.count
    spectrum, v = builder.allocate(n // 2 + 1), builder.allocate(n, is_complex=False)
    builder.copy(spectrum[:1], x[:1])
    if n > 1:
        builder.multiply(spectrum[1:], _cosine_pairs(x), builder.roots(4 * n, n - 1, -1, n // 2))
    _from_half_spectrum(builder, v, spectrum, 1, shift)
    for source, destination in _makhoul_slices(v, y):
        builder.copy(destination, source, (1, odd_sign))


def _dct4(builder: Builder, y: Points, x: Points, odd_sign: int, shift: int) -> None:
    n, m = x.count, x.count // 2
    if n % 2:
        z, v = builder.allocate(n), _in_makhoul_order(builder, x, -1)
        builder.dft(z, v, before=builder.roots(2 * n, 0, 1, n), shift=shift)
        builder.multiply(y[::2], z[::2], builder.roots(8 * n, 1, 4, m + 1))
        if m:
            roots = builder.roots(8 * n, 3 + 2 * n * (1 - odd_sign), 4, m)
            builder.multiply(y[1::2], z[1::2], roots)
        return
    destination, source = Points.paired(y[::2], y[::-2]), Points.paired(x[::2], x[::-2])
    before = after = builder.roots(16 * n, 1, 8, m)
    if odd_sign > 0:
        # The result has to be conjugated. Multiplying by i and swapping the parts does that.
        destination, after = destination.swapped, builder.roots(16 * n, 12 * n + 1, 8, m)
    builder.dft(destination, source, before=before, after=after, shift=shift)

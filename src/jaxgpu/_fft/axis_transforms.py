"""A AxisTransform: one linear map along one axis. Every transform is a few of them in turn."""

import enum
from collections.abc import Mapping
from typing import Any, NamedTuple

EndWeights = tuple[float, float]
UNWEIGHTED: EndWeights = (1.0, 1.0)


class Kind(enum.Enum):
    """Each is unnormalised. The cosine and sine transforms are SciPy's with `norm="backward"`."""

    COMPLEX = "fft"  # y[k] = sum_j x[j] w^(j k), where w = exp(sign 2 pi i / n)
    TO_HALF = "rfft"  # the same of real x, for k up to n / 2
    FROM_HALF = "irfft"  # the same of the Hermitian x that has this first half, so y is real
    DCT1 = "dct1"
    DCT2 = "dct2"
    DCT3 = "dct3"
    DCT4 = "dct4"
    DST1 = "dst1"
    DST2 = "dst2"
    DST3 = "dst3"
    DST4 = "dst4"

    @property
    def is_fourier(self) -> bool:
        return self in (Kind.COMPLEX, Kind.TO_HALF, Kind.FROM_HALF)

    @property
    def sort_key(self) -> int:
        """This sorts axis transforms. Only those to and from a half spectrum have fixed places."""
        return {Kind.TO_HALF: -1, Kind.FROM_HALF: 1}.get(self, 0)


_DOUBLED = (Kind.DCT2, Kind.DCT4, Kind.DST2, Kind.DST4)
_PARTNERS = {Kind.TO_HALF: Kind.FROM_HALF, Kind.DCT2: Kind.DCT3, Kind.DST2: Kind.DST3}
_PARTNERS |= {second: first for first, second in _PARTNERS.items()}
# These kinds count an end of their input half as much as the rest. Apart from that, and from the
# factor of two that all but COMPLEX and TO_HALF have, partners' matrices are transposes.
_HALVED: dict[Kind, EndWeights] = {
    Kind.FROM_HALF: (0.5, 0.5),
    Kind.DCT1: (0.5, 0.5),
    Kind.DCT3: (0.5, 1.0),
    Kind.DST3: (1.0, 0.5),
}


class AxisTransform(NamedTuple):
    """Pad or crop the axis to `input_size`, weight its ends, transform it, weight the ends of the
    result, multiply by `multiplier * period ** -power`, and keep the first `keep` values.

    The ends of an axis are its first and last positions, before any are cropped. Those of a half
    spectrum are bins 0 and n / 2, so for odd n it has only the first. Any other axis of one
    position takes both weights. Sizes may be symbolic.
    """

    kind: Kind
    n: Any
    keep: Any
    sign: int = -1
    """Of the exponent, in the Fourier kinds."""
    power: float = 0.0
    multiplier: float = 1.0
    input_end_weights: EndWeights = UNWEIGHTED
    output_end_weights: EndWeights = UNWEIGHTED

    @property
    def input_size(self) -> Any:
        return self.n // 2 + 1 if self.kind is Kind.FROM_HALF else self.n

    @property
    def output_size(self) -> Any:
        return self.n // 2 + 1 if self.kind is Kind.TO_HALF else self.n

    @property
    def period(self) -> Any:
        """The factor that a transform and its inverse multiply by, if neither is normalised."""
        if self.kind.is_fourier:
            return self.n
        return 2 * (self.n + {Kind.DCT1: -1, Kind.DST1: 1}.get(self.kind, 0))

    def scale(self, divided: bool = False) -> float:
        """What is left to multiply by, if the result has been `divided` by the period or not."""
        return float(self.multiplier * float(self.period) ** (divided - self.power))

    @property
    def dft_scale(self) -> float:
        """Its scale, and the 2 by which types 2 and 4 exceed the DFTs that they reduce to."""
        return self.scale() * (2 if self.kind in _DOUBLED else 1)

    @property
    def prescale(self) -> float:
        """A part of the scale that has to come first, since the transform doubles what it takes."""
        doubles = self.kind in (Kind.DCT1, Kind.DCT3, Kind.DST1, Kind.DST3)
        doubles |= self.kind is Kind.FROM_HALF and not self.power
        return 0.5 if self.multiplier < 1 or doubles else 1.0

    def transposed(self, keep: Any) -> "AxisTransform":
        """The transposed map, in JAX's sense: not conjugated, and real where this input is."""
        kind = _PARTNERS.get(self.kind, self.kind)
        mine, theirs = _HALVED.get(self.kind, UNWEIGHTED), _HALVED.get(kind, UNWEIGHTED)
        return self._replace(
            kind=kind,
            keep=keep,
            multiplier=self.multiplier
            * {Kind.TO_HALF: 0.5, Kind.FROM_HALF: 2.0}.get(self.kind, 1.0),
            input_end_weights=(
                self.output_end_weights[0] / theirs[0],
                self.output_end_weights[1] / theirs[1],
            ),
            output_end_weights=(
                self.input_end_weights[0] * mine[0],
                self.input_end_weights[1] * mine[1],
            ),
        )


def fourier_transforms(
    sizes: Mapping[int, Any], halved: int | None, real_kind: Kind, sign: int, power: float
) -> dict[int, AxisTransform]:
    """One for each axis, which keeps all its result. The halved axis comes first or last, so that
    the transforms between act on half the data."""
    kinds = {axis: real_kind if axis == halved else Kind.COMPLEX for axis in sizes}
    transforms = {}
    for axis in sorted(sizes, key=lambda axis: kinds[axis].sort_key):
        transform = AxisTransform(kinds[axis], sizes[axis], sizes[axis], sign, power)
        transforms[axis] = transform._replace(keep=transform.output_size)
    return transforms

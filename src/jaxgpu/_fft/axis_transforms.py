"""This module describes a transform along one axis.

Every public transform, and every derivative of one, is a few AxisTransforms applied in turn. The
transpose of an AxisTransform is another AxisTransform, which is why one primitive serves them all.
"""

import enum
from collections.abc import Mapping
from typing import Any, NamedTuple

EndWeights = tuple[float, float]
"""End weights multiply the first and the last position of an axis."""

UNWEIGHTED: EndWeights = (1.0, 1.0)


class Kind(enum.Enum):
    """A Kind names an unnormalised transform of n points. With w = exp(sign 2 pi i / n):

    - COMPLEX is y[k] = sum_j x[j] w^(j k).
    - TO_HALF is that sum for real x. Its result is the half spectrum, with k from 0 to n / 2.
    - FROM_HALF is that sum for the Hermitian x whose first half is given. Its result is real.
    - The cosine and sine kinds are SciPy's transforms with `norm="backward"`.
    """

    COMPLEX = "fft"
    TO_HALF = "rfft"
    FROM_HALF = "irfft"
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
        """This key puts TO_HALF first and FROM_HALF last. The other kinds may run in any order."""
        return {Kind.TO_HALF: -1, Kind.FROM_HALF: 1}.get(self, 0)


# The result of each of these kinds is twice the output of the DFT that computes it.
_TWICE_THEIR_DFT = (Kind.DCT2, Kind.DCT4, Kind.DST2, Kind.DST4)

# A kind that is not listed here is its own transpose. The matrices of a pair are transposes apart
# from their built-in end weights, and from a factor of two that FROM_HALF has and TO_HALF lacks.
_TRANSPOSED_KINDS = {Kind.TO_HALF: Kind.FROM_HALF, Kind.DCT2: Kind.DCT3, Kind.DST2: Kind.DST3}
_TRANSPOSED_KINDS |= {second: first for first, second in _TRANSPOSED_KINDS.items()}

# By definition, these kinds count an end of their input half as much as the other positions.
_BUILT_IN_END_WEIGHTS: dict[Kind, EndWeights] = {
    Kind.FROM_HALF: (0.5, 0.5),
    Kind.DCT1: (0.5, 0.5),
    Kind.DCT3: (0.5, 1.0),
    Kind.DST3: (1.0, 0.5),
}


class AxisTransform(NamedTuple):
    """An AxisTransform is a linear map along one axis, which does these things in order:

    1. It pads or crops the axis to `input_size`.
    2. It multiplies the ends of the axis by `input_end_weights`.
    3. It applies the transform of `n` points that `kind` names.
    4. It multiplies the ends of the result by `output_end_weights`.
    5. It multiplies everything by `multiplier * period ** -power`.
    6. It keeps the first `keep` values.

    The ends of an axis are its first and last positions. The ends of a half spectrum are bins 0 and
    n / 2, so for odd n it has only the first end. Any other axis with one position takes both
    weights. The sizes `n` and `keep` may be symbolic.
    """

    kind: Kind
    n: Any
    keep: Any
    sign: int = -1
    """The exponent of a Fourier kind has this sign."""
    power: float = 0.0
    """The power is 0 for an unnormalised transform, 0.5 for an orthonormal one, and otherwise 1."""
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
    def input_ends(self) -> list[tuple[int, float]]:
        """This lists the position and the weight of each end of the input."""
        return self._ends(self.input_size, self.input_end_weights, self.kind is Kind.FROM_HALF)

    @property
    def output_ends(self) -> list[tuple[int, float]]:
        """This lists the position and the weight of each end of the uncropped result."""
        return self._ends(self.output_size, self.output_end_weights, self.kind is Kind.TO_HALF)

    def _ends(self, size: int, weights: EndWeights, half_spectrum: bool) -> list[tuple[int, float]]:
        ends = [(0, weights[0]), (size - 1, weights[1])]
        return ends[:1] if half_spectrum and self.n % 2 else ends

    @property
    def period(self) -> Any:
        """An unnormalised transform and its inverse together multiply by this factor."""
        if self.kind.is_fourier:
            return self.n
        return 2 * (self.n + {Kind.DCT1: -1, Kind.DST1: 1}.get(self.kind, 0))

    def scale(self, divided: bool = False) -> float:
        """Returns the factor that turns the unnormalised result into the final one.

        With `divided`, the factor applies to a result that is already divided by the period.
        """
        return float(self.multiplier * float(self.period) ** (divided - self.power))

    @property
    def dft_scale(self) -> float:
        """This factor turns the output of the underlying DFT into the final result."""
        return self.scale() * (2 if self.kind in _TWICE_THEIR_DFT else 1)

    @property
    def prescale(self) -> float:
        """This part of the scale is applied to the input, and the rest to the result.

        It is 0.5 where the transform doubles its input or its sums, which could otherwise overflow
        on the way to a finite result.
        """
        doubles = self.kind in (Kind.DCT1, Kind.DCT3, Kind.DST1, Kind.DST3)
        doubles |= self.kind is Kind.FROM_HALF and not self.power
        return 0.5 if self.multiplier < 1 or doubles else 1.0

    def transposed(self, keep: Any) -> "AxisTransform":
        """Returns the transposed map, which keeps the first `keep` values of its result.

        As in JAX, the transpose is not conjugated, and it gives real values if this map takes real
        values.
        """
        kind = _TRANSPOSED_KINDS.get(self.kind, self.kind)
        own_weights = _BUILT_IN_END_WEIGHTS.get(self.kind, UNWEIGHTED)
        new_weights = _BUILT_IN_END_WEIGHTS.get(kind, UNWEIGHTED)
        factor = {Kind.TO_HALF: 0.5, Kind.FROM_HALF: 2.0}.get(self.kind, 1.0)
        before, after = self.input_end_weights, self.output_end_weights
        return self._replace(
            kind=kind,
            keep=keep,
            multiplier=self.multiplier * factor,
            input_end_weights=(after[0] / new_weights[0], after[1] / new_weights[1]),
            output_end_weights=(before[0] * own_weights[0], before[1] * own_weights[1]),
        )


def fourier_transforms(
    sizes: Mapping[int, Any], real_axis: int | None, real_kind: Kind, sign: int, power: float
) -> dict[int, AxisTransform]:
    """Returns an uncropped Fourier transform for each axis in `sizes`, in the order to run them.

    The transform along `real_axis` has `real_kind`, and the others are COMPLEX. The real axis comes
    first or last, so that the other axes are transformed on the half spectrum.
    """
    kinds = {axis: real_kind if axis == real_axis else Kind.COMPLEX for axis in sizes}
    transforms = {}
    for axis in sorted(sizes, key=lambda axis: kinds[axis].sort_key):
        transform = AxisTransform(kinds[axis], sizes[axis], sizes[axis], sign, power)
        transforms[axis] = transform._replace(keep=transform.output_size)
    return transforms

"""This module finds convolutions that a program writes as a transform, a product and an inverse.

With w = exp(2 pi i / n), let the transforms of a and b have the signs r and s, and the last
transform the sign t. Its result at j is n times the sum of a[i] b[k] over r i + s k + t j = 0
modulo n. That is a convolution if r = s = -t, and a correlation if r and s differ, as they do in a
gradient. Where only one factor is a transform, the product of the others is a frequency response.
"""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from jax.extend.core import JaxprEqn, Literal, primitives

from jaxgpu._conv.params import ConvolveParams
from jaxgpu._conv.primitive import CONVOLVE
from jaxgpu._conv.problem import Form, Span
from jaxgpu._fft.axis_transforms import UNWEIGHTED, AxisTransform, Kind
from jaxgpu._fft.primitive import TRANSFORM
from jaxgpu._fft.problem import number_type
from jaxgpu._jaxprs import literal_value, scalar_literal
from jaxgpu._rewrite.fusion.code import Code, is_reshape, long_axes
from jaxgpu._rewrite.fusion.simplify import Box, rolled, sliced
from jaxgpu._rewrite.notes import FusionNote, with_note
from jaxgpu._runtime.primitive import params_of
from jaxgpu._scalar.arrays.pull import dtype_of, shape_of
from jaxgpu._scalar.arrays.roll import ROLL

_Transforms = Mapping[int, AxisTransform]
_FORWARD = {Kind.COMPLEX: Kind.COMPLEX, Kind.FROM_HALF: Kind.TO_HALF}
_DEPTH = 9  # The search for factors goes through this many products, as each can double them.


@dataclass(frozen=True)
class _Factor:
    """A factor of a product is an array that is rolled along some axes, and may be a divisor."""

    array: Any
    rolls: tuple[tuple[int, int], ...] = ()
    divides: bool = False
    transform: JaxprEqn | None = None
    """If the factor is a spectrum like the product, this equation made it."""
    transforms: _Transforms | None = None
    """These are that equation's, by the axes of the product. A conjugate has the other sign."""
    path: tuple[JaxprEqn, ...] = ()
    """These equations lead from the array to the inverse transform."""


@dataclass(frozen=True)
class _Product:
    """A product of `factors` goes into an inverse transform, perhaps summed over a batch."""

    inverse: JaxprEqn
    shape: tuple[int, ...]
    transforms: _Transforms
    """These are the inverse's, by the axes of the product."""
    summed: tuple[int, ...]
    factors: Sequence[_Factor]

    @property
    def spectra(self) -> list[_Factor]:
        return [factor for factor in self.factors if factor.transform]

    @property
    def has_half_spectra(self) -> bool:
        return any(each.kind is Kind.FROM_HALF for each in self.transforms.values())

    def sign(self, spectrum: _Factor) -> int:
        """Returns 1 if the inverse undoes the transform of a spectrum, and otherwise -1."""
        assert spectrum.transforms
        return (
            -next(iter(self.transforms.values())).sign
            * next(iter(spectrum.transforms.values())).sign
        )

    def is_full(self, spectrum: _Factor) -> bool:
        """Returns whether a spectrum is not broadcast, so that no line is transformed twice."""
        return shape_of(spectrum.array) == self.shape

    def weights_cancel(self, spectra: Sequence[_Factor]) -> bool:
        for axis, inverse in self.transforms.items():
            own = [each.transforms[axis].output_end_weights for each in spectra if each.transforms]
            if tuple(np.prod([inverse.input_end_weights, *own], 0)) != UNWEIGHTED:
                return False
        return True


def with_convolutions(code: Code, is_whole: Callable[[JaxprEqn], bool]) -> Code:
    """Replaces the convolutions for whose transforms `is_whole` says that no device splits them."""
    inverses = [e for e in code.equations if code.is_open(e) and e.primitive is TRANSFORM.primitive]
    products = [
        product
        for equation in inverses
        if (product := _product(code, equation))
        and all(is_whole(e) for e in (equation, *(each.transform for each in product.spectra)) if e)
    ]
    chosen = {id(each.inverse): (each, each.spectra) for each in _of_two_signals(code, products)}
    for product in products:
        if id(product.inverse) not in chosen and (signal := _filtered_signal(code, product)):
            chosen[id(product.inverse)] = product, [signal]

    def rule(new: Code, old: JaxprEqn, equation: JaxprEqn) -> Any:
        if id(old) not in chosen:
            return None
        return [_Builder(new, equation, *chosen[id(old)]).convolution()]

    return code.rewritten(rule) if chosen else code


def _same_axes(equation: JaxprEqn, axes: Sequence[int]) -> list[int] | None:
    """Returns where some axes of a result lie in the operand, if a reshape or a sum keeps them."""
    own, result = shape_of(equation.invars[0]), shape_of(equation.outvars[0])
    if equation.primitive.name == "reduce_sum":
        kept = [axis for axis in range(len(own)) if axis not in equation.params["axes"]]
        return [kept[axis] for axis in axes]
    before, after = long_axes(own), long_axes(result)
    if not is_reshape(equation) or [own[i] for i in before] != [result[i] for i in after]:
        return None
    return [before[after.index(axis)] for axis in axes]


def _product(code: Code, inverse: JaxprEqn) -> _Product | None:
    transforms, x = params_of(inverse).transforms_by_axis, inverse.invars[0]
    if len({each.sign for each in transforms.values()}) > 1 or not all(
        each.kind in _FORWARD
        and each.output_end_weights == UNWEIGHTED
        and shape_of(x)[axis] == each.input_size > 1
        for axis, each in transforms.items()
    ):
        return None
    path, surviving = [inverse], long_axes(shape_of(x))
    axes = surviving
    while (
        (equation := code.producer(x))
        and equation.invars
        and (earlier := _same_axes(equation, axes))
    ):
        x, axes, path = equation.invars[0], earlier, [equation, *path]
    by_axis = {axes[surviving.index(axis)]: each for axis, each in transforms.items()}
    summed = tuple(axis for axis in long_axes(shape_of(x)) if axis not in axes)
    factors = _factors(code, _Factor(x, path=tuple(path)), by_axis)
    return _Product(inverse, shape_of(x), by_axis, summed, factors) if factors[1:] else None


def _factors(code: Code, whole: _Factor, inverse: _Transforms) -> list[_Factor]:
    """Splits a product into factors, as far as that brings spectra to light."""
    if spectrum := _as_spectrum(code, whole, inverse):
        return [spectrum]
    if scaled := _scaled_by_a_real(code, whole):
        found = [*_factors(code, scaled[0], inverse), scaled[1]]
        return found if any(factor.transform for factor in found) else [whole]
    equation = code.producer(whole.array, "mul", "div", "neg", ROLL.name)
    if equation is None or {dtype_of(x) for x in equation.invars} != {dtype_of(whole.array)}:
        return [whole]
    if sum(len(each.invars) > 1 for each in whole.path) > _DEPTH:
        return [whole]
    parts = [replace(whole, array=x, path=(equation, *whole.path)) for x in equation.invars]
    if equation.primitive is ROLL:
        roll = equation.params["axis"], equation.params["shift"]
        found = _factors(code, replace(parts[0], rolls=(*whole.rolls, roll)), inverse)
    elif equation.primitive.name == "neg":
        minus = replace(parts[0], array=scalar_literal(-1, dtype_of(whole.array)), rolls=())
        found = [*_factors(code, parts[0], inverse), minus]
    elif equation.primitive.name == "div":
        found = [*_factors(code, parts[0], inverse), replace(parts[1], divides=True)]
    else:
        found = [factor for part in parts for factor in _factors(code, part, inverse)]
    return found if any(factor.transform for factor in found) else [whole]


def _scaled_by_a_real(code: Code, whole: _Factor) -> tuple[_Factor, _Factor] | None:
    """Returns the complex factor and the real one, if a product scales the two parts separately.

    JAX writes such a product or quotient in that way from 0.12.
    """
    if not (joined := code.producer(whole.array, "complex")):
        return None
    first, second = (code.producer(x, "mul", "div") for x in joined.invars)
    if not (first and second and first.primitive is second.primitive):
        return None
    divides = first.primitive.name == "div"
    for side in range(2 - divides):
        real = code.producer(first.invars[side], "real")
        imag = code.producer(second.invars[side], "imag")
        x, y = first.invars[1 - side], second.invars[1 - side]
        is_same = x is y
        if isinstance(x, Literal) and isinstance(y, Literal):
            is_same = bool(literal_value(x) == literal_value(y))
        if real and imag and is_same and real.invars[0] is imag.invars[0]:
            own = replace(whole, path=(real, imag, first, second, joined, *whole.path))
            return replace(own, array=real.invars[0]), replace(own, array=x, divides=divides)
    return None


def _as_spectrum(code: Code, factor: _Factor, inverse: _Transforms) -> _Factor | None:
    """Returns the factor with its transform, if it is the spectrum that `inverse` takes."""
    x, axes, sign, path, shape = factor.array, list(inverse), 1, factor.path, shape_of(factor.array)
    shifts = Counter[int]()
    for axis, shift in factor.rolls:
        shifts[axis] += shift
    is_rolled = shape and any(shift % shape[axis] for axis, shift in shifts.items())
    if is_rolled or not shape or any(shape[i] != each.input_size for i, each in inverse.items()):
        return None
    while (equation := code.producer(x)) and equation.primitive is not TRANSFORM.primitive:
        if equation.primitive.name == "conj":
            sign = -sign
        elif is_reshape(equation) and (earlier := _same_axes(equation, axes)):
            axes = earlier
        else:
            return None
        x, path = equation.invars[0], (equation, *path)
    if equation is None or set(own := params_of(equation).transforms_by_axis) != set(axes):
        return None
    # The conjugate of a spectrum is that of the other sign only if the signal is real.
    if dtype_of(x).kind != "c" or (sign < 0 and dtype_of(equation.invars[0]).kind == "c"):
        return None
    transforms = {
        i: own[j]._replace(sign=sign * own[j].sign) for i, j in zip(inverse, axes, strict=True)
    }
    if len({each.sign for each in transforms.values()}) > 1 or any(
        (each.kind, each.n, each.input_end_weights)
        != (_FORWARD[inverse[i].kind], inverse[i].n, UNWEIGHTED)
        for i, each in transforms.items()
    ):
        return None
    return replace(factor, transform=equation, transforms=transforms, path=path)


def _is_used_up(code: Code, spectrum: _Factor, replaced: set[int]) -> bool:
    """Returns whether only the `replaced` equations read a spectrum and what is made from it."""
    assert spectrum.transform
    arrays = (equation.outvars[0] for equation in (spectrum.transform, *spectrum.path[:-1]))
    return all(id(reader) in replaced for x in arrays for reader in code.readers[x])


def _commutes(code: Code, factor: Any, product: _Product) -> bool:
    """Returns whether a factor may multiply the inverse's result, in place of its operand.

    The inverse of a half spectrum is linear only over the real numbers.
    """
    if shape_of(factor) or not product.has_half_spectra:
        return not shape_of(factor)
    while equation := code.producer(factor, "convert_element_type", "pvary"):
        factor = equation.invars[0]
    is_literal = isinstance(factor, Literal)
    return not literal_value(factor).imag if is_literal else dtype_of(factor).kind != "c"


def _of_two_signals(code: Code, products: Sequence[_Product]) -> list[_Product]:
    """Returns the products of two spectra that no program would then need to store.

    Along one axis, a spectrum is cheaper to make twice than to store, as a gradient would.
    """
    pairs = [
        each
        for each in products
        if len(each.spectra) == 2
        and all(x.transform or _commutes(code, x.array, each) for x in each.factors)
        and any(map(each.is_full, each.spectra))
        and (not each.summed or all(map(each.is_full, each.spectra)))
        and 1 in map(each.sign, each.spectra)
        and each.weights_cancel(each.spectra)
    ]
    while True:
        replaced = {id(e) for each in pairs for spectrum in each.spectra for e in spectrum.path}
        uses = Counter(i for each in pairs for i in {id(x.transform) for x in each.spectra})
        kept = [
            each
            for each in pairs
            if all(_is_used_up(code, spectrum, replaced) for spectrum in each.spectra)
            and all(uses[id(x.transform)] <= 1 + (len(each.transforms) == 1) for x in each.spectra)
        ]
        if len(kept) == len(pairs):
            return kept
        pairs = kept


def _filtered_signal(code: Code, product: _Product) -> _Factor | None:
    """Returns a spectrum that nothing else reads, for which the other factors are a response."""
    for spectrum in () if product.summed else product.spectra:
        is_alone = sum(each.transform is spectrum.transform for each in product.spectra) == 1
        if (
            is_alone
            and product.is_full(spectrum)
            and product.sign(spectrum) == 1
            and product.weights_cancel([spectrum])
            and _is_used_up(code, spectrum, set(map(id, spectrum.path)))
        ):
            return spectrum
    return None


class _Builder:
    """A builder adds the equations that replace one inverse transform."""

    def __init__(
        self, code: Code, inverse: JaxprEqn, product: _Product, signals: Sequence[_Factor]
    ) -> None:
        self._code, self._like, self._product = code, inverse, product
        self._signals = sorted(signals, key=lambda spectrum: -product.sign(spectrum))
        self._others = [x for x in product.factors if not any(x is each for each in signals)]
        self._is_real = product.has_half_spectra

    def convolution(self) -> Any:
        code, like, product, (y,) = self._code, self._like, self._product, self._like.outvars
        transforms = dict(
            sorted(product.transforms.items(), key=lambda pair: pair[1].kind.sort_key)
        )
        operands, precision = (
            list(map(self._signal, self._signals)),
            dtype_of(self._signals[0].array),
        )
        dtype, scalars = precision, list[_Factor]()
        if len(operands) == 2:
            form, correlates, scalars = (
                Form.SIGNALS,
                product.sign(self._signals[1]) < 0,
                self._others,
            )
            if all(dtype_of(x).kind != "c" for x in operands):
                dtype = number_type(precision)
        else:
            form, correlates = Form.RESPONSE, next(iter(transforms.values())).sign < 0
            response = self._multiplied(None, self._others)
            response = code.reshaped(like, response, shape_of(response) or [1] * len(product.shape))
            operands = [
                operands[0] if self._is_real else self._cast(operands[0], precision),
                response,
            ]
            dtype = number_type(precision) if self._is_real else precision
        spans = tuple(Span(each.keep, 0, each.n) for each in transforms.values())
        params = ConvolveParams(form, tuple(transforms), spans, dtype, correlates, product.summed)
        (aval,) = CONVOLVE.result_types([x.aval for x in operands], params)
        names = [params_of(e).function for e in (*(x.transform for x in self._signals), like) if e]
        note = FusionNote([f"between: {', '.join(names[:-1])}, mul, {names[-1]}"], [])
        result = code.add(with_note(like, note), CONVOLVE.primitive, operands, aval, params=params)
        if scalars:
            result = self._multiplied(self._cast(result, precision), scalars)
        result = self._scaled(self._cast(result, dtype_of(y)))
        return code.reshaped(like, result, shape_of(y))

    def _signal(self, spectrum: _Factor) -> Any:
        """Returns the operand of a spectrum's transform, with the axes of the product."""
        assert spectrum.transform
        code, (x,) = self._code, map(self._code.current, spectrum.transform.invars)
        own, lengths = params_of(spectrum.transform).transforms_by_axis, list(shape_of(x))
        for axis, transform in own.items():
            lengths[axis] = min(lengths[axis], transform.n)
        x = sliced(code, self._like, x, Box.of([0] * len(lengths), lengths))
        shape = list(shape_of(spectrum.array))
        for axis, earlier in zip(sorted(self._product.transforms), sorted(own), strict=True):
            shape[axis] = lengths[earlier]
        return code.reshaped(self._like, x, shape)

    def _multiplied(self, total: Any, factors: Sequence[_Factor]) -> Any:
        for factor in sorted(factors, key=lambda factor: factor.divides):
            x = self._code.current(factor.array)
            for axis, shift in factor.rolls:
                x = rolled(self._code, self._like, x, axis, shift)
            x = self._cast(x, dtype_of(self._signals[0].array))
            if total is None and not factor.divides:
                total = x
            else:
                total = total or scalar_literal(1, dtype_of(x))
                total = self._combined("div" if factor.divides else "mul", total, x)
        return total

    def _scaled(self, y: Any) -> Any:
        """Multiplies by the factors of the transforms, less the 1 / n of a convolution."""
        every = [self._product.transforms, *(each.transforms or {} for each in self._signals)]
        scale = math.prod(each.scale() for transforms in every for each in transforms.values())
        scale *= math.prod(each.n for each in self._product.transforms.values())
        if math.isclose(scale, 1, rel_tol=1e-14):
            return y
        return self._combined("mul", y, scalar_literal(scale, dtype_of(y)))

    def _combined(self, name: str, x: Any, y: Any) -> Any:
        larger = max(x, y, key=lambda each: (len(shape_of(each)), math.prod(shape_of(each))))
        aval = larger.aval.update(shape=np.broadcast_shapes(shape_of(x), shape_of(y)))
        params = {"out_dtype": None} if name == "mul" else {}
        return self._code.add(self._like, getattr(primitives, f"{name}_p"), [x, y], aval, **params)

    def _cast(self, x: Any, dtype: np.dtype[Any]) -> Any:
        if dtype_of(x).kind == "c" != dtype.kind:
            aval = x.aval.update(dtype=number_type(dtype_of(x)))
            x = self._code.add(self._like, primitives.real_p, [x], aval)
        return self._code.cast(self._like, x, dtype)

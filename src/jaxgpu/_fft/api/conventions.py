"""This module turns a call in NumPy's or SciPy's conventions into AxisTransforms.

A front end checks the arguments, and then calls a jitted function that builds the AxisTransforms
and binds the primitive. Under `jit` an eager call is one dispatch, and builds them only once.
"""

import functools
import math
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.lax import fft
from jax.typing import ArrayLike

from jaxgpu._fft.arguments import as_axes, as_length, as_power, as_tuple, check_one_length_per_axis
from jaxgpu._fft.axis_transforms import UNWEIGHTED, AxisTransform, Kind, fourier_transforms
from jaxgpu._fft.primitive import apply_transforms
from jaxgpu._program.stub import has_c_type
from jaxgpu._runtime.arguments import as_array, as_axis


class FourierFrontEnd(NamedTuple):
    """A FourierFrontEnd serves the 1-D, 2-D and n-D forms of one Fourier transform."""

    name: str
    """The 1-D form has this name."""
    kind: Kind
    """The transform along the last axis listed has this kind. The others are COMPLEX."""
    inverse: bool

    def one_axis(self, a: ArrayLike, n: Any, axis: Any, norm: Any) -> jax.Array:
        x = as_array(self.name, a)
        if axis is None and n is None and self.name in ("hfft", "ihfft"):
            raise TypeError(f"jaxgpu.{self.name}: axis must be an integer, got None.")
        if isinstance(axis, list | tuple):
            raise ValueError(
                f"jaxgpu.{self.name} transforms one axis, got {axis!r}; pass an integer, "
                "or use an n-dimensional transform."
            )
        s = None if n is None else (as_length(self.name, "n", n),)
        return self._apply(self.name, x, s, None if axis is None else (axis,), norm)

    def two_axes(self, a: ArrayLike, s: Any, axes: Any, norm: Any) -> jax.Array:
        function = f"{self.name}2"
        if len(axes := as_tuple(function, "axes", axes)) != 2:
            raise ValueError(
                f"jaxgpu.{function} transforms two axes, got {axes}; use {self.name}n."
            )
        return self._several_axes(function, a, s, axes, norm)

    def any_axes(self, a: ArrayLike, s: Any, axes: Any, norm: Any) -> jax.Array:
        return self._several_axes(f"{self.name}n", a, s, axes, norm)

    def _several_axes(self, function: str, a: ArrayLike, s: Any, axes: Any, norm: Any) -> jax.Array:
        x = as_array(function, a)
        if s is not None:
            s = tuple(as_length(function, "each of s", n) for n in as_tuple(function, "s", s))
        if axes is not None:
            axes = as_tuple(function, "axes", axes)
        return self._apply(function, x, s, axes, norm)

    def _apply(self, function: str, x: jax.Array, s: Any, axes: Any, norm: Any) -> jax.Array:
        axes = as_axes(function, axes, s, x.ndim)
        check_one_length_per_axis(function, axes, s)
        sign, power = 1 if self.inverse else -1, as_power(function, norm, self.inverse)
        result: jax.Array = _fourier(x, function, self.kind, sign, axes, s, power)
        return result


@functools.partial(jax.jit, static_argnums=(1, 2, 3, 4, 5, 6), inline=True)
def _fourier(
    x: jax.Array, function: str, kind: Kind, sign: int, axes: tuple[int, ...], s: Any, power: float
) -> jax.Array:
    if kind is Kind.TO_HALF and jnp.iscomplexobj(x):
        raise ValueError(
            f"jaxgpu.{function} takes real numbers, got {x.dtype}; "
            "pass the real part, or use a complex transform."
        )
    if not axes:
        # With no axes, JAX's FFT only converts the type, and JAX 0.12 changed which type it gives.
        name = {Kind.TO_HALF: "rfft", Kind.FROM_HALF: "irfft"}.get(kind, "fft")
        return fft(x, name, ())  # type: ignore[no-any-return]
    sizes = dict(zip(axes, s or [x.shape[axis] for axis in axes], strict=True))
    last = axes[-1]
    if kind is Kind.TO_HALF:
        _check_not_empty(function, x, last, sizes[last])
    if kind is Kind.FROM_HALF and s is None:
        sizes[last] = jax.core.max_dim(0, 2 * (sizes[last] - 1))
    ordered = {axis: sizes[axis] for axis in sorted(axes, reverse=kind is not Kind.FROM_HALF)}
    transforms = fourier_transforms(ordered, last, kind, sign, power)
    return _bind(function, x, transforms, _result_dtype(x, real=kind is Kind.FROM_HALF))


_UP, _DOWN = math.sqrt(2), math.sqrt(0.5)
# SciPy's `norm="ortho"` gives the input and the output these end weights, which make the matrix of
# the transform orthogonal.
_ORTHO_END_WEIGHTS = {
    Kind.DCT1: ((_UP, _UP), (_DOWN, _DOWN)),
    Kind.DCT2: (UNWEIGHTED, (_DOWN, 1.0)),
    Kind.DCT3: ((_UP, 1.0), UNWEIGHTED),
    Kind.DST2: (UNWEIGHTED, (1.0, _DOWN)),
    Kind.DST3: ((1.0, _UP), UNWEIGHTED),
}
# These kinds multiply a single point by these factors. Their DFTs would turn an infinite point into
# a NaN, so a scaled DCT of type 3, which only copies its one point, runs in their place.
_ONE_POINT_FACTORS = {Kind.DCT4: _UP, Kind.DST4: _UP, Kind.DST1: 2.0}
_INVERSE_TYPE = {1: 1, 2: 3, 3: 2, 4: 4}


class CosineFrontEnd(NamedTuple):
    """A CosineFrontEnd serves the 1-D and n-D forms of one cosine or sine transform."""

    forward_name: Literal["dct", "dst"]
    inverse: bool

    @property
    def name(self) -> str:
        return f"i{self.forward_name}" if self.inverse else self.forward_name

    def one_axis(self, a: ArrayLike, type: Any, n: Any, axis: Any, norm: Any) -> jax.Array:
        x = as_array(self.name, a)
        axis = as_axis(self.name, axis, x.ndim)
        n = x.shape[axis] if n is None else as_length(self.name, "n", n)
        return self._apply(self.name, x, type, (axis,), (n,), norm)

    def any_axes(self, a: ArrayLike, type: Any, s: Any, axes: Any, norm: Any) -> jax.Array:
        function = f"{self.name}n"
        x, s = as_array(function, a), _as_sequence(s)
        axes = as_axes(function, _as_sequence(axes), s, x.ndim)
        # JAX's dctn and idctn accept `s` and `axes` of different lengths, so such calls must work.
        if self.forward_name != "dct" or (s is not None and len(s) > x.ndim):
            check_one_length_per_axis(function, axes, s)
        sizes = [x.shape[axis] for axis in axes]
        for i, n in enumerate((s or ())[: len(axes)]):
            if n is not None and not (isinstance(n, int | np.integer) and n == -1):
                sizes[i] = as_length(function, "each of s", n)
        return self._apply(function, x, type, axes, tuple(sizes), norm)

    def _apply(
        self, function: str, x: jax.Array, type: Any, axes: tuple[int, ...], s: Any, norm: Any
    ) -> jax.Array:
        if type not in (1, 2, 3, 4):
            raise ValueError(f"jaxgpu.{function}: type must be 1, 2, 3 or 4, got {type!r}.")
        kind = Kind(f"{self.forward_name}{_INVERSE_TYPE[int(type)] if self.inverse else int(type)}")
        power = as_power(function, norm, self.inverse)
        result: jax.Array = _cosine(x, function, kind, axes, s, power)
        return result


def _as_sequence(value: Any) -> tuple[Any, ...] | None:
    """Returns `value` as a tuple. As in SciPy, a lone integer stands for a sequence of one."""
    if value is None:
        return None
    return tuple(value) if np.iterable(value) else (value,)


@functools.partial(jax.jit, static_argnums=(1, 2, 3, 4, 5), inline=True)
def _cosine(
    x: jax.Array, function: str, kind: Kind, axes: tuple[int, ...], s: Any, power: float
) -> jax.Array:
    if not axes:
        return x
    end_weights = _ORTHO_END_WEIGHTS if power == 0.5 else {}
    before, after = end_weights.get(kind, (UNWEIGHTED, UNWEIGHTED))
    transforms = {}
    for axis, n in sorted(zip(axes, s, strict=True), reverse=True):
        _check_not_empty(function, x, axis, n)
        if kind is Kind.DCT1 and n == 1:
            raise ValueError(
                f"jaxgpu.{function}: type 1 needs at least 2 points along axis {axis}, got 1; "
                "give a greater length, or use another type."
            )
        transforms[axis] = AxisTransform(
            kind, n, keep=n, power=power, input_end_weights=before, output_end_weights=after
        )
        if n == 1 and kind in _ONE_POINT_FACTORS:
            transforms[axis] = AxisTransform(
                Kind.DCT3, 1, keep=1, multiplier=_ONE_POINT_FACTORS[kind] * transforms[axis].scale()
            )
    return _bind(function, x, transforms, _result_dtype(x, real=not jnp.iscomplexobj(x)))


def _check_not_empty(function: str, x: jax.Array, axis: int, n: Any) -> None:
    if n == 0:
        raise ValueError(
            f"jaxgpu.{function}: axis {axis} of shape {x.shape} is empty, so it has no spectrum; "
            "give a positive length to pad it to."
        )


def _result_dtype(x: jax.Array, real: bool) -> np.dtype[Any]:
    double = x.dtype.itemsize == (16 if x.dtype.kind == "c" else 8)
    if real:
        return np.dtype(np.float64 if double else np.float32)
    return np.dtype(np.complex128 if double else np.complex64)


def _bind(
    function: str, x: jax.Array, transforms: Mapping[int, AxisTransform], dtype: np.dtype[Any]
) -> jax.Array:
    # The conversion also drops a weak type, and its transpose gives that back to the cotangent.
    x = lax.convert_element_type(x, x.dtype if has_c_type(x.dtype) else np.float32)
    return apply_transforms(x, transforms, dtype, function)

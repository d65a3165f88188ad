"""A Design is a filter as the public functions hand it to `jit`. It picks the way to run itself."""

import functools
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
import numpy.typing as npt
from jax import lax

from jaxgpu._conv.api import fftconvolve
from jaxgpu._fft.frames import padded
from jaxgpu._filter.exact import as_exact, precisely, values_of
from jaxgpu._filter.params import EXACT, FilterParams, coefficient_dtype, is_long_section
from jaxgpu._filter.primitive import FORWARD
from jaxgpu._filter.taps import along_time, as_state, convolved
from jaxgpu._mesh.types import broadcast, resize, type_like, whole_along
from jaxgpu._program.sizes import ceil_div
from jaxgpu._runtime.arguments import with_rank

Coefficients: TypeAlias = npt.NDArray[Any] | jax.Array
"""Coefficients are a NumPy array if their values are known, and are otherwise traced."""
_static = functools.partial(field, metadata={"static": True})


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Design:
    b: jax.Array
    a: jax.Array
    """Both have a row for each section. They are exact if their values were known."""
    function: str = _static()
    order: int = _static()
    is_complex: bool = _static()
    has_poles: bool = _static()
    spacing: int = _static()
    """Only the coefficients at multiples of this lag are not zero, as in a comb filter."""

    @classmethod
    def of(cls, function: str, b: Coefficients, a: Coefficients) -> "Design":
        """Takes matrices with a row for each section, of which the narrower is padded."""
        order, has_poles = max(b.shape[1], a.shape[1]) - 1, a.shape[1] > 1
        is_complex = "c" in (b.dtype.kind, a.dtype.kind)
        spacing = 1
        if has_poles and is_long_section(order, is_complex):
            lags = (np.flatnonzero(x) if isinstance(x, np.ndarray) else [1] for x in (b, a))
            spacing = int(np.gcd.reduce(np.concatenate([[order], *lags])))

        def whole(x: Coefficients) -> jax.Array:
            if not isinstance(x, np.ndarray):
                is_inexact = jnp.issubdtype(x.dtype, jnp.inexact)
                return resize(x if is_inexact else x.astype(float), {1: order + 1})
            values = np.zeros((len(x), order + 1), complex if is_complex else float)
            values[:, : x.shape[1]] = x
            return as_exact(values, values.dtype)  # type: ignore[no-any-return]

        return cls(whole(b), whole(a), function, order, is_complex, has_poles, spacing)

    @property
    def has_short_state(self) -> bool:
        """This is set if the kernels themselves take and give the filter's state."""
        return self.has_poles and not is_long_section(self.order, self.is_complex)

    def run(
        self, x: jax.Array, axis: int, zi: jax.Array, reverse: bool = False
    ) -> tuple[jax.Array, jax.Array]:
        """Returns the filtered signal and the last state. Only a short state can go in `reverse`.

        A state has the primitives' shape. `zi` may be exact, have axes to broadcast, or be more
        precise than `x`.
        """
        lines = (1 if i == axis else size for i, size in enumerate(x.shape))
        zi = broadcast(zi, type_like(jax.typeof(x), (*lines, *zi.shape[-2:]), zi.dtype))
        if not self.has_short_state:
            return self._with_long_state(x, axis, along_time(values_of(zi, x.dtype), axis))
        is_double = zi.dtype not in (EXACT, x.dtype)
        params = replace(self._params(x, axis, reverse), has_double_states=is_double)
        found = FORWARD.call(self._operands(x) | {"zi": zi}, ["y", "zf"], params)
        return found["y"], found["zf"]

    def from_rest(self, x: jax.Array, axis: int, reverse: bool = False) -> jax.Array:
        """Returns the filtered signal, with a first state of zero."""
        length = x.shape[axis]
        if not self.has_poles:
            taps, _ = self._taps(x, axis)
            if not reverse:
                return fftconvolve(x, taps, "causal", axis)
            full = whole_along(fftconvolve(x, jnp.flip(taps, axis), "full", axis), [axis])
            return lax.slice_in_dim(full, self.order, None, axis=axis)
        if self.spacing == 1:
            return FORWARD.call(self._operands(x), ["y"], self._params(x, axis, reverse))["y"]

        # Samples that lie `spacing` apart make a line of their own, with a filter of a low order.
        def dense(z: jax.Array) -> jax.Array:
            return z.reshape(self.order + 1, -1)[:: self.spacing].reshape(1, -1)

        order, rows = self.order // self.spacing, ceil_div(length, self.spacing)
        design = replace(self, b=dense(self.b), a=dense(self.a), order=order, spacing=1)
        x = resize(whole_along(x, [axis]), {axis: rows * self.spacing})
        x = x.reshape(*x.shape[:axis], rows, self.spacing, *x.shape[axis + 1 :])
        y = design.from_rest(x, axis, reverse)
        return resize(lax.collapse(y, axis, axis + 2), {axis: length})

    def gain(self, dtype: np.dtype[Any]) -> jax.Array:
        """Returns the output after an endless input of ones."""
        return jnp.astype(precisely(_gain, self._coefficient_dtype(dtype), self), dtype)

    def steady_state(self, dtype: np.dtype[Any]) -> jax.Array:
        """Returns the state after an endless input of ones, with a row for each section."""
        return jnp.astype(precisely(_steady_state, self._coefficient_dtype(dtype), self), dtype)

    def _with_long_state(
        self, x: jax.Array, axis: int, zi: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """Adds the response to `zi`, and finds the last state from the last steps.

        This takes one section, whose state lies along the axis of time.
        """
        length, order = x.shape[axis], self.order
        y = whole_along(self.from_rest(x, axis), [axis])
        if order == 0:
            return y, as_state(zi, axis)
        b, a = self._taps(x, axis)
        within, left = lax.split(resize(zi, {axis: length + order}), (length, order), axis)
        if self.has_poles:
            first = values_of(self.a, self._coefficient_dtype(x.dtype))[:, :1]
            y += replace(self, b=resize(first, {1: order + 1})).from_rest(within, axis)
        else:
            y += within

        def ringing(signal: jax.Array, taps: jax.Array) -> jax.Array:
            kept = jax.core.min_dim(length, order)
            last = lax.slice_in_dim(whole_along(signal, [axis]), length - kept, length, axis=axis)
            full = convolved(padded(last, axis, order - kept, 0), taps, axis)
            return lax.slice_in_dim(full, order, None, axis=axis)

        zf = left + ringing(x, b)
        return y, as_state(zf - ringing(y, a) if self.has_poles else zf, axis)

    def _coefficient_dtype(self, signal: np.dtype[Any]) -> np.dtype[Any]:
        return coefficient_dtype(signal, self.is_complex)

    def _taps(self, x: jax.Array, axis: int) -> tuple[jax.Array, jax.Array]:
        """Returns one section's coefficients over `a[0]`, along the axis of time."""

        def divided(dtype: np.dtype[Any], design: Design) -> list[jax.Array]:
            b, a = (values_of(z, dtype) for z in (design.b, design.a))
            return [along_time(with_rank(z / a[0, 0], x.ndim + 2), axis) for z in (b, a)]

        b, a = precisely(divided, self._coefficient_dtype(x.dtype), self)
        return b, a

    def _operands(self, x: jax.Array) -> dict[str, jax.Array]:
        dtype = self._coefficient_dtype(x.dtype)
        b, a = (z if z.dtype == EXACT else values_of(z, dtype) for z in (self.b, self.a))
        return {"x": x, "b": with_rank(b, x.ndim + 2), "a": with_rank(a, x.ndim + 2)}

    def _params(self, x: jax.Array, axis: int, reverse: bool) -> FilterParams:
        return FilterParams(axis, x.ndim, self.order, self.is_complex, reverse, self.function)


def _gains(dtype: np.dtype[Any], design: Design) -> jax.Array:
    """Returns each section's gain at a frequency of zero, in which the coefficients cancel."""

    def total(dtype: np.dtype[Any], coefficients: jax.Array) -> jax.Array:
        return values_of(coefficients, dtype).sum(1, keepdims=True)

    return jnp.divide(precisely(total, dtype, design.b), precisely(total, dtype, design.a))


def _gain(dtype: np.dtype[Any], design: Design) -> jax.Array:
    return _gains(dtype, design).prod()


def _steady_state(dtype: np.dtype[Any], design: Design) -> jax.Array:
    b, a, gains = values_of(design.b, dtype), values_of(design.a, dtype), _gains(dtype, design)
    states = lax.cumsum(((b - gains * a) / a[:, :1])[:, 1:], 1, reverse=True)
    return states * lax.cumprod(jnp.concatenate([jnp.ones_like(gains[:1]), gains[:-1]]))

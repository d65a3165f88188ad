"""This module names the arrays of the filters' primitives, and gives their shapes.

A filter is a cascade of *sections* of one order. Each section is in transposed direct form II, as
in SciPy, and its state is `order` numbers:

    y = b[0] x + z[0]        z[i] <- z[i + 1] + b[i + 1] x - a[i + 1] y

Those `b` and `a` are the given ones divided by `a[0]`. All the arrays start with the same axes, so
that `vmap` and meshes can treat them alike:

    x, y      outer..., length, inner...
    zi, zf    outer..., 1, inner..., sections, order
    b, a      outer..., 1, inner..., sections, order + 1

`b` and `a` may have size 1 from some axis on, where lines share a filter. Their cotangents are for
each line. They have the precision of `x`, and are both real or both complex.

`b`, `a` and `zi` may each instead be *exact*. Such an array is a constant of float64 or complex128,
viewed as uint32 so that JAX keeps it whole without its 64-bit mode. Its last axis is then two or
four times as long.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from jax.core import ShapedArray

from jaxgpu._mesh.types import type_like
from jaxgpu._runtime.named import NamedParams, Types, primal

INPUTS = ("x", "b", "a", "zi")
SIGNALS = ("x", "y")
COEFFICIENTS = ("b", "a")
EXACT = np.dtype(np.uint32)

MOST_ORDER = {False: 32, True: 16}
"""A GPU's thread can hold a section of this order, which is lower for complex coefficients. A
section of a higher order is *long*. It is the only one in its cascade, and has no `zi` or `zf`.
"""
GRADIENT_ORDER = 2
GRADIENT_SECTIONS = {False: 4, True: 2}
"""The kernels find the cotangents of `b` and `a` for sections of up to `GRADIENT_ORDER`, and for
this many of them at once, which is fewer for a complex signal.
"""


@dataclass(frozen=True)
class FilterParams(NamedParams):
    """The first operand has the shape of `x`."""

    rank: int
    """`x` has this many axes."""
    order: int
    is_complex: bool
    """This is set if the coefficients are complex."""
    reverse: bool
    function: str
    """The user has called the public function of this name."""
    has_double_states: bool = False
    """This is set if `zi` and `zf` have double precision, whatever the precision of `x`."""

    @property
    def is_long(self) -> bool:
        return is_long_section(self.order, self.is_complex)

    def renumbered(self, new_axis: Callable[[int], int]) -> Self:
        return replace(self, axis=new_axis(self.axis), rank=self.rank + 1)


def is_long_section(order: int, is_complex: bool) -> bool:
    return order > MOST_ORDER[is_complex]


def type_of(name: str, operands: Types, params: FilterParams) -> ShapedArray:
    """Returns the type of an array that is neither exact nor shared between lines."""
    x, sections = next(iter(operands.values())), operands["a"].shape[-2]
    lines = [1 if axis == params.axis else size for axis, size in enumerate(x.shape)]
    if primal(name) in COEFFICIENTS:
        dtype = coefficient_dtype(x.dtype, params.is_complex)
        return type_like(x, [*lines, sections, params.order + 1], dtype)
    if primal(name) in SIGNALS:
        return type_like(x, x.shape, x.dtype)
    dtype = doubled(x.dtype) if params.has_double_states else x.dtype
    return type_like(x, [*lines, sections, params.order], dtype)


def coefficient_dtype(signal: np.dtype[Any], is_complex: bool) -> np.dtype[Any]:
    return signal if is_complex else np.finfo(signal).dtype


def doubled(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Returns the type in which the kernels compute on numbers of `dtype`."""
    return np.promote_types(dtype, np.float64)

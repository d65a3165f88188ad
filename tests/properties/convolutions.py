"""This module draws calls of `fftconvolve` and `fourier_filter`."""

import math
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from hypothesis import strategies as st

from jaxgpu._measure import precise
from tests.conv.checks import LIMITS
from tests.conv.oracles import pair
from tests.properties.arrays import (
    COMPLEX,
    OperandSpec,
    broadcasting_to,
    dtypes,
    lengths,
    one_in,
    replaced,
    shapes_and_axes,
    up_to,
)
from tests.properties.cases import Case, assert_near, norm


@dataclass(frozen=True)
class Convolution(Case):
    mode: str
    """This is a mode of `fftconvolve`, or "filter" for `fourier_filter`."""
    axes: tuple[int, ...]

    linear = ((0,), (1,))

    @property
    def _lengths(self):
        a, b = (x.shape for x in self.operands)
        return [(a[axis], 1 if self.mode == "filter" else b[axis]) for axis in self.axes]

    @property
    def is_trivial(self):
        """An axis along which an operand has one value is not transformed."""
        return self.mode != "filter" and all(1 in pair for pair in self._lengths)

    @property
    def is_too_long(self):
        """A long operand is not too long if the other is short, since it is cut into segments."""
        if self.mode == "filter":
            return any(n > 2**31 for n, _ in self._lengths)
        return any(n + m - 1 > 2**31 and min(n, m) > 2**20 for n, m in self._lengths)

    def ours(self, a, b):
        return pair(self.mode, self.axes)[0](a, b)

    def in_jax(self, a, b):
        return pair(self.mode, self.axes)[1](a, b, xp=jnp)

    def check(self, y, a, b):
        assert y.dtype == self._result_type(a, b)
        a, b = (precise(x.astype("float64") if x.dtype.kind in "biu" else x) for x in (a, b))
        if y.dtype.name in ("float64", "complex128"):
            a, b = (x.astype(np.promote_types(x.dtype, "longdouble")) for x in (a, b))
        terms = math.prod(m if self.mode == "circular" else min(n, m) for n, m in self._lengths)
        typical = norm(a) * norm(b) * math.sqrt(terms / (a.size * b.size))
        info = jnp.finfo(y.dtype)
        expected = pair(self.mode, self.axes)[1](a, b)
        assert_near(y, expected, LIMITS[info.bits] or float(info.eps) / 2, typical)

    def _result_type(self, a, b):
        promoted = jnp.result_type(a, b)
        if not jnp.issubdtype(promoted, jnp.inexact):
            return np.dtype("float64" if promoted.itemsize == 8 else "float32")
        if self.mode == "filter" and not np.iscomplexobj(a):
            return jnp.finfo(promoted).dtype
        return promoted


@st.composite
def _types(draw, differentiable):
    """Draws two types, which are mostly equal. No integer meets a float that could not hold it."""
    first = draw(dtypes(differentiable))
    if jnp.issubdtype(first, jnp.inexact) and draw(one_in(3)):
        return first, draw(dtypes(True))
    return first, first


@st.composite
def convolutions(draw, bits, differentiable=False):
    mode = draw(st.sampled_from(["full", "same", "valid", "causal", "circular"]))
    shape, axes = draw(shapes_and_axes(bits, (1, 1, 1, 2, 2, 3)))
    taps = []
    for n in (shape[axis] for axis in axes):
        taps.append(n if draw(one_in(4)) else min(n, draw(lengths(draw(up_to(n.bit_length()))))))
    shapes = [shape, replaced(shape, axes, taps)]
    if draw(one_in(4)):
        shapes.reverse()
    elif mode != "valid" and draw(one_in(4)):
        # Each operand becomes the longer along some axis.
        shapes = [replaced(shapes[i], axes[:1], [shapes[1 - i][axes[0]]]) for i in (0, 1)]
    if draw(one_in(3)):
        shapes[0] = draw(broadcasting_to(shapes[0], axes, same_rank=True))
    shapes[1] = draw(broadcasting_to(shapes[1], axes, same_rank=True))
    operands = tuple(map(OperandSpec, shapes, draw(_types(differentiable))))
    return Convolution(operands, draw(one_in(4)), mode, axes)


@st.composite
def filters(draw, bits, differentiable=False):
    shape, axes = draw(shapes_and_axes(bits, (1, 1, 2, 2, 3)))
    first, second = draw(_types(differentiable))
    bins = shape[axes[-1]] if first in COMPLEX else shape[axes[-1]] // 2 + 1
    response = draw(broadcasting_to(replaced(shape, axes[-1:], [bins])))
    if draw(one_in(4)):
        # The response adds to the batch.
        axes = tuple(axis % len(shape) - len(shape) for axis in axes)
        shape = draw(broadcasting_to(shape, axes))
    operands = OperandSpec(shape, first), OperandSpec(response, second)
    return Convolution(operands, draw(one_in(4)), "filter", axes)

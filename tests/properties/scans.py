"""This module draws calls of the cumulative functions, recurrences and associative scans."""

import math
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from hypothesis import strategies as st

import jaxgpu
from benchmarks import combines
from tests.associative.checks import in_turn
from tests.properties.arrays import (
    COMPLEX,
    OperandSpec,
    broadcasting_to,
    dtypes,
    is_inexact,
    one_in,
    shapes_and_axes,
)
from tests.properties.cases import Case, assert_near, in_doubles, rounding
from tests.scan import oracles

METHODS = st.sampled_from(["auto", "single_pass", "three_pass"])


@dataclass(frozen=True)
class Scan(Case):
    options: dict
    """Both our function and the oracles take these options."""
    method: str


def _resets(shape):
    """Draws a tuple that is empty, or holds an operand of resets that broadcast to `shape`."""
    flags = broadcasting_to(shape).map(lambda own: (OperandSpec(own, "bool", "flags"),))
    return one_in(3).flatmap(lambda has: flags if has else st.just(()))


@dataclass(frozen=True)
class Cumulative(Scan):
    name: str

    @property
    def linear(self):
        return ((0,),) if self.name == "cumsum" else ()

    def ours(self, x, resets=None):
        return getattr(jaxgpu, self.name)(x, **self.options, resets=resets, method=self.method)

    def in_jax(self, x, resets=None):
        y = oracles.cumulative_loop(self.name, x, **self.options, resets=resets)
        return jnp.where(abs(y) < 1e30, y, jax.lax.stop_gradient(y.real * jnp.inf))

    def check(self, y, x, resets=None):
        in_jax = {"cumsum": jnp.cumsum, "cumprod": jnp.cumprod, "cumlogsumexp": jnp.exp}
        assert y.dtype == jax.eval_shape(in_jax.get(self.name, lambda x: x), x).dtype
        x, length = x.astype(y.dtype), x.shape[self.options["axis"]]
        expected = oracles.cumulative(self.name, x, **self.options, resets=resets)
        if self.name in ("cummax", "cummin"):
            assert_near(y, expected, 0)
        else:
            # Every factor of a product adds its own error, however the factors are grouped.
            count = 16 + 4 * math.sqrt(length) * (self.name == "cumprod")
            assert_near(y, expected, rounding(y.dtype, count), typical=1)


@st.composite
def cumulatives(draw, bits, differentiable=False):
    name = draw(st.sampled_from(list(oracles.COMBINE)))
    shape, (axis,) = draw(shapes_and_axes(bits))
    types = dtypes(differentiable, complex=name in ("cumsum", "cumprod"))
    if differentiable and name in ("cummax", "cummin"):
        # bfloat16 values often tie, and at a tie JAX divides the gradient where jaxgpu does not.
        types = types.filter(lambda dtype: dtype != "bfloat16")
    style = {"cumsum": "normal", "cumprod": "factors"}.get(name, "walk")
    operands = OperandSpec(shape, draw(types), style), *draw(_resets(shape))
    options = {"axis": axis, "reverse": draw(st.booleans()), "exclusive": draw(one_in(3))}
    return Cumulative(operands, draw(one_in(4)), options, draw(METHODS), name)


@dataclass(frozen=True)
class Recurrence(Scan):
    names: tuple[str, ...]
    """The operands are passed by these names."""
    return_state: bool

    @property
    def linear(self):
        return ((1, 2),) if "h0" in self.names else ((1,),)

    def _arguments(self, arrays):
        return dict(zip(self.names, arrays, strict=True)) | self.options

    def ours(self, *arrays):
        return jaxgpu.linear_recurrence(
            **self._arguments(arrays), return_state=self.return_state, method=self.method
        )

    def in_jax(self, *arrays):
        both = oracles.recurrence_loop(**self._arguments(arrays))
        return both if self.return_state else both[0]

    def check(self, results, a, b, *others):
        dtype = jnp.result_type(a, b)
        dtype = jnp.result_type(int) if dtype == "bool" else dtype
        state = jnp.promote_types(dtype, "float32") if is_inexact(dtype) else dtype
        results = jax.tree.leaves(results)
        assert [y.dtype for y in results] == [dtype, state][: 1 + self.return_state]
        expected = oracles.recurrence(
            **self._arguments([a.astype(dtype), b.astype(dtype), *others])
        )
        for got, wanted in zip(results, expected, strict=False):
            memory = math.sqrt(b.shape[self.options["axis"]]) if a.size < b.size else 0
            assert_near(got, wanted, rounding(got.dtype, 16 + 4 * memory), typical=3)


@st.composite
def recurrences(draw, bits, differentiable=False):
    shape, (axis,) = draw(shapes_and_axes(bits))
    dtype = gate = draw(dtypes(differentiable))
    if is_inexact(dtype) and draw(one_in(4)):
        gate = draw(dtypes(True))
    operands = {"a": OperandSpec(draw(broadcasting_to(shape)), gate, "gates")}
    operands["b"] = OperandSpec(shape, dtype)
    if draw(st.booleans()):
        lines = tuple(n for i, n in enumerate(shape) if i != axis % len(shape))
        operands["h0"] = OperandSpec(draw(broadcasting_to(lines)), dtype)
    operands.update(zip(["resets"], draw(_resets(shape)), strict=False))
    options = {"axis": axis, "reverse": draw(st.booleans())}
    arguments = tuple(operands.values()), draw(one_in(4)), options, draw(METHODS)
    return Recurrence(*arguments, tuple(operands), draw(st.booleans()))


# Each leaf has a style, the rank of its state, and whether it may broadcast along the batch.
_FLAGS, _VALUES = ("flags", 0, True), ("normal", 0, False)
RECOGNISED = {
    "affine": [("gates", 0, True), _VALUES],
    "resetting_affine": [_FLAGS, ("gates", 0, False), _VALUES],
    "segmented_sum": [_FLAGS, _VALUES],
}
COMPILED = {
    "log_affine": [("decays", 0, True), _VALUES],
    "argmax": [("walk", 0, False), _VALUES],
    "matrix_product": [("orthogonal", 2, False)],
    "matrix_affine": [("orthogonal", 2, True), ("normal", 1, False)],
    "log_matrix_product": [("normal", 2, False)],
    "compose_maps": [("maps", 1, False)],
}


@dataclass(frozen=True)
class Associative(Scan):
    combine: str

    @property
    def is_compiled(self):
        return self.combine in COMPILED

    @property
    def is_trivial(self):
        return self._length == 1

    @property
    def _length(self):
        return self.operands[0].shape[self.options["axis"]]

    def _call(self, scan, leaves, **method):
        elems = leaves if len(leaves) > 1 else leaves[0]
        return scan(getattr(combines, self.combine), elems, **self.options, **method)

    def ours(self, *leaves):
        return self._call(jaxgpu.associative_scan, leaves, method=self.method)

    def in_jax(self, *leaves):
        return self._call(in_turn, leaves)

    def check(self, results, *leaves):
        expected = in_doubles(self.in_jax)(*leaves)
        for got, wanted, x in zip(jax.tree.leaves(results), expected, leaves, strict=True):
            assert got.dtype == x.dtype
            assert_near(got, wanted, rounding(x.dtype, 16 + 8 * math.sqrt(self._length)), typical=1)


@st.composite
def associatives(draw, bits, differentiable=False):
    name = draw(st.sampled_from([*RECOGNISED, *COMPILED][: -1 if differentiable else None]))
    leaves = (RECOGNISED | COMPILED)[name]
    n = draw(st.sampled_from([2, 3] if differentiable else [2, 3, 4, 5, 8]))
    state_bits = (n ** leaves[0][1] - 1).bit_length()
    shape, (axis,) = draw(shapes_and_axes(max(bits - state_bits, 4), max_rank=3))
    algebraic = name in RECOGNISED or name.startswith("matrix")
    dtype = draw(st.sampled_from(["float32", "float64", *COMPLEX * algebraic]))
    operands = []
    for style, rank, may_broadcast in leaves:
        lines = draw(broadcasting_to(shape, [axis], same_rank=True)) if may_broadcast else shape
        own = {"flags": "bool", "maps": "int32"}.get(style, dtype)
        operands.append(OperandSpec((*lines, *[n] * rank), own, style))
    # A negative axis counts from the end of the first leaf, which includes the axes of its state.
    axis -= leaves[0][1] * (axis < 0)
    options = {"axis": axis, "reverse": draw(st.booleans())}
    return Associative(tuple(operands), draw(one_in(4)), options, draw(METHODS), name)

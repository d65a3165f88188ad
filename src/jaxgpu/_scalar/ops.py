"""This module lists the operations of the scalar IR, in one table that every back end reads.

In C++, each operation is the function of the same name in csrc/core/*scalars.h.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np
from jax import lax


class Op(NamedTuple):
    """An Op describes one scalar operation: its types, its cost and its meaning in JAX."""

    in_jax: Callable[..., Any]
    kinds: str
    """The operands all have one type, whose `np.dtype.kind` must be one of these letters."""
    arity: int = 1
    result: Literal["same", "bool", "real", "complex", "given"] = "same"
    """This says how the type of the result follows from that of the operands. A "given" type is
    chosen by the caller, and is the last argument of `in_jax` and a template argument in C++."""
    cost: int = 1
    """The operation takes about this many instructions for a float32."""
    commutes: bool = False
    fold: Callable[..., Any] | None = None
    """This NumPy function folds constant integers and booleans, which indices are made of."""


def _rounded_to(dtype: Any, x: Any) -> Any:
    return x.astype(dtype).astype(x.dtype)


def _cast(x: Any, dtype: np.dtype[Any]) -> Any:
    # JAX warned of a dropped imaginary part when it traced the function, and must not warn again.
    drops_imaginary = x.dtype.kind == "c" and dtype.kind in "iuf"
    return lax.convert_element_type(lax.real(x) if drops_imaginary else x, dtype)


_ALL, _NUMBERS, _ORDERED, _BITS, _INEXACT = "biufc", "iufc", "biuf", "biu", "fc"
_ANALYTIC = (
    *("sqrt", "rsqrt", "exp", "exp2", "expm1", "log", "log1p", "logistic"),
    *("sin", "cos", "tan", "sinh", "cosh", "tanh"),
    *("asin", "acos", "atan", "asinh", "acosh", "atanh"),
)
_SHIFTS = ("shift_left", "shift_right_logical", "shift_right_arithmetic")

OPS: dict[str, Op] = {
    "add": Op(lax.add, _NUMBERS, 2, commutes=True, fold=np.add),
    "sub": Op(lax.sub, _NUMBERS, 2, fold=np.subtract),
    "mul": Op(lax.mul, _NUMBERS, 2, commutes=True, fold=np.multiply),
    "div": Op(lax.div, _NUMBERS, 2, cost=15),
    "rem": Op(lax.rem, "iuf", 2, cost=30),
    "neg": Op(lax.neg, _NUMBERS, fold=np.negative),
    "abs": Op(lax.abs, "ifc", result="real"),
    "sign": Op(lax.sign, _NUMBERS, cost=3),
    "max": Op(lax.max, _ALL, 2, commutes=True, fold=np.maximum),
    "min": Op(lax.min, _ALL, 2, commutes=True, fold=np.minimum),
    "pow": Op(lax.pow, _INEXACT, 2, cost=80),
    "atan2": Op(lax.atan2, "f", 2, cost=50),
    "nextafter": Op(lax.nextafter, "f", 2, cost=15),
    **{name: Op(getattr(lax, name), _INEXACT, cost=20) for name in _ANALYTIC},
    **{name: Op(getattr(lax, name), "f", cost=40) for name in ("cbrt", "erf", "erfc", "lgamma")},
    "floor": Op(lax.floor, "f"),
    "ceil": Op(lax.ceil, "f"),
    "round_away": Op(partial(lax.round, rounding_method=lax.RoundingMethod.AWAY_FROM_ZERO), "f"),
    "round_even": Op(partial(lax.round, rounding_method=lax.RoundingMethod.TO_NEAREST_EVEN), "f"),
    "to_float16": Op(partial(_rounded_to, "float16"), "f"),
    "to_bfloat16": Op(partial(_rounded_to, "bfloat16"), "f"),
    "is_finite": Op(lax.is_finite, "f", result="bool"),
    "eq": Op(lax.eq, _ALL, 2, "bool", commutes=True, fold=np.equal),
    "ne": Op(lax.ne, _ALL, 2, "bool", commutes=True, fold=np.not_equal),
    "lt": Op(lax.lt, _ORDERED, 2, "bool", fold=np.less),
    "le": Op(lax.le, _ORDERED, 2, "bool", fold=np.less_equal),
    "gt": Op(lax.gt, _ORDERED, 2, "bool", fold=np.greater),
    "ge": Op(lax.ge, _ORDERED, 2, "bool", fold=np.greater_equal),
    "bit_and": Op(lax.bitwise_and, _BITS, 2, commutes=True, fold=np.bitwise_and),
    "bit_or": Op(lax.bitwise_or, _BITS, 2, commutes=True, fold=np.bitwise_or),
    "bit_xor": Op(lax.bitwise_xor, _BITS, 2, commutes=True, fold=np.bitwise_xor),
    "bit_not": Op(lax.bitwise_not, _BITS, fold=np.invert),
    **{name: Op(getattr(lax, name), "iu", 2, cost=2) for name in _SHIFTS},
    "population_count": Op(lax.population_count, "iu"),
    "clz": Op(lax.clz, "iu"),
    # A select takes a boolean, then the value for false, and then the value for true.
    "select": Op(lax.select_n, _ALL, 3),
    "stop_gradient": Op(lax.stop_gradient, _ALL, cost=0, fold=np.asarray),
    "real": Op(lax.real, "c", result="real"),
    "imag": Op(lax.imag, "c", result="real"),
    "conj": Op(lax.conj, "c"),
    "complex": Op(lax.complex, "f", 2, "complex"),
    "cast": Op(_cast, _ALL, result="given", fold=np.asarray),
    "bitcast": Op(lax.bitcast_convert_type, "iuf", result="given"),
}

COMPARISONS = frozenset({"eq", "ne", "lt", "le", "gt", "ge"})
STEPS = frozenset({"floor", "ceil", "round", "sign", "rem", "atan2", *COMPARISONS})
"""The result of each of these primitives can jump as an operand changes by one rounding."""
ON_BRANCH_CUT = "on its branch cut, XLA's treatment of a zero's sign decides the result"
_CUT = frozenset(
    {"sqrt", "rsqrt", "log", "log1p", "log2", "pow", "atan2"}
    | {"asin", "acos", "atan", "asinh", "acosh", "atanh"}
)


def has_branch_cut(primitive: str, dtype: Any) -> bool:
    """Returns whether a primitive with a result of that type jumps across a line."""
    return primitive in _CUT and dtype.kind == "c"


# These counts of instructions were measured for sm_90, in float32 and in complex64. An operation
# that is not listed takes about its `cost`, or twice that for complex numbers.
_FUSED_FLOAT = {
    **{"div": 8, "sqrt": 4, "rsqrt": 4, "exp": 8, "exp2": 4, "expm1": 17, "logistic": 12},
    **{"log": 25, "log1p": 33, "sin": 33, "cos": 33, "tan": 60, "sinh": 35, "tanh": 15},
    **{"atan2": 34, "asinh": 80, "acosh": 80, "atanh": 40, "cbrt": 15, "erf": 21},
    **{"lgamma": 210, "rem": 70, "nextafter": 30, "round_away": 4},
}
_FUSED_COMPLEX = {
    **{"mul": 4, "div": 22, "abs": 11, "sign": 14, "sqrt": 30, "exp": 60, "log": 103},
    **{"max": 9, "min": 9, "real": 0, "imag": 0, "conj": 1, "cast": 1},
}
_BRANCHING_FLOAT = {"pow", "rem", "nextafter", "tan", "sinh", "asinh", "acosh", "atanh", "lgamma"}


def fused_cost(op: str, dtype: np.dtype[Any]) -> tuple[int, bool]:
    """Returns about how many instructions `branchless::op` takes, and whether it branches or calls.

    `dtype` is the type of the last operand. csrc/cuda/branchless.cuh has the operations.
    """
    cost = OPS[op].cost
    is_long = cost >= OPS["div"].cost
    if dtype.kind in "biu":
        is_wide = dtype.itemsize == 8
        return (30 if is_long else cost) * (2 if is_wide else 1), is_long and is_wide
    if dtype.kind == "c":
        branches = is_long and op not in _FUSED_COMPLEX
        count = _FUSED_COMPLEX.get(op, 300 if branches else 2 * cost)
    else:
        count, branches = _FUSED_FLOAT.get(op, cost), op in _BRANCHING_FLOAT
    if dtype.name not in ("float64", "complex128"):
        return count, branches
    # Double precision uses the plain operations. Its casts to integers branch too, but a cast
    # between floats is far more common, and does not.
    if is_long or (op, dtype.kind) in {("sign", "c"), ("abs", "c"), ("max", "f"), ("min", "f")}:
        return max(4 * count, 13), op != "abs"
    return count, False

"""How JAX's elementwise operations, reductions and products become nodes.

A rule takes the Proof, the equation and a Value for each of its inputs.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxgpu._dtypes import accumulator
from jaxgpu._scalar.ir import Unsupported
from jaxgpu._scalar.lowering.equations import Equation
from jaxgpu._scalar.lowering.independence import Proof, Value
from jaxgpu._scalar.ops import OPS

Rule = Callable[..., Value | list[Value]]

_HALVES = ("float16", "bfloat16")
_RENAMED = {"add_any": "add", "and": "bit_and", "or": "bit_or", "xor": "bit_xor", "not": "bit_not"}
_REDUCED = {"sum": "add", "prod": "mul", "max": "max", "min": "min"}


def _dtype(equation: Equation) -> np.dtype[Any]:
    return accumulator(equation.outputs[0].aval.dtype)


def _elementwise(function: Callable[..., int]) -> Rule:
    """From a function of the Proof, the equation and a node for each input."""
    return lambda proof, equation, *inputs: proof.map(partial(function, proof, equation), *inputs)


def _same(op: str) -> Rule:
    def rule(proof: Proof, equation: Equation, *inputs: Value) -> Value:
        if op == "nextafter" and equation.outputs[0].aval.dtype.name in _HALVES:
            raise Unsupported("the combine takes `nextafter` in half precision")
        if op in ("mul", "pow"):  # whose operands may have other types than the result
            cast = partial(proof.graph.apply, "cast", dtype=_dtype(equation))
            inputs = tuple(proof.map(cast, x) for x in inputs)
        return proof.map(partial(proof.graph.apply, op), *inputs)

    return rule


def _less(proof: Proof, equation: Equation, x: int, y: int) -> int:
    """Indexing asks whether each index is negative, and an `arange` must still be seen after it."""
    if x in proof.counters and proof.graph.known(y) == 0:
        return proof.graph.constant(False, _dtype(equation))
    return proof.graph.apply("lt", x, y)


def _convert(proof: Proof, equation: Equation, x: int) -> int:
    dtype, y = equation.outputs[0].aval.dtype, proof.graph.apply("cast", x, dtype=_dtype(equation))
    if x in proof.counters and dtype.kind in "iu" and dtype.itemsize >= 4:
        proof.counters[y] = proof.counters[x]
    rounds = dtype.name in _HALVES and dtype not in proof.unrounded
    return proof.graph.apply(f"to_{dtype.name}", y) if rounds else y


def _bitcast(proof: Proof, equation: Equation, x: int) -> int:
    source, result = equation.inputs[0].aval.dtype, equation.outputs[0].aval.dtype
    if source.itemsize != result.itemsize or {source.name, result.name} & {*_HALVES, "bool"}:
        raise Unsupported(f"the combine has a `bitcast_convert_type` from {source} to {result}")
    return proof.graph.apply("bitcast", x, dtype=result)


def _integer_power(proof: Proof, equation: Equation, x: int) -> int:
    exponent = equation.params["y"]
    if exponent == 0:
        return proof.like(x, 1)
    squares = [x]
    while len(squares) < abs(exponent).bit_length():
        squares.append(proof.graph.apply("mul", squares[-1], squares[-1]))
    power = proof.fold("mul", (s for bit, s in enumerate(squares) if abs(exponent) >> bit & 1))
    return power if exponent > 0 else proof.graph.apply("div", proof.like(x, 1), power)


def _round(proof: Proof, equation: Equation, x: int) -> int:
    away = equation.params["rounding_method"] == lax.RoundingMethod.AWAY_FROM_ZERO
    return proof.graph.apply("round_away" if away else "round_even", x)


def _log2(proof: Proof, equation: Equation, x: int) -> int:
    """The parts are divided apart, so that an infinite one leaves the other as it is."""
    apply, y = proof.graph.apply, proof.graph.apply("log", x)
    parts = [apply("real", y), apply("imag", y)] if _dtype(equation).kind == "c" else [y]
    return proof.fold("complex", (apply("div", p, proof.like(p, math.log(2))) for p in parts))


def _formula(function: Callable[..., int]) -> Rule:
    """From a function of `apply`, a maker of constants and the nodes."""
    return _elementwise(
        lambda proof, _, *nodes: function(proof.graph.apply, partial(proof.like, nodes[0]), *nodes)
    )


def _polynomial(apply: Any, constant: Any, x: int, *coefficients: int) -> int:
    total = coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        total = apply("add", apply("mul", total, x), coefficient)
    return total


def _reduce(op: str, proof: Proof, equation: Equation, x: Value) -> Value:
    return proof.reduce(partial(proof.fold, op), x, equation.params["axes"])


def _arg_extreme(beats: str, proof: Proof, equation: Equation, x: Value) -> Value:
    """The first NaN wins, and else the first of equals."""
    apply, index = proof.graph.apply, partial(proof.graph.constant, dtype=_dtype(equation))

    def position(nodes: list[int]) -> int:
        best, where = nodes[0], index(0)
        for place, node in enumerate(nodes[1:], 1):
            wins = apply(beats, node, best)
            if jnp.issubdtype(equation.inputs[0].aval.dtype, jnp.floating):
                first_nan = apply("bit_and", apply("ne", node, node), apply("eq", best, best))
                wins = apply("bit_or", wins, first_nan)
            best, where = (
                apply("select", wins, best, node),
                apply("select", wins, where, index(place)),
            )
        return where

    return proof.reduce(position, x, equation.params["axes"])


def _product_axes(numbers: Any, ranks: Sequence[int]) -> tuple[list[int | None], ...]:
    """For each operand of a `dot_general`, its axis for each of the result's and then the sum's."""
    contracted, batch = numbers
    free = [
        [axis for axis in range(rank) if axis not in (*contracted[side], *batch[side])]
        for side, rank in enumerate(ranks)
    ]
    return (
        [*batch[0], *free[0], *[None] * len(free[1]), *contracted[0]],
        [*batch[1], *[None] * len(free[0]), *free[1], *contracted[1]],
    )


def _dot(proof: Proof, equation: Equation, *operands: Value) -> Value:
    numbers = equation.params["dimension_numbers"]
    contracted, orders = numbers[0], _product_axes(numbers, [len(x.shape) for x in operands])
    cast = partial(proof.graph.apply, "cast", dtype=_dtype(equation))
    factors = [
        proof.map(cast, x.spelled(axes).along(order))
        for x, axes, order in zip(operands, contracted, orders, strict=True)
    ]
    times, plus = ("bit_and", "bit_or") if _dtype(equation).kind == "b" else ("mul", "add")
    terms = proof.map(partial(proof.graph.apply, times), *factors)
    rank = len(terms.shape)
    return proof.reduce(partial(proof.fold, plus), terms, range(rank - len(contracted[0]), rank))


ELEMENTWISE: dict[str, Rule] = {
    **{name: _same(name) for name in OPS if hasattr(lax, f"{name}_p")},
    **{name: _same(op) for name, op in _RENAMED.items()},
    "stop_gradient": _same("stop_gradient"),
    "lt": _elementwise(_less),
    "convert_element_type": _elementwise(_convert),
    "bitcast_convert_type": _elementwise(_bitcast),
    "integer_pow": _elementwise(_integer_power),
    "round": _elementwise(_round),
    "select_n": _elementwise(lambda proof, _, index, *cases: proof.pick(index, cases)),
    "square": _formula(lambda apply, _, x: apply("mul", x, x)),
    "clamp": _formula(lambda apply, _, low, x, high: apply("min", apply("max", x, low), high)),
    "log2": _elementwise(_log2),
    "fmuladd": _formula(lambda apply, _, x, y, z: apply("add", apply("mul", x, y), z)),
    "one_minus_square": _formula(
        lambda apply, c, x: apply("mul", apply("add", c(1), x), apply("sub", c(1), x))
    ),
    "polynomial": _formula(_polynomial),
}

RULES: dict[str, Rule] = {
    **ELEMENTWISE,
    **{f"reduce_{name}": partial(_reduce, op) for name, op in _REDUCED.items()},
    **{f"reduce_{name}": partial(_reduce, f"bit_{name}") for name in ("and", "or", "xor")},
    "argmax": partial(_arg_extreme, "gt"),
    "argmin": partial(_arg_extreme, "lt"),
    "dot_general": _dot,
}

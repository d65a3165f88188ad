"""This module has the rules for JAX's elementwise operations, reductions and matrix products."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import jax.numpy as jnp
from jax import lax

from jaxgpu._scalar.ir import BOOL, HALF_PRECISION, Graph, Unsupported
from jaxgpu._scalar.lowering.equations import Equation
from jaxgpu._scalar.lowering.independence import NodeArray, Proof, Rule
from jaxgpu._scalar.ops import OPS

_RENAMED = {"add_any": "add", "and": "bit_and", "or": "bit_or", "xor": "bit_xor", "not": "bit_not"}
_REDUCED = {"sum": "add", "prod": "mul", "max": "max", "min": "min"}


def _elementwise(function: Callable[..., int]) -> Rule:
    """Makes a rule from a function of the Proof, the Equation and one node of each operand."""
    return lambda proof, equation, *inputs: proof.map(partial(function, proof, equation), *inputs)


def _single_op(op: str) -> Rule:
    """Makes the rule for a primitive that is one operation of the IR."""

    def rule(proof: Proof, equation: Equation, *inputs: NodeArray) -> NodeArray:
        if op == "nextafter" and equation.outputs[0].aval.dtype.name in HALF_PRECISION:
            raise Unsupported("the function takes `nextafter` in half precision")
        if op == "pow":  # Its operands may have other types than its result.
            inputs = tuple(proof.cast(x, equation.node_dtype) for x in inputs)
        return proof.map(partial(proof.graph.apply, op), *inputs)

    return rule


def _multiply(proof: Proof, equation: Equation, *factors: NodeArray) -> NodeArray:
    cast = (proof.cast(x, equation.node_dtype) for x in factors)
    return proof.map(partial(_product, proof.graph, equation), *cast)


def _product(graph: Graph, equation: Equation, x: int, y: int) -> int:
    """Multiplies as XLA does, for which a boolean that is not broadcast selects the other factor.

    The product of such a false boolean and a NaN or an infinity is therefore zero.
    """
    sizes = [math.prod(each.aval.shape) for each in (*equation.inputs, *equation.outputs)]
    for factor, other, size in zip((x, y), (y, x), sizes, strict=False):
        node = graph.nodes[factor]
        if node.op in ("to_float16", "to_bfloat16"):
            node = graph.nodes[node.operands[0]]
        is_mask = node.op == "cast" and graph.nodes[node.operands[0]].dtype == BOOL
        if is_mask and node.dtype.kind in "fc" and size == sizes[-1]:
            if graph.known(other) == 1:  # `1.0 * mask` is still a mask.
                return factor
            return graph.apply("select", node.operands[0], graph.constant(0, node.dtype), other)
    return graph.apply("mul", x, y)


def _less(proof: Proof, equation: Equation, x: int, y: int) -> int:
    """Folds `iota < 0`, so that an iota is still recognised once JAX wraps negative indices."""
    if x in proof.iotas and proof.graph.known(y) == 0:
        return proof.graph.constant(False, equation.node_dtype)
    return proof.graph.apply("lt", x, y)


def _convert(proof: Proof, equation: Equation, x: int) -> int:
    dtype = equation.outputs[0].aval.dtype
    y = proof.graph.apply("cast", x, dtype=equation.node_dtype)
    if x in proof.iotas and dtype.kind in "iu" and dtype.itemsize >= 4:
        proof.iotas[y] = proof.iotas[x]
    rounds = dtype.name in HALF_PRECISION and dtype not in proof.result_dtypes
    return proof.graph.apply(f"to_{dtype.name}", y) if rounds else y


def _bitcast(proof: Proof, equation: Equation, x: int) -> int:
    source, result = equation.inputs[0].aval.dtype, equation.outputs[0].aval.dtype
    if source.itemsize != result.itemsize or {source.name, result.name} & {*HALF_PRECISION, "bool"}:
        raise Unsupported(f"the function has a `bitcast_convert_type` from {source} to {result}")
    return proof.graph.apply("bitcast", x, dtype=result)


def _integer_pow(proof: Proof, equation: Equation, x: NodeArray, *, y: int) -> NodeArray:
    return proof.map(partial(_power_by_squaring, proof, y), x)


def _power_by_squaring(proof: Proof, exponent: int, x: int) -> int:
    if exponent == 0:
        return proof.constant_like(x, 1)
    squares = [x]
    while len(squares) < abs(exponent).bit_length():
        squares.append(proof.graph.apply("mul", squares[-1], squares[-1]))
    power = proof.fold("mul", (s for bit, s in enumerate(squares) if abs(exponent) >> bit & 1))
    return power if exponent > 0 else proof.graph.apply("div", proof.constant_like(x, 1), power)


def _round(
    proof: Proof, equation: Equation, x: NodeArray, *, rounding_method: lax.RoundingMethod
) -> NodeArray:
    away = rounding_method == lax.RoundingMethod.AWAY_FROM_ZERO
    return proof.map(partial(proof.graph.apply, "round_away" if away else "round_even"), x)


def _log2(proof: Proof, equation: Equation, x: int) -> int:
    """Divides the real and imaginary parts separately, so that an infinity spoils only its own."""
    apply, y = proof.graph.apply, proof.graph.apply("log", x)
    parts = [apply("real", y), apply("imag", y)] if equation.node_dtype.kind == "c" else [y]
    return proof.fold(
        "complex", (apply("div", p, proof.constant_like(p, math.log(2))) for p in parts)
    )


def _formula(function: Callable[..., int]) -> Rule:
    """Makes a rule from a function of `Graph.apply`, a maker of constants and the nodes."""
    return _elementwise(
        lambda proof, _, *nodes: function(
            proof.graph.apply, partial(proof.constant_like, nodes[0]), *nodes
        )
    )


def _polynomial(
    apply: Callable[..., int], constant: Callable[[float], int], x: int, *coefficients: int
) -> int:
    total = coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        total = apply("add", apply("mul", total, x), coefficient)
    return total


def _reduce(
    op: str, proof: Proof, equation: Equation, x: NodeArray, *, axes: Sequence[int]
) -> NodeArray:
    return proof.reduce(partial(proof.fold, op), x, axes)


def _arg_extreme(
    beats: str, proof: Proof, equation: Equation, x: NodeArray, *, axes: Sequence[int]
) -> NodeArray:
    """Lowers `argmax` or `argmin`, where the first NaN wins, or else the first of equal values."""
    apply, index = proof.graph.apply, partial(proof.graph.constant, dtype=equation.node_dtype)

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

    return proof.reduce(position, x, axes)


def _product_axes(
    numbers: lax.DotDimensionNumbers, ranks: Sequence[int]
) -> tuple[list[int | None], ...]:
    """Lines up the operands of a `dot_general`: the result's axes, and then the contracted ones.

    An operand has None for each axis of the result that only the other operand has.
    """
    contracted, batch = numbers
    free = [
        [axis for axis in range(rank) if axis not in (*contracted[side], *batch[side])]
        for side, rank in enumerate(ranks)
    ]
    return (
        [*batch[0], *free[0], *[None] * len(free[1]), *contracted[0]],
        [*batch[1], *[None] * len(free[0]), *free[1], *contracted[1]],
    )


def _dot(
    proof: Proof,
    equation: Equation,
    *operands: NodeArray,
    dimension_numbers: lax.DotDimensionNumbers,
) -> NodeArray:
    contracted = dimension_numbers[0]
    orders = _product_axes(dimension_numbers, [len(x.shape) for x in operands])
    factors = [
        proof.cast(x.unrolled(axes).along(order), equation.node_dtype)
        for x, axes, order in zip(operands, contracted, orders, strict=True)
    ]
    times, plus = ("bit_and", "bit_or") if equation.node_dtype.kind == "b" else ("mul", "add")
    product: Callable[..., int] = partial(proof.graph.apply, times)
    if times == "mul" and not contracted[0]:  # XLA turns this into an elementwise product.
        product = partial(_product, proof.graph, equation)
    terms = proof.map(product, *factors)
    rank = len(terms.shape)
    return proof.reduce(partial(proof.fold, plus), terms, range(rank - len(contracted[0]), rank))


ELEMENTWISE: dict[str, Rule] = {
    **{name: _single_op(name) for name in OPS if hasattr(lax, f"{name}_p")},
    **{name: _single_op(op) for name, op in _RENAMED.items()},
    "stop_gradient": _single_op("stop_gradient"),
    "mul": _multiply,
    "lt": _elementwise(_less),
    "convert_element_type": _elementwise(_convert),
    "bitcast_convert_type": _elementwise(_bitcast),
    "integer_pow": _integer_pow,
    "round": _round,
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

"""The primitive behind the cumulative functions.

Its operands are `x` and, if there are any, the resets, which have `x`'s rank and may have size 1
along any axis.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.core import ShapedArray
from jax.interpreters import ad

from jaxgpu._dtypes import accumulator, is_inexact, limits
from jaxgpu._mesh.shards import Shard, aligned
from jaxgpu._mesh.types import vary_alike
from jaxgpu._program.model import Program, Scalar
from jaxgpu._program.target import Target
from jaxgpu._runtime.operation import Operation
from jaxgpu._runtime.primitive import define_primitive
from jaxgpu._scan.carries import Carries
from jaxgpu._scan.cpu import plans
from jaxgpu._scan.cuda.plans import plan
from jaxgpu._scan.params import CumulativeParams
from jaxgpu._scan.primitive.recurrence import block_total, recur
from jaxgpu._scan.problem import Adapter, Array, Arrays, Method, Problem, built_in
from jaxgpu._scan.steps import (
    at_first_step,
    delayed,
    end,
    ordered,
    previous,
    scan_with_jax,
    unordered,
)
from jaxgpu._scan.stretches import loop_states


def accumulate(
    function: str,
    x: jax.Array,
    resets: jax.Array | None,
    *,
    axis: int,
    reverse: bool,
    method: Method,
    exclusive: bool = False,
    dtype: np.dtype[Any] | None = None,
) -> jax.Array:
    dtype = x.dtype if dtype is None else dtype
    params = CumulativeParams(axis, reverse, method, function, exclusive, dtype)
    return CUMULATIVE.bind(vary_alike([x] if resets is None else [x, resets]), params)[0]


# Each of these gives the tangent of an inclusive scan of `x`, whose result is `y`.


def _product_tangent(x: Any, y: Any, dx: Any, resets: Any, **how: Any) -> jax.Array:
    """From y[t] = y[t-1] x[t], dy[t] = x[t] dy[t-1] + y[t-1] dx[t]. Nothing is divided."""
    before = previous(y, 1, resets, how["axis"], how["reverse"])
    return recur(x, before * dx, None, resets, **how)[0]


def _extremum_tangent(x: Any, y: Any, dx: Any, resets: Any, **how: Any) -> jax.Array:
    """The tangent of the latest element that equals the result. A reset's element always does."""
    # The keys of the two zeros are -1 and 0, and those tie.
    x_key, y_key = (jnp.where(key == -1, 0, key) for key in (ordered(x, True), ordered(y, True)))
    chosen = x_key == y_key
    return accumulate("cumsum", jnp.where(chosen, dx, 0), chosen, **how)


def _log_sum_tangent(x: Any, y: Any, dx: Any, resets: Any, **how: Any) -> jax.Array:
    """The running mean of `dx`, with weights in proportion to exp(x).

    Weights of exp(x - y) would need no division, but `y` is rounded: at x = [1e8, 1e8] it equals
    both.
    """
    _, drops, gaps = levelled(x, resets, **how)
    decay, weights = jnp.exp(drops), jnp.exp(gaps)
    weighted, total = (recur(decay, w, None, resets, **how)[0] for w in (weights * dx, weights))
    return weighted / total


def levelled(x: Any, resets: Any, **how: Any) -> tuple[jax.Array, jax.Array, jax.Array]:
    """A running `level`, and the logarithms of the gates and terms of the sum of exp(x - level).

    The level is the running maximum, so nothing overflows, and the largest term is near 1. It is
    rounded to a whole number, so that a gate is exactly 1 or else at most 1 / e, and their rounding
    errors cannot pile up. The level cancels, so it is a constant to derivatives.
    """

    def gap(lower: jax.Array) -> jax.Array:
        equal_infinities = jnp.isinf(level) & (lower.real == level)
        return jnp.where(equal_infinities, 0, lower) - jnp.where(equal_infinities, 0, level)

    level = jnp.rint(accumulate("cummax", lax.stop_gradient(x.real), resets, **how))
    before = jnp.minimum(delayed(level, 0, how["axis"], how["reverse"]), level)
    return level, gap(before), gap(x)


def _lowest(dtype: np.dtype[Any]) -> int | float:
    return limits(dtype)[0]


def _highest(dtype: np.dtype[Any]) -> int | float:
    return limits(dtype)[1]


@dataclass(frozen=True)
class _Operator:
    template: str
    """In csrc/core/operators.h."""
    combine: Callable[[jax.Array, jax.Array], jax.Array]
    in_jax: Callable[..., jax.Array]
    identity: Callable[[np.dtype[Any]], int | float]
    tangent: Callable[..., jax.Array] | None
    """None if it is linear."""
    is_highest: bool | None = None
    """Which extremum it is, if it is one."""

    def exactly(self, function: Callable[..., jax.Array], *arrays: jax.Array) -> jax.Array:
        """Applies its `combine`, or a scan of that. An extremum compares floats by their bits."""
        if self.is_highest is None or not is_inexact(arrays[0]):
            return function(*arrays)
        return unordered(function(*(ordered(x, self.is_highest) for x in arrays)))


OPERATORS = {
    "cumsum": _Operator("Sum", lax.add, lax.cumsum, lambda _: 0, None),
    "cumprod": _Operator("Product", lax.mul, lax.cumprod, lambda _: 1, _product_tangent),
    "cummax": _Operator("Maximum", lax.max, lax.cummax, _lowest, _extremum_tangent, True),
    "cummin": _Operator("Minimum", lax.min, lax.cummin, _highest, _extremum_tangent, False),
    "cumlogsumexp": _Operator(
        "LogSumExp", jnp.logaddexp, lax.cumlogsumexp, _lowest, _log_sum_tangent
    ),
}


def _number(x: Any, dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The type that the scan computes in. Only a transposed scan has the wider one on its input."""
    if is_inexact(x):
        return np.promote_types(accumulator(x.dtype), accumulator(dtype))
    return accumulator(dtype)


def _as_word(identity: int | float) -> int | float:
    """Kernels take signed integers, so the highest uint64 goes as the one with the same bits."""
    return -1 if identity == 2**64 - 1 else identity


def _unpack(operands: Sequence[Any]) -> tuple[Any, Any]:
    """`x`, and the resets or None."""
    return operands[0], operands[1] if len(operands) > 1 else None


def _arrays(
    operands: Sequence[ShapedArray], dtype: np.dtype[Any]
) -> tuple[Array, Array | None, Array]:
    x, resets = _unpack(operands)
    return (
        Array("input", x.shape, x.dtype),
        None if resets is None else Array("resets", resets.shape, resets.dtype),
        Array("output", x.shape, dtype, is_output=True),
    )


class Cumulative(Operation[CumulativeParams]):
    name = "cumulative"

    def label(self, params: CumulativeParams) -> str:
        return params.function

    def broadcasts(self, index: int, params: CumulativeParams) -> bool:
        return index == 1

    def result_types(
        self, operands: Sequence[ShapedArray], params: CumulativeParams
    ) -> list[ShapedArray]:
        return [operands[0].update(dtype=params.dtype)]

    def plan(
        self, operands: Sequence[ShapedArray], target: Target, params: CumulativeParams
    ) -> Program:
        x = operands[0]
        operator, number = OPERATORS[params.function], _number(x, params.dtype)
        fields = *_arrays(operands, params.dtype), Scalar(_as_word(operator.identity(number)))
        name, state_bytes = built_in(operator.template, number)
        adapter = Adapter("Cumulative", (name, int(params.exclusive)), fields, name, state_bytes)
        problem = Problem(x.shape, params.axis, params.reverse, params.method, adapter)
        return plan(problem, target)

    def plan_on_cpu(self, operands: Sequence[ShapedArray], params: CumulativeParams) -> Program:
        x, resets, y = _arrays(operands, params.dtype)
        operator, number = OPERATORS[params.function], _number(x, params.dtype)
        arrays = Arrays(None, x, None, resets, y, None)
        how = params.axis, params.reverse, params.method
        identity = _as_word(operator.identity(number)) if params.exclusive else None
        return plans.plan(plans.CpuProblem(operator.template, number, arrays, *how, identity))

    def reference(self, operands: Sequence[jax.Array], params: CumulativeParams) -> list[jax.Array]:
        x, resets = _unpack(operands)
        operator, number = OPERATORS[params.function], _number(x, params.dtype)
        axis, reverse = params.axis, params.reverse
        x = x.astype(np.float32 if number == np.bool_ else number)  # floats never wrap to false
        if params.function == "cumprod" and is_inexact(x):
            y = loop_states(x, None, resets, axis, reverse)
        elif resets is None:
            y = operator.exactly(partial(operator.in_jax, axis=axis, reverse=reverse), x)
        else:
            how = {"resets": resets, "axis": axis, "reverse": reverse}
            y = operator.exactly(partial(scan_with_jax, operator.combine, **how), x)
        if params.exclusive:
            y = previous(y, operator.identity(number), resets, axis, reverse)
        return [y.astype(params.dtype)]

    def on_shards(self, operands: Sequence[Shard], params: CumulativeParams) -> list[Shard]:
        function, axis, reverse = params.function, params.axis, params.reverse
        carries = Carries.of(operands, axis, reverse)
        x, flags = _unpack(aligned(operands, [axis]))
        operator, number = OPERATORS[function], _number(x.data, params.dtype)
        resets = flags and flags.padded_with(False, axis).data
        values = x.padded_with(operator.identity(number), axis, number).data
        multiplies = function == "cumprod" and number.kind in "fc"
        on_blocks = _product_of_blocks if multiplies else partial(_joined_blocks, function)
        how = {"axis": axis, "reverse": reverse, "method": params.method}
        y, carry = on_blocks(values, resets, number, carries, **how)
        if params.exclusive:
            identity = np.asarray(operator.identity(number), number)
            y = delayed(y, jnp.where(carries.is_first(), identity, carry), axis, reverse)
            y = y if resets is None else jnp.where(resets, identity, y)
        return [x._replace(data=y.astype(params.dtype))]

    def jvp(
        self, operands: Sequence[jax.Array], tangents: Sequence[Any], params: CumulativeParams
    ) -> tuple[list[jax.Array], list[Any]]:
        x, resets = _unpack(operands)
        results, dx = self.bind(operands, params), ad.instantiate_zeros(tangents[0])
        if OPERATORS[params.function].tangent is None:
            return results, self.bind([dx, *operands[1:]], params)
        # The checkpoint makes the input and the result all that a gradient keeps.
        rule = jax.checkpoint(partial(_tangent, params=params), prevent_cse=False)
        return results, [rule(x, results[0], dx, resets)]

    def transpose(
        self, cotangents: Sequence[jax.Array], operands: Sequence[Any], params: CumulativeParams
    ) -> list[jax.Array | None]:
        if (function := params.function) != "cumsum":
            raise NotImplementedError(
                f"jaxgpu.{function} is not linear, so it has no transpose; use jax.vjp."
            )
        # An input reaches the outputs from its own to the next reset, so its cotangent sums the
        # other way and starts afresh just short of each reset.
        x, resets = _unpack(operands)
        params = replace(params, reverse=not params.reverse)
        if x.aval.dtype != jax.dtypes.float0:  # which stands for any integer type
            params = replace(params, dtype=x.aval.dtype)
        if resets is not None and resets.shape[params.axis] != 1:
            resets = delayed(resets, False, params.axis, params.reverse)
        dx = accumulate(
            function,
            cotangents[0],
            resets,
            exclusive=params.exclusive,
            dtype=params.dtype,
            **params.how,
        )
        return [dx] if resets is None else [dx, None]


# Each of these gives a device's block of an inclusive scan, and the carry that enters the block.


def _joined_blocks(
    function: str, x: jax.Array, resets: Any, number: np.dtype[Any], carries: Carries, **how: Any
) -> tuple[jax.Array, jax.Array]:
    """Each block is scanned alone, and its carry then joins the steps before any reset."""
    operator = OPERATORS[function]
    scan: Callable[..., jax.Array] = partial(accumulate, **how)
    last = partial(end, axis=how["axis"], reverse=how["reverse"])
    y = scan(function, x, resets, dtype=number)
    # The steps that take no carry, and the blocks that pass none on from before them.
    alone, restarts = carries.is_first(), None
    if resets is not None:
        since_reset = scan("cummax", resets, None)
        alone, restarts = alone | since_reset, carries.gathered(last(since_reset))
    carry = carries.entering(scan(function, carries.gathered(last(y)), restarts))
    pair = (z.astype(np.uint8 if number == np.bool_ else number) for z in (carry, y))
    return jnp.where(alone, y, operator.exactly(operator.combine, *pair).astype(number)), carry


def _product_of_blocks(
    x: jax.Array, resets: Any, number: np.dtype[Any], carries: Carries, **how: Any
) -> tuple[jax.Array, jax.Array]:
    """A block alone may leave the range of floats, so its carry joins its first step instead."""
    x = x.astype(number)
    # With these terms, the last state of a recurrence is the product since the last reset.
    terms = x if resets is None else jnp.where(resets, x, 0)
    total, gain = block_total(x, terms, None, resets, transposed=False, **how)
    carry = carries.entering(carries.chained(gain, total, resets, jnp.ones_like(total), adds=False))
    joins = at_first_step(x, how["axis"], how["reverse"]) & ~carries.is_first()
    joins = joins if resets is None else joins & ~resets
    return accumulate("cumprod", jnp.where(joins, carry * x, x), resets, **how), carry


def _tangent(
    x: jax.Array,
    y: jax.Array,
    dx: jax.Array,
    resets: jax.Array | None,
    params: CumulativeParams,
) -> jax.Array:
    function, exclusive, dtype, how = params.function, params.exclusive, params.dtype, params.how
    operator, number = OPERATORS[function], accumulator(dtype)
    assert operator.tangent is not None
    x, dx = x.astype(number), dx.astype(number)
    if exclusive:
        # It is the inclusive scan of these, which lack the elements that reach no result.
        x = previous(x, operator.identity(number), resets, how["axis"], how["reverse"])
        dx = previous(dx, 0, resets, how["axis"], how["reverse"])
    if dtype != number:  # the result has been rounded
        y = accumulate(function, x, resets, **how)
    return operator.tangent(x, y, dx, resets, **how).astype(dtype)


CUMULATIVE = Cumulative()
define_primitive(CUMULATIVE)

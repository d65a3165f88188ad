"""This module defines the primitive behind the cumulative functions, and its derivatives.

Its operands are `x` and, if there are any, the resets, which have `x`'s rank and may have size 1
along any axis.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.core import ShapedArray
from jax.interpreters import ad

from jaxgpu._dtypes import accumulator
from jaxgpu._mesh.shards import Shard
from jaxgpu._mesh.types import vary_alike
from jaxgpu._runtime.crossovers import Crossovers
from jaxgpu._runtime.primitive import define_primitive
from jaxgpu._runtime.tuning import in_force
from jaxgpu._scan import distributed, reference
from jaxgpu._scan.functions import FUNCTIONS, compute_dtype, order_keys
from jaxgpu._scan.params import CumulativeParams, ScanParams, present
from jaxgpu._scan.primitive.built_in import BuiltInScan
from jaxgpu._scan.primitive.recurrence import LAST_STATE, recur
from jaxgpu._scan.problem import Problem, ScanArray, ScanArrays
from jaxgpu._scan.steps import delayed, previous


def accumulate(
    function: str,
    x: jax.Array,
    resets: jax.Array | None,
    scan: ScanParams,
    *,
    exclusive: bool = False,
    dtype: np.dtype[Any] | None = None,
) -> jax.Array:
    """Binds the primitive for the named function. By default, the result has `x`'s type."""
    dtype = x.dtype if dtype is None else dtype
    params = CumulativeParams(scan.axis, scan.reverse, scan.method, function, exclusive, dtype)
    return CUMULATIVE.bind(vary_alike(present(x, resets)), params)[0]


class Cumulative(BuiltInScan[CumulativeParams]):
    name = "cumulative"

    def label(self, params: CumulativeParams) -> str:
        return params.function

    def broadcasts(self, index: int, params: CumulativeParams) -> bool:
        return index == 1

    def result_types(
        self, operands: Sequence[ShapedArray], params: CumulativeParams
    ) -> list[ShapedArray]:
        return [operands[0].update(dtype=params.dtype)]

    def problem(self, operands: Sequence[ShapedArray], params: CumulativeParams) -> Problem:
        x, resets = params.unpack(operands)
        function, dtype = FUNCTIONS[params.function], compute_dtype(x.dtype, params.dtype)
        arrays = ScanArrays(
            gates=None,
            terms=ScanArray("input", x.shape, x.dtype),
            initial=None,
            resets=None if resets is None else ScanArray("resets", resets.shape, resets.dtype),
            results=ScanArray("output", x.shape, params.dtype, is_output=True),
            last=None,
        )
        return Problem(
            operator=function.operator,
            compute_dtype=dtype,
            arrays=arrays,
            axis=params.axis,
            reverse=params.reverse,
            method=params.method,
            exclusive=params.exclusive,
            identity=function.identity(dtype),
        )

    def objection(
        self, operands: Sequence[ShapedArray], params: CumulativeParams, on_cpu: bool
    ) -> str | None:
        x, resets = params.unpack(operands)
        # The limits are those of JAX's own function, which these references cannot use.
        if resets is not None or reference.needs_loops(params) or not params.may_go_to_xla:
            return None
        limits = in_force(Crossovers).of_windows(params.function, x.shape, params.axis, on_cpu)
        return limits.objection(x.shape[params.axis], x.size)

    def reference(self, operands: Sequence[jax.Array], params: CumulativeParams) -> list[jax.Array]:
        return [reference.cumulative(operands, params)]

    def on_shards(self, operands: Sequence[Shard], params: CumulativeParams) -> list[Shard]:
        return [distributed.cumulative(self, LAST_STATE, operands, params)]

    def jvp(
        self, operands: Sequence[jax.Array], tangents: Sequence[Any], params: CumulativeParams
    ) -> tuple[list[jax.Array], list[Any]]:
        x, resets = params.unpack(operands)
        results, dx = self.bind(operands, params), ad.instantiate_zeros(tangents[0])
        if params.function == "cumsum":
            return results, self.bind(present(dx, resets), params)
        # With the checkpoint, a gradient keeps the input and the result and nothing made from them.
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
        x, resets = params.unpack(operands)
        back = params.reversed()
        # JAX gives float0 in place of any integer type.
        dtype = params.dtype if x.aval.dtype == jax.dtypes.float0 else x.aval.dtype
        if resets is not None and resets.shape[back.axis] != 1:
            resets = delayed(resets, False, back.axis, back.reverse)
        dx = accumulate(
            function, cotangents[0], resets, back, exclusive=params.exclusive, dtype=dtype
        )
        return [dx] if resets is None else [dx, None]


def _tangent(
    x: jax.Array, y: jax.Array, dx: jax.Array, resets: jax.Array | None, params: CumulativeParams
) -> jax.Array:
    """Returns the tangent of a nonlinear cumulative function of `x`, whose result is `y`."""
    function, dtype = params.function, accumulator(params.dtype)
    x, dx = x.astype(dtype), dx.astype(dtype)
    if params.exclusive:
        # An exclusive scan is the inclusive scan of its input one step later. That shift also
        # drops the elements that reach no result, which need not be finite.
        x = previous(x, FUNCTIONS[function].identity(dtype), resets, params.axis, params.reverse)
        dx = previous(dx, 0, resets, params.axis, params.reverse)
    if params.dtype != dtype:  # The result has been rounded to half precision.
        y = accumulate(function, x, resets, params)
    return _INCLUSIVE_TANGENTS[function](x, y, dx, resets, params).astype(params.dtype)


def _product_tangent(
    x: jax.Array, y: jax.Array, dx: jax.Array, resets: jax.Array | None, scan: ScanParams
) -> jax.Array:
    """Returns dy[t] = x[t] dy[t-1] + y[t-1] dx[t], which needs no division."""
    before = previous(y, 1, resets, scan.axis, scan.reverse)
    return recur(x, before * dx, None, resets, scan)[0]


def _extremum_tangent(
    x: jax.Array, y: jax.Array, dx: jax.Array, resets: jax.Array | None, scan: ScanParams
) -> jax.Array:
    """Returns the tangent of the latest element that equals the result.

    The element at a reset always equals its result, so the resets need no handling of their own.
    """
    # The keys of the two zeros are -1 and 0, and the zeros must tie.
    keys = order_keys(x, True), order_keys(y, True)
    x_key, y_key = (jnp.where(key == -1, 0, key) for key in keys)
    chosen = x_key == y_key
    return accumulate("cumsum", jnp.where(chosen, dx, 0), chosen, scan)


def _log_sum_tangent(
    x: jax.Array, y: jax.Array, dx: jax.Array, resets: jax.Array | None, scan: ScanParams
) -> jax.Array:
    """Returns the running mean of `dx`, with weights in proportion to exp(x).

    Weights of exp(x - y) would need no division, but `y` is rounded: at x = [1e8, 1e8] it equals
    both elements.
    """
    _, log_gates, log_terms = shifted_exponents(x, resets, scan)
    gates, weights = jnp.exp(log_gates), jnp.exp(log_terms)
    weighted, total = (recur(gates, w, None, resets, scan)[0] for w in (weights * dx, weights))
    return weighted / total


_INCLUSIVE_TANGENTS = {
    "cumprod": _product_tangent,
    "cummax": _extremum_tangent,
    "cummin": _extremum_tangent,
    "cumlogsumexp": _log_sum_tangent,
}


def shifted_exponents(
    x: jax.Array, resets: jax.Array | None, scan: ScanParams
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Writes the running sum of exp(x - shift) as a recurrence, as an online softmax does.

    It returns the shift, and the logarithms of the recurrence's gates and terms. The shift is the
    running maximum, so nothing overflows, and the largest term is near 1. It is rounded to a whole
    number, so that a gate is exactly 1 or else at most 1 / e, and the gates' rounding errors cannot
    pile up. The shift cancels from every result, so derivatives treat it as a constant.
    """

    def minus_shift(lower: jax.Array) -> jax.Array:
        equal_infinities = jnp.isinf(shift) & (lower.real == shift)
        return jnp.where(equal_infinities, 0, lower) - jnp.where(equal_infinities, 0, shift)

    shift = jnp.rint(accumulate("cummax", lax.stop_gradient(x.real), resets, scan))
    previous_shift = jnp.minimum(delayed(shift, 0, scan.axis, scan.reverse), shift)
    return shift, minus_shift(previous_shift), minus_shift(x)


CUMULATIVE = Cumulative()
define_primitive(CUMULATIVE)

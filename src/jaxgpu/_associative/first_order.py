"""This module defines a primitive that runs a first derivative, and leaves later ones to JAX.

A compiled derivative has lost the custom rules of the combine, which a second derivative needs. So
the primitive holds two forms of one function. `kernels` is the jaxpr that runs. `tree` makes the
jaxpr of JAX's own derivative, which is slow to trace, and so is called only for a derivative of
the primitive. Every other transformation is applied to `kernels` at once, and to `tree` later.
"""

import functools
from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any, TypeAlias

import jax
from jax.experimental import jet
from jax.extend.core import ClosedJaxpr, JaxprEqn, Primitive, jaxpr_as_fun
from jax.interpreters import ad, batching, mlir, partial_eval

from jaxgpu import _compat
from jaxgpu._associative.pullback_primitive import TANGENT_SCAN
from jaxgpu._jaxprs import every_equation, pruned, pulled_back
from jaxgpu._mesh.types import tracing_late
from jaxgpu._runtime.primitive import params_of

_Later: TypeAlias = Callable[[], ClosedJaxpr]

FIRST_ORDER = Primitive("jaxgpu_first_order")
FIRST_ORDER.multiple_results = True


def _edited(
    edit: Callable[[ClosedJaxpr], ClosedJaxpr], kernels: ClosedJaxpr, tree: _Later
) -> dict[str, Any]:
    return {"kernels": edit(kernels), "tree": functools.cache(lambda: edit(tree()))}


def _run(*operands: jax.Array, kernels: ClosedJaxpr, tree: _Later) -> Any:
    return jaxpr_as_fun(kernels)(*operands)


def _lower(ctx: Any, *operands: Any, **params: Any) -> Any:
    with tracing_late([*ctx.avals_in, *ctx.avals_out]):
        return mlir.lower_fun(_run, multiple_results=True)(ctx, *operands, **params)


def _batch(
    axis: Any,
    operands: Sequence[jax.Array],
    dims: Sequence[int | None],
    *,
    kernels: ClosedJaxpr,
    tree: _Later,
) -> tuple[list[jax.Array], Sequence[int | None]]:
    if all(dim is None for dim in dims):
        results = FIRST_ORDER.bind(*operands, kernels=kernels, tree=tree)
        return results, [None] * len(results)
    # JAX sums the cotangents of an unmapped array before a rule sees them, and a kernel does after.
    if None in dims and not _is_linear(kernels):
        closed, wanted = _compat.batched(tree(), axis, dims)
        return jaxpr_as_fun(closed)(*operands), wanted
    wanted = [dim or 0 for dim in _compat.batched(kernels, axis, dims)[1]]
    params = _edited(lambda j: _compat.batched(j, axis, dims, wanted)[0], kernels, tree)
    return FIRST_ORDER.bind(*operands, **params), wanted


def _is_linear(kernels: ClosedJaxpr) -> bool:
    calls = (x for x in every_equation(kernels.jaxpr) if x.primitive is TANGENT_SCAN.primitive)
    return all(params_of(call).linearisation.is_linear for call in calls)


def _transpose(
    cotangents: Sequence[Any], *operands: Any, kernels: ClosedJaxpr, tree: _Later
) -> list[jax.Array | None]:
    return pulled_back(
        cotangents,
        operands,
        lambda transposed, arrays: FIRST_ORDER.bind(*arrays, **_edited(transposed, kernels, tree)),
    )


def _prune(used: list[bool], *rest: Any) -> tuple[list[bool], JaxprEqn | None]:
    # From JAX 0.12, a list of the live operands precedes the equation.
    equation: JaxprEqn = rest[-1]
    if all(used) or not any(used):
        return [any(used)] * len(equation.invars), equation if any(used) else None

    edit = functools.partial(pruned, used=used)
    results, params = list(compress(equation.outvars, used)), _edited(edit, **equation.params)
    return [True] * len(equation.invars), equation.replace(outvars=results, params=params)


def _jvp(
    operands: Sequence[jax.Array], tangents: Sequence[Any], *, kernels: ClosedJaxpr, tree: _Later
) -> tuple[list[jax.Array], list[Any]]:
    changes = [not isinstance(t, ad.Zero) and t.dtype != jax.dtypes.float0 for t in tangents]
    derivative, changed = _compat.differentiated(tree(), changes, False)
    both = jaxpr_as_fun(derivative)(*operands, *compress(tangents, changes))
    results, found = both[: len(changed)], iter(both[len(changed) :])
    return results, [
        next(found) if is_changed else ad.Zero(jax.typeof(y).to_tangent_aval())
        for y, is_changed in zip(results, changed, strict=True)
    ]


def _taylor_series(primals_in: Any, series_in: Any, **params: Any) -> Any:
    return jet.jet(jaxpr_as_fun(params["tree"]()), primals_in, series_in, factorial_scaled=False)


FIRST_ORDER.def_impl(_run)
FIRST_ORDER.def_abstract_eval(lambda *_, kernels, tree: kernels.out_avals)
mlir.register_lowering(FIRST_ORDER, _lower)
batching.fancy_primitive_batchers[FIRST_ORDER] = _batch
ad.primitive_transposes[FIRST_ORDER] = _transpose
partial_eval.dce_rules[FIRST_ORDER] = _prune
ad.primitive_jvps[FIRST_ORDER] = _jvp
jet.jet_rules[FIRST_ORDER] = _taylor_series
_compat.register_nan_check(FIRST_ORDER, lambda **_: "jaxgpu.associative_scan")

"""This module gives a scan that is not built in the derivative of JAX's tree.

A result of the tree is about 2 log2(n) combinations away from any element. A recurrence in the
combine's Jacobians would multiply as many as n of them, and their rounding errors with them.

Under a derivative the tree gives the results too, so nothing is scanned twice.
"""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from jaxgpu import _compat
from jaxgpu._dtypes import is_inexact
from jaxgpu._mesh.types import broadcast, resized

ByIndex: TypeAlias = dict[int, jax.Array]
"""This holds some of the arrays of a list, each under its index in the list."""


def differentiable(
    scan: Callable[..., ByIndex], tree: Callable[..., Sequence[jax.Array]], wanted: Collection[int]
) -> Callable[[Any, Sequence[Any], Sequence[jax.Array]], ByIndex]:
    """Returns `scan(own, constants, leaves)` with the derivative of `tree(constants, leaves)`.

    `own` holds any constants that only `scan` reads. `scan` gives the results of the `wanted`
    leaves, which must depend on no other leaf. Neither function may call the user's `fn`, which by
    the time of a derivative may close over tracers that are gone.
    """

    def wanted_of_tree(
        constants: Sequence[Any], leaves: Sequence[jax.Array], *changed: ByIndex
    ) -> ByIndex:
        """Runs the tree, with `changed` in place of some constants and of some leaves."""
        pairs = zip((constants, leaves), changed, strict=True)
        y = tree(*([new.get(i, x) for i, x in enumerate(old)] for old, new in pairs))
        return {i: y[i] for i in wanted}

    def rule(primals: Any, tangents: Any) -> tuple[ByIndex, dict[int, Any]]:
        _, c, x = primals
        dc = {i: t for i, t in enumerate(tangents[1]) if _may_be_nonzero(t)}
        dx = {i: t for i, t in enumerate(tangents[2]) if _may_be_nonzero(t) and i in wanted}
        if dc or dx:
            changing = {i: c[i] for i in dc}, {i: x[i] for i in dx}
            y, dy = jax.jvp(partial(wanted_of_tree, c, x), changing, (dc, dx))
            y = _mapped_alike(y, *primals)
        else:
            y, dy = scanned(*primals), {}
        return y, {
            i: dy[i]
            if _may_be_nonzero(dy.get(i))
            else SymbolicZero(jax.typeof(y[i]).to_tangent_aval())
            for i in y
        }

    if _compat.is_under_jet():  # `jet` fails on any `custom_jvp`.
        return lambda _, constants, leaves: wanted_of_tree(constants, leaves, {}, {})
    scanned = jax.custom_jvp(lambda *primals: _mapped_alike(scan(*primals), *primals))
    scanned.defjvp(rule, symbolic_zeros=True)
    return scanned


def _may_be_nonzero(tangent: Any) -> bool:
    is_zero = tangent is None or isinstance(tangent, SymbolicZero)
    return not is_zero and is_inexact(tangent)


def _mapped_alike(
    results: ByIndex, own: Sequence[Any], constants: Sequence[Any], leaves: Sequence[jax.Array]
) -> ByIndex:
    """Returns the results, whose mapped axes under `vmap` then follow from the arguments alone.

    JAX takes it for granted that a `custom_jvp` and its rule put those axes in the same places.
    """
    others = [x for x in (*own, *constants, *leaves) if isinstance(x, jax.core.Tracer)]
    return {i: MAPPED.bind(y, leaves[i], *others) for i, y in results.items()}


def _batch(operands: Sequence[jax.Array], dims: Sequence[int | None]) -> tuple[jax.Array, int]:
    """Maps the result along the axis where its leaf is mapped, or else along its first axis."""
    (y, *others), dim = operands, dims[1] or 0
    if dims[0] is None:
        model, axis = next((x, d) for x, d in zip(operands, dims, strict=True) if d is not None)
        y, partition = jnp.expand_dims(y, dim), jax.typeof(model).sharding.spec[axis]
        y = broadcast(y, resized(jax.typeof(y), dim, model.shape[axis], partition))
    else:
        y = jnp.moveaxis(y, dims[0], dim)
    return MAPPED.bind(y, *others), dim


# This primitive returns its first operand, which is a result. The second is that result's leaf.
MAPPED = Primitive("jaxgpu_mapped")
MAPPED.def_impl(lambda y, *_: y)
MAPPED.def_abstract_eval(lambda y, *_: y)
mlir.register_lowering(MAPPED, lambda ctx, y, *_: [y])
batching.primitive_batchers[MAPPED] = _batch
ad.primitive_jvps[MAPPED] = lambda operands, tangents: (MAPPED.bind(*operands), tangents[0])
ad.primitive_transposes[MAPPED] = lambda cotangent, y, *others: [
    cotangent if ad.is_undefined_primal(y) else None,
    *[None] * len(others),
]

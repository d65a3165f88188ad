"""This module gives a scan that is not built in the derivative of JAX's tree.

A result of the tree is about 2 log2(n) combinations away from any element. A recurrence in the
combine's Jacobians would multiply as many as n of them, and their rounding errors with them.

Kernels compute that derivative where they can. Otherwise JAX differentiates its own tree, which
then gives the results too, so that nothing is scanned twice.
"""

import functools
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from jaxgpu import _compat
from jaxgpu._associative.first_order import FIRST_ORDER
from jaxgpu._associative.tangents import ByIndex
from jaxgpu._dtypes import is_inexact
from jaxgpu._jaxprs import results_of_rules
from jaxgpu._mesh.types import broadcast, resized
from jaxgpu._runtime.operation import JaxRoute
from jaxgpu._scalar.ir import Unsupported


def differentiable(
    scan: Callable[..., ByIndex],
    tree: Callable[..., Sequence[jax.Array]],
    wanted: Collection[int],
    scan_tangents: Callable[..., ByIndex] | None = None,
    has_own_rules: bool = False,
) -> Callable[[Any, Sequence[Any], Sequence[jax.Array]], ByIndex]:
    """Returns `scan(own, constants, leaves)` with the derivative of `tree(constants, leaves)`.

    `own` holds any constants that only the kernels read. `scan` gives the results of the `wanted`
    leaves, which must depend on no other leaf. `scan_tangents` maps `own`, the leaves and the
    tangents of both to the results' tangents, or raises Unsupported. The tree takes a keyword
    `route`, which says why it runs. No function may call the user's `fn`, which by the time of a
    derivative may close over tracers that are gone.
    """

    def wanted_of_tree(
        constants: Sequence[Any], leaves: Sequence[jax.Array], *changed: ByIndex, **route: JaxRoute
    ) -> ByIndex:
        """Runs the tree, with `changed` in place of some constants and of some leaves."""
        pairs = zip((constants, leaves), changed, strict=True)
        y = tree(*([new.get(i, x) for i, x in enumerate(old)] for old, new in pairs), **route)
        return {i: y[i] for i in wanted}

    def by_tree(c: Any, x: Any, dc: ByIndex, dx: ByIndex, **route: JaxRoute) -> Any:
        changing = {i: c[i] for i in dc}, {i: x[i] for i in dx}
        return jax.jvp(partial(wanted_of_tree, c, x, **route), changing, (dc, dx))

    def by_kernels(own: Any, c: Any, x: Any, d_own: ByIndex, dc: ByIndex, dx: ByIndex) -> ByIndex:
        """Returns the tangents, as a primitive whose own derivative is that of `by_tree`."""

        def kernels(own: Any, d_own: ByIndex, _: Any, x: Any, __: Any, dx: Any) -> ByIndex:
            assert scan_tangents is not None
            return scan_tangents(own, x, d_own, dx)

        operands = own, d_own, c, x, dc, dx
        closed, shapes = jax.make_jaxpr(kernels, return_shape=True)(*operands)
        avals, moving = jax.tree.map(jax.typeof, operands), sorted(shapes)

        def in_jax(_: Any, __: Any, *arguments: Any) -> list[jax.Array]:
            _, dy = by_tree(*arguments)
            return [dy[i] for i in moving]

        later = functools.cache(lambda: jax.make_jaxpr(in_jax)(*avals))
        found = FIRST_ORDER.bind(*jax.tree.leaves(operands), kernels=closed, tree=later)
        return dict(zip(moving, found, strict=True))

    def results_beside(primals: Any, *tangents: ByIndex) -> ByIndex:
        """Returns the results that go with `by_kernels`. A second derivative reaches these too."""
        if not has_own_rules:
            return scanned(*primals)
        closed, order = jax.make_jaxpr(scan)(*primals), sorted(wanted)
        types = jax.tree.map(jax.typeof, (primals, tangents))

        def in_jax(arrays: Any, zeros: Any) -> list[jax.Array]:
            y, _ = by_tree(*arrays[1:], *zeros)
            return [y[i] for i in order]

        later = functools.cache(lambda: results_of_rules(in_jax, *types))
        found = FIRST_ORDER.bind(*jax.tree.leaves(primals), kernels=closed, tree=later)
        return _mapped_alike(dict(zip(order, found, strict=True)), *primals)

    def results_and_tangents(primals: Any, tangents: Any) -> tuple[ByIndex, ByIndex]:
        d_own, dc, dx = ({i: t for i, t in enumerate(ts) if _may_be_nonzero(t)} for ts in tangents)
        dx, route = {i: t for i, t in dx.items() if i in wanted}, {}
        own, constants, leaves = primals
        if not (dc or dx):
            return scanned(*primals), {}
        if scan_tangents:
            try:
                dy = by_kernels(own, constants, leaves, d_own, dc, dx)
            except Unsupported as error:
                route = {"route": JaxRoute(f"for its derivative, {error.about('the combine')}")}
            else:
                return results_beside(primals, dc, dx), dy
        y, dy = by_tree(constants, leaves, dc, dx, **route)
        return _mapped_alike(y, *primals), dy

    def rule(primals: Any, tangents: Any) -> tuple[ByIndex, dict[int, Any]]:
        y, dy = results_and_tangents(primals, tangents)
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

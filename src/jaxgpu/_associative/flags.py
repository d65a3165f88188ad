"""This module deals with *flags* that are held as numbers, and are meant to be 0 or 1.

Such numbers are known to be flags if they were made from booleans. Otherwise they can only be
assumed to be, and they may have a tangent.
"""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero

from jaxgpu import _compat
from jaxgpu._associative.combine import Combine
from jaxgpu._associative.distributed import sharded_tree_scan
from jaxgpu._associative.fallback import JaxScan
from jaxgpu._dtypes import is_inexact
from jaxgpu._mesh.types import vary_alike
from jaxgpu._runtime.operation import JaxRoute
from jaxgpu._scan.params import ScanParams

_BY_TREE = JaxRoute("the derivative in a flag depends on the grouping, so it is that of JAX's tree")

_DEPTH = 12  # The search looks back through this many operations and tracers.

# Each of these primitives gives only zeros and ones if all its operands are zeros and ones.
_KEEP_FLAGS = frozenset(
    {"convert_element_type", "broadcast_in_dim", "reshape", "squeeze", "transpose", "tile", "rev"}
    | {"slice", "concatenate", "stack", "pad", "pvary", "select_n", "mul", "max", "min"}
)


def holds_flags(x: Any, depth: int = _DEPTH) -> bool:
    """Returns whether every element of `x` is certain to be 0 or 1, and to have no tangent."""
    if jax.typeof(x).dtype == np.bool_:
        return True
    if depth == 0:
        return False
    if not isinstance(x, jax.core.Tracer):
        return _constant(x) in (0, 1)
    if (inside := _compat.unwrapped(x)) is not None:
        value, *tangents = inside[0]
        return not tangents and holds_flags(value, depth - 1)
    if (made := _compat.maker(x)) is None:
        return False
    name, _, operands = made
    if name == "sub" and _constant(operands[0]) == 1:
        return holds_flags(operands[1], depth - 1)
    return name in _KEEP_FLAGS and all(holds_flags(each, depth - 1) for each in operands)


def _constant(x: Any) -> Any:
    """Returns the value of a literal number, and None for an array, which may change."""
    if isinstance(x, jax.core.Tracer):
        inside = _compat.unwrapped(x)
        return _constant(inside[0][0]) if inside and len(inside[0]) == 1 else None
    return None if isinstance(x, jax.Array) or np.ndim(x) else np.asarray(x).item()


def with_derivative_in_flags(
    built_in: Callable[[Sequence[jax.Array]], jax.Array],
    combine: Combine,
    field: int,
    flags: Collection[int],
    scan: ScanParams,
) -> Callable[[Sequence[jax.Array]], jax.Array]:
    """Returns `built_in`, with the derivative of JAX's tree whenever one of `flags` has a tangent.

    `built_in` maps an array for each field of the combine to the result of `field`. It equals the
    tree only where the fields in `flags` are 0 or 1, so their derivatives in those fields differ.
    """

    def tree(arrays: Sequence[jax.Array]) -> jax.Array:
        alike = vary_alike(jnp.broadcast_arrays(*arrays))
        in_jax = JaxScan(_BY_TREE, scan.axis + 1, scan.reverse, sharded_tree_scan)
        scanned = in_jax(combine, combine.as_fields(alike, arrays[field].ndim))
        return scanned[field][0].astype(arrays[field].dtype)

    def rule(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
        (arrays,), given = primals, enumerate(tangents[0])
        changes = {i: t for i, t in given if not isinstance(t, SymbolicZero) and is_inexact(t)}
        function = built_in if changes.keys().isdisjoint(flags) else tree
        y, dy = jax.jvp(
            lambda changed: function([changed.get(i, x) for i, x in enumerate(arrays)]),
            [{i: arrays[i] for i in changes}],
            [changes],
        )
        # Under `vmap`, a rule must map its result along the same axis as its function does.
        return y if function is built_in else scanned(arrays), dy

    if _compat.is_under_jet():  # `jet` fails on any `custom_jvp`.
        return tree
    scanned = jax.custom_jvp(built_in)
    scanned.defjvp(rule, symbolic_zeros=True)
    return scanned

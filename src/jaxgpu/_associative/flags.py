"""This module finds the traced arrays of zeros and ones: flags, and identity matrices."""

from typing import Any

import jax
import numpy as np

from jaxgpu import _compat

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


def is_traced_identity(x: Any) -> bool:
    """Returns whether `x` is a tracer that `jnp.eye` has made, which is the same in every call."""

    def operands_of(y: Any, name: str) -> Any:
        made = _compat.maker(y) if isinstance(y, jax.core.Tracer) else None
        return made[2] if made and made[0] == name else None

    def counts_along(y: Any, axis: int) -> bool:
        if (terms := operands_of(y, "add")) and _constant(terms[1]) == 0:
            y = terms[0]
        made = _compat.maker(y) if isinstance(y, jax.core.Tracer) else None
        return bool(
            made and made[0] == "iota" and made[1]["dimension"] == axis and y.shape == x.shape
        )

    cast = operands_of(x, "convert_element_type")
    indices = cast and x.ndim == 2 and operands_of(cast[0], "eq")
    return bool(indices and counts_along(indices[0], 0) and counts_along(indices[1], 1))


def _constant(x: Any) -> Any:
    """Returns the value of a literal number, and None for an array, which may change."""
    if isinstance(x, jax.core.Tracer):
        inside = _compat.unwrapped(x)
        return _constant(inside[0][0]) if inside and len(inside[0]) == 1 else None
    return None if isinstance(x, jax.Array) or np.ndim(x) else np.asarray(x).item()

"""This module helps a derivative rule that leaves its work to JAX's own differentiation."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
from jax.custom_derivatives import SymbolicZero
from jax.interpreters import ad

_T = TypeVar("_T")


def tangents_of(function: Callable[..., _T], args: Any, tangents: Any) -> _T:
    """Returns the JVP of a function, in only those arguments whose tangents are not known zeros."""
    leaves, tree = jax.tree.flatten(args)
    every = enumerate(jax.tree.leaves(tangents, _is_zero))
    moving = {i: x for i, x in every if not _is_zero(x)}

    def of_moving(values: dict[int, jax.Array]) -> _T:
        return function(*jax.tree.unflatten(tree, [values.get(i, x) for i, x in enumerate(leaves)]))

    found: _T = jax.jvp(of_moving, [{i: leaves[i] for i in moving}], [moving])[1]
    return found


def _is_zero(tangent: Any) -> bool:
    return isinstance(tangent, ad.Zero | SymbolicZero)

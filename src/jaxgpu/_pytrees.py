"""This module lets `jit` trace a function whose arguments and results are not all arrays."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np


def on_arrays(
    fn: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[Callable[..., list[Any]], list[Any]]:
    """Returns `fn` as a function from arrays to a list of arrays, and the arrays to call it with.

    Every other leaf of the arguments keeps its value, such as a string, a Python or NumPy number,
    or the activation function of a model. Results that are not arrays or numbers are dropped.

    If `fn` is a pytree, such as a model, it is treated as an argument too. Each call then works on
    a copy, whose state it may update.
    """
    leaves, tree = jax.tree.flatten((fn, args, kwargs))
    arrays = {i: leaf for i, leaf in enumerate(leaves) if _is_array(leaf)}

    def function(*values: Any) -> list[Any]:
        given = dict(enumerate(leaves)) | dict(zip(arrays, values, strict=True))
        fn, args, kwargs = jax.tree.unflatten(tree, given.values())
        returned = jax.tree.leaves(fn(*args, **kwargs))
        # A Python integer may be too large for any of JAX's integer types.
        results = (float(y) if isinstance(y, int) else y for y in returned)
        return [y for y in results if _is_array(y) or _is_number(y)]

    return function, list(arrays.values())


def _is_array(leaf: Any) -> bool:
    if isinstance(leaf, np.ndarray):
        # NumPy gives bfloat16 the kind "V", which it also gives to records.
        return leaf.dtype.kind in "biufcV" and leaf.dtype.names is None
    return isinstance(leaf, jax.Array | jax.ShapeDtypeStruct | jax.core.ShapedArray)


def _is_number(leaf: Any) -> bool:
    return isinstance(leaf, float | complex | np.generic) and _is_array(np.asarray(leaf))
